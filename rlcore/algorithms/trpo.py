"""Trust region policy optimisation (Schulman et al., 2015).

A step follows the natural gradient F^-1 g, where F is the Hessian of the mean KL divergence over all actions. It
is scaled so that a quadratic model of that divergence equals `max_kl`, and shortened until the real divergence
is within it and the objective has improved. If no length does both, the policy stays as it is.
"""

from collections.abc import Callable
from dataclasses import replace

from rlcore.algorithms.advantages import WithAdvantages
from rlcore.config.on_policy import TRPOSettings
from rlcore.errors import InputError
from rlcore.memory.batch import Batch
from rlcore.ops import tf
from rlcore.ops.loops import Metrics
from rlcore.ops.optimizers import Optimizer, State
from rlcore.ops.random import TensorRandom
from rlcore.ops.second_order import TWICE_DIFFERENTIABLE, backtrack, conjugate_gradient, gradient, hessian_product
from rlcore.ops.tensors import from_vector, joint, to_vector, weighted_mean
from rlcore.policy.arrays import Array, Arrays
from rlcore.policy.interface import Interface


class TRPO(WithAdvantages):
    settings: TRPOSettings

    def __init__(self, settings: TRPOSettings, interface: Interface) -> None:
        if settings.network.shared:
            raise InputError("trpo bounds each change of the policy, so its critic cannot share the actor's torso.")
        super().__init__(settings, interface, shared=False, critic=True)
        self.shapes = {name: weight.shape for name, weight in self.actor.weights.items() if weight.trainable}
        self.optimizer = Optimizer("optimizer", self.networks.critic_weights, settings)
        self.weights = {**self.networks.weights, **self.optimizer.weights}

    def policies(self, state: Arrays, vector: Array, batch: Batch) -> Arrays:
        """The distributions under a flat vector of weights. Dropout is off, as one function must be measured."""
        p = batch.unrolled({**state, **from_vector(vector, self.shapes)})
        return self.actor.distributions(replace(p, xp=TWICE_DIFFERENTIABLE), batch.states, batch.masks)

    def divergence(self, state: Arrays, batch: Batch) -> Callable[[Array], Array]:
        """The mean KL divergence from the present policy, as a function of a flat vector."""
        old = self.policies(state, tf.stop_gradient(to_vector(state[name] for name in self.shapes)), batch)

        for policy in old.values():
            policy.kl(policy)  # what a distribution caches must be traced here, outside the loops that call `kl`

        def kl(vector: Array) -> Array:
            new = self.policies(state, vector, batch)
            return weighted_mean(joint(old[name].kl(new[name]) for name in old), batch.valid)

        return kl

    def learn_policy(self, state: Arrays, batch: Batch, hyper: Arrays) -> tuple[State, Metrics]:
        start, advantage = to_vector(state[name] for name in self.shapes), self.advantage(batch)
        kl = self.divergence(state, batch)

        def objective(vector: Array) -> Array:
            policies = self.policies(state, vector, batch)
            log_ratio = tf.reduce_sum(self.log_probs(policies, batch) - batch.extras["log_probs"], -1)
            entropy = joint(policy.entropy() for policy in policies.values())
            terms = tf.exp(tf.minimum(log_ratio, 20.0)) * advantage + hyper["entropy_weight"] * entropy
            return weighted_mean(terms, batch.valid)

        def fisher(vector: Array) -> Array:
            return hessian_product(kl, start, vector) + hyper["damping"] * vector

        before, slope = gradient(objective, start)
        direction, curvature = conjugate_gradient(fisher, slope, hyper["conjugate_gradient_steps"])
        full = direction * tf.sqrt(2 * hyper["max_kl"] / (curvature + 1e-12))

        def attempt(share: Array) -> tuple[Array, Array]:
            found = tf.stack([objective(start + share * full) - before, kl(start + share * full)])
            return (found[0] > 0) & (found[1] <= hyper["max_kl"]), found

        share, found = backtrack(attempt, tf.zeros(2), hyper["line_search_steps"])
        metrics = {"loss/policy": -(before + found[0]), "policy/kl": found[1], "policy/step_share": share}
        entropy = joint(policy.entropy() for policy in self.policies(state, start, batch).values())
        metrics["policy/entropy"] = weighted_mean(entropy, batch.valid)
        moved = from_vector(tf.where(share > 0, start + share * full, start), self.shapes)
        return {**state, **moved}, metrics | {"norm/policy_gradient": tf.norm(slope)}

    def step(self, state: Arrays, batch: Batch, hyper: Arrays, random: TensorRandom) -> tuple[State, Metrics]:
        state, of_policy = self.learn_policy(state, batch, hyper)
        state, of_critic = self.fit_critic(self.optimizer, state, batch, hyper, random)
        return state, of_policy | of_critic

"""Trust region policy optimisation (Schulman et al., 2015).

A step follows the natural gradient F^-1 g, where F is the Hessian of the mean KL divergence over all actions. It
is scaled so that a quadratic model of that divergence equals `max_kl`, and shortened until the real divergence
is within it and the objective has improved. If no length does both, the policy stays as it is.
"""

from collections.abc import Callable
from dataclasses import replace

from rlcore.algorithms.advantages import WithAdvantages
from rlcore.algorithms.networks import Policies, weights_of
from rlcore.config.on_policy import TRPOSettings
from rlcore.errors import InputError
from rlcore.memory.batch import Batch
from rlcore.ops import Hyperparameters, Metrics, Optimizer, State, TensorRandom, tf
from rlcore.ops.second_order import TWICE_DIFFERENTIABLE, backtrack, conjugate_gradient, gradient, hessian_product
from rlcore.ops.tensors import from_vector, sum_over_actions, to_vector, weighted_mean
from rlcore.policy import Array, Arrays, Interface


class TRPO(WithAdvantages):
    settings: TRPOSettings

    def __init__(self, settings: TRPOSettings, interface: Interface) -> None:
        if settings.network.shared:
            raise InputError("trpo bounds each change of the policy, so its critic cannot share the actor's torso.")
        super().__init__(settings, interface, shared=False, critic=True)
        self.shapes = {name: weight.shape for name, weight in self.actor.weights.items() if weight.trainable}
        self.optimizer = Optimizer("optimizer", self.networks.critic_weights, settings)
        self.weights = weights_of(self.networks, self.optimizer)

    def policies(self, state: Arrays, vector: Array, batch: Batch) -> Policies:
        """The distributions under a flat vector of weights. Dropout is off, so that repeated calls agree."""
        p = batch.unrolled({**state, **from_vector(vector, self.shapes)})
        return self.actor.distributions(replace(p, xp=TWICE_DIFFERENTIABLE), batch.states, batch.masks)

    def divergence(self, state: Arrays, batch: Batch) -> Callable[[Array], Array]:
        """The mean KL divergence from the current policy, as a function of a flat vector."""
        old = self.policies(state, tf.stop_gradient(to_vector(state[name] for name in self.shapes)), batch)

        for policy in old.values():
            policy.kl(policy)  # fills the distribution's cache here, since a loop's tensors cannot leave it

        def kl(vector: Array) -> Array:
            new = self.policies(state, vector, batch)
            return weighted_mean(sum_over_actions(old[name].kl(new[name]) for name in old), batch.valid)

        return kl

    def update_policy(self, state: Arrays, batch: Batch, hyper: Hyperparameters) -> tuple[State, Metrics]:
        start, advantage = to_vector(state[name] for name in self.shapes), self.advantage(batch)
        kl = self.divergence(state, batch)

        def objective(vector: Array) -> Array:
            policies = self.policies(state, vector, batch)
            log_ratio = tf.reduce_sum(self.log_probs(policies, batch) - batch.extras["log_probs"], -1)
            entropy = sum_over_actions(policy.entropy() for policy in policies.values())
            terms = tf.exp(tf.minimum(log_ratio, 20.0)) * advantage + hyper.entropy_weight * entropy
            return weighted_mean(terms, batch.valid)

        def fisher(vector: Array) -> Array:
            return hessian_product(kl, start, vector) + hyper.damping * vector

        before, policy_gradient = gradient(objective, start)
        direction, curvature = conjugate_gradient(fisher, policy_gradient, hyper.conjugate_gradient_steps)
        full_step = direction * tf.sqrt(2 * hyper.max_kl / (curvature + 1e-12))

        def attempt(fraction: Array) -> tuple[Array, Array]:
            found = tf.stack([objective(start + fraction * full_step) - before, kl(start + fraction * full_step)])
            return (found[0] > 0) & (found[1] <= hyper.max_kl), found

        fraction, found = backtrack(attempt, tf.zeros(2), hyper.line_search_steps)
        metrics = {"loss/policy": -(before + found[0]), "policy/kl": found[1], "policy/step_share": fraction}
        entropy = sum_over_actions(policy.entropy() for policy in self.policies(state, start, batch).values())
        metrics["policy/entropy"] = weighted_mean(entropy, batch.valid)
        updated = from_vector(tf.where(fraction > 0, start + fraction * full_step, start), self.shapes)
        return {**state, **updated}, metrics | {"norm/policy_gradient": tf.norm(policy_gradient)}

    def step(self, state: Arrays, batch: Batch, hyper: Hyperparameters, random: TensorRandom) -> tuple[State, Metrics]:
        state, policy_metrics = self.update_policy(state, batch, hyper)
        state, critic_metrics = self.fit_critic(self.optimizer, state, batch, hyper, random)
        return state, policy_metrics | critic_metrics

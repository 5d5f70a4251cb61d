"""Proximal policy optimisation (Schulman et al., 2017), with generalised advantage estimation."""

from rlcore.algorithms.base import OnPolicy
from rlcore.algorithms.networks import ActorCritic, build_actor, stochastic_head
from rlcore.config.agents import PPOSettings
from rlcore.memory.batch import Batch
from rlcore.ops import tf
from rlcore.ops.loops import Metrics
from rlcore.ops.losses import clipped_surrogate
from rlcore.ops.optimizers import Optimizer, State
from rlcore.ops.random import TensorRandom
from rlcore.ops.returns import generalized_advantages
from rlcore.ops.tensors import joint, standardize, weighted_mean, weighted_variance
from rlcore.policy.arrays import Array, Arrays
from rlcore.policy.interface import Interface
from rlcore.policy.modules import Pass


class PPO(OnPolicy):
    settings: PPOSettings

    def __init__(self, settings: PPOSettings, interface: Interface) -> None:
        super().__init__(settings, interface)
        self.actor = build_actor(settings, interface, lambda spec: stochastic_head(spec, settings.initial_log_std))
        self.networks = ActorCritic(self.actor, settings.network.shared)
        self.optimizer = Optimizer("optimizer", self.networks.weights, settings)
        self.weights = {**self.networks.weights, **self.optimizer.weights}
        self.internals = self.networks.internals

    def act(self, p: Pass, inputs: Arrays, masks: Arrays, hyper: Arrays) -> dict[str, Array]:
        return self.networks.act(p, inputs, masks)

    def prepare(self, state: Arrays, batch: Batch, hyper: Arrays) -> tuple[Batch, Metrics]:
        p = batch.stepwise(state)
        policies, value = self.networks.policies_and_value(p, batch.states, batch.masks)
        next_value = self.networks.value(p, batch.next_states)
        advantage = generalized_advantages(
            batch.reward,
            value,
            next_value,
            batch.terminated,
            batch.done,
            batch.valid,
            hyper["discount"],
            hyper["gae_lambda"],
        )
        extras = {
            "log_prob": joint(policy.log_prob(batch.actions[name]) for name, policy in policies.items()),
            "advantage": advantage,
            "target": value + advantage,
        }
        unexplained = weighted_variance(advantage, batch.valid) / (
            weighted_variance(extras["target"], batch.valid) + 1e-8
        )
        metrics = {
            "value/mean": weighted_mean(value, batch.valid),
            "value/explained_variance": 1 - unexplained,
        }
        return batch._replace(extras=extras), metrics

    def step(self, state: Arrays, batch: Batch, hyper: Arrays, random: TensorRandom) -> tuple[State, Metrics]:
        advantage, clip = batch.extras["advantage"], hyper["clip_range"]
        if self.settings.normalize_advantages:
            advantage = standardize(advantage, batch.valid)

        def loss(params: Arrays) -> tuple[Array, Metrics]:
            p = batch.unrolled(params, random)
            policies, value = self.networks.policies_and_value(p, batch.states, batch.masks)
            log_prob = joint(policy.log_prob(batch.actions[name]) for name, policy in policies.items())
            log_ratio = tf.minimum(log_prob - batch.extras["log_prob"], 20.0)  # exp must not overflow
            ratio = tf.exp(log_ratio)
            terms = {
                "loss/policy": clipped_surrogate(ratio, advantage, 1 - clip, 1 + clip),
                "loss/value": tf.square(value - batch.extras["target"]),
                "policy/entropy": joint(policy.entropy() for policy in policies.values()),
                "policy/kl": ratio - 1 - log_ratio,
                "policy/clip_fraction": tf.cast(tf.abs(ratio - 1) > clip, tf.float32),
            }
            means = {name: weighted_mean(term, batch.valid) for name, term in terms.items()}
            total = (
                means["loss/policy"]
                + hyper["value_weight"] * means["loss/value"]
                - hyper["entropy_weight"] * means["policy/entropy"]
            )
            return total, means

        return self.optimizer.minimize(state, loss, hyper)

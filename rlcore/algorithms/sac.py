"""Soft actor-critic with a learned temperature (Haarnoja et al., 2018).

The actor is a squashed Gaussian that climbs Q - temperature * log-probability. The temperature rises while the
entropy is below its target, and falls while it is above. An n-step return has the entropy of its last step only.
"""

import math

from rlcore.algorithms.ddpg import DDPG
from rlcore.config.continuous import SACSettings
from rlcore.memory.windows import Windows
from rlcore.ops import tf
from rlcore.ops.loops import Metrics
from rlcore.ops.optimizers import Optimizer, State
from rlcore.ops.random import TensorRandom
from rlcore.ops.tensors import joint, weighted_mean
from rlcore.policy.arrays import Array, Arrays
from rlcore.policy.interface import Interface
from rlcore.policy.modules import Weight

LOG_TEMPERATURE = "temperature/log"


def _sample(policies: Arrays, random: TensorRandom) -> tuple[Arrays, Array]:
    """Actions, and their joint log-probability."""
    drawn = {name: policy.sample_with_log_prob(random) for name, policy in policies.items()}
    return {name: pair[0] for name, pair in drawn.items()}, joint(pair[1] for pair in drawn.values())


class SAC(DDPG):
    head, critic_count, has_target_actor = "squashed_gaussian", 2, False

    def __init__(self, settings: SACSettings, interface: Interface) -> None:
        super().__init__(settings, interface)
        temperature = {LOG_TEMPERATURE: Weight((), math.log(settings.initial_temperature))}
        self.temperature_optimizer = Optimizer("optimizer/temperature", temperature, settings)
        self.weights = {**self.weights, **temperature, **self.temperature_optimizer.weights}

    def next_actions(
        self, policies: Arrays, state: Arrays, hyper: Arrays, random: TensorRandom
    ) -> tuple[Arrays, Array]:
        actions, log_prob = _sample(policies, random)
        return actions, -tf.exp(state[LOG_TEMPERATURE]) * log_prob

    def actor_loss(self, params: Arrays, batch: Windows, random: TensorRandom) -> tuple[Array, Metrics]:
        actions, log_prob = _sample(self.actor.from_features(*batch.now(self.actor.torso, params, random), {}), random)
        values = self.critics.values(*batch.now(self.critics.torso, params, random, learning=False), actions)
        total = weighted_mean(tf.exp(params[LOG_TEMPERATURE]) * log_prob - tf.minimum(*values), batch.valid)
        return total, {"loss/policy": total, "policy/entropy": -weighted_mean(log_prob, batch.valid)}

    def learn_policy(self, state: Arrays, batch: Windows, hyper: Arrays, random: TensorRandom) -> tuple[State, Metrics]:
        state, metrics = super().learn_policy(state, batch, hyper, random)
        wanted = hyper["target_entropy"] * sum(spec.size for spec in self.interface.actions.values())
        surplus = metrics["policy/entropy"] - wanted
        state, _ = self.temperature_optimizer.minimize(state, lambda p: (p[LOG_TEMPERATURE] * surplus, {}), hyper)
        return state, metrics | {"policy/temperature": tf.exp(state[LOG_TEMPERATURE])}

"""Categorical DQN (Bellemare et al., 2017), with Rainbow.

The network predicts the distribution of the return, on `atoms` evenly spaced values z. The target is the target
network's distribution for the best allowed next action, moved to r + discount * z and projected back onto the atoms.
Each gradient step minimises the KL divergence from that target. With several action elements, the target is the
mean of their next distributions. `double`, `dueling` and `noisy` mean what they do in DQN.

Rainbow (Hessel et al., 2018) is this class with other default settings: double Q-learning, dueling heads, noisy layers
in place of epsilon-greedy exploration, three-step returns and prioritised replay.
"""

from typing import Any

import numpy as np

from rlcore.algorithms.base import OffPolicy, Update
from rlcore.algorithms.networks import build_actor, current_policies, next_policies, q_estimates, weights_of
from rlcore.config.off_policy import C51Settings
from rlcore.memory.batch import ReplayBatch
from rlcore.ops import Hyperparameters, Optimizer, TargetNetwork, TensorRandom, tf
from rlcore.ops.returns import project_distribution
from rlcore.ops.tensors import concat_elements, weighted_mean
from rlcore.policy import Array, Arrays, ForwardPass, Interface


class C51(OffPolicy):
    settings: C51Settings

    def __init__(self, settings: C51Settings, interface: Interface) -> None:
        super().__init__(settings, interface)
        self.support = np.linspace(*settings.value_range, settings.atoms, dtype=np.float32)
        support = [*settings.value_range, settings.atoms]
        head = {"type": "action_values", "dueling": settings.dueling, "noisy": settings.noisy, "support": support}
        self.actor = build_actor(settings, interface, lambda spec: head, noisy=settings.noisy)
        """Of its outputs, `mode()` is the greedy action, and `of(action)` the log-probabilities of the atoms."""
        self.target = TargetNetwork(self.actor.weights)
        self.optimizer = Optimizer("optimizer", self.actor.weights, settings)
        self.weights, self.internals = weights_of(self.actor, self.target, self.optimizer), self.actor.internals

    def step(self, state: Arrays, batch: ReplayBatch, hyper: Hyperparameters, random: TensorRandom) -> Update:
        specs = self.interface.actions
        evaluating = next_policies(self.actor, self.target.params(state), batch, random)
        selecting = next_policies(self.actor, state, batch, random) if self.settings.double else evaluating
        next_log_probs = concat_elements({name: evaluating[name].of(selecting[name].mode()) for name in specs}, specs)
        returns = batch.reward[..., None] + batch.discount[..., None] * self.support
        target = project_distribution(returns, tf.reduce_mean(tf.exp(next_log_probs), 2), self.support)[:, :, None]

        def loss(params: Arrays) -> tuple[Array, tuple[Array, Array, Array]]:
            online = current_policies(self.actor, params, batch, random)
            log_probs = concat_elements({name: online[name].of(batch.actions[name]) for name in specs}, specs)
            kl = tf.reduce_sum(target * (tf.math.log(target + 1e-12) - log_probs), -1)  # [time, batch, element]
            total = weighted_mean(tf.reduce_mean(kl, 2), batch.weights)
            return total, (total, kl, tf.reduce_sum(tf.exp(log_probs) * self.support, -1))

        state, (total, kl, q), norm = self.optimizer.step(state, loss, hyper)
        mean_q = weighted_mean(tf.reduce_mean(q, 2), batch.weights)
        metrics = {"loss/value": total, "value/mean": mean_q, "norm/gradient": norm}
        return Update(self.target.update(state, hyper), metrics, tf.reduce_mean(tf.maximum(kl, 0), 2))

    def values(self, p: ForwardPass, inputs: Arrays, masks: Arrays, actions: Arrays) -> dict[str, Any]:
        return q_estimates(self.actor, p, inputs, masks)

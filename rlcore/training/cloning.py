"""Behaviour cloning: moves any algorithm's actor towards recorded actions."""

from typing import Any

import numpy as np

from rlcore.algorithms.base import Algorithm
from rlcore.config.agents import LearningSettings
from rlcore.memory.batch import Batch
from rlcore.ops import Hyperparameters, Optimizer, State, TensorRandom, tf
from rlcore.ops.tensors import TENSORFLOW, sum_over_actions, weighted_mean
from rlcore.policy import Array, Arrays, Spec
from rlcore.policy.values import ActionValues

MARGIN = 0.8
_ADAM = LearningSettings(type="cloning", max_gradient_norm=10)


def imitation_loss(spec: Spec, policy: Any, action: Array) -> Array:
    """For each element of an action.

    For a float action it is the squared error of the mode, which leaves the policy's deviation, and so its exploration,
    unchanged. For a discrete one it is the cross-entropy, or for Q values the large-margin loss of Hester et al.
    (2018): max(Q + margin on all other actions) - Q(action).
    """
    if not spec.choices:
        return tf.square(policy.mode() - action)
    if not isinstance(policy, ActionValues):
        return -policy.log_prob(action)
    chosen = tf.one_hot(tf.cast(action, tf.int64), spec.choices)
    rivals = policy.values + MARGIN * (1 - chosen)
    allowed = rivals if policy.mask is None else tf.where(policy.mask, rivals, np.float32(-1e9))
    return tf.reduce_max(allowed, -1) - tf.reduce_sum(chosen * policy.values, -1)


class Cloning:
    """The gradient step, with its own Adam optimiser."""

    def __init__(self, algorithm: Algorithm) -> None:
        self.actor, self.specs = algorithm.actor, algorithm.interface.actions
        self.optimizer = Optimizer("cloning", self.actor.weights, _ADAM)

    def step(self, state: State, batch: Batch, rate: Array, counters: Array) -> tuple[State, Arrays, Array]:
        """The new state, the recurrent state after the batch, and the loss."""
        inputs = self.actor.preprocessing.apply(TENSORFLOW, state, batch.states)

        def loss(params: Arrays) -> tuple[Array, tuple[Array, Arrays]]:
            fwd = batch.unrolled(params, TensorRandom(counters[0]).fork(counters[1]))
            policies = self.actor.distributions(fwd, inputs, batch.masks)
            terms = sum_over_actions(
                imitation_loss(self.specs[n], policy, batch.actions[n]) for n, policy in policies.items()
            )
            total = weighted_mean(terms, batch.valid)
            return total, (total, fwd.internals)

        hyper = Hyperparameters({name: tf.constant(x, tf.float32) for name, x in _ADAM.runtime_values().items()})
        state, (total, internals), _ = self.optimizer.step(state, loss, hyper.replace(learning_rate=rate))
        return state, {name: internals[name] for name in self.actor.internals}, total

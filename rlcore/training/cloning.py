"""Behaviour cloning: moves any algorithm's actor towards recorded actions."""

from typing import Any

import numpy as np

from rlcore.config.agents import LearningSettings
from rlcore.memory.batch import Batch
from rlcore.ops import tf
from rlcore.ops.loops import Metrics
from rlcore.ops.optimizers import Optimizer, State
from rlcore.ops.random import TensorRandom
from rlcore.ops.tensors import TENSORFLOW, joint, weighted_mean
from rlcore.policy.arrays import Array, Arrays
from rlcore.policy.specs import Spec
from rlcore.policy.values import ActionValues
from rlcore.training.base import Learner

MARGIN = 0.8
_ADAM = LearningSettings(type="cloning", max_gradient_norm=10)


def imitation_loss(spec: Spec, policy: Any, action: Array) -> Array:
    """For each element of an action.

    A float's best action gets the squared error, so that the spread which explores stays as it is. A choice gets
    the cross-entropy, or with Q values max(Q + margin on all other values) - Q(action) (Hester et al., 2018).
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
    """The gradient step, under an Adam of its own."""

    def __init__(self, learner: Learner) -> None:
        self.actor, self.specs = learner.algorithm.actor, learner.algorithm.interface.actions
        self.optimizer = Optimizer("cloning", self.actor.weights, _ADAM)

    def step(self, state: State, batch: Batch, rate: Array, counters: Array) -> tuple[State, Arrays, Array]:
        """The new state, the recurrent state after the batch, and the loss."""
        inputs = self.actor.preprocessing.apply(TENSORFLOW, state, batch.states)

        def loss(params: Arrays) -> tuple[Array, Metrics]:
            p = batch.unrolled(params, TensorRandom(counters[0]).fork(counters[1]))
            policies = self.actor.distributions(p, inputs, batch.masks)
            terms = joint(imitation_loss(self.specs[n], policy, batch.actions[n]) for n, policy in policies.items())
            total = weighted_mean(terms, batch.valid)
            return total, {"loss": total, **p.internals}

        hyper = {name: tf.constant(value, tf.float32) for name, value in _ADAM.runtime_values().items()}
        state, found = self.optimizer.minimize(state, loss, hyper | {"learning_rate": rate})
        return state, {name: found[name] for name in self.actor.internals}, found["loss"]

"""Behaviour cloning: supervised learning of the logged actions.

Its loss also trains IQL's actor, with weights, and clones `training.demonstrations` into the actor of any agent.
"""

from typing import Any

import numpy as np

from rlcore.algorithms.base import Algorithm, Update
from rlcore.algorithms.networks import Policies, build_actor, current_policies, weights_of
from rlcore.config.agents import LearningSettings
from rlcore.memory.batch import ReplayBatch
from rlcore.ops import Hyperparameters, Metrics, Optimizer, TensorRandom, tf
from rlcore.ops.tensors import sum_over_actions, weighted_mean
from rlcore.policy import Array, Arrays, Interface, Spec, Specs
from rlcore.policy.actor import Actor
from rlcore.policy.values import ActionValues

MARGIN = 0.8
_HEADS = {"bool": "bernoulli", "int": "categorical", "float": "deterministic"}


def imitating_actor(settings: LearningSettings, interface: Interface) -> Actor:
    return build_actor(settings, interface, lambda spec: {"type": _HEADS[spec.type]})


def imitation_loss(specs: Specs, policies: Policies, actions: Arrays, weights: Array) -> Array:
    """The weighted mean over steps of a sum over all elements of the actions.

    For a float action it is the squared error of the mode, which leaves the policy's deviation, and so its exploration,
    unchanged. For a discrete one it is the cross-entropy, or for Q values the large-margin loss of Hester et al.
    (2018): max(Q + margin on all other actions) - Q(action).
    """

    def loss(spec: Spec, policy: Any, action: Array) -> Array:
        if not spec.choices:
            return tf.square(policy.mode() - action)
        if not isinstance(policy, ActionValues):
            return -policy.log_prob(action)
        chosen = tf.one_hot(tf.cast(action, tf.int64), spec.choices)
        rivals = policy.values + MARGIN * (1 - chosen)
        allowed = rivals if policy.mask is None else tf.where(policy.mask, rivals, np.float32(-1e9))
        return tf.reduce_max(allowed, -1) - tf.reduce_sum(chosen * policy.values, -1)

    return weighted_mean(sum_over_actions(loss(specs[n], x, actions[n]) for n, x in policies.items()), weights)


class BC(Algorithm):
    def __init__(self, settings: LearningSettings, interface: Interface) -> None:
        super().__init__(settings, interface)
        self.actor = imitating_actor(settings, interface)
        self.optimizer = Optimizer("optimizer/actor", self.actor.weights, settings)
        self.weights = weights_of(self.actor, self.optimizer)

    def step(self, state: Arrays, batch: ReplayBatch, hyper: Hyperparameters, random: TensorRandom) -> Update:
        def loss(params: Arrays) -> tuple[Array, Metrics]:
            policies = current_policies(self.actor, params, batch, random)
            total = imitation_loss(self.interface.actions, policies, batch.actions, batch.weights)
            return total, {"loss/policy": total}

        return Update(*self.optimizer.minimize(state, loss, hyper), tf.zeros_like(batch.reward))

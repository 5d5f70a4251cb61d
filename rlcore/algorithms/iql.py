"""Implicit Q-learning (Kostrikov et al., 2022). It never asks for the value of an action that the data lacks.

Each gradient step updates, in this order:

1. V(s), towards an upper expectile of min Q_target(s, a) over the logged actions
2. two critics, towards r + discount * V(s')
3. the actor, by cloning with weights min(exp(inverse_temperature * A), 20), where A is Q_target(s, a) - V(s)
4. the target critics, by Polyak averaging

Unlike in the paper, A is divided by its standard deviation in the batch, so that the rewards' scale needs no tuning.
The critics take a discrete action as a one-hot code.
"""

import math
from dataclasses import replace

from rlcore.algorithms.base import OffPolicy, Update
from rlcore.algorithms.bc import imitating_actor, imitation_loss
from rlcore.algorithms.networks import QNetworks, current_policies, weights_of
from rlcore.config.offline import IQLSettings
from rlcore.memory.batch import ReplayBatch
from rlcore.ops import Hyperparameters, Metrics, Optimizer, State, TargetNetwork, TensorRandom, tf
from rlcore.ops.tensors import computed_once, standardize, weighted_mean
from rlcore.policy import Array, Arrays, Interface, Spec

_LARGEST_WEIGHT = 20
"""With the paper's 100, one lucky step outweighs what an expert usually does in a rare state."""


class IQL(OffPolicy):
    def __init__(self, settings: IQLSettings, interface: Interface) -> None:
        super().__init__(settings, interface)
        self.actor = imitating_actor(settings, interface)
        codes = {n: Spec("float", x.possible.shape) if x.choices else x for n, x in interface.actions.items()}
        self.critics = QNetworks(settings, replace(interface, actions=codes), self.actor, count=2)
        self.value = QNetworks(
            settings, replace(interface, actions={}, masks={}), self.actor, count=1, path="critic_value"
        )
        self.target = TargetNetwork(self.critics.weights)
        self.value_optimizer = Optimizer("optimizer/value", self.value.weights, settings)
        self.critic_optimizer = Optimizer("optimizer/critic", self.critics.weights, settings)
        self.actor_optimizer = Optimizer("optimizer/actor", self.actor.weights, settings)
        optimizers = self.value_optimizer, self.critic_optimizer, self.actor_optimizer
        self.weights = weights_of(self.actor, self.critics, self.value, self.target, *optimizers)

    def step(self, state: Arrays, batch: ReplayBatch, hyper: Hyperparameters, random: TensorRandom) -> Update:
        actions = {
            name: tf.one_hot(tf.cast(batch.actions[name], tf.int64), x.choices) if x.choices else batch.actions[name]
            for name, x in self.interface.actions.items()
        }
        state, value_metrics, advantage = self.update_value(state, batch, actions, hyper, random)
        state, critic_metrics, td_errors = self.update_critics(state, batch, actions, hyper, random)
        state, actor_metrics = self.update_actor(state, batch, advantage, hyper, random)
        return Update(self.target.update(state, hyper), value_metrics | critic_metrics | actor_metrics, td_errors)

    def update_value(
        self, state: Arrays, batch: ReplayBatch, actions: Arrays, hyper: Hyperparameters, random: TensorRandom
    ) -> tuple[State, Metrics, Array]:
        """Also returns the advantages."""
        both = self.critics.current(self.target.params(state), batch, actions, random, dropout=False)
        q = computed_once(tf.minimum(*both))

        def loss(params: Arrays) -> tuple[Array, tuple[Array, Array]]:
            advantage = q - self.value.current(params, batch, {}, random)[0]
            sides = tf.where(advantage > 0, hyper.expectile, 1 - hyper.expectile)
            total = weighted_mean(sides * tf.square(advantage), batch.weights)
            return total, (total, advantage)

        state, (total, advantage), _ = self.value_optimizer.step(state, loss, hyper)
        return state, {"loss/expectile": total}, advantage

    def update_critics(
        self, state: Arrays, batch: ReplayBatch, actions: Arrays, hyper: Hyperparameters, random: TensorRandom
    ) -> Update:
        target = computed_once(batch.reward + batch.discount * self.value.next(state, batch, {}, random)[0])

        def loss(params: Arrays) -> tuple[Array, tuple[Array, Array]]:
            q = tf.stack(self.critics.current(params, batch, actions, random))  # [critic, time, batch]
            total = weighted_mean(0.5 * tf.reduce_sum(tf.square(q - target), 0), batch.weights)
            return total, (total, q)

        state, (total, q), norm = self.critic_optimizer.step(state, loss, hyper)
        metrics = {"loss/value": total, "value/mean": weighted_mean(q[0], batch.weights), "norm/value_gradient": norm}
        return Update(state, metrics, tf.reduce_mean(tf.abs(q - target), 0))

    def update_actor(
        self, state: Arrays, batch: ReplayBatch, advantage: Array, hyper: Hyperparameters, random: TensorRandom
    ) -> tuple[State, Metrics]:
        exponent = hyper.inverse_temperature * standardize(advantage, batch.weights)
        weights = computed_once(batch.weights * tf.exp(tf.minimum(exponent, math.log(_LARGEST_WEIGHT))))

        def loss(params: Arrays) -> tuple[Array, Metrics]:
            policies = current_policies(self.actor, params, batch, random)
            total = imitation_loss(self.interface.actions, policies, batch.actions, weights)
            return total, {"loss/policy": total}

        return self.actor_optimizer.minimize(state, loss, hyper)

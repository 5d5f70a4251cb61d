"""Deep deterministic policy gradient (Lillicrap et al., 2016).

Each gradient step updates, in this order:

1. the critic, towards r + discount * Q_target(s', actor_target(s'))
2. the actor, to maximise Q(s, actor(s))
3. the target networks of both, by Polyak averaging
"""

from rlcore.algorithms.base import Update, WithQNetworks
from rlcore.algorithms.networks import QNetworks, build_actor, current_policies, next_policies, weights_of
from rlcore.config.continuous import ContinuousSettings
from rlcore.memory.batch import ReplayBatch
from rlcore.ops import Hyperparameters, Metrics, Optimizer, State, TargetNetwork, TensorRandom, tf
from rlcore.ops.losses import saturation_penalty
from rlcore.ops.tensors import computed_once, weighted_mean
from rlcore.policy import Array, Arrays, Interface


class DDPG(WithQNetworks):
    def __init__(self, settings: ContinuousSettings, interface: Interface) -> None:
        super().__init__(settings, interface)
        self.actor = build_actor(settings, interface, lambda spec: {"type": "deterministic"})
        self.critics = QNetworks(settings, interface, self.actor, count=1)
        self.target = TargetNetwork(weights_of(self.critics, self.actor))
        self.actor_optimizer = Optimizer("optimizer/actor", self.actor.weights, settings)
        self.critic_optimizer = Optimizer("optimizer/critic", self.critics.weights, settings)
        self.weights = weights_of(self.actor, self.critics, self.target, self.actor_optimizer, self.critic_optimizer)

    def step(self, state: Arrays, batch: ReplayBatch, hyper: Hyperparameters, random: TensorRandom) -> Update:
        state, critic_metrics, td_errors = self.update_critics(state, batch, hyper, random)
        state, actor_metrics = self.update_actor(state, batch, hyper, random)
        return Update(self.target.update(state, hyper), critic_metrics | actor_metrics, td_errors)

    def update_critics(self, state: Arrays, batch: ReplayBatch, hyper: Hyperparameters, random: TensorRandom) -> Update:
        target_params = self.target.params(state)
        next_actions = {name: d.mode() for name, d in next_policies(self.actor, target_params, batch, random).items()}
        (next_q,) = self.critics.next(target_params, batch, next_actions, random)
        target = computed_once(batch.reward + batch.discount * next_q)

        def loss(params: Arrays) -> tuple[Array, tuple[Array, Array]]:
            (q,) = self.critics.current(params, batch, batch.actions, random)
            total = weighted_mean(0.5 * tf.square(q - target), batch.weights)
            return total, (total, q)

        state, (total, q), norm = self.critic_optimizer.step(state, loss, hyper)
        metrics = {"loss/value": total, "value/mean": weighted_mean(q, batch.weights), "norm/value_gradient": norm}
        return Update(state, metrics, tf.abs(q - target))

    def update_actor(
        self, state: Arrays, batch: ReplayBatch, hyper: Hyperparameters, random: TensorRandom
    ) -> tuple[State, Metrics]:
        def loss(params: Arrays) -> tuple[Array, Array]:
            policies = current_policies(self.actor, params, batch, random)
            actions = {name: policy.mode() for name, policy in policies.items()}
            (q,) = self.critics.current(params, batch, actions, random, dropout=False)
            total = -weighted_mean(q, batch.weights)
            return total + weighted_mean(saturation_penalty(policies), batch.weights), total

        state, total, norm = self.actor_optimizer.step(state, loss, hyper)
        return state, {"loss/policy": total, "norm/policy_gradient": norm}

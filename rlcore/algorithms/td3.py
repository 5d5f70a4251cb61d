"""Twin delayed DDPG (Fujimoto et al., 2018).

Each gradient step updates, in this order:

1. two critics, towards r + discount * min Q_target(s', actor_target(s') + clipped noise)
2. once in `policy_delay` steps, the actor, to maximise the first critic's Q(s, actor(s))
3. once in `target_sync_frequency` steps, the target networks, by Polyak averaging
"""

from rlcore.algorithms.base import Update, WithQNetworks
from rlcore.algorithms.networks import QNetworks, build_actor, current_policies, next_policies, weights_of
from rlcore.config.continuous import TD3Settings
from rlcore.memory.batch import ReplayBatch
from rlcore.ops import Hyperparameters, Metrics, Optimizer, State, TargetNetwork, TensorRandom, tf
from rlcore.ops.losses import saturation_penalty
from rlcore.ops.tensors import computed_once, weighted_mean
from rlcore.policy import Array, Arrays, Interface
from rlcore.policy.modules import Weight

STEPS_SINCE_ACTOR_UPDATE = "optimizer/actor/waited"


class TD3(WithQNetworks):
    def __init__(self, settings: TD3Settings, interface: Interface) -> None:
        super().__init__(settings, interface)
        self.actor = build_actor(settings, interface, lambda spec: {"type": "deterministic"})
        self.critics = QNetworks(settings, interface, self.actor, count=2)
        self.target = TargetNetwork(weights_of(self.critics, self.actor))
        self.actor_optimizer = Optimizer("optimizer/actor", self.actor.weights, settings)
        self.critic_optimizer = Optimizer("optimizer/critic", self.critics.weights, settings)
        parts = self.actor, self.critics, self.target, self.actor_optimizer, self.critic_optimizer
        self.weights = weights_of(*parts) | {STEPS_SINCE_ACTOR_UPDATE: Weight(())}

    def step(self, state: Arrays, batch: ReplayBatch, hyper: Hyperparameters, random: TensorRandom) -> Update:
        state, critic_metrics, td_errors = self.update_critics(state, batch, hyper, random)
        state, actor_metrics = self.update_actor(state, batch, hyper, random)
        return Update(self.target.update(state, hyper), critic_metrics | actor_metrics, td_errors)

    def update_critics(self, state: Arrays, batch: ReplayBatch, hyper: Hyperparameters, random: TensorRandom) -> Update:
        def smoothed(action: Array) -> Array:
            noise, limit = hyper.target_noise * random.normal(tuple(action.shape)), hyper.target_noise_clip
            return tf.clip_by_value(action + tf.clip_by_value(noise, -limit, limit), -1, 1)

        target_params = self.target.params(state)
        policies = next_policies(self.actor, target_params, batch, random)
        next_actions = {name: smoothed(policy.mode()) for name, policy in policies.items()}
        next_q = self.critics.next(target_params, batch, next_actions, random)
        target = computed_once(batch.reward + batch.discount * tf.reduce_min(next_q, 0))

        def loss(params: Arrays) -> tuple[Array, tuple[Array, Array]]:
            q = tf.stack(self.critics.current(params, batch, batch.actions, random))  # [critic, time, batch]
            total = weighted_mean(0.5 * tf.reduce_sum(tf.square(q - target), 0), batch.weights)
            return total, (total, q)

        state, (total, q), norm = self.critic_optimizer.step(state, loss, hyper)
        metrics = {"loss/value": total, "value/mean": weighted_mean(q[0], batch.weights), "norm/value_gradient": norm}
        return Update(state, metrics, tf.reduce_mean(tf.abs(q - target), 0))

    def update_actor(
        self, state: Arrays, batch: ReplayBatch, hyper: Hyperparameters, random: TensorRandom
    ) -> tuple[State, Metrics]:
        names, steps = weights_of(self.actor, self.actor_optimizer), state[STEPS_SINCE_ACTOR_UPDATE] + 1
        is_due = steps >= hyper.policy_delay

        def loss(params: Arrays) -> tuple[Array, Array]:
            policies = current_policies(self.actor, params, batch, random)
            actions = {name: policy.mode() for name, policy in policies.items()}
            (q,) = self.critics.current(params, batch, actions, random, dropout=False, count=1)
            total = -weighted_mean(q, batch.weights)
            return total + weighted_mean(saturation_penalty(policies), batch.weights), total

        def update() -> tuple[State, Array, Array]:
            updated, total, norm = self.actor_optimizer.step(state, loss, hyper)
            # Metrics are averaged over all gradient steps, so these also count for the skipped ones.
            return {name: updated[name] for name in names}, steps * total, steps * norm

        actor, total, norm = tf.cond(is_due, update, lambda: ({name: state[name] for name in names}, 0.0, 0.0))
        state = {**state, **actor, STEPS_SINCE_ACTOR_UPDATE: tf.where(is_due, 0.0, steps)}
        return state, {"loss/policy": total, "norm/policy_gradient": norm}

"""Soft actor-critic with batch-normalised networks and distributional critics, after XQC (Palenicek et al., 2025).

Each gradient step updates, in this order:

1. two critics, each of which predicts quantiles of the return. The target is r + discount * (Z - temperature * log
   pi(a'|s')), where Z are the quantiles at (s', a') of the target critic with the lower mean, and a' ~ pi(s')
2. once in `policy_delay` steps, the actor and the temperature, as in SAC, with the mean of the quantiles as Q
3. the target critics, by Polyak averaging

The replayed actions and the policy's next actions come from different distributions. So the critics see both in one
batch, and batch normalisation treats them alike (Bhatt et al., 2024). The actor's loss uses the running averages.

The paper's critics are categorical, on a fixed range of returns. Quantiles (Dabney et al., 2018) need no range, and so
fit any environment's rewards. The paper also rescales the weights after each step, which is left out.
"""

import math

from rlcore.algorithms.base import Update, WithQNetworks
from rlcore.algorithms.networks import QNetworks, build_actor, current_policies, next_policies, weights_of
from rlcore.algorithms.sac import LOG_TEMPERATURE, sample_actions
from rlcore.algorithms.td3 import STEPS_SINCE_ACTOR_UPDATE
from rlcore.config.continuous import XQCSettings
from rlcore.memory.batch import ReplayBatch
from rlcore.ops import Hyperparameters, Metrics, Optimizer, State, TargetNetwork, TensorRandom, tf
from rlcore.ops.losses import quantile_huber
from rlcore.ops.tensors import computed_once, weighted_mean
from rlcore.policy import Array, Arrays, Interface
from rlcore.policy.modules import Weight

_HUBER_DELTA = 0.02
"""With normalised rewards nearly all errors are below the usual 1, which would make the loss a squared one."""
_ACTOR_METRICS = "loss/policy", "policy/entropy", "norm/policy_gradient"


class XQC(WithQNetworks):
    def __init__(self, settings: XQCSettings, interface: Interface) -> None:
        super().__init__(settings, interface)
        self.actor = build_actor(settings, interface, lambda spec: {"type": "squashed_gaussian"})
        self.critics = QNetworks(settings, interface, self.actor, count=2, outputs=(settings.quantiles,))
        self.target = TargetNetwork(self.critics.weights)
        temperature = {LOG_TEMPERATURE: Weight((), math.log(settings.initial_temperature))}
        self.critic_optimizer = Optimizer("optimizer/critic", self.critics.weights, settings)
        self.actor_optimizer = Optimizer("optimizer/actor", self.actor.weights, settings)
        self.temperature_optimizer = Optimizer("optimizer/temperature", temperature, settings)
        self.delayed = weights_of(self.actor, self.actor_optimizer, self.temperature_optimizer) | temperature
        """What changes only in a step of the actor."""
        critics = weights_of(self.critics, self.target, self.critic_optimizer)
        self.weights = self.delayed | critics | {STEPS_SINCE_ACTOR_UPDATE: Weight(())}

    def step(self, state: Arrays, batch: ReplayBatch, hyper: Hyperparameters, random: TensorRandom) -> Update:
        state, critic_metrics, td_errors = self.update_critics(state, batch, hyper, random)
        state, actor_metrics = self.update_actor(state, batch, hyper, random)
        metrics = critic_metrics | actor_metrics | {"policy/temperature": tf.exp(state[LOG_TEMPERATURE])}
        return Update(self.target.update(state, hyper), metrics, td_errors)

    def update_critics(self, state: Arrays, batch: ReplayBatch, hyper: Hyperparameters, random: TensorRandom) -> Update:
        next_actions, next_log_prob = sample_actions(next_policies(self.actor, state, batch, random), random)
        _, (first, second) = self.critics.joint(self.target.params(state), batch, next_actions, random)
        lower = tf.where(tf.reduce_mean(first - second, -1, keepdims=True) < 0, first, second)
        soft_value = lower - tf.exp(state[LOG_TEMPERATURE]) * next_log_prob[..., None]
        target = computed_once(batch.reward[..., None] + batch.discount[..., None] * soft_value)

        def loss(params: Arrays) -> tuple[Array, tuple[Array, Array]]:
            current, _ = self.critics.joint(params, batch, next_actions, random)
            quantiles = tf.stack(current)  # [critic, time, batch, quantile]
            total = weighted_mean(tf.reduce_sum(quantile_huber(quantiles, target, _HUBER_DELTA), 0), batch.weights)
            return total, (total, tf.reduce_mean(quantiles, -1))

        state, (total, q), norm = self.critic_optimizer.step(state, loss, hyper)
        metrics = {"loss/value": total, "value/mean": weighted_mean(q[0], batch.weights), "norm/value_gradient": norm}
        return Update(state, metrics, tf.reduce_mean(tf.abs(q - tf.reduce_mean(target, -1)), 0))

    def update_actor(
        self, state: Arrays, batch: ReplayBatch, hyper: Hyperparameters, random: TensorRandom
    ) -> tuple[State, Metrics]:
        steps = state[STEPS_SINCE_ACTOR_UPDATE] + 1
        is_due = steps >= hyper.policy_delay

        def loss(params: Arrays) -> tuple[Array, tuple[Array, Array]]:
            actions, log_prob = sample_actions(current_policies(self.actor, params, batch, random), random)
            quantiles = self.critics.current(params, batch, actions, random, dropout=False)
            q = tf.minimum(*(tf.reduce_mean(each, -1) for each in quantiles))
            total = weighted_mean(tf.exp(params[LOG_TEMPERATURE]) * log_prob - q, batch.weights)
            return total, (total, -weighted_mean(log_prob, batch.weights))

        def update() -> tuple[State, Array]:
            updated, (total, entropy), norm = self.actor_optimizer.step(state, loss, hyper)
            surplus = entropy - hyper.target_entropy * sum(spec.size for spec in self.interface.actions.values())
            updated, *_ = self.temperature_optimizer.step(updated, lambda p: (p[LOG_TEMPERATURE] * surplus, ()), hyper)
            updated[LOG_TEMPERATURE] = tf.minimum(updated[LOG_TEMPERATURE], tf.math.log(hyper.max_temperature + 1e-12))
            # Metrics are averaged over all gradient steps, so these also count for the skipped ones.
            return {name: updated[name] for name in self.delayed}, steps * tf.stack([total, entropy, norm])

        delayed, metrics = tf.cond(is_due, update, lambda: ({name: state[name] for name in self.delayed}, tf.zeros(3)))
        state = {**state, **delayed, STEPS_SINCE_ACTOR_UPDATE: tf.where(is_due, 0.0, steps)}
        return state, dict(zip(_ACTOR_METRICS, tf.unstack(metrics), strict=True))

"""Soft actor-critic with a learned temperature (Haarnoja et al., 2018).

The actor is a Gaussian squashed by tanh. Each gradient step updates, in this order:

1. two critics, towards r + discount * (min Q_target(s', a') - temperature * log pi(a'|s')), with a' ~ pi(s')
2. the actor, to minimise temperature * log pi(a|s) - min Q(s, a), with a ~ pi(s) by reparameterisation
3. the temperature, which rises while the entropy is below its target and falls while it is above
4. the target critics, by Polyak averaging

With n-step returns, r sums n rewards, and only the entropy at s' is added.
"""

import math

from rlcore.algorithms.base import Update, WithQNetworks
from rlcore.algorithms.networks import Policies, QNetworks, build_actor, current_policies, next_policies, weights_of
from rlcore.config.continuous import SACSettings
from rlcore.memory.batch import ReplayBatch
from rlcore.ops import Hyperparameters, Metrics, Optimizer, State, TargetNetwork, TensorRandom, tf
from rlcore.ops.tensors import computed_once, sum_over_actions, weighted_mean
from rlcore.policy import Array, Arrays, Interface
from rlcore.policy.modules import Weight

LOG_TEMPERATURE = "temperature/log"


def sample_actions(policies: Policies, random: TensorRandom) -> tuple[Arrays, Array]:
    """Differentiable samples of all actions, and their joint log-probability with the correction for tanh."""
    samples = {name: policy.sample_with_log_prob(random) for name, policy in policies.items()}
    actions = {name: action for name, (action, _) in samples.items()}
    return actions, sum_over_actions(log_prob for _, log_prob in samples.values())


class SAC(WithQNetworks):
    def __init__(self, settings: SACSettings, interface: Interface) -> None:
        super().__init__(settings, interface)
        self.actor = build_actor(settings, interface, lambda spec: {"type": "squashed_gaussian"})
        self.critics = QNetworks(settings, interface, self.actor, count=2)
        self.target = TargetNetwork(self.critics.weights)
        temperature = {LOG_TEMPERATURE: Weight((), math.log(settings.initial_temperature))}
        self.actor_optimizer = Optimizer("optimizer/actor", self.actor.weights, settings)
        self.critic_optimizer = Optimizer("optimizer/critic", self.critics.weights, settings)
        self.temperature_optimizer = Optimizer("optimizer/temperature", temperature, settings)
        optimizers = self.actor_optimizer, self.critic_optimizer, self.temperature_optimizer
        self.weights = weights_of(self.actor, self.critics, self.target, *optimizers) | temperature

    def step(self, state: Arrays, batch: ReplayBatch, hyper: Hyperparameters, random: TensorRandom) -> Update:
        state, critic_metrics, td_errors = self.update_critics(state, batch, hyper, random)
        state, actor_metrics, entropy = self.update_actor(state, batch, hyper, random)
        state = self.update_temperature(state, entropy, hyper)
        state = self.target.update(state, hyper)
        metrics = {"policy/entropy": entropy, "policy/temperature": tf.exp(state[LOG_TEMPERATURE])}
        return Update(state, critic_metrics | actor_metrics | metrics, td_errors)

    def update_critics(self, state: Arrays, batch: ReplayBatch, hyper: Hyperparameters, random: TensorRandom) -> Update:
        next_actions, next_log_prob = sample_actions(next_policies(self.actor, state, batch, random), random)
        next_q = self.critics.next(self.target.params(state), batch, next_actions, random)
        soft_value = tf.reduce_min(next_q, 0) - tf.exp(state[LOG_TEMPERATURE]) * next_log_prob
        target = batch.reward + batch.discount * soft_value  # discount is 0 after termination
        target = computed_once(target)  # only a speed hint for XLA

        def loss(params: Arrays) -> tuple[Array, tuple[Array, Array]]:
            q = tf.stack(self.critics.current(params, batch, batch.actions, random))  # [critic, time, batch]
            total = weighted_mean(0.5 * tf.reduce_sum(tf.square(q - target), 0), batch.weights)
            return total, (total, q)

        state, (total, q), norm = self.critic_optimizer.step(state, loss, hyper)
        metrics = {"loss/value": total, "value/mean": weighted_mean(q[0], batch.weights), "norm/value_gradient": norm}
        return Update(state, metrics, tf.reduce_mean(tf.abs(q - target), 0))

    def update_actor(
        self, state: Arrays, batch: ReplayBatch, hyper: Hyperparameters, random: TensorRandom
    ) -> tuple[State, Metrics, Array]:
        """Also returns the policy's entropy, as estimated from the sampled actions."""

        def loss(params: Arrays) -> tuple[Array, tuple[Array, Array]]:
            actions, log_prob = sample_actions(current_policies(self.actor, params, batch, random), random)
            q = tf.minimum(*self.critics.current(params, batch, actions, random, dropout=False))
            total = weighted_mean(tf.exp(params[LOG_TEMPERATURE]) * log_prob - q, batch.weights)
            return total, (total, log_prob)

        state, (total, log_prob), norm = self.actor_optimizer.step(state, loss, hyper)
        return state, {"loss/policy": total, "norm/policy_gradient": norm}, -weighted_mean(log_prob, batch.weights)

    def update_temperature(self, state: Arrays, entropy: Array, hyper: Hyperparameters) -> State:
        """Minimises log(temperature) * (entropy - target). The `target_entropy` setting is for one action element."""
        surplus = entropy - hyper.target_entropy * sum(spec.size for spec in self.interface.actions.values())
        return self.temperature_optimizer.step(state, lambda params: (params[LOG_TEMPERATURE] * surplus, ()), hyper)[0]

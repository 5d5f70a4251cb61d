"""The gradient step that VPG, A2C and PPO share: a plain or a ratio objective, under an ordinary optimiser."""

from rlcore.algorithms.advantages import WithAdvantages
from rlcore.config.on_policy import PolicyGradientSettings
from rlcore.errors import InputError
from rlcore.memory.batch import Batch
from rlcore.ops import tf
from rlcore.ops.loops import Metrics
from rlcore.ops.losses import clipped_surrogate
from rlcore.ops.optimizers import Optimizer, State, norm_of
from rlcore.ops.random import TensorRandom
from rlcore.ops.tensors import joint, weighted_mean
from rlcore.policy.arrays import Array, Arrays
from rlcore.policy.interface import Interface


class PolicyGradient(WithAdvantages):
    settings: PolicyGradientSettings

    def __init__(self, settings: PolicyGradientSettings, interface: Interface) -> None:
        self.apart = settings.uses("critic_steps")
        """Whether the critic learns by itself, and not as a part of the policy's loss."""
        if self.apart and settings.network.shared:
            raise InputError("With agent.critic_steps the critic learns by itself, so it cannot share the torso.")
        super().__init__(settings, interface, False if self.apart else settings.network.shared, settings.baseline)
        self.optimizer = Optimizer("optimizer", self.actor.weights if self.apart else self.networks.weights, settings)
        self.critic_optimizer = Optimizer("optimizer/critic", self.networks.critic_weights, settings)
        own = self.critic_optimizer.weights if self.apart else {}
        self.weights = {**self.networks.weights, **self.optimizer.weights, **own}

    def objective(self, new: Array, old: Array, advantage: Array, hyper: Arrays) -> Metrics:
        """Each step's policy loss and diagnostics, from `[time, batch, element]` log-probabilities."""
        settings, advantage = self.settings, advantage[..., None]
        if not settings.per_component:
            new, old = (tf.reduce_sum(log_probs, -1, keepdims=True) for log_probs in (new, old))
        if settings.objective == "plain":
            floored = new if settings.log_prob_floor is None else tf.maximum(new, settings.log_prob_floor)
            return {"loss/policy": -tf.reduce_sum(advantage * floored, -1)}
        log_ratio = tf.minimum(new - old, 20.0)  # exp must not overflow
        ratio, high = tf.exp(log_ratio), 1 + hyper["clip_range"]
        low = 1 / high if settings.clip_interval == "reciprocal" else 1 - hyper["clip_range"]
        return {
            "loss/policy": tf.reduce_sum(clipped_surrogate(ratio, advantage, low, high), -1),
            "policy/kl": tf.reduce_sum(ratio - 1 - log_ratio, -1),
            "policy/clip_fraction": tf.reduce_mean(tf.cast((ratio < low) | (ratio > high), tf.float32), -1),
        }

    def step(self, state: Arrays, batch: Batch, hyper: Arrays, random: TensorRandom) -> tuple[State, Metrics]:
        advantage = self.advantage(batch)

        def loss(params: Arrays) -> tuple[Array, Metrics]:
            policies, value = self.networks.policies_and_value(
                batch.unrolled(params, random), batch.states, batch.masks
            )
            terms = self.objective(self.log_probs(policies, batch), batch.extras["log_probs"], advantage, hyper)
            terms["policy/entropy"] = joint(policy.entropy() for policy in policies.values())
            if self.networks.has_critic and not self.apart:
                terms["loss/value"] = tf.square(value - batch.extras["target"])
            means = {name: weighted_mean(term, batch.valid) for name, term in terms.items()}
            total = means["loss/policy"] - hyper["entropy_weight"] * means["policy/entropy"]
            return total + hyper["value_weight"] * means.get("loss/value", 0.0), means

        state, metrics = self.optimizer.minimize(state, loss, hyper)
        return state, norm_of("policy", metrics) if self.apart else metrics

    def finish(self, state: State, batch: Batch, hyper: Arrays, random: TensorRandom) -> tuple[State, Metrics]:
        if not self.apart:
            return state, {}
        hyper = {**hyper, "learning_rate": hyper["critic_learning_rate"]}
        return self.fit_critic(self.critic_optimizer, state, batch, hyper, random)

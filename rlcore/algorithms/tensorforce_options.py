"""PPO, A2C and VPG with the options that converted Tensorforce agents use. Without them, `ppo.py` runs."""

from rlcore.algorithms.advantages import WithAdvantages
from rlcore.algorithms.networks import weights_of
from rlcore.config.on_policy import PolicyGradientSettings
from rlcore.errors import InputError
from rlcore.memory.batch import Batch
from rlcore.ops import Hyperparameters, Metrics, Optimizer, State, TensorRandom, tf
from rlcore.ops.losses import clipped_surrogate
from rlcore.ops.tensors import sum_over_actions, weighted_mean
from rlcore.policy import Array, Arrays, Interface


def tensorforce_options(settings: PolicyGradientSettings) -> list[str]:
    """The names of those that are in use."""
    used = {
        "per_component": settings.per_component,
        "log_prob_floor": settings.log_prob_floor is not None,
        "clip_interval": settings.clip_interval != "linear",
        "critic_steps": settings.uses("critic_steps"),
        "horizon": settings.uses("horizon"),
    }
    return [name for name, is_used in used.items() if is_used]


class TensorforcePolicyGradient(WithAdvantages):
    settings: PolicyGradientSettings

    def __init__(self, settings: PolicyGradientSettings, interface: Interface) -> None:
        separate = self.separate_critic = settings.uses("critic_steps")
        if separate and settings.network.shared:
            raise InputError("With agent.critic_steps the critic learns by itself, so it cannot share the torso.")
        super().__init__(settings, interface, False if separate else settings.network.shared, settings.baseline)
        self.optimizer = Optimizer("optimizer", self.actor.weights if separate else self.networks.weights, settings)
        self.critic_optimizer = Optimizer("optimizer/critic", self.networks.critic_weights, settings)
        self.weights = weights_of(self.networks, self.optimizer) | (self.critic_optimizer.weights if separate else {})

    def policy_loss(self, new: Array, old: Array, advantage: Array, hyper: Hyperparameters) -> Metrics:
        """Each step's policy loss and diagnostics, from `[time, batch, element]` log-probabilities."""
        settings, advantage = self.settings, advantage[..., None]
        if not settings.per_component:
            new, old = (tf.reduce_sum(log_probs, -1, keepdims=True) for log_probs in (new, old))
        if settings.objective == "plain":
            floored = new if settings.log_prob_floor is None else tf.maximum(new, settings.log_prob_floor)
            return {"loss/policy": -tf.reduce_sum(advantage * floored, -1)}
        log_ratio = tf.minimum(new - old, 20.0)  # exp must not overflow
        ratio, high = tf.exp(log_ratio), 1 + hyper.clip_range
        low = 1 / high if settings.clip_interval == "reciprocal" else 1 - hyper.clip_range
        return {
            "loss/policy": tf.reduce_sum(clipped_surrogate(ratio, advantage, low, high), -1),
            "policy/kl": tf.reduce_sum(ratio - 1 - log_ratio, -1),
            "policy/clip_fraction": tf.reduce_mean(tf.cast((ratio < low) | (ratio > high), tf.float32), -1),
        }

    def step(self, state: Arrays, batch: Batch, hyper: Hyperparameters, random: TensorRandom) -> tuple[State, Metrics]:
        advantage = self.advantage(batch)

        def loss(params: Arrays) -> tuple[Array, Metrics]:
            p = batch.unrolled(params, random)
            policies, value = self.networks.policies_and_value(p, batch.states, batch.masks)
            terms = self.policy_loss(self.log_probs(policies, batch), batch.extras["log_probs"], advantage, hyper)
            terms["policy/entropy"] = sum_over_actions(policy.entropy() for policy in policies.values())
            if self.networks.has_critic and not self.separate_critic:
                terms["loss/value"] = tf.square(value - batch.extras["target"])
            means = {name: weighted_mean(term, batch.valid) for name, term in terms.items()}
            total = means["loss/policy"] - hyper.entropy_weight * means["policy/entropy"]
            return total + hyper.value_weight * means.get("loss/value", 0.0), means

        state, metrics, norm = self.optimizer.step(state, loss, hyper)
        return state, metrics | {"norm/policy_gradient" if self.separate_critic else "norm/gradient": norm}

    def finish(self, state: State, batch: Batch, hyper: Hyperparameters, random: TensorRandom) -> tuple[State, Metrics]:
        if not self.separate_critic:
            return state, {}
        hyper = hyper.replace(learning_rate=hyper.critic_learning_rate)
        return self.fit_critic(self.critic_optimizer, state, batch, hyper, random)

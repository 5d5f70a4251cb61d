"""Proximal policy optimisation (Schulman et al., 2017), with A2C and VPG.

For each rollout, `prepare` computes advantages once. The learner then calls `step` on shuffled minibatches, for
`epochs` passes over the rollout. With ratio = pi(a|s) / pi_old(a|s), each step minimises the mean of

    -min(ratio * A, clip(ratio, 1 - clip_range, 1 + clip_range) * A)
    - entropy_weight * entropy + value_weight * (V(s) - target) ** 2

A2C (Mnih et al., 2016) and VPG, or REINFORCE (Williams, 1992), are this class with other default settings. Both take
one step on the `plain` objective, -A * log pi(a|s): A2C on a short rollout, and VPG on whole episodes.

If `critic_steps`, `horizon` or another option from Tensorforce is set, `tensorforce_options.py` runs instead.
"""

from typing import Any

from rlcore.algorithms.base import OnPolicy
from rlcore.algorithms.networks import ActorCritic, Policies, weights_of
from rlcore.config.on_policy import PolicyGradientSettings
from rlcore.memory.batch import Batch, Extras
from rlcore.ops import Hyperparameters, Metrics, Optimizer, State, TensorRandom, tf
from rlcore.ops.losses import clipped_surrogate, value_metrics
from rlcore.ops.returns import generalized_advantages
from rlcore.ops.tensors import concat_elements, standardize, sum_over_actions, weighted_mean
from rlcore.policy import Array, Arrays, ForwardPass, Interface


class PPO(OnPolicy):
    settings: PolicyGradientSettings

    def __init__(self, settings: PolicyGradientSettings, interface: Interface) -> None:
        super().__init__(settings, interface)
        self.networks = ActorCritic(settings, interface, settings.network.shared, has_critic=settings.baseline)
        self.optimizer = Optimizer("optimizer", self.networks.weights, settings)
        self.actor, self.internals = self.networks.actor, self.networks.internals
        self.weights = weights_of(self.networks, self.optimizer)

    def act(self, p: ForwardPass, inputs: Arrays, masks: Arrays, hyper: Hyperparameters) -> dict[str, Array]:
        return self.networks.act(p, inputs, masks)

    def prepare(self, state: Arrays, batch: Batch, hyper: Hyperparameters) -> tuple[Batch, Metrics]:
        """The old policy's log-probabilities, the advantages, and the critic's targets."""
        p = batch.stepwise(state)
        policies, value = self.networks.policies_and_value(p, batch.states, batch.masks)
        next_value = self.networks.next_value(p, batch, value)
        advantage = generalized_advantages(
            batch.reward, value, next_value, batch.terminated, batch.done, batch.valid, hyper.discount, hyper.gae_lambda
        )
        extras = Extras(log_probs=self.log_probs(policies, batch), advantage=advantage, target=value + advantage)
        return batch._replace(extras=extras), value_metrics(value, advantage, batch.valid)

    def step(self, state: Arrays, batch: Batch, hyper: Hyperparameters, random: TensorRandom) -> tuple[State, Metrics]:
        advantage, old_log_prob = batch.extras["advantage"], tf.reduce_sum(batch.extras["log_probs"], -1)
        if self.settings.normalize_advantages:
            advantage = standardize(advantage, batch.valid)

        def loss(params: Arrays) -> tuple[Array, Metrics]:
            p = batch.unrolled(params, random)
            policies, value = self.networks.policies_and_value(p, batch.states, batch.masks)
            # The identity fixes the order in which gradients are summed, so that older checkpoints resume exactly.
            log_prob = tf.identity(tf.reduce_sum(self.log_probs(policies, batch), -1))
            terms = self.policy_loss(log_prob, old_log_prob, advantage, hyper)
            terms["policy/entropy"] = sum_over_actions(policy.entropy() for policy in policies.values())
            if self.networks.has_critic:
                terms["loss/value"] = tf.square(value - batch.extras["target"])
            means = {name: weighted_mean(term, batch.valid) for name, term in terms.items()}
            total = means["loss/policy"] - hyper.entropy_weight * means["policy/entropy"]
            return total + hyper.value_weight * means.get("loss/value", 0.0), means

        return self.optimizer.minimize(state, loss, hyper)

    def policy_loss(self, log_prob: Array, old_log_prob: Array, advantage: Array, hyper: Hyperparameters) -> Metrics:
        """Each transition's `loss/policy`, with diagnostics that are only logged."""
        if self.settings.objective == "plain":
            return {"loss/policy": -(advantage * log_prob)}
        log_ratio = tf.minimum(log_prob - old_log_prob, 20.0)  # exp must not overflow
        ratio, low, high = tf.exp(log_ratio), 1 - hyper.clip_range, 1 + hyper.clip_range
        return {
            "loss/policy": clipped_surrogate(ratio, advantage, low, high),
            "policy/kl": ratio - 1 - log_ratio,
            "policy/clip_fraction": tf.cast((ratio < low) | (ratio > high), tf.float32),
        }

    def log_probs(self, policies: Policies, batch: Batch) -> Array:
        """Of each element of the batch's actions, as `[time, batch, element]`. Their sum is log pi(a|s)."""
        return concat_elements({n: d.log_prob(batch.actions[n]) for n, d in policies.items()}, self.interface.actions)

    def values(self, p: ForwardPass, inputs: Arrays, masks: Arrays, actions: Arrays) -> dict[str, Any]:
        return {"value": self.networks.value(p, inputs)} if self.networks.has_critic else {}

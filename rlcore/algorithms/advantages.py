"""What the policy-gradient algorithms have in common: an actor with a critic, and advantages from it."""

from abc import ABC
from typing import Any

from rlcore.algorithms.base import OnPolicy
from rlcore.algorithms.networks import ActorCritic, build_actor, stochastic_head
from rlcore.config.on_policy import OnPolicySettings
from rlcore.memory.batch import Batch
from rlcore.ops import tf
from rlcore.ops.loops import Metrics, repeat
from rlcore.ops.optimizers import Optimizer, State, norm_of
from rlcore.ops.random import TensorRandom
from rlcore.ops.returns import generalized_advantages, within_horizon
from rlcore.ops.tensors import elements, standardize, weighted_mean, weighted_variance
from rlcore.policy.arrays import Array, Arrays
from rlcore.policy.interface import Interface
from rlcore.policy.modules import ForwardPass


class WithAdvantages(OnPolicy, ABC):
    """Prepares each step's `log_probs`, its generalised `advantage` and the critic's `target`."""

    def __init__(self, settings: OnPolicySettings, interface: Interface, shared: bool | None, critic: bool) -> None:
        super().__init__(settings, interface)
        self.actor = build_actor(settings, interface, lambda spec: stochastic_head(spec, settings))
        self.networks = ActorCritic(self.actor, shared, critic)
        self.internals = self.networks.internals

    def act(self, p: ForwardPass, inputs: Arrays, masks: Arrays, hyper: Arrays) -> dict[str, Array]:
        return self.networks.act(p, inputs, masks)

    def values(self, p: ForwardPass, inputs: Arrays, masks: Arrays, actions: Arrays) -> dict[str, Any]:
        return {"value": self.networks.value(p, inputs)} if self.networks.has_critic else {}

    def log_probs(self, policies: Arrays, batch: Batch) -> Array:
        """Of each element of the batch's actions, as `[time, batch, element]`."""
        return elements(
            {n: policy.log_prob(batch.actions[n]) for n, policy in policies.items()}, self.interface.actions
        )

    def prepare(self, state: Arrays, batch: Batch, hyper: Arrays) -> tuple[Batch, Metrics]:
        p, valid = batch.stepwise(state), batch.valid
        policies, value = self.networks.policies_and_value(p, batch.states, batch.masks)
        next_value = self.networks.value(p, batch.next_states)
        advantage = generalized_advantages(
            batch.reward, value, next_value, batch.terminated, batch.done, valid, hyper["discount"], hyper["gae_lambda"]
        )
        if self.settings.uses("horizon"):
            advantage = within_horizon(advantage, batch.done, hyper["discount"] * hyper["gae_lambda"], hyper["horizon"])
        extras = {"log_probs": self.log_probs(policies, batch), "advantage": advantage, "target": value + advantage}
        unexplained = weighted_variance(advantage, valid) / (weighted_variance(extras["target"], valid) + 1e-8)
        metrics = {"value/mean": weighted_mean(value, valid), "value/explained_variance": 1 - unexplained}
        return batch._replace(extras=extras), metrics

    def advantage(self, batch: Batch) -> Array:
        advantage = batch.extras["advantage"]
        return standardize(advantage, batch.valid) if self.settings.normalize_advantages else advantage

    def fit_critic(
        self, optimizer: Optimizer, state: State, batch: Batch, hyper: Arrays, random: TensorRandom
    ) -> tuple[State, Metrics]:
        """`critic_steps` gradient steps towards the prepared targets, for a critic with an optimiser of its own."""

        def step(turn: Array, state: State) -> tuple[State, Metrics]:
            def loss(params: Arrays) -> tuple[Array, Metrics]:
                value = self.networks.value(batch.unrolled(params, random.fork(turn)), batch.states)
                total = weighted_mean(tf.square(value - batch.extras["target"]), batch.valid)
                return total, {"loss/value": total}

            return optimizer.minimize(state, loss, hyper)

        state, metrics = repeat(hyper["critic_steps"], step, state)
        return state, norm_of("value", metrics)

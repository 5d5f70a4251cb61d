"""A base class for on-policy algorithms that use generalised advantage estimation, such as TRPO or your own."""

from abc import ABC
from typing import Any

from rlcore.algorithms.base import OnPolicy
from rlcore.algorithms.networks import ActorCritic, Policies
from rlcore.config.on_policy import OnPolicySettings
from rlcore.memory.batch import Batch, Extras
from rlcore.ops import Hyperparameters, Optimizer, State, TensorRandom, tf
from rlcore.ops.loops import Metrics, repeat
from rlcore.ops.losses import value_metrics
from rlcore.ops.returns import generalized_advantages, within_horizon
from rlcore.ops.tensors import concat_elements, standardize, weighted_mean
from rlcore.policy import Array, Arrays, ForwardPass, Interface


class WithAdvantages(OnPolicy, ABC):
    """Builds an actor and a critic as `networks`, and fills `batch.extras`. A subclass adds `weights` and `step`."""

    def __init__(self, settings: OnPolicySettings, interface: Interface, shared: bool | None, critic: bool) -> None:
        super().__init__(settings, interface)
        self.networks = ActorCritic(settings, interface, shared, critic)
        self.actor, self.internals = self.networks.actor, self.networks.internals

    def act(self, p: ForwardPass, inputs: Arrays, masks: Arrays, hyper: Hyperparameters) -> dict[str, Array]:
        return self.networks.act(p, inputs, masks)

    def values(self, p: ForwardPass, inputs: Arrays, masks: Arrays, actions: Arrays) -> dict[str, Any]:
        return {"value": self.networks.value(p, inputs)} if self.networks.has_critic else {}

    def log_probs(self, policies: Policies, batch: Batch) -> Array:
        """Of each element of the batch's actions, as `[time, batch, element]`."""
        return concat_elements({n: d.log_prob(batch.actions[n]) for n, d in policies.items()}, self.interface.actions)

    def prepare(self, state: Arrays, batch: Batch, hyper: Hyperparameters) -> tuple[Batch, Metrics]:
        p = batch.stepwise(state)
        policies, value = self.networks.policies_and_value(p, batch.states, batch.masks)
        ends = batch.terminated, batch.done, batch.valid
        advantage = generalized_advantages(
            batch.reward, value, self.networks.value(p, batch.next_states), *ends, hyper.discount, hyper.gae_lambda
        )
        if self.settings.uses("horizon"):
            advantage = within_horizon(advantage, batch.done, hyper.discount * hyper.gae_lambda, hyper.horizon)
        extras = Extras(log_probs=self.log_probs(policies, batch), advantage=advantage, target=value + advantage)
        return batch._replace(extras=extras), value_metrics(value, advantage, batch.valid)

    def advantage(self, batch: Batch) -> Array:
        """The minibatch's advantages, standardised if `normalize_advantages` is set."""
        advantage = batch.extras["advantage"]
        return standardize(advantage, batch.valid) if self.settings.normalize_advantages else advantage

    def fit_critic(
        self, optimizer: Optimizer, state: State, batch: Batch, hyper: Hyperparameters, random: TensorRandom
    ) -> tuple[State, Metrics]:
        """`critic_steps` gradient steps on the squared error, for a critic with an optimiser of its own."""

        def step(index: Array, state: State) -> tuple[State, Metrics]:
            def loss(params: Arrays) -> tuple[Array, Array]:
                value = self.networks.value(batch.unrolled(params, random.fork(index)), batch.states)
                total = weighted_mean(tf.square(value - batch.extras["target"]), batch.valid)
                return total, total

            state, total, norm = optimizer.step(state, loss, hyper)
            return state, {"loss/value": total, "norm/value_gradient": norm}

        return repeat(hyper.critic_steps, step, state)

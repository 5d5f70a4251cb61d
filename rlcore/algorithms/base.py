"""Base classes. An algorithm defines networks and one gradient step, and never sees an environment."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from functools import cached_property
from types import MappingProxyType
from typing import Any, NamedTuple

from rlcore.algorithms.networks import QNetworks
from rlcore.config.agents import AgentSettings
from rlcore.config.off_policy import OffPolicySettings
from rlcore.config.on_policy import OnPolicySettings
from rlcore.memory.batch import Batch, ReplayBatch
from rlcore.ops import Hyperparameters, Metrics, State, TensorRandom
from rlcore.policy import Interface
from rlcore.policy.actor import Actor
from rlcore.policy.arrays import Array, Arrays, Shape
from rlcore.policy.modules import ForwardPass, Weight


class Algorithm:
    """Builds networks for the states and actions of `interface`. Its methods are pure functions.

    Networks hold no arrays: `state` maps paths to all weights and optimiser moments, and a step returns a new state.
    `hyper` holds the current value of every numeric setting and schedule. Read those from `hyper`, never from
    `settings`, so that they follow their schedules and need no new compilation. Observations arrive preprocessed, and
    rewards normalised. `p` is a `ForwardPass`: the weights, recurrent state and random numbers to run networks with.
    """

    actor: Actor
    """The network that becomes the trained policy."""
    weights: Mapping[str, Weight] = MappingProxyType({})
    """The shape and initialiser of each array that the algorithm keeps in `state`."""
    internals: Mapping[str, Shape] = MappingProxyType({})
    """The shapes of the recurrent state that `act` carries through an episode."""

    def __init__(self, settings: AgentSettings, interface: Interface) -> None:
        self.settings, self.interface = settings, interface

    def act(self, p: ForwardPass, inputs: Arrays, masks: Arrays, hyper: Hyperparameters) -> dict[str, Array]:
        """Actions during training, before exploration noise. It runs on NumPy and on TensorFlow, through `p.xp`."""
        return self.actor.act(p, inputs, masks)

    def values(self, p: ForwardPass, inputs: Arrays, masks: Arrays, actions: Arrays) -> dict[str, Any]:
        """The estimates that `Agent.act(query=...)` can return, `value` and `q_values`, in normalised rewards."""
        return {}


class OnPolicy(Algorithm, ABC):
    """For each rollout, the learner calls `prepare`, then `step` on every minibatch of every epoch, then `finish`."""

    settings: OnPolicySettings

    def prepare(self, state: Arrays, batch: Batch, hyper: Hyperparameters) -> tuple[Batch, Metrics]:
        """Put into `batch.extras` what stays fixed over the epochs, such as advantages."""
        return batch, {}

    @abstractmethod
    def step(self, state: Arrays, batch: Batch, hyper: Hyperparameters, random: TensorRandom) -> tuple[State, Metrics]:
        """One gradient step on a minibatch."""

    def finish(self, state: State, batch: Batch, hyper: Hyperparameters, random: TensorRandom) -> tuple[State, Metrics]:
        """Anything that follows the last epoch. It gets the whole rollout."""
        return state, {}


class Update(NamedTuple):
    """The result of an off-policy gradient step."""

    state: State
    metrics: Metrics
    """Scalars, which are averaged over gradient steps and logged."""
    td_errors: Array
    """The absolute error of each step, as `[time, batch]`. Prioritised replay makes priorities of them."""


class OffPolicy(Algorithm, ABC):
    """The learner stores each rollout in a replay buffer, and calls `step` on `gradient_steps` samples from it."""

    settings: OffPolicySettings

    @abstractmethod
    def step(self, state: Arrays, batch: ReplayBatch, hyper: Hyperparameters, random: TensorRandom) -> Update:
        """One gradient step."""


class WithQNetworks(OffPolicy, ABC):
    """An off-policy algorithm whose constructor builds `critics` beside the `actor`."""

    critics: QNetworks

    @cached_property
    def internals(self) -> Mapping[str, Shape]:  # type: ignore[override]
        return {**self.actor.internals, **self.critics.torso.internals}

    def act(self, p: ForwardPass, inputs: Arrays, masks: Arrays, hyper: Hyperparameters) -> dict[str, Array]:
        if self.critics.torso.internals:  # advances the critics' recurrent state, which the replay buffer stores
            self.critics.torso.apply(p, inputs)
        return self.actor.act(p, inputs, masks)

    def values(self, p: ForwardPass, inputs: Arrays, masks: Arrays, actions: Arrays) -> dict[str, Any]:
        features = self.critics.torso.apply(p, inputs)
        candidates = {"value": self.actor.act(p, inputs, masks), "q_values": actions}
        found = {name: self.critics.apply(p, features, these, count=1)[0] for name, these in candidates.items()}
        return {name: p.xp.mean(q, -1) if len(q.shape) > len(p.lead) else q for name, q in found.items()}  # quantiles

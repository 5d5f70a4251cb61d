"""What an algorithm is."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from types import MappingProxyType
from typing import Any

from rlcore.config.agents import AgentSettings
from rlcore.config.off_policy import OffPolicySettings
from rlcore.config.on_policy import OnPolicySettings
from rlcore.memory.batch import Batch
from rlcore.memory.windows import Windows
from rlcore.ops.loops import Metrics
from rlcore.ops.optimizers import State
from rlcore.ops.random import TensorRandom
from rlcore.policy.actor import Actor
from rlcore.policy.arrays import Array, Arrays, Shape
from rlcore.policy.interface import Interface
from rlcore.policy.modules import ForwardPass, Weight


class Algorithm:
    """Builds a policy for an interface's states and actions. It never sees an environment.

    Its methods are pure functions. `state` maps paths to all weights and moments. `hyper` holds the current
    value of every setting that is a number or a schedule: read those from there, never from `settings`, as
    agents that differ only in them share compiled code. States arrive preprocessed and rewards normalised.
    """

    actor: Actor
    """The policy that training delivers."""
    weights: Mapping[str, Weight] = MappingProxyType({})
    """The algorithm's part of `state`: networks and optimiser moments."""
    internals: Mapping[str, Shape] = MappingProxyType({})
    """The recurrent state that `act` carries through an episode."""

    def __init__(self, settings: AgentSettings, interface: Interface) -> None:
        self.settings, self.interface = settings, interface

    def act(self, p: ForwardPass, inputs: Arrays, masks: Arrays, hyper: Arrays) -> dict[str, Array]:
        """Actions while training. This runs on NumPy and on TensorFlow, so it uses `p.xp` only."""
        return self.actor.act(p, inputs, masks)

    def values(self, p: ForwardPass, inputs: Arrays, masks: Arrays, actions: Arrays) -> dict[str, Any]:
        """What the algorithm estimates, in the units of normalised rewards: the state's `value`, and `q_values`."""
        return {}


class OnPolicy(Algorithm, ABC):
    """Learns from each rollout, which a learner prepares once and then deals out in minibatches."""

    settings: OnPolicySettings

    def prepare(self, state: Arrays, batch: Batch, hyper: Arrays) -> tuple[Batch, Metrics]:
        """Add to a rollout's `extras` what stays fixed while the algorithm learns from it."""
        return batch, {}

    @abstractmethod
    def step(self, state: Arrays, batch: Batch, hyper: Arrays, random: TensorRandom) -> tuple[State, Metrics]:
        """One gradient step on a minibatch."""

    def finish(self, state: State, batch: Batch, hyper: Arrays, random: TensorRandom) -> tuple[State, Metrics]:
        """What follows the last epoch, on all of the update's steps."""
        return state, {}


class OffPolicy(Algorithm, ABC):
    """Learns from windows that a learner draws from a replay memory."""

    settings: OffPolicySettings

    @abstractmethod
    def step(self, state: Arrays, batch: Windows, hyper: Arrays, random: TensorRandom) -> tuple[State, Metrics, Array]:
        """One gradient step. The last result is the size of each step's error, which sets its priority."""

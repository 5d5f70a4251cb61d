"""What an algorithm is."""

from abc import ABC, abstractmethod
from collections.abc import Mapping

from rlcore.config.agents import AgentSettings
from rlcore.memory.batch import Batch
from rlcore.ops.loops import Metrics
from rlcore.ops.optimizers import State
from rlcore.ops.random import TensorRandom
from rlcore.policy.actor import Actor
from rlcore.policy.arrays import Array, Arrays, Shape
from rlcore.policy.modules import Pass, Weight
from rlcore.policy.specs import Specs


class Algorithm(ABC):
    """Builds a policy, prepares a batch and takes one gradient step. It never sees an environment.

    Its methods are pure functions. `state` maps paths to all weights and moments. `hyper` holds the current
    value of every setting that is a number or a schedule: read those from there, never from `settings`, as
    agents that differ only in them share compiled code. States arrive preprocessed and rewards normalised.
    """

    actor: Actor
    """The policy that training delivers."""
    weights: Mapping[str, Weight]
    """The algorithm's part of `state`: networks and optimiser moments."""
    internals: Mapping[str, Shape]
    """The recurrent state that `act` carries through an episode."""

    def __init__(self, settings: AgentSettings, states: Specs, actions: Specs) -> None:
        self.settings = settings

    def act(self, p: Pass, inputs: Arrays, masks: Arrays, hyper: Arrays) -> dict[str, Array]:
        """Actions while training. This runs on NumPy and on TensorFlow, so it uses `p.xp` only."""
        return self.actor.act(p, inputs, masks)

    def prepare(self, state: Arrays, batch: Batch, hyper: Arrays) -> tuple[Batch, Metrics]:
        """Add to a batch's `extras` what stays fixed while the algorithm learns from it."""
        return batch, {}

    @abstractmethod
    def step(self, state: Arrays, batch: Batch, hyper: Arrays, random: TensorRandom) -> tuple[State, Metrics]:
        """One gradient step on a minibatch."""

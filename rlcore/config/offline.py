"""Settings of the agents that learn from a data set."""

from typing import Annotated, ClassVar, Literal

from pydantic import Field

from rlcore.config.agents import LearningSettings
from rlcore.config.base import AnyCase, Count, Number, Positive
from rlcore.config.networks import Critic
from rlcore.config.off_policy import OffPolicySettings, ReluNetworkSettings
from rlcore.config.schedules import Fraction, Linear, Rate, Runtime


class BCSettings(LearningSettings):
    """Behaviour cloning: a copy of the logged controller, without its noise."""

    type: Annotated[Literal["bc"], AnyCase] = "bc"
    batch_size: Count = 256
    """The minibatch size, in steps."""
    learning_rate: Rate = Linear(initial=1e-3)
    max_gradient_norm: Rate = 10.0
    network: ReluNetworkSettings = ReluNetworkSettings()

    @property
    def needs_bounds(self) -> bool:
        return True


class IQLSettings(OffPolicySettings):
    """Implicit Q-learning. It learns from a data set, and after a warm start goes on in an environment."""

    action_types: ClassVar[tuple[str, ...]] = ("bool", "int", "float")

    type: Annotated[Literal["iql"], AnyCase] = "iql"
    critic: Critic = None
    expectile: Annotated[Number, Field(ge=0.5, lt=1), Runtime()] = 0.7
    """0.5 learns the value of the logged controller, and more learns that of its better actions."""
    inverse_temperature: Rate = 2.0
    """How strongly good actions are preferred, for each standard deviation of the advantage. 0 is cloning."""
    batch_size: Count = 256
    learning_rate: Rate = Linear(initial=1e-3)
    optimizer_epsilon: Annotated[Positive, Runtime()] = 1e-8
    action_noise: Rate = 0.2
    exploration: Fraction = 0.02
    target_sync_frequency: Annotated[Count, Runtime()] = 1
    target_update_weight: Fraction = 0.02

    @property
    def needs_bounds(self) -> bool:
        return True

"""Settings of the agents that learn float actions from a replay memory."""

from typing import Annotated, ClassVar, Literal

from rlcore.config.base import AnyCase, Count, Positive
from rlcore.config.off_policy import OffPolicySettings
from rlcore.config.schedules import Fraction, Rate, Runtime, Signed


class ContinuousSettings(OffPolicySettings):
    """What the agents for float actions share."""

    action_types: ClassVar[tuple[str, ...]] = ("float",)

    learning_rate: Rate = 1e-3
    """The optimiser's step size."""
    target_sync_frequency: Annotated[Count, Runtime()] = 1
    """Gradient steps between moves of the target network."""
    target_update_weight: Fraction = 0.005
    """The share of the way that the target network moves. 1 copies."""

    @property
    def needs_bounds(self) -> bool:
        return True


class DeterministicSettings(ContinuousSettings):
    """What the agents share whose policy is one action, to which exploration adds noise."""

    action_noise: Rate = 0.2
    """The deviation of the noise on float actions while training, where a bounded action spans -1 to 1."""


class DDPGSettings(DeterministicSettings):
    """Deep deterministic policy gradient."""

    type: Annotated[Literal["ddpg"], AnyCase] = "ddpg"


class TD3Settings(DeterministicSettings):
    """Twin delayed DDPG."""

    type: Annotated[Literal["td3"], AnyCase] = "td3"
    policy_delay: Annotated[Count, Runtime()] = 2
    """Critic steps for each actor step."""
    target_sync_frequency: Annotated[Count, Runtime()] = 2
    """Gradient steps between moves of the target network."""
    target_noise: Rate = 0.2
    """The deviation of the noise on the action that the target values."""
    target_noise_clip: Rate = 0.5
    """The most that this noise may be."""


class SACSettings(ContinuousSettings):
    """Soft actor-critic with a learned temperature."""

    type: Annotated[Literal["sac"], AnyCase] = "sac"
    initial_temperature: Positive = 0.1
    """The entropy's first weight."""
    target_entropy: Signed = -1.0
    """The entropy that the temperature steers towards, for each element of the actions."""


class NAFSettings(DeterministicSettings):
    """Normalised advantage functions: Q-learning with an advantage that is quadratic in the actions."""

    type: Annotated[Literal["naf"], AnyCase] = "naf"
    matrix: Annotated[Literal["full", "diagonal"], AnyCase] = "full"
    """Whether the advantage couples the elements of the actions, through a lower-triangular matrix."""

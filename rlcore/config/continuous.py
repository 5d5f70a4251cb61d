"""Settings of the off-policy agents for continuous (float) actions."""

from typing import Annotated, ClassVar, Literal

from pydantic import Field

from rlcore.config.base import AnyCase, Count, Positive
from rlcore.config.networks import Critic
from rlcore.config.off_policy import OffPolicySettings, ReluNetworkSettings
from rlcore.config.schedules import Fraction, Horizon, Linear, Piecewise, Polynomial, Rate, Runtime, Signed


class ContinuousSettings(OffPolicySettings):
    """Settings of the off-policy agents for continuous (float) actions."""

    action_types: ClassVar[tuple[str, ...]] = ("float",)

    learning_rate: Rate = 1e-3
    target_sync_frequency: Annotated[Count, Runtime()] = 1
    target_update_weight: Fraction = 0.005

    @property
    def needs_bounds(self) -> bool:
        return True


class DeterministicSettings(ContinuousSettings):
    """Settings of the agents that have a deterministic policy and explore by adding noise to its actions."""

    action_noise: Rate = 0.2


class DDPGSettings(DeterministicSettings):
    """Deep deterministic policy gradient."""

    type: Annotated[Literal["ddpg"], AnyCase] = "ddpg"
    critic: Critic = None


class TD3Settings(DeterministicSettings):
    """Twin delayed DDPG."""

    type: Annotated[Literal["td3"], AnyCase] = "td3"
    critic: Critic = None
    optimizer_epsilon: Annotated[Positive, Runtime()] = 1e-8
    policy_delay: Annotated[Count, Runtime()] = 2
    """Gradient steps of the critics for each one of the actor."""
    target_sync_frequency: Annotated[Count, Runtime()] = 2
    target_noise: Rate = 0.2
    """Target policy smoothing: the standard deviation of the noise on the target policy's action."""
    target_noise_clip: Rate = 0.5
    """`target_noise` is clipped to plus or minus this."""


class SACSettings(ContinuousSettings):
    """Soft actor-critic with a learned temperature."""

    type: Annotated[Literal["sac"], AnyCase] = "sac"
    critic: Critic = None
    initial_temperature: Positive = 0.1
    """The initial value of the temperature alpha, the weight of the entropy bonus."""
    target_entropy: Signed = -1.0
    """The temperature is tuned to reach this entropy per action dimension."""


class NormalizedNetworkSettings(ReluNetworkSettings):
    """`NetworkSettings` with XQC's defaults."""

    normalization: Annotated[Literal["batch_norm", "layer_norm"] | None, AnyCase] = "batch_norm"


class XQCSettings(SACSettings):
    """Soft actor-critic with batch-normalised networks and distributional critics."""

    type: Annotated[Literal["xqc"], AnyCase] = "xqc"  # type: ignore[assignment]
    quantiles: Annotated[Count, Field(le=256)] = 16
    """How many quantiles of the return each critic predicts."""
    policy_delay: Annotated[Count, Runtime()] = 2
    """Gradient steps of the critics for each one of the actor."""
    initial_temperature: Positive = 0.01
    target_entropy: Signed = Linear(initial=0.1, final=-0.5, duration=40_000)
    max_temperature: Rate = Polynomial(initial=0.05, final=1e-5, power=3)
    """The temperature is kept below this. It falls, as entropy holds the actions away from their bounds."""
    gradient_steps: Annotated[Count, Runtime()] = 32
    optimizer_epsilon: Annotated[Positive, Runtime()] = 1e-8
    learning_rate: Rate = Linear(initial=1e-3, final=2e-4)
    target_update_weight: Fraction = 0.01
    horizon: Horizon = Linear(initial=3, final=1, duration=25_000)
    exploration: Fraction = Linear(initial=1.0, final=0.0, duration=10_000)
    exploration_hold: Horizon = Piecewise(boundaries=(10_000,), values=(100, 1))
    network: NormalizedNetworkSettings = NormalizedNetworkSettings()


class NAFSettings(DeterministicSettings):
    """Normalised advantage functions: Q-learning with an advantage that is quadratic in the actions."""

    type: Annotated[Literal["naf"], AnyCase] = "naf"
    matrix: Annotated[Literal["full", "diagonal"], AnyCase] = "full"
    """The matrix of the quadratic advantage. `full` lets action dimensions interact, and `diagonal` does not."""

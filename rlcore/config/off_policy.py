"""Settings that the off-policy agents share, and those of the Q-learning agents."""

from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from rlcore.config.agents import LearningSettings
from rlcore.config.base import AnyCase, Count, Natural, Number, Section
from rlcore.config.layers import Activation, Size
from rlcore.config.networks import NetworkSettings
from rlcore.config.schedules import Fraction, Horizon, Linear, Rate, Runtime, extremes


class MemorySettings(Section):
    """The replay buffer."""

    capacity: Count = 100_000
    """The size of the replay buffer, over all copies. Each step takes one entry, and each episode's end one more."""
    prioritized: bool = False
    """Prioritised replay: sample steps according to their last TD error, instead of uniformly."""
    priority_exponent: Fraction = 0.5
    """The alpha of prioritised replay: a step's priority is its TD error to this power."""
    importance_exponent: Fraction = Linear(initial=0.4, final=1.0)
    """The beta of prioritised replay: the exponent of the importance weights. 1 fully corrects the sampling bias."""


class ReluNetworkSettings(NetworkSettings):
    """`NetworkSettings` with the defaults of the off-policy agents."""

    hidden: tuple[Size, ...] = (128, 128)
    activation: Activation = "relu"


class OffPolicySettings(LearningSettings):
    """Settings of the agents that learn from a replay buffer."""

    default_count: ClassVar[int] = 4
    default_rollout: ClassVar[int] = 32

    memory: MemorySettings = MemorySettings()
    learning_starts: Annotated[Natural, Runtime()] = 1000
    """Environment steps, with random actions, before the first update."""
    gradient_steps: Annotated[Count, Runtime()] = 16
    """Gradient steps after each rollout."""
    policy_lag: Annotated[Natural, Field(le=256)] = 0
    """How many rollouts the host driver collects ahead of learning, so that slow copies need not wait for updates."""
    batch_size: Count = 128
    """The minibatch size, in steps."""
    horizon: Horizon = 1
    """The n of n-step returns: how many rewards the target sums before it bootstraps. The value is rounded."""
    exploration_hold: Horizon = 1
    """The most steps for which exploration keeps its random numbers, and so its direction. Long runs are rare."""
    detect_time_limit: bool = True
    """Treat `terminated` as `truncated` if it comes at a fixed step that the observation does not show."""
    burn_in: Annotated[Natural, Field(le=1024)] = 4
    """Steps that are replayed before each sequence, without learning, to refresh the stored recurrent state."""
    target_sync_frequency: Annotated[Count, Runtime()] = 100
    """Gradient steps between updates of the target network."""
    target_update_weight: Fraction = 1.0
    """Polyak averaging's tau: how far each update moves the target network towards the online one. 1 copies it."""
    max_gradient_norm: Rate = 10.0
    network: ReluNetworkSettings = ReluNetworkSettings()

    @property
    def warm_up(self) -> int:
        return self.learning_starts

    @property
    def longest_horizon(self) -> int:
        return round(max(extremes(self.horizon)))

    @property
    def holds_exploration(self) -> bool:
        return max(extremes(self.exploration_hold)) > 1

    def structure(self) -> dict[str, Any]:
        compiled_in = {"horizon": self.longest_horizon, "exploration_hold": self.holds_exploration, "policy_lag": None}
        return super().structure() | compiled_in

    @model_validator(mode="after")
    def _refuse_unused_settings(self) -> Self:
        if self.network.shared:
            raise ValueError("network.shared is for on-policy agents")
        if "float" not in self.action_types and self.uses("action_noise"):
            raise ValueError("action_noise is for float actions, which this agent does not take; use exploration")
        return self


class QSettings(OffPolicySettings):
    """Settings of the Q-learning agents."""

    action_types: ClassVar[tuple[str, ...]] = ("bool", "int")

    learning_rate: Rate = Linear(initial=1e-3)
    exploration: Fraction = Linear(initial=1.0, final=0.03, fraction=0.2)
    horizon: Horizon = 3
    double: bool = True
    """Double Q-learning: the online network chooses the next action, and the target network evaluates it."""
    dueling: bool = False
    """Dueling heads: each Q-value is a state value plus a zero-mean advantage."""
    noisy: bool = False
    """Noisy networks: explore through learned noise on the weights of the dense layers."""


class DQNSettings(QSettings):
    """Deep Q-learning."""

    type: Annotated[Literal["dqn"], AnyCase] = "dqn"
    huber_delta: Rate = 1.0
    """The Huber loss is quadratic up to this TD error, and linear beyond. 0 makes it quadratic throughout."""


def _increasing(bounds: tuple[float, float]) -> tuple[float, float]:
    if bounds[0] >= bounds[1]:
        raise ValueError(f"the lowest value {bounds[0]:g} must be below the highest {bounds[1]:g}")
    return bounds


class C51Settings(QSettings):
    """Categorical DQN, which learns the distribution of the return."""

    type: Annotated[Literal["c51"], AnyCase] = "c51"
    atoms: Annotated[Count, Field(ge=2, le=1024)] = 51
    """The number of atoms: evenly spaced returns that form the support of the distribution."""
    value_range: Annotated[tuple[Number, Number], AfterValidator(_increasing)] = (-10.0, 10.0)
    """The lowest and the highest atom. With `normalize_rewards`, they are in units of the normalised reward."""


class PrioritizedMemorySettings(MemorySettings):
    """`MemorySettings` with Rainbow's default."""

    prioritized: bool = True


class RainbowSettings(C51Settings):
    """Categorical DQN with double Q, dueling heads, noisy layers, n-step returns and prioritised replay."""

    type: Annotated[Literal["rainbow"], AnyCase] = "rainbow"  # type: ignore[assignment]
    exploration: Fraction = 0.0
    dueling: bool = True
    noisy: bool = True
    memory: PrioritizedMemorySettings = PrioritizedMemorySettings()

"""Settings of the agents that learn from a replay memory."""

from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from rlcore.config.agents import LearningSettings
from rlcore.config.base import AnyCase, Count, Natural, Number, Section
from rlcore.config.layers import Activation, Size
from rlcore.config.networks import NetworkSettings
from rlcore.config.schedules import Fraction, Horizon, Linear, Rate, Runtime, extremes


class MemorySettings(Section):
    """The replay memory."""

    capacity: Count = 100_000
    """Observations that it holds, over all copies: one for each step, and each episode's last."""
    prioritized: bool = False
    """Draw steps in proportion to their last error instead of uniformly."""
    priority_exponent: Fraction = 0.5
    """A priority is the error to this power."""
    importance_exponent: Fraction = Linear(initial=0.4, final=1.0)
    """How fully the loss corrects for the uneven draws."""


class ReluNetworkSettings(NetworkSettings):
    """The network that turns states into features."""

    hidden: tuple[Size, ...] = (128, 128)
    """Sizes of the dense layers, unless `layers`, `auto` or `keras` is given."""
    activation: Activation = "relu"
    """Activation of the dense layers."""


class OffPolicySettings(LearningSettings):
    """What agents have that learn from a replay memory."""

    default_count: ClassVar[int] = 4
    default_rollout: ClassVar[int] = 32

    memory: MemorySettings = MemorySettings()
    learning_starts: Annotated[Natural, Runtime()] = 1000
    """Steps with random actions before the first update."""
    gradient_steps: Annotated[Count, Runtime()] = 16
    """Gradient steps after each rollout."""
    batch_size: Count = 128
    """The most steps that one gradient step learns from."""
    horizon: Horizon = 1
    """Rewards that are summed before the target bootstraps. A schedule's value is rounded."""
    burn_in: Annotated[Natural, Field(le=1024)] = 4
    """Steps before each replayed sequence that only refresh a recurrent network's stored state."""
    target_sync_frequency: Annotated[Count, Runtime()] = 100
    """Gradient steps between moves of the target network."""
    target_update_weight: Fraction = 1.0
    """The share of the way that the target network moves. 1 copies."""
    max_gradient_norm: Rate = 10.0
    """Longer gradients are scaled down to this norm. 0 turns that off."""
    network: ReluNetworkSettings = ReluNetworkSettings()

    @property
    def warm_up(self) -> int:
        return self.learning_starts

    @property
    def longest_horizon(self) -> int:
        return round(max(extremes(self.horizon)))

    def structure(self) -> dict[str, Any]:
        return super().structure() | {"horizon": self.longest_horizon}

    @model_validator(mode="after")
    def _has_no_idle_setting(self) -> Self:
        if self.network.shared:
            raise ValueError("network.shared is for on-policy agents")
        if "float" not in self.action_types and self.uses("action_noise"):
            raise ValueError("action_noise is for float actions, which this agent does not take; use exploration")
        return self


class QSettings(OffPolicySettings):
    """What the Q-learning agents share."""

    action_types: ClassVar[tuple[str, ...]] = ("bool", "int")

    learning_rate: Rate = Linear(initial=1e-3)
    """The optimiser's step size."""
    exploration: Fraction = Linear(initial=1.0, final=0.03, fraction=0.2)
    """Epsilon: the chance that an element of an action is replaced by a random allowed value while training."""
    horizon: Horizon = 3
    """Rewards that are summed before the target bootstraps. A schedule's value is rounded."""
    double: bool = True
    """The online network chooses the next action, and the target network values it."""
    dueling: bool = False
    """Heads add a state's value to centred advantages."""
    noisy: bool = False
    """Dense layers have learned noise on their weights, which explores."""


class DQNSettings(QSettings):
    """Deep Q-learning."""

    type: Annotated[Literal["dqn"], AnyCase] = "dqn"
    huber_delta: Rate = 1.0
    """The loss is quadratic up to this error and linear beyond. 0 makes it quadratic throughout."""


def _spans(bounds: tuple[float, float]) -> tuple[float, float]:
    if bounds[0] >= bounds[1]:
        raise ValueError(f"the lowest value {bounds[0]:g} must be below the highest {bounds[1]:g}")
    return bounds


class C51Settings(QSettings):
    """Categorical DQN, which learns the distribution of the return."""

    type: Annotated[Literal["c51"], AnyCase] = "c51"
    atoms: Annotated[Count, Field(ge=2, le=1024)] = 51
    """Evenly spaced returns on which the distribution lies."""
    value_range: Annotated[tuple[Number, Number], AfterValidator(_spans)] = (-10.0, 10.0)
    """The lowest and the highest of them. With `normalize_rewards`, they are in normalised units."""


class PrioritizedMemorySettings(MemorySettings):
    """The replay memory."""

    prioritized: bool = True
    """Draw steps in proportion to their last error instead of uniformly."""


class RainbowSettings(C51Settings):
    """Categorical DQN with double Q, dueling heads, noisy layers, n-step returns and prioritised replay."""

    type: Annotated[Literal["rainbow"], AnyCase] = "rainbow"  # type: ignore[assignment]
    exploration: Fraction = 0.0
    """Epsilon: the chance that an element of an action is replaced by a random allowed value while training."""
    dueling: bool = True
    """Heads add a state's value to centred advantages."""
    noisy: bool = True
    """Dense layers have learned noise on their weights, which explores."""
    memory: PrioritizedMemorySettings = PrioritizedMemorySettings()

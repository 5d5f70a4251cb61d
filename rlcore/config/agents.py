"""Settings of the agents."""

from typing import Annotated, Any, ClassVar, Literal

from rlcore.config.base import AnyCase, Count, Number, Section
from rlcore.config.networks import NetworkSettings
from rlcore.config.schedules import Fraction, Linear, Rate, Runtime, Schedule


class AgentSettings(Section):
    """What every agent has."""

    default_count: ClassVar[int] = 8
    """Copies of the environment, unless `environment.count` says otherwise."""
    default_rollout: ClassVar[int] = 1024
    """Steps between updates over all copies, unless `rollout_steps` says otherwise."""

    type: str
    """The algorithm."""
    discount: Fraction = 0.99
    """The weight of the next step's value."""
    learning_rate: Rate = 3e-4
    """The optimiser's step size."""
    max_gradient_norm: Rate = 0.5
    """Longer gradients are scaled down to this norm. 0 turns that off."""
    rollout_steps: Count | None = None
    """Steps of each environment copy between updates."""
    batch_size: Count = 256
    """The most steps that one gradient step learns from."""
    normalize_observations: bool = True
    """Standardise numeric states with their running mean and variance."""
    normalize_rewards: bool = True
    """Divide rewards by the running standard deviation of the discounted return."""
    network: NetworkSettings = NetworkSettings()

    def runtime_values(self) -> dict[str, float | Schedule]:
        """The settings that compiled code takes as arguments."""
        fields = type(self).model_fields
        return {name: getattr(self, name) for name, field in fields.items() if Runtime() in field.metadata}

    def structure(self) -> dict[str, Any]:
        """The other settings, which compiled code depends on."""
        return self.model_dump(mode="json", exclude=set(self.runtime_values()))


class PPOSettings(AgentSettings):
    """Proximal policy optimisation."""

    type: Annotated[Literal["ppo"], AnyCase] = "ppo"
    learning_rate: Rate = Linear(initial=1e-3)
    """The optimiser's step size."""
    epochs: Annotated[Count, Runtime()] = 10
    """Passes over each rollout."""
    gae_lambda: Fraction = 0.95
    """How far advantages look ahead: 0 is one step, 1 is the whole rollout."""
    clip_range: Rate = 0.2
    """The probability ratio is clipped to [1 - clip_range, 1 + clip_range]."""
    value_weight: Rate = 0.5
    """The weight of the critic's squared error in the loss."""
    entropy_weight: Rate = 0.0
    """The weight of the entropy bonus in the loss."""
    normalize_advantages: bool = True
    """Standardise advantages within each batch."""
    initial_log_std: Number = 0.0
    """The Gaussian's first log standard deviation, where a bounded action spans -1 to 1."""


AGENTS: dict[str, type[AgentSettings]] = {"ppo": PPOSettings}

"""Settings of the agents that learn from fresh steps and then drop them."""

from typing import Annotated, ClassVar, Literal, Self

from pydantic import Field, model_validator

from rlcore.config.agents import LearningSettings
from rlcore.config.base import AnyCase, Count, Natural, Number, Positive
from rlcore.config.schedules import Fraction, Linear, Ramp, Rate, Runtime


class OnPolicySettings(LearningSettings):
    """What agents have that learn from fresh steps and then drop them."""

    switches: ClassVar[tuple[str, ...]] = (*LearningSettings.switches, "horizon", "critic_steps")

    batch_episodes: Count | None = None
    """Learn from whole episodes, once this many have ended, instead of from each rollout."""
    update_episodes: Count | None = None
    """New episodes between such updates. Fewer than `batch_episodes` uses the latest ones again."""
    batch_size: Count | None = None
    """The most steps that one gradient step learns from. By default all of an update's."""
    epochs: Annotated[Count, Runtime()] = 1
    """Passes over an update's steps."""
    subsample: Annotated[Positive, Field(le=1)] | None = None
    """Makes an epoch one gradient step on this share of the steps, at most `batch_size`, drawn with replacement."""
    horizon: Rate = 0.0
    """The most rewards that an advantage sums before it bootstraps, rounded. 0 is no limit."""
    gae_lambda: Fraction = 0.95
    """How far advantages look ahead: 0 is one step, 1 is as far as the steps go."""
    normalize_advantages: bool = True
    """Standardise advantages within each batch."""
    entropy_weight: Rate = 0.0
    """The weight of the entropy bonus in the loss."""
    distribution: Annotated[Literal["gaussian", "squashed_gaussian", "beta"], AnyCase] = "gaussian"
    """The distribution of float actions. The last two stay within the bounds, which must be finite."""
    initial_log_std: Number = 0.0
    """The Gaussian's first log standard deviation, where a bounded action spans -1 to 1. Beta has none."""

    @property
    def needs_bounds(self) -> bool:
        return self.distribution != "gaussian"

    @property
    def waits_for_episodes(self) -> int | None:
        return self.batch_episodes

    @property
    def reused_episodes(self) -> int:
        return (self.batch_episodes or 0) - self.update_episodes if self.update_episodes else 0

    @model_validator(mode="after")
    def _schedules_have_a_length(self) -> Self:
        for name, value in self.runtime_values().items():
            if self.batch_episodes and isinstance(value, Ramp) and value.unit == "updates" and not value.duration:
                raise ValueError(f"with batch_episodes the number of updates is open, so {name} needs a duration")
        return self

    @model_validator(mode="after")
    def _updates_fit_the_batch(self) -> Self:
        if (self.update_episodes or 0) > (self.batch_episodes or 0):
            raise ValueError("update_episodes needs a batch_episodes that is at least as large")
        return self


class PolicyGradientSettings(OnPolicySettings):
    """What the agents share that follow the policy gradient with an ordinary optimiser."""

    objective: Annotated[Literal["plain", "ratio"], AnyCase] = "plain"
    """Advantages weight the log-probability, or the clipped ratio of the new probability to the old."""
    log_prob_floor: Number | None = None
    """The plain objective leaves a log-probability alone that is below this."""
    clip_range: Rate = 0.2
    """c, to which the ratio is clipped."""
    clip_interval: Annotated[Literal["linear", "reciprocal"], AnyCase] = "linear"
    """The ratio stays in [1 - c, 1 + c], or in [1 / (1 + c), 1 + c]."""
    per_component: bool = False
    """Apply the objective to each element of each action and sum, instead of to the joint action."""
    value_weight: Rate = 0.5
    """The weight of the critic's squared error in the loss, unless it has `critic_steps` of its own."""
    baseline: bool = True
    """Subtract a learned state value from returns. Without one, nothing stands in for what a time limit cuts off."""
    critic_steps: Annotated[Natural, Runtime()] = 0
    """Above 0, the critic has its own optimiser, and takes this many steps on all of an update's steps."""
    critic_learning_rate: Rate = 1e-3
    """The step size of that optimiser."""

    @model_validator(mode="after")
    def _has_the_critic_that_it_steps(self) -> Self:
        if self.uses("critic_steps") and not self.baseline:
            raise ValueError("critic_steps needs a critic, which baseline: false leaves out")
        return self


class PPOSettings(PolicyGradientSettings):
    """Proximal policy optimisation."""

    type: Annotated[Literal["ppo"], AnyCase] = "ppo"
    learning_rate: Rate = Linear(initial=1e-3)
    """The optimiser's step size."""
    batch_size: Count | None = 256
    """The most steps that one gradient step learns from."""
    epochs: Annotated[Count, Runtime()] = 10
    """Passes over an update's steps."""
    objective: Annotated[Literal["plain", "ratio"], AnyCase] = "ratio"
    """Advantages weight the log-probability, or the clipped ratio of the new probability to the old."""


class A2CSettings(PolicyGradientSettings):
    """Advantage actor-critic: one gradient step on each short rollout."""

    default_rollout: ClassVar[int] = 64

    type: Annotated[Literal["a2c"], AnyCase] = "a2c"
    learning_rate: Rate = Linear(initial=2e-3)
    """The optimiser's step size."""
    normalize_advantages: bool = False
    """Standardise advantages within each batch."""


class VPGSettings(PolicyGradientSettings):
    """The vanilla policy gradient, or REINFORCE, on the returns of whole episodes."""

    default_rollout: ClassVar[int] = 256

    type: Annotated[Literal["vpg"], AnyCase] = "vpg"
    batch_episodes: Count | None = 4
    """Learn from whole episodes, once this many have ended, instead of from each rollout."""
    learning_rate: Rate = Linear(initial=5e-3)
    """The optimiser's step size."""
    gae_lambda: Fraction = 1.0
    """How far advantages look ahead: 0 is one step, 1 is as far as the steps go."""


class TRPOSettings(OnPolicySettings):
    """Trust region policy optimisation. The optimiser's settings apply to the critic."""

    type: Annotated[Literal["trpo"], AnyCase] = "trpo"
    learning_rate: Rate = 1e-3
    """The critic's step size."""
    max_kl: Rate = 0.01
    """The most that one step may change the policy: the mean KL divergence over all actions."""
    conjugate_gradient_steps: Annotated[Count, Runtime()] = 10
    """Iterations that solve for the natural gradient."""
    damping: Annotated[Positive, Runtime()] = 0.1
    """Added to the diagonal of the Fisher matrix."""
    line_search_steps: Annotated[Count, Runtime()] = 10
    """Tries, each 0.8 times as long as the last, at a step that improves the objective within `max_kl`."""
    critic_steps: Annotated[Count, Runtime()] = 20
    """Gradient steps of the critic for each step of the policy."""

"""Settings of the on-policy agents: PPO, A2C, VPG and TRPO."""

from typing import Annotated, ClassVar, Literal, Self

from pydantic import Field, model_validator

from rlcore.config.agents import LearningSettings
from rlcore.config.base import AnyCase, Count, ForTensorforce, Natural, Number, Positive
from rlcore.config.networks import Critic
from rlcore.config.schedules import Fraction, Linear, Ramp, Rate, Runtime


class OnPolicySettings(LearningSettings):
    """Settings of the agents that learn from the latest rollout and then discard it."""

    switches: ClassVar[tuple[str, ...]] = (*LearningSettings.switches, "horizon", "critic_steps")

    batch_episodes: Count | None = None
    """Update on complete episodes, once this many have ended, instead of after each rollout."""
    update_episodes: Annotated[Count | None, ForTensorforce()] = None
    """New episodes between updates. If it is below `batch_episodes`, the latest episodes are used again."""
    batch_size: Count | None = None
    """The largest minibatch, in steps. If null, all steps of an update form one batch."""
    epochs: Annotated[Count, Runtime()] = 1
    """Passes over the collected steps in each update."""
    subsample: Annotated[Annotated[Positive, Field(le=1)] | None, ForTensorforce()] = None
    """Each epoch is one gradient step on this fraction of the steps (at most `batch_size`), drawn with replacement."""
    horizon: Annotated[Rate, ForTensorforce()] = 0.0
    """Advantages sum at most this many rewards, and then bootstrap. The value is rounded, and 0 means no limit."""
    gae_lambda: Fraction = 0.95
    """The lambda of generalised advantage estimation: 0 gives one-step TD errors, and 1 Monte Carlo returns."""
    normalize_advantages: bool = True
    """Standardise advantages within each minibatch."""
    entropy_weight: Rate = 0.0
    """The weight of the entropy bonus in the loss."""
    distribution: Annotated[Literal["gaussian", "squashed_gaussian", "beta"], AnyCase] = "gaussian"
    """The distribution of float actions. `squashed_gaussian` and `beta` need finite bounds, and stay within them."""
    initial_log_std: Number = 0.0
    """The Gaussian's initial log standard deviation, with bounded actions scaled to [-1, 1]. `beta` ignores it."""
    critic: Critic = None

    @property
    def needs_bounds(self) -> bool:
        return self.distribution != "gaussian"

    @property
    def episodes_per_update(self) -> int | None:
        return self.batch_episodes

    @property
    def reused_episodes(self) -> int:
        return (self.batch_episodes or 0) - self.update_episodes if self.update_episodes else 0

    @model_validator(mode="after")
    def _check_combinations(self) -> Self:
        for name, value in self.runtime_values().items():
            if self.batch_episodes and isinstance(value, Ramp) and value.unit == "updates" and not value.duration:
                raise ValueError(f"with batch_episodes the number of updates is unknown, so {name} needs a duration")
        if self.critic and self.network.shared:
            raise ValueError("a critic with its own network cannot share the actor's; leave network.shared out")
        if self.critic and not getattr(self, "baseline", True):
            raise ValueError("with baseline: false there is no critic; leave critic out")
        if (self.update_episodes or 0) > (self.batch_episodes or 0):
            raise ValueError("update_episodes needs a batch_episodes that is at least as large")
        return self


class PolicyGradientSettings(OnPolicySettings):
    """Settings of the agents that follow the policy gradient with a first-order optimiser."""

    objective: Annotated[Literal["plain", "ratio"], AnyCase] = "plain"
    """`plain` is advantage times log-probability. `ratio` is PPO's clipped surrogate objective."""
    log_prob_floor: Annotated[Number | None, ForTensorforce()] = None
    """The `plain` objective clips log-probabilities at this lower bound, so smaller ones get no gradient."""
    clip_range: Rate = 0.2
    """PPO's epsilon: how far the probability ratio may move from 1 before the `ratio` objective clips it."""
    clip_interval: Annotated[Literal["linear", "reciprocal"], AnyCase, ForTensorforce()] = "linear"
    """With c = `clip_range`, `linear` clips the ratio to [1 - c, 1 + c], and `reciprocal` to [1 / (1 + c), 1 + c]."""
    per_component: Annotated[bool, ForTensorforce()] = False
    """Sum the objective over the elements of the actions, instead of applying it to the joint action."""
    value_weight: Rate = 0.5
    """The weight of the critic's squared error in the loss. It is unused if `critic_steps` is above 0."""
    baseline: bool = True
    """Subtract a learned state value from the returns. Without it, truncated episodes are not bootstrapped."""
    critic_steps: Annotated[Natural, Runtime(), ForTensorforce()] = 0
    """If above 0, the critic has its own optimiser, which takes this many full-batch steps in each update."""
    critic_learning_rate: Annotated[Rate, ForTensorforce()] = 1e-3
    """The step size of the critic's own optimiser. See `critic_steps`."""

    @model_validator(mode="after")
    def _check_critic_steps(self) -> Self:
        if self.uses("critic_steps") and not self.baseline:
            raise ValueError("critic_steps needs a critic, which baseline: false leaves out")
        return self


class PPOSettings(PolicyGradientSettings):
    """Proximal policy optimisation."""

    type: Annotated[Literal["ppo"], AnyCase] = "ppo"
    learning_rate: Rate = Linear(initial=1e-3)
    batch_size: Count | None = 256
    epochs: Annotated[Count, Runtime()] = 10
    objective: Annotated[Literal["plain", "ratio"], AnyCase] = "ratio"


class A2CSettings(PolicyGradientSettings):
    """Advantage actor-critic: one gradient step on each short rollout."""

    default_rollout: ClassVar[int] = 64

    type: Annotated[Literal["a2c"], AnyCase] = "a2c"
    learning_rate: Rate = Linear(initial=2e-3)
    normalize_advantages: bool = False


class VPGSettings(PolicyGradientSettings):
    """The vanilla policy gradient, or REINFORCE, on the returns of whole episodes."""

    default_rollout: ClassVar[int] = 256

    type: Annotated[Literal["vpg"], AnyCase] = "vpg"
    batch_episodes: Count | None = 4
    learning_rate: Rate = Linear(initial=5e-3)
    gae_lambda: Fraction = 1.0


class TRPOSettings(OnPolicySettings):
    """Trust region policy optimisation. The optimiser's settings apply to the critic."""

    type: Annotated[Literal["trpo"], AnyCase] = "trpo"
    learning_rate: Rate = 1e-3
    """The critic's step size."""
    max_kl: Rate = 0.01
    """The trust region: the largest mean KL divergence between the old and the new policy, over all actions."""
    conjugate_gradient_steps: Annotated[Count, Runtime()] = 10
    """Conjugate gradient iterations that compute the natural gradient."""
    damping: Annotated[Positive, Runtime()] = 0.1
    """Added to the diagonal of the Fisher matrix."""
    line_search_steps: Annotated[Count, Runtime()] = 10
    """The most tries to find a step that improves the objective within `max_kl`. Each is 0.8 times the one before."""
    critic_steps: Annotated[Count, Runtime()] = 20
    """Gradient steps of the critic for each step of the policy."""

"""Settings that agents share, and those of the baselines."""

from collections.abc import Iterator
from typing import Annotated, Any, ClassVar, Literal

from pydantic import Field, JsonValue

from rlcore.config.base import AnyCase, Count, Positive, Section
from rlcore.config.networks import NetworkSettings
from rlcore.config.preprocessing import Steps
from rlcore.config.schedules import Fraction, Rate, Runtime, Schedule, extremes

BY_ACTION = "exploration_by_action."


def _runtime(section: Section, prefix: str = "") -> Iterator[tuple[str, float | Schedule]]:
    for name, field in type(section).model_fields.items():
        value = getattr(section, name)
        if Runtime() in field.metadata:
            yield prefix + name, value
        elif isinstance(value, Section):
            yield from _runtime(value, f"{prefix}{name}.")


class AgentSettings(Section):
    """What every agent has."""

    default_count: ClassVar[int] = 8
    """Copies of the environment, unless `environment.count` says otherwise."""
    default_rollout: ClassVar[int] = 1024
    """Steps between updates over all copies, unless `rollout_steps` says otherwise."""
    action_types: ClassVar[tuple[str, ...]] = ("bool", "int", "float")
    switches: ClassVar[tuple[str, ...]] = ("exploration", "action_noise", "l2_regularization")
    """Runtime settings whose code is left out while they are always 0."""

    type: str
    """The algorithm."""
    rollout_steps: Count | None = None
    """Steps of each environment copy between updates."""
    parallel_interactions: Annotated[Count, Field(le=65_536)] | None = None
    """Episodes that run side by side in your own loop, by default 1. Elsewhere, the default of `environment.count`."""

    @property
    def warm_up(self) -> int:
        """Steps before the first update."""
        return 0

    @property
    def keras_function(self) -> str | None:
        """The function that builds the agent's Keras model, if it has one."""
        return None

    @property
    def code(self) -> tuple[str, ...]:
        """The `module:name` of all that the agent imports."""
        return tuple(name for name in (self.type, self.keras_function) if name and ":" in name)

    @property
    def needs_bounds(self) -> bool:
        """Whether float actions must have finite bounds."""
        return False

    @property
    def waits_for_episodes(self) -> int | None:
        """How many whole episodes an update needs, if it does not follow each rollout."""
        return None

    @property
    def reused_episodes(self) -> int:
        """How many of those the next update uses again."""
        return 0

    def runtime_values(self) -> dict[str, float | Schedule]:
        """The settings that compiled code takes as arguments, by dotted name."""
        return dict(_runtime(self))

    def uses(self, switch: str) -> bool:
        """Whether the agent has this runtime setting, and it is ever other than 0."""
        return any(extremes(getattr(self, switch, 0)))

    def structure(self) -> dict[str, Any]:
        """All that compiled code depends on."""
        static = self.model_dump(mode="json")
        for name, _ in _runtime(self):
            *sections, key = name.split(".")
            inner = static
            for section in sections:
                inner = inner[section]
            del inner[key]
        return static | {switch: self.uses(switch) for switch in self.switches}


class RandomSettings(AgentSettings):
    """A baseline that takes every allowed action equally often, in evaluation too."""

    type: Annotated[Literal["random"], AnyCase] = "random"


class ConstantSettings(AgentSettings):
    """A baseline that always takes the same action."""

    type: Annotated[Literal["constant"], AnyCase] = "constant"
    action_values: JsonValue = None
    """The action in the environment's units, or one for each name. By default the first choice or the midpoint."""


class LearningSettings(AgentSettings):
    """What every agent that learns has."""

    discount: Fraction = 0.99
    """The weight of the next step's value."""
    learning_rate: Rate = 3e-4
    """The optimiser's step size."""
    optimizer: Annotated[Literal["adam", "adamw", "rmsprop", "sgd"], AnyCase] = "adam"
    """The rule that turns gradients into steps."""
    optimizer_epsilon: Annotated[Positive, Runtime()] = 1e-5
    """Added to the root of the mean squared gradient in Adam, AdamW and RMSprop."""
    momentum: Fraction = 0.0
    """The momentum of SGD and RMSprop."""
    weight_decay: Rate = 0.01
    """AdamW shrinks weights by this times the learning rate at every step."""
    l2_regularization: Rate = 0.0
    """The weight in the loss of half the sum of the squared weights, biases and scales apart."""
    max_gradient_norm: Rate = 0.5
    """Longer gradients are scaled down to this norm. 0 turns that off."""
    exploration: Fraction = 0.0
    """Epsilon: the chance that an element of an action is replaced by a random allowed value while training."""
    exploration_by_action: dict[str, Rate] = Field(default_factory=dict)
    """In place of `exploration`, by an action's name or type. A float gets Gaussian noise of this size in its units."""
    action_noise: Rate = 0.0
    """The deviation of the noise on float actions while training, where a bounded action spans -1 to 1."""
    noise_process: Annotated[Literal["gaussian", "ornstein_uhlenbeck"], AnyCase] = "gaussian"
    """Whether that noise is new at every step, or drifts through an episode."""
    noise_theta: Fraction = 0.15
    """The share by which Ornstein-Uhlenbeck noise returns to 0 in a step."""
    preprocessing: Steps | dict[str, Steps] = ()
    """Steps that every state goes through, or lists by a state's name or type. `float` stands for all numbers."""
    normalize_observations: bool = True
    """Standardise numeric states, after their preprocessing, unless they are images or normalised there."""
    normalize_rewards: bool = True
    """Divide rewards by the running standard deviation of the discounted return."""
    reward_clip: Rate = 0.0
    """Learn from rewards that are kept within plus and minus this, before normalising. 0 turns that off."""
    predict_terminal_values: bool = False
    """Bootstrap after every episode's last step, as if it had only been cut short."""
    network: NetworkSettings = NetworkSettings()

    def runtime_values(self) -> dict[str, float | Schedule]:
        return super().runtime_values() | {BY_ACTION + key: x for key, x in self.exploration_by_action.items()}

    def structure(self) -> dict[str, Any]:
        return super().structure() | {"exploration_by_action": sorted(self.exploration_by_action)}

    @property
    def keras_function(self) -> str | None:
        source = self.network.keras
        return source if isinstance(source, str) and not source.startswith("{") else None  # else a model's JSON

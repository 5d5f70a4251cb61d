"""Settings that all agents share, and those of the random and constant baselines."""

from collections.abc import Iterator
from typing import Annotated, Any, ClassVar, Literal

from pydantic import ConfigDict, Field, JsonValue

from rlcore.config.base import AnyCase, Count, ForTensorforce, Positive, Section
from rlcore.config.networks import NetworkSettings
from rlcore.config.preprocessing import Steps
from rlcore.config.schedules import Fraction, Rate, Runtime, Schedule, extremes

BY_ACTION = "exploration_by_action."
"""The prefix of the entries of `exploration_by_action` in `runtime_values()`."""


def _runtime_fields(section: Section, prefix: str = "") -> Iterator[tuple[str, float | Schedule]]:
    ancestors = [kind.model_fields for kind in type(section).__mro__ if issubclass(kind, Section)]
    for name, value in section:
        # A subclass that declares a field again, to change its default, need not repeat the marker.
        if any(Runtime() in fields[name].metadata for fields in ancestors if name in fields):
            yield prefix + name, value
        elif isinstance(value, Section):
            yield from _runtime_fields(value, f"{prefix}{name}.")


class AgentSettings(Section):
    """Settings of every agent."""

    default_count: ClassVar[int] = 8
    """The default of `environment.count`."""
    default_rollout: ClassVar[int] = 1024
    """The default number of steps between updates, summed over all copies of the environment."""
    action_types: ClassVar[tuple[str, ...]] = ("bool", "int", "float")
    switches: ClassVar[tuple[str, ...]] = ("exploration", "action_noise", "l2_regularization")
    """Runtime settings whose code is not compiled at all if they are 0 throughout the run."""

    type: str
    """The algorithm."""
    rollout_steps: Count | None = None
    """Steps that each copy of the environment takes between updates."""
    parallel_interactions: Annotated[Count, Field(le=65_536)] | None = None
    """Parallel episodes in your own loop, by default 1. In other runs it is the default of `environment.count`."""

    @property
    def warm_up(self) -> int:
        """Environment steps before the first update."""
        return 0

    @property
    def keras_function(self) -> str | None:
        """The `module:function` that builds the agent's Keras model, if it has one."""
        return None

    @property
    def code(self) -> tuple[str, ...]:
        """The `module:name` of each class or function of the user's that the agent imports."""
        return tuple(name for name in (self.type, self.keras_function) if name and ":" in name)

    @property
    def needs_bounds(self) -> bool:
        """Whether float actions must have finite bounds."""
        return False

    @property
    def episodes_per_update(self) -> int | None:
        """How many complete episodes an update needs, or None if an update follows each rollout."""
        return None

    @property
    def reused_episodes(self) -> int:
        """How many of an update's episodes the next update uses again."""
        return 0

    def runtime_values(self) -> dict[str, float | Schedule]:
        """The settings that are passed to compiled code as arguments, by dotted name."""
        return dict(_runtime_fields(self))

    def uses(self, switch: str) -> bool:
        """Whether the agent has this setting, and it is nonzero at some point of the run."""
        return any(extremes(getattr(self, switch, 0)))

    def structure(self) -> dict[str, Any]:
        """The settings that are compiled in. Agents with the same structure can share compiled code."""
        static = self.model_dump(mode="json")
        for name, _ in _runtime_fields(self):
            *sections, key = name.split(".")
            inner = static
            for section in sections:
                inner = inner[section]
            del inner[key]
        return static | {switch: self.uses(switch) for switch in self.switches}


class RandomSettings(AgentSettings):
    """A baseline that picks uniformly among the allowed actions, in evaluation too."""

    type: Annotated[Literal["random"], AnyCase] = "random"


class ConstantSettings(AgentSettings):
    """A baseline that always takes the same action."""

    type: Annotated[Literal["constant"], AnyCase] = "constant"
    action_values: JsonValue = None
    """The action in the environment's units, or a mapping by action name. By default the first value or mid-range."""


class LearningSettings(AgentSettings):
    """Settings of every agent that learns."""

    discount: Fraction = 0.99
    """The discount factor, gamma."""
    learning_rate: Rate = 3e-4
    """The optimiser's step size."""
    optimizer: Annotated[Literal["adam", "adamw", "rmsprop", "sgd"], AnyCase] = "adam"
    """The optimiser."""
    optimizer_epsilon: Annotated[Positive, Runtime()] = 1e-5
    """The epsilon in the denominator of Adam, AdamW and RMSprop."""
    momentum: Fraction = 0.0
    """The momentum of SGD and RMSprop."""
    weight_decay: Rate = 0.01
    """AdamW's weight decay. Each step multiplies the weights by 1 - `learning_rate` * `weight_decay`."""
    l2_regularization: Rate = 0.0
    """The coefficient of the L2 penalty, which is half the sum of squared weights, excluding biases and scales."""
    max_gradient_norm: Rate = 0.5
    """Gradients are clipped to this global norm. 0 turns clipping off."""
    exploration: Fraction = 0.0
    """Epsilon-greedy exploration: the probability of replacing each element of an action by a random allowed value."""
    exploration_by_action: Annotated[dict[str, Rate], ForTensorforce()] = Field(default_factory=dict)
    """Overrides `exploration` by action name or type.

    For a float action it is the standard deviation of Gaussian noise, in the environment's units.
    """
    action_noise: Rate = 0.0
    """The standard deviation of exploration noise on float actions, with bounded actions scaled to [-1, 1]."""
    noise_process: Annotated[Literal["gaussian", "ornstein_uhlenbeck"], AnyCase] = "gaussian"
    """Whether `action_noise` is independent at each step, or correlated over an episode (Ornstein-Uhlenbeck)."""
    noise_theta: Fraction = 0.15
    """The mean reversion of Ornstein-Uhlenbeck noise: the fraction by which it decays towards 0 in each step."""
    preprocessing: Steps | dict[str, Steps] = ()
    """Preprocessing steps for all states, or a mapping by state name or type. `float` matches all numeric states."""
    normalize_observations: bool = True
    """Standardise numeric states after their `preprocessing`, except images and those that it already normalises."""
    normalize_rewards: bool = True
    """Divide rewards by the running standard deviation of the discounted return."""
    reward_clip: Rate = 0.0
    """Clip rewards to plus or minus this for learning, before they are normalised. 0 turns clipping off."""
    predict_terminal_values: Annotated[bool, ForTensorforce()] = False
    """Bootstrap from the last observation of terminated episodes too, and not only of truncated ones."""
    network: NetworkSettings = NetworkSettings()

    def runtime_values(self) -> dict[str, float | Schedule]:
        return super().runtime_values() | {BY_ACTION + key: x for key, x in self.exploration_by_action.items()}

    def structure(self) -> dict[str, Any]:
        return super().structure() | {"exploration_by_action": sorted(self.exploration_by_action)}

    @property
    def keras_function(self) -> str | None:
        source = self.network.keras
        return source if isinstance(source, str) and not source.startswith("{") else None  # "{" starts a model's JSON


class AutoSettings(AgentSettings):
    """An agent that will be chosen once the spaces are known. The other keys are then validated as its settings."""

    model_config = ConfigDict(extra="allow")
    type: Annotated[Literal["auto"], AnyCase] = "auto"

    @property
    def given(self) -> dict[str, Any]:
        """The settings that the user has given."""
        shared = {key: value for key, value in self if key != "type" and value is not None}
        return shared | (self.model_extra or {})


class CustomSettings(AgentSettings):
    """An algorithm named as `module:Class` or `file.py:Class`. Its own `Settings` validates the other keys later."""

    model_config = ConfigDict(extra="allow")

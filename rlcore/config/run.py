"""Settings of a whole run: the environment, the agent, training and evaluation."""

import os
import re
from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    Field,
    JsonValue,
    SerializeAsAny,
    field_serializer,
    field_validator,
    model_validator,
)

from rlcore.config.agents import AgentSettings
from rlcore.config.base import AnyCase, Count, Episodes, Natural, Number, Positive, Section, lower
from rlcore.config.custom import CustomSettings
from rlcore.config.on_policy import PPOSettings
from rlcore.config.registry import AGENTS
from rlcore.secrets.store import with_references


def _ordered(bounds: tuple[float, float]) -> tuple[float, float]:
    if bounds[0] > bounds[1]:
        raise ValueError(f"the lower bound {bounds[0]:g} is above the upper bound {bounds[1]:g}")
    return bounds


def _device(name: str) -> str:
    if not re.fullmatch(r"auto|(cpu|gpu)(:\d+)?", name):
        raise ValueError(f"must be auto, cpu, gpu or gpu:N, not {name!r}")
    return name


Range = Annotated[tuple[Number, Number], AfterValidator(_ordered)]


class WrapperSettings(Section):
    """A Gymnasium wrapper. A plain string is its `id`."""

    id: str
    """A name in `gymnasium.wrappers`, `module:Class` or `file.py:Class`."""
    kwargs: dict[str, JsonValue] = Field(default_factory=dict)
    """Arguments after the environment."""

    @model_validator(mode="before")
    @classmethod
    def _from_name(cls, value: Any) -> Any:
        return {"id": value} if isinstance(value, str) else value

    @field_serializer("kwargs", when_used="json")
    def _without_secrets(self, kwargs: dict[str, Any]) -> Any:
        return with_references(kwargs, self.id.rpartition(":")[2])


class EnvironmentSettings(Section):
    """Which environment to build, and how to step it."""

    id: Annotated[str, Field(min_length=1)]
    """A Gymnasium id, `module:Id`, `module:Class` or `file.py:Class`."""
    kwargs: dict[str, JsonValue] = Field(default_factory=dict)
    """Arguments of the environment. `${env:NAME}` stands for an environment variable."""
    wrappers: tuple[WrapperSettings, ...] = ()
    """Wrappers, innermost first."""
    path: str | None = None
    """The folder that holds the user's environment, wrapper and network files. By default the current one."""
    working_folder: str | None = None
    """Where the environment's relative paths start. By default the folder that has the files which it names."""
    count: Annotated[Count, Field(le=65_536)] | None = None
    """Copies stepped together. The default depends on the agent."""
    workers: Annotated[Natural, Field(le=1024)] = 0
    """Processes that share the copies under the host driver. 0 steps them in this process."""
    worker_timeout: Positive = 120.0
    """Seconds after which a silent worker counts as hung."""
    max_episode_steps: Count | None = None
    """A time limit, in place of the environment's own."""
    action_range: Range | dict[str, Range] | None = None
    """The part `[low, high]` of the float actions' bounds that the agent uses, or one for each name."""
    empty_mask: Annotated[Literal["error", "terminate"], AnyCase] = "error"
    """What it means when a step leads to a state that allows no action."""
    on_error: Annotated[Literal["fail", "restart"], AnyCase] = "fail"
    """When the environment raises an error, `restart` drops that episode and builds the copy anew."""
    max_error_rate: Annotated[Number, Field(ge=0, le=1)] = 0.01
    """Under `restart`, the run fails once there are more errors than ten plus this share of the steps."""

    @field_serializer("kwargs", when_used="json")
    def _without_secrets(self, kwargs: dict[str, Any]) -> Any:
        """All that is stored or sent is JSON first, so no secret gets further than here."""
        return with_references(kwargs)

    @property
    def arguments(self) -> list[dict[str, Any]]:
        """The `kwargs` of the environment, and then those of each wrapper."""
        return [self.kwargs, *(wrapper.kwargs for wrapper in self.wrappers)]


class _FolderSettings(Section):
    folder: Annotated[str, Field(min_length=1)]
    """The folder of traces. In an experiment file, a relative one starts beside the file."""

    @model_validator(mode="before")
    @classmethod
    def _from_folder(cls, value: Any) -> Any:
        data = {"folder": value} if isinstance(value, str | os.PathLike) else value
        if isinstance(data, dict) and isinstance(data.get("folder"), os.PathLike):
            return data | {"folder": os.fspath(data["folder"])}
        return data


class DemonstrationSettings(_FolderSettings):
    """Recorded episodes whose behaviour is cloned before training. Plain text is the `folder`."""

    gradient_steps: Natural = 2000
    """Steps of Adam. 0 clones nothing, and only fills a replay memory."""
    batch_size: Annotated[Count, Field(le=65_536)] = 256
    """Recorded steps in each."""
    learning_rate: Positive = 1e-3
    """The first step size, which falls to 0."""


class RecorderSettings(_FolderSettings):
    """Writes whole episodes as traces. Plain text is the `folder`."""

    episodes_per_file: Count = 10
    """Saving or closing also ends a file."""
    start: Natural = 0
    """Episodes that are left out at the beginning."""
    max_files: Count | None = None
    """Beyond this many, the recorder deletes the oldest files that it wrote."""


class TrainingSettings(Section):
    """How long, where and from which seed to train."""

    steps: Count = 100_000
    """The budget, in environment steps over all copies. It is rounded up to whole rollouts."""
    seed: Natural = 0
    """Fixes the weights, the actions, the environments and evaluation."""
    device: Annotated[str, AnyCase, AfterValidator(_device)] = "auto"
    """`auto`, `cpu`, `gpu` or `gpu:N`. `auto` takes the first GPU if there is one."""
    driver: Annotated[Literal["auto", "compiled", "host"], AnyCase] = "auto"
    """`auto` is `compiled` where the environment is tensor code or has a twin that is."""
    demonstrations: DemonstrationSettings | None = None
    """Traces to clone before the first step. They also fill a replay memory."""
    recorder: RecorderSettings | None = None
    """Where to record the training episodes."""


class EvaluationSettings(Section):
    """How policies are chosen and scored."""

    episodes: Episodes = 20
    """Fresh episodes for the reported score."""
    selection_episodes: Episodes = 10
    """The most episodes after each round, which choose the best policy."""
    selection_share: Positive | None = 0.5
    """Their most steps, as a share of the budget. No limit if null, or if you set `selection_episodes` or `every`."""
    sample: bool = False
    """Score and deliver a policy that draws its actions, in place of one that takes the most likely."""
    every: Count | None = None
    """Steps in a round of training, evaluation and checkpoint. By default a tenth of the budget."""
    max_steps: Count = 30_000
    """An evaluation episode is cut off after this many steps."""
    count: Annotated[Count, Field(le=65_536)] = 10
    """Copies stepped together. The result does not depend on it."""

    @model_validator(mode="before")
    @classmethod
    def _as_asked(cls, value: Any) -> Any:
        is_asked = isinstance(value, dict) and ("selection_episodes" in value or value.get("every") is not None)
        return {"selection_share": None} | value if is_asked else value


class Settings(Section):
    """Everything that decides what a run learns."""

    environment: EnvironmentSettings
    agent: SerializeAsAny[AgentSettings] = PPOSettings()
    training: TrainingSettings = TrainingSettings()
    evaluation: EvaluationSettings = EvaluationSettings()
    preset: Annotated[bool, Field(strict=True)] = True
    """Start from the settings that are tuned for this agent and environment, if there are any."""

    @field_validator("agent", mode="before")
    @classmethod
    def _by_type(cls, value: Any) -> Any:
        if not isinstance(value, dict):
            return value
        kind = lower(value.get("type", "ppo"))
        if isinstance(kind, str) and ":" in kind:
            return CustomSettings.model_validate(value)
        if not isinstance(kind, str) or kind not in AGENTS:
            raise ValueError(f"unknown agent type {kind!r}; the types are {', '.join(AGENTS)}")
        return AGENTS[kind].model_validate(value)

    @property
    def count(self) -> int:
        """Copies of the environment."""
        return self.environment.count or self.agent.parallel_interactions or self.agent.default_count

    @property
    def rollout_steps(self) -> int:
        """Steps of each copy between updates."""
        return self.agent.rollout_steps or max(1, self.agent.default_rollout // self.count)

"""Settings of a whole run: the environment, the agent, training and evaluation."""

import os
import re
from typing import Annotated, Any, Literal, get_args

from pydantic import (
    AfterValidator,
    Field,
    JsonValue,
    SerializeAsAny,
    field_serializer,
    field_validator,
    model_validator,
)

from rlcore.config.agents import AgentSettings, AutoSettings, ConstantSettings, CustomSettings, RandomSettings
from rlcore.config.base import AnyCase, Count, Episodes, Natural, Number, Positive, Range, Section, lower, merge
from rlcore.config.continuous import DDPGSettings, NAFSettings, SACSettings, TD3Settings, XQCSettings
from rlcore.config.dataset import DatasetSettings
from rlcore.config.metrics import MAX_METRICS, MetricSettings
from rlcore.config.off_policy import C51Settings, DQNSettings, RainbowSettings
from rlcore.config.offline import BCSettings, IQLSettings
from rlcore.config.on_policy import A2CSettings, PPOSettings, TRPOSettings, VPGSettings
from rlcore.secrets.store import with_references

AGENTS: dict[str, type[AgentSettings]] = {
    "ppo": PPOSettings,
    "vpg": VPGSettings,
    "a2c": A2CSettings,
    "trpo": TRPOSettings,
    "dqn": DQNSettings,
    "c51": C51Settings,
    "rainbow": RainbowSettings,
    "naf": NAFSettings,
    "ddpg": DDPGSettings,
    "td3": TD3Settings,
    "sac": SACSettings,
    "xqc": XQCSettings,
    "bc": BCSettings,
    "iql": IQLSettings,
    "random": RandomSettings,
    "constant": ConstantSettings,
}
"""The settings model of each built-in `agent.type`."""


def _device(name: str) -> str:
    if not re.fullmatch(r"auto|(cpu|gpu)(:\d+)?", name):
        raise ValueError(f"must be auto, cpu, gpu or gpu:N, not {name!r}")
    return name


Split = Literal["train", "validation", "test"]
NO_ENVIRONMENT = "<none>"
"""The `environment.id` of a run that has only a data set."""


class WrapperSettings(Section):
    """A Gymnasium wrapper. A plain string is short for its `id`."""

    id: str
    """A name in `gymnasium.wrappers`, `module:Class` or `file.py:Class`."""
    kwargs: dict[str, JsonValue] = Field(default_factory=dict)
    """Keyword arguments of the wrapper."""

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
    """Keyword arguments of the environment. `${env:NAME}` stands for an environment variable."""
    wrappers: tuple[WrapperSettings, ...] = ()
    """Wrappers, innermost first."""
    path: str | None = None
    """The folder that holds your environment, wrapper and network files. By default the current folder."""
    working_folder: str | None = None
    """Where the environment's relative paths start. By default the folder that has the files which it refers to."""
    count: Annotated[Count, Field(le=65_536)] | None = None
    """Parallel copies of the environment. The default depends on the agent."""
    workers: Annotated[Natural, Field(le=1024)] | None = None
    """Worker processes that step the copies. 0 steps them in the training process. By default, slow copies get some."""
    worker_timeout: Positive = 120.0
    """Seconds without an answer after which a worker process counts as hung."""
    max_episode_steps: Count | None = None
    """A time limit in steps, which replaces the environment's own."""
    action_range: Range | dict[str, Range] | None = None
    """Restricts float actions to `[low, high]`, within their bounds. A mapping gives a range for each action name."""
    empty_mask: Annotated[Literal["error", "terminate"], AnyCase] = "error"
    """What happens when a step leads to a state whose mask allows no action: an error, or the episode terminates."""
    on_error: Annotated[Literal["fail", "restart"], AnyCase] = "fail"
    """What happens when the environment raises: the run fails, or the episode is dropped and that copy is rebuilt."""
    max_error_rate: Annotated[Number, Field(ge=0, le=1)] = 0.01
    """With `on_error: restart`, the run still fails once the errors exceed ten plus this fraction of the steps."""

    @field_serializer("kwargs", when_used="json")
    def _without_secrets(self, kwargs: dict[str, Any]) -> Any:
        """Replace secrets by references. Settings are always stored and sent as JSON, so no secret leaves this way."""
        return with_references(kwargs)

    @property
    def arguments(self) -> list[dict[str, Any]]:
        """The `kwargs` of the environment, and then those of each wrapper."""
        return [self.kwargs, *(wrapper.kwargs for wrapper in self.wrappers)]


class SplitSettings(Section):
    """What the validation or the test environment changes in `environment`. A plain string is short for `id`."""

    id: Annotated[str, Field(min_length=1)] | None = None
    """Another environment with the same spaces."""
    kwargs: dict[str, JsonValue] = Field(default_factory=dict)
    """Keyword arguments, which are merged into `environment.kwargs` key by key."""
    omit_kwargs: tuple[str, ...] = ()
    """Keys of `environment.kwargs` that apply to training only, and are not passed to this environment."""
    wrappers: tuple[WrapperSettings, ...] | None = None
    """Replaces `environment.wrappers`."""
    path: str | None = None
    """Replaces `environment.path`."""
    working_folder: str | None = None
    """Replaces `environment.working_folder`."""
    max_episode_steps: Count | None = None
    """Replaces `environment.max_episode_steps`."""

    @model_validator(mode="before")
    @classmethod
    def _from_name(cls, value: Any) -> Any:
        return {"id": value} if isinstance(value, str) else value

    @field_serializer("kwargs", when_used="json")
    def _without_secrets(self, kwargs: dict[str, Any]) -> Any:
        return with_references(kwargs)

    def over(self, environment: EnvironmentSettings) -> EnvironmentSettings:
        replaced = {key: value for key, value in self if value is not None and key != "omit_kwargs"}
        kwargs = merge(_without(environment.kwargs, self.omit_kwargs), self.kwargs, in_kwargs=True)
        return environment.model_copy(update=replaced | {"kwargs": kwargs})


def _without(kwargs: dict[str, Any], dotted: tuple[str, ...], prefix: str = "") -> dict[str, Any]:
    """A mapping that loses all its keys is left out too."""
    kept = {}
    for key, value in kwargs.items():
        inner = _without(value, dotted, f"{prefix}{key}.") if isinstance(value, dict) else value
        if prefix + key not in dotted and (inner or not value):
            kept[key] = inner
    return kept


class _FolderSettings(Section):
    folder: Annotated[str, Field(min_length=1)]
    """The folder of traces (recorded episodes). In an experiment file, a relative path starts at the file's folder."""

    @model_validator(mode="before")
    @classmethod
    def _from_folder(cls, value: Any) -> Any:
        data = {"folder": value} if isinstance(value, str | os.PathLike) else value
        if isinstance(data, dict) and isinstance(data.get("folder"), os.PathLike):
            return data | {"folder": os.fspath(data["folder"])}
        return data


class DemonstrationSettings(_FolderSettings):
    """Behaviour cloning from recorded episodes, before training. A plain string is short for `folder`."""

    gradient_steps: Natural = 2000
    """Gradient steps of cloning, with Adam. With 0, the episodes only fill an off-policy agent's replay buffer."""
    batch_size: Annotated[Count, Field(le=65_536)] = 256
    """The minibatch size, in steps."""
    learning_rate: Positive = 1e-3
    """The initial step size. It decays to 0."""


class RecorderSettings(_FolderSettings):
    """Records complete episodes as trace files. A plain string is short for `folder`."""

    episodes_per_file: Count = 10
    """Episodes in each file. Saving or closing the agent also ends the current file."""
    start: Natural = 0
    """Episodes to skip before recording starts."""
    max_files: Count | None = None
    """The most files to keep. The recorder deletes the oldest of those that it wrote."""


class TrainingSettings(Section):
    """How long, where and from which seed to train."""

    steps: Count = 100_000
    """Environment steps to train for, over all copies. This budget is rounded up to whole rollouts.

    With a `dataset` they are gradient steps, by default 20,000.
    """
    seed: Natural = 0
    """Seeds the initial weights, the actions and the training episodes."""
    device: Annotated[str, AnyCase, AfterValidator(_device)] = "auto"
    """`auto`, `cpu`, `gpu` or `gpu:N`. `auto` takes the first GPU if there is one."""
    driver: Annotated[Literal["auto", "compiled", "host"], AnyCase] = "auto"
    """`host` steps the environment in Python, and `compiled` inside the TensorFlow graph.

    `auto` is `compiled` if the environment is written in TensorFlow, or if rlcore has a TensorFlow version of it.
    """
    patience: Count | None = None
    """End the run once this many evaluations in a row have not improved on the best policy. It can be resumed."""
    demonstrations: DemonstrationSettings | None = None
    """Recorded episodes to clone before training. They also fill an off-policy agent's replay buffer."""
    recorder: RecorderSettings | None = None
    """Where to record the training episodes."""


class EvaluationSettings(Section):
    """How the best policy is selected and scored. Training runs in rounds, each followed by an evaluation."""

    validation: SplitSettings | None = None
    """The environment that selects the best policy, stops early and guides `tune`. By default the training one."""
    test: SplitSettings | None = None
    """The environment of the score, `compare`, the gate and the monitor. By default that of `validation`."""
    seed: Natural = 0
    """Seeds the evaluation episodes. Runs with different training seeds are scored on the same episodes."""
    episodes: Episodes = 20
    """Episodes for the final score. They are separate from those that select the best policy."""
    selection_episodes: Episodes = 10
    """The most episodes that are played after each round to select the best policy. With limits, by default 40."""
    selection_share: Positive | None = 0.5
    """Limits the steps of all selection episodes to this fraction of `training.steps`.

    There is no limit if it is null, which is the default once you set `selection_episodes` or `every`.
    """
    sample: bool = False
    """Score and deliver a policy that samples its actions, instead of one that takes the most likely action."""
    every: Count | None = None
    """Training steps between evaluations and checkpoints. By default a tenth of `training.steps`."""
    max_steps: Count = 30_000
    """An evaluation episode is truncated after this many steps."""
    count: Annotated[Count, Field(le=65_536)] = 10
    """Parallel copies of the environment in evaluation. The result does not depend on it."""

    @model_validator(mode="before")
    @classmethod
    def _lift_selection_limit(cls, value: Any) -> Any:
        """A user who says how often or how much to evaluate gets that, whatever it costs."""
        is_explicit = isinstance(value, dict) and ("selection_episodes" in value or value.get("every") is not None)
        return {"selection_share": None} | value if is_explicit else value


class Settings(Section):
    """All settings that affect what a run learns."""

    environment: EnvironmentSettings
    dataset: Annotated[DatasetSettings | None, Field(exclude_if=lambda dataset: dataset is None)] = None
    """A log to learn from. `environment` is then optional, and is used only to evaluate."""
    agent: SerializeAsAny[AgentSettings] = PPOSettings()
    training: TrainingSettings = TrainingSettings()
    evaluation: EvaluationSettings = EvaluationSettings()
    metrics: dict[str, MetricSettings] = Field(default_factory=dict)
    """By their keys in the environment's `info`. Other numbers there are logged by their last value in an episode."""
    preset: Annotated[bool, Field(strict=True)] = True
    """Start from the tuned settings for this agent and environment, if there are any."""

    @field_validator("agent", mode="before")
    @classmethod
    def _by_type(cls, value: Any) -> Any:
        if not isinstance(value, dict):
            return value
        kind = lower(value.get("type", "ppo"))
        if isinstance(kind, str) and ":" in kind:
            return CustomSettings.model_validate(value)
        if kind == "auto":
            return AutoSettings.model_validate(value)
        if not isinstance(kind, str) or kind not in AGENTS:
            raise ValueError(f"unknown agent type {kind!r}; the types are auto, {', '.join(AGENTS)}")
        return AGENTS[kind].model_validate(value)

    @field_validator("metrics")
    @classmethod
    def _are_few(cls, metrics: dict[str, MetricSettings]) -> dict[str, MetricSettings]:
        if len(metrics) > MAX_METRICS or any(not 0 < len(name) <= 100 for name in metrics):
            raise ValueError(f"takes at most {MAX_METRICS} metrics, with names of at most 100 characters")
        return metrics

    @property
    def has_environment(self) -> bool:
        return self.environment.id != NO_ENVIRONMENT

    def environment_for(self, split: Split) -> EnvironmentSettings:
        changes = None if split == "train" else getattr(self.evaluation, split)
        return changes.over(self.environment) if changes else self.environment

    @property
    def environments(self) -> dict[Split, EnvironmentSettings]:
        """The training environment, and those of the other two that differ from the earlier ones."""
        found: dict[Split, EnvironmentSettings] = {}
        for split in get_args(Split):
            if dict(environment := self.environment_for(split)) not in map(dict, found.values()):
                found[split] = environment
        return found

    @property
    def selection_split(self) -> Split:
        """The environment that chooses the best policy."""
        return "validation" if "validation" in self.environments else "train"

    @property
    def scoring_split(self) -> Split:
        """The environment that gives the score. A `test` that only repeats another environment counts as that one."""
        if self.evaluation.test is None:
            return self.selection_split
        test = dict(self.environment_for("test"))
        return next(split for split, environment in self.environments.items() if dict(environment) == test)

    @property
    def reductions(self) -> dict[str, str]:
        return {name: metric.reduce or "last" for name, metric in self.metrics.items()}

    @property
    def costs(self) -> tuple[str, ...]:
        """The metrics whose limits steer learning."""
        if self.dataset or isinstance(self.agent, RandomSettings | ConstantSettings) or self.agent.episodes_per_update:
            return ()
        return tuple(n for n, x in self.metrics.items() if x.has_limit and x.steer and x.reduce in ("sum", "last"))

    @property
    def has_limits(self) -> bool:
        return any(metric.has_limit for metric in self.metrics.values())

    @property
    def count(self) -> int:
        """Parallel copies of the environment, with the default applied."""
        if self.dataset:
            return 1
        return self.environment.count or self.agent.parallel_interactions or self.agent.default_count

    @property
    def rollout_steps(self) -> int:
        """Steps of each copy between updates, with the default applied."""
        return self.agent.rollout_steps or (100 if self.dataset else max(1, self.agent.default_rollout // self.count))

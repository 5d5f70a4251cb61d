"""The experiment file: a run's settings, plus its name and what is tracked."""

import json
import os
import re
from collections.abc import Mapping, Sequence
from functools import cache
from operator import attrgetter
from pathlib import Path
from typing import Annotated, Any, get_origin

from pydantic import Field, ValidationInfo, field_validator

from flows.experiment.reading import read_file, read_text, write_text
from flows.experiment.sections import (
    MonitorSettings,
    NotifySettings,
    PromotionSettings,
    ResourceSettings,
    TrackingSettings,
    TuningSettings,
)
from rlcore.config import AGENTS, Settings, changed, resolve
from rlcore.config.base import lower
from rlcore.config.dataset import MINARI
from rlcore.config.fields import alternatives, brief, is_model, keys
from rlcore.config.resolve import DEFAULT_AGENT, upgraded
from rlcore.errors import InputError
from rlcore.secrets.redaction import remember
from rlcore.secrets.store import resolved

MAX_BASELINES = 10
_SPLITS = "environment", "evaluation.validation", "evaluation.test"
PATH_KEYS = (
    *(f"{section}.{key}" for section in _SPLITS for key in ("path", "working_folder")),
    *("training.demonstrations.folder", "training.recorder.folder", "dataset.path", "monitor.record"),
)
"""The settings that name a file or a folder. They are made absolute when an experiment is read."""
_KWARGS = r"(environment|evaluation\.(validation|test))(\.wrappers\[\d+\])?\.kwargs"
_KEYS_WITH_FLAGS = (
    "name agent.type training.steps training.seed evaluation.episodes tuning.trials tuning.seeds "
    "resources.ray resources.parallel"
)
_STARTER_KEYS = (
    "name environment.id environment.kwargs environment.count agent.type agent.discount agent.learning_rate "
    "agent.rollout_steps agent.batch_size agent.network.hidden agent.network.recurrent training.steps "
    "training.seed training.device evaluation.episodes"
)


class Experiment(Settings):
    """Everything in an experiment file."""

    name: Annotated[str, Field(max_length=200, validate_default=True)] = ""
    """The MLflow experiment and the registered model. By default the name of the data set or the environment."""
    warm_start: Annotated[str, Field(min_length=1)] | None = None
    """A model to start from: `NAME`, `NAME@alias`, `NAME/3` or an MLflow model URI."""
    baselines: dict[str, str] = Field(default_factory=dict)
    """Controllers that a champion must beat, by name: `file.py:function`, `file.py:Class`, `module:name` or a model."""
    tracking: TrackingSettings = TrackingSettings()
    promotion: PromotionSettings = PromotionSettings()
    monitor: MonitorSettings = MonitorSettings()
    notify: NotifySettings = NotifySettings()
    tuning: TuningSettings = TuningSettings()
    resources: ResourceSettings = ResourceSettings()

    def model_post_init(self, context: Any) -> None:
        remember([each.arguments for each in self.environments.values()])

    @property
    def is_named(self) -> bool:
        """Whether the user gave the name. A stored experiment always counts as named."""
        return "name" in self.model_fields_set

    @property
    def baseline_code(self) -> list[str]:
        """Those of the baselines that are code, and not registered models."""
        return [each for each in self.baselines.values() if ":" in each and not each.startswith(("models:/", "runs:/"))]

    @property
    def needs_gate(self) -> bool:
        """Whether even the first champion must pass the gate."""
        return bool(self.baselines) or self.has_limits

    @property
    def watches_data(self) -> bool:
        """Whether the monitor asks for a retraining when a data file has changed."""
        wanted = self.monitor.data_changes
        return not (self.has_environment or self.monitor.record) if wanted is None else wanted

    @field_validator("baselines", mode="before")
    @classmethod
    def _by_name(cls, given: Any) -> Any:
        """A baseline without a name is named after its function. null removes one."""
        if isinstance(given, str | list):
            given = {str(each).rpartition(":")[2]: each for each in ([given] if isinstance(given, str) else given)}
        return {name: each for name, each in given.items() if each is not None} if isinstance(given, dict) else given

    @field_validator("baselines")
    @classmethod
    def _name_a_function(cls, baselines: dict[str, str]) -> dict[str, str]:
        if len(baselines) > MAX_BASELINES or any(not 0 < len(name) <= 60 for name in baselines):
            raise ValueError(f"takes at most {MAX_BASELINES} baselines, with names of at most 60 characters")
        if file := next((each for each in baselines.values() if each.endswith(".py")), None):
            raise ValueError(f"name the function or class too, as in {file}:rule")
        return baselines

    @field_validator("name")
    @classmethod
    def _named_after_environment(cls, name: str, info: ValidationInfo) -> str:
        if re.search(r"[\x00-\x1f\x7f]", name.strip()):
            raise ValueError("must be one line of text")
        if not name.strip() and (dataset := info.data.get("dataset")):
            parts = [part for part in re.split("[:/]", dataset.path) if part and not re.search(r"[*?]", part)]
            return Path(parts[-1] if parts else "log").stem or "log"
        if not name.strip() and "environment" in info.data:
            return re.split("[:/]", info.data["environment"].id)[-1]
        return name.strip()


def load_experiment(target: str, overrides: Sequence[Mapping[str, Any]] = ()) -> Experiment:
    """The experiment for `target`, an experiment file or an environment. Later `overrides` win."""
    if not _is_file(target):
        return _build({"environment": {"id": target}}, overrides)
    file = Path(target).expanduser()
    data = read_file(file, _text_keys())
    if not isinstance(data, dict):
        problem = "is empty" if data is None else "must hold `key: value` lines"
        raise InputError(f"{file}: the file {problem}; the shortest experiment is `environment: CartPole-v1`")
    return _build(data, overrides, file)


def load_stored(file: str | Path) -> Experiment:
    """The experiment file of a run or a model."""
    return upgraded(load_experiment(str(file)))


def from_sections(
    sections: Mapping[str, Any], overrides: Sequence[Mapping[str, Any]] = (), file: Path | None = None
) -> Experiment:
    """The experiment that a `file` with this content would give."""
    experiment = _build(sections, (), file)
    return with_overrides(experiment, overrides) if overrides else experiment


def parse_overrides(assignments: Sequence[str]) -> list[dict[str, Any]]:
    """Nested mappings for `KEY=VALUE` assignments. Values are read as in an experiment file."""
    overrides = []
    for assignment in assignments:
        key, equals, text = (part.strip() for part in assignment.partition("="))
        if not equals or not all(key.split(".")):
            raise InputError(f"--set: expected KEY=VALUE, such as agent.discount=0.9, not {assignment!r}")
        literal = key in _text_keys() and text not in ("", "null") and text[0] not in "'\""
        try:
            value: Any = text if literal else read_text(text, _text_keys(), key)
        except InputError as error:
            raise InputError(f"--set: {error}") from None
        overrides.append(nested(key, value))
    return overrides


def nested(key: str, value: Any) -> dict[str, Any]:
    """The override that gives a dotted key this value."""
    first, _, rest = key.partition(".")
    return {first: nested(rest, value) if rest else value}


def with_overrides(experiment: Experiment, overrides: Sequence[Mapping[str, Any]]) -> Experiment:
    """`experiment` with some settings changed. Another agent type starts from that agent's own preset."""
    data = experiment.model_dump(mode="json", exclude=set() if experiment.is_named else {"name"})
    for override in overrides:
        agent = override.get("agent")
        if lower(agent.get("type") if isinstance(agent, Mapping) else agent) not in (
            None,
            lower(experiment.agent.type),
        ):
            data.pop("agent", None)
        if _sets(override, "environment.id") or _sets(override, "environment.path"):
            data["environment"]["working_folder"] = None  # It was chosen for the previous environment.
    return _build(data, overrides)


def with_absolute_files(experiment: Experiment, assignments: Sequence[str]) -> list[str]:
    """The assignments, with each environment argument that names a file in the current folder made absolute.

    A stored experiment's environment runs in its own working folder, where a relative path would mean another file.
    """
    is_elsewhere = experiment.environment.working_folder not in (None, str(Path.cwd()))
    found = []
    for assignment in assignments:
        key, _, value = (part.strip() for part in assignment.partition("="))
        is_file = is_elsewhere and re.match(_KWARGS, key) and os.path.isfile(value)  # noqa: PTH113
        found.append(f"{key}={json.dumps(str(Path(value).absolute()))}" if is_file else assignment)
    return found


def dump_experiment(experiment: Experiment) -> str:
    """An experiment file that spells out every setting of `experiment`."""
    data = experiment.model_dump(mode="json")
    return write_text({"name": data["name"]} | data)


def starter_file(environment: str, agent: str = DEFAULT_AGENT) -> str:
    """A short experiment file with the settings that are changed most, at their effective values."""
    experiment = resolve(Experiment, {"environment": {"id": environment}, "agent": {"type": agent}})
    fields = keys(Experiment, type(experiment.agent))
    derived = {"environment.count": experiment.count, "agent.rollout_steps": experiment.rollout_steps}
    if experiment.agent.type not in AGENTS:  # The defaults of `auto` and of a custom algorithm are not known yet.
        derived = {}
    lines = ["# Run it with `rlcore train FILE`. Only environment.id is required; docs/settings.md has the rest."]
    opened: set[tuple[str, ...]] = set()
    for key in filter(fields.__contains__, _STARTER_KEYS.split()):
        *sections, name = key.split(".")
        for depth, section in enumerate(sections):
            if (path := tuple(sections[: depth + 1])) not in opened:
                opened.add(path)
                lines.append(f"{'  ' * depth}{section}:" if depth else f"\n{section}:")
        value = derived.get(key, brief(attrgetter(key)(experiment)))
        setting = f"{'  ' * len(sections)}{name}: {write_text(value, flow=True)}"
        summary = re.split(r"(?<=\.)\s+", (fields[key].description or "").replace("`", ""))[0]
        lines.append(f"{setting:<28}  # {summary}" if summary else setting)
    return "\n".join(lines) + "\n"


def _is_file(target: str) -> bool:
    """Whether `target` is meant as a file. A folder named `CartPole-v1` does not hide the environment."""
    if re.search(r"\.(ya?ml|json|toml|txt)$", target, re.IGNORECASE):
        return True
    if re.search(r"\.(csv|tsv|parquet)$", target, re.IGNORECASE):
        raise InputError(f"{target}: name a log and its columns in an experiment file, as docs/logs.md shows")
    if target.endswith(".py"):
        raise InputError(f"{target}: name the environment's class too, as in {target}:MyEnv")
    if target.startswith((".", "/", "~")) and ":" not in target:
        return True
    return os.path.lexists(target) and not re.search(r"-v\d+$", target)


@cache
def _text_keys() -> frozenset[str]:
    """The dotted keys of the settings that take only text."""
    fields = keys(Experiment).items()
    columns = {f"dataset.{key}" for key in ("reward", "episode", "time", "terminated", "propensity")}
    return frozenset({*PATH_KEYS, *columns}) | frozenset(
        key for key, field in fields if set(alternatives(field.annotation)) <= {str, type(None)}
    )


def _without_empty_sections(source: Mapping[str, Any]) -> dict[str, Any]:
    """Drop sections that have nothing under them, such as a bare `training:`, so that they change nothing."""
    optional = {"name"} | {
        key
        for agent in AGENTS.values()
        for key, field in keys(Experiment, agent).items()
        if is_model(field.annotation) or get_origin(field.annotation) in (dict, tuple)
    }

    def prune(mapping: Mapping[str, Any], prefix: str) -> dict[str, Any]:
        return {
            name: prune(value, f"{prefix}{name}.") if isinstance(value, Mapping) else value
            for name, value in mapping.items()
            if value is not None or f"{prefix}{name}" not in optional
        }

    return prune(source, "")


def _with_variables(value: Any, key: str = "") -> Any:
    """Replace each `${env:NAME}` by its value, except in `kwargs` and `notify`, which read it when they need it."""
    if key == "notify" or re.fullmatch(_KWARGS, key):
        return value
    if isinstance(value, Mapping):
        return {name: _with_variables(part, f"{key}.{name}".lstrip(".")) for name, part in value.items()}
    if isinstance(value, list | tuple):
        return [_with_variables(part, f"{key}[{index}]") for index, part in enumerate(value)]
    return resolved(value, key, hide=False)


def _sets(source: Any, key: str) -> bool:
    """Whether `source` gives the dotted `key` a value, alone or as a part of a larger one."""
    for depth, name in enumerate(re.split(r"[.\[]", key)):
        if not isinstance(source, Mapping):
            return depth > 1 or name in ("id", "type") or key == "dataset.path"  # `agent: sac` sets only agent.type.
        if name not in source:
            return depth > 1 and "type" in source  # A schedule that names its type sets all of its keys.
        source = source[name]
    return True


def _build(
    data: Mapping[str, Any], overrides: Sequence[Mapping[str, Any]] = (), file: Path | None = None
) -> Experiment:
    """Validate the settings over their preset, and make their paths absolute. `file` is where `data` came from."""
    origin, folder = (str(file), file.absolute().parent) if file else ("", Path.cwd())
    try:
        sources = (_with_variables(_without_empty_sections(source)) for source in (data, *overrides))
        experiment = resolve(Experiment, *sources)
    except InputError as error:
        lines = [_with_origin(line, overrides, origin) for line in str(error).splitlines()]
        raise InputError("\n".join(lines)) from None

    # Imported late, so that a bad file is refused without importing Gymnasium.
    from rlcore.envs.folders import locate_run

    def absolute(key: str, path: str) -> str:
        base = Path.cwd() if any(_sets(override, key) for override in overrides) else folder
        return str((base / Path(path).expanduser()).resolve())

    def paths(section: Any, prefix: str, *keys: str) -> dict[str, str]:
        return {key: absolute(f"{prefix}.{key}", given) for key in keys if (given := getattr(section, key)) is not None}

    def parts(name: str, keys: tuple[str, ...], *paths_in_part: str) -> dict[str, Any]:
        found = {key: part for key in keys if (part := getattr(getattr(experiment, name), key))}
        return {key: x.model_copy(update=paths(x, f"{name}.{key}", *paths_in_part)) for key, x in found.items()}

    experiment = changed(
        experiment,
        environment=paths(experiment.environment, "environment", "path", "working_folder"),
        evaluation=parts("evaluation", ("validation", "test"), "path", "working_folder"),
        training=parts("training", ("demonstrations", "recorder"), "folder"),
        monitor=paths(experiment.monitor, "monitor", "record"),
    )
    if experiment.dataset and not experiment.dataset.path.startswith(MINARI):  # A link may later lead to a newer log.
        base = Path.cwd() if any(_sets(override, "dataset.path") for override in overrides) else folder
        experiment = changed(experiment, dataset={"path": str(base / Path(experiment.dataset.path).expanduser())})
    return locate_run(experiment, [folder, Path.cwd()], experiment.baseline_code)


def _with_origin(problem: str, overrides: Sequence[Mapping[str, Any]], origin: str) -> str:
    """Put the flag or the file that caused a `key: message` line before it."""
    key = problem.partition(": ")[0]
    if any(_sets(override, key) for override in overrides):
        flag = key.removesuffix(".type").rpartition(".")[2]
        origin = f"--{flag} or --set" if key in _KEYS_WITH_FLAGS.split() else "--set"
    return f"{origin}: {problem}" if origin else problem

"""Two model versions side by side: what changed between them, and the experiment under which they meet in the gate."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from flows.experiment import Experiment
from flows.experiment.groups import text
from rlcore.config import Settings
from rlcore.config.metrics import MetricSettings
from rlcore.envs.fingerprint import Fingerprint
from rlcore.policy.interface import flattened
from rlcore.secrets.redaction import redact

_MOST_SETTINGS = 5


def changes_between(
    champion: Experiment, challenger: Experiment, before: Fingerprint | None, after: Fingerprint | None
) -> str:
    """In words: the settings, the code and the data that differ. A new seed does not count."""
    old, new = (_settings(each) for each in (champion, challenger))
    keys = [key for key in new | old if old.get(key) != new.get(key)]
    if "agent.type" in keys:
        keys = [key for key in keys if key == "agent.type" or not key.startswith("agent.")]
    values = {key: [text(each.get(key, "unset"))[:40] for each in (old, new)] for key in keys[:_MOST_SETTINGS]}
    listed = [f"{key} from {first} to {second}" for key, (first, second) in values.items()]
    listed += [f"and {len(keys) - _MOST_SETTINGS} more"] * (len(keys) > _MOST_SETTINGS)
    found = {"Settings": ", ".join(listed)} | dict.fromkeys(("Code", "Data"), "unknown")
    if before and after:
        for kind in ("Code", "Data"):
            earlier, later = (_part(each, is_data=kind == "Data") for each in (before, after))
            found[kind] = later.changes_since(earlier) or ""
    return " ".join(f"{kind}: {changes[:400] or 'unchanged'}." for kind, changes in found.items())


def _settings(experiment: Experiment) -> dict[str, object]:
    ignored = {"training": {"seed", "device"}, "environment": {"path", "working_folder"}}
    data = experiment.model_dump(mode="json", include={*Settings.model_fields, "baselines"}, exclude=ignored)
    return flattened(redact(data), separator=".")


def _part(fingerprint: Fingerprint, is_data: bool) -> Fingerprint:
    data = fingerprint.data_files
    return replace(fingerprint, parts={name: x for name, x in fingerprint.parts.items() if (name in data) == is_data})


def experiment_for_gate(champion: Experiment, challenger: Experiment, challenger_is_newer: bool) -> Experiment:
    """The champion's experiment, with the baselines and the limits of both versions.

    The environments are the challenger's if those hold out more data. If both have a test environment, the newer
    version's counts, since the older one's test data may be the newer one's training data.
    """
    splits = "train", "validation", "test"
    held_out = [splits.index(each.scoring_split) if each.has_environment else -1 for each in (champion, challenger)]
    takes_over = held_out[1] > held_out[0] or (held_out[1] == held_out[0] > 0 and challenger_is_newer)
    base, other = (challenger, champion) if takes_over else (champion, challenger)
    metrics = {name: _stricter(metric, challenger.metrics.get(name)) for name, metric in champion.metrics.items()}
    baselines = dict(base.baselines)
    for name, source in other.baselines.items():
        where = source.rpartition(":")[0]
        if where.endswith(".py") and other.environment.path not in (None, base.environment.path):
            is_here = base.baselines.get(name) == source
            source = source if is_here else str(Path(str(other.environment.path), source))
        if source not in baselines.values():
            baselines[f"{name}, as the other version has it" if name in baselines else name] = source
    update = {"metrics": challenger.metrics | metrics, "baselines": baselines, "promotion": champion.promotion}
    return base.model_copy(update=update)


def _stricter(champion: MetricSettings, challenger: MetricSettings | None) -> MetricSettings:
    if challenger is None or (champion.has_limit and champion.reduce != challenger.reduce):
        return champion

    def bound(choose: Callable[..., float | None], key: str) -> float | None:
        return choose((x for each in (champion, challenger) if (x := getattr(each, key)) is not None), default=None)

    return challenger.model_copy(update={"at_most": bound(min, "at_most"), "at_least": bound(max, "at_least")})

"""Plays a registered model again, for `evaluate` and `replay`. None of it needs Prefect or TensorFlow."""

import logging
import tempfile
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from flows.analysis.evidence import Evidence
from flows.analysis.replay import episodes_to_show, render_episode
from flows.experiment import Experiment, parse_overrides, with_absolute_files, with_overrides
from flows.experiment.groups import environment_label
from flows.scoring import Episodes, evidence_of, play_rivals, play_version
from flows.tracking.model import download_model
from flows.tracking.registry import champion_of, parse_version, resolve_model
from flows.tracking.store import open_store
from rlcore.envs import Inspection
from rlcore.envs.fingerprint import Fingerprint
from rlcore.envs.splits import inspect_for_scoring
from rlcore.errors import InputError
from rlcore.evaluation.result import Estimate, Evaluation
from rlcore.policy import Policy
from rlcore.secrets.redaction import redact

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class EvaluationResult:
    """A model's results on its test environment. Without an environment, there is only an `estimate`."""

    model_uri: str
    changes: str | None
    """What has changed in the environment's code or in the data since the model was scored."""
    score: Evaluation | None = None
    """The return and the metrics of each episode."""
    evidence: Evidence | None = None
    """The means and intervals of the model and of its baselines, and its limits."""
    environment: dict[str, Any] | None = None
    """The `id`, `kwargs` and `wrappers` that it played with, without secrets."""
    estimate: Estimate | None = None

    @property
    def return_mean(self) -> float:
        """NaN if there is only an estimate, and that is not reliable."""
        if self.score:
            return self.score.mean
        return self.estimate.return_mean if self.estimate and self.estimate.reliable else float("nan")

    @property
    def metrics(self) -> dict[str, float]:
        return self.evidence.policy.metrics if self.evidence else {}

    @property
    def limits_met(self) -> bool:
        return self.evidence is None or self.evidence.limits_met

    def to_json(self) -> dict[str, Any]:
        found: dict[str, Any] = {"model_uri": self.model_uri, "changes": self.changes}
        if not (self.score and self.evidence):
            return found | {"estimate": self.estimate and asdict(self.estimate)}
        score = self.score
        found |= {"return_mean": score.mean, "return_std": score.std, "return_interval": score.interval}
        found |= {key: getattr(score, key) for key in ("returns", "lengths", "cut_off", "dropped")}
        found |= {"episodes": len(score.distinct_returns), "environment": self.environment}
        return found | self.evidence.to_json()


class _Model(NamedTuple):
    uri: str
    policy: Policy
    trained: Experiment
    fingerprint: Fingerprint | None
    experiment: Experiment
    """With the caller's changes."""


def evaluate(model: str, episodes: int | str | None = None, overrides: Sequence[str] = ()) -> EvaluationResult:
    """Play a model and its baselines on the episodes of its score, or estimate it on the log as that is now."""
    uri, policy, trained, scored_on, experiment = _load(model, overrides, episodes)
    if not experiment.has_environment:
        return _estimate(uri, policy, experiment, scored_on)
    inspection = _inspect(experiment)
    if scored_on and (len(trained.environments) > 1 or trained.dataset):  # Other files do not affect the score.
        used = {Path(name).name for name in inspection.fingerprint.parts}
        scored_on = replace(
            scored_on, parts={name: x for name, x in scored_on.parts.items() if Path(name).name in used}
        )
    changes = inspection.fingerprint.changes_since(scored_on) if scored_on and trained.has_environment else None
    if changes:
        logger.warning("The environment is not what it was when this model was scored: %s.", changes)
    score = Episodes.of_score(experiment).play(policy, inspection)
    rivals = play_rivals(score, experiment, inspection, Episodes.of_score(experiment))
    for name, source in experiment.baselines.items():
        if source != trained.baselines.get(name) and isinstance(problem := rivals[name].result, str):
            raise InputError(f"baselines.{name} cannot play: {problem}")
    used_settings = inspection.factory.settings.model_dump(mode="json", include={"id", "kwargs", "wrappers"})
    return EvaluationResult(
        uri, changes, score, evidence_of(score, rivals, experiment, inspection), redact(used_settings)
    )


def _estimate(uri: str, policy: Policy, experiment: Experiment, before: Fingerprint | None) -> EvaluationResult:
    from rlcore.datasets import load_dataset
    from rlcore.evaluation.estimate import estimate_policy

    assert experiment.dataset is not None
    dataset = load_dataset(experiment.dataset)
    estimate = estimate_policy(policy, dataset, dataset.split(experiment.dataset)[1])
    return EvaluationResult(uri, dataset.fingerprint.changes_since(before) if before else None, estimate=estimate)


class Replay(NamedTuple):
    model_uri: str
    episode: int
    returns: dict[str, float]
    """Of the `policy`, and of each rival that could play."""
    page: str


def replay(model: str, episode: int | None = None, overrides: Sequence[str] = ()) -> Replay:
    """The page of one episode of a model's score, by default of its worst.

    The episodes before it are played too, as an environment or a controller may carry something over from them.
    """
    uri, policy, _, _, experiment = _load(model, overrides)
    if not experiment.has_environment:
        raise InputError(f"{uri} has learned from a log. To replay it, name a simulator with --set environment.id=ID")
    inspection, episodes = _inspect(experiment), Episodes.of_score(experiment)
    if episode is not None and not 0 <= episode < episodes.count:
        raise InputError(
            f"--episode: the score has the episodes 0 to {episodes.count - 1}. For more, --set evaluation.episodes=N"
        )
    if episode is None:
        score = replace(episodes, recorded=range(episodes.count)).play(policy, inspection)
        episode, which = episodes_to_show(score)["worst"], f"The worst of {len(score.distinct_returns)} episodes"
        episodes = replace(episodes, count=episode + 1, recorded=[episode])
    else:
        episodes = replace(episodes, count=episode + 1, recorded=[episode])
        score, which = episodes.play(policy, inspection), "One episode"
    version, champion = parse_version(uri), None
    if version and (other := champion_of(open_store(), version.name)) and other != version:
        champion = other, play_version(other, partial(episodes.play, inspection=inspection))
    rivals = play_rivals(score, experiment, inspection, episodes, champion, with_references=False)
    split = "training" if score.split == "train" else score.split
    about = f"{which} on the {split} environment, {environment_label(inspection.factory.settings)}."
    page = render_episode(
        f"{version.name}, version {version.number}" if version else uri, episode, score, rivals, about
    )
    returns = {name: x.result.returns[episode] for name, x in rivals.items() if isinstance(x.result, Evaluation)}
    return Replay(uri, episode, returns | {"policy": score.returns[episode]}, page)


def _inspect(experiment: Experiment) -> Inspection:
    inspection = inspect_for_scoring(experiment)
    for note in inspection.notes:
        logger.warning(note)
    return inspection


def _load(model: str, assignments: Sequence[str], episodes: int | str | None = None) -> _Model:
    uri = resolve_model(open_store(), model)
    with tempfile.TemporaryDirectory() as folder:
        files = download_model(uri, Path(folder))
        policy, trained, fingerprint = Policy.load(files.policy), files.experiment(), files.fingerprint()
    overrides = [{"evaluation": {"episodes": episodes}}] * (episodes is not None)
    experiment = _changed(trained, [*overrides, *parse_overrides(with_absolute_files(trained, assignments))])
    return _Model(uri, policy.sampling(experiment.evaluation.sample), trained, fingerprint, experiment)


def _changed(trained: Experiment, overrides: list[dict[str, Any]]) -> Experiment:
    # A training seed seeds the episodes here, as nothing is trained.
    seeds = [{"evaluation": x["training"]} for x in overrides if list(x.get("training") or ()) == ["seed"]]
    experiment = with_overrides(trained, [*seeds, *overrides])
    used: Any = dict.fromkeys(("environment", "evaluation", "metrics", "baselines"), True) | {"training": {"seed"}}
    used |= {"dataset": {"path", "decimal", "day_first"}}
    if experiment.model_dump(exclude=used) != trained.model_dump(exclude=used):
        raise InputError(
            "--set: only environment.*, evaluation.*, metrics.*, baselines.*, dataset.path and training.seed apply here"
        )
    split = trained.scoring_split
    is_overridden = experiment.environment_for(split) == trained.environment_for(split)
    if experiment.environment != trained.environment and is_overridden:
        raise InputError(f"--set: the score is on evaluation.{split}, which overrides that. Set it there instead")
    return experiment

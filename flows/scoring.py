"""Plays a policy and its baselines outside of training: for the score, `evaluate`, the gate and the monitor."""

import math
from collections.abc import Callable, Collection, Mapping
from contextlib import closing, nullcontext
from dataclasses import dataclass
from typing import Self

from flows.analysis.evidence import Evidence, Played, weigh
from flows.analysis.replay import episodes_to_show, render_episode
from flows.experiment import Experiment
from flows.experiment.groups import environment_label
from flows.tracking.model import fetch_policy
from flows.tracking.registry import Version, resolve_model
from flows.tracking.store import open_store
from rlcore import seeds
from rlcore.config import EvaluationSettings
from rlcore.envs import Inspection
from rlcore.errors import InputError, RlcoreError
from rlcore.evaluation.baselines import Baseline, play_references
from rlcore.evaluation.episodes import Evaluator
from rlcore.evaluation.result import Evaluation
from rlcore.secrets.redaction import redact_text


@dataclass(frozen=True)
class Episodes:
    """A set of episodes that is the same for all who play it."""

    settings: EvaluationSettings
    stream: seeds.Stream
    count: int
    recorded: Collection[int] = ()
    """The numbers of those whose steps are kept."""

    @classmethod
    def of_score(cls, experiment: Experiment) -> Self:
        """Those on which every run of this experiment gets its score."""
        return cls(experiment.evaluation, seeds.Stream.SCORED_EPISODES, experiment.evaluation.episodes)

    @classmethod
    def fresh(cls, experiment: Experiment, count: int, key: int | str) -> Self:
        """Episodes that no run has trained or been scored on. Each `key` gives others."""
        seed = seeds.key(experiment.evaluation.seed, seeds.Stream.GATE_EPISODES, key)
        return cls(experiment.evaluation.model_copy(update={"seed": seed}), seeds.Stream.GATE_EPISODES, count)

    def play(self, policy: Baseline, inspection: Inspection) -> Evaluation:
        with closing(Evaluator(inspection, self.settings)) as evaluator:
            return self.play_on(evaluator, policy)

    def play_on(self, evaluator: Evaluator, policy: Baseline) -> Evaluation:
        return evaluator.play(policy, self.stream, self.count, record=self.recorded)


def load_baseline(experiment: Experiment, name: str) -> tuple[str, Baseline]:
    """What the baseline is, with an alias pinned to its version, and the baseline."""
    if (source := experiment.baselines[name]) in experiment.baseline_code:
        return source, source
    try:
        return (uri := resolve_model(open_store(), source)), fetch_policy(uri)
    except InputError as error:
        raise InputError(f"baselines.{name} is no file.py:function or module:function, and {error}") from None


def play_version(version: Version, play: Callable[[Baseline], Evaluation]) -> Evaluation | str:
    """The version's returns, or the reason why it cannot play."""
    try:
        score = play(fetch_policy(version.uri))
        return score if math.isfinite(score.std) else "its returns are not finite"
    except RlcoreError as error:
        return redact_text(str(error))[:500]


def play_rivals(
    score: Evaluation,
    experiment: Experiment,
    inspection: Inspection,
    episodes: Episodes,
    champion: tuple[Version, Evaluation | str] | None = None,
    built: Evaluator | None = None,
    with_references: bool = True,
) -> dict[str, Played]:
    """Let the baselines play the `episodes` of a policy's `score`. The `champion` has played them already.

    `built` is an evaluator of that environment, whose copies then need not be built again.
    """
    played: dict[str, Played] = {}
    with nullcontext(built) if built else closing(Evaluator(inspection, episodes.settings)) as evaluator:
        for name, description in experiment.baselines.items():
            try:
                description, baseline = load_baseline(experiment, name)
                result: Evaluation | str = episodes.play_on(evaluator, baseline)
            except RlcoreError as error:
                result = redact_text(str(error))[:500]
            played[name] = Played("baseline", description, result)
        # The caller's own instance may drive real equipment, which must not get random actions unasked.
        has_references = with_references and not inspection.factory.is_instance
        references = play_references(evaluator, episodes.stream, score) if has_references else {}
    for name, reference in references.items():
        played[f"{name} actions" if name in played else name] = Played("reference", *reference)
    if champion:
        played["the champion"] = Played("champion", f"version {champion[0].number}", champion[1])
    return played


def evidence_of(
    score: Evaluation,
    rivals: Mapping[str, Played],
    experiment: Experiment,
    inspection: Inspection,
    confidence: float = 0.95,
) -> Evidence:
    label, files = environment_label(inspection.factory.settings), inspection.fingerprint.data_files
    return weigh(score, rivals, experiment.metrics, confidence, label, files)


def episode_pages(name: str, score: Evaluation, rivals: Mapping[str, Played]) -> dict[str, str]:
    """The pages of the worst and the median episode of a score that was recorded, by their paths in a run."""
    count, environment = len(score.distinct_returns), "training" if score.split == "train" else score.split
    return {
        f"episodes/{kind}.html": render_episode(
            name, number, score, rivals, f"The {kind} of {count} episodes on the {environment} environment."
        )
        for kind, number in episodes_to_show(score).items()
    }

"""Changes a model's champion in the registry: by the gate of `flows.analysis.gate`, as its first, or by rollback."""

import logging
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from functools import cache, partial
from typing import Any

from flows.analysis.gate import GateResult, gate
from flows.analysis.statistics import Sample
from flows.experiment import Experiment
from flows.experiment.groups import environment_digest
from flows.scoring import score_on_new_episodes
from flows.tracking import decisions
from flows.tracking.decisions import Baseline, Decision, Verdict
from flows.tracking.fresh import problem_in_fresh_process
from flows.tracking.model import fetch
from flows.tracking.registry import Version, champion_of, model_name, recorded_score, version_numbers
from flows.tracking.store import Store
from rlcore.envs import Inspection
from rlcore.errors import InputError, RlcoreError
from rlcore.evaluation.episodes import Evaluation
from rlcore.secrets.redaction import redact_text
from rlcore.training.settings import inspect_run

logger = logging.getLogger(__name__)


def challenge(
    store: Store, challenger: Version, experiment: Experiment, force: bool = False, **origin: Any
) -> Decision:
    """Put a version through the gate on the experiment's environment, and make it champion if it passes.

    `origin` holds the fields of the `Decision` that say what asked for it.
    """
    name, unfit = challenger.name, _unfit(store, challenger)
    with decisions.locked(store, name):
        while True:
            champion, number = champion_of(store, name), len(decisions.history(store, name)) + 1
            if champion == challenger:
                raise InputError(f"{challenger.uri} is the champion already")
            decision = replace(_decide(champion, challenger, experiment, number, unfit, force), **origin)
            # The lock holds only in this home. If another machine has decided meanwhile, start again.
            if (champion_of(store, name), len(decisions.history(store, name)) + 1) == (champion, number):
                decisions.enact(store, name, decision)
                return decision


def _decide(
    champion: Version | None, challenger: Version, experiment: Experiment, number: int, unfit: str | None, force: bool
) -> Decision:
    settings, inspect = experiment.promotion, cache(partial(inspect_run, experiment))
    old = _score_or_problem(champion, experiment, number, inspect) if champion else "there is none"
    new = unfit or _score_or_problem(challenger, experiment, number, inspect)
    if isinstance(new, str):
        result = GateResult(False, unfit or f"The challenger cannot play: {new}", settings.episodes)
    elif isinstance(old, str):
        result = GateResult(champion is None, f"The champion cannot be compared with: {old}", settings.episodes)
    else:
        result = gate(new, old, settings, inspect().behavior.draws)
    verdict: Verdict = "promoted" if result.passed else "forced" if force and not unfit else "refused"
    winner, score = (champion, old) if verdict == "refused" else (challenger, new)
    return replace(
        _decision(number, verdict, result.why, champion, challenger),
        champion_return=None if isinstance(old, str) else old.mean,
        challenger_return=None if isinstance(new, str) else new.mean,
        difference_interval=result.difference_interval,
        margin=settings.margin,
        confidence=settings.confidence,
        episodes=result.episodes,
        baseline=_baseline(winner, experiment, score, number) if winner and not isinstance(score, str) else None,
    )


def _score_or_problem(
    version: Version, experiment: Experiment, number: int, inspect: Callable[[], Inspection]
) -> Evaluation | str:
    """The version's returns on the episodes of decision `number`, or the reason why it cannot play them."""
    try:
        policy = fetch(version).policy
        score = score_on_new_episodes(policy, experiment, experiment.promotion.episodes, number, inspect())
        return score if math.isfinite(score.std) else "its returns are not finite"
    except RlcoreError as error:
        return str(error)


def _unfit(store: Store, version: Version) -> str | None:
    """Why the version cannot be champion, even by force. None if it can."""
    if not math.isfinite(recorded_score(store, version).mean):
        return "Its score is not a finite number."
    problem = problem_in_fresh_process(version.uri)
    return problem and f"It does not load and act in a fresh process: {problem}"


def _decision(number: int, verdict: Verdict, why: str, previous: Version | None, challenger: Version) -> Decision:
    before, after = previous.number if previous else None, challenger.number
    time, why = datetime.now(UTC).isoformat(timespec="seconds"), redact_text(why)[:1000]
    return Decision(number, time, verdict, why, before if verdict == "refused" else after, before, after)


def _baseline(champion: Version, experiment: Experiment, score: Evaluation, number: int) -> Baseline:
    return Baseline(champion.number, environment_digest(experiment), Sample.of(score.distinct_returns), number)


def ensure_champion(store: Store, name: str, preferred: Sequence[Version] = ()) -> Version | None:
    """The champion. If the name has never had one, the first fit version of `preferred` becomes it, or else the oldest.

    A version is fit if it has a finite score and can be served.
    """
    name = model_name(name)
    if champion := champion_of(store, name):
        return champion
    with decisions.locked(store, name):
        for version in dict.fromkeys([*preferred, *(Version(name, each) for each in version_numbers(store, name))]):
            past = decisions.history(store, name)
            if champion_of(store, name) or any(decision.promoted and decision.verdict != "first" for decision in past):
                break
            if not any(d.challenger_version == version.number and d.verdict == "refused" for d in past):
                decisions.enact(store, name, _decide_first(store, version, len(past) + 1))
        return champion_of(store, name)


def _decide_first(store: Store, version: Version, number: int) -> Decision:
    if unfit := _unfit(store, version):
        logger.warning("%s does not become champion. %s", version.uri, unfit)
        return _decision(number, "refused", unfit, None, version)
    score, baseline = recorded_score(store, version), None
    if score.count > 1 and math.isfinite(score.std):
        baseline = Baseline(version.number, environment_digest(fetch(version).experiment), score, number)
    decision = _decision(number, "first", "There was no champion, and it can be served.", None, version)
    return replace(decision, challenger_return=score.mean, episodes=score.count, baseline=baseline)


def rollback(store: Store, name: str) -> Decision:
    """Make the previous champion the champion again. Versions that were deleted are skipped."""
    with decisions.locked(store, name):
        champion, past = champion_of(store, name), decisions.history(store, name)
        existing = set(version_numbers(store, name)) - {champion.number if champion else 0}
        earlier = [number for number in decisions.lineage(past, champion) if number in existing]
        if not earlier:
            raise InputError(f"{name} has no earlier champion to go back to")
        restored, number = Version(name, earlier[-1]), len(past) + 1
        if unfit := _unfit(store, restored):
            raise RlcoreError(f"cannot go back to {restored.uri}. {unfit} Choose another with `rlcore promote --force`")
        why = f"Version {restored.number} is champion again."
        decision = replace(_decision(number, "rolled back", why, champion, restored), challenger_version=None)
        decisions.enact(store, name, decision)
        try:  # The baseline is measured last, so that a slow or broken environment cannot hold up the rollback.
            model = fetch(restored)
            score = score_on_new_episodes(model.policy, model.experiment, model.experiment.promotion.episodes, number)
        except Exception as error:
            logger.warning("The monitor's next check sets the baseline, as the champion could not play: %s", error)
            return decision
        decision = replace(decision, baseline=_baseline(restored, model.experiment, score, number))
        decisions.write(store, name, decision)
        return decision

"""Changes a model's champion in the registry: by the gate of `flows.analysis.gate`, as its first, or by rollback."""

import logging
import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from functools import cache, partial
from typing import Any

from flows.analysis.evidence import Evidence
from flows.analysis.gate import GateResult, gate, gate_on_estimate
from flows.analysis.statistics import Sample
from flows.experiment import Experiment, parse_overrides, with_absolute_files, with_overrides
from flows.experiment.groups import environment_digest
from flows.experiment.sections import Event
from flows.experiment.versions import changes_between, experiment_for_gate
from flows.notifications import notify
from flows.scoring import Episodes, evidence_of, play_rivals, play_version
from flows.tracking import decisions
from flows.tracking.decisions import Baseline, Decision, Verdict
from flows.tracking.evidence import page_url, show_verdict, stored_evidence, stored_log_evidence
from flows.tracking.fresh import problem_in_fresh_process
from flows.tracking.model import fetch
from flows.tracking.registry import (
    NO_PROMOTION_TAG,
    Version,
    champion_of,
    has_only_an_estimate,
    model_name,
    recorded_score,
    version_numbers,
    version_of,
    versions,
)
from flows.tracking.store import Store
from rlcore.envs.splits import inspect_for_scoring
from rlcore.errors import InputError, RlcoreError
from rlcore.evaluation.result import Evaluation
from rlcore.secrets.redaction import redact_text

logger = logging.getLogger(__name__)


def promote(store: Store, model: str, force: bool, assignments: Sequence[str], reason: str) -> Decision:
    """`challenge` on a person's request, under the settings of both the version and the champion."""
    version = version_of(store, model)
    champion, found = champion_of(store, version.name) or version, []
    for each in (champion, version):
        with suppress(InputError):  # A damaged champion must be replaceable, and the gate refuses a damaged rival.
            found.append(fetch(each).experiment)
    found = found or [fetch(version).experiment]
    experiment = experiment_for_gate(found[0], found[-1], challenger_is_newer=version.number > champion.number)
    experiment = with_overrides(experiment, parse_overrides(with_absolute_files(experiment, assignments)))
    return challenge(store, version, experiment, force, by_a_person=True, reason=reason[:200])


def challenge(
    store: Store,
    challenger: Version,
    experiment: Experiment,
    force: bool = False,
    by_a_person: bool = False,
    **origin: Any,
) -> Decision:
    """Put a version through the gate on the experiment's test environment, and make it champion if it passes.

    Without an environment its estimate decides, but only if the request was made `by_a_person`.
    `origin` holds the fields of the `Decision` that say what asked for it.
    """
    name, unfit = challenger.name, _unfit(store, challenger)
    with decisions.locked(store, name):
        while True:
            champion, number = champion_of(store, name), len(decisions.history(store, name)) + 1
            if champion == challenger:
                raise InputError(f"{challenger.uri} is the champion already")
            if experiment.has_environment:
                decision, evidence = _decide(champion, challenger, experiment, number, unfit, force)
            else:
                result = _by_estimate(store, challenger, experiment, unfit, by_a_person)
                decision = _decision(number, _verdict(result, force, unfit), result.why, champion, challenger)
                changes = _changes(champion, challenger) if champion else None
                decision, evidence = replace(decision, changes=changes), None
            # The lock holds only in this home. If another machine has decided meanwhile, start again.
            if (champion_of(store, name), len(decisions.history(store, name)) + 1) == (champion, number):
                return _enact(store, challenger, replace(decision, **origin), evidence, experiment)


def _enact(
    store: Store,
    version: Version,
    decision: Decision,
    evidence: Evidence | None = None,
    experiment: Experiment | None = None,
) -> Decision:
    """`version` is the challenger, or the champion that is rolled back."""
    decisions.enact(store, version.name, decision)
    show_verdict(store, version, decision, evidence)
    link, involved = "", filter(None, (decision.previous_version, decision.challenger_version))
    with suppress(Exception):  # The decision holds, and must be told, even if the store has just gone away.
        link = page_url(store, version)
    event: Event = "promoted" if decision.promoted else "refused" if decision.verdict == "refused" else "rolled_back"
    text = f"Version {version.number} of {version.name} {decision.outcome}. {decision.why}"
    notify(version.name, event, text, link, experiment.notify if experiment else None, involved)
    return decision


def _decide(
    champion: Version | None, challenger: Version, experiment: Experiment, number: int, unfit: str | None, force: bool
) -> tuple[Decision, Evidence | None]:
    settings, inspect = experiment.promotion, cache(partial(inspect_for_scoring, experiment))
    episodes, evidence = Episodes.fresh(experiment, settings.episodes, number), None
    play = partial(play_version, play=lambda policy: episodes.play(policy, inspect()))
    old, new = play(champion) if champion else "there is none", unfit or play(challenger)
    if isinstance(new, str):
        result = GateResult(False, unfit or f"The challenger cannot play: {new}")
    else:
        rivals = play_rivals(new, experiment, inspect(), episodes, (champion, old) if champion else None)
        evidence = evidence_of(new, rivals, experiment, inspect(), settings.confidence)
        result = gate(evidence, settings.margin, inspect().behavior.draws)
    verdict = _verdict(result, force, unfit)
    winner, score = (champion, old) if verdict == "refused" else (challenger, new)
    against = evidence and evidence.champion
    decision = replace(
        _decision(number, verdict, result.why, champion, challenger),
        champion_return=None if isinstance(old, str) else old.mean,
        challenger_return=None if isinstance(new, str) else new.mean,
        difference_interval=against.difference_interval if against else None,
        margin=settings.margin,
        confidence=settings.confidence,
        episodes=(against and against.episodes) or (evidence.policy.episodes if evidence else settings.episodes),
        baseline=_baseline(winner, experiment, score, number) if winner and not isinstance(score, str) else None,
        changes=_changes(champion, challenger) if champion else None,
        **(evidence.to_json() if evidence else {}),
    )
    return decision, evidence


def _by_estimate(
    store: Store, version: Version, experiment: Experiment, unfit: str | None, by_a_person: bool
) -> GateResult:
    if unfit or not (log := stored_log_evidence(store, version)):
        return GateResult(False, unfit or "It has neither an estimate from a log nor an environment to play.")
    result = gate_on_estimate(log.estimate, experiment.promotion.margin)
    if by_a_person or not result.passed:
        return result
    why = f"With only an estimate, a person must decide, with `{version.promote_command}`. {result.why}"
    return GateResult(False, why)


def _verdict(result: GateResult, force: bool, unfit: str | None) -> Verdict:
    return "promoted" if result.passed else "forced" if force and not unfit else "refused"


def _changes(champion: Version, challenger: Version) -> str | None:
    with suppress(InputError):  # One of them is damaged.
        old, new = fetch(champion), fetch(challenger)
        return changes_between(old.experiment, new.experiment, old.fingerprint, new.fingerprint)
    return None


def _unfit(store: Store, version: Version) -> str | None:
    """Why the version cannot be champion, even by force. None if it can."""
    if not (math.isfinite(recorded_score(store, version).mean) or has_only_an_estimate(store, version)):
        return "Its score is not a finite number."
    problem = problem_in_fresh_process(version.uri)
    return problem and f"It does not load and act in a fresh process: {problem}"


def _decision(number: int, verdict: Verdict, why: str, previous: Version | None, challenger: Version) -> Decision:
    before, after = previous.number if previous else None, challenger.number
    time, why = datetime.now(UTC).isoformat(timespec="seconds"), redact_text(why)[:1500]
    return Decision(number, time, verdict, why, before if verdict == "refused" else after, before, after)


def _baseline(champion: Version, experiment: Experiment, score: Evaluation, number: int) -> Baseline:
    return Baseline(champion.number, environment_digest(experiment), Sample.of(score.distinct_returns), number)


def ensure_champion(store: Store, experiment: Experiment, candidates: Sequence[Version]) -> Version | None:
    """The champion. A name that has never had one may get one of `candidates`, which are this experiment's, best first.

    With baselines or limits, only the first of them goes through the gate, as each further try would add to the chance
    of a pass by luck. Without, the first version that has a finite score and can be served becomes champion.
    """
    name = model_name(experiment.name)
    if (champion := champion_of(store, name)) or not experiment.has_environment:
        return champion
    with decisions.locked(store, name):
        eligible = {int(each.version) for each in versions(store, name) if NO_PROMOTION_TAG not in each.tags}
        if any(each.number not in eligible for each in candidates):
            return champion_of(store, name)
        others = [Version(name, each) for each in sorted(eligible)]
        others = [each for each in others if each in candidates or not has_only_an_estimate(store, each)]
        for version in candidates[:1] if experiment.needs_gate else dict.fromkeys([*candidates, *others]):
            past = decisions.history(store, name)
            if champion_of(store, name) or any(decision.promoted and decision.verdict != "first" for decision in past):
                break
            if not any(d.challenger_version == version.number and d.verdict == "refused" for d in past):
                _decide_first(store, version, len(past) + 1, experiment)
        return champion_of(store, name)


def _decide_first(store: Store, version: Version, number: int, experiment: Experiment) -> None:
    if unfit := _unfit(store, version):
        logger.warning("%s does not become champion. %s", version.uri, unfit)
        _enact(store, version, _decision(number, "refused", unfit, None, version))
    elif experiment.needs_gate:
        decision, evidence = _decide(None, version, experiment, number, None, force=False)
        _enact(store, version, replace(decision, verdict="first") if decision.promoted else decision, evidence)
    elif not (own := fetch(version).experiment).needs_gate:  # An older version with a gate of its own waits for that.
        score, baseline, evidence = recorded_score(store, version), None, stored_evidence(store, version)
        if score.count > 1 and math.isfinite(score.std):
            baseline = Baseline(version.number, environment_digest(own), score, number)
        decision = _decision(number, "first", "There was no champion, and it can be served.", None, version)
        figures = evidence.to_json() if evidence else {}
        decision = replace(decision, challenger_return=score.mean, episodes=score.count, baseline=baseline, **figures)
        _enact(store, version, decision, evidence)


def rollback(store: Store, name: str, reason: str = "") -> Decision:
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
        decision = replace(decision, reason=reason[:200])
        if champion:
            _enact(store, champion, decision)
        else:  # Its alias was deleted by hand.
            decisions.enact(store, name, decision)
            notify(name, "rolled_back", why, "")
        try:  # The baseline is measured last, so that a slow or broken environment cannot hold up the rollback.
            if not (model := fetch(restored)).experiment.has_environment:
                return decision
            episodes = Episodes.fresh(model.experiment, model.experiment.promotion.episodes, number)
            score = episodes.play(model.policy, inspect_for_scoring(model.experiment))
        except Exception as error:
            logger.warning("The monitor's next check sets the baseline, as the champion could not play: %s", error)
            return decision
        decision = replace(decision, baseline=_baseline(restored, model.experiment, score, number))
        decisions.write(store, name, decision)
        return decision

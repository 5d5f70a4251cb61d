"""Who is champion: the gate that a challenger must pass, a name's first champion, and rollbacks."""

import hashlib
import logging
import math
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import cache, partial
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from mlflow import MlflowException
from pydantic_core import to_json

from flows.experiment import Experiment
from flows.support.home import home_folder
from flows.support.statistics import Sample, paired_interval
from flows.tracking import decisions
from flows.tracking.decisions import Baseline, Decision, Verdict
from flows.tracking.fresh import problem_in_fresh_process
from flows.tracking.model import download_model
from flows.tracking.registry import Version, champion_of, model_name, versions
from flows.tracking.store import Store
from rlcore import seeds
from rlcore.envs import Inspection
from rlcore.errors import InputError, RlcoreError
from rlcore.evaluation.episodes import Evaluation, play_policy
from rlcore.policy import Policy
from rlcore.secrets.redaction import redact, redact_text
from rlcore.training.settings import inspect_run

_HOW_AND_WHERE = {"count", "workers", "worker_timeout", "path", "working_folder", "on_error", "max_error_rate"}

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Model:
    version: Version
    policy: Policy
    experiment: Experiment


def fetch(version: Version) -> Model:
    with tempfile.TemporaryDirectory() as folder:
        files = download_model(version.uri, Path(folder))
        return Model(version, Policy.load(files.policy), files.experiment())


def environment_digest(experiment: Experiment, with_secrets: bool = False) -> str:
    """The same for settings under which a policy earns the same. Those of format version 1 are `with_secrets`."""
    data = experiment.environment.model_dump(exclude=_HOW_AND_WHERE)
    text = to_json(data if with_secrets else redact(data)).decode()
    return hashlib.sha256(f"{text} {experiment.evaluation.max_steps}".encode()).hexdigest()[:16]


def play(
    policy: Policy, experiment: Experiment, episodes: int, occasion: int | str, inspection: Inspection | None = None
) -> Evaluation:
    """Episodes that have trained, chosen and scored nothing. Each `occasion` has its own, whatever the policy."""
    seed = seeds.key(experiment.training.seed, seeds.Stream.JUDGED_EPISODES, occasion)
    inspection = inspection or inspect_run(experiment)
    return play_policy(policy, inspection, experiment.evaluation, seed, seeds.Stream.JUDGED_EPISODES, episodes)


@contextmanager
def _deciding(store: Store, name: str, wait: bool = True) -> Iterator[None]:
    lock = home_folder("locks") / f"decide-{hashlib.sha256(name.encode()).hexdigest()[:16]}.lock"
    with FileLock(lock, blocking=wait):
        decisions.settle(store, name)
        yield


def settle(store: Store, name: str) -> None:
    """Finish the record of a decision whose process has died, unless one is being made now, or we may only read."""
    with suppress(Timeout, MlflowException), _deciding(store, name, wait=False):
        pass


def _decision(
    number: int, verdict: Verdict, why: str, previous: Version | None, challenger: Version | None, **evidence: Any
) -> Decision:
    before, after = (version.number if version else None for version in (previous, challenger))
    now, why = datetime.now(UTC).isoformat(timespec="seconds"), redact_text(why)[:1000]
    return Decision(number, now, verdict, why, before if verdict == "refused" else after, before, after, **evidence)


def _score(store: Store, version: Version) -> float:
    return float(store.client.get_model_version(version.name, str(version.number)).tags.get("return_mean", "nan"))


def _unfit(store: Store, version: Version) -> str | None:
    """What bars a version, even by force."""
    if not math.isfinite(_score(store, version)):
        return "Its score is not a finite number."
    problem = problem_in_fresh_process(version.uri)
    return problem and f"It does not load and act in a fresh process: {problem}"


def challenge(
    store: Store, challenger: Version, experiment: Experiment, force: bool = False, **origin: Any
) -> Decision:
    """Judge a version against whoever is champion now, on the experiment's environment, and act on the verdict."""
    name, unfit = challenger.name, _unfit(store, challenger)
    with _deciding(store, name):
        while True:
            champion, number = champion_of(store, name), len(decisions.history(store, name)) + 1
            if champion == challenger:
                raise InputError(f"{challenger.uri} is the champion already")
            decision = replace(_judge(champion, challenger, experiment, number, unfit, force), **origin)
            if (champion_of(store, name), len(decisions.history(store, name)) + 1) == (champion, number):
                decisions.enact(store, name, decision)  # Otherwise another machine has decided meanwhile.
                return decision


def _try_to_play(
    version: Version | None, experiment: Experiment, number: int, inspect: Callable[[], Inspection]
) -> Evaluation | str:
    try:
        if version is None:
            return "there is none"
        result = play(fetch(version).policy, experiment, experiment.promotion.episodes, number, inspect())
        return result if math.isfinite(result.std) else "its returns are not finite"
    except RlcoreError as error:
        return str(error)


def _judge(
    champion: Version | None, challenger: Version, experiment: Experiment, number: int, unfit: str | None, force: bool
) -> Decision:
    gate, inspect = experiment.promotion, cache(partial(inspect_run, experiment))
    old = _try_to_play(champion, experiment, number, inspect)
    new = unfit or _try_to_play(challenger, experiment, number, inspect)
    evidence: dict[str, Any] = {"margin": gate.margin, "confidence": gate.confidence, "episodes": gate.episodes}
    for key, result in (("champion_return", old), ("challenger_return", new)):
        evidence[key] = None if isinstance(result, str) else result.mean
    wins = False
    if isinstance(new, str):
        why = unfit or f"The challenger cannot play: {new}"
    elif isinstance(old, str):
        wins, why = champion is None, f"The champion cannot be compared with: {old}"
    elif (count := _distinct_pairs(new, old)) == 1:
        evidence["episodes"] = 1
        wins, why = _on_one_episode(new.mean, old.mean, gate.margin, inspect().behavior.draws)
    else:
        interval = paired_interval(new.returns[:count], old.returns[:count], gate.confidence)
        evidence |= {"difference_interval": interval, "episodes": count}
        low, high = interval
        wins = low > gate.margin
        why = (
            f"The challenger earns {new.mean:.6g} and the champion {old.mean:.6g} on the same {count} "
            f"episodes. The difference's {gate.confidence * 100:g}% interval, {low:.4g} to {high:.4g}, "
            f"{'lies' if wins else 'does not lie'} above the margin of {gate.margin:g}."
        )
    verdict: Verdict = "promoted" if wins else "forced" if force and not unfit else "refused"
    holder, result = (champion, old) if verdict == "refused" else (challenger, new)
    if holder and not isinstance(result, str):
        evidence["baseline"] = Baseline(
            holder.number, environment_digest(experiment), Sample.of(result.distinct_returns), number
        )
    return _decision(number, verdict, why, champion, challenger, **evidence)


def _distinct_pairs(new: Evaluation, old: Evaluation) -> int:
    """Where the environment has one episode, a policy that samples its actions still earns something else each time."""
    fewer, more = sorted(len(each.distinct_returns) for each in (new, old))
    return fewer if fewer > 1 else more


def _on_one_episode(new: float, old: float, margin: float, draws: bool) -> tuple[bool, str]:
    """Whether the challenger wins on an environment that always plays the same episode, and why.

    Without chance in it, that episode is all there is to know. With a fixed seed, it is one draw, and proves nothing.
    """
    returns = (
        f"The challenger earns {new:.6g} and the champion {old:.6g} on the only episode that the environment plays."
    )
    if draws:
        return False, f"{returns} It draws random numbers under a fixed seed, so the difference may be luck."
    wins = new - old > margin
    return wins, f"{returns} The difference {'lies' if wins else 'does not lie'} above the margin of {margin:g}."


def ensure_champion(store: Store, name: str, preferred: Sequence[Version] = ()) -> Version | None:
    """The champion. A name that has never had one gets a version that has a finite score and can be served.

    That is the first such of `preferred`, or else the oldest.
    """
    name = model_name(name)
    if champion := champion_of(store, name):
        return champion
    with _deciding(store, name):
        places = {version.number: place - len(preferred) for place, version in enumerate(preferred)}
        for stored in sorted(versions(store, name), key=lambda each: places.get(int(each.version), int(each.version))):
            past, version = decisions.history(store, name), Version(name, int(stored.version))
            if champion_of(store, name) or any(decision.promoted and decision.verdict != "first" for decision in past):
                break
            if not any(d.challenger_version == version.number and d.verdict == "refused" for d in past):
                decisions.enact(store, name, _first(store, version, stored.tags, len(past) + 1))
        return champion_of(store, name)


def _first(store: Store, version: Version, tags: dict[str, str], number: int) -> Decision:
    if unfit := _unfit(store, version):
        logger.warning("%s does not become champion. %s", version.uri, unfit)
        return _decision(number, "refused", unfit, None, version)
    sample = Sample(float(tags["return_mean"]), float(tags.get("return_std", "nan")), int(tags.get("episodes", 0)))
    evidence: dict[str, Any] = {"challenger_return": sample.mean, "episodes": sample.count}
    if sample.count > 1 and math.isfinite(sample.std):
        evidence["baseline"] = Baseline(version.number, environment_digest(fetch(version).experiment), sample, number)
    return _decision(number, "first", "There was no champion, and it can be served.", None, version, **evidence)


def rollback(store: Store, name: str) -> Decision:
    """Give the alias back to the champion before this one. Versions that were deleted are passed over."""
    with _deciding(store, name):
        champion, past = champion_of(store, name), decisions.history(store, name)
        existing = {int(stored.version) for stored in versions(store, name)} - {champion.number if champion else 0}
        earlier = [number for number in decisions.lineage(past, champion) if number in existing]
        if not earlier:
            raise InputError(f"{name} has no earlier champion to go back to")
        restored = Version(name, earlier[-1])
        if unfit := _unfit(store, restored):
            raise RlcoreError(f"cannot go back to {restored.uri}. {unfit} Choose another with `rlcore promote --force`")
        decision = _decision(
            len(past) + 1, "rolled back", f"Version {restored.number} is champion again.", champion, restored
        )
        decision = replace(decision, challenger_version=None)
        decisions.enact(store, name, decision)
        return _with_baseline(store, restored, decision)


def _with_baseline(store: Store, champion: Version, decision: Decision) -> Decision:
    """A rollback must not wait for the environment, or fail with it. So its baseline is measured afterwards."""
    try:
        model = fetch(champion)
        result = play(model.policy, model.experiment, model.experiment.promotion.episodes, decision.number)
    except Exception as error:
        logger.warning("The monitor's next look sets the baseline, as the champion could not play now: %s", error)
        return decision
    baseline = Baseline(
        champion.number, environment_digest(model.experiment), Sample.of(result.distinct_returns), decision.number
    )
    decision = replace(decision, baseline=baseline)
    decisions.write(store, champion.name, decision)
    return decision

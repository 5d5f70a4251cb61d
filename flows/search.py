"""Runs a search's trials, and then its best few again on fresh seeds."""

import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any

from pydantic import TypeAdapter

from flows.analysis.space import Space, trial_count, with_params
from flows.analysis.trials import STARTUP_TRIALS, Trial, finalists, halfway_threshold, propose, should_prune
from flows.events import GroupProgress, announce
from flows.executors.base import Outcome, RunRequest
from flows.executors.dispatcher import Dispatcher
from flows.executors.seeds import with_seed
from flows.experiment import Experiment
from flows.experiment.groups import text
from flows.support.wording import number
from flows.tracking import searches
from flows.tracking.labels import TRIAL_TAG
from flows.tracking.runs import TrackedRun
from rlcore.errors import InputError, TrainingError

UNTUNED = "untuned"


@dataclass(frozen=True)
class Finalist:
    """A trial's settings, and their scores on fresh seeds."""

    name: str
    trial: int | None
    """None for the experiment as it was given."""
    params: dict[str, Any]
    returns: tuple[float, ...] = ()
    run_ids: tuple[str, ...] = ()
    failed: int = 0


class Search:
    """A search in progress. `experiment` holds the base settings, and the name under which the runs are logged."""

    def __init__(self, experiment: Experiment, space: Space, run: TrackedRun, dispatcher: Dispatcher) -> None:
        self._experiment, self._space, self._run, self._dispatcher = experiment, space, run, dispatcher
        self._settings, self._wanted = experiment.tuning, trial_count(experiment, space)
        self.trials = TypeAdapter(list[Trial]).validate_python(searches.read_trials(run))
        self._waiting = [trial for trial in self.trials if trial.state == "running"]
        self._submitted: dict[str, int] = {}
        self._refusals = 0

    def run_trials(self) -> None:
        """Run until all trials have ended, or the flow is asked to stop. A trial runs its seeds one after another."""
        ended = len(self.trials) - len(self._waiting)
        verb = f"Going on after {ended} of" if self.trials else "Trying"
        self._announce(f"{verb} {self._wanted} settings of {', '.join(self._space)}; search {self._run.id}")
        self._submit_while_room()
        for request, outcome in self._dispatcher.outcomes():
            trial = self.trials[self._submitted.pop(request.key)]
            if outcome.status != "stopped":
                self._record(self._updated(trial, outcome))
            self._submit_while_room()

    def _submit_while_room(self) -> None:
        while self._dispatcher.has_room and (self._waiting or len(self.trials) < self._wanted):
            if not self._waiting:
                params = propose(self._space, self._settings.sampler, self._experiment.training.seed, self.trials)
                self._record(Trial(len(self.trials), params))
            trial = self._waiting.pop(0)
            try:
                request = self._request(f"trial {trial.number}", trial.params, len(trial.scores))
            except InputError as error:  # Each value is valid alone, but this combination is not.
                self._record(self._updated(trial, Outcome("refused", error=str(error).removeprefix("--set: "))))
                continue
            prune_below = halfway_threshold(self.trials) if self._settings.prune and not trial.scores else None
            self._submitted[request.key] = trial.number
            self._dispatcher.submit(replace(request, prune_below=prune_below))

    def _request(self, name: str, params: Mapping[str, Any], index: int) -> RunRequest:
        seed = self._experiment.training.seed + index
        experiment = with_seed(with_params(self._experiment, params), seed)
        tags = {"search": self._run.id, TRIAL_TAG: name}
        return RunRequest(f"{self._run.id}/{name}/{seed}", f"{name}, seed {seed}", experiment, tags, is_trial=True)

    def _updated(self, trial: Trial, outcome: Outcome) -> Trial:
        self._refusals += outcome.status == "refused"
        trial = trial if trial.scores else replace(trial, halfway=outcome.halfway)
        if outcome.status == "pruned":
            return replace(trial, state="pruned")
        if outcome.score is None or not math.isfinite(outcome.score):
            return replace(trial, state="failed", halfway=None, error=outcome.error or "Its score is not finite.")
        trial = replace(trial, scores=(*trial.scores, outcome.score))
        if len(trial.scores) == self._settings.seeds:
            return replace(trial, state="complete")
        is_poor = self._settings.prune and should_prune(self._space, self.trials, trial)
        return replace(trial, state="pruned") if is_poor else trial

    def _record(self, trial: Trial) -> None:
        self.trials[trial.number : trial.number + 1] = [trial]
        searches.write_trial(self._run, asdict(trial))
        if trial.state == "running":
            self._waiting.append(trial)
            return
        ended = [each for each in self.trials if each.state != "running"]
        value = trial.halfway if trial.score is None else trial.score
        settings = " ".join(f"{key.removeprefix('agent.')}={text(each)}" for key, each in trial.params.items())
        self._announce(
            f"trial {trial.number} {trial.state}: {trial.error if value is None else number(value)}  {settings}"
        )
        if best := finalists(self.trials, 1):
            self._run.log_metrics({"search/best_return": best[0].score or 0}, len(ended))
        if len(ended) >= min(2 * STARTUP_TRIALS, self._wanted) and all(each.state == "failed" for each in ended):
            kind = InputError if self._refusals == len(ended) else TrainingError
            raise kind(f"all {len(ended)} trials so far have failed, the latest with: {trial.error}")

    def _announce(self, line: str) -> None:
        announce(GroupProgress(sum(trial.state != "running" for trial in self.trials), self._wanted, "trials", line))

    def run_finalists(self) -> list[Finalist]:
        """Rerun the best trials on fresh seeds, as their scores are partly luck. The untuned settings come last."""
        best = finalists(self.trials, self._settings.finalists)
        entries = [Finalist(f"trial {each.number}", each.number, each.params) for each in best]
        entries.append(Finalist(UNTUNED, None, {}))
        fresh = range(self._settings.seeds, self._settings.seeds + self._settings.final_seeds)
        requests = {each.name: [self._request(each.name, each.params, index) for index in fresh] for each in entries}
        total = len(entries) * len(fresh)
        announce(GroupProgress(0, total, "runs", f"Running {', '.join(requests)} on {len(fresh)} fresh seeds"))
        for request in (request for own in requests.values() for request in own):
            self._dispatcher.submit(request)
        outcomes = {}
        for request, outcome in self._dispatcher.outcomes():
            outcomes[request.key] = outcome
            announce(GroupProgress(len(outcomes), total, "runs"))
        return [_with_runs(entry, [outcomes[request.key] for request in requests[entry.name]]) for entry in entries]


def _with_runs(entry: Finalist, outcomes: list[Outcome]) -> Finalist:
    scored = {each.run_id: each.score for each in outcomes if each.run_id and each.score is not None}
    finite = {run_id: score for run_id, score in scored.items() if math.isfinite(score)}
    return replace(entry, returns=tuple(finite.values()), run_ids=tuple(finite), failed=len(outcomes) - len(finite))

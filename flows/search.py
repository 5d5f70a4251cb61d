"""Runs a search's trials, and then its best few again on fresh seeds."""

import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any

from pydantic import TypeAdapter

from flows.analysis.space import Space, objective, trial_count, with_params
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
from rlcore import seeds
from rlcore.config import changed
from rlcore.errors import InputError, TrainingError
from rlcore.evaluation.result import broken_limits, mean_of

UNTUNED = "untuned"


@dataclass(frozen=True)
class Finalist:
    """A trial's settings, and their scores on fresh seeds."""

    name: str
    trial: int | None
    """None for the experiment as it was given."""
    params: dict[str, Any]
    returns: tuple[float, ...] = ()
    """Or the values of `tuning.metric`."""
    run_ids: tuple[str, ...] = ()
    failed: int = 0
    broken_limits: tuple[str, ...] = ()


class Search:
    """A search in progress. `experiment` holds the base settings, and the name under which the runs are logged."""

    def __init__(self, experiment: Experiment, space: Space, run: TrackedRun, dispatcher: Dispatcher) -> None:
        self._experiment, self._space, self._run, self._dispatcher = experiment, space, run, dispatcher
        self._settings, self._wanted = experiment.tuning, trial_count(experiment, space)
        self.trials = TypeAdapter(list[Trial]).validate_python(searches.read_trials(run))
        self._waiting = [trial for trial in self.trials if trial.state == "running"]
        self._submitted: dict[str, int] = {}
        self._refusals, self._sign = 0, objective(experiment).sign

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
        # All trials share their episodes. The finalists get others, and neither are those of a later run's score.
        stage = "trials" if index < self._settings.seeds else "finalists"
        episodes = {"seed": seeds.key(self._experiment.evaluation.seed, seeds.Stream.SEARCH, stage)}
        experiment = with_seed(changed(with_params(self._experiment, params), evaluation=episodes), seed)
        tags = {"search": self._run.id, TRIAL_TAG: name}
        return RunRequest(f"{self._run.id}/{name}/{seed}", f"{name}, seed {seed}", experiment, tags, is_trial=True)

    def _updated(self, trial: Trial, outcome: Outcome) -> Trial:
        self._refusals += outcome.status == "refused"
        trial = trial if trial.scores else replace(trial, halfway=outcome.halfway)
        if outcome.status == "pruned":
            return replace(trial, state="pruned")
        if outcome.score is None or not math.isfinite(outcome.score):
            return replace(trial, state="failed", halfway=None, error=outcome.error or "Its score is not finite.")
        weight, before = 1 / (len(trial.scores) + 1), outcome.metrics | trial.metrics
        means = {name: before[name] + weight * (value - before[name]) for name, value in outcome.metrics.items()}
        trial = replace(trial, scores=(*trial.scores, outcome.score), metrics=means)
        if broken := broken_limits(means, self._experiment.metrics):
            trial = replace(
                trial, halfway=None
            )  # What it earns by that must not prune the trials that keep the limits.
        if len(trial.scores) == self._settings.seeds:
            return replace(trial, state="infeasible", error=broken[0]) if broken else replace(trial, state="complete")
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
        result = trial.error if value is None or trial.error else number(self._sign * value)
        self._announce(f"trial {trial.number} {trial.state}: {result}  {settings}")
        if best := finalists(self.trials, 1):
            key = "search/best_metric" if self._settings.metric else "search/best_return"
            self._run.log_metrics({key: self._sign * (best[0].score or 0)}, len(ended))
        if len(ended) >= min(2 * STARTUP_TRIALS, self._wanted) and all(each.state == "failed" for each in ended):
            kind = InputError if self._refusals == len(ended) else TrainingError
            raise kind(f"all {len(ended)} trials so far have failed, the latest with: {trial.error}")

    def _announce(self, line: str) -> None:
        announce(GroupProgress(sum(trial.state != "running" for trial in self.trials), self._wanted, "trials", line))

    def run_finalists(self) -> list[Finalist]:
        """Rerun the best trials on fresh seeds, as their scores are partly luck. The untuned settings come last."""
        best = finalists(self.trials, self._settings.finalists)
        infeasible = [trial for trial in self.trials if trial.state == "infeasible"]
        if infeasible and not best:
            raise TrainingError(f"no trial has kept the limits. In the latest one, {infeasible[-1].error}")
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
        return [self._with_runs(entry, [outcomes[each.key] for each in requests[entry.name]]) for entry in entries]

    def _with_runs(self, entry: Finalist, outcomes: list[Outcome]) -> Finalist:
        scored = [each for each in outcomes if each.run_id and each.score is not None and math.isfinite(each.score)]
        means = {name: mean_of([each.metrics[name] for each in scored]) for name in scored[0].metrics} if scored else {}
        return replace(
            entry,
            returns=tuple(self._sign * (each.score or 0) for each in scored),
            run_ids=tuple(str(each.run_id) for each in scored),
            failed=len(outcomes) - len(scored),
            broken_limits=tuple(broken_limits(means, self._experiment.metrics)) if scored else (),
        )

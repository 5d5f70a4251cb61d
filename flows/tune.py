"""The flow that searches for better settings, and delivers them as an experiment file."""

import json
import logging
import statistics
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from prefect import State, flow
from prefect.runtime import flow_run
from prefect.states import Completed

from flows.analysis.space import Space, for_trials, objective, space_of, with_params
from flows.analysis.trials import Trial
from flows.executors.dispatcher import dispatching
from flows.executors.seeds import prepare_for_runs
from flows.experiment import Experiment
from flows.experiment.groups import digest, group_of
from flows.experiment.sections import ResourceSettings, TuningSettings
from flows.experiment.shortening import short_file
from flows.hooks import HOOKS
from flows.parameters import ExperimentParameter, flow_run_name, resolve_experiment, storing_no_secrets
from flows.search import Finalist, Search
from flows.support.interrupts import stop_on_signals
from flows.support.wording import number
from flows.tasks.base import Scope
from flows.tasks.environment import runs_of_this_flow_run
from flows.tasks.links import link_to_mlflow
from flows.tasks.rounds import stopped
from flows.tracking import searches
from flows.tracking.labels import link_to_prefect
from flows.tracking.names import require_own_name
from flows.tracking.runs import TrackedRun
from flows.tracking.store import open_store
from rlcore.errors import TrainingError
from rlcore.training.auto import why_chosen

RESULT_FILE = "tuned.yaml"


@dataclass(frozen=True)
class TuningResult:
    name: str
    search_id: str
    """The search's own MLflow run."""
    best_trial: int
    params: dict[str, Any]
    return_mean: float
    """The best trial's mean score on the fresh seeds."""
    untuned_return: float | None
    improved: bool
    """Whether the evidence shows that it beats the experiment as it was given."""
    why: str
    finalists: list[Finalist]
    trials: list[Trial]
    metric: str | None
    """If it is set, all scores here are this metric's values, and not returns."""
    experiment: Experiment
    """With the best trial's settings."""
    view_url: str
    ui_command: str | None

    def file_in(self, folder: Path) -> str:
        """The text of the experiment's file in that folder."""
        return (
            f"# Trial {self.best_trial} of search {self.search_id}. {self.why}\n{short_file(self.experiment, folder)}"
        )


@storing_no_secrets
@flow(name="tune", flow_run_name=flow_run_name, persist_result=False, **HOOKS)
def tune(experiment: ExperimentParameter, overrides: list[str] | None = None, restart: bool = False) -> Any:
    """Search the experiment's tuning.space, and confirm the best on fresh seeds. An unfinished search continues.

    Args:
        experiment: An environment such as CartPole-v1, the full path of an experiment file, or that file's sections.
        overrides: KEY=VALUE changes to it, such as tuning.trials=50.
        restart: Begin a new search, even if the settings and the environment are unchanged.
    """
    return _tune(resolve_experiment(experiment, overrides), restart)


def _tune(experiment: Experiment, restart: bool) -> State[Any]:
    require_own_name(store := open_store(), experiment)
    template, fingerprint, why = prepare_for_runs(for_trials(experiment), experiment.tuning.space)
    experiment = experiment.model_copy(update={"agent": template.agent})
    space = space_of(experiment)
    if why:
        logging.getLogger("rlcore").warning(why_chosen(template.agent.type, why))
    # Trials are logged under a name of their own, apart from the experiment's real runs.
    template = template.model_copy(update={"name": f"{experiment.name[:190]} tuning"})
    key, is_new = _search_key(template, space), restart and not runs_of_this_flow_run(store)
    with (
        stop_on_signals() as stop,
        Scope(stop) as scope,
        dispatching(template, scope) as dispatcher,
        searches.open_search(store, template, key, fingerprint, is_new, scope.tags) as run,
    ):
        link_to_prefect(store, run.id)
        link_to_mlflow("The search's runs in MLflow", store.runs_url(run.experiment_id, flow_run.id))
        search = Search(template, space, run, dispatcher)
        search.run_trials()
        finalists = [] if stop.is_set() else search.run_finalists()
        if stop.is_set():
            run.end("KILLED")
            return stopped("The same command goes on with the search.")
        result = _choose_best(experiment, run, search.trials, finalists)
        run.end("FINISHED")
    return Completed(name="Tuned", message=f"Trial {result.best_trial} is best. {result.why}", data=result)


def _search_key(experiment: Experiment, space: Space) -> str:
    """Identifies a search that can be continued. The number of trials and finalists, and the machines, may change."""
    method = experiment.tuning.model_dump(include={"sampler", "seeds", "prune"})
    method |= objective(experiment)._asdict() if experiment.tuning.metric else {}
    dimensions = {key: dimension.model_dump(mode="json") for key, dimension in space.items()}
    return digest([group_of(experiment).digest, experiment.training.seed, method, dimensions])


def _choose_best(
    experiment: Experiment, run: TrackedRun, trials: list[Trial], finalists: list[Finalist]
) -> TuningResult:
    from flows.analysis.scores import verdict

    *tuned, untuned = finalists
    if not (scored := [each for each in tuned if each.returns]):
        raise TrainingError("no trial has a score on the fresh seeds; its runs in MLflow have the errors")
    if not (feasible := [each for each in scored if not each.broken_limits]):
        raise TrainingError(
            f"on fresh seeds, no finalist has kept the limits. For the best, {scored[0].broken_limits[0]}"
        )
    aim = objective(experiment)
    best = max(feasible, key=lambda each: (-each.failed, aim.sign * statistics.fmean(each.returns)))
    mean, before = (statistics.fmean(each.returns) if each.returns else None for each in (best, untuned))
    assert mean is not None and best.trial is not None
    scores = {each.name: [aim.sign * value for value in each.returns] for each in (best, untuned) if each.returns}
    winner = verdict(scores, {each.name: each.failed for each in finalists}, chosen_from=len(finalists)).winner
    why = f"Its {aim.metric} is" if aim.metric else "It earns"
    why += f" {number(mean)} on {len(best.returns)} fresh seeds, "
    if before is None:
        why += "where the untuned settings failed."
    elif untuned.broken_limits:
        winner, why = best.name, f"{why}and it keeps the limits. Untuned, {untuned.broken_limits[0]}."
    else:
        side = "above" if mean > before else "below"
        why += f"{f'clearly {side}' if winner else 'not detectably apart from'} the untuned {number(before)}."
    plain = {"tuning": TuningSettings(), "resources": ResourceSettings()}
    trials = [
        replace(each, scores=tuple(aim.sign * x for x in each.scores), halfway=each.halfway and aim.sign * each.halfway)
        for each in trials
    ]
    record = {"trials": [*map(asdict, trials)], "finalists": [*map(asdict, finalists)]}
    run.log_text("trials.json", json.dumps(record, indent=1))
    run.set_tag("best_trial", best.trial)
    result = TuningResult(
        name=experiment.name,
        search_id=run.id,
        best_trial=best.trial,
        params=best.params,
        return_mean=mean,
        untuned_return=before,
        improved=winner == best.name,
        why=why,
        finalists=finalists,
        trials=trials,
        metric=aim.metric,
        experiment=with_params(experiment, best.params).model_copy(update=plain),
        view_url=run.store.view_url(run.experiment_id),
        ui_command=run.store.ui_command(),
    )
    run.log_text(RESULT_FILE, result.file_in(Path(experiment.environment.path or Path.cwd())))
    return result

"""Compares the runs of an experiment, and writes and logs the report."""

import logging
from dataclasses import dataclass, replace
from pathlib import Path

from flows.analysis.ranking import Ranking, rank
from flows.analysis.report import render
from flows.support.home import home_folder, write_report
from flows.tracking import fingerprints, results
from flows.tracking.abandoned import close_abandoned
from flows.tracking.registry import model_name
from flows.tracking.runs import stored_experiment
from flows.tracking.store import Store, open_store
from rlcore.config import changed
from rlcore.envs.splits import inspect_for_scoring
from rlcore.errors import InputError
from rlcore.secrets.redaction import redact_text

_BASELINE_EPISODES = 20
_BASELINE_SECONDS = 1.0

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Comparison:
    name: str
    rankings: list[Ranking]
    """One for each environment, the latest first."""
    report: Path
    report_url: str | None
    view_url: str

    @property
    def winner(self) -> str | None:
        """The winning group. There is none if the groups ran on different environments."""
        return self.rankings[0].verdict.winner if len(self.rankings) == 1 else None


def compare_runs(name: str, out: Path | None = None) -> Comparison:
    """Rank the experiment's groups and write the report to `out`, by default a file in the home."""
    store = open_store()
    close_abandoned(store)
    experiment_id, name = results.find_experiment(store, name)
    runs = list(results.results(store, experiment_id))
    if not runs:
        raise InputError(f"the experiment {name!r} has no runs that rlcore trained")
    rankings = [replace(each, random_return=_baseline(store, experiment_id, each)) for each in rank(runs)]
    rankings = [replace(each, changes=_changes(store, each, rankings[i + 1 :])) for i, each in enumerate(rankings)]
    html = render(name, rankings, {run.run_id: run.curve for run in runs})
    out = write_report(out or home_folder("reports") / f"{model_name(name)[:60]}.html", html)
    url = None
    try:
        url = store.run_url(experiment_id, results.log_report(store, experiment_id, html), results.REPORT)
    except Exception as error:  # On a shared server, this user may have read access only.
        logger.warning("The report was not logged to MLflow: %s", error)
    return Comparison(name, rankings, out, url, store.view_url(experiment_id))


def _changes(store: Store, ranking: Ranking, older: list[Ranking]) -> str | None:
    """What has changed in the environment's code or data since the next older ranking with the same settings."""
    before = next((each for each in older if each.settings_digest == ranking.settings_digest), None)
    if before is None:
        return None
    new, old = (fingerprints.of_run(store, each.example_run) for each in (ranking, before))
    unknown = "those have no fingerprint, and its files were written after them"
    changes = new.changes_since(old) if new and old else unknown
    return f"The environment is not what it was for the runs of {before.environment}: {changes}."


def _baseline(store: Store, experiment_id: str, ranking: Ranking) -> float | None:
    """The return of random actions. If no run has it, it is measured once, provided the environment is unchanged."""
    from rlcore.evaluation.checker import random_return

    if ranking.random_return is not None:
        return ranking.random_return
    if (value := results.known_baseline(store, experiment_id, ranking.digest)) is None:
        try:
            if not (experiment := stored_experiment(store, ranking.example_run)).has_environment:
                return None
            inspection = inspect_for_scoring(changed(experiment, environment={"action_range": None}))
            if ranking.fingerprint not in ("", inspection.fingerprint.digest):
                return None
            value = random_return(inspection, experiment.evaluation.max_steps, _BASELINE_EPISODES, _BASELINE_SECONDS)
            results.keep_baseline(store, experiment_id, ranking.digest, value)
        except Exception as error:
            logger.warning("There is no random baseline for %s: %s", ranking.environment, redact_text(str(error)))
    return value

"""Tasks that register a run's best policy, and choose a name's first champion."""

import logging
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from prefect.artifacts import create_markdown_artifact

from flows import notifications
from flows.analysis.drift import inputs_in_log, inputs_in_score
from flows.analysis.evidence import Evidence, LogEvidence
from flows.events import TrainingResult
from flows.experiment import Experiment
from flows.promotion import ensure_champion
from flows.support.wording import escaped
from flows.tasks.base import Job, step
from flows.tracking import decisions
from flows.tracking.evidence import log_evidence
from flows.tracking.model import log_model
from flows.tracking.registry import LOG_SPLIT, NO_PROMOTION_TAG, Version, find_version, model_name, register, version_of
from flows.tracking.store import open_store
from rlcore.envs.fingerprint import combined
from rlcore.evaluation.result import Evaluation

logger = logging.getLogger(__name__)


@step("register", retry=True)
def register_best(job: Job, score: Evaluation | None, evidence: Evidence | None, log: LogEvidence | None) -> Version:
    """Log and register the best policy, unless an interrupted attempt has done so."""
    trainer, run, name = job.trainer, job.run, job.experiment.name
    run.flush(give_up=job.scope.stop.is_set)
    version = find_version(run.store, name, run.id, trainer.steps)
    if version is None:
        policy = trainer.best_policy()
        fingerprint = combined(
            [trainer.sources.fingerprint(), *([trainer.splits.scoring.fingerprint] if score else [])]
        )
        dataset = trainer.sources.dataset
        inputs = inputs_in_score(score) if score else inputs_in_log(dataset) if dataset else None
        model_id = log_model(
            run.store, run.id, trainer.steps, policy, trainer.save_best, job.experiment, fingerprint, inputs
        )
        tags: dict[str, object] = {"split": LOG_SPLIT}
        if score:
            tags = {"return_mean": score.mean, "return_std": score.std, "episodes": len(score.distinct_returns)}
            tags["split"] = score.split
        if log:
            tags["estimate"] = log.estimate.return_mean if log.estimate.reliable else "not reliable"
        tags |= {
            "steps": trainer.steps,
            "best_steps": trainer.best_steps,
            "agent": job.experiment.agent.type,
            "seed": job.experiment.training.seed,
        }
        tags |= {key: value for key, value in run.store.run_tags(run.id).items() if key == NO_PROMOTION_TAG}
        tags |= notifications.version_tags(job.experiment.notify)
        version = register(run.store, name, run.id, model_id, tags)
    if decisions.latest_on(run.store, version) is None:
        log_evidence(run.store, version, evidence, log)
    run.set_tag("model_uri", version.uri)
    return version


@step("find champion", retry=True)
def find_champion(experiment: Experiment, results: Sequence[TrainingResult]) -> list[TrainingResult]:
    """The results with the champion and any verdict. A name that has never had a champion may get the best of them."""
    store = open_store()
    versions = {result.run_id: version_of(store, result.model_uri) for result in results}
    best = (
        sorted((each for each in results if math.isfinite(each.return_mean)), key=lambda each: each.merit, reverse=True)
        or results
    )
    champion = ensure_champion(store, experiment, [versions[each.run_id] for each in best])
    past = decisions.history(store, model_name(experiment.name))
    verdicts: dict[int | None, dict[str, Any]] = {
        d.challenger_version: {"verdict": d.verdict, "why": d.why} for d in past
    }
    uri = champion.uri if champion else None
    return [replace(each, champion_uri=uri, **verdicts.get(versions[each.run_id].number, {})) for each in results]


def link_evidence(results: Sequence[TrainingResult]) -> None:
    """Link the pages of evidence from the flow run."""
    lines = [f"- [Evidence on {escaped(each.model_uri)}]({each.evidence_url})" for each in results if each.evidence_url]
    try:
        create_markdown_artifact("\n".join(lines), description=f"Evidence on {escaped(results[0].name)}")
    except Exception as error:  # The pages are in MLflow, even if Prefect's server is down.
        logger.warning("The page of evidence was not linked in Prefect: %s", error)

"""Tracks an agent that trains in the user's own loop. Prefect has no part in this."""

import math
import statistics
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from types import TracebackType
from typing import Any, Self

import rlcore
from flows import notifications
from flows.analysis.drift import inputs_in_score
from flows.analysis.evidence import weigh
from flows.experiment import Experiment
from flows.promotion import ensure_champion
from flows.scoring import Episodes, episode_pages, evidence_of, play_rivals
from flows.tracking import provenance
from flows.tracking.abandoned import close_abandoned
from flows.tracking.evidence import log_evidence
from flows.tracking.labels import label_run
from flows.tracking.lineage import log_traces
from flows.tracking.metrics import baseline_metrics, score_metrics
from flows.tracking.model import log_model
from flows.tracking.registry import register
from flows.tracking.runs import TrackedRun, create_run, find_run
from flows.tracking.store import open_store
from rlcore.config import resolve
from rlcore.envs import Source, factory_for
from rlcore.envs.splits import inspect_split
from rlcore.errors import InputError
from rlcore.evaluation.episodes import fitting_interface
from rlcore.evaluation.result import Evaluation

DRIVER = "interactive"


class Tracking:
    """An MLflow run for as long as a `with` block lasts. See `flows.track`."""

    def __init__(
        self, agent: Any, name: str, environment: Source | Mapping[str, Any] | None, every: int, run_id: str | None
    ) -> None:
        self._agent: rlcore.Agent = getattr(agent, "core", agent)
        if not isinstance(self._agent, rlcore.Agent):
            raise InputError(f"track needs an Agent, not a {type(agent).__name__}.")
        own = self._agent.factory
        factory = factory_for(environment) if environment is not None else own if own and not own.is_instance else None
        settings = self._agent.settings
        section = (factory.settings if factory else settings.environment).model_copy(update={"count": settings.count})
        named = resolve(Experiment, {"name": name, "environment": section.id})
        self._experiment = named.model_copy(update={**dict(settings), "environment": section})
        split = self._experiment.scoring_split
        self._inspection = inspect_split(self._experiment, split, factory.given) if factory else None
        if self._inspection:
            fitting_interface(self._agent.policy(), self._inspection.interface, self._inspection.factory.settings.id)
        self._every, self._resumed = every, run_id
        self._registered_at: tuple | None = None
        self.model_uri: str | None = None
        """The version that was registered last."""

    def __enter__(self) -> Self:
        store, experiment = open_store(), self._experiment
        self._agent.watch(None, self._every)
        close_abandoned(store)
        if self._resumed and find_run(store, self._resumed, DRIVER).experiment.name != experiment.name:
            raise InputError(f"run {self._resumed} does not belong to {experiment.name}")
        tags = provenance.origin(Path(experiment.environment.path or ".")) | {"driver": DRIVER}
        self.run_id = self._resumed or create_run(
            store, experiment, provenance.parameters(experiment, experiment), tags
        )
        self._run = TrackedRun(store, self.run_id)
        try:
            self._run.start(experiment, {"device": self._agent.device})
            label_run(store, self.run_id, experiment, {each.split: each for each in [self._inspection] if each})
        except BaseException:
            self._run.release()
            raise
        self.run_url = store.run_url(self._run.experiment_id, self.run_id)
        self._agent.watch(lambda progress: self._run.log_metrics(progress.metrics, progress.steps), self._every)
        return self

    def log(self, metrics: Mapping[str, float]) -> None:
        """Metrics of your own, at the agent's present step."""
        self._run.log_metrics(metrics, self._agent.timesteps)

    def register(self, returns: Sequence[float] | None = None) -> str:
        """Register the present policy, and return its URI.

        Its score is the mean of `returns`, from your own evaluation. Without them, the policy plays fresh episodes if
        the environment can be built. Otherwise the latest training episodes give the score, and a tag says so.
        """
        agent, run, experiment, policy = self._agent, self._run, self._experiment, self._agent.policy()
        score, evidence = None if returns is None else _as_evaluation(returns), None
        if score is None and self._inspection:
            episodes = Episodes.of_score(experiment)
            score = replace(episodes, recorded=range(episodes.count)).play(policy, self._inspection)
            rivals = play_rivals(score, experiment, self._inspection, episodes)
            evidence = evidence_of(score, rivals, experiment, self._inspection)
            run.log_pages(episode_pages(experiment.name, score, rivals))
            run.log_metrics(baseline_metrics(evidence), agent.timesteps)
        if score:
            run.log_metrics(score_metrics(score, experiment.metrics), agent.timesteps)
        played = score.distinct_returns if score else agent.recent_returns
        run.set_tag("training.steps", agent.timesteps)
        run.flush(give_up=lambda: False)
        log_traces(run.store, run.id, agent.traces)
        fingerprint = self._inspection.fingerprint if self._inspection else None
        inputs = inputs_in_score(score) if score else None
        model_id = log_model(
            run.store, run.id, agent.timesteps, policy, agent.save_learned, experiment, fingerprint, inputs
        )
        tags: dict[str, object] = {
            "return_mean": statistics.fmean(played) if played else math.nan,
            "scored_on": "given returns" if returns is not None else "fresh episodes" if score else "training episodes",
            "episodes": len(played),
            "steps": agent.timesteps,
            "agent": experiment.agent.type,
            "seed": experiment.training.seed,
        }
        tags |= {"return_std": score.std} if score and returns is None else {}
        version = register(run.store, experiment.name, run.id, model_id, tags)
        if evidence is None and played:
            evidence = weigh(Evaluation(tuple(played), ()), {}, experiment.metrics, environment="your own loop")
        if evidence:
            log_evidence(run.store, version, evidence)
        self.model_uri = version.uri
        self._registered_at = agent.timesteps, agent.updates, agent.traces
        run.set_tag("model_uri", self.model_uri)
        ensure_champion(run.store, experiment, [version] * experiment.needs_gate)
        return self.model_uri

    def __exit__(self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None) -> None:
        agent = self._agent
        with ExitStack() as stack:
            stack.callback(self._run.release)
            stack.push(lambda _kind, failure, _trace: self._run.end_after(error or failure))
            agent.watch(None)
            if isinstance(error, Exception):
                text = f"The training loop of {self._experiment.name} has failed: {type(error).__name__}: {error}"
                notifications.notify(self._experiment.name, "failed", text, self.run_url)
            if error is None and self._registered_at != (agent.timesteps, agent.updates, agent.traces):
                self.register()


def _as_evaluation(returns: Sequence[float]) -> Evaluation:
    try:
        numbers = tuple(map(float, returns))
    except (TypeError, ValueError):
        numbers = ()
    if not numbers:
        raise InputError(f"returns must be a list with the return of each episode, not {returns!r:.80}")
    return Evaluation(numbers, ())

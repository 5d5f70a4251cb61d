"""Trains an agent on an environment, keeps its best policy, and saves and resumes exactly."""

import logging
import math
import time
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
from pydantic import TypeAdapter

from rlcore.algorithms.custom import with_custom_settings
from rlcore.backend.devices import require_device
from rlcore.backend.interrupts import deferred_interrupt
from rlcore.backend.threads import one_blas_thread
from rlcore.collectors.base import Collector
from rlcore.collectors.behavior_policy import BehaviorPolicy
from rlcore.collectors.compiled import CompiledCollector
from rlcore.collectors.dataset import DatasetCollector
from rlcore.collectors.host import HostCollector
from rlcore.collectors.recorder import TraceWriter
from rlcore.config import AgentSettings, Settings, changed, resolve
from rlcore.config.resolve import upgraded
from rlcore.envs import EnvFactory, Inspection, Source
from rlcore.envs.behavior import Behavior
from rlcore.envs.folders import locate_run
from rlcore.envs.probe import is_long_run
from rlcore.envs.splits import Splits
from rlcore.errors import InputError
from rlcore.evaluation.baselines import Baseline, require_playable
from rlcore.evaluation.episodes import Evaluator
from rlcore.evaluation.estimate import estimate_policy
from rlcore.evaluation.result import Estimate, Evaluation
from rlcore.evaluation.selection import History, LatestPolicy, PolicySelector
from rlcore.policy import Policy
from rlcore.policy.interface import Interface
from rlcore.policy.storage import Folder, reading
from rlcore.progress import ENVIRONMENT_ERRORS, MetricsAccumulator, Progress
from rlcore.traces import TraceFile
from rlcore.training import checkpoint
from rlcore.training.auto import choose_agent, why_chosen
from rlcore.training.core import TrainingCore
from rlcore.training.pace import Pace
from rlcore.training.pretraining import fit_normalizers, pretrain
from rlcore.training.schedules import Counters
from rlcore.training.settings import (
    adapted,
    argument_settings,
    effective,
    environment_object,
    gating_note,
    resumed_settings,
    units_to_learn_in,
    with_training_changes,
)
from rlcore.training.sources import open_sources

logger = logging.getLogger("rlcore")

_NO_ENVIRONMENT = "This needs an environment to play, and the run has only a dataset. Use estimate()."


@dataclass
class _Totals:
    """What a trainer records over all resumes, beside the core's counters."""

    train_seconds: float = 0.0
    environment_errors: int = 0
    traces: tuple[TraceFile, ...] = ()


class Trainer:
    """One training run.

    `environment` is an id, a class, a factory, an instance, or the `environment` section of an experiment
    file. `agent` is a type or the `agent` section, and further keywords are the agent's settings. `settings`
    takes any sections of an experiment file, such as `{"evaluation": {"episodes": 100}}`. With that file's
    `dataset` section, the agent learns from a log, and an environment is optional.
    """

    def __init__(
        self,
        environment: Source | Mapping[str, Any] | None = None,
        agent: str | Mapping[str, Any] | AgentSettings | None = None,
        steps: int | None = None,
        seed: int | None = None,
        *,
        dataset: str | Mapping[str, Any] | None = None,
        device: str | None = None,
        driver: str | None = None,
        settings: Mapping[str, Any] | None = None,
        **agent_settings: Any,
    ) -> None:
        named = argument_settings(environment, agent, steps=steps, seed=seed, device=device, driver=driver)
        resolved = resolve(
            Settings, settings or {}, named, {"dataset": dataset} if dataset else {}, {"agent": agent_settings}
        )
        given = environment_object(environment)
        self._start(locate_run(resolved, [Path.cwd()], given=given), given, {})

    @classmethod
    def from_settings(cls, settings: Settings, baselines: Mapping[str, Baseline] | None = None) -> Self:
        """A trainer for settings that are already resolved. Raises InputError if one of `baselines` cannot play."""
        trainer = cls.__new__(cls)
        trainer._start(settings, None, baselines or {})
        return trainer

    def _start(self, settings: Settings, given: Any, baselines: Mapping[str, Baseline]) -> None:
        started = time.perf_counter()
        self._inspect(settings, given)
        if self.sources.splits:
            require_playable(self.splits.selection, settings, baselines)
        units = self.sources.interface.units if self.sources.dataset else self.inspection.units
        self._build(self.sources.interface.with_units(units_to_learn_in(self._adapted, lambda: units)), self._pretrain)
        self._totals.train_seconds = time.perf_counter() - started

    def _inspect(self, settings: Settings, given: Any, is_new: bool = True) -> None:
        """Find out how the environment behaves, and adapt the settings to that."""
        self._requested = settings.training
        require_device(settings.training.device)  # A missing GPU is reported before the environment is probed.
        sources = self.sources = open_sources(settings, given, settings.training.driver)
        self._fingerprint = sources.fingerprint(with_test=False)
        self.choice = choose_agent(settings, sources.interface, sources.is_tensor_code)
        """The agent that was given, or the one that `auto` chose and why."""
        settings = with_custom_settings(settings.model_copy(update={"agent": self.choice.agent}))
        if sources.dataset:
            self._adapted = effective(settings, EnvFactory(settings.environment))
        else:
            settings = adapted(settings, self.inspection, is_new)
            self._adapted = effective(settings, self.inspection.factory)
        if self.choice.why:
            logger.info(why_chosen(settings.agent.type, self.choice.why))
        notes = [gating_note(settings), sources.dataset.left_out_note if sources.dataset else None]
        for note in filter(None, [*notes, *(self.inspection.notes if sources.splits else ())]):
            logger.warning(note)

    @property
    def splits(self) -> Splits:
        if self.sources.splits is None:
            raise InputError(_NO_ENVIRONMENT)
        return self.sources.splits

    @property
    def inspection(self) -> Inspection:
        """What was found out about the training environment."""
        return self.splits.training

    @property
    def _playing(self) -> PolicySelector:
        if not isinstance(self._selector, PolicySelector):
            raise InputError(_NO_ENVIRONMENT)
        return self._selector

    def _build(self, interface: Interface, initialize: Callable[[], None]) -> None:
        """Build the core and the environments. If `initialize` then fails, they are closed again."""
        splits, settings = self.sources.splits, self._adapted
        found = self.inspection.behavior if splits and not self.sources.dataset else Behavior()
        starts_workers = bool(found.worker_bytes) or is_long_run(found, settings.count, settings.training.steps)
        core = self._core = TrainingCore(
            settings, interface, self._requested.device, self._build_collector, starts_workers=starts_workers
        )
        self._selector = PolicySelector(core, splits) if splits else LatestPolicy(core)
        self._totals, self._closed, self._pace = _Totals(), False, Pace(core)
        driver = {} if self.sources.dataset else {"driver": self.driver}
        self.settings = changed(self._adapted, training={"device": self.device, **driver})
        """The settings that really run."""
        try:
            if isinstance(core.collector, DatasetCollector):
                fit_normalizers(core, core.collector)
            initialize()
        except BaseException:
            self.close()
            raise
        if core.schedules.warm_up_rollouts * core.schedules.rollout_size >= self.budget:
            logger.warning(
                f"This run will learn nothing: agent.learning_starts is {self.settings.agent.warm_up:,}, "
                f"and the budget is {self.budget:,} steps."
            )

    def _build_collector(self, behavior: BehaviorPolicy, writer: TraceWriter | None) -> Collector:
        if dataset := self.sources.dataset:
            return DatasetCollector(dataset.in_units(behavior.interface.units), behavior.preprocessing, self._adapted)
        settings, compilable = self._adapted, self.inspection.compilable
        if compilable and not settings.costs and not (writer and behavior.preprocessing.shrinks):
            return CompiledCollector(behavior, compilable, settings, writer)
        if compilable and settings.training.driver == "compiled":
            raise InputError("The compiled driver keeps only resized frames, so it cannot record. Use auto or host.")
        return HostCollector(behavior, self.inspection.factory, settings, writer)

    def _pretrain(self, fill: bool = True) -> None:
        if demonstrations := self.settings.training.demonstrations:
            self._totals.traces = pretrain(self._core, demonstrations, fill).files

    @property
    def traces(self) -> tuple[TraceFile, ...]:
        """The files of `training.demonstrations` that were learned from."""
        return self._totals.traces

    @property
    def steps(self) -> int:
        """Environment steps so far, over all copies."""
        return self._core.counters.timesteps

    @property
    def budget(self) -> int:
        return self.settings.training.steps

    @property
    def episodes(self) -> int:
        return self._core.counters.episodes

    @property
    def updates(self) -> int:
        """Rollouts that were followed by learning."""
        return self._core.counters.updates

    @property
    def gradient_steps(self) -> int:
        return self._core.counters.gradient_steps

    @property
    def train_seconds(self) -> float:
        """Time spent building, compiling and training, over all resumes, without evaluation."""
        return self._totals.train_seconds

    @property
    def driver(self) -> str:
        """Which collector runs: `compiled`, `host` or `dataset`."""
        if self.sources.dataset:
            return "dataset"
        return "host" if isinstance(self._core.collector, HostCollector) else "compiled"

    @property
    def device(self) -> str:
        return self._core.device.name

    @property
    def next_round(self) -> int:
        """Steps until the next evaluation is due, or 0 when the budget or the patience is spent."""
        every = self.settings.evaluation.every or self.budget
        return 0 if self.stopped_early else min(every - self.steps % every, self.budget - self.steps)

    @property
    def stopped_early(self) -> bool:
        """Whether `training.patience` has run out before the budget."""
        return self._selector.is_out_of_patience and self.steps < self.budget

    def renew_patience(self) -> None:
        """Let a run that has stopped early go on, for at least `training.patience` more evaluations."""
        self._selector.renew_patience()

    @property
    def evaluated_steps(self) -> int | None:
        """`steps` at the latest call of `evaluate`."""
        return self._selector.history.evaluated_steps

    @property
    def best_steps(self) -> int | None:
        return self._selector.history.best_steps

    @property
    def best_return(self) -> float | None:
        """The best policy's mean on the episodes that chose it. That is biased upwards, and `score` is not."""
        return self._selector.history.best_return

    def run(
        self,
        steps: int | None = None,
        on_progress: Callable[[Progress], object] | None = None,
        should_stop: Callable[[], bool] | None = None,
    ) -> None:
        """Train for `steps`, rounded up to whole rollouts, or for the rest of the budget, and never beyond it.

        The result does not depend on how the budget is split into calls. `should_stop` is asked between updates,
        and Ctrl-C waits for that moment too, so the trainer can then be saved or go on.
        """
        if self._closed:
            raise InputError("This trainer is closed.")
        if steps is not None and not 0 <= steps < math.inf:
            raise InputError(f"steps must be 0 or more, not {steps}.")
        core, accumulator, pace = self._core, MetricsAccumulator(), self._pace
        end = pace.end_after(steps)
        with deferred_interrupt() as interrupted, one_blas_thread():
            while (done := core.counters.rollouts) < end and not interrupted() and not (should_stop and should_stop()):
                pace.work_ahead(end)
                rollouts = pace.next_call(end)
                pace.has_taken(rollouts, self._train(rollouts, accumulator))
                if on_progress and done + rollouts == pace.next_report(done, end):
                    restarts = self.settings.environment.on_error == "restart"
                    errors = {"train/environment_errors": self._totals.environment_errors} if restarts else {}
                    on_progress(core.progress(accumulator, **errors))
                    accumulator = MetricsAccumulator()
            if core.counters.rollouts < end:
                core.cancel_calls()
            started = time.perf_counter()
            core.collector.wait()
            self._totals.train_seconds += time.perf_counter() - started
        if steps != 0 and self.steps == self.budget and not self.updates and self.settings.agent.episodes_per_update:
            logger.warning(
                f"This run learned nothing: an update needs {self.settings.agent.episodes_per_update} whole episodes, "
                f"and {self.episodes} ended. Set agent.batch_episodes to null, or environment.max_episode_steps."
            )

    def _train(self, rollouts: int, accumulator: MetricsAccumulator) -> float:
        """Returns the seconds that it took."""
        started, schedules = time.perf_counter(), self._core.schedules
        scheduled = {name: schedules.value(name, np.arange(rollouts)) for name in schedules.scheduled}
        metrics = self._core.train(rollouts)
        seconds = time.perf_counter() - started + self._core.head_start
        self._totals.train_seconds += seconds
        self._totals.environment_errors += int(np.sum(metrics.get(ENVIRONMENT_ERRORS, 0)))
        if not self.sources.dataset:
            self._playing.add_training_episodes(metrics)
        self._core.write_traces()
        accumulator.add(metrics, scheduled, rollouts * schedules.rollout_size, seconds)
        return seconds

    def fit(self, on_progress: Callable[[Progress], object] | None = None) -> Any:
        """Spend the rest of the budget in rounds of `run` and `select`, and return the `score`, an `Evaluation`.

        Without an environment it returns the `estimate`.

        It ends sooner if `training.patience` runs out. Calling it again goes on from there.
        """
        if self.stopped_early:
            self.renew_patience()
        round_has_ended = not self.next_round or self.steps % (self.settings.evaluation.every or self.budget) == 0
        if (self.steps or self.traces) and round_has_ended and self.evaluated_steps != self.steps:
            self.select()
        while self.next_round:
            self.run(self.next_round, on_progress)
            self.select()
        return self.score() if self.sources.splits else self.estimate()

    def policy(self) -> Policy:
        """The policy with the latest weights."""
        return self._selector.policy()

    def best_policy(self) -> Policy:
        """The policy that `evaluate` found best, the later one on a tie. Before any evaluation, the latest."""
        return self._selector.best_policy()

    def evaluate(self) -> Evaluation:
        """Play the latest policy on the selection episodes, and keep it if none was better."""
        return self._playing.evaluate()

    def select(self) -> Evaluation | None:
        """`evaluate` at the end of a round, on as many episodes as `evaluation.selection_share` leaves room for.

        None if that was not enough. If it is not enough in the last round, the latest policy becomes the best.
        """
        if not self._closed:
            self._pace.work_ahead(self._pace.end_after(self.next_round))
        return self._selector.select()

    def score(self, record: bool = False) -> Evaluation:
        """The best policy on the test environment, or without one on episodes that neither trained nor chose it.

        With `record`, the result has the steps of its episodes as `trajectories`.
        """
        return self._playing.score(record)

    def estimate(self) -> Estimate:
        """The best policy's return, as the held-out episodes of the data set let it be estimated."""
        dataset, settings = self.sources.dataset, self.settings.dataset
        if not (dataset and settings):
            raise InputError("An estimate needs a dataset. With an environment, use score().")
        return estimate_policy(self.best_policy(), dataset, dataset.split(settings)[1])

    def scoring(self) -> AbstractContextManager[Evaluator]:
        """An evaluator with which others can play the episodes of the score."""
        return self._playing.scoring()

    def save_best(self, folder: Folder) -> None:
        """Write what had been learned at the best evaluation, for `warm_start`."""
        self._core.save_warm_start(folder, self._selector.best or self._core.learned())

    def warm_start(self, folder: Folder) -> None:
        """Begin from what `save_best` wrote. Counters, schedules, memory and episodes are this run's own."""
        learned, interface = self._core.load_warm_start(folder)
        if interface.to_json() != self._core.interface.to_json():
            started = time.perf_counter() - self.train_seconds
            self.close()
            self._build(interface, self._pretrain)
            self._totals.train_seconds = time.perf_counter() - started
        self._core.warm_start(learned)
        self._selector.history, self._selector.best = History(), {}
        self._pretrain(fill=False)  # The cloned weights have just been replaced.

    def save(self, folder: Folder) -> None:
        """Write a checkpoint. If that is interrupted, the folder's earlier checkpoint stays whole."""
        driver = "host" if self.driver == "host" else self._requested.driver  # `auto` may yet fall back to the host
        portable = changed(self.settings, training={"device": self._requested.device, "driver": driver})
        core, selector = self._core, self._selector
        content = checkpoint.Checkpoint(
            settings=portable.model_dump(mode="json", include=set(Settings.model_fields)),
            interface=core.interface,
            counters=asdict(core.counters) | asdict(self._totals) | asdict(selector.history),
            snapshot=core.snapshot(),
            best=selector.best,
            fingerprint=None if selector.best_is_stale else self._fingerprint,
        )
        checkpoint.save_checkpoint(folder, content)

    @classmethod
    def load(
        cls,
        folder: Folder,
        environment: Source | None = None,
        *,
        steps: int | None = None,
        device: str | None = None,
        trust: bool = False,
    ) -> Self:
        """Go on from a checkpoint, exactly as the run would have. `steps` sets a new budget.

        A folder may come from anywhere, so code that only it names is not imported: pass a custom `environment`
        yourself, or `trust=True` for a checkpoint of your own.
        """
        saved = checkpoint.load_checkpoint(folder)
        with reading(folder):
            before = upgraded(Settings.model_validate(saved.settings))
        settings = resumed_settings(folder, before, environment, trust)
        settings = with_training_changes(settings, steps=steps, device=device)
        trainer = cls.__new__(cls)
        trainer._inspect(settings, environment_object(environment), is_new=False)
        interface = checkpoint.continued(folder, saved.interface, trainer.sources.interface)
        trainer._build(interface, lambda: trainer._restore(folder, saved, before))
        return trainer

    def _restore(self, folder: Folder, saved: checkpoint.Checkpoint, before: Settings) -> None:
        core, selector = self._core, self._selector
        with reading(folder):
            counters = TypeAdapter(Counters).validate_python(saved.counters)
            self._totals = TypeAdapter(_Totals).validate_python(saved.counters)
            selector.history = TypeAdapter(History).validate_python(saved.counters)
        # Checkpoints of the first release lack these two counters.
        steps = counters.rollouts * core.schedules.rollout_size
        counters = replace(counters, timesteps=steps, demonstrated=sum(file.steps for file in self.traces))
        if self.budget < steps:
            raise InputError(f"The budget of {self.budget:,} steps is below the {steps:,} that are already done.")
        same_driver = (self.driver == "host") == (before.training.driver == "host")
        selector.best = saved.best and core.select_learned(saved.best, folder)
        core.restore(folder, saved.snapshot, counters, episodes=same_driver)
        if not same_driver:
            logger.warning(f"This environment needs the {self.driver} driver, so it starts new episodes.")
        fingerprint = self._fingerprint
        selector.best_is_stale = not (saved.fingerprint and saved.fingerprint.has_code and fingerprint.has_code)
        if saved.fingerprint and (changes := fingerprint.changes_since(saved.fingerprint)):
            what = "data" if self.sources.dataset else "environment"
            then = "The best policy so far is evaluated again on it" if self.sources.splits else "The run goes on"
            logger.warning(f"The {what} is not what it was at the checkpoint: {changes}. {then}.")
            selector.reevaluate_best()
        if self.budget != before.training.steps:
            stretched = [name for name, s in core.schedules.scheduled.items() if getattr(s, "duration", 0) is None]
            logger.warning(
                f"The budget changes from {before.training.steps:,} to {self.budget:,} steps."
                + (f" The schedules of {' and '.join(stretched)} stretch to fit it." if stretched else "")
            )

    def close(self) -> None:
        """Close the environments and end their workers. Policies can still be taken and saved."""
        self._closed = True
        self._selector.close()
        self._core.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

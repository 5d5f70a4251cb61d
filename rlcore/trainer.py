"""Trains an agent on an environment, keeps its best policy, and saves and resumes exactly."""

import logging
import math
import time
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from rlcore.algorithms.custom import with_custom_settings
from rlcore.backend.devices import choose_device
from rlcore.backend.interrupts import deferred_interrupt
from rlcore.backend.threads import one_blas_thread
from rlcore.collectors.choice import build_driver
from rlcore.collectors.engine import Engine
from rlcore.collectors.recorder import TraceWriter
from rlcore.config import AgentSettings, Settings, changed, resolve
from rlcore.envs import Source
from rlcore.envs.folders import locate
from rlcore.envs.loading import source_name
from rlcore.errors import InputError
from rlcore.evaluation.episodes import Evaluation, Evaluator
from rlcore.evaluation.selection import SAMPLING_SHARE, allowance, is_as_good
from rlcore.ops import tf
from rlcore.policy import Policy
from rlcore.policy.arrays import prefixed, under
from rlcore.policy.interface import Units
from rlcore.policy.storage import Folder, reading, select
from rlcore.progress import ENVIRONMENT_ERRORS, EPISODE_SUMS, GRADIENT_STEPS, Progress, Window
from rlcore.seeds import Stream
from rlcore.traces import TraceFile
from rlcore.training import checkpoint
from rlcore.training.plan import Plan
from rlcore.training.pretraining import pretrain
from rlcore.training.resuming import resumed_settings
from rlcore.training.settings import adapted, effective, inspect_run, units_to_learn_in

logger = logging.getLogger("rlcore")

CALL_SECONDS = 0.25
"""Rollouts are gathered into calls of about this length, which bounds how long a request to stop waits."""


class Trainer:
    """One training run.

    `environment` is an id, a class, a factory, an instance, or the `environment` section of an experiment
    file. `agent` is a type or the `agent` section, and further keywords are the agent's settings. `settings`
    takes any sections of an experiment file, such as `{"evaluation": {"episodes": 100}}`.
    """

    def __init__(
        self,
        environment: Source | Mapping[str, Any],
        agent: str | Mapping[str, Any] | AgentSettings | None = None,
        steps: int | None = None,
        seed: int | None = None,
        *,
        device: str | None = None,
        driver: str | None = None,
        settings: Mapping[str, Any] | None = None,
        **agent_settings: Any,
    ) -> None:
        training = {"steps": steps, "seed": seed, "device": device, "driver": driver}
        named = {
            "environment": environment if isinstance(environment, Mapping) else source_name(environment),
            "agent": agent.model_dump() if isinstance(agent, AgentSettings) else agent or {},
            "training": {key: value for key, value in training.items() if value is not None},
        }
        given = None if isinstance(environment, str | Mapping) else environment
        resolved = resolve(Settings, settings or {}, named, {"agent": agent_settings})
        located = locate(resolved.environment, [Path.cwd()], resolved.agent.code, given)
        self._build(resolved.model_copy(update={"environment": located}), given)

    @classmethod
    def from_settings(cls, settings: Settings) -> Self:
        """A trainer for settings that are already resolved."""
        trainer = cls.__new__(cls)
        trainer._build(settings, None)
        return trainer

    def _build(
        self, settings: Settings, given: Any, saved: tuple[Folder, checkpoint.Checkpoint, Settings] | None = None
    ) -> None:
        started = time.perf_counter()
        self._requested, self._device = settings.training, choose_device(settings.training.device)
        self.inspection = inspect_run(settings, given, settings.training.driver)
        """What was found out about the environment."""
        if saved:
            checkpoint.require_fit(saved[0], saved[1].interface, self.inspection.interface)
        settings = adapted(with_custom_settings(settings), self.inspection, is_new=not saved)
        self._adapted = effective(settings, self.inspection.factory)
        for note in self.inspection.notes:
            logger.warning(note)
        units = saved[1].interface.units if saved else units_to_learn_in(self._adapted, lambda: self.inspection.units)
        self._assemble(units, started, saved)

    def _assemble(
        self, units: Units, started: float, saved: tuple[Folder, checkpoint.Checkpoint, Settings] | None = None
    ) -> None:
        settings, device, inspection = self._adapted, self._device, self.inspection
        self._interface = inspection.interface.with_units(units)
        self._engine, recorder = Engine(settings, self._interface, device), settings.training.recorder
        self._actor = self._engine.learner.algorithm.actor
        if settings.evaluation.sample:
            self._actor = self.policy().sampling().actor
        self._writer = TraceWriter(self._interface, recorder) if recorder else None
        with tf.device(device.path):
            self._driver = build_driver(
                self._engine.learner, settings, inspection.factory, inspection.compilable, self._writer
            )
        self._engine.assign(self._driver.initial_state())
        self.settings = changed(settings, training={"device": self.device, "driver": self.driver})
        """The settings that really run."""
        self._plan, self._best, self._closed = Plan(self.settings), checkpoint.Named(), False
        self._counters, self._best_is_stale = checkpoint.Counters(), False
        seed, lend = settings.training.seed, self._driver.lend_envs
        self._evaluator = Evaluator(inspection, self._interface, settings.evaluation, seed, lend)
        try:
            if saved:
                self._restore(*saved)
            else:
                self._pretrain(fill=True)
                self._counters = replace(self._counters, train_seconds=time.perf_counter() - started)
        except BaseException:
            self.close()
            raise
        self._plan = Plan(self.settings, sum(file.steps for file in self.traces))
        if self._plan.warm_up >= self._plan.rollouts:
            logger.warning(
                f"This run will learn nothing: agent.learning_starts is {settings.agent.warm_up:,}, "
                f"and the budget is {self.budget:,} steps."
            )

    def _pretrain(self, fill: bool) -> None:
        if demonstrations := self.settings.training.demonstrations:
            hyper = {name: np.float32(column[0]) for name, column in self._plan.values(0, 1, 0, 0).items()}
            done = pretrain(self._engine, demonstrations, hyper, self.settings.training.seed, fill)
            self._counters = replace(self._counters, traces=done.files)

    @property
    def traces(self) -> tuple[TraceFile, ...]:
        """The files of `training.demonstrations` that were learned from."""
        return self._counters.traces

    @property
    def steps(self) -> int:
        """Environment steps so far, over all copies."""
        return self._counters.rollouts * self._plan.rollout_size

    @property
    def budget(self) -> int:
        return self.settings.training.steps

    @property
    def episodes(self) -> int:
        return self._counters.episodes

    @property
    def updates(self) -> int:
        """Rollouts that were followed by learning."""
        return self._counters.updates

    @property
    def gradient_steps(self) -> int:
        return self._counters.gradient_steps

    @property
    def train_seconds(self) -> float:
        """Time spent building, compiling and training, over all resumes, without evaluation."""
        return self._counters.train_seconds

    @property
    def driver(self) -> str:
        return self._driver.name

    @property
    def device(self) -> str:
        return self._engine.device.name

    @property
    def next_round(self) -> int:
        """Steps until the next evaluation is due, or 0 when the budget is spent."""
        every = self.settings.evaluation.every or self.budget
        return min(every - self.steps % every, self.budget - self.steps)

    @property
    def evaluated_steps(self) -> int | None:
        """`steps` at the latest call of `evaluate`."""
        return self._counters.evaluated_steps

    @property
    def best_steps(self) -> int | None:
        return self._counters.best_steps

    @property
    def best_return(self) -> float | None:
        """The best policy's mean on the episodes that chose it, which flatters it. `score` does not."""
        return self._counters.best_return

    def run(
        self,
        steps: int | None = None,
        on_progress: Callable[[Progress], object] | None = None,
        should_stop: Callable[[], bool] | None = None,
    ) -> None:
        """Train for `steps`, rounded up to whole rollouts, or for the rest of the budget. It never goes beyond.

        The result does not depend on how the budget is split into calls. `should_stop` is asked between updates,
        and Ctrl-C waits for that moment too, so the trainer can then be saved or go on.
        """
        if self._closed:
            raise InputError("This trainer is closed.")
        if steps is not None and not 0 <= steps < math.inf:
            raise InputError(f"steps must be 0 or more, not {steps}.")
        plan, window, stride = self._plan, Window(), 1
        wanted = plan.rollouts if steps is None else math.ceil(steps / plan.rollout_size)
        end = min(self._counters.rollouts + wanted, plan.rollouts)
        with deferred_interrupt() as interrupted, one_blas_thread():
            while (done := self._counters.rollouts) < end and not interrupted() and not (should_stop and should_stop()):
                report_at = min(end, done + plan.report_every - done % plan.report_every)
                rollouts = min(stride, report_at - done)
                seconds = self._advance(rollouts, window)
                if plan.looks_ahead and done > plan.warm_up:
                    stride = int(np.clip(rollouts * CALL_SECONDS / seconds, 1, self._driver.most_rollouts))
                if on_progress and done + rollouts == report_at:
                    metrics = {"norm/weights": self._engine.weight_norm(), "train/episodes": self.episodes}
                    if self.settings.environment.on_error == "restart":
                        metrics["train/environment_errors"] = self._counters.environment_errors
                    on_progress(
                        Progress(self.steps, self.budget, self.episodes, self.updates, window.metrics() | metrics)
                    )
                    window = Window()
        if wanted and self.steps == self.budget and not self.updates and self.settings.agent.waits_for_episodes:
            logger.warning(
                f"This run learned nothing: an update needs {self.settings.agent.waits_for_episodes} whole episodes, "
                f"and {self.episodes} ended. Set agent.batch_episodes to null, or environment.max_episode_steps."
            )

    def _advance(self, rollouts: int, window: Window) -> float:
        started, counters, plan = time.perf_counter(), self._counters, self._plan
        values = plan.values(counters.rollouts, rollouts, counters.episodes, counters.updates)
        metrics = self._engine.advance(self._driver, values, counters.rollouts)
        seconds = time.perf_counter() - started
        sums: Any = np.add(counters.selection.sums, [metrics[name].sum(dtype=float) for name in EPISODE_SUMS])
        self._counters = replace(
            counters,
            rollouts=counters.rollouts + rollouts,
            episodes=counters.episodes + int(metrics["episodes/count"].sum()),
            updates=counters.updates + int(np.count_nonzero(metrics[GRADIENT_STEPS])),
            gradient_steps=counters.gradient_steps + int(metrics[GRADIENT_STEPS].sum()),
            train_seconds=counters.train_seconds + seconds,
            environment_errors=counters.environment_errors + int(np.sum(metrics.get(ENVIRONMENT_ERRORS, 0))),
            selection=replace(counters.selection, sums=tuple(sums.tolist())),
        )
        if self._writer:
            self._writer.write()
        window.add(metrics, {name: values[name] for name in plan.schedules}, rollouts * plan.rollout_size, seconds)
        return seconds

    def policy(self) -> Policy:
        """The policy with the latest weights."""
        return Policy(self._interface, self._actor, self._engine.arrays(self._actor.shapes))

    def evaluate(self) -> Evaluation:
        """Play the latest policy on the selection episodes, and keep it if none was better."""
        self._begin_evaluation()
        result = self._play(self.policy(), Stream.SELECTION_EPISODES, self.settings.evaluation.selection_episodes)
        self._keep_if_best(result)
        return result

    def select(self) -> Evaluation | None:
        """`evaluate` at the end of a round, on as many episodes as `evaluation.selection_share` leaves room for.

        None if that was not enough. If it is not enough in the last round, the latest policy is delivered.
        """
        settings = self.settings.evaluation
        if settings.selection_share is None or not self.steps:
            return self.evaluate()
        self._begin_evaluation()
        so_far, result = self._counters.selection, None
        left = int((1 - SAMPLING_SHARE) * settings.selection_share * self.budget) - so_far.steps
        rounds = 1 + math.ceil((self.budget - self.steps) / (settings.every or self.budget))
        length = max(so_far.longest, so_far.train_length or 2 * self.steps / self.settings.count)
        if allowed := allowance(left, rounds, min(length, settings.max_steps), settings.selection_episodes):
            result = self._play_within(self.policy(), *allowed)
            is_whole = not result.cut_off or allowed.max_steps >= settings.max_steps
            self._change_selection(longest=max(result.lengths) * (1 if is_whole else 2))
            if is_whole or (rounds == 1 and self.best_steps is not None and allowed.max_steps >= so_far.longest):
                self._keep_if_best(result)
                return result if is_whole else None
        if rounds == 1:
            self._keep(None)
        return None

    def _begin_evaluation(self) -> None:
        if self._best_is_stale:
            self._evaluate_best_again()
        selection = self._counters.selection.after_round()
        self._counters = replace(self._counters, evaluated_steps=self.steps, selection=selection)

    def _evaluate_best_again(self) -> None:
        """Its return was earned on another state of the environment, and cannot be compared with today's."""
        if self.best_steps is not None:
            episodes = len(self._counters.selection.best_returns) or self.settings.evaluation.selection_episodes
            result = self._play(self.best_policy(), Stream.SELECTION_EPISODES, episodes)
            self._counters = replace(self._counters, best_return=result.mean)
            self._change_selection(best_returns=result.distinct_returns)
        self._best_is_stale = False

    def _keep_if_best(self, result: Evaluation) -> None:
        best_return, best_returns = self._counters.best_return, self._counters.selection.best_returns
        if best_return is None or is_as_good(result, best_returns, best_return):
            self._keep(result)

    def _keep(self, result: Evaluation | None) -> None:
        self._best = self._engine.arrays(self._engine.learned)
        self._counters = replace(self._counters, best_steps=self.steps, best_return=result.mean if result else None)
        self._change_selection(best_returns=result.distinct_returns if result else ())

    def _change_selection(self, **changes: Any) -> None:
        self._counters = replace(self._counters, selection=replace(self._counters.selection, **changes))

    def best_policy(self) -> Policy:
        """The policy that `evaluate` found best, the later one on a tie. Before any evaluation, the latest."""
        return Policy(self._interface, self._actor, self._best) if self._best else self.policy()

    def score(self) -> Evaluation:
        """The best policy on fresh episodes, which neither trained nor chose it."""
        score = self._play(self.best_policy(), Stream.SCORED_EPISODES, self.settings.evaluation.episodes)
        self._compare_with_sampling(score)
        return score

    def _compare_with_sampling(self, score: Evaluation) -> None:
        """Training samples its actions. If it has earned clearly more than the score, that may be why."""
        settings, so_far = self.settings.evaluation, self._counters.selection.after_round()
        bar = score.interval[1] if len(score.distinct_returns) > 1 else score.mean
        if self._actor.samples or not self._actor.is_stochastic or so_far.train_return is None:
            return
        share, episodes = settings.selection_share, max(settings.selection_episodes, 2)
        left = share * self.budget - so_far.steps if share else episodes * settings.max_steps
        episodes = min(episodes, int(left / max(so_far.train_length or 1, 1)))
        if so_far.train_return > bar and episodes > 1:
            sampled = self._play_within(self.best_policy().sampling(), episodes, int(left // episodes))
            if not sampled.cut_off and sampled.interval[0] > bar:
                logger.warning(
                    f"This policy does clearly better when it samples its actions: it earns {sampled.mean:.4g} on the "
                    f"selection episodes, against a score of {score.mean:.4g}. Set evaluation.sample to true."
                )

    def fit(self, on_progress: Callable[[Progress], object] | None = None) -> Evaluation:
        """Spend the rest of the budget in rounds of `run` and `select`, and return the `score`."""
        round_has_ended = not self.next_round or self.steps % (self.settings.evaluation.every or self.budget) == 0
        if (self.steps or self.traces) and round_has_ended and self.evaluated_steps != self.steps:
            self.select()
        while self.next_round:
            self.run(self.next_round, on_progress)
            self.select()
        return self.score()

    def _play(self, policy: Policy, stream: Stream, episodes: int, max_steps: int | None = None) -> Evaluation:
        if not self._closed:
            return self._evaluator.play(policy, stream, episodes, max_steps)
        with Evaluator(self.inspection, self._interface, self.settings.evaluation, self.settings.training.seed) as own:
            return own.play(policy, stream, episodes, max_steps)

    def _play_within(self, policy: Policy, episodes: int, max_steps: int) -> Evaluation:
        """Selection episodes that count towards `evaluation.selection_share`."""
        before, limit = self._evaluator.steps, max_steps if max_steps < self.settings.evaluation.max_steps else None
        result = self._play(policy, Stream.SELECTION_EPISODES, episodes, limit)
        self._change_selection(steps=self._counters.selection.steps + self._evaluator.steps - before)
        return result

    def save_best(self, folder: Folder) -> None:
        """Write what had been learned at the best evaluation, for `warm_start`."""
        checkpoint.save_learned(
            folder, self._interface, self._engine.design(), self._best or self._engine.arrays(self._engine.learned)
        )

    def warm_start(self, folder: Folder) -> None:
        """Begin from what `save_best` wrote. Counters, schedules, memory and episodes are this run's own."""
        if self.steps:
            raise InputError("A warm start must come before the first step.")
        if (units := checkpoint.learned_units(folder, self._interface)) != self._interface.units:
            checkpoint.load_learned(folder, self._interface, self._engine.design())  # A refusal must change nothing.
            self.close()
            self._assemble(units, time.perf_counter() - self.train_seconds)
        learned = checkpoint.load_learned(folder, self._interface, self._engine.design())
        self._engine.assign(select(learned, self._engine.learned, folder))
        self._best, self._counters = {}, checkpoint.Counters(train_seconds=self.train_seconds)
        self._pretrain(fill=False)  # the clone has just been replaced

    def save(self, folder: Folder) -> None:
        """Write a checkpoint. If that is interrupted, the folder's earlier checkpoint stays whole."""
        driver = "host" if self.driver == "host" else self._requested.driver  # `auto` may yet fall back to the host
        portable = changed(self.settings, training={"device": self._requested.device, "driver": driver})
        settings = portable.model_dump(mode="json", include=set(Settings.model_fields))
        engine = self._engine
        position = self._driver.position() | prefixed(recorder=self._writer.position() if self._writer else {})
        parts = engine.arrays(engine.state), self._best, position, engine.memory_content()
        fingerprint = None if self._best_is_stale else self.inspection.fingerprint
        content = checkpoint.Checkpoint(settings, self._interface, self._counters, *parts, fingerprint)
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
            before = Settings.model_validate(saved.settings)
        settings, given = resumed_settings(folder, before, environment, steps, device, trust)
        trainer = cls.__new__(cls)
        trainer._build(settings, given, (folder, saved, before))
        return trainer

    def _restore(self, folder: Folder, saved: checkpoint.Checkpoint, before: Settings) -> None:
        self._counters = saved.counters
        if self.budget < self.steps:
            raise InputError(f"The budget of {self.budget:,} steps is below the {self.steps:,} that are already done.")
        engine, same_driver = self._engine, (self.driver == "host") == (before.training.driver == "host")
        kept = {n: tuple(v.shape) for n, v in engine.state.items() if same_driver or not n.startswith("episode/")}
        engine.assign(select(saved.state, kept, folder))
        self._best = saved.best and select(saved.best, engine.learned, folder)
        with reading(folder):
            engine.fill_memory(saved.memory)
            if self._writer:
                self._writer.restore(under("recorder/", saved.position))
            if same_driver:
                self._driver.restore(saved.position)
        if not same_driver:
            logger.warning(f"This environment needs the {self.driver} driver, so it starts new episodes.")
        now = self.inspection.fingerprint
        self._best_is_stale = not (saved.fingerprint and saved.fingerprint.has_code and now.has_code)
        if saved.fingerprint and (changes := now.changes_since(saved.fingerprint)):
            logger.warning(
                f"The environment is not what it was at the checkpoint: {changes}. "
                "The best policy so far is evaluated again on it."
            )
            self._evaluate_best_again()
        if self.budget != before.training.steps:
            stretched = [name for name, s in self._plan.schedules.items() if getattr(s, "duration", 0) is None]
            logger.warning(
                f"The budget changes from {before.training.steps:,} to {self.budget:,} steps."
                + (f" The schedules of {' and '.join(stretched)} stretch to fit it." if stretched else "")
            )

    def close(self) -> None:
        """Close the environments and end their workers. Policies can still be taken and saved."""
        self._closed = True
        self._driver.close()
        self._evaluator.close()
        if self._writer:
            self._writer.write(everything=True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

"""The core under both `Trainer` and `Agent`: it holds a run's state, and alternates collecting and learning."""

import math
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any, Generic, TypeVar

import numpy as np

from rlcore import seeds
from rlcore.algorithms import build_algorithm
from rlcore.algorithms.base import Algorithm, OffPolicy, OnPolicy
from rlcore.algorithms.programs import uses_xla
from rlcore.backend.cores import size_thread_pool
from rlcore.backend.devices import Device, choose_device, fills_a_gpu, make_deterministic
from rlcore.backend.ram import require_room
from rlcore.collectors.base import Collector, MetricTable, NumpyParams
from rlcore.collectors.behavior_policy import BehaviorPolicy
from rlcore.collectors.compiled import CompiledCollector
from rlcore.collectors.host import HostCollector
from rlcore.collectors.lag import LaggingPolicy
from rlcore.collectors.recorder import TraceWriter
from rlcore.collectors.whole_episodes import WholeEpisodes
from rlcore.config import Settings
from rlcore.errors import InputError, TrainingError
from rlcore.memory.batch import Batch
from rlcore.memory.replay import HEAD, allocate, fill, used_rows
from rlcore.ops import Hyperparameters, State, tf
from rlcore.policy.arrays import Arrays, prefixed, under
from rlcore.policy.interface import Interface
from rlcore.policy.storage import Folder, reading, select
from rlcore.progress import GRADIENT_STEPS, MetricsAccumulator, Progress
from rlcore.training import checkpoint, time_limit
from rlcore.training.checkpoint import NamedArrays, Snapshot
from rlcore.training.learner import Learner
from rlcore.training.lookahead import Lookahead
from rlcore.training.off_policy import OffPolicyLearner
from rlcore.training.offline import OfflineLearner
from rlcore.training.on_policy import OnPolicyLearner
from rlcore.training.schedules import Counters, Schedules
from rlcore.training.updates import MAX_ROLLOUTS, CompiledLearner, compiled_learner, fused_loop

C = TypeVar("C", bound=Collector)


class TrainingCore(Generic[C]):
    """A call that succeeds replaces `state` whole, and one that fails leaves it as it was.

    The replay buffer is too large for that, and changes in place.
    """

    def __init__(
        self,
        settings: Settings,
        interface: Interface,
        requested_device: str,
        build_collector: Callable[[BehaviorPolicy, TraceWriter | None], C],
        interactive: bool = False,
        starts_workers: bool = False,
    ) -> None:
        """`interactive` is for the user's own loop, in which the environment copies do not step in lockstep. If the
        collector `starts_workers`, the update compiles meanwhile."""
        self.settings, self.interface, self._interactive = settings, interface, interactive
        self.algorithm = algorithm = build_algorithm(settings, interface)
        self.device = device = _device_for(algorithm, settings, requested_device)
        make_deterministic(device)
        self.behavior, self.learner = BehaviorPolicy(algorithm), build_learner(algorithm, settings, interactive)
        self.counters = Counters()
        self.schedules = Schedules(settings, self.counters, interactive)
        _require_room(self.learner, self.schedules.rollout_size)
        initial, replay = self.learner.initial_state(settings.training.seed), self.learner.replay
        self._key, self._memory_is_damaged = seeds.key(settings.training.seed, seeds.Stream.LEARNING), False
        self.state: State = {}
        self.assign(initial)
        with tf.device(device.path):
            self.memory = allocate(replay.layout, device.is_cpu) if replay else {}
            if starts_workers:
                self._compile_ahead()
            self.writer = TraceWriter(interface, recorder) if (recorder := settings.training.recorder) else None
            self.collector = collector = build_collector(self.behavior, self.writer)
            source = self._source = _wrapped(collector, settings, interactive)
            self._fused = None
            if isinstance(source, CompiledCollector) and not self.learner.packing.groups:
                self._fused = fused_loop(self.learner, source.graph)
            self._lookahead = self._new_lookahead()
        self.head_start = 0.0
        """The seconds for which the latest call of `train` had already run in the background."""
        self.assign(collector.initial_state())

    def _new_lookahead(self) -> Lookahead | None:
        """None unless training is a pure function. A replay buffer changes in place, and a user's code might."""
        loop, source, key, path = self._fused, self._source, self._key, self.device.path
        is_pure = not (self.memory or self.writer or self.settings.agent.code) and uses_xla(self.algorithm)
        if not (loop and isinstance(source, CompiledCollector) and is_pure):
            return None

        def advance(state: State, hyper: np.ndarray, first: int) -> tuple[State, MetricTable]:
            with tf.device(path):
                return loop.advance(source, state, {}, hyper, key, first)

        return Lookahead(advance)

    @cached_property
    def compiled(self) -> CompiledLearner:
        with tf.device(self.device.path):
            return compiled_learner(self.learner)

    # Training

    @property
    def max_rollouts(self) -> int:
        """The most rollouts that the next call of `train` can take."""
        return MAX_ROLLOUTS if self._fused and not self.writer and self.schedules.are_predictable else 1

    @property
    def calls_ahead(self) -> list[int]:
        """The rollouts of each call of `train` that has been begun in the background."""
        return self._lookahead.sizes if self._lookahead else []

    def begin_call(self, rollouts: int) -> bool:
        """Begin the call after those, if this kind of run can. The first call compiles, and stays on this thread."""
        is_compiled = self._fused and self._fused.run.programs and not tf.config.functions_run_eagerly()
        if not (self._lookahead and is_compiled and self.schedules.are_predictable):
            return False
        ahead = sum(self.calls_ahead)
        self._lookahead.add(
            self.state, self.schedules.upcoming(ahead + rollouts)[ahead:], self.counters.rollouts + ahead
        )
        return True

    def cancel_calls(self) -> None:
        if self._lookahead:
            self._lookahead.cancel()

    def train(self, rollouts: int = 1) -> MetricTable:
        """Collect a rollout and learn from it, `rollouts` times. Returns a row of metrics for each."""
        with self.writing_memory():
            try:
                state, metrics, steps = self._collect_and_learn(rollouts)
                self._commit(state, metrics, steps)
            except BaseException:
                self.cancel_calls()
                self._source.discard_rollout()
                raise
        return metrics

    def _collect_and_learn(self, rollouts: int) -> tuple[State, MetricTable, int]:
        """The new state, the metrics, and the environment steps of each rollout."""
        index = self.counters.rollouts
        if self._fused and isinstance(self._source, CompiledCollector):
            table, now, self.head_start = self.schedules.upcoming(rollouts), time.perf_counter(), 0.0
            if self._lookahead and (begun := self._lookahead.take(self.state, table, index)):
                self.head_start = max(min(begun.ended, now) - begun.started, 0)
                state, metrics = begun.state, self._source.finish(begun.metrics, index, None)
            else:
                state, metrics = self._fused.train(self._source, self.state, self.memory, table, self._key, index)
            return state, metrics, self.schedules.rollout_size
        hyper = self.schedules.current()
        if isinstance(self._source, HostCollector):
            self._compile_ahead()
        batch, steps, episode_metrics, collector_state = self._source.collect(self.state, hyper, index)
        state = {name: value for name, value in self.state.items() if name not in collector_state}
        metrics = {GRADIENT_STEPS: np.zeros(1 if steps else 0)}  # Without a step or a batch, no rollout took place.
        if batch is not None:
            state, metrics = self._learn(state, batch, hyper, self.counters.timesteps + steps)
        return state | collector_state, metrics | episode_metrics, steps

    def _compile_ahead(self) -> None:
        """An on-policy agent's first rollout may take as long as compiling does. Its update has no side effect."""
        settings, learner = self.settings, self.learner
        is_plain = isinstance(learner, OnPolicyLearner) and not (
            learner.padded or settings.costs or settings.agent.code
        )
        if is_plain and not self.compiled.run.programs:
            hyper = self.schedules.current().replace(epochs=0)
            spec = self.behavior.batch_spec(settings.rollout_steps, settings.count)
            batch = tf.nest.map_structure(lambda each: np.zeros(each.shape, each.dtype.as_numpy_dtype), spec)
            self.compiled.run.compile_ahead(*self.compiled.arguments(self.state, {}, batch, hyper))

    def update(self, batch: Batch) -> MetricTable:
        """Learn from `batch` now, even before `learning_starts`."""
        with self.writing_memory():
            hyper = self.schedules.current().replace(**{"learning_starts": -1} if self.learner.replay else {})
            state, metrics = self._learn(self.state, batch, hyper, self.counters.timesteps)
            self._commit(state, metrics, 0)
        return metrics

    def _learn(self, state: State, batch: Batch, hyper: Hyperparameters, timesteps: int) -> tuple[State, MetricTable]:
        hyper = hyper.replace(timesteps=timesteps - int(batch.valid.sum()))  # the count before this batch
        index = self.counters.rollouts + self._interactive  # Saved agents number their rollouts from 1.
        return self.compiled.update(state, self.memory, batch, hyper, self._key, index)

    def _commit(self, state: State, metrics: MetricTable, steps: int) -> None:
        """Adopt the result of some rollouts of `steps` each, unless learning has diverged."""
        counters, gradient_steps = self.counters, metrics[GRADIENT_STEPS]
        diverged = np.flatnonzero(~np.isfinite([gradient_steps, *_losses_and_norms(metrics).values()]).all(0))
        until = int(diverged[0]) + 1 if len(diverged) else len(gradient_steps)
        self.require_finite(state, metrics, f"at step {counters.timesteps + until * steps}")
        self.set_state(state)
        self.count(len(gradient_steps) * steps, int(np.sum(metrics.get("episodes/count", 0))))
        counters.rollouts += len(gradient_steps)
        counters.updates += int(np.count_nonzero(gradient_steps))
        counters.gradient_steps += int(gradient_steps.sum())

    def count(self, timesteps: int, episodes: int) -> None:
        """`train` counts the steps that it takes. `Agent` counts those of the user's loop as they arrive."""
        self.counters.timesteps += timesteps
        self.counters.episodes += episodes

    def store(self, batches: Iterable[Batch]) -> None:
        """Add steps to the normalisers and the replay buffer, without gradient steps."""
        with self.writing_memory():
            state, hyper = self.state, self.schedules.current()
            for batch in batches:
                state = self.compiled.store(self.compiled.update_normalizers(state, batch, hyper), self.memory, batch)
            self.require_finite(state, {}, f"at step {self.counters.timesteps}")
            self.set_state(state)

    def metric_names(self, batch: Batch) -> list[str]:
        """What an update reports. Before the first one, this traces it for a batch of this shape."""
        if not self.compiled.metric_names:
            self.compiled.run.trace(*self.compiled.arguments(self.state, self.memory, batch, self.schedules.current()))
        return self.compiled.metric_names

    def progress(self, accumulator: MetricsAccumulator, **more: float) -> Progress:
        """A report of the metrics that `accumulator` has gathered."""
        networks = self.arrays(_network_weights(self.algorithm))
        norm = math.sqrt(sum(float(np.square(value).sum()) for value in networks.values()))
        metrics = accumulator.metrics() | {"norm/weights": norm, "train/episodes": self.counters.episodes} | more
        counters = self.counters
        return Progress(counters.timesteps, self.settings.training.steps, counters.episodes, counters.updates, metrics)

    # Guards

    @contextmanager
    def writing_memory(self) -> Iterator[None]:
        """Runs on the training device. After an error inside, the replay buffer can no longer be trusted."""
        self._require_intact_memory()
        try:
            with tf.device(self.device.path):
                yield
        except BaseException:
            self._memory_is_damaged = bool(self.memory)
            raise

    def _require_intact_memory(self) -> None:
        if self._memory_is_damaged:
            raise TrainingError(
                "An earlier error may have left part of a rollout in the replay buffer, so training can "
                "neither go on nor be saved. The policies are sound. Load the last checkpoint to go on."
            )

    def require_finite(self, state: Arrays, metrics: MetricTable, when: str) -> None:
        for name, what in self.learner.variances.items():
            if not np.isfinite(np.asarray(state[name])).all():
                raise TrainingError(
                    f"The {what} is too large to normalise: its variance had overflowed {when}. "
                    "Scale it down, or clip it."
                )
        for name, column in _losses_and_norms(metrics).items():
            if not np.isfinite(column).all():
                raise TrainingError(
                    f"Learning diverged: {name} is not finite {when}. "
                    "Try a lower learning rate, or normalised observations and rewards."
                )

    # State

    def set_state(self, state: State) -> None:
        self.state, self.params = state, NumpyParams(state)

    def assign(self, arrays: Arrays) -> None:
        """Replace some entries of the state by copies of `arrays` on the training device."""
        with tf.device(self.device.path):
            self.set_state(self.state | {name: tf.identity(value) for name, value in arrays.items()})

    def arrays(self, names: Iterable[str]) -> NamedArrays:
        """Copies in NumPy."""
        return {name: np.array(self.state[name]) for name in names}

    def learned(self) -> NamedArrays:
        """The weights, optimiser moments and normalisers."""
        return self.arrays(self.learner.weights)

    def select_learned(self, arrays: Arrays, folder: Folder) -> NamedArrays:
        """The same out of arrays that were loaded from `folder`, or an error if they do not fit."""
        return select(arrays, {name: weight.shape for name, weight in self.learner.weights.items()}, folder)

    def snapshot(self) -> Snapshot:
        self._require_intact_memory()
        replay = self.learner.replay
        memory = used_rows(self.memory, replay.rows_in_use(np.asarray(self.state[HEAD]))) if replay else {}
        position = self._source.state_dict() | prefixed(recorder=self.writer.position() if self.writer else {})
        return Snapshot(self.arrays(self.state), position, self.learner.packing.unpack(memory, "states/{}"))

    def restore(self, folder: Folder, saved: Snapshot, counters: Counters, episodes: bool = True) -> None:
        """Without `episodes`, the running episodes are left out, since another kind of collector saved them."""
        shapes = {n: tuple(x.shape) for n, x in self.state.items() if episodes or not n.startswith("episode/")}
        # Format version 1 did not look for a time limit.
        shapes = {n: shape for n, shape in shapes.items() if n in saved.state or not n.startswith(time_limit.PREFIX)}
        self.assign(select(saved.state, shapes, folder))
        vars(self.counters).update({name: getattr(counters, name) for name in vars(self.counters)})
        with reading(folder):
            with tf.device(self.device.path):
                fill(self.memory, self.learner.packing.pack(saved.memory, "states/{}"))
            if self.writer:
                self.writer.restore(under("recorder/", saved.position))
            if episodes:
                self._source.load_state_dict(saved.position)

    def save_warm_start(self, folder: Folder, learned: NamedArrays) -> None:
        checkpoint.save_learned(folder, self.interface, self._architecture(), learned)

    def load_warm_start(self, folder: Folder) -> tuple[NamedArrays, Interface]:
        """The arrays for `warm_start`, and the interface that a core needs for them. Nothing changes yet."""
        if self.counters.timesteps:
            raise InputError("A warm start must come before the first step.")
        learned, interface, kind = checkpoint.load_learned(folder, self.interface, self._architecture())
        if kind != self.settings.agent.type:  # From a clone, IQL's critics start anew.
            learned = self.learned() | learned
        return self.select_learned(learned, folder), interface

    def warm_start(self, learned: NamedArrays) -> None:
        self.assign(learned)
        self.counters.is_warm = not self.settings.dataset  # A data set is there whole from the first step.

    def _architecture(self) -> dict[str, Any]:
        """What a warm start must match. A Keras model's JSON is left out, as the names of its layers vary."""
        agent, definition = self.algorithm.settings, self.algorithm.actor.definition
        critic = getattr(agent, "critic", None)
        return {
            "agent type": agent.type,
            "optimizer": getattr(agent, "optimizer", None),
            "normalize_rewards": getattr(agent, "normalize_rewards", None),
            "preprocessing": definition["preprocessing"],
            "network": {part: value for part, value in definition["network"].items() if part != "keras"},
            "critic": critic and critic.model_dump(mode="json"),
            "heads": {name: head | {"initial_log_std": None} for name, head in definition["heads"].items()},
        }

    def write_traces(self) -> None:
        """Let a recorder write the files that are full."""
        if self.writer:
            self.writer.write()

    def close(self) -> None:
        """Close the environments, and write all episodes that have ended."""
        if self._lookahead:
            self._lookahead.close()
        self._source.close()
        if self.writer:
            self.writer.write(everything=True)


def _network_weights(algorithm: Algorithm) -> list[str]:
    return [name for name in algorithm.weights if name.startswith(("actor/", "critic"))]


def _device_for(algorithm: Algorithm, settings: Settings, requested: str) -> Device:
    weights = sum(math.prod(algorithm.weights[name].shape) for name in _network_weights(algorithm))
    batch_size = getattr(settings.agent, "batch_size", None) or settings.count * settings.rollout_steps
    if not algorithm.actor.convolves:  # Those have their own way to use all cores.
        size_thread_pool(weights * batch_size)
    is_small = not fills_a_gpu(weights, batch_size, settings.count, algorithm.actor.convolves)
    return choose_device("cpu" if requested == "auto" and is_small else requested)


def _wrapped(collector: Collector, settings: Settings, interactive: bool) -> Collector:
    if settings.agent.episodes_per_update and not interactive:  # The interactive collector queues episodes itself.
        return WholeEpisodes(collector, settings)
    if isinstance(collector, HostCollector) and (lag := getattr(settings.agent, "policy_lag", 0)):
        return LaggingPolicy(collector, lag, settings.training.steps // (settings.count * settings.rollout_steps))
    return collector


def build_learner(algorithm: Algorithm, settings: Settings, interactive: bool = False) -> Learner:
    if settings.dataset:
        return OfflineLearner(algorithm, 1)
    if isinstance(algorithm, OffPolicy):
        return OffPolicyLearner(
            algorithm, settings.count, settings.rollout_steps, 0 if interactive else len(settings.costs)
        )
    if isinstance(algorithm, OnPolicy):
        padded = interactive or bool(settings.agent.episodes_per_update)
        return OnPolicyLearner(algorithm, settings.count, padded)
    return Learner(algorithm, settings.count)


def _require_room(learner: Learner, rollout_size: int) -> None:
    """Refuses a run that cannot fit into RAM. The sizes are lower bounds, so nothing that would run is refused."""
    weights = sum(math.prod(weight.shape) for weight in learner.weights.values())
    require_room("The network with its optimiser", 2 * 4 * weights, "Make agent.network smaller.")
    frames = sum(spec.size * np.dtype(spec.dtype).itemsize for spec in learner.preprocessing.stored.values())
    step = 2 * frames + 4 * sum(spec.size for spec in learner.algorithm.interface.actions.values()) + 16
    require_room("A rollout", rollout_size * step, "Lower environment.count or agent.rollout_steps.")
    if isinstance(learner, OffPolicyLearner | OfflineLearner):
        batches = rollout_size if isinstance(learner, OfflineLearner) else 1
        require_room(
            "A batch",
            batches * getattr(learner.algorithm.settings, "batch_size") * step,  # noqa: B009
            "Lower agent.batch_size.",
        )


def _losses_and_norms(metrics: MetricTable) -> MetricTable:
    return {name: column for name, column in metrics.items() if name.startswith(("loss/", "norm/"))}

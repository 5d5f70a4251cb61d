"""A learner's functions, compiled: by themselves, or in one loop with the rollouts of a tensor environment."""

import numpy as np

from rlcore.algorithms.programs import identity_of, shared_program, uses_xla
from rlcore.backend.functions import Function
from rlcore.collectors.base import MetricTable
from rlcore.collectors.compiled import CompiledCollector, RolloutGraph
from rlcore.memory.batch import Batch
from rlcore.memory.replay import Variables
from rlcore.ops import Hyperparameters, State, TensorRandom, tf
from rlcore.ops.loops import MAX_METRICS, Metrics, pack
from rlcore.policy import Array
from rlcore.training.learner import Learner

MAX_ROLLOUTS = 256
"""The most rollouts in one call of a `FusedLoop`."""

# An update is traced once for each length of a padded batch. That is intended, so TensorFlow's warning is dropped.
tf.get_logger().addFilter(lambda record: not ("retracing" in (text := record.getMessage()) and "rlcore." in text))


class CompiledLearner:
    """Takes batches in NumPy. It holds no state, so that agents can share it."""

    def __init__(self, learner: Learner, identity: str | None) -> None:
        self._learner, xla = learner, uses_xla(learner.algorithm)
        self.metric_names: list[str] = []
        """Filled when `run` is traced."""
        self.run = Function(self._update, xla, identity, self.metric_names)
        self._normalize, self._store = (Function(f, xla) for f in (self._update_normalizers, learner.store))
        self._packing = learner.packing

    def arguments(
        self, state: State, memory: Variables, batch: Batch, hyper: Hyperparameters, key: int = 0, index: int = 0
    ) -> tuple[State, Variables, Batch, Array, Array]:
        """What `run` takes. `key` and `index` select the random numbers."""
        state, batch = self._packing.pack_state(state), self._packing.pack_batch(batch)
        return state, memory, batch, hyper.to_vector(), np.array([key, index], np.int64)

    def update(
        self, state: State, memory: Variables, batch: Batch, hyper: Hyperparameters, key: int, index: int
    ) -> tuple[State, MetricTable]:
        state, row = self.run(*self.arguments(state, memory, batch, hyper, key, index))
        return self._packing.unpack_state(state), dict(zip(self.metric_names, row.numpy()[:, None], strict=False))

    def update_normalizers(self, state: State, batch: Batch, hyper: Hyperparameters) -> State:
        packing, vector = self._packing, hyper.to_vector()
        return packing.unpack_state(self._normalize(packing.pack_state(state), packing.pack_batch(batch), vector))

    def store(self, state: State, memory: Variables, batch: Batch) -> State:
        packing = self._packing
        return packing.unpack_state(self._store(packing.pack_state(state), memory, packing.pack_batch(batch)))

    def _update(self, state: State, memory: Variables, batch: Batch, vector: Array, key: Array) -> tuple[State, Array]:
        hyper = Hyperparameters.from_vector(self._learner.algorithm.settings, vector)
        state, metrics = self._learner.update(state, memory, batch, hyper, TensorRandom(key[0]).fork(key[1]))
        return state, pack(metrics, self.metric_names)

    def _update_normalizers(self, state: State, batch: Batch, vector: Array) -> State:
        hyper = Hyperparameters.from_vector(self._learner.algorithm.settings, vector)
        return self._learner.update_normalizers(state, batch, hyper)


def compiled_learner(learner: Learner) -> CompiledLearner:
    key = "update", type(learner), learner.count, learner.padded, learner.replay and learner.replay.fields.get("costs")
    return shared_program(learner.algorithm, key, lambda: CompiledLearner(learner, identity_of(learner.algorithm, key)))


class FusedLoop:
    """Alternates rollouts and updates inside one compiled call. It holds no state, so that agents can share it."""

    def __init__(self, learner: Learner, graph: RolloutGraph, identity: str | None) -> None:
        self._learner, self._graph, xla = learner, graph, uses_xla(learner.algorithm)
        self._metric_names: list[str] = []
        self.run = Function(self._loop, xla, identity, self._metric_names)
        self._run_once = Function(self._iteration, xla)

    def train(
        self, collector: CompiledCollector, state: State, memory: Variables, hyper: np.ndarray, key: int, index: int
    ) -> tuple[State, MetricTable]:
        """A rollout and its update for each row of `hyper`. The first is the run's rollout number `index`."""
        if not collector.writer:
            state, metrics = self.advance(collector, state, memory, hyper, key, index)
            return state, collector.finish(metrics, index, None)
        # The loop does not keep the transitions, so a recorder gets one rollout at a time.
        state, episode, batch, found = self._run_once(*collector.split(state), memory, hyper[0], np.array([key, index]))
        metrics = {name: value.numpy()[None] for name, value in found.items()}
        return state | episode, collector.finish(metrics, index, batch)

    def advance(
        self, collector: CompiledCollector, state: State, memory: Variables, hyper: np.ndarray, key: int, index: int
    ) -> tuple[State, MetricTable]:
        """`train` up to the collector's `finish`. It changes nothing but `memory`."""
        padded = np.zeros((MAX_ROLLOUTS, hyper.shape[1]), np.float32)
        padded[: len(hyper)] = hyper
        state, episode, rows = self.run(*collector.split(state), memory, padded, np.array([key, index, len(hyper)]))
        return state | episode, dict(zip(self._metric_names, rows.numpy()[: len(hyper)].T, strict=False))

    def _iteration(
        self, state: State, episode: State, memory: Variables, vector: Array, key: Array
    ) -> tuple[State, State, Batch, Metrics]:
        hyper = Hyperparameters.from_vector(self._learner.algorithm.settings, vector)
        random = TensorRandom(key[0]).fork(key[1])
        episode, batch, episode_metrics = self._graph.rollout(state, episode, hyper, random)
        state, metrics = self._learner.update(state, memory, batch, hyper, random)
        return state, episode, batch, metrics | episode_metrics

    def _loop(
        self, state: State, episode: State, memory: Variables, hyper: Array, counters: Array
    ) -> tuple[State, State, Array]:
        key, first, rollouts = tf.unstack(counters)
        interface = self._graph.interface
        width = MAX_METRICS + 4 + 3 * len(interface.states) + len(interface.masks)  # with episode sums and faults

        def body(i: Array, state: State, episode: State, rows: Array) -> tuple:
            vector = tf.gather(hyper, i)
            state, episode, _, metrics = self._iteration(state, episode, memory, vector, tf.stack([key, first + i]))
            row = pack(metrics, self._metric_names, width)
            return i + 1, state, episode, tf.tensor_scatter_nd_update(rows, [[i]], [row])

        start = tf.constant(0, tf.int64), state, episode, tf.zeros((MAX_ROLLOUTS, width))
        return tf.while_loop(lambda i, *_: i < rollouts, body, start)[1:]


def fused_loop(learner: Learner, graph: RolloutGraph) -> FusedLoop:
    key = graph.cache_key and ("fused", graph.cache_key)
    lasting = key if type(graph.env).__module__.startswith("rlcore.") else None  # A user's code may have been edited.
    algorithm = learner.algorithm
    return shared_program(algorithm, key, lambda: FusedLoop(learner, graph, identity_of(algorithm, lasting)))

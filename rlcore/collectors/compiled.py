"""The compiled collector: acts and steps a tensor environment inside one TensorFlow program."""

import math
from functools import cached_property, reduce
from typing import Any

import numpy as np

from rlcore import seeds
from rlcore.algorithms.programs import shared_program, uses_xla
from rlcore.backend.functions import Function
from rlcore.collectors.base import Collector, MetricTable, Rollout
from rlcore.collectors.behavior_policy import BehaviorPolicy
from rlcore.collectors.faults import FaultReporter, find_faults
from rlcore.collectors.recorder import TraceWriter, record_rollout
from rlcore.config import Settings
from rlcore.envs.compilable import Compilable
from rlcore.envs.tensor import TensorEnv
from rlcore.memory.batch import Batch
from rlcore.ops import Hyperparameters, State, TensorRandom, tf
from rlcore.ops.loops import Metrics, scan
from rlcore.ops.tensors import TENSORFLOW, where_rows
from rlcore.policy import Array, Arrays, ForwardPass
from rlcore.policy.interface import Interface, follow
from rlcore.progress import EPISODE_SUMS

INTERNALS = "episode/internals/"


class CompiledCollector(Collector):
    """The running episodes are tensors in the training state, under `episode/`.

    The training core usually compiles `graph.rollout` together with the update, and then does not call `collect`.
    """

    def __init__(
        self, behavior: BehaviorPolicy, source: Compilable, settings: Settings, writer: TraceWriter | None
    ) -> None:
        self.graph, self.writer = RolloutGraph(behavior, source, settings.count, settings.rollout_steps), writer
        self._seed, self._faults = settings.training.seed, FaultReporter(settings.rollout_steps, settings.count)
        self._initial = self.graph.new_episodes(TensorRandom(seeds.key(self._seed, seeds.Stream.TRAINING_EPISODES)))

    def initial_state(self) -> State:
        return self._initial

    @cached_property
    def _program(self) -> Function:
        graph, algorithm = self.graph, self.graph.behavior.algorithm

        def collect(state: State, episode: State, hyper: Array, key: Array) -> tuple[State, Batch, Metrics]:
            random = TensorRandom(key[0]).fork(key[1])
            return graph.rollout(state, episode, Hyperparameters.from_vector(algorithm.settings, hyper), random)

        key = graph.cache_key and ("collect", graph.cache_key)
        return shared_program(algorithm, key, lambda: Function(collect, uses_xla(algorithm)))

    def collect(self, state: State, hyper: Hyperparameters, index: int) -> Rollout:
        key = np.array([seeds.key(self._seed, seeds.Stream.ACTING), index])
        episode, batch, metrics = self._program(*self.split(state), hyper.to_vector(), key)
        batch = tf.nest.map_structure(np.asarray, batch)
        table = self.finish({name: value.numpy()[None] for name, value in metrics.items()}, index, batch)
        return Rollout(batch, batch.valid.size, table, episode)

    def split(self, state: State) -> tuple[State, State]:
        """The training state without the running episodes, and those."""
        rest = {name: value for name, value in state.items() if name not in self._initial}
        return rest, {name: state[name] for name in self._initial}

    def finish(self, metrics: MetricTable, index: int, batch: Batch | None) -> MetricTable:
        """What compiled code cannot do after a rollout: raise an error for a fault, and record the `batch`."""
        metrics = self._faults.check(metrics, index)
        if self.writer and batch:
            record_rollout(self.writer, self.graph.interface, tf.nest.map_structure(np.asarray, batch))
        return metrics


class RolloutGraph:
    """The TensorFlow code of a rollout. It holds no state, so that agents can share what is compiled from it."""

    def __init__(self, behavior: BehaviorPolicy, source: Compilable, count: int, rollout_steps: int) -> None:
        self.behavior, self.interface = behavior, behavior.interface
        self.count, self.rollout_steps = count, rollout_steps
        self.env, self.limit = source.tensor_env(), source.limit
        self.template = self.env.reset(count, TensorRandom(0))
        key = type(self.env), self.env, self.limit, count, rollout_steps
        self.cache_key = key if _compares_by_value(self.env) else None

    def rollout(
        self, params: State, episode: State, hyper: Hyperparameters, random: TensorRandom
    ) -> tuple[State, Batch, Metrics]:
        """The episodes after `rollout_steps` steps, the transitions, and the episodes' sums with any faults."""
        episode, (batch, total, length) = scan(
            lambda episode, time: self._step(params, episode, hyper, random.fork(time)),
            episode,
            tf.range(self.rollout_steps, dtype=tf.int64),
            (self.behavior.batch_spec(self.count), tf.TensorSpec(self.count), tf.TensorSpec(self.count, "int64")),
        )
        done = batch.done
        sums = (tf.reduce_sum(tf.where(done, x, 0.0)) for x in (1.0, total, tf.cast(length, tf.float32)))
        faults = find_faults(TENSORFLOW, self.behavior.preprocessing.stored, batch)
        return episode, batch, dict(zip(EPISODE_SUMS, sums, strict=True)) | faults

    def _named(self, env_state: Any) -> State:
        """The environments' state as named tensors. int32 becomes int64, since TensorFlow keeps int32 on the CPU."""
        parts = enumerate(tf.nest.flatten(env_state))
        return {f"episode/state/{i}": tf.cast(x, tf.int64) if x.dtype == tf.int32 else x for i, x in parts}

    def _env_state(self, state: Arrays) -> Any:
        parts = enumerate(tf.nest.flatten(self.template))
        return tf.nest.pack_sequence_as(
            self.template, [tf.cast(state[f"episode/state/{i}"], x.dtype) for i, x in parts]
        )

    def new_episodes(self, random: TensorRandom) -> State:
        """The state of new episodes."""
        internals, past = self.behavior.internals, self.behavior.preprocessing.past
        env_state = self.env.reset(self.count, random)
        frames = self._observe(env_state, None)[0] if past else {}
        return {
            **self._named(env_state),
            **{f"episode/{name}": frames[name] for name in past},
            **{INTERNALS + name: tf.zeros((self.count, *shape)) for name, shape in internals.items()},
            "episode/return": tf.zeros(self.count),
            "episode/length": tf.zeros(self.count, tf.int64),
        }

    def _observe(self, env_state: Any, before: Arrays | None) -> tuple[State, State]:
        """The frames and the masks. `before` are the previous step's frames, for stacking."""
        interface, observation = self.interface, self.env.observe(env_state)
        states = {}
        for name, spec in interface.states.items():
            value = follow(observation, interface.state_leaves[name].path)
            states[name] = interface.convert_state(TENSORFLOW, name, tf.reshape(value, (self.count, *spec.shape)))
        frames = self.behavior.preprocessing.next_frames(TENSORFLOW, before, states)
        return frames, {name: read_tensor_mask(interface, name, observation) for name in interface.masks}

    def _step(
        self, params: Arrays, episode: State, hyper: Hyperparameters, random: TensorRandom
    ) -> tuple[State, tuple]:
        env_state = self._env_state(episode)
        past = self.behavior.preprocessing.past
        states, masks = self._observe(env_state, None)
        states |= {name: episode[f"episode/{name}"] for name in past}
        internals = {name: episode[INTERNALS + name] for name in self.behavior.internals}
        fwd = ForwardPass(TENSORFLOW, params, (self.count,), dict(internals), random=random)
        actions = self.behavior.act(fwd, states, masks, hyper)
        action = self.interface.structure(self.interface.to_environment(TENSORFLOW, actions))
        env_state, reward, terminated = self.env.step(env_state, action, random)
        reward, terminated = tf.cast(reward, tf.float32), tf.cast(terminated, tf.bool)
        total, length = episode["episode/return"] + reward, episode["episode/length"] + 1
        truncated = length >= (self.limit or 2**62)
        next_states, next_masks = self._observe(env_state, states)
        age, valid = episode["episode/length"], tf.ones(self.count)
        step = Batch(
            states, masks, internals, actions, reward, terminated, truncated, next_states, next_masks, age, valid, {}
        )
        continued = {
            **self._named(env_state),
            **{f"episode/{name}": next_states[name] for name in past},
            **{INTERNALS + name: value for name, value in fwd.internals.items()},
            "episode/return": total,
            "episode/length": length,
        }
        done, new = step.done, self.new_episodes(random)
        return {name: where_rows(done, new[name], value) for name, value in continued.items()}, (step, total, length)


def _compares_by_value(env: TensorEnv) -> bool:
    """True of a frozen dataclass. Only then is it known that two instances compile to the same code."""
    try:
        hash(env)
    except TypeError:
        return False
    return type(env).__eq__ is not object.__eq__


def read_tensor_mask(interface: Interface, name: str, observation: Any) -> Array:
    """The mask of one action, with a row for each copy, from a batch of observations."""
    value = follow(observation, interface.masks[name].path)
    origins = _origins(interface, name, value)
    flat = tf.concat([tf.reshape(tf.cast(x, tf.bool), (x.shape[0], -1)) for x in tf.nest.flatten(value)], 1)
    if np.array_equal(origins.ravel(), np.arange(flat.shape[1])):
        return tf.reshape(flat, (flat.shape[0], *origins.shape))
    return tf.gather(flat, np.maximum(origins, 0), axis=1) & (origins >= 0)


def _origins(interface: Interface, name: str, value: Any) -> np.ndarray:
    """Where each entry of the mask lies in a flattened row of `value`, or -1 for a choice that does not exist.

    `Interface.read_masks` works on NumPy and only rearranges entries. To find that rearrangement, the entries are
    numbered, and each binary digit of the numbers is passed through it as a mask.
    """
    shapes = [tuple(x.shape[1:]) for x in tf.nest.flatten(value)]
    ends = np.cumsum([math.prod(shape) for shape in shapes])
    numbers, origins = np.arange(ends[-1]) + 1, np.full(interface.actions[name].possible.shape, -1)
    for digit in range(int(ends[-1]).bit_length()):
        parts = np.split((numbers >> digit) % 2 == 1, ends[:-1])
        row = tf.nest.pack_sequence_as(value, [x.reshape(shape) for x, shape in zip(parts, shapes, strict=True)])
        observation = reduce(lambda inner, key: {key: inner}, reversed(interface.masks[name].path), row)
        origins += interface.read_masks({"observation": observation})[name] * 2**digit
    return origins

"""The compiled driver: acting, stepping and learning in one XLA program, many rollouts in a call."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from rlcore import seeds
from rlcore.backend.functions import Function
from rlcore.collectors.base import Table
from rlcore.collectors.faults import PREFIX, FaultReporter, find_faults
from rlcore.collectors.programs import shared_program, uses_xla
from rlcore.collectors.recorder import TraceWriter, record_rollout
from rlcore.collectors.tensor_masks import read_tensor_mask
from rlcore.collectors.updates import Updater
from rlcore.envs.matching import Compilable
from rlcore.envs.tensor import TensorEnv
from rlcore.memory.batch import Batch
from rlcore.memory.replay import Variables
from rlcore.ops import tf
from rlcore.ops.loops import MAX_METRICS, Metrics, pack, scan
from rlcore.ops.optimizers import State
from rlcore.ops.random import TensorRandom
from rlcore.ops.tensors import TENSORFLOW, where_rows
from rlcore.policy.arrays import Array, Arrays
from rlcore.policy.interface import Interface, follow
from rlcore.policy.modules import ForwardPass
from rlcore.progress import EPISODE_SUMS
from rlcore.training.build import Learner

MOST_ROLLOUTS = 256
INTERNALS = "episode/internals/"


class _Program:
    """The traced loop. It holds no state, so that agents can share it."""

    def __init__(self, learner: Learner, interface: Interface, source: Compilable, rollout_steps: int) -> None:
        self.learner, self.interface, self.rollout_steps = learner, interface, rollout_steps
        self.env, self.limit, self.count = source.tensor_env(), source.limit, learner.count
        self.template = self.env.reset(self.count, TensorRandom(0))
        self.columns: list[str] = []
        self.run, self.run_once, self.collect = (
            Function(function, uses_xla(learner)) for function in (self._run, self._run_once, self._collect_once)
        )

    def stored(self, env_state: Any) -> State:
        """The environments' state as named tensors. int32 is widened, as it would stay off the GPU."""
        parts = enumerate(tf.nest.flatten(env_state))
        return {f"episode/state/{i}": tf.cast(x, tf.int64) if x.dtype == tf.int32 else x for i, x in parts}

    def _env_state(self, state: Arrays) -> Any:
        parts = enumerate(tf.nest.flatten(self.template))
        return tf.nest.pack_sequence_as(
            self.template, [tf.cast(state[f"episode/state/{i}"], x.dtype) for i, x in parts]
        )

    def beginning(self, random: TensorRandom) -> State:
        """The state of new episodes."""
        internals, past = self.learner.internals, self.learner.preprocessing.past
        env_state = self.env.reset(self.count, random)
        frames = self._observe(env_state, None)[0] if past else {}
        return {
            **self.stored(env_state),
            **{f"episode/{name}": frames[name] for name in past},
            **{INTERNALS + name: tf.zeros((self.count, *shape)) for name, shape in internals.items()},
            "episode/return": tf.zeros(self.count),
            "episode/length": tf.zeros(self.count, tf.int64),
        }

    def _observe(self, env_state: Any, before: Arrays | None) -> tuple[State, State]:
        """The frames and the masks. `before` are the frames of the step before."""
        interface, observation = self.interface, self.env.observe(env_state)
        states = {}
        for name, spec in interface.states.items():
            value = follow(observation, interface.state_leaves[name].path)
            states[name] = interface.convert_state(TENSORFLOW, name, tf.reshape(value, (self.count, *spec.shape)))
        frames = self.learner.preprocessing.frames_after(TENSORFLOW, before, states)
        return frames, {name: read_tensor_mask(interface, name, observation) for name in interface.masks}

    def _step(self, params: Arrays, episode: State, hyper: Arrays, random: TensorRandom) -> tuple[State, tuple]:
        env_state = self._env_state(episode)
        past = self.learner.preprocessing.past
        states, masks = self._observe(env_state, None)
        states |= {name: episode[f"episode/{name}"] for name in past}
        internals = {name: episode[INTERNALS + name] for name in self.learner.internals}
        p = ForwardPass(TENSORFLOW, params, (self.count,), dict(internals), random=random)
        actions = self.learner.act(p, states, masks, hyper)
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
        going = {
            **self.stored(env_state),
            **{f"episode/{name}": next_states[name] for name in past},
            **{INTERNALS + name: value for name, value in p.internals.items()},
            "episode/return": total,
            "episode/length": length,
        }
        done, new = step.done, self.beginning(random)
        return {name: where_rows(done, new[name], value) for name, value in going.items()}, (step, total, length)

    def _like_step(self) -> tuple:
        def rows(shape: tuple[int, ...] = (), dtype: str = "float32") -> Any:
            return tf.TensorSpec((self.count, *shape), dtype)

        interface, flag = self.interface, rows((), "bool")
        frames = self.learner.preprocessing.stored | self.learner.preprocessing.past
        states, actions = ({n: rows(s.shape, s.dtype) for n, s in part.items()} for part in (frames, interface.actions))
        masks = {name: rows(interface.actions[name].possible.shape, "bool") for name in interface.masks}
        internals = {name: rows(shape) for name, shape in self.learner.internals.items()}
        step = Batch(
            states, masks, internals, actions, rows(), flag, flag, states, masks, rows((), "int64"), rows(), {}
        )
        return step, rows(), rows((), "int64")

    def _collect(
        self, state: State, episode: State, hyper: Arrays, random: TensorRandom
    ) -> tuple[State, Batch, Metrics]:
        episode, (rollout, total, length) = scan(
            lambda episode, time: self._step(state, episode, hyper, random.fork(time)),
            episode,
            tf.range(self.rollout_steps, dtype=tf.int64),
            self._like_step(),
        )
        done = rollout.done
        sums = (tf.reduce_sum(tf.where(done, x, 0.0)) for x in (1.0, total, tf.cast(length, tf.float32)))
        faults = find_faults(TENSORFLOW, self.learner.preprocessing.stored, rollout)
        return episode, rollout, dict(zip(EPISODE_SUMS, sums, strict=True)) | faults

    def _collect_once(
        self, state: State, episode: State, values: Array, counters: Array
    ) -> tuple[State, Batch, Metrics]:
        """A rollout without its update, for an agent that waits for whole episodes."""
        hyper = dict(zip(self.learner.hyper_names, tf.unstack(values), strict=True))
        return self._collect(state, episode, hyper, TensorRandom(counters[0]).fork(counters[1]))

    def _run_once(
        self, state: State, episode: State, memory: Variables, values: Array, counters: Array
    ) -> tuple[State, State, Batch, Metrics]:
        """A rollout and its update. The rollout is returned too, for a recorder."""
        hyper = dict(zip(self.learner.hyper_names, tf.unstack(values), strict=True))
        random = TensorRandom(counters[0]).fork(counters[1])
        episode, rollout, found = self._collect(state, episode, hyper, random)
        state, metrics = self.learner.update(state, memory, rollout, hyper, random)
        return state, episode, rollout, metrics | found

    def _run(
        self, state: State, episode: State, memory: Variables, table: Array, counters: Array
    ) -> tuple[State, State, Array]:
        key, done, rollouts = tf.unstack(counters)
        width = MAX_METRICS + 4 + 3 * len(self.interface.states) + len(self.interface.masks)

        def turn(index: Array, state: State, episode: State, rows: Array) -> tuple:
            state, episode, _, metrics = self._run_once(
                state, episode, memory, tf.gather(table, index), (key, done + index)
            )
            row = pack(metrics, self.columns, width)
            return index + 1, state, episode, tf.tensor_scatter_nd_update(rows, [[index]], [row])

        start = tf.constant(0, tf.int64), state, episode, tf.zeros((MOST_ROLLOUTS, width))
        return tf.while_loop(lambda index, *_: index < rollouts, turn, start)[1:]


def _is_value(env: TensorEnv) -> bool:
    """Whether the environment says which others are like it, as a frozen dataclass does."""
    try:
        hash(env)
    except TypeError:
        return False
    return type(env).__eq__ is not object.__eq__


class CompiledDriver:
    """Trains on a tensor environment. Its episodes are part of the flat state, on the training device."""

    name = "compiled"

    def __init__(
        self, learner: Learner, source: Compilable, rollout_steps: int, seed: int, writer: TraceWriter | None
    ) -> None:
        interface, self._writer = learner.algorithm.interface, writer
        self.most_rollouts = 1 if writer else MOST_ROLLOUTS

        def build() -> _Program:
            return _Program(learner, interface, source, rollout_steps)

        env = source.tensor_env()
        key = type(env), env, source.limit, rollout_steps
        self.program: _Program = shared_program(learner, interface, key, build) if _is_value(env) else build()
        self._seed, self._faults = seed, FaultReporter(rollout_steps, learner.count)
        self._updater = Updater(learner, seed) if learner.algorithm.settings.waits_for_episodes else None
        self._start = self.program.beginning(TensorRandom(seeds.key(seed, seeds.Stream.TRAINING_EPISODES)))

    def initial_state(self) -> State:
        return self._start

    def advance(self, state: State, memory: Variables, hyper: Table, done: int) -> tuple[State, Table]:
        values = np.stack([hyper[name] for name in self.program.learner.hyper_names], 1)
        episode = {name: state[name] for name in self._start}
        learned = {name: value for name, value in state.items() if name not in episode}
        if self._updater:
            self._updater.mark()
            row, counters = values[0].astype(np.float32), np.array([seeds.key(self._seed, seeds.Stream.ACTING), done])
            episode, rollout, found = self.program.collect(learned, episode, row, counters)
            sums = self._checked({name: value.numpy()[None] for name, value in found.items()}, done)
            rollout = tf.nest.map_structure(np.asarray, rollout)
            learned, metrics = self._updater.learn(learned, memory, rollout, row, done)
            self._record(rollout)
            return learned | episode, {**metrics, **sums}
        if self._writer:
            row, counters = values[0].astype(np.float32), np.array([seeds.key(self._seed, seeds.Stream.LEARNING), done])
            learned, episode, rollout, found = self.program.run_once(learned, episode, memory, row, counters)
            metrics = self._checked({name: value.numpy()[None] for name, value in found.items()}, done)
            self._record(tf.nest.map_structure(np.asarray, rollout))
            return learned | episode, metrics
        table = np.zeros((MOST_ROLLOUTS, len(hyper)), np.float32)
        table[: len(values)] = values
        counters = np.array([seeds.key(self._seed, seeds.Stream.LEARNING), done, len(values)], np.int64)
        learned, episode, rows = self.program.run(learned, episode, memory, table, counters)
        columns = zip(self.program.columns, rows.numpy()[: len(values)].T, strict=False)
        return learned | episode, self._checked(dict(columns), done)

    def _record(self, rollout: Batch) -> None:
        if self._writer:
            record_rollout(self._writer, self.program.interface, rollout)

    def _checked(self, metrics: Table, done: int) -> Table:
        self._faults.report(metrics, done)
        return {name: column for name, column in metrics.items() if not name.startswith(PREFIX)}

    def position(self) -> dict[str, np.ndarray]:
        return self._updater.position() if self._updater else {}

    def restore(self, position: Mapping[str, np.ndarray]) -> None:
        if self._updater:
            self._updater.restore(position)

    def lend_envs(self) -> None:
        """Nothing outside the state can move these environments, so evaluation has to build its own."""

    def undo(self) -> None:
        if self._updater:
            self._updater.undo()

    def close(self) -> None:
        """Nothing is open."""

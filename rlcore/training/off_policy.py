"""Learns from windows that are drawn from a replay memory."""

from dataclasses import replace

import numpy as np

from rlcore.algorithms.base import OffPolicy
from rlcore.errors import InputError
from rlcore.memory.batch import Batch
from rlcore.memory.replay import Replay, Variables
from rlcore.memory.windows import Span, read_windows
from rlcore.ops import tf
from rlcore.ops.loops import Metrics, repeat
from rlcore.ops.optimizers import State
from rlcore.ops.random import TensorRandom
from rlcore.ops.tensors import TENSORFLOW
from rlcore.policy.arrays import Array, Arrays
from rlcore.policy.modules import ForwardPass
from rlcore.progress import GRADIENT_STEPS
from rlcore.training.base import Learner

HEAD = "memory/head"
TOP_PRIORITY = "memory/top_priority"


class OffPolicyLearner(Learner):
    """Each rollout is stored, and once `learning_starts` has passed, `gradient_steps` follow."""

    algorithm: OffPolicy
    replay: Replay

    def __init__(self, algorithm: OffPolicy, count: int, rollout_steps: int) -> None:
        super().__init__(algorithm, count)
        settings, interface = algorithm.settings, algorithm.interface
        length = min(settings.network.sequence_length, settings.batch_size)
        burn_in, length = (settings.burn_in, length) if algorithm.internals else (0, 1)
        self.span = Span(burn_in, length, settings.longest_horizon, self.preprocessing.frames)
        fields = {
            **{f"states/{name}": (spec.shape, spec.dtype) for name, spec in self.preprocessing.stored.items()},
            **{f"masks/{name}": (interface.actions[name].possible.shape, "bool") for name in interface.masks},
            **{f"internals/{name}": (shape, "float32") for name, shape in algorithm.internals.items()},
            **{f"actions/{name}": (spec.shape, spec.dtype) for name, spec in interface.actions.items()},
        }
        self.replay = Replay(fields, settings.memory.capacity, count, self.span.past, settings.memory.prioritized)
        least = count * (2 * rollout_steps + self.span.past + length + self.span.horizon + 1)
        if settings.memory.capacity < least:
            raise InputError(f"agent.memory.capacity must be at least {least:,} to hold a rollout and a window.")
        self.bulk = min(self.bulk, (self.replay.length - self.span.past - 1) // 2)

    def initial_state(self, seed: int) -> dict[str, np.ndarray]:
        return super().initial_state(seed) | {HEAD: np.full(self.count, -1), TOP_PRIORITY: np.ones((), np.float32)}

    def epsilons(self, p: ForwardPass, usual: Arrays, hyper: Arrays) -> Arrays:
        warming_up = hyper["timesteps"] < hyper["learning_starts"]
        return {name: p.xp.where(warming_up, 1.0, usual.get(name, 0.0)) for name in self.algorithm.interface.actions}

    def store(self, state: State, memory: Variables, rollout: Batch) -> State:
        return state | {HEAD: self.replay.add(memory, state[HEAD], self._for_learning(rollout), state[TOP_PRIORITY])}

    def learn(
        self, state: State, memory: Variables, rollout: Batch, hyper: Arrays, random: TensorRandom
    ) -> tuple[State, Metrics]:
        replay, size = self.replay, self.algorithm.settings.batch_size // self.span.length
        head = replay.add(memory, state[HEAD], rollout, state[TOP_PRIORITY])

        def step(turn: Array, carry: tuple[State, Array]) -> tuple[tuple[State, Array], Metrics]:
            (learned, top), stream = carry, random.fork(turn)
            start, priority = replay.draw(memory, head, size, stream)
            windows = read_windows(
                *(replay, memory, head, start, self.span, hyper),
                preprocess=lambda frames: self.preprocessing.apply(TENSORFLOW, state, frames),
                scale_reward=lambda reward: self.scaled_reward(state, reward, hyper),
            )
            present = windows.valid
            if replay.prioritized:
                importance = (tf.reduce_min(priority) / priority) ** hyper["memory.importance_exponent"]
                windows = replace(windows, valid=present * importance)
            learned, metrics, error = self.algorithm.step(learned, windows, hyper, stream)
            if replay.prioritized:
                priority = (_window_error(error, present) + 1e-6) ** hyper["memory.priority_exponent"]
                replay.prioritize(memory, replay.slots(start), priority)
                top = tf.maximum(top, tf.reduce_max(priority))
            return (learned, top), metrics

        started = hyper["timesteps"] + tf.reduce_sum(rollout.valid) > hyper["learning_starts"]
        steps = tf.where(started, hyper["gradient_steps"], 0.0)
        (learned, top), metrics = repeat(steps, step, (self.learned(state), state[TOP_PRIORITY]))
        return state | learned | {HEAD: head, TOP_PRIORITY: top}, metrics | {GRADIENT_STEPS: steps}


def _window_error(error: Array, valid: Array) -> Array:
    """0.9 of a window's largest error and 0.1 of its mean (Kapturowski et al., 2019)."""
    error *= valid
    return 0.9 * tf.reduce_max(error, 0) + 0.1 * tf.reduce_sum(error, 0) / tf.maximum(tf.reduce_sum(valid, 0), 1)

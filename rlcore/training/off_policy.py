"""The off-policy loop: gradient steps on batches that are sampled from a replay buffer."""

from functools import partial

import numpy as np

from rlcore.algorithms.base import OffPolicy
from rlcore.errors import InputError
from rlcore.memory.batch import Batch
from rlcore.memory.replay import HEAD, Replay, Rows, Variables
from rlcore.memory.sampling import SequenceSpec, read_batch
from rlcore.ops import Hyperparameters, State, TensorRandom, tf
from rlcore.ops.loops import Metrics, repeat
from rlcore.ops.tensors import TENSORFLOW
from rlcore.policy import Array
from rlcore.progress import GRADIENT_STEPS
from rlcore.training.learner import Learner
from rlcore.training.time_limit import TimeLimitDetector, hidden_limit

MAX_PRIORITY = "memory/top_priority"
"""The highest priority so far, which new steps get."""


class OffPolicyLearner(Learner):
    """Each rollout is stored, and once `learning_starts` has passed, `gradient_steps` follow."""

    algorithm: OffPolicy
    replay: Replay

    def __init__(self, algorithm: OffPolicy, count: int, rollout_steps: int, costs: int = 0) -> None:
        super().__init__(algorithm, count)
        settings, interface = algorithm.settings, algorithm.interface
        length = min(settings.network.sequence_length, settings.batch_size)
        burn_in, length = (settings.burn_in, length) if algorithm.internals else (0, 1)
        self.sequence = SequenceSpec(burn_in, length, settings.longest_horizon, self.preprocessing.frames)
        fields = {
            **{f"states/{name}": (spec.shape, spec.dtype) for name, spec in self.preprocessing.stored.items()},
            **{f"masks/{name}": (interface.actions[name].possible.shape, "bool") for name in interface.masks},
            **{f"internals/{name}": (shape, "float32") for name, shape in algorithm.internals.items()},
            **{f"actions/{name}": (spec.shape, spec.dtype) for name, spec in interface.actions.items()},
            **({"costs": ((costs,), "float32")} if costs else {}),
        }
        self.replay = Replay(fields, settings.memory.capacity, count, self.sequence.past, settings.memory.prioritized)
        least = count * (2 * rollout_steps + self.sequence.past + length + self.sequence.horizon + 1)
        if settings.memory.capacity < least:
            raise InputError(f"agent.memory.capacity must be at least {least:,} to hold a rollout and a sequence.")
        self.chunk_length = min(self.chunk_length, (self.replay.length - self.sequence.past - 1) // 2)
        # A recurrent network can count the steps, and an image is too large to search for a clock.
        stored = self.preprocessing.stored
        detects = settings.detect_time_limit and not (algorithm.internals or any(x.is_image for x in stored.values()))
        self._time_limit = TimeLimitDetector(stored) if detects else None

    def initial_state(self, seed: int) -> dict[str, np.ndarray]:
        state = super().initial_state(seed) | (self._time_limit.initial_state() if self._time_limit else {})
        return state | {HEAD: np.full(self.count, -1), MAX_PRIORITY: np.ones((), np.float32)}

    def store(self, state: State, memory: Variables, rollout: Batch) -> State:
        return self._stored(state, memory, self._for_learning(rollout))

    def _stored(self, state: State, memory: Variables, rollout: Batch) -> State:
        head = self.replay.add(memory, state[HEAD], rollout, state[MAX_PRIORITY])
        return state | {HEAD: head} | (self._time_limit.update(state, rollout) if self._time_limit else {})

    def learn(
        self, state: State, memory: Variables, rollout: Batch, hyper: Hyperparameters, random: TensorRandom
    ) -> tuple[State, Metrics]:
        replay, size = self.replay, self.algorithm.settings.batch_size // self.sequence.length
        state = self._stored(state, memory, rollout)
        head, limit = state[HEAD], hidden_limit(state) if self._time_limit else None
        preprocess = partial(self.preprocessing.apply, TENSORFLOW, state)

        def read_reward(rows: Rows) -> Array:
            reward = replay.read(memory, "reward", rows)
            if "costs" in replay.fields:
                reward -= tf.reduce_sum(replay.read(memory, "costs", rows) * rollout.extras["multipliers"], -1)
            return self.scaled_reward(state, reward, hyper)

        def step(index: Array, carry: tuple[State, Array]) -> tuple[tuple[State, Array], Metrics]:
            (learned, max_priority), stream = carry, random.fork(index)
            start, priority = replay.sample(memory, head, size, stream)
            batch = read_batch(replay, memory, head, start, self.sequence, hyper, preprocess, read_reward, limit)
            valid = batch.weights
            if replay.prioritized:
                exponent = hyper["memory.importance_exponent"]
                batch = batch._replace(weights=valid * (tf.reduce_min(priority) / priority) ** exponent)
            learned, metrics, td_errors = self.algorithm.step(learned, batch, hyper, stream)
            if td_errors.shape != batch.reward.shape:
                raise InputError(f"td_errors must be [time, batch], here {batch.reward.shape}, not {td_errors.shape}.")
            if replay.prioritized:
                priority = (_sequence_error(td_errors, valid) + 1e-6) ** hyper["memory.priority_exponent"]
                replay.prioritize(memory, replay.slots(start), priority)
                max_priority = tf.maximum(max_priority, tf.reduce_max(priority))
            return (learned, max_priority), metrics

        started = hyper.timesteps + tf.reduce_sum(rollout.valid) > hyper.learning_starts
        steps = tf.where(started, hyper.gradient_steps, 0.0)
        (learned, max_priority), metrics = repeat(steps, step, (self.algorithm_state(state), state[MAX_PRIORITY]))
        return state | learned | {MAX_PRIORITY: max_priority}, metrics | {GRADIENT_STEPS: steps}


def _sequence_error(error: Array, valid: Array) -> Array:
    """0.9 of a sequence's largest error and 0.1 of its mean (Kapturowski et al., 2019)."""
    error *= valid
    return 0.9 * tf.reduce_max(error, 0) + 0.1 * tf.reduce_sum(error, 0) / tf.maximum(tf.reduce_sum(valid, 0), 1)

"""Builds a `ReplayBatch` from sampled rows of the replay buffer: n-step returns, frame stacks and sequences."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from rlcore.memory.batch import RecurrentContext, ReplayBatch
from rlcore.memory.replay import Replay, Rows, Variables
from rlcore.ops import Hyperparameters, tf
from rlcore.ops.returns import n_step_return
from rlcore.policy import Array, Arrays
from rlcore.policy.preprocessing import past_name


@dataclass(frozen=True)
class SequenceSpec:
    """How many rows are read around each sampled one."""

    burn_in: int
    """Earlier steps that only refresh the recurrent state."""
    length: int
    """Steps to learn from. It is 1 without recurrence."""
    horizon: int
    """The largest n of the n-step returns."""
    frames: Mapping[str, int]
    """For each state, how many earlier frames its preprocessing needs."""

    @property
    def past(self) -> int:
        return self.burn_in + max(self.frames.values(), default=0)


def read_batch(
    replay: Replay,
    variables: Variables,
    head: Array,
    start: Rows,
    spec: SequenceSpec,
    hyper: Hyperparameters,
    preprocess: Callable[[Arrays], Arrays],
    read_reward: Callable[[Rows], Array],
    time_limit: Array | None = None,
) -> ReplayBatch:
    """The sequences that begin at `start`.

    A sequence runs on into the same copy's next episode, so that every step is sampled equally often. An episode
    of the length `time_limit` counts as truncated.
    """

    def read(name: str, rows: Rows) -> Array:
        return replay.read(variables, name, rows)

    def read_states(rows: Rows) -> tuple[Arrays, Array]:
        frames, age = replay.read_all(variables, "states", rows), read("age", rows)
        for name, count in spec.frames.items():
            for back in range(1, count + 1):
                frames[past_name(name, back)] = read(f"states/{name}", rows.shifted(-tf.minimum(age, back)))
        return preprocess(frames), age

    steps = start.shifted(np.arange(spec.length)[:, None])
    ahead = steps.shifted(np.arange(spec.horizon)[:, None, None])
    usable = read("is_step", ahead) & (ahead.position < tf.gather(head, start.copy))
    rewards, terminated = read_reward(ahead), read("terminated", ahead)
    if time_limit is not None:
        terminated &= tf.cast(read("age", ahead) + 1, tf.float32) != time_limit
    reward, discount, n = n_step_return(rewards, terminated, usable, hyper.discount, hyper.horizon)
    context = None
    if internals := replay.read_all(variables, "internals", start.shifted(-spec.burn_in)):
        inputs, age = read_states(start.shifted(np.arange(-spec.burn_in, spec.length + spec.horizon)[:, None]))
        next_index = spec.burn_in + np.arange(spec.length)[:, None] + n
        context = RecurrentContext(inputs, internals, age == 0, spec.burn_in, next_index)
        pairs = tf.stack([next_index, tf.zeros_like(n) + np.arange(n.shape[1])], -1)
        next_states = {name: tf.gather_nd(x, pairs) for name, x in inputs.items()}
    else:
        inputs, _ = read_states(start.shifted(tf.pad(n, [(1, 0), (0, 0)])))  # the step, and n steps later
        next_states = {name: x[1:] for name, x in inputs.items()}
    return ReplayBatch(
        states={name: x[spec.burn_in : spec.burn_in + spec.length] for name, x in inputs.items()},
        masks=replay.read_all(variables, "masks", steps),
        actions=replay.read_all(variables, "actions", steps),
        reward=reward,
        discount=discount,
        next_states=next_states,
        next_masks=replay.read_all(variables, "masks", steps.shifted(n)),
        weights=tf.cast(usable[0], tf.float32),
        context=context,
    )

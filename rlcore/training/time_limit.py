"""Finds a time limit that an environment reports as `terminated`, and that its observation does not show.

To the agent, such an end comes at random and takes away the whole value of a state. That noise can be far larger than
the differences between the actions. Treating the end as a truncation removes it (Pardo et al., 2018). If the
observation shows the time, the end is predictable and stays a termination.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from rlcore.memory.batch import Batch
from rlcore.ops import State, tf
from rlcore.policy import Array, Arrays, Spec

PREFIX = "time_limit/"
_LONGEST, _ENDS, _IS_HIDDEN, _LOW, _HIGH = (PREFIX + name for name in ("longest", "ends", "is_hidden", "low", "high"))
BY_ELEMENT = _LOW, _HIGH
"""These have a value for each element of the observation."""
_MIN_LENGTH, _MIN_ENDS = 10, 4
"""Shorter episodes, or fewer, could tie for the longest by chance."""


@dataclass(frozen=True)
class TimeLimitDetector:
    """There is a limit if several episodes have terminated at the same step, and none has lasted longer.

    Some elements of the observation may have the same value at each of those last steps. The limit is hidden if an
    earlier step has all those values too.
    """

    states: Mapping[str, Spec]

    def initial_state(self) -> dict[str, np.ndarray]:
        size = sum(spec.size for spec in self.states.values())
        counts = {name: np.zeros((), np.float32) for name in (_LONGEST, _ENDS, _IS_HIDDEN)}
        return counts | {name: np.zeros(size, np.float32) for name in (_LOW, _HIGH)}

    def update(self, state: Arrays, rollout: Batch) -> State:
        lengths = tf.reshape(tf.cast(rollout.age + 1, tf.float32) * rollout.valid, [-1])
        parts = [tf.reshape(rollout.states[name], (-1, spec.size)) for name, spec in self.states.items()]
        rows = tf.concat([tf.cast(part, tf.float32) for part in parts], 1)
        longest = tf.maximum(state[_LONGEST], tf.reduce_max(lengths))
        earlier_ends = tf.where(longest > state[_LONGEST], 0.0, state[_ENDS])
        is_end = tf.reshape(rollout.terminated, [-1]) & (lengths == longest)
        ends = earlier_ends + tf.reduce_sum(tf.cast(is_end, tf.float32))

        def lowest(before: Array, values: Array) -> Array:
            new = tf.reduce_min(tf.where(is_end[:, None], values, np.inf), 0)
            return tf.where(ends > 0, tf.where(earlier_ends > 0, tf.minimum(before, new), new), 0.0)

        low, high = lowest(state[_LOW], rows), -lowest(-state[_HIGH], -rows)
        looks_like_the_end = tf.reduce_all((low < high) | (rows == low), 1) & (lengths > 0) & (lengths < longest)
        is_hidden = ((earlier_ends > 0) & (state[_IS_HIDDEN] > 0)) | ((ends > 0) & tf.reduce_any(looks_like_the_end))
        return {_LONGEST: longest, _ENDS: ends, _IS_HIDDEN: tf.cast(is_hidden, tf.float32), _LOW: low, _HIGH: high}


def hidden_limit(state: Arrays) -> Array:
    """The length at which episodes end unforeseeably, or 0 if there is none."""
    is_found = (state[_IS_HIDDEN] > 0) & (state[_ENDS] >= _MIN_ENDS) & (state[_LONGEST] >= _MIN_LENGTH)
    return tf.where(is_found, state[_LONGEST], 0.0)

"""The probes of `environments` as tensor code. They are frozen dataclasses, so equal ones share compiled code."""

from dataclasses import dataclass

import environments
import numpy as np
from environments import ALL_ACTION_TYPES, BOUNDS, CHOICES, FAULTY_COPY, FAULTY_STEP, LARGEST
from gymnasium import spaces

from rlcore.ops import tf


def _columns(*parts):
    return tf.stack([tf.cast(part, tf.float32) for part in parts], 1)


def _below(random, shape, limit):
    return tf.cast(random.uniform(shape) * limit, tf.int32)


@dataclass(frozen=True)
class Probe:
    """The state is the step's number, as int32, and the cue."""

    action: str = "int"
    observation_space = spaces.Box(-10, 10, (3,))
    max_episode_steps = None
    length = 7

    @property
    def action_space(self):
        return environments.probe_actions(self.action)

    def reset(self, count, random):
        return tf.zeros(count, tf.int32), tf.sign(random.uniform((count,)) - 0.5)

    def step(self, state, action, random):
        time, cue = state[0] + 1, state[1]
        return (time, cue), self.reward(time, (action > 0) == (cue > 0)), time == self.length

    def observe(self, state):
        return _columns(state[1], state[0], tf.zeros_like(state[1]))

    def reward(self, time, right):
        return right


class Endless(Probe):
    length = -1

    def observe(self, state):
        return _columns(state[0] == 0, state[0] > 0, state[0] < 0)

    def reward(self, time, right):
        return time > 1


class Recall(Probe):
    length = 3

    def observe(self, state):
        time, cue = state
        return _columns(tf.where(time == 0, cue, 0.0), time == 1, time == 2)

    def reward(self, time, right):
        return (time == 3) & right


class Counting(Probe):
    length = 3

    def observe(self, state):
        return _columns(*[state[0]] * 3)


class Picture(Probe):
    observation_space = spaces.Box(0, 255, (12, 12, 3), np.uint8)

    def observe(self, state):
        shade = 128 + 100 * state[1] + tf.cast(state[0], tf.float32)
        return tf.cast(shade[:, None, None, None] * tf.ones((12, 12, 3)), tf.uint8)


class Sloppy(Probe):
    def observe(self, state):
        return tf.cast(_columns(state[1], 20 * state[0], 0 * state[0]), tf.float64)


FAULTS = "observation", "reward", "huge", "mask"
_fault, _final = tf.Variable(0, dtype=tf.int64), tf.Variable(False)


@dataclass(frozen=True)
class Faulty:
    """The fault is held in variables, so that all faults share one program."""

    observation_space, action_space = environments.Faulty.observation_space, environments.Faulty.action_space
    max_episode_steps = None

    def __init__(self, fault, final=False):
        _fault.assign(FAULTS.index(fault))
        _final.assign(final)

    def _now(self, time):
        return (time == FAULTY_STEP) & (tf.range(time.shape[0]) == FAULTY_COPY)

    def _shows(self, time, fault):
        return self._now(time) & (_fault == FAULTS.index(fault))

    def reset(self, count, random):
        return tf.zeros(count, tf.int32)

    def step(self, state, action, random):
        time = state + 1
        return time, tf.where(self._shows(time, "reward"), np.nan, 1.0), self._now(time) & _final

    def observe(self, state):
        level = tf.where(self._shows(state, "huge"), LARGEST, tf.cast(state % 3, tf.float32))
        level = tf.where(self._shows(state, "observation"), np.nan, level)
        return {"level": level, "action_mask": tf.stack([~self._shows(state, "mask")] * 2, 1)}


@dataclass(frozen=True, init=False)
class Rich:
    """The state is a dict, with int32 parts. A wrong action earns NaN, on which training and evaluation stop."""

    types: tuple
    bounded: bool
    max_episode_steps = None

    def __init__(self, types=ALL_ACTION_TYPES, bounded=False):
        observations, actions = environments.rich_spaces(types, bounded)
        vars(self).update(types=tuple(types), bounded=bounded, observation_space=observations, action_space=actions)

    def reset(self, count, random):
        limits = np.array([5, 32, 11, 2, 2, 2, 2, 2, CHOICES, CHOICES, CHOICES, 2, 3, 4, 5], np.float32)
        return {"draws": _below(random, (count, 15), limits), "wide": 8 * random.uniform((count, 6)) - 1}

    def observe(self, state):
        draws = state["draws"]
        inner = {"wide": tf.clip_by_value(state["wide"], *BOUNDS), "bits": tf.reshape(draws[:, 4:8], (-1, 2, 2))}
        shown = {"offset": draws[:, 0] - 2, "hand": tuple(tf.unstack(draws[:, 1:4], axis=1)), "outer": {"inner": inner}}
        if "int" in self.types:
            shown["pick_mask"] = tf.reduce_any(draws[:, 8:11, None] == tf.range(CHOICES), 1)
            shown["grid_mask"] = tf.concat([tf.range(n) != draws[:, 9 + n, None] for n in (2, 3, 4, 5)], 1)
        return shown

    def step(self, state, action, random):
        draws, count = state["draws"], state["draws"].shape[0]
        checks, reward = [], 0.0
        for value, space in zip(environments.leaves(action), environments.leaves(self.action_space), strict=True):
            assert (value.dtype, value.shape) == (space.dtype, (count, *space.shape))
            low, high = _limits(space)
            checks.append(tf.reduce_all(tf.reshape((value >= low) & (value <= high), (count, -1)), 1))
            reward += tf.reduce_mean(tf.reshape(tf.sin(tf.cast(value, tf.float32)), (count, -1)), 1)
        if "int" in self.types:
            checks.append(tf.reduce_any(draws[:, 8:11] == tf.cast(action["pick"], tf.int32)[:, None], 1))
            checks.append(tf.reduce_all(tf.reshape(action["grid"], (count, 4)) != draws[:, 11:], 1))
        reward = tf.where(tf.reduce_all(checks, 0), reward, np.nan)
        return self.reset(count, random), reward, random.uniform((count,)) < 0.1


def _limits(space):
    if isinstance(space, spaces.Box):
        return space.low, space.high
    if isinstance(space, spaces.MultiBinary):
        return 0, 1
    return space.start, space.start + (space.n if isinstance(space, spaces.Discrete) else space.nvec) - 1

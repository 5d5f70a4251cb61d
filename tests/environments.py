"""Small Gymnasium environments whose right answers are known. Workers import this, so it needs no TensorFlow.

Agents on environments with equal spaces share compiled code, so most of these are a `Probe`.
"""

import multiprocessing
import os
import signal
import time
from pathlib import Path
from typing import ClassVar

import gymnasium as gym
import numpy as np
from gymnasium import spaces

LARGEST = float(np.finfo(np.float32).max)
ALL_ACTION_TYPES = ("bool", "int", "float")


def is_for_training(seed):
    """The last two bits of a seed say what its episode is for."""
    return seed % 4 == 0


def probe_actions(action):
    return spaces.Discrete(2) if action == "int" else spaces.Box(-1, 1, ())


class Probe(gym.Env):
    """Three numbers in and one action out, which is an `int` or a `float`. An episode terminates after `length`."""

    length = 7

    def __init__(self, action="int"):
        self.observation_space, self.action_space = spaces.Box(-10, 10, (3,)), probe_actions(action)
        self.lifetime = 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time, self.cue = 0, self.np_random.choice([-1.0, 1.0])
        return self.observe(), {}

    def step(self, action):
        self.time, self.lifetime = self.time + 1, self.lifetime + 1
        reward = self.reward(1.0 if action > 0 else -1.0)
        return self.observe(), reward, self.time == self.length, False, {}

    def observe(self):
        return np.array([self.cue, self.time, self.np_random.uniform()], np.float32)

    def reward(self, sign):
        """1 for an action with the sign of the cue."""
        return float(sign == self.cue)


class Endless(Probe):
    """Pays 1 for every step but the first, and shows only whether it is at the first. Give it a time limit.

    At a discount of 0.9 the first state is worth 9 and the other 10. A bootstrap from the reset state gives less.
    """

    length = None

    def observe(self):
        return np.array([self.time == 0, self.time > 0, 0], np.float32)

    def reward(self, sign):
        return float(self.time > 1)


class Recall(Probe):
    """Shows the cue at the first step, and pays for repeating it at the third. Guessing earns 0.5."""

    length = 3

    def observe(self):
        return np.array([self.cue * (self.time == 0), self.time == 1, self.time == 2], np.float32)

    def reward(self, sign):
        return float(self.time == 3 and sign == self.cue)


class Counting(Probe):
    """Shows the step's number in an array that it changes in place. Episodes last 3 steps."""

    length = 3

    def __init__(self, action="int"):
        super().__init__(action)
        self.shown = np.zeros(3, np.float32)

    def observe(self):
        self.shown[:] = self.time
        return self.shown


class Sloppy(Probe):
    """Leaves its bounds, and shows lists and float64 in turn."""

    def observe(self):
        values = [self.cue, 20.0 * self.time, 0.0]
        return values if self.time % 2 else np.array(values, np.float64)


class Paying(Probe):
    """Pays `wage` whatever the agent does, and notes the seeds of its episodes. Patch both to use them."""

    wage = 1.0
    seeds: ClassVar[list] = []

    def reset(self, *, seed=None, options=None):
        self.seeds.append(seed)
        return super().reset(seed=seed)

    def reward(self, sign):
        return self.wage


class Once(Paying):
    """Pays its wage for the only step of an episode."""

    length = 1


class Gated(Probe):
    """A masked bandit that pays the number of the arm, 0 to 3. Its observation does not show the mask.

    Half of the episodes start at the bandit, with any two arms allowed. The others come to it from a gate, after
    which only arms 0 and 1 are. So the gate is worth the discount, and three times that if the mask is ignored.
    """

    GATE, BANDIT = np.eye(2, 3, dtype=np.float32)

    def __init__(self, action="int"):
        super().__init__()
        self.action_space = spaces.Discrete(4)

    def reset(self, *, seed=None, options=None):
        gym.Env.reset(self, seed=seed)
        self.at_gate, self.mask = self.np_random.uniform() < 0.5, self.np_random.permutation(4) < 2
        return self.GATE if self.at_gate else self.BANDIT, {"action_mask": self.mask}

    def step(self, action):
        assert self.mask[action]
        pulled, self.at_gate, self.mask = not self.at_gate, False, np.arange(4) < 2
        return self.BANDIT, float(action * pulled), pulled, False, {"action_mask": self.mask}


class Picture(Probe):
    """Shows the cue as a bright or a dark image."""

    def __init__(self, action="int"):
        super().__init__(action)
        self.observation_space = spaces.Box(0, 255, (12, 12, 3), np.uint8)

    def observe(self):
        return np.full((12, 12, 3), 128 + 100 * self.cue + self.time, np.uint8)


class Drifting(Probe):
    """Shows how long this copy has lived, which no replay of one episode brings back."""

    def observe(self):
        return np.array([self.cue, self.time, self.lifetime / 1000], np.float32)


class Refusing(Probe):
    """Raises on a training step if it can remove the file `flag`, as if the action did not fit its course."""

    def __init__(self, flag):
        super().__init__()
        self.flag = Path(flag)

    def step(self, action):
        if is_for_training(self.np_random_seed) and self.flag.exists():
            self.flag.unlink(missing_ok=True)
            raise ValueError("This move is not possible here.")
        return super().step(action)


class Failing(Probe):
    """Runs a helper process, whose id it leaves in `folder`. At its third step it `dies`, `hangs` or `raises`."""

    def __init__(self, how, folder):
        super().__init__()
        self.how, self.folder, self.helper = how, Path(folder), None

    def step(self, action):
        if self.how != "dies" and not is_for_training(self.np_random_seed):
            return super().step(action)
        if self.lifetime == 0 and self.how != "dies":
            self.helper = multiprocessing.get_context("fork").Process(target=time.sleep, args=(60,))
            self.helper.start()
            (self.folder / str(self.helper.pid)).touch()
        if self.lifetime == 2:
            if self.how == "dies":
                os.kill(os.getpid(), signal.SIGKILL)
            if self.how == "hangs":
                time.sleep(60)
            raise ValueError("The simulator is gone.")
        return super().step(action)

    def close(self):
        if self.helper:
            self.helper.kill()


class Faulty(gym.Env):
    """The copy `FAULTY_COPY` shows a fault after `FAULTY_STEP` steps, at which an episode ends if `final`.

    The fault is a NaN `observation` or `reward`, a `huge` observation, or an empty `mask`.
    """

    observation_space = spaces.Dict({"level": spaces.Box(-np.inf, np.inf, ()), "action_mask": spaces.MultiBinary(2)})
    action_space = spaces.Discrete(2)
    first_resets: ClassVar[list] = []
    """Patch this with a new list. The pool resets its copies in order, after one that is only inspected."""

    def __init__(self, fault, final=False):
        self.fault, self.final, self.lifetime = fault, final, 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        if is_for_training(seed) and self not in self.first_resets:
            self.first_resets.append(self)
        return self.observe(None), {}

    def step(self, action):
        self.lifetime += 1
        now = self.lifetime == FAULTY_STEP and self.first_resets.index(self) - 1 == FAULTY_COPY
        fault = self.fault if now else None
        return self.observe(fault), np.nan if fault == "reward" else 1.0, now and self.final, False, {}

    def observe(self, fault):
        level = {"observation": np.nan, "huge": LARGEST}.get(fault, self.lifetime % 3)
        return {"level": np.float32(level), "action_mask": np.full(2, fault != "mask", np.int8)}


FAULTY_COPY, FAULTY_STEP = 2, 700

CHOICES = 1400
BOUNDS = np.array([(-np.inf, np.inf), (0, np.inf), (-np.inf, 5), (-LARGEST, LARGEST), (2, 2), (-3, 1)], np.float32).T
"""The lows and the highs of a `Box` with every awkward kind of bound."""


def rich_spaces(types, bounded):
    """Observations and actions of every kind, nested, with the actions limited to `types`."""
    observations = {
        "offset": spaces.Discrete(5, start=-2),
        "hand": spaces.Tuple((spaces.Discrete(32), spaces.Discrete(11), spaces.Discrete(2))),
        "outer": spaces.Dict({"inner": spaces.Dict({"wide": spaces.Box(*BOUNDS), "bits": spaces.MultiBinary((2, 2))})}),
    }
    actions = {}
    if "int" in types:
        observations |= {"pick_mask": spaces.MultiBinary(CHOICES), "grid_mask": spaces.MultiBinary(2 + 3 + 4 + 5)}
        actions["pick"], actions["offset"] = spaces.Discrete(CHOICES), spaces.Discrete(5, start=-2)
        actions["grid"] = spaces.MultiDiscrete([[2, 3], [4, 5]], dtype=np.int32)
    if "bool" in types:
        actions["switches"] = spaces.MultiBinary((2, 2))
    if "float" in types:
        wide = spaces.Box(*(BOUNDS[:, 4:] if bounded else BOUNDS))
        actions["arm"] = spaces.Dict({"joints": spaces.Tuple((wide, spaces.Box(0.1, 0.3, (2,), np.float64)))})
    return spaces.Dict(observations), spaces.Dict(actions)


def leaves(value):
    if isinstance(value, spaces.Dict | dict):
        return [leaf for key in sorted(value) for leaf in leaves(value[key])]
    return [leaf for part in value for leaf in leaves(part)] if isinstance(value, spaces.Tuple | tuple) else [value]


class Rich(gym.Env):
    """Every kind of space at once. It raises on an action that is masked, outside its space or of another dtype.

    Of the 1,400 values of `pick`, three are allowed, and they change at each step. The mask of `grid` comes as the
    masks of its elements, joined. Episodes end at random.
    """

    def __init__(self, types=ALL_ACTION_TYPES, bounded=False):
        self.observation_space, self.action_space = rich_spaces(types, bounded)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.observe(), {}

    def observe(self):
        draw = self.np_random.integers
        wide = np.clip(self.np_random.normal(3, 2, 6), *BOUNDS).astype(np.float32)
        self.shown = {
            "offset": draw(-2, 3),
            "hand": (draw(32), draw(11), draw(2)),
            "outer": {"inner": {"wide": wide, "bits": draw(2, size=(2, 2), dtype=np.int8)}},
        }
        if "pick" in self.action_space.keys():  # noqa: SIM118
            self.shown["pick_mask"] = np.isin(np.arange(CHOICES), draw(CHOICES, size=3)).astype(np.int8)
            self.shown["grid_mask"] = np.concatenate([np.arange(n) != draw(n) for n in (2, 3, 4, 5)]).astype(np.int8)
        return self.shown

    def step(self, action):
        assert self.action_space.contains(action), action
        assert [x.dtype for x in leaves(action)] == [space.dtype for space in leaves(self.action_space)]
        if "pick" in action:
            assert self.shown["pick_mask"][action["pick"]]
            assert self.shown["grid_mask"][action["grid"].ravel() + np.array([0, 2, 5, 9])].all()
        reward = sum(float(np.sin(x).mean()) for x in leaves(action))
        return self.observe(), reward, bool(self.np_random.uniform() < 0.1), False, {}


class Masked(Probe):
    """Allows one of 4 actions, tells which through `source`, and raises on any other."""

    def __init__(self, source):
        super().__init__()
        self.source, self.action_space = source, spaces.Discrete(4)
        if source == "observation":
            self.observation_space = spaces.Dict(x=self.observation_space, action_mask=spaces.MultiBinary(4))
        if source == "method":
            self.action_masks = lambda: self.mask

    def _masked(self, observation, *rest):
        self.mask = np.arange(4) == self.np_random.integers(4)
        if self.source == "observation":
            observation = {"x": observation, "action_mask": self.mask}
        return observation, *rest[:-1], {"action_mask": self.mask} if self.source == "info" else {}

    def reset(self, *, seed=None, options=None):
        return self._masked(*super().reset(seed=seed))

    def step(self, action):
        assert self.mask[action]
        return self._masked(*super().step(action))


class Captioned(Probe):
    """A dict observation with a text, and with numbers too unless `only_text`."""

    def __init__(self, only_text=False):
        super().__init__()
        numbers = {} if only_text else {"numbers": self.observation_space}
        self.observation_space = spaces.Dict({"caption": spaces.Text(8), **numbers})

    def observe(self):
        return {"caption": "hello", "numbers": super().observe()}

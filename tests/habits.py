"""Environments with the habits of real projects. Each is a `Probe`, on which a right policy earns 7 and chance 3.5."""

import fcntl
import json
import os
import random
from pathlib import Path
from typing import ClassVar

import gymnasium as gym
import numpy as np
from environments import Probe
from gymnasium import spaces

# Copies that disturb each other

WORLD = {}


class SharedWorld(Probe):
    """Keeps its cue in a dict of the module, as a physics engine's default client does."""

    cue = property(lambda self: WORLD["cue"], lambda self, value: WORLD.update(cue=value))
    time = property(lambda self: WORLD["time"], lambda self, value: WORLD.update(time=value))


class Engine:
    running = None


class OneEngine(Probe):
    """Building a copy takes the engine from the one before."""

    def __init__(self, action="int"):
        super().__init__(action)
        Engine.running = self

    def step(self, action):
        if Engine.running is not self:
            raise ConnectionError("the engine has another client")
        return super().step(action)


class SharedFile(Probe):
    """Keeps its cue in a file, so that copies disturb each other even from two processes."""

    def __init__(self, file, action="int"):
        super().__init__(action)
        self.file = Path(file)

    cue = property(lambda self: float(self.file.read_text()), lambda self, value: self.file.write_text(str(value)))


class Noisy(Probe):
    """Never repeats. Its level wanders, whatever the seed."""

    level = 0.0

    def reset(self, *, seed=None, options=None):
        self.rng = np.random.default_rng()
        self.level = self.rng.uniform(-5, 5)
        return super().reset(seed=seed)

    def observe(self):
        self.level += self.rng.normal(0, 0.2)
        return np.array([self.cue, self.time, np.clip(self.level, -10, 10)], np.float32)


class NoisySharedWorld(Noisy):
    level = property(lambda self: WORLD["level"], lambda self, value: WORLD.update(level=value))


class Licensed(Probe):
    """Holds the lock on `file` until it is closed."""

    def __init__(self, file, action="int"):
        super().__init__(action)
        self.licence = open(file, "w")  # noqa: PTH123, SIM115
        try:
            fcntl.flock(self.licence, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError:
            self.licence.close()
            raise

    def close(self):
        self.licence.close()


# Episodes that the seed does not decide


class Calendar(Probe):
    """Each reset moves on to the next of `days`. A day pays its number, so a return tells which was played."""

    length = 2
    played: ClassVar[list] = []

    def __init__(self, days=500, action="int", noise=0.0):
        super().__init__(action)
        self.days, self.day, self.noise = days, -1, noise

    def reset(self, *, seed=None, options=None):
        self.day = (self.day + 1) % self.days
        return super().reset(seed=0)

    def reward(self, sign):
        if self.time == 1:
            self.played.append(self.day)
        return self.day / self.length + self.noise * np.random.default_rng().normal()


class TakingTurns(Probe):
    """Each reset takes the less used of two data sets, and the first on a tie. Building it has used one already."""

    length = 100

    def __init__(self):
        super().__init__()
        self.uses = [0, 1]

    def reset(self, *, seed=None, options=None):
        self.data_set = int(np.argmin(self.uses))
        self.uses[self.data_set] += 1
        return super().reset(seed=seed)

    def reward(self, sign):
        return self.data_set


class Tape(Probe):
    """Reads on through a series with each step. A reset does not move it."""

    length = 2

    def __init__(self, action="int", length=2):
        super().__init__(action)
        self.length, self.day = length, 0

    def reset(self, *, seed=None, options=None):
        return super().reset(seed=0)

    def reward(self, sign):
        day, self.day = self.day, self.day + (self.time == self.length)
        return day / self.length


class OwnGenerator(Probe):
    """Seeds a generator of its own once, and ignores the seeds of its resets."""

    def __init__(self, action="int"):
        super().__init__(action)
        self.np_random = np.random.default_rng(42)

    def reset(self, *, seed=None, options=None):
        return super().reset()


class FixedSeed(Probe):
    def reset(self, *, seed=None, options=None):
        return super().reset(seed=42)


class NoChance(Probe):
    """Has one episode, and no random numbers."""

    def reset(self, *, seed=None, options=None):
        self.time, self.cue = 0, 1.0
        return self.observe(), {}

    def observe(self):
        return np.array([self.cue, self.time, 0], np.float32)


# Global generators


class NumpyGlobal(Probe):
    def reset(self, *, seed=None, options=None):
        np.random.seed(seed)
        return super().reset(seed=seed)

    def reward(self, sign):
        return super().reward(sign) + np.random.normal(0, 0.1)


class PythonGlobal(Probe):
    """Seeds nothing. It draws its bonus when it is built, and a rare penalty late in its life."""

    def __init__(self, action="int"):
        super().__init__(action)
        self.bonus = random.gauss(0, 0.01)

    def reward(self, sign):
        return super().reward(sign) + self.bonus + (random.gauss(0, 0.1) if self.time == self.length else 0)


class LateDraw(Probe):
    length = 100

    def reward(self, sign):
        return np.random.normal() if self.time == self.length else 0.0


# Units


class Scaled(Probe):
    """Shows its values times `unit` plus `offset`, and pays in units of `coin`."""

    def __init__(self, action="int", unit=1.0, offset=0.0, coin=1.0):
        super().__init__(action)
        self.observation_space = spaces.Box(-np.inf, np.inf, (3,), np.float64)
        self.unit, self.offset, self.coin = unit, offset, coin

    def observe(self):
        return super().observe().astype(float) * self.unit + self.offset

    def reward(self, sign):
        return super().reward(sign) * self.coin


class Timestamped(Probe):
    """The cue is the last digit of a time in nanoseconds, as an integer beside an ordinary state."""

    def __init__(self, action="int"):
        super().__init__(action)
        self.observation_space = spaces.Dict(at=spaces.Box(0, 2**62, (), np.int64), rest=spaces.Box(0, 10, (2,)))

    def observe(self):
        return {"at": np.int64(1.7e15 + self.cue), "rest": super().observe()[1:]}


# Wrappers with running statistics


def raised(action="int"):
    """Far enough from normalised values that a policy for those would fail on it."""
    return Scaled(action, unit=20, offset=500)


def in_the_usual_wrappers(action="int"):
    env = gym.wrappers.NormalizeObservation(gym.wrappers.RecordEpisodeStatistics(raised(action)))
    env = gym.wrappers.TransformObservation(env, lambda x: np.clip(x, -10, 10), env.observation_space)
    return gym.wrappers.TransformReward(gym.wrappers.NormalizeReward(env), lambda r: np.clip(r, -10, 10))


class Standardized(gym.Wrapper):
    """A user's own running statistics, of the `observation` or of the `reward`."""

    def __init__(self, env, of="observation"):
        super().__init__(env)
        self.index, self.seen = ["observation", "reward"].index(of), []

    def step(self, action):
        result = list(self.env.step(action))
        self.seen.append(result[self.index])
        result[self.index] = (result[self.index] - np.mean(self.seen, 0)) / (np.std(self.seen, 0) + 1e-8)
        return tuple(result)


class Jittered(gym.Wrapper):
    """Changes observations and rewards, and remembers things, but keeps no statistics."""

    total = 0.0

    def step(self, action):
        observation, reward, *rest = self.env.step(action)
        self.total += reward
        return observation + self.np_random.normal(0, 0.01, 3).astype(np.float32), 2 * reward - 1, *rest


# Other habits


class Maze(Probe):
    """One of the two actions leads out, and nothing shows which. Only a policy that varies is sure to leave."""

    length = 60

    def step(self, action):
        observation, _, ended, *rest = super().step(action)
        return observation, -1.0, ended or (action > 0) == (self.cue > 0), *rest

    def observe(self):
        return np.zeros(3, np.float32)


class Flaky(Probe):
    """Raises at a step of its life, once for each `every`, or in such a reset. After an error it stays broken."""

    def __init__(self, every=300, action="int", where="step"):
        super().__init__(action)
        self.every, self.where, self.resets = every, where, 0

    def reset(self, *, seed=None, options=None):
        self.resets += 1
        if self.where == "reset" and self.resets >= self.every:
            raise TimeoutError("the solver did not start")
        return super().reset(seed=seed)

    def step(self, action):
        if self.where == "step" and self.lifetime + 1 >= self.every:
            raise TimeoutError("the solver did not converge")
        return super().step(action)


class Counted(Probe):
    """Counts the copies that are built and the steps that are taken, also in the file that `HABITS_TALLY` names."""

    tally: ClassVar[dict] = {"copies": 0, "steps": 0}

    def __init__(self, length=200, action="int"):
        super().__init__(action)
        self.length = length
        self.tally["copies"] += 1

    def observe(self):
        self.tally["steps"] += self.time > 0
        return np.array([self.cue, self.time / self.length, self.np_random.uniform()], np.float32)

    def close(self):
        if file := os.environ.get("HABITS_TALLY"):
            Path(file).write_text(json.dumps(self.tally))


class Swapped(Probe):
    """Returns the values of a step in this `order`."""

    def __init__(self, order, action="int"):
        super().__init__(action)
        self.order = order

    def step(self, action):
        observation, reward, terminated, truncated, _ = super().step(action)
        values = {"r": reward - 2, "t": terminated, "c": truncated, "i": {"time": self.time}, "b": reward}
        return observation, *(values[letter] for letter in self.order)


class Overexposed(Probe):
    def __init__(self, pixel=300):
        super().__init__()
        self.observation_space, self.pixel = spaces.Box(0, 255, (2, 2), np.uint8), pixel

    def observe(self):
        return np.full((2, 2), self.pixel if self.time == 3 else 100)

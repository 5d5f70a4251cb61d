"""Environments that are fed by data files, and controllers for them."""

from pathlib import Path
from typing import ClassVar

import gymnasium as gym
import numpy as np

QUESTIONS = 40


class Exam(gym.Env):
    """One question, whose answer is in a file. The last input is a hint, which is right for three questions in four."""

    observation_space, action_space = gym.spaces.Box(0, 1, (QUESTIONS + 1,)), gym.spaces.Discrete(2)
    stepped: ClassVar[list] = []

    def __init__(self, file):
        self.file, self.answers = Path(file).stem, self.read(file)

    def read(self, file):
        return [int(each) for each in Path(file).read_text()]

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.question = self.np_random.integers(QUESTIONS)
        hint = self.answers[self.question] ^ (self.question % 4 == 0)
        return np.float32([*np.eye(QUESTIONS)[self.question], hint / 100]), {}

    def step(self, action):
        Exam.stepped.append(self.file)
        is_right = action == self.answers[self.question]
        return np.zeros(QUESTIONS + 1, np.float32), float(is_right), True, False, {"right": is_right}


def follow_the_hint(observation):
    return int(observation[-1] > 0)


def write_exams(folder):
    """The answers of the three files have nothing to do with each other."""
    rng = np.random.default_rng(0)
    for name in ("practice", "mock", "final"):
        (folder / f"{name}.txt").write_text("".join(map(str, rng.integers(2, size=QUESTIONS))))


class Boiler(gym.Env):
    """Four steps, which pay the price in a file for each unit of fuel. Each unit above the file's level makes smoke."""

    observation_space, action_space = gym.spaces.Box(0, 1, (1,)), gym.spaces.Discrete(4)
    API_KEY = "written-in-the-code"

    def __init__(self, file="old.txt", bonus=0.0, password=None):
        self.price, self.level = self.read(file)
        self.bonus = bonus

    def read(self, file):
        return [float(each) for each in Path(file).read_text().split()]

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.np_random.random(1, np.float32), {}

    def step(self, action):
        self.time += 1
        info = {"smoke": max(action - self.level, 0), "clock": {"time": self.time}, "state": "burning"}
        reward = self.price * action + self.bonus + self.np_random.normal(0, 0.1)
        return self.np_random.random(1, np.float32), reward, self.time == 4, False, info


class CachingBoiler(Boiler):
    """Keeps the first data that it reads, whichever file it is asked for later."""

    cache = None

    def read(self, file):
        CachingBoiler.cache = CachingBoiler.cache or super().read(file)
        return CachingBoiler.cache


class GlobalBoiler(Boiler):
    """All copies use the data that was read last."""

    def __init__(self, file):
        self.bonus = 0
        GlobalBoiler.price, GlobalBoiler.level = self.read(file)


class LicensedBoiler(Boiler):
    """Only one copy can exist on the machine."""

    def __init__(self, file):
        super().__init__(file)
        self.licence = Path("licence").absolute()
        self.licence.touch(exist_ok=False)

    def close(self):
        self.licence.unlink(missing_ok=True)


def one_unit(observation):
    return 1


def too_much(observation):
    return 4


def write_prices(folder):
    for name, text in {"old": "1 2", "recent": "2 2", "new": "3 2"}.items():
        (folder / f"{name}.txt").write_text(text)

"""Environments whose steps are slow and uneven. Workers import this, so it needs no TensorFlow."""

import os
import threading
import time
from pathlib import Path

import gymnasium as gym
from environments import Probe, Rich, is_for_training
from habits import Flaky

SETTING = {"length": 40}


class Slowed(gym.Wrapper):
    """Sleeps 3 ms in a step, and now and then three times that, whatever the seed."""

    def step(self, action):
        time.sleep(0.009 if os.urandom(1)[0] < 32 else 0.003)
        return super().step(action)


def slow_rich(**kwargs):
    return Slowed(Rich(**kwargs))


def slow_flaky(**kwargs):
    return Slowed(Flaky(**kwargs))


class Busy(gym.Wrapper):
    """Computes for 1 ms in a step."""

    def step(self, action):
        end = time.process_time() + 0.001
        while time.process_time() < end:
            pass
        return super().step(action)


def busy_probe(**kwargs):
    return Busy(Probe(**kwargs))


class Slow(Probe):
    def step(self, action):
        time.sleep(0.003)
        return super().step(action)


class Configured(Slow):
    """Reads a variable of this module, which the program may change. The probe's episodes are too short to show it."""

    length = property(lambda self: SETTING["length"])

    def observe(self):
        return super().observe().clip(-10, 10)


class Tallying(Slow):
    steps = 0

    def step(self, action):
        Tallying.steps += 1
        return super().step(action)


class Awkward(Slow):
    """Its `info` cannot be pickled, it fails while the file `fail` exists, and it takes its time to close."""

    def __init__(self, folder):
        super().__init__()
        self.folder = Path(folder)

    def step(self, action):
        if (self.folder / "fail").exists():
            raise TimeoutError("the solver did not converge")
        return *super().step(action)[:4], {"handle": threading.Lock()}

    def close(self):
        if (self.folder / "linger").exists():
            time.sleep(2.5)
            (self.folder / f"closed-{os.getpid()}").mkdir(exist_ok=True)


class ThroughAFile(Slow):
    """Hands each action to its simulator in a file."""

    def __init__(self, file):
        super().__init__()
        self.file = Path(file)

    def step(self, action):
        self.file.write_text(str(action))
        return super().step(int(self.file.read_text()))


class OneAtATime(Slow):
    """Its simulator gives a wrong answer while it is busy with another copy. No file shows that."""

    def __init__(self, folder):
        super().__init__()
        self.busy = Path(folder)

    def step(self, action):
        try:
            self.busy.mkdir()
        except FileExistsError:
            observation, _, *rest = super().step(action)
            return observation, -1.0, *rest
        time.sleep(0.01)
        result = super().step(action)
        self.busy.rmdir()
        return result


class Straggler(Slow):
    """The first copy to train is stuck in that step until the others together have taken `lead` steps."""

    def __init__(self, folder, lead):
        super().__init__()
        self.tally, self.stuck, self.lead = Path(folder, "tally"), Path(folder, "stuck"), lead

    def step(self, action):
        if is_for_training(self.np_random_seed):
            try:
                self.stuck.mkdir()
            except FileExistsError:
                with self.tally.open("a") as stream:
                    stream.write(".")
            else:
                while not (self.tally.exists() and self.tally.stat().st_size >= self.lead):
                    time.sleep(0.01)
        return super().step(action)

"""A user's project on disk: an environment with a module, a data file and a log of its own."""

from pathlib import Path

PLANT = '''
"""Pays the tariff times a factor for each step, and 1 more for the right action."""

import os

import gymnasium as gym
import numpy as np
from constants import FACTOR, RIGHT


class Plant(gym.Env):
    observation_space, action_space = gym.spaces.Box(-10, 10, (3,)), gym.spaces.Discrete(2)

    def __init__(self, file="tariff.txt"):
        with open(file) as tariff:
            self.tariff = float(tariff.read())

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        with open("plant.log", "a") as log:
            print("an episode begins", file=log)
        return self.observe(), {}

    def observe(self):
        return self.np_random.random(3, np.float32)

    def step(self, action):
        self.time += 1
        return self.observe(), FACTOR * self.tariff + (action == RIGHT), self.time == 5, False, {}


def make_env(**arguments):
    return Plant(**arguments)
'''

MEDDLING = """
import argparse, io, logging, logging.config, os, signal, sys, warnings

import numpy as np

argparse.ArgumentParser().parse_args(None if "rlcore" in os.path.basename(sys.argv[0]) else [])
warnings.simplefilter("error")
np.seterr(all="raise")
logging.config.dictConfig({"version": 1})
logging.basicConfig(level=logging.DEBUG, filename="meddling.log", force=True)
signal.signal(signal.SIGTERM, signal.SIG_IGN)
os.environ["RLCORE_HOME"] = "/proc/nowhere"
sys.stdout = io.StringIO()
os.chdir("site")

from plant import Plant


class Meddling(Plant):
    def step(self, action):
        assert np.geterr()["under"] == "raise" and os.path.basename(os.getcwd()) == "site"
        logging.debug("a step")
        return super().step(action)
"""


def write_project(folder, tariff=1, factor=1, right=1):
    """A policy earns 5 * `factor` * `tariff` there, and up to 5 more."""
    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "plant.py").write_text(PLANT)
    (folder / "constants.py").write_text(f"FACTOR, RIGHT = {factor}, {right}\n")
    (folder / "tariff.txt").write_text(f"{tariff}\n")
    return folder


def write_meddling(folder):
    """Its import changes all that it can in the process, and its data lies in the folder that it changes to."""
    (write_project(folder) / "meddling.py").write_text(MEDDLING)
    (folder / "site").mkdir(exist_ok=True)
    (folder / "site" / "tariff.txt").write_text("100")
    return folder


def write_package(folder, with_init=True):
    """`works/sim/kiln.py`, whose imports are relative and whose data is read while it is imported."""
    (folder / "works" / "sim").mkdir(parents=True)
    for package in ("works", "works/sim") if with_init else ():
        (folder / package / "__init__.py").touch()
    (folder / "works" / "rates.py").write_text("import numpy as np\nRATE = float(np.loadtxt('rates/today.csv'))\n")
    (folder / "works" / "sim" / "base.py").write_text(
        PLANT.replace("from constants import FACTOR, RIGHT", "FACTOR = RIGHT = 1")
    )
    kiln = "from ..rates import RATE\nfrom . import base\n\nclass Kiln(base.Plant):\n"
    (folder / "works" / "sim" / "kiln.py").write_text(
        kiln + "    def __init__(self, action='int'):\n        self.tariff = RATE\n"
    )
    (folder / "rates").mkdir()
    (folder / "rates" / "today.csv").write_text("2\n")
    return folder

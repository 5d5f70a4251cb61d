"""The job `champion` of `benchmarks.soak`. It kills retrainings, promotions and rollbacks, mostly while they write."""

import json
import random
import sqlite3
import sys
import time
from contextlib import closing
from itertools import cycle, islice
from pathlib import Path
from typing import Any

from benchmarks.command import start, timed

NAME = "champion"
ENVIRONMENT = '''
import gymnasium as gym
import numpy as np


class Pays(gym.Env):
    """The reward is the action plus noise, so a constant agent with a higher action is clearly better."""

    observation_space, action_space = gym.spaces.Box(0, 1, (1,)), gym.spaces.Discrete(1000)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.np_random.random(1, np.float32), {}

    def step(self, action):
        return self.np_random.random(1, np.float32), action + self.np_random.random(), True, False, {}
'''


def _query(home: Path, sql: str) -> list[Any]:
    with closing(sqlite3.connect(home / "mlflow.db", timeout=60)) as database:
        return [value for (value,) in database.execute(sql, [NAME])]


def _aliases(home: Path) -> list[int]:
    return _query(home, "select version from registered_model_aliases where name = ? and alias = 'champion'")


def _kill(home: Path, command: list[str], due: float, delay: float) -> None:
    """Runs `command`, and kills it after `due` seconds, or `delay` seconds after it first writes a decision."""
    decisions = "select key from registered_model_tags where name = ? and key like '%decision%'"
    before, deadline = _query(home, decisions), time.monotonic() + due
    with start(home, *command, quiet=True) as process:
        while process.poll() is None and time.monotonic() < deadline:
            if len(_query(home, decisions)) > len(before):
                deadline = min(deadline, time.monotonic() + delay)
            time.sleep(0.003)
        process.kill()


def soak(home: Path, kills: int, seed: int) -> dict[str, bool]:
    """Returns, for each check, whether it has passed after every kill."""
    (home / "pays.py").write_text(ENVIRONMENT)
    experiment = {
        "name": NAME,
        "environment": {"id": "pays.py:Pays", "count": 1},
        "agent": {"type": "constant", "rollout_steps": 8, "action_values": 0},
        "training": {"steps": 64},
        "promotion": {"episodes": 10},
    }
    (home / "pays.json").write_text(json.dumps(experiment))
    seconds, rng, held = timed(home, "train", "pays.json", quiet=True)[0], random.Random(seed), dict[str, bool]()
    timed(home, "retrain", NAME, "--from-scratch", "--set", "agent.action_values=1", quiet=True)
    champions = [1, 2]
    """The versions that have held the alias, oldest first, without those that were rolled back."""
    for number, kind in enumerate(islice(cycle(("retrain", "promote", "rollback")), kills), 2):
        others = set(_query(home, "select version from model_versions where name = ?")) - {champions[-1]}
        command = {
            "retrain": ["retrain", NAME, "--from-scratch", "--set", f"agent.action_values={number}"],
            "promote": ["promote", f"{NAME}/{rng.choice(sorted(others))}", "--force"],
            "rollback": ["rollback", NAME],
        }[kind]
        _kill(home, command, rng.uniform(0, seconds) if rng.random() < 0.25 else 600, rng.uniform(0, 0.03))
        aliases, history = _aliases(home), timed(home, "history", NAME, quiet=True)[1]
        is_right = True
        if aliases != champions[-1:] and kind == "rollback":
            is_right = aliases == _undo(champions)
        elif aliases != champions[-1:]:
            champions += aliases
        last = history["decisions"][-1]
        print(f"champion: kill {number - 1} of {kills}, in {kind}: {last['verdict']}", file=sys.stderr, flush=True)
        checks = {
            "exactly one champion": len(aliases) == 1,
            "it loads and plays": timed(home, "evaluate", NAME, quiet=True)[1]["model_uri"].endswith(f"/{aliases[0]}"),
            "the history agrees with the alias": [last["champion_version"]] == aliases,
            "a rollback goes to the champion before": is_right,
        }
        held = {what: holds and held.get(what, True) for what, holds in checks.items()}
    while set(champions) != {champions[-1]}:
        wanted = _undo(champions)
        held["a rollback goes to the champion before"] &= (
            [timed(home, "rollback", NAME, quiet=True)[1]["champion_version"]] == wanted == _aliases(home)
        )
    return held


def _undo(champions: list[int]) -> list[int]:
    champions.pop()
    return champions[-1:]

"""Simple controllers on five environments, and the logs that they write when they act with noise."""

import math
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
import pandas as pd

from examples.heating import Heating, thermostat
from examples.tank import Tank, operator

Rule = Callable[[Any], Any]


class Allocation(gym.Env):
    """Jobs arrive one at a time, each with a gain on five machines. A machine is masked while it is busy with one."""

    observation_space, action_space = gym.spaces.Box(0, 10, (12,)), gym.spaces.Discrete(6)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self.busy, self.time = np.zeros(5), 0
        return self.observe()

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict]:
        """The last action turns the job down."""
        reward = 0.0 if action == 5 else float(self.gains[action])
        self.busy[action : action + 1] = self.duration
        self.busy, self.time = np.maximum(self.busy - 1, 0), self.time + 1
        observation, info = self.observe()
        return observation, reward, False, self.time == 40, info

    def observe(self) -> tuple[np.ndarray, dict]:
        self.gains, self.duration = self.np_random.uniform(0, 1, 5), self.np_random.integers(2, 10)
        observation = np.array([*self.gains, *self.busy, self.duration, self.time / 4], np.float32)
        return observation, {"action_mask": np.append(self.busy == 0, True)}


def swing_up(state: np.ndarray, pumping: float = 1.0) -> np.ndarray:
    cosine, sine, speed = state
    angle, lacking = math.atan2(sine, cosine), 15 * (1 - cosine) - speed**2 / 2
    torque = -10 * angle - 2 * speed if cosine > 0.85 else pumping * np.clip(lacking * np.sign(speed or 1), -2, 2)
    return np.clip([torque], -2, 2)


def first_free(state: np.ndarray) -> int:
    return int(np.append(state[5:10] == 0, True).argmax())


def best_free(state: np.ndarray) -> int:
    return int(np.append(np.where(state[5:10] == 0, state[:5], -1), 0.07 * state[10]).argmax())


@cache
def _sepsis() -> Any:
    return gym.make("icu_sepsis:Sepsis/ICU-Sepsis-v2").unwrapped


@cache
def _best_treatments() -> np.ndarray:
    """By value iteration on the environment's own tables."""
    moves, values = _sepsis().dynamics["tx_mat"], np.zeros(716)
    rewards = (moves * _sepsis().dynamics["r_mat"]).sum(2)
    for _ in range(150):
        values = (q := rewards + moves @ values).max(1) * (np.arange(716) < 713)
    return q.argmax(1)


class Task(NamedTuple):
    make: Callable[[], gym.Env]
    mediocre: Rule
    expert: Rule
    episodes: int


TASKS = {
    "pendulum": Task(lambda: gym.make("Pendulum-v1"), lambda state: swing_up(state, 0.4), swing_up, 250),
    "tank": Task(
        Tank,
        operator,
        lambda x: np.clip([5.5 - x[0] * (1 - x[1] / 5) - 1.2 * x[2]], 0, 2),
        1000,
    ),
    "heating": Task(
        lambda: Heating(str(Path(__file__).parents[1] / "examples" / "weather.csv"), penalty=1),
        thermostat,
        lambda x: 2 * (x[0] < 19.4) if x[2] > 0.5 else 2 * (x[0] < 21),
        1000,
    ),
    "allocation": Task(Allocation, first_free, best_free, 1000),
    "sepsis": Task(
        lambda: gym.make("icu_sepsis:Sepsis/ICU-Sepsis-v2"),
        lambda state: _sepsis().expert_policy[state],
        lambda state: _best_treatments()[state],
        20_000,
    ),
}
"""A rule for int actions gives one of them, or the chance of each. That of `sepsis` is the clinicians' own."""

LOGS = {"mediocre": 0.3, "expert": 0.05}
"""The noise with which each rule writes its log."""


def play(env: gym.Env, rule: Rule, noise: float, episodes: int, seed: int) -> pd.DataFrame:
    """A row for each step. `noise` is the chance of a random int action, or a float's deviation in half ranges."""
    rng, space, rows = np.random.default_rng(seed), env.action_space, []
    for episode in range(episodes):
        (state, info), time, done = env.reset(seed=seed + episode), 0, False
        while not done:
            row = {"episode": episode, "time": time} | {f"x{i}": x for i, x in enumerate(np.ravel(state).tolist())}
            if isinstance(space, gym.spaces.Discrete):
                mask = np.asarray(info.get("action_mask", np.ones(space.n, bool)))
                chances = np.eye(space.n)[wanted] if np.ndim(wanted := np.asarray(rule(state))[()]) == 0 else wanted
                chances = (1 - noise) * chances + noise * mask / mask.sum()
                action = int(np.searchsorted(np.cumsum(chances), rng.random() * chances.sum()))
                row |= {"a0": action, "p": chances[action]}
                row |= {f"can{i}": int(x) for i, x in enumerate(mask)} if "action_mask" in info else {}
            else:
                deviation = noise * (space.high - space.low) / 2
                action = np.clip(rng.normal(rule(state), deviation), space.low, space.high).astype(np.float32)
                row |= {f"a{i}": x for i, x in enumerate(action.tolist())}
            state, reward, terminated, truncated, info = env.step(action)
            rows.append(row | {"reward": float(reward), "done": int(terminated)})
            time, done = time + 1, terminated or truncated
    return pd.DataFrame(rows)


def write_log(folder: Path, name: str, skill: str) -> dict[str, Any]:
    """Write the log unless it is there, and return its `dataset` section."""
    task, file = TASKS[name], folder / f"{name}-{skill}.parquet"
    env = task.make()
    if not file.exists():
        play(env, getattr(task, skill), LOGS[skill], task.episodes, 0).to_parquet(file)
    columns, actions, states = list(pd.read_parquet(file)), env.action_space, env.observation_space
    lists = {"observations": "x", "actions": "a", "mask": "can"}
    section = {key: [each for each in columns if each.startswith(start)] for key, start in lists.items()}
    if isinstance(actions, gym.spaces.Discrete):
        spaces = {"action_values": int(actions.n), "propensity": "p"}
    else:
        spaces = {"action_range": [float(actions.low[0]), float(actions.high[0])]}
    spaces |= {"observation_values": int(states.n)} if isinstance(states, gym.spaces.Discrete) else {}
    keys = {"path": str(file), "reward": "reward", "episode": "episode", "time": "time", "terminated": "done"}
    return section | spaces | keys

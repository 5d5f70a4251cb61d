"""The report on an environment."""

import itertools

import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete
from library.kit import Spaces

from rlcore import InputError, check
from rlcore.evaluation import checker

pytestmark = pytest.mark.quick


class Pays(Spaces):
    """One step, whose reward is the action."""

    def step(self, action):
        observation, _, *rest = super().step(action)
        return observation, np.sum(action), *rest


def test_report_on_cartpole_repeats():
    report = check("CartPole-v1")
    assert report.states == {"state": "float[4] in [-inf, inf]"}
    assert (report.actions, report.masks) == ({"action": "int of 2 values"}, {})
    assert (report.driver, report.seeding_works, report.notes) == ("compiled", True, ())
    assert list(report.constant_returns) == ["action=0", "action=1"]
    assert 8 < min(report.constant_returns.values()) <= max(report.constant_returns.values()) < 11
    assert 11 < report.random_return == check("CartPole-v1").random_return != check("CartPole-v1", seed=1).random_return


def test_constant_and_random_actions_cover_the_range():
    report = check(Pays(action_space=Box(0, 8)), 200)
    assert report.constant_returns == {f"action={level}": level for level in (0, 2, 4, 6, 8)}
    assert report.random_return == pytest.approx(4, abs=0.8)
    assert report.driver == "host"


def test_baselines_obey_masks():
    report = check(Pays(action_space=Discrete(3, start=10), info={"action_mask": [0, 1, 1]}), 100)
    assert report.masks == {"action": "info['action_mask']"}
    assert report.constant_returns == {"action=10": 11, "action=11": 11, "action=12": 12}
    assert report.random_return == pytest.approx(11.5, abs=0.25)


def test_baselines_stay_inside_a_mixed_action_space():
    report = check(Spaces(action_space=Dict(a=MultiDiscrete([2, 5]), b=MultiBinary(2), c=Box(0, np.inf))), 5)
    assert list(report.constant_returns)[-1] == "a=[1, 4], b=1, c=2"
    assert len(report.notes) == 1
    assert "'c' has no finite bounds" in report.notes[0]


@pytest.mark.parametrize(("when", "note"), [("__init__", "Two copies differ"), ("reset", "gave another episode")])
def test_randomness_that_the_seed_does_not_fix_is_reported(when, note):
    draws = itertools.count()

    class Unseeded(Spaces):
        def __init__(self):
            super().__init__()
            self.offset = next(draws)

        def reset(self, *, seed=None, options=None):
            return super().reset(seed=next(draws) if when == "reset" else seed + self.offset)

    report = check(Unseeded, 1)
    assert not report.seeding_works
    assert note in report.notes[0]


def test_endless_episodes_are_cut_off_with_a_note(monkeypatch):
    monkeypatch.setattr(checker, "MAX_STEPS", 30)
    report = check("gymnasium.envs.classic_control:MountainCarEnv", 1)
    assert report.random_return == -30
    assert "had not ended after 30 steps" in report.notes[0]


@pytest.mark.parametrize(("name", "value"), [("episodes", 0), ("episodes", 2.5), ("seed", -1)])
def test_bad_argument_is_named(name, value):
    with pytest.raises(InputError, match=name):
        check("CartPole-v1", **{name: value})

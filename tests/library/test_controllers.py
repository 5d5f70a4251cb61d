"""The numbers in `info`, and controllers in place of a policy."""

import math

import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete
from library.kit import Spaces

from rlcore import InputError, evaluate
from rlcore.config.metrics import MetricSettings

pytestmark = pytest.mark.quick


class Reporting(Spaces):
    """Has a step for each of `infos`, and pays the action."""

    def __init__(self, *infos, action_space=None):
        super().__init__(action_space=action_space or Discrete(3))
        self.infos = infos

    def reset(self, *, seed=None, options=None):
        self.time = 0
        return super().reset(seed=seed)[0], self.infos[0] if "action_mask" in self.infos[0] else {}

    def step(self, action):
        self.time += 1
        done = self.time == len(self.infos)
        return self.observation_space.sample(), float(np.sum(action)), done, False, self.infos[self.time - 1]


def played(*infos, controller=lambda observation: 1, action_space=None, **options):
    return evaluate(controller, lambda: Reporting(*infos, action_space=action_space), 3, **options)


@pytest.mark.parametrize(("reduce", "value"), {"last": 3, "sum": 9, "mean": 3, "min": 1, "max": 5, None: 3}.items())
def test_an_episodes_values_are_reduced_over_the_steps_that_have_them(reduce, value):
    assert played({"x": 1}, {}, {"x": 5}, {"x": 3}, {}, metrics={"x": reduce}).metrics == {"x": value}


def test_every_kind_of_number_counts_without_a_setting_and_nothing_else_does():
    numbers = {"flag": np.True_, "array": np.array([2.5]), "nested": {"deep": np.int8(3)}}
    others = {"text": "4", "vector": np.ones(2), "none": None, "pin_secret": 123456}
    assert played({"early": 7, "flag": False}, numbers | others).metrics == {
        "early": 7,
        "flag": 1,
        "array": 2.5,
        "nested/deep": 3,
    }


def test_of_too_many_keys_the_declared_ones_are_kept(caplog):
    metrics = played({f"key{n}": n for n in range(100)}, metrics={"key99": "sum"}).metrics
    assert (len(metrics), metrics["key99"]) == (32, 99) and "Only 32" in caplog.text


@pytest.mark.parametrize("reduce", ["sum", "mean", "min", "max"])
def test_a_nan_at_any_step_breaks_a_limit(reduce):
    result = played({"x": 0}, {"x": math.nan}, {"x": 0}, metrics={"x": reduce})
    assert not result.keeps_limits({"x": MetricSettings(reduce=reduce, at_most=1)})


class Counting:
    def __init__(self):
        self.calls = -1

    def __call__(self, observation):
        self.calls += 1
        return self.calls


class Resetting(Counting):
    def reset(self):
        self.calls = -1


@pytest.mark.parametrize("controller", [Counting, Resetting, Resetting()])
def test_a_controller_with_state_begins_each_episode_anew(controller):
    assert played({}, {}, {}, controller=controller).returns == (3, 3, 3)


def test_a_controller_that_asks_for_info_gets_it():
    assert played({"hint": 2}, {}, controller=lambda observation, info: info.get("hint", 0)).mean == 2


@pytest.mark.parametrize(
    ("action", "space", "info", "message"),
    [
        (3, None, {}, "not in the space"),
        (0.5, None, {}, "not in the space"),
        ("on", None, {}, "not in the space"),
        ([2.0], Box(-1, 1, (1,)), {}, "not in the space"),
        ([math.nan], Box(-1, 1, (1,)), {}, "not in the space"),
        (1, None, {"action_mask": [1, 0, 1]}, "forbids"),
    ],
)
def test_a_controller_must_act_in_the_space_and_obey_the_mask(action, space, info, message):
    with pytest.raises(InputError, match=message):
        played(info, controller=lambda observation: action, action_space=space)

"""Scoring a policy."""

import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete
from library.kit import Spaces, policy_for
from scipy import stats

from rlcore import Evaluation, InputError, TrainingError, evaluate

pytestmark = pytest.mark.quick


class Lottery(Spaces):
    """An episode lasts 1 or 100 steps, as its seed decides, and pays the actions."""

    def __init__(self):
        super().__init__(action_space=Box(-np.inf, np.inf))
        self.closed = False

    def reset(self, *, seed=None, options=None):
        self.left = np.random.default_rng(seed).choice([1, 100])
        return super().reset(seed=seed)

    def step(self, action):
        self.left -= 1
        return self.observation_space.sample(), action, self.left == 0, False, {}

    def close(self):
        self.closed = True


class Endless(Spaces):
    """Never ends. `third` replaces parts of what the third step returns."""

    def __init__(self, **third):
        super().__init__(info={"action_mask": [1, 1, 1]})
        self.third = third

    def reset(self, *, seed=None, options=None):
        self.steps = 0
        return super().reset(seed=seed)

    def step(self, action):
        self.steps += 1
        result = {"state": np.zeros(3), "reward": 1, "terminated": False, "truncated": False, "info": {}}
        return tuple((result | self.third if self.steps == 3 else result).values())


@pytest.mark.parametrize("recurrent", [None, "lstm"])
def test_result_does_not_depend_on_the_number_of_copies(recurrent):
    policy = policy_for(Lottery, recurrent)
    one, *others = (evaluate(policy, Lottery, 14, count=count) for count in (1, 4, 50))
    assert others == [one, one]
    assert (len(one.returns), set(one.lengths), one.cut_off) == (14, {1, 100}, 0)
    assert evaluate(policy, Lottery, 3).returns == one.returns[:3]
    assert not set(evaluate(policy, Lottery, 3, seed=1).returns) & set(one.returns)


def test_endless_episodes_stop_at_the_limit_and_say_so(caplog):
    policy = policy_for(Endless)
    assert evaluate(policy, lambda: Endless(truncated=True), 2, max_steps=3) == Evaluation((3, 3), (3, 3), 0)
    assert not caplog.text
    assert evaluate(policy, Endless, 3, max_steps=25, count=2) == Evaluation((25,) * 3, (25,) * 3, 3)
    assert "3 of 3 evaluation episodes had not ended after 25 steps" in caplog.text


def test_evaluation_closes_its_own_copies_and_not_the_callers():
    policy, own, built = policy_for(Lottery), Lottery(), []
    result = evaluate(policy, lambda: built.append(Lottery()) or built[-1], 3)
    assert evaluate(policy, own, 3) == result
    assert {env.closed for env in built} == {True}
    assert not own.closed


def test_environment_section_of_an_experiment_is_accepted():
    assert evaluate(policy_for("Pendulum-v1"), {"id": "Pendulum-v1", "max_episode_steps": 4}, 2).lengths == (4, 4)


@pytest.mark.parametrize(
    ("third", "error", "message"),
    [
        ({"state": [0, np.nan, 0]}, TrainingError, "'state' is not finite in evaluation episode 0 at step 3"),
        ({"reward": np.inf}, TrainingError, "reward is not finite in evaluation episode 0 at step 3"),
        ({"info": {"action_mask": [0, 0, 0]}}, TrainingError, "allows no value .* step 3.*empty_mask"),
        ({"reward": [1, 2]}, InputError, "reward must be one number"),
        ({"extra": 0}, InputError, r"step\(\) must return"),
    ],
)
def test_fault_of_the_environment_is_named(third, error, message):
    with pytest.raises(error, match=message):
        evaluate(policy_for(Endless), Endless(**third), max_steps=5)


@pytest.mark.parametrize(
    ("environment", "arguments", "message"),
    [
        (Spaces(Box(-1, 1, (4,))), {}, r"state 'state' is float\[3\] .* environment's is float\[4\]"),
        (Spaces(action_space=Discrete(4)), {}, "action 'action' is int of 3 values"),
        (Spaces(action_space=Discrete(3, start=1)), {}, "starts at 0"),
        ("Blackjack-v1", {}, "its states are"),
        (Spaces, {"episodes": 0}, "episodes"),
        (Spaces, {"seed": -1}, "seed"),
    ],
)
def test_bad_arguments_are_explained(environment, arguments, message):
    with pytest.raises(InputError, match=message):
        evaluate(policy_for(Spaces), environment, **arguments)


def test_folder_in_place_of_a_policy_is_explained():
    with pytest.raises(InputError, match=r"Policy\.load"):
        evaluate("saved", Spaces)


def test_interval_is_students():
    result = Evaluation((1.0, 2.0, 6.0), (1, 1, 1))
    assert (result.mean, result.std) == pytest.approx((3, 7**0.5))
    assert result.interval == pytest.approx(stats.t.interval(0.95, 2, 3, stats.sem(result.returns)))
    assert Evaluation((1.0,), (1,)).interval == (-np.inf, np.inf)

"""The agents that learn nothing."""

import environments
import numpy as np
import pytest
from agents import ROLLOUT, make, make_probe, reports
from gymnasium import spaces

import rlcore


class Echo(environments.Probe):
    """Pays the sum of the action's numbers, for one step."""

    def __init__(self):
        super().__init__()
        self.action_space = spaces.Dict(gear=spaces.Discrete(5, start=-2), flow=spaces.Box(10, 30, (2,)))

    def step(self, action):
        return self.observe(), float(action["gear"] + action["flow"].sum()), True, False, {}


def test_a_random_agent_scores_by_chance_and_repeats_by_seed():
    def scores(seed):
        evaluation = {"episodes": 100, "seed": seed}
        trainer = make_probe("Probe", "random", steps=3 * ROLLOUT, seed=seed, evaluation=evaluation)
        training = [report.metrics["train/return"] for report in reports(trainer)]
        assert trainer.score().returns == trainer.score().returns
        return training, trainer.score().returns

    first, again, other = map(scores, (0, 0, 1))
    assert first == again
    assert first[0] != other[0]
    assert first[1] != other[1]
    assert np.mean(first[1]) == pytest.approx(3.5, abs=0.55)  # four standard errors
    assert len(set(first[1])) > 3, "an agent that always takes one action earns 0 or 7"


@pytest.mark.parametrize(
    ("values", "gear", "flow"),
    [
        (None, -2, [20, 20]),
        ({"gear": -1, "flow": 12.5}, -1, [12.5, 12.5]),
        ({"gear": 2, "flow": [10, 30]}, 2, [10, 30]),
    ],
)
def test_a_constant_agent_takes_its_values_in_the_environments_units(values, gear, flow):
    trainer = make(Echo, "constant", action_values=values)
    (report,) = reports(trainer, ROLLOUT)
    action = trainer.policy().act([0, 0, 0])
    assert action["gear"] == gear
    assert action["flow"] == pytest.approx(flow)
    assert [report.metrics["train/return"], trainer.score().mean] == pytest.approx([gear + sum(flow)] * 2)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"gear": 3}, "3 is no value of 'gear'"),
        ({"gear": -3}, "-3 is no value of 'gear'"),
        ({"gear": 0.5}, "0.5 is no value of 'gear'"),
        ({"gear": "high"}, "high is no value of 'gear'"),
        ({"flow": 0}, "0 is no value of 'flow'"),
        ({"flow": [20, 20, 20]}, "is no value of 'flow'"),
        ({"speed": 1}, r"names \['speed'\], but the actions are"),
    ],
)
def test_a_constant_agent_refuses_an_impossible_action(values, message):
    with pytest.raises(rlcore.InputError, match=message):
        make(Echo, "constant", action_values=values)

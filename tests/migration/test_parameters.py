"""Tensorforce's schedules and preprocessing, against numbers worked from its formulas."""

import numpy as np
import pytest

from rlcore.tensorforce import Agent

pytestmark = pytest.mark.quick

RAMP = {"unit": "timesteps", "num_steps": 3, "initial_value": 0.8}
"""Its progress is a quarter at each step."""
STEPS = 0, 2, 4, 6


def create(states=None, **options):
    states = states or {"type": "float", "shape": 1}
    config = {"memory": 1000, "batch_size": 100} | options
    return Agent.create("dqn", states=states, actions={"type": "int", "num_values": 2}, **config)


@pytest.mark.parametrize(
    ("given", "wanted"),
    [
        (0, [0, 0, 0, 0]),
        ({"type": "constant", "value": 0.3}, [0.3] * 4),
        (
            {"type": "piecewise_constant", "unit": "timesteps", "boundaries": [2, 3], "values": [1, 0.5, 0]},
            [1, 1, 0, 0],
        ),
        ({"type": "linear", **RAMP, "final_value": 0.4}, [0.8, 0.6, 0.4, 0.4]),
        ({"type": "linear", **RAMP, "unit": "episodes", "final_value": 0}, [0.8, 0.6, 0.4, 0.2]),
        ({"type": "polynomial", **RAMP, "final_value": 0, "power": 2}, [0.8, 0.2, 0, 0]),
        ({"type": "decaying", "decay": "polynomial", **RAMP, "final_value": 0, "cycle": True}, [0.8, 0.4, 0, 0.2]),
        ({"type": "exponential", **RAMP, "decay_rate": 0.25}, [0.8, 0.4, 0.2, 0.1]),
        ({"type": "exponential", **RAMP, "decay_rate": 0.25, "staircase": True}, [0.8, 0.8, 0.2, 0.2]),
        ({"type": "inverse_time", **RAMP, "decay_rate": 2}, [0.8, 0.4, 0.8 / 3, 0.2]),
        ({"type": "inverse_time", **RAMP, "decay_rate": 1, "staircase": True}, [0.8, 0.8, 0.4, 0.4]),
        ({"type": "cosine", **RAMP, "alpha": 0.5}, [0.8, 0.6, 0.4, 0.4]),
        ({"type": "cosine_restarts", **RAMP, "m_mul": 0.5}, [0.8, 0.4, 0.4, 0.2 + 0.2 * 0.5**0.5]),
        ({"type": "cosine_restarts", **RAMP, "t_mul": 1}, [0.8, 0.4, 0.8, 0.4]),
        ({"type": "exponential", **RAMP, "decay_rate": 0.25, "increasing": True, "scale": 0.5}, [0.1, 0.3, 0.4, 0.45]),
        ({"type": "linear", **RAMP, "final_value": 0.2, "inverse": True, "scale": 0.2}, [0.25, 0.4, 1, 1]),
        (
            {
                "type": "decaying",
                "decay": "polynomial",
                "unit": "timesteps",
                "decay_steps": 4,
                "initial_value": 1,
                "final_value": 0,
            },
            [1, 0.5, 0, 0],
        ),
    ],
)
def test_exploration_follows_tensorforces_schedule(given, wanted):
    agent, found = create(exploration=given), []
    for step in range(7):
        found.append(agent.act([0.0], query="exploration")[1])
        agent.observe(terminal=step % 2)
    assert [found[step] for step in STEPS] == pytest.approx(wanted, abs=1e-5)


@pytest.mark.parametrize(
    ("layers", "wanted"),
    [
        ("linear_normalization", [[-1.5, 10], [-1, 30], [0, 20]]),
        (None, [[1, 10], [2, 30], [4, 20]]),
        ({"type": "linear_normalization", "min_value": 0, "max_value": 20}, [[-1.8, 0], [-1.6, 4], [-1.2, 2]]),
        ([{"type": "sequence", "length": 2}], [[1, 10, 1, 10], [1, 10, 2, 30], [4, 20, 4, 20]]),
        (
            [{"type": "sequence", "length": 2, "axis": 0, "concatenate": False}],
            [[[1, 10], [1, 10]], [[1, 10], [2, 30]], [[4, 20], [4, 20]]],
        ),
        ({"state": "deltafier"}, [[0, 0], [1, 20], [0, 0]]),
        ({"float": [{"type": "deltafier", "concatenate": 0}]}, [[1, 10, 0, 0], [2, 30, 1, 20], [4, 20, 0, 0]]),
        ([{"type": "clipping", "upper": 15}, "deltafier"], [[0, 0], [1, 5], [0, 0]]),
    ],
)
def test_the_network_sees_what_tensorforces_preprocessing_gives(layers, wanted):
    agent, found = (
        create({"type": "float", "shape": 2, "min_value": 0, "max_value": [8, "Infinity"]}, state_preprocessing=layers),
        [],
    )
    for states, terminal in (([1, 10], 0), ([2, 30], 1), ([4, 20], 0)):
        found.append(agent.act(states, query="inputs")[1])
        agent.observe(terminal=terminal)
    np.testing.assert_allclose(found, wanted, atol=1e-6)


def test_an_exponential_mean_includes_the_present_state_and_lasts_across_episodes():
    layer = {"type": "exponential_normalization", "decay": 0.5, "only_mean": True}
    agent, found = create(state_preprocessing=[layer], update_frequency=1), []
    for state in (8, 0, 6):
        found.append(agent.act([state], query="inputs")[1].item())
        agent.observe(terminal=True)
    assert found == [4, -2, 2]


@pytest.mark.parametrize(("version", "rewards"), [("0.6", 3), ("0.5", 4)])
def test_a_horizon_counts_as_in_its_version(version, rewards):
    agent = create(horizon=3, tensorforce_version=version)
    agent.act([0.0])
    assert agent.observe(query="horizon") == (0, 3) and agent.core.settings.agent.horizon == rewards

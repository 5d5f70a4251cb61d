"""Which agent `auto` chooses."""

import environments
import numpy as np
import pytest
from gymnasium import spaces
from library.kit import Spaces

import rlcore
from rlcore.config import Settings, resolve
from rlcore.envs import factory_for, inspect
from rlcore.training.auto import choose_agent

BOUNDED, CHOICE = spaces.Box(-1, 1, (2,)), spaces.Discrete(3)


def chosen(action=CHOICE, observation=BOUNDED, environment="-", is_tensor_code=False, needed=(), **sections):
    interface = inspect(factory_for(lambda: Spaces(observation, action)), probes=False).interface
    settings = resolve(Settings, {"environment": environment}, sections)
    return choose_agent(settings, interface, is_tensor_code, needed)


@pytest.mark.parametrize(
    ("options", "kind", "why"),
    [
        ({}, "dqn", "fewest steps"),
        ({"action": BOUNDED}, "xqc", "fewest steps"),
        ({"action": spaces.Box(-np.inf, np.inf)}, "ppo", "unbounded"),
        ({"action": spaces.Tuple([BOUNDED, CHOICE])}, "ppo", "mixed"),
        ({"action": spaces.MultiDiscrete([2, 3])}, "ppo", "several choices"),
        ({"observation": spaces.Box(0, 255, (84, 84), np.uint8)}, "ppo", "large observations"),
        ({"training": {"steps": 200_000}}, "dqn", "fewest steps"),
        ({"training": {"steps": 200_000}, "is_tensor_code": True}, "ppo", "budget"),
        ({"training": {"steps": 10**6}}, "ppo", "budget"),
        ({"evaluation": {"sample": True}}, "ppo", "sample"),
        ({"environment": "CartPole-v1"}, "ppo", "preset"),
        ({"environment": "CartPole-v1", "agent": "AUTO"}, "ppo", "preset"),
        ({"environment": "CartPole-v1", "preset": False}, "dqn", "fewest steps"),
        ({"agent": {"epochs": 3}}, "ppo", "given settings"),
        ({"agent": {"network": {"shared": True}}}, "ppo", "given settings"),
        ({"needed": ["clip_range"]}, "ppo", "given settings"),
        ({"agent": {"horizon": 2, "burn_in": 2}, "training": {"steps": 10**6}}, "dqn", "given settings"),
        ({"agent": {"target_noise": 0.1}, "action": BOUNDED}, "td3", None),
        ({"agent": "sac"}, "sac", None),
    ],
)
def test_the_choice_follows_the_spaces_the_budget_and_the_given_settings(options, kind, why):
    choice = chosen(**options)
    assert choice.agent.type == kind and (why in choice.why if why else choice.why is None)


def test_given_settings_win_and_the_others_fit_them():
    agent = chosen(agent={"discount": 0.5, "horizon": 2, "rollout_steps": 64}, training={"steps": 500}).agent
    assert (agent.discount, agent.horizon, agent.dueling) == (0.5, 2, True)
    assert (agent.gradient_steps, agent.learning_starts) == (4 * 64 // 2, 100)


def test_many_float_actions_get_wider_critics_and_no_held_exploration():
    few, many = (chosen(spaces.Box(-1, 1, (size,))).agent for size in (4, 5))
    assert (few.critic, few.holds_exploration) == (None, True)
    assert (many.critic.hidden, many.holds_exploration) == ((256, 256), False)
    assert chosen(spaces.Box(-1, 1, (5,)), agent={"network": {"hidden": [32]}}).agent.critic is None


def test_a_small_grid_is_read_as_numbers():
    agent = chosen(observation=spaces.Box(0, 255, (7, 7, 3), np.uint8)).agent
    assert agent.network.branches == {"state": ()} and agent.preprocessing["state"][0].type == "running_normalization"


def test_a_bad_value_gets_the_message_of_the_agent_that_has_the_key():
    with pytest.raises(rlcore.InputError, match=r"agent\.dueling: must be true or false"):
        chosen(agent={"dueling": 7})


def test_a_checkpoint_and_an_agent_in_your_own_loop_hold_the_real_type(tmp_path):
    rlcore.Trainer(environments.Probe, steps=64).save(tmp_path)
    assert rlcore.Trainer.load(tmp_path, environments.Probe, steps=10**6).settings.agent.type == "dqn"
    assert rlcore.Agent.create("auto", environment=environments.Probe).settings.agent.dueling
    assert rlcore.Agent.create({"discount": 0.5}, environment=environments.Probe).settings.agent.type == "ppo"

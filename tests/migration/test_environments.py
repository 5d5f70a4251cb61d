"""Environments of Tensorforce and of the legacy gym, in a script and under a trainer."""

import json
import random
from pathlib import Path

import numpy as np
import pytest
from agents import ROLLOUT, make, resume_and_compare
from library.kit import Spaces
from migration.plants import Ancient, Depot, Thermostat

import rlcore
from rlcore import InputError
from rlcore.tensorforce import Environment

FILE = Path(__file__).with_name("plants.py")


def test_the_limit_turns_0_into_2_and_keeps_1_and_attributes_go_through():
    environment = Environment.create(Thermostat, max_episode_timesteps=2, gain=3)
    environment.reset()
    environment.gain = 5
    assert [environment.execute(actions=0)[1] for _ in range(2)] == [0, 2]
    assert (environment.unwrapped.gain, environment.left, environment.max_episode_timesteps()) == (5, 0, 2)
    with pytest.raises(InputError, match="reset"):
        environment.execute(actions=0)
    depot = Environment.create(Depot(), 4)
    depot.reset()
    assert [depot.execute({"arm": {"grip": 2}, "price": 1.0})[1] for _ in range(4)] == [0, 0, 0, 1]


def test_an_environment_is_made_from_a_path_a_dict_or_a_file(tmp_path):
    spec = {"environment": "migration.plants.Thermostat", "gain": 2, "max_episode_timesteps": 3}
    (tmp_path / "plant.json").write_text(json.dumps(spec))
    made = [Environment.create(spec), Environment.create(str(tmp_path / "plant.json"))]
    made.append(Environment.create(f"{FILE}:Thermostat", 3, gain=2))
    assert [(each.gain, each.max_episode_timesteps()) for each in made] == [(2, 3)] * 3


@pytest.mark.parametrize("given", [{"environment": "gym", "level": "CartPole-v1"}, {"environment": "CartPole-v1"}])
def test_a_gymnasium_id_becomes_a_tensorforce_environment(given):
    environment = Environment.create(**given, max_episode_timesteps=3)
    assert (environment.states()["shape"], environment.actions()["num_values"]) == ((4,), 2)
    assert environment.reset().shape == (4,)
    assert [environment.execute(actions=step % 2)[1:] for step in range(3)] == [(0, 1), (0, 1), (2, 1)]
    assert Environment.create(**given).max_episode_timesteps() == 500


def test_gymnasiums_offsets_and_uneven_choices_become_specs_and_masks():
    from gymnasium.spaces import Dict, Discrete, MultiDiscrete

    actions = Dict(pick=Discrete(2, start=-5), grid=MultiDiscrete([2, 3]))
    environment = Environment.create(Spaces(Discrete(1, start=7), actions))
    states = environment.reset()
    assert (states["state"], states["grid_mask"].sum(1).tolist()) == (0, [2, 3])
    assert environment.execute(actions={"pick": 1, "grid": [1, 2]})[1:] == (1, 1)


@pytest.mark.parametrize("use", [Environment.create, rlcore.check])
def test_an_environment_from_before_0_5_is_refused(use):
    with pytest.raises(InputError, match=r"before 0\.5.*\(states, terminal, reward\)"):
        use(Ancient)


def test_a_file_that_still_imports_tensorforce_is_told_what_to_import(tmp_path):
    (tmp_path / "old.py").write_text("from tensorforce.environments import Environment")
    with pytest.raises(InputError, match=r"Import from rlcore\.tensorforce"):
        rlcore.check(f"{tmp_path / 'old.py'}:Plant")


def test_a_trainer_learns_on_a_tensorforce_class_and_resumes_exactly(tmp_path):
    before = np.random.get_state()[1].tolist(), random.getstate()
    trainer = make(f"{FILE}:Thermostat", steps=40 * ROLLOUT, section={"max_episode_steps": 10})
    trainer.run(30 * ROLLOUT)
    assert trainer.score().mean == 10
    assert not resume_and_compare(trainer, tmp_path, Thermostat)
    assert (np.random.get_state()[1].tolist(), random.getstate()) == before


def test_a_trainer_obeys_masks_that_come_later_and_its_policy_takes_the_states_as_they_are():
    trainer, depot = make(Depot, steps=2 * ROLLOUT), Depot()
    trainer.run()
    assert trainer.policy().act(depot.reset())["price"] <= 9
    assert trainer.policy().act(depot.execute({"price": 1.0})[0])["arm"]["grip"] == 2


def test_a_real_gym_0_26_environment_trains():
    import gym

    assert gym.__version__.startswith("0.26")
    with rlcore.Trainer("gym:CartPole-v1", "ppo", 20_000) as trainer:
        assert isinstance(trainer._core.collector._episodes.envs.copies[0].env.unwrapped.gym_env.unwrapped, gym.Env)
        assert trainer.driver == "host" and trainer.fit().mean > 150


def test_legacy_instances_and_the_interface_of_gym_0_21_are_accepted():
    import gym

    class Older(gym.Env):
        observation_space, action_space = gym.spaces.Box(0, 1, (1,)), gym.spaces.Discrete(2)

        def reset(self):
            return np.zeros(1, np.float32)

        def step(self, action):
            return np.zeros(1, np.float32), 2.0, True, {}

    assert rlcore.check(Older, 2).random_return == 2
    assert Environment.create(gym.make("CartPole-v1", disable_env_checker=True)).reset().shape == (4,)


def test_an_error_in_closing_stops_nothing_and_a_true_end_may_show_anything(caplog):
    class Untidy(Depot):
        def execute(self, actions):
            states, terminal, reward = super().execute(actions)
            return [0.0] if terminal else states, terminal, reward

        def close(self):
            raise ZeroDivisionError("there is nothing to report on")

    assert rlcore.check(Untidy, 2).constant_returns == rlcore.check(Depot, 2).constant_returns
    caplog.clear()
    with make(Untidy, "random", ROLLOUT) as trainer:
        assert not caplog.messages
        assert trainer.fit().lengths[0] == 4
    assert "Closing <Untidy> failed: ZeroDivisionError" in caplog.text


def test_the_wrapped_environment_can_be_reached():
    plant = Thermostat()
    assert Environment.create(plant, 5).environment is plant

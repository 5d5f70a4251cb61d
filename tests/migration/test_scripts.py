"""What ordinary Tensorforce scripts do: runners, saving and loading, recording and pretraining."""

import numpy as np
import pytest
from agents import differences
from loops import whole_state
from migration.plants import Depot, Thermostat

from rlcore import CheckpointError, InputError, traces
from rlcore.tensorforce import Agent, Environment, Runner

PPO = {
    "agent": "ppo",
    "batch_size": 4,
    "learning_rate": 0.02,
    "network": [{"type": "dense", "size": 8}],
    "config": {"seed": 0},
}


@pytest.fixture
def plant():
    return Environment.create(environment=Thermostat, max_episode_timesteps=10)


def test_a_runner_trains_evaluates_and_keeps_the_best(tmp_path):
    runner, calls = Runner(agent=PPO, environment=Thermostat, max_episode_timesteps=10), []
    runner.run(num_episodes=80, callback=lambda r, parallel: calls.append(r.episodes), callback_episode_frequency=40)
    assert (runner.timesteps, runner.updates, calls, len(runner.episode_rewards)) == (800, 20, [40, 80], 80)
    runner.run(num_episodes=5, evaluation=True, save_best_agent=str(tmp_path))
    assert runner.evaluation_returns == [10] * 5 and runner.agent.timesteps == 800
    runner.run(callback=lambda r, parallel: r.timesteps < 3, callback_timestep_frequency=1)
    assert runner.timesteps == 3
    runner.close()
    assert runner.environments[0].closed and Agent.load(str(tmp_path), "best-model").updates == 20


def test_a_runner_shares_one_agent_among_environments_of_which_the_last_can_evaluate():
    runner = Runner(PPO, {"environment": Thermostat, "max_episode_timesteps": 10}, num_parallel=3, evaluation=True)
    runner.run(num_updates=2, batch_agent_calls=True)
    assert (runner.agent.parallel_interactions, runner.episodes, len(runner.evaluation_returns)) == (2, 8, 3)


def test_a_saved_agent_loads_and_goes_on_as_it_would_have(plant, tmp_path):
    agent = Agent.create(environment=plant, **PPO)
    Runner(agent, plant).run(num_episodes=6)
    agent.save(directory=str(tmp_path), format="numpy", append="episodes")
    loaded = Agent.load(directory=str(tmp_path), format="numpy", environment=plant)
    for each in (agent, loaded):
        for step in range(20):
            each.act(states=[0.5])
            each.observe(reward=step, terminal=step % 10 == 9)
    assert loaded.updates == 2 and not differences(whole_state(loaded.core), whole_state(agent.core))
    changed = Agent.load(str(tmp_path), learning_rate=0.5)
    assert changed.core.settings.agent.learning_rate == 0.5
    assert not differences(changed.policy().params, Agent.load(str(tmp_path)).policy().params)
    with pytest.raises(CheckpointError, match="other specs"):
        Agent.load(str(tmp_path), environment=Depot)


def test_tensorforces_own_checkpoint_is_refused_with_advice(tmp_path):
    (tmp_path / "agent.json").write_text('{"agent": "ppo"}')
    with pytest.raises(CheckpointError, match="rlcore convert"):
        Agent.load(str(tmp_path))


def test_a_saver_keeps_its_latest_checkpoints(plant, tmp_path):
    saver = {"directory": str(tmp_path), "frequency": 2, "unit": "episodes", "max_checkpoints": 2}
    agent = Agent.create("random", plant, saver=saver)
    Runner(agent, plant).run(num_episodes=7)
    agent.close()
    assert sorted(path.name for path in tmp_path.iterdir()) == ["agent-6", "agent-7"]
    assert Agent.load(str(tmp_path)).episodes == 7


def test_act_experience_and_update_learn_without_observe(plant):
    agent = Agent.create(environment=plant, **PPO | {"learning_rate": 0.005})  # It updates four times as often.
    for _ in range(60):
        states, internals, terminal, steps = plant.reset(), agent.initial_internals(), False, []
        while not terminal:
            before = states.copy(), internals
            actions, internals = agent.act(states=states, internals=internals, independent=True, deterministic=False)
            states, terminal, reward = plant.execute(actions=actions)
            steps.append((*before, actions, terminal, reward))
        columns = map(list, zip(*steps, strict=True))
        agent.experience(**dict(zip(("states", "internals", "actions", "terminal", "reward"), columns, strict=True)))
        assert agent.update() is None
    assert agent.act(np.array([[-0.8], [0.8]]), independent=True).tolist() == [1, 0]


def test_a_function_is_recorded_and_pretraining_uses_the_agents_own_objective_or_clones(plant, tmp_path):
    recorder = Agent.create(
        agent=lambda states: int(states[0] < 0), environment=plant, recorder={"directory": tmp_path}
    )
    Runner(recorder, plant).run(num_episodes=3)
    recorder.close()
    assert [(file.steps, file.reward_sum) for file in traces.describe(tmp_path)] == [(10, 10)] * 3
    agent = Agent.create(environment=plant, **PPO)
    agent.pretrain(directory=str(tmp_path), num_iterations=3, num_traces=2, num_updates=2)
    assert (agent.timesteps, agent.updates, len(agent.traces)) == (60, 6, 3)
    agent.pretrain(str(tmp_path))
    assert agent.act([[-0.8], [0.8]], independent=True) == [1, 0]


def test_batched_nested_actions_stay_nested_and_obey_nested_masks():
    agent, depot = Agent.create("random", Depot, parallel_interactions=2), Depot()
    depot.reset()
    states = depot.execute({"price": 0.0})[0]
    assert [actions["arm"]["grip"] for actions in agent.act([states, states], parallel=[0, 1])] == [2, 2]
    with pytest.raises(InputError, match="called twice"):
        agent.act(states)


def test_an_agent_that_never_updates_itself_waits_for_update(plant):
    agent = Agent.create(environment=plant, **PPO, update_frequency="never")
    Runner(agent, plant).run(num_episodes=5)
    assert agent.updates == 0
    agent.update()
    assert agent.updates == 1


def test_an_agent_that_is_loaded_with_other_settings_records_where_it_is_told(plant, tmp_path):
    Agent.create(PPO, environment=plant).save(directory=str(tmp_path / "model"))
    recorder = {"directory": str(tmp_path / "traces")}
    agent = Agent.load(str(tmp_path / "model"), recorder=recorder, learning_rate=0.5, tensorforce_version="0.6")
    Runner(agent=agent, environment=plant).run(num_episodes=2)
    assert sum(file.episodes for file in traces.describe(tmp_path / "traces")) == 2
    with pytest.raises(InputError, match=r"no recorder\.frequncy"):
        Agent.load(str(tmp_path / "model"), recorder=recorder | {"frequncy": 2})

"""Every algorithm in the user's loop: all kinds of space, episodes out of step, and saving at any moment."""

import copy
from functools import partial

import numpy as np
import pytest
from agents import AGENTS, differences
from environments import Gated
from loops import Loop, create, create_rich, probe, rich, value, whole_state

import rlcore


@pytest.mark.parametrize("kind", AGENTS)
def test_an_agent_trains_out_of_step_and_resumes_exactly_between_act_and_observe(kind, tmp_path):
    """`Rich` refuses masked actions, among 1,400 values too, and has several named ones."""
    if AGENTS[kind].is_variant:
        build = partial(probe, "Recall", kind)
        agent = create(kind, environment=build(), parallel_interactions=2, recurrent="gru", **AGENTS[kind].brief)
    else:
        build = partial(rich, kind)
        agent = create_rich(kind, parallel_interactions=2, recurrent="gru" if AGENTS[kind].thorough else None)
    before, loop = agent.policy().params, Loop(agent, build(), build()).run(200)
    loop.act(1)
    agent.save(tmp_path)
    twin = copy.copy(loop)
    twin.envs, twin.shown, twin.ages, twin.actions = copy.deepcopy((loop.envs, loop.shown, loop.ages, loop.actions))
    twin.agent = rlcore.Agent.load(tmp_path)
    for each in (loop, twin):
        each.observe(1)
        each.run(150).act(0)
    np.testing.assert_equal(twin.actions, loop.actions)
    assert not differences(whole_state(twin.agent), whole_state(agent))
    assert twin.agent.recent_returns == agent.recent_returns
    assert (agent.timesteps, agent.updates > 1) == (351, AGENTS[kind].learns)
    assert differences(before, agent.policy().params) == sorted(before), "every weight takes part"
    assert np.isfinite(rlcore.evaluate(agent.policy(), build(), 2).mean)


@pytest.mark.parametrize("kind", ["ppo", "vpg", "dqn", "td3"])
@pytest.mark.parametrize("gives_last", [True, False])
def test_an_episode_that_is_cut_short_bootstraps_and_keeps_its_last_reward(kind, gives_last):
    agent = create(kind, environment=probe("Endless", kind), discount=0.9)
    Loop(agent, probe("Endless", kind), limit=5, gives_last=gives_last).run(AGENTS[kind].steps)
    assert value(agent, [0, 1, 0]) == pytest.approx(10, abs=0.3)
    assert value(agent, [1, 0, 0]) == pytest.approx(9, abs=0.3)


def test_a_value_is_in_the_units_of_the_reward_when_rewards_are_normalised():
    agent = create(environment=probe("Endless", "ppo"), discount=0.9, normalize_rewards=True)
    Loop(agent, probe("Endless", "ppo"), limit=5).run(10_000)
    assert value(agent, [0, 1, 0]) == pytest.approx(10, abs=0.3)


@pytest.mark.parametrize(("predicts", "wanted"), [(False, 1), (True, 2)])
def test_terminal_values_are_predicted_only_on_request(predicts, wanted):
    agent = create(
        states={"type": "float", "shape": 1}, actions={"type": "bool"}, discount=0.5, predict_terminal_values=predicts
    )
    for _ in range(2000):
        agent.act([1.0])
        agent.observe(1, terminal=1)
    assert value(agent, [1.0]) == pytest.approx(wanted, abs=0.1)


def test_q_targets_maximise_over_the_next_states_allowed_actions():
    agent = create("dqn", environment=Gated(), discount=0.9, horizon=1)
    Loop(agent, Gated()).run(10_000)
    assert value(agent, Gated.GATE) == pytest.approx(0.9, abs=0.2)
    action, values = agent.act(Gated.BANDIT, mask=[1, 1, 1, 0], independent=True, query=["q_values", "value"])
    assert action == 2
    np.testing.assert_allclose([*values[0], values[1]], [0, 1, 2, 3, 2], atol=0.2)


@pytest.mark.parametrize("kind", ["ppo", "dqn"])
def test_a_recurrent_agent_remembers_a_cue_in_episodes_that_run_out_of_step(kind):
    cautious = {"learning_rate": 3e-3, "entropy_weight": 0.01} if kind == "ppo" else {}  # or it may settle too early
    agent = create(kind, environment=probe("Recall", kind), recurrent="lstm", parallel_interactions=2, **cautious)
    Loop(agent, probe("Recall", kind), probe("Recall", kind)).run(8000)
    for cue in (-1, 1):
        internals = agent.initial_internals()
        for observation in ([cue, 0, 0], [0, 1, 0], [0, 0, 1]):
            action, internals = agent.act(observation, independent=True, internals=internals)
        assert action == (cue > 0)

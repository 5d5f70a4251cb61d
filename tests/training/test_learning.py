"""Every agent learns the right values and the right actions where those are known."""

from itertools import combinations

import numpy as np
import pytest
from agents import AGENTS, COUNT, NORMALIZED, cases, make_probe, state_value
from environments import Gated


@cases(("host", None), where=lambda agent: agent.value)
def test_a_constant_reward_is_the_value_of_the_only_step(agent, driver, recurrent):
    trainer = make_probe("Once", agent, driver, 3000)
    trainer.run()
    for cue in (-1, 1):
        assert state_value(trainer, [cue, 0, 0.5]) == pytest.approx(1, abs=0.1)


@cases(("host", None), extra=[("compiled", None)], where=lambda agent: agent.value)
def test_a_time_limit_bootstraps_from_the_real_last_observation(agent, driver, recurrent):
    trainer = make_probe("Endless", agent, driver, discount=0.9, section={"max_episode_steps": 5})
    trainer.run()
    assert trainer.episodes == COUNT * (trainer.steps // COUNT // 5)
    assert state_value(trainer, [0, 1, 0]) == pytest.approx(10, abs=0.3)
    assert state_value(trainer, [1, 0, 0]) == pytest.approx(9, abs=0.3)


@cases(("host", None), where=lambda agent: agent.learns)
def test_the_agent_learns_to_follow_a_cue_that_it_sees(agent, driver, recurrent):
    assert make_probe("Probe", agent, driver).fit().mean == 7


@cases(("host", None), where=lambda agent: agent.value and "int" in agent.action_types)
def test_the_best_allowed_arm_is_pulled_and_no_masked_one_counts_towards_a_value(agent, driver, recurrent):
    """A longer horizon would reach the episode's end, and never bootstrap."""
    trainer = make_probe("Gated", agent, driver, discount=0.9, **({"horizon": 1} if AGENTS[agent].replays else {}))
    trainer.run()
    for arms in combinations(range(4), 2):
        assert trainer.policy().act(Gated.BANDIT, np.isin(range(4), arms)) == max(arms)
    assert state_value(trainer, Gated.GATE) == pytest.approx(0.9, abs=0.2)


@cases(("host", "lstm"), extra=[("compiled", "gru")], where=lambda agent: agent.learns and not agent.is_variant)
def test_a_recurrent_agent_remembers_a_cue(agent, driver, recurrent):
    trainer = make_probe(
        "Recall", agent, driver, recurrent=recurrent, evaluation={"episodes": 30, "count": 1}, **NORMALIZED
    )
    assert trainer.fit().mean == 1


@cases(extra=[("host", None)])
def test_a_feed_forward_agent_can_only_guess_a_past_cue(agent, driver, recurrent):
    trainer = make_probe("Recall", agent, driver, discount=0.9, evaluation={"episodes": 400})
    trainer.run()
    assert trainer.score().mean == pytest.approx(0.5, abs=0.1)  # four standard errors


@cases(("host", None), where=lambda agent: agent.value)
def test_rewards_are_discounted_and_nothing_is_bootstrapped_after_termination(agent, driver, recurrent):
    trainer = make_probe("Paying", agent, driver, discount=0.5)
    trainer.run()
    assert state_value(trainer, [1, 6, 0.5]) == pytest.approx(1, abs=0.25)
    assert state_value(trainer, [1, 0, 0.5]) == pytest.approx(2, abs=0.25)

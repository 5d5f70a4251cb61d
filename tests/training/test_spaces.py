"""Training on awkward spaces, masks and observations. `Rich` itself refuses any action that is wrong."""

import environments
import numpy as np
import pytest
from agents import (
    AGENTS,
    ALL_PAIRS,
    DRIVERS,
    ROLLOUT,
    differences,
    flat_state,
    if_learning,
    make,
    make_normalized,
    make_probe,
    make_rich,
    recorded_batch,
    reports,
)

import rlcore


@pytest.mark.parametrize(("driver", "recurrent"), ALL_PAIRS)
def test_ppo_starts_each_update_at_a_probability_ratio_of_one(driver, recurrent):
    """The weights first leave their near-uniform start. Then they stand still, so every step is like a first."""
    rate = {"type": "piecewise", "unit": "updates", "boundaries": [9], "values": [1e-2, 0]}
    clip = {"type": "piecewise", "unit": "updates", "boundaries": [8], "values": [0.2, 1e-3]}
    trainer = make_normalized("ppo", driver, recurrent, 13 * ROLLOUT, learning_rate=rate, clip_range=clip, epochs=4)
    clipped = [report.metrics["policy/clip_fraction"] for report in reports(trainer)]
    assert clipped[9] > 0.3
    assert clipped[10:] == [0, 0, 0]


@pytest.mark.parametrize("driver", DRIVERS)
def test_choices_that_start_below_zero_are_stored_from_zero(driver):
    batch = recorded_batch(make_rich(driver=driver), 1)
    assert set(batch.states["offset"].ravel()) == set(batch.actions["offset"].ravel()) == set(range(5))
    assert batch.masks["pick"].sum(-1).max() == batch.next_masks["pick"].sum(-1).max() == 3
    np.testing.assert_array_equal(batch.masks["grid"].sum(-1)[0, 0], [[1, 2], [3, 4]])


def test_the_order_of_an_observations_keys_changes_nothing():
    class Reversed(environments.Rich):
        def observe(self):
            return dict(reversed(super().observe().items()))

    trainers = [make_rich(steps=3 * ROLLOUT, source=source, recurrent="lstm") for source in (None, Reversed)]
    for trainer in trainers:
        trainer.run()
    assert not differences(*map(flat_state, trainers))


@pytest.mark.parametrize("agent", [name for name, agent in AGENTS.items() if "int" in agent.action_types])
@pytest.mark.parametrize("source", ["observation", "info", "method"])
def test_masks_from_every_source_are_obeyed(agent, source):
    trainer = make(environments.Masked, agent, section={"kwargs": {"source": source}}, **AGENTS[agent].brief)
    batch = recorded_batch(trainer, 1)
    np.testing.assert_array_equal(batch.masks["action"], np.eye(4)[batch.actions["action"]])
    going = ~batch.done[:-1]
    np.testing.assert_array_equal(batch.next_masks["action"][:-1][going], batch.masks["action"][1:][going])
    assert trainer.score().lengths == (7,) * 20


@pytest.mark.parametrize("driver", DRIVERS)
@pytest.mark.parametrize(
    ("agent", "options"),
    [
        ("dqn", {"exploration": 0.0, "learning_starts": ROLLOUT}),
        ("dqn", {"exploration": 1.0, "learning_starts": 0}),
        ("ppo", {"exploration": 1.0}),
        ("random", {}),
    ],
    ids=["warm-up", "epsilon", "on-policy epsilon", "random"],
)
def test_random_actions_spread_over_the_allowed_values_only(agent, options, driver):
    """Without a hidden unit that is ever on, a greedy agent would always take the first allowed value."""
    blind = [{"type": "dense", "size": 1, "activation": "relu", "initializer": "zeros"}]
    batch = recorded_batch(make_rich(agent, driver, **options, **if_learning(agent, network={"layers": blind})), 1)
    masks, picks = batch.masks["pick"].reshape(ROLLOUT, -1), batch.actions["pick"].ravel()
    assert masks[range(ROLLOUT), picks].all()
    assert set(masks.cumsum(1)[range(ROLLOUT), picks]) == {1, 2, 3}


@pytest.mark.parametrize("agent", [name for name, agent in AGENTS.items() if "float" not in agent.action_types])
def test_an_agent_that_takes_no_float_action_names_it_and_the_agents_that_fit(agent):
    with pytest.raises(rlcore.InputError, match=f"{agent} takes .* but action 'arm/joints/0' is float") as caught:
        make(environments.Rich, agent)
    fitting = str(caught.value).partition("The agents that fit are ")[2].rstrip(".").split(", ")
    assert set(fitting) == {
        name for name, agent in AGENTS.items() if agent.action_types == environments.ALL_ACTION_TYPES
    }


@pytest.mark.parametrize("driver", DRIVERS)
def test_observations_out_of_bounds_or_in_another_type_train_with_one_warning(driver):
    trainer = make_probe("Sloppy", driver=driver, epochs=1)
    with pytest.warns(rlcore.RlcoreWarning, match="'state' left its declared bounds") as caught:
        states = recorded_batch(trainer, 2).states["state"]
    assert len(caught) == 1
    assert (states.dtype, states.max()) == (np.float32, 120)


def test_a_text_in_the_observation_is_left_out_with_a_warning():
    with pytest.warns(rlcore.RlcoreWarning, match="'caption'"):
        trainer = make(environments.Captioned, epochs=1)
    assert list(recorded_batch(trainer, 1).states) == ["numbers"]


def test_an_observation_of_only_text_is_refused():
    with pytest.raises(rlcore.InputError, match=r"no tensor.*'caption'"):
        make(environments.Captioned, section={"kwargs": {"only_text": True}})


@pytest.mark.parametrize("driver", DRIVERS)
def test_the_action_range_is_what_the_agent_spans(driver):
    section = {"action_range": [0.5, 1.5], "max_episode_steps": 1}
    trainer = make("Pendulum-v1", driver=driver, epochs=1, section=section)
    batch = recorded_batch(trainer, 1)
    cos, sin, spin = np.moveaxis(batch.states["state"], -1, 0)
    after = batch.next_states["state"][..., 2]
    torque = ((after - spin) / 0.05 - 15 * sin) / 3
    np.testing.assert_allclose(torque, 1 + np.clip(batch.actions["action"][..., 0], -1, 1) / 2, atol=1e-4)
    assert 0.5 <= trainer.policy().act([cos[0, 0], sin[0, 0], 8.0]) <= 1.5


def test_blackjacks_tuple_of_choices_trains():
    trainer = make("Blackjack-v1", steps=40 * ROLLOUT, evaluation={"episodes": 1000})
    trainer.run()
    assert list(trainer.policy().interface.states) == ["0", "1", "2"]
    assert trainer.score().mean > -0.3, "random play earns -0.39"

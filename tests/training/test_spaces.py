"""Training on awkward spaces, masks and observations. `Rich` itself refuses any action that is wrong."""

import environments
import numpy as np
import pytest
from agents import (
    AGENTS,
    ALL_PAIRS,
    DRIVERS,
    NORMALIZED,
    RICH,
    ROLLOUT,
    cases,
    differences,
    flat_state,
    make,
    make_normalized,
    make_probe,
    make_rich,
    recorded_batch,
    reports,
)

import rlcore


@cases(*RICH)
def test_nested_masked_and_unbounded_spaces_train_with_finite_numbers(agent, driver, recurrent):
    trainer = make_rich(agent, driver, 20 * ROLLOUT, recurrent=recurrent, evaluation={"episodes": 3, "count": 1})
    before, progress = trainer.policy().params, reports(trainer)
    assert all(np.isfinite(list(report.metrics.values())).all() for report in progress)
    assert all(np.isfinite(value).all() for value in flat_state(trainer).values())
    assert differences(before, trainer.policy().params) == sorted(before), "every weight takes part"
    assert np.isfinite(trainer.score().mean)


@pytest.mark.parametrize(("driver", "recurrent"), ALL_PAIRS)
def test_ppo_starts_each_update_at_a_probability_ratio_of_one(driver, recurrent):
    """The weights first leave their near-uniform start. Then they stand still, so every step is like a first."""
    rate = {"type": "piecewise", "unit": "updates", "boundaries": [9], "values": [1e-2, 0]}
    clip = {"type": "piecewise", "unit": "updates", "boundaries": [8], "values": [0.2, 1e-3]}
    trainer = make_normalized("ppo", driver, recurrent, 13 * ROLLOUT, learning_rate=rate, clip_range=clip)
    clipped = [report.metrics["policy/clip_fraction"] for report in reports(trainer)]
    assert clipped[9] > 0.3
    assert clipped[10:] == [0, 0, 0]


@pytest.mark.parametrize("driver", DRIVERS)
def test_choices_that_start_below_zero_are_stored_from_zero(driver):
    batch = recorded_batch(make_rich(driver=driver, epochs=1), 1)
    assert set(batch.states["offset"].ravel()) == set(batch.actions["offset"].ravel()) == set(range(5))
    assert batch.masks["pick"].sum(-1).max() == batch.next_masks["pick"].sum(-1).max() == 3
    np.testing.assert_array_equal(batch.masks["grid"].sum(-1)[0, 0], [[1, 2], [3, 4]])


def test_the_order_of_an_observations_keys_changes_nothing():
    class Reversed(environments.Rich):
        def observe(self):
            return dict(reversed(super().observe().items()))

    options = {"recurrent": "lstm", **NORMALIZED}
    trainers = [make(environment, steps=3 * ROLLOUT, **options) for environment in (environments.Rich, Reversed)]
    for trainer in trainers:
        trainer.run()
    assert not differences(*map(flat_state, trainers))


@pytest.mark.parametrize("agent", [name for name, agent in AGENTS.items() if "int" in agent.action_types])
@pytest.mark.parametrize("source", ["observation", "info", "method"])
def test_masks_from_every_source_are_obeyed(agent, source):
    trainer = make(environments.Masked, agent, section={"kwargs": {"source": source}})
    batch = recorded_batch(trainer, 1)
    np.testing.assert_array_equal(batch.masks["action"], np.eye(4)[batch.actions["action"]])
    going = ~batch.done[:-1]
    np.testing.assert_array_equal(batch.next_masks["action"][:-1][going], batch.masks["action"][1:][going])
    assert trainer.score().lengths == (7,) * 20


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

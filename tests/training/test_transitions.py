"""What the drivers store, and how the learner deals it out."""

import numpy as np
import pytest
from agents import (
    AGENTS,
    COUNT,
    DRIVERS,
    ROLLOUT,
    ROLLOUT_STEPS,
    as_numpy,
    cases,
    make_probe,
    recorded_batch,
    recorded_calls,
)


@pytest.mark.parametrize("driver", DRIVERS)
@pytest.mark.parametrize("limit", [None, 2])
def test_no_transition_or_recurrent_state_crosses_into_the_next_episode(driver, limit):
    """The host's environment also changes one array in place."""
    trainer = make_probe("Counting", driver=driver, recurrent="lstm", epochs=1, section={"max_episode_steps": limit})
    batch, length = recorded_batch(trainer, 2), limit or 3
    time = np.tile(np.arange(2 * ROLLOUT_STEPS)[:, None] % length, COUNT)
    np.testing.assert_array_equal(batch.states["state"][..., 0], time)
    np.testing.assert_array_equal(batch.next_states["state"][..., 0], time + 1)
    np.testing.assert_array_equal(batch.terminated, time == 2)
    np.testing.assert_array_equal(batch.truncated, time + 1 == limit)
    assert trainer.episodes == batch.done.sum()
    assert batch.internals
    for value in batch.internals.values():
        assert not value[time == 0].any()
        assert value[time == 2].any(-1).all()


@cases(("host", None), extra=[("compiled", "gru")], where=lambda agent: agent.replays)
@pytest.mark.parametrize("length", [2, 4])
def test_no_replayed_return_crosses_into_the_next_episode(agent, driver, recurrent, length):
    """Each step of `Endless` but the first pays 1, and the horizon is 3."""
    options = {"discount": 0.5, "section": {"max_episode_steps": length}, **AGENTS[agent].brief}
    trainer = make_probe("Endless", agent, driver, recurrent=recurrent, **options)
    found = set()
    for _, batch, *_ in recorded_calls(trainer, 4, "algorithm", "step"):
        valid = batch.weights.numpy() > 0
        found |= set(zip(batch.reward.numpy()[valid], batch.discount.numpy()[valid], strict=True))

    def summed(time, steps):
        return sum(0.5**k for k in range(steps) if time + k), 0.5**steps

    whole = {summed(time, min(3, length - time)) for time in range(length)}
    cut_at_the_newest_step = {
        summed(time, steps) for time in range(length) for steps in (1, 2) if time + steps < length
    }
    assert whole <= found <= whole | cut_at_the_newest_step


@pytest.mark.parametrize("driver", DRIVERS)
def test_a_scheduled_horizon_sets_how_many_rewards_a_return_sums(driver):
    horizon = {"type": "piecewise", "unit": "updates", "boundaries": [0, 1], "values": [1, 3, 2]}
    trainer = make_probe("Endless", "dqn", driver, discount=0.5, horizon=horizon, gradient_steps=1)
    batches = [arguments[1] for arguments in recorded_calls(trainer, 4, "algorithm", "step")]
    assert [(np.max(each.reward), np.min(each.discount)) for each in batches] == [(1, 0.5), (1.75, 0.125), (1.5, 0.25)]


@pytest.mark.parametrize(("recurrent", "batch_size"), [(None, 64), ("gru", 64), ("gru", 3)])
def test_an_epoch_learns_from_every_step_once_in_batches_within_the_size(recurrent, batch_size):
    trainer = make_probe("Probe", recurrent=recurrent, epochs=1, batch_size=batch_size)
    batches = [as_numpy(arguments[1]) for arguments in recorded_calls(trainer, 1, "algorithm", "step")]
    tags = np.concatenate([batch.states["state"][batch.valid == 1, 2] for batch in batches])
    assert len(tags) == len(set(tags)) == ROLLOUT
    assert max(batch.valid.sum() for batch in batches) <= batch_size
    assert recurrent or [batch.valid.sum() for batch in batches] == [33, 32]


@pytest.mark.parametrize("driver", DRIVERS)
def test_learning_sees_the_normalised_states_that_acting_saw(driver):
    def second_rollout(method):
        trainer = make_probe("Probe", driver=driver, epochs=1, normalize_observations=True)
        calls = recorded_calls(trainer, 2, "algorithm", method)
        return calls[len(calls) // 2 :]

    acted = np.array([inputs["state"] for _, inputs, *_ in second_rollout("act")])
    ((_, batch, _),) = second_rollout("prepare")
    np.testing.assert_allclose(batch.states["state"], acted, atol=1e-5)
    assert abs(acted[..., 1].mean()) < 0.5, "the step's number, 0 to 6, is centred"

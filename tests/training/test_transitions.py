"""What the drivers store, and how the learner deals it out."""

import numpy as np
import pytest
from agents import (
    COUNT,
    DRIVERS,
    ROLLOUT,
    ROLLOUT_STEPS,
    as_numpy,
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

"""Training stops on what must not be learned from, says where it came from, and keeps what was good."""

import environments
import numpy as np
import pytest
from agents import COUNT, DRIVERS, ROLLOUT, differences, flat_state, make, make_probe

import rlcore


@pytest.fixture(params=DRIVERS)
def faulty(request, monkeypatch):
    monkeypatch.setattr(environments.Faulty, "first_resets", [])

    def build(fault, final=False, **section):
        section = {"kwargs": {"fault": fault, "final": final}, **section}
        return make(DRIVERS[request.param].Faulty, steps=800 * COUNT, section=section, normalize_observations=True)

    return build


@pytest.mark.filterwarnings("ignore:overflow encountered")
@pytest.mark.parametrize(
    ("fault", "final", "message"),
    [
        ("observation", False, "The observation 'level' is not finite in environment 2 at its step 700"),
        ("observation", True, "The observation 'level' is not finite in environment 2 at its step 700"),
        ("reward", False, "The reward is not finite in environment 2 at its step 700"),
        ("mask", False, "The mask of action 'action' allows no value in environment 2 at its step 700"),
        ("huge", False, "The observation 'level' is too large to normalise"),
    ],
)
def test_a_fault_stops_training_and_leaves_a_sound_state(faulty, fault, final, message, tmp_path):
    trainer = faulty(fault, final)
    trainer.run(ROLLOUT)
    trainer.save(tmp_path)
    saved = {path: path.read_bytes() for path in tmp_path.iterdir()}
    with pytest.raises(rlcore.TrainingError, match=message):
        trainer.run()
    assert trainer.steps < 700 * COUNT
    assert all(np.isfinite(value).all() for value in flat_state(trainer).values())
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == saved


def test_a_final_state_may_allow_no_action(faulty):
    trainer = faulty("mask", final=True)
    trainer.run()
    assert (trainer.steps, trainer.episodes) == (trainer.budget, 1)


@pytest.mark.parametrize("faulty", ["host"], indirect=True)
def test_an_empty_mask_can_be_made_to_end_the_episode(faulty):
    trainer = faulty("mask", empty_mask="terminate")
    trainer.run()
    assert (trainer.steps, trainer.episodes) == (trainer.budget, 1)


def test_a_diverged_update_is_dropped(monkeypatch):
    trainer = make_probe("Paying")
    trainer.run(ROLLOUT)
    before = flat_state(trainer)
    monkeypatch.setattr(environments.Paying, "wage", 1e30)
    with pytest.raises(rlcore.TrainingError, match=f"diverged: .* at step {2 * ROLLOUT}"):
        trainer.run()
    assert trainer.steps == ROLLOUT
    assert not differences(flat_state(trainer), before)

    monkeypatch.undo()
    trainer.run(ROLLOUT)
    assert trainer.steps == 2 * ROLLOUT

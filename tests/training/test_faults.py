"""Training stops on what must not be learned from, says where it came from, and keeps what was good."""

import environments
import numpy as np
import pytest
from agents import (
    AGENTS,
    COUNT,
    DRIVERS,
    ROLLOUT,
    cases,
    differences,
    flat_state,
    if_learning,
    make,
    make_probe,
    whole_state,
)

import rlcore


def chooses(agent):
    return "int" in agent.action_types


@pytest.fixture
def faulty(agent, driver, recurrent, monkeypatch):
    monkeypatch.setattr(environments.Faulty, "first_resets", [])

    def build(fault, final=False, **section):
        section = {"kwargs": {"fault": fault, "final": final}, **section}
        options = if_learning(agent, normalize_observations=True, **AGENTS[agent].brief)
        return make(DRIVERS[driver].Faulty, agent, 800 * COUNT, recurrent=recurrent, section=section, **options)

    return build


@cases(("host", None), extra=[("compiled", None)], where=chooses)
def test_a_state_that_needs_an_action_and_allows_none_is_named(faulty):
    with pytest.raises(rlcore.TrainingError, match="action 'action' allows no value in environment 2 at its step 700"):
        faulty("mask").run()


@cases(extra=[("host", None), ("compiled", None)])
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


@cases(("host", None), extra=[("compiled", None)], where=chooses)
def test_a_final_state_may_allow_no_action(faulty):
    trainer = faulty("mask", final=True)
    trainer.run()
    assert (trainer.steps, trainer.episodes) == (trainer.budget, 1)


@cases(("host", None), where=chooses)
def test_an_empty_mask_can_be_made_to_end_the_episode(faulty):
    trainer = faulty("mask", empty_mask="terminate")
    trainer.run()
    assert (trainer.steps, trainer.episodes) == (trainer.budget, 1)


@cases(extra=[("host", None), ("compiled", None)], where=lambda agent: agent.replays)
def test_after_an_error_a_replay_memory_is_not_saved_and_the_last_checkpoint_stays_whole(faulty, driver, tmp_path):
    trainer = faulty("reward")
    trainer.run(3 * ROLLOUT)
    trainer.save(tmp_path)
    saved = whole_state(trainer)
    with pytest.raises(rlcore.TrainingError, match="reward is not finite"):
        trainer.run()
    for call in (trainer.run, lambda: trainer.save(tmp_path)):
        with pytest.raises(rlcore.TrainingError, match="neither go on nor be saved"):
            call()
    assert trainer.policy().act({"level": 0.0, "action_mask": [0, 1]}) == 1
    loaded = rlcore.Trainer.load(tmp_path, DRIVERS[driver].Faulty)
    assert loaded.steps == 3 * ROLLOUT
    assert all(name.startswith("position:") for name in differences(whole_state(loaded), saved))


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


def test_a_failed_update_leaves_the_compiled_drivers_episode_queue_as_it_was():
    trainer = make_probe("Probe", "vpg", "compiled", learning_rate=1e30)
    with pytest.raises(rlcore.TrainingError, match="diverged"):
        for _ in range(20):
            before = whole_state(trainer)
            trainer.run(ROLLOUT)
    assert not differences(whole_state(trainer), before)

"""Frame stacks, deltas and images are the same to an agent wherever it meets them."""

import environments
import numpy as np
import pytest
from agents import AGENTS, COUNT, DRIVERS, ROLLOUT, cases, differences, make_probe, resume_and_compare, spying

BOTH_DRIVERS = [("host", None), ("compiled", None)]
STEPS = [{"type": "delta", "concatenate": True}, {"type": "sequence", "length": 3, "axis": 0}]


def assert_stacks(inputs, time):
    """`inputs` are what `STEPS` make of a `Probe`, whose cue stays and whose second number counts the steps."""
    frames = np.maximum(np.asarray(time)[..., None] + [-2, -1, 0], 0)
    np.testing.assert_array_equal(inputs[..., 1], frames)
    np.testing.assert_array_equal(inputs[..., 4], frames > 0)
    assert (np.abs(inputs[..., 0].sum(-1)) == 3).all()
    assert not inputs[..., 3].any()


@cases(extra=BOTH_DRIVERS)
def test_acting_and_learning_see_the_same_frames_of_one_episode(agent, driver, recurrent):
    trainer = make_probe("Probe", agent, driver, preprocessing=STEPS, **AGENTS[agent].brief)
    replays = AGENTS[agent].replays
    with (
        spying(trainer, "algorithm", "act") as acting,
        spying(trainer, "algorithm", "step" if replays else "prepare") as learning,
    ):
        trainer.run(3 * ROLLOUT)
    acted = np.array([inputs["state"] for _, inputs, *_ in acting])
    time = np.tile(np.arange(len(acted))[:, None] % 7, COUNT)
    assert_stacks(acted, time)
    if replays:
        pairs = [np.r_[b.states["state"], b.next_states["state"]][:, b.weights[0].numpy() > 0] for _, b, *_ in learning]
        now, later = np.concatenate(pairs, 1)
        assert {row.tobytes() for row in now} <= {row.tobytes() for row in acted.reshape(-1, 3, 6)}
        assert {0, 1, 6} <= set(now[:, -1, 1])
        assert set(later[:, -1, 1] - now[:, -1, 1]) == {1, 2, 3}, "the horizon, or less at an episode's end"
        assert_stacks(later, later[:, -1, 1])
    else:
        np.testing.assert_array_equal(np.concatenate([batch.states["state"] for _, batch, _ in learning]), acted)
        assert_stacks(np.concatenate([batch.next_states["state"] for _, batch, _ in learning]), time + 1)


@pytest.mark.parametrize("agent", [name for name, agent in AGENTS.items() if agent.thorough])
def test_the_delivered_policy_sees_those_frames_too(agent):
    trainer, env = make_probe("Probe", agent, preprocessing=STEPS), environments.Probe()
    policy = trainer.policy()
    observation, internals = env.reset(seed=0)[0], policy.initial_internals()
    with spying(trainer, "actor", "act") as calls:
        for _ in range(5):
            action, internals = policy.act(observation, internals=internals)
            observation = env.step(action)[0]
    assert_stacks(np.concatenate([inputs["state"] for _, inputs, _ in calls]), range(5))


@cases(extra=BOTH_DRIVERS)
def test_images_are_learned_through_convolutions_and_resume_exactly(agent, driver, recurrent, tmp_path):
    steps = [
        {"type": "resize", "height": 6, "width": 6},
        "grayscale",
        {"type": "sequence", "length": 2, "concatenate": True},
    ]
    trainer = make_probe("Picture", agent, driver, preprocessing=steps, learning_rate=3e-3, discount=0)
    before = trainer.policy().params
    trainer.run(25 * ROLLOUT)
    assert (3, 3, 2, 16) in [value.shape for value in before.values()]
    assert differences(before, trainer.policy().params) == sorted(before)
    assert trainer.score().mean == 7
    assert not resume_and_compare(trainer, tmp_path, DRIVERS[driver].Picture)

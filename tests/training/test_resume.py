"""A run that is saved and loaded goes on as if it had not been."""

import json
import os
import subprocess
import sys
from pathlib import Path

import environments
import gymnasium as gym
import numpy as np
import pytest
from agents import (
    ALL_PAIRS,
    RICH,
    ROLLOUT,
    cases,
    differences,
    flat_state,
    if_learning,
    make,
    make_normalized,
    make_probe,
    make_rich,
    reports,
    resume_and_compare,
    uncompiled,
    whole_state,
)
from forks import fork_variables

import rlcore

SECOND_HALF = """
import json, sys
import numpy as np
import rlcore
from agents import DRIVERS, whole_state

for line in sys.stdin:
    folder, driver, name = json.loads(line)
    trainer = rlcore.Trainer.load(folder, getattr(DRIVERS[driver], name))
    trainer.run()
    np.savez(f"{folder}/result.npz", **whole_state(trainer))
    print(json.dumps([trainer.steps, trainer.episodes]), flush=True)
"""


@pytest.fixture(scope="session")
def other_process():
    """One process finishes all saved runs, since importing TensorFlow takes longer than they do."""
    command = [sys.executable, "-c", SECOND_HALF]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "env": os.environ | fork_variables()}
    with subprocess.Popen(command, cwd=Path(environments.__file__).parent, text=True, **pipes) as process:
        yield process


def half_and_whole(agent, driver, recurrent, folder):
    """A run that was saved half way, and its twin, which has not begun."""
    schedules = {
        "learning_rate": {"type": "linear", "initial": 1e-2},
        "discount": {"type": "linear", "initial": 0.5, "final": 0.99, "unit": "episodes", "duration": 200},
    }
    schedules = if_learning(agent, **schedules)
    half, whole = (make_normalized(agent, driver, recurrent, 20 * ROLLOUT, seed=3, **schedules) for _ in range(2))
    half.run(10 * ROLLOUT)
    half.save(folder)
    return half, whole


@cases(ALL_PAIRS[0], extra=ALL_PAIRS[1:])
def test_a_run_resumed_in_another_process_ends_with_the_same_state(agent, driver, recurrent, other_process, tmp_path):
    half, whole = half_and_whole(agent, driver, recurrent, tmp_path)
    print(
        json.dumps([str(tmp_path), driver, half.settings.environment.id.strip("<>")]),
        file=other_process.stdin,
        flush=True,
    )
    whole.run()
    assert json.loads(other_process.stdout.readline()) == [whole.steps, whole.episodes]
    with np.load(tmp_path / "result.npz") as resumed:
        assert not differences(dict(resumed), whole_state(whole))
    assert differences(whole_state(half), whole_state(whole))


@pytest.mark.filterwarnings("ignore::rlcore.RlcoreWarning")
@pytest.mark.parametrize(
    ("package", "environment", "kwargs"),
    [
        ("Box2D", "LunarLander-v3", {"continuous": True}),
        ("mujoco", "Hopper-v5", {}),
        ("ale_py", "ALE/Breakout-v5", {"obs_type": "ram"}),
    ],
)
def test_simulators_that_cannot_be_pickled_resume_exactly(package, environment, kwargs, tmp_path, caplog):
    pytest.importorskip(package)
    section = {"kwargs": kwargs, "count": 1, "max_episode_steps": 40}
    options = {"preprocessing": [], "normalize_observations": True}  # the Atari preset's steps are for frames
    trainer = make(environment, section=section, rollout_steps=ROLLOUT, epochs=1, **options)
    with uncompiled():
        trainer.run(ROLLOUT)
        assert trainer.episodes, "the episode to replay is not the copy's first"
        assert not resume_and_compare(trainer, tmp_path)
    assert not caplog.messages


def test_an_environment_that_cannot_be_replayed_starts_new_episodes_with_a_notice(tmp_path, caplog):
    trainer = make_probe("Drifting")
    trainer.run(2 * ROLLOUT)
    trainer.save(tmp_path)
    loaded = rlcore.Trainer.load(tmp_path, environments.Drifting)
    assert "5 of 5 environments could not be replayed" in caplog.text
    assert not differences(flat_state(loaded), flat_state(trainer))
    assert reports(loaded, ROLLOUT)[0].metrics["train/episode_length"] == 7


@pytest.mark.parametrize("workers", [0, 1])
def test_an_environment_that_refuses_the_replay_starts_new_episodes(workers, tmp_path, caplog):
    flag = tmp_path / "flag"
    with make(environments.Refusing, section={"kwargs": {"flag": str(flag)}, "workers": workers}) as trainer:
        trainer.run(ROLLOUT)
        trainer.save(tmp_path)
    flag.touch()
    with rlcore.Trainer.load(tmp_path, environments.Refusing) as loaded:
        loaded.run(ROLLOUT)
    assert "could not be replayed" in caplog.text
    assert loaded.steps == 2 * ROLLOUT


def test_an_instance_resumes_exactly_after_evaluation_has_used_it(tmp_path):
    trainer = make(environments.Probe(), section={"count": 1}, rollout_steps=ROLLOUT, epochs=1)
    with uncompiled():
        trainer.run(ROLLOUT)
        trainer.evaluate()
        assert not resume_and_compare(trainer, tmp_path, environments.Probe())


def cartpole():
    return gym.make("CartPole-v1")


@pytest.mark.parametrize(
    ("first", "driver", "then"), [(cartpole, "compiled", cartpole), (cartpole, "auto", "CartPole-v1")]
)
def test_a_run_keeps_its_driver_when_the_caller_passes_the_environment(first, driver, then, tmp_path, caplog):
    trainer = make(first, driver=driver)
    trainer.save(tmp_path)
    assert rlcore.Trainer.load(tmp_path, then).driver == trainer.driver
    assert "driver" not in caplog.text


def test_a_run_moves_to_the_host_driver_with_a_notice_if_its_environment_needs_that(tmp_path, caplog):
    trainer = make("CartPole-v1")
    trainer.run(ROLLOUT)
    trainer.save(tmp_path)
    loaded = rlcore.Trainer.load(tmp_path, lambda: gym.wrappers.ClipReward(cartpole(), 0, 0.5))
    assert (trainer.driver, loaded.driver, loaded.steps) == ("compiled", "host", ROLLOUT)
    assert "needs the host driver" in caplog.text
    assert not differences(loaded.policy().params, trainer.policy().params)


def test_a_larger_budget_stretches_the_schedules_with_a_notice(tmp_path, caplog):
    trainer = make_probe("Probe", steps=4 * ROLLOUT, learning_rate={"type": "linear", "initial": 0.008})
    trainer.run()
    trainer.save(tmp_path)
    loaded = rlcore.Trainer.load(tmp_path, environments.Probe, steps=8 * ROLLOUT)
    assert caplog.messages == [
        "The budget changes from 260 to 520 steps. The schedules of learning_rate stretch to fit it."
    ]
    rates = [report.metrics["schedule/learning_rate"] for report in reports(loaded)]
    assert rates == pytest.approx([0.004, 0.003, 0.002, 0.001])
    with pytest.raises(rlcore.InputError, match="130 steps is below the 260"):
        rlcore.Trainer.load(tmp_path, environments.Probe, steps=2 * ROLLOUT)


@pytest.mark.parametrize(("driver", "recurrent"), RICH)
def test_a_saved_policy_keeps_its_normaliser_and_evaluation_does_not_move_it(driver, recurrent, tmp_path):
    trainer = make_rich(
        driver=driver, recurrent=recurrent, steps=5 * ROLLOUT, evaluation={"selection_episodes": 2, "count": 1}
    )
    trainer.run()
    state, policy = flat_state(trainer), trainer.policy()
    policy.save(tmp_path)
    loaded, env = rlcore.Policy.load(tmp_path), environments.Rich()
    trainer.evaluate()
    rlcore.evaluate(loaded, environments.Rich, 2)
    for seed in range(10):
        observation, _ = env.reset(seed=seed)
        np.testing.assert_equal(
            *(each.act(observation, internals=each.initial_internals()) for each in (loaded, policy))
        )
    assert loaded.params["normalizer/states/outer/inner/wide/1/count"] == trainer.steps
    assert loaded.params["normalizer/states/outer/inner/wide/1/mean"][0] == pytest.approx(3, abs=0.6)
    assert not differences(flat_state(trainer), state)

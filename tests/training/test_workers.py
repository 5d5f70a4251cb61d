"""Environments in worker processes."""

import multiprocessing
import time

import environments
import gymnasium as gym
import psutil
import pytest
from agents import ROLLOUT, differences, flat_state, make, make_rich

import rlcore


def test_workers_train_and_resume_like_copies_in_this_process(tmp_path):
    local = make_rich(recurrent="lstm", steps=4 * ROLLOUT)
    local.run()
    with make_rich(recurrent="lstm", steps=4 * ROLLOUT, section={"workers": 2}) as spread:
        spread.run(2 * ROLLOUT)
        spread.save(tmp_path)
        assert len(multiprocessing.active_children()) == 2
    with rlcore.Trainer.load(tmp_path, environments.Rich) as resumed:
        resumed.run()
    assert not differences(flat_state(resumed), flat_state(local))
    assert not multiprocessing.active_children()


def test_a_file_in_the_current_folder_hides_no_standard_module_from_a_worker(tmp_path, monkeypatch):
    (tmp_path / "signal.py").write_text("raise ImportError('this is the project, not the standard library')")
    monkeypatch.chdir(tmp_path)
    assert rlcore.check({"id": "CartPole-v1", "workers": 1}, episodes=1).random_return > 0


def test_workers_know_an_id_that_was_registered_in_this_process(monkeypatch):
    monkeypatch.setitem(gym.registry, "Mine-v0", gym.envs.registration.EnvSpec("Mine-v0", environments.Probe))
    with make("Mine-v0", section={"workers": 1}) as trainer:
        trainer.run(ROLLOUT)
    assert trainer.episodes == 5


def is_running(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@pytest.mark.parametrize(
    ("how", "message"),
    [
        ("dies", "died with exit code -9"),
        ("hangs", r"did not answer in 3 s \(environment.worker_timeout\)"),
        ("raises", "(?s:failed:.*The simulator is gone)"),
    ],
)
def test_a_lost_worker_is_named_and_no_process_is_left(how, message, tmp_path):
    section = {"kwargs": {"how": how, "folder": str(tmp_path)}, "workers": 2, "worker_timeout": 3}
    trainer = make(environments.Failing, section=section)
    workers = [process.pid for process in multiprocessing.active_children()]
    with pytest.raises(rlcore.TrainingError, match=rf"Worker 0 \(process \d+, copies 0 to 2\) {message}"):
        trainer.run()
    helpers = [int(file.name) for file in tmp_path.iterdir()]
    assert (len(workers), len(helpers)) == (2, 0 if how == "dies" else 5)
    deadline = time.monotonic() + 20  # A killed process still needs a turn on a core. A helper would sleep for 60 s.
    while any(map(is_running, helpers)) and time.monotonic() < deadline:
        time.sleep(0.05)
    assert not [pid for pid in workers + helpers if is_running(pid)]
    trainer.save(tmp_path)
    assert (tmp_path / "checkpoint.json").exists()

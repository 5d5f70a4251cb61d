"""Slow copies go to workers and step at their own pace, and no result changes."""

import importlib
import multiprocessing
import subprocess
import sys
import threading
from dataclasses import replace
from pathlib import Path

import environments
import habits
import psutil
import pytest
import slow_simulators as slow
from agents import COUNT, ROLLOUT, ROLLOUT_STEPS, differences, flat_state, make, make_rich, memory, reports

import rlcore
from rlcore.backend.ram import Room
from rlcore.envs import make_vector_env, probe, workers
from rlcore.envs.behavior import Behavior, StepTime
from rlcore.envs.inspection import inspect
from rlcore.envs.loading import factory_for
from rlcore.envs.vector import SyncVectorEnv
from rlcore.seeds import Stream


def learned_and_stored(trainer):
    return flat_state(trainer) | {name: value.numpy()[:-1] for name, value in memory(trainer).items()}


def episode_metrics(progress):
    return [{name: x for name, x in each.metrics.items() if name.startswith("train/e")} for each in progress]


def test_slow_copies_get_workers_and_train_and_resume_like_quick_ones_in_this_process(tmp_path, caplog):
    quick = make_rich(recurrent="lstm", steps=4 * ROLLOUT)
    quick.run()
    assert not multiprocessing.active_children()
    with make_rich(recurrent="lstm", steps=4 * ROLLOUT, source=slow.slow_rich) as spread:
        assert len(multiprocessing.active_children()) == COUNT and "run in worker processes" in caplog.text
        spread.run(2 * ROLLOUT)
        spread.save(tmp_path)
        spread.run()
    assert not [thread for thread in threading.enumerate() if thread.name.startswith("rlcore-stepper")]
    with rlcore.Trainer.load(tmp_path, environments.Rich) as resumed:
        resumed.run()
    assert not differences(flat_state(spread), flat_state(quick))
    assert not differences(flat_state(resumed), flat_state(quick))


def test_a_long_run_shares_quick_copies_with_a_worker_unless_it_has_one_core(tmp_path, monkeypatch):
    def trainer(steps=20_000, cores=2, **section):
        for module in (probe, workers):
            monkeypatch.setattr(module, "usable_cores", lambda: cores)
        return make(slow.busy_probe, "ppo", steps, section=section)

    with trainer(steps=2000), trainer(cores=1), trainer(workers=0) as here:
        assert not multiprocessing.active_children()
        here.run(3 * ROLLOUT)
    with trainer() as shared:
        assert len(multiprocessing.active_children()) == 1
        shared.run(2 * ROLLOUT)
        shared.save(tmp_path)
        shared.run(ROLLOUT)
    with rlcore.Trainer.load(tmp_path, slow.busy_probe) as resumed:
        resumed.run(ROLLOUT)
    assert not differences(flat_state(shared), flat_state(here))
    assert not differences(flat_state(resumed), flat_state(here))
    assert not multiprocessing.active_children()


def test_a_policy_lag_and_restarts_give_one_result_wherever_the_copies_run_and_after_a_resume(tmp_path):
    def trainer(source, lag=2, **section):
        section |= {"kwargs": {"every": 40}, "on_error": "restart", "max_error_rate": 1}
        return make(source, "dqn", 8 * ROLLOUT, section=section, policy_lag=lag, learning_starts=0, exploration=0.2)

    here, without_lag = trainer(habits.Flaky), trainer(habits.Flaky, lag=0)
    expected = episode_metrics(reports(here))
    without_lag.run()
    assert expected[-1]["train/environment_errors"] == 2 * COUNT
    assert differences(flat_state(here), flat_state(without_lag))
    with trainer(slow.slow_flaky, workers=2) as spread:
        progress = reports(spread, 5 * ROLLOUT)
        spread.save(tmp_path / "spread")
        assert episode_metrics(progress + reports(spread)) == expected
    assert not differences(learned_and_stored(spread), learned_and_stored(here))

    whole, parts = (make(habits.Probe, "dqn", 8 * ROLLOUT, policy_lag=2, learning_starts=0) for _ in range(2))
    whole.run()
    parts.run(3 * ROLLOUT)
    parts.save(tmp_path / "parts")
    resumed = rlcore.Trainer.load(tmp_path / "parts", habits.Probe)
    resumed.run()
    assert not differences(learned_and_stored(resumed), learned_and_stored(whole))


def test_no_step_is_collected_beyond_the_budget(monkeypatch):
    trainer = make(habits.Counted, "dqn", 3 * ROLLOUT, policy_lag=2)
    monkeypatch.setattr(habits.Counted, "tally", tally := {"copies": 0, "steps": 0})
    trainer.run()
    assert tally["steps"] == trainer.steps == 3 * ROLLOUT


def test_quick_copies_run_ahead_of_a_slow_one_by_the_policy_lag(tmp_path):
    """In lockstep, the slow copy would never be released. The quick worker has at least two copies."""
    kwargs = {"folder": str(tmp_path), "lead": 2 * 3 * ROLLOUT_STEPS}
    section = {"kwargs": kwargs, "workers": 2, "worker_timeout": 60}
    with make(slow.Straggler, "dqn", 3 * ROLLOUT, section=section, policy_lag=2) as trainer:
        trainer.run()
    assert (tmp_path / "tally").stat().st_size == 3 * ROLLOUT - 1


def test_auto_gives_more_copies_than_usual_a_policy_lag():
    def lag(count):
        settings = {"environment": {"count": count}}
        return rlcore.Trainer(habits.Probe, steps=1000, settings=settings).settings.agent.policy_lag

    assert (lag(4), lag(8)) == (0, 8)


@pytest.mark.parametrize("obstacle", ["asked", "variable", "tally", "file", "simulator", "pickle", "pool"])
def test_slow_copies_stay_in_this_process_if_workers_could_change_a_result(obstacle, tmp_path, monkeypatch):
    monkeypatch.setitem(slow.SETTING, "length", 60)
    monkeypatch.setattr(multiprocessing.current_process(), "daemon", obstacle == "pool")
    lock = threading.Lock()
    source, settings = {
        "asked": (slow.Slow, {"workers": 0}),
        "variable": (slow.Configured, {}),
        "tally": (slow.Tallying, {}),
        "pool": (slow.Slow, {}),
        "file": (slow.ThroughAFile, {"kwargs": {"file": str(tmp_path / "action")}}),
        "simulator": (slow.OneAtATime, {"kwargs": {"folder": str(tmp_path / "busy")}}),
        "pickle": (lambda: lock and slow.Slow(), {}),
    }[obstacle]
    found = inspect(factory_for(source, **settings))
    assert found.behavior.step_time.is_slow and found.behavior.copies == "independent"
    assert ["take turns in this process" in note for note in found.notes] == [True] * (obstacle != "asked")
    assert isinstance(make_vector_env(found.factory, found.interface, 2), SyncVectorEnv)


SCRIPT = """
import dataclasses, time, environments
from rlcore.envs import factory_for, inspect

@dataclasses.dataclass
class Config:
    seconds: float

class Own(environments.Probe):
    def step(self, action):
        time.sleep(CONFIG.seconds)
        return super().step(action)

CONFIG, step = Config(0.003), 0
behavior = inspect(factory_for(Own)).behavior
step += 1
assert behavior.worker_bytes and behavior.variables.changed() is None
CONFIG.seconds *= 2
assert behavior.variables.changed() == "__main__.CONFIG"
"""


def test_a_script_s_own_class_gets_workers_and_only_the_variables_that_it_uses_are_watched():
    subprocess.run([sys.executable, "-c", SCRIPT], cwd=Path(environments.__file__).parent, check=True)


def test_a_worker_never_empties_a_file_that_the_environment_s_module_opens(tmp_path, monkeypatch):
    log = tmp_path / "simulator.log"
    (tmp_path / "logging_simulator.py").write_text(f"from slow_simulators import Slow\nopen({str(log)!r}, 'w').close()")
    monkeypatch.syspath_prepend(tmp_path)
    importlib.import_module("logging_simulator")
    log.write_text("precious")
    assert not inspect(factory_for("logging_simulator:Slow")).behavior.worker_bytes
    assert log.read_text() == "precious"


def test_a_variable_that_the_program_changes_during_a_run_takes_effect(monkeypatch):
    with make(slow.Configured, steps=10 * ROLLOUT, evaluation={"selection_episodes": 2, "count": 2}) as trainer:
        trainer.run(ROLLOUT)
        assert trainer.evaluate().lengths == (40, 40) and len(multiprocessing.active_children()) == COUNT + 2
        monkeypatch.setitem(slow.SETTING, "length", 3)
        assert reports(trainer, ROLLOUT)[-1].metrics["train/episode_length"] == 3
        assert trainer.evaluate().lengths == (3, 3) and not multiprocessing.active_children()


def test_automatic_workers_keep_errors_controllers_and_closing_as_they_are_in_this_process(tmp_path):
    section = {"kwargs": {"folder": str(tmp_path)}, "count": 2}
    with make(slow.Awkward, steps=10 * ROLLOUT, section=section) as trainer:
        with trainer.scoring() as evaluator:
            assert evaluator.play(lambda observation, info: 1, Stream.SCORED_EPISODES, 2).lengths == (7, 7)
        (tmp_path / "fail").touch()
        with pytest.raises(rlcore.TrainingError) as caught:
            trainer.run()
        assert isinstance(caught.value.__cause__, TimeoutError)
        (tmp_path / "fail").unlink()
        trainer.run(1)
        (tmp_path / "linger").touch()
        workers = {f"closed-{process.pid}" for process in multiprocessing.active_children()}
    assert trainer.steps and len(workers) == 2 and workers <= {file.name for file in tmp_path.iterdir()}


def test_workers_that_nobody_asked_for_and_that_do_not_start_are_done_without(caplog):
    lock = threading.Lock()
    found = inspect(factory_for(lambda: lock and environments.Probe()))
    factory = found.factory.with_behavior(Behavior(step_time=StepTime(0.1, 0), worker_bytes=1))
    assert isinstance(make_vector_env(factory, found.interface, 2), SyncVectorEnv)
    assert "stay in this process" in caplog.text


@pytest.mark.parametrize(
    ("count", "cpu_seconds", "cores", "free", "expected"),
    [(8, 0, 2, 99, 8), (8, 1, 2, 99, 2), (8, 0.5, 2, 99, 4), (8, 1, 1, 99, 0), (8, 0, 2, 6, 3), (1, 0, 2, 99, 0)],
)
def test_the_number_of_workers_fits_the_cores_and_the_memory(count, cpu_seconds, cores, free, expected, monkeypatch):
    monkeypatch.setattr(workers, "usable_cores", lambda: cores)
    monkeypatch.setattr(workers, "shared_room", lambda: Room(free))
    behavior = Behavior(step_time=StepTime(1, cpu_seconds), worker_bytes=1)
    assert workers.automatic_workers(behavior, count) == expected
    assert workers.automatic_workers(replace(behavior, worker_bytes=None), count) == 0


@pytest.mark.parametrize(
    ("usual", "rare", "is_slow"),
    [
        ((0.001, 0.001), (0.05, 0.001), False),  # It waits for a core on a busy machine.
        ((0.003, 0.003), (0.003, 0.003), False),
        ((0.006, 0.006), (0.006, 0.006), True),
        ((0.003, 0.0), (0.003, 0.0), True),
        ((0.0001, 0.0001), (0.2, 0.0), True),
    ],
)
def test_a_step_is_slow_by_its_own_work_and_waits(usual, rare, is_slow):
    assert StepTime.of([usual] * 100 + [rare] * 20 + [(9.0, 9.0)]).is_slow == is_slow


def test_a_worker_that_dies_stops_the_other_copies_and_is_named():
    with make(slow.Slow, steps=100 * ROLLOUT, section={"workers": 2}) as trainer:
        trainer.run(ROLLOUT)
        (victim := psutil.Process(multiprocessing.active_children()[0].pid)).kill()
        with pytest.raises(rlcore.TrainingError, match=rf"\(process {victim.pid}, .* died with exit code -9"):
            trainer.run()
        assert not multiprocessing.active_children()

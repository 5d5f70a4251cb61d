"""Ctrl-C in the middle of a rollout."""

import signal

import pytest
from agents import DRIVERS, RICH, ROLLOUT, cases, differences, make_probe, make_rich, whole_state

import rlcore


@pytest.fixture(autouse=True)
def _usual_handler():
    """A shell starts background jobs with Ctrl-C ignored."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    assert signal.signal(signal.SIGINT, before) is signal.default_int_handler


def press(trainer, times, monkeypatch):
    """Ctrl-C comes when the environments and the memory have changed, but nothing is counted yet."""
    advance = trainer._core._collect_and_learn

    def interrupted(*arguments):
        result = advance(*arguments)
        for _ in range(times):
            signal.raise_signal(signal.SIGINT)
        return result

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(trainer._core, "_collect_and_learn", interrupted)
        trainer.run()


@cases(extra=RICH)
def test_ctrl_c_leaves_a_run_that_goes_on_and_resumes_exactly(agent, driver, recurrent, monkeypatch, tmp_path):
    whole, stopped = (make_rich(agent, driver, 6 * ROLLOUT, recurrent=recurrent) for _ in range(2))
    stopped.run(2 * ROLLOUT)
    press(stopped, 1, monkeypatch)
    assert stopped.steps == 3 * ROLLOUT
    stopped.save(tmp_path)
    whole.run()
    for trainer in (stopped, rlcore.Trainer.load(tmp_path, DRIVERS[driver].Rich)):
        trainer.run()
        assert not differences(whole_state(trainer), whole_state(whole))


def test_a_second_ctrl_c_does_not_wait_and_leaves_the_last_whole_update(monkeypatch, tmp_path):
    trainer = make_probe("Probe", "dqn")
    trainer.run(2 * ROLLOUT)
    before = trainer.policy().params
    press(trainer, 2, monkeypatch)
    assert trainer.steps == 2 * ROLLOUT
    assert not differences(trainer.policy().params, before)
    with pytest.raises(rlcore.TrainingError, match="neither go on nor be saved"):
        trainer.save(tmp_path)

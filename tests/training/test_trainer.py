"""Budgets, progress, schedules, and the ways of naming an environment."""

from itertools import count

import environments
import numpy as np
import pytest
import tensor_environments
from agents import ROLLOUT, differences, flat_state, make, make_probe, reports, uncompiled

import rlcore

SOURCES = {"host": environments.Probe, "compiled": "CartPole-v1"}


def test_the_budget_and_each_run_are_rounded_up_to_whole_rollouts():
    trainer = make_probe("Probe", steps=3 * ROLLOUT + 1)
    assert trainer.budget == trainer.settings.training.steps == 4 * ROLLOUT
    for steps, done in [(0, 0), (1, 1), (ROLLOUT + 1, 3), (10**9, 4), (None, 4)]:
        trainer.run(steps)
        assert (trainer.steps, trainer.updates) == (done * ROLLOUT, done)


def test_updates_begin_once_the_warm_up_has_passed():
    trainer = make_probe("Probe", "dqn", learning_starts=2 * ROLLOUT, gradient_steps=3)
    for updates in (0, 0, 1, 2):
        before, (report,) = trainer.policy().params, reports(trainer, ROLLOUT)
        assert (trainer.updates, trainer.gradient_steps) == (updates, 3 * updates)
        assert bool(differences(before, trainer.policy().params)) == ("loss/value" in report.metrics) == (updates > 0)


def test_a_budget_that_ends_within_the_warm_up_gets_a_notice(caplog):
    make_probe("Probe", "dqn", steps=2 * ROLLOUT, learning_starts=2 * ROLLOUT - 1)
    assert not caplog.messages
    make_probe("Probe", "dqn", steps=2 * ROLLOUT, learning_starts=2 * ROLLOUT)
    assert caplog.messages == [
        "This run will learn nothing: agent.learning_starts is 130, and the budget is 130 steps."
    ]


@pytest.mark.parametrize("driver", SOURCES)
def test_the_result_does_not_depend_on_pauses_reports_or_evaluations(driver):
    """The budget is long enough for the compiled driver to take several rollouts in a call."""
    rate = {"type": "cosine", "initial": 1e-3}
    whole, parts = (make(SOURCES[driver], steps=1000 * ROLLOUT, learning_rate=rate) for _ in range(2))
    whole.run(20 * ROLLOUT)
    asked = count()
    parts.run(should_stop=lambda: next(asked) == 2)
    assert 0 < parts.updates < 10
    while parts.steps < whole.steps:
        reports(parts, ROLLOUT)
    parts.evaluate()
    for trainer in (whole, parts):
        trainer.run(ROLLOUT)
    assert (whole.driver, whole.episodes) == (driver, parts.episodes)
    assert not differences(flat_state(whole), flat_state(parts))


@pytest.mark.parametrize("driver", SOURCES)
@pytest.mark.parametrize("unit", ["timesteps", "episodes", "updates"])
def test_a_schedule_follows_its_unit_and_reaches_the_optimiser(driver, unit):
    def clock():
        return {"timesteps": trainer.steps, "episodes": trainer.episodes, "updates": trainer.updates}[unit]

    duration = {"timesteps": 300, "episodes": 20, "updates": 4}[unit]
    rate = {"type": "linear", "initial": 0.01, "unit": unit, "duration": duration}
    trainer, rates = make(SOURCES[driver], steps=30 * ROLLOUT, learning_rate=rate), []
    while trainer.steps < trainer.budget:
        expected, before = 0.01 * max(0, 1 - clock() / duration), trainer.policy().params
        rates.append(reports(trainer, ROLLOUT)[0].metrics["schedule/learning_rate"])
        assert rates[-1] == pytest.approx(expected)
        assert bool(differences(before, trainer.policy().params)) == (expected > 0)
    assert len(set(rates)) > 2
    assert rates[-1] == 0


def test_a_schedule_over_episodes_is_followed_within_one_long_run():
    rate = {"type": "linear", "initial": 0.01, "unit": "episodes", "duration": 50}
    whole, parts = (make("CartPole-v1", steps=2000 * ROLLOUT, learning_rate=rate) for _ in range(2))
    whole.run(10 * ROLLOUT)
    for _ in range(10):
        parts.run(ROLLOUT)
    assert not differences(flat_state(whole), flat_state(parts))


@pytest.mark.parametrize("driver", SOURCES)
def test_progress_reports_the_episodes_that_ended(driver):
    """Both environments pay 1 a step."""
    trainer = make(environments.Paying if driver == "host" else "CartPole-v1", steps=10 * ROLLOUT)
    progress = reports(trainer)
    assert [report.steps for report in progress] == list(range(ROLLOUT, trainer.budget + 1, ROLLOUT))
    ended = np.diff([0] + [report.episodes for report in progress])
    assert ["train/return" in report.metrics for report in progress] == (ended > 0).tolist()
    returns, lengths = ([r.metrics.get(f"train/{name}", 0) for r in progress] for name in ("return", "episode_length"))
    assert returns == lengths
    assert trainer.steps / 2 < ended @ lengths <= trainer.steps
    assert min(progress[-1].metrics["norm/weights"], progress[-1].metrics["norm/gradient"]) > 0


def test_a_name_a_class_a_factory_and_an_instance_train_alike():
    states = []
    for source in ("environments:Probe", environments.Probe, lambda: environments.Probe(), environments.Probe()):
        with uncompiled(), make(source, section={"count": 1}, epochs=1) as trainer:
            trainer.run(20)
        states.append(flat_state(trainer))
    assert [differences(state, states[0]) for state in states[1:]] == [[], [], []]


def test_an_instance_is_one_copy_and_stays_open():
    class Closing(environments.Probe):
        closed = 0

        def close(self):
            Closing.closed += 1

    with pytest.raises(rlcore.InputError, match="An instance is one copy"):
        make(Closing())
    with rlcore.Trainer(Closing()) as trainer:
        trainer.evaluate()
    assert (trainer.settings.environment.count, Closing.closed) == (1, 0)
    make(Closing).close()
    assert Closing.closed == 5 + 3, "the copies, the one that was inspected and the two that were probed"


def test_a_closed_trainer_gives_its_policy_but_does_not_train():
    with make_probe("Probe") as trainer:
        trainer.run(ROLLOUT)
        params = trainer.policy().params
    assert not differences(trainer.policy().params, params)
    with pytest.raises(rlcore.InputError, match="closed"):
        trainer.run()


CLIPPED = {"wrappers": [{"id": "ClipReward", "kwargs": {"max_reward": 0.5}}]}


@pytest.mark.parametrize(
    ("environment", "section", "driver"),
    [
        ("CartPole-v1", {}, "compiled"),
        ("CartPole-v1", {"max_episode_steps": 9}, "compiled"),
        ("CartPole-v1", CLIPPED, "host"),
        (tensor_environments.Probe, {}, "compiled"),
        (tensor_environments.Probe(), {}, "compiled"),
        (tensor_environments.Probe, CLIPPED, "host"),
        (environments.Probe, {}, "host"),
    ],
)
def test_auto_compiles_only_what_has_no_wrapper_and_is_tensor_code_or_has_a_twin(environment, section, driver):
    assert make(environment, section=section).driver == driver


def test_wrappers_apply_in_training_and_rule_the_compiled_driver_out():
    (report,) = reports(make_probe("Paying", section=CLIPPED), ROLLOUT)
    assert report.metrics["train/return"] == 3.5
    with pytest.raises(rlcore.InputError, match="has the wrapper ClipReward"):
        make("CartPole-v1", section=CLIPPED, driver="compiled")

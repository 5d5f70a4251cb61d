"""Validation and test environments, limits in the choice of the best policy, and early stopping."""

import data_fed
import environments
import pytest
from agents import ROLLOUT, make_probe, reports
from data_fed import Exam

import rlcore

SPLITS = {"validation": {"kwargs": {"file": "recent.txt"}}, "test": {"kwargs": {"file": "new.txt"}}}


@pytest.fixture(autouse=True)
def data(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    data_fed.write_prices(tmp_path)
    data_fed.write_exams(tmp_path)


def boiler(environment=data_fed.Boiler, evaluation=SPLITS, **sections):
    settings = {"environment": {"kwargs": {"file": "old.txt"}, "count": 1}, "evaluation": evaluation, **sections}
    return rlcore.Trainer(environment, "constant", 40, action_values=1, rollout_steps=8, settings=settings)


@pytest.mark.parametrize("environment", ["Boiler", "GlobalBoiler", "CachingBoiler", "LicensedBoiler"])
def test_each_environment_plays_its_own_data_whatever_they_share(environment, monkeypatch):
    monkeypatch.setattr(data_fed.CachingBoiler, "cache", None)
    with boiler(getattr(data_fed, environment)) as trainer:
        validation = trainer.evaluate()
        training = reports(trainer)[-1].metrics["train/return"]
        score = trainer.score()
    assert (training, validation.mean, score.mean) == pytest.approx((4, 8, 12), abs=0.5)
    assert (validation.split, score.split) == ("validation", "test")


@pytest.mark.parametrize(
    ("evaluation", "split", "mean"),
    [
        ({}, "train", 4),
        ({"validation": SPLITS["validation"]}, "validation", 8),
        ({"test": SPLITS["test"]}, "test", 12),
        ({"test": {"kwargs": {"file": "old.txt"}}}, "train", 4),
        ({"validation": SPLITS["test"], "test": SPLITS["test"]}, "validation", 12),
    ],
)
def test_a_score_names_the_data_that_it_is_on(evaluation, split, mean):
    score = boiler(evaluation=evaluation).fit()
    assert (score.split, score.mean) == (split, pytest.approx(mean, abs=0.2))


def test_only_the_score_steps_the_test_environment(monkeypatch):
    monkeypatch.setattr(Exam, "stepped", [])
    evaluation = {"validation": {"kwargs": {"file": "mock.txt"}}, "test": {"kwargs": {"file": "final.txt"}}}
    settings = {"environment": {"kwargs": {"file": "practice.txt"}}, "evaluation": evaluation}
    trainer = rlcore.Trainer(Exam, "random", 64, rollout_steps=8, settings=settings | {"metrics": {"right": "last"}})
    trainer.run()
    trainer.select()
    assert set(Exam.stepped) == {"practice", "mock"}
    trainer.score()
    assert Exam.stepped[-20:] == ["final"] * 20


def test_training_seeds_are_scored_on_the_same_episodes():
    first, second = (boiler(training={"seed": seed}).fit() for seed in (0, 1))
    assert first.returns == second.returns != boiler(evaluation=SPLITS | {"seed": 1}).fit().returns


def test_training_reports_the_numbers_in_info():
    metrics = reports(boiler(metrics={"clock/time": "sum"}))[-1].metrics
    assert {key: x for key, x in metrics.items() if "info" in key} == {
        "train/info/clock/time": 10,
        "train/info/smoke": 0,
    }


@pytest.mark.parametrize(
    ("sections", "message"),
    [
        ({"evaluation": {"test": {"id": "CartPole-v1", "omit_kwargs": ["file"]}}}, "evaluation.test needs the same"),
        ({"evaluation": {"validation": {"kwargs": {"file": "none.txt"}}}}, "(?s)evaluation.validation: .*none.txt"),
        ({"metrics": {"smog": "sum"}}, "metrics.smog: .* It has clock/time, smoke"),
        ({"metrics": {"state": "last"}}, "never held a number"),
        ({"metrics": {"smoke": {"at_most": 1}}}, "must name its reduce"),
    ],
)
def test_bad_input_is_refused_before_training(sections, message):
    with pytest.raises(rlcore.InputError, match=message):
        boiler(**sections)


def test_a_policy_that_keeps_the_limits_is_chosen_over_one_that_earns_more():
    trainer = boiler(metrics={"smoke": {"reduce": "sum", "at_most": 1}})
    for price, level, best in [(9, 0, 8), (1, 2, 16), (9, 0, 16), (2, 2, 32)]:
        with pytest.MonkeyPatch.context() as patch:
            trainer.run(8)
            patch.setattr(data_fed.Boiler, "read", lambda *_, data=(price, level): data)
            trainer._selector._evaluator.close()
            trainer.evaluate()
        assert trainer.best_steps == best


def test_patience_ends_a_run_that_gains_nothing_and_it_goes_on_after_a_load(tmp_path):
    trainer = make_probe("Paying", steps=20 * ROLLOUT, evaluation={"every": ROLLOUT}, training={"patience": 3})
    trainer.fit()
    assert (trainer.steps, trainer.stopped_early) == (4 * ROLLOUT, True)
    trainer.save(tmp_path / "saved")
    trainer = rlcore.Trainer.load(tmp_path / "saved", environments.Paying)
    assert trainer.stopped_early
    trainer.fit()
    assert trainer.steps == 7 * ROLLOUT

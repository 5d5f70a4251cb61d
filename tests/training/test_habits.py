"""Agents learn, and are scored rightly, on environments with the habits of real projects."""

import json
import sys
from functools import partial

import habits
import numpy as np
import pytest
import tensor_environments
from agents import AGENTS, COUNT, NORMALIZED, ROLLOUT, differences, make, recorded_batch, reports, resume_and_compare
from environments import Probe
from loops import Loop, create
from projects import write_package, write_project

import rlcore


def trainer_on(environment, agent="ppo", steps=None, *, kwargs=None, section=None, **options):
    action = {} if "int" in AGENTS[agent].action_types else {"action": "float"}
    return make(
        environment, agent, steps, section={"kwargs": {**action, **(kwargs or {})}, **(section or {})}, **options
    )


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.chdir(write_project(tmp_path / "project"))
    return tmp_path / "project"


@pytest.mark.parametrize(("environment", "agent"), [(habits.SharedWorld, "ppo"), (habits.OneEngine, "dqn")])
def test_copies_that_interfere_learn_as_independent_ones_do(environment, agent, caplog):
    with trainer_on(environment, agent, 3000) as trainer, trainer_on(Probe, agent, 3000) as plain:
        assert trainer.fit() == plain.fit()
        assert not differences(trainer.policy().params, plain.policy().params)
        assert rlcore.evaluate(trainer.best_policy(), Probe).mean == 7
    assert caplog.messages == ["Copies of this environment interfere with each other, so each runs in its own process."]


def test_an_environment_of_which_one_copy_can_exist_trains_and_is_scored_on_that(tmp_path):
    licence = {"file": str(tmp_path / "licence")}
    with pytest.raises(rlcore.InputError, match=r"Set environment\.count and evaluation\.count to 1"):
        trainer_on(habits.Licensed, kwargs=licence)
    for count in (1, None):
        counts = {"section": {"count": count}, "evaluation": {"count": count or 10}, "rollout_steps": ROLLOUT}
        with trainer_on(habits.Licensed, steps=3000, kwargs=licence, **counts) as trainer:
            assert (trainer.fit().mean, trainer.settings.count) == (7, 1)
    assert trainer.score().mean == 7, "a closed trainer has given its copy back"


def test_training_selection_and_the_score_play_different_days_and_a_resume_goes_on(monkeypatch, tmp_path):
    trainer = trainer_on(habits.Calendar, steps=4 * ROLLOUT)

    def days_of(call):
        monkeypatch.setattr(habits.Calendar, "played", [])
        call()
        return sorted(habits.Calendar.played)

    assert days_of(lambda: trainer.run(2 * ROLLOUT)) == list(range(30, 30 + ROLLOUT))
    assert days_of(trainer.evaluate) == days_of(trainer.evaluate) == list(range(10))
    assert trainer.score().returns == tuple(range(10, 30))
    trainer.run(ROLLOUT)
    assert not resume_and_compare(trainer, tmp_path, habits.Calendar)


def test_a_generator_that_is_seeded_once_gives_each_copy_and_evaluation_other_episodes():
    trainer = trainer_on(habits.OwnGenerator, "dqn")
    assert len(np.unique(trainer._core.collector.state_dict()["states/state"][:, 2])) == COUNT
    score = trainer.fit()
    assert (score.mean, score.repeats) == (7, 0)


def test_a_series_that_moves_on_with_the_steps_trains_on_one_copy():
    trainer = trainer_on(habits.Tape, steps=ROLLOUT, section={"count": None}, rollout_steps=ROLLOUT)
    assert trainer.settings.count == 1 and trainer.fit().returns == tuple(range(10, 30))


@pytest.mark.parametrize(
    ("environment", "agent"),
    [
        ({"id": "habits:raised", "wrappers": ["NormalizeObservation", "NormalizeReward"]}, "ppo"),
        ("habits:in_the_usual_wrappers", "dqn"),
    ],
)
def test_the_agents_normalisers_take_the_place_of_gymnasiums(environment, agent, tmp_path, caplog):
    trainer = trainer_on(environment, agent)
    assert (trainer.settings.agent.normalize_observations, trainer.settings.agent.normalize_rewards) == (True, True)
    assert trainer.fit().mean == 7
    assert len(caplog.messages) == 1 and "NormalizeObservation and NormalizeReward" in caplog.text
    trainer.best_policy().save(tmp_path)
    assert [rlcore.Policy.load(tmp_path).act([500 + 20 * cue, 500, 510]) for cue in (-1, 1)] == [0, 1]


@pytest.mark.parametrize(("environment", "agent"), [(habits.NumpyGlobal, "ppo"), (habits.PythonGlobal, "sac")])
def test_global_generators_give_one_score_and_an_exact_resume(environment, agent, tmp_path, caplog):
    trainer = trainer_on(environment, agent, 5000)
    trainer.run(4000)
    section = {"id": f"habits:{environment.__name__}", "kwargs": trainer.settings.environment.kwargs}
    one, *others = (rlcore.evaluate(trainer.policy(), section, count=count) for count in (1, 4, 10))
    assert others == [one, one] and one.mean == pytest.approx(7, abs=0.3)
    assert not resume_and_compare(trainer, tmp_path, environment)
    assert not caplog.messages


@pytest.mark.parametrize(
    ("name", "agent", "best"), [("plant.py:Plant", "ppo", 10), ("works/sim/kiln.py:Kiln", "dqn", 15)]
)
def test_a_run_finds_its_data_after_the_current_folder_has_changed(name, agent, best, project, monkeypatch):
    write_package(project)
    trainer = trainer_on(name, agent, 3000)
    other = write_project(project.parent / "other", tariff=7)
    monkeypatch.chdir(write_package(other))
    (other / "rates/today.csv").write_text("7")
    trainer.run(1000)
    trainer.save("saved")
    assert trainer.fit().mean == rlcore.Trainer.load("saved", trust=True).fit().mean == best


@pytest.mark.parametrize(
    ("environment", "agent", "kwargs"),
    [
        (habits.Scaled, "ppo", {"unit": 1e-6}),
        (habits.Scaled, "ppo", {"offset": 1.7e9}),
        (habits.Scaled, "ppo", {"coin": 1e-9}),
        (habits.Timestamped, "dqn", {}),
    ],
)
def test_tiny_units_and_large_offsets_are_learned_from(environment, agent, kwargs, tmp_path):
    trainer = trainer_on(environment, agent, 6000, kwargs=kwargs, **NORMALIZED)
    trainer.run(5500)
    assert not resume_and_compare(trainer, tmp_path, environment)
    trainer.policy().save(tmp_path)
    policy, env = rlcore.Policy.load(tmp_path), environment(**kwargs)
    assert rlcore.evaluate(policy, env).mean / kwargs.get("coin", 1) == pytest.approx(7)
    for seed in range(6):
        assert policy.act(env.reset(seed=seed)[0]) == (env.cue > 0)


def test_tiny_units_are_learned_from_under_the_compiled_driver():
    class Tiny(tensor_environments.Probe):
        def observe(self, state):
            return super().observe(state) * 1e-6

    trainer = trainer_on(Tiny, steps=3000, **NORMALIZED)
    assert (trainer.fit().mean, trainer.driver) == (7, "compiled")


def test_an_agent_of_ones_own_loop_takes_its_units_from_the_environment_the_bounds_or_a_warm_start(tmp_path):
    far = partial(habits.Scaled, offset=1.7e9)
    learner = create(environment=far, normalize_observations=True)
    Loop(learner, far()).run(3000)
    learner.save_learned(tmp_path)
    bounded = {"type": "float", "shape": 3, "min_value": 1.7e9 - 1, "max_value": 1.7e9 + 7}
    successor = create(states=bounded, actions={"type": "int", "num_values": 2}, normalize_observations=True)
    assert successor.interface.units["state"][0] == pytest.approx(1.7e9, abs=64)  # Bounds are kept as float32.
    successor.warm_start(tmp_path)
    assert successor.interface.units == learner.interface.units
    assert [successor.act(1.7e9 + np.array([cue, 0, 0.5]), independent=True) for cue in (-1, 1)] == [0, 1]


def test_a_warm_start_an_export_and_a_trace_keep_the_units(tmp_path):
    from rlcore.exporting import onnx_format

    options = {"kwargs": {"offset": 1.7e9}, **NORMALIZED}
    with trainer_on(habits.Scaled, steps=3000, training={"recorder": tmp_path / "traces"}, **options) as first:
        first.run()
    first.save_best(tmp_path / "best")
    second = trainer_on(habits.Scaled, steps=ROLLOUT, **options | {"kwargs": {"offset": 1.7e9 + 0.25}})
    second.warm_start(tmp_path / "best")
    states = {"state": 1.7e9 + np.array([[-1, 0, 0.5], [1, 0, 0.5]])}
    assert second.policy().predict(states)["action"].tolist() == [0, 1]
    assert second.policy().interface.units == first.policy().interface.units
    rlcore.export(first.policy(), tmp_path / "onnx", "onnx")
    assert onnx_format.load(tmp_path / "onnx")(states)["action"].tolist() == [0, 1]
    cues = np.concatenate([np.load(file)["states/state"][:, 0] for file in (tmp_path / "traces").iterdir()])
    assert set(np.round(cues - 1.7e9, 3)) == {-1, 1}


def test_a_policy_that_must_vary_is_pointed_out_and_can_be_delivered(tmp_path, caplog):
    assert trainer_on(habits.Maze, steps=4000, learning_rate=1e-4).fit().mean < -15
    assert "does clearly better when it samples" in caplog.text
    caplog.clear()
    trainer = trainer_on(habits.Maze, steps=4000, learning_rate=1e-4, evaluation={"sample": True})
    score = trainer.fit()
    trainer.best_policy().save(tmp_path)
    assert -3 < score.mean == rlcore.evaluate(rlcore.Policy.load(tmp_path), habits.Maze, count=3).mean
    assert {rlcore.Policy.load(tmp_path).act(np.zeros(3)) for _ in range(60)} == {0, 1}
    assert not caplog.messages
    with pytest.raises(rlcore.InputError, match=r"evaluation\.sample needs an agent that learns a distribution"):
        trainer_on(habits.Maze, "dqn", evaluation={"sample": True})


@pytest.mark.parametrize("workers", [0, 2])
def test_an_error_names_the_copy_the_step_and_the_seed(workers):
    with (
        trainer_on(habits.Flaky, section={"workers": workers}) as trainer,
        pytest.raises(rlcore.TrainingError) as caught,
    ):
        trainer.run()
    assert caught.match(r"copy 0, at step 6 of the episode with seed \d+: TimeoutError: the solver did not converge")


@pytest.mark.parametrize(("agent", "workers"), [("ppo", 0), ("dqn", 1)])
def test_restart_trains_through_errors_and_counts_them(agent, workers):
    with trainer_on(habits.Flaky, agent, 60 * ROLLOUT, section={"on_error": "restart", "workers": workers}) as trainer:
        progress = reports(trainer)
        assert progress[-1].metrics["train/environment_errors"] == 2 * COUNT
        assert {each.metrics["train/episode_length"] for each in progress} == {7}
        assert trainer.fit().mean == 7


def test_a_step_that_failed_is_no_transition():
    trainer = trainer_on(
        habits.Flaky, kwargs={"every": 11}, section={"on_error": "restart", "max_error_rate": 1}, epochs=1
    )
    batch, times = recorded_batch(trainer, 1), [*range(7), 0, 1, 2, 0, 1, 2]
    assert batch.states["state"][:, 0, 1].tolist() == batch.age[:, 0].tolist() == times
    assert batch.next_states["state"][:, 0, 1].tolist() == [time + 1 for time in times]
    assert [np.flatnonzero(flags[:, 0]).tolist() for flags in (batch.terminated, batch.truncated)] == [[6], [9]]


@pytest.mark.parametrize(("agent", "length"), [("ppo", 40), ("dqn", 200), ("ppo", 900), ("ppo", 6000)])
def test_choosing_the_best_policy_costs_at_most_half_the_training_steps(agent, length, monkeypatch):
    trainer = trainer_on(habits.Counted, agent, 5000, kwargs={"length": length}, evaluation={"episodes": 1})
    monkeypatch.setattr(habits.Counted, "tally", tally := {"copies": 0, "steps": 0})
    score = trainer.fit()
    assert 0 < tally["steps"] - trainer.steps - length <= trainer.steps / 2
    assert tally["copies"] <= 10 and score.mean > 0.9 * length
    assert trainer.best_steps == trainer.steps or length < 900


def test_episodes_that_were_asked_for_are_all_played(monkeypatch):
    trainer = trainer_on(habits.Counted, steps=2 * ROLLOUT, evaluation={"selection_episodes": 3})
    trainer.run()
    assert trainer.select().lengths == (200,) * 3


@pytest.mark.parametrize("has_fingerprint", [True, False])
def test_after_an_edit_the_best_policy_is_evaluated_again(has_fingerprint, project, caplog):
    write_project(project, factor=10)
    trainer = trainer_on("plant.py:Plant", steps=5 * ROLLOUT, learning_rate=1e-3)
    assert trainer.fit().mean == 55
    trainer.save("saved")
    if not has_fingerprint:
        content = json.loads((project / "saved/checkpoint.json").read_text())
        del content["sha256"], content["fingerprint"], content["counters"]["selection"]
        (project / "saved/checkpoint.json").write_text(json.dumps(content))
    write_project(project, factor=0, right=0)
    resumed = rlcore.Trainer.load("saved", steps=4000, trust=True)
    assert ("constants.py has changed" in caplog.text) == has_fingerprint == (resumed.best_return == 0)
    assert resumed.fit().mean == resumed.best_return == 5

"""The commands on environments with the habits of real projects, and on one that is edited between them."""

import json
import re
import shutil
from pathlib import Path

import pytest
from pipeline.harness import User, holding, settings
from pipeline.operations import runs_of
from projects import write_meddling, write_package, write_project

TESTS = Path(__file__).parents[1]
QUICK = "--set", "tracking={video: false, system_metrics: false}"
LEARNING = *settings(agent__learning_rate=0.01, agent__discount=0.5, agent__epochs=4), "--steps", 2048
CONSTANT = "--agent", "constant", "--steps", 64, "--set", "agent.rollout_steps=8"
"""It needs no compiling, and always takes the first action."""


@pytest.fixture(scope="module")
def user(tmp_path_factory):
    user = User.create(tmp_path_factory.mktemp("habits"))
    for name in ("habits.py", "environments.py"):
        shutil.copy(TESTS / name, user.project)
    with holding(user):
        yield user


def train(user, target, *options, code=0, **more):
    return user.run("train", target, *QUICK, *options, "--json", code=code, **more)


def kwargs(**values):
    return "--set", f"environment.kwargs={json.dumps(values)}"


def test_a_shared_simulator_gets_a_process_for_each_copy(user):
    trained = train(user, "habits.py:SharedWorld", *LEARNING)
    assert trained.json["return_mean"] == 7 and trained.stderr.count("so each runs in its own process") == 1
    assert "so each runs in its own process" in user.run("check", "habits.py:SharedWorld", "--episodes", 1).stdout


def test_repeated_days_count_once_in_the_score_and_in_the_gate(user):
    result = train(user, "habits.py:Calendar", *CONSTANT, *kwargs(days=4), "--seeds", 2).json["runs"][0]
    assert (result["episodes"], result["return_mean"]) == (4, 1.5)
    assert result["return_interval"] == pytest.approx([-0.554, 3.554], abs=1e-3)
    assert user.run("evaluate", "Calendar", "--json").json["return_interval"] == result["return_interval"]
    other = 3 - int(result["champion_uri"][-1])
    assert user.run("promote", f"Calendar/{other}", "--json").json["episodes"] == 4


def test_one_episode_decides_a_promotion_only_if_there_is_no_chance_in_it(user):
    for action in (0, 1):
        result = train(user, "habits.py:NoChance", *CONSTANT, "--set", f"agent.action_values={action}").json
        assert (result["episodes"], result["return_interval"]) == (1, [None, None])
    by_luck = user.run("promote", "NoChance/2", "--set", "environment.id=habits.py:FixedSeed", "--json").json
    assert not by_luck["promoted"] and "may be luck" in by_luck["why"]
    assert user.run("promote", "NoChance/2", "--json").json["promoted"]


def test_normalising_wrappers_and_a_large_offset_give_a_model_for_raw_observations(user):
    wrappers = "--set", "environment.wrappers=[NormalizeObservation, NormalizeReward]"
    trained = train(user, "habits.py:Scaled", *LEARNING, *kwargs(offset=1.7e9, coin=1e-9), *wrappers)
    assert trained.json["return_mean"] == pytest.approx(7e-9) and "normalisers take over" in trained.stderr
    program = "import mlflow; print(mlflow.pyfunc.load_model('models:/Scaled@champion').predict({'state': %s}))"
    rows = [[1.7e9 + cue, 1.7e9, 1.7e9 + 0.5] for cue in (-1, 1)]
    assert user.python(program % rows, MLFLOW_TRACKING_URI=user.store_uri).strip() == "{'action': array([0, 1])}"


def test_global_generators_give_one_score(user):
    score = train(user, "habits.py:NumpyGlobal", *CONSTANT).json["return_mean"]
    for count in (1, 4):
        assert (
            user.run("evaluate", "NumpyGlobal", "--set", f"evaluation.count={count}", "--json").json["return_mean"]
            == score
        )


def test_a_slip_in_a_step_is_bad_input_and_leaves_no_run(user):
    assert "it holds 300" in train(user, "habits.py:Overexposed", code=2).json["error"]
    assert "as truncated" in train(user, "habits.py:Swapped", *kwargs(order="rtic"), code=2).json["error"]
    assert runs_of(user, "Overexposed") == runs_of(user, "Swapped") == []


def test_a_single_licence_is_enough_to_train_seeds_and_retrain(user):
    licensed = "habits.py:Licensed", *CONSTANT, *kwargs(file="licence")
    assert "evaluation.count to 1" in train(user, *licensed, "--set", "environment.count=2", code=2).json["error"]
    assert len(train(user, *licensed, "--seeds", 2).json["runs"]) == 2
    assert user.run("retrain", "Licensed", "--json").json["difference_interval"] == [0, 0]


def test_a_policy_that_samples_is_scored_served_and_exported(user, tmp_path):
    from rlcore.exporting import onnx_format

    options = *settings(agent__learning_rate=1e-4), "--steps", 4096
    greedy = train(user, "habits.py:Maze", *options, "--name", "greedy")
    assert greedy.json["return_mean"] < -15 and "Set evaluation.sample to true" in greedy.stderr
    assert user.run("evaluate", "greedy", "--set", "evaluation.sample=true", "--json").json["return_mean"] > -3
    result = train(user, "habits.py:Maze", *options, "--steps", 128, "--set", "evaluation.sample=true").json
    assert -3 < result["return_mean"] == user.run("evaluate", "Maze", "--json").json["return_mean"]
    program = (
        "import mlflow; print(set(mlflow.pyfunc.load_model('models:/Maze@champion').predict([[0] * 3] * 99).tolist()))"
    )
    assert user.python(program, MLFLOW_TRACKING_URI=user.store_uri).strip() == "{0, 1}"
    user.run("export", "Maze", "--format", "onnx", "--out", tmp_path)
    assert set(onnx_format.load(tmp_path)({"state": [[0] * 3] * 99})["action"].tolist()) == {0, 1}


def test_an_import_that_changes_the_whole_process_trains(user, tmp_path):
    trained = train(user, "meddling.py:Meddling", *CONSTANT, cwd=write_meddling(tmp_path))
    assert trained.json["return_mean"] == 500 and "Traceback" not in trained.stderr and "DEBUG" not in trained.stderr
    assert set((tmp_path / "meddling.log").read_text().splitlines()) == {"DEBUG:root:a step"}


def test_an_error_says_where_and_restart_goes_on(user):
    flaky = "habits.py:Flaky", *CONSTANT, "--steps", 4096
    failed = train(user, *flaky, code=1)
    assert re.search(r"copy 0, at step 6 of the episode with seed \d+: TimeoutError", failed.json["error"])
    assert 'habits.py", line' in failed.stderr
    result = train(user, *flaky, "--set", "environment.on_error=restart").json
    assert user.mlflow.get_run(result["run_id"]).data.metrics["train/environment_errors"] == 8


def test_long_episodes_cost_few_steps_and_few_copies(user, tmp_path):
    options = "--agent", "random", "--steps", 5000, *kwargs(length=500)
    result = train(user, "habits.py:Counted", *options, HABITS_TALLY=str(tmp_path / "tally")).json
    tally = json.loads((tmp_path / "tally").read_text())
    scored = 20 + 10 + 2 * 5  # the episodes of the policy, of random actions, and of the two constant ones
    assert tally["copies"] <= 25 and tally["steps"] - scored * 500 <= 1.5 * result["steps"] + 300


def test_relative_imports_and_paths_work_from_any_folder(user, tmp_path):
    project = write_package(tmp_path / "project")
    (write_package(tmp_path) / "rates/today.csv").write_text("7")
    assert train(user, "project/works/sim/kiln.py:Kiln", *CONSTANT, cwd=tmp_path).json["return_mean"] == 10
    for folder in (project, tmp_path, user.project):
        result = user.run("evaluate", "Kiln", "--json", cwd=folder).json
        assert (result["return_mean"], result["changes"]) == (10, None)


def test_a_default_name_that_belongs_to_another_environment_is_refused(user, tmp_path):
    first, second = write_project(tmp_path / "first"), write_project(tmp_path / "second", tariff=2)
    train(user, "plant.py:make_env", *CONSTANT, cwd=first)
    for command in (["train"], ["tune"], ["schedule", "--interval", "1h"]):
        refusal = user.run(*command, "plant.py:make_env", cwd=second, code=2).stderr
        assert f"belongs to another environment, plant.py:make_env in {first}" in refusal and "--name" in refusal
    from_python = "from flows.services import prefect_server\nwith prefect_server():\n from flows.train import train\n"
    from_python += " print(train('plant.py:make_env', return_state=True).message)"
    assert "belongs to another environment" in user.python(from_python, cwd=second)
    assert train(user, "plant.py:make_env", *CONSTANT, "--name", "second", cwd=second).json["return_mean"] == 10
    assert train(user, "plant:make_env", *CONSTANT, cwd=first.rename(tmp_path / "moved")).json["model_uri"][-1] == "2"


def test_after_an_edit_evaluate_resume_and_compare_say_what_changed(user, tmp_path):
    project = write_project(tmp_path / "project", factor=10)
    first, second = train(user, "plant.py:Plant", *CONSTANT, "--seeds", 2, cwd=project).json["runs"]
    (project / "constants.py").write_text("# The same as before.\nFACTOR, RIGHT = 10, 1\n")
    assert user.run("evaluate", "Plant/1", "--json").json["changes"] is None
    write_project(project, factor=10, tariff=0.1)
    evaluated = user.run("evaluate", "Plant/1")
    assert "tariff.txt has changed" in evaluated.stderr and re.search(r"Score +5\b", evaluated.stdout)

    resumed = user.run("resume", second["run_id"], "--steps", 128, "--json")
    assert "tariff.txt has changed" in resumed.stderr
    assert (resumed.json["best_steps"], resumed.json["return_mean"]) == (128, 5)
    train(user, "plant.py:Plant", *CONSTANT, "--seed", 2, cwd=project)
    compared = user.run("compare", "Plant", "--json").json
    assert sorted(group["returns"] for group in compared["groups"]) == [[5], [5], [50]]
    new, old = compared["environments"]
    assert new["changes"].endswith("tariff.txt has changed.") and old["changes"] is None
    assert new["random_return"] < 10 and old["random_return"] > 50
    assert "tariff.txt has changed" in Path(compared["report"]).read_text()
    tags = [run.data.tags for run in runs_of(user, "Plant")]
    assert len({each["group"] for each in tags}) == 3 and len({each["fingerprint"] for each in tags}) == 2
    assert first["return_mean"] == 50


def test_after_an_edit_a_search_begins_anew(user, tmp_path):
    tuning = {"sampler": "grid", "space": {"agent.action_values": [0, 1]}, "seeds": 1, "finalists": 1, "final_seeds": 1}
    command = (
        "tune",
        "plant.py:Plant",
        "--name",
        "searched",
        *CONSTANT,
        "--set",
        f"tuning={json.dumps(tuning)}",
        "--json",
    )
    first = user.run(*command, "--parallel", 1, cwd=write_project(tmp_path, right=1)).json
    second = user.run(*command, "--parallel", 1, cwd=write_project(tmp_path, right=0))
    assert [each["params"]["agent.action_values"] for each in (first, second.json)] == [1, 0]
    assert second.json["search_id"] != first["search_id"] and "constants.py has changed" in second.stderr

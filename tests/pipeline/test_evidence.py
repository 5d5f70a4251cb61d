"""Test data, limits and baselines in the commands. The tutorial's test has a policy that learns to pass the gate."""

import hashlib
import shutil
from pathlib import Path

import data_fed
import pytest
from pipeline.harness import User, holding, logged_steps
from pipeline.operations import runs_of

from flows.experiment import load_experiment

BOILER = """
name: boiler
environment: {id: "data_fed.py:Boiler", kwargs: {file: old.txt}}
evaluation:
  validation: {kwargs: {file: recent.txt}}
  test: {kwargs: {file: new.txt, password: hunter2}}
metrics: {smoke: {reduce: sum, at_most: 1}}
baselines: {"<i>rule</i>": "data_fed.py:one_unit"}
agent: {type: constant, action_values: 2, rollout_steps: 8}
training: {steps: 64}
tracking: {video: false, system_metrics: false}
"""
EXAM = """
name: exam
environment: {id: "data_fed.py:Exam", kwargs: {file: practice.txt}}
baselines: {hint: "data_fed.py:follow_the_hint"}
agent: {rollout_steps: 32, learning_rate: 0.01, normalize_observations: false, network: {hidden: [32]}}
training: {steps: 4096}
evaluation: {episodes: 200, every: 4096}
tracking: {video: false, system_metrics: false}
"""
RULE = "<i>rule</i>"


@pytest.fixture(scope="module")
def user(tmp_path_factory):
    user = User.create(tmp_path_factory.mktemp("evidence"))
    shutil.copy(data_fed.__file__, user.project)
    data_fed.write_exams(user.project)
    (user.project / "boiler.yaml").write_text(BOILER)
    (user.project / "exam.yaml").write_text(EXAM)
    with holding(user):
        yield user


@pytest.fixture(autouse=True)
def prices(user):
    data_fed.write_prices(user.project)


def options(*assignments):
    return [part for each in assignments for part in ("--set", each)]


def train(user, name, action, *more, **keywords):
    chosen = options(f"agent.action_values={action}")
    return user.run("train", "boiler.yaml", "--name", name, *chosen, *more, "--json", **keywords).json


def test_memorising_the_training_data_gets_a_poor_test_score_and_no_crown(user):
    result = user.run("train", "exam.yaml", "--set", "evaluation.test.kwargs.file=final.txt", "--json").json
    assert (result["split"], result["champion_uri"], result["verdict"]) == ("test", None, "refused")
    assert result["return_mean"] < 0.7 and "does not clearly beat hint" in result["why"]
    seen = user.run("evaluate", "exam/1", "--set", "evaluation.test=null", "--json")
    assert seen.json["return_mean"] > 0.95 and seen.json["baselines"]["hint"]["difference_interval"][0] > 0
    assert seen.json["split"] == "train" and "The score is on the training data" in seen.stderr


def test_a_run_records_its_figures_its_data_and_its_code_without_secrets(user):
    result = train(user, "recorded", 2)
    assert (result["champion_uri"], result["limits_met"], result["agent"]) == ("models:/recorded/1", True, "constant")
    assert result["metrics"] == {"smoke": 0, "clock/time": 4}
    gains = {name: each["difference"] for name, each in result["baselines"].items()}
    assert gains == {RULE: pytest.approx(12), "random": pytest.approx(6, abs=4), "constant": pytest.approx(-12)}
    assert result["baselines"][RULE]["difference_interval"] == pytest.approx([12, 12]), "paired, so the noise cancels"
    again = user.run("evaluate", "recorded", "--json").json
    assert again["changes"] is None
    assert all(again[key] == result[key] for key in ("return_mean", "split", "metrics", "baselines", "limits_met"))

    run = user.mlflow.get_run(result["run_id"])
    assert all(run.data.metrics[f"{part}/info/clock/time"] == 4 for part in ("train", "evaluation", "score"))
    inputs = {each.dataset.name: (each.dataset.digest, each.tags[0].value) for each in run.inputs.dataset_inputs}
    assert inputs.keys() == {"old.txt", "recent.txt", "new.txt"} and inputs["new.txt"][1] == "test"
    assert hashlib.sha256(b"3 2").hexdigest().startswith(inputs["new.txt"][0])
    files = Path(user.mlflow.download_artifacts(result["run_id"], ""))
    assert 'API_KEY = "***"' in (files / "code/data_fed.py").read_text()
    assert "&lt;i&gt;rule" in (page := (files / "evidence/version-1.html").read_text()) and RULE not in page
    stored = [file for file in user.home.rglob("*") if file.is_file() and file.parent.name != "secrets"]
    assert not [file for file in stored if any(x in file.read_bytes() for x in (b"hunter2", b"written-in-the-code"))]


def test_limits_decide_promotions_the_monitor_and_comparisons(user):
    assert train(user, "boiler", 1)["champion_uri"] is None, "it only equals the rule"
    assert train(user, "boiler", 2, "--seeds", 3)["runs"][0]["champion_uri"]
    greedy = train(user, "boiler", 3, *options("metrics.smoke.at_most=null", f"baselines.{RULE}=null"))
    refused = user.run("promote", greedy["model_uri"], "--json").json
    assert refused["challenger_return"] > refused["champion_return"] and "breaks a limit: smoke is 4" in refused["why"]
    assert (refused["promoted"], refused["limits_met"], refused["metrics"]["smoke"]) == (False, False, 4)
    assert "agent.action_values from 2 to 3" in refused["changes"] and "Data: unchanged" in refused["changes"]

    compared = user.run("compare", "boiler", "--json").json
    groups = [(each["returns"][0] // 11, each["limits_met"]) for each in compared["groups"]]
    assert groups == [(2, True), (1, True), (3, False)] and len(set(compared["groups"][0]["returns"])) == 1

    assert user.run("promote", greedy["model_uri"], "--force", "--json").json["verdict"] == "forced"
    watched = user.run("monitor", "boiler", *options("metrics.smoke.at_most=1"), "--json").json
    assert watched["event_id"] and not watched["limits_met"]
    safer = user.run("promote", "boiler/2", "--json").json
    assert safer["promoted"] and safer["challenger_return"] < safer["champion_return"]


def test_a_champion_that_breaks_a_limit_on_todays_data_gives_way_to_one_that_earns_less(user):
    train(user, "aging", 2, *options(f"baselines.{RULE}=null"))
    assert not user.run("monitor", "aging", "--json").json["shifted"]
    (user.project / "new.txt").write_text("3 1")
    watched = user.run("monitor", "aging", "--json").json
    assert watched["shifted"] and watched["event_id"] and watched["metrics"]["smoke"] == 4
    result = user.run("retrain", "aging", "--from-scratch", *options("agent.action_values=1"), "--json").json
    assert result["promoted"] and result["challenger_return"] < result["champion_return"]
    assert "The champion breaks a limit" in result["why"] and "new.txt" in result["changes"].partition("Data:")[2]
    last = user.run("history", "aging", "--json").json["decisions"][-1]
    assert all(last[key] == result[key] for key in ("metrics", "baselines", "limits_met", "changes"))


def test_a_search_keeps_the_limits_changes_arguments_for_training_only_and_needs_no_test_data(user):
    (user.project / "new.txt").unlink()
    space = "{agent.action_values: [1, 2, 3], environment.kwargs.bonus: [100]}"
    tuning = f"tuning={{sampler: grid, space: {space}, seeds: 1, finalists: 1, final_seeds: 2}}"
    command = "tune", "boiler.yaml", "--name", "tuned", "--parallel", 1, "--json"
    result = user.run(*command, *options(tuning)).json
    assert result["params"]["agent.action_values"] == 2 and result["return_mean"] == pytest.approx(16, abs=0.5)
    assert [each["state"] for each in result["trials"]] == ["complete", "complete", "infeasible"]
    written = load_experiment(result["path"])
    assert ["bonus" in each.kwargs for each in written.environments.values()] == [True, False, False]
    assert list(written.baselines) == [RULE]

    aim = "tuning.metric=smoke", "tuning.direction=maximize", "metrics.smoke.at_most=5"
    result = user.run(*command, *options(tuning, *aim), "--out", "smoky.yaml").json
    assert (result["params"]["agent.action_values"], result["return_mean"]) == (3, 4)


def test_a_run_that_stops_early_finishes_normally_and_can_be_resumed(user):
    first = train(user, "patient", 2, "--steps", 6400, *options("training.patience=2", "evaluation.every=64"))
    assert (first["steps"], first["stopped_early"], first["champion_uri"]) == (192, True, "models:/patient/1")
    assert user.mlflow.get_run(first["run_id"]).info.status == "FINISHED"
    second = user.run("resume", first["run_id"], "--json").json
    assert (second["steps"], second["model_uri"]) == (320, "models:/patient/2")
    assert logged_steps(user.mlflow, first["run_id"], "evaluation/return") == [64, 128, 192, 256, 320]


@pytest.mark.parametrize(
    ("assignment", "message"),
    [
        ("baselines.bad=data_fed.py:too_much", "baselines.bad cannot play: The controller gave 4"),
        ("baselines.bad=nobody/1", "baselines.bad is no file.py:function"),
        ("metrics.smog=sum", "never held a number of this name"),
    ],
)
def test_bad_input_creates_no_run(user, assignment, message):
    assert message in train(user, "bad", 2, *options(assignment), code=2)["error"]
    assert not runs_of(user, "bad")


def test_auto_says_what_it_chose_and_runs_searches_and_warm_starts_have_the_real_type(user):
    common = "data_fed.py:Boiler", "--name", "auto", "--steps", 128, "--json"
    first = user.run("train", *common)
    assert "The agent is dqn, as it needs the fewest steps" in first.stderr
    assert first.json["agent"] == user.mlflow.get_run(first.json["run_id"]).data.params["agent.type"] == "dqn"
    warm = user.run("train", *common, "--seeds", 1, *options("warm_start=auto/1", "evaluation.episodes=2")).json
    assert warm["runs"][0]["agent"] == "dqn"
    tuning = "tuning={trials: 1, seeds: 1, finalists: 1, final_seeds: 2}"
    found = user.run("tune", *common, "--parallel", 1, *options(tuning)).json
    assert load_experiment(found["path"]).agent.dueling

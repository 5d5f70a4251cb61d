"""The commands of docs/logs.md, and what follows them, on a log alone."""

import hashlib
import re
from pathlib import Path

import mlflow.pyfunc
import pandas as pd
import pytest
from pipeline.harness import User, holding

import rlcore
from examples import tank

ROOT = Path(__file__).parents[2]
PLANT = re.search(r"<<END\n(.*?)END", (ROOT / "docs" / "logs.md").read_text(), re.DOTALL)[1]
QUICK = "--set", "agent.network.hidden=[32, 32]", "--steps", "2k", "--json"


@pytest.fixture(scope="module")
def user(tmp_path_factory):
    user = User.create(tmp_path_factory.mktemp("logs"))
    (user.project / "plant.yaml").write_text(PLANT)
    tank.log().to_csv(user.project / "log.csv", index=False, sep=";", decimal=",")
    with holding(user):
        yield user


def artifact(user, run_id, path):
    return Path(user.mlflow.download_artifacts(run_id, path, str(user.project))).read_text()


def test_a_csv_file_becomes_a_champion_by_a_person_and_a_guess_only_by_force(user):
    checked = user.run("check", "plant.yaml", "--json").json["dataset"]
    assert (checked["steps"], checked["episodes"], checked["held_out_episodes"]) == (19_600, 400, 80)
    assert checked["variety"] > 0.5 and checked["actions"]["pump"]["max"] == 2

    first = user.run("train", "plant.yaml", *QUICK)
    result, estimate = first.json, first.json["estimate"]
    assert "Left out 400 of the log's 20,000 rows" in first.stderr
    assert (result["agent"], result["return_mean"], result["champion_uri"]) == ("iql", None, None)
    assert estimate["reliable"] and estimate["return_interval"][0] > estimate["logged_return"]
    run = user.mlflow.get_run(result["run_id"])
    assert run.data.metrics["estimate/return"] == estimate["return_mean"] and "score/return" not in run.data.metrics
    digest = hashlib.sha256((user.project / "log.csv").read_bytes()).hexdigest()[:16]
    assert [each.dataset.digest for each in run.inputs.dataset_inputs] == [digest]

    promoted = user.run("promote", "plant/1", "--json").json
    assert (promoted["verdict"], promoted["estimate"]) == ("promoted", estimate)
    page = artifact(user, result["run_id"], "evidence/version-1.html")
    assert "This version became champion" in page and "This estimate is reliable" in page and digest in page
    model = mlflow.pyfunc.load_model(user.mlflow.get_model_version_download_uri("plant", "1"))
    pump = model.predict(pd.DataFrame({"price": [0.1, 1.9], "demand": 1.0, "level": 5.2}))["pump"]
    assert pump[0] > pump[1] + 0.3
    user.run("export", "plant", "--out", "policy")
    truth = rlcore.evaluate(rlcore.Policy.load(user.project / "policy"), tank.Tank, 300, count=100).mean
    assert estimate["return_interval"][0] < truth < estimate["return_interval"][1]

    tank.log(450).to_csv(user.project / "log.csv", index=False)
    retrained = user.run("retrain", "plant", "--steps", 100, "--json").json
    assert (retrained["verdict"], retrained["estimate"]["episodes"]) == ("refused", 90)
    assert "a person must decide" in retrained["why"] and "log.csv has changed" in retrained["changes"]
    assert user.run("evaluate", "plant/2", "--json").json["estimate"] == retrained["estimate"]

    guess = user.run("train", "plant.yaml", "--seeds", 1, "--set", "dataset.held_out=0.02", *QUICK).json["runs"][0]
    assert (
        not guess["estimate"]["reliable"] and "estimate/return" not in user.mlflow.get_run(guess["run_id"]).data.metrics
    )
    refused = user.run("promote", "plant/3", "--json").json
    assert refused["verdict"] == "refused" and "not reliable" in refused["why"]
    assert user.run("promote", "plant/3", "--force", "--json").json["champion_version"] == 3
    assert user.run("rollback", "plant", "--json").json["champion_version"] == 1
    assert "estimates from log.csv" in user.run("compare", "plant").stdout


def test_with_an_environment_the_usual_gate_decides_and_training_can_go_on_there(user):
    simulator = f"{ROOT / 'examples' / 'tank.py'}:"
    given = "--set", f"environment={simulator}Tank", "--set", f"baselines.operator={simulator}operator"
    result = user.run("train", "plant.yaml", "--name", "both", *given, *QUICK).json
    assert result["verdict"] == "first" and result["return_mean"] > result["estimate"]["logged_return"]
    assert result["baselines"]["operator"]["difference_interval"][0] > 0
    page = artifact(user, result["run_id"], "evidence/version-1.html")
    assert "Worst episodes" in page and "Estimate from the log" in page
    online = user.run("train", f"{simulator}Tank", "--name", "online", "--set", "warm_start=both", *QUICK).json
    assert online["agent"] == "iql" and online["return_mean"] > result["return_mean"] - 2

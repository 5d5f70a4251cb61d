"""What `rlcore train` prints, and what it leaves in MLflow and Prefect."""

import math
import re
import subprocess
from pathlib import Path

import numpy as np
from mlflow.artifacts import download_artifacts
from PIL import Image
from pipeline.harness import eventually, free_port, logged_steps, request, serving, settings

import rlcore
from flows.experiment import load_experiment
from flows.services.access import basic


def test_eight_runs_that_start_at_once_on_a_new_home_are_separate_and_complete(first_runs):
    """One of them has an environment that breaks."""
    user = first_runs.user
    assert first_runs.left.run_counts == [(8,), (8,)]
    first = "select {} from {} order by start_time limit 8"
    assert sorted(user.query("mlflow.db", first.format("status", "runs"))) == [("FAILED",), *[("FINISHED",)] * 7]
    assert sorted(user.query("prefect.db", first.format("state_type", "flow_run"))) == [
        *[("COMPLETED",)] * 7,
        ("FAILED",),
    ]
    for database in ("mlflow.db", "prefect.db"):
        assert user.query(database, "pragma integrity_check") == [("ok",)]


def test_the_last_command_leaves_no_process_and_nothing_in_the_project(first_runs):
    assert first_runs.left.processes == []
    left = {path.name for path in first_runs.user.project.iterdir()}
    assert left - {"__pycache__"} == {".git", "flows", "shop.py"}


def test_no_process_of_a_run_looks_for_another_machine(first_runs):
    assert first_runs.left.hosts - {"localhost", "::1"} == {"127.0.0.1"}


def test_prefect_has_every_task_run_in_order(first_runs):
    user = first_runs.user
    flow_run = user.mlflow.get_run(first_runs.cart.json["run_id"]).data.tags["prefect.flow_run_id"]
    assert user.query("prefect.db", "select name from flow_run where id = ?", flow_run) == [("train cart pole",)]
    tasks = user.query(
        "prefect.db",
        "select name, state_type from task_run where flow_run_id = ? order by start_time",
        flow_run,
    )
    rounds = [f"{task} {steps}" for steps in (512, 1024) for task in ("train to", "evaluate at", "checkpoint at")]
    names = ["set up environment", *rounds, "score", "play baselines", "register", "find champion", "log pictures"]
    assert tasks == [(name, "COMPLETED") for name in names]


def test_json_output_is_one_object_although_the_environment_prints(first_runs):
    result = first_runs.shop.json
    assert (result["steps"], result["driver"]) == (256, "host")
    assert re.fullmatch(r"cpu|gpu:\d", result["device"])
    assert result["return_interval"][0] <= result["return_mean"] <= result["return_interval"][1]
    assert result["train_seconds"] > 0
    assert "opening the shop" in first_runs.shop.stderr
    assert "a C library says so too" in first_runs.shop.stderr


def test_a_person_sees_progress_the_score_and_the_model_and_no_library_noise(first_runs):
    start, why, *rounds = first_runs.rival.stderr.splitlines()
    assert why.startswith("The agent is ppo, as it has a preset")
    assert re.fullmatch(r"Training cart pole with ppo for 1,024 steps on \S+ \(compiled driver\), run \w+", start)
    assert len(rounds) == 2
    for line in rounds:
        assert re.fullmatch(r" *[\d,]+/1,024  [\d,]+ steps/s  return \S+  evaluation \S+", line)
    assert re.search(r"Score +\S+ \(95% interval \S+ to \S+, 20 episodes\)", first_runs.rival.stdout)
    assert re.search(r"Model +models:/cart pole/[12] \(the champion", first_runs.rival.stdout)


def test_the_printed_command_serves_the_run_and_its_files(first_runs):
    result, port = first_runs.cart.json, free_port()
    command = result["ui_command"].replace("--port 5000", f"--port {port}")
    assert f"/runs/{result['run_id']}" in result["run_url"]
    url, user = f"http://127.0.0.1:{port}", first_runs.user
    with serving(["sh", "-c", command], f"{url}/health", cwd=user.project, env=user.environ()):
        file = f"{url}/get-artifact?run_id={result['run_id']}&path=experiment.yaml"
        assert request(file)[0] == 401
        status, text = request(file, headers=basic((user.home / "prefect/password").read_text().strip()))
    assert status == 200
    assert "CartPole-v1" in text
    assert eventually(lambda: not user.processes())


def test_mlflow_has_the_effective_settings_and_the_origin(first_runs):
    user = first_runs.user
    data = user.mlflow.get_run(first_runs.cart.json["run_id"]).data
    wanted = {"environment.id": "CartPole-v1", "agent.epochs": "2", "training.seed": "0"}
    assert data.params.items() >= (wanted | {"training.driver": "compiled"}).items()
    assert "training.steps" not in data.params
    assert data.tags["training.steps"] == "1024"  # 1000 was asked for, and a rollout is 128.
    assert data.tags["device"] == first_runs.cart.json["device"]
    assert (data.tags["version.rlcore"], data.tags["version.numpy"]) == (rlcore.__version__, np.__version__)
    commit = subprocess.check_output(["git", "rev-parse", "HEAD"], cwd=user.project, text=True).strip()
    assert data.tags["mlflow.source.git.commit"] == commit


def test_mlflow_has_metrics_against_environment_steps(first_runs):
    client, result = first_runs.user.mlflow, first_runs.cart.json
    assert logged_steps(client, result["run_id"], "evaluation/return") == [512, 1024]
    assert logged_steps(client, result["run_id"], "loss/policy") == list(range(128, 1025, 128))
    metrics = client.get_run(result["run_id"]).data.metrics
    assert metrics["score/return"] == result["return_mean"]
    for key in ("train/return", "train/steps_per_second", "norm/weights", "system/process_memory_megabytes"):
        assert 0 < metrics[key] < math.inf


def test_mlflow_has_the_experiment_the_pictures_and_one_checkpoint(first_runs, tmp_path):
    folder = Path(first_runs.user.mlflow.download_artifacts(first_runs.cart.json["run_id"], "", str(tmp_path)))
    assert load_experiment(str(folder / "experiment.yaml")).agent.epochs == 2
    with Image.open(folder / "learning_curve.png") as curve, Image.open(folder / "video.gif") as video:
        assert curve.width > 500
        assert video.n_frames > 1
    assert sorted(file.suffix for file in (folder / "checkpoint").iterdir()) == [".json", ".npz"]


def test_video_and_system_metrics_can_be_turned_off(first_runs):
    client, run_id = first_runs.user.mlflow, re.search(r"run (\w{32})", first_runs.rival.stderr)[1]
    assert {file.path for file in client.list_artifacts(run_id)} == {
        "checkpoint",
        "episodes",
        "evidence",
        "experiment.yaml",
        "fingerprint.json",
        "learning_curve.png",
    }
    assert not [key for key in client.get_run(run_id).data.metrics if key.startswith("system/")]


def test_a_renderer_that_crashes_costs_only_the_video(first_runs):
    assert first_runs.crashing.json["model_uri"] == "models:/Crashing/1"
    assert "note: There is no video" in first_runs.crashing.stderr


def test_the_first_of_two_simultaneous_versions_is_champion(first_runs):
    client = first_runs.user.mlflow
    assert sorted(int(v.version) for v in client.search_model_versions("name = 'cart pole'")) == [1, 2]
    assert int(client.get_model_version_by_alias("cart pole", "champion").version) == 1


def test_an_odd_name_stays_as_typed_in_the_experiment_and_registers(first_runs):
    client, result = first_runs.user.mlflow, first_runs.shop.json
    experiment = client.get_experiment(client.get_run(result["run_id"]).info.experiment_id)
    assert experiment.name == first_runs.odd_name
    assert re.fullmatch(r"models:/Q3-prod-50-test-é-b-\w{6}/1", result["model_uri"])


def test_secrets_stay_out_of_parameters_output_and_logs_even_where_an_error_tells_them(first_runs):
    user = first_runs.user
    params = user.mlflow.get_run(first_runs.shop.json["run_id"]).data.params
    assert params["environment.kwargs.api_key"] == "***"
    assert params["environment.kwargs.database"] == "postgresql://shop:***@db.invalid/stock"
    assert "hunter2" not in "".join(each.stdout + each.stderr for each in (first_runs.shop, first_runs.broken))
    assert "*** does not open it" in first_runs.broken.json["error"]
    assert not [
        file for file in [*user.home.glob("*.db*"), *user.home.rglob("*.log")] if b"hunter2" in file.read_bytes()
    ]


def test_a_warm_start_goes_on_from_the_version_and_logs_what_really_ran(first_runs, tmp_path):
    user = first_runs.user
    changes = settings(warm_start="cart pole", agent__learning_rate=0, tracking__video=False, evaluation__every=384)
    result = user.run("train", "CartPole-v1", "--name", "warm", "--steps", 300, "--seed", 7, *changes, "--json").json

    data = user.mlflow.get_run(result["run_id"]).data
    assert data.params["warm_start"] == "models:/cart pole/1"
    assert float(data.params["agent.learning_rate"]) == 0
    assert data.tags["training.steps"] == "384"
    assert logged_steps(user.mlflow, result["run_id"], "loss/policy") == [128, 256, 384]

    def weights(name):
        version = user.mlflow.get_model_version(name, "1")
        folder = user.mlflow.get_logged_model(version.source.removeprefix("models:/")).artifact_location
        model = Path(download_artifacts(folder, dst_path=str(tmp_path / name)))
        params = rlcore.Policy.load(next(model.rglob("policy.json")).parent).params
        return {key: value for key, value in params.items() if value.ndim == 2}

    before, after = weights("cart pole"), weights("warm")
    assert before
    np.testing.assert_equal(after, before)


def test_a_warm_start_that_does_not_fit_leaves_no_run(first_runs):
    user = first_runs.user
    before = user.run_counts()
    refusal = user.run("train", "Pendulum-v1", "--set", "warm_start=cart pole", code=2)
    assert refusal.stderr.startswith("error: cannot start from models:/cart pole/1")
    assert user.run_counts() == before


def test_an_environment_that_raises_fails_the_run_and_shows_where(first_runs):
    user, failed = first_runs.user, first_runs.broken
    assert "the till is broken" in failed.json["error"]
    assert "shop.py" in failed.stderr
    run = user.mlflow.get_run(failed.json["run_id"])
    assert (run.info.status, run.data.tags["checkpoint_steps"]) == ("FAILED", "128")
    assert "the till is broken" in run.data.tags["error"]
    flow_run = run.data.tags["prefect.flow_run_id"]
    assert user.query("prefect.db", "select state_type from flow_run where id = ?", flow_run) == [("FAILED",)]
    assert not user.mlflow.search_model_versions("name = 'broken'")

"""Commands that need no run, and input that is refused before there is one."""

import pytest
from pipeline.harness import REAL, free_port

from flows.experiment import load_experiment

HEAVY = ("tensorflow", "prefect", "mlflow")


def imported(command):
    lines = (line for line in command.stderr.splitlines() if line.startswith("import time:"))
    return {line.rpartition("|")[2].strip() for line in lines}


def test_help_lists_the_commands_without_heavy_imports(newcomer):
    shown = newcomer.run("--help", PYTHONPROFILEIMPORTTIME="1", **REAL)
    for command in ("train", "resume", "evaluate", "check", "init", "export"):
        assert f" {command} " in shown.stdout
    assert "typer" in imported(shown)
    assert imported(shown).isdisjoint(HEAVY)


def test_a_bad_file_is_refused_without_heavy_imports(newcomer):
    (newcomer.project / "bad.yaml").write_text("environment: CartPole-v1\nagent: {discont: 0.9}\n")
    refusal = newcomer.run("train", "bad.yaml", "--json", code=2, PYTHONPROFILEIMPORTTIME="1", **REAL)
    assert all(part in refusal.json["error"] for part in ("bad.yaml", "discont", "discount"))
    assert "pydantic" in imported(refusal)
    assert imported(refusal).isdisjoint(HEAVY)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["train"], "TARGET"),
        (["train", "CartPole-v1", "--step", "5"], "--step"),
        (["trian"], "trian"),
        (["train", "CartPol-v1"], "CartPol"),
        (["train", "missing.yaml"], "missing.yaml"),
        (["train", "CartPole-v1", "--steps", "many"], "--steps"),
        (["train", "CartPole-v1", "--set", "discount"], "KEY=VALUE"),
        (["train", "CartPole-v1", "--set", "environment.kwargs.api_key=hunter2"], "api_key"),
        (["resume", "0" * 32, "--steps", "-1"], "--steps"),
        (["export", "model", "--format", "pickle", "--out", "folder"], "pickle"),
        (["check", "shop.py:Missing"], "Missing"),
    ],
)
def test_bad_input_gets_one_message_and_creates_nothing(newcomer, arguments, message):
    refusal = newcomer.run(*arguments, "--json", code=2)
    assert message in refusal.json["error"]
    assert refusal.stderr == f"error: {refusal.json['error']}\n"
    assert "hunter2" not in refusal.stderr
    assert not newcomer.home.exists()


def test_a_missing_gpu_is_refused_before_any_run_and_leaves_no_server(newcomer):
    refusal = newcomer.run("train", "CartPole-v1", "--set", "training.device=gpu:63", code=2)
    assert "gpu:63" in refusal.stderr
    assert len(refusal.stderr.splitlines()) == 1
    assert not (newcomer.home / "mlflow.db").exists()
    assert newcomer.processes() == []


def test_an_mlflow_server_that_is_down_is_named_without_its_password(newcomer):
    uri = f"http://me:hunter2@127.0.0.1:{free_port()}"
    refusal = newcomer.run("evaluate", "model", code=2, MLFLOW_TRACKING_URI=uri)
    assert (
        refusal.stderr == f"error: cannot use MLFLOW_TRACKING_URI={uri.replace('hunter2', '***')}: it does not answer\n"
    )


def test_a_home_that_cannot_be_written_is_bad_input(newcomer):
    newcomer.home.write_text("a file")
    assert "RLCORE_HOME" in newcomer.run("train", "CartPole-v1", code=2).stderr
    assert newcomer.home.read_text() == "a file"


def test_a_home_that_a_database_url_would_misread_is_bad_input(newcomer, tmp_path):
    assert "RLCORE_HOME" in newcomer.run("train", "CartPole-v1", code=2, RLCORE_HOME=str(tmp_path / "why?")).stderr
    assert list(tmp_path.iterdir()) == [newcomer.project]


def test_init_writes_a_file_that_loads_and_never_replaces_one(newcomer):
    file = newcomer.project / "runs" / "swing.yaml"
    assert newcomer.run("init", "runs/swing.yaml", "--env", "Pendulum-v1", "--json").json == {"path": str(file)}
    assert load_experiment(str(file)).environment.id == "Pendulum-v1"
    before = file.read_bytes()
    assert "exists already" in newcomer.run("init", file, "--env", "CartPole-v1", code=2).stderr
    assert file.read_bytes() == before


def test_check_reports_spaces_masks_and_the_returns_to_beat(newcomer):
    report = newcomer.run("check", "shop.py:Shop", "--json").json
    assert (list(report["states"]), list(report["masks"])) == (["stock/level"], ["action"])
    assert report["seeding_works"]
    assert 0 < report["random_return"] < 16
    shown = newcomer.run("check", "CartPole-v1").stdout
    assert all(part in shown for part in ("steps a second", "compiled", "with random actions"))
    assert not newcomer.home.exists()

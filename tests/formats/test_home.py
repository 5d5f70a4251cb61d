"""A release's home folder works with later commands, and with a later MLflow."""

import sqlite3
import tarfile
from contextlib import closing
from pathlib import Path

import alembic.command
import pytest
from alembic.script import ScriptDirectory
from formats.write import HOME
from mlflow.store.db.utils import _get_alembic_config
from pipeline.harness import User, eventually, logged_steps, request
from pipeline.operations import services


@pytest.fixture
def user(release, tmp_path):
    """The home is no longer where it was written."""
    user = User(tmp_path / "home", tmp_path, {})
    with tarfile.open(release.folder / "home.tar.xz") as archive:
        archive.extraction_filter = getattr(tarfile, "data_filter", None)
        archive.extractall(user.home)
    with closing(sqlite3.connect(user.home / "mlflow.db")) as database:
        database.executescript((user.home / "mlflow.sql").read_text().replace(HOME, str(tmp_path / "gone")))
    return user


def champions(command):
    return [decision["champion_version"] for decision in command.json["decisions"]]


def test_its_models_decisions_and_runs_are_all_there(release, user):
    first, second = release.expected["runs"]
    assert champions(user.run("history", "CartPole-v1", "--json")) == [1, 2]
    assert user.run("evaluate", "CartPole-v1", "--json").json["return_mean"] == second["return_mean"]
    (group,) = user.run("compare", "CartPole-v1", "--json").json["groups"]
    assert group["returns"] == [first["return_mean"], second["return_mean"]]
    same = "--steps=256", "--set=agent.network.hidden=[4]", "--set=tracking.video=false"
    assert user.run("train", "CartPole-v1", "--seed", 7, *same, "--json").json["model_uri"] == "models:/CartPole-v1/3"
    (joined,) = user.run("compare", "CartPole-v1", "--json").json["groups"]
    assert (joined["name"], joined["seeds"]) == (group["name"], 3), "a run with a fingerprint joins those without"
    assert user.run("rollback", "CartPole-v1", "--json").json["champion_version"] == 1
    resumed = user.run("resume", first["run_id"], "--steps", 512, "--json")
    assert "Resuming at step 256" in resumed.stderr and resumed.json["model_uri"] == "models:/CartPole-v1/4"
    assert logged_steps(user.mlflow, first["run_id"], "loss/policy") == [256, 512]


@pytest.mark.parametrize("has_moved", [False, True])
def test_schedules_with_a_secret_and_a_history_with_a_killed_promotion_work(has_moved, tmp_path):
    """`scheduled-home.tar.xz` is from the same release as `v1`. Its champions were 2, 1 and 3, and then came a kill.

    Its environment has a mask, and insists on a password.
    """
    with tarfile.open(Path(__file__).with_name("scheduled-home.tar.xz")) as archive:
        archive.extraction_filter = getattr(tarfile, "data_filter", None)
        archive.extractall(tmp_path)
    user, written_in = User(tmp_path / "home", tmp_path / "project", {}), "/tmp/rlcore-v1"
    for name in ("mlflow", "prefect"):
        script = (user.home / f"{name}.sql").read_text().replace(f"{written_in}/project", str(user.project))
        with closing(sqlite3.connect(user.home / f"{name}.db")) as database:
            database.executescript(script if has_moved else script.replace(f"{written_in}/home", str(user.home)))
    for file in user.home.rglob("experiment.yaml"):
        file.write_text(file.read_text().replace(f"{written_in}/project", str(user.project)))

    history = user.run("history", "gate", "--json")
    assert champions(history) == [1, 2, 1, 3, 3] and history.json["decisions"][-1]["verdict"] == "not carried out"
    if not has_moved:
        user.run("promote", "gate/4", "--force")
        assert user.run("rollback", "gate", "--json").json["champion_version"] == 3
    assert user.run("rollback", "gate", "--json").json["champion_version"] == 1
    if not has_moved:
        return
    with services(user):
        (schedule,) = user.run("schedule", "--list", "--json").json["schedules"]
        assert (schedule["id"], user.prefect.call("/block_documents/filter", {})) == ("train/gate", [])
        flow_run = user.prefect.call(f"/deployments/{schedule['deployment_id']}/create_flow_run", {})
        assert "${secret:" in flow_run["parameters"]["experiment"]["environment"]["kwargs"]["password"]
        assert eventually(lambda: {"Registered", "Failed"} & {user.prefect.state(flow_run)}) == {"Registered"}
        assert user.mlflow.get_model_version("gate", "5").status == "READY"
    server = user.start("serve", "gate", "--port", 0, "--json")
    try:
        server.wait_for(lambda: server.stdout.endswith("\n"))
        status, text = request(server.json["url"], {"inputs": {"level": [[0.5]]}})
        assert status == 400 and "'action_mask' is missing" in text
        assert "[2]" in request(server.json["url"], {"inputs": {"level": [[0.5]], "action_mask": [[0, 0, 1]]}})[1]
    finally:
        server.process.kill()


def test_a_database_of_an_older_mlflow_is_upgraded_and_kept(user):
    """It lacks a table, which MLflow by itself would add in place."""
    config = _get_alembic_config(user.store_uri)
    revisions = ScriptDirectory.from_config(config).walk_revisions()
    newest = next(each for each in revisions if "create_table" in Path(each.path).read_text())
    alembic.command.downgrade(config, newest.down_revision)
    older = user.query("mlflow.db", "select * from alembic_version")
    history = user.run("history", "CartPole-v1", "--json")
    assert champions(history) == [1, 2] and "was upgraded" in history.stderr
    (kept,) = user.home.glob("mlflow.db.before-*")
    assert user.query(kept.name, "select * from alembic_version") == older


def test_a_database_of_a_newer_mlflow_is_refused_and_left_as_it_is(user):
    with closing(sqlite3.connect(user.home / "mlflow.db")) as database, database:
        database.execute("update alembic_version set version_num = 'from the future'")
    before = (user.home / "mlflow.db").read_bytes()
    assert "If a newer MLflow wrote it" in user.run("history", "CartPole-v1", code=2).stderr
    assert (user.home / "mlflow.db").read_bytes() == before

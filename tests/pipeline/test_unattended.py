"""Secrets, damaged and stopped runs, shared stores, and a team's servers that want credentials or go away."""

import json
import os
import re
import shutil
import signal
import stat
import subprocess
from dataclasses import replace

import pytest
from pipeline.harness import PROGRAMS, REAL, User, eventually, free_port, holding, mlflow_server
from pipeline.operations import market_user, runs_of
from pipeline.proxy import proxy

QUICK = "market.py:Market", "--agent", "constant", "--steps", 64, "--set", "agent.rollout_steps=8"
SECRET = "--set", "environment.kwargs.password=open sesame"


@pytest.fixture(scope="module")
def user(tmp_path_factory):
    user = market_user(tmp_path_factory.mktemp("unattended"))
    for path in (user.home, *user.home.iterdir()):
        path.chmod(0o755 if path.is_dir() else 0o644)
    with holding(user) as user.server:
        yield user


@pytest.fixture
def slow(user):
    (flag := user.project / "slow").touch()
    yield flag
    flag.unlink(missing_ok=True)


def train(user, name, *options, **more):
    return user.run("train", *QUICK, "--name", name, *options, "--json", **more)


def test_a_secret_is_in_one_private_file_whatever_was_run_and_elsewhere_it_is_asked_for(user, tmp_path):
    (user.project / "tmp").mkdir()
    user = replace(user, env={"TMPDIR": str(user.project / "tmp")})
    run_id = train(user, "secret", *SECRET).json["run_id"]
    user.run("resume", run_id, "--steps", 128)
    user.run("retrain", "secret", *SECRET)
    tuning = {"sampler": "grid", "space": {"agent.action_values": [1]}, "seeds": 1, "finalists": 1, "final_seeds": 1}
    user.run("tune", *QUICK, "--name", "secret", *SECRET, "--parallel", 1, "--set", f"tuning={json.dumps(tuning)}")
    user.run("schedule", *QUICK, "--name", "secret", *SECRET, "--cron", "0 2 29 2 *")
    user.run("schedule", "secret", "--flow", "retrain", *SECRET, "--cron", "0 2 29 2 *")
    user.run("export", "secret", "--out", "exported")
    called = "from flows.services import prefect_server\nwith prefect_server():\n from flows.monitor import monitor\n"
    user.python(f"{called} monitor('secret', [{SECRET[1]!r}])")

    files = [file for folder in (user.home, user.project) for file in folder.rglob("*") if file.is_file()]
    (kept,) = [file for file in files if "market." not in file.name and b"sesame" in file.read_bytes()]
    assert kept.parent == user.home / "secrets" and (user.project / "secret-tuned.yaml") in files
    private = user.home, kept, user.home / "mlflow.db", user.home / "prefect.db"
    assert [stat.S_IMODE(path.stat().st_mode) for path in private] == [0o700, 0o600, 0o600, 0o600]

    other = replace(user, home=tmp_path, env={"MLFLOW_TRACKING_URI": user.store_uri})
    assert "RLCORE_SECRET_PASSWORD" in other.run("evaluate", "secret", code=2).stderr
    assert other.run("evaluate", "secret", "--json", RLCORE_SECRET_PASSWORD="open sesame").json["episodes"] == 20


def test_a_damaged_checkpoint_is_replaced_by_the_stores_and_two_damaged_ones_are_named(user):
    run_id = train(user, "damaged").json["run_id"]
    folders = user.home / "checkpoints" / run_id / "latest", user.home / "artifacts" / run_id / "artifacts/checkpoint"
    os.truncate(next(folders[0].glob("*.npz")), 100)
    resumed = user.run("resume", run_id, "--steps", 128).stderr
    assert "goes on from the copy in MLflow's store" in resumed and "Resuming at step 64" in resumed
    for folder in folders:
        os.truncate(folder / "checkpoint.json", 100)
    assert "latest/checkpoint.json is cut off" in user.run("resume", run_id, "--steps", 256, code=2).stderr


def test_each_runs_own_setting_rules_its_checkpoint_and_a_stopped_run_keeps_it(user):
    keeps = ["--set", "tracking.keep_checkpoints=null"], ["--set", "tracking.keep_checkpoints=1"]
    unlimited = [run["run_id"] for run in train(user, "kept", *keeps[0], "--seeds", 2, "--parallel", 1).json["runs"]]
    stopped, limited = (
        run["run_id"] for run in train(user, "kept", *keeps[1], "--seeds", 2, "--parallel", 1).json["runs"]
    )
    user.mlflow.set_terminated(stopped, "KILLED")
    runs = *unlimited, stopped, limited, train(user, "kept").json["run_id"]
    assert [(user.home / "checkpoints" / run).exists() for run in runs] == [True, True, True, False, True]


def test_sigterm_to_the_whole_process_group_saves_a_checkpoint(user, slow):
    command = [PROGRAMS / "rlcore", "train", *map(str, QUICK), "--name=group", "--steps=12800"]
    command += ["--set=environment.workers=2", "--set=evaluation.every=12800"]
    options = {"cwd": user.project, "env": user.environ(**REAL), "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, start_new_session=True, **options) as process:
        try:
            assert any("Training group" in line for line in process.stderr)
            eventually(lambda: runs_of(user, "group")[0].data.metrics)
            os.killpg(process.pid, signal.SIGTERM)
            printed = process.stderr.read()
        finally:
            process.kill()
    (run,) = runs_of(user, "group")
    assert (run.info.status, "error" in run.data.tags) == ("KILLED", False), printed
    assert int(run.data.tags["checkpoint_steps"]) > 0


def test_two_users_of_one_database_write_only_to_the_place_that_they_name(user, tmp_path):
    first = train(user, "shared").json
    other = User(tmp_path / "home", user.project, {"MLFLOW_TRACKING_URI": user.store_uri})
    other.env |= {"PREFECT_API_URL": user.server.url, "PREFECT_API_AUTH_STRING": user.server.credentials}
    other.env |= {"PREFECT_HOME": str(tmp_path / "prefect")}
    before = set((user.home / "artifacts").rglob("*"))
    assert "RLCORE_ARTIFACT_ROOT" in train(other, "shared", code=2).json["error"]
    assert "in another home" in other.run("resume", first["run_id"], "--steps", 128, code=2).stderr
    assert other.run("compare", "shared", "--json").json["report_url"] is None
    (tmp_path / "team").mkdir()
    (tmp_path / "team").chmod(0o2775)
    second = train(other, "shared", RLCORE_ARTIFACT_ROOT=str(tmp_path / "team")).json
    assert set((user.home / "artifacts").rglob("*")) == before
    assert {stat.S_IMODE((tmp_path / "team" / name).stat().st_mode) for name in ("rlcore", "rlcore/models")} == {0o2775}
    assert (tmp_path / "team/rlcore" / second["run_id"] / "artifacts/experiment.yaml").is_file()
    assert user.run("evaluate", "shared/2", "--json").json["return_mean"] == second["return_mean"]


def test_a_retraining_outlasts_its_lock_on_a_teams_server_and_is_judged_when_that_is_back(user, slow, tmp_path):
    slow.unlink()
    train(user, "outage", "--set", "agent.action_values=1")
    slow.touch()
    with proxy(user.server.url) as gate:
        team = {"PREFECT_API_AUTH_STRING": user.server.credentials, "PREFECT_HOME": str(tmp_path)}
        better = "--from-scratch", "--steps=256", "--set=agent.action_values=0"
        command = user.start("retrain", "outage", *better, PREFECT_API_URL=gate.url, **team)
        try:
            command.wait_for(lambda: "Training outage" in command.stderr)
            gate.is_away = True
            command.wait_for(lambda: "Prefect's server does not answer" in command.stderr)
            assert runs_of(user, "outage")[-1].info.status == "FINISHED"
            assert user.run("history", "outage", "--json").json["champion_version"] == 1
            user.python(END_THE_LEASES, PREFECT_API_URL=user.server.url, **team)
            gate.is_away = False
            command.wait()
        finally:
            command.process.kill()
    assert user.run("history", "outage", "--json").json["champion_version"] == 2


END_THE_LEASES = """
import os, pathlib, uuid, flows, prefect

with prefect.get_client(sync_client=True) as client:
    for lease in pathlib.Path(os.environ["RLCORE_HOME"]).rglob("concurrency_leases/*-*.json"):
        client.release_concurrency_slots_with_lease(uuid.UUID(lease.stem))
"""


def test_a_stopped_challenger_is_judged_when_it_is_resumed(user, slow):
    slow.unlink()
    train(user, "stopped", "--set", "agent.action_values=1")
    slow.touch()
    command = user.start("retrain", "stopped", "--from-scratch", "--steps", 6400, "--set", "agent.action_values=0")
    run_id = command.wait_for(lambda: re.search(r"run (\w{32})", command.stderr))[1]
    command.process.send_signal(signal.SIGINT)
    assert f"rlcore resume {run_id}" in command.wait(1).stderr
    slow.unlink()
    result = user.run("resume", run_id, "--json").json
    assert (result["verdict"], result["champion_uri"], result["reason"]) == (
        "promoted",
        "models:/stopped/2",
        "a command",
    )


RECOVER = "import datetime, flows.recovery as r; r._SILENCE = datetime.timedelta(seconds=1); r.recover()"


def test_a_teams_servers_get_their_credentials_and_a_colleagues_run_is_left_alone(user, tmp_path):
    with mlflow_server(tmp_path, free_port()) as url, proxy(url) as gate:
        prefect = {"PREFECT_API_URL": user.server.url, "PREFECT_HOME": str(tmp_path / "prefect")}
        member = User(tmp_path / "home", user.project, {"MLFLOW_TRACKING_URI": gate.url, **prefect})
        client, runs = replace(member, env={"MLFLOW_TRACKING_URI": url}).mlflow, {}
        for whose, name in (("own", "me"), ("colleague's", "them"), ("namesake's", "me")):
            runs[whose] = client.create_run("0", tags={"mlflow.user": name, "rlcore.holder": "token 1"}).info.run_id

        def refuse(sent):
            if b" HTTP/1.1\r\n" in sent and b"Bearer letmein" not in sent:
                return 401
            return 403 if runs["namesake's"].encode() in sent else None

        gate.refuse = refuse
        assert re.search("wants credentials.*MLFLOW_TRACKING_TOKEN", member.run("history", "x", code=2).stderr)
        member.env |= {"MLFLOW_TRACKING_TOKEN": "letmein", "LOGNAME": "me"}
        assert re.search("wants credentials.*PREFECT_API_AUTH_STRING", member.run("schedule", "list", code=2).stderr)
        member.env["PREFECT_API_AUTH_STRING"] = user.server.credentials
        member.python(RECOVER)
        assert [client.get_run(run).info.status for run in runs.values()] == ["KILLED", "RUNNING", "RUNNING"]
        try:
            assert member.run("up", "--json").json["running"]
            status = member.run("status", MLFLOW_TRACKING_TOKEN="", PREFECT_API_AUTH_STRING="wrong:wrong").stdout
            assert status.count("it wants credentials") == 2
        finally:
            member.run("down")


def test_a_copy_of_a_home_has_its_own_artifacts_and_its_own_server(user, tmp_path):
    result = train(user, "copied").json
    copy = replace(user, home=shutil.copytree(user.home, tmp_path / "copy é", ignore=shutil.ignore_patterns("*-shm")))
    before = set((user.home / "artifacts").rglob("*"))
    assert copy.run("resume", result["run_id"], "--steps", 128, "--json").json["model_uri"] == "models:/copied/2"
    assert set((user.home / "artifacts").rglob("*")) == before
    counts = [each.query("prefect.db", "select count(*) from flow_run")[0][0] for each in (user, copy)]
    assert counts[1] == counts[0] + 1

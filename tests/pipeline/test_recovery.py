"""Deployed runs that are killed, cancelled or shut down, and services that die or restart."""

import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from pipeline.harness import PROGRAMS, eventually, logged_steps
from pipeline.operations import NAME, market_user, services

DEPLOYMENTS = Path(__file__).parents[2] / "deployments"
AFTER_A_STEP_OF_THE_CLOCK = """
import psutil, flows.cli

booted = psutil.boot_time()  # Linux moves it with the clock.
psutil._pslinux.boot_time = lambda: booted + 3
flows.cli.main()
"""


@pytest.fixture(scope="module")
def user(tmp_path_factory):
    with services(market_user(tmp_path_factory.mktemp("recovery"))) as user:
        yield user
    assert user.processes() == []


@pytest.fixture
def slow(user):
    (flag := user.project / "slow").touch()
    yield flag
    flag.unlink(missing_ok=True)


def submit(user, *overrides):
    """As the form in the UI does."""
    deployment = user.prefect.call("/deployments/name/train/default")
    parameters = {"experiment": str(user.project / "market.yaml"), "overrides": list(overrides)}
    return user.prefect.call(f"/deployments/{deployment['id']}/create_flow_run", {"parameters": parameters})


def mlflow_runs(user, flow_run):
    experiments = [experiment.experiment_id for experiment in user.mlflow.search_experiments()]
    return user.mlflow.search_runs(experiments, f"tags.`prefect.flow_run_id` = '{flow_run['id']}'")


def once_training(user, flow_run, tag=None):
    """The MLflow run, once it has logged a step, and has this tag."""

    def find():
        assert user.prefect.state(flow_run) != "Failed"
        return [
            r
            for r in mlflow_runs(user, flow_run)
            if "loss/policy" in r.data.metrics and (not tag or tag in r.data.tags)
        ]

    return eventually(find)[0]


def pid_of(user, flow_run):
    return json.loads((user.home / "running/flow" / f"{flow_run['id']}.json").read_text())["pid"]


def record(user):
    return json.loads((user.home / "services/services.json").read_text())


def assert_finished_as_one_run(user, flow_run, steps=3072):
    eventually(lambda: user.prefect.state(flow_run) in ("Registered", "Failed", "GaveUp"))
    (run,) = mlflow_runs(user, flow_run)
    assert (user.prefect.state(flow_run), run.info.status) == ("Registered", "FINISHED")
    assert logged_steps(user.mlflow, run.info.run_id, "loss/policy") == list(range(128, steps + 1, 128))


def test_a_scheduled_run_that_is_killed_with_its_worker_resumes_and_does_not_block_the_next(user, slow):
    user.run("schedule", "market.yaml", "--interval", "10s", "--set", "evaluation={every: 256, selection_episodes: 1}")
    first = user.prefect.wait_for("train", "Running")
    once_training(user, first, "checkpoint_steps")
    for pid in (record(user)["children"]["worker"][0]["pid"], pid_of(user, first)):
        os.kill(pid, signal.SIGKILL)
    eventually(lambda: mlflow_runs(user, first)[0].info.status == "KILLED")
    slow.unlink()
    assert_finished_as_one_run(user, first)
    eventually(lambda: [run for run in user.prefect.runs("train") if run["id"] != first["id"] and run["run_count"]])
    user.run("schedule", "--pause", NAME)
    assert "Skipped" in {run["state_name"] for run in user.prefect.runs("train")}, (
        "runs that were missed do not pile up"
    )
    eventually(lambda: all(run["state_type"] in ("COMPLETED", "CANCELLED") for run in user.prefect.runs("train")))


def test_cancelling_saves_a_checkpoint_and_the_run_stays_stopped(user, slow):
    flow_run = submit(user, "training.steps=100k", "evaluation.every=100k")
    run_id = once_training(user, flow_run).info.run_id
    user.prefect.call(f"/flow_runs/{flow_run['id']}/set_state", {"state": {"type": "CANCELLING"}})
    eventually(lambda: user.prefect.state(flow_run) == "Cancelled" and not list(user.home.glob("running/flow/*")))
    run = user.mlflow.get_run(run_id)
    assert run.info.status == "KILLED" and 0 < int(run.data.tags["checkpoint_steps"]) < 100_000
    assert user.prefect.state(flow_run) == "Cancelled"
    own = {"any_": [flow_run["id"]]}
    logs = user.prefect.call("/logs/filter", {"logs": {"flow_run_id": own}})
    assert logs and not [each["message"] for each in logs if each["level"] >= 40]
    tasks = user.prefect.call("/task_runs/filter", {"flow_runs": {"id": own}})
    assert {each["state_type"] for each in tasks} == {"COMPLETED"}


def test_a_run_that_keeps_dying_is_given_up(user):
    (user.project / "fatal").touch()
    try:
        flow_run = submit(user)
        eventually(lambda: user.prefect.state(flow_run) == "GaveUp")
    finally:
        (user.project / "fatal").unlink()
    assert user.prefect.call(f"/flow_runs/{flow_run['id']}")["run_count"] == 4
    assert [run.info.status for run in mlflow_runs(user, flow_run)] == ["KILLED"]


def test_down_saves_a_run_that_goes_on_after_up_and_what_the_user_has_set_survives(user, slow):
    user.run("schedule", "market.yaml", "--name", "nightly", "--cron", "0 2 29 2 *", "--timezone", "europe/paris")
    (automation,) = user.prefect.call("/automations/filter", {})
    default = user.prefect.call("/deployments/name/monitor/default")["id"]
    user.prefect.call(f"/deployments/{default}/schedules", [{"schedule": {"cron": "0 3 29 2 *"}}])
    flow_run = submit(user, "evaluation.every=3072")
    run_id = once_training(user, flow_run).info.run_id
    user.prefect.change(f"/automations/{automation['id']}", enabled=False)
    user.prefect.change("/work_pools/rlcore", is_paused=True)
    with subprocess.Popen(["sleep", "600"], env=user.environ()) as bystander:
        try:
            assert json.loads(user.python(AFTER_A_STEP_OF_THE_CLOCK, "status", "--json"))["running"]
            assert json.loads(user.python(AFTER_A_STEP_OF_THE_CLOCK, "down", "--json"))["stopped"]
            assert user.processes() == [["sleep", "600"]]
        finally:
            bystander.kill()
    run = user.mlflow.get_run(run_id)
    assert run.info.status == "KILLED" and 0 < int(run.data.tags["checkpoint_steps"]) < 3072
    slow.unlink()
    user.run("up", "--prefect-port", urlsplit(user.prefect.url).port, "--mlflow-port", 0)
    assert "is switched off" in user.run("trigger", NAME, code=2).stderr
    assert user.prefect.call("/work_pools/rlcore")["is_paused"]
    assert user.prefect.call(f"/deployments/{default}")["schedules"][0]["schedule"]["cron"] == "0 3 29 2 *"
    user.prefect.change(f"/automations/{automation['id']}", enabled=True)
    user.prefect.change("/work_pools/rlcore", is_paused=False)
    assert_finished_as_one_run(user, flow_run)
    listed = {
        each["id"]: (each["when"], each["paused"])
        for each in user.run("schedule", "--list", "--json").json["schedules"]
    }
    assert listed["train/nightly"] == ("0 2 29 2 * (Europe/Paris)", False)


def test_servers_that_die_are_started_again_and_a_triggered_retraining_that_fails_is_shown(user):
    before = record(user)
    os.kill(before["children"]["mlflow"][0]["pid"], signal.SIGKILL)
    os.kill(json.loads((user.home / "prefect/server.json").read_text())["pid"], signal.SIGKILL)
    eventually(lambda: record(user)["children"]["mlflow"][:1] != before["children"]["mlflow"][:1])
    eventually(lambda: user.run("status", "--json").json["running"])
    user.run("trigger", NAME, "--set", "environment.kwargs.colour=red")
    eventually(lambda: user.run("status", "--json").json["failures"])
    for command in (["status"], ["history", NAME]):
        assert "unexpected keyword argument 'colour'" in user.run(*command).stdout


def test_a_retraining_that_is_paused_cancelled_and_retried_is_one_run_with_one_verdict(user, slow):
    before = {run["id"] for run in user.prefect.runs("retrain")}
    user.run("trigger", NAME, "--steps", 6400, "--set", "evaluation.every=6400")
    (flow_run,) = eventually(lambda: [run for run in user.prefect.runs("retrain") if run["id"] not in before])
    path, run_id = f"/flow_runs/{flow_run['id']}", once_training(user, flow_run).info.run_id

    def stop(**state):
        user.prefect.call(f"{path}/set_state", {"state": state, "force": True})
        eventually(lambda: not list(user.home.glob(f"running/flow/{flow_run['id']}*")))
        return int(user.mlflow.get_run(run_id).data.tags["checkpoint_steps"])

    paused_at = stop(type="PAUSED", name="Suspended", state_details={"pause_reschedule": True})
    assert user.prefect.state(flow_run) == "Suspended" and 0 < paused_at < 6400
    user.prefect.call(f"{path}/resume", {})
    eventually(lambda: max(logged_steps(user.mlflow, run_id, "loss/policy")) > paused_at)
    assert paused_at < stop(type="CANCELLING") < 6400
    slow.unlink()
    decision = user.run("resume", run_id, "--json").json
    assert (decision["reason"], decision["flow_run_id"]) == ("a trigger", flow_run["id"])
    versions = len(user.mlflow.search_model_versions())
    user.prefect.call(f"{path}/set_state", {"state": {"type": "SCHEDULED", "name": "AwaitingRetry"}, "force": True})
    eventually(lambda: user.prefect.state(flow_run) in ("Refused", "Promoted", "Failed"))
    assert (user.prefect.state(flow_run).lower(), len(user.mlflow.search_model_versions())) == (
        decision["verdict"],
        versions,
    )
    assert logged_steps(user.mlflow, run_id, "loss/policy") == list(range(128, 6401, 128))
    assert eventually(lambda: not user.run("status", "--json").json["failures"])


def test_a_teams_prefect_yaml_deploys_and_its_event_retrains_on_a_plain_worker(user, tmp_path):
    shutil.copy(DEPLOYMENTS / "prefect.yaml", tmp_path)
    team = {"PREFECT_API_URL": f"{user.prefect.url}/api", "PREFECT_API_AUTH_STRING": user.prefect.login}
    env = user.environ(
        PREFECT_HOME=str(tmp_path / "prefect"), PREFECT_WORKER_QUERY_SECONDS="2", no_proxy="127.0.0.1", **team
    )
    for pool in ("cpu", "gpu"):
        user.prefect.call("/work_pools/", {"name": f"rlcore-{pool}", "type": "process"})
    subprocess.run([PROGRAMS / "prefect", "--no-prompt", "deploy", "--all"], cwd=tmp_path, env=env, check=True)
    assert user.prefect.call("/deployments/name/train/gpu")["work_pool_name"] == "rlcore-gpu"
    theirs = user.prefect.call("/deployments/name/retrain/cpu")["id"]
    user.prefect.call(
        f"/deployments/{user.prefect.call('/deployments/name/retrain/default')['id']}/pause_deployment", {}
    )
    user.prefect.post_events(1, steps=256, reason="for the team")
    flow_run = eventually(lambda: [run for run in user.prefect.runs("retrain") if run["deployment_id"] == theirs])[0]
    assert flow_run["parameters"] | {"name": NAME, "steps": 256, "overrides": []} == flow_run["parameters"]
    worker = [PROGRAMS / "prefect", "worker", "start", "--pool", "rlcore-cpu", "--run-once"]
    subprocess.run(worker, cwd=tmp_path, env=env, check=True, timeout=400)
    assert user.prefect.state(flow_run) in ("Refused", "Promoted", "Merged")


def test_a_run_on_a_machine_that_has_gone_silent_is_found_by_the_recover_flow_and_goes_on(user):
    deployment = user.prefect.call("/deployments/name/compare/default")["id"]
    flow_run = user.prefect.call(
        f"/deployments/{deployment}/create_flow_run", {"parameters": {"name": NAME}, "state": {"type": "RUNNING"}}
    )
    recover = "import datetime, flows.recovery as r; r._SILENCE = datetime.timedelta(seconds={}); r.recover()"
    team = {"PREFECT_API_URL": f"{user.prefect.url}/api", "PREFECT_API_AUTH_STRING": user.prefect.login}
    env = user.environ(PREFECT_HOME=str(user.home / "team"), no_proxy="127.0.0.1", **team)
    subprocess.run([sys.executable, "-P", "-c", recover.format(900)], env=env, check=True)
    assert user.prefect.state(flow_run) == "Running"
    subprocess.run([sys.executable, "-P", "-c", recover.format(1)], env=env, check=True)
    assert user.prefect.wait_for("compare", "Winner", "Undecided")["id"] == flow_run["id"]


def test_a_paused_schedule_can_be_resumed_and_the_monitor_runs_by_hand(user):
    user.run("schedule", NAME, "--flow", "monitor", "--cron", "0 2 29 2 *")
    for option, paused in (("--pause", True), ("--resume", False)):
        listed = user.run("schedule", option, f"monitor/{NAME}", "--json").json["schedules"]
        assert [each["paused"] for each in listed if each["id"] == f"monitor/{NAME}"] == [paused]
    assert user.run("monitor", NAME, "--json").json["shifted"] is False


def test_down_clears_away_what_a_killed_supervisor_left(user):
    os.kill(record(user)["supervisor"]["pid"], signal.SIGKILL)
    assert "ended without" in user.run("status").stdout
    assert user.run("down", "--json").json["stopped"]
    eventually(lambda: not user.processes())

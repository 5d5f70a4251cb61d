"""The services left alone: a schedule fires, the monitor notices a change, and events retrain. On both databases."""

import os
import socket
import stat
import uuid
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
from pipeline.browsing import find_the_promotion
from pipeline.harness import eventually, need, request
from pipeline.operations import NAME, market_user, services

SECRET = "--set", "environment.kwargs.password=open sesame"
"""The environment insists on it."""


class Night:
    @pytest.fixture(scope="class")
    @classmethod
    def trained(cls, user):
        """By a schedule, in a worker whose folder does not have the environment's file."""
        user.run("schedule", "market.yaml", "--interval", "10s", *SECRET)
        run = user.prefect.wait_for("train", "Running", "Registered")
        user.run("schedule", "--pause", NAME)
        eventually(lambda: all(each["state_type"] in ("COMPLETED", "CANCELLED") for each in user.prefect.runs("train")))
        return run

    def test_a_schedule_fires_by_itself_and_can_be_paused(self, user, trained):
        assert trained["auto_scheduled"] and user.prefect.state(trained) == "Registered"
        (listed,) = [
            each for each in user.run("schedule", "--list", "--json").json["schedules"] if "train/" in each["id"]
        ]
        assert (listed["id"], listed["when"], listed["paused"]) == (f"train/{NAME}", "every 0:00:10", True)
        assert listed in user.run("list", NAME, "--json").json["schedules"], "which reads Prefect's database"


class TestOnSQLite(Night):
    @pytest.fixture(scope="class")
    @classmethod
    def user(cls, tmp_path_factory):
        with services(market_user(tmp_path_factory.mktemp("night"))) as user:
            yield user
        assert user.processes() == []

    @pytest.fixture(scope="class")
    @classmethod
    def watched(cls, user, trained):
        prefect, seen = user.prefect, SimpleNamespace()
        user.run("schedule", NAME, "--flow", "monitor", "--interval", "20s", *SECRET)
        seen.quiet = prefect.wait_for("monitor", "Steady", "Shifted")
        seen.retrainings_while_quiet = prefect.runs("retrain")
        (user.project / "demand").write_text("1")
        seen.alarm = prefect.wait_for("monitor", "Shifted")
        seen.retraining = prefect.wait_for("retrain", "Promoted", "Refused")
        seen.later = prefect.wait_for("monitor", "Steady", "Shifted", after=seen.retraining)
        user.run("schedule", "--remove", f"monitor/{NAME}")
        eventually(lambda: all(run["state_type"] == "COMPLETED" for run in prefect.runs("retrain")))
        seen.decisions = user.run("history", NAME, "--json", cwd=user.home).json["decisions"]
        return seen

    def test_the_monitor_is_quiet_until_the_world_changes_and_again_after_the_decision(self, watched):
        assert (watched.quiet["state_name"], watched.retrainings_while_quiet) == ("Steady", [])
        assert (watched.retraining["state_name"], watched.later["state_name"]) == ("Promoted", "Steady")
        first, second = watched.decisions
        assert (first["verdict"], second["verdict"], second["previous_version"]) == ("first", "promoted", 1)
        assert second["challenger_return"] > 3
        assert second["champion_return"] == pytest.approx(0, abs=0.3)
        assert second["reason"] == watched.alarm["state"]["message"]

    def test_a_burst_of_posted_events_retrains_once(self, user, watched):
        before = {run["id"] for run in user.prefect.runs("retrain")}
        user.prefect.post_events(3, steps=256, overrides=["evaluation.every=256"], reason="the ERP said so")

        def ended():
            runs = [run for run in user.prefect.runs("retrain") if run["id"] not in before]
            return len(runs) == 3 and all(run["end_time"] for run in runs) and runs

        assert sorted(run["state_name"] for run in eventually(ended)) == ["Merged", "Merged", "Refused"]
        history = user.run("history", NAME, "--json").json
        assert (history["decisions"][-1]["reason"], len(history["decisions"])) == ("the ERP said so", 3)
        assert history["champion_version"] == watched.decisions[-1]["champion_version"]
        challenger = user.mlflow.get_model_version(NAME, str(history["decisions"][-1]["challenger_version"]))
        assert (challenger.tags["verdict"], challenger.tags["steps"]) == ("refused", "256")

    def test_the_services_are_private(self, user):
        ours = user.process_handles()
        listening = {c.laddr.ip for process in ours for c in _connections(process) if c.status == "LISTEN"}
        assert listening == {"127.0.0.1"}
        assert stat.S_IMODE(Path(user.up["password_file"]).stat().st_mode) == 0o600
        password = user.prefect.login.partition(":")[2].encode()
        assert [file.name for file in user.home.glob("services/*") if password in file.read_bytes()] == []
        count, foreign = f"{user.prefect.url}/api/flow_runs/count", {"Origin": "https://elsewhere.invalid"}
        assert request(count, {})[0] == request(f"{user.prefect.url}/api/events", [])[0] == 401
        assert request(count, {}, user.prefect.headers | foreign)[0] == 403

    def test_mlflow_lets_only_the_owner_in(self, user, trained):
        url, owner = user.up["mlflow_url"], user.prefect.headers
        alias = {"name": NAME, "alias": "intruder", "version": "1"}
        for path, body in (
            ("/", None),
            ("/health/../get-artifact?path=experiment.yaml", None),
            ("/ajax-api/2.0/mlflow/runs/search", {}),
            ("/graphql", {}),
            ("/api/2.0/mlflow/registered-models/alias", alias),
        ):
            assert request(url + path, body)[0] == request(url + path, body, {"Authorization": "Basic YTpi"})[0] == 401
        search = f"{url}/api/2.0/mlflow/experiments/search", {"max_results": 1}
        assert request(*search, owner)[0] == request(*search, owner | {"Host": "localhost:8080"})[0] == 200
        assert request(*search, owner | {"Origin": "https://elsewhere.invalid"})[0] == 403
        assert user.run("history", NAME, "--json", MLFLOW_TRACKING_URI=url).json["champion_version"]
        login = dict(
            zip(("MLFLOW_TRACKING_USERNAME", "MLFLOW_TRACKING_PASSWORD"), user.prefect.login.split(":"), strict=True)
        )
        program = f"import mlflow; print(mlflow.pyfunc.load_model('models:/{NAME}/1').predict([[0.5]]).shape)"
        assert user.python(program, MLFLOW_TRACKING_URI=url, **login) == "(1,)\n"

    def test_a_password_reaches_the_runs_of_schedules_and_events_and_is_in_one_file(self, user, watched):
        assert watched.retraining["parameters"]["overrides"][0].startswith('environment.kwargs.password="${secret:')
        holders = [file for file in user.home.rglob("*") if file.is_file() and b"open sesame" in file.read_bytes()]
        assert [file.parent.name for file in holders] == ["secrets"]

    def test_up_again_changes_nothing_and_status_agrees(self, user):
        again, status = (user.run(command, "--json").json for command in ("up", "status"))
        assert again["running"] and again["prefect_url"] == status["prefect_url"] == user.up["prefect_url"]
        assert "run `rlcore down` first" in user.run("up", "--mlflow-port", 1, code=2).stderr

    def test_both_uis_show_the_run_its_task_graph_and_the_verdict(self, user, watched, tmp_path):
        printed = dict(line.split(maxsplit=1) for line in user.run("status").stdout.splitlines())
        version = watched.decisions[1]["champion_version"]
        find_the_promotion(printed, user.prefect.login, NAME, watched.retraining["id"], version, tmp_path)


class TestOnPostgreSQL(Night):
    @pytest.fixture(scope="class")
    @classmethod
    def user(cls, tmp_path_factory):
        import psycopg

        server = need(os.environ.get("RLCORE_TEST_POSTGRES"), "RLCORE_TEST_POSTGRES, a PostgreSQL server's URL")
        names = {key: f"test_{uuid.uuid4().hex}" for key in ("MLFLOW_TRACKING_URI", "RLCORE_PREFECT_DATABASE_URL")}
        with psycopg.connect(f"{server}/postgres", autocommit=True) as connection:
            for name in names.values():
                connection.cursor().execute(f"create database {name}")
            user = market_user(
                tmp_path_factory.mktemp("postgres"), **{key: f"{server}/{name}" for key, name in names.items()}
            )
            try:
                with services(user):
                    yield user
            finally:
                for name in names.values():
                    connection.cursor().execute(f"drop database {name} with (force)")

    def test_the_monitors_event_retrains_and_a_rollback_finds_the_store_without_being_told(self, user, trained):
        (user.project / "demand").write_text("1")
        assert user.run("monitor", NAME, "--json").json["shifted"]
        assert user.prefect.wait_for("retrain", "Promoted", "Refused")["state_name"] == "Promoted"
        assert user.run("rollback", NAME, "--json", MLFLOW_TRACKING_URI="").json["champion_version"] == 1
        assert not list(user.home.glob("*.db")), "nothing is in SQLite"


def _connections(process):
    try:
        return process.net_connections()
    except psutil.Error:
        return []


@pytest.mark.parametrize("option", ["--prefect-port", "--mlflow-port"])
def test_a_taken_port_is_named_and_nothing_starts(newcomer, option):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        refusal = newcomer.run("up", "--prefect-port", 0, "--mlflow-port", 0, option, port, code=2)
    assert f"port {port} is taken" in refusal.stderr and option in refusal.stderr
    assert newcomer.processes() == [] and not newcomer.run("status", "--json").json["running"]
    assert newcomer.run("down", "--json").json == {"stopped": False}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["CartPole-v1"], "either --cron or --interval"),
        (["CartPole-v1", "--cron", "at two"], "no cron expression"),
        (["CartPole-v1", "--cron", "0 2 * * *", "--timezone", "Paris"], "no zone 'Paris'"),
        (["CartPole-v1", "--interval", "1s"], "at least 10s"),
        (["CartPole-v1", "--cron", "0 2 * * *", "--set", "agent.gamma=1"], "agent.discount"),
        (["nothing", "--flow", "monitor", "--interval", "1h"], "no model 'nothing'"),
    ],
)
def test_a_bad_schedule_is_refused(newcomer, arguments, message):
    assert message in newcomer.run("schedule", *arguments, code=2).stderr

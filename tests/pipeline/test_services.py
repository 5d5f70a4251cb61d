"""The Prefect server of a home folder."""

import base64
import json
import stat
from concurrent.futures import ThreadPoolExecutor

import psutil
from pipeline.harness import REAL, eventually, holding, request, settings


def login(credentials):
    return {"Authorization": f"Basic {base64.b64encode(credentials.encode()).decode()}"}


def test_the_server_is_private_shared_and_ends_with_its_last_user(first_runs):
    user = first_runs.user
    with holding(user, **REAL) as first, holding(user) as second:
        assert first.server == second.server
        listening = [c.laddr.ip for c in psutil.Process(first.server).net_connections() if c.status == "LISTEN"]
        assert listening == ["127.0.0.1"]
        assert stat.S_IMODE((user.home / "prefect" / "password").stat().st_mode) == 0o600

        def status(headers):
            return request(f"{first.url}/flow_runs/count", {}, headers)[0]

        assert status({}) == status(login("rlcore:wrong")) == 401
        assert status(login(first.credentials) | {"Origin": "https://elsewhere.invalid"}) == 403
        assert status(login(first.credentials) | {"Host": "elsewhere.invalid"}) == 403

        first.stdin.close()
        assert first.wait() == 0
        assert status(login(first.credentials)) == 200

        second.kill()
        assert eventually(lambda: not user.processes())


def test_a_server_that_is_killed_while_it_creates_its_database_is_replaced(newcomer):
    with holding(newcomer, until="started") as first:
        eventually((newcomer.home / "prefect.db").exists)
        psutil.Process(first.server).kill()
        with holding(newcomer) as second:
            assert second.server != first.server
            assert request(f"{second.url}/flow_runs/count", {}, login(second.credentials)) == (200, "0")


def test_requests_that_read_and_then_write_all_succeed_at_once_and_only_once(regular):
    with holding(regular) as server, ThreadPoolExecutor(8) as senders:

        def post(path, body):
            return request(f"{server.url}/{path}", body, login(server.credentials))

        flow = json.loads(post("flows/", {"name": "busy"})[1])["id"]
        assert set(senders.map(lambda _: post("flow_runs/", {"flow_id": flow})[0], range(40))) == {201}
        assert post("flow_runs/count", {}) == (200, "40")


def test_a_teams_prefect_server_takes_the_place_of_the_homes(first_runs, newcomer):
    with holding(first_runs.user) as team:
        env = {"PREFECT_API_URL": team.url, "PREFECT_API_AUTH_STRING": team.credentials}
        arguments = ["train", "shop.py:Shop", "--name", "team", "--steps", 128, *settings(), "--json"]
        run_id = newcomer.run(*arguments, PREFECT_HOME=str(newcomer.home / "theirs"), **env).json["run_id"]
        flow_run = newcomer.mlflow.get_run(run_id).data.tags["prefect.flow_run_id"]
        _, text = request(f"{team.url}/flow_runs/{flow_run}", headers=login(team.credentials))
    assert json.loads(text)["state_type"] == "COMPLETED"
    assert not (newcomer.home / "prefect.db").exists()

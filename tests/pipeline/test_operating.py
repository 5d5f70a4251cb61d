"""An operator's day on real services: recording, drift, notifications, replays, listing and cleaning."""

import re
import shutil
import socket
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
from pipeline.browsing import new_page, open_mlflow
from pipeline.harness import PROGRAMS, eventually, free_port, request, serving
from pipeline.operations import NAME, market_user, post, register, runs_of, served, services
from pipeline.receivers import receiving
from playwright.sync_api import expect
from prometheus_client.parser import text_string_to_metric_families

EXAMPLES = Path(__file__).parents[2] / "examples"
QUICK = "market.py:Market", "--agent", "constant", "--steps", 64, "--set", "agent.rollout_steps=8"


@pytest.fixture(scope="module")
def user(tmp_path_factory):
    with receiving() as receiver:
        user = market_user(tmp_path_factory.mktemp("operating"), HOOK=receiver.url, WAIT="300")
        user.receiver = receiver
        with (user.project / "market.yaml").open("a") as file:
            file.write('notify: {urls: ["${env:HOOK}"]}\nmonitor: {min_effect: 100}\n')  # No return raises the alarm.
        with services(user):
            yield user


def play(url, episodes, scale=1, seed=0):
    """A client whose market wants product 0."""
    rng = np.random.default_rng(seed)
    for episode in range(episodes):
        last = {}
        for day in range(5):
            body = {"inputs": [[scale * rng.random()]], "episode": f"{seed}/{episode}", "terminated": day == 4}
            answer = post(url, body | last)
            last = {"last_reward": float(answer.json()["predictions"] == [0])}
    return answer.headers["X-Model-Version"]


def metrics(url):
    families = text_string_to_metric_families(request(url.replace("invocations", "metrics"))[1])
    return {(each.name, *each.labels.values()): each.value for family in families for each in family.samples}


def test_drifted_inputs_are_named_and_lead_to_a_new_champion_that_the_server_follows(user):
    trained = user.run("train", "market.yaml", "--json").json
    text, link = user.receiver.take(f"{NAME}: promoted")
    assert text.startswith(f"Version 1 of {NAME} became the first champion.") and link == trained["evidence_url"]

    with served(user, NAME, "--record", "live") as server:
        url = server.json["url"]
        play(url, 30)
        assert post(url, {"inputs": "nothing"}).status_code == 400
        eventually(lambda: metrics(url)["rlcore_rows_recorded_total",] == 150)
        steady = user.run("monitor", NAME, "--record", "live", "--json").json
        assert (steady["shifted"], steady["rows"], steady["drifted"]) == (False, 150, {})
        assert metrics(url)["rlcore_far_outside_share",] == 0

        (user.project / "demand").write_text("3")
        play(url, 10, scale=1000, seed=1)
        eventually(lambda: metrics(url)["rlcore_rows_recorded_total",] == 200)
        found = metrics(url)
        assert (found["rlcore_far_outside_share",], found["rlcore_inputs_far_outside_total", "state"]) == (0.25, 50)
        assert [found["rlcore_requests_total", status, "1"] for status in ("200", "400")] == [200, 1]
        assert (found["rlcore_request_seconds_count",], found["rlcore_model_version",]) == (201, 1)
        shifted = user.run("monitor", NAME, "--record", "live", "--json").json
        assert shifted["shifted"] and list(shifted["drifted"]) == ["state"]
        text, link = user.receiver.take(f"{NAME}: shifted")
        assert text.startswith("The inputs have drifted: state is far outside") and user.prefect.url in link

        text, _ = user.receiver.take(f"{NAME}: promoted")
        assert text.startswith(f"Version 2 of {NAME} became champion.")
        eventually(lambda: play(url, 1, seed=2) == "2")
        assert post(url, {"inputs": [[0.5]]}).json()["predictions"] == [3]
        sent = metrics(url)["rlcore_rows_total",]
    assert sum(pq.read_metadata(file).num_rows for file in (user.project / "live").iterdir()) == sent

    user.run("rollback", NAME)
    assert "Version 1 is champion again" in user.receiver.take(f"{NAME}: rolled back")[0]
    description = user.mlflow.get_model_version(NAME, "2").description
    assert description.startswith("**This version was champion, and has been rolled back.**")
    (user.project / "demand").write_text("0")
    assert not user.run("promote", f"{NAME}/2", "--json").json["promoted"]
    assert "was refused as champion" in user.receiver.take(f"{NAME}: refused")[0]
    assert user.receiver.messages == []


def test_a_served_policys_log_trains_a_successor_and_the_monitor_sees_the_log_grow(user):
    (user.project / "demand").write_text("0")
    register(user, "logger", (0, None))
    (user.project / "own.yaml").write_text("name: successor\ndataset: logged\ntraining: {steps: 200}\n")
    with served(user, "logger", "--record", "logged") as server:
        play(server.json["url"], 40)
        eventually(lambda: metrics(server.json["url"])["rlcore_rows_recorded_total",] == 200)
        trained = user.run("train", "own.yaml", "--json").json
        assert trained["estimate"]["logged_return"] == 4
        user.run("promote", "successor/1", "--force")
        assert user.run("monitor", "successor", "--json").json["data_changes"] is None
        play(server.json["url"], 1, seed=1)
    user.prefect.change("/work_pools/rlcore", is_paused=True)  # The retraining would take the other tests' time.
    grown = user.run("monitor", "successor", "--json").json
    assert grown["shifted"] and ".parquet has changed" in grown["data_changes"]
    waiting = eventually(
        lambda: [run for run in user.prefect.runs("retrain") if run["parameters"]["name"] == "successor"]
    )
    user.prefect.call(f"/flow_runs/{waiting[0]['id']}", method="DELETE")
    user.prefect.change("/work_pools/rlcore", is_paused=False)


def test_a_failure_is_told_a_receiver_that_hangs_delays_nothing_and_a_url_is_a_secret(user):
    broken = (
        "shop.py:Shop",
        "--name",
        "till",
        "--steps",
        512,
        "--set",
        "environment.kwargs.break_after=300",
        "--set",
        "environment.count=1",
    )
    with socket.create_server(("127.0.0.1", 0)) as silent:
        urls = f'notify.urls=["{user.receiver.url}", "json://127.0.0.1:{silent.getsockname()[1]}/hook-7f3a9c?rto=${{env:WAIT}}"]'
        user.run("train", *broken, "--agent", "constant", "--set", urls, "--set", "notify.events=Failed", code=1)
        text, link = user.receiver.take("till: failed")
        assert "The train flow of till has failed" in text and "the till is broken" in text and user.prefect.url in link
        assert any("flows.support.apprise_sender" in each for each in user.processes()), "it is still waiting"
    eventually(lambda: "receiver has not accepted the message" in user.run("status").stdout)
    user.run("schedule", *QUICK, "--name", "till", "--set", urls, "--cron", "0 2 29 2 *")
    files = [file for file in user.home.rglob("*") if file.is_file() and b"hook-7f3a9c" in file.read_bytes()]
    assert [file.parent.name for file in files] == ["secrets"] * 2
    refusal = user.run("train", *QUICK, "--set", "notify.urls=nothing://hook-7f3a9c", code=2).stderr
    assert "Apprise cannot read" in refusal and "hook-7f3a9c" not in refusal


def test_a_run_from_prefects_form_keeps_its_name_and_the_two_uis_lead_to_each_other(user):
    deployment = user.prefect.call("/deployments/name/train/default")["id"]
    overrides = ["name=typed", "agent=constant", "training.steps=64", "agent.rollout_steps=8"]
    parameters = {"experiment": f"{user.project}/market.py:Market", "overrides": overrides}
    flow_run = user.prefect.call(
        f"/deployments/{deployment}/create_flow_run", {"name": "my try", "parameters": parameters}
    )
    with new_page(user.prefect.login, 1280, 800) as page:
        page.goto(user.prefect.url + "/v2")
        page.locator("input[type=password]").fill(user.prefect.login)
        page.keyboard.press("Enter")
        eventually(lambda: user.prefect.state(flow_run) == "Registered")
        page.goto(address := f"{user.prefect.url}/v2/runs/flow-run/{flow_run['id']}")
        expect(page.get_by_text("my try", exact=True).first).to_be_visible()
        link = page.get_by_role("link", name=runs_of(user, "typed")[0].info.run_id).first.get_attribute("href")
        open_mlflow(page, link)
        expect(page.get_by_role("link", name="The flow run in Prefect")).to_have_attribute("href", address)


OWN_FLOW = """
import flows, own_flow
from flows.tracking.store import open_store

def champion():
    return open_store().client.get_registered_model("checked heating").aliases.get("champion")

print(own_flow.train_and_check(steps=1024, most_cold_hours=-1), champion())
print(own_flow.train_and_check(steps=1024, most_cold_hours=48), champion())
flows.promote("checked heating/1", force=True)
print(flows.rollback("checked heating").champion_version)
"""


def test_in_a_flow_of_ones_own_nothing_is_champion_before_its_check_and_an_episode_is_a_page(user, tmp_path):
    for name in ("own_flow.py", "heating.py", "weather.csv"):
        shutil.copy(EXAMPLES / name, user.project)
    server = {"PREFECT_API_URL": f"{user.prefect.url}/api", "PREFECT_API_AUTH_STRING": user.prefect.login}
    server |= {"PREFECT_HOME": str(tmp_path)}
    printed = user.python(f"import sys; sys.path.append('.')\n{OWN_FLOW}", **server)
    assert printed.split() == ["False", "None", "True", "2", "2"]
    tasks = user.prefect.call("/task_runs/filter", {"flows": {"name": {"any_": ["train-and-check"]}}})
    assert {"evaluate", "promote"} <= {each["name"] for each in tasks}

    rule = "--set", "baselines={<b>rule</b>: heating.py:thermostat}"
    scored = user.run("evaluate", "checked heating/1", *rule, "--json").json
    assert scored["environment"]["kwargs"]["year"] == 2023
    worst = user.run("replay", "checked heating/1", *rule, "--out", "episode.html", "--json").json
    assert worst["returns"]["policy"] == min(scored["returns"]) == scored["returns"][worst["episode"]]
    assert (
        user.run("replay", "checked heating/1", "--episode", 11, "--json").json["returns"]["policy"]
        == scored["returns"][11]
    )
    assert "episodes 0 to 19" in user.run("replay", "checked heating", "--episode", 20, code=2).stderr
    first = runs_of(user, "checked heating")[0].info
    with new_page(user.prefect.login, 1280, 800) as page:
        page.goto(Path(worst["path"]).as_uri())
        assert page.locator("h2").all_inner_texts() == ["Reward", "Metrics", "Actions", "Observations"]
        charts = ["reward", "return so far", "cold_hours", "energy_kwh", "action", *(f"state[{i}]" for i in range(5))]
        assert page.locator("figcaption").all_inner_texts() == charts
        assert page.locator(".legend").inner_text().split() == ["This", "version", "<b>rule</b>", "the", "champion"]
        shown = page.get_by_role("row", name="Return").get_by_role("cell").all_inner_texts()
        wanted = [worst["returns"][name] for name in ("policy", "<b>rule</b>", "the champion")]
        assert list(map(float, shown)) == pytest.approx(wanted, abs=0.06)
        lines = page.get_by_role("img", name="state[0]").locator("path")
        assert [line.evaluate("path => Math.round(path.getBBox().width)") for line in lines.all()] == [1000] * 3
        for kind in ("worst", "median"):
            page.goto("about:blank")
            page.goto(
                f"{user.up['mlflow_url']}/#/experiments/{first.experiment_id}/runs/{first.run_id}/artifacts/episodes/{kind}.html"
            )
            inside = page.frame_locator("iframe").locator("body")
            expect(inside).to_contain_text(f"The {kind} of 20 episodes")
            number = int(re.search(r"episode (\d+)", inside.locator("h1").inner_text())[1])
            assert scored["returns"][number] == sorted(scored["returns"])[0 if kind == "worst" else 10]


def test_list_shows_what_exists_and_clean_takes_only_what_nothing_needs(user):
    (user.project / "demand").write_text("0")
    register(user, "shelf", *((product, None) for product in (1, 2, 3, 0, 1, 2, 3, 1)))
    user.run("promote", "shelf/4")
    user.mlflow.set_registered_model_alias("shelf", "staging", "2")
    baselines = f"baselines={{old: shelf/3, by id: '{user.mlflow.get_model_version('shelf', '7').source}'}}"
    user.run("schedule", "shelf", "--flow", "retrain", "--cron", "0 2 29 2 *", "--set", baselines)
    user.python(
        "import flows.tracking.store as s; s.open_store().client.copy_model_version('models:/shelf/8', 'shelf')"
    )
    user.run("schedule", "--pause", "shelf")
    (entry,) = user.prefect.call("/deployments/name/retrain/shelf%20schedule")["schedules"]
    assert not entry["active"]
    finished = user.run("train", *QUICK, "--name", "shelf", "--no-promote", "--json").json
    (user.project / "closed").touch()
    running = user.start("train", *QUICK, "--name", "shelf")
    try:
        running.wait_for(lambda: "Training shelf" in running.stderr)
        (shelf,) = (each for each in user.run("list", "--json").json["names"] if each["name"] == "shelf")
        assert (shelf["champion"]["version"], shelf["latest_version"], len(shelf["running"])) == (4, 10, 1)
        assert shelf["champion"]["return_mean"] == pytest.approx(4, abs=0.5) and shelf["schedules"][0]["paused"]
        assert re.search(r"(?s) 4 +champion +promoted.* 2 +staging", user.run("list", "shelf").stdout)

        def size():
            folders = user.home / "artifacts", user.home / "checkpoints"
            return sum(file.stat().st_size for folder in folders for file in folder.rglob("*") if file.is_file())

        before = size()
        assert "10min" in user.run("clean", "--older-than", "6m", "--yes", code=2).stderr
        assert user.run("clean", "shelf", "--yes", "--json").json["items"] == []
        planned = user.run("clean", "shelf", "--older-than", "0d", "--json").json
        found = {(each["kind"], each["version"] or each["run_id"]) for each in planned["items"]}
        assert found == {("version", 5), ("version", 6), ("version", 10), ("checkpoint", finished["run_id"])}
        assert size() == before
        assert user.run("clean", "shelf", "--older-than", "0d", "--yes", "--json").json["bytes"] == before - size() > 0
    finally:
        (user.project / "closed").unlink()
    assert "models:/shelf/11" in running.wait().stdout
    assert [each["version"] for each in user.run("list", "shelf", "--json").json["versions"]] == [
        11,
        9,
        8,
        7,
        4,
        3,
        2,
        1,
    ]
    assert user.run("rollback", "shelf", "--json").json["champion_version"] == 1


def test_artifacts_lie_in_an_s3_store(user):
    import boto3

    url = f"http://127.0.0.1:{(port := free_port())}"
    keys = {"aws_access_key_id": "test", "aws_secret_access_key": "test"}
    variables = {name.upper(): value for name, value in keys.items()} | {"AWS_EC2_METADATA_DISABLED": "true"}
    variables |= {"RLCORE_ARTIFACT_ROOT": "s3://shelf/team", "MLFLOW_S3_ENDPOINT_URL": url}
    with serving([PROGRAMS / "moto_server", "-H", "127.0.0.1", "-p", str(port)], url):
        (store := boto3.client("s3", "us-east-1", endpoint_url=url, **keys)).create_bucket(Bucket="shelf")

        def stored():
            return " ".join(each["Key"] for each in store.list_objects_v2(Bucket="shelf")["Contents"])

        run_id = user.run("train", *QUICK, "--name", "bucket", "--json", **variables).json["run_id"]
        assert not (user.home / "artifacts" / run_id).exists()
        shutil.rmtree(user.home / "checkpoints" / run_id)
        assert "Resuming at step 64" in user.run("resume", run_id, "--steps", 128, **variables).stderr
        assert (stored().count("MLmodel"), stored().count("checkpoint-")) == (2, 1)
        user.run("clean", "bucket", "--older-than", "0d", "--yes", **variables)
        assert stored().count("MLmodel") == 1
        assert user.run("evaluate", "bucket", "--json", **variables).json["episodes"] == 20

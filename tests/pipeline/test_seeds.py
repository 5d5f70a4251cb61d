"""Two groups of seeds from the command line, and what `compare`, its report and MLflow's UI make of them."""

import json
import re
import signal
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from pipeline.browsing import new_page
from pipeline.harness import eventually, free_port, logged_steps, request, serving
from pipeline.operations import market_user, runs_of, weights
from playwright.sync_api import expect

NAME = "<img src=x onerror=document.title='run'> é"
UNLUCKY = '''

class Unlucky(Market):
    """Raises an error once, well into the life of a process, while the file `unlucky` exists."""

    def step(self, action):
        if (HERE / "unlucky").exists() and self.breaks():
            (HERE / "unlucky").unlink()
            raise ZeroDivisionError("the till is broken")
        return super().step(action)

    def breaks(self, steps=[]):
        steps.append(1)
        return len(steps) == 1000
'''


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    user = market_user(tmp_path_factory.mktemp("seeds"))
    with (user.project / "market.py").open("a") as file:
        file.write(UNLUCKY)
    train = ["train", "market.yaml", "--name", NAME, "--steps", 1536, "--set", "environment.id=market.py:Unlucky"]
    train += ["--set", "evaluation.every=512", "--set", "agent.entropy_weight=0"]
    good = user.run(*train, "--seeds", 5, "--json").json
    (user.project / "unlucky").touch()
    poor = user.run(*train, "--seeds", 5, "--parallel", 1, "--set", "agent.learning_rate=1e-9", "--json", code=1)
    left = user.processes()
    compared = user.run("compare", NAME, "--json").json
    return SimpleNamespace(user=user, train=train, good=good, poor=poor, compared=compared, left=left)


def test_seeds_are_flat_runs_of_one_group_logged_at_identical_steps(study):
    client, printed = study.user.mlflow, study.good["runs"]
    runs = [client.get_run(each["run_id"]) for each in printed]
    assert [run.data.params["training.seed"] for run in runs] == list("01234")
    (group,) = {run.data.tags["group"] for run in runs}
    assert [run.info.run_name for run in runs] == [f"{group} seed {seed}" for seed in range(5)]
    assert not any("mlflow.parentRunId" in run.data.tags for run in runs)
    assert "agent.discount = 0" in runs[0].data.tags["mlflow.note.content"]
    for key in ("evaluation/return", "train/return", "loss/policy"):
        (steps,) = {tuple(logged_steps(client, run.info.run_id, key)) for run in runs}
        assert steps[-1] == 1536
    best = max(each["return_mean"] for each in printed)
    assert [each["return_mean"] for each in printed if each["model_uri"] == each["champion_uri"]] == [best]


def test_one_failed_run_does_not_stop_the_others(study):
    printed = study.poor.json
    (failed,) = printed["failed"]
    assert sorted([failed["seed"], *(run["seed"] for run in printed["runs"])]) == [0, 1, 2, 3, 4]
    assert (
        failed["seed"] < 4 and f"seed {failed['seed']}: " in printed["error"] and "till is broken" in printed["error"]
    )
    assert study.user.mlflow.get_run(failed["run_id"]).info.status == "FAILED"
    states = study.user.query("prefect.db", "select state_type from task_run where name like 'seed %'")
    assert sorted(states) == [("COMPLETED",)] * 9 + [("FAILED",)]
    assert study.left == []


def test_compare_names_the_winner_and_counts_the_failure(study):
    found, scores = study.compared, sorted(run["return_mean"] for run in study.good["runs"])
    good, poor = found["groups"]
    assert (found["verdict"], found["winner"]) == ("winner", good["name"])
    assert [(each["seeds"], each["failed"], each["steps"]) for each in (good, poor)] == [(5, 0, 1536), (4, 1, 1536)]
    assert [each["settings"] for each in (good, poor)] == [{"agent.learning_rate": rate} for rate in ("0.01", "1e-09")]
    assert (good["name"], poor["name"]) == ("ppo", "ppo learning_rate=1e-09")
    assert good["return_iqm"] == pytest.approx(sum(scores[1:4]) / 3)
    assert found["environments"][0]["random_return"] == pytest.approx(1.6, abs=0.7)
    assert re.search(r"1e-09 +4 +1 failed", study.user.run("compare", NAME).stdout)
    assert "there is no experiment 'nothing'" in study.user.run("compare", "nothing", code=2).stderr


def test_the_links_open_the_groups_their_curves_and_the_report(study, tmp_path):
    port, user = free_port(), study.user
    command = study.good["runs"][0]["ui_command"].replace("--port 5000", f"--port {port}")
    view, report = (study.compared[key].replace(":5000/", f":{port}/") for key in ("view_url", "report_url"))
    scores = [
        sorted((run["return_mean"] for run in each["runs"]), reverse=True) for each in (study.good, study.poor.json)
    ]
    login, health = (user.home / "prefect/password").read_text().strip(), f"http://127.0.0.1:{port}/health"
    with serving(["sh", "-c", command], health, env=user.environ()), new_page(login, 1280, 800) as page:
        assert request(view)[0] == 401
        page.goto(view)
        expect(groups := page.get_by_text("Group: ppo")).to_have_count(2)
        assert not any(each.evaluate("text => text.scrollWidth > text.clientWidth") for each in groups.all())
        colors = [each.input_value() for each in page.locator("input[type=color]").all()]
        assert colors == ["#2272b4", "#de7921"], "blue and orange"
        page.goto(report)
        cell = page.frame_locator("iframe").get_by_role("cell", name="ppo learning_rate=1e-09").first
        assert cell.bounding_box()["width"] > 100 and cell.bounding_box()["height"] < 100
        page.set_viewport_size({"width": 2000, "height": 850})
        page.goto(view)
        expect(page.get_by_role("columnheader").filter(has_text="agent.learning_rate").first).to_be_visible()
        expect(page.get_by_role("columnheader").filter(has_text="agent.discount")).to_have_count(0)
        cells = page.locator("[role=gridcell][col-id*='score/return']")
        expect(cells).to_have_count(12)
        shown = [cell.inner_text() for cell in sorted(cells.all(), key=lambda cell: cell.bounding_box()["y"])]
        assert [float(text) for text in shown[1:6] + shown[7:11]] == pytest.approx(scores[0] + scores[1])
        page.screenshot(path=tmp_path / "table.png")

        page.locator("label:has(input[value=CHART])").click()
        chart = page.locator(".js-plotly-plot").first
        expect(chart.locator("path.js-fill")).to_have_count(2)  # a band for each group
        page.screenshot(path=tmp_path / "curves.png")

        page.goto(report)
        expect(page.frame_locator("iframe").get_by_role("heading", name=NAME)).to_be_visible()

        page.goto("about:blank")
        requests = []
        page.on("request", lambda request: requests.append(request.url))
        page.goto(Path(study.compared["report"]).as_uri())
        assert (page.title(), page.locator("img, script").count(), len(requests)) == (f"{NAME}: comparison", 0, 1)
        for text in ("Learning curves", "random actions", "Probability of improvement", "1 failed"):
            expect(page.get_by_text(text, exact=True)).to_be_visible()
    assert eventually(lambda: not user.processes())


def test_a_seed_in_a_group_learns_the_same_weights_as_alone(study):
    alone = study.user.run(*study.train, "--name", "alone", "--seed", 3, "--json").json
    found = [weights(study.user, run["model_uri"]) for run in (alone, *study.good["runs"][3:])]
    assert found[0] == found[1] != found[2]


def test_a_run_whose_process_is_killed_goes_on_in_another_and_learns_the_same(study):
    user, slow = study.user, study.user.project / "slow"
    slow.touch()
    try:
        command = user.start(*study.train, "--name", "killed", "--seed", 3, "--seeds", 1, "--json")
        command.wait_for(lambda: any("checkpoint_steps" in run.data.tags for run in runs_of(user, "killed")))
        next(each for each in user.process_handles() if "flows.executors.worker" in each.info["cmdline"]).kill()
    finally:
        slow.unlink()
    (run,) = command.wait().json["runs"]
    assert "goes on from its latest checkpoint" in command.stderr and len(runs_of(user, "killed")) == 1
    assert weights(user, run["model_uri"]) == weights(user, study.good["runs"][3]["model_uri"])


@pytest.mark.parametrize("score", ["nan", "inf"])
def test_a_score_that_is_not_finite_counts_as_a_failure(study, score):
    run_id = study.poor.json["runs"][["nan", "inf"].index(score)]["run_id"]
    study.user.mlflow.log_metric(run_id, "score/return", float(score), step=10**6)
    found = study.user.run("compare", NAME, "--json").json
    assert found["groups"][0]["name"] == "ppo" and run_id not in found["groups"][1]["run_ids"]
    assert found["groups"][1]["failed"] + found["groups"][1]["seeds"] == 5


def test_ctrl_c_saves_the_runs_under_way_and_starts_no_more(study):
    user = study.user
    command = user.start(*study.train, "--name", "stopped", "--steps", "10M", "--seeds", 9, "--parallel", 2, "--json")
    command.wait_for(lambda: any(run.data.metrics for run in runs_of(user, "stopped")))
    command.process.send_signal(signal.SIGINT)
    assert len(command.wait(1).json["stopped"]) == 9
    runs = runs_of(user, "stopped")
    assert len(runs) <= 2 and {run.info.status for run in runs} == {"KILLED"}
    assert any(int(run.data.tags.get("checkpoint_steps", 0)) for run in runs)
    assert user.processes() == []
    own = "select id from flow_run where name = 'train stopped'"
    assert set(user.query("prefect.db", f"select state_name from task_run where flow_run_id = ({own})")) == {
        ("Completed",)
    }
    assert not user.query("prefect.db", f"select message from log where level >= 40 and flow_run_id = ({own})")
    (group,) = user.run("compare", "stopped", "--json").json["groups"]
    steps = [int(run.data.tags.get("checkpoint_steps", 0)) for run in runs]
    assert min(steps) <= group["steps"] <= max(steps)


def test_five_seeds_and_five_learning_rates_trace_the_update_once(study):
    program = """
import json, threading
from flows.executors.base import RunRequest
from flows.executors.work import work
from flows.experiment import load_experiment
from rlcore.algorithms.programs import _programs

changes = [{"training": {"seed": seed}} for seed in range(5)]
changes += [{"agent": {"learning_rate": n / 100}} for n in range(1, 6)]
small = {"name": "traced", "training": {"steps": 512}, "evaluation": {"every": 512}}
scores = []
for key, change in enumerate(changes):
    experiment = load_experiment("CartPole-v1", [small, change]).model_dump(mode="json")
    scores.append(work(RunRequest(str(key), "", experiment, is_trial=True), threading.Event()).score)
print(json.dumps([scores, [len(each.run.programs) for each in _programs.values()]]))
"""
    scores, traces = json.loads(
        subprocess.check_output([sys.executable, "-P", "-c", program], env=study.user.environ())
    )
    assert None not in scores and len(set(scores[:5])) > 1 and len(set(scores[5:])) > 1
    assert traces == [1]

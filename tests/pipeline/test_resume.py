"""One run's life on a team's MLflow server: stopped, moved to another home, killed, and finished."""

import json
import os
import re
import signal
from contextlib import ExitStack
from types import SimpleNamespace

import pytest
from pipeline.harness import User, eventually, free_port, logged_steps, mlflow_server, settings


@pytest.fixture(scope="module")
def life(tmp_path_factory):
    """Plays the story once, and notes what was true at each stage."""
    seen = SimpleNamespace()
    with ExitStack() as stack:
        url = stack.enter_context(mlflow_server(tmp_path_factory.mktemp("team"), free_port()))
        here, there = (User.create(tmp_path_factory.mktemp(name), MLFLOW_TRACKING_URI=url) for name in "ab")
        client = here.mlflow

        def start(user, *arguments, delay=0.02):
            command = user.start(*arguments, "--json", SHOP_DELAY=str(delay))
            stack.callback(command.process.kill)
            return command

        def progress():
            return max(logged_steps(client, run_id, "loss/policy"), default=0)

        # A round takes minutes at this pace, so both interruptions come in the middle of the first.
        first = start(here, "train", "shop.py:Shop", "--steps", 12_800, *settings(evaluation__every=12_800))
        run_id = first.wait_for(lambda: re.search(r"run (\w{32})", first.stderr))[1]
        first.wait_for(progress)
        seen.intruders = [start(user, "resume", run_id) for user in (here, there)]
        for intruder in seen.intruders:
            intruder.wait(2)
        first.process.send_signal(signal.SIGTERM)
        seen.stopped, seen.run_after_stop = first.wait(1), client.get_run(run_id)
        seen.checkpoint = int(seen.run_after_stop.data.tags["checkpoint_steps"])
        seen.left_after_stop = here.processes()

        here.project.rename(here.project.with_name("on another machine"))
        seen.moved = start(there, "resume", run_id)
        seen.moved.wait_for(lambda: progress() > seen.checkpoint)
        seen.moved.process.kill()
        seen.moved.wait(-signal.SIGKILL)
        eventually(lambda: not there.processes())
        seen.run_after_kill, seen.logged_before_kill = client.get_run(run_id), progress()

        seen.finished = start(there, "resume", run_id, "--steps", "14k", delay=0)
        seen.finished.wait_for(lambda: "Resuming" in seen.finished.stderr)
        os.kill(json.loads((there.home / "prefect" / "server.json").read_text())["pid"], signal.SIGKILL)
        seen.finished.wait()
        seen.again = there.run("resume", run_id, code=2)
        yield SimpleNamespace(**vars(seen), here=here, there=there, client=client, run_id=run_id, url=url)


def test_a_run_that_is_being_trained_cannot_be_resumed_from_any_home(life):
    for intruder in life.intruders:
        assert "is being trained by another process" in intruder.json["error"]


def test_sigterm_saves_a_checkpoint_and_does_not_finish_the_run(life):
    assert life.run_after_stop.info.status == "KILLED"
    assert 0 < life.checkpoint < 12_800
    assert life.stopped.json["run_id"] == life.run_id
    assert f"rlcore resume {life.run_id}" in life.stopped.stderr
    assert "Traceback" not in life.stopped.stderr
    assert life.here.query("prefect.db", "select state_type from flow_run") == [("CANCELLED",)]
    assert life.left_after_stop == []


def test_another_home_goes_on_from_the_servers_checkpoint(life):
    assert f"Resuming at step {life.checkpoint:,}:" in life.moved.stderr
    assert not (life.there.home / "mlflow.db").exists()


def test_a_killed_run_is_not_finished_and_goes_on_from_its_checkpoint(life):
    assert life.run_after_kill.info.status == "RUNNING"
    assert life.logged_before_kill > life.checkpoint
    assert f"Resuming at step {life.checkpoint:,}:" in life.finished.stderr


def test_steps_that_were_trained_twice_are_logged_once(life):
    run = life.client.get_run(life.run_id)
    assert logged_steps(life.client, life.run_id, "loss/policy") == list(range(128, 14_081, 128))
    for key in run.data.metrics:
        steps = logged_steps(life.client, life.run_id, key)
        assert len(steps) == len(set(steps)), key


def test_a_larger_budget_finishes_the_same_run_with_the_same_parameters(life):
    result, run = life.finished.json, life.client.get_run(life.run_id)
    assert (result["run_id"], result["steps"], result["model_uri"]) == (life.run_id, 14_080, "models:/Shop/1")
    assert (run.info.status, run.data.tags["training.steps"]) == ("FINISHED", "14080")
    assert run.data.params == life.run_after_stop.data.params
    assert len(life.client.search_runs([run.info.experiment_id])) == 1
    assert len(life.client.list_artifacts(life.run_id, "checkpoint")) == 2
    assert result["run_url"].startswith(life.url)
    assert result["ui_command"] is None


def test_the_result_is_delivered_although_prefects_server_died(life):
    assert "note: The model is registered, but Prefect could not be told" in life.finished.stderr
    assert "Traceback" not in life.finished.stderr
    assert "ws://" not in life.finished.stderr


def test_a_finished_run_needs_a_larger_budget(life):
    assert "has finished its 14,080 steps" in life.again.stderr


def test_a_model_is_evaluated_through_the_server(life):
    result = life.there.run("evaluate", "Shop", "--json").json
    assert result["return_mean"] == life.finished.json["return_mean"]

"""Writing to MLflow while its server comes and goes, without training."""

import logging

import pytest
from mlflow import MlflowClient
from pipeline.harness import eventually, free_port, logged_steps, mlflow_server

from flows.experiment import load_experiment
from flows.support.processes import Process
from flows.tracking.abandoned import close_abandoned
from flows.tracking.registry import model_name
from flows.tracking.runs import TrackedRun, create_run
from flows.tracking.store import Store
from rlcore import InputError, TrainingError


@pytest.fixture(scope="module")
def experiment():
    return load_experiment("CartPole-v1", [{"tracking": {"system_metrics": False}}])


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    uri = f"sqlite:///{tmp_path_factory.mktemp('store')}/mlflow.db"
    return Store(uri, MlflowClient(uri))


def started(store, experiment, run_id=None):
    run = TrackedRun(store, run_id or create_run(store, experiment, {}, {}))
    run.start(experiment, {})
    return run


def checkpoint(text):
    def save(folder):
        folder.mkdir(exist_ok=True)
        (folder / "checkpoint.json").write_text(text)

    return save


def test_what_is_logged_during_an_outage_arrives_afterwards_once(experiment, tmp_path, caplog, monkeypatch):
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
    port = free_port()
    with mlflow_server(tmp_path, port) as url:
        store = Store(url, MlflowClient(url))
        run = started(store, experiment)

    with caplog.at_level(logging.WARNING, "flows"):
        for step in range(1, 1501):
            run.log_metrics({"loss": step}, step)
        run.save_checkpoint(checkpoint("during the outage"), 1500)
        eventually(lambda: "MLflow does not answer" in caplog.text)

    with mlflow_server(tmp_path, port):
        run.flush(give_up=lambda: False)
        run.end("FINISHED")
        assert logged_steps(store.client, run.id, "loss") == list(range(1, 1501))
        stored = store.client.get_run(run.id)
        assert (stored.info.status, stored.data.tags["checkpoint_steps"]) == ("FINISHED", "1500")


def test_metrics_that_a_killed_process_never_sent_arrive_when_it_is_resumed(store, experiment):
    run = started(store, experiment)
    run.log_metrics({"loss": 1}, 1)
    run.flush(give_up=lambda: False)
    run._uploader.close()
    run.log_metrics({"loss": 2}, 2)
    run.release()

    resumed = started(store, experiment, run.id)
    resumed.log_metrics({"loss": 20}, 2)
    resumed.log_metrics({"loss": 3}, 3)
    resumed.end("FINISHED")
    history = store.client.get_metric_history(run.id, "loss")
    assert sorted((metric.step, metric.value) for metric in history) == [(1, 1), (2, 2), (3, 3)]


def test_odd_metric_names_and_values_do_not_cost_the_others(store, experiment):
    run = started(store, experiment)
    run.log_metrics({"entropy/50% <b>/..": 1, "loss": float("nan"), "return": 2}, 1)
    run.end("FINISHED")
    metrics = store.client.get_run(run.id).data.metrics
    assert (metrics["entropy/50_ _b_/_"], metrics["return"]) == (1, 2)
    assert metrics["loss"] != metrics["loss"]


def test_a_silent_holder_loses_the_run_and_stops_writing(store, experiment, tmp_path, monkeypatch):
    sleeper = started(store, experiment)
    monkeypatch.setenv("RLCORE_HOME", str(tmp_path))
    with pytest.raises(InputError, match="being trained by another process"):
        TrackedRun(store, sleeper.id)

    monkeypatch.setattr("flows.tracking.claim._SILENT_SECONDS", -5)
    successor = started(store, experiment, sleeper.id)
    sleeper.log_metrics({"loss": 1}, 1)
    with pytest.raises(TrainingError, match="taken over"):
        sleeper.flush(give_up=lambda: False)
    sleeper.end("FAILED")
    stored = store.client.get_run(sleeper.id)
    assert (stored.info.status, stored.data.metrics) == ("RUNNING", {})
    successor.end("FINISHED")


def test_model_names_are_kept_where_possible_and_never_collide():
    assert [model_name(name) for name in ("Serial-v0", "cart pole", "é 1.5")] == [
        "Serial-v0",
        "cart pole",
        "é 1.5",
    ]
    odd = ["a/b", "a:b", "a@b", "a%b", "a#b", "a'b", "..", "???"]
    names = [model_name(name) for name in odd]
    assert len(set(names)) == len(odd)
    assert all(name.replace("-", "").isalnum() and model_name(name) == name for name in names)


def test_a_checkpoint_that_a_killed_process_never_uploaded_arrives_when_it_is_resumed(store, experiment):
    run = started(store, experiment)
    run._uploader.close()
    run.save_checkpoint(checkpoint("the last"), 7)
    run.release()
    resumed = started(store, experiment, run.id)
    resumed.catch_up_store(7)
    resumed.end("FINISHED")
    assert store.client.get_run(run.id).data.tags["checkpoint_steps"] == "7"
    assert [file.path for file in store.client.list_artifacts(run.id, "checkpoint")] == ["checkpoint/checkpoint.json"]


def test_a_run_whose_process_dies_before_it_begins_does_not_stay_running(store, experiment, monkeypatch):
    whole = create_run(store, experiment, {}, {})
    with monkeypatch.context() as patch:
        patch.setattr(store.client, "log_text", lambda *_: None)
        without_settings = create_run(store, experiment, {}, {})
    monkeypatch.setattr(Process, "is_alive", lambda self: False)
    close_abandoned(store)
    found = [store.client.get_run(run_id).info for run_id in (whole, without_settings)]
    assert [(info.status, info.lifecycle_stage) for info in found] == [("KILLED", "active"), ("KILLED", "deleted")]

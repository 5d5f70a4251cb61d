"""A search from the command line that is killed half way. `benchmarks.tuning` does the same at full size."""

import json
from collections import Counter
from pathlib import Path
from types import SimpleNamespace

import pytest
from pipeline.harness import eventually, logged_steps
from pipeline.operations import NAME, market_user, runs_of

from flows.experiment import load_experiment
from flows.experiment.reading import read_file

POOR = """
name: market é
environment: {id: "market.py:Market", count: 4}
agent: {rollout_steps: 32, epochs: 4, discount: 0, learning_rate: 1e-9, network: {hidden: [8]}}
training: {steps: 1024}
evaluation: {every: 512}
tuning:
  sampler: grid
  space: {agent.learning_rate: [1e-9, 0.02, 0.03, 0.04, 0.05, 2e-9, 3e-9, 1e30]}
  seeds: 2
  finalists: 1
  final_seeds: 4
"""


def ended_runs(user):
    runs = runs_of(user, f"{NAME} tuning") if (user.home / "checkpoints").exists() else []
    return {run.info.run_id: run.info.end_time for run in runs if run.info.status == "FINISHED"}


@pytest.fixture(scope="module")
def search(tmp_path_factory):
    user = market_user(tmp_path_factory.mktemp("tune"))
    (user.project / "poor.yaml").write_text(POOR)
    command = "tune", "poor.yaml", "--parallel", 1
    first, closed = user.start(*command), user.project / "closed"
    try:
        first.wait_for(lambda: "trial 2 " in first.stderr)
        closed.touch()  # It holds the search, and gets no further.
        twin = user.run(*command, code=2)
    finally:
        first.process.kill()
        closed.unlink(missing_ok=True)
    eventually(lambda: not user.processes())
    before = ended_runs(user)
    second = user.run(*command, "--json")
    return SimpleNamespace(user=user, command=command, twin=twin, before=before, second=second, result=second.json)


def test_a_killed_search_goes_on_without_repeating_a_run(search):
    assert len(search.before) >= 6 and ended_runs(search.user).items() > search.before.items()
    assert "Going on after 3 of 8" in search.second.stderr
    runs = runs_of(search.user, f"{NAME} tuning")
    assert set(Counter((run.data.tags["trial"], run.data.params["training.seed"]) for run in runs).values()) == {1}
    assert "RUNNING" not in {run.info.status for run in runs}
    assert "going on already" in search.twin.stderr


def test_poor_trials_are_pruned_and_one_that_diverges_fails_alone(search):
    assert [trial["state"] for trial in search.result["trials"]] == ["complete"] * 5 + ["pruned"] * 2 + ["failed"]
    pruned = [run for run in runs_of(search.user, f"{NAME} tuning") if run.data.tags["trial"] == "trial 5"]
    assert [run.info.status for run in pruned] == ["KILLED"]
    assert logged_steps(search.user.mlflow, pruned[0].info.run_id, "evaluation/return") == [512]
    assert search.user.mlflow.search_registered_models() == []


def test_the_best_is_confirmed_on_fresh_seeds_and_written_as_an_experiment_file(search):
    result, client = search.result, search.user.mlflow
    best, untuned = result["finalists"]
    for finalist in (best, untuned):
        assert [client.get_run(run).data.params["training.seed"] for run in finalist["run_ids"]] == list("2345")
    assert result["return_mean"] == pytest.approx(4, abs=0.3) and result["untuned_return"] < 3
    tuned = load_experiment(result["path"])
    assert tuned.agent.learning_rate == result["params"]["agent.learning_rate"] > 0.01
    assert (tuned.name, tuned.training.steps, tuned.tuning.space) == (NAME, 1024, {})
    written = read_file(Path(result["path"]))
    assert list(written) == ["name", "environment", "agent", "training", "evaluation"]
    assert written["environment"] == {"id": "market.py:Market", "count": 4} and "clip_range" not in written["agent"]
    record = Path(client.download_artifacts(result["search_id"], "trials.json"))
    assert len(json.loads(record.read_text())["trials"]) == 8


def test_a_finished_search_trains_nothing_again(search):
    before = ended_runs(search.user)
    again = search.user.run(*search.command)
    assert f"trial {search.result['best_trial']}. It earns" in again.stdout
    assert ended_runs(search.user) == before and len(list(search.user.project.glob("*tuned*"))) == 1

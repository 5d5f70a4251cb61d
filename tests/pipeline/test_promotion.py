"""The gate, the history and rollbacks, through real commands."""

import json
import math
import re
import signal
import time
from pathlib import Path

import numpy as np
import pytest
from pipeline.harness import User, eventually, free_port, logged_steps, mlflow_server
from pipeline.operations import NAME, market_user, register

from flows.analysis.statistics import Sample, paired_interval
from flows.experiment import MonitorSettings
from flows.monitor import has_shifted

ROOT = Path(__file__).parents[2]

NOISE = {
    "normal": lambda rng, size: rng.normal(size=size),
    "skewed": lambda rng, size: 1 - rng.exponential(size=size),
    "rare failures": lambda rng, size: 0.05 - (rng.random(size) < 0.05),
    "wins and losses": lambda rng, size: rng.integers(2, size=size) - 0.5,
}


@pytest.mark.parametrize("noise", NOISE)
def test_an_equally_good_challenger_is_promoted_at_most_one_time_in_twenty(noise):
    """Each noise has a mean of 0. The champion has the same one, or none."""
    rng, luck = np.random.default_rng(0), np.random.default_rng(1).normal(100, 30, 100)
    for champions in (0, 1):
        trials = ((luck + NOISE[noise](rng, 100), luck + champions * NOISE[noise](rng, 100)) for _ in range(4000))
        assert np.mean([paired_interval(*pair, 0.95)[0] > 0 for pair in trials]) <= 0.05


def test_pairing_finds_a_small_gain_under_large_noise_and_an_identical_challenger_gains_nothing():
    rng = np.random.default_rng(0)
    luck = rng.normal(100, 30, 100)
    low, high = paired_interval(luck + 1 + rng.normal(size=100), luck, 0.95)
    assert 0.7 < low < 1 < high < 1.3
    assert paired_interval(luck, luck, 0.95) == (0, 0)


@pytest.mark.parametrize("noise", NOISE)
def test_the_monitor_rarely_raises_a_false_alarm_even_from_a_short_baseline(noise):
    rng, settings = np.random.default_rng(0), MonitorSettings(min_effect=0)
    looks = ((Sample.of(NOISE[noise](rng, 20)), Sample.of(NOISE[noise](rng, 100))) for _ in range(3000))
    assert np.mean([has_shifted(*pair, settings) for pair in looks]) < 0.004


@pytest.mark.parametrize(
    ("now", "std", "shifted"), [(80, 5, True), (120, 5, True), (97, 0.1, False), (80, 200, False), (90, 0, True)]
)
def test_a_shift_counts_in_either_direction_if_it_is_both_clear_and_large(now, std, shifted):
    assert has_shifted(Sample(100, std, 100), Sample(now, std, 100), MonitorSettings()) == shifted


def champion(user, name):
    return user.mlflow.get_registered_model(name).aliases.get("champion")


@pytest.fixture(scope="module")
def user(tmp_path_factory):
    return market_user(tmp_path_factory.mktemp("promotion"))


def test_a_model_that_cannot_load_or_has_no_finite_score_is_logged_but_never_champion(user):
    register(user, "flawed", (0, "unloadable"), (0, "nan"), (0, "inf"))
    assert champion(user, "flawed") is None and len(user.mlflow.search_model_versions("name = 'flawed'")) == 3
    assert math.isnan(
        user.mlflow.get_run(user.mlflow.get_model_version("flawed", "2").run_id).data.metrics["score/return"]
    )
    register(user, "flawed", (1, None))
    assert "only_in_training" in user.run("promote", "flawed/1", "--json").json["why"]
    assert "fresh process" in user.run("promote", "flawed/1", "--force", code=1).stderr
    assert "not a finite number" in user.run("promote", "flawed/3", "--force", code=1).stderr
    assert int(champion(user, "flawed")) == 4


def test_promotions_pass_one_gate_and_rollbacks_walk_back_through_them(user):
    register(user, "ladder", (1, None), (2, None), (3, None), (0, None))
    assert not user.run("promote", "ladder/2", "--set", "promotion.margin=0.5", "--json").json["promoted"]
    together = [user.start("promote", f"ladder/{version}", "--json") for version in (2, 4)]
    earlier, later = sorted((command.wait().json for command in together), key=lambda decision: decision["number"])
    assert later["previous_version"] == earlier["champion_version"] == earlier["challenger_version"]
    assert int(champion(user, "ladder")) == 4
    worse = user.run("promote", "ladder/3", "--json").json
    assert (worse["promoted"], worse["champion_version"]) == (False, 4)
    assert worse["difference_interval"] == pytest.approx([-2.8, -2.8], abs=1e-6), "both play the same episodes"
    assert user.run("promote", "ladder/3", "--force", "--json").json["verdict"] == "forced"

    line = [4, 2, 1] if earlier["challenger_version"] == 2 else [4, 1]
    assert [user.run("rollback", "ladder", "--json").json["champion_version"] for _ in line] == line
    assert "no earlier champion" in user.run("rollback", "ladder", code=2).stderr
    history = user.run("history", "ladder", "--json").json["decisions"]
    assert [d["verdict"] for d in history[:2] + history[4:7]] == [
        "first",
        "refused",
        "refused",
        "forced",
        "rolled back",
    ]
    assert all(decision["baseline"]["version"] == decision["champion_version"] for decision in history)
    assert user.mlflow.get_model_version("ladder", "3").tags["verdict"] == "rolled back"


KILLS = """
import itertools, json, os, mlflow
from flows import promotion
from flows.tracking import decisions, registry
from flows.tracking.store import open_store

promotion.problem_in_fresh_process = lambda uri: None  # It takes most of the time, and writes nothing.
store, third = open_store(), registry.Version("killed", 3)
experiment = promotion.fetch(third).experiment
changes = {
    3: lambda: promotion.challenge(store, third, experiment, force=True),
    2: lambda: promotion.rollback(store, "killed"),
}

def is_killed(change, writes):
    left = iter(range(writes))
    def dying(write):
        return lambda *arguments: (write(*arguments), next(left, None) is None and os._exit(9))
    if not (child := os.fork()):
        for name in ("set_registered_model_tag", "set_registered_model_alias", "set_model_version_tag"):
            setattr(mlflow.MlflowClient, name, dying(getattr(mlflow.MlflowClient, name)))
        change()
        os._exit(0)
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 9

for before, after in ((2, 3), (3, 2)):
    for writes in itertools.count():
        if registry.champion_of(store, "killed").number != before:
            assert changes[before]().champion_version == before
        if not is_killed(changes[after], writes):
            break
        decisions.settle(store, "killed")
        last, shown = decisions.history(store, "killed")[-1], store.client.get_model_version("killed", "3").tags
        champion = registry.champion_of(store, "killed").number
        print(json.dumps([after, writes, champion, last.champion_version, last.verdict, shown.get("verdict")]))
assert is_killed(changes[3], 1)
"""


def test_a_kill_after_any_write_leaves_a_history_that_agrees_with_the_alias(user):
    register(user, "killed", (1, None), (2, None), (3, None))
    user.run("promote", "killed/2", "--force")
    seen = list(map(json.loads, user.python(KILLS).splitlines()))
    assert [each[0] for each in seen] == [3] * 8 + [2] * 6
    for wanted, writes, alias, recorded, verdict, shown in seen:
        writes -= wanted == 3  # A promotion first stores its figures, which change nothing.
        assert alias == recorded and (alias == wanted) == (writes > 0)
        assert writes < 0 or verdict == (shown if writes else "not carried out")
    assert "not carried out" in user.run("history", "killed").stdout.splitlines()[-2]
    assert user.run("monitor", "killed", "--json").json["baseline_return"] == pytest.approx(0.8, abs=0.2)
    assert user.run("rollback", "killed", "--json").json["champion_version"] == 1


def test_two_retrainings_at_once_give_one_champion_and_old_checkpoints_go_unless_a_rollback_needs_them(user):
    first = user.run("train", "market.yaml", "--set", "tracking.keep_checkpoints=1", "--json").json
    (user.project / "demand").write_text("2")
    try:
        together = [user.start("retrain", NAME, "--json") for _ in range(2)]
        winner, loser = sorted((command.wait().json for command in together), key=lambda decision: decision["number"])
        assert (winner["promoted"], winner["champion_version"]) == (True, 2)
        assert (loser["promoted"], loser["previous_version"], loser["champion_version"]) == (False, 2, 2)
        last = user.run("retrain", NAME, "--steps", 128, "--from-scratch", "--json").json
    finally:
        (user.project / "demand").write_text("0")
    runs = [each["run_id"] for each in (first, winner, loser, last)]
    assert [(user.home / "checkpoints" / run).exists() for run in runs] == [True, True, False, True]
    assert [len(user.mlflow.list_artifacts(run, "checkpoint")) for run in runs] == [2, 2, 0, 2]
    assert [user.mlflow.get_run(run).data.params["warm_start"] for run in runs[2:]] == [f"models:/{NAME}/2", "null"]
    assert "was pruned" in user.run("resume", loser["run_id"], "--steps", "1M", code=2).stderr
    assert "no worker would answer" in user.run("trigger", NAME, code=2).stderr


def test_when_demand_halves_on_a_real_supply_chain_a_challenger_is_promoted_and_a_worse_one_is_not(tmp_path):
    user, quiet = User.create(tmp_path), ["--set", "tracking.video=false", "--set", "evaluation.episodes=20"]
    user.run("train", ROOT / "deployments/experiments/inventory.yaml", "--steps", "40k", *quiet)
    halved = ["--set", "environment.kwargs.demand_config.base_mu=10"]
    better = user.run("retrain", "inventory", "--steps", "40k", *halved, "--json").json
    assert better["promoted"] and better["challenger_return"] > better["champion_return"] + 50
    untrained = ["--steps", 1024, "--from-scratch", "--set", "environment.kwargs.demand_config.base_mu=11"]
    worse = user.run("retrain", "inventory", *untrained, "--json").json
    assert (worse["promoted"], worse["champion_version"]) == (False, 2)
    kept = user.run("evaluate", "inventory", "--json").json["return_mean"]
    assert kept == pytest.approx(float(user.mlflow.get_model_version("inventory", "2").tags["return_mean"]))


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_a_command_that_is_interrupted_or_killed_does_not_stay_running_and_leaves_no_process(user, number):
    arguments = ["--name", f"signal {number}", "--steps", "10M", "--set", "environment.workers=2"]
    command = user.start("train", "market.yaml", *arguments)
    run_id = command.wait_for(lambda: re.search(r"run (\w{32})", command.stderr))[1]
    command.wait_for(lambda: "checkpoint_steps" in user.mlflow.get_run(run_id).data.tags)
    command.process.send_signal(number)
    command.wait(1 if number == signal.SIGINT else -number)
    eventually(lambda: not user.processes())
    user.run("status")
    assert user.mlflow.get_run(run_id).info.status == "KILLED"


def test_training_goes_on_through_two_minutes_without_mlflow_and_every_metric_arrives_once(tmp_path):
    port, user = free_port(), market_user(tmp_path)
    (user.project / "slow").touch()
    with mlflow_server(tmp_path, port) as url:
        user.env["MLFLOW_TRACKING_URI"] = url
        command = user.start("train", "market.yaml", "--steps", 12_800, "--set", "evaluation.every=512", "--json")
        command.wait_for(lambda: "evaluation" in command.stderr)
    try:
        before, until = command.stderr.count("evaluation"), time.monotonic() + 120
        command.wait_for(lambda: time.monotonic() > until and command.stderr.count("evaluation") > before + 3)
        with mlflow_server(tmp_path, port):
            (user.project / "slow").unlink()
            run_id = command.wait().json["run_id"]
            assert logged_steps(user.mlflow, run_id, "loss/policy") == list(range(128, 12_801, 128))
            assert logged_steps(user.mlflow, run_id, "evaluation/return") == list(range(512, 12_801, 512))
    finally:
        command.process.kill()
    assert command.stderr.count("MLflow does not answer") == 1

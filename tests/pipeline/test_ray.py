"""Runs on a real Ray cluster of two nodes on loopback, which share no folder with the command."""

import json
import os
import tempfile
from collections import Counter
from contextlib import ExitStack, suppress
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
from pipeline.harness import PROGRAMS, eventually, free_port, logged_steps, mlflow_server
from pipeline.operations import NAME, market_user, runs_of, weights

pytestmark = pytest.mark.slow

ON_A_NODE = '''

class Remote(Market):
    """On a node, it insists on being a copy. It waits in its second round while the node's file `hold` exists."""

    steps = 0

    def step(self, action):
        if node := os.environ.get("NODE_HOME"):
            assert "mon projet" not in __file__
            self.steps += 1
            while self.steps == 200 and (Path(node) / "hold").exists():
                (Path(node) / "held").touch()
                time.sleep(0.1)
        return super().step(action)
'''


def start_node(stack, *arguments):
    """With this file in its home, a head does not ask cloud metadata addresses where it is."""
    home = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="ray", ignore_cleanup_errors=True)))
    (home / "ray_bootstrap_config.yaml").write_text("max_workers: 0\n")
    env = os.environ | {"HOME": str(home), "NODE_HOME": str(home), "RAY_TMPDIR": str(home)}
    env |= {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
    command = [PROGRAMS / "ray", "start", "--block", "--node-ip-address=127.0.0.1", "--disable-usage-stats"]
    command += ["--num-cpus=1", "--num-gpus=1", "--object-store-memory=100000000", "--min-worker-port=0"]
    command += ["--max-worker-port=0", "--dashboard-agent-listen-port=0", *arguments]
    log = stack.enter_context((home / "log").open("w"))
    process = psutil.Popen(command, env=env | {"PYTHONUNBUFFERED": "1"}, cwd=home, stdout=log, stderr=log)

    def kill():
        with suppress(psutil.NoSuchProcess):
            for each in [process, *process.children(recursive=True)]:
                with suppress(psutil.NoSuchProcess):
                    each.kill()
        process.wait()

    def is_up():
        assert process.poll() is None, (home / "log").read_text()
        return "Ray runtime started" in (home / "log").read_text()

    stack.callback(kill)
    eventually(is_up)
    return SimpleNamespace(home=home, kill=kill)


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with ExitStack() as stack:
        url, port = stack.enter_context(mlflow_server(tmp_path_factory.mktemp("team"), free_port())), free_port()
        address = f"127.0.0.1:{port}"
        start_node(stack, "--head", f"--port={port}", "--include-dashboard=false")
        second = start_node(stack, f"--address={address}")
        user = market_user(
            tmp_path_factory.mktemp("ray"), MLFLOW_TRACKING_URI=url, RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0"
        )
        with (user.project / "market.py").open("a") as file:
            file.write(ON_A_NODE)
        small = ["--steps", 1024, "--set", "evaluation.every=512", "--set", "environment.id=market.py:Remote"]
        yield SimpleNamespace(user=user, second=second, address=address, small=small, ray=["--ray", address])


def test_a_search_outlives_a_node_and_records_every_trial_once(cluster):
    user, node = cluster.user, cluster.second
    tuning = {"sampler": "grid", "space": {"agent.learning_rate": [0.01, 0.02, 0.03, 0.04]}}
    tuning |= {"seeds": 1, "finalists": 1, "final_seeds": 1}
    (node.home / "hold").touch()
    options = ["--set", f"tuning={json.dumps(tuning)}", "--set", "resources.gpus=0.5", "--set", "training.device=auto"]
    command = user.start("tune", "market.yaml", *cluster.small, *cluster.ray, *options, "--json")

    def waiting_run():
        """The one on the second node, once the other node has had time to finish a run."""
        runs = runs_of(user, f"{NAME} tuning")
        held = [run for run in runs[:2] if run.info.status == "RUNNING" and "checkpoint_steps" in run.data.tags]
        return (node.home / "held").exists() and len(runs) > 2 and len(held) == 1 and held[0]

    try:
        lost = command.wait_for(waiting_run)
        node.kill()
        result = command.wait().json
    finally:
        command.process.kill()
    assert [(trial["number"], trial["state"]) for trial in result["trials"]] == [(n, "complete") for n in range(4)]
    runs = runs_of(user, f"{NAME} tuning")
    in_search = Counter(run.data.tags["trial"] for run in runs if run.data.params["training.seed"] == "0")
    assert in_search == {f"trial {number}": 1 for number in range(4)}
    assert [run.info.status for run in runs] == ["FINISHED"] * 6
    assert f"{lost.data.tags['trial']}, seed 0 goes on from its latest checkpoint" in command.stderr
    assert logged_steps(user.mlflow, lost.info.run_id, "loss/policy") == list(range(128, 1025, 128))
    states = Counter(user.query("prefect.db", "select state_type from task_run"))
    assert states == {("COMPLETED",): 6, ("CRASHED",): 1}


def test_a_seed_on_the_cluster_learns_the_same_weights_as_here(cluster):
    user, train = cluster.user, ["train", "market.yaml", *cluster.small, "--json"]
    here = user.start(*train, "--name", "here", "--seed", 1)
    there = user.run(*train, *cluster.ray, "--seeds", 2).json["runs"]
    assert weights(user, here.wait().json["model_uri"]) == weights(user, there[1]["model_uri"])
    assert there[0]["champion_uri"] in {run["model_uri"] for run in there}


@pytest.mark.parametrize(
    ("options", "variables", "message"),
    [
        (["--set", "resources.cpus=2"], {}, "a run needs 2 CPUs and 0 GPUs, and no node has that much"),
        ([], {"MLFLOW_TRACKING_URI": ""}, "must name an MLflow server"),
        (["--ray", "127.0.0.1:{free}"], {}, "no Ray cluster answers"),
    ],
)
def test_what_the_cluster_cannot_do_fails_at_once_and_leaves_no_run(cluster, options, variables, message):
    options = [option.format(free=free_port()) for option in options]
    refusal = cluster.user.run("train", "market.yaml", "--name", "no", *cluster.ray, *options, code=2, **variables)
    assert message in refusal.stderr and runs_of(cluster.user, "no") == []

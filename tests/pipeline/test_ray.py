"""Runs on a real Ray cluster of two nodes on loopback, which share no folder with the command."""

import json
import os
import secrets
import sys
import tempfile
from collections import Counter
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from subprocess import PIPE
from types import SimpleNamespace

import psutil
import pytest
from pipeline.harness import eventually, free_port, logged_steps, mlflow_server
from pipeline.operations import NAME, market_user, runs_of, weights

from flows.tracking.store import Store
from rlcore.errors import InputError

PRIVATE = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex(32)}
"""Ray stays on loopback, and lets in only these tests."""

ON_A_NODE = '''

class Remote(Market):
    """On a node, it insists on being a copy. It waits in its second round while the node's file `hold` exists."""

    steps = 0

    def step(self, action):
        if node := os.environ.get("NODE"):
            assert "mon projet" not in __file__
            self.steps += 1
            Path(f"{node}.stepped").touch()
            while self.steps == 200 and (Path(node) / "hold").exists():
                (Path(node) / "held").touch()
                time.sleep(0.1)
        return super().step(action)
'''


TWO_NODES = """
import json, os, sys
from ray.cluster_utils import Cluster

cluster, size = Cluster(), dict(num_cpus=1, num_gpus=1, object_store_memory=10**8, node_ip_address="127.0.0.1")
for name in ("first", "second"):
    os.environ["NODE"] = os.path.abspath(name)
    node = cluster.add_node(include_dashboard=False, **size)
with open("nodes.tmp", "w") as file:
    json.dump({"address": cluster.address, "second": node.all_processes["raylet"][0].process.pid}, file)
os.rename("nodes.tmp", "nodes.json")
sys.stdin.read()
"""


def kill_with_children(process):
    with suppress(psutil.NoSuchProcess):
        for each in [process, *process.children(recursive=True)]:
            with suppress(psutil.NoSuchProcess):
                each.kill()


def start_cluster(stack):
    """With this file in its home, a head does not ask cloud metadata addresses where it is."""
    home = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="ray", ignore_cleanup_errors=True)))
    (home / "ray_bootstrap_config.yaml").write_text("max_workers: 0\n")
    env = os.environ | PRIVATE | {"HOME": str(home), "RAY_TMPDIR": str(home), "RAY_USAGE_STATS_ENABLED": "0"}
    env["RAY_worker_niceness"] = "0"  # At Ray's default of 15, the tests beside these leave its workers no time.
    process = stack.enter_context(psutil.Popen([sys.executable, "-c", TWO_NODES], env=env, cwd=home, stdin=PIPE))
    stack.callback(kill_with_children, process)
    eventually(lambda: process.poll() is not None or (home / "nodes.json").exists())
    nodes = json.loads((home / "nodes.json").read_text())
    (home / "second").mkdir()
    return nodes["address"], SimpleNamespace(folder=home / "second", process=psutil.Process(nodes["second"]))


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with ExitStack() as stack:
        url = stack.enter_context(mlflow_server(tmp_path_factory.mktemp("team"), free_port()))
        address, second = start_cluster(stack)
        user = market_user(tmp_path_factory.mktemp("ray"), MLFLOW_TRACKING_URI=url, **PRIVATE)
        with (user.project / "market.py").open("a") as file:
            file.write(ON_A_NODE)
        small = ["--steps", 1024, "--set", "evaluation.every=512", "--set", "environment.id=market.py:Remote"]
        yield SimpleNamespace(user=user, second=second, address=address, small=small, ray=["--ray", address])


def test_the_copies_of_one_run_step_on_both_nodes_and_it_learns_the_same_weights_as_here(cluster):
    user, train = cluster.user, ["train", "market.yaml", *cluster.small, "--json"]
    here = user.start(*train, "--name", "here", "--seed", 1)
    spread = ["--set", "environment.workers=2", "--set", "resources.nodes=2", "--set", "resources.gpus=0.5"]
    there = user.run(*train, *cluster.ray, "--seeds", 1, "--seed", 1, *spread).json["runs"]
    assert {file.stem for file in cluster.second.folder.parent.glob("*.stepped")} == {"first", "second"}
    assert weights(user, here.wait().json["model_uri"]) == weights(user, there[0]["model_uri"])
    assert there[0]["champion_uri"] in {run["model_uri"] for run in there}


LOSING_A_WORKER = """
import sys
from flows.executors.cluster import ray
from flows.executors.remote_workers import reserving, spreading


def step_twice():
    import numpy as np
    from rlcore.envs import factory_for, inspect_environment, make_vector_env
    from rlcore.errors import TrainingError

    factory, actions = factory_for("CartPole-v1", workers=2), {"action": np.zeros(2, int)}
    with spreading({}):
        envs = make_vector_env(factory, inspect_environment(factory), 2)
    envs.reset([0, 1], [0, 1])
    rewards = envs.step([0, 1], actions).reward.tolist()
    ray.kill(envs._workers[1].worker._relay)
    try:
        while True:
            envs.reset([0, 1], [0, 1])
    except TrainingError as error:
        return rewards, str(error)


with ray.init(sys.argv[1], log_to_driver=False), reserving({"CPU": 1, "GPU": 0}, 2) as options:
    print(*ray.get(ray.remote(step_twice).options(**options).remote(), timeout=300))
"""


def test_a_lost_worker_on_another_node_is_named(cluster, tmp_path):
    printed = cluster.user.python(LOSING_A_WORKER, cluster.address, cwd=tmp_path)
    assert "[1.0, 1.0] Worker 1 (on the run's node 2, copies 1 to 1) was lost" in printed


def test_a_search_outlives_a_node_and_records_every_trial_once(cluster):
    user, node = cluster.user, cluster.second
    tuning = {"sampler": "grid", "space": {"agent.learning_rate": [0.01, 0.02, 0.03, 0.04]}}
    tuning |= {"seeds": 1, "finalists": 1, "final_seeds": 1}
    (node.folder / "hold").touch()
    options = ["--set", f"tuning={json.dumps(tuning)}", "--json"]
    command = user.start("tune", "market.yaml", *cluster.small, *cluster.ray, *options)

    def waiting_run():
        """The one on the second node, once the other node has had time to finish a run."""
        runs = runs_of(user, f"{NAME} tuning")
        held = [run for run in runs[:2] if run.info.status == "RUNNING" and "checkpoint_steps" in run.data.tags]
        return (node.folder / "held").exists() and len(runs) > 2 and len(held) == 1 and held[0]

    try:
        lost = command.wait_for(waiting_run)
        kill_with_children(node.process)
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
    search = "select flow_run.id from flow_run join flow on flow.id = flow_id where flow.name like '%tune%'"
    states = Counter(user.query("prefect.db", f"select state_type from task_run where flow_run_id in ({search})"))
    assert states == {("COMPLETED",): 6, ("CRASHED",): 1}


def test_a_cluster_on_this_machine_needs_no_server_and_any_other_does(cluster):
    from flows.executors.cluster import require_servers, why_folders_are_needed

    user = replace(cluster.user, env=PRIVATE)
    result = user.run("train", "market.yaml", *cluster.small, *cluster.ray, "--json").json
    assert user.mlflow.get_run(result["run_id"]).info.status == "FINISHED" and weights(user, result["model_uri"])
    for each, message in ((user, "must name an MLflow server"), (cluster.user, "a server that all can reach")):
        store = Store(each.store_uri, each.mlflow)
        with pytest.raises(InputError, match=message):
            require_servers(store, why_folders_are_needed(store, NAME))


@pytest.mark.parametrize(
    ("options", "variables", "message"),
    [
        (["--set", "resources.cpus=2"], {}, "a run needs 2 CPUs and 0 GPUs, and no node has that much"),
        (["--set", "resources.nodes=3", "--set", "environment.workers=3"], {}, "fewer than 3 nodes have that much"),
        (["--set", "resources.nodes=2"], {}, "environment.workers and environment.count must be at least that"),
        ([], {"RAY_AUTH_TOKEN": "wrong"}, "cannot join the Ray cluster"),
        (["--ray", "127.0.0.1:{free}"], {}, "no Ray cluster answers"),
    ],
)
def test_what_the_cluster_cannot_do_fails_at_once_and_leaves_no_run(cluster, options, variables, message):
    options = [option.format(free=free_port()) for option in options]
    refusal = cluster.user.run("train", "market.yaml", "--name", "no", *cluster.ray, *options, code=2, **variables)
    assert message in refusal.stderr and runs_of(cluster.user, "no") == []

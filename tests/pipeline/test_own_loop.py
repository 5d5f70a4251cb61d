"""Agents from the user's own loop in MLflow, demonstrations in a flow, and `rlcore convert`."""

import json
import re
import shutil
from pathlib import Path

from pipeline.harness import logged_steps

ROOT = Path(__file__).parents[2]
WITHOUT_ENVIRONMENT = """
import json, flows, mlflow, rlcore

def play(agent, steps):
    for step in range(steps):
        action = agent.act({"state": [0.0] * 4, "action_mask": [1, 1]})
        agent.observe(reward=2.0, terminal=step % 5 == 4)

agent = rlcore.Agent.create("random", states={"type": "float", "shape": 4}, actions={"type": "int", "num_values": 2})
try:
    with flows.track(agent, "plant", every=10) as first:
        play(agent, 20)
        agent.save("saved")
        play(agent, 10)
        raise OSError("the plant is down")
except OSError:
    status = mlflow.get_run(first.run_id).info.status
agent = rlcore.Agent.load("saved")
with flows.track(agent, "plant", every=10, run_id=first.run_id) as run:
    play(agent, 25)
model = mlflow.pyfunc.load_model("models:/plant@champion")
masked = model.predict({"state": [[0] * 4] * 9, "action_mask": [[0, 1]] * 9})
print(json.dumps([run.run_id, status, first.model_uri, run.model_uri, masked["action"].tolist()]))
"""


def test_the_manuals_loop_is_tracked_and_its_traces_start_a_flow(regular):
    page = (ROOT / "docs/own-loop.md").read_text()
    regular.python("\n".join(re.findall(r"^```python\n(.*?)^```", page, re.DOTALL | re.MULTILINE)))
    client = regular.mlflow
    version = client.get_model_version_by_alias("balance", "champion")
    run = client.get_run(version.run_id)
    assert (run.info.status, run.data.tags["driver"], run.data.params["agent.type"]) == (
        "FINISHED",
        "interactive",
        "ppo",
    )
    assert {"train/return", "loss/policy", "score/return"} <= set(run.data.metrics)
    assert version.tags["scored_on"] == "fresh episodes"
    assert regular.run("evaluate", "balance", "--json").json["return_mean"] == run.data.metrics["score/return"]
    assert "your own loop" in regular.run("resume", version.run_id, code=2).stderr

    (regular.project / "files").mkdir()
    experiment = re.search(r"^```yaml\n(.*?)^```", page, re.DOTALL | re.MULTILINE)[1]
    (regular.project / "files/run.yaml").write_text(experiment)
    assert "no traces in" in regular.run("train", "files/run.yaml", code=2).stderr
    shutil.copytree(regular.project / "traces", regular.project / "files/traces")
    result = regular.run("train", "files/run.yaml", "--steps", 256, "--set", "tracking.video=false", "--json").json
    assert result["return_mean"] >= 450
    assert logged_steps(client, result["run_id"], "evaluation/return")[0] == 0
    used = [client.get_run(run_id).inputs.dataset_inputs[0].dataset for run_id in (result["run_id"], version.run_id)]
    assert used[0].digest == used[1].digest and json.loads(used[0].profile)["steps"] == 5000
    listed = Path(client.download_artifacts(result["run_id"], "demonstrations.json", regular.project)).read_text()
    assert {Path(file["path"]) for file in json.loads(listed)["files"]} == set(
        (regular.project / "files/traces").iterdir()
    )


def test_a_loop_without_an_environment_fails_resumes_and_registers(regular):
    run_id, status, unregistered, uri, masked = json.loads(regular.python(WITHOUT_ENVIRONMENT).splitlines()[-1])
    assert (status, unregistered, uri, masked) == ("FAILED", None, "models:/plant/1", [1] * 9)
    client = regular.mlflow
    assert logged_steps(client, run_id, "train/return") == [10, 20, 30, 40, 45]
    assert (
        client.get_run(run_id).info.status == "FINISHED" and "score/return" not in client.get_run(run_id).data.metrics
    )
    tags = client.get_model_version("plant", "1").tags
    assert (tags["scored_on"], tags["return_mean"]) == ("training episodes", "10.0")
    assert "Give one as environment.id" in regular.run("evaluate", "plant", code=2).stderr
    assert regular.run("evaluate", "plant", "--set", "environment.id=CartPole-v1", "--json").json["return_mean"] > 5


def test_a_converted_file_trains_on_a_tensorforce_class(regular):
    shutil.copy(ROOT / "tests/migration/plants.py", regular.project)
    page = (ROOT / "docs/tensorforce.md").read_text()
    (regular.project / "agent.json").write_text(re.search(r"^```json\n(.*?)^```", page, re.DOTALL | re.MULTILINE)[1])
    converted = regular.run("convert", "agent.json", "--out", "run.yaml", "--json").json
    assert [notice.partition(":")[0] for notice in converted["notices"]] == ["variable_noise"]
    assert "# variable_noise: " in (regular.project / "run.yaml").read_text()
    assert "exists already" in regular.run("convert", "agent.json", "--out", "run.yaml", code=2).stderr
    assert "environment" in regular.run("train", "run.yaml", code=2).stderr
    environment = "environment={id: 'plants.py:Thermostat', max_episode_steps: 10}"
    assert regular.run("train", "run.yaml", "--set", environment, "--steps", 3000, "--json").json["return_mean"] == 10

"""A recurrent policy with nested observations and a mask: served by its alias, and exported for other runtimes."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest
from pipeline.harness import PATIENCE, PROGRAMS, REAL, User, free_port, request, serving

import rlcore

REGISTER = """
import flows, rlcore

states = {"stock": {"level": {"shape": 2, "min_value": 0, "max_value": 1}}, "day": {"type": "int", "num_values": 7}}
actions = {"item": {"type": "int", "num_values": 5}, "price": {"type": "float", "min_value": 10, "max_value": 20}}
agent = rlcore.Agent.create("ppo", states=states, actions=actions, seed=0, network={"recurrent": "lstm", "hidden": [8]})
with flows.track(agent, "shop"):
    for day in range(4):
        agent.act({"stock": {"level": [0.5, day / 4]}, "day": day, "item_mask": [1, 1, 0, 1, 0]})
        agent.observe(reward=1.0, terminal=day == 3)
agent.policy().save("policy")
"""


@pytest.fixture(scope="module")
def user(tmp_path_factory):
    user = User.create(tmp_path_factory.mktemp("serving"))
    command = [sys.executable, "-P", "-c", REGISTER]
    done = subprocess.run(command, env=user.environ(), cwd=user.project, capture_output=True, timeout=PATIENCE)
    assert done.returncode == 0, done.stderr.decode()
    return user


def play_three_episodes(user, predict):
    """`predict` gets a batch and its own last state at each step. The policy plays each episode by itself."""
    policy, rng, carried = rlcore.Policy.load(user.project / "policy"), np.random.default_rng(0), {}
    internals = [policy.initial_internals()] * 3
    for _ in range(4):
        levels, days = rng.random((3, 2), np.float32), rng.integers(7, size=3)
        masks = rng.permuted([[1, 1, 0, 0, 0]] * 3, axis=1)
        columns = {"stock/level": levels.tolist(), "day": days.tolist(), "item_mask": masks.tolist()}
        answer = predict(columns | carried)
        for row in range(3):
            observation = {"stock": {"level": levels[row]}, "day": days[row], "item_mask": masks[row]}
            action, internals[row] = policy.act(observation, internals=internals[row])
            assert answer["item"][row] == action["item"] and masks[row, answer["item"][row]]
            assert answer["price"][row] == pytest.approx(action["price"], abs=1e-5)
            for name, value in internals[row].items():
                np.testing.assert_allclose(answer[f"internals/{name}"][row], value, atol=1e-5)
        carried = {name: value for name, value in answer.items() if name.startswith("internals/")}
    assert len(carried) == 2
    forgetful = predict(columns)
    assert not any(np.allclose(forgetful[name], value, atol=1e-3) for name, value in carried.items())
    return columns, carried


def test_the_champion_is_served_with_batches_masks_and_recurrent_state(user):
    port = free_port()
    command = [PROGRAMS / "rlcore", "serve", "shop", "--port", str(port)]
    url, env = f"http://127.0.0.1:{port}", user.environ(PATH=os.defpath, **REAL)

    def predict(inputs):
        status, text = request(f"{url}/invocations", {"inputs": inputs})
        assert status == 200, text
        return json.loads(text)["predictions"]

    with serving(command, f"{url}/ping", cwd=user.project, env=env):
        columns, carried = play_three_episodes(user, predict)
        rows = [{name: values[row] for name, values in (columns | carried).items()} for row in range(3)]
        assert predict(rows) == predict(columns | carried)
        for change, message in [
            ({name: value[:2] for name, value in carried.items()}, "The internals have the shapes"),
            ({"item_mask": [[0] * 5] * 3}, "allows no value"),
        ]:
            status, text = request(f"{url}/invocations", {"inputs": columns | change})
            assert status == 400 and message in text


@pytest.mark.parametrize("format", ["onnx", "saved-model"])
def test_the_command_exports_a_file_that_plays_as_the_policy_does(user, format, tmp_path):
    from rlcore.exporting import onnx_format, saved_model_format

    folder = tmp_path / "dossier é"
    done = user.run("export", "shop", "--format", format, "--out", folder, "--json")
    assert (done.json, done.stderr) == ({"model_uri": "models:/shop/1", "format": format, "path": str(folder)}, "")
    play_three_episodes(user, (onnx_format if format == "onnx" else saved_model_format).load(folder))


def test_the_command_exports_numpy_without_tensorflow(user, tmp_path):
    done = user.run("export", "shop", "--out", tmp_path, PYTHONPROFILEIMPORTTIME="1", **REAL)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert {"mlflow", "tensorflow", "onnxruntime"} & imported == {"mlflow"}
    play_three_episodes(user, rlcore.Policy.load(tmp_path).predict)

"""The registered model: loaded by MLflow alone, served, evaluated and exported."""

import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from pipeline.harness import PROGRAMS, REAL, free_port, request, serving

import rlcore

STATES = np.random.default_rng(0).normal(size=(50, 4))

WITHOUT_OUR_PACKAGES = """
import json, sys

for name in ("rlcore", "flows", "tensorflow", "keras", "gymnasium", "prefect"):
    sys.modules[name] = None

import mlflow, numpy as np, pandas as pd

cart, shop = map(mlflow.pyfunc.load_model, sys.argv[1:])
states, levels = np.array(json.load(sys.stdin)), np.zeros((5, 2))
records = pd.DataFrame({"stock/level": list(levels), "action_mask": list(np.eye(5))})
print(json.dumps({
    "float64": cart.predict(states).tolist(),
    "float32": cart.predict(states.astype("float32")).tolist(),
    "named": cart.predict({"state": states})["action"].tolist(),
    "table": cart.predict(pd.DataFrame(states)).tolist(),
    "example": list(cart.predict(cart.input_example)),
    "masked": shop.predict({"stock/level": levels, "action_mask": np.eye(5)})["action"].tolist(),
    "records": shop.predict(records)["action"].tolist(),
    "signature": [[spec.name, spec.shape] for spec in shop.metadata.get_input_schema().inputs],
    "requirements": open(mlflow.pyfunc.get_model_dependencies(sys.argv[1])).read().split(),
}))
"""


@pytest.fixture(scope="module")
def exported(first_runs, tmp_path_factory):
    folder = tmp_path_factory.mktemp("export") / "new folder"
    result = first_runs.user.run("export", "cart pole", "--format", "numpy", "--out", folder, "--json").json
    assert result == {"model_uri": "models:/cart pole/1", "format": "numpy", "path": str(folder)}
    return rlcore.Policy.load(folder)


def test_the_model_acts_without_this_package_or_tensorflow(first_runs, exported):
    user = first_runs.user
    done = subprocess.run(
        [
            sys.executable,
            "-P",
            "-c",
            WITHOUT_OUR_PACKAGES,
            "models:/cart pole@champion",
            first_runs.shop.json["model_uri"],
        ],
        input=json.dumps(STATES.tolist()),
        env=user.environ(MLFLOW_TRACKING_URI=user.store_uri, **REAL),
        cwd=user.project,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    answers, actions = json.loads(done.stdout), [int(exported.act(state)) for state in STATES]
    assert set(actions) == {0, 1}
    assert [answers[form] for form in ("float64", "float32", "named", "table")] == [actions] * 4
    assert answers["example"] == ["action"]
    assert answers["masked"] == answers["records"] == [0, 1, 2, 3, 4]
    assert answers["signature"] == [["stock/level", [-1, 2]], ["action_mask", [-1, 5]]]
    assert [line.partition("==")[0] for line in answers["requirements"]] == ["mlflow", "numpy"]


def test_mlflow_serves_the_model(first_runs):
    user, port = first_runs.user, free_port()
    command = [PROGRAMS / "mlflow", "models", "serve", "--env-manager", "local", "--host", "127.0.0.1"]
    command += ["--port", str(port), "--model-uri", first_runs.shop.json["model_uri"]]
    url, env = f"http://127.0.0.1:{port}", user.environ(MLFLOW_TRACKING_URI=user.store_uri, **REAL)
    with serving(command, f"{url}/ping", cwd=user.project, env=env):

        def ask(inputs):
            status, text = request(f"{url}/invocations", {"inputs": inputs})
            return json.loads(text)["predictions"] if status == 200 else status

        only_third = [0, 0, 1, 0, 0]
        assert ask({"stock/level": [[0.5, 1]], "action_mask": [only_third]}) == {"action": [2]}
        assert ask([{"stock/level": [0.5, 1], "action_mask": only_third}] * 2) == {"action": [2, 2]}
        assert ask([[0.5, 1]]) == ask({"stock/level": [[0.5, 1]]}) == 400
        assert ask([{"stock/level": [0.5, 1]}, {"stock/level": [0.5, 1], "action_mask": only_third}]) == 400


def test_the_manuals_examples_load_the_model_and_run_its_export(first_runs, exported, tmp_path):
    user, page = first_runs.user, (Path(__file__).parents[2] / "docs/serving.md").read_text()
    loading, _, onnx = re.findall(r"^```python\n(.*?)^```", page, re.DOTALL | re.MULTILINE)
    rlcore.export(exported, tmp_path / "exported", "onnx")
    check = f"states = np.array({STATES.tolist()}); print(model.predict(states).tolist())\n"
    check += "print(predict({'state': states}, len(states))['action'].tolist())"
    command = [sys.executable, "-P", "-c", "\n".join([loading.replace("CartPole-v1", "cart pole"), onnx, check])]
    env = user.environ(MLFLOW_TRACKING_URI=user.store_uri, ORT_DISABLE_TELEMETRY="1")
    printed = subprocess.check_output(command, env=env, cwd=tmp_path, text=True)
    assert printed.splitlines() == [str([int(exported.act(state)) for state in STATES])] * 2


def test_evaluate_repeats_the_score_of_training(first_runs):
    trained = first_runs.cart.json
    result = first_runs.user.run("evaluate", trained["model_uri"].removeprefix("models:/"), "--json").json
    assert result["return_mean"] == trained["return_mean"] == pytest.approx(np.mean(result["returns"]))
    assert len(result["returns"]) == 20


def test_evaluate_finds_the_users_file_from_elsewhere_and_takes_changes(first_runs, tmp_path):
    change = "environment.kwargs.price=0"
    result = first_runs.user.run(
        "evaluate", first_runs.odd_name, "--episodes", 3, "--set", change, "--json", cwd=tmp_path
    ).json
    assert result["returns"] == [0, 0, 0]
    assert first_runs.shop.json["return_mean"] > 0


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["evaluate", "cart"], "there is no model 'cart'"),
        (["evaluate", "cart pole/9"], "there is no cart pole/9; the model has @champion, /1, /2"),
        (["evaluate", "cart pole", "--set", "agent.discount=0.5"], "only environment.*"),
        (["evaluate", "cart pole", "--set", "environment.id=Pendulum-v1"], "state"),
        (["export", "cart pole", "--out", "flows"], "is not an empty folder"),
        (["resume", "0" * 32], "there is no run"),
    ],
)
def test_a_wrong_model_or_run_is_refused_and_changes_nothing(first_runs, arguments, message):
    user = first_runs.user
    before = user.run_counts(), sorted(user.project.rglob("*.py"))
    refusal = user.run(*arguments, code=2)
    assert message in refusal.stderr
    assert len(refusal.stderr.splitlines()) == 1
    assert (user.run_counts(), sorted(user.project.rglob("*.py"))) == before
    assert user.processes() == []

"""A baseline and an agent with a replay buffer go through the same pipeline as PPO."""

import json
import subprocess
import sys

ACT = """
import json, sys
import mlflow, numpy as np

masks = {"forced": np.eye(5), "open": np.tile([1, 0, 1, 0, 1], (100, 1))}
print(json.dumps([
    {
        name: model.predict({"stock/level": np.full((len(mask), 2), 0.5), "action_mask": mask})["action"].tolist()
        for name, mask in masks.items()
    }
    for model in map(mlflow.pyfunc.load_model, sys.argv[1:])
]))
"""


def test_random_and_dqn_runs_register_models_that_load_and_act(first_runs):
    user, random, dqn = first_runs.user, first_runs.random.json, first_runs.dqn.json
    assert [random["model_uri"], dqn["model_uri"]] == ["models:/random shop/1", "models:/dqn shop/1"]
    assert dqn["return_mean"] > random["return_mean"]

    done = subprocess.run(
        [sys.executable, "-P", "-c", ACT, random["model_uri"], dqn["model_uri"]],
        env=user.environ(MLFLOW_TRACKING_URI=user.store_uri),
        cwd=user.project,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    by_chance, learned = json.loads(done.stdout)
    assert by_chance["forced"] == learned["forced"] == [0, 1, 2, 3, 4]
    assert (set(by_chance["open"]), set(learned["open"])) == ({0, 2, 4}, {4})

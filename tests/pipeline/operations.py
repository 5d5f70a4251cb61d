"""A user whose services are up, with an environment whose world can change under it."""

import base64
import json
import subprocess
import sys
import tempfile
import uuid
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import requests
from mlflow.artifacts import download_artifacts
from pipeline.harness import PATIENCE, User, eventually, request

MARKET = '''
import os
import time
from pathlib import Path

import gymnasium as gym
import numpy as np

HERE = Path(__file__).parent


class Market(gym.Env):
    """Pays about 1 for the product that `demand` names. The files `slow`, `closed` and `fatal` hinder training."""

    observation_space, action_space = gym.spaces.Box(0, 1, (1,)), gym.spaces.Discrete(4)

    def __init__(self, password="open sesame"):
        assert password == "open sesame"

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.day, self.wanted = 0, int((HERE / "demand").read_text())
        return self.np_random.random(1, np.float32), {}

    def step(self, action):
        is_training = self.np_random_seed % 4 == 0
        if is_training and (HERE / "slow").exists():
            time.sleep(0.02)
        while is_training and (HERE / "closed").exists():
            time.sleep(0.1)
        if is_training and (HERE / "fatal").exists():
            os._exit(9)
        self.day += 1
        reward = (action == self.wanted) + action / 10 + self.np_random.normal(0, 0.2)
        return self.np_random.random(1, np.float32), reward, self.day == 4, False, {}
'''
EXPERIMENT = """
name: market é
environment: {id: "market.py:Market", count: 4}
agent: {rollout_steps: 32, epochs: 4, discount: 0, learning_rate: 0.01, entropy_weight: 0.5, network: {hidden: [8]}}
training: {steps: 3072}
evaluation: {every: 1536}
promotion: {margin: 1.5}
"""
NAME = "market é"
REGISTER = """
import json, sys, flows, rlcore
from flows.tracking import model

def damaged(package):
    def build(*arguments):
        folder = package(*arguments)
        # It loads here, where this variable is set, and nowhere else.
        with next(folder.rglob("pyfunc.py")).open("a") as file:
            file.write("\\nimport __main__; __main__.only_in_training\\n")
        return folder
    return build

only_in_training, package = True, model._package
for product, flaw in json.loads(sys.argv[2]):
    model._package = damaged(package) if flaw == "unloadable" else package
    agent = rlcore.Agent.create("constant", environment="market.py:Market", action_values=product)
    with flows.track(agent, sys.argv[1]) as run:
        run.register(returns=[float(flaw), 1] if flaw in ("nan", "inf") else None)
"""


def market_user(folder, **env):
    user = User.create(folder, **env)
    for name, text in {"market.py": MARKET, "market.yaml": EXPERIMENT, "demand": "0"}.items():
        (user.project / name).write_text(text)
    return user


def register(user, name, *versions):
    """Policies that always offer one product. Product 0 earns 4, and any other 0.4 times its number."""
    command = [sys.executable, "-P", "-c", REGISTER, name, json.dumps(versions)]
    subprocess.run(command, env=user.environ(), cwd=user.project, check=True)


class Prefect:
    """The server's HTTP API, as any outside system sees it."""

    def __init__(self, up):
        self.url, self.login = up["prefect_url"], Path(up["password_file"]).read_text().strip()
        self.headers = {"Authorization": f"Basic {base64.b64encode(self.login.encode()).decode()}"}

    def call(self, path, body=None, method=None):
        def answer():
            status, text = request(f"{self.url}/api{path}", body, self.headers, method)
            return status != 503 and (status, text)  # Prefect's word for "the database is busy, ask again"

        status, text = eventually(answer)
        assert status in (200, 201, 204), (status, text)
        return json.loads(text) if text else None

    def change(self, path, **values):
        self.call(path, values, "PATCH")

    def runs(self, flow):
        return self.call("/flow_runs/filter", {"flows": {"name": {"any_": [flow]}}, "sort": "EXPECTED_START_TIME_ASC"})

    def wait_for(self, flow, *states, after=None):
        """The first run in one of these states that began after another. A failed one ends the wait."""

        def find():
            for run in self.runs(flow):
                assert run["state_type"] != "FAILED", run["state"]["message"]
                if run["state_name"] in states and (not after or (run["start_time"] or "") > after["end_time"]):
                    return run

        return eventually(find)

    def state(self, run):
        return self.call(f"/flow_runs/{run['id']}")["state_name"]

    def post_events(self, count, **payload):
        event = {
            "event": "rlcore.retrain",
            "resource": {"prefect.resource.id": f"rlcore.model.{NAME}"},
            "payload": payload,
        }
        for _ in range(count):
            self.call("/events", [event | {"id": str(uuid.uuid4()), "occurred": datetime.now(UTC).isoformat()}])


@contextmanager
def services(user):
    """Up on free ports until the block ends. `user.up` is what the command printed."""
    try:
        user.up = user.run("up", "--prefect-port", 0, "--mlflow-port", 0, "--limit", 3, "--json").json
        user.prefect = Prefect(user.up)
        yield user
    finally:
        user.run("down")
        for log in user.home.glob("*/*.log"):
            print(log.name, log.read_text()[-3000:], sep="\n")


@contextmanager
def served(user, *arguments, **variables):
    """The running command, with what it has printed."""
    command = user.start("serve", *arguments, "--port", 0, "--json", **variables)
    try:
        command.wait_for(lambda: command.stdout.endswith("\n"))
        yield command
        command.process.terminate()
        assert "Traceback" not in command.wait().stderr
    finally:
        command.process.kill()


def post(url, body, **headers):
    with requests.Session() as session:
        session.trust_env = False
        content = {"json": body} if isinstance(body, dict) else {"data": body}
        return session.post(url, headers={"Content-Type": "application/json"} | headers, timeout=PATIENCE, **content)


def weights(user, uri):
    """The bytes of a model's policy."""
    version = user.mlflow.get_model_version(*uri.removeprefix("models:/").rsplit("/", 1))
    with tempfile.TemporaryDirectory() as folder:
        location = user.mlflow.get_logged_model(version.source.removeprefix("models:/")).artifact_location
        files = Path(download_artifacts(location, dst_path=folder, tracking_uri=user.store_uri))
        (file,) = files.rglob("policy-*.npz")
        with np.load(file) as arrays:
            return {name: array.tobytes() for name, array in arrays.items()}


def runs_of(user, name):
    """An experiment's MLflow runs that train, the oldest first."""
    experiment = user.mlflow.get_experiment_by_name(name)
    runs = user.mlflow.search_runs([experiment.experiment_id], order_by=["start_time"]) if experiment else []
    return [run for run in runs if "rlcore.kind" not in run.data.tags]

"""Writes what a release stores and offers, for later code to be tested against.

    python run.py python tests/formats/write.py tests/formats/v2

Add a folder when a format's version rises. Never write one again: it stands for what users have.
"""

import inspect
import json
import os
import platform
import re
import shutil
import sqlite3
import subprocess
import sys
import tarfile
import tempfile
from contextlib import closing
from pathlib import Path
from pkgutil import resolve_name

import numpy as np
import typer

import rlcore
import rlcore.tensorforce
from flows.cli import app
from flows.experiment import Experiment, dump_experiment, load_experiment
from rlcore.config import AGENTS
from rlcore.config.fields import keys

ROOT = Path(__file__).parents[2]
STATES = {"stock": {"level": {"shape": 2, "min_value": 0, "max_value": 1}}, "day": {"type": "int", "num_values": 7}}
ACTIONS = {"item": {"type": "int", "num_values": 5}, "price": {"type": "float", "min_value": 10, "max_value": 20}}
SMALL = {"rollout_steps": 16, "batch_size": 16, "normalize_observations": True}
TRAINERS = {
    "ppo": {"driver": "compiled", "epochs": 1, "network": {"hidden": [4]}},
    "dqn": {
        "driver": "host",
        "learning_starts": 32,
        "gradient_steps": 1,
        "memory": {"capacity": 200, "prioritized": True},
        "network": {"hidden": [4]},
    },
}
PUBLIC = [
    *(f"rlcore:{name}" for name in rlcore.__all__),
    *(f"rlcore.tensorforce:{name}" for name in rlcore.tensorforce.__all__),
    *("rlcore.traces:describe", "rlcore.algorithms.base:OnPolicy", "rlcore.algorithms.base:OffPolicy"),
    *("flows:track", "flows.own_loop:Tracking.log", "flows.own_loop:Tracking.register"),
    *("flows.train:train.fn", "flows.train:resume.fn", "flows.retrain:retrain.fn", "flows.monitor:monitor.fn"),
    *("flows.compare:compare.fn", "flows.tune:tune.fn", "flows.recovery:recover.fn"),
]
FOR_ALGORITHMS = [
    f"{module}:{name}"
    for module, names in re.findall(
        r"from (rlcore\S+) import (.*)", (ROOT / "examples/custom_algorithm.py").read_text()
    )
    for name in names.split(", ")
]
"""These stay where they are, whatever becomes of their members."""
INTERNAL = "rlcore:Agent", "rlcore:Policy", "rlcore:Policy.act_batch", "rlcore:Trainer.from_settings"
"""Their arguments are no public types. The two classes have other ways to be made."""
HOME = "@HOME@"


def observation(step):
    level, mask = [step % 3 / 2, step % 5 / 4], np.roll([1, 1, 0, 1, 0], step).tolist()
    return {"stock": {"level": level}, "day": step % 7, "item_mask": mask}


def play(agent, steps):
    for step in steps:
        agent.act(observation(step))
        agent.observe(reward=step % 4, terminal=step % 10 == 9)


def course(policy):
    """What a policy does in one episode."""
    internals, actions = policy.initial_internals(), []
    for step in range(10):
        action, internals = policy.act(observation(step), internals=internals)
        actions += [float(action["item"]), float(action["price"])]
    return actions


def parameters(name):
    """Those that can be given by place, in order, and then the keywords. A `=` marks one with a default."""
    found = resolve_name(name)
    if name in INTERNAL or not callable(found) or (inspect.isclass(found) and issubclass(found, Exception)):
        return [], []
    listed = inspect.signature(found).parameters.values()
    return [
        [each.name + "=" * (each.default is not each.empty) for each in listed if each.kind is kind]
        for kind in (inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY)
    ]


def offered():
    names = list(PUBLIC)
    for name in PUBLIC:
        if inspect.isclass(found := resolve_name(name)) and not issubclass(found, Exception):
            names += [f"{name}.{member}" for member in dir(found) if not member.startswith("_")]
    commands = typer.main.get_command(app).commands
    return {
        "names": {name: parameters(name) for name in names if name not in INTERNAL[2:]},
        "imports": {name: [] for name in FOR_ALGORITHMS},
        "commands": {name: [flag for each in own.params for flag in each.opts] for name, own in commands.items()},
        "settings": {name: list(keys(agent)) for name, agent in AGENTS.items()} | {"": list(keys(Experiment))},
    }


def write_folders(folder):
    network = {"recurrent": "lstm", "recurrent_size": 3, "hidden": [4], "sequence_length": 4}
    own = {"states": STATES, "actions": ACTIONS, "network": network, "epochs": 1, "learning_rate": 0.05, **SMALL}
    with rlcore.Agent.create("ppo", **own) as agent:
        play(agent, range(45))
        agent.save(folder / "agent")
        agent.policy().save(folder / "policy")
    with rlcore.Recorder(folder / "traces", states=STATES, actions=ACTIONS) as recorder:
        for step in range(20):
            action = {"item": step % 5, "price": 10 + step / 2}
            terminal = {9: 1, 19: 2}.get(step, 0)
            recorder.record(observation(step), action, step % 4, terminal, next_states=observation(step + 1))
    expected = {"course": course(agent.policy())}
    for kind, options in TRAINERS.items():
        with rlcore.Trainer({"id": "CartPole-v1", "count": 2}, kind, 128, **SMALL, **options) as trainer:
            trainer.run(96)
            trainer.evaluate()
            trainer.save(folder / f"checkpoint-{kind}")
            trainer.save_best(folder / f"learner-{kind}")
            expected[kind] = [trainer.steps, trainer.episodes, trainer.gradient_steps, trainer.best_return]
    return expected


def anonymous(text, home):
    return text.replace(str(home), HOME).replace(str(home.parent), HOME).replace(platform.platform(), platform.system())


def write_home(folder):
    """Its database goes as SQL text, in which the test puts its own folder."""
    with tempfile.TemporaryDirectory() as scratch:
        home = Path(scratch) / "home"

        def run(*arguments):
            command = [Path(sys.executable).with_name("rlcore"), *arguments, "--json"]
            return json.loads(
                subprocess.check_output(command, cwd=scratch, env=os.environ | {"RLCORE_HOME": str(home)})
            )

        small = "--steps=256", "--set=agent.network.hidden=[4]", "--set=tracking.video=false"
        runs = [run("train", "CartPole-v1", f"--seed={seed}", *small) for seed in range(2)]
        run("promote", "CartPole-v1/2", "--force")
        with closing(sqlite3.connect(home / "mlflow.db")) as database:
            (home / "mlflow.sql").write_text(anonymous("\n".join(database.iterdump()), home))
        for file in home.rglob("MLmodel"):
            file.write_text(anonymous(file.read_text(), home))
        with tarfile.open(folder / "home.tar.xz", "w:xz") as archive:
            for name in ("mlflow.sql", "artifacts", "checkpoints"):
                archive.add(home / name, name)
    return [{key: each[key] for key in ("run_id", "return_mean")} for each in runs]


def main(folder):
    folder.mkdir()
    source = ROOT / "deployments/experiments/inventory.yaml"
    shutil.copy(source, folder / "typed.yaml")
    (folder / "experiment.yaml").write_text(dump_experiment(load_experiment(str(source))))
    expected = write_folders(folder) | {"runs": write_home(folder)}
    (folder / "expected.json").write_text(json.dumps(expected, indent=1) + "\n")
    write_public(folder)


def write_public(folder):
    parts = (
        f'"{part}": {{\n' + ",\n".join(f" {json.dumps(k)}: {json.dumps(v)}" for k, v in entries.items()) + "}"
        for part, entries in offered().items()
    )
    (folder / "public.json").write_text("{" + ",\n".join(parts) + "}\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]))

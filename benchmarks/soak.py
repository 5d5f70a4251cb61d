"""Kills commands with `kill -9` again and again, and checks that nothing is lost.

    python -m benchmarks.soak [--kills 30] [--seed 0] [--jobs ppo-host sac-compiled champion]

A training job is killed at random moments: while the process starts, trains, writes a checkpoint, uploads one, or
registers its model. It is resumed each time. It must end with the same state and metrics as an uninterrupted run, and
with one MLflow run, one model and one value of each metric per step. The job `champion` kills retrainings, promotions
and rollbacks instead. Two jobs run at a time, and all share one new home folder. The exit code is 1 if a check fails.
It needs Unix.
"""

import argparse
import json
import os
import random
import sqlite3
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import partial
from itertools import cycle, islice
from pathlib import Path
from typing import Any

import numpy as np
import psutil

from benchmarks import soak_champion
from benchmarks.command import start, timed

_REPLAYING = {"learning_starts": 256, "gradient_steps": 4, "memory": {"capacity": 3000, "prioritized": True}}
AGENTS: dict[str, tuple[str, dict[str, Any]]] = {
    "ppo": ("CartPole-v1", {"batch_size": 64, "epochs": 2, "normalize_observations": True}),
    "dqn": ("CartPole-v1", _REPLAYING),
    "sac": ("Pendulum-v1", _REPLAYING | {"batch_size": 32, "network": {"hidden": [32]}}),
}
JOBS = [*(f"{agent}-{driver}" for agent in AGENTS for driver in ("host", "compiled")), "champion"]
ROUND = 256
PACED = """
import os, time, rlcore

def paced(self, *arguments, run=rlcore.Trainer.run, **options):
    run(self, *arguments, **options)
    time.sleep(float(os.environ.get("SOAK_PAUSE", 0)))

rlcore.Trainer.run = paced
"""
_PAUSE = 1.0
"""Seconds to sleep after each round of training, so that even a fast machine cannot finish before the last kill."""
_TIMINGS = "system/", "train/steps_per_second", "score/train_seconds"


@dataclass(frozen=True)
class Run:
    """An experiment's run in the home folder. Its files and database are read directly, so polling is fast."""

    home: Path
    name: str

    def query(self, sql: str, *values: str) -> list[Any]:
        with closing(sqlite3.connect(self.home / "mlflow.db", timeout=60)) as database:
            return database.execute(sql, values).fetchall()

    def runs(self) -> list[tuple[str, str]]:
        sql = "select run_uuid, status from runs r join experiments e using (experiment_id) where e.name = ?"
        return self.query(f"{sql} and r.lifecycle_stage = 'active' order by start_time", self.name)

    def id(self) -> str | None:
        """The run's id, or None until it has stored the settings that `resume` needs."""
        return next((run for run, _ in self.runs() if (self.artifacts(run) / "experiment.yaml").exists()), None)

    def artifacts(self, run_id: str) -> Path:
        return self.home / "artifacts" / run_id / "artifacts"

    def folder(self) -> Path:
        return self.home / "checkpoints" / str(self.id())

    def metrics(self) -> list[tuple[str, int, float]]:
        return self.query("select key, step, value from metrics where run_uuid = ? order by key, step", str(self.id()))


def _names(folder: Path) -> set[str]:
    with suppress(FileNotFoundError):
        return set(os.listdir(folder))  # noqa: PTH208
    return set()


def _drafts(folder: Path) -> set[str]:
    """The files in a checkpoint's folder that belong to an unfinished save."""
    with suppress(FileNotFoundError):
        return _names(folder) - {"checkpoint.json", json.loads((folder / "checkpoint.json").read_text())["arrays"]}
    return _names(folder)


def _journal(folder: Path) -> str:
    with suppress(FileNotFoundError):
        return (folder / "metrics.jsonl").read_text()
    return ""


def _wait_for(process: "subprocess.Popen[str]", condition: Callable[[], object], pause: float = 0.05) -> None:
    while not condition():
        if process.poll() is not None:
            raise SystemExit(f"The run ended before it was killed: {process.communicate()[0]}")
        time.sleep(pause)


def _catch(
    process: "subprocess.Popen[str]", run: Run, files: Callable[[], set[str]], stale: set[str], delay: float
) -> None:
    """Suspends the training process at a moment when `files` returns names that are not in `stale`."""
    handle = psutil.Process(json.loads((run.home / "running" / "mlflow" / f"{run.id()}.json").read_text())["pid"])
    while True:
        _wait_for(process, lambda: files() - stale, pause=0.001)
        time.sleep(delay)
        handle.suspend()
        _wait_for(process, lambda: handle.status() == psutil.STATUS_STOPPED, pause=0.001)
        if files() - stale:
            return
        handle.resume()
        delay /= 4


def kill_once(run: Run, train: list[str], moment: str, starting: float, rng: random.Random) -> None:
    """Starts or resumes the run, and kills it at `moment`. `starting` is roughly its start-up time in seconds."""
    run_id, folder = run.id(), run.folder()
    logged, drafts, staged = len(_journal(folder)), _drafts(folder / "latest"), _names(folder / "staging")
    pause = {} if moment == "registration" else {"SOAK_PAUSE": str(_PAUSE)}
    with start(run.home, *(["resume", run_id] if run_id else train), quiet=True, **pause) as process:
        try:
            due = time.monotonic() + (rng.uniform(0, starting) if moment == "start" else np.inf)
            _wait_for(process, lambda: time.monotonic() > due or len(_journal(run.folder())) > logged)
            folder = run.folder()
            if moment == "training":
                time.sleep(rng.uniform(0, 2 * _PAUSE))
            elif moment == "checkpoint":
                _catch(process, run, partial(_drafts, folder / "latest"), drafts, rng.uniform(0, 0.01))
            elif moment == "upload":
                _catch(process, run, partial(_names, folder / "staging"), staged, rng.uniform(0, 0.06))
            elif moment == "registration":
                _wait_for(process, lambda: "score/return" in _journal(folder))
                time.sleep(rng.uniform(0, 1))
        finally:
            process.kill()


def _arrays(folder: Path) -> dict[str, bytes]:
    with np.load(folder / json.loads((folder / "checkpoint.json").read_text())["arrays"]) as arrays:
        return {name: array.tobytes() for name, array in arrays.items()}


def findings(run: Run, calm: Run) -> dict[str, bool]:
    """Compares the killed run with the uninterrupted run `calm`. Returns whether each check has passed."""
    own, wanted = ([row for row in each.metrics() if not row[0].startswith(_TIMINGS)] for each in (run, calm))
    state = _arrays(calm.folder() / "latest")
    return {
        "the same weights, replay buffer and other state": _arrays(run.folder() / "latest") == state,
        "the same checkpoint in MLflow": _arrays(run.artifacts(str(run.id())) / "checkpoint") == state,
        "one finished run": [status for _, status in run.runs()] == ["FINISHED"],
        "one model version": len(run.query("select version from model_versions where name = ?", run.name)) == 1,
        "one value for each step": set(Counter(row[:2] for row in run.metrics()).values()) == {1},
        "the same metrics": own == wanted,
        "an intact database": run.query("pragma integrity_check") == [("ok",)],
    }


def soak(home: Path, job: str, kills: int, seed: int) -> dict[str, bool]:
    agent, driver = job.split("-")
    environment, settings = AGENTS[agent]
    experiment = {
        "environment": {"id": f"paced.py:{environment}", "count": 4, "max_episode_steps": 50},
        "agent": {"type": agent, "rollout_steps": 32, **settings},
        "training": {"steps": (4 * kills + 20) * ROUND, "seed": seed, "driver": driver},
        "evaluation": {"every": ROUND, "selection_episodes": 1, "episodes": 5},
        "tracking": {"video": False},
    }
    (home / f"{job}.json").write_text(json.dumps(experiment))
    run, calm, rng = Run(home, job), Run(home, f"{job} undisturbed"), random.Random(f"{job} {seed}")
    began = time.time()
    timed(home, "train", f"{job}.json", "--name", calm.name, quiet=True)
    ((first_metric,),) = calm.query("select min(timestamp) from metrics where run_uuid = ?", str(calm.id()))
    first = 2 * (driver == "host")  # With few kills, a host and a compiled job together cover every moment.
    moments = list(islice(cycle(("checkpoint", "upload", "training", "start")), first, first + kills - 1))
    rng.shuffle(moments)
    for number, moment in enumerate([*moments, "registration"], 1):
        kill_once(run, ["train", f"{job}.json", "--name", run.name], moment, first_metric / 1000 - began, rng)
        print(f"{job}: kill {number} of {kills}, in {moment}", file=sys.stderr, flush=True)
    if run.runs()[0][1] != "FINISHED":
        timed(home, "resume", str(run.id()), quiet=True)
    return findings(run, calm)


def report(home: Path, job: str, kills: int, seed: int) -> bool:
    found = soak_champion.soak(home, kills, seed) if job == "champion" else soak(home, job, kills, seed)
    lines = [f"  {'yes' if holds else 'NO '}  {what}" for what, holds in found.items()]
    print("\n".join([f"{job}, after {kills} kills:", *lines]), flush=True)
    return all(found.values())


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--kills", type=int, default=30, help="the number of kills in each job")
    parser.add_argument("--jobs", nargs="+", choices=JOBS, default=JOBS)
    parser.add_argument("--seed", type=int, default=0, help="seeds the runs and the timing of the kills")
    options = parser.parse_args()
    if options.kills < 1:
        parser.error("--kills must be 1 or more")
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder, ThreadPoolExecutor(2) as threads:
        (Path(folder) / "paced.py").write_text(PACED)
        results = list(threads.map(partial(report, Path(folder), kills=options.kills, seed=options.seed), options.jobs))
    return int(not all(results))


if __name__ == "__main__":
    sys.exit(main())

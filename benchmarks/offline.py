"""Learns from the logs of `benchmarks.loggers`, and plays the policies on the real environments.

    python -m benchmarks.offline FOLDER [tank sepsis ...] [--peer PYTHON]

FOLDER keeps the logs and the policies, so that nothing is repeated. The exit code is 1 unless the default agent beats a
mediocre logger and its clone, and is no worse than an expert's clone. `--peer` names a Python with d3rlpy, and compares
with its IQL instead, which takes float actions only. `sepsis` needs the packages `icu-sepsis` and `gym`.
"""

import argparse
import json
import math
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd

import rlcore
from benchmarks.loggers import LOGS, TASKS, play, write_log

PEER_STEPS = 10_000


def learned(folder: Path, name: str, skill: str, agent: str) -> rlcore.Policy:
    saved = folder / f"{name}-{skill}-{agent}"
    if not saved.exists():
        with rlcore.Trainer(dataset=write_log(folder, name, skill), agent=agent) as trainer:
            trainer.run()
            trainer.policy().save(saved)
    return rlcore.Policy.load(saved)


def true_return(folder: Path, name: str, label: str, player: object) -> tuple[float, float]:
    """The mean and its standard error, over as many new episodes as the log has. `player` is a policy or a rule."""
    file, task = folder / f"{name}-{label}.json", TASKS[name]
    if not file.exists():
        if isinstance(player, rlcore.Policy):
            returns = np.array(rlcore.evaluate(player, task.make, task.episodes, count=50).returns)
        else:
            returns = play(task.make(), player, 0, task.episodes, 10**6).groupby("episode").reward.sum()
        file.write_text(json.dumps([returns.mean(), returns.std() / math.sqrt(len(returns))]))
    return tuple(json.loads(file.read_text()))


def compare_with_loggers(folder: Path, names: list[str]) -> bool:
    print("| Environment | Logger | Its return | `bc` | `auto` |\n|---|---|---|---|---|")
    holds = True
    for name, skill in ((name, skill) for name in names for skill in LOGS):
        returns = pd.read_parquet(write_log(folder, name, skill)["path"]).groupby("episode").reward.sum()
        logger = returns.mean(), returns.sem()
        clone, ours = (
            true_return(folder, name, f"{skill}-{x}", learned(folder, name, skill, x)) for x in ("bc", "auto")
        )
        leads = [(ours[0] - mean) / math.hypot(ours[1], error) for mean, error in (clone, logger)]
        holds &= leads[0] > -2 if skill == "expert" else min(leads) > 2
        cells = (f"{mean:.4g} ± {error:.2g}" for mean, error in (logger, clone, ours))
        print(f"| {name} | {skill} | {' | '.join(cells)} |", flush=True)
    return holds


def compare_with_peer(folder: Path, names: list[str], peer: str) -> bool:
    """Both get two layers of 128 units, batches of 256, 80% of the episodes, and one thread."""
    print("| Environment | rlcore | Seconds | d3rlpy | Seconds |\n|---|---|---|---|---|")
    holds = True
    for name in names:
        section, task = write_log(folder, name, "mediocre"), TASKS[name]
        if "action_range" not in section:
            continue
        with rlcore.Trainer(dataset=section, steps=PEER_STEPS) as trainer:
            trainer.run()
            ours, seconds = rlcore.evaluate(trainer.policy(), task.make, task.episodes, count=50), trainer.train_seconds
        rows, data, weights = pd.read_parquet(section["path"]), folder / "peer.npz", folder / "peer-actor.npz"
        rows = rows[rows.episode < 0.8 * task.episodes]
        columns = {
            key: rows[section[key]].to_numpy("float32") for key in ("observations", "actions", "reward", "terminated")
        }
        np.savez(data, **columns, episode=rows.episode, bounds=section["action_range"])
        script = Path(__file__).parent / "peers" / "d3rlpy_iql.py"
        subprocess.run([peer, script, data, str(PEER_STEPS), weights], check=True, stdout=subprocess.DEVNULL)
        found = dict(np.load(weights))
        theirs = rlcore.evaluate(lambda state: _peer_action(found, state), task.make, task.episodes)  # noqa: B023
        differences = np.subtract(ours.returns, theirs.returns)
        holds &= differences.mean() > -2 * differences.std() / math.sqrt(len(differences))
        holds &= found["seconds"] > 3 * seconds
        print(f"| {name} | {ours.mean:.4g} | {seconds:.0f} | {theirs.mean:.4g} | {found['seconds']:.0f} |", flush=True)
    return holds


def _peer_action(found: dict[str, np.ndarray], state: np.ndarray) -> np.ndarray:
    x, (low, high) = (state - found["mean"]) / found["std"], found["bounds"]
    for layer in range(3):
        x = found[f"weight{layer}"] @ (np.maximum(x, 0) if layer else x) + found[f"bias{layer}"]
    return (low + (high - low) * (np.tanh(x) + 1) / 2).astype(np.float32)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("tasks", nargs="*", default=list(TASKS))
    parser.add_argument("--peer", metavar="PYTHON")
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    if arguments.peer:
        return int(not compare_with_peer(arguments.folder, arguments.tasks, arguments.peer))
    return int(not compare_with_loggers(arguments.folder, arguments.tasks))


if __name__ == "__main__":
    sys.exit(main())

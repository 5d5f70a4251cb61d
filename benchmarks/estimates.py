"""Checks estimates from logs against the true returns, for each log of `benchmarks.loggers` and five policies.

    python -m benchmarks.estimates FOLDER [tank sepsis ...]

The policies are `bc` and `auto` from that log, the two rules without noise, and a constant action. FOLDER is that of
`benchmarks.offline`. The exit code is 1 unless a third of the estimates are reliable, 85% of those cover the truth, and
none is reliable for the constant action on an expert's log, which lies far outside it.
"""

import argparse
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.loggers import LOGS, TASKS, Rule, write_log
from benchmarks.offline import learned, true_return
from rlcore import Estimate
from rlcore.config.dataset import DatasetSettings
from rlcore.datasets import Dataset, load_dataset
from rlcore.envs.arguments import agent_actions
from rlcore.evaluation.estimate import estimate_policy, estimate_return


def _actions(rule: Rule, dataset: Dataset, rows: np.ndarray) -> dict[str, np.ndarray]:
    """A rule that gives chances is sampled."""
    actions, rng = [rule(state) for state in dataset.states["state"][rows]], np.random.default_rng(0)
    if dataset.interface.actions["action"].choices:
        actions = [rng.choice(len(each), p=each / each.sum()) if np.ndim(each) else each for each in actions]
    return {"action": agent_actions(dataset.interface, "action", actions, (len(rows),))}


def pairs(folder: Path, name: str, skill: str) -> Iterator[tuple[str, float, Estimate]]:
    settings, task = DatasetSettings(**write_log(folder, name, skill)), TASKS[name]
    dataset = load_dataset(settings)
    held_out = dataset.split(settings)[1]
    for agent in ("bc", "auto"):
        policy = learned(folder, name, skill, agent)
        yield (
            agent,
            true_return(folder, name, f"{skill}-{agent}", policy)[0],
            estimate_policy(policy, dataset, held_out),
        )
    last = settings.action_values - 1 if settings.action_values else np.array(settings.action_range[1:])
    for label, rule in {"mediocre": task.mediocre, "expert": task.expert, "constant": lambda _: last}.items():
        estimate = estimate_return(partial(_actions, rule, dataset), dataset, held_out)
        yield label, true_return(folder, name, label, rule)[0], estimate


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("tasks", nargs="*", default=list(TASKS))
    arguments, counts = parser.parse_args(), np.zeros(4, int)
    arguments.folder.mkdir(parents=True, exist_ok=True)
    for name, skill in ((name, skill) for name in arguments.tasks for skill in LOGS):
        for policy, truth, estimate in pairs(arguments.folder, name, skill):
            (low, high), reliable = estimate.return_interval, estimate.reliable
            covers, is_far = low <= truth <= high, (skill, policy) == ("expert", "constant")
            counts += 1, reliable, reliable and covers, reliable and is_far
            outcome = f"reliable, and {'covers' if covers else 'MISSES'}" if reliable else estimate.why
            print(
                f"{name}, {skill} log, {policy}: {truth:.4g} in truth, {low:.4g} to {high:.4g}. {outcome}", flush=True
            )
    total, reliable, covered, far = counts.tolist()
    print(f"Of {total} estimates, {reliable} are reliable. Of those, {covered} cover the truth, and {far} are far out.")
    return int(3 * reliable < total or covered < 0.85 * reliable or far > 0)


if __name__ == "__main__":
    sys.exit(main())

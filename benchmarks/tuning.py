"""Tunes PPO on CartPole from poor settings, kills the search halfway with `kill -9`, and continues it.

    python -m benchmarks.tuning [--seed 0]

It searches the default space. The exit code is 1 if the tuned settings score below 475 on new seeds, if a finished run
is trained again, or if the search does not end with exactly 30 trials.
"""

import argparse
import sqlite3
import sys
import tempfile
import time
from collections import Counter
from contextlib import closing
from pathlib import Path

from benchmarks.command import start, timed

MARK, TRIALS = 475, 30
POOR = """
name: poor
environment: CartPole-v1
agent: {type: ppo, learning_rate: 0.00001, discount: 0.5, gae_lambda: 0.5, entropy_weight: 0.5, epochs: 1}
training: {steps: 40000}
"""


def rows(home: Path, query: str) -> list[tuple[str, ...]]:
    if not (home / "mlflow.db").exists():
        return []
    with closing(sqlite3.connect(home / "mlflow.db", timeout=60)) as database:
        return database.execute(query).fetchall()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seed", default="0")
    command = "tune", "poor.yaml", "--trials", str(TRIALS), "--seed", parser.parse_args().seed
    ended_trials = "select key from tags where key like 'mlflow.rlcore.trial.%' and value not like '%\"running\"%'"
    ended_runs = "select run_uuid, end_time from runs join tags using (run_uuid) where key = 'mlflow.rlcore.outcome'"
    with tempfile.TemporaryDirectory() as folder:
        home, started = Path(folder), time.perf_counter()
        (home / "poor.yaml").write_text(POOR)
        with start(home, *command) as first:
            while first.poll() is None and len(rows(home, ended_trials)) < TRIALS // 2:
                time.sleep(1)
            before = set(rows(home, f"{ended_runs} and status != 'RUNNING'"))
            first.kill()
        result = timed(home, *command)[1]
        repeated = before - set(rows(home, ended_runs))
        orders = Counter(rows(home, "select value from tags where key = 'rlcore.order'"))
    twice = len(repeated) + orders.total() - len(orders)
    print(f"{Counter(trial['state'] for trial in result['trials'])} in {time.perf_counter() - started:.0f} s")
    print(f"{len(orders)} runs; {len(before)} had finished before the kill; {twice} were repeated")
    print(f"Trial {result['best_trial']}, {result['params']}. {result['why']}")
    return int(result["return_mean"] < MARK or twice > 0 or len(result["trials"]) != TRIALS)


if __name__ == "__main__":
    sys.exit(main())

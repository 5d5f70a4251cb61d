"""Times `rlcore compare`, `rlcore list` and a short training run, on an MLflow store that holds many runs.

    python -m benchmarks.scale [RUNS ...]

The store is filled with copies of one real run, with its parameters, tags and latest metrics, in groups of five seeds
with random scores. Each command's time is the median of three whole processes. The exit code is 1 if `compare` takes
more than 10 seconds for 500 runs, if its time grows faster than the number of runs, or if `list` takes 3 seconds.
"""

import argparse
import json
import random
import sqlite3
import statistics
import sys
import tempfile
from contextlib import closing
from pathlib import Path

from benchmarks.command import timed
from flows.tracking.labels import GROUP_DETAILS_TAG
from flows.tracking.views import GROUP_TAG, LABEL_TAG

SECONDS_FOR_500, SECONDS_TO_LIST = 10, 3
_TRAIN = "train", "CartPole-v1", "--steps", "20k", "--set", "tracking.video=false"


def copy_run(database: sqlite3.Connection, original: str, index: int) -> None:
    """Copies a run in SQL, because MLflow's client would take ten minutes for 5,000 runs.

    The copy has no checkpoint, like an old run whose checkpoint has been deleted.
    """
    copy, (group, seed) = f"{index:032x}", divmod(index, 5)
    rate = f"{(group + 1) * 1e-5:.6g}"
    name, score = f"ppo learning_rate={rate}", random.Random(index).gauss(400, 30)
    values = {GROUP_TAG: name, "training.seed": str(seed), "agent.learning_rate": rate, "score/return": score}
    values[LABEL_TAG] = name
    for table in ("runs", "params", "tags", "latest_metrics"):
        for found in database.execute(f"select * from {table} where run_uuid = ?", [original]).fetchall():
            row = dict(found) | {"run_uuid": copy}
            if (key := row.get("key")) == GROUP_DETAILS_TAG:
                changes = {"agent.type": "ppo", "agent.learning_rate": rate}
                row["value"] = json.dumps(json.loads(row["value"]) | {"digest": name, "changes": changes})
            elif key in values:
                row["value"] = values[key]
            if key != "checkpoint_steps":
                database.execute(f"insert into {table} values ({', '.join('?' * len(row))})", list(row.values()))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("runs", nargs="*", type=int, default=[500, 5000])
    seconds, made, listing = {}, 0, []
    with tempfile.TemporaryDirectory() as folder:
        home = Path(folder)
        run_id = timed(home, *_TRAIN)[1]["run_id"]
        alone = timed(home, *_TRAIN)[0]
        print(f"With one run in the store, a short training run takes {alone:.1f} s.")
        for count in sorted(parser.parse_args().runs):
            with closing(sqlite3.connect(home / "mlflow.db")) as database, database:
                database.row_factory = sqlite3.Row
                for index in range(made, count):
                    copy_run(database, run_id, index)
            made, looks = count, [timed(home, "compare", "CartPole-v1") for _ in range(3)]
            seconds[count] = statistics.median(took for took, _ in looks)
            listing += [statistics.median(timed(home, "list", *x)[0] for _ in range(3)) for x in ([], ["CartPole-v1"])]
            print(
                f"{count} runs in {len(looks[0][1]['groups'])} groups: compare takes {seconds[count]:.1f} s, "
                f"list {listing[-2]:.1f} s, list NAME {listing[-1]:.1f} s, "
                f"and a short training run {timed(home, *_TRAIN)[0]:.1f} s. "
                f"The database has {(home / 'mlflow.db').stat().st_size / 1e6:.0f} MB."
            )
    least = min(seconds)
    grows_faster = any(took / seconds[least] > count / least for count, took in seconds.items())
    return int(seconds.get(500, 0) > SECONDS_FOR_500 or grows_faster or max(listing) >= SECONDS_TO_LIST)


if __name__ == "__main__":
    sys.exit(main())

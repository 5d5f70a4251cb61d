"""Times `rlcore compare` over many runs, and a short training beside them.

    python -m benchmarks.scale [RUNS ...]

One real run is copied, with all its parameters and tags and its metrics' last values, into groups of five seeds with
drawn scores. Times are the median of three whole processes. The exit code is 1 if a target is missed.
"""

import argparse
import json
import random
import statistics
import sys
import tempfile
from pathlib import Path

from mlflow import MlflowClient
from mlflow.entities import Metric, Param, Run, RunTag

from benchmarks.command import timed
from flows.tracking.labels import GROUP_DETAILS_TAG, GROUP_TAG

SECONDS_FOR_500 = 10
_TRAIN = "train", "CartPole-v1", "--steps", "20k", "--set", "tracking.video=false"


def copy_run(client: MlflowClient, run: Run, index: int) -> None:
    group, seed = divmod(index, 5)
    rate, tags = f"{(group + 1) * 1e-5:.6g}", run.data.tags
    details = json.loads(tags[GROUP_DETAILS_TAG]) | {"digest": str(group), "name": f"ppo learning_rate={rate}"}
    details["changes"]["agent.learning_rate"] = rate
    tags = tags | {GROUP_TAG: details["name"], GROUP_DETAILS_TAG: json.dumps(details)}
    params = run.data.params | {"training.seed": str(seed), "agent.learning_rate": rate}
    metrics = run.data.metrics | {"score/return": random.Random(index).gauss(400, 30)}
    copy = client.create_run(run.info.experiment_id, run.info.start_time - index - 1).info.run_id
    client.log_batch(
        copy,
        [Metric(key, value, 0, 0) for key, value in metrics.items()],
        [Param(*item) for item in params.items()],
        [RunTag(*item) for item in tags.items()],
    )
    client.set_terminated(copy)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("runs", nargs="*", type=int, default=[500, 5000])
    seconds, made = {}, 0
    with tempfile.TemporaryDirectory() as folder:
        home = Path(folder)
        run_id = timed(home, *_TRAIN)[1]["run_id"]
        client = MlflowClient(f"sqlite:///{home / 'mlflow.db'}")
        run, alone = client.get_run(run_id), timed(home, *_TRAIN)[0]
        print(f"Beside one run, a training takes {alone:.1f} s.")
        for count in sorted(parser.parse_args().runs):
            for index in range(made, count):
                copy_run(client, run, index)
            made, looks = count, [timed(home, "compare", "CartPole-v1") for _ in range(3)]
            seconds[count] = statistics.median(took for took, _ in looks)
            print(
                f"{count} runs in {len(looks[0][1]['groups'])} groups: compare takes {seconds[count]:.1f} s, "
                f"and a training {timed(home, *_TRAIN)[0]:.1f} s. "
                f"The database has {(home / 'mlflow.db').stat().st_size / 1e6:.0f} MB."
            )
    least = min(seconds)
    grows_faster = any(took / seconds[least] > count / least for count, took in seconds.items())
    return int(seconds.get(500, 0) > SECONDS_FOR_500 or grows_faster)


if __name__ == "__main__":
    sys.exit(main())

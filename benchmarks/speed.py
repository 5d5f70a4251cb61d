"""Times rlcore beside Stable-Baselines3, with the same settings and the same number of gradient steps.

    python -m benchmarks.speed [JOB ...] [--repeats 3]

Every run is a new process. Its time runs from building the agent to the last update: compiling is included and
imports are not. The runs are interleaved, and repeat i has seed i. Use a quiet machine. The first use installs
the peer into `.venv-sb3`. The exit code is 1 if a target is missed.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import venv
from dataclasses import asdict
from pathlib import Path

from benchmarks.jobs import JOBS

PEERS = Path(__file__).parent / "peers"
PEER = "Stable-Baselines3"


def peer_python(folder: Path) -> Path:
    python = folder / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
    if not python.exists():
        venv.create(folder, with_pip=True)
    subprocess.run([python, "-m", "pip", "install", "-q", "-r", PEERS / "requirements.txt"], check=True, stdout=2)
    return python


def measure(name: str, python: Path, repeats: int) -> dict[str, list[dict[str, float]]]:
    job = JOBS[name]
    commands = {PEER: [str(python), str(PEERS / "sb3.py"), json.dumps(asdict(job))]}
    commands |= {driver: [sys.executable, "-m", "benchmarks.timed", name, driver] for driver in job.targets}
    runs: dict[str, list[dict[str, float]]] = {who: [] for who in commands}
    for seed in range(repeats):
        for who, command in commands.items():
            output = subprocess.run([*command, str(seed)], check=True, stdout=subprocess.PIPE, text=True).stdout
            runs[who].append(json.loads(output.splitlines()[-1]))
            print(name, who, runs[who][-1], file=sys.stderr, flush=True)
    return runs


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("jobs", nargs="*", metavar="JOB", help=f"of {', '.join(JOBS)}; all by default")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--peer-venv", type=Path, default=Path(".venv-sb3"))
    arguments = parser.parse_args()
    if unknown := set(arguments.jobs) - set(JOBS):
        parser.error(f"no such job: {', '.join(unknown)}")
    python, missed = peer_python(arguments.peer_venv), False
    results = {name: measure(name, python, arguments.repeats) for name in arguments.jobs or JOBS}
    print("| Job | Library | Seconds, median (range) | Speed-up | Target | Gradient steps | Final returns |")
    print("|---|---|---|---|---|---|---|")
    for name, runs in results.items():
        seconds = {who: [run["seconds"] for run in found] for who, found in runs.items()}
        for who, found in runs.items():
            median, target = statistics.median(seconds[who]), JOBS[name].targets.get(who)
            ratio = statistics.median(seconds[PEER]) / median
            steps = found[0]["gradient_steps"]
            short = target is not None and (ratio < target or steps < runs[PEER][0]["gradient_steps"])
            missed |= short
            returns = ", ".join(f"{run['return']:.0f}" for run in found)
            print(
                f"| {name} | {who if who == PEER else f'rlcore, {who}'} "
                f"| {median:.1f} ({min(seconds[who]):.1f} to {max(seconds[who]):.1f}) | {ratio:.1f} "
                f"| {target or ''}{' (missed)' if short else ''} | {steps:,} | {returns} |"
            )
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())

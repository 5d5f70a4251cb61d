"""Measures the CPU time per request of `rlcore serve` and of `mlflow models serve`.

    python -m benchmarks.serving [--requests 2000] [--repeats 5]

Both serve the same CartPole policy to one client, which keeps its connection open and sends one observation per
request. The time is that of the server's processes. The two take turns. The exit code is 1 if `rlcore serve` takes more
than a quarter of MLflow's time.
"""

import argparse
import json
import os
import socket
import statistics
import sys
import tempfile
import time
from contextlib import ExitStack, closing, suppress
from http.client import HTTPConnection
from pathlib import Path
from subprocess import DEVNULL

import psutil

from benchmarks.command import timed, variables
from flows import NO_TELEMETRY

TARGET = 0.25
_BODY = json.dumps({"inputs": [[0, 0, 0.1, 0]]})
_PROGRAMS = Path(sys.executable).parent


def _family(server: psutil.Process) -> list[psutil.Process]:
    return [server, *server.children(recursive=True)]


def _start(stack: ExitStack, home: Path, *command: str) -> tuple[psutil.Process, int]:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    more = {"MLFLOW_TRACKING_URI": f"sqlite:///{home}/mlflow.db", "PATH": f"{_PROGRAMS}{os.pathsep}{os.defpath}"}
    env = variables(home) | NO_TELEMETRY | more
    server = psutil.Popen([*command, "--port", str(port)], env=env, stdout=DEVNULL, stderr=DEVNULL)
    stack.callback(lambda: [process.kill() for process in _family(server)])
    while server.poll() is None:
        with suppress(OSError):
            seconds_each(server, port, 200)
            return server, port
        time.sleep(0.5)
    raise SystemExit(f"{command[0]} exited before it answered a request")


def seconds_each(server: psutil.Process, port: int, requests: int) -> float:
    before = sum(sum(process.cpu_times()[:2]) for process in _family(server))
    with closing(HTTPConnection("127.0.0.1", port)) as connection:
        for _ in range(requests):
            connection.request("POST", "/invocations", _BODY, {"Content-Type": "application/json"})
            if "predictions" not in json.load(connection.getresponse()):
                raise SystemExit("A request has failed.")
    return float(sum(sum(process.cpu_times()[:2]) for process in _family(server)) - before) / requests


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--requests", type=int, default=2000, help="in each round")
    parser.add_argument("--repeats", type=int, default=5)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        home = Path(folder)
        uri = timed(home, "train", "CartPole-v1", "--steps", "2048", quiet=True)[1]["model_uri"]
        servers = {
            "rlcore serve": _start(stack, home, "rlcore", "serve", "CartPole-v1"),
            "mlflow models serve": _start(stack, home, "mlflow", "models", "serve", "-m", uri, "--env-manager=local"),
        }
        rounds = [
            [seconds_each(*server, options.requests) for server in servers.values()] for _ in range(options.repeats)
        ]
    for name, seconds in zip(servers, zip(*rounds, strict=True), strict=True):
        print(f"{name}: {1000 * statistics.median(seconds):.2f} ms")
    ratios = sorted(ours / theirs for ours, theirs in rounds)
    print(f"ratio: {statistics.median(ratios):.2f} ({ratios[0]:.2f} to {ratios[-1]:.2f})")
    return int(statistics.median(ratios) > TARGET)


if __name__ == "__main__":
    sys.exit(main())

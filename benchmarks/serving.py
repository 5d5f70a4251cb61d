"""Measures the CPU time per request of `rlcore serve`, with and without `--record`, and of `mlflow models serve`.

    python -m benchmarks.serving [--requests 2000] [--repeats 5]

All serve the same CartPole policy to one client, which keeps its connection open and sends one observation per
request. The time is that of the server's processes, with their threads. They take turns. The exit code is 1 if
`rlcore serve` takes more than a quarter of MLflow's time, or if recording adds more than a fifth.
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

TARGET, RECORDING_TARGET = 0.25, 1.2
_BODY = json.dumps({"inputs": [[0, 0, 0.1, 0]]})
_CONTEXT = json.dumps(json.loads(_BODY) | {"episode": "a", "last_reward": 1.0})
_PROGRAMS = Path(sys.executable).parent


def _family(server: psutil.Process) -> list[psutil.Process]:
    return [server, *server.children(recursive=True)]


def _start(stack: ExitStack, home: Path, *command: str) -> tuple[psutil.Process, int, str]:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    more = {"MLFLOW_TRACKING_URI": f"sqlite:///{home}/mlflow.db", "PATH": f"{_PROGRAMS}{os.pathsep}{os.defpath}"}
    env = variables(home) | NO_TELEMETRY | more
    server = psutil.Popen([*command, "--port", str(port)], env=env, stdout=DEVNULL, stderr=DEVNULL)
    stack.callback(lambda: [process.kill() for process in _family(server)])
    while server.poll() is None:
        with suppress(OSError):
            seconds_each(server, port, body := _BODY if command[0] == "mlflow" else _CONTEXT, 200)
            return server, port, body
        time.sleep(0.5)
    raise SystemExit(f"{command[0]} exited before it answered a request")


def seconds_each(server: psutil.Process, port: int, body: str, requests: int) -> float:
    before = sum(sum(process.cpu_times()[:2]) for process in _family(server))
    with closing(HTTPConnection("127.0.0.1", port)) as connection:
        for _ in range(requests):
            connection.request("POST", "/invocations", body, {"Content-Type": "application/json"})
            if "predictions" not in json.load(connection.getresponse()):
                raise SystemExit("A request has failed.")
    time.sleep(3 * (requests > 200))  # The last rows are written.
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
            "with --record": _start(stack, home, "rlcore", "serve", "CartPole-v1", "--record", f"{home}/live"),
            "mlflow models serve": _start(stack, home, "mlflow", "models", "serve", "-m", uri, "--env-manager=local"),
        }
        rounds = [
            [seconds_each(*server, options.requests) for server in servers.values()] for _ in range(options.repeats)
        ]
    for name, seconds in zip(servers, zip(*rounds, strict=True), strict=True):
        print(f"{name}: {1000 * statistics.median(seconds):.2f} ms")
    ratios = [sorted(each[a] / each[b] for each in rounds) for a, b in ((0, 2), (1, 0))]
    for name, own in zip(("against MLflow", "recording"), ratios, strict=True):
        print(f"{name}: {statistics.median(own):.2f} ({own[0]:.2f} to {own[-1]:.2f})")
    return int(statistics.median(ratios[0]) > TARGET or statistics.median(ratios[1]) > RECORDING_TARGET)


if __name__ == "__main__":
    sys.exit(main())

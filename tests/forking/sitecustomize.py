"""Hands a new Python process's work to the fork server, which has done the slow imports already. See `server.py`.

This process stays as its stand-in: it has the expected parent and command line, passes signals on, and ends as the fork
does. If it is killed, so is the fork.
"""

import contextlib
import os
import sys

MODULES = (
    "flows.operations.mlflow_server",
    "flows.operations.run_process",
    "flows.services.prefect_process",
    "flows.tasks.video",
    "uvicorn",
)
"""Programs that look after children of their own are left out, as a fork's children are not its stand-in's."""


def is_forked(arguments):
    if arguments[0] == "-m":
        return arguments[1] in MODULES or "flows.executors.worker" in arguments  # loky's --process-name
    if arguments[0] == "-c":
        return any(package in arguments[1] for package in ("mlflow", "flows", "rlcore"))
    if not arguments[0].endswith("/rlcore"):
        return False
    if folder := os.environ.get("RLCORE_TEST_SEEN_COMMANDS"):  # Then each command's first use is no fork.
        with contextlib.suppress(FileExistsError):
            os.close(os.open(f"{folder}/{arguments[1]}", os.O_CREAT | os.O_EXCL))
            return False
    return True


def hand_over(address, arguments):
    import json
    import signal
    import socket

    descriptors = [int(name) for name in os.listdir("/proc/self/fd") if os.path.exists(f"/proc/self/fd/{name}")]  # noqa: PTH110, PTH208
    server = socket.socket(socket.AF_UNIX)
    server.connect(address)
    ignores_interrupts = signal.getsignal(signal.SIGINT) == signal.SIG_IGN
    state = [arguments, dict(os.environ), os.getcwd(), ignores_interrupts, sys.flags.safe_path, descriptors]  # noqa: PTH109
    request = json.dumps(state).encode()
    socket.send_fds(server, [len(request).to_bytes(8)], descriptors)
    server.sendall(request)
    for descriptor in set(descriptors) - {2}:  # Whoever reads the pipe must see it end when the fork closes it.
        os.dup2(os.open(os.devnull, os.O_RDWR), descriptor)
    answers = server.makefile()
    fork = int(answers.readline())
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda number, _: os.kill(fork, number))
    code = int(answers.readline() or 1)
    if code < 0:
        if -code != signal.SIGKILL:
            signal.signal(-code, signal.SIG_DFL)
        os.kill(os.getpid(), -code)
    os._exit(code)


given = [argument for argument in sys.orig_argv[1:2] if argument != "-P"] + sys.orig_argv[2:]
if os.environ.get("RLCORE_TEST_FORKS") and given and is_forked(given):
    hand_over(os.environ["RLCORE_TEST_FORKS"], given)

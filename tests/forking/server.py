"""A fork server for the processes that the pipeline's tests start.

A short command spends four fifths of its time importing TensorFlow, MLflow and Prefect, and so do the servers and the
workers. This process imports them once. With `sitecustomize.py` on their path, those processes run as its forks, each
with its own variables, folder, streams, signals and exit code. Nothing of `flows` is imported beforehand.

    python server.py SOCKET PID     serves until the process PID has ended
"""

import atexit
import ctypes
import fcntl
import gc
import json
import os
import runpy
import select
import signal
import socket
import sys
import threading
import traceback
import types
from contextlib import suppress
from importlib import import_module
from importlib.machinery import ModuleSpec

PRELOADED = """
    rlcore.trainer rlcore.envs.tensor_versions rlcore.evaluation.video scipy.stats scipy.special optuna typer
    rich.progress jinja2 joblib aiohttp bs4 filelock pyarrow.compute pyarrow.parquet
    matplotlib.figure matplotlib.backends.backend_agg uvicorn aiosqlite
    mlflow.pyfunc mlflow.store.tracking.sqlalchemy_store mlflow.store.model_registry.sqlalchemy_store
    mlflow.server.handlers
    prefect.main prefect.flow_engine prefect.task_engine prefect.workers.process prefect.server.api.server
"""


def preload():
    gc.disable()
    for name in PRELOADED.split():
        import_module(name)
    import_module("sqlalchemy.orm").configure_mappers()
    import_module("mlflow.utils.requirements_utils")._init_packages_to_modules_map()
    gc.freeze()
    gc.set_threshold(50_000)
    gc.enable()


def serve(address, owner):
    """Returns only in a fork, with its request."""
    listener, running = socket.socket(socket.AF_UNIX), {}
    listener.bind(address)
    listener.listen(64)
    preload()
    owner_ends = os.pidfd_open(owner)
    while owner_ends not in (ready := select.select([listener, owner_ends, *running], [], [])[0]):
        for ended in running.keys() & ready:
            fork, client = running.pop(ended)
            with client, suppress(OSError):
                client.sendall(b"%d\n" % os.waitstatus_to_exitcode(os.waitpid(fork, 0)[1]))
            os.close(ended)
        if listener in ready:
            client = listener.accept()[0]
            if fork := os.fork():
                running[os.pidfd_open(fork)] = fork, client
                continue
            for each in (listener, *(other for _, other in running.values())):
                each.close()
            return client
    for fork, _ in running.values():
        os.kill(fork, signal.SIGKILL)
    os._exit(0)


def become(client):
    """Take on all that the stand-in was started with, and return its arguments."""
    size, streams, *_ = socket.recv_fds(client, 8, 64)
    request = json.loads(client.recv(int.from_bytes(size), socket.MSG_WAITALL))
    arguments, variables, folder, ignores_interrupts, has_safe_path, descriptors = request
    # Each stream gets the number that it has in the stand-in. First move them, and the socket, above those numbers.
    received = [client.detach(), *streams]
    own, *streams = (fcntl.fcntl(each, fcntl.F_DUPFD_CLOEXEC, max(descriptors + received) + 1) for each in received)
    for each in received:
        os.close(each)
    client = socket.socket(fileno=own)
    # The stand-in sends nothing more, so the socket stirs only when that dies. The kernel then kills this process.
    fcntl.fcntl(client, fcntl.F_SETOWN, os.getpid())
    fcntl.fcntl(client, fcntl.F_SETSIG, signal.SIGKILL)
    fcntl.fcntl(client, fcntl.F_SETFL, os.O_ASYNC)
    client.sendall(b"%d\n" % os.getpid())
    client.detach()  # It stays open.
    if "flows.executors.worker" not in arguments:  # That one starts a session itself.
        os.setsid()
    os.chdir(folder)
    for descriptor, stream in zip(descriptors, streams, strict=True):
        os.dup2(stream, descriptor)
        os.close(stream)
    sys.stdin, sys.stdout = open(0, closefd=False), open(1, "w", closefd=False)  # noqa: SIM115
    sys.stderr = open(2, "w", 1, errors="backslashreplace", closefd=False)  # noqa: SIM115
    signal.signal(signal.SIGINT, signal.SIG_IGN if ignores_interrupts else signal.default_int_handler)
    show_home(variables.get("RLCORE_HOME", ""))
    for_tensorflow = {name: value for name, value in os.environ.items() if name.startswith("TF_")}
    os.environ.clear()
    os.environ.update(for_tensorflow | variables)
    sys.path[:0] = [folder] if arguments[0] == "-c" and not has_safe_path else []
    sys.meta_path.insert(0, LatePrefect())
    return arguments


def show_home(home):
    """Tests find a home's processes in `/proc`, which shows the variables that a process was first started with."""
    getenv = ctypes.CDLL(None).getenv
    getenv.restype = ctypes.c_void_p
    room = len(os.environ["RLCORE_HOME"])
    ctypes.memmove(getenv(b"RLCORE_HOME"), os.fsencode(f"{home}\0PADDING=").ljust(room, b"x"), room)


class LatePrefect:
    """Prefect reads its settings when it is imported. This has it read them again at the fork's own first import."""

    def __init__(self):
        self.modules = {name: sys.modules.pop(name) for name in list(sys.modules) if name.split(".")[0] == "prefect"}

    def find_spec(self, name, *_):
        return ModuleSpec(name, self) if name == "prefect" else None

    def create_module(self, spec):
        return None

    def exec_module(self, module):
        sys.meta_path.remove(self)
        sys.modules.update(self.modules)
        context = self.modules["prefect.context"]
        context.GLOBAL_SETTINGS_CONTEXT = context.root_settings_context()


def run(arguments):
    main = sys.modules["__main__"] = types.ModuleType("__main__")
    if arguments[0] == "-c":
        sys.argv = ["-c", *arguments[2:]]
        exec(compile(arguments[1], "<string>", "exec"), vars(main))
    elif arguments[0] == "-m":
        sys.argv = arguments[1:]
        runpy.run_module(arguments[1], run_name="__main__", alter_sys=True)
    else:
        sys.argv = arguments
        runpy.run_path(arguments[0], run_name="__main__")


def main():
    client, code = serve(sys.argv[1], int(sys.argv[2])), 0
    try:
        run(become(client))
    except SystemExit as ending:
        code = ending.code or 0
        if not isinstance(code, int):
            print(code, file=sys.stderr)
            code = 1
    except BaseException:
        traceback.print_exc()
        code = 1
    threading._shutdown()
    atexit._run_exitfuncs()
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError):
            stream.flush()
    os._exit(code)  # Tearing the modules down would take a second.


if __name__ == "__main__":
    itself = sys.modules["__main__"]  # A module that is dropped loses its globals.
    main()

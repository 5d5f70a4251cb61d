"""A process that holds copies of an environment, and answers calls to them through a pipe."""

import contextlib
import multiprocessing
import os
import signal
import sys
import threading
import time
import traceback
import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from importlib.machinery import PathFinder
from multiprocessing.connection import Connection
from typing import Any, Protocol, Self

import cloudpickle
import gymnasium as gym
import psutil

from rlcore.backend.processes import start_process
from rlcore.envs.file_access import OpenedFiles, recording_files
from rlcore.envs.loading import EnvFactory
from rlcore.envs.source_files import user_file
from rlcore.envs.vector import SyncVectorEnv
from rlcore.errors import InputError, RlcoreError

NO_TIMEOUT = 1e6


class NoAnswer(Exception):
    """Its text says what became of the worker, such as "died with exit code 1"."""

    @classmethod
    def within(cls, timeout: float) -> Self:
        return cls(f"did not answer in {timeout:g} s (environment.worker_timeout)")


@dataclass(frozen=True)
class Failure:
    """A worker's answer if a call has raised an unexpected error."""

    traceback: str
    pickled_cause: bytes

    @classmethod
    def of(cls, error: Exception) -> Self:
        """Call this while handling `error`."""
        text = traceback.format_exc()
        try:
            return cls(text, cloudpickle.dumps(error.__cause__ or error))
        except Exception:
            return cls(text, b"")

    @property
    def cause(self) -> BaseException | None:
        """The environment's own error, unless it cannot be pickled."""
        try:
            return cloudpickle.loads(self.pickled_cause)
        except Exception:
            return None


class Worker(Protocol):
    """It begins by building what is in its payload, and answers once for that and once for each message."""

    @property
    def place(self) -> str:
        """For messages, such as "process 12"."""

    def send(self, message: Any) -> None:
        """Does not wait, and raises no error. None asks the worker to end."""

    def receive(self, timeout: float) -> Any:
        """The next answer, which may be an `RlcoreError` or a `Failure`. Raises `NoAnswer`."""

    def stop(self, grace: float) -> None:
        """Wait so many seconds for it to end, and then kill it."""


class WorkerProcess:
    """A `Worker` on this machine. One that is `read_only` dies before its environment can write a file."""

    def __init__(self, payload: bytes, read_only: bool = False) -> None:
        self._connection, theirs = multiprocessing.Pipe()
        with theirs:
            self._process = start_process(_worker_main, theirs, os.getpid(), payload, read_only, daemon=True)
        self.place = f"process {self._process.pid}"

    @property
    def resident_bytes(self) -> int:
        """Its memory, with that of the processes that its environments have started."""
        process = psutil.Process(self._process.pid)
        return sum(each.memory_info().rss for each in (process, *process.children(recursive=True)))

    def send(self, message: Any) -> None:
        with contextlib.suppress(OSError):  # If the worker has died, `receive` reports that.
            self._connection.send(message)

    def receive(self, timeout: float) -> Any:
        while True:
            try:
                if timeout < NO_TIMEOUT and not self._connection.poll(timeout):
                    raise NoAnswer.within(timeout)
                answer = self._connection.recv()
            except (EOFError, OSError):
                self._process.join(1)
                raise NoAnswer(f"died with exit code {self._process.exitcode}") from None
            if not isinstance(answer, _TimeoutExtension):
                return answer
            timeout = answer.seconds

    def stop(self, grace: float) -> None:
        self._process.join(grace)
        if self._process.pid and self._process.is_alive():
            _kill_descendants(self._process.pid)
            with contextlib.suppress(psutil.Error):
                psutil.Process(self._process.pid).kill()
        self._process.join()
        self._connection.close()


def _worker_main(connection: Connection, parent: int, payload: bytes, read_only: bool) -> None:
    """Run the function in `payload`. If it returns a vector env, serve calls to that. Otherwise send its result."""
    # Ignore signals sent to the whole process group. The trainer handles them, and may save a checkpoint first.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, lambda *_: None)  # SIG_IGN would be inherited by a simulator's subprocess.
    threading.Thread(target=_exit_with_parent, args=(parent,), daemon=True).start()
    multiprocessing.current_process().daemon = False  # This lets the environment start subprocesses.
    warnings.filterwarnings("ignore", ".*Overriding environment")  # Imports may register the parent's ids again.
    with recording_files(OpenedFiles(exits_on_write=True)) if read_only else contextlib.nullcontext():
        _serve(connection, payload)


def _serve(connection: Connection, payload: bytes) -> None:
    try:
        registered, build = cloudpickle.loads(payload)
        for spec in registered:
            with contextlib.suppress(Exception):  # If this run needs the id, building it will report the error.
                gym.registry.setdefault(*cloudpickle.loads(spec))
        built = build(lambda seconds: connection.send(_TimeoutExtension(seconds)))
        if not isinstance(built, SyncVectorEnv):
            return connection.send(built)
        with contextlib.closing(built) as envs:
            connection.send(None)
            while call := connection.recv():
                connection.send(getattr(envs, call[0])(*call[1:]))
    except Exception as error:
        needs_no_traceback = isinstance(error, InputError) or (isinstance(error, RlcoreError) and not error.__cause__)
        with contextlib.suppress(OSError):
            connection.send(error if needs_no_traceback else Failure.of(error))


def _exit_with_parent(parent: int) -> None:
    with contextlib.suppress(psutil.Error):
        process = psutil.Process(parent)
        while process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
            time.sleep(0.2)
    _kill_descendants(os.getpid())
    os._exit(1)


def _kill_descendants(pid: int) -> None:
    """Kill the processes that a worker's environments started, such as simulators, when they cannot be closed."""
    with contextlib.suppress(psutil.Error):
        for process in psutil.Process(pid).children(recursive=True):
            with contextlib.suppress(psutil.Error):
                process.kill()


@dataclass(frozen=True)
class _TimeoutExtension:
    seconds: float
    """A worker sends this to say that its answer may take this much longer."""


def payload_of(factory: EnvFactory, build: Callable[..., Any]) -> bytes:
    """Pickle `build` together with the Gymnasium ids registered in this process, which a new process lacks."""
    specs = []
    for name, spec in gym.registry.items():
        if isinstance(spec.entry_point, str) and spec.entry_point.startswith("__main__:"):
            spec = replace(spec, entry_point=getattr(sys.modules["__main__"], spec.entry_point.partition(":")[2], None))
        if not str(spec.entry_point).startswith(("gymnasium.", "ale_py.")) or name == factory.settings.id:
            with contextlib.suppress(Exception):
                specs.append(cloudpickle.dumps((name, spec)))
    module = sys.modules.get(getattr(factory.given, "__module__", None) or "")
    by_value = module and user_file(module) and not PathFinder.find_spec(module.__name__.partition(".")[0])
    try:
        if by_value:  # The worker could not import this module, so its code is sent along.
            cloudpickle.register_pickle_by_value(module)
        return bytes(cloudpickle.dumps((specs, build)))
    except Exception as error:
        raise InputError(f"{factory.settings.id} cannot be sent to workers: {error}") from error
    finally:
        if by_value:
            cloudpickle.unregister_pickle_by_value(module)

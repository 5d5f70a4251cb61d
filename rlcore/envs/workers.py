"""Copies of an environment that are spread over worker processes."""

import contextlib
import multiprocessing
import os
import signal
import sys
import threading
import time
import traceback
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from importlib.machinery import PathFinder
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from multiprocessing.util import Finalize
from typing import Any, TypeVar

import cloudpickle
import gymnasium as gym
import numpy as np
import psutil

from rlcore.envs.loading import EnvFactory
from rlcore.envs.sources import users_file
from rlcore.envs.vector import Observations, StepResult, SyncVectorEnv
from rlcore.errors import InputError, RlcoreError, TrainingError
from rlcore.policy.arrays import Arrays
from rlcore.policy.interface import Interface

T = TypeVar("T")

STARTUP_SECONDS = 120.0
"""A worker has at least this long to import and build its environments."""


def _serve(connection: Connection, parent: int, payload: bytes) -> None:
    """A worker's life: build its object, then answer calls of its methods until the trainer hangs up or dies."""
    # A signal to the whole process group is for the trainer, which may want to save first.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, lambda *_: None)  # Unlike SIG_IGN, this does not pass to a simulator's process.
    threading.Thread(target=_end_with_parent, args=(parent,), daemon=True).start()
    multiprocessing.current_process().daemon = False  # or an environment could start no process of its own
    warnings.filterwarnings("ignore", ".*Overriding environment")  # importing its package registers an id again

    def keep_waiting(seconds: float) -> None:
        connection.send(_StillWorking(seconds))

    try:
        registered, build = cloudpickle.loads(payload)
        for spec in registered:
            with contextlib.suppress(Exception):  # It is an id that this run does not use, or building it will fail.
                gym.registry.setdefault(*cloudpickle.loads(spec))
        built = build(keep_waiting)
        if not isinstance(built, SyncVectorEnv):
            return connection.send(built)
        with contextlib.closing(built) as pool:
            connection.send(None)
            while call := connection.recv():
                connection.send(getattr(pool, call[0])(*call[1:]))
    except Exception as error:
        is_whole = isinstance(error, InputError) or (isinstance(error, RlcoreError) and not error.__cause__)
        with contextlib.suppress(OSError):
            connection.send(error if is_whole else RuntimeError(traceback.format_exc()))


def _end_with_parent(parent: int) -> None:
    with contextlib.suppress(psutil.Error):
        process = psutil.Process(parent)
        while process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
            time.sleep(0.2)
    _kill_descendants(os.getpid())
    os._exit(1)


def _kill_descendants(pid: int) -> None:
    """End what a worker's environments started, such as a simulator, when they get no chance to."""
    with contextlib.suppress(psutil.Error):
        for process in psutil.Process(pid).children(recursive=True):
            with contextlib.suppress(psutil.Error):
                process.kill()


@dataclass(frozen=True)
class _StillWorking:
    seconds: float
    """How much longer the answer may take."""


@dataclass(frozen=True)
class _Worker:
    index: int
    copies: range
    process: BaseProcess
    connection: Any

    def __str__(self) -> str:
        return f"Worker {self.index} (process {self.process.pid}, copies {self.copies[0]} to {self.copies[-1]})"


def _stop(workers: list[_Worker]) -> None:
    for worker in workers:
        with contextlib.suppress(OSError):
            worker.connection.send(None)
    deadline = time.monotonic() + 2
    for worker in workers:
        worker.process.join(max(0, deadline - time.monotonic()))
        if worker.process.pid and worker.process.is_alive():
            _kill_descendants(worker.process.pid)
            with contextlib.suppress(psutil.Error):
                psutil.Process(worker.process.pid).kill()
        worker.process.join()
        worker.connection.close()
    workers.clear()


def _pickled(factory: EnvFactory, build: Callable[..., Any]) -> bytes:
    """`build`, and the ids that were registered in this process, which a new one does not know."""
    specs = []
    for name, spec in gym.registry.items():
        if isinstance(spec.entry_point, str) and spec.entry_point.startswith("__main__:"):
            spec = replace(spec, entry_point=getattr(sys.modules["__main__"], spec.entry_point.partition(":")[2], None))
        if not str(spec.entry_point).startswith(("gymnasium.", "ale_py.")) or name == factory.settings.id:
            with contextlib.suppress(Exception):
                specs.append(cloudpickle.dumps((name, spec)))
    module = sys.modules.get(getattr(factory.given, "__module__", None) or "")
    by_value = module and users_file(module) and not PathFinder.find_spec(module.__name__.partition(".")[0])
    try:
        if by_value:  # It was loaded from a file that the worker would not find.
            cloudpickle.register_pickle_by_value(module)
        return bytes(cloudpickle.dumps((specs, build)))
    except Exception as error:
        raise InputError(f"{factory.settings.id} cannot be sent to workers: {error}") from error
    finally:
        if by_value:
            cloudpickle.unregister_pickle_by_value(module)


def _start(index: int, copies: range, payload: bytes) -> _Worker:
    # A fork would inherit TensorFlow's threads, and multiprocessing's spawn would run the user's script again.
    from joblib.externals.loky.backend.process import LokyProcess

    ours, theirs = multiprocessing.Pipe()
    process = LokyProcess(target=_serve, args=(theirs, os.getpid(), payload), daemon=True)
    process.start()
    theirs.close()
    return _Worker(index, copies, process, ours)


def _gather(workers: Sequence[_Worker], timeout: float) -> list[Any]:
    deadline, answers = time.monotonic() + timeout, []
    for worker in workers:
        while True:
            try:
                if not worker.connection.poll(max(0, deadline - time.monotonic())):
                    raise TrainingError(f"{worker} did not answer in {timeout:g} s (environment.worker_timeout).")
                answer = worker.connection.recv()
            except (EOFError, OSError):
                worker.process.join(1)
                raise TrainingError(f"{worker} died with exit code {worker.process.exitcode}.") from None
            if not isinstance(answer, _StillWorking):
                break
            deadline, timeout = time.monotonic() + answer.seconds, answer.seconds
        if isinstance(answer, RlcoreError):
            raise answer
        if isinstance(answer, Exception):
            raise TrainingError(f"{worker} failed:\n{answer}")
        answers.append(answer)
    return answers


def run_in_worker(factory: EnvFactory, function: Callable[[Callable[[float], None]], T]) -> T:
    """What `function` returns in a new process. It gets a function by which it asks for so many more seconds."""
    workers = [_start(0, range(1), _pickled(factory, function))]
    try:
        return _gather(workers, max(factory.settings.worker_timeout, STARTUP_SECONDS))[0]
    finally:
        _stop(workers)


def _build_pool(arguments: tuple[Any, ...], options: dict[str, Any], _keep_waiting: object) -> SyncVectorEnv:
    return SyncVectorEnv(*arguments, **options)


class SubprocessVectorEnv:
    """A pool whose `workers` each hold a run of the copies. A call that fails ends all of them."""

    def __init__(
        self,
        factory: EnvFactory,
        interface: Interface,
        count: int,
        seed: int,
        workers: int,
        *,
        exact: bool = False,
        startup_seconds: float | None = None,
    ) -> None:
        self._timeout = factory.settings.worker_timeout
        self._workers: list[_Worker] = []
        # At exit, it runs before multiprocessing sends the workers SIGTERM and waits for them.
        self._finalizer = Finalize(self, _stop, (self._workers,), exitpriority=0)
        with self._closing_on_error():
            for index, share in enumerate(np.array_split(np.arange(count), min(count, workers))):
                first, last = int(share[0]), int(share[-1])
                build = partial(_build_pool, (factory, interface, len(share), seed), {"first": first, "exact": exact})
                self._workers.append(_start(index, range(first, last + 1), _pickled(factory, build)))
            _gather(self._workers, startup_seconds or max(self._timeout, STARTUP_SECONDS))

    @contextlib.contextmanager
    def _closing_on_error(self) -> Iterator[None]:
        try:
            yield
        except BaseException:
            self.close()
            raise

    def errors(self) -> int:
        with self._closing_on_error():
            for worker in self._workers:
                with contextlib.suppress(OSError):
                    worker.connection.send(("errors",))
            return sum(_gather(self._workers, self._timeout))

    def _call(self, method: str, copies: Sequence[int], argument: Any) -> Any:
        if not self._workers:
            raise TrainingError("The environment's workers have stopped.")
        asked, wanted = [], np.asarray(copies)
        with self._closing_on_error():
            for worker in self._workers:
                start, stop = np.searchsorted(wanted, (worker.copies.start, worker.copies.stop))
                if start < stop:
                    local = (wanted[start:stop] - worker.copies.start).tolist()
                    with contextlib.suppress(OSError):  # a dead worker is named when its answer is due
                        worker.connection.send((method, local, _rows(argument, slice(start, stop))))
                    asked.append(worker)
            return _joined(_gather(asked, self._timeout))

    def reset(self, copies: Sequence[int], seeds: Sequence[int]) -> Observations:
        return self._call("reset", copies, list(seeds))

    def step(self, copies: Sequence[int], actions: Arrays) -> StepResult:
        return self._call("step", copies, dict(actions))

    def close(self) -> None:
        self._finalizer()


def _rows(value: Any, rows: slice) -> Any:
    return {name: part[rows] for name, part in value.items()} if isinstance(value, dict) else value[rows]


def _joined(parts: Sequence[Any]) -> Any:
    first = parts[0]
    if isinstance(first, dict):
        return {name: _joined([part[name] for part in parts]) for name in first}
    if isinstance(first, tuple):
        return type(first)(*map(_joined, zip(*parts, strict=True)))
    return np.concatenate(parts)

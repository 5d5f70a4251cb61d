"""Runs copies of an environment in worker processes."""

import contextlib
import logging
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

from rlcore.backend.processes import start_process, usable_cores
from rlcore.backend.ram import shared_room
from rlcore.envs.behavior import Behavior
from rlcore.envs.loading import EnvFactory
from rlcore.envs.source_files import user_file
from rlcore.envs.vector import Observations, StepResult, SyncVectorEnv, VectorEnv, concatenated, row_of
from rlcore.errors import InputError, RlcoreError, TrainingError
from rlcore.policy import Arrays, Interface

T = TypeVar("T")
logger = logging.getLogger("rlcore")

STARTUP_SECONDS = 120.0
"""A worker has at least this long to import and build its environments."""
_MOST_AUTOMATIC_WORKERS = 32
_NO_TIMEOUT = 1e6


def _worker_main(connection: Connection, parent: int, payload: bytes) -> None:
    """Run the function in `payload`. If it returns a vector env, serve calls to that. Otherwise send its result."""
    # Ignore signals sent to the whole process group. The trainer handles them, and may save a checkpoint first.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, lambda *_: None)  # SIG_IGN would be inherited by a simulator's subprocess.
    threading.Thread(target=_exit_with_parent, args=(parent,), daemon=True).start()
    multiprocessing.current_process().daemon = False  # This lets the environment start subprocesses.
    warnings.filterwarnings("ignore", ".*Overriding environment")  # Imports may register the parent's ids again.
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
            connection.send(error if needs_no_traceback else RuntimeError(traceback.format_exc()))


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


@dataclass(frozen=True)
class _Worker:
    index: int
    slots: range
    process: BaseProcess
    connection: Any

    def __str__(self) -> str:
        return f"Worker {self.index} (process {self.process.pid}, copies {self.slots[0]} to {self.slots[-1]})"

    def send(self, message: Any) -> None:
        with contextlib.suppress(OSError):  # If the worker has died, `_gather` reports that.
            self.connection.send(message)


def _stop(workers: list[_Worker]) -> None:
    for worker in workers:
        worker.send(None)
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


def _start(index: int, slots: range, payload: bytes) -> _Worker:
    ours, theirs = multiprocessing.Pipe()
    with theirs:
        return _Worker(index, slots, start_process(_worker_main, theirs, os.getpid(), payload, daemon=True), ours)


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
            if not isinstance(answer, _TimeoutExtension):
                break
            deadline, timeout = time.monotonic() + answer.seconds, answer.seconds
        if isinstance(answer, RlcoreError):
            raise answer
        if isinstance(answer, Exception):
            raise TrainingError(f"{worker} failed:\n{answer}")
        answers.append(answer)
    return answers


def run_in_worker(factory: EnvFactory, function: Callable[[Callable[[float], None]], T]) -> T:
    """Call `function` in a new process. Its argument is a callback that extends the timeout by some seconds."""
    workers = [_start(0, range(1), _pickled(factory, function))]
    try:
        return _gather(workers, max(factory.settings.worker_timeout, STARTUP_SECONDS))[0]
    finally:
        _stop(workers)


class SubprocessVectorEnv:
    """A vector env whose slots are divided among `workers` processes. If a call fails, all workers are stopped.

    Several threads may call it at once, if each keeps to the slots of its own workers.
    """

    def __init__(
        self,
        factory: EnvFactory,
        interface: Interface,
        count: int,
        seed: int,
        workers: int,
        *,
        float64: bool = False,
        startup_seconds: float | None = None,
    ) -> None:
        def build(slots: range, _extend_timeout: object) -> SyncVectorEnv:
            return SyncVectorEnv(factory, interface, len(slots), seed, first_slot=slots.start, float64=float64)

        self._timeout = factory.settings.worker_timeout
        self._workers: list[_Worker] = []
        self._failure: RlcoreError | None = None
        # At exit, this stops the workers before multiprocessing would send them SIGTERM, which they ignore, and wait.
        self._finalizer = Finalize(self, _stop, (self._workers,), exitpriority=0)
        with self._closing_on_error():
            for index, share in enumerate(np.array_split(np.arange(count), min(count, workers))):
                slots = range(share[0], share[-1] + 1)
                self._workers.append(_start(index, slots, _pickled(factory, partial(build, slots))))
            _gather(self._workers, startup_seconds or max(self._timeout, STARTUP_SECONDS))

    @contextlib.contextmanager
    def _closing_on_error(self) -> Iterator[None]:
        try:
            yield
        except BaseException as error:
            if self._failure and isinstance(error, Exception):  # Another thread's call has stopped the workers.
                raise self._failure from None
            self._failure = error if isinstance(error, RlcoreError) else None
            self.close()
            raise

    @property
    def shares(self) -> list[range]:
        """The slots of each worker."""
        return [worker.slots for worker in self._workers]

    @property
    def resident_bytes(self) -> int:
        """The memory of the workers, and of the processes that their environments have started."""
        workers = [psutil.Process(worker.process.pid) for worker in self._workers]
        return sum(each.memory_info().rss for worker in workers for each in (worker, *worker.children(recursive=True)))

    def _call(self, method: str, slots: Sequence[int], select: Callable[[slice], Any] | None = None) -> Any:
        """Call a method in the workers that hold `slots`. `select` gives its second argument for a range of rows."""
        called, wanted = [], np.asarray(slots)
        with self._closing_on_error():
            if self._failure or not self._workers:
                raise TrainingError("The environment's workers have stopped.")
            for worker in self._workers:
                start, stop = np.searchsorted(wanted, (worker.slots.start, worker.slots.stop))
                if start < stop:
                    local_slots = (wanted[start:stop] - worker.slots.start).tolist()
                    worker.send((method, local_slots, *([select(slice(start, stop))] if select else [])))
                    called.append(worker)
            return concatenated(_gather(called, self._timeout))

    def reset(self, slots: Sequence[int], seeds: Sequence[int]) -> Observations:
        return self._call("reset", slots, lambda rows: seeds[rows])

    def step(self, slots: Sequence[int], actions: Arrays) -> StepResult:
        return self._call("step", slots, partial(row_of, actions))

    def episode_metrics(self, slots: Sequence[int]) -> list[dict[str, float]]:
        return self._call("episode_metrics", slots)

    def step_metrics(self, slots: Sequence[int], names: Sequence[str]) -> np.ndarray:
        return self._call("step_metrics", slots, lambda _: names)

    def latest_observations(self, slots: Sequence[int], with_info: bool) -> list[tuple[Any, Any]]:
        return self._call("latest_observations", slots, lambda _: with_info)

    def errors(self, slots: Sequence[int]) -> list[int]:
        return self._call("errors", slots)

    def close(self) -> None:
        self._finalizer()


def make_vector_env(
    factory: EnvFactory, interface: Interface, count: int, seed: int = 0, *, alone: bool = False
) -> VectorEnv:
    """`count` copies of an environment, here or in workers as its settings say. `seed` seeds their constructors.

    Copies that interfere with each other get a worker each. A single one runs here if it is `alone` in this process.
    """
    workers = factory.settings.workers
    if factory.behavior.copies == "one per process" and not (alone and count == 1):
        workers = count
    if workers and not factory.is_instance:
        return SubprocessVectorEnv(factory, interface, count, seed, workers)
    if workers is None and (workers := automatic_workers(factory.behavior, count)):
        # In this process a step could take any time, and so it may in a worker that nobody asked for.
        patient = replace(factory, settings=factory.settings.model_copy(update={"worker_timeout": _NO_TIMEOUT}))
        try:
            return SubprocessVectorEnv(
                patient, interface, count, seed, workers, startup_seconds=count * STARTUP_SECONDS
            )
        except RlcoreError as error:  # A licence may cover only so many processes.
            logger.warning(f"The environment's copies stay in this process, as their workers did not start: {error}")
    return SyncVectorEnv(factory, interface, count, seed)


def automatic_workers(behavior: Behavior, count: int) -> int:
    """As many as keep the cores busy and fit into half of the free memory. 0 if the copies should stay here."""
    if not behavior.worker_bytes:
        return 0
    cpu_share = max(behavior.step_time.cpu_seconds / behavior.step_time.seconds, 1e-3)
    fitting = shared_room().free // 2 // behavior.worker_bytes
    workers = min(count, round(usable_cores() / cpu_share), fitting, _MOST_AUTOMATIC_WORKERS)
    return workers if workers > 1 else 0

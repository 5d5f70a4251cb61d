"""Copies of an environment that are spread over worker processes."""

import contextlib
import multiprocessing
import os
import signal
import threading
import time
import traceback
import warnings
import weakref
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from typing import Any

import cloudpickle
import gymnasium as gym
import numpy as np
import psutil

from rlcore.envs.loading import Recipe
from rlcore.envs.pool import LocalPool, Outcome, Seen
from rlcore.errors import InputError, RlcoreError, TrainingError
from rlcore.policy.arrays import Arrays
from rlcore.policy.interface import Interface

STARTUP_SECONDS = 120.0
"""A worker has at least this long to import and build its environments."""


def _serve(connection: Connection, payload: bytes) -> None:
    """A worker's life: build the copies, then answer calls until the trainer hangs up or dies."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the trainer, which may want to save first
    threading.Thread(target=_end_with_parent, daemon=True).start()
    multiprocessing.current_process().daemon = False  # or an environment could start no process of its own
    warnings.filterwarnings("ignore", ".*Overriding environment")  # importing its package registers an id again
    try:
        registered, *arguments = cloudpickle.loads(payload)
        for spec in registered:
            gym.registry.setdefault(spec.id, spec)
        with contextlib.closing(LocalPool(*arguments)) as pool:
            connection.send(None)
            while call := connection.recv():
                connection.send(getattr(pool, call[0])(*call[1:]))
    except Exception as error:
        with contextlib.suppress(OSError):
            connection.send(error if isinstance(error, RlcoreError) else RuntimeError(traceback.format_exc()))


def _end_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    wait([parent.sentinel])
    _kill_descendants(os.getpid())
    os._exit(1)


def _kill_descendants(pid: int) -> None:
    """End what a worker's environments started, such as a simulator, when they get no chance to."""
    with contextlib.suppress(psutil.Error):
        for process in psutil.Process(pid).children(recursive=True):
            with contextlib.suppress(psutil.Error):
                process.kill()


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
            worker.process.kill()
        worker.process.join()
        worker.connection.close()
    workers.clear()


class WorkerPool:
    """A pool whose workers each hold a run of the copies. A call that fails ends all of them."""

    def __init__(self, recipe: Recipe, interface: Interface, count: int) -> None:
        self._timeout = recipe.settings.worker_timeout
        self._workers: list[_Worker] = []
        self._finalizer = weakref.finalize(self, _stop, self._workers)
        context = multiprocessing.get_context("spawn")  # a fork would inherit TensorFlow's threads
        shares = np.array_split(np.arange(count), min(count, recipe.settings.workers))
        spec = gym.registry.get(recipe.settings.id)  # a new process knows no id that was registered in this one
        with self._closing_on_error():
            for index, share in enumerate(shares):
                try:
                    payload = cloudpickle.dumps(([spec] if spec else [], recipe, interface, len(share)))
                except Exception as error:
                    raise InputError(f"{recipe.settings.id} cannot be sent to workers: {error}") from error
                ours, theirs = context.Pipe()
                process = context.Process(target=_serve, args=(theirs, payload), daemon=True)
                process.start()
                theirs.close()
                self._workers.append(_Worker(index, range(share[0], share[-1] + 1), process, ours))
            hint = " A script that uses workers needs `if __name__ == '__main__':`."
            self._gather(self._workers, max(self._timeout, STARTUP_SECONDS), hint)

    @contextlib.contextmanager
    def _closing_on_error(self) -> Iterator[None]:
        try:
            yield
        except BaseException:
            self.close()
            raise

    def _gather(self, workers: Sequence[_Worker], timeout: float, hint: str = "") -> list[Any]:
        deadline, answers = time.monotonic() + timeout, []
        for worker in workers:
            try:
                if not worker.connection.poll(max(0, deadline - time.monotonic())):
                    raise TrainingError(f"{worker} did not answer in {timeout:g} s (environment.worker_timeout).")
                answers.append(worker.connection.recv())
            except (EOFError, OSError):
                worker.process.join(1)
                raise TrainingError(f"{worker} died with exit code {worker.process.exitcode}.{hint}") from None
            if isinstance(answers[-1], RlcoreError):
                raise answers[-1]
            if isinstance(answers[-1], Exception):
                raise TrainingError(f"{worker} failed:\n{answers[-1]}")
        return answers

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
            return _joined(self._gather(asked, self._timeout))

    def reset(self, copies: Sequence[int], seeds: Sequence[int]) -> Seen:
        return self._call("reset", copies, list(seeds))

    def step(self, copies: Sequence[int], actions: Arrays) -> Outcome:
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

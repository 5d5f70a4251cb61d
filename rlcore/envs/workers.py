"""Runs copies of an environment in workers."""

import contextlib
import logging
import time
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, replace
from functools import partial
from multiprocessing.util import Finalize
from typing import Any, TypeVar

import numpy as np

from rlcore.backend.processes import usable_cores
from rlcore.backend.ram import shared_room
from rlcore.envs.behavior import Behavior
from rlcore.envs.loading import EnvFactory
from rlcore.envs.vector import Observations, StepResult, SyncVectorEnv, VectorEnv, concatenated, row_of
from rlcore.envs.worker_process import NO_TIMEOUT, Failure, NoAnswer, Worker, WorkerProcess, payload_of
from rlcore.errors import RlcoreError, TrainingError
from rlcore.policy import Arrays, Interface

T = TypeVar("T")
logger = logging.getLogger("rlcore")

STARTUP_SECONDS = 120.0
"""A worker has at least this long to import and build its environments."""
_MOST_AUTOMATIC_WORKERS = 32
_CLOSING_SECONDS = 60

other_machines: ContextVar[Sequence[Callable[[bytes], Worker]]] = ContextVar("other_machines", default=())
"""For each machine that shares a vector env's workers with this one, what starts a worker there from its payload."""


@dataclass
class _Share:
    """A worker and its slots."""

    index: int
    slots: range
    worker: Worker
    is_busy: bool = True
    """It has yet to answer."""

    def __str__(self) -> str:
        return f"Worker {self.index} ({self.worker.place}, copies {self.slots[0]} to {self.slots[-1]})"


class _InThisProcess:
    """A `Worker` that does its work when it is asked for the answer."""

    place = "this process"

    def __init__(self, build: Callable[[], SyncVectorEnv]) -> None:
        self._build, self._message = build, None
        self._envs: SyncVectorEnv | None = None

    def send(self, message: Any) -> None:
        self._message = message

    def receive(self, timeout: float) -> Any:
        if self._message is None:
            self._envs = self._build()
            return None
        return getattr(self._envs, self._message[0])(*self._message[1:])

    def stop(self, grace: float) -> None:
        if self._envs:
            self._envs.close()


def _stop(shares: list[_Share]) -> None:
    """Idle workers get time to close their environments. A busy one may hang."""
    deadline = time.monotonic() + (2 if any(share.is_busy for share in shares) else _CLOSING_SECONDS)
    for share in shares:
        share.worker.send(None)
    for share in shares:
        share.worker.stop(max(0, deadline - time.monotonic()))
    shares.clear()


def _gather(shares: Sequence[_Share], timeout: float) -> list[Any]:
    answers = []
    for share in shares:
        try:
            answer = share.worker.receive(timeout)
        except NoAnswer as reason:
            raise TrainingError(f"{share} {reason}.") from None
        if isinstance(answer, RlcoreError):
            raise answer
        if isinstance(answer, Failure):
            raise TrainingError(f"{share} failed:\n{answer.traceback}") from answer.cause
        answers.append(answer)
        share.is_busy = False
    return answers


def run_in_worker(factory: EnvFactory, function: Callable[[Callable[[float], None]], T]) -> T:
    """Call `function` in a new process. Its argument is a callback that extends the timeout by some seconds."""
    shares = [_Share(0, range(1), WorkerProcess(payload_of(factory, function)))]
    try:
        return _gather(shares, max(factory.settings.worker_timeout, STARTUP_SECONDS))[0]
    finally:
        _stop(shares)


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
        read_only: bool = False,
        is_automatic: bool = False,
        first_is_here: bool = False,
    ) -> None:
        """`read_only` is `WorkerProcess`'s. `is_automatic` says that the user has not asked for workers. With
        `first_is_here`, this process does the first worker's share, instead of waiting."""

        def build(factory: EnvFactory, slots: range, _extend_timeout: object) -> SyncVectorEnv:
            return SyncVectorEnv(factory, interface, len(slots), seed, first_slot=slots.start, float64=float64)

        # In this process a step could take any time, and so it may in a worker that nobody asked for.
        self._timeout = NO_TIMEOUT if is_automatic else factory.settings.worker_timeout
        self._variables = factory.behavior.variables if is_automatic else None
        factory = factory.with_behavior(replace(factory.behavior, variables=None))
        self._workers: list[_Share] = []
        self._failure: RlcoreError | None = None
        # At exit, this stops the workers before multiprocessing would send them SIGTERM, which they ignore, and wait.
        self._finalizer = Finalize(self, _stop, (self._workers,), exitpriority=0)
        machines: list[Callable[[bytes], Worker]] = [partial(WorkerProcess, read_only=read_only), *other_machines.get()]
        with self._closing_on_error():
            for index, share in enumerate(np.array_split(np.arange(count), min(count, workers))):
                slots = range(share[0], share[-1] + 1)
                if first_is_here and not index:
                    self._workers.append(_Share(index, slots, _InThisProcess(partial(build, factory, slots, None))))
                    continue
                start = machines[0 if first_is_here else index % len(machines)]
                # `replace` forgets this machine's folders, so that another one finds its own copy of the project.
                own = factory if start is machines[0] else replace(factory)
                self._workers.append(_Share(index, slots, start(payload_of(own, partial(build, own, slots)))))
            _gather(self._workers, startup_seconds or max(self._timeout, STARTUP_SECONDS))

    @contextlib.contextmanager
    def _closing_on_error(self) -> Iterator[None]:
        try:
            yield
        except BaseException as error:
            if self._failure and isinstance(error, Exception):  # Another thread's call has stopped the workers.
                raise self._failure from self._failure.__cause__
            self._failure = error if isinstance(error, RlcoreError) else None
            self.close()
            raise

    @property
    def is_outdated(self) -> bool:
        """Whether automatic workers have stopped, or have missed a change to a variable. Build new copies then."""
        return self._variables is not None and bool(not self._workers or self._variables.changed())

    @property
    def slots_by_worker(self) -> list[range]:
        return [share.slots for share in self._workers]

    @property
    def resident_bytes(self) -> int:
        """The memory of the workers on this machine."""
        return sum(share.worker.resident_bytes for share in self._workers if isinstance(share.worker, WorkerProcess))

    def _call(self, method: str, slots: Sequence[int], select: Callable[[slice], Any] | None = None) -> Any:
        """Call a method in the workers that hold `slots`. `select` gives its second argument for a range of rows."""
        called, wanted = [], np.asarray(slots)
        with self._closing_on_error():
            if self._failure or not self._workers:
                raise TrainingError("The environment's workers have stopped.")
            for share in self._workers:
                start, stop = np.searchsorted(wanted, (share.slots.start, share.slots.stop))
                if start < stop:
                    local_slots = (wanted[start:stop] - share.slots.start).tolist()
                    share.worker.send((method, local_slots, *([select(slice(start, stop))] if select else [])))
                    share.is_busy = True
                    called.append(share)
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

    def variables(self, slots: Sequence[int]) -> list[dict[str, str]]:
        return self._call("variables", slots)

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
        seconds, is_quick = min(count * STARTUP_SECONDS, NO_TIMEOUT), not factory.behavior.step_time.is_slow
        try:
            return SubprocessVectorEnv(
                factory,
                interface,
                count,
                seed,
                workers,
                startup_seconds=seconds,
                is_automatic=True,
                first_is_here=is_quick,
            )
        except (RlcoreError, OSError) as error:  # A licence may cover only so many processes.
            logger.warning(f"The environment's copies stay in this process, as their workers did not start: {error}")
    return SyncVectorEnv(factory, interface, count, seed)


def automatic_workers(behavior: Behavior, count: int) -> int:
    """As many as keep the cores busy and fit into half of the free memory. 0 if the copies should stay here."""
    if not behavior.worker_bytes or (behavior.variables and behavior.variables.changed()):
        return 0
    time, fitting = behavior.step_time, shared_room().free // 2 // behavior.worker_bytes
    busy = round(usable_cores() / max(time.cpu_seconds / time.seconds, 1e-3))
    wanted = min(count, busy) if time.is_slow else min(time.shares(count), usable_cores())
    workers = min(wanted, fitting, _MOST_AUTOMATIC_WORKERS)
    return workers if workers > 1 else 0

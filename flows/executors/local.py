"""Executes runs in worker processes on this machine. A worker is reused for many runs, to keep its compiled programs.

Each worker is a loky process of its own, because in a process pool one killed worker fails the runs of all the others.
"""

import logging
import math
import queue
from collections.abc import Callable
from contextlib import suppress
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess

from joblib.externals.loky.backend.utils import kill_process_tree

from flows.executors import reservations, worker
from flows.executors.base import Outcome, RunRequest, WorkerLost, raise_if_failed
from flows.executors.machine import BYTES_PER_RUN, Machine, cpus_for, gpus_for, worker_gpus
from flows.experiment import Experiment
from flows.tasks.base import step
from rlcore.backend.processes import CORES_VARIABLE, start_process

logger = logging.getLogger(__name__)


class _Worker:
    """Its process starts with the first request, and again after it has died."""

    def __init__(self, gpus: str | None, cores: int, stop_pipe: Connection) -> None:
        self.gpus, self._cores, self._stop_pipe = gpus, cores, stop_pipe
        self._process: BaseProcess | None = None

    def _start(self) -> BaseProcess:
        self._connection, workers_end = Pipe()
        variables = {CORES_VARIABLE: str(self._cores)}
        variables |= {} if self.gpus is None else {"CUDA_VISIBLE_DEVICES": self.gpus}
        with workers_end:
            return start_process(worker.main, workers_end, self._stop_pipe, name=worker.__name__, env=variables)

    def execute(self, request: RunRequest, on_progress: Callable[[float], None]) -> Outcome:
        if not (self._process and self._process.is_alive()):
            self._process = self._start()
        with suppress(EOFError, OSError):
            self._connection.send(request)
            while not isinstance(message := self._connection.recv(), Outcome):
                logger.warning("%s", message) if isinstance(message, str) else on_progress(message)
            if message.status == "stopped":
                self.kill()
            return message
        self.kill()
        if self._stop_pipe.poll(1):  # The signal that stops the flow has ended a worker that was still starting.
            return Outcome("stopped")
        raise WorkerLost(f"its process ended with code {self._process.exitcode}")

    def kill(self) -> None:
        if self._process and self._process.is_alive():
            kill_process_tree(self._process)


@step("run", task_run_name="{request.label}")
def _run(request: RunRequest, worker: _Worker, on_progress: Callable[[float], None]) -> Outcome:
    return raise_if_failed(worker.execute(request, on_progress))


class LocalExecutor:
    attempts = 2
    """The system may kill a worker when memory runs low. If that happens twice, the run itself is the likely cause."""

    def __init__(self, experiment: Experiment, machine: Machine) -> None:
        stop_pipe, self._running = Pipe(duplex=False)  # Workers stop when `_running` is closed or this process dies.
        all_gpus = worker_gpus(experiment, machine)
        self._workers = [_Worker(gpus, math.ceil(cpus_for(experiment)), stop_pipe) for gpus in all_gpus]
        self.slots, self._gpu_share = len(self._workers), gpus_for(experiment, float(bool(machine.gpus)))
        self._needs = {"cores": cpus_for(experiment), "bytes": BYTES_PER_RUN}
        # Other commands' runs count against the capacity, so the memory that they already use is added back.
        memory = machine.free_bytes + reservations.count_granted() * BYTES_PER_RUN
        self._capacity = {"cores": machine.cores, "bytes": memory}
        self._idle: queue.LifoQueue[_Worker] = queue.LifoQueue()  # Prefer the last one used, which has compiled.
        for each in reversed(self._workers):
            self._idle.put(each)

    def execute(self, request: RunRequest, on_progress: Callable[[float], None]) -> Outcome:
        chosen = self._idle.get()
        try:
            needs = self._needs | ({f"gpu {chosen.gpus}": self._gpu_share} if self._gpu_share else {})
            # An idle worker is killed before a wait, to free its memory and its GPU's for the other command.
            with reservations.reserving(needs, self._capacity, lambda: self._running.closed, chosen.kill):
                if self._running.closed:
                    raise WorkerLost("it was asked to stop")
                return _run(request, chosen, on_progress)
        finally:
            self._idle.put(chosen)

    def request_stop(self) -> None:
        self._running.close()

    def close(self) -> None:
        self.request_stop()
        for each in self._workers:
            each.kill()

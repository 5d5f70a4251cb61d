"""Workers on this machine. Each lives for many runs, and one that dies takes no other with it."""

import logging
import os
import pickle
import queue
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress

from flows.executors import reservations
from flows.executors.machine import BYTES_FOR_A_RUN, Machine, cpus_for, gpus_for, places
from flows.executors.orders import Lost, Order, Outcome, or_raise
from flows.experiment import Experiment
from flows.support import processes
from flows.tasks.base import step

logger = logging.getLogger(__name__)


class _Worker:
    """It starts with its first order."""

    def __init__(self, gpus: str | None) -> None:
        self.gpus = gpus
        self._variables = {} if gpus is None else {"CUDA_VISIBLE_DEVICES": gpus}
        self._process: subprocess.Popen[bytes] | None = None
        self._halted = False

    def give(self, order: Order, on_progress: Callable[[float], None]) -> Outcome:
        if self._process is None or self._process.poll() is not None:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", "flows.executors.worker"],
                env=os.environ | self._variables,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                start_new_session=True,  # Ctrl-C reaches it once, through the flow.
            )
        process = self._process
        assert process.stdin and process.stdout
        with suppress(EOFError, OSError, ValueError, pickle.UnpicklingError):
            if not self._halted:
                process.stdin.write(pickle.dumps(pickle.dumps(order)))
                process.stdin.flush()
                while not isinstance(message := pickle.load(process.stdout), Outcome):
                    logger.warning("%s", message) if isinstance(message, str) else on_progress(message)
                if message.status == "stopped":
                    self.close()
                return message
        self.close()
        raise Lost(f"its process ended with code {process.wait()}")

    def halt(self) -> None:
        self._halted = True
        with suppress(OSError):
            if self._process and self._process.stdin:
                self._process.stdin.close()

    def close(self) -> None:
        if (process := self._process) and process.poll() is None:
            with suppress(Exception):  # It has just ended.
                processes.stop([processes.identify(process.pid)], 0)
            process.wait()


@step("run", task_run_name="{order.label}")
def _run(order: Order, worker: _Worker, on_progress: Callable[[float], None]) -> Outcome:
    return or_raise(worker.give(order, on_progress))


class LocalCrew:
    attempts = 2
    """The system may have ended a process for want of memory. A second death is the run's own doing."""

    def __init__(self, experiment: Experiment, machine: Machine) -> None:
        self._workers, self._halted = [_Worker(gpus) for gpus in places(experiment, machine)], False
        self.slots, self._share = len(self._workers), gpus_for(experiment, float(bool(machine.gpus)))
        self._needs = {"cores": cpus_for(experiment), "bytes": BYTES_FOR_A_RUN}
        # The runs of other commands have taken their memory already.
        self._capacity = {
            "cores": machine.cores,
            "bytes": machine.free_bytes + reservations.granted() * BYTES_FOR_A_RUN,
        }
        self._idle: queue.LifoQueue[_Worker] = queue.LifoQueue()  # The one that has just worked has compiled.
        for worker in reversed(self._workers):
            self._idle.put(worker)

    def attempt(self, order: Order, on_progress: Callable[[float], None]) -> Outcome:
        worker = self._idle.get()
        try:
            needs = self._needs | ({f"gpu {worker.gpus}": self._share} if self._share else {})
            # A worker that waited would keep its memory, and that of its GPU.
            with reservations.reserving(needs, self._capacity, lambda: self._halted, before_waiting=worker.close):
                return _run(order, worker, on_progress)
        finally:
            self._idle.put(worker)

    def halt(self) -> None:
        self._halted = True
        for worker in self._workers:
            worker.halt()

    def close(self) -> None:
        self._halted = True
        for worker in self._workers:
            worker.halt()
            worker.close()

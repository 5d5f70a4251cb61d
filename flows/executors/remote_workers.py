"""Puts some of a run's environment workers on other nodes of the Ray cluster that this process has joined."""

import os
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

import ray
from ray.exceptions import RayError
from ray.util.placement_group import PlacementGroup, placement_group, remove_placement_group
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

from flows.executors.shipping import PROJECT
from rlcore.envs.importing import COPY_VARIABLE
from rlcore.envs.worker_process import NoAnswer, WorkerProcess
from rlcore.envs.workers import other_machines
from rlcore.errors import TrainingError


class _Relay:
    """A Ray actor that passes messages to an ordinary worker process on its node."""

    def __init__(self, payload: bytes, variables: Mapping[str, str]) -> None:
        os.environ.update({**variables, COPY_VARIABLE: str(Path(PROJECT).absolute())})
        self._worker = WorkerProcess(payload)

    def send(self, message: Any) -> None:
        self._worker.send(message)

    def receive(self, timeout: float) -> Any:
        try:
            return self._worker.receive(timeout)
        except NoAnswer as reason:  # Ray would put a traceback into its text.
            return reason

    def stop(self, grace: float) -> None:
        self._worker.stop(grace)


class _RemoteWorker:
    """A `Worker` on the node that holds one `bundle` of the run's reservation."""

    def __init__(self, reservation: PlacementGroup, bundle: int, variables: Mapping[str, str], payload: bytes) -> None:
        where = PlacementGroupSchedulingStrategy(reservation, bundle)
        self._relay: Any = ray.remote(_Relay).options(num_cpus=0, scheduling_strategy=where).remote(payload, variables)
        self.place = f"on the run's node {bundle + 2}"

    def send(self, message: Any) -> None:
        self._relay.send.remote(message)

    def receive(self, timeout: float) -> Any:
        reply = self._relay.receive.remote(timeout)
        try:
            answer = ray.get(reply, timeout=timeout + 60)  # The relay itself may be waiting for a node that has gone.
        except RayError as error:
            raise NoAnswer(f"was lost ({type(error).__name__})") from None
        if isinstance(answer, NoAnswer):
            raise answer
        return answer

    def stop(self, grace: float) -> None:
        with suppress(RayError):
            ray.get(self._relay.stop.remote(grace), timeout=grace + 1)
        ray.kill(self._relay)


@contextmanager
def spreading(nodes: int, cpus: float, variables: Mapping[str, str], stop: threading.Event) -> Iterator[None]:
    """Reserve `cpus` on each of `nodes` - 1 other nodes. Workers that start in the block take turns among all nodes.

    `variables` are set for the workers there. `stop` ends the wait for free nodes.
    """
    if nodes == 1:
        yield
        return
    elsewhere = [{"ray.io/node-id": f"!{ray.get_runtime_context().get_node_id()}"}] * (nodes - 1)
    reservation = placement_group([{"CPU": cpus}] * (nodes - 1), "STRICT_SPREAD", bundle_label_selector=elsewhere)
    token = other_machines.set([partial(_RemoteWorker, reservation, each, variables) for each in range(nodes - 1)])
    try:
        while not reservation.wait(1):
            if stop.is_set():
                raise TrainingError(f"The run was stopped while it waited for {nodes} free nodes.")
        yield
    finally:
        other_machines.reset(token)
        remove_placement_group(reservation)

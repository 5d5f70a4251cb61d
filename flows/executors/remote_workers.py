"""Puts some of a run's environment workers on other nodes of the Ray cluster that this process has joined."""

import os
import pickle
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

import ray
from ray.exceptions import GetTimeoutError, RayError
from ray.util.placement_group import get_current_placement_group, placement_group, remove_placement_group
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

from flows.executors.shipping import PROJECT
from rlcore.envs.importing import COPY_VARIABLE
from rlcore.envs.worker_process import NO_TIMEOUT, NoAnswer, WorkerProcess
from rlcore.envs.workers import other_machines


class _Relay:
    """A Ray actor that passes messages to an ordinary worker process on its node.

    They travel as pickled bytes, since Ray's own serialisation of a few small arrays takes longer.
    """

    def __init__(self, payload: bytes, variables: Mapping[str, str]) -> None:
        os.environ.update({**variables, COPY_VARIABLE: str(Path(PROJECT).absolute())})
        self._worker = WorkerProcess(payload)

    def receive(self) -> bytes:
        """The caller keeps the time limit."""
        try:
            return pickle.dumps(self._worker.receive(NO_TIMEOUT))
        except NoAnswer as reason:  # Ray would put a traceback into its text.
            return pickle.dumps(reason)

    def exchange(self, pickled: bytes) -> bytes | None:
        """Sends and receives in one call, as Ray's calls are dear."""
        self._worker.send(message := pickle.loads(pickled))
        return None if message is None else self.receive()

    def stop(self, grace: float) -> None:
        self._worker.stop(grace)


class _RemoteWorker:
    """A `Worker` on the node that holds one `bundle` of the run's reservation."""

    def __init__(self, reservation: Any, bundle: int, variables: Mapping[str, str], payload: bytes) -> None:
        where = PlacementGroupSchedulingStrategy(reservation, bundle)
        relay: Any = ray.remote(_Relay)
        # By default Ray would report every step to its head, as a task.
        options = {"num_cpus": 0, "scheduling_strategy": where, "enable_task_events": False}
        self._relay = relay.options(**options).remote(payload, variables)
        self.place = f"on the run's node {bundle + 1}"
        self._reply = self._relay.receive.remote()

    def send(self, message: Any) -> None:
        self._reply = self._relay.exchange.remote(pickle.dumps(message))

    def receive(self, timeout: float) -> Any:
        try:
            answer = pickle.loads(ray.get(self._reply, timeout=timeout))
        except GetTimeoutError:
            raise NoAnswer.within(timeout) from None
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
def reserving(needs: Mapping[str, float], nodes: int) -> Iterator[dict[str, Any]]:
    """Ray's options for a task that gets `needs`, and as many CPUs on each of `nodes` - 1 other nodes.

    All nodes are reserved at once. Otherwise two runs could each hold one, and wait for the other's.
    """
    options = {"num_cpus": needs["CPU"], "num_gpus": needs["GPU"]}
    if nodes == 1:
        yield options
        return
    own = {kind: need for kind, need in needs.items() if need}
    reservation = placement_group([own, *[{"CPU": needs["CPU"]}] * (nodes - 1)], "STRICT_SPREAD")
    try:
        yield options | {"scheduling_strategy": PlacementGroupSchedulingStrategy(reservation, 0)}
    finally:
        remove_placement_group(reservation)


@contextmanager
def spreading(variables: Mapping[str, str]) -> Iterator[None]:
    """In a task from `reserving`: workers that start in the block take turns among its nodes, and get `variables`."""
    reservation = get_current_placement_group()
    others = range(1, reservation.bundle_count) if reservation else ()
    token = other_machines.set([partial(_RemoteWorker, reservation, bundle, variables) for bundle in others])
    try:
        yield
    finally:
        other_machines.reset(token)

"""Shares the machine's cores, memory and GPUs between the commands of a home folder, first come, first served."""

import json
import logging
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from pathlib import Path

from filelock import FileLock
from pydantic import TypeAdapter

from flows.support.home import home_folder
from flows.support.processes import Process, identify
from rlcore.home import write_private

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Reservation:
    process: Process
    needs: dict[str, float]
    is_granted: bool = False


def _queue(folder: Path) -> dict[Path, _Reservation]:
    """The reservations, oldest first. Those of dead processes are deleted."""
    found = {}
    for file in sorted(folder.glob("*.json")):
        with suppress(OSError):  # The reservation was released in the meantime.
            reservation = TypeAdapter(_Reservation).validate_json(file.read_bytes())
            if reservation.process.is_alive():
                found[file] = reservation
            else:
                file.unlink()
    return found


def count_granted() -> int:
    return sum(each.is_granted for each in _queue(home_folder("running", "reservations")).values())


@contextmanager
def reserving(
    needs: dict[str, float],
    capacity: dict[str, float],
    give_up: Callable[[], bool],
    before_waiting: Callable[[], None] = lambda: None,
) -> Iterator[None]:
    """Wait until `needs` fit beside all earlier reservations. A resource that `capacity` omits has a capacity of 1."""
    folder = home_folder("running", "reservations")
    with FileLock(folder / "queue.lock"):
        number = 1 + max((int(file.name.partition("-")[0]) for file in folder.glob("*.json")), default=0)
        own = folder / f"{number:012d}-{uuid.uuid4().hex}.json"
        write_private(own, json.dumps(asdict(_Reservation(identify(), needs))))

    def fits() -> bool:
        earlier = [reservation.needs for file, reservation in _queue(folder).items() if file < own]
        taken = {kind: sum(each.get(kind, 0) for each in earlier) for kind in needs}
        return all(
            not taken[kind] or taken[kind] + need <= capacity.get(kind, 1) + 1e-9 for kind, need in needs.items()
        )

    try:
        if not fits():
            logger.warning("Another command's runs fill this machine, so the two take turns.")
            before_waiting()
            while not (fits() or give_up()):
                time.sleep(0.2)
        write_private(own, json.dumps(asdict(_Reservation(identify(), needs, is_granted=True))))
        yield
    finally:
        own.unlink(missing_ok=True)

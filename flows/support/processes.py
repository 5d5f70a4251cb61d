"""Identifies a process by its id and its start time, so that a later process with the same id is not taken for it."""

import signal
import time
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import psutil

_BOOT = Path("/proc/sys/kernel/random/boot_id")


@dataclass(frozen=True)
class Process:
    pid: int
    started: float
    boot: str = field(default="", kw_only=True)
    """On Linux, the boot id, and `started` counts clock ticks since that boot: psutil's start times shift there when
    the system clock is set. Without a boot id, `started` is in seconds since 1970."""

    def _if_alive(self) -> psutil.Process | None:
        """None unless it is alive."""
        with suppress(psutil.Error):
            process = psutil.Process(self.pid)
            if self.boot:
                current = identify(self.pid)
                is_same = (current.started, current.boot) == (self.started, self.boot)
            else:
                is_same = abs(process.create_time() - self.started) < 2
            if is_same and process.status() != psutil.STATUS_ZOMBIE:
                return process
        return None

    def is_alive(self) -> bool:
        return self._if_alive() is not None

    def send_signal(self, number: int) -> None:
        """Does nothing if the process has ended."""
        with suppress(psutil.Error):
            if process := self._if_alive():
                process.send_signal(number)

    def descendants(self) -> list["Process"]:
        found = []
        with suppress(psutil.Error):
            for child in process.children(recursive=True) if (process := self._if_alive()) else ():
                with suppress(psutil.Error):
                    found.append(identify(child.pid))
        return found


def identify(pid: int | None = None) -> Process:
    """By default this process. Raises psutil's errors."""
    process = psutil.Process(pid)
    if not _BOOT.exists():
        return Process(process.pid, process.create_time())
    try:
        after_name = Path(f"/proc/{process.pid}/stat").read_bytes().rpartition(b")")[2].split()
    except OSError:
        raise psutil.NoSuchProcess(process.pid) from None
    return Process(process.pid, int(after_name[19]), boot=_BOOT.read_text().strip())


def _wait_for_exit(processes: Iterable[Process], seconds: float) -> None:
    waiting, deadline = list(processes), time.monotonic() + seconds
    while any(process.is_alive() for process in waiting) and time.monotonic() < deadline:
        time.sleep(0.05)


def stop(processes: Iterable[Process], grace: float, descendants: bool = True) -> None:
    """Send SIGTERM, and SIGKILL after `grace` seconds. With `descendants`, their descendants get the SIGKILL too."""
    asked = list(processes)
    family = [*asked, *(child for process in asked for child in process.descendants() if descendants)]
    for process in asked if grace else ():
        process.send_signal(signal.SIGTERM)
    _wait_for_exit(asked, grace)
    for process in family:
        process.send_signal(signal.SIGKILL)
    _wait_for_exit(family, 10)

"""Processes by their id and their start time, which tells one from a later process with the same id."""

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
    """Linux works a start time out from the clock, which can be stepped. So there, `started` counts ticks since the
    boot with this id. Without an id, it is in seconds since 1970."""

    def handle(self) -> psutil.Process | None:
        """None unless it is alive."""
        with suppress(psutil.Error):
            process = psutil.Process(self.pid)
            if self.boot:
                now = identify(self.pid)
                is_same = (now.started, now.boot) == (self.started, self.boot)
            else:
                is_same = abs(process.create_time() - self.started) < 2
            if is_same and process.status() != psutil.STATUS_ZOMBIE:
                return process
        return None

    def is_alive(self) -> bool:
        return self.handle() is not None

    def descendants(self) -> list["Process"]:
        found = []
        with suppress(psutil.Error):
            for child in process.children(recursive=True) if (process := self.handle()) else ():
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


def wait_for_end(processes: Iterable[Process], seconds: float) -> None:
    waiting, deadline = list(processes), time.monotonic() + seconds
    while any(process.is_alive() for process in waiting) and time.monotonic() < deadline:
        time.sleep(0.05)


def stop(processes: Iterable[Process], grace: float, descendants: bool = True) -> None:
    """Ask with SIGTERM. Kill what is left of them after `grace` seconds, by default with their descendants."""
    asked = list(processes)
    family = [*asked, *(child for process in asked for child in process.descendants() if descendants)]
    for process in asked if grace else ():
        with suppress(psutil.Error):
            if handle := process.handle():
                handle.terminate()
    wait_for_end(asked, grace)
    for process in family:
        with suppress(psutil.Error):
            if handle := process.handle():
                handle.kill()
    wait_for_end(family, 10)

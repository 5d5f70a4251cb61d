"""Processes by their id and their start time, which tells one from a later process with the same id."""

import time
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass

import psutil


@dataclass(frozen=True)
class Process:
    pid: int
    started: float

    def handle(self) -> psutil.Process | None:
        """None unless it is alive."""
        with suppress(psutil.Error):
            process = psutil.Process(self.pid)
            if abs(process.create_time() - self.started) < 2 and process.status() != psutil.STATUS_ZOMBIE:
                return process
        return None

    def is_alive(self) -> bool:
        return self.handle() is not None

    def descendants(self) -> list["Process"]:
        with suppress(psutil.Error):
            if process := self.handle():
                return [Process(child.pid, child.create_time()) for child in process.children(recursive=True)]
        return []


def identify(pid: int | None = None) -> Process:
    """By default this process."""
    process = psutil.Process(pid)
    return Process(process.pid, process.create_time())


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

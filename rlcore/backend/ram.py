"""Finds how much main memory is free, within the limits of the container and of the process."""

import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil

from rlcore.errors import InputError

_GROUPS, _OWN_GROUPS = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")
_CGROUP_FILES = {
    "": ("memory.max", "memory.current", "inactive_file"),
    "memory": ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
}
"""For cgroups v2 and v1: the files with the limit and the usage, and the statistic of reclaimable file cache."""


class Room(NamedTuple):
    free: int
    limit: str = ""
    """A description of the limit that applies, or empty if it is the machine's physical memory."""


def shared_room() -> Room:
    """The bytes that this process and its subprocesses can still allocate together."""
    return min([Room(psutil.virtual_memory().available), *_under_cgroup_limits()])


def room() -> Room:
    """The bytes that this process can still allocate."""
    return min([shared_room(), *_under_process_limits()])


def _under_cgroup_limits() -> Iterator[Room]:
    """Containers, systemd and Slurm limit the memory of the process's control group, or of one of its ancestors."""
    for line in _OWN_GROUPS.read_text().splitlines() if _OWN_GROUPS.exists() else ():
        _, controller, path = line.split(":", 2)
        if controller in _CGROUP_FILES:
            limit_file, usage_file, cached = _CGROUP_FILES[controller]
            own = Path(path.lstrip("/"))
            for folder in (_GROUPS / controller / each for each in (own, *own.parents)):
                with suppress(OSError, ValueError):  # The group is not visible here, or its limit is `max`.
                    limit, usage = (int((folder / name).read_text()) for name in (limit_file, usage_file))
                    counts = dict(map(str.split, (folder / "memory.stat").read_text().splitlines()))
                    yield Room(limit - usage + int(counts.get(cached, 0)), f"the container's limit of {_size(limit)}")


def _under_process_limits() -> Iterator[Room]:
    if sys.platform == "linux":
        process = psutil.Process()
        used = process.memory_info()
        for kind, taken, flag in ((psutil.RLIMIT_AS, used.vms, "-v"), (psutil.RLIMIT_DATA, used.data, "-d")):
            if (limit := process.rlimit(kind)[0]) != psutil.RLIM_INFINITY:
                yield Room(limit - taken, f"the limit of {_size(limit)} that `ulimit {flag}` sets")


def _size(count: int) -> str:
    return f"{max(count, 0) / 1e9:,.1f} GB"


def shortage(what: str, needed: int, advice: str) -> InputError:
    free, limit = room()
    return InputError(
        f"{what} needs {_size(needed)}, but {_size(free)} are free{limit and f' under {limit}'}. {advice}"
    )


def require_room(what: str, needed: int, advice: str) -> None:
    """Raise an InputError that gives both sizes if fewer than `needed` bytes are free."""
    if needed > room().free:
        raise shortage(what, needed, advice)

"""How much main memory there is to spare."""

import contextlib
from pathlib import Path

import psutil

from rlcore.errors import InputError


def free_bytes() -> int:
    """Within the container's limit, if there is one."""
    free = psutil.virtual_memory().available
    with contextlib.suppress(OSError, ValueError):
        limit = int(Path("/sys/fs/cgroup/memory.max").read_text())
        free = min(free, limit - psutil.Process().memory_info().rss)
    return free


def require_room(what: str, needed: int, advice: str) -> None:
    """Raises InputError with both sizes, unless so many bytes are free."""
    if needed > (free := free_bytes()):
        raise InputError(f"{what} needs {needed / 1e9:,.1f} GB, but {free / 1e9:,.1f} GB are free. {advice}")

"""The home folder, which holds the databases, artifacts and checkpoints."""

import errno
import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from rlcore.errors import InputError, RlcoreError
from rlcore.home import home

_LEAST_FREE_BYTES = 20 * 10**6
"""Both databases take a few megabytes before the first checkpoint."""


def home_folder(*parts: str) -> Path:
    """A writable folder in the home, created on first use."""
    if odd := re.search(r"\?|%[0-9a-fA-F]{2}", str(home())):
        raise InputError(f"a database URL cannot hold the {odd[0]!r} in {home()}. Set RLCORE_HOME to another folder.")
    folder = home().joinpath(*parts)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise InputError(f"cannot write to {folder}: {error.strerror}. Set RLCORE_HOME to another folder.") from None
    return folder


def is_out_of_space(error: BaseException) -> bool:
    return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)


def full_disk(error: BaseException | None = None) -> str | None:
    """What to tell the user, if the home's disk is full or `error` says that another is.

    A full disk surfaces as any error of SQLite, MLflow or Prefect, so the disk itself is asked.
    """
    with suppress(OSError):
        if (free := shutil.disk_usage(home()).free) < _LEAST_FREE_BYTES:
            return f"the disk of {home()} is full, with {free / 1e6:.0f} MB left. Make room there."
    return f"a disk is full: {error}. Make room there." if error and is_out_of_space(error) else None


def require_free_disk() -> None:
    if full := full_disk():
        raise RlcoreError(full)


@contextmanager
def creating(database: Path) -> Iterator[bool]:
    """Guard the first migration of an SQLite file, and yield whether this is the first.

    A file whose creation was cut short is thrown away. The caller holds a lock on it.
    """
    marker = database.with_name(f"{database.name}.unfinished")
    if marker.exists():
        for suffix in ("", "-journal", "-wal", "-shm"):
            database.with_name(database.name + suffix).unlink(missing_ok=True)
    new = not database.exists()
    if new:
        marker.touch()
    yield new
    marker.unlink(missing_ok=True)


def write_private(path: Path, text: str) -> None:
    """Replace a file in one step with one that only the user can read."""
    descriptor, draft = tempfile.mkstemp(".tmp", dir=path.parent)
    try:
        with os.fdopen(descriptor, "w") as file:
            file.write(text)
        Path(draft).replace(path)
    finally:
        Path(draft).unlink(missing_ok=True)

"""The home folder, which holds the databases, artifacts and checkpoints."""

import errno
import hashlib
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from rlcore.errors import InputError, RlcoreError
from rlcore.home import home, make_private, private_folder

_LEAST_FREE_BYTES = 20 * 10**6
"""Both databases take a few megabytes before the first checkpoint."""


def home_folder(*parts: str) -> Path:
    """A writable, private folder in the home, created on first use."""
    if odd := re.search(r"\?|%[0-9a-fA-F]{2}", str(home())):
        raise InputError(f"a database URL cannot hold the {odd[0]!r} in {home()}. Set RLCORE_HOME to another folder.")
    folder = home().joinpath(*parts)
    try:
        private_folder(*parts)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise InputError(f"cannot write to {folder}: {error.strerror}. Set RLCORE_HOME to another folder.") from None
    return folder


def write_report(file: Path, html: str) -> Path:
    file = file.expanduser().absolute()
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(html, encoding="utf-8")
    except OSError as error:
        raise InputError(f"cannot write {file}: {error.strerror}") from None
    return file


def short_hash(*parts: str) -> str:
    """Stands for users' text in the name of a file."""
    return hashlib.sha256("\0".join(parts).encode()).hexdigest()[:16]


def is_this_home(path: str) -> bool:
    """Whether a file that records `path` as its home was written here, and not copied. An empty path counts as here."""
    return not path or Path(path).resolve() == home().resolve()


def is_out_of_space(error: BaseException) -> bool:
    return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)


def full_disk(error: BaseException | None = None) -> str | None:
    """A message for the user if the home's disk is full, or if `error` says that another disk is.

    SQLite, MLflow and Prefect report a full disk as all kinds of errors, so this checks the free space itself.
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

    A database whose first migration was interrupted is deleted. The caller must hold a lock on it.
    """
    marker = database.with_name(f"{database.name}.unfinished")
    if marker.exists():
        for suffix in ("", "-journal", "-wal", "-shm"):
            database.with_name(database.name + suffix).unlink(missing_ok=True)
    new = not database.exists()
    if new:
        marker.touch()
    yield new
    make_private(database)
    marker.unlink(missing_ok=True)

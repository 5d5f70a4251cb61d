"""The home folder, which holds the databases, artifacts and checkpoints."""

import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from rlcore.errors import InputError
from rlcore.home import home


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
    with tempfile.NamedTemporaryFile("w", dir=path.parent, suffix=".tmp", delete=False) as file:
        file.write(text)
    Path(file.name).replace(path)

"""The home folder, where rlcore keeps its data, and private files in it."""

import os
import stat
import tempfile
from contextlib import suppress
from pathlib import Path


def home() -> Path:
    """`RLCORE_HOME`, by default `~/.rlcore`. It need not exist."""
    return Path(os.environ.get("RLCORE_HOME") or "~/.rlcore").expanduser().absolute()


def private_folder(*parts: str) -> Path:
    """A folder in the home, created on first use. Only the home's owner can enter it."""
    folder = home().joinpath(*parts)
    for each in (home(), folder):
        each.mkdir(0o700, parents=True, exist_ok=True)
        make_private(each)
    return folder


def make_private(path: Path) -> None:
    """Remove all permissions for the group and for others, except on a shared sticky folder such as /tmp."""
    with suppress(OSError):  # It is missing, read-only, or a mounted folder that belongs to root.
        if (mode := stat.S_IMODE(path.stat().st_mode)) & 0o077 and not mode & stat.S_ISVTX:
            path.chmod(mode & ~0o077)


def write_private(path: Path, text: str) -> None:
    """Write a file atomically, readable only by its owner."""
    descriptor, temporary = tempfile.mkstemp(".tmp", dir=path.parent)
    try:
        with os.fdopen(descriptor, "w", encoding="utf-8") as file:
            file.write(text)
        Path(temporary).replace(path)
    finally:
        Path(temporary).unlink(missing_ok=True)


def random_key(path: Path, text: str) -> str:
    """Read the key in a private file, after creating it with `text` if it is missing. Racing processes get one key."""
    if not path.exists():
        with tempfile.NamedTemporaryFile("w", dir=path.parent, suffix=".tmp") as temporary, suppress(FileExistsError):
            print(text, file=temporary, flush=True)
            os.link(temporary.name, path)
    return path.read_text().strip()

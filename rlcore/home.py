"""Where rlcore keeps its data."""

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
    """Take every right from the group and from others, unless it is a folder for all, such as /tmp."""
    with suppress(OSError):  # It is missing, read-only, or a mounted folder that belongs to root.
        if (mode := stat.S_IMODE(path.stat().st_mode)) & 0o077 and not mode & stat.S_ISVTX:
            path.chmod(mode & ~0o077)


def write_private(path: Path, text: str) -> None:
    """Replace a file in one step with one that only the user can read."""
    descriptor, draft = tempfile.mkstemp(".tmp", dir=path.parent)
    try:
        with os.fdopen(descriptor, "w", encoding="utf-8") as file:
            file.write(text)
        Path(draft).replace(path)
    finally:
        Path(draft).unlink(missing_ok=True)


def random_key(path: Path, text: str) -> str:
    """The content of a private file. If there is none it becomes `text`, and processes that race agree on one."""
    if not path.exists():
        with tempfile.NamedTemporaryFile("w", dir=path.parent, suffix=".tmp") as draft, suppress(FileExistsError):
            print(text, file=draft, flush=True)
            os.link(draft.name, path)
    return path.read_text().strip()

"""Records which files the user's code opens, through Python's audit events. The fingerprint covers those files."""

import os
import sys
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from types import FrameType
from typing import Any

from rlcore.envs.sandbox import Sandbox
from rlcore.envs.source_files import is_installed

_WRITE_FLAGS = os.O_WRONLY | os.O_RDWR | os.O_APPEND | os.O_CREAT
_CODE_SUFFIXES = ".py", ".pyc", ".so", ".pyd"
_SYSTEM_FOLDERS = "/proc/", "/sys/", "/dev/", "/etc/", "/usr/share/", "/usr/lib/"


@dataclass
class OpenedFiles:
    read: set[Path] = field(default_factory=set)
    written: set[Path] = field(default_factory=set)
    exits_on_write: bool = False
    """End the process rather than let it write a file. The user's code could catch an error."""

    def add(self, other: "OpenedFiles") -> None:
        self.read |= other.read
        self.written |= other.written


opened_on_import: defaultdict[Path, OpenedFiles] = defaultdict(OpenedFiles)
"""What each of the user's source files opened when it was imported. That happens only once in a process."""

_current: ContextVar[OpenedFiles | None] = ContextVar("opened_files", default=None)


@contextmanager
def recording_files(opened: OpenedFiles | None = None) -> Iterator[OpenedFiles]:
    """Add the files that the block opens to `opened`. Those opened by an import go to `opened_on_import` instead."""
    _install_hook()
    opened = OpenedFiles() if opened is None else opened
    token = _current.set(opened)
    try:
        yield opened
    finally:
        _current.reset(token)


@cache
def _install_hook() -> None:
    sys.addaudithook(_audit_hook)  # Audit hooks cannot be removed, so this runs once.


def _audit_hook(event: str, arguments: tuple[Any, ...]) -> None:
    if event not in ("open", "os.rename", "sqlite3.connect") or (opened := _current.get()) is None:
        return
    name = arguments[event == "os.rename"]
    if isinstance(name, int) or not (name := os.fsdecode(name)) or name.endswith(_CODE_SUFFIXES) or "\0" in name:
        return
    if event == "sqlite3.connect":
        name = name.removeprefix("file:").partition("?")[0]
    path = Path(os.path.realpath(name))
    if str(path).startswith(_SYSTEM_FOLDERS) or is_installed(path):
        return
    if (module := _importing_module(sys._getframe(1))) and is_installed(module):
        return  # An installed library is reading its own settings or caches.
    is_written = event == "os.rename" or (event == "open" and arguments[2] & _WRITE_FLAGS)
    if is_written and opened.exits_on_write and "__pycache__" not in path.parts:
        os._exit(1)
    opened = opened_on_import[module] if module else opened
    (opened.written if is_written else opened.read).add(path)


def _importing_module(frame: FrameType | None) -> Path | None:
    """The file of the innermost module that is being imported. The search stops at the sandbox's stack frame."""
    while frame and (name := frame.f_globals.get("__name__")) != Sandbox.__module__:
        if frame.f_code.co_name == "<module>" and frame.f_code.co_filename.endswith(".py"):
            return Path(frame.f_code.co_filename).resolve() if name != "__main__" else None
        frame = frame.f_back
    return None

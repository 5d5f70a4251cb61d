"""Notes which files the user's code opens, through Python's audit events."""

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
from rlcore.envs.sources import is_installed

_WRITING = os.O_WRONLY | os.O_RDWR | os.O_APPEND | os.O_CREAT
_CODE = ".py", ".pyc", ".so", ".pyd"
_SYSTEM = "/proc/", "/sys/", "/dev/", "/etc/", "/usr/share/", "/usr/lib/"


@dataclass
class Accesses:
    read: set[Path] = field(default_factory=set)
    written: set[Path] = field(default_factory=set)

    def add(self, other: "Accesses") -> None:
        self.read |= other.read
        self.written |= other.written


on_import: defaultdict[Path, Accesses] = defaultdict(Accesses)
"""By the user's source file. A module runs once in a process, so what it opened then has to be remembered."""

_noting: ContextVar[Accesses | None] = ContextVar("noting", default=None)


@contextmanager
def noting_files(accesses: Accesses | None = None) -> Iterator[Accesses]:
    """What the block opens is added to `accesses`, but what a module opens while it is imported to `on_import`."""
    _listen()
    accesses = Accesses() if accesses is None else accesses
    token = _noting.set(accesses)
    try:
        yield accesses
    finally:
        _noting.reset(token)


@cache
def _listen() -> None:
    sys.addaudithook(_hear)


def _hear(event: str, arguments: tuple[Any, ...]) -> None:
    if event not in ("open", "os.rename", "sqlite3.connect") or (accesses := _noting.get()) is None:
        return
    name = arguments[event == "os.rename"]
    if isinstance(name, int) or not (name := os.fsdecode(name)) or name.endswith(_CODE) or "\0" in name:
        return
    if event == "sqlite3.connect":
        name = name.removeprefix("file:").partition("?")[0]
    path = Path(os.path.realpath(name))
    if str(path).startswith(_SYSTEM) or is_installed(path):
        return
    if module := _importing_module(sys._getframe(1)):
        if is_installed(module):  # A library reads its own settings and caches.
            return
        accesses = on_import[module]
    is_written = event == "os.rename" or (event == "open" and arguments[2] & _WRITING)
    (accesses.written if is_written else accesses.read).add(path)


def _importing_module(frame: FrameType | None) -> Path | None:
    """The innermost module that is running because it is being imported, up to where rlcore called the user's code."""
    while frame and (name := frame.f_globals.get("__name__")) != Sandbox.__module__:
        if frame.f_code.co_name == "<module>" and frame.f_code.co_filename.endswith(".py"):
            return Path(frame.f_code.co_filename).resolve() if name != "__main__" else None
        frame = frame.f_back
    return None

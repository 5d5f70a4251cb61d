"""Reads the global and class variables that the user's environment code refers to.

A worker has its own copies of those, so it misses what the user's program assigns to them, as in a curriculum.
"""

import dis
import inspect
import re
import reprlib
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from types import CodeType
from typing import Any

from rlcore.envs.source_files import is_installed, user_file


class _Summary(reprlib.Repr):
    """A text that is the same for equal values in two processes. Of a large value it shows only a part."""

    def __init__(self) -> None:
        super().__init__()
        self.maxlevel, self.maxstring, self.maxother, self.maxlong = 4, 1000, 10_000, 100
        self.maxtuple = self.maxlist = self.maxdict = self.maxset = self.maxfrozenset = self.maxdeque = 100

    def repr_instance(self, x: Any, level: int) -> str:
        if _is_users(type(x)) and hasattr(x, "__dict__"):
            return self.repr1(vars(x), level)
        return re.sub(r" at 0x[0-9a-fA-F]+", "", super().repr_instance(x, level))


def read_variables(roots: Iterable[Any]) -> dict[str, str]:
    """A summary of each variable that these classes and functions can reach by name, under its dotted name."""
    found, seen, waiting, summary = {}, set(), list(roots), _Summary()
    while waiting:
        if id(owner := waiting.pop()) in seen or not (isinstance(owner, partial) or _is_users(owner)):
            continue
        seen.add(id(owner))
        for name, value in _members(owner):
            value = value.fget if isinstance(value, property) else getattr(value, "__func__", value)
            if inspect.ismodule(value) or inspect.isclass(value) or inspect.isroutine(value):
                waiting.append(value)
            else:
                waiting.append(type(value))
                with suppress(Exception):  # A value's `repr` is the user's code.
                    found[name] = summary.repr(value)
    return found


def _members(owner: Any) -> Iterator[tuple[str, Any]]:
    values: Mapping[str, Any]
    if isinstance(owner, partial):
        prefix, values = "argument", {"function": owner.func, "args": owner.args, **owner.keywords}
    elif inspect.isfunction(owner):
        names = _global_names(owner.__code__) & owner.__globals__.keys()
        prefix, values = owner.__module__, {name: owner.__globals__[name] for name in sorted(names)}
        with suppress(ValueError):  # A cell is still empty.
            cells = zip(owner.__code__.co_freevars, owner.__closure__ or (), strict=True)
            yield from [(f"{prefix}.{owner.__qualname__}.{name}", cell.cell_contents) for name, cell in cells]
    elif inspect.isclass(owner):
        prefix, values = f"{owner.__module__}.{owner.__name__}", vars(owner)
        yield from (("", base) for base in owner.__bases__)
    else:
        prefix, values = owner.__name__, vars(owner)
    # Names such as `__doc__` and `_abc_impl` are Python's own.
    own = {n: x for n, x in values.items() if callable(x) or not n.startswith(("__", "_abc_"))}
    yield from ((f"{prefix}.{name}", value) for name, value in own.items())


@cache
def _global_names(code: CodeType) -> frozenset[str]:
    own = frozenset(each.argval for each in dis.get_instructions(code) if each.opname.endswith("_GLOBAL"))
    return own.union(*(_global_names(inner) for inner in code.co_consts if isinstance(inner, CodeType)))


def _is_users(owner: Any) -> bool:
    if inspect.isfunction(owner):
        return _is_users_module(owner.__module__) and not _is_installed(owner.__code__.co_filename)
    if inspect.isclass(owner):
        return _is_users_module(owner.__module__)
    return inspect.ismodule(owner) and owner.__name__ != "__main__" and _is_users_module(owner.__name__)


@cache
def _is_users_module(name: str) -> bool:
    """In a worker, code that was sent along has no module."""
    return name == "__main__" or name not in sys.modules or user_file(sys.modules[name]) is not None


@cache
def _is_installed(file: str) -> bool:
    return is_installed(Path(file))


@dataclass(frozen=True)
class Variables:
    """What `read_variables` found at one moment."""

    roots: tuple[Any, ...]
    values: Mapping[str, str]

    def changed(self) -> str | None:
        """The name of a variable that has changed since then."""
        return next((name for name, _ in sorted(read_variables(self.roots).items() ^ self.values.items())), None)

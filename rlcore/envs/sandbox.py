"""Gives the user's code its own working folder and global random generators, and keeps its side effects to itself.

Python has one of each for the whole process. So the user's values are put in place for each call into their code, and
ours are put back afterwards. That is no security boundary.
"""

import ctypes
import logging
import os
import random
import signal
import sys
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.random import mtrand

T = TypeVar("T")

WATCHED_CALLS = 32
"""So many calls are checked for new side effects. Later ones swap only what these have changed, which is quicker."""

_MT19937_BYTES = 4 * (624 + 1)
"""Its words and its position."""
_OUR_VARIABLES = "RLCORE_", "MLFLOW_", "PREFECT_"
_OUR_LOGGERS = "rlcore", "flows"
_SIGNALS = signal.SIGINT, signal.SIGTERM


class _Global(NamedTuple):
    """One piece of the state of the process."""

    read: Callable[[], Any]
    write: Callable[[Any], object]


def _write_filters(filters: tuple[Any, ...]) -> None:
    warnings.filters[:] = filters  # type: ignore[index]


def _read_logging() -> tuple[Any, ...]:
    return logging.root.level, logging.root.manager.disable, tuple(logging.root.handlers)


def _write_logging(value: tuple[Any, ...]) -> None:
    level, disabled_level, handlers = value
    logging.root.handlers[:] = handlers  # In place, as it is a `_RootHandlers` by now.
    if (level, disabled_level) != _read_logging()[:2]:
        logging.root.level = level
        logging.disable(disabled_level)  # This also clears each logger's cache of enabled levels.


class _RootHandlers(list[logging.Handler]):
    """The root logger's handlers for one call. Other threads keep ours, since their debug messages hold passwords."""

    def __init__(self) -> None:
        self._caller, self._level, self._ours = threading.get_ident(), logging.root.level, tuple(logging.root.handlers)

    def __iter__(self) -> Iterator[logging.Handler]:
        if threading.get_ident() == self._caller:
            return super().__iter__()
        return iter(self._ours if logging.root.level >= self._level else ())  # Without any, warnings go to stderr.

    def copy(self) -> "_RootHandlers":
        """From Python 3.13 on, a logger that loses a handler goes on with a copy of the list."""
        return self

    def call(self, function: Callable[..., T], arguments: tuple[Any, ...]) -> T:
        """`function` also puts the user's handlers in place and takes them away, so no other thread sees them."""
        self.extend(logging.root.handlers)
        logging.root.handlers = self
        try:
            return function(*arguments)
        finally:
            logging.root.handlers = list(logging.root.handlers)


def _read_variables() -> dict[str, str]:
    return {name: os.environ[name] for name in os.environ if name.startswith(_OUR_VARIABLES)}


def _write_variables(variables: dict[str, str]) -> None:
    for name in _read_variables().keys() - variables.keys():
        del os.environ[name]
    os.environ.update(variables)


def _write_streams(streams: tuple[Any, Any]) -> None:
    _replaced_streams.extend((sys.stdout, sys.stderr))
    sys.stdout, sys.stderr = streams


def _write_signals(handlers: list[Any]) -> None:
    for number, handler in zip(_SIGNALS, handlers, strict=True):
        if handler is not None and threading.current_thread() is threading.main_thread():
            signal.signal(number, handler)


def _enable_loggers(_: object) -> None:
    """`logging.config.dictConfig` disables every logger that it does not name."""
    for name, logger in list(logging.root.manager.loggerDict.items()):
        if isinstance(logger, logging.Logger) and name.partition(".")[0] in _OUR_LOGGERS:
            logger.disabled = False


_replaced_streams: list[Any] = []
"""A wrapper around `sys.stdout.buffer` would close that buffer when it is collected."""

_NUMPY_RANDOM = _Global(mtrand.get_bit_generator, mtrand.set_bit_generator)
_PYTHON_RANDOM = _Global(random.getstate, random.setstate)
_LOGGING = _Global(_read_logging, _write_logging)
_SWAPPED = (
    _Global(os.getcwd, os.chdir),
    _Global(lambda: tuple(warnings.filters), _write_filters),
    _Global(np.geterr, lambda errors: np.seterr(**errors)),
    _LOGGING,
)
"""The user's code keeps its changes to these, from one call to the next."""
_VARIABLES = _Global(_read_variables, _write_variables)
"""And to these, which are too slow to read for a step."""
_UNDONE = (
    _Global(lambda: (sys.stdout, sys.stderr), _write_streams),
    _Global(lambda: [signal.getsignal(number) for number in _SIGNALS], _write_signals),
    _Global(lambda: logging.getLogger("rlcore").disabled, _enable_loggers),
)
"""Changes to these last until the call ends."""


class Sandbox:
    """The state of the process as one import, or one copy of an environment, has left it."""

    def __init__(self, seed: int = 0, *imports: "Sandbox") -> None:
        """It begins with the changes that `imports` have made. A generator that none has used begins at `seed`."""
        self._bits = np.random.MT19937(0)  # NumPy's default kind, so that `np.random.seed(42)` gives the usual numbers
        self._seeder = np.random.RandomState(self._bits)
        self._own: dict[_Global, Any] = {_NUMPY_RANDOM: self._bits, _PYTHON_RANDOM: None}
        self._used: set[_Global] = set()
        self._watched = WATCHED_CALLS
        self.seed(seed)
        for other in imports:
            self._own |= {part: value for part, value in other._own.items() if part in (*_SWAPPED, _VARIABLES)}
            if _NUMPY_RANDOM in other._used:
                self._bits.state = other._bits.state
            if _PYTHON_RANDOM in other._used:
                self._own[_PYTHON_RANDOM] = other._own[_PYTHON_RANDOM]
        self._kept: set[_Global] = set()

    @property
    def has_drawn(self) -> bool:
        """Whether the code has seeded a global generator, or drawn from one."""
        return bool(self._used)

    def expect_draws(self, *, from_numpy: bool, from_python: bool) -> None:
        """Keep these generators apart for good, also if the watched calls do not use them."""
        self._kept |= {part for part, kept in ((_NUMPY_RANDOM, from_numpy), (_PYTHON_RANDOM, from_python)) if kept}

    def seed(self, seed: int) -> None:
        """Seed this sandbox's global generators."""
        if _NUMPY_RANDOM in self._own:
            self._seeder.seed(seed % 2**32)
        if _PYTHON_RANDOM in self._own:
            self._own[_PYTHON_RANDOM] = random.Random(seed).getstate()

    def run(self, function: Callable[..., T], *arguments: Any) -> T:
        """Call the user's code."""
        if self._watched:
            self._watched -= 1
            try:
                return self._run_watching(_SWAPPED, function, arguments)
            finally:
                for part in () if self._watched else {_NUMPY_RANDOM, _PYTHON_RANDOM} - self._used - self._kept:
                    del self._own[part]
        if _LOGGING in self._own:
            return _RootHandlers().call(self._run_swapped, (function, arguments))
        return self._run_swapped(function, arguments) if self._own else function(*arguments)

    def run_watched(self, function: Callable[..., T], *arguments: Any) -> T:
        """Call the user's code, and look for every kind of side effect. This is for all but steps and resets."""
        return self._run_watching((*_SWAPPED, _VARIABLES, *_UNDONE), function, arguments)

    def _run_watching(self, parts: tuple[_Global, ...], function: Callable[..., T], arguments: tuple[Any, ...]) -> T:
        return _RootHandlers().call(self._run_comparing, (parts, function, arguments))

    def _run_comparing(self, parts: tuple[_Global, ...], function: Callable[..., T], arguments: tuple[Any, ...]) -> T:
        ours = {part: part.read() for part in parts if part not in self._own}
        generators = self._generators()
        try:
            return self._run_swapped(function, arguments)
        finally:
            self._used |= {part for part, state in self._generators().items() if state != generators[part]}
            for part, value in ours.items():
                if (theirs := part.read()) != value:
                    part.write(value)
                    self._own |= {} if part in _UNDONE else {part: theirs}

    def _run_swapped(self, function: Callable[..., T], arguments: tuple[Any, ...]) -> T:
        own, ours = self._own, []
        try:
            for part, theirs in own.items():
                value = part.read()
                part.write(theirs)
                ours.append((part, value))
            return function(*arguments)
        finally:
            for part, value in ours:
                own[part] = part.read()
                part.write(value)

    def _generators(self) -> dict[_Global, Any]:
        # Reading `state` takes a hundred times as long.
        numpy = ctypes.string_at(self._bits.ctypes.state_address, _MT19937_BYTES)
        return {_NUMPY_RANDOM: numpy, _PYTHON_RANDOM: self._own.get(_PYTHON_RANDOM)}


@contextmanager
def working_in(folder: str) -> Iterator[None]:
    """Make `folder` the current one for a block."""
    if (before := os.getcwd()) == folder:  # noqa: PTH109
        yield
        return
    os.chdir(folder)
    try:
        yield
    finally:
        os.chdir(before)

"""Isolates the user's code from the global state of the process: random generators, current folder, logging and more.

Before each call into the user's code, its own values of that state are swapped in, and afterwards rlcore's are
restored. This prevents accidents. It is not a security boundary.
"""

import ctypes
import logging
import os
import random
import signal
import sys
import threading
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, chdir, nullcontext
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.random import mtrand

T = TypeVar("T")

WATCHED_CALLS = 32
"""This many steps and resets are checked for side effects. For speed, later ones swap only what these changed."""

_MT19937_BYTES = 4 * (624 + 1)
"""The size of a Mersenne Twister's state: 624 words and a position."""
_OUR_VARIABLES = "RLCORE_", "MLFLOW_", "PREFECT_"
_OUR_LOGGERS = "rlcore", "flows"
_SIGNALS = signal.SIGINT, signal.SIGTERM


class _GlobalState(NamedTuple):
    """The getter and the setter of one piece of global state."""

    read: Callable[[], Any]
    write: Callable[[Any], object]


def _write_filters(filters: tuple[Any, ...]) -> None:
    warnings.filters[:] = filters  # type: ignore[index]


def _read_logging() -> tuple[Any, ...]:
    return logging.root.level, logging.root.manager.disable, tuple(logging.root.handlers)


def _write_logging(value: tuple[Any, ...]) -> None:
    level, disabled_level, handlers = value
    logging.root.handlers[:] = handlers  # In place, to keep the `_RootHandlers` list.
    if (level, disabled_level) != _read_logging()[:2]:
        logging.root.level = level
        logging.disable(disabled_level)  # This also clears each logger's cache of enabled levels.


class _RootHandlers(list[logging.Handler]):
    """The root logger's list of handlers during a call into the user's code.

    Other threads iterate over rlcore's handlers only, so that their debug messages, which can hold passwords, do not
    reach the user's log.
    """

    def __init__(self) -> None:
        self._caller, self._level, self._ours = threading.get_ident(), logging.root.level, tuple(logging.root.handlers)

    def __iter__(self) -> Iterator[logging.Handler]:
        if threading.get_ident() == self._caller:
            return super().__iter__()
        return iter(self._ours if logging.root.level >= self._level else ())  # With none, warnings use stderr.

    def copy(self) -> "_RootHandlers":
        """Python 3.13 replaces the list with a copy when it removes a handler. This keeps the list in place."""
        return self

    def call(self, function: Callable[..., T], *arguments: Any) -> T:
        """Install this list while `function` runs. All swapping happens in `function`, hidden from other threads."""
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
"""Kept alive, because a wrapper around `sys.stdout.buffer` closes that buffer when it is garbage-collected."""

_NUMPY_RANDOM = _GlobalState(mtrand.get_bit_generator, mtrand.set_bit_generator)
_PYTHON_RANDOM = _GlobalState(random.getstate, random.setstate)
_LOGGING = _GlobalState(_read_logging, _write_logging)
_SWAPPED = (
    _GlobalState(os.getcwd, os.chdir),
    _GlobalState(lambda: tuple(warnings.filters), _write_filters),
    _GlobalState(np.geterr, lambda errors: np.seterr(**errors)),
    _LOGGING,
)
"""The user's changes to these are saved after each call, and restored before the next."""
_VARIABLES = _GlobalState(_read_variables, _write_variables)
"""Swapped in the same way, but too slow to check for changes in steps and resets."""
_REVERTED = (
    _GlobalState(lambda: (sys.stdout, sys.stderr), _write_streams),
    _GlobalState(lambda: [signal.getsignal(number) for number in _SIGNALS], _write_signals),
    _GlobalState(lambda: logging.getLogger("rlcore").disabled, _enable_loggers),
)
"""The user's changes to these are discarded when the call ends."""


class Sandbox:
    """The global state as one import, or one copy of an environment, has left it."""

    def __init__(self, seed: int = 0, *imports: "Sandbox") -> None:
        """Start from the state that `imports` have left. `seed` seeds the generators that they have not used."""
        self._bit_generator = np.random.MT19937(0)  # The default kind, so `np.random.seed(42)` gives its usual numbers.
        self._seeder = np.random.RandomState(self._bit_generator)
        self._saved: dict[_GlobalState, Any] = {_NUMPY_RANDOM: self._bit_generator, _PYTHON_RANDOM: None}
        self._used: set[_GlobalState] = set()
        self._watched_calls_left = WATCHED_CALLS
        self.seed(seed)
        for other in imports:
            self._saved |= {part: value for part, value in other._saved.items() if part in (*_SWAPPED, _VARIABLES)}
            if _NUMPY_RANDOM in other._used:
                self._bit_generator.state = other._bit_generator.state
            if _PYTHON_RANDOM in other._used:
                self._saved[_PYTHON_RANDOM] = other._saved[_PYTHON_RANDOM]
        self._expected: set[_GlobalState] = set()

    @property
    def has_drawn(self) -> bool:
        """Whether the code has seeded a global generator, or drawn from one."""
        return bool(self._used)

    def expect_draws(self, *, from_numpy: bool, from_python: bool) -> None:
        """Always swap these generators, even if the first `WATCHED_CALLS` calls do not use them."""
        self._expected |= {part for part, used in ((_NUMPY_RANDOM, from_numpy), (_PYTHON_RANDOM, from_python)) if used}

    def seed(self, seed: int) -> None:
        """Seed this sandbox's global generators."""
        if _NUMPY_RANDOM in self._saved:
            self._seeder.seed(seed % 2**32)
        if _PYTHON_RANDOM in self._saved:
            self._saved[_PYTHON_RANDOM] = random.Random(seed).getstate()

    def run(self, function: Callable[..., T], *arguments: Any) -> T:
        """Call the user's `step` or `reset`, with as little overhead as possible."""
        if self._watched_calls_left:
            self._watched_calls_left -= 1
            try:
                return _RootHandlers().call(self._run_comparing, _SWAPPED, function, *arguments)
            finally:
                if not self._watched_calls_left:  # Stop swapping the generators that the code does not use.
                    for part in {_NUMPY_RANDOM, _PYTHON_RANDOM} - self._used - self._expected:
                        del self._saved[part]
        if _LOGGING in self._saved:
            return _RootHandlers().call(self._run_swapped, function, arguments)
        return self._run_swapped(function, arguments) if self._saved else function(*arguments)

    def run_watched(self, function: Callable[..., T], *arguments: Any) -> T:
        """Call any other code of the user's, and check for every kind of side effect."""
        return _RootHandlers().call(self._run_comparing, (*_SWAPPED, _VARIABLES, *_REVERTED), function, *arguments)

    def _run_comparing(self, parts: Iterable[_GlobalState], function: Callable[..., T], *arguments: Any) -> T:
        """Like `_run_swapped`, but also detect changes to `parts`, so that later calls swap those too."""
        ours = {part: part.read() for part in parts if part not in self._saved}
        generators = self._generators()
        try:
            return self._run_swapped(function, arguments)
        finally:
            self._used |= {part for part, state in self._generators().items() if state != generators[part]}
            for part, value in ours.items():
                if (user_value := part.read()) != value:
                    part.write(value)
                    self._saved |= {} if part in _REVERTED else {part: user_value}

    def _run_swapped(self, function: Callable[..., T], arguments: tuple[Any, ...]) -> T:
        saved, ours = self._saved, []
        try:
            for part, user_value in saved.items():
                value = part.read()
                part.write(user_value)
                ours.append((part, value))
            return function(*arguments)
        finally:
            for part, value in ours:
                saved[part] = part.read()
                part.write(value)

    def _generators(self) -> dict[_GlobalState, Any]:
        # The raw bytes are read because the generator's `state` property is a hundred times slower.
        numpy = ctypes.string_at(self._bit_generator.ctypes.state_address, _MT19937_BYTES)
        return {_NUMPY_RANDOM: numpy, _PYTHON_RANDOM: self._saved.get(_PYTHON_RANDOM)}


def working_in(folder: str) -> AbstractContextManager[None]:
    """Like `contextlib.chdir`, but faster if `folder` is current already. It runs at every step."""
    return nullcontext() if os.getcwd() == folder else chdir(folder)  # noqa: PTH109

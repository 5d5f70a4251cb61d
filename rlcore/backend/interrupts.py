"""Lets Ctrl-C wait for the end of an update, so that what it interrupts can be saved and resumed exactly."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def deferred_interrupt() -> Iterator[Callable[[], bool]]:
    """Yields whether Ctrl-C has come, and raises it on leaving. A second one, for code that hangs, raises at once.

    A program that handles SIGINT by itself is left alone.
    """
    usual = signal.default_int_handler
    if threading.current_thread() is not threading.main_thread() or signal.getsignal(signal.SIGINT) is not usual:
        yield lambda: False
        return
    signal.signal(signal.SIGINT, lambda *_: signal.signal(signal.SIGINT, usual))
    try:
        yield lambda: signal.getsignal(signal.SIGINT) is usual
    finally:
        interrupted = signal.signal(signal.SIGINT, usual) is usual
    if interrupted:
        raise KeyboardInterrupt

"""Delays Ctrl-C until the current update has finished, so that the run can be saved and resumed exactly."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def deferred_interrupt() -> Iterator[Callable[[], bool]]:
    """Delay KeyboardInterrupt to the end of the block, and yield a function that tells whether one is pending.

    A second Ctrl-C raises at once, in case the code hangs. A program's own SIGINT handler is left in place.
    """
    default = signal.default_int_handler
    if threading.current_thread() is not threading.main_thread() or signal.getsignal(signal.SIGINT) is not default:
        yield lambda: False
        return
    signal.signal(signal.SIGINT, lambda *_: signal.signal(signal.SIGINT, default))
    try:
        yield lambda: signal.getsignal(signal.SIGINT) is default
    finally:
        interrupted = signal.signal(signal.SIGINT, default) is default
    if interrupted:
        raise KeyboardInterrupt

"""Gives large updates several cores, in a way that changes no result.

TensorFlow has one thread pool for the process, which is sized when the first operation runs. XLA uses it to run
independent operations side by side, and to split others by rows. Only Eigen would also split a sum among the threads,
and so round differently with each number of them. It is therefore told that there is one.
"""

import ctypes
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from rlcore.backend.processes import usable_cores
from rlcore.backend.setup import THREADS_ARE_GIVEN
from rlcore.backend.tensorflow import tf

_PRODUCTS_PER_THREAD, _MOST_THREADS = 8_000_000, 4
"""With less work than this, waking another thread takes longer than it saves."""


def _runtime_function(symbol: str) -> "ctypes._NamedFuncPointer | None":
    from tensorflow.python import _pywrap_tfe

    return getattr(ctypes.PyDLL(_pywrap_tfe.__file__), symbol, None)


# `tf.data` limits its threads with these two, which have no Python API.
_get_limit = _runtime_function("_ZN10tensorflow26GetPerThreadMaxParallelismEv")
_set_limit = _runtime_function("_ZN10tensorflow26SetPerThreadMaxParallelismEi")


def threads_for(products: int, cores: int) -> int:
    """`products` is the number of weights times the batch size."""
    return min(1 + products // _PRODUCTS_PER_THREAD, cores, _MOST_THREADS)


def size_thread_pool(products: int) -> None:
    """It has no effect once TensorFlow has run an operation."""
    if _set_limit and not THREADS_ARE_GIVEN and products >= _PRODUCTS_PER_THREAD:
        with suppress(RuntimeError):
            if not tf.config.threading.get_intra_op_parallelism_threads():
                tf.config.threading.set_intra_op_parallelism_threads(threads_for(products, usable_cores()))


@contextmanager
def rounding_as_one_thread() -> Iterator[None]:
    """For the XLA programs that this thread calls."""
    if not (_get_limit and _set_limit):
        yield
        return
    before = _get_limit()
    _set_limit(1)
    try:
        yield
    finally:
        _set_limit(before)

"""Keeps NumPy's BLAS on one thread while policies act."""

from contextlib import AbstractContextManager
from functools import cache
from typing import Any

from threadpoolctl import ThreadpoolController

_controller = cache(ThreadpoolController)


def one_blas_thread() -> AbstractContextManager[Any]:
    """BLAS threads spin while they wait. On cores that TensorFlow or another run needs, that costs far more than
    the small products of acting gain, and a fixed count also keeps their rounding the same."""
    return _controller().limit(limits=1, user_api="blas")

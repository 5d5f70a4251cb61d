"""Keeps NumPy's BLAS on one thread while policies act."""

from contextlib import AbstractContextManager
from functools import cache
from typing import Any

from threadpoolctl import ThreadpoolController

_controller = cache(ThreadpoolController)


def one_blas_thread() -> AbstractContextManager[Any]:
    """Idle BLAS threads busy-wait, which slows TensorFlow and other runs far more than they speed up acting. A fixed
    number of threads also keeps rounding reproducible."""
    return _controller().limit(limits=1, user_api="blas")

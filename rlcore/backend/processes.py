"""Starts worker processes with loky. Forking is unsafe with TensorFlow, and `spawn` would rerun the user's script."""

import os
import threading
from collections.abc import Callable
from multiprocessing.process import BaseProcess
from typing import Any

CORES_VARIABLE = "LOKY_MAX_CPU_COUNT"
"""Limits `usable_cores` in a process that shares the machine with other runs."""
_environment_lock = threading.Lock()


def usable_cores() -> int:
    from joblib import cpu_count  # It respects CPU affinity and container quotas.

    return int(cpu_count())


def start_process(target: Callable[..., None], *arguments: Any, **options: Any) -> BaseProcess:
    """Call `target` in a new process. `options` are those of `LokyProcess`."""
    from joblib.externals.loky.backend.process import LokyProcess

    with _environment_lock:
        # loky starts Python without -P, so a `signal.py` in the user's folder would hide the standard library's.
        safe_path, os.environ["PYTHONSAFEPATH"] = os.environ.get("PYTHONSAFEPATH", ""), "1"
        try:
            process = LokyProcess(target=_main, args=(safe_path, target, *arguments), **options)
            process.start()
        finally:
            os.environ["PYTHONSAFEPATH"] = safe_path
    return process


def _main(safe_path: str, target: Callable[..., None], *arguments: Any) -> None:
    os.environ["PYTHONSAFEPATH"] = safe_path  # An environment may start Python programs of its own.
    target(*arguments)

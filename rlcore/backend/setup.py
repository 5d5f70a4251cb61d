"""Sets the environment variables that TensorFlow reads on import, and hides its start-up messages."""

import os
import re
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager

XLA_FOLDER = "ram://rlcore"
"""The in-memory folder of XLA's persistent cache. `rlcore.backend.compile_cache` copies it to and from disk."""
_ONE_THREAD = "01"
"""The zero tells a child process that this value is rlcore's default, and not the user's choice."""
THREADS_ARE_GIVEN = os.environ.get("TF_NUM_INTRAOP_THREADS", _ONE_THREAD) != _ONE_THREAD
_NOISE = re.compile(rb"^(WARNING: All log messages before absl|[IWE]0000 00:00:).*\n", re.MULTILINE)


@contextmanager
def quiet_tensorflow() -> Iterator[None]:
    """Wrap code that may import TensorFlow. Its stderr is held back, and printed afterwards without start-up logs.

    TensorFlow writes those before it reads its log level. Set `TF_CPP_MIN_LOG_LEVEL` to 0, 1 or 2 to see them.
    """
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")  # the fastest convolutions on a CPU
    # Otherwise the first tensor on a GPU reserves all its memory. A tensor environment may make one before rlcore does.
    os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")
    # More threads slow a small update down. `rlcore.backend.cores` overrides this for a large one.
    os.environ.setdefault("TF_NUM_INTRAOP_THREADS", _ONE_THREAD)
    if "persistent_cache" not in (flags := os.environ.get("TF_XLA_FLAGS", "")) and flags.strip()[:1] in ("", "-"):
        cache = f"--tf_xla_persistent_cache_directory={XLA_FOLDER} --tf_xla_persistent_cache_device_types=CPU"
        os.environ["TF_XLA_FLAGS"] = f"{flags} {cache}".strip()
    if os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3") != "3" or "tensorflow" in sys.modules or not sys.stderr:
        yield
        return
    with tempfile.TemporaryFile() as held, os.fdopen(os.dup(2), "wb") as real:
        sys.stderr.flush()
        os.dup2(held.fileno(), 2)
        try:
            yield
        finally:
            sys.stderr.flush()
            os.dup2(real.fileno(), 2)
            held.seek(0)
            real.write(_NOISE.sub(b"", held.read()))

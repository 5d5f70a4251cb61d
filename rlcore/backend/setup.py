"""Sets TensorFlow up for code that is about to import it."""

import os
import re
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager

XLA_FOLDER = "ram://rlcore"
"""Where TensorFlow leaves and looks for compiled programs. `rlcore.backend.compile_cache` takes them to the disk."""
_KERAS_PROBE = "keras.src.optimizers"
_NOISE = re.compile(rb"^(WARNING: All log messages before absl|[IWE]0000 00:00:).*\n", re.MULTILINE)


@contextmanager
def quiet_tensorflow() -> Iterator[None]:
    """Drops what TensorFlow's C++ logs before it has read its log level. Other output follows on leaving.

    Setting `TF_CPP_MIN_LOG_LEVEL` to 0, 1 or 2 keeps all of it.
    """
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")  # the fastest convolutions on a CPU
    # Handing the small products of an update to other threads costs several times what it saves. One thread also
    # keeps their rounding the same on any number of cores.
    os.environ.setdefault("TF_NUM_INTRAOP_THREADS", "1")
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


@contextmanager
def deferring_keras() -> Iterator[None]:
    """TensorFlow imports Keras if it can, which takes a third of its time. This leaves that to Keras's first use."""
    if "keras" in sys.modules:
        yield
        return
    sys.modules[_KERAS_PROBE] = None  # type: ignore[assignment]  # Importing it now raises ImportError.
    try:
        yield
    finally:
        del sys.modules[_KERAS_PROBE]

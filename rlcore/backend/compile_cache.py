"""Saves XLA's machine code on disk, so that later processes need not compile it again.

TensorFlow's own persistent cache trusts damaged files, fails on a full disk and ignores the processor type. So it is
pointed at a folder in memory, and this module copies that folder to and from zip files, which have checksums and are
replaced atomically. TensorFlow still checks that a cached program is the one it was about to compile.
"""

import hashlib
import os
import platform
import tempfile
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from numpy._core._multiarray_umath import __cpu_features__

from rlcore.backend.setup import XLA_FOLDER
from rlcore.backend.tensorflow import tf
from rlcore.home import home, private_folder

VARIABLE = "RLCORE_COMPILE_CACHE"
MAX_ENTRIES = 200


def folder() -> Path | None:
    """The cache folder, or None if the cache is turned off."""
    given = os.environ.get(VARIABLE, "")
    if given.lower() in ("0", "off", "false"):
        return None
    return home() / "compiled" if given.lower() in ("", "1", "on", "true") else Path(given).expanduser()


def _machine() -> str:
    """Identifies the processor and the compiler, since machines that share a home may be unable to share code."""
    model = platform.processor()
    with suppress(OSError):
        lines = Path("/proc/cpuinfo").read_text().partition("\n\n")[0].splitlines()
        model = str([line for line in lines if line.startswith(("model name", "flags", "Features"))])
    flags = [os.environ.get(name) for name in ("XLA_FLAGS", "TF_XLA_FLAGS", "TF_NUM_INTRAOP_THREADS")]
    return str([tf.__git_version__, platform.system(), model, __cpu_features__, flags])


def _files_in_memory() -> list[str]:
    return list(tf.io.gfile.glob(f"{XLA_FOLDER}/*"))


@contextmanager
def reusing(graph: tf.Graph) -> Iterator[None]:
    """Wrap the first call of a function with this graph, to load or save its code. Cache errors are ignored."""
    cache, loaded = folder(), []
    key = _machine().encode() + graph.as_graph_def().SerializeToString(deterministic=True)
    entry = cache and cache / f"{hashlib.sha256(key).hexdigest()[:32]}.zip"
    _clear()  # Remove any files left by the user's own compiled functions.
    with suppress(Exception):  # A damaged zip file raises errors of many kinds.
        loaded = _load(entry) if entry else []
    try:
        yield
        if entry and (compiled := [path for path in _files_in_memory() if path not in loaded]):
            with suppress(OSError, tf.errors.OpError):
                _store(entry, compiled)
    finally:
        _clear()


def _clear() -> None:
    for path in _files_in_memory():
        with suppress(tf.errors.NotFoundError):  # Another thread has removed it.
            tf.io.gfile.remove(path)


def _load(entry: Path) -> list[str]:
    with zipfile.ZipFile(entry) as archive:
        files = {f"{XLA_FOLDER}/{Path(name).name}": archive.read(name) for name in archive.namelist()}
    for path, content in files.items():
        with tf.io.gfile.GFile(path, "wb") as file:
            file.write(content)
    with suppress(OSError):
        entry.touch()
    return list(files)


def _store(entry: Path, paths: list[str]) -> None:
    if entry.is_relative_to(home()):
        private_folder()
    entry.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=entry.parent) as scratch:
        with zipfile.ZipFile(Path(scratch, "new"), "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
            for path in paths:
                with tf.io.gfile.GFile(path, "rb") as file:
                    archive.writestr(path.rpartition("/")[2], file.read())
        Path(scratch, "new").replace(entry)
    own = entry.parent.glob("[0-9a-f]" * 32 + ".zip")
    for old in sorted(own, key=lambda file: file.stat().st_mtime)[:-MAX_ENTRIES]:
        old.unlink(missing_ok=True)

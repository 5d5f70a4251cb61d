"""Saves traces and XLA's machine code on disk, so that later processes need not make them again.

TensorFlow's own persistent cache trusts damaged files, fails on a full disk and ignores the processor type. So it is
pointed at a folder in memory, and this module copies that folder to and from zip files, which have checksums and are
replaced atomically. TensorFlow still checks that a cached program is the one it was about to compile.
"""

import hashlib
import os
import platform
import tempfile
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from numpy._core._multiarray_umath import __cpu_features__

from rlcore.backend.setup import XLA_FOLDER
from rlcore.backend.tensorflow import tf
from rlcore.home import home, private_folder

VARIABLE = "RLCORE_COMPILE_CACHE"
MAX_ENTRIES = 400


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
    flags = [os.environ.get(name) for name in ("XLA_FLAGS", "TF_XLA_FLAGS")]
    return str([tf.__git_version__, platform.system(), model, __cpu_features__, flags])


def _files_in_memory() -> list[str]:
    return list(tf.io.gfile.glob(f"{XLA_FOLDER}/*"))


@contextmanager
def reusing(program: bytes) -> Iterator[None]:
    """Wrap the first call of a traced program, to load or save its machine code."""
    entry = entry_for(program)
    _clear()  # Remove any files left by the user's own compiled functions.
    loaded = {f"{XLA_FOLDER}/{Path(name).name}": content for name, content in load(entry).items()}
    for path, content in loaded.items():
        with tf.io.gfile.GFile(path, "wb") as file:
            file.write(content)
    try:
        yield
        with suppress(tf.errors.OpError):  # Another thread has removed a file.
            if compiled := {Path(path).name: _read(path) for path in _files_in_memory() if path not in loaded}:
                store(entry, compiled)
    finally:
        _clear()


def _read(path: str) -> bytes:
    with tf.io.gfile.GFile(path, "rb") as file:
        return bytes(file.read())


def _clear() -> None:
    for path in _files_in_memory():
        with suppress(tf.errors.NotFoundError):  # Another thread has removed it.
            tf.io.gfile.remove(path)


def entry_for(key: bytes) -> Path | None:
    """None if the cache is turned off."""
    cache = folder()
    return cache and cache.absolute() / f"{hashlib.sha256(_machine().encode() + key).hexdigest()[:32]}.zip"


def load(entry: Path | None) -> dict[str, bytes]:
    """The entry's files. There are none if it is missing or damaged."""
    files = {}
    with suppress(Exception):  # A damaged zip file raises errors of many kinds.
        if entry:
            with zipfile.ZipFile(entry) as archive:
                files = {name: archive.read(name) for name in archive.namelist()}
            entry.touch()
    return files


def store(entry: Path | None, files: Mapping[str, bytes]) -> None:
    """A cache that cannot be written is ignored."""
    if not entry:
        return
    with suppress(OSError):
        if entry.is_relative_to(home()):
            private_folder()
        entry.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=entry.parent) as scratch:
            with zipfile.ZipFile(Path(scratch, "new"), "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
                for name, content in files.items():
                    archive.writestr(name, content)
            Path(scratch, "new").replace(entry)
        own = entry.parent.glob("[0-9a-f]" * 32 + ".zip")
        for old in sorted(own, key=lambda file: file.stat().st_mtime)[:-MAX_ENTRIES]:
            old.unlink(missing_ok=True)

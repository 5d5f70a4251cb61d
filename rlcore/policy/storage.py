"""Saves JSON and named arrays in a folder, atomically and without pickle.

`KIND.json` names the `KIND-*.npz` file that belongs to it. A save writes a new array file and then atomically replaces
the JSON, so after an interruption the folder holds either the old content or the new. The JSON carries SHA-256 digests
of the array file and of its own content.
"""

import hashlib
import json
import os
import re
import secrets
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.lib.npyio import NpzFile

from .arrays import Arrays, Shape
from .errors import CheckpointError, InputError, RlcoreError
from .limits import MAX_JSON_BYTES, unpacked_bytes

Folder = str | os.PathLike[str]
_DIGESTS = "sha256"


@contextmanager
def durable(path: Path) -> Iterator[IO[bytes]]:
    """Open a file for writing, and flush it to disk at the end."""
    with path.open("wb") as file:
        yield file
        file.flush()
        os.fsync(file.fileno())


def save(folder: Folder, kind: str, version: int, data: Mapping[str, Any], arrays: Arrays) -> None:
    """Replace the folder's `kind`. Files of any other kind stay as they are."""
    root = Path(folder)
    if root.exists() and not root.is_dir():
        raise InputError(f"Cannot save a {kind} in {root}: it is a file, not a folder.")
    root.mkdir(parents=True, exist_ok=True)
    stem = f"{kind}-{secrets.token_hex(8)}"
    header = {"format": f"rlcore-{kind}", "version": version, "arrays": f"{stem}.npz"}
    content = json.loads(json.dumps({**header, **data}, allow_nan=False))
    array_file, draft = root / f"{stem}.npz", root / f"{stem}.tmp"
    try:
        with durable(array_file) as file:
            np.savez(file, allow_pickle=False, **arrays)
        digests = {"arrays": _file_digest(array_file), "json": _json_digest(content)}
        with durable(draft) as file:
            file.write(json.dumps({**content, _DIGESTS: digests}, indent=1).encode())
    except BaseException:
        array_file.unlink(missing_ok=True)
        draft.unlink(missing_ok=True)
        raise
    draft.replace(root / f"{kind}.json")
    with suppress(OSError):  # Windows cannot open a folder
        descriptor = os.open(root, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
    for path in root.iterdir():
        if path != array_file and re.fullmatch(rf"{kind}-[0-9a-f]{{16}}\.(npz|tmp)", path.name):
            path.unlink(missing_ok=True)


def _file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _json_digest(content: Mapping[str, Any]) -> str:
    """The digest of the parsed content, so that Git or an editor may change line ends and indentation."""
    return hashlib.sha256(json.dumps(content).encode()).hexdigest()


def load(folder: Folder, kind: str, version: int) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """The JSON and the arrays of the folder's `kind`, of any format version up to `version`."""
    data, array_file = verify(folder, kind, version)
    with reading(array_file), array_file.open("rb") as file, NpzFile(file, allow_pickle=False) as arrays:
        return data, dict(arrays)


def verify(folder: Folder, kind: str, version: int) -> tuple[dict[str, Any], Path]:
    """The JSON and the path of the array file, after checking that neither is damaged."""
    manifest = Path(folder) / f"{kind}.json"
    if not manifest.is_file():
        raise CheckpointError(f"There is no {kind} in {folder}: {manifest.name} is missing.")
    if manifest.stat().st_size > MAX_JSON_BYTES:
        raise CheckpointError(f"{manifest} is larger than the limit of {MAX_JSON_BYTES // 2**20} MiB.")
    with reading(manifest):
        data = json.loads(manifest.read_bytes())
        if data["format"] != f"rlcore-{kind}" or not re.fullmatch(rf"{kind}-\w+\.npz", data["arrays"]):
            raise ValueError(f"it does not describe a {kind}")
        if data["version"] > version:
            raise CheckpointError(
                f"{manifest} has format version {data['version']}, which is newer than the version {version} "
                "that this rlcore reads. Upgrade rlcore to open it."
            )
        digests = data.pop(_DIGESTS, None)
        if digests is not None and digests["json"] != _json_digest(data):
            raise CheckpointError(
                f"{manifest} is damaged: it does not match its digest. "
                f'If you have edited it on purpose, delete its "{_DIGESTS}" entry.'
            )
    array_file = manifest.with_name(data["arrays"])
    if not array_file.is_file():
        raise CheckpointError(f"The {kind} in {folder} is incomplete: {array_file.name} is missing.")
    with reading(array_file), zipfile.ZipFile(array_file) as archive:
        if (size := unpacked_bytes(archive)) > array_file.stat().st_size:
            raise CheckpointError(f"{array_file} unpacks to {size:,} bytes. A {kind}'s arrays are never compressed.")
        if digests is None:
            require_checksums(archive)
        elif digests["arrays"] != _file_digest(array_file):
            raise ValueError(f"it does not match its digest in {manifest.name}")
    return data, array_file


def require_checksums(archive: zipfile.ZipFile) -> None:
    """Verify the zip's CRCs. NumPy stops reading where an array's header says, so it may never trigger that check."""
    if entry := archive.testzip():
        raise ValueError(f"{entry} does not match its checksum")


@contextmanager
def reading(path: Folder) -> Iterator[None]:
    """Turn any error in parsing saved content into a `CheckpointError` that says the file is damaged."""
    try:
        yield
    except (RlcoreError, MemoryError, PermissionError):
        raise
    except Exception as error:  # one changed byte can make zipfile and NumPy raise nearly anything
        raise CheckpointError(f"{path} is cut off or damaged ({type(error).__name__}: {error}).") from error


def select(arrays: Arrays, shapes: Mapping[str, Shape], source: Folder) -> dict[str, np.ndarray]:
    """The arrays that `shapes` names. Raises if one is missing or has another shape."""
    for name, shape in shapes.items():
        if name not in arrays:
            raise CheckpointError(f"{source} does not fit this agent: it has no {name!r}.")
        if arrays[name].shape != tuple(shape):
            raise CheckpointError(
                f"{source} does not fit this agent: {name!r} has shape {arrays[name].shape}, not {tuple(shape)}."
            )
    return {name: arrays[name] for name in shapes}

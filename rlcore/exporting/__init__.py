"""Exports a policy for another runtime, and verifies the export. Only `onnx` and `saved-model` import TensorFlow."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib import import_module
from pathlib import Path

from rlcore.errors import InputError, RlcoreError
from rlcore.exporting.comparison import difference_in_draws, first_difference
from rlcore.policy import Folder, Policy

FORMATS = {"numpy": "numpy_format", "onnx": "onnx_format", "saved-model": "saved_model_format"}
"""Each format's module has `write(policy, folder)`, and `load(folder)`, which returns a `Policy.predict` equivalent."""


def export(policy: Policy, folder: Folder, format: str = "numpy") -> None:
    """Write the policy, preprocessing included, to a new or empty folder, as `numpy`, `onnx` or `saved-model`.

    The export is first loaded back and compared with the policy. If it acts differently, no files are left behind.
    """
    if not isinstance(policy, Policy):
        raise InputError(f"Only a Policy can be exported, such as an agent's policy(), not a {type(policy).__name__}.")
    if format not in FORMATS:
        raise InputError(f"Unknown format {format!r}. The formats are {', '.join(FORMATS)}.")
    if not policy.actor.has_mode and format != "numpy":
        raise InputError(f"The random agent has no deterministic policy to export as {format}. Use the format numpy.")
    target = Path(folder).expanduser().absolute()
    try:
        with _staged(target) as draft:
            _write_checked(policy, draft, format)
    except OSError as error:
        raise InputError(f"Cannot write to {target}: {error.strerror}.") from error


def _write_checked(policy: Policy, folder: Path, format: str) -> None:
    module, difference = import_module(f"{__name__}.{FORMATS[format]}"), None
    try:
        module.write(policy, folder)
        predict = module.load(folder)
        if not policy.actor.samples:
            difference = first_difference(policy, predict)
        elif policy.actor.has_mode:  # Samples can only be compared statistically, so check the greedy policy too.
            with tempfile.TemporaryDirectory() as scratch:
                module.write(greedy := policy.sampling(False), Path(scratch))
                difference = first_difference(greedy, module.load(Path(scratch)))
            difference = difference or difference_in_draws(policy, predict)
    except RlcoreError:
        raise
    except Exception as error:  # Converters and runtimes have no common exception class.
        if isinstance(error, OSError) and error.errno:
            raise
        reason = " ".join(str(error).split())[:500]
        raise RlcoreError(f"Cannot export this policy as {format}: {type(error).__name__}: {reason}") from error
    if difference:
        raise RlcoreError(f"The {format} export does not act as the policy does, and was not kept: {difference}.")


@contextmanager
def _staged(target: Path) -> Iterator[Path]:
    """A temporary folder whose content moves to `target` if the block succeeds. Otherwise nothing is left behind.

    It is inside `target`, because `target` may be a mount point or the working directory, which cannot be replaced.
    """
    if target.exists() and (not target.is_dir() or any(target.iterdir())):
        raise InputError(f"{target} exists and is not an empty folder.")
    created, moved = [path for path in (target, *target.parents) if not path.exists()], []
    try:
        target.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".draft-", dir=target) as draft:
            yield Path(draft)
            for path in sorted(Path(draft).iterdir(), key=lambda path: path.suffix == ".json"):
                moved.append(path.rename(target / path.name))
    except BaseException:
        for path in moved:
            shutil.rmtree(path) if path.is_dir() else path.unlink()
        for path in created:
            with suppress(OSError):
                path.rmdir()
        raise

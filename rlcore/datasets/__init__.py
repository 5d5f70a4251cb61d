"""Data sets to learn from: logs in CSV and Parquet files, traces, and Minari's. Nothing here needs TensorFlow."""

import glob
import os
from pathlib import Path

from rlcore.config.dataset import MINARI, DatasetSettings
from rlcore.datasets.dataset import Dataset
from rlcore.errors import InputError
from rlcore.policy import Interface

__all__ = ["Dataset", "load_dataset", "require_files"]

_SUFFIXES = ".csv", ".tsv", ".parquet", ".pq", ".npz"


def load_dataset(settings: DatasetSettings, interface: Interface | None = None) -> Dataset:
    """Read the data as it is now. With an environment's `interface`, the data must fit that."""
    from rlcore.datasets import recordings

    if settings.path.startswith(MINARI):
        return recordings.from_minari(settings, interface)
    files = files_of(settings.path)
    if all(file.suffix == ".npz" for file in files):
        return recordings.from_trace_files(files, settings, interface)

    from rlcore.datasets import served
    from rlcore.datasets.logs import from_tables

    if layouts := {file: layout for file in files if (layout := served.layout_of(file))}:
        if other := next((file for file in files if file not in layouts), None):
            raise InputError(f"{other} is damaged or was not recorded by `serve`, unlike the files beside it.")
        return served.from_files(layouts, settings, interface)
    return from_tables(files, settings, interface)


def require_files(settings: DatasetSettings) -> None:
    if not settings.path.startswith(MINARI):
        files_of(settings.path)


def files_of(path: str) -> list[Path]:
    """The files that `dataset.path` stands for, without hidden ones and the lock files of spreadsheets."""
    from rlcore.traces import natural_order

    given = Path(os.path.expanduser(path))  # noqa: PTH111
    if os.path.isfile(given):  # noqa: PTH113
        return [given]
    if is_folder := os.path.isdir(given):  # noqa: PTH112
        found = [file for file in given.iterdir() if file.suffix.lower() in _SUFFIXES]
    else:  # A folder that exists is no pattern, even if its name has brackets.
        root = next(folder for folder in given.absolute().parents if folder.is_dir())
        pattern = str(given.absolute().relative_to(root))
        found = [root / name for name in glob.glob(pattern, root_dir=root, recursive=True)]  # noqa: PTH207
    files = [file for file in found if file.is_file() and not file.name.startswith((".", "~$"))]
    if not files:
        problem = "holds no CSV, Parquet or trace file" if is_folder else "matches no file"
        raise InputError(f"dataset.path: {given} {problem}.")
    return sorted(files, key=natural_order)

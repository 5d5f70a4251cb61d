"""Packs the user's project folder for workers that share no folder with this machine."""

import os
import shutil
from pathlib import Path

from flows.experiment import Experiment
from rlcore.errors import InputError

PROJECT = "project"
"""The user's code is sent in this subfolder. Ray puts the top folder first on `sys.path`, where the user's modules
would hide installed ones."""
MAX_BYTES = 100 * 2**20
_LEFT_OUT = ("__pycache__", "node_modules", "mlruns", "mlartifacts")


def portable(experiment: Experiment) -> Experiment:
    """The experiment with its file paths relative to `environment.path`. Raises InputError if some lie outside it."""
    if experiment.dataset:
        raise InputError("dataset.path names files of this machine, which Ray's workers do not share")
    for key in ("demonstrations", "recorder"):
        if getattr(experiment.training, key):
            raise InputError(f"training.{key} names a folder of this machine, which Ray's workers do not share")
    environment = experiment.environment
    where, _, name = environment.id.rpartition(":")
    if environment.path is None and where.endswith(".py"):
        file = Path(where).expanduser()
        environment = environment.model_copy(update={"id": f"{file.name}:{name}", "path": str(file.parent)})
    experiment = experiment.model_copy(update={"environment": environment})
    if any(each.path != environment.path for each in experiment.environments.values()):
        raise InputError("Ray's workers get only the folder environment.path, so validation and test cannot set a path")
    names = [name for x in experiment.environments.values() for name in (x.id, *(wrapper.id for wrapper in x.wrappers))]
    for code in (*names, *experiment.agent.code, *experiment.baseline_code):
        where = code.rpartition(":")[0]
        if where.endswith(".py") and (Path(where).expanduser().is_absolute() or ".." in Path(where).parts):
            raise InputError(
                f"Ray's workers get only the folder environment.path, so name {where} from a folder that holds it"
            )
    return experiment


def copy_project(project: Path, copy: Path, home: Path) -> None:
    """Copy everything except hidden files, caches, virtual environments and rlcore's home folder."""
    size = 0
    for folder, folders, files in os.walk(project):
        here = Path(folder)
        folders[:] = [name for name in folders if _is_wanted(here / name, home)]
        (copy / here.relative_to(project)).mkdir(parents=True, exist_ok=True)
        for file in (here / name for name in files if not name.startswith(".") and (here / name).is_file()):
            if (size := size + file.stat().st_size) > MAX_BYTES:
                raise InputError(
                    f"{project} is sent to Ray's workers, and holds over {MAX_BYTES // 2**20} MB. "
                    "Give the environment a folder of its own, or install it on the workers."
                )
            shutil.copy(file, copy / file.relative_to(project))


def _is_wanted(folder: Path, home: Path) -> bool:
    is_installed = (folder / "pyvenv.cfg").exists() or (folder / "conda-meta").exists()
    return not (folder.name.startswith(".") or folder.name in _LEFT_OUT or is_installed or folder == home)

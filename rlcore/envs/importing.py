"""Imports the user's modules and files. Their folder is searched last, so it hides no installed package."""

import hashlib
import importlib
import importlib.util
import os
import sys
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import ModuleType

from rlcore.errors import InputError
from rlcore.quiet import quiet_tensorflow

COPY_VARIABLE = "RLCORE_PROJECT_COPY"
"""Names a copy of the user's folder that was sent to this machine. It stands in for the folder that a run names."""

_appended: list[str] = []
"""The user's folders that were put at the end of `sys.path`, the latest first."""


def _found_in(spec: ModuleSpec | None, folders: list[str]) -> bool:
    """Whether a top-level module is the one that one of `folders` holds."""
    if spec is None:
        return False
    held = (PathFinder.find_spec(spec.name, [folder]) for folder in folders)
    return any(other is not None and other.origin == spec.origin for other in held)


def lies_in(name: str, folder: Path) -> bool:
    """Whether `folder` holds the file or module, and no installed package of that name comes before it."""
    if name.endswith(".py"):
        return not Path(name).is_absolute() and (folder / name).is_file()
    top = name.partition(".")[0]
    if not top.isidentifier() or top == "__main__" or PathFinder.find_spec(top, [str(folder)]) is None:
        return False
    found = importlib.util.find_spec(top)
    return found is None or _found_in(found, [str(folder), *_appended])


def _search(folder: str) -> None:
    """Make `folder` the first of the user's folders. Two of them may each have a module of the same name."""
    if folder in sys.path and (folder not in _appended or folder == _appended[0]):
        return
    others = [other for other in _appended if other != folder and other in sys.path]
    sys.path[:] = [entry for entry in sys.path if entry not in others and entry != folder] + [folder, *others]
    _appended[:] = [folder, *others]
    names = {path.name.partition(".")[0] for path in Path(folder).iterdir()} & sys.modules.keys()
    for top in names:
        if PathFinder.find_spec(top, [folder]) and _found_in(getattr(sys.modules[top], "__spec__", None), others):
            for name in [name for name in sys.modules if name.partition(".")[0] == top]:
                del sys.modules[name]


def import_code(name: str, path: str | None) -> ModuleType:
    """A module, or a file that ends in `.py`. `path` is the user's folder, by default the current one."""
    with quiet_tensorflow():  # the code may import TensorFlow before `rlcore.ops` does
        return _import(name, path)


def _import(name: str, path: str | None) -> ModuleType:
    path = os.environ.get(COPY_VARIABLE) or path
    folder = Path(path).resolve() if path and Path(path).is_dir() else Path.cwd()  # a run may come from another machine
    if not name.endswith(".py"):
        if lies_in(name, folder):
            _search(str(folder))
        return importlib.import_module(name)
    file = (folder / Path(name).expanduser()).resolve()
    if not file.is_file():
        raise InputError(f"There is no file {file}.")
    _search(str(file.parent))
    key = f"{file.stem}_{hashlib.sha256(str(file).encode() + file.read_bytes()).hexdigest()[:12]}".replace(".", "_")
    if key not in sys.modules:
        spec = importlib.util.spec_from_file_location(key, file)
        assert spec is not None and spec.loader is not None
        sys.modules[key] = importlib.util.module_from_spec(spec)
        try:
            spec.loader.exec_module(sys.modules[key])
        except BaseException:
            del sys.modules[key]
            raise
    return sys.modules[key]

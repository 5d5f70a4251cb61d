"""Imports the user's modules and files. Their folder is searched last, so it hides no installed package."""

import hashlib
import importlib
import importlib.util
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import ModuleType
from weakref import WeakKeyDictionary

from rlcore.backend.setup import quiet_tensorflow
from rlcore.envs.file_access import noting_files, on_import
from rlcore.envs.sandbox import Sandbox, working_in
from rlcore.envs.sources import read_source, users_file
from rlcore.errors import InputError

COPY_VARIABLE = "RLCORE_PROJECT_COPY"
"""Names a copy of the user's folder that was sent to this machine. It stands in for the folder that a run names."""

_appended: list[str] = []
"""The user's folders that were put at the end of `sys.path`, the latest first."""
_loaded: dict[Path, tuple[str, dict[Path, tuple[int, ...] | None]]] = {}
"""By the user's file that rlcore has imported: its module's name, and the versions of it and of the data it read."""
_sandboxes: WeakKeyDictionary[ModuleType, Sandbox] = WeakKeyDictionary()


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
    others = [other for other in _appended if other != folder]
    searched = [other for other in others if other in sys.path]
    sys.path[:] = [entry for entry in sys.path if entry not in others and entry != folder] + [folder, *searched]
    _appended[:] = [folder, *others]
    names = {path.name.partition(".")[0] for path in Path(folder).iterdir()} & sys.modules.keys()
    for top in names:
        if PathFinder.find_spec(top, [folder]) and _found_in(getattr(sys.modules[top], "__spec__", None), others):
            for name in [name for name in sys.modules if name.partition(".")[0] == top]:
                del sys.modules[name]


def project_folder(path: str | None) -> Path:
    """The user's folder on this machine. A run may come from another, whose `path` does not exist here."""
    path = os.environ.get(COPY_VARIABLE) or path
    return Path(path).resolve() if path and Path(path).is_dir() else Path.cwd()


def import_code(name: str, path: str | None) -> ModuleType:
    """A module, or a file that ends in `.py`, as it is now. `path` is the user's folder, by default the current one."""
    forget_edited_modules()
    return import_in_sandbox(name, project_folder(path), project_folder(path))[0]


def import_in_sandbox(name: str, project: Path, working_folder: Path) -> tuple[ModuleType, Sandbox | None]:
    """The module, and the side effects of its import, unless the caller's own program has imported it."""
    sandbox, before = Sandbox(), sys.modules.copy()
    with quiet_tensorflow(), working_in(str(working_folder)), noting_files(), tracking_imports():
        module = sandbox.run_watched(_import, name, project, working_folder)
    if before.get(module.__name__) is not module:
        _sandboxes[module] = sandbox
    return module, _sandboxes.get(module)


@contextmanager
def tracking_imports() -> Iterator[None]:
    """Remember the user's modules that the block imports, for `forget_edited_modules`."""
    # Python would take cached bytecode for current after an edit of equal size within the same second.
    before, writes_none, sys.dont_write_bytecode = sys.modules.copy(), sys.dont_write_bytecode, True
    try:
        yield
    finally:
        sys.dont_write_bytecode = writes_none
        for name, module in sys.modules.copy().items() if sys.modules != before else ():
            if before.get(name) is not module and (file := users_file(module)):
                data = on_import[file].read - on_import[file].written
                _loaded[file] = name, {each: file_version(each) for each in (file, *data)}


def file_version(file: Path) -> tuple[int, ...] | None:
    """It changes whenever the file is written. None if there is no such file."""
    try:
        status = file.stat()
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def forget_edited_modules() -> None:
    """After an edit to a module that rlcore has imported, or to data that it read then, all are imported anew."""
    if any(file_version(file) != version for _, files in _loaded.values() for file, version in files.items()):
        for file, (name, _) in _loaded.items():
            on_import.pop(file, None)
            loaded = vars(sys.modules[name]).get("__file__") if sys.modules.get(name) else None
            if loaded and Path(loaded).resolve() == file:
                del sys.modules[name]
        _loaded.clear()
        importlib.invalidate_caches()


def _import(name: str, project: Path, working_folder: Path) -> ModuleType:
    if not name.endswith(".py"):
        if lies_in(name, project):
            _search(str(project))
        return importlib.import_module(name)
    file = (project / Path(name).expanduser()).resolve()
    if not file.is_file():
        raise InputError(f"There is no file {file}.")
    _search(str(project))
    _search(str(file.parent))
    if levels := max((level for level, _ in read_source(file).imports), default=0):
        return _import_from_package(file, levels)
    key = _private_name(file, working_folder)
    if key not in sys.modules:
        _run_as(key, file)
    return sys.modules[key]


def _import_from_package(file: Path, levels: int) -> ModuleType:
    """A file whose relative imports go up so many `levels` has to be a module of the package that they reach."""
    top = file.parents[min(levels, len(file.parents)) - 1]
    while (top.parent / "__init__.py").is_file() and top.parent != top:
        top = top.parent
    package, initializer = top.name, top / "__init__.py"
    if initializer.is_file() and lies_in(package, top.parent):
        _search(str(top.parent))
    elif (package := _private_name(top)) not in sys.modules:
        if initializer.is_file():
            _run_as(package, initializer)
        else:
            sys.modules[package] = importlib.util.module_from_spec(ModuleSpec(package, None, is_package=True))
            sys.modules[package].__path__ = [str(top)]
    inner = file.relative_to(top).with_suffix("").parts
    return importlib.import_module(".".join([package, *inner]).removesuffix(".__init__"))


def _private_name(path: Path, *others: Path) -> str:
    digest = hashlib.sha256(os.fsencode(f"{path} {others}")).hexdigest()[:12]
    return f"{path.stem}_{digest}".replace(".", "_")


def _run_as(name: str, file: Path) -> None:
    spec = importlib.util.spec_from_file_location(name, file)
    assert spec is not None and spec.loader is not None
    sys.modules[name] = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(sys.modules[name])
    except BaseException:
        del sys.modules[name]
        raise

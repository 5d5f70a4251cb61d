"""Imports the user's modules and files. Their folder goes last in `sys.path`, so it shadows no installed package."""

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
from rlcore.envs.file_access import opened_on_import, recording_files
from rlcore.envs.sandbox import Sandbox, working_in
from rlcore.envs.source_files import read_source, user_file
from rlcore.errors import InputError

COPY_VARIABLE = "RLCORE_PROJECT_COPY"
"""Holds the path of a copy of the project that was sent to this machine. It overrides `environment.path`."""

_user_folders: list[str] = []
"""The folders that rlcore has appended to `sys.path`, most recently used first."""
_loaded: dict[Path, tuple[str, dict[Path, tuple[int, ...] | None]]] = {}
"""For each imported file of the user's: its module name, and the `file_version` of it and of the data that it read."""
import_sandboxes: WeakKeyDictionary[ModuleType, Sandbox] = WeakKeyDictionary()
"""The side effects of importing each module, unless the user's program imported it before rlcore did."""


def _comes_from(spec: ModuleSpec | None, folders: list[str]) -> bool:
    """Whether a top-level module was found in one of `folders`."""
    if spec is None:
        return False
    held = (PathFinder.find_spec(spec.name, [folder]) for folder in folders)
    return any(other is not None and other.origin == spec.origin for other in held)


def is_found_in(name: str, folder: Path) -> bool:
    """Whether `folder` holds the file or module `name`, and no installed package of that name takes precedence."""
    if name.endswith(".py"):
        return not Path(name).is_absolute() and (folder / name).is_file()
    top = name.partition(".")[0]
    if not top.isidentifier() or top == "__main__" or PathFinder.find_spec(top, [str(folder)]) is None:
        return False
    found = importlib.util.find_spec(top)
    return found is None or _comes_from(found, [str(folder), *_user_folders])


def _add_to_sys_path(folder: str) -> None:
    """Put `folder` before the user's other folders, and unload their modules that have the same name as one in it."""
    if folder in sys.path and (folder not in _user_folders or folder == _user_folders[0]):
        return
    others = [other for other in _user_folders if other != folder]
    searched = [other for other in others if other in sys.path]
    sys.path[:] = [entry for entry in sys.path if entry not in others and entry != folder] + [folder, *searched]
    _user_folders[:] = [folder, *others]
    names = {path.name.partition(".")[0] for path in Path(folder).iterdir()} & sys.modules.keys()
    for top in names:
        if PathFinder.find_spec(top, [folder]) and _comes_from(getattr(sys.modules[top], "__spec__", None), others):
            for name in [name for name in sys.modules if name.partition(".")[0] == top]:
                del sys.modules[name]


def project_folder(path: str | None) -> Path:
    """The folder with the user's code. It is the current one if `path` is not set or exists only on another machine."""
    path = os.environ.get(COPY_VARIABLE) or path
    return Path(path).resolve() if path and Path(path).is_dir() else Path.cwd()


def import_code(name: str, path: str | None) -> ModuleType:
    """Import a module or a `.py` file from the project folder `path`, reloading it if it has been edited."""
    forget_edited_modules()
    return import_in_sandbox(name, project_folder(path), project_folder(path))


def import_in_sandbox(name: str, project: Path, working_folder: Path) -> ModuleType:
    """Import a module or a `.py` file, and keep the import's side effects in `import_sandboxes`."""
    sandbox, before = Sandbox(), sys.modules.copy()
    with quiet_tensorflow(), working_in(str(working_folder)), recording_files(), tracking_imports():
        module = sandbox.run_watched(_import, name, project, working_folder)
    if before.get(module.__name__) is not module:
        import_sandboxes[module] = sandbox
    return module


@contextmanager
def tracking_imports() -> Iterator[None]:
    """Remember the user's modules that the block imports, for `forget_edited_modules`."""
    # Write no bytecode: Python would reuse it after an edit that keeps the file's size, within the same second.
    before, old_flag, sys.dont_write_bytecode = sys.modules.copy(), sys.dont_write_bytecode, True
    try:
        yield
    finally:
        sys.dont_write_bytecode = old_flag
        for name, module in sys.modules.copy().items() if sys.modules != before else ():
            if before.get(name) is not module and (file := user_file(module)):
                data = opened_on_import[file].read - opened_on_import[file].written
                _loaded[file] = name, {each: file_version(each) for each in (file, *data)}


def file_version(file: Path) -> tuple[int, ...] | None:
    """A value that changes whenever the file is written, or None if the file does not exist."""
    try:
        status = file.stat()
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def forget_edited_modules() -> None:
    """Unload all of the user's modules if one of them, or a data file that it read on import, has changed."""
    if any(file_version(file) != version for _, files in _loaded.values() for file, version in files.items()):
        for file, (name, _) in _loaded.items():
            opened_on_import.pop(file, None)
            loaded = vars(sys.modules[name]).get("__file__") if sys.modules.get(name) else None
            if loaded and Path(loaded).resolve() == file:
                del sys.modules[name]
        _loaded.clear()
        importlib.invalidate_caches()


def _import(name: str, project: Path, working_folder: Path) -> ModuleType:
    if not name.endswith(".py"):
        if is_found_in(name, project):
            _add_to_sys_path(str(project))
        return importlib.import_module(name)
    file = (project / Path(name).expanduser()).resolve()
    if not file.is_file():
        raise InputError(f"There is no file {file}.")
    _add_to_sys_path(str(project))
    _add_to_sys_path(str(file.parent))
    if levels := max((level for level, _ in read_source(file).imports), default=0):
        return _import_from_package(file, levels)
    key = _unique_name(file, working_folder)
    if key not in sys.modules:
        _import_file_as(key, file)
    return sys.modules[key]


def _import_from_package(file: Path, levels: int) -> ModuleType:
    """Import a file that uses relative imports, with up to `levels` leading dots, as a module of its package."""
    top = file.parents[min(levels, len(file.parents)) - 1]
    while (top.parent / "__init__.py").is_file() and top.parent != top:
        top = top.parent
    package, initializer = top.name, top / "__init__.py"
    if initializer.is_file() and is_found_in(package, top.parent):
        _add_to_sys_path(str(top.parent))
    elif (package := _unique_name(top)) not in sys.modules:
        if initializer.is_file():
            _import_file_as(package, initializer)
        else:
            sys.modules[package] = importlib.util.module_from_spec(ModuleSpec(package, None, is_package=True))
            sys.modules[package].__path__ = [str(top)]
    inner = file.relative_to(top).with_suffix("").parts
    return importlib.import_module(".".join([package, *inner]).removesuffix(".__init__"))


def _unique_name(path: Path, *others: Path) -> str:
    digest = hashlib.sha256(os.fsencode(f"{path} {others}")).hexdigest()[:12]
    return f"{path.stem}_{digest}".replace(".", "_")


def _import_file_as(name: str, file: Path) -> None:
    spec = importlib.util.spec_from_file_location(name, file)
    assert spec is not None and spec.loader is not None
    sys.modules[name] = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(sys.modules[name])
    except BaseException:
        del sys.modules[name]
        raise

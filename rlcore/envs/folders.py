"""Finds the folder that holds the user's code, and the working folder in which its relative paths are meant."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from rlcore.config.run import EnvironmentSettings
from rlcore.envs.importing import COPY_VARIABLE, lies_in, project_folder
from rlcore.envs.sources import defining_file, is_installed, may_be_path, module_files, with_imports
from rlcore.secrets.store import resolved


def locate(
    environment: EnvironmentSettings, folders: Sequence[Path], also: Sequence[str] = (), given: Any = None
) -> EnvironmentSettings:
    """The settings with `path` and `working_folder` filled in, so that they mean the same in any process.

    `path` becomes the first of `folders` that holds a file or module that they need. `also` holds any further
    `module:name` of the run, and `given` is a class or a factory in place of the id.
    """
    folders = [folder.resolve() for folder in folders]
    if environment.path is None:
        names = [*code_names(environment), *(name.rpartition(":")[0] for name in also if ":" in name)]
        if holder := next((folder for folder in folders if any(lies_in(name, folder) for name in names)), None):
            environment = environment.model_copy(update={"path": str(holder)})
    if environment.working_folder is None and (code_names(environment) or any(argument_strings(environment))):
        chosen = _default_working_folder(environment, folders, given)
        environment = environment.model_copy(update={"working_folder": str(chosen)})
    return environment


def working_folder(environment: EnvironmentSettings, given: Any = None) -> Path:
    """Where the environment's code runs on this machine."""
    project, named = project_folder(environment.path), environment.working_folder
    if named is None:
        return _default_working_folder(environment, [project], given)
    folder, is_copy = Path(named).expanduser().resolve(), bool(os.environ.get(COPY_VARIABLE))
    if environment.path and folder.is_relative_to(environment.path) and (is_copy or not folder.is_dir()):
        folder = project / folder.relative_to(environment.path)
    return folder if folder.is_dir() else project


def code_names(environment: EnvironmentSettings) -> list[str]:
    """The modules and files that the id and the wrappers name."""
    ids = environment.id, *(wrapper.id for wrapper in environment.wrappers)
    return [name.rpartition(":")[0] for name in ids if ":" in name and not name.startswith("<")]


def code_files(environment: EnvironmentSettings, given: Any = None) -> list[Path]:
    """The user's files that the id and the wrappers name, the environment's own first."""
    project = project_folder(environment.path)
    files = [] if given is None else [defining_file(given)]
    for name in code_names(environment):
        if name.endswith(".py"):
            files.append((project / Path(name).expanduser()).resolve())
        else:
            files += reversed(module_files(name, [project] * lies_in(name, project)))
    return [file for file in files if file and file.is_file() and not is_installed(file)]


def argument_strings(environment: EnvironmentSettings) -> Iterator[tuple[str, str]]:
    """The key and the value of each argument that may be a path."""

    def walk(key: str, value: Any) -> Iterator[tuple[str, str]]:
        if isinstance(value, Mapping):
            for name, part in value.items():
                yield from walk(name, part)
        elif isinstance(value, list):
            for part in value:
                yield from walk(key, part)
        elif may_be_path(value):
            yield key, value

    return walk("", resolved(environment.arguments, missing_ok=True))


def _default_working_folder(environment: EnvironmentSettings, folders: Sequence[Path], given: Any) -> Path:
    """The folder that has the files which the arguments name, or else those which the code names.

    `folders` are the experiment file's and the current one. For paths in the code, its own folder comes first, so
    that a file of the same name in the current folder is not read in place of the right one.
    """
    project = Path(environment.path) if environment.path and Path(environment.path).is_dir() else folders[-1]
    files = code_files(environment, given)
    own = [files[0].parent, _above_package(files[0])] if files else []
    arguments = [value for _, value in argument_strings(environment) if "." in value or "/" in value]
    places = [project] * bool(environment.path) + [*folders, *own]
    if holder := next((folder for folder in places if _found(arguments, folder)), None):
        return holder
    names = frozenset({getattr(given, "__name__", ""), *getattr(getattr(given, "__code__", None), "co_names", ())})
    literals = {text for source in with_imports(files, project, names).values() for text in source.strings}
    nearest = next((folder for folder in (project, *folders) if _found(literals, folder)), None)
    needed = _found(literals, nearest) if nearest else set()
    if holder := next((folder for folder in own if (found := _found(literals, folder)) and found >= needed), None):
        return holder
    is_elsewhere = given is None and own and not own[0].is_relative_to(project)
    return nearest or (own[0] if is_elsewhere else project)


def _above_package(file: Path) -> Path:
    return next((folder for folder in file.parents if not (folder / "__init__.py").is_file()), file.parent)


def _found(texts: Iterable[str], folder: Path) -> set[str]:
    """The relative paths that exist in `folder`. For a pattern such as `data/*.csv`, its folder is enough."""

    def exists(text: str) -> bool:
        if Path(text).is_absolute() or text.endswith(".py") or not text.strip("./"):
            return False
        parent = text.rpartition("/")[0]
        return os.path.exists(folder / text) or (bool(parent.strip("./")) and os.path.isdir(folder / parent))  # noqa: PTH110, PTH112

    return set(filter(exists, texts))

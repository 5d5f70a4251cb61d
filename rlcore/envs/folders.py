"""Finds the project folder, which holds the user's code, and the working folder, where its relative paths start."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

from rlcore.config.dataset import MINARI
from rlcore.config.run import EnvironmentSettings, Settings
from rlcore.envs.importing import COPY_VARIABLE, is_found_in, project_folder
from rlcore.envs.source_files import defining_file, is_installed, is_pathlike, module_files, names_in, read_with_imports
from rlcore.secrets.store import resolved

S = TypeVar("S", bound=Settings)


def locate(
    environment: EnvironmentSettings, folders: Sequence[Path], also: Sequence[str] = (), given: Any = None
) -> EnvironmentSettings:
    """Fill in `path` and `working_folder`, so that the settings mean the same in any process.

    `path` becomes the first of `folders` that holds one of the run's files or modules. `also` lists the run's other
    `module:name` references, such as a network's. `given` is a class or function passed in place of an id.
    """
    folders = [folder.resolve() for folder in folders]
    if environment.path is None:
        names = [*code_names(environment), *(name.rpartition(":")[0] for name in also if ":" in name)]
        if match := next((folder for folder in folders if any(is_found_in(name, folder) for name in names)), None):
            environment = environment.model_copy(update={"path": str(match)})
    if environment.working_folder is None and (code_names(environment) or any(argument_strings(environment))):
        chosen = _default_working_folder(environment, folders, given)
        environment = environment.model_copy(update={"working_folder": str(chosen)})
    return environment


def locate_run(settings: S, folders: Sequence[Path], also: Sequence[str] = (), given: Any = None) -> S:
    """`locate` for a whole run. Where only the validation or the test environment names files, those decide."""
    _, *others = settings.environments.values()
    names = [name for each in others for name in (each.id, *(wrapper.id for wrapper in each.wrappers))]
    located = locate(settings.environment, folders, [*settings.agent.code, *names, *also], given)
    for other in others:
        if located.working_folder is None:
            folder = locate(other.model_copy(update={"path": located.path}), folders).working_folder
            located = located.model_copy(update={"working_folder": folder})
    if (dataset := settings.dataset) and not dataset.path.startswith(MINARI):
        dataset = dataset.model_copy(update={"path": str(folders[0] / Path(dataset.path).expanduser())})
    return settings.model_copy(update={"environment": located, "dataset": dataset})


def working_folder(environment: EnvironmentSettings, given: Any = None) -> Path:
    """The working folder on this machine, which may have a copy of the project at another path."""
    project, named = project_folder(environment.path), environment.working_folder
    if named is None:
        return _default_working_folder(environment, [project], given)
    folder, is_copy = Path(named).expanduser().resolve(), bool(os.environ.get(COPY_VARIABLE))
    if environment.path and folder.is_relative_to(environment.path) and (is_copy or not folder.is_dir()):
        folder = project / folder.relative_to(environment.path)
    return folder if folder.is_dir() else project


def code_names(environment: EnvironmentSettings) -> list[str]:
    """The module or file part of each `module:name` among the ids of the environment and its wrappers."""
    ids = environment.id, *(wrapper.id for wrapper in environment.wrappers)
    return [name.rpartition(":")[0] for name in ids if ":" in name and not name.startswith("<")]


def code_files(environment: EnvironmentSettings, given: Any = None) -> list[Path]:
    """The user's source files behind `code_names` and `given`, with the environment's own file first."""
    project = project_folder(environment.path)
    files = [] if given is None else [defining_file(given)]
    for name in code_names(environment):
        if name.endswith(".py"):
            files.append((project / Path(name).expanduser()).resolve())
        else:
            files += reversed(module_files(name, [project] * is_found_in(name, project)))
    return [file for file in files if file and file.is_file() and not is_installed(file)]


def argument_strings(environment: EnvironmentSettings) -> Iterator[tuple[str, str]]:
    """The key and the value of each argument of the environment or a wrapper that could be a path."""

    def walk(key: str, value: Any) -> Iterator[tuple[str, str]]:
        if isinstance(value, Mapping):
            for name, part in value.items():
                yield from walk(name, part)
        elif isinstance(value, list):
            for part in value:
                yield from walk(key, part)
        elif is_pathlike(value):
            yield key, value

    return walk("", resolved(environment.arguments, missing_ok=True))


def _default_working_folder(environment: EnvironmentSettings, folders: Sequence[Path], given: Any) -> Path:
    """The folder that holds the files named in the arguments, or failing that, the files named in the code.

    `folders` are the experiment file's folder and the current one. For paths in the code, the code's own folder is
    preferred, so that an unrelated file of the same name in the current folder is not read by mistake.
    """
    project = Path(environment.path) if environment.path and Path(environment.path).is_dir() else folders[-1]
    files = code_files(environment, given)
    code_folders = [files[0].parent, _package_parent(files[0])] if files else []
    arguments = [value for _, value in argument_strings(environment) if "." in value or "/" in value]
    candidates = [project] * bool(environment.path) + [*folders, *code_folders]
    if match := next((folder for folder in candidates if _existing(arguments, folder)), None):
        return match
    sources = read_with_imports(files, project, names_in(given))
    literals = {text for source in sources.values() for text in source.strings}
    nearest = next((folder for folder in (project, *folders) if _existing(literals, folder)), None)
    needed = _existing(literals, nearest) if nearest else set()
    for folder in code_folders:
        if (found := _existing(literals, folder)) and found >= needed:
            return folder
    is_elsewhere = given is None and code_folders and not code_folders[0].is_relative_to(project)
    return nearest or (code_folders[0] if is_elsewhere else project)


def _package_parent(file: Path) -> Path:
    return next((folder for folder in file.parents if not (folder / "__init__.py").is_file()), file.parent)


def _existing(texts: Iterable[str], folder: Path) -> set[str]:
    """The `texts` that are relative paths in `folder`. For a pattern like `data/*.csv`, only `data` has to exist."""

    def exists(text: str) -> bool:
        if Path(text).is_absolute() or text.endswith(".py") or not text.strip("./"):
            return False
        parent = text.rpartition("/")[0]
        return os.path.exists(folder / text) or (bool(parent.strip("./")) and os.path.isdir(folder / parent))  # noqa: PTH110, PTH112

    return set(filter(exists, texts))

"""Detects changes to an environment, by hashing its code, its package's version and the data files that it reads."""

import hashlib
import json
import os
import re
import sys
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, lru_cache
from importlib import metadata
from itertools import compress
from pathlib import Path
from typing import Any

from rlcore.envs.file_access import OpenedFiles, opened_on_import
from rlcore.envs.folders import argument_strings, code_files
from rlcore.envs.importing import file_version
from rlcore.envs.sandboxed import SandboxedEnv
from rlcore.envs.source_files import SourceFile, defining_file, is_installed, names_in, read_with_imports, user_file
from rlcore.envs.wrappers import wrapper_chain
from rlcore.home import home
from rlcore.secrets.redaction import redact
from rlcore.secrets.store import named_variables

_NATIVE_FORMATS = {
    *(".parquet", ".feather", ".arrow", ".h5", ".hdf5", ".nc", ".mat", ".duckdb"),
    *(".xml", ".urdf", ".sdf", ".fmu", ".idf", ".epw", ".inp", ".sumocfg"),
}
"""Compiled libraries open such files without an audit event, so they count if the source code names them."""
_OUTPUT_KEY = re.compile(r"(?<![a-z])(log|out|save|record|report|result|cache)", re.IGNORECASE)
_MAX_LISTED = 5


@dataclass(frozen=True)
class Fingerprint:
    parts: dict[str, str]
    """Maps each file's path, relative to the project, to its hash, each `package NAME` to its version, and each
    `variable NAME` to a hash of that environment variable. Secret variables are left out."""
    modified: float = 0.0
    """The latest modification time of the files, in seconds since 1970."""
    has_code: bool = True
    """False if the code is not in a file, as in a notebook. An edit would then go unnoticed."""

    @property
    def digest(self) -> str:
        """One hash of all parts. It ignores folder names, so moving the project does not change it."""
        pairs = sorted((name.rpartition("/")[2], value) for name, value in self.parts.items())
        return hashlib.sha256(json.dumps(pairs).encode()).hexdigest()[:16]

    @property
    def code_files(self) -> list[str]:
        return [name for name in self.parts if name.endswith(".py")]

    @property
    def data_files(self) -> dict[str, str]:
        """The hash of each data file, by its name."""
        is_data = [not name.endswith(".py") and not name.startswith(("package ", "variable ")) for name in self.parts]
        return dict(compress(self.parts.items(), is_data))

    def changes_since(self, earlier: "Fingerprint") -> str | None:
        """A description of what has changed, or None if nothing has."""
        if self.digest == earlier.digest:
            return None
        found = []
        for name in sorted({*self.parts, *earlier.parts}):
            old, new = earlier.parts.get(name), self.parts.get(name)
            if not (old and new):
                found.append(f"{name} is {'new' if new else 'no longer used'}")
            elif old != new:
                change = f"went from {old} to {new}" if name.startswith("package ") else "has changed"
                found.append(f"{name} {change}")
        more = f", and {len(found) - _MAX_LISTED} more" if len(found) > _MAX_LISTED else ""
        return ", ".join(found[:_MAX_LISTED]) + more


def combined(fingerprints: Iterable[Fingerprint]) -> Fingerprint:
    """One fingerprint for several environments."""
    own = list(fingerprints)
    parts = dict(sorted(part for each in own for part in each.parts.items()))
    return Fingerprint(parts, max(each.modified for each in own), all(each.has_code for each in own))


def of_files(files: Sequence[Path]) -> Fingerprint:
    """Of a data set. The names are relative to the folder that holds them all."""
    folder, versions = Path(os.path.commonpath([file.parent for file in files])), list(map(file_version, files))
    parts = {_name(file, folder): _content_digest(file, own)[:16] for file, own in zip(files, versions, strict=True)}
    return Fingerprint(parts, max((own[2] / 1e9 for own in versions if own), default=0.0))


@dataclass(frozen=True)
class EnvCode:
    """The part of a fingerprint that can be read from a built environment, without watching it run."""

    sources: Mapping[Path, SourceFile]
    parts: dict[str, str]
    """The packages and the variables, as in `Fingerprint.parts`."""
    has_code: bool
    named_files: Mapping[Path, Any]
    """The data files named in the code or in the arguments, each with its `file_version`."""


def code_of(built: SandboxedEnv) -> EnvCode:
    factory, (project, folder) = built.factory, built.factory.folders
    *wrappers, core = wrapper_chain(built.env)
    # rlcore's and shimmy's adapters keep the real environment in one of these attributes.
    core = next((vars(core)[name] for name in ("tensor_env", "inner", "gym_env") if name in vars(core)), core)
    core = getattr(core, "unwrapped", core)
    classes = [cls for layer in (core, *wrappers) for cls in type(layer).__mro__]
    files = [*code_files(factory.settings, factory.given), *map(defining_file, classes)]
    files += map(user_file, built.modules.values())
    names = names_in(factory.given) | {cls.__name__ for cls in classes}
    sources = read_with_imports(filter(None, files), project, names)
    # Every environment uses Gymnasium's base class, so Gymnasium's version counts only for those that it provides.
    modules = [cls.__module__ for cls in classes if not cls.__module__.startswith(("gymnasium.", "gym.", "shimmy."))]
    modules += [type(core).__module__, getattr(factory.given, "__module__", None) or "", *built.modules]
    packages = dict(filter(None, map(_package, {name.partition(".")[0] for name in modules})))
    core_package = type(core).__module__.partition(".")[0]
    has_code = bool(defining_file(core) or _package(core_package) or core_package == "rlcore")

    named = [(folder, value) for key, value in argument_strings(factory.settings) if not _OUTPUT_KEY.search(key)]
    for file, source in sources.items():
        texts = source.loaded | {text for text in source.strings if Path(text).suffix.lower() in _NATIVE_FORMATS}
        named += [(start, text) for text in texts for start in (folder, file.parent)]
    paths = {(start / text).resolve() for start, text in named if not text.endswith(".py")}
    versions = {path: file_version(path) for path in paths if _is_data(path)}
    parts = {f"package {name}": version for name, version in packages.items()}
    for name, is_secret in named_variables(factory.settings.arguments).items():
        if not is_secret:
            parts[f"variable {name}"] = hashlib.sha256(os.fsencode(redact(os.environ[name]))).hexdigest()[:16]
    return EnvCode(sources, parts, has_code, versions)


def fingerprint(code: EnvCode, while_building: OpenedFiles, while_playing: OpenedFiles, project: Path) -> Fingerprint:
    """Combine the code with the files that the environment has opened. Files that it writes are left out."""
    opened = OpenedFiles()
    for files in (while_building, while_playing, *(opened_on_import[file] for file in code.sources)):
        opened.add(files)
    written = opened.written | {path for path, version in code.named_files.items() if file_version(path) != version}
    code_folders = {project, *(file.parent for file in code.sources)}
    series = _with_similar_files(while_playing.read - written, code_folders)
    data = {path for path in {*opened.read, *code.named_files, *series} - written if _is_data(path)}
    digests = {path: _content_digest(path, file_version(path)) for path in data}
    digests |= {file: source.digest for file, source in code.sources.items()}
    parts = {_name(path, project): digest[:16] for path, digest in digests.items()}
    modified = max((version[2] / 1e9 for path in digests if (version := file_version(path))), default=0.0)
    return Fingerprint(dict(sorted((parts | code.parts).items())), modified, code.has_code)


def _with_similar_files(files: Iterable[Path], code_folders: set[Path]) -> set[Path]:
    """Extend the files read during episodes to their whole series, since the probe plays only a few episodes.

    A series is all files with one suffix in a folder. In a folder with code, their names may differ only in digits.
    """

    def series_of(file: Path) -> tuple[Path, str]:
        return file.parent, re.sub(r"\d+", "0", file.name) if file.parent in code_folders else file.suffix

    series, found = {series_of(file) for file in files if _is_data(file)}, set[Path]()
    for folder in {folder for folder, _ in series}:
        with suppress(OSError):
            found |= {file for file in folder.iterdir() if series_of(file) in series}
    return found


def _is_data(path: Path) -> bool:
    """Hidden files such as `.env` hold settings and secrets, so they are no data. Nor are the home's secrets."""
    with suppress(OSError):
        is_secret = path.name.startswith(".") or path.parent == (home() / "secrets").resolve()
        return path.is_file() and not is_secret and not is_installed(path)
    return False


def _name(path: Path, project: Path) -> str:
    return (path.relative_to(project) if path.is_relative_to(project) else path).as_posix()


@lru_cache(maxsize=65_536)
def _content_digest(path: Path, version: Any) -> str:
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError:
        return "unreadable"


@cache
def _package(top: str) -> tuple[str, str] | None:
    """The name and the version of the installed distribution that holds a top-level module."""
    module = sys.modules.get(top)
    file = getattr(module, "__file__", None) or next(iter(getattr(module, "__path__", ())), "")
    if "-packages" not in file:
        return None
    with suppress(metadata.PackageNotFoundError):
        return metadata.metadata(top)["Name"], metadata.version(top)
    names = metadata.packages_distributions().get(top)  # This is slow, as it reads every installed package.
    return (names[0], metadata.version(names[0])) if names else None

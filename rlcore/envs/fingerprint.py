"""Tells one state of an environment from another, by its code, its package's version and the data that it reads."""

import hashlib
import json
import os
import re
import sys
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, lru_cache
from importlib import metadata
from pathlib import Path
from typing import Any

from rlcore.envs.copies import Copy
from rlcore.envs.file_access import Accesses, on_import
from rlcore.envs.folders import argument_strings, code_files
from rlcore.envs.importing import file_version
from rlcore.envs.normalizing import layers
from rlcore.envs.sources import SourceFile, defining_file, is_installed, users_file, with_imports
from rlcore.secrets.redaction import redact
from rlcore.secrets.store import named_variables

_NATIVE_FORMATS = {
    *(".parquet", ".feather", ".arrow", ".h5", ".hdf5", ".nc", ".mat", ".duckdb"),
    *(".xml", ".urdf", ".sdf", ".fmu", ".idf", ".epw", ".inp", ".sumocfg"),
}
"""Compiled libraries open these, which Python does not see."""
_OUTPUT_KEY = re.compile(r"(?<![a-z])(log|out|save|record|report|result|cache)", re.IGNORECASE)
_MOST_NAMED = 5


@dataclass(frozen=True)
class Fingerprint:
    parts: Mapping[str, str]
    """A digest of each file, by its path from the project's folder, the version of each `package NAME`, and a digest
    of each `variable NAME` that the arguments name and that is no secret."""
    modified: float = 0.0
    """When the latest of the files was written, in seconds since 1970."""
    has_code: bool = True
    """False where the code is in no file, as in a notebook, so that an edit would not show."""

    @property
    def digest(self) -> str:
        """The same wherever the files lie."""
        pairs = sorted((name.rpartition("/")[2], value) for name, value in self.parts.items())
        return hashlib.sha256(json.dumps(pairs).encode()).hexdigest()[:16]

    def changes_since(self, earlier: "Fingerprint") -> str | None:
        """What differs, in words, or None."""
        if self.digest == earlier.digest:
            return None
        found = []
        for name in sorted({*self.parts, *earlier.parts}):
            old, new = earlier.parts.get(name), self.parts.get(name)
            if old and new and old != new:
                found.append(
                    f"{name} went from {old} to {new}" if name.startswith("package ") else f"{name} has changed"
                )
            elif old != new:
                found.append(f"{name} is {'new' if new else 'no longer used'}")
        more = f", and {len(found) - _MOST_NAMED} more" if len(found) > _MOST_NAMED else ""
        return ", ".join(found[:_MOST_NAMED]) + more

    def to_json(self) -> dict[str, Any]:
        return {"parts": dict(self.parts), "modified": self.modified, "has_code": self.has_code}

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> "Fingerprint":
        parts = {str(name): str(value) for name, value in data["parts"].items()}
        return cls(parts, float(data["modified"]), bool(data["has_code"]))


@dataclass(frozen=True)
class Code:
    """What a built copy is made of."""

    sources: Mapping[Path, SourceFile]
    packages: Mapping[str, str]
    is_whole: bool
    named_files: Mapping[Path, Any]
    """The data files that the code or the arguments name, each with its `file_version`."""
    variables: Mapping[str, str]


def code_of(copy: Copy) -> Code:
    factory, (project, folder) = copy.factory, copy.factory.folders
    *wrappers, core = layers(copy.env)
    core = next((vars(core)[name] for name in ("tensor_env", "inner", "gym_env") if name in vars(core)), core)
    core = getattr(core, "unwrapped", core)
    kinds = [kind for layer in (core, *wrappers) for kind in type(layer).__mro__]
    files = [*code_files(factory.settings, factory.given), *map(defining_file, kinds)]
    files += map(users_file, copy.modules.values())
    given = factory.given
    names = {getattr(given, "__name__", ""), *getattr(getattr(given, "__code__", None), "co_names", ())}
    sources = with_imports(filter(None, files), project, frozenset(names | {kind.__name__ for kind in kinds}))
    # Every environment has Gymnasium's base class, and most have its wrappers. It counts only for its own environments.
    modules = [kind.__module__ for kind in kinds if not kind.__module__.startswith(("gymnasium.", "gym.", "shimmy."))]
    modules += [type(core).__module__, getattr(given, "__module__", None) or "", *copy.modules]
    packages = dict(filter(None, map(_package, {name.partition(".")[0] for name in modules})))
    is_whole = bool(defining_file(core) or _package(type(core).__module__.partition(".")[0]))
    is_ours = type(core).__module__.startswith("rlcore.")

    named = [(folder, value) for key, value in argument_strings(factory.settings) if not _OUTPUT_KEY.search(key)]
    for file, source in sources.items():
        texts = source.loaded | {text for text in source.strings if Path(text).suffix.lower() in _NATIVE_FORMATS}
        named += [(start, text) for text in texts for start in (folder, file.parent)]
    paths = {(start / text).resolve() for start, text in named if not text.endswith(".py")}
    versions = {path: file_version(path) for path in paths if _is_data(path)}
    variables = [name for name, is_secret in named_variables(factory.settings.arguments).items() if not is_secret]
    return Code(sources, packages, is_whole or is_ours, versions, {name: os.environ[name] for name in variables})


def fingerprint(code: Code, building: Accesses, playing: Accesses, project: Path) -> Fingerprint:
    """`building` and `playing` are the files that copies opened while they were built, and afterwards."""
    opened = Accesses()
    for accesses in (building, playing, *(on_import[file] for file in code.sources if file in on_import)):
        opened.add(accesses)
    written = opened.written | {path for path, version in code.named_files.items() if file_version(path) != version}
    beside_code = {project, *(file.parent for file in code.sources)}
    series = _with_siblings(playing.read - written, beside_code)
    data = {path for path in {*opened.read, *code.named_files, *series} - written if _is_data(path)}
    digests = {path: _content_digest(path, file_version(path)) for path in data}
    digests |= {file: source.digest for file, source in code.sources.items()}
    parts = {_name(path, project): digest[:16] for path, digest in digests.items()}
    modified = max((version[2] / 1e9 for path in digests if (version := file_version(path))), default=0.0)
    packages = {f"package {name}": version for name, version in code.packages.items()}
    for name, value in code.variables.items():
        parts[f"variable {name}"] = hashlib.sha256(os.fsencode(redact(value))).hexdigest()[:16]
    return Fingerprint(dict(sorted((parts | packages).items())), modified, code.is_whole)


def _with_siblings(files: Iterable[Path], beside_code: set[Path]) -> set[Path]:
    """A file that is read for an episode stands for its series, of which the probe sees only a few.

    That is all files of its type in its folder. Beside the code, it is those whose names differ only in digits.
    """

    def kind(file: Path) -> tuple[Path, str]:
        return file.parent, re.sub(r"\d+", "0", file.name) if file.parent in beside_code else file.suffix

    kinds, found = {kind(file) for file in files if _is_data(file)}, set[Path]()
    for folder in {folder for folder, _ in kinds}:
        with suppress(OSError):
            found |= {file for file in folder.iterdir() if kind(file) in kinds}
    return found


def _is_data(path: Path) -> bool:
    """A hidden file, such as `.env`, holds settings and secrets."""
    with suppress(OSError):
        return path.is_file() and not path.name.startswith(".") and not is_installed(path)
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
    file = getattr(sys.modules.get(top), "__file__", None) or next(
        iter(getattr(sys.modules.get(top), "__path__", ())), ""
    )
    if "-packages" not in file:
        return None
    with suppress(metadata.PackageNotFoundError):
        return metadata.metadata(top)["Name"], metadata.version(top)
    names = metadata.packages_distributions().get(top)  # This reads every installed package, so it comes last.
    return (names[0], metadata.version(names[0])) if names else None

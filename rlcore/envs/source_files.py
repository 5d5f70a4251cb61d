"""Parses the user's source files, without running them, to find their imports, their data files and their digest."""

import ast
import hashlib
import importlib.util
import inspect
import re
import sys
import sysconfig
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

_STANDARD_LIBRARY = Path(sysconfig.get_path("stdlib")).resolve()
_RLCORE_FOLDERS = tuple(Path(__file__).resolve().parents[2] / package for package in ("rlcore", "flows"))
_READER_PREFIXES = "read", "load", "scan_", "from_", "genfromtxt"
"""A function whose name starts with one of these is assumed to read the file that it is given."""
_MAX_PATH_BYTES = 255
_NUMPY_RANDOM = re.compile(r"\b(np|numpy)\.random\.(?!default_rng)[a-z]")


@dataclass(frozen=True)
class SourceFile:
    digest: str = ""
    """A hash of the code without its comments, docstrings, layout and `if __name__ == "__main__"` block."""
    imports: tuple[tuple[int, str], ...] = ()
    """The number of leading dots and the dotted name of each import. In `from a import b`, `a.b` may be no module."""
    strings: frozenset[str] = frozenset()
    """The string literals that could be paths."""
    loaded: frozenset[str] = frozenset()
    """The strings that are passed to a function such as `read_csv` or `load`."""
    uses_numpy_random: bool = False
    """Whether it calls a function of NumPy's global generator, such as `np.random.normal`."""


def is_installed(path: Path) -> bool:
    """Whether a file belongs to Python, to an installed package or to rlcore. An editable install is the user's."""
    in_packages = not {"site-packages", "dist-packages"}.isdisjoint(path.parts)
    return in_packages or any(path.is_relative_to(folder) for folder in (_STANDARD_LIBRARY, *_RLCORE_FOLDERS))


def user_file(module: Any) -> Path | None:
    """The source file of a loaded module, or None if it is not the user's own code."""
    name = vars(module).get("__file__") if inspect.ismodule(module) else None
    if not (isinstance(name, str) and name.endswith(".py")) or "-packages" in name:
        return None
    file = Path(name).resolve()
    return file if file.is_file() and not is_installed(file) else None


def defining_file(value: Any) -> Path | None:
    """The user's file that defines a class, a function, or the class of an instance."""
    while isinstance(value, partial):
        value = value.func
    owner = value if inspect.isclass(value) or inspect.isroutine(value) else type(value)
    if known := user_file(sys.modules.get(getattr(owner, "__module__", None) or "")):
        return known
    for member in vars(owner).values() if inspect.isclass(owner) else [owner]:  # For modules not in `sys.modules`.
        if inspect.isfunction(member) and (file := Path(member.__code__.co_filename).resolve()).is_file():
            return None if is_installed(file) else file
    return None


def names_in(maker: Any) -> frozenset[str]:
    """The name of an environment's class or function, and the global names that the function refers to."""
    return frozenset({getattr(maker, "__name__", ""), *getattr(getattr(maker, "__code__", None), "co_names", ())})


def module_files(name: str, folders: Sequence[Path], on_sys_path: bool = True) -> list[Path]:
    """The user's files that importing a dotted name would run, outermost package first.

    They are looked for in `folders`, and with `on_sys_path` also wherever Python would find the package.
    """
    parts = name.split(".")
    for folder in _search_folders(parts[0], folders, on_sys_path):
        stems = [folder.joinpath(*parts[:end]) for end in range(1, len(parts) + 1)]
        files = [file for stem in stems for file in (stem / "__init__.py", stem.with_suffix(".py")) if file.is_file()]
        if own := [file for file in map(Path.resolve, files) if not is_installed(file)]:
            return own
    return []


def _search_folders(top: str, folders: Sequence[Path], on_sys_path: bool) -> Iterator[Path]:
    if not top.isidentifier() or (on_sys_path and top in sys.stdlib_module_names):
        return
    yield from folders
    with suppress(ImportError, ValueError):
        if on_sys_path and (spec := importlib.util.find_spec(top)):
            places = spec.submodule_search_locations or ([spec.origin] if spec.origin else [])
            yield from (Path(place).parent for place in places)


def read_with_imports(
    files: Iterable[Path], project: Path, names: frozenset[str] = frozenset()
) -> dict[Path, SourceFile]:
    """Parse `files` and all of the user's files that they import, including imports inside functions.

    In the running script only the definitions that `names` depend on count, since the rest sets up the training.
    """
    found: dict[Path, SourceFile] = {}
    pending, script = list(files), user_file(sys.modules.get("__main__"))
    folders = [*dict.fromkeys(file.parent for file in pending), project]
    while pending:
        if (file := pending.pop()) in found:
            continue
        found[file] = read_source(file, names if file == script else None)
        for level, name in found[file].imports:
            if not level:
                pending += module_files(name, folders)
            elif level <= len(file.parents):
                pending += module_files(name, [file.parents[level - 1]], on_sys_path=False)
    return found


def read_source(file: Path, names: frozenset[str] | None = None) -> SourceFile:
    """Parse a file, or only the statements that `names` depend on. An unreadable file counts as empty."""
    try:
        return _parsed(file.read_bytes(), names)
    except (OSError, SyntaxError, ValueError, RecursionError):  # The import will report the error.
        return SourceFile()


@lru_cache(maxsize=1024)
def _parsed(content: bytes, names: frozenset[str] | None) -> SourceFile:
    tree = ast.parse(content)
    if names is None:
        tree.body = [each for each in tree.body if not (_is_main_block(each) and not each.orelse)]  # type: ignore[attr-defined]
    else:
        tree.body = _dependencies([part for each in tree.body for part in _unguarded(each)], names)
    imports, loaded = [], set()
    for node in ast.walk(tree):
        if isinstance(body := getattr(node, "body", None), list):
            body[:] = [each for each in body if not _is_docstring(each)]
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            imports += [(0, alias.name) for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            package = f"{node.module}." if node.module else ""
            imports += [(node.level, f"{package}{alias.name}".removesuffix(".*")) for alias in node.names]
        elif isinstance(node, ast.Call):
            function = getattr(node.func, "attr", getattr(node.func, "id", ""))
            if function.startswith(_READER_PREFIXES):
                loaded |= set(_strings(node))
            if function == "import_module":
                imports += [(0, name) for name in _strings(node)]
    code = ast.unparse(tree)
    digest, draws = hashlib.sha256(code.encode(errors="backslashreplace")).hexdigest(), _NUMPY_RANDOM.search(code)
    return SourceFile(digest, tuple(imports), frozenset(_strings(tree)), frozenset(loaded), bool(draws))


def _strings(tree: ast.AST) -> Iterator[str]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Constant) and is_pathlike(node.value):
            yield str(node.value)


def is_pathlike(value: Any) -> bool:
    """Whether a value is a string that could be a path."""
    return isinstance(value, str) and 0 < len(value.encode(errors="replace")) <= _MAX_PATH_BYTES and value.isprintable()


def _is_docstring(node: ast.AST) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant) and isinstance(node.value.value, str)


def _is_main_block(node: ast.AST) -> bool:
    return isinstance(node, ast.If) and ast.unparse(node.test) == "__name__ == '__main__'"


def _unguarded(node: Any) -> list[ast.stmt]:
    return node.body if _is_main_block(node) else [node]


def _dependencies(statements: list[ast.stmt], names: frozenset[str]) -> list[ast.stmt]:
    """The statements that define `names`, and recursively those that define the names they use."""
    wanted, kept = set(names), set[int]()
    while new := {i for i, each in enumerate(statements) if i not in kept and _defined_names(each) & wanted}:
        kept |= new
        wanted |= {node.id for i in new for node in ast.walk(statements[i]) if isinstance(node, ast.Name)}
    return [statements[index] for index in sorted(kept)]


def _defined_names(node: ast.stmt) -> set[str]:
    if isinstance(node, ast.ClassDef | ast.FunctionDef):
        return {node.name}
    if isinstance(node, ast.Import | ast.ImportFrom):
        return {(alias.asname or alias.name).partition(".")[0] for alias in node.names}
    targets = node.targets if isinstance(node, ast.Assign) else [getattr(node, "target", None)]
    is_assignment = isinstance(node, ast.Assign | ast.AnnAssign | ast.AugAssign)
    return {n.id for each in targets if is_assignment and each for n in ast.walk(each) if isinstance(n, ast.Name)}

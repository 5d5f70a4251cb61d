"""Reads the user's source files without running them: which other files of theirs they import, and what they say."""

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
_OURS = tuple(Path(__file__).resolve().parents[2] / package for package in ("rlcore", "flows"))
_READERS = "read", "load", "scan_", "from_", "genfromtxt"
"""How the names of functions begin that read the file which they are given."""
_LONGEST_PATH = 255
_NUMPY_RANDOM = re.compile(r"\b(np|numpy)\.random\.(?!default_rng)[a-z]")


@dataclass(frozen=True)
class SourceFile:
    digest: str = ""
    """Of the code alone. Comments, docstrings, layout and the block under `if __name__ == "__main__"` have no part."""
    imports: tuple[tuple[int, str], ...] = ()
    """The number of leading dots and the dotted name of all that may be an imported module."""
    strings: frozenset[str] = frozenset()
    """The literals that may be paths."""
    loaded: frozenset[str] = frozenset()
    """Those among them that are given to a function such as `read_csv` or `load`."""
    uses_numpy_random: bool = False
    """Whether it calls a function of NumPy's global generator, such as `np.random.normal`."""


def is_installed(path: Path) -> bool:
    """Whether a file belongs to Python, to an installed package or to rlcore. An editable install is the user's."""
    in_packages = not {"site-packages", "dist-packages"}.isdisjoint(path.parts)
    return in_packages or any(path.is_relative_to(folder) for folder in (_STANDARD_LIBRARY, *_OURS))


def users_file(module: Any) -> Path | None:
    """A loaded module's source file, if that is the user's own."""
    name = vars(module).get("__file__") if inspect.ismodule(module) else None
    if not (isinstance(name, str) and name.endswith(".py")) or "-packages" in name:
        return None
    file = Path(name).resolve()
    return file if file.is_file() and not is_installed(file) else None


def defining_file(value: Any) -> Path | None:
    """The user's file in which a class or a function is written, or an instance's class."""
    while isinstance(value, partial):
        value = value.func
    owner = value if inspect.isclass(value) or inspect.isroutine(value) else type(value)
    if known := users_file(sys.modules.get(getattr(owner, "__module__", None) or "")):
        return known
    for member in vars(owner).values() if inspect.isclass(owner) else [owner]:  # Its module is not in `sys.modules`.
        if inspect.isfunction(member) and (file := Path(member.__code__.co_filename).resolve()).is_file():
            return None if is_installed(file) else file
    return None


def module_files(name: str, folders: Sequence[Path], anywhere: bool = True) -> list[Path]:
    """The user's files that importing a dotted name would run, outermost first.

    They are looked for in `folders`, and with `anywhere` also where Python finds the package.
    """
    parts = name.split(".")
    for folder in _searched(parts[0], folders, anywhere):
        stems = [folder.joinpath(*parts[:end]) for end in range(1, len(parts) + 1)]
        files = [file for stem in stems for file in (stem / "__init__.py", stem.with_suffix(".py")) if file.is_file()]
        if own := [file for file in map(Path.resolve, files) if not is_installed(file)]:
            return own
    return []


def _searched(top: str, folders: Sequence[Path], anywhere: bool) -> Iterator[Path]:
    if not top.isidentifier() or (anywhere and top in sys.stdlib_module_names):
        return
    yield from folders
    with suppress(ImportError, ValueError):
        if anywhere and (spec := importlib.util.find_spec(top)):
            places = spec.submodule_search_locations or ([spec.origin] if spec.origin else [])
            yield from (Path(place).parent for place in places)


def with_imports(files: Iterable[Path], project: Path, names: frozenset[str] = frozenset()) -> dict[Path, SourceFile]:
    """These files, and all of the user's that they import, also inside functions.

    Of the script that is running, only what `names` depend on counts. The rest of it sets up the training.
    """
    found: dict[Path, SourceFile] = {}
    waiting, script = list(files), users_file(sys.modules.get("__main__"))
    folders = [*dict.fromkeys(file.parent for file in waiting), project]
    while waiting:
        if (file := waiting.pop()) in found:
            continue
        found[file] = read_source(file, names if file == script else None)
        for level, name in found[file].imports:
            if not level:
                waiting += module_files(name, folders)
            elif level <= len(file.parents):
                waiting += module_files(name, [file.parents[level - 1]], anywhere=False)
    return found


def read_source(file: Path, names: frozenset[str] | None = None) -> SourceFile:
    """With `names`, of the statements that those depend on. A file that cannot be read has no content."""
    try:
        return _parsed(file.read_bytes(), names)
    except (OSError, SyntaxError, ValueError, RecursionError):  # Importing it will say what is wrong.
        return SourceFile()


@lru_cache(maxsize=1024)
def _parsed(content: bytes, names: frozenset[str] | None) -> SourceFile:
    tree = ast.parse(content)
    if names is None:
        tree.body = [each for each in tree.body if not (_is_main_block(each) and not each.orelse)]  # type: ignore[attr-defined]
    else:
        tree.body = _needed([part for each in tree.body for part in _unguarded(each)], names)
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
            if function.startswith(_READERS):
                loaded |= set(_strings(node))
            if function == "import_module":
                imports += [(0, name) for name in _strings(node)]
    code = ast.unparse(tree)
    digest, draws = hashlib.sha256(code.encode(errors="backslashreplace")).hexdigest(), _NUMPY_RANDOM.search(code)
    return SourceFile(digest, tuple(imports), frozenset(_strings(tree)), frozenset(loaded), bool(draws))


def _strings(tree: ast.AST) -> Iterator[str]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Constant) and may_be_path(node.value):
            yield str(node.value)


def may_be_path(value: Any) -> bool:
    return isinstance(value, str) and 0 < len(value.encode(errors="replace")) <= _LONGEST_PATH and value.isprintable()


def _is_docstring(node: ast.AST) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant) and isinstance(node.value.value, str)


def _is_main_block(node: ast.AST) -> bool:
    return isinstance(node, ast.If) and ast.unparse(node.test) == "__name__ == '__main__'"


def _unguarded(node: Any) -> list[ast.stmt]:
    return node.body if _is_main_block(node) else [node]


def _needed(statements: list[ast.stmt], names: frozenset[str]) -> list[ast.stmt]:
    """The statements that define `names`, and those that define what these use."""
    wanted, kept = set(names), set[int]()
    while new := {i for i, each in enumerate(statements) if i not in kept and _defined(each) & wanted}:
        kept |= new
        wanted |= {node.id for i in new for node in ast.walk(statements[i]) if isinstance(node, ast.Name)}
    return [statements[index] for index in sorted(kept)]


def _defined(node: ast.stmt) -> set[str]:
    if isinstance(node, ast.ClassDef | ast.FunctionDef):
        return {node.name}
    if isinstance(node, ast.Import | ast.ImportFrom):
        return {(alias.asname or alias.name).partition(".")[0] for alias in node.names}
    targets = node.targets if isinstance(node, ast.Assign) else [getattr(node, "target", None)]
    is_assignment = isinstance(node, ast.Assign | ast.AnnAssign | ast.AugAssign)
    return {n.id for each in targets if is_assignment and each for n in ast.walk(each) if isinstance(n, ast.Name)}

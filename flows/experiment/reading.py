"""Reads users' YAML and JSON files into plain data, and writes YAML that reads back the same.

ruamel.yaml parses the text as YAML 1.2. Its nodes become values here, because an experiment file has rules of its own:
`yes` and `None` are accepted, `name: 1.10` stays text, and `0,99` is refused as ambiguous.
"""

import io
import re
import warnings
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from itertools import count, pairwise, takewhile
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, MappingNode, SafeRepresenter, ScalarNode, SequenceNode, YAMLError
from ruamel.yaml.composer import MaxDepthExceededError
from ruamel.yaml.error import MarkedYAMLError
from ruamel.yaml.nodes import Node
from ruamel.yaml.scanner import Scanner

from rlcore.errors import InputError, RlcoreWarning

MAX_SIZE = 256 * 1024
"""The limit on a file's bytes, and on the characters of its content once aliases are expanded."""
MAX_DEPTH = 32
_TOO_DEEP = f"values are nested deeper than the limit of {MAX_DEPTH} levels"

_TAGS = {f"!!{name}" for name in ("str", "int", "float", "bool", "null", "seq", "map", "merge", "value", "timestamp")}
_WORDS = {
    spelling: value
    for value, words in {True: "true yes on", False: "false no off", None: "null"}.items()
    for word in words.split()
    for spelling in (word, word.title(), word.upper())
} | {"": None, "~": None, "None": None}
_DIGITS = r"[0-9]+(_[0-9]+)*"
_INTEGER = re.compile(rf"[+-]?(?=.{{1,100}}$){_DIGITS}")
_FLOAT = re.compile(rf"[+-]?({_DIGITS}(\.({_DIGITS})?)?|\.{_DIGITS})([eE][+-]?[0-9]+)?")
_AMBIGUOUS = re.compile(r"[+-]?(\d+(,\d+)+(\.\d+)?([eE][+-]?\d+)?|[1-9]\d{0,2}(\.\d{3}){2,}|[1-9]\d\d?\.000)")


def read_file(path: Path, text_keys: Collection[str] = ()) -> Any:
    """The data in a YAML or JSON file. Values of the dotted `text_keys` stay text, even `no` or `1.10`."""
    from bs4 import UnicodeDammit

    try:
        if path.is_dir():
            raise InputError("this is a folder; name a YAML or JSON file")
        with path.open("rb") as file:
            content = file.read(MAX_SIZE + 1)
        if len(content) > MAX_SIZE:
            raise InputError(f"the file is larger than the limit of {MAX_SIZE // 1024} KiB")
        decoded = UnicodeDammit(content, user_encodings=["utf-8", "windows-1252"])
        text = (decoded.unicode_markup or "").replace("\xa0", " ")  # Text pasted from the web has no-break spaces.
        data = read_text(text, text_keys)
    except OSError as error:
        raise InputError(f"{path}: {(error.strerror or 'cannot be read').lower()}") from None
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    if not str(decoded.original_encoding).startswith("utf-"):
        words = ", ".join([word for word in text.split() if not word.isascii()][:5])
        notice = f"{path} is not UTF-8 and was read as {decoded.original_encoding}, which gives: {words}."
        warnings.warn(f"{notice} If that is wrong, save the file as UTF-8.", RlcoreWarning, stacklevel=2)
    return data


def read_text(text: str, text_keys: Collection[str] = (), key: str = "") -> Any:
    """The data in YAML or JSON `text`, which is the value of the dotted `key` or else a whole file."""
    yaml = YAML(typ="safe", pure=True)
    yaml.Scanner, yaml.max_depth, yaml.composer.warn_double_anchors = _Scanner, MAX_DEPTH + 1, False
    try:
        node = yaml.compose(text)
        return None if node is None else _Reader(text_keys, numbered=not key).read(node, key, 0)
    except InputError:
        raise
    except MarkedYAMLError as error:
        raise InputError(_syntax_problem(error, text, key)) from None
    except YAMLError:
        raise InputError("this is not YAML or JSON text: it holds control characters; save it as UTF-8") from None
    except (ValueError, OverflowError, AssertionError) as error:  # From an invalid `\u` escape or `%YAML` version.
        raise InputError(f"not valid YAML: {error}") from None


def write_text(data: Any, flow: bool = False) -> str:
    """YAML for `data`, on one line if `flow`."""
    yaml, stream = YAML(typ="safe", pure=True), io.StringIO()
    yaml.Representer, yaml.default_flow_style, yaml.width = _Representer, flow or None, 2**20
    yaml.sort_base_mapping_type_on_output = False  # type: ignore[assignment]
    yaml.dump(data, stream)
    return stream.getvalue().removesuffix("...\n").strip() if flow else stream.getvalue()


class _Scanner(Scanner):
    """Accepts tabs wherever they do not indent, which YAML allows and ruamel.yaml does not."""

    def _blanks(self) -> str:
        return "".join(takewhile(" \t".__contains__, map(self.reader.peek, count())))

    def scan_to_next_token(self) -> None:
        super().scan_to_next_token()
        while (size := len(self._blanks())) and (not self.allow_simple_key or self.reader.peek(size) in "#\r\n\0"):
            self.reader.forward(size)
            super().scan_to_next_token()

    def scan_plain_spaces(self, indent: Any, start_mark: Any) -> Any:
        self.reader.forward(len(blanks := self._blanks()))
        return super().scan_plain_spaces(indent, start_mark) or ([blanks] if blanks else [])


def _syntax_problem(error: MarkedYAMLError, text: str, key: str) -> str:
    number = error.problem_mark.line if error.problem_mark else 0
    line = "".join(text.splitlines()[number : number + 1])
    if re.match(r" *\t", line):
        problem = "a tab is used for indentation; indent with spaces"
    elif "${" in line:
        problem = 'inside braces or brackets, ${env:NAME} needs quotes: "${env:NAME}"'
    elif isinstance(error, MaxDepthExceededError):
        problem = _TOO_DEEP
    elif error.context and "single document" in error.context:
        problem = "a second document starts here; a file holds one experiment"
    else:
        problem = f"not valid YAML: {error.problem}"
        if error.context and error.context_mark and error.context_mark.line != number:
            problem += f" {error.context} from line {error.context_mark.line + 1}"
    shown = f" ({line.strip()[:60]})" if line.strip() else ""
    return f"{key}: {problem}; put text in quotes" if key else f"line {number + 1}{shown}: {problem}"


def _is_plain(node: Node) -> bool:
    """Whether it is a scalar without quotes or a tag."""
    return isinstance(node, ScalarNode) and not node.style and not node.ctag.handle


def _plain_value(word: str) -> Any:
    """What an unquoted word means. ruamel.yaml itself would take `2024_` and `0b1` for numbers, and `.5e3` for text."""
    if word in _WORDS:
        return _WORDS[word]
    if _INTEGER.fullmatch(word):
        return int(word)
    if re.fullmatch(r"0x[0-9a-fA-F]{1,100}|0o[0-7]{1,100}", word):
        return int(word, 0)
    if re.fullmatch(r"[+-]?\.(inf|nan)", word, re.IGNORECASE):
        return float(word.replace(".", ""))
    return float(word) if _FLOAT.fullmatch(word) else word


def _text_of(node: ScalarNode) -> str:
    """JSON escapes an emoji as a surrogate pair, which is joined here."""
    return node.value.encode("utf-16", "surrogatepass").decode("utf-16")


def _ambiguity(word: str) -> str:
    decimal, whole = word.replace(",", "."), re.sub("[,.]", "_", word)
    readings = [whole] if re.fullmatch(r"[+-]?[1-9]\d{0,2}([,.]\d{3})+", word) else []
    readings += [str(float(decimal))] if _FLOAT.fullmatch(decimal) else []
    if "," in word and not word.lstrip("+-").startswith("0") and "_" not in "".join(readings):
        readings += [f"the list [{word.replace(',', ', ')}]"]
    fix = " or ".join(readings) or "it without commas"
    return f"{word} is ambiguous; write {fix} (or quote it, if it is text)"


@dataclass
class _Reader:
    """Turns nodes into data, within the limits on size and depth."""

    text_keys: Collection[str]
    numbered: bool
    size: int = 0

    def error(self, node: Node, key: str, problem: str) -> InputError:
        line = f"line {node.start_mark.line + 1}" if self.numbered else ""
        return InputError(": ".join(part for part in (line, key, problem) if part))

    def read(self, node: Any, key: str, depth: int) -> Any:
        self.size += 1 + (len(node.value) if isinstance(node, ScalarNode) else 0)
        if self.size > MAX_SIZE:
            raise InputError(f"its aliases expand to more than the limit of {MAX_SIZE // 1024} KiB")
        if depth > MAX_DEPTH:
            raise InputError(_TOO_DEEP)
        if (tag := node.tag.replace("tag:yaml.org,2002:", "!!")) not in _TAGS:
            raise self.error(node, key, f"the tag {tag} is not supported; write a plain value")
        if isinstance(node, MappingNode):
            return self.mapping(node, key, depth)
        if isinstance(node, SequenceNode):
            return [self.read(item, f"{key}[{i}]", depth + 1) for i, item in enumerate(node.value)]
        value = _plain_value(node.value)
        if (tag == "!!str" and not _is_plain(node)) or (key in self.text_keys and value is not None):
            return _text_of(node)
        if _AMBIGUOUS.fullmatch(node.value):
            raise self.error(node, key, _ambiguity(node.value))
        return float(value) if tag == "!!float" and isinstance(value, int) else value

    def mapping(self, node: MappingNode, key: str, depth: int) -> dict[Any, Any]:
        prefix = f"{key}." if key else ""
        for (name, value), (after, _) in pairwise(node.value):
            # In braces, YAML reads `a: 0,99` as the two keys `a` and `99`.
            word = f"{value.value},{after.value}" if _is_plain(value) and _is_plain(after) else ""
            if _AMBIGUOUS.fullmatch(word) and after.start_mark.index == value.end_mark.index + 1:
                raise self.error(value, f"{prefix}{name.value}", _ambiguity(word))

        inherited: dict[Any, Any] = {}
        own: dict[Any, Any] = {}
        lines: dict[Any, int] = {}
        for name, value in node.value:
            if not isinstance(name, ScalarNode):
                raise self.error(name, key, "a key must be a name, not a list or a mapping")
            self.size += len(name.value)
            # A numeric key stays a number, so that the settings refuse it and it is never silently turned into text.
            field = int(name.value) if _is_plain(name) and _INTEGER.fullmatch(name.value) else _text_of(name)
            if field in lines:
                problem = f"duplicate key, first given on line {lines[field]}; keep one"
                raise self.error(name, f"{prefix}{field}", problem)
            lines[field] = name.start_mark.line + 1
            if _is_plain(name) and field == "<<":
                for base in value.value if isinstance(value, SequenceNode) else [value]:
                    if not isinstance(base, MappingNode):
                        raise self.error(name, key, "<< takes a mapping or a list of mappings")
                    inherited = self.read(base, key, depth + 1) | inherited
            else:
                own[field] = self.read(value, f"{prefix}{field}", depth + 1)
        return inherited | own


class _Representer(SafeRepresenter):
    """Writes mappings as blocks, and quotes text that `read_text` would take for something else."""

    def ignore_aliases(self, data: Any) -> bool:
        return True

    def text(self, value: str) -> ScalarNode:
        is_other = _plain_value(value) != value or _AMBIGUOUS.fullmatch(value) or value.startswith(("?", ":"))
        return self.represent_scalar(
            "tag:yaml.org,2002:str", value, '"' if is_other or not value.isprintable() else None
        )

    def number(self, value: float) -> ScalarNode:
        """`1.0e-05`, because users' own YAML 1.1 tools would read `1e-05` as text."""
        node = self.represent_float(value)
        node.value = re.sub(r"^(-?\d)e", r"\1.0e", node.value)
        return node

    def mapping(self, value: Mapping[str, Any]) -> MappingNode:
        return self.represent_mapping("tag:yaml.org,2002:map", value, bool(self.default_flow_style))


_Representer.add_representer(str, _Representer.text)
_Representer.add_representer(float, _Representer.number)
_Representer.add_representer(dict, _Representer.mapping)

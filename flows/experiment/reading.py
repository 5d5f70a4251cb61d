"""Reads YAML and JSON that people type into plain data, and writes YAML that reads back the same.

libyaml parses the structure. Values are read here, because YAML 1.1 takes `3e-4` for text, `010` for 8 and
`1:30` for 90, and lets a repeated key win in silence.
"""

import json
import locale
import re
import warnings
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

import yaml
from yaml.composer import Composer
from yaml.cyaml import CParser  # type: ignore[attr-defined]
from yaml.resolver import BaseResolver

from rlcore.errors import InputError, RlcoreWarning

MAX_SIZE = 256 * 1024
"""Bytes of a file, and characters of its content once aliases are expanded."""
MAX_DEPTH = 32
_TOO_DEEP = f"values are nested deeper than the limit of {MAX_DEPTH} levels"

_WIDE = ["utf_16", "utf_32", "utf_16_le", "utf_16_be"]
_CODE_PAGES = ["cp1250", "cp1251", "cp1253", "cp1254", "cp1257", "cp932", "gb18030", "cp949"]
_PLAIN = "plain"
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
    try:
        if path.is_dir():
            raise InputError("this is a folder; name a YAML or JSON file")
        with path.open("rb") as file:
            content = file.read(MAX_SIZE + 1)
        if len(content) > MAX_SIZE:
            raise InputError(f"the file is larger than the limit of {MAX_SIZE // 1024} KiB")
        # Text pasted from a web page has no-break spaces, which look the same and mean something else.
        return read_text(_decode(content, path).replace("\xa0", " "), text_keys)
    except OSError as error:
        raise InputError(f"{path}: {(error.strerror or 'cannot be read').lower()}") from None
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def read_text(text: str, text_keys: Collection[str] = (), key: str = "") -> Any:
    """The data in YAML or JSON `text`, which is the value of the dotted `key` or else a whole file."""
    # JSON writes rare characters as surrogate pairs, which YAML does not know.
    if text.lstrip().startswith("{"):
        text = re.sub(r"(?i)\\ud[89ab]\w\w\\ud[c-f][0-9a-f]{2}", lambda m: json.loads(f'"{m[0]}"'), text)
    try:
        node = _Composer(text).get_single_node()
    except yaml.MarkedYAMLError as error:
        raise InputError(_syntax_problem(error, text, key)) from None
    except (yaml.YAMLError, UnicodeError):
        raise InputError("this is not YAML or JSON text: it holds control characters") from None
    except RecursionError:
        raise InputError(_TOO_DEEP) from None
    return None if node is None else _Reader(text_keys, numbered=not key).read(node, key, 0)


def write_text(data: Any, flow: bool = False) -> str:
    """YAML for `data`, on one line if `flow`."""
    style = True if flow else None
    text = yaml.dump(data, Dumper=_Dumper, sort_keys=False, allow_unicode=True, default_flow_style=style, width=2**20)
    return text.removesuffix("...\n").strip() if flow else text


def _decode(content: bytes, path: Path) -> str:
    if b"\0" not in content:
        try:
            return content.decode("utf-8-sig")
        except UnicodeDecodeError:
            pass
    from charset_normalizer import from_bytes

    wide = b"\0" in content
    likely = [locale.getencoding(), "cp1252"]
    matches = from_bytes(content, cp_isolation=_WIDE if wide else likely + _CODE_PAGES, threshold=0.6)
    if not matches:
        raise InputError("this is not a text file in a known encoding; save it as UTF-8")
    if wide:
        return str(matches[0])
    # A few accented letters cannot tell code pages apart, so this machine's and the Western one come first.
    plausible = {name for match in matches for name in match.could_be_from_charset}
    encoding = next(filter(plausible.__contains__, likely), matches[0].encoding)
    text = content.decode(encoding)
    words = ", ".join([word for word in text.split() if not word.isascii()][:5])
    warnings.warn(
        f"{path} is not UTF-8 and was read as {encoding}, which gives: {words}. "
        "If that is wrong, save the file as UTF-8.",
        RlcoreWarning,
        stacklevel=2,
    )
    return text


class _Composer(Composer, CParser, BaseResolver):
    """Builds nodes in Python, as libyaml's own composer overflows the C stack on deep nesting."""

    def __init__(self, text: str) -> None:
        CParser.__init__(self, text)
        Composer.__init__(self)
        BaseResolver.__init__(self)

    def resolve(self, kind: Any, value: Any, implicit: Any) -> str:
        return _PLAIN if kind is yaml.ScalarNode and implicit[0] else super().resolve(kind, value, implicit)


def _syntax_problem(error: yaml.MarkedYAMLError, text: str, key: str) -> str:
    number = error.problem_mark.line if error.problem_mark else 0
    line = "".join(text.splitlines()[number : number + 1])
    if re.match(r" *\t", line):
        problem = "a tab is used for indentation; indent with spaces"
    elif "${" in line:
        problem = 'inside braces or brackets, ${env:NAME} needs quotes: "${env:NAME}"'
    elif "nesting depth" in str(error.problem):
        problem = _TOO_DEEP
    elif error.context and "single document" in error.context:
        problem = "a second document starts here; a file holds one experiment"
    else:
        problem = f"not valid YAML: {error.problem}"
        if error.context and error.context_mark and error.context_mark.line != number:
            problem += f" {error.context} from line {error.context_mark.line + 1}"
    shown = f" ({line.strip()[:60]})" if line.strip() else ""
    return f"{key}: {problem}; put text in quotes" if key else f"line {number + 1}{shown}: {problem}"


def _value_of(word: str) -> Any:
    """What an unquoted value means."""
    if word in _WORDS:
        return _WORDS[word]
    if _INTEGER.fullmatch(word):
        return int(word)
    if re.fullmatch(r"0x[0-9a-fA-F]{1,100}|0o[0-7]{1,100}", word):
        return int(word, 0)
    if re.fullmatch(r"[+-]?\.(inf|nan)", word, re.IGNORECASE):
        return float(word.replace(".", ""))
    return float(word) if _FLOAT.fullmatch(word) else word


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

    def error(self, node: yaml.Node, key: str, problem: str) -> InputError:
        line = f"line {node.start_mark.line + 1}" if self.numbered else ""
        return InputError(": ".join(part for part in (line, key, problem) if part))

    def read(self, node: yaml.Node, key: str, depth: int) -> Any:
        self.size += 1 + (len(node.value) if isinstance(node, yaml.ScalarNode) else 0)
        if self.size > MAX_SIZE:
            raise InputError(f"its aliases expand to more than the limit of {MAX_SIZE // 1024} KiB")
        if depth > MAX_DEPTH:
            raise InputError(_TOO_DEEP)
        tag = node.tag.replace("tag:yaml.org,2002:", "!!")
        if tag not in (_PLAIN, "!!str", "!!int", "!!float", "!!bool", "!!null", "!!seq", "!!map"):
            raise self.error(node, key, f"the tag {tag} is not supported; write a plain value")
        if isinstance(node, yaml.MappingNode):
            return self.mapping(node, key, depth)
        if isinstance(node, yaml.SequenceNode):
            return [self.read(item, f"{key}[{i}]", depth + 1) for i, item in enumerate(node.value)]
        if tag == "!!str" or (key in self.text_keys and _value_of(node.value) is not None):
            return node.value
        if _AMBIGUOUS.fullmatch(node.value):
            raise self.error(node, key, _ambiguity(node.value))
        value = _value_of(node.value)
        return float(value) if tag == "!!float" and isinstance(value, int) else value

    def mapping(self, node: yaml.MappingNode, key: str, depth: int) -> dict[Any, Any]:
        prefix = f"{key}." if key else ""
        for (name, value), (after, _) in pairwise(node.value):
            # In braces, `a: 0,99` is the two keys `a` and `99`.
            word = f"{value.value},{after.value}" if value.tag == after.tag == _PLAIN else ""
            if _AMBIGUOUS.fullmatch(word) and after.start_mark.index == value.end_mark.index + 1:
                raise self.error(value, f"{prefix}{name.value}", _ambiguity(word))

        inherited: dict[Any, Any] = {}
        own: dict[Any, Any] = {}
        lines: dict[Any, int] = {}
        for name, value in node.value:
            if not isinstance(name, yaml.ScalarNode):
                raise self.error(name, key, "a key must be a name, not a list or a mapping")
            self.size += len(name.value)
            # A numeric key stays a number for the settings to refuse: as text it would be another key.
            field = int(name.value) if name.tag == _PLAIN and _INTEGER.fullmatch(name.value) else name.value
            if field in lines:
                problem = f"duplicate key, first given on line {lines[field]}; keep one"
                raise self.error(name, f"{prefix}{field}", problem)
            lines[field] = name.start_mark.line + 1
            if name.tag == _PLAIN and field == "<<":
                for base in value.value if isinstance(value, yaml.SequenceNode) else [value]:
                    if not isinstance(base, yaml.MappingNode):
                        raise self.error(name, key, "<< takes a mapping or a list of mappings")
                    inherited = self.read(base, key, depth + 1) | inherited
            else:
                own[field] = self.read(value, f"{prefix}{field}", depth + 1)
        return inherited | own


class _Dumper(yaml.SafeDumper):
    """Writes mappings as blocks, and quotes text that `read_text` would take for something else."""

    def ignore_aliases(self, data: Any) -> bool:
        return True

    def text(self, value: str) -> yaml.ScalarNode:
        plain = _value_of(value) == value and value.isprintable() and not _AMBIGUOUS.fullmatch(value)
        return self.represent_scalar("tag:yaml.org,2002:str", value, None if plain else '"')

    def mapping(self, value: Mapping[str, Any]) -> yaml.MappingNode:
        return self.represent_mapping("tag:yaml.org,2002:map", value, bool(self.default_flow_style))


_Dumper.add_representer(str, _Dumper.text)
_Dumper.add_representer(dict, _Dumper.mapping)

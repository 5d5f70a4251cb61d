"""Reads a Tensorforce config while tracking which keys were read, so that none is dropped silently."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from rlcore.config.base import lower
from rlcore.errors import InputError

MAX_FILE_BYTES = 2**20
_NAMES = "type", "activation", "nonlinearity", "cell", "reduction", "padding", "decay", "unit", "aggregation"
"""Keys whose values are names, which are read case-insensitively."""


@dataclass
class Report:
    """The notices of one conversion, by dotted key in the Tensorforce config, and all sections that it has read."""

    notices: dict[str, str] = field(default_factory=dict)
    sections: list["Keys"] = field(default_factory=list)

    def unknown(self) -> list[str]:
        """The keys that nothing has read."""
        return [keys.dotted(name) for keys in self.sections for name, value in keys.unread.items() if value is not None]


class Keys:
    """One mapping in a Tensorforce config. Reading a key removes it from `unread`, and the report lists the rest."""

    def __init__(self, given: Any, path: str = "", report: Report | None = None, short: str = "type") -> None:
        """A `given` that is not a mapping stands for `{short: given}`."""
        self.unread = dict(given) if isinstance(given, Mapping) else {short: given}
        self.path, self.report = path, report or Report()
        self._spellings: dict[str, str] = {}
        self.report.sections.append(self)

    def dotted(self, name: str) -> str:
        """The full dotted key of `name`, spelled as in the config."""
        name = self._spellings.get(name, name)
        return f"{self.path}.{name}" if self.path else name

    def take(self, *names: str, default: Any = None) -> Any:
        """Read and remove a key. `names` are its spellings in different versions, and the first one present wins."""
        found = [(name, value) for name in names if (value := self.unread.pop(name, None)) is not None]
        if not found:
            return default
        spelling, value = found[0]
        for name, _ in found[1:]:
            self.note(name, f"is left out, as {spelling} says the same thing")
        self._spellings[names[0]] = spelling
        return lower(value) if names[0] in _NAMES and not is_json_path(value) else value

    def require(self, *names: str) -> Any:
        if (value := self.take(*names)) is None:
            raise InputError(f"{self.dotted(names[0])} is required.")
        return value

    def number(self, *names: str, default: float | None = None) -> Any:
        value = self.require(*names) if default is None else self.take(*names, default=default)
        if isinstance(value, bool) or not isinstance(value, int | float) or not abs(value) < 2**63:
            raise InputError(f"{self.dotted(names[0])} must be a number, not {value!r:.80}.")
        return value

    def note(self, name: str, notice: str) -> None:
        """Tell the user how the key `name`, or with "" this whole mapping, behaves differently in rlcore."""
        key, notices = self.dotted(name) if name else self.path, self.report.notices
        notices[key] = f"{notices[key]}; {notice}" if key in notices else notice

    def ignore(self, name: str, notice: str, *harmless: Any) -> None:
        """Drop a key that rlcore has no equivalent for, with a notice unless it is empty, 0, or one of `harmless`."""
        if (value := self.take(name)) and value not in harmless:
            self.note(name, notice)

    def ignore_rest(self, notice: str) -> None:
        for name in list(self.unread):
            self.ignore(name, notice)

    def nested(self, name: str, given: Any, short: str = "type") -> "Keys":
        """The keys of `given`, the value of `name`."""
        return Keys(given, self.dotted(name), self.report, short)


def read_json(path: str | Path) -> Any:
    try:
        with Path(path).expanduser().open("rb") as file:
            content = file.read(MAX_FILE_BYTES + 1)
        if len(content) > MAX_FILE_BYTES:
            raise ValueError("it is larger than 1 MiB")
        return json.loads(content)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is no JSON file that can be used: {error}.") from None


def is_json_path(value: Any) -> bool:
    return isinstance(value, Path) or (isinstance(value, str) and value.lower().endswith(".json"))

"""Reads a Tensorforce config so that no key can be dropped silently."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from rlcore.errors import InputError

MAX_FILE_BYTES = 2**20
_NAMES = "type", "activation", "nonlinearity", "cell", "reduction", "padding", "decay", "unit", "aggregation"
"""The values of these keys are names, in any case."""


@dataclass
class Ledger:
    """What a conversion has to say. Keys are dotted paths in the Tensorforce config."""

    notices: dict[str, str] = field(default_factory=dict)
    sections: list["Keys"] = field(default_factory=list)

    def unread(self) -> list[str]:
        return [keys.at(name) for keys in self.sections for name, value in keys.left.items() if value is not None]


class Keys:
    """One mapping of the config. What is not taken from it shows in the ledger."""

    def __init__(self, given: Any, path: str, ledger: Ledger) -> None:
        if not isinstance(given, Mapping):
            raise InputError(f"{path or 'The agent'} must be a mapping, not {given!r:.80}.")
        self.left, self.path, self.ledger = dict(given), path, ledger
        self._spelled: dict[str, str] = {}
        ledger.sections.append(self)

    def at(self, name: str) -> str:
        name = self._spelled.get(name, name)
        return f"{self.path}.{name}" if self.path else name

    def take(self, *names: str, default: Any = None) -> Any:
        """The value under the first of a key's `names`, which are its spellings in different versions."""
        found = [(name, value) for name in names if (value := self.left.pop(name, None)) is not None]
        for name, _ in found[1:]:
            self.say(name, f"is left out, as {found[0][0]} says the same thing")
        if found:
            self._spelled[names[0]] = found[0][0]
            if names[0] in _NAMES and isinstance(found[0][1], str) and not is_json_path(found[0][1]):
                return found[0][1].strip().lower()
        return found[0][1] if found else default

    def need(self, *names: str) -> Any:
        if (value := self.take(*names)) is None:
            raise InputError(f"{self.at(names[0])} is required.")
        return value

    def number(self, *names: str, default: float | None = None) -> Any:
        value = self.need(*names) if default is None else self.take(*names, default=default)
        if isinstance(value, bool) or not isinstance(value, int | float) or not abs(value) < 2**63:
            raise InputError(f"{self.at(names[0])} must be a number, not {value!r:.80}.")
        return value

    def say(self, name: str, notice: str) -> None:
        key, notices = self.at(name) if name else self.path, self.ledger.notices
        notices[key] = f"{notices[key]}; {notice}" if key in notices else notice

    def lacks(self, name: str, notice: str, *harmless: Any) -> None:
        """A key without an equal here. It needs no notice while it is empty, 0, or one of `harmless`."""
        if (value := self.take(name)) and value not in harmless:
            self.say(name, notice)

    def skip_rest(self, notice: str) -> None:
        for name in list(self.left):
            self.lacks(name, notice)

    def inner(self, name: str, given: Any, short: str = "type") -> "Keys":
        """The mapping that was under `name`. Anything else is read as the value of `short`."""
        return Keys(given if isinstance(given, Mapping) else {short: given}, self.at(name), self.ledger)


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

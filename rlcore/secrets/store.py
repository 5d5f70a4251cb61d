"""Keeps the secrets among an environment's arguments in the home, so that stored settings hold only references.

`${secret:NAME.ID}` stands for the file `secrets/NAME.ID` of the home or, where there is none, for the variable
`RLCORE_SECRET_NAME`. `${env:NAME}` stands for a variable that the user has named.
"""

import hmac
import itertools
import json
import logging
import os
import re
import secrets
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

from rlcore.errors import InputError
from rlcore.home import home, private_folder, random_key, write_private
from rlcore.secrets.redaction import HIDDEN, REFERENCE, is_secret, remember, replace_secrets

_JSON = ".json"
"""Ends the reference to a number."""

logger = logging.getLogger("rlcore")


def with_references(value: Any, name: str = "", is_all_secret: bool = False) -> Any:
    """JSON data with a reference in place of each secret. `name` begins the names of the references."""
    if isinstance(value, Mapping | list | tuple):
        parts = {
            key: with_references(part, f"{name}_{key}", is_all_secret or is_secret(str(key), part))
            for key, part in (value.items() if isinstance(value, Mapping) else enumerate(value))
        }
        return parts if isinstance(value, Mapping) else list(parts.values())
    if isinstance(value, str) and not is_all_secret:
        names = (f"{name}_{number}" if number > 1 else name for number in itertools.count(1))
        return replace_secrets(value, lambda secret: with_references(secret, next(names), True))
    if not is_all_secret or value in (None, "") or isinstance(value, bool) or REFERENCE.search(str(value)):
        return value
    return _keep(re.sub(r"[^a-z0-9]+", "_", name.lower()).strip("_")[-100:] or "value", value)


def _keep(name: str, value: Any) -> str:
    """The same secret gets the same reference. Its id is keyed, so that nobody can test guesses against it."""
    text, suffix = (value, "") if isinstance(value, str) else (json.dumps(value), _JSON)
    try:
        folder = private_folder("secrets")
        key = random_key(folder / "key", secrets.token_hex(32))
        file = folder / f"{name}.{hmac.new(key.encode(), text.encode(), 'sha256').hexdigest()[:16]}{suffix}"
        if not file.exists():
            write_private(file, f"{text}\n")
    except OSError as error:
        os.environ[_variable(name)] = text
        logger.warning(f"The secret {name} is not kept, as {error}. Later processes need it in {_variable(name)}.")
        return f"${{secret:{name}.unsaved{suffix}}}"
    return f"${{secret:{file.name}}}"


def _variable(reference: str) -> str:
    return f"RLCORE_SECRET_{reference.partition('.')[0].upper()}"


def _exact_variable(reference: str) -> str:
    """It tells apart two secrets of one name."""
    return _variable(reference.replace(".", "_"))


def _look_up(kind: str, name: str) -> str | None:
    if kind == "env":
        return os.environ.get(name)
    with suppress(OSError):
        return (home() / "secrets" / name).read_bytes().decode().removesuffix("\n")
    return os.environ.get(_exact_variable(name), os.environ.get(_variable(name)))


def _each_text(value: Any, key: str, change: Callable[[str, str], Any]) -> Any:
    if isinstance(value, Mapping):
        return {name: _each_text(part, f"{key}.{name}".lstrip("."), change) for name, part in value.items()}
    if isinstance(value, list | tuple):
        return [_each_text(part, f"{key}[{index}]", change) for index, part in enumerate(value)]
    return change(value, key) if isinstance(value, str) else value


def resolved(value: Any, key: str = "", missing_ok: bool = False, hide: bool = True) -> Any:
    """JSON data with the value of each reference. Raises InputError, which names its dotted `key`, if one has none.

    With `hide`, later messages show none of those values.
    """

    def resolve(text: str, key: str) -> Any:
        def value_of(match: re.Match[str]) -> str:
            kind, name = match.groups()
            if (found := _look_up(kind, name)) is not None:
                remember(found, is_all_secret=hide, shown=HIDDEN if kind == "secret" else match[0])
                return found
            if missing_ok:
                return match[0]
            if kind == "env":
                raise InputError(f"{key} needs the environment variable {name}, which is not set.")
            raise InputError(
                f"{key} holds a secret that is kept only in the home where it was given. "
                f"Supply it in the environment variable {_variable(name)}."
            )

        result = REFERENCE.sub(value_of, text)
        if result != text and text.startswith("${secret:") and text.endswith(_JSON + "}"):
            with suppress(ValueError):
                return json.loads(result)
        return result

    return _each_text(value, key, resolve)


def _references(value: Any) -> list[tuple[str, str, str]]:
    """The dotted key, the kind and the name of each."""
    found: list[tuple[str, str, str]] = []
    _each_text(value, "", lambda text, key: found.extend((key, m[1], m[2]) for m in REFERENCE.finditer(text)))
    return found


def named_variables(value: Any) -> dict[str, bool]:
    """The variables that JSON data names as `${env:NAME}`, each with whether it is a secret."""
    return {
        name: is_secret(name, os.environ.get(name)) or is_secret(key, os.environ.get(name))
        for key, kind, name in _references(value)
        if kind == "env"
    }


def as_variables(value: Any) -> dict[str, str]:
    """The variables under which a process without this home can resolve the references in JSON data."""
    found = {
        name if kind == "env" else _exact_variable(name): _look_up(kind, name) for _, kind, name in _references(value)
    }
    return {name: text for name, text in found.items() if text is not None}

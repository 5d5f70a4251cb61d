"""Moves the secrets in an environment's arguments to files in the home, so that stored settings hold only references.

`${secret:NAME.ID}` refers to the file `secrets/NAME.ID` in the home or, if that is missing, to the environment variable
`RLCORE_SECRET_NAME`. `${env:NAME}` refers to an environment variable of the user's choice.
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

_JSON_SUFFIX = ".json"
"""Marks a reference whose value is a number, which is stored as JSON."""

logger = logging.getLogger("rlcore")


def with_references(value: Any, name: str = "", is_all_secret: bool = False) -> Any:
    """JSON data with each secret stored and replaced by a reference. `name` is the prefix of the references' names."""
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
    return _store(re.sub(r"[^a-z0-9]+", "_", name.lower()).strip("_")[-100:] or "value", value)


def _store(name: str, value: Any) -> str:
    """Store a secret and return its reference. The id is an HMAC: stable, but useless for testing guesses."""
    text, suffix = (value, "") if isinstance(value, str) else (json.dumps(value), _JSON_SUFFIX)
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
    """A variable name that includes the id, to distinguish two secrets with the same name."""
    return _variable(reference.replace(".", "_"))


def _look_up(kind: str, name: str) -> str | None:
    if kind == "env":
        return os.environ.get(name)
    with suppress(OSError):
        return (home() / "secrets" / name).read_bytes().decode().removesuffix("\n")
    return os.environ.get(_exact_variable(name), os.environ.get(_variable(name)))


def _map_strings(value: Any, key: str, change: Callable[[str, str], Any]) -> Any:
    if isinstance(value, Mapping):
        return {name: _map_strings(part, f"{key}.{name}".lstrip("."), change) for name, part in value.items()}
    if isinstance(value, list | tuple):
        return [_map_strings(part, f"{key}[{index}]", change) for index, part in enumerate(value)]
    return change(value, key) if isinstance(value, str) else value


def resolved(value: Any, key: str = "", missing_ok: bool = False, hide: bool = True) -> Any:
    """JSON data with each reference replaced by its value. With `hide`, later messages never show those values.

    Unless `missing_ok` is set, a reference without a value raises an InputError that names its path below `key`.
    """

    def resolve(text: str, key: str) -> Any:
        def value_of(match: re.Match[str]) -> str:
            kind, name = match.groups()
            if (found := _look_up(kind, name)) is not None:
                remember(found, is_all_secret=hide, placeholder=HIDDEN if kind == "secret" else match[0])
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
        if result != text and text.startswith("${secret:") and text.endswith(_JSON_SUFFIX + "}"):
            with suppress(ValueError):
                return json.loads(result)
        return result

    return _map_strings(value, key, resolve)


def _references(value: Any) -> list[tuple[str, str, str]]:
    """The dotted key, the kind (`env` or `secret`) and the name of each reference in JSON data."""
    found: list[tuple[str, str, str]] = []
    _map_strings(value, "", lambda text, key: found.extend((key, m[1], m[2]) for m in REFERENCE.finditer(text)))
    return found


def named_variables(value: Any) -> dict[str, bool]:
    """Maps each variable that JSON data refers to as `${env:NAME}` to whether it is a secret."""
    return {
        name: is_secret(name, os.environ.get(name)) or is_secret(key, os.environ.get(name))
        for key, kind, name in _references(value)
        if kind == "env"
    }


def as_variables(value: Any) -> dict[str, str]:
    """The environment variables that a process without this home needs to resolve the references in JSON data."""
    found = {
        name if kind == "env" else _exact_variable(name): _look_up(kind, name) for _, kind, name in _references(value)
    }
    return {name: text for name, text in found.items() if text is not None}

"""Moves the secrets in a flow's parameters to Prefect's Secret blocks, which its server stores encrypted.

Schedules and events hold parameters for a later run, so they cannot simply leave secrets out.
"""

import re
import uuid
from collections.abc import Mapping
from typing import Any

from prefect.blocks.system import Secret

from flows.support.redaction import is_secret_name, redact
from rlcore.errors import InputError

_BLOCK = re.compile(r"rlcore-sealed-[0-9a-f]{32}")


def sealed(value: Any) -> Any:
    """JSON data with the name of a new block in place of each secret, and of each text that holds one."""
    if isinstance(value, Mapping):
        return {key: _seal(item) if is_secret_name(key) else sealed(item) for key, item in value.items()}
    if isinstance(value, list):
        return [sealed(item) for item in value]
    return value if redact(value) == value else _seal(value)


def unsealed(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: unsealed(item) for key, item in value.items()}
    if isinstance(value, list):
        return [unsealed(item) for item in value]
    if not (isinstance(value, str) and _BLOCK.fullmatch(value)):
        return value
    try:
        block: Any = Secret.load(value)
    except ValueError:
        raise InputError(f"the Prefect block {value}, which held a secret, is gone; schedule the run again") from None
    return block.get()["value"]


def _seal(value: Any) -> str:
    name = f"rlcore-sealed-{uuid.uuid4().hex}"
    Secret.model_validate({"value": {"value": value}}).save(name)
    return name

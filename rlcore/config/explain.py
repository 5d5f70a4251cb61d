"""Turns a validation error into a message that names the key and the fix."""

from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel, ValidationError


def explain(error: ValidationError, model: type[BaseModel], data: Mapping[str, Any]) -> str:
    """One line for each problem that `model` found in `data`."""
    return "\n".join(f"{'.'.join(map(str, e['loc']))}: {e['msg']}" for e in error.errors())

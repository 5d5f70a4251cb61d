"""Reads action masks in the forms that environments give them.

Inside rlcore a mask is a bool array of shape `action shape + (choices,)`, in which true allows.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from .errors import InputError
from .specs import Spec, Specs


def read_mask(name: str, spec: Spec, value: Any) -> np.ndarray:
    """One action's mask from a full array, from one array for each element, or from those arrays joined."""
    possible = spec.possible
    flat = _joined(value)
    if flat.size == possible.size:
        return flat.reshape(possible.shape) & possible
    if flat.size != possible.sum():
        raise InputError(
            f"The mask of action {name!r} has {flat.size} entries, but needs {possible.sum()}: "
            f"one for each value of {spec.describe()}."
        )
    mask = np.zeros(possible.shape, bool)
    mask[possible] = flat
    return mask


def _joined(value: Any) -> np.ndarray:
    if isinstance(value, tuple | list) and len(value) and isinstance(value[0], tuple | list | np.ndarray):
        return np.concatenate([_joined(part) for part in value])
    return np.asarray(value, bool).ravel()


def read_masks(actions: Specs, value: Any) -> dict[str, np.ndarray]:
    """Masks by action name, from one value that speaks for all actions.

    The value mirrors the structure of the actions, names them, or joins their masks in order.
    """
    discrete = {name: spec for name, spec in actions.items() if spec.choices}
    parts = _by_name(value, "", actions)
    if parts or isinstance(value, Mapping):
        if not parts and value:
            raise InputError(f"The mask names {list(value)}, but the actions are {list(actions)}.")
        return {name: read_mask(name, spec, parts[name]) for name, spec in discrete.items() if name in parts}
    if len(discrete) <= 1:
        return {name: read_mask(name, spec, value) for name, spec in discrete.items()}
    flat, ends = _joined(value), np.cumsum([spec.possible.sum() for spec in discrete.values()])
    if flat.size != ends[-1]:
        raise InputError(f"The mask has {flat.size} entries, but the actions {list(discrete)} need {ends[-1]}.")
    pieces = zip(discrete.items(), np.split(flat, ends[:-1]), strict=True)
    return {name: read_mask(name, spec, piece) for (name, spec), piece in pieces}


def _by_name(value: Any, name: str, actions: Specs) -> dict[str, Any]:
    for candidate in (name, name.removesuffix("_mask")):
        if candidate in actions:
            return {} if value is None else {candidate: value}
    if isinstance(value, Mapping):
        items: Any = value.items()
    elif isinstance(value, tuple | list) and not all(np.isscalar(part) for part in value):
        items = enumerate(value)
    else:
        return {}
    found: dict[str, Any] = {}
    for key, part in items:
        found |= _by_name(part, f"{name}/{key}" if name else str(key), actions)
    return found

"""Reads action masks in the forms that environments give them.

Inside rlcore a mask is a bool array of shape `action shape + (choices,)`, where true means allowed.
"""

import reprlib
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from .errors import InputError
from .specs import Spec, Specs


def read_mask(name: str, spec: Spec, value: Any) -> np.ndarray:
    """One action's mask, given as a full array, as one array for each element, or as those arrays concatenated."""
    possible = spec.possible
    flat = _flat_mask(value)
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


def _flat_mask(value: Any) -> np.ndarray:
    if isinstance(value, np.ndarray) and value.dtype == object:
        value = value.tolist()
    if isinstance(value, tuple | list) and not all(map(np.isscalar, value)):
        return np.concatenate([_flat_mask(part) for part in value])
    flat = np.ravel(value)
    # Refuse additive masks (0 and -inf), lists of allowed values, and probabilities: each would be misread.
    if flat.dtype.kind != "b" and not (flat.dtype.kind in "iuf" and (flat == flat.astype(bool)).all()):
        raise InputError(f"A mask holds 1 or true to allow and 0 or false to forbid, not {reprlib.repr(value)}.")
    return flat.astype(bool, copy=False)


def read_masks(actions: Specs, value: Any) -> dict[str, np.ndarray]:
    """Masks by action name, from one value that covers all actions.

    The value may be nested as the actions are, be a mapping by action name, or be all masks concatenated in order.
    """
    discrete = {name: spec for name, spec in actions.items() if spec.choices}
    parts = dict(_by_name(value, "", actions))
    if isinstance(value, Mapping) or parts.keys() & discrete.keys():
        if unknown := [name for name, part in parts.items() if name not in actions and part is not None]:
            raise InputError(f"The mask names {unknown}, but the actions are {list(actions)}.")
        return {n: read_mask(n, spec, parts[n]) for n, spec in discrete.items() if parts.get(n) is not None}
    if len(discrete) <= 1:
        return {name: read_mask(name, spec, value) for name, spec in discrete.items()}
    flat, ends = _flat_mask(value), np.cumsum([spec.possible.sum() for spec in discrete.values()])
    if flat.size != ends[-1]:
        raise InputError(f"The mask has {flat.size} entries, but the actions {list(discrete)} need {ends[-1]}.")
    pieces = zip(discrete.items(), np.split(flat, ends[:-1]), strict=True)
    return {name: read_mask(name, spec, piece) for (name, spec), piece in pieces}


def _by_name(value: Any, name: str, actions: Specs) -> Iterator[tuple[str, Any]]:
    """The parts of a nested value, each with the name of its action, or with its own path if it matches no action."""
    action = next((known for known in (name, name.removesuffix("_mask")) if known in actions), None)
    is_nested = isinstance(value, Mapping) or (isinstance(value, tuple | list) and not all(map(np.isscalar, value)))
    if action or not is_nested:
        yield action or name, value
        return
    for key, part in value.items() if isinstance(value, Mapping) else enumerate(value):
        yield from _by_name(part, f"{name}/{key}" if name else str(key), actions)

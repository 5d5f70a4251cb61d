"""Converts Tensorforce-style spec dicts, such as `{"type": "int", "num_values": 3}`, to spaces and interfaces."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from gymnasium import spaces

from rlcore.envs.spaces import interface_of
from rlcore.errors import InputError
from rlcore.policy.interface import Interface, MaskSource
from rlcore.policy.limits import MAX_DEPTH, MAX_STATE_SIZE
from rlcore.policy.specs import Spec, spread

_KEYS = "type", "shape", "num_values", "min_value", "max_value"
_KINDS = {"b": "bool", "i": "int", "u": "int", "f": "float"}


def is_one_spec(spec: Any) -> bool:
    """Whether a dict is a single spec, as opposed to a mapping from names to specs."""
    return isinstance(spec, Mapping) and any(not isinstance(spec.get(key, {}), Mapping) for key in _KEYS[:3])


def space_of(spec: Any, where: str) -> spaces.Space:
    """The space for a spec or a dict of specs. `where` is `states` or `actions`. A space is returned unchanged."""
    if isinstance(spec, spaces.Space):
        return spec
    if where.count("/") > MAX_DEPTH:
        raise InputError(f"The {where.partition('/')[0]} are nested deeper than the limit of {MAX_DEPTH} levels.")
    if not isinstance(spec, Mapping) or not spec:
        raise InputError(f"{where} must be a dict with a type and a shape, or such dicts by name, not {spec!r:.80}.")
    if is_one_spec(spec):
        try:
            return _leaf_space(spec, is_action=where.startswith("actions"))
        except (TypeError, ValueError, OverflowError) as error:
            raise InputError(f"{where}: {error}.") from None
    nested: dict[str, Any] = {}
    for key, part in spec.items():
        name, _, rest = str(key).partition("/")
        part = {rest: part} if rest else part
        if name in nested:
            both = nested[name], part
            if not all(isinstance(each, Mapping) and not is_one_spec(each) for each in both) or both[0].keys() & part:
                raise InputError(f"{where} has more than one spec under the name {name!r}.")
            part = {**nested[name], **part}
        nested[name] = part
    return spaces.Dict({name: space_of(part, f"{where}/{name}") for name, part in nested.items()})


def _kind(given: Any) -> str:
    try:
        return _KINDS[np.dtype(given.lower() if isinstance(given, str) else given or "").kind]
    except (KeyError, TypeError):
        raise ValueError(f"the type must be bool, int or float, not {given!r}") from None


def _positive_int(value: Any, key: str) -> int:
    if isinstance(value, bool) or not isinstance(value, int | np.integer) or value < 1:
        raise ValueError(f"{key} needs whole numbers of at least 1, not {value!r}")
    return int(value)


def _bound(spec: Mapping[str, Any], key: str, default: float, shape: tuple[int, ...]) -> np.ndarray:
    bound = np.array(default if spec.get(key) is None else spec[key], object).astype(float)  # Accepts "Infinity".
    if np.isnan(bound).any() or bound.size not in (1, np.prod(shape), *shape[-1:]):
        raise ValueError(f"{key} must be one number, or one for each element of the shape {shape}")
    return np.resize(bound, shape)


def _leaf_space(spec: Mapping[str, Any], is_action: bool) -> spaces.Space:
    if unknown := [key for key in spec if key not in _KEYS]:
        raise ValueError(f"a spec has no {unknown[0]!r}; its keys are {', '.join(_KEYS)}")
    kind, given = _kind(spec.get("type", None if is_action else "float")), spec.get("shape")
    shape = tuple(_positive_int(side, "shape") for side in (() if given is None else np.array(given, object).ravel()))
    if math.prod(shape) > MAX_STATE_SIZE:
        raise ValueError(f"the shape {shape} has more elements than the limit of {MAX_STATE_SIZE:,}")
    bounded = any(spec.get(key) is not None for key in ("min_value", "max_value"))
    if spec.get("num_values") is not None:
        if kind != "int" or bounded:
            raise ValueError("num_values is for an int without min_value and max_value")
        count = _positive_int(spec["num_values"], "num_values")
        return spaces.MultiDiscrete(np.full(shape, count)) if shape else spaces.Discrete(count)
    if kind == "bool":
        return spaces.Box(0, 1, shape, np.bool_)
    if kind == "int" and is_action:
        raise ValueError("an int action needs num_values")
    low, high = _bound(spec, "min_value", -np.inf, shape), _bound(spec, "max_value", np.inf, shape)
    if (low > high).any():
        raise ValueError("min_value is above max_value")
    if kind == "int" and len(shape) > 1 and (low == 0).all() and (high == 255).all():
        return spaces.Box(0, 255, shape, np.uint8)
    with np.errstate(over="ignore"):
        return spaces.Box(low.astype(np.float32), high.astype(np.float32), shape)


def interface_of_specs(states: Any, actions: Any) -> Interface:
    """The interface for spec dicts or spaces. An action of shape () is passed to the user as a scalar."""
    interface = interface_of(space_of(states, "states"), space_of(actions, "actions"), {})
    leaves = {n: replace(leaf, scalar=not interface.actions[n].shape) for n, leaf in interface.action_leaves.items()}
    return replace(interface, action_leaves=leaves)


def with_optional_masks(interface: Interface) -> Interface:
    """The same interface, but accepting an optional mask for every bool and int action."""
    masks = {
        name: interface.masks.get(name) or MaskSource("observation", (f"{name}_mask",), shared=False, optional=True)
        for name, spec in interface.actions.items()
        if spec.choices
    }
    return replace(interface, masks=masks)


def spec_dict(spec: Spec) -> dict[str, Any]:
    """The dict form of a spec. If its elements differ in their number of values, `num_values` is the largest."""
    described: dict[str, Any] = {"type": spec.type, "shape": spec.shape}
    if spec.num_values:
        return described | {"num_values": spec.choices}
    bounds = {"min_value": spec.low, "max_value": spec.high} if spec.type != "bool" else {}
    return described | {k: spread(v, spec.shape, "float64").tolist() for k, v in bounds.items() if np.isfinite(v).any()}

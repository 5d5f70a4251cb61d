"""Derives the agent's interface (named states, actions and masks) from an environment's Gymnasium spaces."""

import warnings
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, Literal

import numpy as np
from gymnasium import spaces

from rlcore.errors import InputError, RlcoreWarning
from rlcore.policy.interface import Interface, Leaf, MaskSource, Path, Tree, follow
from rlcore.policy.limits import MAX_DEPTH, require_small_specs
from rlcore.policy.masks import read_masks
from rlcore.policy.specs import Spec, Specs, elementwise

MAX_BOX_CHOICES = 256
"""An integer `Box` action with more values than this is learned as a float and rounded."""

_TENSORS = spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary
ActionRange = tuple[float, float] | Mapping[str, tuple[float, float]] | None


def _leaves(space: spaces.Space, path: Path = ()) -> Iterator[tuple[Path, spaces.Space]]:
    if len(path) > MAX_DEPTH:
        raise InputError(f"A space is nested deeper than the limit of {MAX_DEPTH} levels.")
    if isinstance(space, spaces.Dict | spaces.Tuple):
        for key, part in space.items() if isinstance(space, spaces.Dict) else enumerate(space):
            yield from _leaves(part, (*path, key))
    else:
        yield path, space


def _is_tensor(space: spaces.Space) -> bool:
    return isinstance(space, _TENSORS) and 0 not in (space.shape or ())


def _name(path: Path, default: str) -> str:
    return "/".join(map(str, path)) or default


def _convert(path: Path, space: Any, is_action: bool) -> tuple[Spec, Leaf]:
    shape, leaf = tuple(map(int, space.shape)), Leaf(path, space.dtype.name)
    if isinstance(space, spaces.Discrete):
        return Spec("int", (), int(space.n)), replace(leaf, start=int(space.start), scalar=True)
    if isinstance(space, spaces.MultiDiscrete):
        return Spec("int", shape, elementwise(space.nvec)), replace(leaf, start=elementwise(space.start))
    if isinstance(space, spaces.MultiBinary) or space.dtype == bool:
        return Spec("bool", shape), leaf
    low, high, is_integer = space.low.astype(float), space.high.astype(float), space.dtype.kind in "iu"
    if is_integer and is_action and (high - low).max() < MAX_BOX_CHOICES:
        counts = elementwise((high - low + 1).astype(int))
        return Spec("int", shape, counts), replace(leaf, start=elementwise(space.low))
    if is_integer:
        low, high = np.where(space.bounded_below, low, -np.inf), np.where(space.bounded_above, high, np.inf)
    kind: Literal["int", "float"] = "int" if is_integer and not is_action else "float"
    return Spec(kind, shape, None, elementwise(low), elementwise(high)), leaf


def _named(found: list[tuple[Spec, Leaf]], default: str) -> tuple[dict[str, Spec], dict[str, Leaf]]:
    names = [_name(leaf.path, default) for _, leaf in found]
    if len(set(names)) < len(names):
        raise InputError(f"Two parts of the {default} space share a name: {sorted(names)}.")
    pairs = list(zip(names, found, strict=True))
    return {name: spec for name, (spec, _) in pairs}, {name: leaf for name, (_, leaf) in pairs}


def _tree(space: spaces.Space, path: Path = ()) -> Tree:
    if isinstance(space, spaces.Dict):
        return {"dict": [[key, _tree(part, (*path, key))] for key, part in space.items()]}
    if isinstance(space, spaces.Tuple):
        return {"tuple": [_tree(part, (*path, index)) for index, part in enumerate(space)]}
    return _name(path, "action")


def _with_action_range(actions: Specs, action_range: ActionRange) -> dict[str, Spec]:
    if action_range is None:
        return dict(actions)
    floats = [name for name, spec in actions.items() if spec.type == "float"]
    ranges = action_range if isinstance(action_range, Mapping) else dict.fromkeys(floats, action_range)
    if not floats or ranges.keys() - set(floats):
        raise InputError(f"environment.action_range applies to float actions, and here these are {floats}.")
    narrowed = dict(actions)
    for name, (low, high) in ranges.items():
        spec = actions[name]
        lows, highs = np.maximum(spec.low, low), np.minimum(spec.high, high)
        if np.any(lows > highs):
            raise InputError(f"environment.action_range lies outside action {name!r}, {spec.describe()}.")
        narrowed[name] = replace(spec, low=elementwise(lows), high=elementwise(highs))
    return narrowed


def _mask_sources(actions: Specs, paths: list[Path], places: Mapping[str, Any]) -> dict[str, MaskSource]:
    """Where each action's mask is found. The observation is tried first, then `info`, then `action_masks()`."""
    discrete = [name for name, spec in actions.items() if spec.choices]
    keys = {_name(path[:end], ""): path[:end] for path in paths for end in range(1, len(path) + 1)}
    found = {n: MaskSource("observation", keys[f"{n}_mask"], False) for n in discrete if f"{n}_mask" in keys}
    shared = MaskSource("observation", ("action_mask",)), MaskSource("info", ("action_mask",)), MaskSource("method")
    # If an action is called `action`, the observation's `action_mask` is its own mask and not a shared one.
    for source in shared[1:] if "action" in found else shared:
        value = follow(places.get(source.place), source.path)
        if value is not None and len(found) < len(discrete):
            found = dict.fromkeys(read_masks(actions, value), source) | found
            optional = [name for name in discrete if isinstance(value, Mapping) and value.get(name, ()) is None]
            found = dict.fromkeys(optional, replace(source, optional=True)) | found
    return {name: found[name] for name in discrete if name in found}


def interface_of(
    observation_space: spaces.Space,
    action_space: spaces.Space,
    places: Mapping[str, Any],
    action_range: ActionRange = None,
) -> Interface:
    """The interface for these spaces. `places` holds the results of a first reset, in which masks are looked for: the
    `observation`, the `info`, and under `method` the result of `action_masks()`."""
    for path, space in _leaves(action_space):
        if not _is_tensor(space):
            raise InputError(f"The action {_name(path, 'action')!r} is {space}, which is no tensor.")
    actions, action_leaves = _named([_convert(*part, True) for part in _leaves(action_space)], "action")
    if not actions:
        raise InputError("The action space is empty.")
    require_small_specs({}, actions)  # before any mask is read
    parts = list(_leaves(observation_space))
    masks = _mask_sources(actions, [path for path, _ in parts], places)
    mask_paths = [source.path for source in masks.values() if source.place == "observation"]
    parts = [(path, space) for path, space in parts if not any(path[: len(at)] == at for at in mask_paths)]
    tensors = [(path, space) for path, space in parts if _is_tensor(space)]
    # Name only the class. Some spaces print their address, which would make the warning differ in each process.
    others = ", ".join(f"{_name(at, 'state')!r} ({type(part).__name__})" for at, part in parts if not _is_tensor(part))
    if not tensors:
        raise InputError(f"The observation has no tensor to learn from{others and f', only {others}'}.")
    if others:
        warnings.warn(f"Left out of the observation, as no tensor: {others}.", RlcoreWarning, stacklevel=1)
    tensors.sort(key=lambda part: _name(part[0], "state"))
    states, state_leaves = _named([_convert(*part, False) for part in tensors], "state")
    return Interface(
        states, _with_action_range(actions, action_range), state_leaves, action_leaves, _tree(action_space), masks
    )

"""Translates between an environment's nested observations and actions and rlcore's flat, named arrays.

A *state* is one named array of the observation. Nested keys are joined with `/` to form the names. An observation that
is not nested is called `state`, and such an action `action`.
"""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np

from .arrays import Array, Arrays, Namespace
from .columns import LogColumns, element_names
from .errors import InputError
from .limits import require_small_specs
from .masks import read_mask, read_masks
from .specs import Elementwise, Spec, Specs, elementwise, spread

Path = tuple[str | int, ...]
Tree = Any
"""An action's structure: a name, `{"tuple": [tree, ...]}` or `{"dict": [[key, tree], ...]}`."""
Units = Mapping[str, tuple[Elementwise, Elementwise]]
"""The `offset` and `scale` of each rescaled state, by name. See `Leaf`."""


@dataclass(frozen=True)
class Leaf:
    """Where a state or action is in the environment's nested structure, and how the environment represents it."""

    path: Path
    dtype: str
    start: int | tuple[int, ...] = 0
    """The environment's value for choice 0, as in `Discrete(n, start=...)`."""
    scalar: bool = False
    """Whether the environment uses a scalar, rather than a 0-dimensional array."""
    offset: Elementwise = 0.0
    scale: Elementwise = 1.0
    """rlcore holds a numeric state as (the environment's value - `offset`) / `scale`, computed in float64."""

    @cached_property
    def is_rescaled(self) -> bool:
        return (self.offset, self.scale) != (0, 1)

    def units(self, shape: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
        return spread(self.offset, shape, "float64"), spread(self.scale, shape, "float64")


@dataclass(frozen=True)
class MaskSource:
    """Where an environment provides an action's mask."""

    place: Literal["observation", "info", "method"]
    path: Path = ()
    shared: bool = True
    """Whether the value at `path` holds the masks of all actions, rather than this action's alone."""
    optional: bool = False
    """Whether the environment has never provided a mask there, so that callers may leave it out."""

    def describe(self) -> str:
        place = "action_masks()" if self.place == "method" else self.place + "".join(f"[{k!r}]" for k in self.path)
        return f"{place}, if it is given" if self.optional else place


def follow(value: Any, path: Path) -> Any:
    """The part of a nested value at `path`, or None."""
    try:
        for key in path:
            value = value[key]
    except (KeyError, IndexError, TypeError):
        return None
    return value


def flattened(nested: Mapping[Any, Any], prefix: str = "", separator: str = "/") -> dict[str, Any]:
    """The leaves of nested mappings, by their keys joined with `separator`."""
    flat: dict[str, Any] = {}
    for key, value in nested.items():
        name = f"{prefix}{key}"
        flat |= flattened(value, name + separator, separator) if isinstance(value, Mapping) else {name: value}
    return flat


def _has_fractions(values: np.ndarray) -> bool:
    return values.dtype.kind == "f" and not (np.isfinite(values) & (values == np.rint(values))).all()


def _require_castable(spec: Spec, values: np.ndarray) -> None:
    """Refuse values that casting to the state's bool or integer dtype would silently change, such as a pixel of 300."""
    if spec.choices and _has_fractions(values):
        raise ValueError("it is no whole number")
    if spec.is_image and values.dtype.kind == "f" and values.max() <= 1 and _has_fractions(values):
        raise ValueError("its pixels seem to go from 0 to 1")
    if spec.dtype in ("uint8", "bool") and values.dtype != spec.dtype and values.dtype.kind in "iuf":
        outside = values[~((values >= 0) & (values <= (255 if spec.is_image else 1)))]
        if outside.size:
            raise ValueError(f"it holds {outside[0]}")


def _limits(spec: Spec, dtype: str) -> tuple[np.ndarray, np.ndarray]:
    """A float action's bounds in float64, clipped to the range of `dtype`."""
    info: Any = np.finfo(dtype) if dtype.startswith("float") else np.iinfo(dtype)
    most = float(info.max) if float(info.max) <= info.max else np.nextafter(float(info.max), 0)
    low, high = (np.clip(spread(b, spec.shape, "float64"), float(info.min), most) for b in (spec.low, spec.high))
    return low, high


@dataclass(frozen=True)
class Interface:
    """The states, actions and masks of an environment."""

    states: Specs
    actions: Specs
    state_leaves: Mapping[str, Leaf]
    action_leaves: Mapping[str, Leaf]
    action_tree: Tree
    masks: Mapping[str, MaskSource]
    columns: LogColumns | None = None

    def __post_init__(self) -> None:
        require_small_specs(self.states, self.actions)

    @cached_property
    def state_columns(self) -> dict[str, list[str]]:
        """For each state, the names of its elements, as pages and logs show them."""
        return element_names(self.states, self.columns.observations if self.columns else ())

    @cached_property
    def action_columns(self) -> dict[str, list[str]]:
        return element_names(self.actions, self.columns.actions if self.columns else ())

    def read_state(self, name: str, value: Any, lead: tuple[int, ...] = (), exact: bool = False) -> np.ndarray:
        """A validated copy of one state in rlcore's form, with leading axes `lead`. `exact` keeps floats in float64."""
        spec, leaf = self.states[name], self.state_leaves[name]
        if value is None:
            raise InputError(f"The observation has no {name!r}. It needs {list(self.states)}.")
        try:
            if spec.dtype != "float32":
                _require_castable(spec, np.asarray(value))
            needs_float64 = spec.dtype == "float32" and (exact or leaf.is_rescaled)
            array = np.array(value, "float64" if needs_float64 else spec.dtype)
            if array.shape != lead + spec.shape:
                if [n for n in array.shape[len(lead) :] if n != 1] != [n for n in spec.shape if n != 1]:
                    rows = ", and its first axis counts the rows" if lead else ""
                    raise ValueError(f"its shape is {array.shape}{rows}")
                array = array.reshape(lead + spec.shape)
        except (TypeError, ValueError, OverflowError) as error:
            raise InputError(f"The observation {name!r} is not {spec.describe()}: {error}.") from None
        if leaf.is_rescaled:
            offset, scale = leaf.units(spec.shape)
            return np.asarray((array - offset) / scale, "float64" if exact else spec.dtype)
        return array - spread(leaf.start, spec.shape, "int64") if leaf.start else array

    def read_states(self, observation: Any) -> dict[str, np.ndarray]:
        """Copies of the states in one observation."""
        return {n: self.read_state(n, follow(observation, leaf.path)) for n, leaf in self.state_leaves.items()}

    def environment_states(self, states: Arrays) -> dict[str, np.ndarray]:
        """The inverse of `read_state`: states in the environment's own values."""
        values = dict(states)
        for name, leaf in self.state_leaves.items():
            if leaf.start:
                values[name] = states[name] + spread(leaf.start, self.states[name].shape, "int64")
            elif leaf.is_rescaled:
                offset, scale = leaf.units(self.states[name].shape)
                values[name] = states[name] * scale + offset
        return values

    def convert_state(self, xp: Namespace, name: str, value: Array) -> Array:
        """The conversion of `read_state` without its checks, for a batch in NumPy or TensorFlow."""
        spec, leaf = self.states[name], self.state_leaves[name]
        if leaf.is_rescaled:
            offset, scale = leaf.units(spec.shape)
            value = (xp.cast(value, "float64") - offset) / scale
        value = xp.cast(value, spec.dtype)
        return value - spread(leaf.start, spec.shape, "int64") if leaf.start else value

    @property
    def units(self) -> Units:
        return {name: (leaf.offset, leaf.scale) for name, leaf in self.state_leaves.items() if leaf.is_rescaled}

    def with_units(self, units: Units) -> "Interface":
        """A copy with these offsets and scales, and with the states' bounds converted to match."""
        states, leaves = dict(self.states), dict(self.state_leaves)
        for name in {*units, *self.units}:
            spec, (offset, scale) = states[name], units.get(name, (0.0, 1.0))
            old_offset, old_scale = leaves[name].units(spec.shape)
            leaves[name] = replace(leaves[name], offset=offset, scale=scale)
            new_offset, new_scale = leaves[name].units(spec.shape)
            bounds = (spread(bound, spec.shape, "float64") for bound in (spec.low, spec.high))
            low, high = ((bound * old_scale + old_offset - new_offset) / new_scale for bound in bounds)
            states[name] = replace(spec, low=elementwise(low), high=elementwise(high))
        return replace(self, states=states, state_leaves=leaves)

    def read_masks(self, places: Mapping[str, Any]) -> dict[str, np.ndarray]:
        """The masks in `places`, whose keys are those of `MaskSource.place`. A missing mask allows everything."""
        return self.with_default_masks(self._found_masks(places))

    def with_default_masks(self, masks: Arrays, lead: tuple[int, ...] = ()) -> dict[str, np.ndarray]:
        """`masks`, plus an all-allowing mask for each maskable action that it lacks."""
        possible = {name: self.actions[name].possible for name in self.masks}
        return {n: masks[n] if n in masks else np.broadcast_to(x, lead + x.shape) for n, x in possible.items()}

    def _found_masks(self, places: Mapping[str, Any]) -> dict[str, np.ndarray]:
        masks: dict[str, np.ndarray] = {}
        shared = {}
        for name, source in self.masks.items():
            value = follow(places.get(source.place), source.path)
            if value is not None and source.shared:
                if source.place not in shared:
                    shared[source.place] = read_masks(self.actions, value)
                masks |= {name: shared[source.place][name]} if name in shared[source.place] else {}
            elif value is not None:
                masks[name] = read_mask(name, self.actions[name], value)
        return masks

    def read_observation(
        self, observation: Any, mask: Any = None
    ) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
        """The states and the masks in an observation and a `mask` that a caller passes.

        The environment's own structure is accepted. So is a mapping with nested names joined by `/`, with an
        observation that is not nested under `state`, and with any action's mask under `<action>_mask`.
        """
        masks = {}
        if isinstance(observation, Mapping):
            flat = flattened(observation)
            states = {
                name: self.read_state(name, flat.get(name, follow(observation, leaf.path)))
                for name, leaf in self.state_leaves.items()
            }
            masks = self._found_masks({"observation": observation})
            for key, value in flat.items():
                is_mask = key.endswith("_mask") or key.startswith("action_mask/")
                if is_mask and key not in self.states and value is not None:
                    masks |= self._named_mask(key, value)
        else:
            states = self.read_states(observation)
        if mask is not None:
            masks |= {name: x & masks.get(name, True) for name, x in read_masks(self.actions, mask).items()}
        return states, masks

    def _named_mask(self, key: str, value: Any) -> dict[str, np.ndarray]:
        name = key.removesuffix("_mask")
        if name in self.actions and self.actions[name].choices:
            return {name: read_mask(name, self.actions[name], value)}
        if key == "action_mask":
            return read_masks(self.actions, value)
        if key.startswith("action_mask/"):  # one entry of a nested `action_mask`
            return read_masks(self.actions, {key.removeprefix("action_mask/"): value})
        known = [f"{name}_mask" for name, spec in self.actions.items() if spec.choices]
        raise InputError(f"{key!r} is neither a state nor the mask of an action. The masks are {known}.")

    @cached_property
    def _exact_limits(self) -> dict[str, tuple[np.ndarray, np.ndarray]]:
        """The bounds of float actions whose dtype is not float32. Rounded to float32, a bound may be too wide."""
        dtypes = {name: self.action_leaves[name].dtype for name, spec in self.actions.items() if spec.type == "float"}
        return {name: _limits(self.actions[name], dtype) for name, dtype in dtypes.items() if dtype != "float32"}

    def to_environment(self, xp: Namespace, actions: Arrays) -> dict[str, Array]:
        """Convert a batch of the agent's actions to the environment's values and dtypes."""
        values = {}
        for name, spec in self.actions.items():
            value, leaf = actions[name], self.action_leaves[name]
            if spec.type == "float":
                value = spec.from_unit(xp, value)
                if name in self._exact_limits:
                    value = xp.clip(xp.cast(value, "float64"), *self._exact_limits[name])
                value = value if leaf.dtype.startswith("float") else xp.round(value)
            elif leaf.start:
                value = value + spread(leaf.start, spec.shape, "int64")
            values[name] = xp.cast(value, leaf.dtype)
        return values

    def structure(self, values: Mapping[str, Any], tree: Tree = None) -> Any:
        """Nest values that are given by action name into the structure that the environment takes."""
        tree = self.action_tree if tree is None else tree
        if isinstance(tree, str):
            return values[tree]
        if "tuple" in tree:
            return tuple(self.structure(values, branch) for branch in tree["tuple"])
        return {key: self.structure(values, branch) for key, branch in tree["dict"]}

    def action_at(self, values: Arrays, row: int) -> Any:
        """One row of `to_environment`'s result, as an action for the environment."""
        leaves = self.action_leaves
        return self.structure({n: v[row] if leaves[n].scalar else v[row, ...].copy() for n, v in values.items()})

    def each_action(self, values: Arrays) -> list[Any]:
        """`action_at` for every row."""
        first = next(iter(values.values()))
        if isinstance(self.action_tree, str) and (first.ndim > 1 or self.action_leaves[self.action_tree].scalar):
            return list(first.copy())
        return [self.action_at(values, row) for row in range(len(first))]

    def mismatch(self, other: "Interface") -> str | None:
        """Why weights that were trained on this interface do not fit the environment `other`, or None if they do."""
        for kind, mine, theirs in (("state", self.states, other.states), ("action", self.actions, other.actions)):
            if mine.keys() != theirs.keys():
                return f"its {kind}s are {list(mine)}, but the environment's are {list(theirs)}"
            for name, spec in mine.items():
                if not spec.fits(theirs[name]):
                    found = theirs[name].describe()
                    return f"its {kind} {name!r} is {spec.describe()}, but the environment's is {found}"
        for leaves, others in ((self.state_leaves, other.state_leaves), (self.action_leaves, other.action_leaves)):
            for name, leaf in leaves.items():
                if leaf.start != others[name].start:
                    return f"its {name!r} starts at {leaf.start}, but the environment's at {others[name].start}"
        return None

    def to_json(self) -> dict[str, Any]:
        def entries(specs: Specs, leaves: Mapping[str, Leaf]) -> dict[str, Any]:
            return {name: {"spec": spec.to_json(), "leaf": fields(leaves[name])} for name, spec in specs.items()}

        def fields(leaf: Leaf) -> dict[str, Any]:
            return {k: v for k, v in asdict(leaf).items() if leaf.is_rescaled or k not in ("offset", "scale")}

        return {
            "states": entries(self.states, self.state_leaves),
            "actions": entries(self.actions, self.action_leaves),
            "action_tree": self.action_tree,
            "masks": {name: asdict(source) for name, source in self.masks.items()},
            **({"columns": asdict(self.columns)} if self.columns else {}),
        }

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> "Interface":
        def frozen(fields: Mapping[str, Any]) -> dict[str, Any]:
            return {key: tuple(value) if isinstance(value, list) else value for key, value in fields.items()}

        states, actions = data["states"], data["actions"]
        interface = cls(
            {name: Spec.from_json(entry["spec"]) for name, entry in states.items()},
            {name: Spec.from_json(entry["spec"]) for name, entry in actions.items()},
            {name: Leaf(**frozen(entry["leaf"])) for name, entry in states.items()},
            {name: Leaf(**frozen(entry["leaf"])) for name, entry in actions.items()},
            data["action_tree"],
            {name: MaskSource(**frozen(source)) for name, source in data["masks"].items()},
            LogColumns(**frozen(data["columns"])) if "columns" in data else None,
        )
        interface._require_consistent()
        return interface

    def _require_consistent(self) -> None:
        """Check an interface that was read from JSON, and raise if no environment could have produced it."""
        for name, leaf in (*self.state_leaves.items(), *self.action_leaves.items()):
            if np.dtype(leaf.dtype).name != leaf.dtype or np.dtype(leaf.dtype).kind not in "biuf":
                raise ValueError(f"{name!r} has the dtype {leaf.dtype!r}")
        self.structure(dict.fromkeys(self.actions))  # raises if the tree names an unknown action
        for name, source in self.masks.items():
            if source.place not in ("observation", "info", "method") or not self.actions[name].choices:
                raise ValueError(f"{name!r} has a mask in {source.place!r}")

"""The mapping between an environment's own structures and rlcore's flat, named arrays.

Nested keys join with `/`. A plain observation is called `state` and a plain action `action`.
"""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np

from .arrays import Array, Arrays, Namespace
from .errors import InputError
from .limits import require_small_specs
from .masks import read_mask, read_masks
from .specs import Elementwise, Spec, Specs, elementwise, spread

Path = tuple[str | int, ...]
Tree = Any
"""An action's structure: a name, `{"tuple": [tree, ...]}` or `{"dict": [[key, tree], ...]}`."""
Units = Mapping[str, tuple[Elementwise, Elementwise]]
"""A `Leaf`'s offset and scale, by the name of its state."""


@dataclass(frozen=True)
class Leaf:
    """Where a state or action lies in the environment's structure, and its form there."""

    path: Path
    dtype: str
    start: int | tuple[int, ...] = 0
    """The environment's value for choice 0."""
    scalar: bool = False
    """A scalar rather than an array without axes."""
    offset: Elementwise = 0.0
    scale: Elementwise = 1.0
    """A number is held as (the environment's value - `offset`) / `scale`, which is worked out in float64."""

    @cached_property
    def is_rescaled(self) -> bool:
        return (self.offset, self.scale) != (0, 1)

    def units(self, shape: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
        return spread(self.offset, shape, "float64"), spread(self.scale, shape, "float64")


@dataclass(frozen=True)
class MaskSource:
    """Where an environment puts a mask."""

    place: Literal["observation", "info", "method"]
    path: Path = ()
    shared: bool = True
    """The value there speaks for all actions, not for one."""
    optional: bool = False
    """No mask has been seen there yet, so a caller need not give one."""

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


def flattened(nested: Mapping[Any, Any], prefix: str = "") -> dict[str, Any]:
    """What lies at the bottom of nested mappings, by its keys joined with `/`."""
    flat: dict[str, Any] = {}
    for key, value in nested.items():
        flat |= flattened(value, f"{prefix}{key}/") if isinstance(value, Mapping) else {f"{prefix}{key}": value}
    return flat


def _whole(values: np.ndarray) -> bool:
    return bool((np.isfinite(values) & (values == np.rint(values))).all())


_RANGES = {"uint8": (0, 255), "bool": (0, 1)}


def _require_within(values: np.ndarray, low: int, high: int) -> None:
    """A cast would turn 300 into 44 without a word."""
    if values.dtype.kind in "iuf" and (outside := values[~((values >= low) & (values <= high))]).size:
        raise ValueError(f"it holds {outside[0]}")


def _limits(spec: Spec, dtype: str) -> tuple[np.ndarray, np.ndarray]:
    """A float action's exact bounds, within what `dtype` can hold."""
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

    def __post_init__(self) -> None:
        require_small_specs(self.states, self.actions)

    def read_state(self, name: str, value: Any, lead: tuple[int, ...] = (), exact: bool = False) -> np.ndarray:
        """A copy of one state's value, with `lead` as its leading axes. With `exact`, numbers stay float64."""
        spec, leaf = self.states[name], self.state_leaves[name]
        if value is None:
            raise InputError(f"The observation has no {name!r}. It needs {list(self.states)}.")
        try:
            if spec.choices and (given := np.asarray(value)).dtype.kind == "f" and not _whole(given):
                raise ValueError("it is no whole number")
            if (
                spec.is_image
                and (given := np.asarray(value)).dtype.kind == "f"
                and given.max() <= 1
                and not _whole(given)
            ):
                raise ValueError("its pixels seem to go from 0 to 1")
            if spec.dtype in _RANGES and (given := np.asarray(value)).dtype != spec.dtype:
                _require_within(given, *_RANGES[spec.dtype])
            is_wide = spec.dtype == "float32" and (exact or leaf.is_rescaled)
            array = np.array(value, "float64" if is_wide else spec.dtype)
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
        """States that have been read, in the environment's own values again."""
        values = dict(states)
        for name, leaf in self.state_leaves.items():
            if leaf.start:
                values[name] = states[name] + spread(leaf.start, self.states[name].shape, "int64")
            elif leaf.is_rescaled:
                offset, scale = leaf.units(self.states[name].shape)
                values[name] = states[name] * scale + offset
        return values

    def convert_state(self, xp: Namespace, name: str, value: Array) -> Array:
        """What `read_state` does to the values, for rows of a state in any namespace."""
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
        """The interface with these offsets and scales in place of its own. The bounds follow."""
        states, leaves = dict(self.states), dict(self.state_leaves)
        for name in {*units, *self.units}:
            spec, (offset, scale) = states[name], units.get(name, (0.0, 1.0))
            old, leaves[name] = leaves[name].units(spec.shape), replace(leaves[name], offset=offset, scale=scale)
            new, bounds = (
                leaves[name].units(spec.shape),
                (spread(x, spec.shape, "float64") for x in (spec.low, spec.high)),
            )
            low, high = ((bound * old[1] + old[0] - new[0]) / new[1] for bound in bounds)
            states[name] = replace(spec, low=elementwise(low), high=elementwise(high))
        return replace(self, states=states, state_leaves=leaves)

    def read_masks(self, places: Mapping[str, Any]) -> dict[str, np.ndarray]:
        """Masks from the `observation`, the `info` and the `method`'s result. A missing one allows all."""
        return self.completed(self._found_masks(places))

    def completed(self, masks: Arrays, lead: tuple[int, ...] = ()) -> dict[str, np.ndarray]:
        """A mask for each action that may have one. Those that `masks` lacks allow all."""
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

    def read_given(self, observation: Any, mask: Any = None) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
        """The states in what a caller passes as an observation, and those masks that it or `mask` holds.

        Beyond the environment's own structure, a mapping may hold any action's mask as `<action>_mask`, nested
        names joined with `/`, and a plain observation as `state`.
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
        if key.startswith("action_mask/"):  # a part of the mask for all actions
            return read_masks(self.actions, {key.removeprefix("action_mask/"): value})
        known = [f"{name}_mask" for name, spec in self.actions.items() if spec.choices]
        raise InputError(f"{key!r} is neither a state nor the mask of an action. The masks are {known}.")

    @cached_property
    def _exact_limits(self) -> dict[str, tuple[np.ndarray, np.ndarray]]:
        """For float actions of another dtype than float32, which may have rounded a bound outwards."""
        dtypes = {name: self.action_leaves[name].dtype for name, spec in self.actions.items() if spec.type == "float"}
        return {name: _limits(self.actions[name], dtype) for name, dtype in dtypes.items() if dtype != "float32"}

    def to_environment(self, xp: Namespace, actions: Arrays) -> dict[str, Array]:
        """Batches of an agent's actions in the environment's values and dtypes."""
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

    def structure(self, values: Arrays, tree: Tree = None) -> Any:
        """Values by action name, nested as the environment takes them."""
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
        """How the environment `other` differs, so that weights made for this one do not fit it."""
        for kind, mine, theirs in (
            ("state", self.states, other.states),
            ("action", self.actions, other.actions),
        ):
            if mine.keys() != theirs.keys():
                return f"its {kind}s are {list(mine)}, but the environment's are {list(theirs)}"
            for name, spec in mine.items():
                if not spec.fits(theirs[name]):
                    return (
                        f"its {kind} {name!r} is {spec.describe()}, but the environment's is {theirs[name].describe()}"
                    )
        for mine_at, theirs_at in (
            (self.state_leaves, other.state_leaves),
            (self.action_leaves, other.action_leaves),
        ):
            for name, leaf in mine_at.items():
                if leaf.start != theirs_at[name].start:
                    return f"its {name!r} starts at {leaf.start}, but the environment's at {theirs_at[name].start}"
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
        )
        interface._require_consistent()
        return interface

    def _require_consistent(self) -> None:
        """Raises ValueError for values that no environment gives."""
        for leaves in (self.state_leaves, self.action_leaves):
            for name, leaf in leaves.items():
                if np.dtype(leaf.dtype).name != leaf.dtype or np.dtype(leaf.dtype).kind not in "biuf":
                    raise ValueError(f"{name!r} has the dtype {leaf.dtype!r}")
        self.structure(dict.fromkeys(self.actions))
        for name, source in self.masks.items():
            if source.place not in ("observation", "info", "method") or not self.actions[name].choices:
                raise ValueError(f"{name!r} has a mask in {source.place!r}")

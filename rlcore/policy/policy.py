"""A trained policy that acts in NumPy."""

import re
import warnings
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from . import storage
from .actor import Actor
from .arrays import ROW_BY_ROW, Arrays, NumpyRandom, Shape, prefixed, under
from .errors import CheckpointError, InputError, RlcoreWarning
from .faults import first_fault
from .interface import Interface
from .masks import read_mask
from .modules import ForwardPass
from .preprocessing import STARTED, Preprocessing
from .specs import Spec

FORMAT_VERSION = 1
Internals = dict[str, np.ndarray]
_NEEDS_MASK = "Without a mask, this policy may choose a forbidden action. A mask of all ones allows every value."
_MASK_NAME = re.compile("masks?$", re.IGNORECASE)


class Prediction(NamedTuple):
    """A batch that `Policy.predict` has answered."""

    columns: Mapping[str, Any]
    """As they were given, including any that the policy ignores."""
    states: Arrays
    masks: Arrays
    actions: Arrays


Watch = Callable[[Prediction], None]


class Policy:
    """Maps an environment's observations to its actions. Acting changes no weight or statistic."""

    def __init__(self, interface: Interface, actor: Actor, params: Arrays) -> None:
        self.interface = interface
        self.actor = actor
        self.params = {name: np.array(params[name]) for name in actor.shapes}
        self._rng = np.random.default_rng() if actor.samples else None

    def sampling(self, samples: bool = True) -> "Policy":
        """The same policy, but sampling its actions. With False, it takes the most likely ones instead."""
        if samples and not self.actor.is_stochastic:
            raise InputError(
                "evaluation.sample needs an agent that learns a distribution over its actions, such as ppo or sac."
            )
        if samples == self.actor.samples or not self.actor.has_mode:
            return self
        actor = Actor(self.interface.states, self.interface.actions, {**self.actor.definition, "samples": samples})
        return Policy(self.interface, actor, self.params)

    def save(self, folder: storage.Folder) -> None:
        """Write the policy to a folder, atomically."""
        data = {"interface": self.interface.to_json(), "actor": self.actor.definition}
        storage.save(folder, "policy", FORMAT_VERSION, data, self.params)

    @classmethod
    def load(cls, folder: storage.Folder) -> "Policy":
        """Read what `save` or `rlcore export --format numpy` wrote. No code from the folder runs."""
        data, arrays = storage.load(folder, "policy", FORMAT_VERSION)
        with storage.reading(folder):
            try:
                interface = Interface.from_json(data["interface"])
                actor = Actor(interface.states, interface.actions, data["actor"])
            except InputError as error:
                raise CheckpointError(f"The policy.json in {folder} cannot be used: {error}") from error
        return cls(interface, actor, storage.select(arrays, actor.shapes, folder))

    def initial_internals(self) -> Internals:
        """The policy's memory at the start of an episode: recurrent state and past frames. Empty if it has none."""
        return initial_internals_of(self.actor.internals, self.actor.preprocessing)

    def act(
        self,
        observation: Any,
        mask: Any = None,
        internals: Mapping[str, Any] | None = None,
        *,
        rng: np.random.Generator | None = None,
    ) -> Any:
        """The action for one observation, or `(action, next internals)` if `internals` were given.

        A mask inside the observation is applied automatically. One from `info` or `action_masks()` must be passed as
        `mask`. The action is the most likely one, unless `rng` is given or the policy is set to sample.
        """
        if internals is None and (self.actor.internals or self.actor.preprocessing.past):
            warnings.warn(
                "This policy has a memory, and without internals= it treats every step as an episode's first. "
                "Start from policy.initial_internals(), and pass on what act returns.",
                RlcoreWarning,
                stacklevel=2,
            )
        states, masks = self.interface.read_observation(observation, mask)
        before = read_internals(internals or {}, self.initial_internals(), ())
        for name in self._masked:
            if name not in masks:
                source = self.interface.masks[name].describe()
                raise InputError(f"Pass the mask of {name!r} as mask=; in training it was in {source}. {_NEEDS_MASK}")
        batch = ({name: value[None] for name, value in part.items()} for part in (states, masks, before))
        actions, after = self.act_batch(*batch, rng=rng)
        action = self.interface.action_at(actions, 0)
        return action if internals is None else (action, {name: value[0] for name, value in after.items()})

    def act_batch(
        self, states: Arrays, masks: Arrays, internals: Arrays, *, rng: np.random.Generator | None = None
    ) -> tuple[dict[str, np.ndarray], Internals]:
        """Actions in the environment's values, and the next internals, for a batch that `interface` has converted."""
        if fault := first_fault(states, masks):
            raise InputError(f"{fault}, in row {fault.row}.")
        rows, rng = len(next(iter(states.values()))), rng or self._rng
        fwd = ForwardPass(ROW_BY_ROW, self.params, (rows,), dict(internals), random=NumpyRandom(rng) if rng else None)
        actions = self.actor.act(fwd, self.actor.preprocessing.inputs(fwd, states), masks)
        return self.interface.to_environment(fwd.xp, actions), fwd.internals

    @property
    def needs_tensorflow(self) -> bool:
        """True only for a policy with a Keras torso."""
        return "keras" in self.actor.definition["network"]

    @cached_property
    def _masked(self) -> tuple[str, ...]:
        """The actions that were trained with a mask."""
        return tuple(name for name, source in self.interface.masks.items() if not source.optional)

    @property
    def required_columns(self) -> tuple[str, ...]:
        """The columns that `predict` requires."""
        return *self.interface.states, *(f"{name}_mask" for name in self._masked)

    @cached_property
    def _columns(self) -> frozenset[str]:
        choices = (f"{name}_mask" for name, spec in self.interface.actions.items() if spec.choices)
        return frozenset({*self.example(), *choices})

    def predict(self, columns: Mapping[str, Any], watch: Watch | None = None) -> dict[str, np.ndarray]:
        """Actions for a batch, as flat columns by name. `example` shows the input.

        An action that was trained with a mask needs it, as `<action>_mask`. Recurrent state, as `internals/<name>`,
        is optional. The result has a column for each action and for each part of the next recurrent state.
        A policy that has learned from a log also takes that log's columns, and then answers with its action columns.
        """
        interface, logged = self.interface, self.interface.columns
        if logged is None or not logged.apply_to(columns, interface.states):
            return self._predict(columns, watch)
        result = self._predict(logged.joined(columns, interface.states, interface.actions), watch)
        return logged.split({name: result.pop(name) for name in interface.actions}) | result

    def _predict(self, columns: Mapping[str, Any], watch: Watch | None) -> dict[str, np.ndarray]:
        for name in self._masked:
            if columns.get(f"{name}_mask") is None:
                raise InputError(f"The column '{name}_mask' is missing. {_NEEDS_MASK}")
        for name in columns:
            if name not in self._columns and _MASK_NAME.search(name):
                raise InputError(f"{name!r} is no mask of this policy. Its columns are {sorted(self._columns)}.")
        states = {name: self.interface.read_state(name, columns.get(name), (-1,)) for name in self.interface.states}
        rows = len(next(iter(states.values())))
        if not rows:
            raise InputError("The columns have no rows.")
        masks = {
            name: _read_mask_column(name, spec, columns[f"{name}_mask"])
            for name, spec in self.interface.actions.items()
            if spec.choices and f"{name}_mask" in columns
        }
        if any(len(value) != rows for value in (*states.values(), *masks.values())):
            raise InputError("The columns have different numbers of rows.")
        before = read_internals(under("internals/", columns), self.initial_internals(), (rows,))
        actions, after = self.act_batch(states, masks, before)
        if watch:
            watch(Prediction(columns, states, masks, actions))
        return actions | prefixed(internals=after)

    def example(self) -> dict[str, np.ndarray]:
        """A valid input of `predict` with one row and every column."""
        interface, row = self.interface, {}
        for name, spec in interface.states.items():
            row[name] = np.zeros(spec.shape, "int64") if spec.choices else np.clip(np.zeros(spec.shape), *spec.bounds)
        row = {n: np.asarray(x, interface.state_leaves[n].dtype) for n, x in interface.environment_states(row).items()}
        row |= {f"{name}_mask": interface.actions[name].possible for name in interface.masks}
        row |= prefixed(internals=self.initial_internals())
        return {name: value[None].copy() for name, value in row.items()}


def _read_mask_column(name: str, spec: Spec, column: Any) -> np.ndarray:
    if not np.iterable(column):
        raise InputError(f"The column '{name}_mask' needs a mask for each row, not {column!r}.")
    masks = []
    for index, row in enumerate(column):
        if row is None:
            raise InputError(f"The column '{name}_mask' has no value in row {index}. {_NEEDS_MASK}")
        try:
            masks.append(read_mask(name, spec, row))
        except ValueError as error:
            raise InputError(f"The column '{name}_mask' does not fit, in row {index}. {error}") from None
    return np.array(masks)


def initial_internals_of(recurrent: Mapping[str, Shape], preprocessing: Preprocessing) -> Internals:
    """The recurrent state and the past frames at the start of an episode: all zeros."""
    past = {name: spec.shape for name, spec in preprocessing.past.items()}
    shapes = {**recurrent, **past, **({STARTED: ()} if past else {})}
    return {name: np.zeros(shape, np.float32) for name, shape in shapes.items()}


def read_internals(given: Mapping[str, Any], first: Internals, lead: tuple[int, ...]) -> Internals:
    """Check that a caller's internals have the shapes of `first`, behind the axes `lead`. If empty, use `first`."""
    initial = {name: np.broadcast_to(value, lead + value.shape) for name, value in first.items()}
    if not given:
        return initial
    wanted, found = ({name: np.shape(v) for name, v in part.items()} for part in (initial, given))
    if found != wanted:
        raise InputError(f"The internals have the shapes {found}, but this policy's are {wanted}.")
    return {name: np.array(given[name], value.dtype) for name, value in initial.items()}

"""States and actions as columns of numbers. A policy that has learned from a log also takes that log's columns."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from .arrays import Arrays
from .errors import InputError
from .specs import Specs


def plain_name(name: object) -> str:
    """Names of columns are compared without regard to letter case, spaces and underscores."""
    return re.sub(r"[\s_]+", "_", str(name).strip().casefold())


def element_names(specs: Specs, logged: Sequence[str] = ()) -> dict[str, list[str]]:
    """For each spec, a name for each of its elements: the next of the `logged` ones, or else one such as `state[0]`."""
    given = iter(logged)
    return {
        name: [next(given, f"{name}[{index}]" if spec.size > 1 else name) for index in range(spec.size)]
        for name, spec in specs.items()
    }


def as_table(arrays: Sequence[np.ndarray], most: int | None = None) -> np.ndarray:
    """Batches of arrays side by side in float64, with a column for each of the first `most` elements."""
    return np.concatenate([each.reshape(len(each), -1)[:, :most] for each in arrays], 1, dtype=float)[:, :most]


@dataclass(frozen=True)
class LogColumns:
    """Each lists the elements of the states, of the actions and of their masks, in order."""

    observations: tuple[str, ...]
    actions: tuple[str, ...]
    mask: tuple[str, ...] = ()

    def apply_to(self, names: Collection[str], states: Specs) -> bool:
        """Whether a request with these names means the log's columns. One of those may be called `state` too."""
        return set(map(plain_name, self.observations)) <= set(map(plain_name, names)) or not set(states) <= set(names)

    def joined(self, given: Mapping[str, Any], states: Specs, actions: Specs) -> dict[str, Any]:
        """`given`, with the log's columns joined into states and masks."""
        by_name = {plain_name(name): value for name, value in given.items()}
        if len(by_name) < len(given):
            raise InputError(f"Two of the columns {list(given)} differ only in case or spaces.")

        def table(names: tuple[str, ...]) -> np.ndarray:
            if missing := [name for name in names if by_name.get(plain_name(name)) is None]:
                raise InputError(f"The column {missing[0]!r} is missing. This policy takes {list(names)}.")
            try:
                return np.stack([np.array(by_name[plain_name(name)], float).reshape(-1) for name in names], 1)
            except (TypeError, ValueError):
                raise InputError(f"The columns {list(names)} need one number in each row.") from None

        own = set(map(plain_name, (*self.observations, *self.mask)))
        joined = {name: value for name, value in given.items() if plain_name(name) not in own}
        parts = np.split(table(self.observations), np.cumsum([spec.size for spec in states.values()]), 1)
        joined |= {
            name: part.reshape(-1, *spec.shape) for (name, spec), part in zip(states.items(), parts, strict=False)
        }
        discrete = {f"{name}_mask": spec for name, spec in actions.items() if spec.choices}
        if self.mask and not discrete.keys() <= joined.keys():
            ends = np.cumsum([spec.possible.sum() for spec in discrete.values()])
            joined |= dict(zip(discrete, np.split(table(self.mask), ends, 1), strict=False))
        return joined

    def split(self, actions: Arrays) -> dict[str, np.ndarray]:
        """A batch of actions as the log's columns."""
        elements = (column for value in actions.values() for column in value.reshape(len(value), -1).T)
        return dict(zip(self.actions, elements, strict=True))

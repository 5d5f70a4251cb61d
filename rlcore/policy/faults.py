"""Finds inputs on which a policy cannot act: states that are not finite, and masks that allow no action."""

from typing import NamedTuple

import numpy as np

from .arrays import Arrays

_MESSAGES = {
    "state": "The observation {name!r} is not finite",
    "reward": "The reward is not finite",
    "mask": "The mask of action {name!r} allows no value",
}
EMPTY_MASK_HINT = " If that ends the episode, set environment.empty_mask to terminate."


class Fault(NamedTuple):
    kind: str
    name: str
    row: int

    def __str__(self) -> str:
        return _MESSAGES[self.kind].format(name=self.name)


def first_fault(states: Arrays, masks: Arrays) -> Fault | None:
    """The first non-finite state or empty mask in a batch, if there is one."""
    for name, value in states.items():
        if value.dtype.kind == "f" and not np.isfinite(value).all():
            return Fault("state", name, int(np.argwhere(~np.isfinite(value))[0, 0]))
    for name, mask in masks.items():
        if not mask.any(-1).all():
            return Fault("mask", name, int(np.argwhere(~mask.any(-1))[0, 0]))
    return None

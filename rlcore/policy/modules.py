"""The parts from which networks are built: weights, modules, and the pass that runs them."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from .arrays import Array, Arrays, Namespace, Random, Shape


@dataclass(frozen=True)
class Weight:
    """A float32 array that is yet to be made."""

    shape: Shape
    initializer: Any = "zeros"
    """An initialiser's name, a constant or an array."""
    gain: float = 1.0
    regularized: bool = False
    """L2 regularisation and weight decay shrink it. Biases and scales are left alone."""
    trainable: bool = True
    """Otherwise gradients leave it, and a learning pass may replace it in its `params`."""
    copy_of: str | None = None
    """The name of a weight whose first value it shares."""


@dataclass
class ForwardPass:
    """One run through networks.

    Inputs and outputs have the leading axes `lead`, which layers see merged into one axis of rows. Without
    `first`, the rows are independent steps and `internals` has one row for each. With it, `lead` is
    `[time, batch]`, `internals` holds the state before the first step, and `first` marks the later steps that
    begin an episode. Recurrent layers replace their entries of `internals`.
    """

    xp: Namespace
    params: Arrays
    lead: Shape
    internals: dict[str, Array]
    first: Array | None = None
    random: Random | None = None
    """Given while training. Without it, networks and actions are deterministic."""
    learning: bool = False
    """A gradient is taken through this pass. Only then does dropout apply."""


@dataclass(frozen=True)
class Module:
    """A pure function of a pass and inputs, with the weights and the recurrent state that it reads."""

    apply: Callable[..., Any]
    shape: Shape
    """The shape of one row of output."""
    weights: Mapping[str, Weight] = field(default_factory=dict)
    internals: Mapping[str, Shape] = field(default_factory=dict)


def combine(apply: Callable[..., Any], shape: Shape, *parts: Module) -> Module:
    """A module whose `apply` calls `parts`."""
    return Module(
        apply,
        shape,
        {name: weight for part in parts for name, weight in part.weights.items()},
        {name: size for part in parts for name, size in part.internals.items()},
    )

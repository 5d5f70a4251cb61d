"""The building blocks of networks: weights, modules, and the context of one forward pass."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from .arrays import Array, Arrays, Namespace, Random, Shape


@dataclass(frozen=True)
class Weight:
    """Describes a float32 array of weights, and how to initialise it. The values themselves are held elsewhere."""

    shape: Shape
    initializer: Any = "zeros"
    """An initialiser's name, a constant or an array."""
    gain: float = 1.0
    regularized: bool = False
    """Whether L2 regularisation and weight decay apply. They do not to biases and scales."""
    trainable: bool = True
    """If false, it gets no gradient, but a forward pass with `learning` may replace it in its `params`."""
    copy_of: str | None = None
    """The name of another weight whose initial value it copies, as in a target network."""


@dataclass
class ForwardPass:
    """Everything that modules need, besides their input, in one forward pass. The code calls it `fwd`.

    Inputs and outputs have the leading axes `lead`, which layers see flattened into one axis of rows. `internals` is
    the recurrent state, and recurrent layers replace their entries in it.

    If `first` is None, the rows are independent steps, and `internals` has a row for each. Otherwise `lead` is `[time,
    batch]`, `internals` is the state before the first step, and `first` marks later steps that begin an episode.
    """

    xp: Namespace
    params: Arrays
    lead: Shape
    internals: dict[str, Array]
    first: Array | None = None
    random: Random | None = None
    """The source of random numbers. If it is None, networks and actions are deterministic."""
    learning: bool = False
    """Whether a gradient is taken through this pass. Dropout and batch statistics apply only then."""
    action_random: Mapping[str, Random] = field(default_factory=dict)
    """By action name, the random numbers to sample that action with, in place of `random`."""


@dataclass(frozen=True)
class Module:
    """A network or a part of one: the function `apply(fwd, *inputs)`, and the weights and recurrent state it reads."""

    apply: Callable[..., Any]
    shape: Shape
    """The shape of one row of output."""
    weights: Mapping[str, Weight] = field(default_factory=dict)
    internals: Mapping[str, Shape] = field(default_factory=dict)


def combine(apply: Callable[..., Any], shape: Shape, *parts: Module) -> Module:
    """A module whose `apply` calls `parts`, and which therefore has all their weights and recurrent state."""
    return Module(
        apply,
        shape,
        {name: weight for part in parts for name, weight in part.weights.items()},
        {name: size for part in parts for name, size in part.internals.items()},
    )

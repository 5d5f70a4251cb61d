"""Settings of each type of layer that `network.layers` and `network.branches` can list."""

import reprlib
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import BeforeValidator, Field, JsonValue, model_validator

from rlcore.config.base import AnyCase, Count, Described, Number, Section, lower, named_type, read_number

INITIALIZERS = ("zeros", "ones", "normal", "normal-relu", "orthogonal", "orthogonal-relu")
_WANTED = f"{', '.join(INITIALIZERS)}, a number or an array of numbers"


def _initializer(value: Any) -> Any:
    """Validate an initialiser's name, a constant or an array. An array's shape is checked when the layer is built."""
    value = lower(read_number(value))
    if isinstance(value, str):
        if value not in INITIALIZERS:
            raise ValueError(f"must be {_WANTED}, not {value!r}")
        return value
    try:
        array = np.asarray(value)
    except ValueError:
        raise ValueError("the array's rows have different lengths") from None
    if array.dtype.kind not in "fiu":
        raise ValueError(f"must be {_WANTED}, not {reprlib.repr(value)}")
    if not (np.abs(array) <= float(np.finfo(np.float32).max)).all():
        raise ValueError("must be finite in float32")
    return array.tolist()


Initializer = Annotated[JsonValue, BeforeValidator(_initializer), Described(_WANTED)]
Activation = Annotated[Literal["tanh", "relu", "elu", "silu", "sigmoid", "linear"], AnyCase]
Size = Annotated[Count, Field(le=65_536)]


class Dense(Section):
    """A fully connected layer on the flattened input. Its kernel is `[inputs, size]`."""

    type: Literal["dense"]
    size: Size
    activation: Activation | None = None
    """By default `network.activation`."""
    initializer: Initializer = "orthogonal-relu"


class Convolution(Section):
    """Convolves the first one or two axes, with the rest as channels. Its kernel is `[*window, channels, size]`."""

    type: Literal["conv1d", "conv2d"]
    size: Size
    """Output channels."""
    window: Size = 3
    stride: Size = 1
    padding: Annotated[Literal["valid", "same"], AnyCase] = "valid"
    activation: Activation = "relu"
    initializer: Initializer = "orthogonal-relu"


class Pooling(Section):
    """Max or mean pooling of an input of shape `[length, channels]` or `[height, width, channels]`."""

    type: Literal["pooling"]
    reduction: Annotated[Literal["max", "mean"], AnyCase] = "max"
    window: Size | None = None
    """If null, pooling is global: all positions are reduced to one."""
    stride: Size | None = None
    """By default equal to `window`."""

    @model_validator(mode="after")
    def _check_stride(self) -> Self:
        if self.stride and not self.window:
            raise ValueError("a stride needs a window")
        return self


class Reshaping(Section):
    """`flatten` turns the input into a vector. `channels_last` moves its first axis to the end."""

    type: Literal["flatten", "channels_last"]


class Embedding(Section):
    """A learned vector for each value of a bool or int state. It must come first. Its table is `[values, size]`."""

    type: Literal["embedding"]
    size: Size
    initializer: Initializer = "normal"


class LayerNorm(Section):
    """Layer normalisation: standardises the last axis, then applies a learned scale and shift."""

    type: Literal["layer_norm"]


class BatchNorm(Section):
    """Batch normalisation. A gradient step standardises over its batch, and acting uses the running averages."""

    type: Literal["batch_norm"]
    activation: Activation = "linear"
    momentum: Annotated[Number, Field(ge=0, lt=1)] = 0.99
    """The weight of the old running average in each gradient step."""


class Dropout(Section):
    """Dropout. It applies in gradient steps only, never while acting."""

    type: Literal["dropout"]
    rate: Annotated[Number, Field(ge=0, lt=1)]


class Recurrent(Section):
    """A recurrent layer on the flattened input."""

    type: Literal["lstm", "gru"]
    size: Size = 64
    initializer: Initializer = "orthogonal"
    """The initialiser of the input kernel, whose shape is `[inputs, gates * size]`."""


Layer = Dense | Convolution | Pooling | Reshaping | Embedding | LayerNorm | BatchNorm | Dropout | Recurrent
Layers = tuple[Annotated[Layer, Field(discriminator="type"), BeforeValidator(named_type)], ...]

"""Convolution and pooling over one or two spatial axes, with the channels last."""

import math
from typing import Any

from .arrays import Array, Shape
from .errors import InputError
from .layers import activation_of
from .modules import ForwardPass, Module, Weight


def _output_sides(sides: Shape, window: int, stride: int, padding: str) -> Shape:
    if padding == "same":
        return tuple(math.ceil(side / stride) for side in sides)
    if min(sides) < window:
        raise InputError(f"its window of {window} is larger than its input, {list(sides)}")
    return tuple((side - window) // stride + 1 for side in sides)


def _as_2d(values: Shape) -> Shape:
    """A 1D shape as a 2D one of height 1, so that the 2D operations serve both."""
    return (1, *values)[-2:]


def convolution(
    axes: int,
    path: str,
    shape: Shape,
    size: int,
    window: int = 3,
    stride: int = 1,
    padding: str = "valid",
    activation: str = "relu",
    initializer: Any = "orthogonal-relu",
) -> Module:
    if len(shape) < axes:
        raise InputError(f"it needs {axes} or more axes, but its input is {list(shape)}")
    sides, channels, activate = shape[:axes], math.prod(shape[axes:]), activation_of(activation)
    output, windows = (*_output_sides(sides, window, stride, padding), size), (window,) * axes
    kernel, bias = f"{path}/kernel", f"{path}/bias"

    def apply(fwd: ForwardPass, x: Array) -> Array:
        xp = fwd.xp
        x = xp.reshape(x, (-1, *_as_2d(sides), channels))
        w = xp.reshape(fwd.params[kernel], (*_as_2d(windows), channels, size))
        return activate(xp, xp.reshape(xp.convolve(x, w, fwd.params[bias], stride, padding), (-1, *output)))

    weights = {kernel: Weight((*windows, channels, size), initializer, regularized=True), bias: Weight((size,))}
    return Module(apply, output, weights)


def pooling(
    path: str, shape: Shape, reduction: str = "max", window: int | None = None, stride: int | None = None
) -> Module:
    """Max or mean pooling of each channel: in windows, or without a `window` over all positions."""
    if len(shape) not in (2, 3):
        raise InputError(f"it needs [length, channels] or [height, width, channels], not {list(shape)}")
    sides, channels = shape[:-1], shape[-1]
    if window is None:
        axes = tuple(range(1, len(shape)))
        return Module(lambda fwd, x: (fwd.xp.max if reduction == "max" else fwd.xp.mean)(x, axes), (channels,))
    windows, step = _as_2d((window,) * len(sides)), stride or window
    output = (*_output_sides(sides, window, step, "valid"), channels)

    def apply(fwd: ForwardPass, x: Array) -> Array:
        x = fwd.xp.reshape(x, (-1, *_as_2d(sides), channels))
        return fwd.xp.reshape(fwd.xp.pool(x, windows, step, reduction), (-1, *output))

    return Module(apply, output)


def channels_last(path: str, shape: Shape) -> Module:
    if not shape:
        raise InputError("its input has no axis")
    return Module(lambda fwd, x: fwd.xp.transpose(x, (0, *range(2, len(shape) + 1), 1)), (*shape[1:], shape[0]))

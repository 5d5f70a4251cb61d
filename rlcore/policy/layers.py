"""Layers. Each builder takes the name prefix of its weights, the shape of one input row, and its options."""

import math
from collections.abc import Callable
from typing import Any, cast

from .arrays import Array, Namespace, Shape
from .errors import InputError
from .modules import ForwardPass, Module, Weight

ACTIVATIONS = ("tanh", "relu", "elu", "silu", "sigmoid", "linear")
NOISE = 0.5
"""A noisy layer's initial noise scale is this divided by the square root of its number of inputs."""


def activation_of(name: str) -> Callable[[Namespace, Array], Array]:
    if name not in ACTIVATIONS:
        raise InputError(f"Unknown activation {name!r}. The activations are {', '.join(ACTIVATIONS)}.")
    return lambda xp, x: getattr(xp, name)(x)


def dense(
    path: str,
    shape: Shape,
    size: int,
    activation: str = "linear",
    initializer: Any = "orthogonal-relu",
    gain: float = 1.0,
    noisy: bool = False,
) -> Module:
    """activation(x W + b), on the flattened input.

    `noisy` adds factorised Gaussian noise of a learned scale to W and b (Fortunato et al., 2018) if `fwd.random` is
    set. All rows of a forward pass get the same noise.
    """
    kernel, bias, inputs, activate = f"{path}/kernel", f"{path}/bias", math.prod(shape), activation_of(activation)
    weights = {kernel: Weight((inputs, size), initializer, gain, regularized=True), bias: Weight((size,))}
    if noisy:
        weights |= {f"{name}_noise": Weight(w.shape, NOISE / math.sqrt(inputs)) for name, w in weights.items()}

    def apply(fwd: ForwardPass, x: Array) -> Array:
        xp, w, b = fwd.xp, fwd.params[kernel], fwd.params[bias]
        if noisy and fwd.random:
            normal = fwd.random.normal((inputs + size,))
            noise = xp.sign(normal) * xp.sqrt(xp.abs(normal))
            w = w + fwd.params[f"{kernel}_noise"] * (noise[:inputs, None] * noise[inputs:])
            b = b + fwd.params[f"{bias}_noise"] * noise[inputs:]
        x = x if len(shape) == 1 else xp.reshape(x, (-1, inputs))
        return activate(xp, xp.matmul(x, w) + b)

    return Module(apply, (size,), weights)


def flatten(path: str, shape: Shape) -> Module:
    size = math.prod(shape)
    return Module(lambda fwd, x: x if len(shape) == 1 else fwd.xp.reshape(x, (-1, size)), (size,))


def embedding(path: str, shape: Shape, size: int, choices: int = 0, initializer: Any = "normal") -> Module:
    """A learned vector for each of an int's values."""
    if not choices:
        raise InputError("it must be the first layer on a bool state, or on an int state with a number of values")
    table = f"{path}/table"

    def apply(fwd: ForwardPass, x: Array) -> Array:
        return fwd.xp.take(fwd.params[table], fwd.xp.clip(fwd.xp.cast(x, "int64"), 0, choices - 1))

    return Module(
        apply,
        (*shape, size),
        {table: Weight((choices, size), initializer, math.sqrt(choices / size), regularized=True)},
    )


def layer_norm(path: str, shape: Shape, activation: str = "linear") -> Module:
    """activation((x - mean) / sqrt(variance + 1e-5) * scale + shift), along the last axis (Ba et al., 2016)."""
    if not shape:
        raise InputError("its input has no axis")
    scale, shift, activate = f"{path}/scale", f"{path}/shift", activation_of(activation)

    def apply(fwd: ForwardPass, x: Array) -> Array:
        xp, x = fwd.xp, x - fwd.xp.mean(x, -1, keepdims=True)
        x = x / xp.sqrt(xp.mean(x * x, -1, keepdims=True) + 1e-5)
        return activate(xp, x * fwd.params[scale] + fwd.params[shift])

    return Module(apply, shape, {scale: Weight(shape[-1:], "ones"), shift: Weight(shape[-1:])})


def batch_norm(path: str, shape: Shape, activation: str = "linear", momentum: float = 0.99) -> Module:
    """The same over the rows of a batch, and over all axes but the last (Ioffe and Szegedy, 2015).

    If `fwd.learning`, it uses the batch's mean and variance, and updates their running averages in `fwd.params`.
    Otherwise it uses those averages.
    """
    scale, shift, means, variances = (f"{path}/{part}" for part in ("scale", "shift", "mean", "variance"))
    axes, size, activate = tuple(range(max(len(shape), 1))), shape[-1:], activation_of(activation)

    def apply(fwd: ForwardPass, x: Array) -> Array:
        xp, params = fwd.xp, cast(dict[str, Array], fwd.params)
        mean, variance = params[means], params[variances]
        if fwd.learning:
            mean = xp.mean(x, axes)
            variance = xp.mean((x - mean) * (x - mean), axes)
            params[means] = momentum * params[means] + (1 - momentum) * mean
            params[variances] = momentum * params[variances] + (1 - momentum) * variance
        return activate(xp, (x - mean) * (params[scale] / xp.sqrt(variance + 1e-3)) + params[shift])

    statistics = {means: Weight(size, trainable=False), variances: Weight(size, "ones", trainable=False)}
    return Module(apply, shape, {scale: Weight(size, "ones"), shift: Weight(size), **statistics})


def dropout(path: str, shape: Shape, rate: float) -> Module:
    """If `fwd.learning`, zeroes a fraction `rate` of the inputs, and scales up the rest to keep the mean."""

    def apply(fwd: ForwardPass, x: Array) -> Array:
        if not (fwd.learning and fwd.random):
            return x
        return fwd.xp.where(fwd.random.uniform(tuple(x.shape)) < rate, 0.0, x / (1 - rate))

    return Module(apply, shape)


def lstm(path: str, shape: Shape, size: int, initializer: Any = "orthogonal") -> Module:
    """Long short-term memory (Hochreiter and Schmidhuber, 1997), with a forget bias of 1."""

    def cell(fwd: ForwardPass, state: tuple, gates: Array) -> tuple:
        xp, (h, c) = fwd.xp, state
        i, f, g, o = xp.split(gates + xp.matmul(h, fwd.params[f"{path}/recurrent"]), 4)
        c = xp.sigmoid(f + 1) * c + xp.sigmoid(i) * xp.tanh(g)
        return xp.sigmoid(o) * xp.tanh(c), c

    return _recurrent(path, shape, size, initializer, cell, gates=4, state=("h", "c"))


def gru(path: str, shape: Shape, size: int, initializer: Any = "orthogonal") -> Module:
    """Gated recurrent unit (Cho et al., 2014), with the reset gate applied after the matrix product."""

    def cell(fwd: ForwardPass, state: tuple, gates: Array) -> tuple:
        xp, (h,) = fwd.xp, state
        x_keep, x_reset, x_new = xp.split(gates, 3)
        h_keep, h_reset, h_new = xp.split(xp.matmul(h, fwd.params[f"{path}/recurrent"]), 3)
        keep = xp.sigmoid(x_keep + h_keep)
        return (keep * h + (1 - keep) * xp.tanh(x_new + xp.sigmoid(x_reset + h_reset) * h_new),)

    return _recurrent(path, shape, size, initializer, cell, gates=3, state=("h",))


def _recurrent(
    path: str,
    shape: Shape,
    size: int,
    initializer: Any,
    cell: Callable[[ForwardPass, tuple, Array], tuple],
    gates: int,
    state: tuple[str, ...],
) -> Module:
    """Runs `cell` for one step or over a sequence. One matrix product projects the inputs of all time steps."""
    project = dense(path, shape, gates * size, initializer=initializer)
    names = [f"{path}/{part}" for part in state]

    def apply(fwd: ForwardPass, x: Array) -> Array:
        xp, x, carry = fwd.xp, project.apply(fwd, x), tuple(fwd.internals[name] for name in names)

        def step(carry: tuple, inputs: tuple) -> tuple[tuple, Array]:
            projected, keep = inputs
            carry = cell(fwd, tuple(part * keep for part in carry), projected)
            return carry, carry[0]

        if fwd.first is None:
            carry = cell(fwd, carry, x)
            output = carry[0]
        else:
            inputs = xp.reshape(x, (*fwd.lead, gates * size)), xp.cast(~fwd.first, "float32")[..., None]
            carry, outputs = xp.scan(step, carry, inputs, like=carry[0])
            output = xp.reshape(outputs, (-1, size))
        fwd.internals.update(zip(names, carry, strict=True))
        return output

    weights = {**project.weights, f"{path}/recurrent": Weight((size, gates * size), "orthogonal", regularized=True)}
    return Module(apply, (size,), weights, dict.fromkeys(names, (size,)))

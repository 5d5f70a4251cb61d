"""The array functions in which policies are written, so that one definition runs on NumPy and on TensorFlow.

Policy code takes a `Namespace`, called `xp`, and otherwise uses only operators. This file has the NumPy namespace.
Training passes a TensorFlow subclass with the same functions.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol, TypeAlias

import numpy as np

Array: TypeAlias = np.ndarray[Any, Any]
"""A NumPy array or a TensorFlow tensor, as the namespace in use decides.

TensorFlow has no type annotations, so mypy accepts its tensors here, and checks them against NumPy's interface.
"""
Arrays = Mapping[str, Array]
Shape = tuple[int, ...]
Axis = int | tuple[int, ...] | None


def under(prefix: str, arrays: Arrays) -> dict[str, Array]:
    """The arrays whose names begin with `prefix`, with the prefix removed."""
    return {name.removeprefix(prefix): value for name, value in arrays.items() if name.startswith(prefix)}


def prefixed(**groups: Arrays) -> dict[str, Array]:
    """Merge groups of arrays into one mapping, with names of the form `group/name`."""
    return {f"{group}/{name}": value for group, values in groups.items() for name, value in values.items()}


def _patches(x: Array, window: Shape, stride: int) -> Array:
    return np.lib.stride_tricks.sliding_window_view(x, window, (1, 2))[:, ::stride, ::stride]


class Namespace:
    """Array functions on NumPy."""

    abs: Callable[..., Array] = staticmethod(np.abs)
    batch_matmul: Callable[..., Array] = staticmethod(np.matmul)
    broadcast_to: Callable[..., Array] = staticmethod(np.broadcast_to)
    cast: Callable[..., Array] = staticmethod(np.asarray)
    concat: Callable[..., Array] = staticmethod(np.concatenate)
    exp: Callable[..., Array] = staticmethod(np.exp)
    isfinite: Callable[..., Array] = staticmethod(np.isfinite)
    log: Callable[..., Array] = staticmethod(np.log)
    matmul: Callable[..., Array] = staticmethod(np.matmul)
    maximum: Callable[..., Array] = staticmethod(np.maximum)
    minimum: Callable[..., Array] = staticmethod(np.minimum)
    round: Callable[..., Array] = staticmethod(np.rint)
    sign: Callable[..., Array] = staticmethod(np.sign)
    sqrt: Callable[..., Array] = staticmethod(np.sqrt)
    stack: Callable[..., Array] = staticmethod(np.stack)
    tanh: Callable[..., Array] = staticmethod(np.tanh)
    where: Callable[..., Any] = staticmethod(np.where)
    zeros_like: Callable[..., Array] = staticmethod(np.zeros_like)

    def transpose(self, x: Array, axes: Sequence[int]) -> Array:
        return x.transpose(axes)

    def by_rows(self, function: Callable[[Array], Array], x: Array) -> Array:
        """`function(x)`, for a costly function that treats rows independently. TensorFlow may split the batch."""
        return function(x)

    def convolve(self, x: Array, kernel: Array, bias: Array, stride: int, padding: str) -> Array:
        """Convolve `[rows, height, width, channels]` with a `[height, width, channels, outputs]` kernel."""
        if padding == "same":
            sides = zip(x.shape[1:3], kernel.shape, strict=False)
            gaps = [max(window - (side % stride or stride), 0) for side, window in sides]
            x = np.pad(x, [(0, 0), *((gap // 2, gap - gap // 2) for gap in gaps), (0, 0)])
        patches = _patches(x, kernel.shape[:2], stride).transpose(0, 1, 2, 4, 5, 3)
        rows, height, width = patches.shape[:3]
        products = patches.reshape(rows, height * width, -1) @ kernel.reshape(-1, kernel.shape[-1])
        return products.reshape(rows, height, width, -1) + bias

    def pool(self, x: Array, window: Shape, stride: int, reduction: str) -> Array:
        """Pool `[rows, height, width, channels]`. `reduction` is `max` or `mean`."""
        return (np.max if reduction == "max" else np.mean)(_patches(x, window, stride), (-2, -1))

    def reshape(self, x: Array, shape: Sequence[int]) -> Array:
        return x.reshape(shape)

    def split(self, x: Array, parts: int) -> list[Array]:
        """Equal parts along the last axis."""
        size = x.shape[-1] // parts
        return [x[..., i * size : (i + 1) * size] for i in range(parts)]

    def take(self, table: Array, indices: Array) -> Array:
        return table[indices]

    def one_hot(self, indices: Array, size: int) -> Array:
        return (indices[..., None] == np.arange(size)).astype(np.float32)

    def clip(self, x: Array, low: Array | float | np.floating, high: Array | float | np.floating) -> Array:
        return self.minimum(self.maximum(x, low), high)

    def sum(self, x: Array, axis: Axis = None, keepdims: bool = False) -> Array:
        return x.sum(axis, keepdims=keepdims)

    def mean(self, x: Array, axis: Axis = None, keepdims: bool = False) -> Array:
        return x.mean(axis, keepdims=keepdims)

    def max(self, x: Array, axis: Axis = None, keepdims: bool = False) -> Array:
        return x.max(axis, keepdims=keepdims)

    def any(self, x: Array, axis: Axis = None) -> Any:
        return x.any(axis)

    def argmax(self, x: Array) -> Array:
        """The index of the first largest entry along the last axis, as int64."""
        return x.argmax(-1)

    def relu(self, x: Array) -> Array:
        return np.maximum(x, 0)

    def elu(self, x: Array) -> Array:
        return np.where(x > 0, x, np.expm1(np.minimum(x, 0)))

    def sigmoid(self, x: Array) -> Array:
        return 0.5 * np.tanh(0.5 * x) + 0.5

    def silu(self, x: Array) -> Array:
        return x * self.sigmoid(x)

    def linear(self, x: Array) -> Array:
        return x

    def softplus(self, x: Array) -> Array:
        return np.logaddexp(x, 0)

    def lgamma(self, x: Array) -> Array:
        return np.vectorize(math.lgamma, [np.float32])(x)

    def digamma(self, x: Array) -> Array:
        """The asymptotic series at x + 6, where it is accurate, brought back by psi(x) = psi(x + 1) - 1 / x."""
        y = x + 6
        return np.log(y) - 1 / (2 * y) - 1 / (12 * y**2) + 1 / (120 * y**4) - sum(1 / (x + i) for i in range(6))

    def log_softmax(self, x: Array) -> Array:
        shifted = x - x.max(-1, keepdims=True)
        return shifted - np.log(np.exp(shifted).sum(-1, keepdims=True))

    def scan(self, step: Callable[[Any, Any], tuple[Any, Array]], carry: Any, xs: tuple, like: Array) -> tuple:
        """Run `carry, y = step(carry, x)` along the first axis of `xs`. Each `y` has the shape of `like`."""
        ys = []
        for x in zip(*xs, strict=True):
            carry, y = step(carry, x)
            ys.append(y)
        return carry, self.stack(ys)


class _RowByRow(Namespace):
    """Multiplies each row separately, so that an action does not depend on the batch size, as BLAS's rounding does."""

    matmul = staticmethod(lambda x, w: np.matmul(x[..., None, :], w)[..., 0, :])


NUMPY = Namespace()
ROW_BY_ROW: Namespace = _RowByRow()


class Random(Protocol):
    """A stream of float32 random numbers. Every call gives new ones."""

    def uniform(self, shape: Shape) -> Array:
        """Uniform numbers strictly between 0 and 1."""

    def normal(self, shape: Shape) -> Array:
        """Standard normal numbers."""


class NumpyRandom:
    """`Random` on a NumPy generator."""

    def __init__(self, generator: np.random.Generator) -> None:
        self.generator = generator

    def uniform(self, shape: Shape) -> Array:
        return np.maximum(self.generator.random(shape, np.float32), np.float32(2**-25))

    def normal(self, shape: Shape) -> Array:
        return self.generator.standard_normal(shape, np.float32)

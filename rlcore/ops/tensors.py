"""The array namespace on TensorFlow, and helpers for weighted means and flat vectors."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence

from tensorflow.compiler.tf2xla.python.xla import optimization_barrier

from rlcore.backend.tensorflow import tf
from rlcore.ops.loops import scan
from rlcore.policy import Specs
from rlcore.policy.arrays import Array, Arrays, Axis, Namespace, Shape

_PIECE_ELEMENTS = 400_000
_MOST_PIECES = 4


def _in_xla() -> bool:
    return not tf.executing_eagerly() and tf.__internal__.get_enclosing_xla_context() is not None


class TensorFlow(Namespace):
    abs = staticmethod(tf.abs)
    batch_matmul = staticmethod(tf.matmul)
    broadcast_to = staticmethod(tf.broadcast_to)
    concat = staticmethod(tf.concat)
    digamma = staticmethod(tf.math.digamma)
    elu = staticmethod(tf.nn.elu)
    exp = staticmethod(tf.exp)
    isfinite = staticmethod(tf.math.is_finite)
    lgamma = staticmethod(tf.math.lgamma)
    log = staticmethod(tf.math.log)
    log_softmax = staticmethod(tf.nn.log_softmax)
    matmul = staticmethod(tf.matmul)
    maximum = staticmethod(tf.maximum)
    minimum = staticmethod(tf.minimum)
    relu = staticmethod(tf.nn.relu)
    round = staticmethod(tf.round)
    scan = staticmethod(scan)
    sigmoid = staticmethod(tf.sigmoid)
    sign = staticmethod(tf.sign)
    softplus = staticmethod(tf.nn.softplus)
    sqrt = staticmethod(tf.sqrt)
    stack = staticmethod(tf.stack)
    take = staticmethod(tf.gather)
    tanh = staticmethod(tf.tanh)
    transpose = staticmethod(tf.transpose)
    where = staticmethod(tf.where)
    zeros_like = staticmethod(tf.zeros_like)

    def cast(self, x: Array, dtype: str) -> Array:
        return tf.cast(x, dtype)

    def by_rows(self, function: Callable[[Array], Array], x: Array) -> Array:
        """Splits a large batch to use all cores. The split depends only on the shape, so runs repeat."""
        rows = x.shape[0] or 0
        count = min(rows * x.shape[1:].num_elements() // _PIECE_ELEMENTS, rows, _MOST_PIECES)
        if count < 2 or tf.executing_eagerly() or _in_xla():
            return function(x)
        return tf.concat([function(piece) for piece in tf.split(x, [(rows + i) // count for i in range(count)])], 0)

    def convolve(self, x: Array, kernel: Array, bias: Array, stride: int, padding: str) -> Array:
        return tf.nn.bias_add(tf.nn.conv2d(x, kernel, stride, padding.upper()), bias)

    def pool(self, x: Array, window: Shape, stride: int, reduction: str) -> Array:
        return (tf.nn.max_pool2d if reduction == "max" else tf.nn.avg_pool2d)(x, window, stride, "VALID")

    def reshape(self, x: Array, shape: Sequence[int]) -> Array:
        return x if tuple(x.shape) == tuple(shape) else tf.reshape(x, shape)

    def split(self, x: Array, parts: int) -> list[Array]:
        return tf.split(x, parts, -1)

    def one_hot(self, indices: Array, size: int) -> Array:
        return tf.one_hot(indices, size)

    def sum(self, x: Array, axis: Axis = None, keepdims: bool = False) -> Array:
        return tf.reduce_sum(x, axis, keepdims)

    def mean(self, x: Array, axis: Axis = None, keepdims: bool = False) -> Array:
        return tf.reduce_mean(x, axis, keepdims)

    def max(self, x: Array, axis: Axis = None, keepdims: bool = False) -> Array:
        return tf.reduce_max(x, axis, keepdims)

    def any(self, x: Array, axis: Axis = None) -> Array:
        return tf.reduce_any(x, axis)

    def argmax(self, x: Array) -> Array:
        return tf.argmax(x, -1)


TENSORFLOW: Namespace = TensorFlow()


def computed_once(x: Array) -> Array:
    """Keeps XLA from fusing `x` into a larger computation, which would compute it again for every element."""
    return optimization_barrier(x)[0] if _in_xla() else x


def weighted_mean(x: Array, weights: Array) -> Array:
    """sum(weights * x) / sum(weights), or 0 if no weight is positive."""
    return tf.reduce_sum(x * (weights / tf.maximum(tf.reduce_sum(weights), 1e-8)))


def weighted_variance(x: Array, weights: Array) -> Array:
    return weighted_mean(tf.square(x - weighted_mean(x, weights)), weights)


def standardize(x: Array, weights: Array) -> Array:
    """`x` with weighted mean 0 and variance 1. A single value, which has no spread, stays as it is."""
    scaled = (x - weighted_mean(x, weights)) / (tf.sqrt(weighted_variance(x, weights)) + 1e-8)
    return tf.where(tf.reduce_sum(weights) > 1, scaled, x)


def sum_over_actions(parts: Iterable[Array]) -> Array:
    """Sums over all actions and their elements, to `[time, batch]`: for example, to a joint log-probability."""
    totals = [part if part.shape.rank == 2 else tf.reduce_sum(part, range(2, part.shape.rank)) for part in parts]
    return sum(totals[1:], totals[0])


def concat_elements(parts: Arrays, specs: Specs) -> Array:
    """Joins each action's `[time, batch, *shape, ...]` into one `[time, batch, element, ...]`."""
    rows = [tf.reshape(x, (*x.shape[:2], specs[n].size, *x.shape[2 + len(specs[n].shape) :])) for n, x in parts.items()]
    return tf.concat(rows, 2)


def where_rows(flags: Array, chosen: Array, other: Array) -> Array:
    """`chosen` in the rows that `flags` marks, and `other` elsewhere."""
    return tf.where(tf.reshape(flags, (*flags.shape, *[1] * (other.shape.rank - flags.shape.rank))), chosen, other)


def to_vector(tensors: Iterable[Array]) -> Array:
    """Tensors as one flat vector."""
    return tf.concat([TENSORFLOW.reshape(tf.convert_to_tensor(t), (t.shape.num_elements(),)) for t in tensors], 0)


def from_vector(vector: Array, shapes: Mapping[str, Shape]) -> dict[str, Array]:
    """The inverse of `to_vector`."""
    parts = tf.split(vector, [math.prod(shape) for shape in shapes.values()])
    return {name: TENSORFLOW.reshape(part, shape) for (name, shape), part in zip(shapes.items(), parts, strict=True)}

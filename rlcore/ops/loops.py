"""Loops that XLA compiles once, however many iterations they run."""

from collections.abc import Callable, Mapping
from typing import Any

from rlcore.backend.tensorflow import tf
from rlcore.policy import Array

Metrics = dict[str, Array]

MAX_METRICS = 32
"""Loop variables need their shapes before the body is traced, so metrics are packed into a vector of this size."""


def scan(step: Callable[[Any, Any], tuple[Any, Any]], carry: Any, xs: Any, like: Any, reverse: bool = False) -> tuple:
    """Run `carry, y = step(carry, x)` along the first axis of `xs`, and stack the `y`, shaped as `like`."""
    inputs = tf.nest.flatten(xs)
    length = inputs[0].shape[0]
    if length == 1:
        carry, y = step(carry, tf.nest.map_structure(lambda x: x[0], xs))
        return carry, tf.nest.map_structure(lambda part: part[None], y)
    sources = [tf.TensorArray(x.dtype, length, element_shape=x.shape[1:]).unstack(x) for x in inputs]
    targets = [tf.TensorArray(y.dtype, length, element_shape=y.shape) for y in tf.nest.flatten(like)]

    def body(iteration: Array, carry: Any, targets: list) -> tuple:
        index = length - 1 - iteration if reverse else iteration
        carry, y = step(carry, tf.nest.pack_sequence_as(xs, [source.read(index) for source in sources]))
        return (
            iteration + 1,
            carry,
            [t.write(index, part) for t, part in zip(targets, tf.nest.flatten(y), strict=True)],
        )

    _, carry, targets = tf.while_loop(
        lambda iteration, *_: iteration < length, body, (0, carry, targets), maximum_iterations=length
    )
    stacked = [
        tf.ensure_shape(t.stack(), (length, *y.shape)) for t, y in zip(targets, tf.nest.flatten(like), strict=True)
    ]
    return carry, tf.nest.pack_sequence_as(like, stacked)


def pack(metrics: Mapping[str, Array], names: list[str], size: int = MAX_METRICS) -> Array:
    """Scalar metrics as one vector of `size`. Their names are written into `names`."""
    if len(metrics) > size:
        raise ValueError(f"At most {size} metrics fit, not {len(metrics)}.")
    names[:] = metrics
    return tf.pad(tf.stack([tf.cast(value, tf.float32) for value in metrics.values()]), [(0, size - len(names))])


def repeat(count: Array | int, body: Callable[[Array, Any], tuple[Any, Metrics]], carry: Any) -> tuple[Any, Metrics]:
    """Run `carry, metrics = body(iteration, carry)` `count` times, and average the metrics."""
    if isinstance(count, int) and count == 1:
        return body(tf.constant(0, tf.int64), carry)
    names: list[str] = []
    iterations = tf.cast(count, tf.int64)

    def iterate(index: Array, carry: Any, total: Array) -> tuple:
        carry, metrics = body(index, carry)
        return index + 1, carry, total + pack(metrics, names)

    start = tf.constant(0, tf.int64), carry, tf.zeros(MAX_METRICS)
    _, carry, total = tf.while_loop(lambda index, *_: index < iterations, iterate, start)
    means = tf.unstack(total[: len(names)] / tf.maximum(tf.cast(iterations, tf.float32), 1))
    return carry, dict(zip(names, means, strict=True))

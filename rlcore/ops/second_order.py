"""What a natural gradient needs, on flat vectors: Hessian products, conjugate gradients and a line search."""

from collections.abc import Callable
from typing import Any

from rlcore.backend.tensorflow import tf
from rlcore.ops.loops import repeat
from rlcore.ops.tensors import TensorFlow
from rlcore.policy.arrays import Array, Namespace

Function = Callable[[Array], Array]
SHRINK = 0.8


class _Unrolling(TensorFlow):
    """XLA cannot compile the second derivative of a loop, so this unrolls recurrent layers."""

    def scan(self, step: Callable[[Any, Any], tuple[Any, Array]], carry: Any, xs: tuple, like: Array) -> tuple:  # type: ignore[override]
        return Namespace.scan(self, step, carry, tuple(map(tf.unstack, xs)), like)


TWICE_DIFFERENTIABLE: Namespace = _Unrolling()


def gradient(function: Function, point: Array) -> tuple[Array, Array]:
    """A scalar function's value and gradient."""
    point = tf.identity(point)  # so that other uses of the caller's tensor count as constants
    with tf.GradientTape(watch_accessed_variables=False) as tape:
        tape.watch(point)
        value = function(point)
    return value, tape.gradient(value, point, unconnected_gradients="zero")


def hessian_product(function: Function, point: Array, vector: Array) -> Array:
    """H v, as the gradient of (gradient . v), without forming H (Pearlmutter, 1994)."""
    return gradient(lambda x: tf.reduce_sum(gradient(function, x)[1] * vector), point)[1]


def conjugate_gradient(product: Function, b: Array, steps: Array) -> tuple[Array, Array]:
    """x with A x = b for a positive definite A, after `steps` iterations from 0, and x' A x."""

    def iterate(_: Array, carry: tuple) -> tuple[tuple, dict]:
        x, residual, direction = carry
        mapped, squared_norm = product(direction), tf.reduce_sum(residual * residual)
        alpha = tf.math.divide_no_nan(squared_norm, tf.reduce_sum(direction * mapped))
        alpha = tf.where(squared_norm > 1e-20, alpha, 0.0)
        next_residual = residual - alpha * mapped
        beta = tf.where(squared_norm > 1e-20, tf.reduce_sum(next_residual * next_residual) / squared_norm, 0.0)
        return (x + alpha * direction, next_residual, next_residual + beta * direction), {"residual": squared_norm}

    (x, residual, _), _ = repeat(steps, iterate, (tf.zeros_like(b), b, b))
    return x, tf.reduce_sum(x * (b - residual))


def backtrack(attempt: Callable[[Array], tuple[Array, Array]], otherwise: Array, tries: Array) -> tuple[Array, Array]:
    """The first of 1, 0.8, 0.64 and so on for which `attempt` gives (true, result). Failing that, 0 and `otherwise`."""

    def body(tried: Array, *_: Array) -> tuple:
        return tried + 1, *attempt(SHRINK**tried)

    start = tf.constant(0.0), tf.constant(False), otherwise
    tried, passed, result = tf.while_loop(lambda tried, passed, _: ~passed & (tried < tries), body, start)
    return tf.where(passed, SHRINK ** (tried - 1), 0.0), tf.where(passed, result, otherwise)

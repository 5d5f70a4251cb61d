"""Optimisers as pure functions of the state. They join all gradients into one vector, which takes few operations."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TypeVar

from rlcore.backend.tensorflow import tf
from rlcore.config.agents import LearningSettings
from rlcore.errors import InputError
from rlcore.ops.hyperparameters import Hyperparameters
from rlcore.ops.loops import Metrics
from rlcore.ops.tensors import from_vector, to_vector
from rlcore.policy.arrays import Array, Arrays, Shape
from rlcore.policy.modules import Weight

State = dict[str, Array]
"""All weights, optimiser moments and normalisers, by path."""
Aux = TypeVar("Aux")
Moments = tuple[Array, Array, Array]
"""The direction of the step, and the new first and second moments."""


def adam(gradient: Array, first: Array, second: Array, count: Array, hyper: Hyperparameters) -> Moments:
    """m / (sqrt(v) + epsilon), from bias-corrected moments that decay by 0.9 and 0.999 (Kingma and Ba, 2015)."""
    first = 0.9 * first + 0.1 * gradient
    second = 0.999 * second + 0.001 * gradient * gradient
    first_scale, second_scale = 1 / (1 - 0.9**count), 1 / (1 - 0.999**count)
    return first * first_scale / (tf.sqrt(second * second_scale) + hyper.optimizer_epsilon), first, second


def rmsprop(gradient: Array, first: Array, second: Array, count: Array, hyper: Hyperparameters) -> Moments:
    """m = momentum * m + g / (sqrt(v) + epsilon), where v is a mean of g ** 2 that decays by 0.99."""
    second = 0.99 * second + 0.01 * gradient * gradient
    return sgd(gradient / (tf.sqrt(second) + hyper.optimizer_epsilon), first, second, count, hyper)


def sgd(gradient: Array, first: Array, second: Array, count: Array, hyper: Hyperparameters) -> Moments:
    """m = momentum * m + g."""
    first = hyper.momentum * first + gradient
    return first, first, second


RULES = {"adam": adam, "adamw": adam, "rmsprop": rmsprop, "sgd": sgd}


@dataclass(frozen=True)
class Optimizer:
    """Updates the `trained` weights. Its moments are flat vectors in the state, under `path`."""

    path: str
    trained: Mapping[str, Weight]
    settings: LearningSettings

    @property
    def shapes(self) -> dict[str, Shape]:
        return {name: self.trained[name].shape for name in sorted(self.trained) if self.trained[name].trainable}

    @property
    def weights(self) -> dict[str, Weight]:
        """The optimiser's own state."""
        moment = Weight((sum(map(math.prod, self.shapes.values())),))
        return {f"{self.path}/first": moment, f"{self.path}/second": moment, f"{self.path}/count": Weight(())}

    def step(
        self, state: Arrays, loss: Callable[[Arrays], tuple[Array, Aux]], hyper: Hyperparameters
    ) -> tuple[State, Aux, Array]:
        """One gradient step on `loss(params)`, which returns the loss and anything else that the caller needs.

        Returns the new state, that auxiliary result, and the gradient's norm before clipping.
        """
        if missing := [name for name in (*self.shapes, *self.weights) if name not in state]:
            raise InputError(f"{missing[0]!r} is not in the state. Add its network or optimiser to `weights`.")
        state, variables = dict(state), [state[name] for name in self.shapes]
        regularized = [name for name, weight in self.trained.items() if weight.regularized and weight.trainable]
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(variables)
            total, aux = loss(state)
            if regularized and self.settings.uses("l2_regularization"):
                total += hyper.l2_regularization * sum(tf.nn.l2_loss(state[name]) for name in regularized)
        gradient = to_vector(tape.gradient(total, variables, unconnected_gradients="zero"))
        norm, limit = tf.sqrt(tf.reduce_sum(gradient * gradient)), hyper.max_gradient_norm
        gradient *= tf.where((limit > 0) & (norm > limit), limit / norm, 1.0)
        first, second, count = (state[name] for name in self.weights)
        direction, first, second = RULES[self.settings.optimizer](gradient, first, second, count + 1, hyper)
        steps = from_vector(hyper.learning_rate * direction, self.shapes)
        if self.settings.optimizer == "adamw":  # decoupled weight decay (Loshchilov and Hutter, 2019)
            steps |= {n: steps[n] + hyper.learning_rate * hyper.weight_decay * state[n] for n in regularized}
        updated = {name: state[name] - step for name, step in steps.items()}
        moments = dict(zip(self.weights, (first, second, count + 1), strict=True))
        return {**state, **updated, **moments}, aux, norm

    def minimize(
        self, state: Arrays, loss: Callable[[Arrays], tuple[Array, Metrics]], hyper: Hyperparameters
    ) -> tuple[State, Metrics]:
        """`step` for a loss that also returns metrics. The gradient's norm is added to them."""
        state, metrics, norm = self.step(state, loss, hyper)
        return state, {**metrics, "norm/gradient": norm}

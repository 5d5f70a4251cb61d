"""Optimisers as pure functions of the flat state. They work on one vector, so a step is a few operations."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from rlcore.config.agents import LearningSettings
from rlcore.ops import tf
from rlcore.ops.loops import Metrics
from rlcore.ops.tensors import from_vector, to_vector
from rlcore.policy.arrays import Array, Arrays, Shape
from rlcore.policy.modules import Weight

State = dict[str, Array]
Loss = Callable[[Arrays], tuple[Array, Metrics]]
Moments = tuple[Array, Array, Array]
"""The direction of the step, and the new first and second moments."""


def adam(gradient: Array, first: Array, second: Array, count: Array, hyper: Arrays) -> Moments:
    """m / (sqrt(v) + epsilon), from bias-corrected moments that decay by 0.9 and 0.999 (Kingma and Ba, 2015)."""
    first = 0.9 * first + 0.1 * gradient
    second = 0.999 * second + 0.001 * gradient * gradient
    first_scale, second_scale = 1 / (1 - 0.9**count), 1 / (1 - 0.999**count)
    return first * first_scale / (tf.sqrt(second * second_scale) + hyper["optimizer_epsilon"]), first, second


def rmsprop(gradient: Array, first: Array, second: Array, count: Array, hyper: Arrays) -> Moments:
    """m = momentum * m + g / (sqrt(v) + epsilon), where v is a mean of g ** 2 that decays by 0.99."""
    second = 0.99 * second + 0.01 * gradient * gradient
    return sgd(gradient / (tf.sqrt(second) + hyper["optimizer_epsilon"]), first, second, count, hyper)


def sgd(gradient: Array, first: Array, second: Array, count: Array, hyper: Arrays) -> Moments:
    """m = momentum * m + g."""
    first = hyper["momentum"] * first + gradient
    return first, first, second


RULES = {"adam": adam, "adamw": adam, "rmsprop": rmsprop, "sgd": sgd}


@dataclass(frozen=True)
class Optimizer:
    """Moves the weights named in `trained`. Its moments are flat vectors, in the order of their sorted names."""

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

    def minimize(self, state: Arrays, loss: Loss, hyper: Arrays) -> tuple[State, Metrics]:
        """One step down `loss(params)`. Returns the new state, and the loss's metrics with the gradient's norm."""
        state, variables = dict(state), [state[name] for name in self.shapes]
        shrinking = [name for name, weight in self.trained.items() if weight.regularized and weight.trainable]
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(variables)
            total, metrics = loss(state)
            if shrinking and self.settings.uses("l2_regularization"):
                total += hyper["l2_regularization"] * sum(tf.nn.l2_loss(state[name]) for name in shrinking)
        gradient = to_vector(tape.gradient(total, variables, unconnected_gradients="zero"))
        norm, limit = tf.sqrt(tf.reduce_sum(gradient * gradient)), hyper["max_gradient_norm"]
        gradient *= tf.where((limit > 0) & (norm > limit), limit / norm, 1.0)
        first, second, count = (state[name] for name in self.weights)
        direction, first, second = RULES[self.settings.optimizer](gradient, first, second, count + 1, hyper)
        steps = from_vector(hyper["learning_rate"] * direction, self.shapes)
        if self.settings.optimizer == "adamw":  # decoupled from the gradient (Loshchilov and Hutter, 2019)
            steps |= {n: steps[n] + hyper["learning_rate"] * hyper["weight_decay"] * state[n] for n in shrinking}
        moved = {name: state[name] - step for name, step in steps.items()}
        own = dict(zip(self.weights, (first, second, count + 1), strict=True))
        return {**state, **moved, **own}, {**metrics, "norm/gradient": norm}


def norm_of(loss: str, metrics: Metrics) -> Metrics:
    """For an agent with two optimisers: the metrics, with the gradient's norm named after its loss."""
    return {f"norm/{loss}_gradient" if name == "norm/gradient" else name: value for name, value in metrics.items()}

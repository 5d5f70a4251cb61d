"""Optimisers as pure functions of the flat state. They work on one vector, so a step is a few operations."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from rlcore.ops import tf
from rlcore.ops.loops import Metrics
from rlcore.ops.tensors import from_vector, to_vector
from rlcore.policy.arrays import Array, Arrays, Shape
from rlcore.policy.modules import Weight

State = dict[str, Array]
Loss = Callable[[Arrays], tuple[Array, Metrics]]


def adam(gradient: Array, first: Array, second: Array, count: Array, epsilon: float) -> tuple[Array, Array, Array]:
    """The direction m / (sqrt(v) + epsilon) from bias-corrected moments, and the moments (Kingma and Ba, 2015)."""
    first = 0.9 * first + 0.1 * gradient
    second = 0.999 * second + 0.001 * gradient * gradient
    first_scale, second_scale = 1 / (1 - 0.9**count), 1 / (1 - 0.999**count)
    return first * first_scale / (tf.sqrt(second * second_scale) + epsilon), first, second


@dataclass(frozen=True)
class Optimizer:
    """Moves the weights named in `trained`. Its moments are flat vectors, in the order of their sorted names."""

    path: str
    trained: Mapping[str, Weight]

    @property
    def shapes(self) -> dict[str, Shape]:
        return {name: self.trained[name].shape for name in sorted(self.trained)}

    @property
    def weights(self) -> dict[str, Weight]:
        """The optimiser's own state."""
        moment = Weight((sum(map(math.prod, self.shapes.values())),))
        return {f"{self.path}/first": moment, f"{self.path}/second": moment, f"{self.path}/count": Weight(())}

    def minimize(self, state: Arrays, loss: Loss, hyper: Arrays) -> tuple[State, Metrics]:
        """One step down `loss(params)`. Returns the new state, and the loss's metrics with the gradient's norm."""
        variables = [state[name] for name in self.shapes]
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(variables)
            total, metrics = loss(state)
        gradient = to_vector(tape.gradient(total, variables, unconnected_gradients="zero"))
        norm, limit = tf.sqrt(tf.reduce_sum(gradient * gradient)), hyper["max_gradient_norm"]
        gradient *= tf.where((limit > 0) & (norm > limit), limit / norm, 1.0)
        first, second, count = (state[name] for name in self.weights)
        direction, first, second = adam(gradient, first, second, count + 1, 1e-5)
        steps = from_vector(hyper["learning_rate"] * direction, self.shapes)
        moved = {name: state[name] - step for name, step in steps.items()}
        own = dict(zip(self.weights, (first, second, count + 1), strict=True))
        return {**state, **moved, **own}, {**metrics, "norm/gradient": norm}

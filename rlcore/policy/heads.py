"""Heads. Each turns rows of features and a mask, or None, into a distribution over one action."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .arrays import Array, Shape
from .bounded import Beta, Point, Squashed
from .distributions import FORBIDDEN, Bernoulli, Categorical, Fixed, Gaussian, Uniform
from .layers import dense
from .modules import ForwardPass, Module, Weight, combine
from .specs import Spec
from .values import ActionValues


def projection(path: str, features: Shape, shape: Shape, gain: float = 1.0, noisy: bool = False) -> Module:
    """A linear map from rows of features to `lead + shape`."""
    layer = dense(path, features, int(np.prod(shape)), initializer="orthogonal", gain=gain, noisy=noisy)
    return combine(lambda p, x: p.xp.reshape(layer.apply(p, x), (*p.lead, *shape)), shape, layer)


def allowed(spec: Spec, mask: Array | None) -> Array | None:
    """The mask that applies. Elements with fewer values than the others need one even if none is given."""
    return spec.possible if mask is None and isinstance(spec.num_values, tuple) else mask


def bernoulli(path: str, features: Shape, spec: Spec) -> Module:
    logit = projection(path, features, spec.shape, gain=0.01)

    def apply(p: ForwardPass, x: Array, mask: Array | None) -> Bernoulli:
        x = logit.apply(p, x)
        if mask is not None:
            x = p.xp.where(mask[..., 1], p.xp.where(mask[..., 0], x, -FORBIDDEN), FORBIDDEN)
        return Bernoulli(p.xp, x)

    return combine(apply, spec.shape, logit)


def categorical(path: str, features: Shape, spec: Spec) -> Module:
    logits = projection(path, features, (*spec.shape, spec.choices), gain=0.01)

    def apply(p: ForwardPass, x: Array, mask: Array | None) -> Categorical:
        x, mask = logits.apply(p, x), allowed(spec, mask)
        if mask is not None:  # however low an allowed logit is, it stays above the forbidden ones
            x = p.xp.where(mask, p.xp.maximum(x, FORBIDDEN / 2), FORBIDDEN)
        return Categorical(p.xp, x)

    return combine(apply, spec.shape, logits)


def gaussian(path: str, features: Shape, spec: Spec, initial_log_std: float = 0.0) -> Module:
    """The mean depends on the state. The deviation is learned, and does not."""
    mean, log_std = projection(path, features, spec.shape, gain=0.01), f"{path}/log_std"
    return Module(
        lambda p, x, mask: Gaussian(p.xp, mean.apply(p, x), p.params[log_std]),
        spec.shape,
        {**mean.weights, log_std: Weight(spec.shape, initial_log_std)},
    )


def squashed_gaussian(path: str, features: Shape, spec: Spec, initial_log_std: float = 0.0) -> Module:
    """tanh of a Gaussian whose mean and deviation both depend on the state."""
    outputs = projection(path, features, (*spec.shape, 2), gain=0.01)

    def apply(p: ForwardPass, x: Array, mask: Array | None) -> Squashed:
        x = outputs.apply(p, x)
        return Squashed(Gaussian(p.xp, x[..., 0], p.xp.clip(x[..., 1], -10.0, 2.0)))

    bias = Weight((2 * spec.size,), np.tile([0.0, initial_log_std], spec.size))
    return Module(apply, spec.shape, {**outputs.weights, f"{path}/bias": bias})


def beta(path: str, features: Shape, spec: Spec) -> Module:
    outputs = projection(path, features, (*spec.shape, 2), gain=0.01)

    def apply(p: ForwardPass, x: Array, mask: Array | None) -> Beta:
        x = 1 + p.xp.softplus(outputs.apply(p, x))
        return Beta(p.xp, x[..., 0], x[..., 1])

    return combine(apply, spec.shape, outputs)


def deterministic(path: str, features: Shape, spec: Spec) -> Module:
    output = projection(path, features, spec.shape, gain=0.01)
    return combine(lambda p, x, mask: Point(p.xp, output.apply(p, x)), spec.shape, output)


def action_values(
    path: str, features: Shape, spec: Spec, dueling: bool, noisy: bool, support: Sequence[Any] | None = None
) -> Module:
    """Q values, or with `support = [lowest, highest, atoms]` a distribution of the return, for each choice.

    `dueling` learns one more output, the state's value, and adds the choices' centred advantages to it.
    """
    atoms = None if support is None else np.linspace(support[0], support[1], support[2], dtype=np.float32)
    tail, choices = () if atoms is None else atoms.shape, spec.choices
    outputs = projection(path, features, (*spec.shape, choices + dueling, *tail), gain=0.1, noisy=noisy)

    def apply(p: ForwardPass, x: Array, mask: Array | None) -> ActionValues:
        x = outputs.apply(p, x)
        if dueling:
            advantages, value = (x[..., :-1], x[..., -1:]) if atoms is None else (x[..., :-1, :], x[..., -1:, :])
            x = value + advantages - p.xp.mean(advantages, -1 - len(tail), keepdims=True)
        return ActionValues(p.xp, spec, x, allowed(spec, mask), atoms)

    return combine(apply, spec.shape, outputs)


def uniform(path: str, features: Shape, spec: Spec) -> Module:
    return Module(lambda p, x, mask: Uniform(p.xp, spec, p.lead, mask), spec.shape)


def constant(path: str, features: Shape, spec: Spec, value: Any) -> Module:
    array = np.asarray(value, np.float32).reshape(spec.shape)
    return Module(lambda p, x, mask: Fixed(p.xp, spec, p.lead, array, mask), spec.shape)


HEADS: dict[str, Callable[..., Module]] = {
    head.__name__: head
    for head in (
        bernoulli,
        categorical,
        gaussian,
        squashed_gaussian,
        beta,
        deterministic,
        action_values,
        uniform,
        constant,
    )
}

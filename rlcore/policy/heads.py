"""Heads. Each turns rows of features and a mask, or None, into a distribution over one action."""

from collections.abc import Callable

import numpy as np

from .arrays import Array, Shape
from .distributions import FORBIDDEN, Bernoulli, Categorical, Gaussian
from .layers import dense
from .modules import Module, Pass, Weight, combine
from .specs import Spec


def projection(path: str, features: Shape, shape: Shape, gain: float = 1.0) -> Module:
    """A linear map from rows of features to `lead + shape`."""
    layer = dense(path, features, int(np.prod(shape)), initializer="orthogonal", gain=gain)
    return combine(lambda p, x: p.xp.reshape(layer.apply(p, x), (*p.lead, *shape)), shape, layer)


def allowed(spec: Spec, mask: Array | None) -> Array | None:
    """The mask that applies. Elements with fewer values than the others need one even if none is given."""
    return spec.possible if mask is None and isinstance(spec.num_values, tuple) else mask


def bernoulli(path: str, features: Shape, spec: Spec) -> Module:
    logit = projection(path, features, spec.shape, gain=0.01)

    def apply(p: Pass, x: Array, mask: Array | None) -> Bernoulli:
        x = logit.apply(p, x)
        if mask is not None:
            x = p.xp.where(mask[..., 1], p.xp.where(mask[..., 0], x, -FORBIDDEN), FORBIDDEN)
        return Bernoulli(p.xp, x)

    return combine(apply, spec.shape, logit)


def categorical(path: str, features: Shape, spec: Spec) -> Module:
    logits = projection(path, features, (*spec.shape, spec.choices), gain=0.01)

    def apply(p: Pass, x: Array, mask: Array | None) -> Categorical:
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


HEADS: dict[str, Callable[..., Module]] = {head.__name__: head for head in (bernoulli, categorical, gaussian)}

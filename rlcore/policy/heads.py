"""Output heads. Each maps a batch of features, and an optional mask, to a distribution over one action."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .arrays import Array, Shape
from .bounded import Beta, Deterministic, Squashed
from .distributions import FORBIDDEN, Bernoulli, Categorical, Fixed, Gaussian, Uniform
from .layers import dense
from .modules import ForwardPass, Module, Weight, combine
from .specs import Spec
from .values import ActionValues


def projection(path: str, features: Shape, shape: Shape, gain: float = 1.0, noisy: bool = False) -> Module:
    """A linear layer from rows of features to an array of shape `fwd.lead + shape`."""
    layer = dense(path, features, int(np.prod(shape)), initializer="orthogonal", gain=gain, noisy=noisy)
    return combine(lambda fwd, x: fwd.xp.reshape(layer.apply(fwd, x), (*fwd.lead, *shape)), shape, layer)


def _effective_mask(spec: Spec, mask: Array | None) -> Array | None:
    """The given mask. Without one, an action whose elements have different numbers of values masks the padding."""
    return spec.possible if mask is None and isinstance(spec.num_values, tuple) else mask


def bernoulli(path: str, features: Shape, spec: Spec) -> Module:
    logit = projection(path, features, spec.shape, gain=0.01)

    def apply(fwd: ForwardPass, x: Array, mask: Array | None) -> Bernoulli:
        x = logit.apply(fwd, x)
        if mask is not None:
            x = fwd.xp.where(mask[..., 1], fwd.xp.where(mask[..., 0], x, -FORBIDDEN), FORBIDDEN)
        return Bernoulli(fwd.xp, x)

    return combine(apply, spec.shape, logit)


def categorical(path: str, features: Shape, spec: Spec) -> Module:
    logits = projection(path, features, (*spec.shape, spec.choices), gain=0.01)

    def apply(fwd: ForwardPass, x: Array, mask: Array | None) -> Categorical:
        x, mask = logits.apply(fwd, x), _effective_mask(spec, mask)
        if mask is not None:  # The maximum keeps even a very low allowed logit above the masked ones.
            x = fwd.xp.where(mask, fwd.xp.maximum(x, FORBIDDEN / 2), FORBIDDEN)
        return Categorical(fwd.xp, x)

    return combine(apply, spec.shape, logits)


def gaussian(path: str, features: Shape, spec: Spec, initial_log_std: float = 0.0) -> Module:
    """A Gaussian whose mean depends on the state. Its standard deviation is learned, but is the same in all states."""
    mean, log_std = projection(path, features, spec.shape, gain=0.01), f"{path}/log_std"
    return Module(
        lambda fwd, x, mask: Gaussian(fwd.xp, mean.apply(fwd, x), fwd.params[log_std]),
        spec.shape,
        {**mean.weights, log_std: Weight(spec.shape, initial_log_std)},
    )


def squashed_gaussian(path: str, features: Shape, spec: Spec, initial_log_std: float = 0.0) -> Module:
    """tanh of a Gaussian whose mean and standard deviation both depend on the state."""
    outputs = projection(path, features, (*spec.shape, 2), gain=0.01)

    def apply(fwd: ForwardPass, x: Array, mask: Array | None) -> Squashed:
        x = outputs.apply(fwd, x)
        return Squashed(Gaussian(fwd.xp, x[..., 0], fwd.xp.clip(x[..., 1], -10.0, 2.0)))

    bias = Weight((2 * spec.size,), np.tile([0.0, initial_log_std], spec.size))
    return Module(apply, spec.shape, {**outputs.weights, f"{path}/bias": bias})


def beta(path: str, features: Shape, spec: Spec) -> Module:
    outputs = projection(path, features, (*spec.shape, 2), gain=0.01)

    def apply(fwd: ForwardPass, x: Array, mask: Array | None) -> Beta:
        x = 1 + fwd.xp.softplus(outputs.apply(fwd, x))
        return Beta(fwd.xp, x[..., 0], x[..., 1])

    return combine(apply, spec.shape, outputs)


def deterministic(path: str, features: Shape, spec: Spec) -> Module:
    output = projection(path, features, spec.shape, gain=0.01)
    return combine(lambda fwd, x, mask: Deterministic(fwd.xp, output.apply(fwd, x)), spec.shape, output)


def action_values(
    path: str, features: Shape, spec: Spec, dueling: bool, noisy: bool, support: Sequence[Any] | None = None
) -> Module:
    """Q-values for each choice. With `support = [lowest, highest, atoms]`, distributions of the return instead.

    `dueling` adds one more output, the state's value, to which the choices' zero-mean advantages are added.
    """
    atoms = None if support is None else np.linspace(support[0], support[1], support[2], dtype=np.float32)
    atom_axis, choices = () if atoms is None else atoms.shape, spec.choices
    outputs = projection(path, features, (*spec.shape, choices + dueling, *atom_axis), gain=0.1, noisy=noisy)

    def apply(fwd: ForwardPass, x: Array, mask: Array | None) -> ActionValues:
        x = outputs.apply(fwd, x)
        if dueling:
            advantages, value = (x[..., :-1], x[..., -1:]) if atoms is None else (x[..., :-1, :], x[..., -1:, :])
            x = value + advantages - fwd.xp.mean(advantages, -1 - len(atom_axis), keepdims=True)
        return ActionValues(fwd.xp, spec, x, _effective_mask(spec, mask), atoms)

    return combine(apply, spec.shape, outputs)


def uniform(path: str, features: Shape, spec: Spec) -> Module:
    return Module(lambda fwd, x, mask: Uniform(fwd.xp, spec, fwd.lead, mask), spec.shape)


def constant(path: str, features: Shape, spec: Spec, value: Any) -> Module:
    array = np.asarray(value, np.float32).reshape(spec.shape)
    return Module(lambda fwd, x, mask: Fixed(fwd.xp, spec, fwd.lead, array, mask), spec.shape)


HEADS: dict[str, Callable[..., Module]] = {
    "bernoulli": bernoulli,
    "categorical": categorical,
    "gaussian": gaussian,
    "squashed_gaussian": squashed_gaussian,
    "beta": beta,
    "deterministic": deterministic,
    "action_values": action_values,
    "uniform": uniform,
    "constant": constant,
}

"""Distributions over one action. Log-probability, entropy and KL are per element of the action.

Each has `mode()` and `sample(random)`. Those that are trained through their likelihood also have `log_prob(action)`,
`entropy()` and `kl(other)`, which is KL(self || other).
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from .arrays import NUMPY, Array, Namespace, Random, Shape
from .specs import Spec

FORBIDDEN = -1e9
"""The logit of a masked value. It gives a probability of exactly 0, but is finite so that p * log p is not NaN."""


@dataclass(frozen=True)
class Bernoulli:
    """p(true) = sigmoid(logit)."""

    xp: Namespace
    logit: Array

    def mode(self) -> Array:
        return self.logit > 0

    def sample(self, random: Random) -> Array:
        return random.uniform(tuple(self.logit.shape)) < self.xp.sigmoid(self.logit)

    def log_prob(self, action: Array) -> Array:
        return -self.xp.softplus(self.xp.where(action, -self.logit, self.logit))

    def _cross_entropy(self, logit: Array) -> Array:
        xp = self.xp
        return xp.sigmoid(self.logit) * xp.softplus(-logit) + xp.sigmoid(-self.logit) * xp.softplus(logit)

    def entropy(self) -> Array:
        return self._cross_entropy(self.logit)

    def kl(self, other: "Bernoulli") -> Array:
        return self._cross_entropy(other.logit) - self.entropy()


@dataclass(frozen=True)
class Categorical:
    """p = softmax(logits) along the last axis."""

    xp: Namespace
    logits: Array

    @cached_property
    def log_probs(self) -> Array:
        return self.xp.log_softmax(self.logits)

    def mode(self) -> Array:
        return self.xp.argmax(self.logits)

    def sample(self, random: Random) -> Array:
        """The Gumbel-max trick. The noise is finite, so a masked value is never drawn."""
        xp = self.xp
        return xp.argmax(self.logits - xp.log(-xp.log(random.uniform(tuple(self.logits.shape)))))

    def log_prob(self, action: Array) -> Array:
        return self.xp.sum(self.xp.one_hot(action, self.logits.shape[-1]) * self.log_probs, -1)

    def entropy(self) -> Array:
        return -self.xp.sum(self.xp.exp(self.log_probs) * self.log_probs, -1)

    def kl(self, other: "Categorical") -> Array:
        return self.xp.sum(self.xp.exp(self.log_probs) * (self.log_probs - other.log_probs), -1)


@dataclass(frozen=True)
class Gaussian:
    """Independent normal distributions. `log_std` broadcasts against `mean`."""

    xp: Namespace
    mean: Array
    log_std: Array

    def mode(self) -> Array:
        return self.mean

    def sample(self, random: Random) -> Array:
        return self.mean + self.xp.exp(self.log_std) * random.normal(tuple(self.mean.shape))

    def log_prob(self, action: Array) -> Array:
        z = (action - self.mean) * self.xp.exp(-self.log_std)
        return -0.5 * z * z - (self.log_std + 0.5 * math.log(2 * math.pi))

    def entropy(self) -> Array:
        return self.xp.zeros_like(self.mean) + (self.log_std + 0.5 * math.log(2 * math.pi * math.e))

    def kl(self, other: "Gaussian") -> Array:
        log_ratio = self.log_std - other.log_std
        z = (self.mean - other.mean) * self.xp.exp(-other.log_std)
        return 0.5 * (self.xp.exp(2 * log_ratio) + z * z - 1) - log_ratio


@dataclass(frozen=True)
class Uniform:
    """Uniform over the allowed values of a discrete action, or over [-1, 1] for a float. It has no mode."""

    xp: Namespace
    spec: Spec
    lead: Shape
    mask: Array | None

    def sample(self, random: Random) -> Array:
        spec = self.spec
        if not spec.choices:
            return 2 * random.uniform((*self.lead, *spec.shape)) - 1
        return _best_allowed(self.xp, spec, random.uniform((*self.lead, *spec.possible.shape)), self.mask)


@dataclass(frozen=True)
class Fixed:
    """Always `value`, or the lowest allowed value where the mask forbids that one."""

    xp: Namespace
    spec: Spec
    lead: Shape
    value: np.ndarray
    mask: Array | None

    def mode(self) -> Array:
        xp, spec = self.xp, self.spec
        wanted = NUMPY.one_hot(self.value, spec.choices) if spec.choices else self.value
        rows = xp.broadcast_to(wanted, (*self.lead, *wanted.shape))
        return _best_allowed(xp, spec, rows, self.mask) if spec.choices else rows

    def sample(self, random: Random) -> Array:
        return self.mode()


def _best_allowed(xp: Namespace, spec: Spec, scores: Array, mask: Array | None) -> Array:
    best = xp.argmax(xp.where(spec.possible if mask is None else mask, scores, -1.0))
    return best > 0 if spec.type == "bool" else best

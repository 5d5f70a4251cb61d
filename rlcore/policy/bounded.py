"""Distributions over a float action between -1 and 1. Log-probability, entropy and KL are per element."""

import math
from dataclasses import dataclass

import numpy as np

from .arrays import Array, Namespace, Random
from .distributions import Gaussian

_ALMOST_ONE = 1 - 1e-6
"""`log_prob` clips actions to this, because a float32 sample can equal the bound, where the result is not finite."""
_NODES, _NODE_WEIGHTS = (part.astype(np.float32) for part in np.polynomial.hermite_e.hermegauss(16))
_GAMMA_TRIES = 8


def _log_tanh_slope(xp: Namespace, u: Array) -> Array:
    """log(1 - tanh(u) ** 2), in a form that stays finite."""
    return 2 * (math.log(2) - u - xp.softplus(-2 * u))


@dataclass(frozen=True)
class Squashed:
    """tanh of a Gaussian (Haarnoja et al., 2018)."""

    inner: Gaussian

    def mode(self) -> Array:
        """The deterministic action: the median."""
        return self.inner.xp.tanh(self.inner.mean)

    def sample(self, random: Random) -> Array:
        return self.inner.xp.tanh(self.inner.sample(random))

    def sample_with_log_prob(self, random: Random) -> tuple[Array, Array]:
        """A reparameterised sample and its log-probability, which stays exact where tanh saturates."""
        xp, u = self.inner.xp, self.inner.sample(random)
        return xp.tanh(u), self.inner.log_prob(u) - _log_tanh_slope(xp, u)

    def log_prob(self, action: Array) -> Array:
        xp = self.inner.xp
        action = xp.clip(action, -_ALMOST_ONE, _ALMOST_ONE)
        u = 0.5 * (xp.log(1 + action) - xp.log(1 - action))
        return self.inner.log_prob(u) - _log_tanh_slope(xp, u)

    def entropy(self) -> Array:
        """The Gaussian's entropy plus E[log tanh'(u)], which has no closed form: Gauss-Hermite quadrature gives it."""
        xp, inner = self.inner.xp, self.inner
        u = inner.mean[..., None] + xp.exp(inner.log_std)[..., None] * _NODES
        return inner.entropy() + xp.sum(_log_tanh_slope(xp, u) * (_NODE_WEIGHTS / _NODE_WEIGHTS.sum()), -1)

    def kl(self, other: "Squashed") -> Array:
        return self.inner.kl(other.inner)


def _gamma(xp: Namespace, shape: Array, random: Random) -> Array:
    """Gamma samples for shapes of 1 or more, by rejection sampling (Marsaglia and Tsang, 2000).

    A fixed number of candidates is drawn, and the first accepted one is used. At least 95% are accepted.
    """
    tries = (*shape.shape, _GAMMA_TRIES)
    d, x = shape[..., None] - 1 / 3, random.normal(tries)
    v = xp.maximum(1 + x / xp.sqrt(9 * d), 1e-6) ** 3
    accepted = xp.log(random.uniform(tries)) < 0.5 * x * x + d - d * v + d * xp.log(v)
    return xp.sum(xp.one_hot(xp.argmax(xp.cast(accepted, "float32")), _GAMMA_TRIES) * d * v, -1)


@dataclass(frozen=True)
class Beta:
    """A Beta distribution, rescaled to [-1, 1], with both parameters above 1 (Chou et al., 2017)."""

    xp: Namespace
    alpha: Array
    beta: Array

    def mode(self) -> Array:
        """The deterministic action: the mean."""
        return (self.alpha - self.beta) / (self.alpha + self.beta)

    def sample(self, random: Random) -> Array:
        a, b = _gamma(self.xp, self.alpha, random), _gamma(self.xp, self.beta, random)
        return (a - b) / (a + b)

    def _log_density(self, log_x: Array, log_1mx: Array) -> Array:
        xp, alpha, beta = self.xp, self.alpha, self.beta
        log_normalizer = xp.lgamma(alpha) + xp.lgamma(beta) - xp.lgamma(alpha + beta) + math.log(2)
        return (alpha - 1) * log_x + (beta - 1) * log_1mx - log_normalizer

    def _expected_logs(self) -> tuple[Array, Array]:
        """E[log x] and E[log(1 - x)], for x in [0, 1]."""
        total = self.xp.digamma(self.alpha + self.beta)
        return self.xp.digamma(self.alpha) - total, self.xp.digamma(self.beta) - total

    def log_prob(self, action: Array) -> Array:
        action = self.xp.clip(action, -_ALMOST_ONE, _ALMOST_ONE)
        return self._log_density(self.xp.log((1 + action) / 2), self.xp.log((1 - action) / 2))

    def entropy(self) -> Array:
        return -self._log_density(*self._expected_logs())

    def kl(self, other: "Beta") -> Array:
        logs = self._expected_logs()
        return self._log_density(*logs) - other._log_density(*logs)


@dataclass(frozen=True)
class Deterministic:
    """The action of a deterministic policy, tanh(unsquashed), as a distribution."""

    xp: Namespace
    unsquashed: Array

    def mode(self) -> Array:
        return self.xp.tanh(self.unsquashed)

    def sample(self, random: Random) -> Array:
        return self.mode()

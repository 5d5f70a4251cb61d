"""The Q-values of one discrete action. Each element of the action has a Q-value for each of its choices."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from .arrays import Array, Namespace, Random
from .specs import Spec

_LOWEST = float(np.finfo(np.float32).min)


@dataclass(frozen=True)
class ActionValues:
    """`outputs` are Q-values, `[..., choices]`, or with a `support` (C51) logits, `[..., choices, atoms]`."""

    xp: Namespace
    spec: Spec
    outputs: Array
    mask: Array | None
    support: np.ndarray | None = None

    @cached_property
    def values(self) -> Array:
        if self.support is None:
            return self.outputs
        return self.xp.sum(self.xp.exp(self.xp.log_softmax(self.outputs)) * self.support, -1)

    def _allowed_values(self) -> Array:
        return self.values if self.mask is None else self.xp.where(self.mask, self.values, _LOWEST)

    def best(self) -> Array:
        """The Q-value of the greedy action among the allowed ones."""
        return self.xp.max(self._allowed_values(), -1)

    def mode(self) -> Array:
        """The greedy action among the allowed ones. If none is allowed, as in some terminal states, the first."""
        best = self.xp.argmax(self._allowed_values())
        return best > 0 if self.spec.type == "bool" else best

    def sample(self, random: Random) -> Array:
        return self.mode()

    def of(self, action: Array) -> Array:
        """The Q-value of each element of `action`, or with a `support` its log-probabilities, `[..., atoms]`."""
        xp = self.xp
        chosen = xp.one_hot(xp.cast(action, "int64"), self.spec.choices)
        if self.support is None:
            return xp.sum(chosen * self.outputs, -1)
        return xp.log_softmax(xp.sum(chosen[..., None] * self.outputs, -2))

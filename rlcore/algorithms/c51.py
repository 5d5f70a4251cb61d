"""Categorical DQN (Bellemare et al., 2017), which learns the distribution of the return on a fixed support.

It is DQN with other targets and errors, and has the same switches. With several action elements, the target is
the even mixture of their next distributions.
"""

from typing import Any

import numpy as np

from rlcore.algorithms.dqn import DQN
from rlcore.config.off_policy import C51Settings
from rlcore.memory.windows import Windows
from rlcore.ops import tf
from rlcore.ops.returns import project_distribution
from rlcore.policy.arrays import Array, Arrays


class C51(DQN):
    settings: C51Settings

    @property
    def support(self) -> np.ndarray:
        return np.linspace(*self.settings.value_range, self.settings.atoms, dtype=np.float32)

    def head(self) -> dict[str, Any]:
        return super().head() | {"support": [*self.settings.value_range, self.settings.atoms]}

    def targets(self, next_values: Array, batch: Windows) -> Array:
        """Probabilities on the support. `next_values` are log-probabilities, `[time, batch, element, atom]`."""
        returns = batch.reward[..., None] + batch.discount[..., None] * self.support
        return project_distribution(returns, tf.reduce_mean(tf.exp(next_values), 2), self.support)

    def errors(self, values: Array, targets: Array, hyper: Arrays) -> tuple[Array, Array, Array]:
        """The KL divergence from the target is both the loss and the size of the error."""
        wanted = targets[:, :, None]
        divergence = tf.reduce_sum(wanted * (tf.math.log(wanted + 1e-12) - values), -1)
        return divergence, tf.maximum(divergence, 0), tf.reduce_sum(tf.exp(values) * self.support, -1)

"""Normalised advantage functions (Gu et al., 2016): Q-learning for float actions.

Q(s, a) = V(s) - |L(s)' (a - mu(s))| ** 2 / 2, where `a` joins the elements of all actions, and L is diagonal or
lower-triangular with a positive diagonal. So the best action is mu(s), and its value is V(s).
"""

from typing import Any

import numpy as np

from rlcore.algorithms.base import OffPolicy
from rlcore.algorithms.networks import build_actor
from rlcore.config.continuous import NAFSettings
from rlcore.memory.windows import Windows
from rlcore.ops import tf
from rlcore.ops.loops import Metrics
from rlcore.ops.optimizers import Optimizer, State
from rlcore.ops.random import TensorRandom
from rlcore.ops.targets import Target
from rlcore.ops.tensors import weighted_mean
from rlcore.policy.arrays import Array, Arrays
from rlcore.policy.heads import projection
from rlcore.policy.interface import Interface
from rlcore.policy.modules import ForwardPass


class NAF(OffPolicy):
    def __init__(self, settings: NAFSettings, interface: Interface) -> None:
        super().__init__(settings, interface)
        self.actor = build_actor(settings, interface, lambda spec: {"type": "deterministic"})
        features, size = self.actor.torso.shape, sum(spec.size for spec in interface.actions.values())
        self.value = projection("critic/value", features, (), 0.1)
        self.diagonal = projection("critic/diagonal", features, (size,), 0.01)
        self.lower = projection("critic/lower", features, (size, size), 0.01) if settings.matrix == "full" else None
        trained = {**self.actor.weights, **self.value.weights, **self.diagonal.weights}
        trained |= self.lower.weights if self.lower else {}
        self.optimizer = Optimizer("optimizer", trained, settings)
        self.target = Target({**self.actor.torso.weights, **self.value.weights})
        self.weights = {**trained, **self.optimizer.weights, **self.target.weights}
        self.internals = self.actor.internals

    def q_value(self, p: ForwardPass, features: Array, actions: Arrays) -> Array:
        xp, best = p.xp, self.actor.from_features(p, features, {})
        offset = xp.concat([xp.reshape(actions[name] - best[name].mode(), (*p.lead, -1)) for name in best], -1)
        scaled = offset * xp.softplus(self.diagonal.apply(p, features))
        if self.lower:
            below = np.tri(*self.lower.shape, -1, dtype=np.float32)  # type: ignore[call-overload]
            scaled += xp.sum(offset[..., None] * self.lower.apply(p, features) * below, -2)
        return self.value.apply(p, features) - 0.5 * xp.sum(scaled * scaled, -1)

    def values(self, p: ForwardPass, inputs: Arrays, masks: Arrays, actions: Arrays) -> dict[str, Any]:
        features = self.actor.torso.apply(p, inputs)
        return {"value": self.value.apply(p, features), "q_values": self.q_value(p, features, actions)}

    def step(self, state: Arrays, batch: Windows, hyper: Arrays, random: TensorRandom) -> tuple[State, Metrics, Array]:
        next_value = self.value.apply(*batch.later(self.actor.torso, self.target.params(state), random))
        target = batch.reward + batch.discount * next_value

        def loss(params: Arrays) -> tuple[Array, Metrics]:
            value = self.q_value(*batch.now(self.actor.torso, params, random), batch.actions)
            total = weighted_mean(0.5 * tf.square(value - target), batch.valid)
            return total, {
                "loss/value": total,
                "value/mean": weighted_mean(value, batch.valid),
                "errors": value - target,
            }

        state, metrics = self.optimizer.minimize(state, loss, hyper)
        errors = tf.abs(metrics.pop("errors"))
        return self.target.follow(state, hyper), metrics, errors

"""Normalised advantage functions (Gu et al., 2016): Q-learning for float actions.

Q(s, a) = V(s) - |L(s)' (a - mu(s))| ** 2 / 2, where `a` joins the elements of all actions, and L is diagonal or
lower-triangular with a positive diagonal. So the best action is mu(s), and its value is V(s).
Each gradient step minimises the squared error of Q(s, a) from r + discount * V_target(s').
"""

from typing import Any

import numpy as np

from rlcore.algorithms.base import OffPolicy, Update
from rlcore.algorithms.networks import build_actor, current_features, next_features, weights_of
from rlcore.config.continuous import NAFSettings
from rlcore.memory.batch import ReplayBatch
from rlcore.ops import Hyperparameters, Optimizer, TargetNetwork, TensorRandom, tf
from rlcore.ops.tensors import weighted_mean
from rlcore.policy import Array, Arrays, ForwardPass, Interface
from rlcore.policy.heads import projection


class NAF(OffPolicy):
    def __init__(self, settings: NAFSettings, interface: Interface) -> None:
        super().__init__(settings, interface)
        self.actor = build_actor(settings, interface, lambda spec: {"type": "deterministic"})
        features, size = self.actor.torso.shape, sum(spec.size for spec in interface.actions.values())
        self.value = projection("critic/value", features, (), 0.1)
        self.diagonal = projection("critic/diagonal", features, (size,), 0.01)
        self.lower = projection("critic/lower", features, (size, size), 0.01) if settings.matrix == "full" else None
        trained = weights_of(self.actor, self.value, self.diagonal)
        trained |= self.lower.weights if self.lower else {}
        self.optimizer = Optimizer("optimizer", trained, settings)
        self.target = TargetNetwork(weights_of(self.actor.torso, self.value))
        self.weights = trained | weights_of(self.optimizer, self.target)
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

    def step(self, state: Arrays, batch: ReplayBatch, hyper: Hyperparameters, random: TensorRandom) -> Update:
        next_value = self.value.apply(*next_features(self.actor.torso, self.target.params(state), batch, random))
        target = batch.reward + batch.discount * next_value

        def loss(params: Arrays) -> tuple[Array, tuple[Array, Array]]:
            q = self.q_value(*current_features(self.actor.torso, params, batch, random), batch.actions)
            total = weighted_mean(0.5 * tf.square(q - target), batch.weights)
            return total, (total, q)

        state, (total, q), norm = self.optimizer.step(state, loss, hyper)
        metrics = {"loss/value": total, "value/mean": weighted_mean(q, batch.weights), "norm/gradient": norm}
        return Update(self.target.update(state, hyper), metrics, tf.abs(q - target))

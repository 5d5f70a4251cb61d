"""Deep Q-learning (Mnih et al., 2015).

Its switches are double Q-learning (van Hasselt et al., 2016), dueling heads (Wang et al., 2016) and noisy layers
(Fortunato et al., 2018). The learner supplies n-step returns and prioritised replay. Every element of every
action has a head, and all heads share one target, from the mean of their next values (Tavakoli et al., 2018).
"""

from typing import Any

from rlcore.algorithms.base import OffPolicy
from rlcore.algorithms.networks import build_actor
from rlcore.config.off_policy import QSettings
from rlcore.memory.windows import Windows
from rlcore.ops import tf
from rlcore.ops.loops import Metrics
from rlcore.ops.losses import huber
from rlcore.ops.optimizers import Optimizer, State
from rlcore.ops.random import TensorRandom
from rlcore.ops.targets import Target
from rlcore.ops.tensors import elements, weighted_mean
from rlcore.policy.arrays import Array, Arrays
from rlcore.policy.interface import Interface
from rlcore.policy.modules import ForwardPass


class DQN(OffPolicy):
    settings: QSettings

    def __init__(self, settings: QSettings, interface: Interface) -> None:
        super().__init__(settings, interface)
        self.actor = build_actor(settings, interface, lambda spec: self.head(), noisy=settings.noisy)
        self.optimizer = Optimizer("optimizer", self.actor.weights, settings)
        self.target = Target(self.actor.weights)
        self.weights = {**self.actor.weights, **self.optimizer.weights, **self.target.weights}
        self.internals = self.actor.internals

    def head(self) -> dict[str, Any]:
        return {"type": "action_values", "dueling": self.settings.dueling, "noisy": self.settings.noisy}

    def values(self, p: ForwardPass, inputs: Arrays, masks: Arrays, actions: Arrays) -> dict[str, Any]:
        heads = self.actor.distributions(p, inputs, masks)
        best = p.xp.concat([p.xp.reshape(head.best(), (*p.lead, -1)) for head in heads.values()], -1)
        return {"value": p.xp.mean(best, -1), "q_values": {name: head.values for name, head in heads.items()}}

    def targets(self, next_values: Array, batch: Windows) -> Array:
        """reward + discount * the mean of `next_values`, which are `[time, batch, element]`."""
        return batch.reward + batch.discount * tf.reduce_mean(next_values, 2)

    def errors(self, values: Array, targets: Array, hyper: Arrays) -> tuple[Array, Array, Array]:
        """Each element's loss, the size of its error, and its value."""
        error = values - targets[..., None]
        return huber(error, hyper["huber_delta"]), tf.abs(error), values

    def step(self, state: Arrays, batch: Windows, hyper: Arrays, random: TensorRandom) -> tuple[State, Metrics, Array]:
        def look_ahead(params: Arrays) -> dict[str, Any]:
            return self.actor.from_features(*batch.later(self.actor.torso, params, random), batch.next_masks)

        judges = look_ahead(self.target.params(state))
        choosers = look_ahead(state) if self.settings.double else judges
        next_values = elements(
            {name: judges[name].of(choosers[name].mode()) for name in judges}, self.interface.actions
        )
        targets = self.targets(next_values, batch)

        def loss(params: Arrays) -> tuple[Array, Metrics]:
            heads = self.actor.from_features(*batch.now(self.actor.torso, params, random), batch.masks)
            taken = elements(
                {name: head.of(batch.actions[name]) for name, head in heads.items()}, self.interface.actions
            )
            losses, errors, values = (tf.reduce_mean(part, 2) for part in self.errors(taken, targets, hyper))
            total = weighted_mean(losses, batch.valid)
            return total, {"loss/value": total, "value/mean": weighted_mean(values, batch.valid), "errors": errors}

        state, metrics = self.optimizer.minimize(state, loss, hyper)
        errors = metrics.pop("errors")
        return self.target.follow(state, hyper), metrics, errors

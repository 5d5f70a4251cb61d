"""Deep Q-learning (Mnih et al., 2015).

Each gradient step minimises the Huber loss of Q(s, a) - (r + discount * Q_target(s', a')), where a' is the best allowed
action. With `double`, the online network picks a' (van Hasselt et al., 2016), and otherwise the target network.
`dueling` (Wang et al., 2016) and `noisy` (Fortunato et al., 2018) change only the layers. n-step returns and
prioritised replay come with the batch.

Every element of every action has its own Q values. All share one target, from the mean of their next values
(Tavakoli et al., 2018).
"""

from typing import Any

from rlcore.algorithms.base import OffPolicy, Update
from rlcore.algorithms.networks import build_actor, current_policies, next_policies, q_estimates, weights_of
from rlcore.config.off_policy import QSettings
from rlcore.memory.batch import ReplayBatch
from rlcore.ops import Hyperparameters, Optimizer, TargetNetwork, TensorRandom, tf
from rlcore.ops.losses import huber
from rlcore.ops.tensors import concat_elements, weighted_mean
from rlcore.policy import Array, Arrays, ForwardPass, Interface


class DQN(OffPolicy):
    settings: QSettings

    def __init__(self, settings: QSettings, interface: Interface) -> None:
        super().__init__(settings, interface)
        head = {"type": "action_values", "dueling": settings.dueling, "noisy": settings.noisy}
        self.actor = build_actor(settings, interface, lambda spec: head, noisy=settings.noisy)
        """The Q network. Of its outputs, `mode()` is the greedy action, and `of(action)` is an action's value."""
        self.target = TargetNetwork(self.actor.weights)
        self.optimizer = Optimizer("optimizer", self.actor.weights, settings)
        self.weights, self.internals = weights_of(self.actor, self.target, self.optimizer), self.actor.internals

    def step(self, state: Arrays, batch: ReplayBatch, hyper: Hyperparameters, random: TensorRandom) -> Update:
        specs = self.interface.actions
        evaluating = next_policies(self.actor, self.target.params(state), batch, random)
        selecting = next_policies(self.actor, state, batch, random) if self.settings.double else evaluating
        next_q = concat_elements({name: evaluating[name].of(selecting[name].mode()) for name in specs}, specs)
        target = (batch.reward + batch.discount * tf.reduce_mean(next_q, 2))[..., None]

        def loss(params: Arrays) -> tuple[Array, tuple[Array, Array]]:
            online = current_policies(self.actor, params, batch, random)
            q = concat_elements({name: online[name].of(batch.actions[name]) for name in specs}, specs)
            total = weighted_mean(tf.reduce_mean(huber(q - target, hyper.huber_delta), 2), batch.weights)
            return total, (total, q)

        state, (total, q), norm = self.optimizer.step(state, loss, hyper)
        mean_q = weighted_mean(tf.reduce_mean(q, 2), batch.weights)
        metrics = {"loss/value": total, "value/mean": mean_q, "norm/gradient": norm}
        return Update(self.target.update(state, hyper), metrics, tf.reduce_mean(tf.abs(q - target), 2))

    def values(self, p: ForwardPass, inputs: Arrays, masks: Arrays, actions: Arrays) -> dict[str, Any]:
        return q_estimates(self.actor, p, inputs, masks)

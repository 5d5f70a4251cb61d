"""A new off-policy algorithm in one file: soft Q-learning (Haarnoja et al., 2017), for one discrete action.

    rlcore train CartPole-v1 --agent examples/custom_off_policy.py:SoftQ --steps 20k --set agent.temperature=0.05

It is DQN with a soft maximum in the target: r + discount * temperature * logsumexp(Q_target(s') / temperature).
The replay buffer, n-step returns, epsilon-greedy exploration, recurrence and checkpoints come from the library.
"""

from typing import ClassVar

from rlcore import InputError
from rlcore.algorithms.base import OffPolicy, Update
from rlcore.algorithms.networks import build_actor, current_policies, next_policies, weights_of
from rlcore.config.off_policy import OffPolicySettings
from rlcore.config.schedules import Fraction, Linear, Rate
from rlcore.memory.batch import ReplayBatch
from rlcore.ops import Hyperparameters, Optimizer, TargetNetwork, TensorRandom, tf
from rlcore.ops.tensors import weighted_mean
from rlcore.policy import Array, Arrays, Interface


class SoftQSettings(OffPolicySettings):
    action_types: ClassVar[tuple[str, ...]] = ("int",)

    learning_rate: Rate = 1e-3
    exploration: Fraction = Linear(initial=1.0, final=0.05, fraction=0.2)
    temperature: Rate = 0.01


class SoftQ(OffPolicy):
    Settings = SoftQSettings

    def __init__(self, settings: SoftQSettings, interface: Interface) -> None:
        super().__init__(settings, interface)
        if [(name, spec.shape) for name, spec in interface.actions.items()] != [("action", ())]:
            raise InputError("SoftQ takes a single Discrete action.")
        head = {"type": "action_values", "dueling": False, "noisy": False}
        self.actor = build_actor(settings, interface, lambda spec: head)
        self.target = TargetNetwork(self.actor.weights)
        self.optimizer = Optimizer("optimizer", self.actor.weights, settings)
        self.weights, self.internals = weights_of(self.actor, self.target, self.optimizer), self.actor.internals

    def step(self, state: Arrays, batch: ReplayBatch, hyper: Hyperparameters, random: TensorRandom) -> Update:
        next_q = next_policies(self.actor, self.target.params(state), batch, random)["action"]
        logits = next_q.values / hyper["temperature"]  # [time, batch, choices]
        if next_q.mask is not None:
            logits = tf.where(next_q.mask, logits, -1e9)
        target = batch.reward + batch.discount * hyper["temperature"] * tf.reduce_logsumexp(logits, -1)

        def loss(params: Arrays) -> tuple[Array, tuple[Array, Array]]:
            q = current_policies(self.actor, params, batch, random)["action"].of(batch.actions["action"])
            total = weighted_mean(0.5 * tf.square(q - target), batch.weights)
            return total, (total, q)

        state, (total, q), norm = self.optimizer.step(state, loss, hyper)
        return Update(
            self.target.update(state, hyper), {"loss/value": total, "norm/gradient": norm}, tf.abs(q - target)
        )

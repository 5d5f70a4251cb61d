"""Deep deterministic policy gradient (Lillicrap et al., 2016).

A critic learns Q(s, a) from a target, and the actor climbs it. TD3 and SAC change what the target looks at and
what the actor climbs, so those are methods of their own.
"""

from typing import Any

from rlcore.algorithms.base import OffPolicy
from rlcore.algorithms.critics import ActionCritics
from rlcore.algorithms.networks import build_actor
from rlcore.config.continuous import ContinuousSettings
from rlcore.memory.windows import Windows
from rlcore.ops import tf
from rlcore.ops.loops import Metrics
from rlcore.ops.optimizers import Optimizer, State, norm_of
from rlcore.ops.random import TensorRandom
from rlcore.ops.targets import Target
from rlcore.ops.tensors import computed_once, joint, weighted_mean
from rlcore.policy.arrays import Array, Arrays
from rlcore.policy.interface import Interface
from rlcore.policy.modules import ForwardPass

SATURATION = 2.5
"""tanh is 0.987 here. Further out its slope vanishes, and an actor that a young critic sent there never returns."""


class DDPG(OffPolicy):
    head, critic_count, has_target_actor = "deterministic", 1, True

    def __init__(self, settings: ContinuousSettings, interface: Interface) -> None:
        super().__init__(settings, interface)
        self.actor = build_actor(settings, interface, lambda spec: {"type": self.head})
        self.critics = ActionCritics(self.actor, interface.actions, self.critic_count)
        self.actor_optimizer = Optimizer("optimizer/actor", self.actor.weights, settings)
        self.critic_optimizer = Optimizer("optimizer/critic", self.critics.weights, settings)
        self.target = Target({**self.critics.weights, **(self.actor.weights if self.has_target_actor else {})})
        parts: Any = self.actor, self.critics, self.actor_optimizer, self.critic_optimizer, self.target
        self.weights = {name: weight for part in parts for name, weight in part.weights.items()}
        self.internals = {**self.actor.internals, **self.critics.torso.internals}

    def act(self, p: ForwardPass, inputs: Arrays, masks: Arrays, hyper: Arrays) -> dict[str, Array]:
        if self.critics.torso.internals:  # the critic's memory must follow the episode too
            self.critics.torso.apply(p, inputs)
        return self.actor.act(p, inputs, masks)

    def values(self, p: ForwardPass, inputs: Arrays, masks: Arrays, actions: Arrays) -> dict[str, Any]:
        features = self.critics.torso.apply(p, inputs)
        judged = {"value": self.actor.act(p, inputs, masks), "q_values": actions}
        return {name: self.critics.values(p, features, these, 1)[0] for name, these in judged.items()}

    def next_actions(
        self, policies: Arrays, state: Arrays, hyper: Arrays, random: TensorRandom
    ) -> tuple[Arrays, Array]:
        """The actions that the target values, and a bonus to that value."""
        return {name: policy.mode() for name, policy in policies.items()}, 0.0

    def learn_values(
        self, state: Arrays, batch: Windows, hyper: Arrays, random: TensorRandom
    ) -> tuple[State, Metrics, Array]:
        """Fit each critic to reward + discount * (the lowest target Q of the next actions + their bonus)."""
        slow = self.target.params(state)
        policies = self.actor.from_features(*batch.later(self.actor.torso, slow, random), {})
        actions, bonus = self.next_actions(policies, state, hyper, random)
        next_values = self.critics.values(*batch.later(self.critics.torso, slow, random), actions)
        target = computed_once(batch.reward + batch.discount * (tf.reduce_min(next_values, 0) + bonus))

        def loss(params: Arrays) -> tuple[Array, Metrics]:
            values = tf.stack(self.critics.values(*batch.now(self.critics.torso, params, random), batch.actions))
            total = weighted_mean(0.5 * tf.reduce_sum(tf.square(values - target), 0), batch.valid)
            errors = tf.reduce_mean(tf.abs(values - target), 0)
            return total, {"loss/value": total, "value/mean": weighted_mean(values[0], batch.valid), "errors": errors}

        state, metrics = self.critic_optimizer.minimize(state, loss, hyper)
        errors = metrics.pop("errors")
        return state, norm_of("value", metrics), errors

    def actor_loss(self, params: Arrays, batch: Windows, random: TensorRandom) -> tuple[Array, Metrics]:
        """-Q(s, actor(s)), by the first critic, and a penalty beyond `SATURATION`."""
        policies = self.actor.from_features(*batch.now(self.actor.torso, params, random), {})
        actions = {name: policy.mode() for name, policy in policies.items()}
        (value,) = self.critics.values(*batch.now(self.critics.torso, params, random, learning=False), actions, 1)
        total = -weighted_mean(value, batch.valid)
        excess = joint(tf.square(tf.nn.relu(tf.abs(policy.unsquashed) - SATURATION)) for policy in policies.values())
        return total + weighted_mean(excess, batch.valid), {"loss/policy": total}

    def learn_policy(self, state: Arrays, batch: Windows, hyper: Arrays, random: TensorRandom) -> tuple[State, Metrics]:
        state, metrics = self.actor_optimizer.minimize(state, lambda p: self.actor_loss(p, batch, random), hyper)
        return state, norm_of("policy", metrics)

    def step(self, state: Arrays, batch: Windows, hyper: Arrays, random: TensorRandom) -> tuple[State, Metrics, Array]:
        state, of_values, errors = self.learn_values(state, batch, hyper, random)
        state, of_policy = self.learn_policy(state, batch, hyper, random)
        return self.target.follow(state, hyper), of_values | of_policy, errors

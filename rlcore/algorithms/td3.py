"""Twin delayed DDPG (Fujimoto et al., 2018): two critics, noise on the target's action, and fewer actor steps."""

from rlcore.algorithms.ddpg import DDPG
from rlcore.config.continuous import TD3Settings
from rlcore.memory.windows import Windows
from rlcore.ops import tf
from rlcore.ops.loops import Metrics
from rlcore.ops.optimizers import State
from rlcore.ops.random import TensorRandom
from rlcore.policy.arrays import Array, Arrays
from rlcore.policy.interface import Interface
from rlcore.policy.modules import Weight

_WAITED = "optimizer/actor/waited"


class TD3(DDPG):
    critic_count = 2

    def __init__(self, settings: TD3Settings, interface: Interface) -> None:
        super().__init__(settings, interface)
        self.weights = {**self.weights, _WAITED: Weight(())}

    def next_actions(
        self, policies: Arrays, state: Arrays, hyper: Arrays, random: TensorRandom
    ) -> tuple[Arrays, Array]:
        def smoothed(action: Array) -> Array:
            noise, limit = hyper["target_noise"] * random.normal(tuple(action.shape)), hyper["target_noise_clip"]
            return tf.clip_by_value(action + tf.clip_by_value(noise, -limit, limit), -1, 1)

        return {name: smoothed(policy.mode()) for name, policy in policies.items()}, 0.0

    def learn_policy(self, state: Arrays, batch: Windows, hyper: Arrays, random: TensorRandom) -> tuple[State, Metrics]:
        """One actor step in every `policy_delay`. Its metrics count for the steps that it stands for."""
        moved = [*self.actor.weights, *self.actor_optimizer.weights]
        waited, learn = state[_WAITED] + 1, super().learn_policy
        due = waited >= hyper["policy_delay"]

        def step() -> tuple[State, Metrics]:
            after, metrics = learn(state, batch, hyper, random)
            return {name: after[name] for name in moved}, {name: waited * value for name, value in metrics.items()}

        def wait() -> tuple[State, Metrics]:
            return {name: state[name] for name in moved}, dict.fromkeys(("loss/policy", "norm/policy_gradient"), 0.0)

        actor, metrics = tf.cond(due, step, wait)
        return {**state, **actor, _WAITED: tf.where(due, 0.0, waited)}, metrics

"""A new algorithm in one file: advantage-weighted regression (Peng et al., 2019), on fresh rollouts.

    rlcore train CartPole-v1 --agent examples/custom_algorithm.py:AWR --steps 30k --set agent.temperature=0.5

The policy imitates its own actions, each weighted by exp(advantage / temperature). Drivers, masks, recurrence,
schedules, checkpoints and tracking come from the library.
"""

from rlcore.algorithms.advantages import WithAdvantages
from rlcore.config.base import Count
from rlcore.config.on_policy import OnPolicySettings
from rlcore.config.schedules import Rate
from rlcore.memory.batch import Batch
from rlcore.ops import tf
from rlcore.ops.loops import Metrics
from rlcore.ops.optimizers import Optimizer, State
from rlcore.ops.random import TensorRandom
from rlcore.ops.tensors import weighted_mean
from rlcore.policy.arrays import Array, Arrays
from rlcore.policy.interface import Interface


class AWRSettings(OnPolicySettings):
    learning_rate: Rate = 3e-3
    batch_size: Count = 128
    temperature: Rate = 1.0  # a Rate can be a schedule, and reaches `step` through `hyper`


class AWR(WithAdvantages):
    Settings = AWRSettings

    def __init__(self, settings: AWRSettings, interface: Interface) -> None:
        super().__init__(settings, interface, settings.network.shared, critic=True)
        self.optimizer = Optimizer("optimizer", self.networks.weights, settings)
        self.weights = {**self.networks.weights, **self.optimizer.weights}

    def step(self, state: Arrays, batch: Batch, hyper: Arrays, random: TensorRandom) -> tuple[State, Metrics]:
        weight = tf.exp(tf.minimum(self.advantage(batch) / hyper["temperature"], 3.0))

        def loss(params: Arrays) -> tuple[Array, Metrics]:
            p = batch.unrolled(params, random)
            policies, value = self.networks.policies_and_value(p, batch.states, batch.masks)
            log_prob = tf.reduce_sum(self.log_probs(policies, batch), -1)
            losses = {
                "loss/policy": -weighted_mean(weight * log_prob, batch.valid),
                "loss/value": weighted_mean(tf.square(value - batch.extras["target"]), batch.valid),
            }
            return sum(losses.values()), losses

        return self.optimizer.minimize(state, loss, hyper)

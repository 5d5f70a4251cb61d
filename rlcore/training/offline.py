"""The offline loop: a gradient step on each minibatch that a `DatasetCollector` has drawn."""

from rlcore.algorithms.bc import BC
from rlcore.algorithms.iql import IQL
from rlcore.memory.batch import Batch, ReplayBatch
from rlcore.memory.replay import Variables
from rlcore.ops import Hyperparameters, State, TensorRandom, tf
from rlcore.ops.loops import Metrics, repeat
from rlcore.ops.tensors import TENSORFLOW
from rlcore.policy import Array
from rlcore.progress import GRADIENT_STEPS
from rlcore.training.learner import Learner


class OfflineLearner(Learner):
    """The normalisers are fitted once, before the first step."""

    algorithm: BC | IQL

    def update(
        self, state: State, memory: Variables, rollout: Batch, hyper: Hyperparameters, random: TensorRandom
    ) -> tuple[State, Metrics]:
        def step(index: Array, learned: State) -> tuple[State, Metrics]:
            own = tf.nest.map_structure(lambda x: tf.gather(x, index)[None], rollout)
            batch = ReplayBatch(
                states=self.preprocessing.apply(TENSORFLOW, state, own.states),
                masks=own.masks,
                actions=own.actions,
                reward=self.scaled_reward(state, own.reward, hyper),
                discount=tf.where(own.terminated, 0.0, hyper.discount),
                next_states=self.preprocessing.apply(TENSORFLOW, state, own.next_states),
                next_masks=own.next_masks,
                weights=own.valid,
            )
            return self.algorithm.step(learned, batch, hyper, random.fork(index))[:2]

        steps = rollout.reward.shape[0]
        learned, metrics = repeat(steps, step, self.algorithm_state(state))
        return state | learned, metrics | {GRADIENT_STEPS: tf.constant(float(steps))}

    def update_normalizers(self, state: State, rollout: Batch, hyper: Hyperparameters) -> State:
        return state | self._observation_statistics(state, rollout, hyper)

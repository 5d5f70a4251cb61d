"""The on-policy loop: epochs of shuffled minibatches over each rollout, which is then dropped."""

from rlcore.algorithms.base import OnPolicy
from rlcore.memory.batch import Batch
from rlcore.memory.replay import Variables
from rlcore.memory.rollouts import Minibatches, PaddedMinibatches, Subsample, sequences
from rlcore.ops import Hyperparameters, State, TensorRandom, tf
from rlcore.ops.loops import Metrics, repeat
from rlcore.ops.tensors import TENSORFLOW
from rlcore.policy import Array
from rlcore.progress import GRADIENT_STEPS
from rlcore.training.learner import Learner


class OnPolicyLearner(Learner):
    algorithm: OnPolicy

    def __init__(self, algorithm: OnPolicy, count: int, padded: bool) -> None:
        super().__init__(algorithm, count)
        self.padded = padded

    def learn(
        self, state: State, memory: Variables, rollout: Batch, hyper: Hyperparameters, random: TensorRandom
    ) -> tuple[State, Metrics]:
        settings = self.algorithm.settings
        batch = rollout._replace(
            states=self.preprocessing.apply(TENSORFLOW, state, rollout.states),
            next_states=self.preprocessing.apply(TENSORFLOW, state, rollout.next_states),
            reward=self.scaled_reward(state, rollout.reward, hyper),
        )
        batch, prepare_metrics = self.algorithm.prepare(state, batch, hyper)

        # Minibatches are made of sequences, whose length is 1 without recurrence.
        limit = settings.batch_size or 2**62
        length = min(settings.network.sequence_length, limit, batch.reward.shape[0]) if batch.internals else 1
        batch = sequences(batch, length)
        minibatches = self._minibatches(batch, limit // length)

        def epoch(number: Array, learned: State) -> tuple[State, Metrics]:
            stream = random.fork(number)
            order = minibatches.indices(stream)

            def step(index: Array, learned: State) -> tuple[State, Metrics]:
                minibatch = minibatches.gather(batch, tf.gather(order, index))
                return self.algorithm.step(learned, minibatch, hyper, stream.fork(index))

            return repeat(minibatches.count, step, learned)

        learned, step_metrics = repeat(hyper.epochs, epoch, self.algorithm_state(state))
        learned, finish_metrics = self.algorithm.finish(learned, batch, hyper, random)
        steps = hyper.epochs * tf.cast(minibatches.count, tf.float32)
        return state | learned, prepare_metrics | step_metrics | finish_metrics | {GRADIENT_STEPS: steps}

    def _minibatches(self, batch: Batch, limit: int) -> Minibatches:
        total, share = batch.reward.shape[1], self.algorithm.settings.subsample
        if share is not None and (share < 1 or limit < total):
            return Subsample(total, limit, batch.valid[0] > 0, share)
        if self.padded and limit < total:
            return PaddedMinibatches(total, limit, batch.valid[0] > 0)
        return Minibatches(total, limit)

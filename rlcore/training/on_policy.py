"""Learns from each rollout in epochs of shuffled minibatches, and then drops it."""

from rlcore.algorithms.base import OnPolicy
from rlcore.memory.batch import Batch
from rlcore.memory.replay import Variables
from rlcore.memory.rollouts import Minibatches, PaddedMinibatches, Subsample, sequences
from rlcore.ops import tf
from rlcore.ops.loops import Metrics, repeat
from rlcore.ops.optimizers import State
from rlcore.ops.random import TensorRandom
from rlcore.ops.tensors import TENSORFLOW
from rlcore.policy.arrays import Array, Arrays
from rlcore.progress import GRADIENT_STEPS
from rlcore.training.base import Learner


class OnPolicyLearner(Learner):
    algorithm: OnPolicy

    def __init__(self, algorithm: OnPolicy, count: int, out_of_step: bool) -> None:
        super().__init__(algorithm, count)
        self.padded = out_of_step or bool(algorithm.settings.waits_for_episodes)

    def learn(
        self, state: State, memory: Variables, rollout: Batch, hyper: Arrays, random: TensorRandom
    ) -> tuple[State, Metrics]:
        settings = self.algorithm.settings
        batch = rollout._replace(
            states=self.preprocessing.apply(TENSORFLOW, state, rollout.states),
            next_states=self.preprocessing.apply(TENSORFLOW, state, rollout.next_states),
            reward=self.scaled_reward(state, rollout.reward, hyper),
        )
        batch, prepared = self.algorithm.prepare(state, batch, hyper)

        limit = settings.batch_size or 2**62
        length = min(settings.network.sequence_length, limit, batch.reward.shape[0]) if batch.internals else 1
        batch = sequences(batch, length)
        minibatches = self._minibatches(batch, limit // length)

        def epoch(turn: Array, learned: State) -> tuple[State, Metrics]:
            stream = random.fork(turn)
            order = minibatches.deal(stream)

            def step(index: Array, learned: State) -> tuple[State, Metrics]:
                minibatch = minibatches.take(batch, tf.gather(order, index))
                return self.algorithm.step(learned, minibatch, hyper, stream.fork(index))

            return repeat(minibatches.count, step, learned)

        learned, stepped = repeat(hyper["epochs"], epoch, self.learned(state))
        learned, finished = self.algorithm.finish(learned, batch, hyper, random)
        steps = hyper["epochs"] * tf.cast(minibatches.count, tf.float32)
        return state | learned, prepared | stepped | finished | {GRADIENT_STEPS: steps}

    def _minibatches(self, batch: Batch, limit: int) -> Minibatches:
        total, share = batch.reward.shape[1], self.algorithm.settings.subsample
        if share is not None and (share < 1 or limit < total):
            return Subsample(total, limit, batch.valid[0] > 0, share)
        if self.padded and limit < total:
            return PaddedMinibatches(total, limit, batch.valid[0] > 0)
        return Minibatches(total, limit)

"""The loop around an algorithm's gradient step, with the normalisers that feed it."""

import numpy as np

from rlcore.algorithms import Algorithm
from rlcore.memory.batch import Batch
from rlcore.memory.rollouts import Minibatches, sequences
from rlcore.ops import tf
from rlcore.ops.initializers import initialize
from rlcore.ops.loops import Metrics, repeat
from rlcore.ops.normalizers import updated_statistics
from rlcore.ops.optimizers import State
from rlcore.ops.random import TensorRandom
from rlcore.ops.returns import accumulate
from rlcore.ops.tensors import TENSORFLOW
from rlcore.policy.arrays import Array, Arrays
from rlcore.policy.modules import Pass
from rlcore.policy.preprocessing import CLIP, statistics

REWARDS = "normalizer/rewards"
RUNNING_RETURN = "episode/discounted_return"


class Learner:
    """Learns from rollouts of `count` copies, in epochs of shuffled minibatches."""

    def __init__(self, algorithm: Algorithm, count: int) -> None:
        self.algorithm, self.count = algorithm, count
        self.preprocessing = algorithm.actor.preprocessing
        rewards = statistics(REWARDS, ()) if algorithm.settings.normalize_rewards else {}
        self.weights = {**algorithm.weights, **self.preprocessing.weights, **rewards}
        """What has been learned, and carries over to a warm start."""
        normalized = {f"observation {name!r}": path for name, path in self.preprocessing.paths.items()}
        normalized |= {"reward": REWARDS} if rewards else {}
        self.variances = {what: f"{path}/variance" for what, path in normalized.items()}
        """The normalisers' entries that overflow first, by what they normalise."""

    def initial_state(self, seed: int) -> dict[str, np.ndarray]:
        return initialize(self.weights, seed) | {RUNNING_RETURN: np.zeros(self.count, np.float32)}

    def act(self, p: Pass, states: Arrays, masks: Arrays, hyper: Arrays) -> dict[str, Array]:
        return self.algorithm.act(p, self.preprocessing.apply(p.xp, p.params, states), masks, hyper)

    def update(self, state: State, rollout: Batch, hyper: Arrays, random: TensorRandom) -> tuple[State, Metrics]:
        """Learn from a rollout. The state statistics move last, so that learning sees what acting saw."""
        settings = self.algorithm.settings
        batch = rollout._replace(
            states=self.preprocessing.apply(TENSORFLOW, state, rollout.states),
            next_states=self.preprocessing.apply(TENSORFLOW, state, rollout.next_states),
        )
        if settings.normalize_rewards:
            state = state | _reward_statistics(state, rollout, hyper["discount"])
            batch = batch._replace(reward=_normalized_reward(state, batch.reward))
        batch, prepared = self.algorithm.prepare(state, batch, hyper)

        longest = min(settings.network.sequence_length, settings.batch_size, batch.reward.shape[0])
        length = longest if batch.internals else 1
        batch = sequences(batch, length)
        minibatches = Minibatches(batch.reward.shape[1], settings.batch_size // length)

        def epoch(turn: Array, learned: State) -> tuple[State, Metrics]:
            stream = random.fork(turn)
            order = minibatches.deal(stream)

            def step(index: Array, learned: State) -> tuple[State, Metrics]:
                minibatch = minibatches.take(batch, tf.gather(order, index))
                return self.algorithm.step(learned, minibatch, hyper, stream.fork(index))

            return repeat(minibatches.count, step, learned)

        learned, stepped = repeat(hyper["epochs"], epoch, {name: state[name] for name in self.algorithm.weights})
        state = state | learned
        for name, path in self.preprocessing.paths.items():
            state |= updated_statistics(state, path, rollout.states[name], rollout.valid)
        return state, prepared | stepped


def _reward_statistics(state: Arrays, rollout: Batch, discount: Array) -> State:
    """Track the spread of the return that each episode has gathered so far, discounted backwards."""
    goes_on = tf.cast(~rollout.done, tf.float32)
    factors = discount * tf.pad(goes_on[:-1], [(1, 0), (0, 0)], constant_values=1)
    returns = accumulate(rollout.reward, factors, state[RUNNING_RETURN])
    return updated_statistics(state, REWARDS, returns, rollout.valid) | {RUNNING_RETURN: returns[-1] * goes_on[-1]}


def _normalized_reward(state: Arrays, reward: Array) -> Array:
    return tf.clip_by_value(reward * tf.math.rsqrt(state[f"{REWARDS}/variance"] + 1e-8), -CLIP, CLIP)

"""The learner turns a rollout into an update: it normalises, forms batches and calls the algorithm's gradient step.

This base class keeps the normalisers. `on_policy.py` and `off_policy.py` add the loops around the gradient step.
"""

import numpy as np

from rlcore.algorithms.base import Algorithm
from rlcore.memory.batch import Batch
from rlcore.memory.replay import Replay, Variables
from rlcore.ops import Hyperparameters, Metrics, State, TensorRandom, tf
from rlcore.ops.initializers import initialize
from rlcore.ops.normalizers import decayed_statistics, updated_statistics
from rlcore.ops.returns import accumulate
from rlcore.ops.tensors import TENSORFLOW
from rlcore.policy import Array, Arrays
from rlcore.policy.steps import CLIP, statistics
from rlcore.progress import GRADIENT_STEPS
from rlcore.training.packing import Packing

REWARDS = "normalizer/rewards"
RUNNING_RETURN = "episode/discounted_return"
_MIN_VARIANCE = 1e-36
"""It only prevents 0 / 0. The usual 1e-8 would swamp rewards that are given in tiny units."""


class Learner:
    """Pure functions for rollouts from `count` environment copies. The baselines use it as it is."""

    replay: Replay | None = None
    chunk_length = 256
    """The time axis of the batches in which many steps are passed to `update_normalizers` and `store`."""
    padded = False
    """Whether a rollout may be mostly padding, so that the number of minibatches must follow the valid steps."""

    def __init__(self, algorithm: Algorithm, count: int) -> None:
        self.algorithm, self.count, self.packing = algorithm, count, Packing(algorithm)
        self.preprocessing, named = self.packing.preprocessing, algorithm.actor.preprocessing
        self.batch_width = 1 if algorithm.settings.episodes_per_update else count
        """The batch axis of a rollout. Whole episodes are laid end to end."""
        self._normalizes_rewards = getattr(algorithm.settings, "normalize_rewards", False)
        normalizers = named.weights | (statistics(REWARDS, ()) if self._normalizes_rewards else {})
        self.weights = {**algorithm.weights, **normalizers}
        """All that is learned, and so all that a warm start takes over."""
        self.variances = {name: _describe(name) for name in normalizers if name.endswith("/variance")}
        """The normalisers' variances, which are checked for overflow, each with the name of what it normalises."""

    def initial_state(self, seed: int) -> dict[str, np.ndarray]:
        return initialize(self.weights, seed) | {RUNNING_RETURN: np.zeros(self.batch_width, np.float32)}

    def update(
        self, state: State, memory: Variables, rollout: Batch, hyper: Hyperparameters, random: TensorRandom
    ) -> tuple[State, Metrics]:
        """Learn from a rollout. The observation statistics change last, so that learning sees what acting saw."""
        rollout = self._for_learning(rollout)
        penalized, multipliers = rollout._replace(extras={}), rollout.extras.get("multipliers")
        if multipliers is not None:
            penalty = tf.reduce_sum(rollout.extras["costs"] * multipliers, -1)
            penalized = penalized._replace(reward=rollout.reward - penalty)
        state = state | self._reward_statistics(state, penalized, hyper)
        observation_statistics = self._observation_statistics(state, rollout, hyper)
        # A replay buffer keeps rewards and costs apart, so that old steps are sampled with today's multipliers.
        state, metrics = self.learn(state, memory, rollout if self.replay else penalized, hyper, random)
        return state | observation_statistics, metrics

    def learn(
        self, state: State, memory: Variables, rollout: Batch, hyper: Hyperparameters, random: TensorRandom
    ) -> tuple[State, Metrics]:
        """The gradient steps of an update."""
        return state, {GRADIENT_STEPS: tf.zeros(())}

    def update_normalizers(self, state: State, rollout: Batch, hyper: Hyperparameters) -> State:
        """An update without the learning."""
        return (
            state | self._reward_statistics(state, rollout, hyper) | self._observation_statistics(state, rollout, hyper)
        )

    def store(self, state: State, memory: Variables, rollout: Batch) -> State:
        """Put a rollout into the replay buffer, if there is one, without an update."""
        return state

    def algorithm_state(self, state: Arrays) -> State:
        """The part of the state that gradient steps change."""
        return {name: state[name] for name in self.algorithm.weights}

    def scaled_reward(self, state: Arrays, reward: Array, hyper: Hyperparameters) -> Array:
        reward = _clipped(reward, hyper)
        if not self._normalizes_rewards:
            return reward
        return tf.clip_by_value(reward * tf.math.rsqrt(state[f"{REWARDS}/variance"] + _MIN_VARIANCE), -CLIP, CLIP)

    def reward_scale(self, params: Arrays) -> float:
        """The factor from normalised rewards to the environment's."""
        return float(np.sqrt(params[f"{REWARDS}/variance"] + _MIN_VARIANCE)) if self._normalizes_rewards else 1.0

    def _for_learning(self, rollout: Batch) -> Batch:
        """Applies `predict_terminal_values`, and drops exploration noise from the internals."""
        if getattr(self.algorithm.settings, "predict_terminal_values", False):
            rollout = rollout._replace(terminated=tf.zeros_like(rollout.terminated), truncated=rollout.done)
        return rollout._replace(internals={name: rollout.internals[name] for name in self.algorithm.internals})

    def _reward_statistics(self, state: Arrays, rollout: Batch, hyper: Hyperparameters) -> State:
        """Rewards are scaled by the deviation of the running return, R = discount * R + reward."""
        if not self._normalizes_rewards:
            return {}
        factors = tf.where(rollout.valid > 0, tf.where(rollout.age > 0, hyper.discount, 0.0), 1.0)
        returns = accumulate(rollout.valid * _clipped(rollout.reward, hyper), factors, state[RUNNING_RETURN])
        updated = updated_statistics(state, REWARDS, returns, rollout.valid, _inertia(hyper))
        return updated | {RUNNING_RETURN: returns[-1]}

    def _observation_statistics(self, state: State, rollout: Batch, hyper: Hyperparameters) -> State:
        inputs: State = {}  # filled with what reaches each normaliser
        updated: State = {}
        if self.preprocessing.weights:
            self.preprocessing.apply(TENSORFLOW, state, rollout.states, inputs)
        for path, values in inputs.items():
            if decay := self.preprocessing.decays[path]:
                updated |= decayed_statistics(state, path, values, rollout.valid, decay)
            else:
                updated |= updated_statistics(state, path, values, rollout.valid, _inertia(hyper))
        return updated


def _inertia(hyper: Hyperparameters) -> Array | float:
    """After a warm start, a replay agent's normalisers move slowly, since a shift changes what its policy does."""
    return 1e6 * hyper.get("is_warm", 0.0)


def _describe(path: str) -> str:
    state = path.removeprefix("normalizer/states/").rsplit("/", 2)[0]
    return "reward" if path.startswith(REWARDS) else f"observation {state!r}"


def _clipped(reward: Array, hyper: Hyperparameters) -> Array:
    limit = tf.where(hyper.reward_clip > 0, hyper.reward_clip, np.inf)
    return tf.maximum(tf.minimum(reward, limit), -limit)

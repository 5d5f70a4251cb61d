"""What all learners do: preprocess, explore, and keep the normalisers."""

import numpy as np

from rlcore.algorithms.base import Algorithm
from rlcore.learners.exploration import epsilon_random, noise_name, with_noise
from rlcore.memory.batch import Batch
from rlcore.memory.replay import Replay, Variables
from rlcore.ops import tf
from rlcore.ops.initializers import initialize
from rlcore.ops.loops import Metrics
from rlcore.ops.normalizers import updated_statistics
from rlcore.ops.optimizers import State
from rlcore.ops.random import TensorRandom
from rlcore.ops.returns import accumulate
from rlcore.ops.tensors import TENSORFLOW
from rlcore.policy.arrays import Array, Arrays
from rlcore.policy.modules import Pass
from rlcore.policy.steps import CLIP, statistics
from rlcore.progress import GRADIENT_STEPS

REWARDS = "normalizer/rewards"
RUNNING_RETURN = "episode/discounted_return"


class Learner:
    """Acts in `count` copies of an environment. By itself it learns nothing, which suits the baselines."""

    replay: Replay | None = None

    def __init__(self, algorithm: Algorithm, count: int) -> None:
        self.algorithm, self.count = algorithm, count
        self.preprocessing = algorithm.actor.preprocessing
        self.hyper_names = ("timesteps", *algorithm.settings.runtime_values())
        """The keys of `hyper`. `timesteps` counts the steps before the rollout."""
        self._normalizes_rewards = getattr(algorithm.settings, "normalize_rewards", False)
        self._explores = algorithm.settings.uses("exploration")
        self._adds_noise = algorithm.settings.uses("action_noise")
        drifts = self._adds_noise and getattr(algorithm.settings, "noise_process", None) == "ornstein_uhlenbeck"
        noise = {noise_name(n): s.shape for n, s in algorithm.interface.actions.items() if drifts and s.type == "float"}
        self.internals = {**algorithm.internals, **noise}
        """What `act` carries through an episode."""
        normalizers = self.preprocessing.weights | (statistics(REWARDS, ()) if self._normalizes_rewards else {})
        self.weights = {**algorithm.weights, **normalizers}
        """What has been learned, and carries over to a warm start."""
        self.variances = {name: _normalized(name) for name in normalizers if name.endswith("/variance")}
        """The normalisers' entries that overflow first, with what they normalise."""

    def initial_state(self, seed: int) -> dict[str, np.ndarray]:
        columns = 1 if self.algorithm.settings.waits_for_episodes else self.count  # whole episodes come end to end
        return initialize(self.weights, seed) | {RUNNING_RETURN: np.zeros(columns, np.float32)}

    def act(self, p: Pass, frames: Arrays, masks: Arrays, hyper: Arrays) -> dict[str, Array]:
        """Actions while training, on NumPy or on TensorFlow."""
        actions = self.algorithm.act(p, self.preprocessing.apply(p.xp, p.params, frames), masks, hyper)
        if self._adds_noise:
            actions = with_noise(p, self.algorithm.interface.actions, actions, hyper)
        epsilon = self.epsilon(p, hyper)
        return (
            actions if epsilon is None else epsilon_random(p, self.algorithm.interface.actions, actions, masks, epsilon)
        )

    def epsilon(self, p: Pass, hyper: Arrays) -> Array | None:
        return hyper["exploration"] if self._explores else None

    def update(
        self, state: State, memory: Variables, rollout: Batch, hyper: Arrays, random: TensorRandom
    ) -> tuple[State, Metrics]:
        """Learn from a rollout. The state statistics move last, so that learning sees what acting saw."""
        rollout = rollout._replace(internals={name: rollout.internals[name] for name in self.algorithm.internals})
        if self._normalizes_rewards:
            state = state | _reward_statistics(state, rollout, hyper)
        seen: State = {}
        if self.preprocessing.weights:
            self.preprocessing.apply(TENSORFLOW, state, rollout.states, seen)
        state, metrics = self.learn(state, memory, rollout, hyper, random)
        for path, values in seen.items():
            state = state | updated_statistics(state, path, values, rollout.valid)
        return state, metrics

    def learn(
        self, state: State, memory: Variables, rollout: Batch, hyper: Arrays, random: TensorRandom
    ) -> tuple[State, Metrics]:
        return state, {GRADIENT_STEPS: tf.zeros(())}

    def learned(self, state: Arrays) -> State:
        """The part of the state that gradient steps carry."""
        return {name: state[name] for name in self.algorithm.weights}

    def scaled_reward(self, state: Arrays, reward: Array, hyper: Arrays) -> Array:
        reward = _clipped(reward, hyper)
        if not self._normalizes_rewards:
            return reward
        return tf.clip_by_value(reward * tf.math.rsqrt(state[f"{REWARDS}/variance"] + 1e-8), -CLIP, CLIP)


def _normalized(name: str) -> str:
    state = name.removeprefix("normalizer/states/").rsplit("/", 2)[0]
    return "reward" if name.startswith(REWARDS) else f"observation {state!r}"


def _clipped(reward: Array, hyper: Arrays) -> Array:
    limit = tf.where(hyper["reward_clip"] > 0, hyper["reward_clip"], np.inf)
    return tf.maximum(tf.minimum(reward, limit), -limit)


def _reward_statistics(state: Arrays, rollout: Batch, hyper: Arrays) -> State:
    """Track the spread of the return that each episode has gathered so far, discounted backwards."""
    factors = tf.where(rollout.age > 0, hyper["discount"], 0.0)
    returns = accumulate(_clipped(rollout.reward, hyper), factors, state[RUNNING_RETURN])
    return updated_statistics(state, REWARDS, returns, rollout.valid) | {RUNNING_RETURN: returns[-1]}

"""What all learners do: preprocess, explore, and keep the normalisers."""

import numpy as np

from rlcore.algorithms.base import Algorithm
from rlcore.memory.batch import Batch
from rlcore.memory.replay import Replay, Variables
from rlcore.ops import tf
from rlcore.ops.initializers import initialize
from rlcore.ops.loops import Metrics
from rlcore.ops.normalizers import decayed_statistics, updated_statistics
from rlcore.ops.optimizers import State
from rlcore.ops.random import TensorRandom
from rlcore.ops.returns import accumulate
from rlcore.ops.tensors import TENSORFLOW
from rlcore.policy.arrays import Array, Arrays
from rlcore.policy.modules import ForwardPass
from rlcore.policy.steps import CLIP, statistics
from rlcore.progress import GRADIENT_STEPS
from rlcore.training.exploration import epsilon_random, noise_name, own_exploration, with_noise, with_own_noise

REWARDS = "normalizer/rewards"
RUNNING_RETURN = "episode/discounted_return"
_LEAST_VARIANCE = 1e-36
"""It only keeps 0 / 0 away. The usual 1e-8 would drown rewards that come in tiny units."""


class Learner:
    """Acts in `count` copies of an environment. By itself it learns nothing, which suits the baselines."""

    replay: Replay | None = None
    bulk = 256
    """The steps of each column in a rollout for `track` and `store`."""
    padded = False
    """Whether much of a rollout may be padding, so that the number of minibatches has to follow the valid steps."""

    def __init__(self, algorithm: Algorithm, count: int) -> None:
        self.algorithm, self.count = algorithm, count
        self.columns = 1 if algorithm.settings.waits_for_episodes else count
        """The width of a rollout. Whole episodes come end to end."""
        self.preprocessing = algorithm.actor.preprocessing
        self.hyper_names = ("timesteps", *algorithm.settings.runtime_values())
        """The keys of `hyper`. `timesteps` counts the steps before the rollout."""
        self._normalizes_rewards = getattr(algorithm.settings, "normalize_rewards", False)
        self._explores = algorithm.settings.uses("exploration")
        by_action = getattr(algorithm.settings, "exploration_by_action", {})
        self._own_exploration = own_exploration(by_action, algorithm.interface.actions)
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
        return initialize(self.weights, seed) | {RUNNING_RETURN: np.zeros(self.columns, np.float32)}

    def act(self, p: ForwardPass, frames: Arrays, masks: Arrays, hyper: Arrays) -> dict[str, Array]:
        """Actions while training, on NumPy or on TensorFlow."""
        actions = self.algorithm.act(p, self.preprocessing.apply(p.xp, p.params, frames), masks, hyper)
        specs = self.algorithm.interface.actions
        if self._adds_noise:
            actions = with_noise(p, specs, actions, hyper)
        epsilons = dict.fromkeys(specs, hyper["exploration"]) if self._explores else {}
        for name, key in self._own_exploration.items():
            if specs[name].choices:
                epsilons[name] = hyper[key]
            else:
                epsilons.pop(name, None)
                actions[name] = with_own_noise(p, specs[name], actions[name], hyper[key])
        return epsilon_random(p, specs, actions, masks, self.epsilons(p, epsilons, hyper))

    def epsilons(self, p: ForwardPass, usual: Arrays, hyper: Arrays) -> Arrays:
        """The chance of a random value, for each action that has one."""
        return usual

    def update(
        self, state: State, memory: Variables, rollout: Batch, hyper: Arrays, random: TensorRandom
    ) -> tuple[State, Metrics]:
        """Learn from a rollout. The state statistics move last, so that learning sees what acting saw."""
        rollout = self._for_learning(rollout)
        state = self._track_rewards(state, rollout, hyper)
        moved = self._state_statistics(state, rollout)
        state, metrics = self.learn(state, memory, rollout, hyper, random)
        return state | moved, metrics

    def track(self, state: State, rollout: Batch, hyper: Arrays) -> State:
        """Move the normalisers as `update` would, and nothing else."""
        return self._track_rewards(state, rollout, hyper) | self._state_statistics(state, rollout)

    def store(self, state: State, memory: Variables, rollout: Batch) -> State:
        """Put a rollout into the replay memory, if there is one, and nothing else."""
        return state

    def _for_learning(self, rollout: Batch) -> Batch:
        if getattr(self.algorithm.settings, "predict_terminal_values", False):
            rollout = rollout._replace(terminated=tf.zeros_like(rollout.terminated), truncated=rollout.done)
        return rollout._replace(internals={name: rollout.internals[name] for name in self.algorithm.internals})

    def _track_rewards(self, state: State, rollout: Batch, hyper: Arrays) -> State:
        return state | _reward_statistics(state, rollout, hyper) if self._normalizes_rewards else state

    def _state_statistics(self, state: State, rollout: Batch) -> State:
        seen: State = {}
        moved: State = {}
        if self.preprocessing.weights:
            self.preprocessing.apply(TENSORFLOW, state, rollout.states, seen)
        for path, values in seen.items():
            if decay := self.preprocessing.decays[path]:
                moved |= decayed_statistics(state, path, values, rollout.valid, decay)
            else:
                moved |= updated_statistics(state, path, values, rollout.valid)
        return moved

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
        return tf.clip_by_value(reward * tf.math.rsqrt(state[f"{REWARDS}/variance"] + _LEAST_VARIANCE), -CLIP, CLIP)

    def reward_unit(self, params: Arrays) -> float:
        """What a normalised reward of 1 is worth now."""
        return float(np.sqrt(params[f"{REWARDS}/variance"] + _LEAST_VARIANCE)) if self._normalizes_rewards else 1.0


def _normalized(name: str) -> str:
    state = name.removeprefix("normalizer/states/").rsplit("/", 2)[0]
    return "reward" if name.startswith(REWARDS) else f"observation {state!r}"


def _clipped(reward: Array, hyper: Arrays) -> Array:
    limit = tf.where(hyper["reward_clip"] > 0, hyper["reward_clip"], np.inf)
    return tf.maximum(tf.minimum(reward, limit), -limit)


def _reward_statistics(state: Arrays, rollout: Batch, hyper: Arrays) -> State:
    """Track the spread of the return that each episode has gathered so far, discounted backwards."""
    factors = tf.where(rollout.valid > 0, tf.where(rollout.age > 0, hyper["discount"], 0.0), 1.0)
    returns = accumulate(rollout.valid * _clipped(rollout.reward, hyper), factors, state[RUNNING_RETURN])
    return updated_statistics(state, REWARDS, returns, rollout.valid) | {RUNNING_RETURN: returns[-1]}

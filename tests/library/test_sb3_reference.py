"""One update of PPO, DQN, SAC and TD3, against the numbers that Stable-Baselines3 (SB3) computed for it.

Both start from the same weights and transitions, and use the same minibatches and noise for four or six gradient
steps. scripts/sb3_reference.py writes the reference file and describes it. Each test says where the two libraries
differ by design, and how it allows for that.
"""

import json
import math
from pathlib import Path

import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete
from library.kit import Spaces
from library.step_kit import hyper_of, tensors

from rlcore.algorithms import build_algorithm
from rlcore.config import Settings, resolve
from rlcore.envs import inspect_environment
from rlcore.memory.batch import Batch
from rlcore.memory.replay import allocate
from rlcore.ops import tf
from rlcore.training.core import build_learner

pytestmark = pytest.mark.quick

REFERENCE = json.loads((Path(__file__).parents[1] / "reference" / "sb3.json").read_text("utf-8"))
TOLERANCE = 1e-4
"""The largest difference allowed, relative to the largest magnitude in the array. Both sides compute in float32."""
COUNTERS = {"target/age", "optimizer/actor/waited", "memory/head", "memory/top_priority", "episode/discounted_return"}
"""The entries of rlcore's state that the reference lacks. All others are compared."""


class RecordedRandom:
    """Stands in for rlcore's random numbers, and returns the given arrays in order."""

    def __init__(self, indices, noise=()):
        self.indices, self.noise = iter(indices), iter(noise)

    def fork(self, counter):
        return self

    def permutation(self, size):
        return self.bits((size,))

    def bits(self, shape):
        return tf.constant(next(self.indices), tf.int64, shape)

    def normal(self, shape):
        return tf.constant(next(self.noise), tf.float32, shape)


def as_array(values):
    array = np.array(values)
    return array.astype(np.float32) if array.dtype == float else array


def prepared_inputs(case, agent):
    """A learner with these agent settings, and its state, rollout and hyperparameters at the start of a case."""
    sb3, arrays = case["settings"], {name: as_array(values) for name, values in case["rollout"].items()}
    steps, copies = arrays["reward"].shape
    agent = agent | {
        "rollout_steps": steps,
        "batch_size": sb3["batch_size"],
        "learning_rate": sb3["learning_rate"],
        "discount": sb3["gamma"],
        "network": {"hidden": sb3["policy_kwargs"]["net_arch"]},
        # SB3 leaves normalising to a wrapper of the environment, which the reference does not use.
        "normalize_observations": False,
        "normalize_rewards": False,
    }
    settings = resolve(Settings, {"environment": {"id": "-", "count": copies}, "agent": agent})
    action_space = Box(-1, 1, (2,)) if arrays["actions"].dtype == np.float32 else Discrete(3)
    learner = build_learner(build_algorithm(settings, inspect_environment(Spaces(action_space=action_space))), settings)
    state = learner.initial_state(0) | {name: as_array(values) for name, values in case["before"].items()}
    for field, name in {"states": "state", "next_states": "state", "actions": "action"}.items():
        arrays[field] = {name: arrays[field]}
    rollout = Batch(
        **arrays, valid=np.ones((steps, copies), np.float32), masks={}, next_masks={}, internals={}, extras={}
    )
    return learner, tensors(state), tensors(rollout), tensors(hyper_of(learner.algorithm, timesteps=0))


def update(case, agent, random):
    """The state and the metrics after rlcore's update."""
    learner, state, rollout, hyper = prepared_inputs(case, agent)
    memory = allocate(learner.replay.layout, True) if learner.replay else {}
    return learner.update(state, memory, rollout, hyper, random)


def replay_update(case, agent, noise=()):
    """The same for an agent with a replay buffer, which is made to draw the transitions that SB3 drew."""
    # The memory has a row for each transition, and after each episode one more for its last observation.
    done = np.ravel(case["rollout"]["terminated"]) | np.ravel(case["rollout"]["truncated"])
    rows = np.arange(len(done)) + np.cumsum(done) - done
    agent = agent | {
        "memory": {"capacity": 100},
        "learning_starts": 0,
        "gradient_steps": len(case["samples"]),
        "target_update_weight": case["settings"]["tau"],
    }
    return update(case, agent, RecordedRandom(rows[case["samples"]], noise))


def assert_close(found, expected):
    for name, values in expected.items():
        # A bias or a loss can be near 0 by cancellation, and still has the rounding errors of its larger terms.
        magnitude = max(np.abs(values).max(), 0 if name.startswith("optimizer/") else 0.2)
        np.testing.assert_allclose(found[name], values, rtol=0, atol=TOLERANCE * magnitude, err_msg=name)


def assert_same_state(state, expected):
    assert {name for name in state if not name.startswith("time_limit/")} - COUNTERS == expected.keys()
    assert_close(state, expected)


def with_scaled_gradients(state, optimizer, factor):
    """The state with the moments that Adam has if all gradients are multiplied by `factor`."""
    first, second = f"{optimizer}/first", f"{optimizer}/second"
    return state | {first: factor * np.array(state[first]), second: factor**2 * np.array(state[second])}


@pytest.mark.parametrize("name", ["ppo-discrete", "ppo-continuous"])
def test_generalized_advantages_agree(name):
    case = REFERENCE[name]
    learner, state, rollout, hyper = prepared_inputs(
        case, {"type": "ppo", "gae_lambda": case["settings"]["gae_lambda"]}
    )
    batch, _ = learner.algorithm.prepare(state, rollout, hyper)
    assert_close(batch.extras, {"advantage": case["advantages"], "target": case["returns"]})


@pytest.mark.parametrize("name", ["ppo-discrete", "ppo-continuous"])
def test_ppo_agrees(name):
    case = REFERENCE[name]
    sb3, logged = case["settings"], case["logged"]
    assert 0.1 < logged["clip_fraction"] < 0.9
    # To standardise advantages, rlcore divides their variance by n and SB3 by n - 1, so rlcore's policy loss is larger
    # by this factor. With the other terms, the gradient's limit and Adam's epsilon scaled alike, the steps are equal.
    factor = math.sqrt(sb3["batch_size"] / (sb3["batch_size"] - 1))
    agent = {
        "type": "ppo",
        "epochs": sb3["n_epochs"],
        "gae_lambda": sb3["gae_lambda"],
        "clip_range": sb3["clip_range"],
        "entropy_weight": factor * sb3["ent_coef"],
        "value_weight": factor * sb3["vf_coef"],
        "max_gradient_norm": factor * sb3["max_grad_norm"],
        "optimizer_epsilon": factor * sb3["policy_kwargs"]["optimizer_kwargs"]["eps"],
    }
    # rlcore deals an epoch's permutation out to the minibatches in turn, where SB3 cuts it into slices.
    epochs = np.reshape(case["samples"], (sb3["n_epochs"], -1, sb3["batch_size"]))
    state, metrics = update(case, agent, RecordedRandom(minibatches.T.ravel() for minibatches in epochs))
    assert_same_state(state, with_scaled_gradients(case["after"], "optimizer", factor))
    expected = {
        "loss/policy": factor * logged["policy_gradient_loss"],
        "loss/value": logged["value_loss"],
        "policy/entropy": -logged["entropy_loss"],
        "policy/clip_fraction": logged["clip_fraction"],
        "value/explained_variance": logged["explained_variance"],
    }
    assert_close(metrics, expected)


@pytest.mark.parametrize("name", ["dqn", "dqn-3-step"])
def test_dqn_agrees(name):
    case = REFERENCE[name]
    sb3 = case["settings"]
    agent = {
        "type": "dqn",
        "double": False,  # SB3 has no double Q-learning
        "horizon": sb3["n_steps"],
        # rlcore counts gradient steps here and SB3 environment steps, of which the reference has one for each.
        "target_sync_frequency": sb3["target_update_interval"],
        "max_gradient_norm": sb3["max_grad_norm"],
        "optimizer_epsilon": sb3["policy_kwargs"]["optimizer_kwargs"]["eps"],
    }
    state, metrics = replay_update(case, agent)
    assert_same_state(state, case["after"])
    assert_close(metrics, {"loss/value": case["logged"]["loss"]})


PLAIN_ADAM = {"max_gradient_norm": 0, "optimizer_epsilon": 1e-8}
"""SB3's SAC and TD3 do not clip gradients, and use PyTorch's default epsilon."""


def test_sac_agrees():
    """Two differences matter only at extremes, which the reference's policy stays away from.

    SB3 adds 1e-6 to the slope of tanh before it takes the logarithm, where rlcore uses an exact form. Here that
    uses up about a quarter of the tolerance. And the lowest log standard deviation is -20 in SB3 and -10 in rlcore.
    """
    case = REFERENCE["sac"]
    # SB3 samples the actor's actions before the target's, and rlcore after them.
    noise = [array for for_actor, for_target in case["noise"] for array in (for_target, for_actor)]
    state, metrics = replay_update(case, {"type": "sac"} | PLAIN_ADAM, noise)
    assert_same_state(state, case["after"])
    assert_close(metrics, {"loss/value": case["logged"]["critic_loss"], "loss/policy": case["logged"]["actor_loss"]})


def test_td3_agrees():
    """rlcore's actor loss also has a penalty on inputs of tanh beyond 2.5, which the reference's actor stays within."""
    case = REFERENCE["td3"]
    sb3, logged = case["settings"], case["logged"]
    agent = {"type": "td3", "target_noise": sb3["target_policy_noise"], "target_noise_clip": sb3["target_noise_clip"]}
    state, metrics = replay_update(case, agent | PLAIN_ADAM, [array for (array,) in case["noise"]])
    # rlcore's critic loss is half of SB3's. Adam's steps do not depend on that factor while its epsilon is negligible.
    assert_same_state(state, with_scaled_gradients(case["after"], "optimizer/critic", 0.5))
    assert_close(metrics, {"loss/value": 0.5 * logged["critic_loss"], "loss/policy": logged["actor_loss"]})

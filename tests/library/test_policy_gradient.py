"""The policy-gradient objectives and their step, against worked numbers."""

import numpy as np
import pytest
from library.kit import algorithm_on
from library.step_kit import MIXED, hyper_of, played, shaken, tensors
from scipy import special, stats

from rlcore.algorithms.ppo import PPO
from rlcore.algorithms.tensorforce_options import TensorforcePolicyGradient
from rlcore.ops import tf
from rlcore.ops.initializers import initialize
from rlcore.ops.random import TensorRandom

pytestmark = pytest.mark.quick


def objective(new, old, advantage, **agent):
    """One step's terms, and the slope of its loss in each element's log-probability."""
    algorithm, new = algorithm_on(MIXED, **agent), tf.constant([[new]], tf.float32)
    with tf.GradientTape() as tape:
        tape.watch(new)
        log_probs = new, tf.constant([[old]], tf.float32)
        if isinstance(algorithm, PPO):
            log_probs = [tf.reduce_sum(elements, -1) for elements in log_probs]
        terms = algorithm.policy_loss(*log_probs, tf.constant([[advantage]]), hyper_of(algorithm))
    return {name: term.numpy().item() for name, term in terms.items()}, tape.gradient(terms["loss/policy"], new)[0, 0]


@pytest.mark.parametrize(
    ("agent", "loss", "slope"),
    [
        ({}, 8, [-2, -2]),
        ({"per_component": True}, 8, [-2, -2]),
        ({"log_prob_floor": -5}, 8, [-2, -2]),
        ({"log_prob_floor": -2}, 4, [0, 0]),
        ({"log_prob_floor": -2, "per_component": True}, 6, [-2, 0]),
    ],
)
def test_plain_objective_weights_the_log_probability_down_to_its_floor(agent, loss, slope):
    terms, found = objective([-1, -3], [-7, -7], 2.0, type="a2c", **agent)
    assert terms == {"loss/policy": loss}
    np.testing.assert_array_equal(found, slope)


@pytest.mark.parametrize(
    ("ratios", "advantage", "agent", "loss", "slope", "clipped"),
    [
        ([2, 0.6], 1.0, {}, -1.2, [-1.2, -1.2], 0),
        ([2, 0.6], 1.0, {"per_component": True}, -2.1, [0, -0.6], 0.5),
        ([2, 0.6], -1.0, {"per_component": True}, 2.6, [2, 0.6], 0.5),
        ([2, 0.6], -1.0, {"per_component": True, "clip_interval": "reciprocal"}, 2 + 2 / 3, [2, 0], 1),
        ([2, 0.8], 1.0, {}, -1.5, [0, 0], 1),
        ([2, 0.8], 1.0, {"clip_interval": "reciprocal"}, -1.5, [0, 0], 1),
        ([0.5, 0.8], -1.0, {}, 0.5, [0, 0], 1),
        ([0.5, 1.2], -1.0, {}, 0.6, [0.6, 0.6], 0),
        ([0.5, 1.2], -1.0, {"clip_interval": "reciprocal"}, 2 / 3, [0, 0], 1),
    ],
)
def test_ratio_objective_stops_gaining_outside_its_interval(ratios, advantage, agent, loss, slope, clipped):
    terms, found = objective(np.log(ratios) - 1, [-1, -1], advantage, clip_range=0.5, **agent)
    ratios = np.array(ratios if agent.get("per_component") else np.prod(ratios))
    kl = np.sum(ratios - 1 - np.log(ratios))
    assert terms == pytest.approx({"loss/policy": loss, "policy/kl": kl, "policy/clip_fraction": clipped}, abs=1e-5)
    np.testing.assert_allclose(found, slope, 1e-5)


def test_step_follows_the_score_of_bool_int_and_float_actions_together():
    agent = {"optimizer": "sgd", "learning_rate": 1, "max_gradient_norm": 0, "network": []}
    algorithm = algorithm_on(MIXED, type="a2c", **agent)
    state = {name: 0 * value for name, value in initialize(algorithm.weights, 0).items()}
    batch = played(algorithm, state)
    after, metrics = algorithm.step(tensors(state), batch, tensors(hyper_of(algorithm)), TensorRandom(0))
    batch = tf.nest.map_structure(np.asarray, batch)
    flag, pick, push = (batch.actions[name] for name in ("flag", "pick", "push"))
    p_flag, p_pick = (special.softmax(np.where(batch.masks[n], 0, -np.inf), -1) for n in ("flag", "pick"))
    log_probs = [-np.log(batch.masks["flag"].sum(-1)), -np.log(batch.masks["pick"].sum(-1, keepdims=True))]
    log_probs = np.concatenate([*log_probs, stats.norm.logpdf(push)], -1)
    np.testing.assert_allclose(batch.extras["log_probs"], log_probs, atol=1e-5)
    weight = (batch.extras["advantage"] * batch.valid / batch.valid.sum())[..., None]
    np.testing.assert_allclose(metrics["loss/policy"], -(weight * log_probs).sum(), 1e-4)
    scores = {
        "flag/bias": flag - p_flag[..., 1],
        "pick/bias": np.eye(3)[pick] - p_pick,
        "push/bias": push,
        "push/log_std": push**2 - 1,
    }
    for name, score in scores.items():
        np.testing.assert_allclose(after[f"actor/head/{name}"], (weight * score).sum((0, 1)), atol=1e-5)
    np.testing.assert_allclose(after["critic/head/bias"], weight.sum(), 1e-4)


def test_vpg_without_a_baseline_has_no_critic_and_weights_by_the_return():
    algorithm = algorithm_on(MIXED, type="vpg", baseline=False, discount=0.5, network={"hidden": [4]})
    assert not [name for name in algorithm.weights if name.startswith("critic")]
    state = shaken(algorithm)
    batch = played(algorithm, state)
    ended, going = batch.reward.numpy().T[:2]
    ahead = np.triu(0.5 ** (np.arange(4) - np.arange(4)[:, None]))
    returns = [[*ahead[:2, :2] @ ended[:2], *ahead[:2, :2] @ ended[2:]], ahead @ going]
    np.testing.assert_allclose(batch.extras["advantage"].numpy().T[:2], returns, 1e-5)
    after, metrics = algorithm.step(tensors(state), batch, tensors(hyper_of(algorithm)), TensorRandom(0))
    assert "loss/value" not in metrics
    assert algorithm.step(after, batch, tensors(hyper_of(algorithm)), None)[1]["loss/policy"] < metrics["loss/policy"]


@pytest.mark.parametrize("shared", [False, True])
@pytest.mark.parametrize("distribution", ["gaussian", "squashed_gaussian", "beta"])
@pytest.mark.parametrize("kind", ["ppo", "a2c"])
def test_the_class_with_tensorforces_options_takes_the_same_step_while_they_are_off(kind, distribution, shared):
    usual = algorithm_on(
        MIXED, type=kind, entropy_weight=0.1, distribution=distribution, network={"hidden": [4], "shared": shared}
    )
    other, state = TensorforcePolicyGradient(usual.settings, usual.interface), shaken(usual)
    start, hyper = tensors(shaken(usual, 0.4)), tensors(hyper_of(usual))
    steps = [each.step(start, played(each, state), hyper, TensorRandom(0)) for each in (usual, other)]
    assert isinstance(usual, PPO)
    tf.nest.map_structure(np.testing.assert_array_equal, *steps)

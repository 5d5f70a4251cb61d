"""NAF, DDPG, TD3 and SAC, against worked numbers."""

import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete
from library.kit import Spaces, algorithm_on
from library.step_kit import changed_parts, hyper_of, shaken, tensors
from scipy import stats

from rlcore import InputError
from rlcore.memory.batch import RecurrentContext, ReplayBatch
from rlcore.ops import tf
from rlcore.ops.initializers import initialize
from rlcore.ops.random import TensorRandom
from rlcore.policy.arrays import NUMPY
from rlcore.policy.modules import ForwardPass

pytestmark = pytest.mark.quick

SEVERAL = Spaces(action_space=Dict(a=Box(-1, 1, (2,)), b=Box(0, 4, ())))
SGD = {"optimizer": "sgd", "learning_rate": 0.1, "max_gradient_norm": 0}


class Given:
    """Random numbers that are all the same."""

    def __init__(self, value):
        self.value = float(value)

    def normal(self, shape):
        return tf.fill(shape, self.value)


def replayed(actions, inputs, reward=1.0, discount=0.25, context=None):
    """Two steps, of which the second is invalid. The discount is what two steps leave of 0.5."""
    arrays = {"actions": actions, "reward": [[reward, 99.0]], "discount": [[discount] * 2], "weights": [[1.0, 0.0]]}
    arrays = {name: x if name == "actions" else np.float32(x) for name, x in arrays.items()}
    states = tensors({"states": {"state": inputs[:1]}, "next_states": {"state": inputs[1:]}})
    return ReplayBatch(masks={}, next_masks={}, **tensors(arrays), **states, context=context)


def several(algorithm):
    rng = np.random.default_rng(0)
    actions = {"a": rng.random((1, 2, 2), np.float32), "b": rng.random((1, 2), np.float32)}
    internals = {name: tf.zeros((2, *shape)) for name, shape in algorithm.internals.items()}
    inputs, first, next_index = (
        rng.standard_normal((2, 2, 3), np.float32),
        tf.zeros((2, 2), bool),
        tf.ones((1, 2), tf.int64),
    )
    context = RecurrentContext(tensors({"state": inputs}), internals, first, 0, next_index)
    return replayed(actions, inputs, context=context if internals else None)


def linear(kind, actor=(0, 0), critics=((0, 0), (0, 0)), slow_actor=0.0, slow_critics=((0, 0), (0, 0)), **agent):
    """An agent with Q = slope * action + height for each critic's `(slope, height)`, and a step with action 0.5."""
    network = [{"type": "dense", "size": 1, "activation": "linear"}]
    algorithm = algorithm_on(Spaces(Discrete(2), Box(-1, 1, ())), type=kind, network=network, **SGD, **agent)
    values = {"actor/head/action/bias": actor[: 1 + (kind == "sac")], "target/actor/head/action/bias": [slow_actor]}
    for prefix, lines in (("critic", critics), ("target/critic", slow_critics)):
        for i, (slope, height) in enumerate(lines):
            values |= {f"{prefix}/q{i}/0/kernel": [[0], [0], [1]]}
            values |= {f"{prefix}/q{i}/head/kernel": [[slope]], f"{prefix}/q{i}/head/bias": [height]}
    first = initialize(algorithm.weights, 0)
    state = {n: np.float32(values.get(n, x * n.startswith("temperature"))) for n, x in first.items()}
    batch = replayed({"action": np.float32([[0.5, 0.5]])}, np.array([[0, 0], [1, 1]]))
    return algorithm, tensors(state), batch, tensors(hyper_of(algorithm))


def target_of(kind, noise=0, **agent):
    """Critics that say 0 move their height by 0.1 times the target."""
    algorithm, state, batch, hyper = linear(kind, **agent)
    after, _, errors = algorithm.update_critics(state, batch, hyper, Given(noise))
    target = 10 * after["critic/q0/head/bias"][0].numpy()
    np.testing.assert_allclose(errors[0, 0], abs(target), 1e-5)
    return target


def test_ddpg_target_takes_the_slow_actors_action_to_the_slow_critic():
    found = target_of("ddpg", noise=1, actor=[-1], slow_actor=np.arctanh(0.5), slow_critics=[(4, 6)])
    assert found == pytest.approx(1 + 0.25 * (4 * 0.5 + 6))


@pytest.mark.parametrize(
    ("action", "noise", "next_value"),
    [(0, 1, 2), (0, 9, 3), (0, -9, -5), (0.8, 2, 2)],
    ids=["first critic lower", "noise clipped, second lower", "clipped below", "action clipped"],
)
def test_td3_target_is_the_lower_critic_at_the_smoothed_action(action, noise, next_value):
    found = target_of("td3", noise, slow_actor=np.arctanh(action), slow_critics=[(10, 0), (-2, 4)])
    assert found == pytest.approx(1 + 0.25 * next_value, abs=1e-5)


def log_density(u, mean, std):
    return stats.norm.logpdf(u, mean, std) - np.log(1 - np.tanh(u) ** 2)


def test_sac_target_adds_the_discounted_entropy_of_the_present_actors_sample():
    agent = {"actor": [0.3, np.log(0.2)], "slow_critics": [(10, 0), (-2, 4)], "initial_temperature": 2}
    wanted = 1 + 0.25 * (4 - 2 * np.tanh(0.5) - 2 * log_density(0.5, 0.3, 0.2))
    assert target_of("sac", 1, **agent) == pytest.approx(wanted, 1e-5)


def test_twin_critics_each_learn_their_own_error_and_the_priority_is_the_mean():
    algorithm, state, batch, hyper = linear("td3", critics=[(2, 3), (0, -1)])
    after, metrics, errors = algorithm.update_critics(state, batch, hyper, Given(0))
    assert (errors[0, 0], metrics["loss/value"]) == ((3 + 2) / 2, (9 + 4) / 2)
    np.testing.assert_allclose([after[f"critic/q{i}/head/bias"][0] for i in (0, 1)], [2.7, -0.8], 1e-6)


@pytest.mark.parametrize(("kind", "slope"), [("ddpg", 3), ("td3", 3), ("sac", -2)])
def test_actor_climbs_the_first_critic_or_for_sac_the_lower(kind, slope):
    agent = {"policy_delay": 1} if kind == "td3" else {}
    algorithm, state, batch, hyper = linear(kind, critics=[(3, 5), (-2, 1)], **agent)
    after, *_ = algorithm.update_actor(state, batch, hyper, Given(0))
    widening = [0.1 * 0.1] if kind == "sac" else []
    np.testing.assert_allclose(after["actor/head/action/bias"], [0.1 * slope, *widening], 1e-5)


@pytest.mark.parametrize("recurrent", [None, "gru"])
@pytest.mark.parametrize("kind", ["ddpg", "td3", "sac"])
def test_actor_and_critics_each_move_in_their_own_step_only(kind, recurrent):
    network = {"hidden": [8], "recurrent": recurrent, "recurrent_size": 2}
    algorithm = algorithm_on(SEVERAL, type=kind, network=network, l2_regularization=0.1, optimizer="adamw")
    state, batch, hyper = tensors(shaken(algorithm)), several(algorithm), tensors(hyper_of(algorithm, policy_delay=1))
    after = algorithm.update_critics(state, batch, hyper, TensorRandom(0))[0]
    assert changed_parts(state, after) == {"critic", "optimizer/critic"}
    after = algorithm.update_actor(state, batch, hyper, TensorRandom(0))[0]
    assert changed_parts(state, after) == {"actor", "optimizer/actor"}


def test_td3_moves_actor_and_targets_once_in_each_delay_when_traced():
    algorithm, state, batch, hyper = linear("td3", critics=[(3, 5), (0, 0)], policy_delay=3, target_sync_frequency=3)
    step, moved = tf.function(lambda s: algorithm.step(s, batch, hyper, Given(0))[0], autograph=False), []
    for _ in range(6):
        before, state = state, step(state)
        names = "actor/head/action/bias", "target/actor/head/action/bias", "critic/q0/head/bias"
        moved.append([bool(before[name] != state[name]) for name in names])
    assert moved == 2 * [[False, False, True], [False, False, True], [True, True, True]]


@pytest.mark.parametrize("target_entropy", [-3, 0])
def test_temperature_rises_while_the_entropy_is_below_its_target_for_all_elements(target_entropy):
    algorithm = algorithm_on(SEVERAL, type="sac", network=[], target_entropy=target_entropy, **SGD)
    state = initialize(algorithm.weights, 0)
    state |= {name: 0 * value for name, value in state.items() if name.startswith("actor/")}
    state |= {"actor/head/a/bias": np.float32([0, -2, 0, -2]), "actor/head/b/bias": np.float32([0, -2])}
    after, metrics, _ = algorithm.step(tensors(state), several(algorithm), tensors(hyper_of(algorithm)), Given(0))
    entropy = -3 * log_density(0, 0, np.exp(-2))
    np.testing.assert_allclose(metrics["policy/entropy"], entropy, 1e-5)
    np.testing.assert_allclose(after["temperature/log"], np.log(0.1) + 0.1 * (3 * target_entropy - entropy), 1e-5)
    assert bool(metrics["policy/temperature"] > 0.1) == (target_entropy == 0)


@pytest.mark.parametrize("after", [[], [{"type": "dropout", "rate": 0.1}]])
def test_critic_is_not_linear_in_the_action_when_no_dense_layer_follows_it(after):
    algorithm = algorithm_on(SEVERAL, type="ddpg", network=[{"type": "gru", "size": 2}, *after])
    line = np.float32([-1, 0, 1])
    p, actions = ForwardPass(NUMPY, shaken(algorithm), (3,), {}), {"a": np.stack([line, line], 1), "b": line}
    (values,) = algorithm.critics.apply(p, np.zeros((3, 2), np.float32), actions)
    assert abs(np.diff(values, 2)) > 1e-3


@pytest.mark.parametrize("matrix", ["full", "diagonal"])
def test_naf_greedy_action_is_the_one_maximum_of_q_and_has_the_states_value(matrix):
    algorithm = algorithm_on(SEVERAL, type="naf", matrix=matrix, network={"hidden": [8]})
    offsets = np.random.default_rng(0).uniform(-1, 1, (200, 3)).astype(np.float32)
    offsets[0] = 0
    p, inputs = (
        ForwardPass(NUMPY, shaken(algorithm), (200,), {}),
        {"state": np.tile(np.float32([0.3, -1, 0.5]), (200, 1))},
    )
    best, features = algorithm.actor.act(p, inputs, {}), algorithm.actor.torso.apply(p, inputs)
    q = algorithm.q_value(p, features, {"a": best["a"] + offsets[:, :2], "b": best["b"] + offsets[:, 2]})
    assert q[0] == algorithm.value.apply(p, features)[0] and (q[1:] < q[0]).all()
    factor = np.diag(np.logaddexp(algorithm.diagonal.apply(p, features)[0], 0))
    factor += np.tril(algorithm.lower.apply(p, features)[0], -1) if matrix == "full" else 0
    np.testing.assert_allclose(q[0] - q, 0.5 * np.einsum("ni,ij,nj->n", offsets, factor @ factor.T, offsets), atol=1e-5)


def test_naf_target_is_the_slow_value_and_the_best_action_moves_towards_a_better_one():
    algorithm = algorithm_on(Spaces(Discrete(2), Box(-1, 1, ())), type="naf", network=[], **SGD)
    state = {name: 0 * value for name, value in initialize(algorithm.weights, 0).items()}
    state |= {"critic/value/kernel": np.float32([[1], [50]]), "target/critic/value/kernel": np.float32([[70], [8]])}
    state["critic/diagonal/bias"] = np.float32([np.log(np.expm1(2))])
    batch = replayed({"action": np.float32([[0.5, 0.5]])}, np.array([[0, 0], [1, 1]]))
    after, _, errors = algorithm.step(tensors(state), batch, tensors(hyper_of(algorithm)), Given(0))
    error = (1 + 0.25 * 8) - (1 - 0.5 * (2 * 0.5) ** 2)
    found = errors[0, 0], after["critic/value/bias"][0], after["actor/head/action/bias"][0]
    np.testing.assert_allclose(found, [error, 0.1 * error, 0.1 * error * 4 * 0.5], 1e-5)
    np.testing.assert_allclose(after["target/critic/value/bias"], 0.005 * 0.1 * error, 1e-5)


@pytest.mark.parametrize(
    "agent",
    [*({"type": kind} for kind in ("naf", "ddpg", "td3", "sac", "xqc")), {"distribution": "beta"}],
    ids=str,
)
def test_unbounded_action_is_named_with_the_remedy(agent):
    space = Dict(steer=Box(-1, 1), thrust=Box(0, np.inf))
    with pytest.raises(InputError, match=r"action 'thrust' is float\[1\] in \[0, inf\].*environment\.action_range"):
        algorithm_on(Spaces(action_space=space), **agent)


def test_discrete_action_is_named_with_the_agents_that_fit():
    with pytest.raises(InputError, match=r"sac takes float actions, but action 'gear'.* ppo, vpg, a2c, trpo, random"):
        algorithm_on(Spaces(action_space=Dict(gear=Discrete(3), steer=Box(-1, 1))), type="sac")

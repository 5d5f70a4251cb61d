"""Q heads, targets and losses, exploration and the baselines, against small worked numbers."""

import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete
from library.kit import Spaces, algorithm_on

from rlcore import InputError, Policy
from rlcore.collectors.behavior_policy import epsilon_random
from rlcore.memory.batch import ReplayBatch
from rlcore.ops import tf
from rlcore.ops.hyperparameters import Hyperparameters
from rlcore.ops.initializers import initialize
from rlcore.ops.random import TensorRandom
from rlcore.ops.tensors import TENSORFLOW
from rlcore.policy import heads
from rlcore.policy.arrays import NUMPY, NumpyRandom
from rlcore.policy.modules import ForwardPass
from rlcore.policy.specs import Spec

pytestmark = pytest.mark.quick

TABLE = "actor/head/action/kernel"


def values_of(xp, spec, outputs, mask=None, dueling=False, support=None):
    head = heads.action_values("q", (1,), spec, dueling, False, support)
    params = {"q/kernel": np.float32(outputs).reshape(1, -1), "q/bias": np.float32(0)}
    return head.apply(ForwardPass(xp, params, (1,), {}), np.ones((1, 1), np.float32), mask)


@pytest.mark.parametrize("xp", [NUMPY, TENSORFLOW])
def test_dueling_adds_each_elements_value_to_its_centred_advantages(xp):
    q = values_of(xp, Spec("int", (2,), 3), [[1, 2, 6, 10], [3, 0, 0, -1]], dueling=True)
    np.testing.assert_allclose(q.values, [[[8, 9, 13], [1, -2, -2]]])
    np.testing.assert_allclose(q.of(np.array([[1, 0]])), [[9, 1]])
    q = values_of(xp, Spec("bool"), [[1, 0], [3, 8], [10, 20]], dueling=True, support=[0, 1, 2])
    np.testing.assert_allclose(q.outputs, [[[9, 16], [11, 24]]])


@pytest.mark.parametrize("xp", [NUMPY, TENSORFLOW])
def test_greedy_action_is_the_best_that_exists_and_is_allowed(xp):
    np.testing.assert_array_equal(values_of(xp, Spec("int", (2,), (2, 3)), [[1, 2, 9], [1, 2, 9]]).mode(), [[1, 2]])
    assert values_of(xp, Spec("int", (), 3), [9, -1e30, -2e30], np.array([[False, True, True]])).mode() == 1
    q = values_of(xp, Spec("bool"), np.log([[0.4, 0.1, 0.5], [0.1, 0.6, 0.3]]), support=[-10, 10, 3])
    np.testing.assert_allclose(q.values, [[1, 2]], 1e-5)
    np.testing.assert_array_equal(q.mode(), [True], strict=True)


def learn(online, target, action=0, mask=None, space=None, **agent):
    """One step of a table of values, from state 0 to state 1 with reward 1 and discount 0.5, beside an invalid one."""
    agent = {"type": "dqn", "optimizer": "sgd", "learning_rate": 0.1, "exploration": 0, "network": []} | agent
    algorithm = algorithm_on(Spaces(Discrete(2), space), **agent)
    state = initialize(algorithm.weights, 0) | {TABLE: np.float32(online), f"target/{TABLE}": np.float32(target)}
    arrays = {
        "masks": {},
        "actions": {"action": np.array([[action, action]])},
        "reward": [[1.0, 99.0]],
        "discount": [[0.5, 0.5]],
        "next_masks": {} if mask is None else {"action": np.array([[mask, mask]], bool)},
        "weights": [[1.0, 0.0]],
        "states": {"state": np.array([[0, 1]])},
        "next_states": {"state": np.array([[1, 1]])},
    }
    batch = ReplayBatch(**{k: tensors(v) for k, v in arrays.items()})
    hyper = {name: float(v) for name, v in algorithm.settings.runtime_values().items() if isinstance(v, int | float)}
    state, metrics, errors = algorithm.step(tensors(state), batch, Hyperparameters(tensors(hyper)), TensorRandom(0))
    return state, metrics["loss/value"].numpy(), errors[0, 0].numpy()


def tensors(value):
    return {name: tf.constant(item) for name, item in value.items()} if isinstance(value, dict) else tf.constant(value)


@pytest.mark.parametrize(
    ("double", "mask", "next_value"), [(False, None, 8), (True, None, 2), (False, [1, 0, 1], 4), (True, [0, 1, 1], 4)]
)
def test_target_values_the_best_allowed_next_action(double, mask, next_value):
    online, target = [[-1, 5, 5], [9, 1, 3]], [[0, 0, 0], [2, 8, 4]]
    state, loss, size = learn(online, target, mask=mask, double=double, huber_delta=0)
    error = 1 + 0.5 * next_value + 1
    assert (size, loss) == (error, error**2 / 2)
    np.testing.assert_allclose(state[TABLE], [[-1 + 0.1 * error, 5, 5], [9, 1, 3]], 1e-6)
    np.testing.assert_array_equal(state[f"target/{TABLE}"], target)


def test_elements_share_one_target_and_each_has_its_own_huber_loss():
    table = [[0, 2.5, 0, 0], [2, 0, 0, 6]]  # The target is 1 + 0.5 * (2 + 6) / 2 = 3.
    state, loss, size = learn(table, table, action=[1, 0], space=MultiDiscrete([2, 2]), target_sync_frequency=1)
    assert (size, loss) == ((0.5 + 3) / 2, (0.125 + 2.5) / 2)
    np.testing.assert_allclose(state[TABLE][0], [0, 2.525, 0.05, 0], 1e-6)
    np.testing.assert_array_equal(state[f"target/{TABLE}"], state[TABLE])


@pytest.mark.parametrize(("mask", "wanted"), [(None, [0.05, 0.65, 0.3]), ([1, 0], [0.25, 0.55, 0.2])])
def test_c51_moves_towards_the_projected_next_distribution(mask, wanted):
    # The atoms 0, 2 and 4 lead to the returns 1, 2 and 3.
    now = np.array([0.5, 0.25, 0.25])
    table = np.log([[*now, *now], [0.5, 0.1, 0.4, 0.1, 0.3, 0.6]])
    wanted = np.array(wanted)
    state, loss, size = learn(table, table, mask=mask, space=Discrete(2), type="c51", atoms=3, value_range=[0, 4])
    np.testing.assert_allclose([loss, size], (wanted * np.log(wanted / now)).sum(), 1e-5)
    np.testing.assert_allclose(state[TABLE] - table, [[*0.1 * (wanted - now), 0, 0, 0], [0] * 6], atol=1e-6)


@pytest.mark.parametrize("xp", [NUMPY, TENSORFLOW])
@pytest.mark.parametrize("epsilon", [0, 0.4, 1])
def test_exploration_replaces_elements_separately_and_only_with_allowed_values(xp, epsilon):
    rows, random = 20_000, NumpyRandom(np.random.default_rng(0)) if xp is NUMPY else TensorRandom(0)
    specs = {
        "masked": Spec("int", (), 9),
        "ragged": Spec("int", (2,), (2, 4)),
        "flag": Spec("bool"),
        "x": Spec("float"),
    }
    actions = {name: np.zeros((rows, *spec.shape), spec.dtype) for name, spec in specs.items()}
    masks = {"masked": np.tile(np.isin(np.arange(9), [0, 3, 8]), (rows, 1))}
    found = epsilon_random(
        ForwardPass(xp, {}, (rows,), {}, random=random), specs, actions, masks, dict.fromkeys(specs, epsilon)
    )
    masked, ragged, flag, x = map(np.asarray, found.values())
    assert [array.dtype for array in (masked, ragged, flag, x)] == [spec.dtype for spec in specs.values()]
    assert set(masked) <= {0, 3, 8} and (ragged < [2, 4]).all() and (abs(x) <= 1).all()
    shares = [masked == 3, masked == 8, ragged[:, 1] == 3, ragged.all(1), flag, x < -0.5]
    expected = epsilon * np.array([1 / 3, 1 / 3, 1 / 4, epsilon * 3 / 8, 1 / 2, 1 / 4])
    np.testing.assert_allclose(np.mean(shares, 1), expected, atol=0.02)


def baseline(folder, environment, **agent):
    algorithm = algorithm_on(environment, **agent)
    Policy(algorithm.interface, algorithm.actor, {}).save(folder)
    return Policy.load(folder)


def test_random_policy_draws_every_allowed_action_whatever_the_size_of_the_state(tmp_path):
    policy = baseline(tmp_path, Spaces(Discrete(2**45), Discrete(4, start=-2)), type="random")
    assert {policy.act(7, mask=[1, 0, 1, 1]) for _ in range(100)} == {-2, 0, 1}


def test_constant_policy_gives_its_values_in_the_environments_units(tmp_path):
    space = Dict(a=Discrete(4, start=-2), b=MultiBinary(2), c=Box(0, 8, (2,)), d=Box(2, 4))
    values = {"a": 1, "b": [1, 0], "c": 6}
    policy = baseline(tmp_path, Spaces(action_space=space), type="constant", action_values=values)
    np.testing.assert_equal(policy.act([0, 0, 0]), {"a": 1, "b": [1, 0], "c": [6, 6], "d": [3]})
    assert policy.act([0, 0, 0], mask={"a": [0, 1, 1, 0]})["a"] == -1


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (2, "counted from -2"),
        (0.5, "no value of 'action'"),
        ([0, 1], "no value"),
        ("up", "no value"),
        ({"a": 0}, "names"),
    ],
)
def test_constant_that_is_no_action_is_refused(values, message):
    with pytest.raises(InputError, match=message):
        algorithm_on(Spaces(action_space=Discrete(4, start=-2)), type="constant", action_values=values)

"""The mapping from Gymnasium's spaces to named arrays, and back."""

import json

import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Sequence, Text, Tuple
from library.kit import Spaces, policy_for

from rlcore import InputError, RlcoreWarning
from rlcore.envs import factory_for, inspect_environment
from rlcore.ops import tf
from rlcore.ops.tensors import TENSORFLOW
from rlcore.policy.arrays import NUMPY
from rlcore.policy.interface import Interface

pytestmark = pytest.mark.quick

LARGEST = np.finfo(np.float32).max
SPACES = {
    "discrete": Discrete(3),
    "one value": Discrete(1),
    "shifted": Discrete(5, start=-2),
    "narrow discrete": Discrete(4, dtype=np.int8),
    "ragged": MultiDiscrete([[2, 3], [4, 5]]),
    "shifted ragged": MultiDiscrete([2, 3], start=[-1, 10], dtype=np.int32),
    "binary": MultiBinary((2, 2)),
    "bool box": Box(0, 1, (3,), bool),
    "box": Box(np.float32([-1, 0]), np.float32([2, 100])),
    "scalar box": Box(-1, 1, ()),
    "float16": Box(-np.inf, np.inf, (2,), np.float16),
    "float64": Box(0.7, 1.1, (2,), np.float64),
    "unbounded": Box(np.float32([-np.inf, 3, -np.inf]), np.float32([np.inf, np.inf, -3])),
    "largest float32": Box(-LARGEST, LARGEST, (2,)),
    "equal bounds": Box(0.1, 0.1, (2,), np.float64),
    "small int box": Box(np.array([-3, 0]), np.array([3, 1]), dtype=np.int8),
    "wide int box": Box(0, 1000, (2,), np.uint16),
    "beyond float32": Box(-(2**24) - 3, 2**24 + 3, (1,), np.int64),
    "all of int32": Box(0, 2**31 - 1, (1,), np.int32),
    "unbounded int": Box(-np.inf, np.inf, (1,), np.int16),
    "image": Box(0, 255, (4, 4, 3), np.uint8),
    "tuple": Tuple((Discrete(32), Discrete(11), Discrete(2))),
    "nested": Dict(arm=Dict(grip=MultiBinary(1), joints=Box(-1, 1, (2,))), legs=Tuple((Discrete(2), Box(0, 1)))),
    "int keys": Dict({2: Discrete(2), 7: Box(0, 1)}),
}
every_space = pytest.mark.parametrize("space", SPACES.values(), ids=SPACES)


def form(value):
    return tf.nest.map_structure(lambda x: (type(x).__name__, x.dtype.name, x.shape), value)


def extremes(interface):
    """Rows of an agent's actions: far below, at both ends, in the middle and far above."""
    rows = {}
    for name, spec in interface.actions.items():
        levels = np.float32([-1e6, -1, 0.3, 1, 1e6]).reshape(5, *[1] * len(spec.shape))
        if spec.choices:
            levels = np.rint(levels.clip(0, 1) * (spec.possible.sum(-1) - 1))
        rows[name] = np.broadcast_to(levels, (5, *spec.shape)).astype(spec.dtype)
    return rows


@every_space
@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_actions_come_in_the_structure_dtype_and_bounds_of_their_space(space):
    interface = inspect_environment(Spaces(action_space=space))
    values = interface.to_environment(NUMPY, extremes(interface))
    tensors = interface.to_environment(TENSORFLOW, tf.nest.map_structure(tf.constant, extremes(interface)))
    for name, value in values.items():
        np.testing.assert_array_equal(tensors[name].numpy(), value, strict=True)
        assert (value[1:] >= value[:-1]).all()
    for row in range(5):
        action = interface.action_at(values, row)
        assert space.contains(action)
        assert form(action) == form(space.sample())


def test_largest_int64_action_does_not_wrap_around():
    interface = inspect_environment(Spaces(action_space=Box(0, 2**63 - 1, (1,), np.int64)))
    assert interface.to_environment(NUMPY, {"action": np.float32([[1]])})["action"] > 2**62


@every_space
def test_interface_survives_json(space):
    interface = inspect_environment(Spaces(space, space))
    assert Interface.from_json(json.loads(json.dumps(interface.to_json(), allow_nan=False))) == interface


@every_space
def test_policy_reads_observations_and_its_own_example(space):
    env = Spaces(space)
    policy, observation = policy_for(env), env.reset(seed=0)[0]
    for name, state in policy.interface.read_states(observation).items():
        spec = policy.interface.states[name]
        assert (state.shape, state.dtype) == (spec.shape, spec.dtype)
        assert ((spec.bounds[0] <= state) & (state <= spec.bounds[1])).all()
    assert env.action_space.contains(policy.act(observation))
    assert policy.predict(policy.example())["action"].shape == (1,)


def test_names_join_nested_keys():
    interface = inspect_environment(Spaces(SPACES["nested"], SPACES["nested"]))
    assert list(interface.states) == list(interface.actions) == ["arm/grip", "arm/joints", "legs/0", "legs/1"]
    plain = inspect_environment(Spaces())
    assert (list(plain.states), list(plain.actions)) == (["state"], ["action"])


def test_choices_count_from_the_start_of_their_space():
    interface = inspect_environment(Spaces(SPACES["shifted ragged"], SPACES["shifted"]))
    assert interface.read_states([0, 12])["state"].tolist() == [1, 2]
    assert interface.to_environment(NUMPY, {"action": np.arange(5)})["action"].tolist() == [-2, -1, 0, 1, 2]


@pytest.mark.parametrize(
    ("space", "action_range", "expected"),
    [
        (Box(0, 10), None, [0, 0, 5, 10, 10]),
        (Box(0, 3200), (0, 100), [0, 0, 50, 100, 100]),
        (Box(0, 10), {"action": (-5, 4)}, [0, 0, 2, 4, 4]),
        (Box(-np.inf, np.inf), None, [-3, -1, 0, 1, 3]),
        (Box(-LARGEST, LARGEST), None, [-3, -1, 0, 1, 3]),
        (Box(-np.inf, np.inf), (2, 4), [2, 2, 3, 4, 4]),
        (Box(5, np.inf), None, [5, 5, 6, 7, 9]),
        (Box(2**25, np.inf), None, [2**25] * 4 + [2**25 + 4]),
        (Box(-np.inf, 5), None, [1, 3, 4, 5, 5]),
        (Box(0, 1000, dtype=int), (0, 10), [0, 0, 5, 10, 10]),
    ],
)
def test_unit_interval_spans_the_range_of_a_float_action(space, action_range, expected):
    interface = inspect_environment(factory_for(Spaces(action_space=space), action_range=action_range))
    values = interface.to_environment(NUMPY, {"action": np.float32([[-3], [-1], [0], [1], [3]])})
    assert values["action"].ravel().tolist() == expected


@pytest.mark.parametrize(
    ("env", "action_range", "message"),
    [
        (Spaces(action_space=Dict(say=Text(5))), None, "'say' is Text"),
        (Spaces(action_space=Dict()), None, "action space is empty"),
        (Spaces(Sequence(Discrete(2))), None, "no tensor to learn from, only 'state'"),
        (Spaces(Dict({"a/b": Discrete(2), "a": Dict(b=Discrete(2))})), None, "share a name"),
        (Spaces(), (0, 1), "applies to float actions"),
        (Spaces(action_space=Box(0, 1)), {"steer": (0, 1)}, r"these are \['action'\]"),
        (Spaces(action_space=Box(0, 1)), (2, 3), "lies outside action 'action'"),
    ],
)
def test_unusable_spaces_and_ranges_are_explained(env, action_range, message):
    with pytest.raises(InputError, match=message):
        inspect_environment(factory_for(env, action_range=action_range))


def test_part_that_is_no_tensor_is_left_out_by_name():
    with pytest.warns(RlcoreWarning, match="'mission'"):
        interface = inspect_environment(Spaces(Dict(mission=Text(5), at=Discrete(2))))
    assert list(interface.states) == ["at"]


def test_observation_is_copied_from_any_numeric_form():
    interface, array = inspect_environment(Spaces()), np.float32([1, 0, -1])
    for observation in (array, [1, 0, -1], array.astype(float), array[None]):
        state = interface.read_states(observation)["state"]
        np.testing.assert_array_equal(state, array, strict=True)
        assert not np.shares_memory(state, array)


@pytest.mark.parametrize(
    ("space", "observation", "message"),
    [
        (Box(0, 1, (2, 3)), np.zeros((3, 2)), r"shape is \(3, 2\)"),
        (Box(0, 1, (2,)), (np.zeros(2), {}), r"'state' is not float\[2\]"),
        (Box(0, 1), "text", "'state' is not float"),
        (Dict(a=Discrete(2), b=Discrete(2)), {"a": 0}, "has no 'b'"),
        (Discrete(3), 1.5, "no whole number"),
        (MultiDiscrete([3]), np.array([np.nan]), "no whole number"),
        (MultiBinary(1), [np.inf], "no whole number"),
    ],
)
def test_wrong_observation_is_explained(space, observation, message):
    with pytest.raises(InputError, match=message):
        inspect_environment(Spaces(space)).read_states(observation)


def test_pixels_from_0_to_1_are_not_taken_for_a_black_image():
    interface = inspect_environment(Spaces(SPACES["image"]))
    assert interface.read_states(np.full((4, 4, 3), 127.5))["state"].max() == 127
    with pytest.raises(InputError, match="pixels seem to go from 0 to 1"):
        interface.read_states(np.full((4, 4, 3), 0.5))

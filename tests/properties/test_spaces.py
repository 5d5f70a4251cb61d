"""What holds for any space and any spec."""

import json

import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from library.kit import Spaces, policy_for

from rlcore import InputError
from rlcore.envs import inspect_environment
from rlcore.envs.arguments import agent_actions
from rlcore.envs.spec_dicts import interface_of_specs, spec_dict
from rlcore.policy.arrays import NUMPY
from rlcore.policy.interface import Interface, follow
from rlcore.policy.specs import Spec

pytestmark = pytest.mark.quick

SHAPES, SEEDS = array_shapes(min_dims=0, max_dims=3, max_side=3), st.integers(0, 2**32)
NAMES = st.text("abé _", min_size=1, max_size=3)


@st.composite
def boxes(draw):
    shape, dtype = draw(SHAPES), np.dtype(draw(st.sampled_from(["float32", "float64", "int8", "int32", "uint8"])))
    numbers = {"f": st.floats(-(2.0**20), 2.0**20, width=32), "i": st.integers(-100, 100), "u": st.integers(0, 255)}
    bounds = draw(arrays(dtype, (2, *shape), elements=numbers[dtype.kind]))
    low, high = np.sort(bounds, 0) + 0  # Gymnasium cannot sample from 0 to -0.
    if dtype.kind == "f":
        low, high = (np.where(draw(arrays(bool, shape)), sign * np.inf, x) for sign, x in ((-1, low), (1, high)))
    return spaces.Box(np.array(low, dtype), np.array(high, dtype), shape, dtype)


@st.composite
def several_choices(draw):
    counts = draw(arrays("int64", array_shapes(max_dims=2, max_side=3), elements=st.integers(1, 5)))
    return spaces.MultiDiscrete(counts, start=draw(arrays("int64", counts.shape, elements=st.integers(-3, 3))))


SPACES = st.recursive(
    boxes()
    | several_choices()
    | st.builds(spaces.Discrete, st.integers(1, 40), start=st.integers(-9, 9))
    | st.builds(spaces.MultiBinary, array_shapes(max_dims=2, max_side=3)),
    lambda part: (
        st.builds(spaces.Dict, st.dictionaries(NAMES, part, min_size=1, max_size=3))
        | st.builds(spaces.Tuple, st.lists(part, min_size=1, max_size=3))
    ),
    max_leaves=5,
)


@given(SPACES, SPACES, SEEDS)
def test_a_policy_turns_any_observation_into_an_action_of_the_space(observations, actions, seed):
    env = Spaces(observations, actions)
    policy, (observation, _) = policy_for(env), env.reset(seed=seed)
    assert actions.contains(policy.act(observation))
    assert actions.contains(policy.act(observation, rng=np.random.default_rng(seed)))


@given(SPACES, SPACES)
def test_an_interface_reads_back_from_strict_json(observations, actions):
    interface = inspect_environment(Spaces(observations, actions))
    assert Interface.from_json(json.loads(json.dumps(interface.to_json(), allow_nan=False))) == interface


@given(SPACES, SEEDS)
def test_an_action_is_the_same_after_going_to_the_agents_units_and_back(space, seed):
    space.seed(seed)
    interface, action = inspect_environment(Spaces(action_space=space)), space.sample()
    given = {name: np.asarray(follow(action, leaf.path))[None] for name, leaf in interface.action_leaves.items()}
    back = interface.to_environment(NUMPY, {n: agent_actions(interface, n, x, (1,)) for n, x in given.items()})
    for name, spec in interface.actions.items():
        scale = max(1, *(np.abs(bound[np.isfinite(bound)]).max(initial=0) for bound in spec.bounds))
        np.testing.assert_allclose(back[name], given[name], rtol=1e-5, atol=0 if spec.choices else 1e-6 * scale)


@given(st.lists(st.floats(allow_nan=False, width=32), min_size=2, max_size=2), st.floats(-1e6, 1e6))
def test_a_float_action_is_finite_and_within_any_bounds(bounds, unit):
    spec = Spec("float", (), None, min(*bounds, 1e29), max(*bounds, -1e29))
    value = spec.from_unit(NUMPY, np.float32(unit))
    assert np.isfinite(value) and spec.bounds[0] <= value <= spec.bounds[1]


SPECS = st.one_of(
    st.fixed_dictionaries({"type": st.just("bool"), "shape": SHAPES}),
    st.fixed_dictionaries({"type": st.just("int"), "shape": SHAPES, "num_values": st.integers(1, 50)}),
    st.fixed_dictionaries(
        {"type": st.just("float"), "shape": SHAPES},
        optional={"min_value": st.floats(-99, 0, width=32), "max_value": st.floats(0, 99, width=32)},
    ),
)


@given(st.dictionaries(NAMES, SPECS, min_size=1, max_size=3))
def test_a_spec_is_described_as_it_was_given(specs):
    interface = interface_of_specs(specs, specs)
    for part in (interface.states, interface.actions):
        assert {name: spec_dict(spec) for name, spec in part.items()} == specs


ANYTHING = st.recursive(
    st.none()
    | st.booleans()
    | st.integers(-3, 5)
    | st.floats()
    | st.sampled_from(["int", "float", "bool", "", 10**30]),
    lambda part: (
        st.lists(part, max_size=3)
        | st.dictionaries(st.sampled_from(["type", "shape", "num_values", "min_value", "max_value", "a", "a/b"]), part)
    ),
    max_leaves=6,
)


@pytest.mark.parametrize("names", [("a", "a/b"), ("a/b", "a")])
def test_a_name_is_a_spec_or_holds_specs_and_never_both(names):
    with pytest.raises(InputError, match="more than one spec under the name 'a'"):
        interface_of_specs({name: {"shape": 1} for name in names}, {"type": "bool"})


@given(ANYTHING, st.booleans())
def test_anything_is_a_spec_or_is_refused_as_bad_input(spec, is_action):
    try:
        interface = interface_of_specs(*(({"shape": 1}, spec) if is_action else (spec, {"type": "bool"})))
    except InputError as error:
        assert str(error)
    else:
        assert all(each.size >= 1 for each in (*interface.states.values(), *interface.actions.values()))

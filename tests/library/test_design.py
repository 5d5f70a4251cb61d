"""The networks that settings give, and the errors for layers that do not fit."""

import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary
from library.kit import Spaces, algorithm_on

from rlcore import InputError, Policy
from rlcore.ops.initializers import initialize

pytestmark = pytest.mark.quick

NATURE = [(8, 8, 4, 32), (4, 4, 32, 64), (3, 3, 64, 64), (3136, 512)]
DENSE = {"type": "dense", "size": 7}


def image(*shape):
    return Box(0, 255, shape, np.uint8)


def kernels(actor):
    return [w.shape for name, w in actor.torso.weights.items() if name.endswith(("kernel", "table"))]


@pytest.mark.parametrize(
    ("space", "steps", "expected"),
    [
        (image(84, 84, 4), [], NATURE),
        (image(4, 84, 84), [], NATURE),
        (image(84, 84), [{"type": "sequence", "length": 4}], NATURE),
        (image(84, 84, 3), ["grayscale", {"type": "sequence", "length": 4, "axis": 0}], NATURE),
        (image(36, 36, 4), ["linear_normalization"], [*NATURE[:3], (64, 512)]),
        (image(35, 16), [], [(3, 3, 1, 16), (3, 3, 16, 32), (15 * 5 * 32, 128)]),
        (MultiBinary((5, 5, 2)), [], [(3, 3, 2, 16), (3, 3, 16, 32), (32, 128)]),
        (image(4, 4, 3), [], []),
        (Box(0, 1, (9, 9)), [{"type": "sequence", "length": 4}], []),
        (Discrete(1024), [], []),
        (Discrete(1025), [], [(1025, 64)]),
    ],
)
def test_automatic_branch_suits_the_state(space, steps, expected):
    actor = algorithm_on(Spaces(space), preprocessing=steps, network=[]).actor
    assert (kernels(actor), actor.convolves) == (expected, len(expected) > 1)


@pytest.mark.parametrize(
    ("network", "expected"),
    [
        (["flatten", DENSE], [(108, 7)]),
        ([DENSE], [(3, 3, 3, 16), (3, 3, 16, 32), (128, 128), (128, 7)]),
        ({"branches": {"state": []}, "hidden": [5]}, [(108, 5)]),
        (
            {"layers": [{"type": "conv2d", "size": 2}, "pooling", DENSE], "recurrent": "gru", "recurrent_size": 4},
            [(3, 3, 3, 2), (2, 12), (4, 7)],
        ),
    ],
)
def test_listed_layers_replace_the_automatic_branch_only_where_they_lead(network, expected):
    assert kernels(algorithm_on(Spaces(image(6, 6, 3)), network=network).actor) == expected


def test_branches_are_joined_and_take_their_initializers_and_the_networks_activation():
    def dense(initializer, **options):
        return {"type": "dense", "size": 1, "initializer": initializer, **options}

    branches = {"item": [{"type": "embedding", "size": 1, "initializer": [[5], [7]]}], "x": [dense(2)]}
    network = {"branches": branches, "layers": [dense([[1], [10]], activation="linear")], "activation": "relu"}
    environment = Spaces(Dict(item=Discrete(2, start=3), x=Box(-9, 9, (2,))), Box(-np.inf, np.inf))
    algorithm = algorithm_on(environment, network=network, normalize_observations=False)
    params = initialize(algorithm.actor.weights, 0) | {"actor/head/action/kernel": np.float32([[-1]])}
    policy = Policy(algorithm.interface, algorithm.actor, params)
    assert [policy.act({"item": 4, "x": [1, 2]}), policy.act({"item": 3, "x": [1, -2]})] == [-67, -5]


def test_noise_is_on_every_dense_layer_and_head_and_the_target_starts_as_a_copy():
    state = initialize(algorithm_on(Spaces(image(6, 6)), type="rainbow", network=[DENSE]).weights, 0)
    matrices = {name for name, value in state.items() if name.startswith("actor") and value.ndim == 2}
    assert len(matrices) == 6
    assert all(f"{name}_noise" in matrices for name in matrices if name.endswith("kernel"))
    assert all((state[f"target/{name}"] == state[name]).all() for name in matrices)


@pytest.mark.parametrize(
    ("agent", "message"),
    [
        ({"network": {"branches": {"camra": []}}}, r"branches names \['camra'\], but the states are \['camera', 'x'\]"),
        ({"preprocessing": {"y": ["delta"]}}, r"preprocessing names \['y'\]"),
        ({"network": {"branches": {"x": [{"type": "conv2d", "size": 1}]}}}, r"conv2d layer at .*x/0.*2 or more axes"),
        ({"network": {"branches": {"camera": [{"type": "pooling", "window": 7}]}}}, r"window of 7 .* \[6, 6\]"),
        ({"network": {"branches": {"x": [{"type": "embedding", "size": 1}]}}}, "first layer on a bool state"),
        ({"network": [DENSE, "pooling"]}, r"pooling layer at actor/1 .* not \[7\]"),
        ({"network": [DENSE | {"initializer": [1, 2]}]}, r"actor/0/kernel .* shape \(130, 7\), not .* \(2,\)"),
    ],
)
def test_network_that_does_not_fit_the_states_says_where_and_why(agent, message):
    with pytest.raises(InputError, match=message):
        initialize(algorithm_on(Spaces(Dict(camera=image(6, 6, 3), x=Box(0, 1, (2,)))), **agent).weights, 0)

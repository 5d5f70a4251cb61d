"""Layers on NumPy and on TensorFlow, against each other and against Keras."""

import keras
import numpy as np
import pytest
from library.kit import random_params

from rlcore import InputError
from rlcore.ops import tf
from rlcore.ops.tensors import TENSORFLOW
from rlcore.policy import layers
from rlcore.policy.arrays import NUMPY, ROW_BY_ROW
from rlcore.policy.modules import Pass
from rlcore.policy.networks import torso
from rlcore.policy.preprocessing import Preprocessing
from rlcore.policy.specs import Spec

TIME, BATCH = 6, 3
X = np.random.default_rng(1).standard_normal((TIME, BATCH, 4), np.float32)


def params_of(module):
    return random_params({name: weight.shape for name, weight in module.weights.items()})


def everywhere(function, *arguments):
    """The results on NumPy, both ways, and on TensorFlow, eager and compiled."""
    tensors = tf.nest.map_structure(tf.constant, arguments)
    compiled = tf.function(lambda *a: function(TENSORFLOW, *a), jit_compile=True, autograph=False)
    return [
        function(NUMPY, *arguments),
        function(ROW_BY_ROW, *arguments),
        function(TENSORFLOW, *tensors),
        compiled(*tensors),
    ]


@pytest.mark.parametrize("activation", layers.ACTIVATIONS)
def test_dense_matches_keras(activation):
    layer = layers.dense("d", (2, 2), 5, activation)
    params, x = params_of(layer), np.concatenate([X[0], 100 * X[1]])
    expected = keras.activations.get(activation)(tf.constant(x @ params["d/kernel"] + params["d/bias"])).numpy()
    for result in everywhere(lambda xp, w, x: layer.apply(Pass(xp, w, (6,), {}), x), params, x.reshape(6, 2, 2)):
        np.testing.assert_allclose(result, expected, rtol=1e-4, atol=1e-5, strict=True)


def test_unknown_activation_is_refused_when_the_layer_is_built():
    with pytest.raises(InputError, match="Unknown activation 'exp'"):
        layers.dense("d", (2,), 2, "exp")


def unrolled(layer, xp, params, x, internals, first):
    p = Pass(xp, params, tuple(first.shape), dict(internals), first)
    return xp.reshape(layer.apply(p, xp.reshape(x, (-1, 4))), (*first.shape, 5)), p.internals


@pytest.mark.parametrize("kind", ["lstm", "gru"])
def test_recurrent_layer_matches_keras(kind):
    layer = layers.LAYERS[kind]("r", (4,), 5)
    params, start = params_of(layer), random_params(dict.fromkeys(layer.internals, (BATCH, 5)))
    bias = params["r/bias"]
    cell = getattr(keras.layers, f"{kind.upper()}Cell")(5)
    cell.build((BATCH, 4))
    bias = bias + np.repeat([0, 1, 0, 0], 5) if kind == "lstm" else np.stack([bias, 0 * bias])
    cell.set_weights([params["r/kernel"], params["r/recurrent"], bias])
    output, _ = unrolled(layer, NUMPY, params, X, start, np.zeros((TIME, BATCH), bool))
    state = [tf.constant(value) for value in start.values()]
    for time in range(TIME):
        expected, state = cell(X[time], state)
        np.testing.assert_allclose(output[time], expected, atol=1e-5)


@pytest.mark.parametrize(("kind", "length"), [("lstm", TIME), ("gru", TIME), ("lstm", 1)])
def test_unrolling_equals_stepping_and_forgets_at_episode_boundaries(kind, length):
    layer = layers.LAYERS[kind]("r", (4,), 5)
    params, start = params_of(layer), random_params(dict.fromkeys(layer.internals, (BATCH, 5)))
    first = np.zeros((TIME, BATCH), bool)
    first[[2, 3, 5], [0, 0, 1]] = True
    p, stepped = Pass(NUMPY, params, (BATCH,), dict(start)), []
    for time in range(length):
        p.internals = {name: value * ~first[time, :, None] for name, value in p.internals.items()}
        stepped.append(layer.apply(p, X[time]))
    for output, internals in everywhere(lambda *a: unrolled(layer, *a), params, X[:length], start, first[:length]):
        np.testing.assert_allclose(output, stepped, atol=1e-5)
        for name, value in p.internals.items():
            np.testing.assert_allclose(internals[name], value, atol=1e-5)


def test_torso_encodes_each_kind_of_state():
    specs = {
        "choice": Spec("int", (2,), (2, 3)),
        "flag": Spec("bool"),
        "image": Spec("int", (1, 2), None, 0, 255),
        "number": Spec("float"),
        "word": Spec("int", (), 9),
    }
    module = torso("t", specs, {"branches": {"word": [{"type": "embedding", "size": 2}]}, "layers": []})
    values = {"choice": [1, 2], "flag": True, "image": [[51, 255]], "number": -7, "word": 4}
    inputs = {name: np.array([[value]], specs[name].dtype) for name, value in values.items()}
    params = {"t/branch/word/0/table": np.arange(18, dtype=np.float32).reshape(9, 2)}
    for result in everywhere(lambda xp, w, x: module.apply(Pass(xp, w, (1, 1), {}), x), params, inputs):
        np.testing.assert_allclose(result, np.float32([[0, 1, 0, 0, 0, 1, 1, 0.2, 1, -7, 8, 9]]), 1e-6, strict=True)


def test_preprocessing_standardises_and_clips_only_the_named_states():
    preprocessing = Preprocessing({"a": Spec("float", (3,)), "b": Spec("float")}, ["a"])
    params = {"normalizer/states/a/mean": np.float32([1, 0, 5]), "normalizer/states/a/variance": np.float32([4, 1, 0])}
    for result in everywhere(preprocessing.apply, params, {"a": np.float32([[5, -99, 5]]), "b": np.float32([99])}):
        np.testing.assert_allclose(result["a"], [[2, -10, 0]], 1e-6)
        np.testing.assert_array_equal(result["b"], [99])

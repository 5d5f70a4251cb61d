"""Layers on NumPy and on TensorFlow, against each other and against Keras."""

import keras
import numpy as np
import pytest
from library.kit import random_params

from rlcore import InputError
from rlcore.ops import tf
from rlcore.ops.initializers import initialize
from rlcore.ops.random import TensorRandom
from rlcore.ops.tensors import TENSORFLOW
from rlcore.policy import layers
from rlcore.policy.arrays import NUMPY, ROW_BY_ROW, NumpyRandom
from rlcore.policy.modules import ForwardPass
from rlcore.policy.networks import LAYERS, torso
from rlcore.policy.specs import Spec

pytestmark = pytest.mark.quick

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
    for result in everywhere(lambda xp, w, x: layer.apply(ForwardPass(xp, w, (6,), {}), x), params, x.reshape(6, 2, 2)):
        np.testing.assert_allclose(result, expected, rtol=1e-4, atol=1e-5, strict=True)


def test_unknown_activation_is_refused_when_the_layer_is_built():
    with pytest.raises(InputError, match="Unknown activation 'exp'"):
        layers.dense("d", (2,), 2, "exp")


def unrolled(layer, xp, params, x, internals, first):
    p = ForwardPass(xp, params, tuple(first.shape), dict(internals), first)
    return xp.reshape(layer.apply(p, xp.reshape(x, (-1, 4))), (*first.shape, 5)), p.internals


@pytest.mark.parametrize("kind", ["lstm", "gru"])
def test_recurrent_layer_matches_keras(kind):
    layer = LAYERS[kind]("r", (4,), 5)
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
    layer = LAYERS[kind]("r", (4,), 5)
    params, start = params_of(layer), random_params(dict.fromkeys(layer.internals, (BATCH, 5)))
    first = np.zeros((TIME, BATCH), bool)
    first[[2, 3, 5], [0, 0, 1]] = True
    p, stepped = ForwardPass(NUMPY, params, (BATCH,), dict(start)), []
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
    for result in everywhere(lambda xp, w, x: module.apply(ForwardPass(xp, w, (1, 1), {}), x), params, inputs):
        np.testing.assert_allclose(result, np.float32([[0, 1, 0, 0, 0, 1, 1, 0.2, 1, -7, 8, 9]]), 1e-6, strict=True)


K = keras.layers


@pytest.mark.parametrize(
    ("kind", "options", "shape", "reference"),
    [
        ("conv2d", {"size": 4}, (7, 6, 2), lambda: K.Conv2D(4, 3, activation="relu")),
        ("conv2d", {"size": 4, "window": 2, "stride": 3}, (8, 7, 2), lambda: K.Conv2D(4, 2, 3, activation="relu")),
        (
            "conv2d",
            {"size": 4, "window": 4, "stride": 2, "padding": "same", "activation": "tanh"},
            (7, 6, 2),
            lambda: K.Conv2D(4, 4, 2, "same", activation="tanh"),
        ),
        (
            "conv2d",
            {"size": 4},
            (5, 5, 2, 3),
            lambda: keras.Sequential([K.Reshape((5, 5, 6)), K.Conv2D(4, 3, activation="relu")]),
        ),
        (
            "conv1d",
            {"size": 4, "window": 4, "stride": 3, "padding": "same"},
            (8, 2),
            lambda: K.Conv1D(4, 4, 3, "same", activation="relu"),
        ),
        ("conv1d", {"size": 4}, (6,), lambda: keras.Sequential([K.Reshape((6, 1)), K.Conv1D(4, 3, activation="relu")])),
        ("pooling", {"window": 2}, (5, 4, 3), lambda: K.MaxPooling2D(2)),
        ("pooling", {"window": 3, "stride": 2, "reduction": "mean"}, (7, 3), lambda: K.AveragePooling1D(3, 2)),
        ("pooling", {"reduction": "mean"}, (5, 4, 3), K.GlobalAveragePooling2D),
        ("pooling", {}, (5, 3), K.GlobalMaxPooling1D),
        ("channels_last", {}, (2, 3, 4), lambda: K.Permute((2, 3, 1))),
        ("flatten", {}, (2, 3), K.Flatten),
        ("layer_norm", {}, (2, 5), lambda: K.LayerNormalization(epsilon=1e-5)),
        ("embedding", {"size": 3, "choices": 7}, (2,), lambda: K.Embedding(7, 3)),
    ],
)
def test_layer_matches_keras(kind, options, shape, reference):
    layer, reference, rng = LAYERS[kind]("l", shape, **options), reference(), np.random.default_rng(1)
    x = rng.integers(7, size=(3, *shape)) if kind == "embedding" else rng.standard_normal((3, *shape), np.float32)
    params = params_of(layer)
    reference(x)
    reference.set_weights(list(params.values()))
    expected = reference(x).numpy()
    assert layer.shape == expected.shape[1:]
    for xp, given in ((NUMPY, x), (ROW_BY_ROW, x), (TENSORFLOW, tf.constant(x))):
        np.testing.assert_allclose(
            layer.apply(ForwardPass(xp, params, (3,), {}), given), expected, atol=2e-5, strict=True
        )


@pytest.mark.parametrize("xp", [NUMPY, TENSORFLOW])
def test_dropout_keeps_the_mean_and_applies_to_learning_passes_only(xp):
    layer, x = layers.dropout("d", (100,), 0.25), np.full((200, 100), 3, np.float32)
    random = NumpyRandom(np.random.default_rng(0)) if xp is NUMPY else TensorRandom(0)
    dropped = np.asarray(layer.apply(ForwardPass(xp, {}, (200,), {}, random=random, learning=True), x))
    assert (set(dropped.flat), dropped.dtype) == ({0, 4}, np.float32)
    assert dropped.mean() == pytest.approx(3, abs=0.06)
    np.testing.assert_array_equal(layer.apply(ForwardPass(xp, {}, (200,), {}, random=random), x), x)


@pytest.mark.parametrize("xp", [NUMPY, TENSORFLOW])
def test_noisy_layer_adds_factorised_noise_only_when_it_has_random_numbers(xp):
    class Drawn:
        def normal(self, shape):
            return np.float32([4, -9, 1, -16]).reshape(shape)  # the roots are 2 and -3, and for the outputs 1 and -4

    layer, x = layers.dense("d", (2,), 2, initializer=[[1, 2], [3, 4]], noisy=True), np.float32([[1, 10]])
    params, scale = initialize(layer.weights, 0), 0.5 / np.sqrt(2)
    np.testing.assert_allclose(layer.apply(ForwardPass(xp, params, (1,), {}), x), [[31, 42]])
    noise = scale * (1 * 2 + 10 * -3 + 1) * np.array([1, -4])
    np.testing.assert_allclose(
        layer.apply(ForwardPass(xp, params, (1,), {}, random=Drawn()), x)[0], np.add(noise, [31, 42]), 1e-6
    )


def test_a_large_batch_of_images_goes_in_pieces_that_give_the_same_gradient():
    layers = [{"type": "conv2d", "size": 2, "window": 8, "stride": 8}, {"type": "pooling", "window": 2}]
    module = torso("torso", {"image": Spec("float", (64, 64, 4))}, {"branches": {"image": layers}, "layers": []})
    params = {name: tf.constant(value) for name, value in initialize(module.weights, 0).items()}
    images = tf.constant(np.random.default_rng(0).random((101, 64, 64, 4), np.float32))

    def features_and_gradient():
        with tf.GradientTape() as tape:
            tape.watch(params)
            features = module.apply(ForwardPass(TENSORFLOW, params, (101,), {}), {"image": images})
        return features, tape.gradient(features, params)

    traced = tf.function(features_and_gradient, autograph=False).get_concrete_function()
    assert [op.outputs[0].shape[0] for op in traced.graph.get_operations() if op.type == "Conv2D"] == [25, 25, 25, 26]
    for found, whole in zip(*map(tf.nest.flatten, (traced(), features_and_gradient())), strict=True):
        np.testing.assert_allclose(found, whole, rtol=1e-3, atol=1e-5)


def test_batch_norm_learns_from_the_batch_and_acts_on_running_averages():
    layer, x = layers.batch_norm("n", (2,), momentum=0.5), np.float32([[1, 10], [3, 30]])
    params = initialize(layer.weights, 0)
    assert layer.apply(ForwardPass(NUMPY, params, (2,), {}, learning=True), x) == pytest.approx(
        np.array([[-1, -1], [1, 1]]), abs=1e-3
    )
    assert (params["n/mean"].tolist(), params["n/variance"].tolist()) == ([1, 10], [1, 50.5])
    alone = layer.apply(ForwardPass(NUMPY, params, (1,), {}), x[1:])
    assert alone == pytest.approx(np.array([[2, 20 / 50.5**0.5]]), rel=1e-3)

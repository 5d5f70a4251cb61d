"""Returns, losses, optimisers, statistics and loops against small worked numbers."""

import numpy as np
import pytest

from rlcore import InputError
from rlcore.config import AGENTS, PPOSettings
from rlcore.ops import loops, tensors, tf
from rlcore.ops.hyperparameters import Hyperparameters, hyperparameter_names
from rlcore.ops.initializers import initialize
from rlcore.ops.losses import clipped_surrogate, huber
from rlcore.ops.normalizers import updated_statistics
from rlcore.ops.optimizers import Optimizer
from rlcore.ops.returns import generalized_advantages, n_step_return, project_distribution
from rlcore.ops.targets import TargetNetwork
from rlcore.policy.modules import Weight
from rlcore.policy.steps import statistics

pytestmark = pytest.mark.quick


@pytest.fixture(params=["eager", "compiled"])
def build(request):
    return lambda f: tf.function(f, jit_compile=True, autograph=False) if request.param == "compiled" else f


def floats(values):
    return tf.constant(values, tf.float32)


def hyper_of(settings):
    return Hyperparameters({name: floats(value) for name, value in settings.runtime_values().items()})


def test_advantages_stop_at_episode_ends_and_bootstrap_unless_terminated(build):
    # Columns: goes on; terminates at step 1; is cut short at step 1; is padding at step 2.
    reward, value, after = (floats(np.tile(np.c_[x], 4)) for x in ([1, 2, 3], [1, 1, 1], [2, 4, 6]))
    terminated, done, valid = np.zeros((3, 4), bool), np.zeros((3, 4), bool), np.ones((3, 4), np.float32)
    terminated[1, 1], done[1, 1:3], valid[2, 3] = True, True, 0
    result = build(generalized_advantages)(reward, value, after, terminated, done, valid, floats(0.5), floats(0.4))
    # The errors are 1, 3 and 5, or 1 at the terminal step, and each passes on a fifth.
    np.testing.assert_allclose(result.numpy().T, [[1.8, 4, 5], [1.2, 1, 5], [1.6, 3, 5], [1.6, 3, 0]], 1e-6)


def test_clipped_surrogate_has_no_gradient_only_where_the_ratio_has_gained_enough(build):
    def loss_and_gradient(ratio, advantage):
        with tf.GradientTape() as tape:
            tape.watch(ratio)
            loss = clipped_surrogate(ratio, advantage, 0.8, 1.2)
        return loss, tape.gradient(loss, ratio)

    loss, gradient = build(loss_and_gradient)(floats([0.5, 1, 1.5] * 2), floats([2, 2, 2, -2, -2, -2]))
    np.testing.assert_allclose(loss, [-1, -2, -2.4, 1.6, 2, 3], 1e-6)
    np.testing.assert_array_equal(gradient, [-2, -2, 0, 0, 2, 2])


@pytest.mark.parametrize("limit", [0, 1, 100])
def test_optimizer_follows_adam_on_the_clipped_gradient(build, limit):
    trained = {"w": Weight((2,), [3, -4]), "table": Weight((3, 1), 2), "unused": Weight((), 7)}
    optimizer = Optimizer("adam", trained, PPOSettings())
    state = {k: floats(v) for k, v in initialize({**trained, **optimizer.weights, "other": Weight((), 5)}, 0).items()}

    def loss(params):
        parts = params["w"], tf.gather(params["table"], [1, 1]), params["other"]
        return sum(tf.reduce_sum(part**2) for part in parts) / 2, {}

    step = build(lambda state, hyper: optimizer.minimize(state, loss, hyper))
    x, first, second = np.array([3.0, -4, 2]), 0, 0
    for count in range(1, 6):
        state, metrics = step(state, hyper_of(PPOSettings(learning_rate=0.5, max_gradient_norm=limit)))
        norm = np.linalg.norm(gradient := x * [1, 1, 2])
        gradient *= min(1, limit / norm) if limit else 1
        first, second = 0.9 * first + 0.1 * gradient, 0.999 * second + 0.001 * gradient**2
        x = x - 0.5 * first / (1 - 0.9**count) / (np.sqrt(second / (1 - 0.999**count)) + 1e-5)
        assert metrics["norm/gradient"].numpy() == pytest.approx(norm, 1e-4)
    np.testing.assert_allclose([*state["w"], *state["table"][:, 0]], [x[0], x[1], 2, x[2], 2], atol=1e-4)
    assert [state[name].numpy() for name in ("unused", "other", "adam/count")] == [7, 5, 5]


@pytest.mark.parametrize(
    ("settings", "kernel", "bias"),
    [
        ({"optimizer": "sgd"}, [0.8, 0.6], [0.8, 0.6]),
        ({"optimizer": "sgd", "momentum": 0.5}, [0.8, 0.5], [0.8, 0.5]),
        ({"optimizer": "sgd", "l2_regularization": 1}, [0.7, 0.43], [0.8, 0.6]),
        ({"optimizer": "adam", "weight_decay": 1}, [0.9, 0.8], [0.9, 0.8]),
        ({"optimizer": "adam", "optimizer_epsilon": 2}, [0.95, 0.9], [0.95, 0.9]),
        ({"optimizer": "adamw", "weight_decay": 1}, [0.8, 0.62], [0.9, 0.8]),
        # The mean square is 0.04 and then 0.0796, so the gradient counts as 10 and then as 7.0888.
        ({"optimizer": "rmsprop"}, [0, -0.70888], [0, -0.70888]),
        ({"optimizer": "rmsprop", "momentum": 0.5}, [0, -1.20888], [0, -1.20888]),
    ],
)
def test_two_steps_down_a_slope_of_two_shrink_only_kernels_and_leave_frozen_weights(settings, kernel, bias):
    settings = PPOSettings(learning_rate=0.1, max_gradient_norm=0, **settings)
    trained = {
        "kernel": Weight((), 1, regularized=True),
        "bias": Weight((), 1),
        "frozen": Weight((), 1, regularized=True, trainable=False),
    }
    optimizer = Optimizer("optimizer", trained, settings)
    state = {name: floats(value) for name, value in initialize({**trained, **optimizer.weights}, 0).items()}
    for expected in zip(kernel, bias, [1, 1], strict=True):
        state, _ = optimizer.minimize(state, lambda w: (2 * sum(w[name] for name in trained), {}), hyper_of(settings))
        np.testing.assert_allclose([state[name] for name in trained], expected, atol=2e-4)


@pytest.mark.parametrize(
    ("discount", "horizon", "expected"),
    [
        (0.5, 3, [[3, 2, 2, 1, 0], [0.125, 0, 0.25, 0.5, 1], [3, 2, 2, 1, 0]]),
        (0.5, 1.6, [[2, 2, 2, 1, 0], [0.25, 0, 0.25, 0.5, 1], [2, 2, 2, 1, 0]]),
        (0.5, 1.4, [[1, 1, 1, 1, 0], [0.5, 0.5, 0.5, 0.5, 1], [1, 1, 1, 1, 0]]),
        (0, 3, [[1, 1, 1, 1, 0], [0, 0, 0, 0, 1], [3, 2, 2, 1, 0]]),
    ],
)
def test_n_step_return_stops_at_the_horizon_and_at_the_first_gap(discount, horizon, expected):
    # Columns: goes on; terminates at step 1; is cut short there; the next episode terminates; is itself a gap.
    usable = np.array([[1, 1, 1, 1, 0], [1, 1, 1, 0, 1], [1, 0, 0, 1, 1]], bool)
    terminated = np.array([[0, 0, 0, 0, 0], [0, 1, 0, 0, 0], [0, 0, 0, 1, 0]], bool)
    result = n_step_return(floats(np.tile([[1], [2], [4]], 5)), terminated, usable, floats(discount), floats(horizon))
    np.testing.assert_allclose(result, expected)


def test_projection_shares_each_return_between_its_neighbours_and_clips_at_the_ends(build):
    support = np.float32([-2, 0, 2])
    returns, probabilities = floats([support, [-1.5, 1, 9], [-9, -9, -9]]), floats([[0.2, 0.3, 0.5]] * 3)
    result = build(lambda *arrays: project_distribution(*arrays, support))(returns, probabilities)
    np.testing.assert_allclose(result, [[0.2, 0.3, 0.5], [0.15, 0.2, 0.65], [1, 0, 0]], atol=1e-6)


@pytest.mark.parametrize(
    ("delta", "value", "slope"),
    [(2, [6, 2, 0, 0.5, 4], [-2, -2, 0, 1, 2]), (0, [8, 2, 0, 0.5, 4.5], [-4, -2, 0, 1, 3])],
)
def test_huber_loss_turns_linear_beyond_delta(delta, value, slope):
    error = floats([-4, -2, 0, 1, 3])
    with tf.GradientTape() as tape:
        tape.watch(error)
        loss = huber(error, floats(delta))
    np.testing.assert_array_equal([loss, tape.gradient(loss, error)], [value, slope])


@pytest.mark.parametrize(
    ("frequency", "weight", "expected"),
    [(3, 1, [2, 2, 10, 10, 10, 10]), (1, 0.5, [6, 8, 9]), (2, 0.25, [2, 4, 4, 5.5])],
)
def test_target_moves_by_its_weight_at_its_frequency(frequency, weight, expected):
    target, hyper = (
        TargetNetwork({"w": Weight((), 2)}),
        {"target_sync_frequency": frequency, "target_update_weight": weight},
    )
    state = initialize({**target.online, **target.weights}, 0) | {"w": floats(10)}
    for value in expected:
        state = target.update(state, Hyperparameters({name: floats(number) for name, number in hyper.items()}))
        assert (target.params(state)["w"], state["w"]) == (value, 10)


@pytest.mark.parametrize("shape", [(), (2, 3)])
def test_running_statistics_equal_those_of_all_valid_rows(build, shape):
    rng = np.random.default_rng(0)
    x = 1000 + rng.standard_normal((4, 5, 2, *shape), np.float32) + np.arange(4).reshape(4, *[1] * (2 + len(shape)))
    valid = rng.random((4, 5, 2)) < 0.7
    valid[0] = False
    state = {name: floats(value) for name, value in initialize(statistics("s", shape), 0).items()}
    update = build(lambda state, x, valid: updated_statistics(state, "s", x, valid))
    for rows, flags in zip(x, valid, strict=True):
        state = update(state, floats(rows), floats(flags))
    np.testing.assert_allclose(state["s/mean"], x[valid].mean(0), 1e-6)
    np.testing.assert_allclose(state["s/variance"], x[valid].var(0), 1e-3)
    assert state["s/count"] == valid.sum()


def test_weighted_statistics_ignore_padding():
    x, valid = floats([1, 5, 99]), floats([1, 1, 0])
    assert (tensors.weighted_mean(x, valid), tensors.weighted_variance(x, valid)) == (3, 4)
    assert tensors.weighted_mean(x, 0 * valid) == 0
    np.testing.assert_allclose(tensors.standardize(x, valid)[:2], [-1, 1])
    np.testing.assert_array_equal(tensors.standardize(x, floats([0, 1, 0])), x)
    np.testing.assert_array_equal(tensors.standardize(floats([2, 2]), floats([1, 1])), [0, 0])


def test_sum_over_actions_takes_all_elements_of_all_actions():
    np.testing.assert_array_equal(tensors.sum_over_actions([tf.ones((1, 2)), tf.ones((1, 2, 3, 2))]), [[7, 7]])


def test_repeat_threads_its_carry_and_averages_metrics():
    @tf.function(jit_compile=True, autograph=False)
    def run(count):
        return loops.repeat(count, lambda turn, total: (total + turn, {"turn": turn}), np.int64(10))

    for count, expected in ((4, (16, 1.5)), (0, (10, 0))):
        total, metrics = run(tf.constant(count))
        assert (total, metrics["turn"]) == expected


@pytest.mark.parametrize("shape", [(6, 3), (3, 6)])
@pytest.mark.parametrize(("kind", "square"), [("orthogonal", 9), ("orthogonal-relu", 18)])
def test_orthogonal_weights_are_orthogonal_at_their_gain(shape, kind, square):
    w = initialize({"w": Weight(shape, kind, 3)}, 0)["w"]
    assert (w.shape, w.dtype) == (shape, np.float32)
    np.testing.assert_allclose(w.T @ w if shape[0] == 6 else w @ w.T, square * np.eye(3), atol=1e-5)


@pytest.mark.parametrize("shape", [(400, 100), (5, 5, 16, 100)])
@pytest.mark.parametrize(("kind", "scale"), [("normal", 1), ("normal-relu", 2)])
def test_normal_weights_have_a_variance_of_one_over_their_inputs(shape, kind, scale):
    w = initialize({"w": Weight(shape, kind)}, 0)["w"]
    assert (w.shape, w.dtype, w.var()) == (shape, np.float32, pytest.approx(scale / 400, 0.05))


@pytest.mark.parametrize(("kind", "value"), [("zeros", [0, 0]), ("ones", [1, 1]), (3, [3, 3]), ([[1, 2]], [1, 2])])
def test_fixed_initializers_give_float32_of_the_weights_shape(kind, value):
    np.testing.assert_array_equal(initialize({"w": Weight((1, 2), kind)}, 0)["w"], np.float32([value]), strict=True)


def test_weight_depends_on_the_seed_and_its_own_name_only():
    w = Weight((3, 3), "normal")
    both = initialize({"a": w, "b": w}, 0)
    np.testing.assert_array_equal(both["b"], initialize({"b": w}, 0)["b"])
    assert (both["b"] != both["a"]).all()
    assert (both["b"] != initialize({"b": w}, 1)["b"]).all()


@pytest.mark.parametrize("initializer", ["glorot", "normal-tanh", [1, 2], [["a", "b"]] * 2, True, None])
def test_unusable_initializer_names_its_weight(initializer):
    with pytest.raises(InputError, match="layer/kernel"):
        initialize({"layer/kernel": Weight((2, 2), initializer)}, 0)


def test_the_typed_hyperparameters_are_those_that_the_agents_have():
    names = {name for agent in AGENTS.values() for name in hyperparameter_names(agent()) if "." not in name}
    assert set(Hyperparameters.__annotations__) == names
    with pytest.raises(AttributeError, match="clip_range is not a numeric setting"):
        _ = Hyperparameters(discount=0.9).clip_range

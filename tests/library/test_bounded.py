"""The distributions and heads of bounded float actions, against SciPy and quadrature."""

import numpy as np
import pytest
from gymnasium.spaces import Box
from library.kit import Spaces, algorithm_on, random_params
from scipy import integrate, stats

from rlcore import Policy
from rlcore.ops import tf
from rlcore.ops.initializers import initialize
from rlcore.ops.random import TensorRandom
from rlcore.ops.tensors import TENSORFLOW
from rlcore.policy import heads
from rlcore.policy.arrays import NUMPY, NumpyRandom
from rlcore.policy.bounded import Beta, Squashed
from rlcore.policy.distributions import Gaussian
from rlcore.policy.modules import ForwardPass
from rlcore.policy.specs import Spec

ALPHA, BETA = np.float32([[1.01, 2, 7, 40], [1.2, 5, 1.5, 30]])
MEAN, STD = np.float32([[0, -0.7, 1.5, 0.2], [1, 0.3, 0.6, 0.05]])
ACTION = np.float32([0.3, -0.9, 0.99, 0.2])
DRAWS = 20_000

pytestmark = [pytest.mark.quick, pytest.mark.parametrize("xp", [NUMPY, TENSORFLOW], ids=["numpy", "tensorflow"])]


def on(xp, *arrays):
    return arrays if xp is NUMPY else map(tf.constant, arrays)


def random_for(xp):
    return NumpyRandom(np.random.default_rng(0)) if xp is NUMPY else TensorRandom(0)


def beta(xp, a, b):
    return Beta(xp, *on(xp, a, b))


def squashed(xp, mean, std):
    return Squashed(Gaussian(xp, *on(xp, mean, np.log(std))))


def stretched(a, b):
    return stats.beta(np.float64(a), np.float64(b), loc=-1, scale=2)


def squashed_log_density(u, mean, std):
    """At the action tanh(u)."""
    return stats.norm.logpdf(u, mean, std) + 2 * np.log(np.cosh(u))


def normal_mean(function):
    """E f(z) for a standard normal z."""
    z = np.linspace(-8, 8, 4001)[:, None]
    return integrate.trapezoid(stats.norm.pdf(z) * function(z), z, axis=0)


def assert_close(result, expected, atol=2e-4):
    assert np.asarray(result).dtype == np.float32
    np.testing.assert_allclose(result, expected, 1e-4, atol)


def test_beta_matches_scipy(xp):
    d, p, q = beta(xp, ALPHA, BETA), stretched(ALPHA, BETA), stretched(BETA, 2 * ALPHA)
    assert_close(d.mode(), p.mean())
    assert_close(d.log_prob(ACTION), p.logpdf(ACTION))
    assert_close(d.entropy(), p.entropy())
    x = np.linspace(-1, 1, 40_001)[1::2, None]
    assert_close(d.kl(beta(xp, BETA, 2 * ALPHA)), (p.pdf(x) * (p.logpdf(x) - q.logpdf(x))).sum(0) * 1e-4)


def test_squashed_gaussian_matches_quadrature(xp):
    def log_density(z, mean=MEAN, std=STD):
        return squashed_log_density(MEAN + STD * z, mean, std)

    d = squashed(xp, MEAN, STD)
    assert_close(d.mode(), np.tanh(MEAN))
    assert_close(d.log_prob(ACTION), squashed_log_density(np.arctanh(ACTION), MEAN, STD))
    assert_close(d.entropy(), -normal_mean(log_density))
    kl = normal_mean(lambda z: log_density(z) - log_density(z, -MEAN, 2 * STD))
    assert_close(d.kl(squashed(xp, -MEAN, 2 * STD)), kl)


def test_entropy_of_the_widest_squashed_gaussian_is_within_a_few_percent(xp):
    mean, std = np.float32([0, 3]), np.exp(np.float32([2, 2]))
    exact = -normal_mean(lambda z: squashed_log_density(mean + std * z, mean, std))
    np.testing.assert_allclose(squashed(xp, mean, std).entropy(), exact, 0.05)


def test_samples_follow_their_distributions(xp):
    def rows(*parts):
        return (np.tile(part, (DRAWS, 1)) for part in parts)

    x, p = np.asarray(beta(xp, *rows(ALPHA, BETA)).sample(random_for(xp))), stretched(ALPHA, BETA)
    assert_close(x.mean(0), p.mean(), 0.015)
    assert_close(x.std(0), p.std(), 0.015)
    assert (stats.kstest(p.cdf(x), "uniform").pvalue > 1e-5).all()
    x = np.asarray(squashed(xp, *rows(MEAN, STD)).sample(random_for(xp)))
    for power in (1, 2):
        assert_close((x**power).mean(0), normal_mean(lambda z, power=power: np.tanh(MEAN + STD * z) ** power), 0.02)


def test_log_probability_of_a_sample_is_exact_where_tanh_saturates(xp):
    mean, std = np.float32([0.5, 30, -30]), np.float32([1, 1, 2])
    action, log_prob = squashed(xp, mean, std).sample_with_log_prob(random_for(xp))
    u = mean + std * np.float64(random_for(xp).normal((3,)))
    assert_close(action, [np.tanh(u[0]), 1, -1])
    assert_close(log_prob, squashed_log_density(u, mean, std))


@pytest.mark.parametrize("kind", ["beta", "squashed_gaussian"])
def test_heads_and_their_gradients_are_finite_at_the_bounds_for_extreme_outputs(xp, kind):
    head = heads.HEADS[kind]("h", (2,), Spec("float"))
    outputs = np.float32([[a, b] for a in (-200, 0, 200) for b in (-200, 0, 200)])
    (x,), bound = on(xp, outputs), np.ones(9, np.float32)
    p = ForwardPass(xp, {"h/kernel": np.eye(2, dtype=np.float32), "h/bias": np.float32(0)}, (9,), {})
    with tf.GradientTape() as tape:
        if xp is TENSORFLOW:
            tape.watch(x)
        d = head.apply(p, x, None)
        numbers = [d.log_prob(bound), d.log_prob(-bound), d.entropy(), d.kl(head.apply(p, -x, None))]
    assert np.isfinite(numbers).all() and (np.abs([d.mode(), d.sample(random_for(xp))]) <= 1).all()
    assert xp is NUMPY or np.isfinite(tape.gradient(numbers, x)).all()


def test_initial_log_std_sets_first_weights_and_leaves_the_meaning_of_trained_ones(xp):
    def inner(initial_log_std, params=None):
        head = heads.squashed_gaussian("h", (1,), Spec("float", (2,)), initial_log_std)
        p = ForwardPass(xp, params or initialize(head.weights, 0), (1,), {})
        return head.apply(p, np.zeros((1, 1), np.float32), None).inner, p.params

    narrow, params = inner(-2)
    assert_close([narrow.mean, narrow.log_std], [[[0, 0]], [[-2, -2]]])
    assert_close(inner(1, params)[0].log_std, narrow.log_std)


@pytest.mark.parametrize("agent", [{"distribution": "beta"}, {"distribution": "squashed_gaussian"}, {"type": "td3"}])
def test_loaded_policy_acts_as_the_trained_one_within_the_bounds(xp, tmp_path, agent):
    space, observation = Box(np.float32([0, -5]), np.float32([4, -3])), np.float32([0.1, -0.5, 1])
    algorithm = algorithm_on(Spaces(action_space=space), network={"hidden": [2]}, normalize_observations=False, **agent)
    params = random_params(algorithm.actor.shapes)
    Policy(algorithm.interface, algorithm.actor, params).save(tmp_path)
    policy, rng = Policy.load(tmp_path), np.random.default_rng(0)
    unit = algorithm.actor.act(ForwardPass(xp, params, (1,), {}), {"state": observation[None]}, {})["action"]
    assert_close(policy.act(observation), np.asarray(unit)[0] * [2, 1] + [2, -4])
    draws = [policy.act(observation, rng=rng) for _ in range(5)]
    assert all(map(space.contains, draws)) and np.ptp(draws, axis=0).any() == ("distribution" in agent)

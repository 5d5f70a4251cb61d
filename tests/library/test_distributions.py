"""Distributions and their heads, against SciPy."""

import numpy as np
import pytest
from scipy import special, stats

from rlcore.ops import tf
from rlcore.ops.random import TensorRandom
from rlcore.ops.tensors import TENSORFLOW
from rlcore.policy import heads
from rlcore.policy.arrays import NUMPY, NumpyRandom
from rlcore.policy.distributions import Bernoulli, Categorical, Gaussian
from rlcore.policy.modules import ForwardPass
from rlcore.policy.specs import Spec

pytestmark = pytest.mark.quick

A, B = np.random.default_rng(0).standard_normal((2, 4, 3), np.float32)
DRAWS = 20_000


@pytest.fixture(params=["numpy", "eager", "compiled"])
def run(request):
    """Calls `function(xp, random, *arrays)` and gives its results as arrays."""

    def call(function, *arrays):
        if request.param == "numpy":
            return function(NUMPY, NumpyRandom(np.random.default_rng(0)), *arrays)

        def traced(*tensors):
            return function(TENSORFLOW, TensorRandom(0), *tensors)

        traced = tf.function(traced, jit_compile=True, autograph=False) if request.param == "compiled" else traced
        return tf.nest.map_structure(np.asarray, traced(*map(tf.constant, arrays)))

    return call


def summary(d, other, action):
    return d.mode(), d.log_prob(action), d.entropy(), d.kl(other)


def assert_close(results, expected):
    for result, value in zip(results, expected, strict=True):
        assert result.dtype != np.float64
        np.testing.assert_allclose(result.astype(float), np.asarray(value, float), 1e-5, 1e-6, strict=True)


def test_bernoulli_matches_scipy(run):
    results = run(lambda xp, _, a, b, x: summary(Bernoulli(xp, a), Bernoulli(xp, b), x), A, B, B > 0)
    p, q = special.expit(A.astype(float)), special.expit(B.astype(float))
    kl = stats.entropy([p, 1 - p], [q, 1 - q])
    assert_close(results, (p > 0.5, stats.bernoulli(p).logpmf(B > 0), stats.bernoulli(p).entropy(), kl))


def test_categorical_matches_scipy(run):
    action = np.array([0, 1, 2, 1])
    results = run(lambda xp, _, a, b, x: summary(Categorical(xp, a), Categorical(xp, b), x), A, B, action)
    p, q = special.softmax(A, 1), special.softmax(B, 1)
    assert_close(results, (p.argmax(1), np.log(p[range(4), action]), stats.entropy(p.T), stats.entropy(p.T, q.T)))


def test_gaussian_matches_scipy(run):
    s, t = np.float32([0.5, 1, 2]), np.float32([1, 3, 0.7])
    arrays = A, np.log(s), B, np.log(t)
    results = run(lambda xp, _, a, s, b, t: summary(Gaussian(xp, a, s), Gaussian(xp, b, t), b), *arrays)
    kl = np.log(t / s) + (s**2 + (A - B) ** 2) / (2 * t**2) - 0.5
    assert_close(results, (A, stats.norm(A, s).logpdf(B), stats.norm(A, s).entropy(), kl))


def test_samples_follow_their_distributions(run):
    def draw(xp, random, x):
        both = Bernoulli(xp, x).sample(random), Categorical(xp, x).sample(random)
        return *both, Gaussian(xp, x, 0.5 * x).sample(random)

    x = np.float32([-1, 0, 1.5])
    flags, choices, numbers = run(draw, np.tile(x, (DRAWS, 1)))
    np.testing.assert_allclose(flags.mean(0), special.expit(x), atol=0.02)
    np.testing.assert_allclose(np.bincount(choices) / DRAWS, special.softmax(x), atol=0.02)
    assert stats.kstest(((numbers - x) / np.exp(0.5 * x)).ravel(), "norm").pvalue > 1e-5


@pytest.mark.parametrize(
    "spec", [Spec("int", (), 1400), Spec("int", (2,), (2, 4)), Spec("bool", (3,))], ids=Spec.describe
)
def test_masked_heads_spread_over_the_allowed_values_only(run, spec):
    head = heads.HEADS["bernoulli" if spec.type == "bool" else "categorical"]("h", (1,), spec)
    rng = np.random.default_rng(0)
    scores = rng.random((200, *spec.possible.shape)) * spec.possible
    mask = (scores == scores.max(-1, keepdims=True)) | (scores > 1 - 1 / spec.choices)

    def use(xp, random, kernel, bias, x, mask):
        p = ForwardPass(xp, {"h/kernel": kernel, "h/bias": bias}, (200,), {})
        d = head.apply(p, x, mask)
        sample = d.sample(random)
        return d.mode(), sample, d.log_prob(sample), d.entropy(), d.kl(d), head.apply(p, x, None).entropy()

    weights = (np.zeros(weight.shape, np.float32) for weight in head.weights.values())
    mode, sample, *numbers = run(use, *weights, np.ones((200, 1), np.float32), mask)
    for action in (mode, sample):
        assert np.take_along_axis(mask, action[..., None].astype(int), -1).all()
    allowed = np.log(mask.sum(-1))
    assert_close(numbers, (-allowed, allowed, 0 * allowed, 0 * allowed + np.log(spec.possible.sum(-1))))

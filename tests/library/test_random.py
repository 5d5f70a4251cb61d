"""Random streams in compiled code, and the seeds that key them."""

import numpy as np
import pytest
from scipy import stats

from rlcore import seeds
from rlcore.ops import tf
from rlcore.ops.loops import scan
from rlcore.ops.random import TensorRandom

pytestmark = pytest.mark.quick

SPLITMIX64 = [6457827717110365317, 3203168211198807973, 9817491932198370423, 4593380528125082431, 16408922859458223821]
"""The reference implementation's first outputs for the seed 1234567."""


@pytest.mark.parametrize("compiled", [False, True])
def test_successive_calls_continue_the_splitmix64_sequence(compiled):
    @tf.function(jit_compile=compiled, autograph=False)
    def draw(key):
        random = TensorRandom(key)
        return tf.concat([random.bits((2,)), random.bits((3,))], 0)

    assert draw(tf.constant(1234567, tf.int64)).numpy().tolist() == SPLITMIX64


@pytest.mark.parametrize(("method", "name"), [("uniform", "uniform"), ("normal", "norm")])
def test_numbers_follow_their_distribution(method, name):
    x = getattr(TensorRandom(0), method)((500, 200)).numpy()
    assert (x.shape, x.dtype) == ((500, 200), np.float32)
    assert stats.kstest(x.ravel(), name).pvalue > 1e-5
    np.testing.assert_allclose([x.mean(), x.var()], getattr(stats, name).stats(), atol=0.02)


def test_uniform_numbers_never_reach_zero_or_one(monkeypatch):
    monkeypatch.setattr(TensorRandom, "bits", lambda *_: tf.constant([0, 2**64 - 1], tf.uint64))
    low, high = TensorRandom(0).uniform((2,)).numpy()
    assert 0 < low < 1e-6 < 1 - 1e-6 < high < 1


def test_forks_their_parent_and_neighbouring_keys_are_unrelated():
    parent = TensorRandom(0)
    streams = [parent.fork(0), parent.fork(0), TensorRandom(0).fork(1), parent, TensorRandom(1)]
    streams.append(streams[0].fork(0))
    bits = np.array([stream.bits((10_000,)) for stream in streams])
    assert len(np.unique(bits)) == bits.size
    assert np.abs(np.corrcoef(bits.astype(float)) - np.eye(6)).max() < 0.05


def test_each_turn_of_a_compiled_loop_gets_the_numbers_of_its_fork():
    @tf.function(jit_compile=True, autograph=False)
    def draw(key):
        random = TensorRandom(key)
        return scan(lambda c, turn: (c, random.fork(turn).uniform((2,))), 0, tf.range(3), tf.zeros(2))[1]

    np.testing.assert_array_equal(draw(tf.constant(5)), [TensorRandom(5).fork(turn).uniform((2,)) for turn in range(3)])


def test_all_orders_are_about_equally_likely():
    random = TensorRandom(0)
    orders, counts = np.unique([random.permutation(3) for _ in range(180)], axis=0, return_counts=True)
    np.testing.assert_array_equal(np.sort(orders), [[0, 1, 2]] * 6)
    assert stats.chisquare(counts).pvalue > 1e-5


def test_keys_differ_in_every_argument_and_not_in_the_type_of_an_integer():
    cases = [(seed, stream, *rest) for seed in (0, 1) for stream in seeds.Stream for rest in ((), (1, 23), (12, 3))]
    keys = {seeds.key(*case) for case in cases}
    assert len(keys) == len(cases)
    assert max(keys) < 2**63
    assert seeds.key(np.int64(1), seeds.Stream.ACTING, np.int32(2)) == seeds.key(1, seeds.Stream.ACTING, 2)


def test_training_selection_scoring_and_judging_share_no_episode():
    streams = [stream for stream in seeds.Stream if stream.name.endswith("EPISODES")]
    found = np.array([[seeds.episode_seed(0, stream, i) for i in range(200)] for stream in streams])
    assert [set(row) for row in found % 4] == [{0}, {1}, {2}, {3}]
    assert 0 <= found.min() <= found.max() < 2**31

"""Minibatches of padded rollouts, advantages within a horizon, and statistics that forget."""

import numpy as np
import pytest

from rlcore.memory.rollouts import PaddedMinibatches, Subsample
from rlcore.ops import tf
from rlcore.ops.normalizers import decayed_statistics
from rlcore.ops.random import TensorRandom
from rlcore.ops.returns import generalized_advantages, within_horizon

pytestmark = pytest.mark.quick

PRESENT = np.arange(32) % 3 == 0


def test_padding_neither_makes_minibatches_nor_dilutes_them():
    minibatches = PaddedMinibatches(32, 5, tf.constant(PRESENT))
    dealt = minibatches.indices(TensorRandom(0)).numpy()[: int(minibatches.count)]
    assert (dealt >= 0).sum(1).tolist() == [4, 4, 3]
    assert sorted(dealt[dealt >= 0]) == np.flatnonzero(PRESENT).tolist()


@pytest.mark.parametrize(("limit", "share", "size"), [(32, 0.5, 5), (3, 1.0, 3), (32, 0.01, 1)])
def test_a_subsample_draws_its_share_of_the_present_steps_with_replacement(limit, share, size):
    subsample = Subsample(32, limit, tf.constant(PRESENT), share)
    draws = np.array([subsample.indices(TensorRandom(key)).numpy()[0] for key in range(200)])
    assert ((draws >= 0).sum(1) == size).all() and set(draws[draws >= 0]) == set(np.flatnonzero(PRESENT))
    assert size == 1 or any(len(set(row[row >= 0])) < size for row in draws)


@pytest.mark.parametrize(
    ("horizon", "wanted"), [(0, [3, 4, 4, 18.5, 21]), (1, [6, 7, 4, 13, 21]), (2, [4.5, 4, 4, 18.5, 21])]
)
def test_returns_within_a_horizon_bootstrap_after_it_and_stop_at_an_episodes_end(horizon, wanted):
    reward, value = tf.constant([[1.0], [2], [4], [8], [16]]), tf.fill((5, 1), 10.0)
    done = tf.constant([[False], [False], [True], [False], [False]])
    advantage = generalized_advantages(reward, value, value, done, done, tf.ones((5, 1)), 0.5, 1.0)
    found = within_horizon(advantage, done, tf.constant(0.5), tf.constant(float(horizon))) + value
    np.testing.assert_allclose(found.numpy().ravel(), wanted)


def test_a_decayed_mean_takes_the_valid_rows_in_turn():
    state = {"s/mean": tf.zeros(1), "s/variance": tf.ones(1), "s/count": tf.zeros(())}
    x, valid = tf.constant([[[4.0]], [[99.0]], [[8.0]]]), tf.constant([[1.0], [0], [1]])
    found = decayed_statistics(state, "s", x, valid, 0.5)
    assert [found[f"s/{part}"].numpy().item() for part in ("mean", "variance", "count")] == [5, 0.25 + 0.25 + 4.5, 2]

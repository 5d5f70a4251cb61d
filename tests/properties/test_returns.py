"""The estimates of returns, against their definitions written as plain sums."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from rlcore.ops import returns, tf

pytestmark = pytest.mark.quick

NUMBERS, SHARES = st.floats(-10, 10, width=32), st.floats(0, 1, width=32)
STEPS = st.lists(
    st.tuples(NUMBERS, NUMBERS, NUMBERS, st.sampled_from(["", "", "terminated", "truncated"])), min_size=1, max_size=10
)
"""A reward, a value, the next observation's value, and how the step ends its episode."""


def column(values, dtype="float32"):
    return tf.constant(np.array(values, dtype)[:, None])


@given(STEPS, SHARES, SHARES, st.integers(0, 5))
def test_an_advantage_sums_the_errors_up_to_its_episodes_end_or_its_horizon(steps, discount, decay, horizon):
    reward, value, following, endings = zip(*steps, strict=True)
    errors = [r + discount * after * (ending != "terminated") - v for r, v, after, ending in steps]
    wanted = []
    for start in range(len(steps)):
        end = next((time + 1 for time in range(start, len(steps)) if endings[time]), len(steps))
        terms = errors[start:end][: horizon or None]
        wanted.append(sum((discount * decay) ** ahead * error for ahead, error in enumerate(terms)))

    terminated, done = (
        column([e in kinds for e in endings], bool) for kinds in (["terminated"], ["terminated", "truncated"])
    )
    numbers = *map(column, (reward, value, following)), terminated, done, column([1] * len(steps))
    whole = returns.generalized_advantages(*numbers, tf.constant(discount), tf.constant(decay))
    found = returns.within_horizon(whole, done, tf.constant(discount * decay), tf.constant(float(horizon)))
    np.testing.assert_allclose(found[:, 0], wanted, atol=1e-3)


@given(st.lists(st.tuples(NUMBERS, st.booleans()), min_size=1, max_size=8), SHARES, st.integers(1, 8), st.booleans())
def test_an_n_step_return_takes_the_leading_usable_steps(steps, discount, horizon, terminates):
    reward, usable = zip(*steps, strict=True)
    length = [*usable, False].index(False)
    terminated, taken = [terminates and time == length - 1 for time in range(len(steps))], min(length, horizon)
    flags = column(terminated, bool), column(usable, bool)
    total, factor, count = returns.n_step_return(
        column(reward), *flags, tf.constant(discount), tf.constant(horizon * 1.0)
    )
    assert count[0] == taken
    assert total.numpy()[0] == pytest.approx(sum(discount**time * r for time, r in enumerate(reward[:taken])), abs=1e-4)
    assert factor.numpy()[0] == pytest.approx(0 if any(terminated[:taken]) else discount**taken, abs=1e-6)


@given(
    arrays("float32", 7, elements=NUMBERS),
    arrays("float32", 7, elements=st.floats(0.125, 1, width=32)),
    st.integers(2, 20),
)
def test_a_projection_keeps_the_probability_and_the_mean_within_the_support(values, weights, atoms):
    support, chances = np.linspace(-4, 6, atoms, dtype=np.float32), weights / weights.sum()
    projected = returns.project_distribution(tf.constant(values), tf.constant(chances), support).numpy()
    assert projected.min() >= 0 and projected.sum() == pytest.approx(1, abs=1e-5)
    assert projected @ support == pytest.approx(chances @ values.clip(-4, 6), abs=1e-4)

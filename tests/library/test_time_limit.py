"""Which terminations are taken for a hidden time limit."""

import numpy as np
import pytest

from rlcore.memory.batch import Batch
from rlcore.policy import Spec
from rlcore.training.time_limit import TimeLimitDetector, hidden_limit

pytestmark = pytest.mark.quick


def found(lengths, clock, terminates=True):
    """After episodes of these lengths, in rollouts of 16 steps. The observation is noise, a constant and `clock`."""
    age = np.concatenate([np.arange(length) for length in lengths])
    ends = np.append(age[1:] == 0, True) & terminates
    states = np.float32([[noise, 1, *clock(t)] for t, noise in zip(age, np.random.random(len(age)), strict=True)])
    detector = TimeLimitDetector({"state": Spec("float", states.shape[1:])})
    state = detector.initial_state()
    for start in range(0, len(age), 16):
        x, terminated, t = (each[start : start + 16, None] for each in (states, ends, age))
        rollout = Batch({"state": x}, {}, {}, {}, None, terminated, None, {}, {}, t, np.ones(t.shape, np.float32), {})
        state = detector.update(state, rollout)
    return float(hidden_limit(state))


@pytest.mark.parametrize(
    ("lengths", "clock", "limit"),
    [
        ([30] * 6, lambda t: [], 30),
        ([30, 7, 30, 22, 30, 30, 3], lambda t: [], 30),
        ([48] * 6, lambda t: [t % 24], 48),
        ([48] * 6, lambda t: [t % 24, t // 24], 0),
        ([30] * 6, lambda t: [t / 30], 0),
        ([30] * 6, lambda t: np.eye(30)[t], 0),
        ([30] * 3, lambda t: [], 0),
        ([30] * 6 + [31], lambda t: [], 0),
        ([3] * 30, lambda t: [], 0),
    ],
)
def test_only_a_fixed_end_that_the_observation_cannot_foresee_counts(lengths, clock, limit):
    assert found(lengths, clock) == limit


def test_truncations_are_no_terminations():
    assert found([30] * 6, lambda t: [], terminates=False) == 0

import numpy as np
import pytest
from pydantic import TypeAdapter, ValidationError

from rlcore.config.schedules import Rate

pytestmark = pytest.mark.quick

schedule = TypeAdapter(Rate).validate_python


@pytest.mark.parametrize(
    ("settings", "counts", "values"),
    [
        ({"type": "constant", "value": 3}, [0, 500], [3, 3]),
        ({"type": "linear", "initial": 8}, [0, 25, 100, 200], [8, 6, 0, 0]),
        ({"type": "linear", "initial": 1, "final": 3, "duration": 10}, [0, 5, 10, 50], [1, 2, 3, 3]),
        ({"type": "linear", "initial": 4, "fraction": 0.2}, [10, 20, 90], [2, 0, 0]),
        ({"type": "polynomial", "initial": 9, "final": 1, "power": 3}, [0, 50, 100, 150], [9, 2, 1, 1]),
        ({"type": "cosine", "initial": 5, "final": 1, "duration": 6}, [0, 2, 3, 4, 6, 9], [5, 4, 3, 2, 1, 1]),
        ({"type": "exponential", "initial": 17, "final": 1, "rate": 0.25}, [0, 50, 100, 200], [17, 9, 5, 2]),
        ({"type": "exponential", "initial": 8, "rate": 0.5, "staircase": True}, [99, 100, 250], [8, 4, 2]),
        ({"type": "piecewise", "boundaries": [2, 5], "values": [7, 8, 9]}, [0, 2, 3, 5, 6], [7, 7, 8, 8, 9]),
    ],
)
def test_values_match_worked_numbers(settings, counts, values):
    np.testing.assert_allclose(schedule(settings).at(counts, budget=100), values, atol=1e-12)


def test_a_larger_budget_stretches_a_fraction_but_not_a_duration():
    assert schedule({"type": "linear", "initial": 4}).at(50, budget=200) == 3
    assert schedule({"type": "linear", "initial": 4, "duration": 100}).at(50, budget=200) == 2


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"type": "linear", "initial": 1, "unit": "episodes"}, "needs a duration"),
        ({"type": "linear", "initial": 1, "duration": 5, "fraction": 0.5}, "either duration or fraction"),
        ({"type": "linear", "initial": 1, "final": -1}, "at least 0, not -1"),
        ({"type": "piecewise", "boundaries": [1], "values": [1]}, "one entry more"),
        ({"type": "piecewise", "boundaries": [2, 2], "values": [1, 2, 3]}, "must increase"),
    ],
)
def test_a_schedule_that_cannot_work_is_refused(settings, message):
    with pytest.raises(ValidationError, match=message):
        schedule(settings)

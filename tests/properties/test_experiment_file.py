"""Whatever a file holds, it is an experiment that can be written again, or it is refused as bad input."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from flows.experiment import Experiment, dump_experiment, load_experiment, nested
from rlcore import InputError
from rlcore.config import AGENTS, merge
from rlcore.config.fields import keys

pytestmark = [pytest.mark.quick, pytest.mark.filterwarnings("ignore::rlcore.RlcoreWarning")]

WORDS = st.sampled_from(["linear", "lstm", "dense", "relu", "100k", "3e-4", "cpu", "", "a.py:B", "é", "no", "~"])
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(-2, 300) | st.floats(allow_nan=False, allow_infinity=False) | WORDS,
    lambda part: (
        st.lists(part, max_size=3)
        | st.dictionaries(st.sampled_from(["type", "initial", "size", "id", "low", "high"]), part, max_size=3)
    ),
    max_leaves=4,
)
CLEAN = dump_experiment(load_experiment("CartPole-v1")).encode()


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    return tmp_path_factory.mktemp("properties") / "experiment.yaml"


def assert_loads_or_is_refused(file, content):
    file.write_bytes(content)
    try:
        experiment = load_experiment(str(file))
    except InputError as error:
        assert file.name in str(error)
    else:
        file.write_text(dump_experiment(experiment), encoding="utf-8")
        assert load_experiment(str(file)) == experiment


@settings(max_examples=600)
@given(agent=st.sampled_from(list(AGENTS)), data=st.data())
def test_any_value_under_any_key(file, agent, data):
    sections = {"environment": {"id": "CartPole-v1"}, "agent": {"type": agent}}
    names = st.sampled_from(list(keys(Experiment, AGENTS[agent])))
    for key, value in data.draw(st.lists(st.tuples(names, VALUES), min_size=1, max_size=2)):
        sections = merge(sections, nested(key, value))
    assert_loads_or_is_refused(file, json.dumps(sections).encode())


@settings(max_examples=300)
@given(
    start=st.integers(0, len(CLEAN)),
    length=st.integers(0, 20),
    slip=st.binary(max_size=3) | st.text(":-[]{}&*!|>'\"#\n\t 0e.").map(str.encode),
)
def test_any_slip_of_the_hand(file, start, length, slip):
    assert_loads_or_is_refused(file, CLEAN[:start] + slip + CLEAN[start + length :])

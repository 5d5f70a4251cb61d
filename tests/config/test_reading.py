import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from flows.experiment.reading import read_file, read_text, write_text
from rlcore import InputError, RlcoreWarning

pytestmark = pytest.mark.quick


@pytest.mark.parametrize(
    ("word", "value"),
    [
        ("3e-4", 0.0003),
        ("1E5", 100000.0),
        ("-.5", -0.5),
        ("100_000", 100000),
        ("010", 10),
        ("0x10", 16),
        ("!!float 1e6", 1e6),
        ("!!float 3", 3.0),
        ("!!str 3", "3"),
        ("'3e-4'", "3e-4"),
        ("1:30", "1:30"),
        ("2024-01-31", "2024-01-31"),
        ("4x4", "4x4"),
        ("2024_", "2024_"),
        ("0b1", "0b1"),
        (".5e3", 500.0),
        ("!!str no", "no"),
        ("\t1\t# a comment", 1),
        ("'a\tb'", "a\tb"),
        ("a\tb", "a\tb"),
        ("a\t\n  \t\n\t# a comment\n\t", "a"),
        ("False", False),
        ("no", False),
        ("None", None),
        ("none", "none"),
        ("[64,64]", [64, 64]),
    ],
)
def test_values_mean_what_people_mean(word, value):
    read = read_text(f"key: {word}")["key"]
    assert read == value and type(read) is type(value)


def test_keys_that_look_like_booleans_are_text():
    assert read_text("on: 1\nno: 2") == {"on": 1, "no": 2}


def test_anchors_and_merges_work_and_own_keys_win():
    assert read_text("a: &a {x: 1, y: 2}\nb: {y: 3, <<: *a}")["b"] == {"x": 1, "y": 3}


def test_json_may_have_tabs_and_escapes():
    data = {"name": "é 🚀", "numbers": [1e-05, 2], "none": None}
    assert read_text(json.dumps(data, indent="\t")) == data


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a:\n  b: 1\n  b: 2", "line 3: a.b: duplicate key, first given on line 2"),
        ("a:\n  b: 0,99", "line 2: a.b: 0,99 is ambiguous; write 0.99"),
        ("a: {b: 0,99}", "line 1: a.b: 0,99 is ambiguous; write 0.99"),
        ("a: {b: 100,000, c: 1}", "a.b: 100,000 is ambiguous; write 100_000"),
        ("a: 100.000", "write 100_000 or 100.0"),
        ("a: 1.000.000", "write 1_000_000"),
        ("a: 64,64", "the list [64, 64]"),
        ("a:\n\tb: 1", "line 2 (b: 1): a tab is used for indentation"),
        ("a: 1\n---\na: 2", "a second document"),
        ("a: [1\nb: 2", "from line 1"),
        ("a: !!python/object/apply:builtins.int [1]", "is not supported"),
        ("a: &a [*a]", "limit of 32 levels"),
        pytest.param("[" * 5000, "limit of 32 levels", id="deep"),
        ("a: \x01", "control characters"),
        ('a: "\\ud800"', "not valid YAML"),
        ("%YAML 1.3\n---\na: 1", "not valid YAML"),
    ],
)
def test_unreadable_text_is_refused_with_the_place_and_the_fix(text, message):
    with pytest.raises(InputError) as caught:
        read_text(text)
    assert message in str(caught.value)


@pytest.mark.parametrize("leaf", ["[]", "x" * 100_000], ids=["many", "long"])
def test_aliases_that_blow_up_are_refused_with_the_limit(leaf):
    lines = [f"a0: &a0 {leaf}"] + [f"a{i + 1}: &a{i + 1} [{', '.join([f'*a{i}'] * 9)}]" for i in range(20)]
    with pytest.raises(InputError, match="limit of 256 KiB"):
        read_text("\n".join(lines))


def test_a_huge_file_is_refused_with_the_limit(tmp_path):
    with (tmp_path / "big.yaml").open("wb") as file:
        file.truncate(100_000_000)
    with pytest.raises(InputError, match=r"big\.yaml: .*limit of 256 KiB"):
        read_file(tmp_path / "big.yaml")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16-le", "utf-16-be", "utf-32-le"])
def test_unicode_encodings_read_alike(tmp_path, encoding):
    mark = "" if encoding.startswith("utf-8") else "\ufeff"
    (tmp_path / "a.yaml").write_bytes(f"{mark}---\r\nname: café\r\nsteps: 1\r\n".encode(encoding))
    assert read_file(tmp_path / "a.yaml") == {"name": "café", "steps": 1}


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
def test_utf_16_without_a_byte_order_mark_is_refused_with_the_fix(tmp_path, encoding):
    (tmp_path / "a.yaml").write_bytes("name: café\n".encode(encoding))
    with pytest.raises(InputError, match=r"a\.yaml: .*save it as UTF-8"):
        read_file(tmp_path / "a.yaml")


@pytest.mark.parametrize("name", ["café", "été à Noël", "Größe", "año", "très", "5€"])
def test_a_windows_code_page_is_read_with_a_warning_that_shows_the_reading(tmp_path, name):
    (tmp_path / "a.yaml").write_bytes(f"name: {name}\nenvironment: CartPole-v1\n".encode("cp1252"))
    with pytest.warns(RlcoreWarning, match=f"windows-1252.*{name.split()[0]}"):
        assert read_file(tmp_path / "a.yaml")["name"] == name


def test_no_break_spaces_from_a_web_page_are_spaces(tmp_path):
    (tmp_path / "a.yaml").write_text("a:\n  b: my run".replace(" ", "\xa0"), encoding="utf-8")
    assert read_file(tmp_path / "a.yaml") == {"a": {"b": "my run"}}


TRICKY = st.sampled_from(["no", "3e-4", "010", "1:30", "0,99", "None", "", "<<", "1_000", "100.000", "a\x85", "?a"])
TEXT = TRICKY | st.text()
VALUES = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | TEXT
DATA = st.recursive(VALUES, lambda inner: st.lists(inner) | st.dictionaries(TEXT, inner), max_leaves=10)


@given(DATA, st.booleans())
def test_written_data_reads_back_the_same(data, flow):
    assert read_text(write_text({"key": data}, flow)) == {"key": data}

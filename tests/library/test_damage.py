"""A saved folder in which one bit has flipped is refused by name, or loads as what was saved."""

import json
import shutil
from pathlib import Path

import environments
import numpy as np
import pytest
from library.kit import policy_for

from rlcore import CheckpointError, Policy
from rlcore.policy import storage
from rlcore.training.checkpoint import load_checkpoint

pytestmark = pytest.mark.quick
RELEASED = Path(__file__).parents[1] / "formats/v1"


def flips(file, places):
    sound = file.read_bytes()
    for place in places:
        damaged = bytearray(sound)
        damaged[place // 8] ^= 1 << place % 8
        file.write_bytes(damaged)
        yield
    file.write_bytes(sound)


def content(folder, kind):
    data, arrays = storage.load(folder, kind, 1)
    return [data[key] for key in ("interface", "actor")], {
        n: (x.dtype, x.shape, x.tobytes()) for n, x in arrays.items()
    }


def count_refusals(folder, file, places):
    saved, refusals = content(folder, "policy"), 0
    for _ in flips(file, places):
        try:
            assert content(folder, "policy") == saved
        except CheckpointError as error:
            assert str(folder) in str(error)
            refusals += 1
    return refusals


@pytest.mark.parametrize("pattern", ["*.json", "*.npz"])
def test_no_flipped_bit_changes_a_new_policy(pattern, tmp_path):
    policy_for(environments.Probe).save(tmp_path)
    (file,) = tmp_path.glob(pattern)
    assert count_refusals(tmp_path, file, np.random.default_rng(0).integers(8 * file.stat().st_size, size=500)) > 450


def test_no_flipped_bit_in_an_arrays_header_changes_a_released_policy(tmp_path):
    (file,) = shutil.copytree(RELEASED / "policy", tmp_path / "policy").glob("*.npz")
    lengths = [place + 8 for place in range(file.stat().st_size) if file.read_bytes().startswith(b"\x93NUMPY", place)]
    places = [8 * place + bit for place in lengths for bit in range(8)]
    assert count_refusals(file.parent, file, places) == len(places) > 40


def test_a_header_that_is_too_short_is_found_in_a_released_array_that_is_larger_than_a_buffer(tmp_path):
    storage.save(tmp_path, "policy", 1, {}, {"weights": np.arange(2**14, dtype=np.float32)})
    data = json.loads((tmp_path / "policy.json").read_text())
    (tmp_path / "policy.json").write_text(json.dumps({key: value for key, value in data.items() if key != "sha256"}))
    file = tmp_path / data["arrays"]
    for _ in flips(file, [8 * (file.read_bytes().index(b"\x93NUMPY") + 8) + bit for bit in range(8)]):
        with pytest.raises(CheckpointError, match=file.name):
            storage.load(tmp_path, "policy", 1)


@pytest.mark.parametrize(
    ("sound", "damaged"),
    [('"float"', '"gloat"'), ('"int64"', '"int44"'), ('"observation"', '"observatioo"'), ('"tanh"', '"tanj"')],
)
def test_a_value_that_cannot_be_is_found_in_a_released_policy(sound, damaged, tmp_path):
    file = shutil.copytree(RELEASED / "policy", tmp_path / "policy") / "policy.json"
    file.write_text(file.read_text().replace(sound, damaged, 1))
    with pytest.raises(CheckpointError, match=str(file.parent)):
        Policy.load(file.parent)


def test_a_changed_discount_is_refused_unless_the_digest_is_deleted_and_line_ends_do_not_count(tmp_path):
    data, arrays = storage.load(RELEASED / "checkpoint-ppo", "checkpoint", 1)
    storage.save(tmp_path, "checkpoint", 1, {key: data[key] for key in ("settings", "interface", "counters")}, arrays)
    file = tmp_path / "checkpoint.json"
    file.write_bytes(file.read_bytes().replace(b"\n", b"\r\n"))
    assert load_checkpoint(tmp_path).settings["agent"]["discount"] == 0.98
    file.write_text(file.read_text().replace('"discount": 0.98', '"discount": 0.18'))
    with pytest.raises(CheckpointError, match=r"checkpoint\.json is damaged"):
        load_checkpoint(tmp_path)
    file.write_text(json.dumps({key: value for key, value in json.loads(file.read_text()).items() if key != "sha256"}))
    assert load_checkpoint(tmp_path).settings["agent"]["discount"] == 0.18

"""Acting, predicting, saving and loading."""

import json

import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary
from library.kit import Spaces, policy_for

from rlcore import CheckpointError, InputError, Policy, RlcoreWarning

pytestmark = pytest.mark.quick


def robot():
    states = Dict(arm=Dict(angle=Box(-1, 1, (2,))), gear=Discrete(3, start=1), move_mask=MultiBinary(3))
    return Spaces(states, Dict(move=Discrete(3, start=-1), force=Box(-9, 9, (2,), np.float64)))


def seen(angle=(0.5, -0.5), gear=2, mask=(1, 1, 1)):
    return {"arm": {"angle": angle}, "gear": gear, "move_mask": mask}


def test_action_is_the_worked_forward_pass():
    policy = policy_for(Spaces(Box(-9, 9, (3,)), Box(0, 200, (2,))))
    w, x = policy.params, np.float32([1, 2, 3])
    w["actor/head/action/kernel"] *= 0.1
    w["actor/head/action/bias"] *= 0.1
    scaled = (x - w["normalizer/states/state/0/mean"]) / np.sqrt(w["normalizer/states/state/0/variance"])
    hidden = np.tanh(scaled @ w["actor/0/kernel"] + w["actor/0/bias"])
    unit = hidden @ w["actor/head/action/kernel"] + w["actor/head/action/bias"]
    np.testing.assert_allclose(policy.act(x), 100 + 100 * unit, 1e-5)


def test_acting_repeats_unless_a_generator_is_given():
    policy = policy_for(robot())
    np.testing.assert_equal(policy.act(seen()), policy.act(dict(reversed(seen().items()))))
    policy = policy_for(Spaces(action_space=Box(-np.inf, np.inf)))
    first, again, other = (policy.act([0, 0, 0], rng=np.random.default_rng(seed)) for seed in (0, 0, 1))
    assert first == again != other


def test_recurrent_policy_remembers_through_its_internals_only():
    policy = policy_for(Spaces(action_space=Box(-np.inf, np.inf)), "lstm")
    first, internals = policy.act([1, 0, 0], internals=policy.initial_internals())
    assert policy.act([1, 0, 0], internals=internals)[0] != first
    with pytest.warns(RlcoreWarning, match="has a memory"):
        assert policy.act([1, 0, 0]) == first
    with pytest.raises(InputError, match="internals have the shapes"):
        policy.act([1, 0, 0], internals={name: value[:2] for name, value in internals.items()})


def test_predict_gives_each_row_exactly_what_act_gives():
    policy, rng = policy_for(robot(), "gru"), np.random.default_rng(0)
    angles, gears, masks = rng.uniform(-1, 1, (9, 2)), rng.integers(1, 4, 9), np.eye(3)[rng.integers(3, size=9)]
    memory = rng.standard_normal((9, 5))
    result = policy.predict({"arm/angle": angles, "gear": gears, "move_mask": masks, "internals/actor/0/h": memory})
    np.testing.assert_array_equal(result["move"], masks.argmax(1) - 1)
    for row in range(9):
        action, after = policy.act(seen(angles[row], gears[row], masks[row]), internals={"actor/0/h": memory[row]})
        expected = {**action, "internals/actor/0/h": after["actor/0/h"]}
        np.testing.assert_equal({name: column[row] for name, column in result.items()}, expected)


def test_example_has_every_column_and_the_optional_ones_at_their_defaults():
    policy = policy_for(robot(), "gru")
    example = policy.example()
    assert list(example) == ["arm/angle", "gear", "move_mask", "internals/actor/0/h"]
    assert example["gear"].tolist() == [1]
    least = {name: example[name].tolist() for name in policy.required_columns}
    np.testing.assert_equal(policy.predict(least), policy.predict(example))


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"gear": None}, "has no 'gear'"),
        ({"gear": [1, 2]}, "different numbers of rows"),
        ({"arm/angle": [0, 0]}, "first axis counts the rows"),
        ({"arm/angle": [[0, np.nan]]}, "'arm/angle' is not finite, in row 0"),
        ({"arm/angle": np.zeros((0, 2)), "gear": [], "move_mask": []}, "no rows"),
        ({"move_mask": [[0, 0, 0]]}, "'move' allows no value"),
        ({"mvoe_mask": [[1, 0, 0]]}, "'mvoe_mask' is no mask"),
    ],
)
def test_predict_explains_bad_columns(columns, message):
    policy = policy_for(robot())
    with pytest.raises(InputError, match=message):
        policy.predict(policy.example() | columns)


@pytest.fixture
def folder(tmp_path):
    policy_for(Spaces()).save(tmp_path)
    return tmp_path


def test_saving_replaces_the_earlier_policy_and_nothing_else(folder):
    (folder / "notes.txt").write_text("mine")
    policy = policy_for(robot(), "lstm")
    policy.save(folder)
    loaded = Policy.load(folder)
    assert sorted(path.suffix for path in folder.iterdir()) == [".json", ".npz", ".txt"]
    assert loaded.interface == policy.interface
    np.testing.assert_equal(loaded.params, policy.params)
    np.testing.assert_equal(loaded.act(seen(), internals={}), policy.act(seen(), internals={}))
    with pytest.raises(InputError, match="is a file"):
        policy.save(folder / "notes.txt")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda data: data.update(version=2), "format version 2, which is newer"),
        (lambda data: data.update(format="rlcore-checkpoint"), "does not describe a policy"),
        (lambda data: data.update(arrays="../policy-0.npz"), "does not describe a policy"),
        (lambda data: data.pop("interface"), "damaged"),
        (lambda data: data["actor"]["network"]["layers"][0].update(type="conv9"), "damaged"),
        (lambda data: data["actor"]["network"]["layers"][0].update(size=9), r"has shape \(3, 8\), not \(3, 9\)"),
    ],
)
def test_changed_description_is_refused(folder, change, message):
    data = json.loads((folder / "policy.json").read_text())
    del data["sha256"]
    change(data)
    (folder / "policy.json").write_text(json.dumps(data))
    with pytest.raises(CheckpointError, match=message):
        Policy.load(folder)


@pytest.mark.parametrize("pattern", ["*.json", "*.npz"])
def test_cut_off_or_missing_file_is_named(folder, pattern):
    (file,) = folder.glob(pattern)
    for size in (file.stat().st_size // 2, 0):
        file.write_bytes(file.read_bytes()[:size])
        with pytest.raises(CheckpointError, match=f"{file.name} is cut off or damaged"):
            Policy.load(folder)
    file.unlink()
    with pytest.raises(CheckpointError, match=f"{file.name} is missing"):
        Policy.load(folder)


def test_changed_byte_is_refused_or_changes_no_weight(folder):
    (file,) = folder.glob("*.npz")
    content, params, refused = file.read_bytes(), Policy.load(folder).params, 0
    for index in [*range(250), *range(len(content) - 110, len(content))]:
        file.write_bytes(content[:index] + bytes([content[index] ^ 0x41]) + content[index + 1 :])
        try:
            np.testing.assert_equal(Policy.load(folder).params, params)
        except CheckpointError:
            refused += 1
    assert refused > 100


def test_pickled_array_is_not_loaded(folder):
    (file,) = folder.glob("*.npz")
    np.savez(file, **Policy.load(folder).params, extra=np.array([{}], object))
    (folder / "policy.json").write_text((folder / "policy.json").read_text().replace('"sha256"', '"unused"'))
    with pytest.raises(CheckpointError, match="allow_pickle"):
        Policy.load(folder)

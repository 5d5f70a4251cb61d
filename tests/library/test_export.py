"""Exported files, loaded as a user would, against policies with random weights."""

import errno
import json
import subprocess
import sys

import keras
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple
from library import keras_kit
from library.kit import Spaces, policy_for, random_params

import rlcore
from rlcore import InputError, Policy, RlcoreError
from rlcore.envs import inspect_environment
from rlcore.exporting import onnx_format, saved_model_format
from rlcore.exporting.comparison import difference_in_draws, first_difference, sample_masks, sample_states
from rlcore.ops import tf
from rlcore.policy.actor import Actor
from rlcore.policy.heads import HEADS
from rlcore.policy.interface import MaskSource
from rlcore.policy.keras_torso import model_json
from rlcore.policy.layers import ACTIVATIONS
from rlcore.policy.networks import LAYERS
from rlcore.policy.steps import STEPS

MODULES = {"onnx": onnx_format, "saved-model": saved_model_format}
both_formats = pytest.mark.parametrize("format", MODULES)


def of(type, **options):
    return {"type": type, **options}


def build(states, actions, heads, preprocessing=None, masked=True, **network):
    interface = inspect_environment(Spaces(states, actions))
    if masked:
        interface.masks.update({n: MaskSource("info", (n,)) for n, spec in interface.actions.items() if spec.choices})
    network = {"branches": {}, "layers": []} | network
    definition = {"preprocessing": preprocessing or {}, "network": network, "heads": heads}
    actor = Actor(interface.states, interface.actions, definition | {"samples": of("uniform") in heads.values()})
    params = random_params(actor.shapes)
    for name, weight in actor.weights.items():  # so that no activation saturates and hides what comes before it
        params[name] /= np.float32(np.sqrt(np.prod(weight.shape[:-1])))
        params[name] = params[name] if weight.trainable or isinstance(weight.initializer, str) else weight.initializer
    return Policy(interface, actor, params)


Q = {"dueling": False, "noisy": False}
ACTIONS = {
    "bernoulli": (MultiBinary(3), of("bernoulli")),
    "categorical": (Discrete(4, start=-1), of("categorical")),
    "ragged": (MultiDiscrete([2, 4], np.int16, start=[1, 5]), of("categorical")),
    "gaussian": (Box(-np.inf, np.inf, (2,)), of("gaussian")),
    "double": (Box(0.1, 0.7, (2,), np.float64), of("gaussian")),
    "whole": (Box(-5000, 5000, (2,), np.int32), of("deterministic")),
    "squashed": (Box(-2, 5, (2, 2)), of("squashed_gaussian")),
    "beta": (Box(0, 3, ()), of("beta")),
    "q": (Discrete(3), of("action_values", **Q)),
    "q_bool": (MultiBinary(2), of("action_values", dueling=True, noisy=True)),
    "c51": (MultiDiscrete([3, 2]), of("action_values", dueling=True, noisy=False, support=[-5, 5, 7])),
    "fixed": (Discrete(4), of("constant", value=2)),
    "fixed_bool": (MultiBinary(2), of("constant", value=[1, 0])),
    "fixed_float": (Box(0, 4, (2,)), of("constant", value=[0.5, -1])),
}
STATES = {
    "camera": (
        Box(0, 255, (18, 21, 3), np.uint8),
        [of("grayscale"), of("resize", height=9, width=7), of("sequence", length=3, concatenate=True)],
        [of("conv2d", size=3, stride=2, padding="same"), of("pooling", window=2), of("layer_norm")],
    ),
    "depth": (
        Box(0, 9, (2, 4, 4), np.float64),
        [of("exponential_normalization", decay=0.9)],
        [of("channels_last"), of("conv2d", size=2, window=2), of("batch_norm"), of("pooling", reduction="mean")],
    ),
    "sound": (
        Box(-3, 3, (8, 2)),
        [of("clip", low=-2), of("linear_normalization"), of("delta", concatenate=True)],
        [of("conv1d", size=3), of("pooling", reduction="mean", window=2), of("pooling"), of("flatten")],
    ),
    "speed": (Box(-np.inf, np.inf, ()), [of("running_normalization")], [of("gru", size=3)]),
    "word": (MultiDiscrete([4, 6], start=[1, -2]), [of("sequence", length=2)], [of("embedding", size=3)]),
    "gear": (Discrete(3, start=5), [], []),
    "lamps": (MultiBinary(2), [of("sequence", length=2)], []),
    "count": (Box(0, 10_000, (2,), np.int32), [of("linear_normalization")], []),
}
TOP = [*(of("dense", size=12, activation=name) for name in ACTIVATIONS), of("dropout", rate=0.5), of("lstm", size=4)]


def every_head(masked=True):
    spaces, heads = ({name: entry[part] for name, entry in ACTIONS.items()} for part in range(2))
    return build(None, Dict(spaces), heads, masked=masked)


def every_layer():
    spaces, steps, branches = ({name: entry[part] for name, entry in STATES.items()} for part in range(3))
    return build(Dict(spaces), Box(-9, 9, (3,)), {"action": of("gaussian")}, steps, branches=branches, layers=TOP)


def keras_torso():
    environment = keras_kit.Robot()
    model = keras_kit.by_name(inspect_environment(environment).states)
    return build(environment.observation_space, Box(-9, 9, (2,)), {"action": of("gaussian")}, keras=model_json(model))


def keras_loop():
    model = keras.Sequential([keras.layers.GRU(3), keras.layers.LayerNormalization()])
    return build(Box(-1, 1, (4, 2)), Box(-9, 9, (2,)), {"action": of("gaussian")}, keras=model_json(model))


def awkward_names():
    names = ("a b", "a_b", "A_B", "class", "self", "é", "0")
    states = Dict({name: Box(-1, 1, (1,)) for name in names} | {"pair": Tuple([Discrete(2), Box(0, 1, ())])})
    return policy_for(Spaces(states, Dict({"a b": Box(-99, 99, (2,)), "Go!": Discrete(3)})))


POLICIES = {
    "heads": every_head,
    "unmasked heads": lambda: every_head(masked=False),
    "layers": every_layer,
    "keras": keras_torso,
    "keras loop": keras_loop,
    "names": awkward_names,
    "constant": lambda: build(None, Discrete(3), {"action": of("constant", value=1)}, masked=False),
}


def shop():
    states = Dict(stock=Dict(level=Box(0, 1, (2,))), action_mask=MultiBinary(5))
    return policy_for(Spaces(states, Discrete(5)), "lstm")


def changed(policy, name, change):
    return Policy(policy.interface, policy.actor, policy.params | {name: change(policy.params[name])})


def test_the_cases_cover_every_head_step_and_layer():
    assert {head["type"] for _, head in ACTIONS.values()} == set(HEADS) - {"uniform"}
    assert {step["type"] for _, steps, _ in STATES.values() for step in steps} == set(STEPS)
    assert {layer["type"] for *_, layers in [*STATES.values(), [TOP]] for layer in layers} == set(LAYERS)


@both_formats
@pytest.mark.parametrize("case", POLICIES)
def test_the_file_acts_as_the_policy_does(case, format, tmp_path):
    policy, rng = POLICIES[case](), np.random.default_rng(1)
    rlcore.export(policy, tmp_path, format)
    predict, ours, theirs = MODULES[format].load(tmp_path), {}, {}
    for _ in range(4):
        columns = sample_states(policy, 7, rng) | sample_masks(policy, 7, rng)
        expected, answer = policy.predict(columns | ours), predict(columns | theirs)
        assert answer.keys() == expected.keys()
        for name, value in expected.items():
            np.testing.assert_allclose(answer[name], value, 1e-4, 1e-4, err_msg=name, strict=True)
        ours, theirs = ({n: x for n, x in part.items() if n.startswith("internals/")} for part in (expected, answer))


@both_formats
def test_the_files_names_are_the_documented_ones(format, tmp_path):
    policy, folder = shop(), tmp_path / "new" / "dossier é"
    rlcore.export(policy, folder, format)
    level, mask, zeros = np.full((5, 2), 0.5, np.float32), np.eye(5, dtype=bool), np.zeros((5, 5), np.float32)
    if format == "onnx":
        session = onnx_format.onnxruntime.InferenceSession(folder / "policy.onnx")
        assert {value.shape[0] for value in session.get_inputs() + session.get_outputs()} == {"batch"}
        feed = {"stock/level": level, "action_mask": mask, "internals/actor/0/h": zeros, "internals/actor/0/c": zeros}
        action, c = session.run(["action", "next/internals/actor/0/c"], feed)
    else:
        feed = {"stock_level": level, "action_mask": mask, "internals_actor_0_h": zeros, "internals_actor_0_c": zeros}
        answer = tf.saved_model.load(str(folder)).signatures["serving_default"](**feed)
        action, c = answer["action"], answer["internals/actor/0/c"]
    assert list(action) == [0, 1, 2, 3, 4]
    np.testing.assert_allclose(
        c, policy.predict({"stock/level": level, "action_mask": mask})["internals/actor/0/c"], atol=1e-5
    )
    inputs = json.loads((folder / "columns.json").read_text())["inputs"]
    assert [entry["name"] for entry in inputs.values()] == list(feed)
    assert [entry.get("default") for entry in inputs.values()] == [None, None, 0, 0]
    assert not list(folder.glob(".*"))


@both_formats
def test_a_file_with_a_wrong_weight_is_caught_and_not_kept(format, tmp_path, monkeypatch):
    policy, write = shop(), MODULES[format].write
    wrong = changed(policy, "actor/0/recurrent", lambda w: w * 1.01)  # which shows only from the second step on
    monkeypatch.setattr(MODULES[format], "write", lambda _, folder: write(wrong, folder))
    with pytest.raises(RlcoreError, match=r"does not act as the policy does.*internals/actor/0.*step 2"):
        rlcore.export(policy, tmp_path / "new" / "folder", format)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(("format", "file"), [("onnx", "policy.onnx"), ("saved-model", "saved_model.pb")])
def test_a_file_that_does_not_load_is_caught_and_not_kept(format, file, tmp_path, monkeypatch):
    def write(policy, folder, write=MODULES[format].write):
        write(policy, folder)
        (folder / file).write_bytes((folder / file).read_bytes()[:200])

    monkeypatch.setattr(MODULES[format], "write", write)
    with pytest.raises(RlcoreError, match=f"Cannot export this policy as {format}"):
        rlcore.export(policy_for("CartPole-v1"), tmp_path, format)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", ACTIONS)
def test_the_comparison_sees_a_fault_in_any_action(name):
    policy = every_head()
    assert first_difference(policy, policy.predict) is None

    def faulty(columns):
        if f"{name}_mask" in policy.example():
            return policy.predict(columns | {f"{name}_mask": np.ones_like(columns[f"{name}_mask"])})
        answer = policy.predict(columns)
        return answer | {name: (answer[name] * 0.99).astype(answer[name].dtype)}

    assert f"its {name!r} is" in first_difference(policy, faulty)


def test_the_comparison_sees_a_wrong_dtype_and_a_fault_in_larger_batches():
    policy = policy_for("Pendulum-v1")
    assert "float64" in first_difference(policy, lambda c: {"action": np.float64(policy.predict(c)["action"])})
    assert "batch of 3" in first_difference(policy, lambda c: {"action": policy.predict(c)["action"][:1]})


@pytest.mark.parametrize("head", [of("categorical"), of("action_values", **Q)])
def test_either_side_of_a_near_tie_passes_and_a_worse_choice_does_not(head):
    flat = changed(build(None, Discrete(3), {"action": head}), "actor/head/action/kernel", np.zeros_like)
    policy, tied, worse = (
        changed(flat, "actor/head/action/bias", lambda _, bias=bias: np.float32(bias))
        for bias in ([1.000001, 1, 0.99], [1, 1.000001, 0.99], [1, 1, 1.01])
    )
    assert (policy.act([0, 0, 0], [1, 1, 1]), tied.act([0, 0, 0], [1, 1, 1])) == (0, 1)
    assert first_difference(policy, tied.predict) is None
    assert "its 'action' is 2" in first_difference(policy, worse.predict)


def test_an_atari_sized_image_passes_although_pixels_may_round_either_way(tmp_path):
    steps = {"state": [of("grayscale"), of("resize", height=84, width=84), of("sequence", length=2, concatenate=True)]}
    branches = {"state": [of("conv2d", size=4, window=8, stride=4)]}
    screen = Box(0, 255, (210, 160, 3), np.uint8)
    policy = build(screen, Discrete(4), {"action": of("categorical")}, steps, branches=branches)
    rlcore.export(policy, tmp_path, "onnx")
    columns = sample_states(policy, 4, np.random.default_rng(1)) | {"action_mask": np.ones((4, 4), bool)}
    assert columns["state"].std((1, 2, 3)).min() > 50
    np.testing.assert_equal(onnx_format.load(tmp_path)(columns), policy.predict(columns))


def test_the_random_agent_is_exported_as_numpy_only(tmp_path):
    policy = build(None, Discrete(3), {"action": of("uniform")})
    for format in MODULES:
        with pytest.raises(InputError, match="random agent has no deterministic policy"):
            rlcore.export(policy, tmp_path, format)
    rlcore.export(policy, tmp_path)
    assert set(
        Policy.load(tmp_path).predict({"state": np.zeros((50, 3)), "action_mask": np.ones((50, 3))})["action"]
    ) == {0, 1, 2}


def test_bad_arguments_and_a_full_disk_change_nothing(tmp_path, monkeypatch):
    policy, notes = shop(), tmp_path / "notes"
    notes.write_text("mine")

    def save(self, folder):
        (folder / "half").touch()
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(Policy, "save", save)
    for arguments, message in [
        ((policy, tmp_path), "not an empty folder"),
        ((policy, notes), "not an empty folder"),
        ((policy, notes / "below"), "Cannot write to"),
        ((policy, tmp_path / "new"), "No space left"),
        ((policy, tmp_path / "new", "pickle"), "numpy, onnx, saved-model"),
        (("policy", tmp_path / "new"), "not a str"),
    ]:
        with pytest.raises(InputError, match=message):
            rlcore.export(*arguments)
    assert (list(tmp_path.iterdir()), notes.read_text()) == ([notes], "mine")


def test_a_new_process_imports_only_what_the_format_needs_and_prints_nothing(tmp_path):
    shop().save(tmp_path / "saved")
    code = """
import sys, rlcore
policy = rlcore.Policy.load("saved")
rlcore.export(policy, "numpy")
assert not {"tensorflow", "onnxruntime"} & set(sys.modules)
sys.modules["tf2onnx"] = None
try:
    rlcore.export(policy, "missing", "onnx")
except rlcore.InputError as error:
    print(error)
rlcore.export(policy, "saved-model", "saved-model")
del sys.modules["tf2onnx"]
rlcore.export(policy, "onnx", "onnx")
"""
    done = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    (message,) = done.stdout.splitlines()
    assert "pip install 'rlcore[onnx]'" in message
    assert {path.name for path in tmp_path.iterdir()} == {"saved", "numpy", "saved-model", "onnx"}


@both_formats
def test_a_policy_that_samples_is_exported_as_one(format, tmp_path):
    kinds = {name: ACTIONS[name] for name in ("bernoulli", "ragged", "gaussian", "squashed", "beta")}
    actions, heads = ({name: pair[index] for name, pair in kinds.items()} for index in (0, 1))
    policy = build(Box(-1, 1, (3,)), Dict(actions), heads).sampling()
    rlcore.export(policy, tmp_path, format)
    drawn = MODULES[format].load(tmp_path)(
        {
            "state": np.zeros((200, 3)),
            "bernoulli_mask": np.ones((200, *policy.example()["bernoulli_mask"].shape[1:])),
            "ragged_mask": [[[1, 1, 0, 0], [1, 0, 0, 1]]] * 200,
        }
    )
    assert all(len(np.unique(values, axis=0)) > 1 for values in drawn.values())
    assert set(drawn["ragged"][:, 1]) == {5, 8}
    if format == "onnx":  # With a seed in the file, each process would draw the same actions.
        nodes = onnx_format.onnx.load(tmp_path / onnx_format.FILE).graph.node
        assert "seed" not in {attribute.name for node in nodes for attribute in node.attribute}
    assert "draws of its" in difference_in_draws(policy, policy.sampling(False).predict)

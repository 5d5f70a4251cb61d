"""What is too large is refused with its limit, before it has cost time or memory."""

import io
import json
import os
import zipfile
from functools import reduce

import numpy as np
import pytest
from gymnasium.spaces import Dict, Discrete, MultiDiscrete, Tuple
from library.kit import Spaces, policy_for

import rlcore
from rlcore import CheckpointError, InputError, Policy, traces
from rlcore.backend import ram
from rlcore.envs import inspect_environment
from rlcore.envs.spec_dicts import interface_of_specs

pytestmark = pytest.mark.quick


def nested(levels):
    return reduce(lambda space, _: Dict(a=space), range(levels), Discrete(2))


@pytest.mark.parametrize(
    ("fits", "beyond", "message"),
    [
        (Discrete(10**6), Discrete(10**6 + 1), "1,000,001 action values, and the limit is 1,000,000"),
        (MultiDiscrete([1000] * 1000), MultiDiscrete([10**15] * 1000), "action values"),
        (Tuple([Discrete(2)] * 1024), Tuple([Discrete(2)] * 1025), "1,025 named actions, and the limit is 1,024"),
        (nested(32), nested(33), "limit of 32 levels"),
    ],
    ids=["choices", "elements", "names", "levels"],
)
def test_an_action_space_may_reach_its_limit_and_no_further(fits, beyond, message):
    assert inspect_environment(Spaces(action_space=fits)).actions
    with pytest.raises(InputError, match=message):
        inspect_environment(Spaces(action_space=beyond, info={"action_mask": [1]}))


@pytest.mark.parametrize(
    ("states", "message"),
    [
        ({"shape": (10**6, 10**6)}, "more elements than the limit of 16,777,216"),
        ({name: {"type": "bool", "shape": 2**23} for name in "abc"}, "25,165,824 elements in the observation"),
        (reduce(lambda spec, _: {"a": spec}, range(2000), {"shape": 1}), "limit of 32 levels"),
    ],
    ids=["one", "all", "levels"],
)
def test_states_beyond_the_limit_are_refused(states, message):
    with pytest.raises(InputError, match=message):
        interface_of_specs(states, {"type": "bool"})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"network": {"hidden": [65_536] * 400}}, r"The network with its optimiser needs [\d,.]+ GB, but .* free"),
        ({"rollout_steps": 10**13}, "A rollout needs .*agent.rollout_steps"),
        ({"agent": "dqn", "batch_size": 10**13}, "A batch needs .*agent.batch_size"),
        ({"settings": {"evaluation": {"episodes": 10**12}}}, "evaluation.episodes: .*1,?000,?000|1e.06"),
    ],
)
def test_settings_that_no_machine_could_hold_are_refused(options, message):
    with pytest.raises(InputError, match=message):
        rlcore.Trainer("CartPole-v1", **options)


@pytest.fixture
def folder(tmp_path):
    policy_for("CartPole-v1").save(tmp_path)
    return tmp_path


def claim_a_petabyte(path):
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": "|u1", "fortran_order": False, "shape": (10**15,)})
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("reward.npy", header.getvalue())


def test_a_header_that_claims_more_than_its_file_holds_is_damage(folder):
    (file,) = folder.glob("*.npz")
    claim_a_petabyte(file)
    for load in (Policy.load, traces.describe):
        with pytest.raises(InputError, match=r"damaged.*too short for its shape"):
            load(folder)


def test_arrays_that_unpack_to_more_than_their_file_are_not_unpacked(folder):
    (file,) = folder.glob("*.npz")
    np.savez_compressed(file, zeros=np.zeros(10**6))
    with pytest.raises(CheckpointError, match="unpacks to 8,000,128 bytes"):
        Policy.load(folder)


def test_a_trace_that_unpacks_to_more_than_the_free_memory_is_refused(tmp_path, monkeypatch):
    np.savez_compressed(tmp_path / "trace", reward=np.zeros(10**6), terminal=np.ones(10**6, bool))
    assert traces.describe(tmp_path)[0].steps == 10**6
    monkeypatch.setattr("rlcore.backend.ram.room", lambda: ram.Room(10**7))
    with pytest.raises(InputError, match=r"trace\.npz needs .* GB are free"):
        traces.describe(tmp_path)


def test_a_pipe_among_traces_is_not_read(tmp_path):
    os.mkfifo(tmp_path / "pipe.npz")
    with pytest.raises(InputError, match="no traces"):
        traces.describe(tmp_path)


def test_a_description_beyond_its_limits_is_refused(folder):
    file = folder / "policy.json"
    data = json.loads(file.read_text())
    del data["sha256"]
    data["interface"]["actions"]["action"]["spec"]["num_values"] = 10**15
    file.write_text(json.dumps(data))
    with pytest.raises(InputError, match="action values"):
        Policy.load(folder)
    file.write_text("[" * 10**6)
    with pytest.raises(CheckpointError, match="damaged"):
        Policy.load(folder)
    os.truncate(file, 10**10)
    with pytest.raises(CheckpointError, match="limit of 64 MiB"):
        Policy.load(folder)


@pytest.mark.parametrize("name", ["../policy-0.npz", "/policy-0.npz", "policy-0/../../policy-0.npz"])
def test_a_description_names_no_file_outside_its_folder(folder, name):
    file = folder / "policy.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | {"arrays": name}))
    with pytest.raises(CheckpointError, match="does not describe a policy"):
        Policy.load(folder)

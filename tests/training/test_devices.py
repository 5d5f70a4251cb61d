"""Choosing a device, and keeping all state on it."""

import json
import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import environments
import pytest
from agents import AGENTS, DRIVERS, make_probe, make_rich, tensors
from forks import fork_variables
from tensorflow.python.framework import config

import rlcore
from rlcore.backend import devices
from rlcore.backend.devices import Device, pick
from rlcore.ops import tf

CPU, GPU_0, GPU_1 = "/device:CPU:0", "/device:GPU:0", "/device:GPU:1"


@pytest.mark.parametrize(
    ("requested", "available", "chosen"),
    [
        ("auto", [CPU], Device("cpu", CPU)),
        ("auto", [CPU, GPU_0, GPU_1], Device("gpu:0", GPU_0)),
        ("gpu", [CPU, GPU_0, GPU_1], Device("gpu:0", GPU_0)),
        ("gpu:1", [CPU, GPU_0, GPU_1], Device("gpu:1", GPU_1)),
        ("cpu", [CPU, GPU_0], Device("cpu", CPU)),
    ],
)
def test_the_device_is_picked_by_its_name(requested, available, chosen):
    assert pick(requested, available) == chosen


@pytest.fixture
def pretended_gpu(monkeypatch):
    """A GPU whose tensors lie on the CPU."""
    real = devices.pick
    monkeypatch.setattr(devices, "pick", lambda requested, _: replace(real(requested, [CPU, GPU_0]), path=CPU))
    yield
    config.disable_op_determinism()


@pytest.mark.parametrize(
    ("options", "chosen"),
    [
        ({}, "cpu"),
        ({"device": "gpu"}, "gpu:0"),
        ({"network": {"hidden": [256, 256]}}, "gpu:0"),
        ({"driver": "compiled", "section": {"count": 256}}, "gpu:0"),
        ({"driver": "compiled", "section": {"count": 256}, "device": "cpu"}, "cpu"),
    ],
)
def test_auto_keeps_a_small_job_on_the_cpu_and_a_gpu_is_made_deterministic(options, chosen, pretended_gpu):
    assert make_probe("Probe", steps=100_000, **options).device == chosen
    assert config.is_op_determinism_enabled() == (chosen != "cpu")


def test_a_gpu_s_memory_grows_on_demand_from_the_import_on():
    assert os.environ["TF_FORCE_GPU_ALLOW_GROWTH"] == "true"


def test_a_missing_gpu_is_an_error():
    with pytest.raises(rlcore.InputError, match=r"is gpu, but the devices here are cpu:0\. .*`gpu` extra"):
        pick("gpu", [CPU])
    with pytest.raises(rlcore.InputError, match=r"is gpu:1, but the devices here are cpu:0, gpu:0\.$"):
        pick("gpu:1", [CPU, GPU_0])
    with pytest.raises(rlcore.InputError, match="is gpu:99"):
        make_probe("Probe", device="gpu:99")


@pytest.mark.parametrize("agent", AGENTS)
@pytest.mark.parametrize("driver", DRIVERS)
def test_no_state_or_variable_is_int32(agent, driver):
    """TensorFlow keeps int32 off a GPU. The tensor environment has int32 state of its own."""
    made = []

    def note(create, **options):
        made.append(create(**options))
        return made[-1]

    with tf.variable_creator_scope(note):
        trainer = make_rich(agent, driver, recurrent="lstm")
    dtypes = {value.dtype for value in (*tensors(trainer), *made)}
    assert bool(made) == AGENTS[agent].replays
    assert tf.int32 not in dtypes
    assert driver == "host" or tf.int64 in dtypes


ON_SECOND_CPU = """
import json, sys
from rlcore.ops import tf

cpu = tf.config.list_physical_devices("CPU")[0]
tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
import rlcore
from agents import DRIVERS, ROLLOUT, make_probe, tensors

def places(trainer):
    return [trainer.device, *{value.device.partition("device:")[2] for value in tensors(trainer)}]

found = {}
for driver, module in DRIVERS.items():
    trainer = make_probe("Probe", "dqn", driver, device="cpu:1", memory={"prioritized": True})
    found[driver] = [places(trainer)]
    trainer.run(2 * ROLLOUT)
    trainer.save(sys.argv[1])
    loaded = [rlcore.Trainer.load(sys.argv[1], module.Probe, device=device) for device in (None, "cpu")]
    found[driver] += map(places, [trainer, *loaded])
print(json.dumps(found))
"""


def test_all_state_and_the_memory_lie_on_the_chosen_device_when_new_trained_and_loaded(tmp_path):
    command, folder = [sys.executable, "-c", ON_SECOND_CPU, tmp_path], Path(environments.__file__).parent
    found = json.loads(
        subprocess.run(
            command, cwd=folder, env=os.environ | fork_variables(), check=True, stdout=subprocess.PIPE
        ).stdout
    )
    assert found == {driver: [["cpu:1", "CPU:1"]] * 3 + [["cpu", "CPU:0"]] for driver in DRIVERS}

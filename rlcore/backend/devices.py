"""Chooses the device to train on."""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass

from rlcore.backend.tensorflow import tf
from rlcore.errors import InputError


@dataclass(frozen=True)
class Device:
    name: str
    """The name in rlcore's settings, such as `cpu` or `gpu:0`."""
    path: str
    """TensorFlow's name, such as `/device:GPU:0`."""

    @property
    def is_cpu(self) -> bool:
        return self.name.startswith("cpu")


def choose_device(requested: str) -> Device:
    """The device for `auto`, `cpu`, `gpu` or `gpu:N`. This also makes GPUs allocate memory on demand."""
    for gpu in tf.config.list_physical_devices("GPU"):
        with contextlib.suppress(RuntimeError, ValueError):  # The user's program has initialised the GPUs already.
            tf.config.experimental.set_memory_growth(gpu, True)
    return pick(requested, [device.name for device in tf.config.list_logical_devices()])


def pick(requested: str, available: Sequence[str]) -> Device:
    """Choose among the `available` logical devices, given by TensorFlow's names."""
    names = {":".join(path.lower().split(":")[-2:]): path for path in available}
    if requested == "auto":
        requested = "gpu" if "gpu:0" in names else "cpu"
    name = requested if ":" in requested else f"{requested}:0"
    if name not in names:
        hint = "" if "gpu:0" in names else " A GPU needs an NVIDIA driver and rlcore's `gpu` extra."
        raise InputError(f"training.device is {requested}, but the devices here are {', '.join(names)}.{hint}")
    return Device("cpu" if name == "cpu:0" else name, names[name])

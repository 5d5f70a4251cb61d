"""Chooses the device that trains."""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass

from rlcore.backend.tensorflow import tf
from rlcore.errors import InputError


@dataclass(frozen=True)
class Device:
    name: str
    """As the settings spell it, such as `cpu` or `gpu:0`."""
    path: str
    """As TensorFlow does."""

    @property
    def is_cpu(self) -> bool:
        return self.name.startswith("cpu")


def choose_device(requested: str) -> Device:
    """The device for `auto`, `cpu`, `gpu` or `gpu:N`. GPUs take memory as they need it, not all at once."""
    for gpu in tf.config.list_physical_devices("GPU"):
        with contextlib.suppress(RuntimeError, ValueError):  # the program has already set its GPUs up
            tf.config.experimental.set_memory_growth(gpu, True)
    return pick(requested, [device.name for device in tf.config.list_logical_devices()])


def pick(requested: str, available: Sequence[str]) -> Device:
    """The choice among TensorFlow's logical devices, which are named like `/device:GPU:0`."""
    names = {":".join(path.lower().split(":")[-2:]): path for path in available}
    if requested == "auto":
        requested = "gpu" if "gpu:0" in names else "cpu"
    name = requested if ":" in requested else f"{requested}:0"
    if name not in names:
        hint = "" if "gpu:0" in names else " A GPU needs an NVIDIA driver and rlcore's `gpu` extra."
        raise InputError(f"training.device is {requested}, but the devices here are {', '.join(names)}.{hint}")
    return Device("cpu" if name == "cpu:0" else name, names[name])

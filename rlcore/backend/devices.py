"""Chooses the device to train on."""

from collections.abc import Sequence
from dataclasses import dataclass

from rlcore.backend.tensorflow import tf
from rlcore.errors import InputError

_GPU_PRODUCTS, _GPU_COPIES = 4_000_000, 256
"""Below both, launching a GPU's kernels is expected to take longer than their work does on a CPU."""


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
    """The device for `auto`, `cpu`, `gpu` or `gpu:N`."""
    return pick(requested, [device.name for device in tf.config.list_logical_devices()])


def require_device(requested: str) -> None:
    """Raises InputError if it is missing. For `auto` and `cpu` TensorFlow is not started, which would size its pool."""
    if requested not in ("auto", "cpu"):
        choose_device(requested)


def fills_a_gpu(weights: int, batch_size: int, copies: int, convolves: bool) -> bool:
    """Whether `auto` should train networks with this many weights on a GPU."""
    return convolves or weights * batch_size >= _GPU_PRODUCTS or copies >= _GPU_COPIES


def make_deterministic(device: Device) -> None:
    """On a GPU, XLA would choose kernels by timing them and sum in any order. This affects the whole process."""
    if not device.is_cpu:
        tf.config.experimental.enable_op_determinism()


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

"""How many runs fit on this machine, and which GPU each gets."""

import math
import os
import subprocess
import sys
from dataclasses import dataclass
from typing import Self

from flows.experiment import Experiment
from rlcore.backend.processes import usable_cores
from rlcore.backend.ram import shared_room
from rlcore.errors import InputError

BYTES_PER_RUN = 1.5e9
_COUNT_GPUS = "from rlcore.ops import tf; print(len(tf.config.list_physical_devices('GPU')))"


@dataclass(frozen=True)
class Machine:
    cores: int
    gpus: tuple[str, ...]
    """As `CUDA_VISIBLE_DEVICES` names them."""
    free_bytes: float

    @classmethod
    def this(cls) -> Self:
        return cls(usable_cores(), _gpus(), shared_room().free)


def _gpus() -> tuple[str, ...]:
    """The GPUs that TensorFlow can use. Importing it is slow, so it is asked only if the driver finds any."""
    if not (cards := _nvidia_gpus()):
        return ()
    counted = subprocess.run([sys.executable, "-P", "-c", _COUNT_GPUS], capture_output=True, text=True)
    return cards if counted.returncode == 0 and counted.stdout.split()[-1] != "0" else ()


def _nvidia_gpus() -> tuple[str, ...]:
    try:
        command = ["nvidia-smi", "--query-gpu=uuid", "--format=csv,noheader"]
        found = subprocess.run(command, capture_output=True, text=True, check=True, timeout=30).stdout.split()
    except (OSError, subprocess.SubprocessError):
        return ()
    visible = os.environ.get("CUDA_VISIBLE_DEVICES", ",".join(found))
    return tuple(name for name in visible.replace(" ", "").split(",") if name and not name.startswith("-"))


def cpus_for(experiment: Experiment) -> float:
    resources = experiment.resources
    return resources.cpus or math.ceil((experiment.environment.workers or 1) / resources.nodes)


def gpus_for(experiment: Experiment, default: float) -> float:
    """The share of a GPU that a run needs. It is `default` if neither `resources.gpus` nor `training.device` says."""
    device, share = experiment.training.device, experiment.resources.gpus
    if (device.startswith("gpu") and share == 0) or (device.startswith("cpu") and share):
        raise InputError(f"training.device is {device}, which does not go with resources.gpus: {share:g}")
    return share if share is not None else default if device == "auto" else float(device.startswith("gpu"))


def fitting(have: float, need: float) -> float:
    """How many times `need` fits into `have`."""
    return math.floor(have / need + 1e-9) if need else math.inf


def worker_gpus(experiment: Experiment, machine: Machine) -> list[str | None]:
    """One entry for each run that fits at the same time: its `CUDA_VISIBLE_DEVICES`, or None to leave that as it is."""
    resources, share = experiment.resources, gpus_for(experiment, float(bool(machine.gpus)))
    if resources.cpus and resources.cpus > machine.cores:
        raise InputError(f"resources.cpus is {resources.cpus:g}, and this machine has {machine.cores} cores")
    if share and not machine.gpus:
        raise InputError(
            "the runs ask for a GPU, and TensorFlow finds none. That takes an NVIDIA driver and the `gpu` extra"
        )
    count = min(fitting(machine.cores, cpus_for(experiment)), fitting(machine.free_bytes, BYTES_PER_RUN))
    count = max(1, int(min(count, resources.parallel or math.inf)))
    if not share:
        return [""] * count
    gpus = (None,) if experiment.training.device.startswith("gpu:") else machine.gpus  # `gpu:N` chooses by itself.
    return [*gpus * int(fitting(1, share))][:count]

"""Builds the driver that steps a trainer's environments."""

from rlcore.collectors.base import Driver
from rlcore.collectors.compiled import CompiledDriver
from rlcore.collectors.host import HostDriver
from rlcore.collectors.recorder import TraceWriter
from rlcore.config import Settings
from rlcore.envs import EnvFactory
from rlcore.envs.matching import Compilable
from rlcore.errors import InputError
from rlcore.training.build import Learner


def build_driver(
    learner: Learner, settings: Settings, factory: EnvFactory, compilable: Compilable | None, writer: TraceWriter | None
) -> Driver:
    if compilable and writer and learner.preprocessing.shrinks:
        if settings.training.driver == "compiled":
            raise InputError("The compiled driver keeps only resized frames, so it cannot record. Use auto or host.")
        compilable = None
    if compilable:
        return CompiledDriver(learner, compilable, settings.rollout_steps, settings.training.seed, writer)
    return HostDriver(learner, factory, settings, writer)

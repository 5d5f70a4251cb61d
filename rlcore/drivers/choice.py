"""Builds the driver that steps a trainer's environments."""

from rlcore.config import Settings
from rlcore.drivers.base import Driver
from rlcore.drivers.compiled import CompiledDriver
from rlcore.drivers.host import HostDriver
from rlcore.envs import Recipe
from rlcore.envs.matching import Compilable
from rlcore.errors import InputError
from rlcore.learners import Learner
from rlcore.recorder import TraceWriter


def build_driver(
    learner: Learner, settings: Settings, recipe: Recipe, compilable: Compilable | None, writer: TraceWriter | None
) -> Driver:
    if compilable and writer and learner.preprocessing.shrinks:
        if settings.training.driver == "compiled":
            raise InputError("The compiled driver keeps only resized frames, so it cannot record. Use auto or host.")
        compilable = None
    if compilable:
        return CompiledDriver(learner, compilable, settings.rollout_steps, settings.training.seed, writer)
    return HostDriver(learner, recipe, settings, writer)

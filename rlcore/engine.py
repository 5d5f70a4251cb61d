"""A learner and its driver on a device, with all their state."""

import math
from collections.abc import Iterable, Mapping

import numpy as np

from rlcore.checkpoint import Named
from rlcore.config import Settings
from rlcore.devices import Device
from rlcore.drivers.base import Driver, Table
from rlcore.drivers.compiled import CompiledDriver
from rlcore.drivers.host import HostDriver
from rlcore.envs import Recipe
from rlcore.envs.matching import Compilable
from rlcore.errors import TrainingError
from rlcore.learners import build_learner
from rlcore.learners.off_policy import HEAD
from rlcore.memory import store
from rlcore.ops import tf
from rlcore.policy.arrays import Array, Arrays, Shape
from rlcore.policy.interface import Interface


class Engine:
    """`state` is replaced whole by each call that succeeds. `memory` is too large for that, and changes in place."""

    def __init__(
        self, settings: Settings, interface: Interface, recipe: Recipe, compilable: Compilable | None, device: Device
    ) -> None:
        self.device, self._rollout_size = device, settings.count * settings.rollout_steps
        self.learner = learner = build_learner(settings, interface)
        seed, steps = settings.training.seed, settings.rollout_steps
        initial = learner.initial_state(seed)
        with tf.device(device.path):
            self.memory = store.allocate(learner.replay.layout, device.is_cpu) if learner.replay else {}
            self.driver: Driver = (
                CompiledDriver(learner, interface, compilable, steps, seed)
                if compilable
                else HostDriver(learner, interface, recipe, steps, seed)
            )
        self.state: dict[str, Array] = {}
        self.assign(initial | self.driver.initial_state())
        self._spoiled = False

    @property
    def learned(self) -> dict[str, Shape]:
        """The part of the state that carries over to a warm start."""
        return {name: weight.shape for name, weight in self.learner.weights.items()}

    def assign(self, arrays: Arrays) -> None:
        with tf.device(self.device.path):
            self.state = self.state | {name: tf.identity(value) for name, value in arrays.items()}

    def arrays(self, names: Iterable[str]) -> Named:
        return {name: np.asarray(self.state[name].numpy()) for name in names}

    def weight_norm(self) -> float:
        networks = [name for name in self.learner.algorithm.weights if name.startswith(("actor/", "critic"))]
        return math.sqrt(sum(float(np.square(value).sum()) for value in self.arrays(networks).values()))

    def memory_content(self) -> Named:
        self._require_sound()
        replay = self.learner.replay
        return store.content(self.memory, replay.rows_in_use(self.state[HEAD].numpy())) if replay else {}

    def fill_memory(self, arrays: Mapping[str, np.ndarray]) -> None:
        with tf.device(self.device.path):
            store.fill(self.memory, arrays)

    def advance(self, hyper: Table, done: int) -> Table:
        """Collect and learn from a rollout for each row of `hyper`, after `done` earlier ones. Returns metrics."""
        self._require_sound()
        try:
            with tf.device(self.device.path):
                state, metrics = self.driver.advance(self.state, self.memory, hyper, done)
            self._require_finite(state, metrics, done, len(hyper["timesteps"]))
        except BaseException:
            self.driver.undo()
            self._spoiled = bool(self.memory)
            raise
        self.state = state
        return metrics

    def _require_sound(self) -> None:
        if self._spoiled:
            raise TrainingError(
                "An earlier error may have left part of a rollout in the replay memory, so this trainer can "
                "neither go on nor be saved. Its policies are sound. Load the last checkpoint to go on."
            )

    def _require_finite(self, state: Arrays, metrics: Table, done: int, rollouts: int) -> None:
        size = self._rollout_size
        for name, what in self.learner.variances.items():
            if not np.isfinite(state[name].numpy()).all():
                raise TrainingError(
                    f"The {what} is too large to normalise: its variance overflowed between steps {done * size} "
                    f"and {(done + rollouts) * size}. Scale it down, or clip it."
                )
        for name, column in metrics.items():
            if name.startswith(("loss/", "norm/")) and not np.isfinite(column).all():
                step = (done + int(np.isfinite(column).argmin()) + 1) * size
                raise TrainingError(
                    f"Learning diverged: {name} is not finite at step {step}. "
                    "Try a lower learning rate, or normalised observations and rewards."
                )

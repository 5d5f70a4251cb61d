"""A learner on a device, with all its state."""

import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeVar

import numpy as np

from rlcore.backend.devices import Device
from rlcore.backend.ram import require_room
from rlcore.collectors.base import Driver, Table
from rlcore.config import Settings
from rlcore.errors import TrainingError
from rlcore.memory import store
from rlcore.ops import tf
from rlcore.policy.arrays import Array, Arrays, Shape
from rlcore.policy.interface import Interface
from rlcore.training.build import Learner, build_learner
from rlcore.training.checkpoint import Named
from rlcore.training.off_policy import HEAD

T = TypeVar("T")


class Engine:
    """`state` is replaced whole by each call that succeeds. `memory` is too large for that, and changes in place."""

    def __init__(self, settings: Settings, interface: Interface, device: Device, out_of_step: bool = False) -> None:
        self.device, self._rollout_size = device, settings.count * settings.rollout_steps
        self.learner = learner = build_learner(settings, interface, out_of_step)
        _require_room(learner, self._rollout_size)
        initial = learner.initial_state(settings.training.seed)
        with tf.device(device.path):
            self.memory = store.allocate(learner.replay.layout, device.is_cpu) if learner.replay else {}
        self.state: dict[str, Array] = {}
        self.assign(initial)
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

    def design(self) -> dict[str, Any]:
        """What gives the learned arrays their meaning. A Keras model's JSON is left out, as its names vary."""
        agent, definition = self.learner.algorithm.settings, self.learner.algorithm.actor.definition
        return {
            "agent type": agent.type,
            "optimizer": getattr(agent, "optimizer", None),
            "normalize_rewards": getattr(agent, "normalize_rewards", None),
            "preprocessing": definition["preprocessing"],
            "network": {part: value for part, value in definition["network"].items() if part != "keras"},
            "heads": {name: head | {"initial_log_std": None} for name, head in definition["heads"].items()},
        }

    def advance(self, driver: Driver, hyper: Table, done: int) -> Table:
        """Collect and learn from a rollout for each row of `hyper`, after `done` earlier ones. Returns metrics."""

        def call() -> Table:
            try:
                state, metrics = driver.advance(self.state, self.memory, hyper, done)
                first = next((row for row, sound in enumerate(_sound_rows(metrics)) if not sound), None)
                last = done + (len(hyper["timesteps"]) if first is None else first + 1)
                self.require_finite(state, metrics, f"at step {last * self._rollout_size}")
            except BaseException:
                driver.undo()
                raise
            self.state = state
            return metrics

        return self.guarded(call)

    def guarded(self, call: Callable[[], T]) -> T:
        """Run something on the device that writes to the memory. If it fails, the memory counts as spoiled."""
        self._require_sound()
        try:
            with tf.device(self.device.path):
                return call()
        except BaseException:
            self._spoiled = bool(self.memory)
            raise

    def _require_sound(self) -> None:
        if self._spoiled:
            raise TrainingError(
                "An earlier error may have left part of a rollout in the replay memory, so training can "
                "neither go on nor be saved. The policies are sound. Load the last checkpoint to go on."
            )

    def require_finite(self, state: Arrays, metrics: Table, when: str) -> None:
        for name, what in self.learner.variances.items():
            if not np.isfinite(state[name].numpy()).all():
                raise TrainingError(
                    f"The {what} is too large to normalise: its variance had overflowed {when}. "
                    "Scale it down, or clip it."
                )
        for name, column in _vital(metrics).items():
            if not np.isfinite(column).all():
                raise TrainingError(
                    f"Learning diverged: {name} is not finite {when}. "
                    "Try a lower learning rate, or normalised observations and rewards."
                )


def _require_room(learner: Learner, rollout_size: int) -> None:
    """Each size is the least that it can be, so nothing that would run is refused."""
    weights = sum(math.prod(weight.shape) for weight in learner.weights.values())
    require_room("The network with its optimiser", 2 * 4 * weights, "Make agent.network smaller.")
    frames = sum(spec.size * np.dtype(spec.dtype).itemsize for spec in learner.preprocessing.stored.values())
    step = 2 * frames + 4 * sum(spec.size for spec in learner.algorithm.interface.actions.values()) + 16
    require_room("A rollout", rollout_size * step, "Lower environment.count or agent.rollout_steps.")
    if learner.replay:
        require_room("A batch", getattr(learner.algorithm.settings, "batch_size", 0) * step, "Lower agent.batch_size.")


def _vital(metrics: Table) -> Table:
    return {name: column for name, column in metrics.items() if name.startswith(("loss/", "norm/"))}


def _sound_rows(metrics: Table) -> np.ndarray:
    columns = list(_vital(metrics).values())
    return np.asarray(np.isfinite(columns).all(0)) if columns else np.ones(0, bool)

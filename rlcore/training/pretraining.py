"""Learns from recorded episodes: fits the normalisers, clones the behaviour, and fills the replay buffer."""

import logging
from dataclasses import dataclass

import numpy as np

from rlcore import seeds, traces
from rlcore.algorithms.base import Algorithm
from rlcore.algorithms.bc import imitation_loss
from rlcore.algorithms.programs import shared_program, uses_xla
from rlcore.backend.functions import Function
from rlcore.collectors.base import NumpyParams
from rlcore.collectors.dataset import DatasetCollector
from rlcore.config.agents import LearningSettings
from rlcore.config.run import DemonstrationSettings
from rlcore.datasets.recordings import from_traces
from rlcore.errors import InputError
from rlcore.memory.batch import Batch
from rlcore.memory.transitions import Transitions
from rlcore.ops import Hyperparameters, Optimizer, State, TensorRandom, tf
from rlcore.ops.initializers import initialize
from rlcore.ops.tensors import TENSORFLOW
from rlcore.policy import NUMPY, Array, Arrays, ForwardPass, NumpyRandom
from rlcore.training.core import TrainingCore
from rlcore.training.learner import REWARDS, RUNNING_RETURN

logger = logging.getLogger("rlcore")

_ADAM = LearningSettings(type="cloning", max_gradient_norm=10)


@dataclass(frozen=True)
class Pretraining:
    """Which traces were used, and how well they were cloned."""

    files: tuple[traces.TraceFile, ...]
    loss: float | None
    """The mean over the last tenth of the gradient steps, if there were any."""

    @property
    def episodes(self) -> int:
        return sum(file.episodes for file in self.files)

    @property
    def steps(self) -> int:
        return sum(file.steps for file in self.files)

    @property
    def reward_sum(self) -> float:
        return sum(file.reward_sum for file in self.files)


def fit_normalizers(core: TrainingCore, collector: DatasetCollector) -> None:
    """Set the statistics of the observations and the rewards from the steps to learn from."""
    core.store(collector.sample())
    if f"{REWARDS}/variance" in core.state:
        returns = collector.running_returns(float(core.schedules.value("discount")))
        found = {"mean": returns.mean(), "variance": returns.var(), "count": len(returns)}
        core.assign({f"{REWARDS}/{part}": np.array(value, np.float32) for part, value in found.items()})
        core.require_finite(core.state, {}, "in the data set")


def pretrain(core: TrainingCore, settings: DemonstrationSettings, fill: bool = True) -> Pretraining:
    """Clone the traces, and with `fill` put them into the replay buffer, if there is one."""
    learner, hyper = core.learner, core.schedules.current()
    if not core.algorithm.actor.weights:
        raise InputError(f"The {core.settings.agent.type} agent learns nothing, so it cannot use traces.")
    loaded = traces.load(settings.folder, core.interface)
    data = Transitions(from_traces(loaded, core.interface), core.behavior.preprocessing)
    with tf.device(core.device.path):
        state = core.state
        for batch in data.in_order(learner.chunk_length, learner.batch_width):
            state = core.compiled.update_normalizers(state, batch, hyper)
        state, losses = _clone(core.algorithm, state, data, settings, core.settings.training.seed)
    core.require_finite(state, {"loss/cloning": losses}, "while cloning the traces")
    state = state | {RUNNING_RETURN: core.state[RUNNING_RETURN]}
    if learner.replay and fill:
        if len(data) + len(data.starts) > learner.replay.capacity:
            logger.warning(f"The traces have {len(data):,} steps, of which the replay buffer holds only the last.")
        with core.writing_memory():
            state = _fill_memory(core, state, data, hyper)
        core.counters.demonstrated += len(data)
    core.set_state(state)
    loss = float(losses[-max(1, len(losses) // 10) :].mean()) if len(losses) else None
    return Pretraining(tuple(trace.file for trace in loaded), loss)


def _clone(
    algorithm: Algorithm, state: State, data: Transitions, settings: DemonstrationSettings, seed: int
) -> tuple[State, np.ndarray]:
    """Batches are random steps. For a recurrent actor they are consecutive sequences, which carry on its state."""
    cloning, actor, steps = Cloning(algorithm), algorithm.actor, settings.gradient_steps
    if not steps:
        return state, np.zeros(0)
    step = shared_program(algorithm, "cloning", lambda: Function(cloning.step, uses_xla(algorithm)))
    rng = seeds.generator(seed, seeds.Stream.CLONING)
    length = min(getattr(algorithm.settings, "network").sequence_length, settings.batch_size)  # noqa: B009
    length = length if actor.internals else 1
    starts = rng.choice(data.starts, settings.batch_size // length)
    carried = {name: np.zeros((len(starts), *shape), np.float32) for name, shape in actor.internals.items()}
    params = {name: state[name] for name in actor.shapes} | initialize(cloning.optimizer.weights, seed)
    losses, key = [], seeds.key(seed, seeds.Stream.CLONING)
    for index in range(steps):
        starts = starts if carried else rng.integers(len(data), size=len(starts))
        batch = data.batch((starts + np.arange(length)[:, None]) % len(data))
        internals = {name: np.repeat(value[None], length, 0) for name, value in carried.items()}
        batch = batch._replace(internals=internals, next_states={}, next_masks={})
        rate = np.array(settings.learning_rate * (1 - index / steps), np.float32)
        params, after, loss = step(params, batch, rate, np.array([key, index], np.int64))
        carried = {name: value.numpy() * ~batch.done[-1, :, None] for name, value in after.items()}
        starts = starts + length
        losses.append(loss)
    targets = {name: params[str(w.copy_of)] for name, w in algorithm.weights.items() if w.copy_of in actor.weights}
    return state | {name: params[name] for name in actor.weights} | targets, np.array(losses)


def _fill_memory(core: TrainingCore, state: State, data: Transitions, hyper: Hyperparameters) -> State:
    algorithm, width = core.algorithm, core.learner.batch_width
    params, random = NumpyParams(state), NumpyRandom(seeds.generator(core.settings.training.seed, seeds.Stream.CLONING))
    carried = {name: np.zeros((width, *shape), np.float32) for name, shape in algorithm.internals.items()}

    def recurrent_states(batch: Batch) -> Arrays:
        """The recurrent state before each step, as acting would have stored it. Advances `carried`."""
        inputs, rows = algorithm.actor.preprocessing.apply(NUMPY, params, batch.states), []
        for time, age in enumerate(batch.age):
            rows.append({name: value * (age > 0)[:, None] for name, value in carried.items()})
            fwd = ForwardPass(NUMPY, params, age.shape, dict(rows[-1]), random=random)
            algorithm.act(fwd, {name: value[time] for name, value in inputs.items()}, {}, hyper)
            carried.update(fwd.internals)
        return {name: np.array([row[name] for row in rows]) for name in carried}

    for batch in data.in_order(core.learner.chunk_length, width):
        batch = batch._replace(
            masks={name: batch.masks[name] for name in core.interface.masks},
            next_masks={name: batch.next_masks[name] for name in core.interface.masks},
            internals=recurrent_states(batch) if carried else {},
        )
        state = core.compiled.store(state, core.memory, batch)
    return state


class Cloning:
    """The gradient step, with its own Adam optimiser."""

    def __init__(self, algorithm: Algorithm) -> None:
        self.actor, self.specs = algorithm.actor, algorithm.interface.actions
        self.optimizer = Optimizer("cloning", self.actor.weights, _ADAM)

    def step(self, state: State, batch: Batch, rate: Array, counters: Array) -> tuple[State, Arrays, Array]:
        """The new state, the recurrent state after the batch, and the loss."""
        inputs = self.actor.preprocessing.apply(TENSORFLOW, state, batch.states)

        def loss(params: Arrays) -> tuple[Array, tuple[Array, Arrays]]:
            fwd = batch.unrolled(params, TensorRandom(counters[0]).fork(counters[1]))
            policies = self.actor.distributions(fwd, inputs, batch.masks)
            total = imitation_loss(self.specs, policies, batch.actions, batch.valid)
            return total, (total, fwd.internals)

        hyper = Hyperparameters({name: tf.constant(x, tf.float32) for name, x in _ADAM.runtime_values().items()})
        state, (total, internals), _ = self.optimizer.step(state, loss, hyper.replace(learning_rate=rate))
        return state, {name: internals[name] for name in self.actor.internals}, total

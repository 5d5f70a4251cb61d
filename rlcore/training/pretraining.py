"""Learns from traces before, or apart from, any environment: normalisers, the actor, and the replay memory."""

import logging
from dataclasses import dataclass

import numpy as np

from rlcore import seeds, traces
from rlcore.backend.functions import Function
from rlcore.collectors.base import Downloaded
from rlcore.collectors.engine import Engine
from rlcore.collectors.programs import shared_program, uses_xla
from rlcore.collectors.updates import Updater
from rlcore.config.run import DemonstrationSettings
from rlcore.errors import InputError
from rlcore.memory.batch import Batch
from rlcore.memory.demonstrations import Demonstrations
from rlcore.ops import tf
from rlcore.ops.initializers import initialize
from rlcore.ops.optimizers import State
from rlcore.policy.arrays import NUMPY, Arrays, NumpyRandom
from rlcore.policy.modules import ForwardPass
from rlcore.training.base import RUNNING_RETURN
from rlcore.training.build import Learner
from rlcore.training.cloning import Cloning

logger = logging.getLogger("rlcore")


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


def pretrain(
    engine: Engine, settings: DemonstrationSettings, hyper: Arrays, seed: int, fill: bool = True
) -> Pretraining:
    """Clone the traces, and with `fill` put them into the replay memory. `hyper` are the present runtime values."""
    learner, interface = engine.learner, engine.learner.algorithm.interface
    if not learner.algorithm.actor.weights:
        raise InputError(f"The {learner.algorithm.settings.type} agent learns nothing, so it cannot use traces.")
    loaded = traces.load(settings.folder, interface)
    data, updater = Demonstrations(loaded, interface, learner.preprocessing), Updater(learner, seed)
    values = np.array([hyper[name] for name in learner.hyper_names], np.float32)
    with tf.device(engine.device.path):
        state = engine.state
        for batch in data.in_order(learner.bulk, learner.columns):
            state = updater.track(state, batch, values)
        state, losses = _clone(learner, state, data, settings, seed)
        engine.require_finite(state, {"loss/cloning": losses}, "while cloning the traces")
        state = state | {RUNNING_RETURN: engine.state[RUNNING_RETURN]}
        if learner.replay and fill:
            state = engine.guarded(lambda: _fill(engine, updater, state, data, hyper, seed))
        engine.state = state
    loss = float(losses[-max(1, len(losses) // 10) :].mean()) if len(losses) else None
    return Pretraining(tuple(trace.file for trace in loaded), loss)


def _clone(
    learner: Learner, state: State, data: Demonstrations, settings: DemonstrationSettings, seed: int
) -> tuple[State, np.ndarray]:
    """A recurrent actor follows several places through the episodes, and carries its state from step to step."""
    cloning, actor, steps = Cloning(learner), learner.algorithm.actor, settings.gradient_steps
    if not steps:
        return state, np.zeros(0)

    def build() -> Function:
        return Function(cloning.step, uses_xla(learner))

    step, rng = shared_program(learner, learner.algorithm.interface, "cloning", build), _generator(seed)
    length = min(getattr(learner.algorithm.settings, "network").sequence_length, settings.batch_size)  # noqa: B009
    length = length if actor.internals else 1
    places = rng.choice(data.starts, settings.batch_size // length)
    carried = {name: np.zeros((len(places), *shape), np.float32) for name, shape in actor.internals.items()}
    own = {name: state[name] for name in actor.shapes} | initialize(cloning.optimizer.weights, seed)
    losses, key = [], seeds.key(seed, seeds.Stream.CLONING)
    for turn in range(steps):
        places = places if carried else rng.integers(len(data), size=len(places))
        batch = data.batch((places + np.arange(length)[:, None]) % len(data))
        internals = {name: np.repeat(value[None], length, 0) for name, value in carried.items()}
        batch = batch._replace(internals=internals, next_states={}, next_masks={})
        own, after, loss = step(
            own,
            batch,
            np.array(settings.learning_rate * (1 - turn / steps), np.float32),
            np.array([key, turn], np.int64),
        )
        carried = {name: value.numpy() * ~batch.done[-1, :, None] for name, value in after.items()}
        places = places + length
        losses.append(loss)
    copies = {name: own[str(w.copy_of)] for name, w in learner.weights.items() if w.copy_of in actor.weights}
    return state | {name: own[name] for name in actor.weights} | copies, np.array(losses)


def _generator(seed: int) -> np.random.Generator:
    return seeds.generator(seed, seeds.Stream.CLONING)


def _fill(engine: Engine, updater: Updater, state: State, data: Demonstrations, hyper: Arrays, seed: int) -> State:
    learner = engine.learner
    assert learner.replay is not None
    if len(data) + len(data.ends) > learner.replay.capacity:
        logger.warning(f"The traces have {len(data):,} steps, of which the replay memory holds only the last.")
    params, random = Downloaded(state), NumpyRandom(_generator(seed))
    carried = {n: np.zeros((learner.columns, *shape), np.float32) for n, shape in learner.algorithm.internals.items()}
    for batch in data.in_order(learner.bulk, learner.columns):
        masks = (
            {name: part[name] for name in learner.algorithm.interface.masks} for part in (batch.masks, batch.next_masks)
        )
        batch = batch._replace(masks=next(masks), next_masks=next(masks))
        if carried:
            batch = batch._replace(internals=_recurrent_states(learner, params, batch, carried, hyper, random))
        state = updater.store(state, engine.memory, batch)
    return state


def _recurrent_states(
    learner: Learner, params: Arrays, batch: Batch, carried: dict[str, np.ndarray], hyper: Arrays, random: NumpyRandom
) -> Arrays:
    """The state before each step, as acting would have stored it. `carried` moves on to after the batch."""
    inputs, rows = learner.preprocessing.apply(NUMPY, params, batch.states), []
    for time, age in enumerate(batch.age):
        rows.append({name: value * (age > 0)[:, None] for name, value in carried.items()})
        p = ForwardPass(NUMPY, params, age.shape, dict(rows[-1]), random=random)
        learner.algorithm.act(p, {name: value[time] for name, value in inputs.items()}, {}, hyper)
        carried.update(p.internals)
    return {name: np.array([row[name] for row in rows]) for name in carried}

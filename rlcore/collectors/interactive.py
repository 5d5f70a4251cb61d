"""The interactive driver: the user's own loop acts in NumPy, and its steps reach the same compiled update."""

from collections import deque
from collections.abc import Mapping, Sequence

import numpy as np

from rlcore import seeds
from rlcore.backend.interrupts import deferred_interrupt
from rlcore.collectors.base import Downloaded, Table
from rlcore.collectors.clock import Clock
from rlcore.collectors.engine import Engine
from rlcore.collectors.faults import warn_of_strays
from rlcore.collectors.lanes import Lane, Phase, Step, lane_arrays, lane_from, stacked
from rlcore.collectors.recorder import TraceWriter, row_of
from rlcore.collectors.updates import Updater
from rlcore.config import Settings
from rlcore.envs.arguments import Given
from rlcore.envs.vector import Columns, Observations
from rlcore.errors import InputError
from rlcore.memory.batch import Batch, from_arrays, to_arrays
from rlcore.memory.queue import MAX_EPISODE
from rlcore.ops.loops import Metrics
from rlcore.policy.arrays import NUMPY, Arrays, NumpyRandom, prefixed, under
from rlcore.policy.modules import ForwardPass
from rlcore.progress import GRADIENT_STEPS, Window
from rlcore.training.off_policy import HEAD

Shown = tuple[Arrays, Arrays, Arrays]
"""The frames, the masks and the recurrent state from which actions came."""


def joined(rows: Sequence[Arrays], defaults: Mapping[str, np.ndarray] | None = None) -> Arrays:
    """Arrays of one row as one batch. `defaults` stand in where only some rows have a name."""
    if len(rows) == 1:
        return rows[0]
    names = dict.fromkeys(name for row in rows for name in row)
    return {n: np.concatenate([row[n] if n in row else (defaults or {})[n][None] for row in rows]) for n in names}


class InteractiveDriver:
    """Its callers have checked their arguments and the order of their calls.

    A step is whole only once the state after it is known. So an update may leave each lane's latest step for the next.
    """

    def __init__(self, engine: Engine, settings: Settings, writer: TraceWriter | None) -> None:
        self.engine, self.learner, self.writer = engine, engine.learner, writer
        self.clock, self._settings, self.interface = Clock(settings), settings, self.learner.algorithm.interface
        self.learns, self._seed = bool(self.learner.algorithm.weights), settings.training.seed
        self._updater = Updater(self.learner, self._seed)
        self.program = self._updater.program
        self.random = NumpyRandom(seeds.generator(self._seed, seeds.Stream.ACTING))
        self._start = {name: np.zeros((1, *shape), np.float32) for name, shape in self.learner.internals.items()}
        self.lanes = [Lane(self._start) for _ in range(settings.count)]
        self.params = Downloaded(engine.state)
        self.returns: deque[float] = deque(maxlen=100)
        """Of the latest episodes that the agent played itself."""
        self.window: Window | None = None
        self._episodes, self._rollout = settings.agent.waits_for_episodes, settings.count * settings.rollout_steps
        self._possible, self._warned = self.interface.completed({}), False
        self._last: Batch | None = None
        """What an on-policy agent last learned from, for an update that is asked for without new steps."""

    def refresh(self) -> None:
        """The engine's state has been replaced."""
        self.params = Downloaded(self.engine.state)

    def _view(self, lanes: Sequence[Lane], seen: Sequence[Observations]) -> tuple[list[Arrays], Arrays, Arrays, Arrays]:
        """Each lane's frames, and the frames, masks and recurrent state as a batch, if these states were to come."""
        frames: list[Arrays] = []
        internals = []
        for lane, (states, _) in zip(lanes, seen, strict=True):
            goes_on = lane.latest is not None and not lane.demonstrated
            before = lane.latest.frames if lane.latest and goes_on else None
            frames.append(self.learner.preprocessing.frames_after(NUMPY, before, states))
            internals.append(lane.internals if goes_on else self._start)
        return frames, joined(frames), joined([masks for _, masks in seen], self._possible), joined(internals)

    def act(self, indices: Sequence[int], seen: Sequence[Observations], deterministic: bool) -> tuple[Arrays, Shown]:
        """Actions in the agent's units."""
        lanes = [self.lanes[index] for index in indices]
        frames, *shown, internals = self._view(lanes, seen)
        p = ForwardPass(
            NUMPY, self.params, (len(lanes),), dict(internals), random=None if deterministic else self.random
        )
        actions = self.actions(p, *shown)
        for row, (index, lane) in enumerate(zip(indices, lanes, strict=True)):
            if lane.demonstrated:
                self.cut(index)
            if len(lanes) == 1:
                self._begin(lane, seen[row], frames[row], actions, p.internals)
            else:
                self._begin(lane, seen[row], frames[row], row_of(actions, [row]), row_of(p.internals, [row]))
        return actions, (shown[0], shown[1], internals)

    def actions(self, p: ForwardPass, frames: Arrays, masks: Arrays) -> Arrays:
        """With random numbers as in training, and otherwise the best ones."""
        if p.random:
            return self.learner.act(p, frames, masks, self.clock.now())
        if self.learner.algorithm.actor.samples:
            p.random = self.random
        return self.learner.algorithm.act(
            p, self.learner.preprocessing.apply(NUMPY, p.params, frames), masks, self.clock.now()
        )

    def _begin(self, lane: Lane, seen: Observations, frames: Arrays, actions: Arrays, internals: Arrays) -> None:
        if lane.latest and lane.phase is Phase.NEXT_STATE:
            self._keep(lane, lane.latest._replace(next_frames=frames, next_masks=seen.masks))
        lane.latest = Step(frames, seen.masks, lane.internals, actions, lane.age, frames, seen.masks)
        lane.internals, lane.shown, lane.phase = internals, seen, Phase.REWARD

    def _keep(self, lane: Lane, step: Step) -> None:
        if self.learns:
            lane.steps.append(step)
            if self._episodes and (step.terminal or len(lane.steps) >= MAX_EPISODE):
                self._queue(lane)

    def _queue(self, lane: Lane) -> None:
        *steps, last = lane.steps
        steps.append(last._replace(terminal=last.terminal or 2))
        self._updater.queue.add_ended(stacked(self.learner, [steps], len(steps)))
        lane.steps = []

    def conclude(self, index: int, reward: float, terminal: int, after: Observations | None) -> None:
        """Give a lane's latest step its outcome."""
        lane, counters = self.lanes[index], self.clock.counters
        assert lane.latest is not None
        frames, masks, internals, actions, age, *following = lane.latest[:7]
        if after is not None:
            following = [self.learner.preprocessing.frames_after(NUMPY, frames, after.states), after.masks]
        step = lane.latest = Step(frames, masks, internals, actions, age, following[0], following[1], reward, terminal)
        lane.total += reward
        counters.timesteps += 1
        counters.fresh += not lane.demonstrated
        if self.writer:
            self.writer.add(index, lane.shown, self.interface.to_environment(NUMPY, actions), reward, terminal, after)
        lane.phase = Phase.NOTHING if terminal or after is not None else Phase.NEXT_STATE
        if lane.phase is Phase.NOTHING:
            self._keep(lane, step)
        if terminal:
            counters.episodes += 1
            if not lane.demonstrated:
                self.returns.append(lane.total)
                if self.window:
                    self.window.add_episode(lane.total, lane.age)
            self._clear(lane)

    def _clear(self, lane: Lane) -> None:
        lane.internals, lane.latest, lane.phase, lane.total, lane.demonstrated = (
            self._start,
            None,
            Phase.NOTHING,
            0,
            False,
        )

    def cut(self, index: int) -> None:
        """End a lane's running episode at its last known state. An action without a reward is forgotten."""
        lane = self.lanes[index]
        if lane.latest and lane.phase is Phase.NEXT_STATE:
            self._keep(lane, lane.latest._replace(terminal=2))
        elif lane.latest and lane.steps and not lane.steps[-1].terminal:
            self._keep(lane, lane.steps.pop()._replace(terminal=2))
        if self.writer:
            self.writer.cut(index)
        self._clear(lane)

    def experience(self, index: int, steps: Sequence[Given], internals: Sequence[Arrays | None]) -> None:
        """Without `internals`, the recurrent state is what acting on these states would have left."""
        lane, preprocessing = self.lanes[index], self.learner.preprocessing
        for step, given in zip(steps, internals, strict=True):
            frames = preprocessing.frames_after(NUMPY, lane.latest.frames if lane.latest else None, step.seen.states)
            lane.demonstrated, lane.internals = (
                True,
                {name: given[name] for name in self._start} if given else lane.internals,
            )
            p = ForwardPass(NUMPY, self.params, (1,), dict(lane.internals))
            if self.learner.algorithm.internals:
                self.actions(p, frames, step.seen.masks)
            self._begin(lane, step.seen, frames, step.actions, p.internals)
            self.conclude(index, step.reward, step.terminal, step.after)
        if self.learner.replay and len(lane.steps) >= self.learner.bulk:
            with deferred_interrupt():
                self._store()

    @property
    def update_is_due(self) -> bool:
        if self._episodes:
            return len(self._updater.queue) >= self._episodes
        return self.learns and self.clock.counters.fresh >= self._rollout

    def _take(self, time: int) -> Batch:
        columns = [lane.steps[:time] for lane in self.lanes]
        for lane in self.lanes:
            del lane.steps[:time]
        return stacked(self.learner, columns, time)

    def _values(self, **changes: float) -> np.ndarray:
        now = self.clock.now()
        return np.array([changes.get(name, now[name]) for name in self.learner.hyper_names], np.float32)

    def _store(self) -> None:
        """Move all whole steps to the replay memory."""

        def call() -> None:
            state = self.engine.state
            while any(lane.steps for lane in self.lanes):
                batch = self._take(self.learner.bulk)
                state = self._updater.store(
                    self._updater.track(state, batch, self._values()), self.engine.memory, batch
                )
            self.engine.require_finite(state, {}, f"at step {self.clock.counters.timesteps}")
            self.engine.state = state

        self.engine.guarded(call)
        self.refresh()

    def _batch(self, forced: bool) -> Batch | None:
        """What the next update learns from. Its few sizes are the rollout, with the step that was left, doubled."""
        longest, time = max(len(lane.steps) for lane in self.lanes), self._settings.rollout_steps + 1
        if self.learner.replay:
            if longest > time:
                self._store()
            return self._take(time) if longest or self.engine.state[HEAD].numpy().max() > 0 else None
        if self._episodes:
            for lane in self.lanes:
                if forced and lane.steps:
                    self._queue(lane)
            if len(self._updater.queue):
                self._last = self._updater.queue.take(self._settings.agent.reused_episodes)
                return self._last
        elif longest:
            self._last = self._take(time << ((longest - 1) // time).bit_length())
            return self._last
        return self._last if forced else None

    def update(self, forced: bool = False) -> Metrics | None:
        """The metrics, or None if no gradient step was taken. A `forced` update does not wait for anything."""
        counters = self.clock.counters
        with deferred_interrupt():
            batch = self._batch(forced) if self.learns else None
            if batch is None and forced and self.learns:
                raise InputError("There is nothing to learn from yet. A step counts once the state after it is known.")
            if batch is None:
                return None
            self._notice_strays(batch)
            self.clock.notice_standstill()
            changes = {"timesteps": counters.timesteps - batch.valid.sum()} | (
                {"learning_starts": -1} if forced else {}
            )
            counters.fresh, counters.rollouts = 0, counters.rollouts + 1

            def call() -> Table:
                engine = self.engine
                state, row = self._updater.update(
                    engine.state, engine.memory, batch, self._values(**changes), counters.rollouts
                )
                engine.require_finite(state, row, f"at step {counters.timesteps}")
                engine.state = state
                return row

            row = self.engine.guarded(call)
            self.refresh()
            if not (taken := int(row[GRADIENT_STEPS][0])):
                return None
            counters.updates, counters.gradient_steps = counters.updates + 1, counters.gradient_steps + taken
            if self.window:
                self.window.add(row, {}, 0, 0.0)
        return {name: float(column[0]) for name, column in row.items()}

    def metric_names(self) -> list[str]:
        """What an update reports. Before the first one, this traces it."""
        if self.learns and not self.program.columns:
            batch = stacked(self.learner, [()] * self.learner.columns, self._settings.rollout_steps + 1)
            arguments = self.engine.state, self.engine.memory, batch, self._values(), np.zeros(2, np.int64)
            self.program.run.trace(*arguments)
        return self.program.columns

    def _notice_strays(self, batch: Batch) -> None:
        for name, spec in self.learner.preprocessing.stored.items():
            values = batch.states[name][batch.valid > 0]
            if (
                not self._warned
                and spec.type != "bool"
                and ((values < spec.bounds[0]) | (values > spec.bounds[1])).any()
            ):
                self._warned = True
                warn_of_strays([name])

    def position(self) -> Columns:
        """All that lies between the caller and the learner, for a checkpoint."""
        lanes = {f"lane{index}": lane_arrays(self.learner, lane) for index, lane in enumerate(self.lanes)}
        last, recorder = to_arrays(self._last) if self._last else {}, self.writer.position() if self.writer else {}
        groups = prefixed(last=last, recorder=recorder, **lanes)
        return groups | self._updater.position() | {"returns": np.array(self.returns, np.float64)}

    def restore(self, position: Arrays) -> None:
        self.lanes = [lane_from(under(f"lane{index}/", position)) for index in range(len(self.lanes))]
        self._last = from_arrays(last) if (last := under("last/", position)) else None
        self._updater.restore(position)
        self.returns.extend(position["returns"].tolist())
        if self.writer:
            self.writer.restore(under("recorder/", position))
        self.refresh()

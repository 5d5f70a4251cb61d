"""The interactive collector: the user's own loop steps the environments, and reports each step through `Agent`."""

from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from rlcore import seeds
from rlcore.algorithms.base import OffPolicy
from rlcore.collectors.base import Collector, Rollout
from rlcore.collectors.behavior_policy import BehaviorPolicy
from rlcore.collectors.faults import warn_out_of_bounds
from rlcore.collectors.recorder import TraceWriter
from rlcore.collectors.slots import Awaiting, EnvSlot, Step, slot_from_arrays, slot_to_arrays, to_batch
from rlcore.config import Settings
from rlcore.envs.arguments import UserTransition
from rlcore.envs.vector import Observations, row_of
from rlcore.memory.batch import Batch, from_arrays, to_arrays
from rlcore.memory.queue import MAX_EPISODE, EpisodeQueue
from rlcore.memory.replay import HEAD
from rlcore.ops import Hyperparameters, State
from rlcore.policy import ForwardPass
from rlcore.policy.arrays import NUMPY, Arrays, NumpyRandom, prefixed, under


class PolicyInputs(NamedTuple):
    """What a batch of actions was computed from."""

    frames: Arrays
    masks: Arrays
    internals: Arrays


def concat_rows(rows: Sequence[Arrays], defaults: Mapping[str, np.ndarray] | None = None) -> Arrays:
    """Arrays of one row as one batch. `defaults` fill in where only some rows have a name."""
    if len(rows) == 1:
        return rows[0]
    names = dict.fromkeys(name for row in rows for name in row)
    return {n: np.concatenate([row[n] if n in row else (defaults or {})[n][None] for row in rows]) for n in names}


class InteractiveCollector(Collector):
    """Buffers the steps of `act` and `add_reward` until `collect`. `Agent` checks the arguments and their order.

    A transition is complete only once the next state is known, so each slot's latest step may wait for the next update.
    """

    def __init__(self, behavior: BehaviorPolicy, settings: Settings, writer: TraceWriter | None) -> None:
        self._behavior, self._settings, self._writer = behavior, settings, writer
        self.learns, self._replays = bool(behavior.algorithm.weights), isinstance(behavior.algorithm, OffPolicy)
        self._batch_episodes, self._queue = settings.agent.episodes_per_update, EpisodeQueue(settings.count)
        self._rollout_size = settings.count * settings.rollout_steps
        self._length = settings.rollout_steps + 1
        """The time axis of a batch: a rollout, and the step that waited from the previous one."""
        self._zero_internals = {name: np.zeros((1, *shape), np.float32) for name, shape in behavior.internals.items()}
        self._full_masks, self._has_warned = behavior.interface.with_default_masks({}), False
        self._last_batch: Batch | None = None
        """An on-policy agent learns from it again if `Agent.update` is called without new steps."""
        self.random = NumpyRandom(seeds.generator(settings.training.seed, seeds.Stream.ACTING))
        self.slots = [EnvSlot(self._zero_internals) for _ in range(settings.count)]
        self.new_steps = 0
        """Steps of the agent's own since the last batch."""
        self.returns: deque[float] = deque(maxlen=100)
        """Of the latest episodes that the agent played itself."""

    def act(
        self,
        params: Arrays,
        hyper: Hyperparameters,
        indices: Sequence[int],
        observations: Sequence[Observations],
        deterministic: bool,
    ) -> tuple[Arrays, PolicyInputs]:
        """Begins a step in each of the slots. The actions are in the agent's units."""
        slots, frames, internals = [self.slots[index] for index in indices], [], []
        for slot, (states, _) in zip(slots, observations, strict=True):
            previous = slot.latest.frames if slot.latest and not slot.demonstrated else None
            frames.append(self._behavior.preprocessing.next_frames(NUMPY, previous, states))
            internals.append(self._zero_internals if previous is None else slot.internals)
        masks = concat_rows([masks for _, masks in observations], self._full_masks)
        inputs = PolicyInputs(concat_rows(frames), masks, concat_rows(internals))
        random = None if deterministic else self.random
        fwd = ForwardPass(NUMPY, params, (len(slots),), dict(inputs.internals), random=random)
        actions = self.choose_actions(fwd, inputs.frames, masks, hyper)
        for row, index in enumerate(indices):
            if self.slots[index].demonstrated:
                self.truncate(index)
            own = [x if len(slots) == 1 else row_of(x, [row]) for x in (actions, fwd.internals)]
            self._begin_step(self.slots[index], observations[row], frames[row], *own)
        return actions, inputs

    def choose_actions(self, fwd: ForwardPass, frames: Arrays, masks: Arrays, hyper: Hyperparameters) -> Arrays:
        """With exploration if `fwd` has random numbers, and otherwise as in evaluation."""
        if fwd.random:
            return self._behavior.act(fwd, frames, masks, hyper)
        if self._behavior.algorithm.actor.samples:
            fwd.random = self.random
        return self._behavior.act_without_exploration(fwd, frames, masks, hyper)

    def _begin_step(
        self, slot: EnvSlot, observation: Observations, frames: Arrays, actions: Arrays, internals: Arrays
    ) -> None:
        if slot.latest and slot.awaiting is Awaiting.NEXT_STATE:
            self._buffer(slot, slot.latest._replace(next_frames=frames, next_masks=observation.masks))
        slot.latest = Step(frames, observation.masks, slot.internals, actions, slot.age, frames, observation.masks)
        slot.internals, slot.observation, slot.awaiting = internals, observation, Awaiting.REWARD

    def add_reward(
        self, index: int, reward: float, terminal: int, after: Observations | None
    ) -> tuple[float, int] | None:
        """Completes a slot's latest step. If that ends an episode of the agent's own, returns its return and length."""
        slot = self.slots[index]
        assert slot.latest is not None
        frames, masks, internals, actions, age, next_frames, next_masks = slot.latest[:7]
        if after is not None:
            next_frames = self._behavior.preprocessing.next_frames(NUMPY, frames, after.states)
            next_masks = after.masks
        slot.latest = Step(frames, masks, internals, actions, age, next_frames, next_masks, reward, terminal)
        slot.total += reward
        self.new_steps += not slot.demonstrated
        if self._writer:
            env_actions = self._behavior.interface.to_environment(NUMPY, actions)
            self._writer.add(index, slot.observation, env_actions, reward, terminal, after)
        slot.awaiting = Awaiting.NOTHING if terminal or after is not None else Awaiting.NEXT_STATE
        if slot.awaiting is Awaiting.NOTHING:
            self._buffer(slot, slot.latest)
        if not terminal:
            return None
        self._clear(index)
        if slot.demonstrated:
            return None
        self.returns.append(slot.total)
        return slot.total, slot.age

    def add_experience(
        self, params: Arrays, hyper: Hyperparameters, index: int, step: UserTransition, internals: Arrays | None
    ) -> None:
        """A step that was taken elsewhere. Without `internals`, the recurrent state is computed from the states."""
        slot = self.slots[index]
        previous = slot.latest.frames if slot.latest else None
        frames = self._behavior.preprocessing.next_frames(NUMPY, previous, step.observations.states)
        slot.demonstrated = True
        if internals:
            slot.internals = {name: internals[name] for name in self._zero_internals}
        fwd = ForwardPass(NUMPY, params, (1,), dict(slot.internals))
        if self._behavior.algorithm.internals:
            self.choose_actions(fwd, frames, step.observations.masks, hyper)
        self._begin_step(slot, step.observations, frames, step.actions, fwd.internals)
        self.add_reward(index, step.reward, step.terminal, step.after)

    def truncate(self, index: int) -> None:
        """Ends a slot's running episode at its last known state. An action without a reward is dropped."""
        slot = self.slots[index]
        if slot.latest and slot.awaiting is Awaiting.NEXT_STATE:
            self._buffer(slot, slot.latest._replace(terminal=2))
        elif slot.latest and slot.steps and not slot.steps[-1].terminal:
            self._buffer(slot, slot.steps.pop()._replace(terminal=2))
        if self._writer:
            self._writer.cut(index)
        self._clear(index)

    def _clear(self, index: int) -> None:
        old = self.slots[index]
        self.slots[index] = EnvSlot(self._zero_internals, observation=old.observation, steps=old.steps)

    def _buffer(self, slot: EnvSlot, step: Step) -> None:
        if self.learns:
            slot.steps.append(step)
            if self._batch_episodes and (step.terminal or len(slot.steps) >= MAX_EPISODE):
                self._enqueue_episode(slot)

    def _enqueue_episode(self, slot: EnvSlot) -> None:
        *steps, last = slot.steps
        steps.append(last._replace(terminal=last.terminal or 2))
        self._queue.add_ended(to_batch(self._behavior, [steps], len(steps)))
        slot.steps = []

    @property
    def is_ready(self) -> bool:
        """Whether enough steps or episodes for an update have come in."""
        if self._batch_episodes:
            return len(self._queue) >= self._batch_episodes
        return self.learns and self.new_steps >= self._rollout_size

    @property
    def overflows(self) -> bool:
        """Whether an off-policy agent has more steps than a batch holds. `drain` must then come before `collect`."""
        return self._replays and any(len(slot.steps) > self._length for slot in self.slots)

    def drain(self, length: int) -> Iterator[Batch]:
        """All complete transitions, in batches of `length` steps."""
        while any(slot.steps for slot in self.slots):
            yield self._take(length)

    def collect(self, state: State, hyper: Hyperparameters, index: int) -> Rollout:
        return Rollout(self._next_batch(state), 0, {}, {})

    def flush(self, state: State) -> Batch | None:
        """The batch for `Agent.update`, which does not wait for episodes to end or for new steps."""
        for slot in self.slots:
            if self._batch_episodes and slot.steps:
                self._enqueue_episode(slot)
        if batch := self._next_batch(state) or self._last_batch:
            self.new_steps = 0
        return batch

    def _next_batch(self, state: State) -> Batch | None:
        longest = max(len(slot.steps) for slot in self.slots)
        if self._replays and (longest or np.max(state[HEAD]) > 0):
            batch = self._take(self._length)
        elif len(self._queue):
            batch = self._last_batch = self._queue.take(self._settings.agent.reused_episodes)
        elif longest and not self._batch_episodes:
            # Each length is compiled once, so lengths are rounded up to the usual one times a power of two.
            batch = self._last_batch = self._take(self._length << ((longest - 1) // self._length).bit_length())
        else:
            return None
        self.new_steps = 0
        self._check_bounds(batch)
        return batch

    def _take(self, length: int) -> Batch:
        columns = [slot.steps[:length] for slot in self.slots]
        for slot in self.slots:
            del slot.steps[:length]
        return to_batch(self._behavior, columns, length)

    def empty_batch(self) -> Batch:
        """Only padding, in the shape of a usual batch."""
        return to_batch(self._behavior, [()] * (1 if self._batch_episodes else len(self.slots)), self._length)

    def _check_bounds(self, batch: Batch) -> None:
        for name, spec in self._behavior.preprocessing.stored.items():
            if not self._has_warned and spec.type != "bool":
                values, (low, high) = batch.states[name][batch.valid > 0], spec.bounds
                self._has_warned = bool(((values < low) | (values > high)).any())
                if self._has_warned:
                    warn_out_of_bounds([name])

    def state_dict(self) -> dict[str, np.ndarray]:
        slots = {f"lane{index}": slot_to_arrays(self._behavior, slot) for index, slot in enumerate(self.slots)}
        last = to_arrays(self._last_batch) if self._last_batch else {}
        returns = np.array(self.returns, np.float64)
        return prefixed(last=last, queue=self._queue.state_dict(), **slots) | {"returns": returns}

    def load_state_dict(self, arrays: Mapping[str, np.ndarray]) -> None:
        self.slots = [slot_from_arrays(under(f"lane{index}/", arrays)) for index in range(len(self.slots))]
        self._last_batch = from_arrays(last) if (last := under("last/", arrays)) else None
        self._queue.load_state_dict(under("queue/", arrays))
        self.returns.extend(arrays["returns"].tolist())

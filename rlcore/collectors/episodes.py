"""The running episodes of host environments, and how a resume restores them.

Pickling an environment fails or silently starts over for Box2D, MuJoCo and Atari. So every episode has its own
seed. It is restored by replaying its actions, and then checking that the observation is the saved one.
"""

import copy as copying
import logging
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, Self

import numpy as np

from rlcore import seeds
from rlcore.envs.vector import Columns, Observations, StepResult, VectorEnv, concatenated, row_of, stack
from rlcore.policy.arrays import Arrays, Shape, under

MAX_REPLAY = 50_000
"""An episode that has run for more steps than this is not replayed."""

logger = logging.getLogger("rlcore")


def _with_rows(old: Arrays, rows: Sequence[int] | np.ndarray, new: Arrays) -> Columns:
    """A copy with `rows` replaced. The old arrays must not change, since the rollout holds them."""
    changed = {name: value.copy() for name, value in old.items()}
    for name, value in changed.items():
        value[rows] = new[name]
    return changed


class EndedEpisode(NamedTuple):
    slot: int
    total: float
    length: int
    metrics: dict[str, float]


class Episodes:
    """Each copy's current observation and recurrent state, and its actions since the last reset."""

    def __init__(
        self,
        make_vector_env: Callable[[np.ndarray], VectorEnv],
        count: int,
        internals: Mapping[str, Shape],
        seed: int,
        in_order: bool = False,
    ) -> None:
        """`make_vector_env` gets how many episodes each copy has had. An `in_order` environment skips them."""
        self._make_vector_env, self._in_order = make_vector_env, in_order
        self.copies, self.seed = list(range(count)), seed
        self.slots = self.copies
        """Each copy's slot in `envs`. It differs from the copy's index in a `part`."""
        self.number, self.length = np.zeros(count, np.int64), np.zeros(count, np.int64)
        self.total = np.zeros(count)
        self.internals = {name: np.zeros((count, *shape), np.float32) for name, shape in internals.items()}
        self.actions: deque[Arrays] = deque(maxlen=MAX_REPLAY)
        self.ended: list[EndedEpisode] = []
        """The episodes that have ended, until the caller empties the list."""
        self.envs = make_vector_env(self.number)
        try:
            self.observations = self._reset(self.copies)
        except BaseException:
            self.envs.close()
            raise

    def _reset(self, copies: Sequence[int]) -> Observations:
        stream = seeds.Stream.TRAINING_EPISODES
        chosen = [seeds.episode_seed(self.seed, stream, self.slots[copy], self.number[copy]) for copy in copies]
        return self.envs.reset([self.slots[copy] for copy in copies], chosen)

    def part(self, slots: range) -> Self:
        """Some of the copies, to be stepped without the others. This object is out of date until `join`."""
        part, rows = copying.copy(self), list(slots)
        part.slots, part.copies, part.ended = rows, list(range(len(rows))), []
        part.number, part.length, part.total = self.number[rows], self.length[rows], self.total[rows]
        part.observations, part.internals = self.observations.rows(rows), row_of(self.internals, rows)
        since_reset = list(self.actions)[max(0, len(self.actions) - part.length.max()) :]
        part.actions = deque((row_of(actions, rows) for actions in since_reset), MAX_REPLAY)
        return part

    def join(self, parts: Sequence[Self]) -> None:
        """Take over where the parts have got to. Together they must hold all copies, in order."""
        for name in ("number", "length", "total", "observations", "internals"):
            setattr(self, name, concatenated([getattr(part, name) for part in parts]))
        longest = max((part.actions for part in parts), key=len)
        padded = []
        for part in parts:  # Actions from before a copy's reset are never replayed, so any will do.
            filler = [row_of(longest[0], [0] * len(part.copies))] if longest else []
            padded.append(filler * (len(longest) - len(part.actions)) + list(part.actions))
        self.actions = deque(map(concatenated, zip(*padded, strict=True)), MAX_REPLAY)

    def restart(self, copies: Sequence[int]) -> None:
        """Begin the next episode in `copies`."""
        self.number[copies] += 1
        self.length[copies], self.total[copies] = 0, 0
        self._set_observations(copies, self._reset(copies))
        self.internals = _with_rows(self.internals, copies, dict.fromkeys(self.internals, np.zeros(())))
        for _ in range(len(self.actions) - self.length.max()):
            self.actions.popleft()

    def step(self, actions: Arrays, internals: Columns, retry: list[int] | None = None) -> StepResult:
        """Step all copies, and restart those that end.

        With `retry`, only those copies step, to replace a step that raised an error.
        """
        if retry is None:
            result = self.envs.step(self.slots, actions)
            self.actions.append(actions)
            self.observations, self.internals = result.observations, internals
            self.length += 1
        else:
            result = self._retry(retry, actions, internals)
        self.total += result.reward
        if ended := np.flatnonzero(result.terminated | result.truncated).tolist():
            if completed := [copy for copy in ended if not result.failed[copy]]:
                slots = [self.slots[copy] for copy in completed]
                metrics = self.envs.episode_metrics(slots)
                self.ended += map(EndedEpisode, slots, self.total[completed], self.length[completed], metrics)
            self.restart(ended)
        return result

    def _retry(self, copies: list[int], actions: Arrays, internals: Columns) -> StepResult:
        """The result has a row for every copy. The rows of the copies that did not step are zeros."""
        their_actions, their_internals = ({n: x[copies] for n, x in part.items()} for part in (actions, internals))
        observations, *scalars = self.envs.step([self.slots[copy] for copy in copies], their_actions)
        self.actions.append(_with_rows(self.actions.pop() if self.actions else actions, copies, their_actions))
        self._set_observations(copies, observations)
        self.internals = _with_rows(self.internals, copies, their_internals)
        self.length[copies] += 1
        columns = [np.zeros((len(self.copies), *values.shape[1:]), values.dtype) for values in scalars]
        for column, values in zip(columns, scalars, strict=True):
            column[copies] = values
        return StepResult(self.observations, *columns)

    def _set_observations(self, copies: Sequence[int], new: Observations) -> None:
        states, masks = self.observations
        self.observations = Observations(_with_rows(states, copies, new.states), _with_rows(masks, copies, new.masks))

    def state_dict(self) -> Columns:
        parts = {
            "states": self.observations.states,
            "masks": self.observations.masks,
            "internals": self.internals,
            "actions": stack(list(self.actions)) if self.actions else {},
        }
        nested = {f"{part}/{name}": value for part, values in parts.items() for name, value in values.items()}
        return {"number": self.number.copy(), "length": self.length.copy(), "total": self.total.copy(), **nested}

    def load_state_dict(self, saved: Mapping[str, np.ndarray]) -> None:
        """Replay the saved episodes. A copy that does not arrive at the same point starts a new one."""
        self.number, self.length, self.total = (saved[name].copy() for name in ("number", "length", "total"))
        self.internals, actions = under("internals/", saved), under("actions/", saved)
        self.actions.clear()
        self.actions.extend(dict(zip(actions, step, strict=True)) for step in zip(*actions.values(), strict=True))
        if self._in_order:
            self.reopen(self.number)
        try:
            exact = self._replay()
        except Exception:  # an environment that has diverged may refuse the old actions, and end its worker
            self.reopen(self.number + 1)
            exact = np.zeros(len(self.copies), bool)
        for part, values in zip(("states/", "masks/"), self.observations, strict=True):
            for name, value in values.items():
                exact &= (value == saved.get(part + name)).reshape(len(value), -1).all(1)
        if not exact.all():
            logger.warning(
                f"{(~exact).sum()} of {len(exact)} environments could not be replayed to where they were saved, "
                "and start a new episode. Everything else is restored, but the run will differ from an unbroken one."
            )
            self.restart(np.flatnonzero(~exact).tolist())

    def reopen(self, played: np.ndarray) -> None:
        self.envs.close()
        self.envs = self._make_vector_env(played)

    def _replay(self) -> np.ndarray:
        self.observations = self._reset(self.copies)
        matches, total = self.length <= len(self.actions), np.zeros(len(self.copies))
        for age, actions in zip(range(len(self.actions), 0, -1), self.actions, strict=True):
            copies = np.flatnonzero(matches & (self.length >= age)).tolist()
            if copies:
                result = self.envs.step(copies, {name: value[copies] for name, value in actions.items()})
                self._set_observations(copies, result.observations)
                matches[copies] = ~(result.terminated | result.truncated)
                total[copies] += result.reward
        return matches & (total == self.total)

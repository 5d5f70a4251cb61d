"""The running episodes of host environments, and how to bring new copies to the same point.

Pickling an environment fails or silently starts over for Box2D, MuJoCo and Atari. So every episode has a seed of
its own, and is restored by replaying its actions and comparing what the environment then shows.
"""

import logging
from collections import deque
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from rlcore import seeds
from rlcore.envs.vector import Columns, Observations, StepResult, VectorEnv, stack
from rlcore.policy.arrays import Arrays, Shape, under

MAX_REPLAY = 50_000
"""An episode that has run for more steps than this is not replayed."""

logger = logging.getLogger("rlcore")


def _with_rows(old: Arrays, rows: Sequence[int] | np.ndarray, new: Arrays) -> Columns:
    """A changed copy, since rollouts keep the old arrays."""
    changed = {name: value.copy() for name, value in old.items()}
    for name, value in changed.items():
        value[rows] = new[name]
    return changed


class Episodes:
    """What each copy shows and remembers now, and what it has done since its reset."""

    def __init__(
        self,
        make_vector_env: Callable[[np.ndarray], VectorEnv],
        count: int,
        internals: Mapping[str, Shape],
        seed: int,
        in_order: bool = False,
    ) -> None:
        """`make_vector_env` is told how many episodes each copy has had. That matters where they come `in_order`."""
        self._make_vector_env, self.copies, self.seed, self._in_order = (
            make_vector_env,
            list(range(count)),
            seed,
            in_order,
        )
        self.number, self.length = np.zeros(count, np.int64), np.zeros(count, np.int64)
        self.total = np.zeros(count)
        self.internals = {name: np.zeros((count, *shape), np.float32) for name, shape in internals.items()}
        self.actions: deque[Arrays] = deque(maxlen=MAX_REPLAY)
        self.pool = make_vector_env(self.number)
        try:
            self.seen = self._reset(self.copies)
        except BaseException:
            self.pool.close()
            raise

    def _reset(self, copies: Sequence[int]) -> Observations:
        stream = seeds.Stream.TRAINING_EPISODES
        return self.pool.reset(copies, [seeds.episode_seed(self.seed, stream, c, self.number[c]) for c in copies])

    def restart(self, copies: Sequence[int]) -> None:
        """Begin the next episode in `copies`."""
        self.number[copies] += 1
        self.length[copies], self.total[copies] = 0, 0
        self._show(copies, self._reset(copies))
        self.internals = _with_rows(self.internals, copies, dict.fromkeys(self.internals, 0))
        for _ in range(len(self.actions) - self.length.max()):
            self.actions.popleft()

    def step(self, actions: Arrays, internals: Columns, sums: np.ndarray, again: list[int] | None = None) -> StepResult:
        """Step all copies and restart those that end, whose count, return and length are added to `sums`.

        With `again`, only those copies step, in place of their last step, which failed.
        """
        if again is None:
            outcome = self.pool.step(self.copies, actions)
            self.actions.append(actions)
            self.seen, self.internals = outcome.seen, internals
            self.length += 1
        else:
            outcome = self._step_again(again, actions, internals)
        self.total += outcome.reward
        if ended := np.flatnonzero(outcome.terminated | outcome.truncated).tolist():
            whole = [copy for copy in ended if not outcome.failed[copy]]
            sums += len(whole), self.total[whole].sum(), self.length[whole].sum()
            self.restart(ended)
        return outcome

    def _step_again(self, copies: list[int], actions: Arrays, internals: Columns) -> StepResult:
        """The outcome has a row for every copy. Those of the others say that nothing has happened."""
        own_actions, own_internals = ({n: x[copies] for n, x in part.items()} for part in (actions, internals))
        seen, *scalars = self.pool.step(copies, own_actions)
        self.actions.append(_with_rows(self.actions.pop() if self.actions else actions, copies, own_actions))
        self._show(copies, seen)
        self.internals = _with_rows(self.internals, copies, own_internals)
        self.length[copies] += 1
        columns = [np.zeros(len(self.copies), values.dtype) for values in scalars]
        for column, values in zip(columns, scalars, strict=True):
            column[copies] = values
        return StepResult(self.seen, *columns)

    def _show(self, copies: Sequence[int], new: Observations) -> None:
        self.seen = Observations(*(_with_rows(old, copies, part) for old, part in zip(self.seen, new, strict=True)))

    def position(self) -> Columns:
        parts = {
            "states": self.seen.states,
            "masks": self.seen.masks,
            "internals": self.internals,
            "actions": stack(list(self.actions)) if self.actions else {},
        }
        nested = {f"{part}/{name}": value for part, values in parts.items() for name, value in values.items()}
        return {"number": self.number.copy(), "length": self.length.copy(), "total": self.total.copy(), **nested}

    def restore(self, position: Mapping[str, np.ndarray]) -> None:
        """Replay the saved episodes. A copy that does not arrive at the same point starts a new one."""
        self.number, self.length, self.total = (position[name].copy() for name in ("number", "length", "total"))
        self.internals, actions = under("internals/", position), under("actions/", position)
        self.actions.clear()
        self.actions.extend(dict(zip(actions, step, strict=True)) for step in zip(*actions.values(), strict=True))
        if self._in_order:
            self._reopen(self.number)
        try:
            exact = self._replay()
        except Exception:  # an environment that took another course may refuse the old actions, and end its worker
            self._reopen(self.number + 1)
            exact = np.zeros(len(self.copies), bool)
        for part, values in zip(("states/", "masks/"), self.seen, strict=True):
            for name, value in values.items():
                exact &= (value == position.get(part + name)).reshape(len(value), -1).all(1)
        if not exact.all():
            logger.warning(
                f"{(~exact).sum()} of {len(exact)} environments could not be replayed to where they were saved, "
                "and start a new episode. Everything else is restored, but the run will differ from an unbroken one."
            )
            self.restart(np.flatnonzero(~exact).tolist())

    def _reopen(self, played: np.ndarray) -> None:
        self.pool.close()
        self.pool = self._make_vector_env(played)

    def _replay(self) -> np.ndarray:
        self.seen = self._reset(self.copies)
        on_course, total = self.length <= len(self.actions), np.zeros(len(self.copies))
        for age, actions in zip(range(len(self.actions), 0, -1), self.actions, strict=True):
            copies = np.flatnonzero(on_course & (self.length >= age)).tolist()
            if copies:
                outcome = self.pool.step(copies, {name: value[copies] for name, value in actions.items()})
                self._show(copies, outcome.seen)
                on_course[copies] = ~(outcome.terminated | outcome.truncated)
                total[copies] += outcome.reward
        return on_course & (total == self.total)

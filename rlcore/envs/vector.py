"""Steps copies of a Gymnasium environment, and reads what they return into batches."""

import contextlib
import logging
import warnings
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from rlcore.envs.copies import Copy, mask_method
from rlcore.envs.loading import EnvFactory, folder_hint
from rlcore.envs.sandbox import working_in
from rlcore.errors import InputError, RlcoreError, RlcoreWarning, TrainingError
from rlcore.policy.arrays import Arrays
from rlcore.policy.interface import Interface, follow

Columns = dict[str, np.ndarray]
logger = logging.getLogger("rlcore")

FREE_ERRORS = 10
"""Under `on_error: restart`, so many errors are allowed on top of `max_error_rate`."""
IN_RESET = "in the reset"
STEP_ORDER = "step() must return (observation, reward, terminated, truncated, info)"

_AS_IS = {"float32": "fd", "int64": "l", "uint8": "B", "bool": "?"}
"""For a state's dtype, the codes of the arrays that need no check."""
_FLAGS = bool, np.bool_


class Observations(NamedTuple):
    """What some copies show, with one row for each."""

    states: Columns
    masks: Columns


class StepResult(NamedTuple):
    """The result of a step. After an episode's last step, `seen` is its real last observation."""

    seen: Observations
    reward: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    failed: np.ndarray
    """Where the step raised an error under `on_error: restart`. The row means nothing, and the copy needs a reset."""


class VectorEnv(Protocol):
    """Copies of an environment. They never reset by themselves, so the caller seeds every episode."""

    def reset(self, copies: Sequence[int], seeds: Sequence[int]) -> Observations:
        """Start an episode in each of `copies`, which are in increasing order."""

    def step(self, copies: Sequence[int], actions: Arrays) -> StepResult:
        """Step `copies`, with one row of `actions`, in the environment's values, for each."""

    def errors(self) -> int:
        """How often a copy has been built anew after an error."""

    def close(self) -> None: ...


def stack(rows: Sequence[Arrays]) -> Columns:
    return {name: np.array([row[name] for row in rows]) for name in rows[0]}


class SyncVectorEnv:
    """Copies in this process.

    Copy i has the number `first` + i in messages, and is built under `seed` + that number. With `exact`, numbers are
    read as float64.
    """

    def __init__(
        self,
        factory: EnvFactory,
        interface: Interface,
        count: int,
        seed: int = 0,
        *,
        first: int = 0,
        render: bool = False,
        exact: bool = False,
    ) -> None:
        self.factory, self.interface = factory, interface
        self._build_seed, self._first, self._render, self._exact = seed + first, first, render, exact
        self._folder = str(factory.folders[1])
        self.copies: list[Copy] = []
        self._seeds, self._episode_steps, self._resets = [0] * count, [0] * count, [0] * count
        self._steps, self._errors, self._stepped = 0, 0, [False] * count
        try:
            self.copies.extend(Copy(factory, self._build_seed + copy, render) for copy in range(count))
            if len({id(copy.env.unwrapped) for copy in self.copies}) < count:
                raise InputError(
                    f"{factory.settings.id} gives the same object every time, so its copies would disturb each other. "
                    "Use a class, or a function that builds a new environment."
                )
        except BaseException:
            self.close(quietly=True)
            raise
        self._has_mask_method = any(source.place == "method" for source in interface.masks.values())
        self._methods = [mask_method(copy.env) if self._has_mask_method else None for copy in self.copies]
        self._dtypes = {
            name: "float64" if exact and spec.dtype == "float32" else spec.dtype
            for name, spec in interface.states.items()
        }
        self._readers = [
            (name, leaf.path, spec.shape, "" if leaf.start or leaf.is_rescaled else _AS_IS[spec.dtype])
            for name, spec in interface.states.items()
            for leaf in [interface.state_leaves[name]]
        ]
        self._ends_when_empty = factory.settings.empty_mask == "terminate"
        self._ignores_info = not interface.masks and any(spec.choices for spec in interface.actions.values())

    def _empty(self, rows: int) -> Columns:
        return {name: np.empty((rows, *spec.shape), self._dtypes[name]) for name, spec in self.interface.states.items()}

    def _read(self, copy: int, observation: Any, info: Any, states: Columns, row: int) -> Columns:
        """Writes the states to their `row`, and returns the masks."""
        for name, path, shape, as_is in self._readers:
            value = follow(observation, path) if path else observation
            fits = type(value) is np.ndarray and value.shape == shape and value.dtype.char in as_is
            states[name][row] = value if fits else self.interface.read_state(name, value, exact=self._exact)
        if self.interface.masks:
            method = self._methods[copy]
            masks = method and self.copies[copy].sandbox.run(method)
            return self.interface.read_masks({"observation": observation, "info": info, "method": masks})
        if self._ignores_info and info and follow(info, ("action_mask",)) is not None:
            self._ignores_info = False
            message = 'info["action_mask"] is ignored, because reset() does not return one too.'
            warnings.warn(message, RlcoreWarning, stacklevel=1)
        return {}

    def reset(self, copies: Sequence[int], seeds: Sequence[int]) -> Observations:
        states, pairs = self._empty(len(copies)), enumerate(zip(copies, seeds, strict=True))
        with working_in(self._folder):
            masks = [self._read(copy, *self._reset(copy, int(seed)), states, row) for row, (copy, seed) in pairs]
        return Observations(states, stack(masks))

    def _reset(self, copy: int, seed: int) -> tuple[Any, Any]:
        while True:
            self._seeds[copy], self._episode_steps[copy] = seed, 0
            self._resets[copy] += 1
            try:
                return self.copies[copy].reset(seed)
            except (Exception, SystemExit) as error:
                self._recover(copy, error, IN_RESET)
                seed = (seed + 4) % 2**31  # another seed of the same stream

    def step(self, copies: Sequence[int], actions: Arrays) -> StepResult:
        states, rows = self._empty(len(copies)), []
        self._steps += len(copies)
        with working_in(self._folder):
            for row, (copy, action) in enumerate(zip(copies, self.interface.each_action(actions), strict=True)):
                own = self.copies[copy]
                self._episode_steps[copy] += 1
                self._stepped[copy] = True
                try:
                    result = own.sandbox.run(own.env.step, action)
                except (Exception, SystemExit) as error:
                    self._recover(copy, error, f"at step {self._episode_steps[copy]}")
                    for column in states.values():
                        column[row] = 0
                    rows.append((self.interface.completed({}), 0.0, False, True, True))
                    continue
                observation, reward, terminated, truncated, info = _checked(result)
                masks = self._read(copy, observation, info, states, row)
                if self._ends_when_empty and not all(mask.any(-1).all() for mask in masks.values()):
                    terminated = True
                rows.append((masks, reward, terminated, truncated, False))
        all_masks, *scalars = zip(*rows, strict=True)
        return StepResult(Observations(states, stack(all_masks)), *map(np.array, scalars))

    def _recover(self, copy: int, error: BaseException, when: str) -> None:
        """Build the copy anew, or raise an error that says where it failed."""
        settings = self.factory.settings
        if isinstance(error, RlcoreError):
            raise error
        problem = (
            f"The environment failed in copy {self._first + copy}, {when} of the episode with seed "
            f"{self._seeds[copy]}: {type(error).__name__}: {error}{folder_hint(error, self.factory.folders[1])}"
        )
        if settings.on_error != "restart":
            raise TrainingError(
                f"{problem}\nWith environment.on_error: restart, such an episode is dropped."
            ) from error
        self._errors += 1
        if self._errors > FREE_ERRORS + settings.max_error_rate * self._steps:
            raise TrainingError(
                f"{problem}\nThat makes {self._errors} errors in {self._steps:,} steps, which is beyond "
                f"environment.max_error_rate, {settings.max_error_rate:g}."
            ) from error
        if self._errors == 1:
            logger.warning(f"{problem}. Such episodes are dropped, and their copies are built anew.")
        if self.factory.is_instance:
            return
        self._methods[copy] = None
        self.copies[copy].close(quietly=True)
        self.copies[copy] = new = Copy(self.factory, self._build_seed + copy, self._render)
        self._methods[copy], self._stepped[copy] = mask_method(new.env) if self._has_mask_method else None, False
        for _ in range(self._resets[copy] if self.factory.behavior.episodes == "by reset" else 0):
            with contextlib.suppress(Exception):  # It goes on in the data from where the old copy failed.
                new.reset(self._seeds[copy])

    def errors(self) -> int:
        return self._errors

    def close(self, quietly: bool = False) -> None:
        """A copy that never took a step may well fail to close, as when it writes a report then."""
        self._methods = []
        while self.copies:
            self.copies.pop().close(quietly or not self._stepped[len(self.copies)])


def _checked(result: Any) -> tuple[Any, float, bool, bool, Any]:
    """What `step` returned, with a plain number and plain flags."""
    if not isinstance(result, tuple | list) or len(result) != 5:
        raise InputError(f"The environment's {STEP_ORDER}.")
    observation, reward, terminated, truncated, info = result
    if not (isinstance(terminated, _FLAGS) and isinstance(truncated, _FLAGS) and type(info) is dict):
        if isinstance(reward, _FLAGS) and isinstance(terminated, float | np.floating):
            raise InputError(
                f"The environment gave {reward} as its reward and {terminated} as terminated. {STEP_ORDER}."
            )
        terminated, truncated = _flag("terminated", terminated), _flag("truncated", truncated)
        if isinstance(info, (*_FLAGS, int, float, np.number)):
            raise InputError(f"The environment gave {info!r} as info, which must be a dict. {STEP_ORDER}.")
    try:
        number = reward if isinstance(reward, float) else float(np.asarray(reward).item())
    except (TypeError, ValueError):
        raise InputError(f"The environment's reward must be one number, not {reward!r:.80}.") from None
    return observation, number, terminated, truncated, info


def _flag(name: str, value: Any) -> bool:
    if value is None or (isinstance(value, Mapping) and not value):
        return False
    array = np.asarray(value, object if isinstance(value, list | tuple) else None)
    if array.size != 1 or array.item() not in (0, 1):
        raise InputError(f"The environment gave {value!r:.80} as {name}, which must be true or false. {STEP_ORDER}.")
    return bool(array.item())


class InOrder:
    """Copies that each move on through the same episodes at every reset, made to take turns.

    Copy c plays the episodes `first` + c, `first` + c + `count` and so on, and is reset past the others. `played` says
    how many turns each has had already.
    """

    def __init__(self, pool: VectorEnv, count: int, first: int, played: np.ndarray | int = 0) -> None:
        self._pool, self._count = pool, count
        self._behind = first + np.arange(count) + count * np.asarray(played)

    def reset(self, copies: Sequence[int], seeds: Sequence[int]) -> Observations:
        while pairs := [(copy, seed) for copy, seed in zip(copies, seeds, strict=True) if self._behind[copy]]:
            skipping, their_seeds = map(list, zip(*pairs, strict=True))
            self._pool.reset(skipping, their_seeds)
            self._behind[skipping] -= 1
        self._behind[list(copies)] = self._count - 1
        return self._pool.reset(copies, seeds)

    def step(self, copies: Sequence[int], actions: Arrays) -> StepResult:
        return self._pool.step(copies, actions)

    def errors(self) -> int:
        return self._pool.errors()

    def close(self) -> None:
        self._pool.close()

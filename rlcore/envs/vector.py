"""Vector envs: several copies of a Gymnasium environment that are stepped together, with results in batches.

Each copy occupies a numbered env slot. Unlike Gymnasium's vector envs, these can step any subset of their slots.
"""

import contextlib
import logging
import warnings
from collections.abc import Mapping, Sequence
from copy import deepcopy
from typing import Any, NamedTuple, Protocol

import numpy as np

from rlcore.envs.info import EpisodeMetrics, look_up
from rlcore.envs.loading import EnvFactory, folder_hint
from rlcore.envs.sandbox import working_in
from rlcore.envs.sandboxed import SandboxedEnv
from rlcore.envs.variables import read_variables
from rlcore.envs.wrappers import wrapper_chain
from rlcore.errors import InputError, RlcoreError, RlcoreWarning, TrainingError
from rlcore.policy import Arrays
from rlcore.policy.interface import Interface, follow

Columns = dict[str, np.ndarray]
logger = logging.getLogger("rlcore")

_FREE_ERRORS = 10
"""Under `on_error: restart`, this many errors are allowed in addition to `max_error_rate`."""
IN_RESET = "in the reset"
_STEP_ORDER = "step() must return (observation, reward, terminated, truncated, info)"

_TRUSTED_DTYPE_CODES = {"float32": "fd", "int64": "l", "uint8": "B", "bool": "?"}
"""For a state's dtype, the NumPy type codes of the arrays that can be copied without a range check."""
_BOOLS = bool, np.bool_


class Observations(NamedTuple):
    """A batch of states and action masks, by name, with one row for each env slot."""

    states: Columns
    masks: Columns

    def rows(self, index: Any) -> "Observations":
        return Observations(row_of(self.states, index), row_of(self.masks, index))


class StepResult(NamedTuple):
    """The result of a step, with a row for each env slot. At an episode's end, it has the last observation."""

    observations: Observations
    reward: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    failed: np.ndarray
    """True where the step raised under `on_error: restart`. That row is invalid, and its slot needs a reset."""
    costs: np.ndarray
    """A column for each metric in the factory's `costs`, with what the step has added to it."""


class VectorEnv(Protocol):
    """There is no autoreset: the caller resets each slot itself, and so chooses the seed of every episode."""

    def reset(self, slots: Sequence[int], seeds: Sequence[int]) -> Observations:
        """Start an episode in each of `slots`, which must be in increasing order."""

    def step(self, slots: Sequence[int], actions: Arrays) -> StepResult:
        """Step each of `slots` with its row of `actions`, which are in the environment's units."""

    def episode_metrics(self, slots: Sequence[int]) -> list[dict[str, float]]:
        """For each slot, the numbers in `info`, reduced over the steps since its last reset."""

    def step_metrics(self, slots: Sequence[int], names: Sequence[str]) -> np.ndarray:
        """A row for each slot, with these numbers of its latest `info`. One that is missing is NaN."""

    def latest_observations(self, slots: Sequence[int], with_info: bool) -> list[tuple[Any, Any]]:
        """For each slot, a copy of the latest observation as the environment gave it, and its `info` or None."""

    def errors(self, slots: Sequence[int]) -> list[int]:
        """How many times each slot's copy has been rebuilt after an error."""

    def close(self) -> None: ...


def stack(rows: Sequence[Arrays]) -> Columns:
    return {name: np.array([row[name] for row in rows]) for name in rows[0]}


def row_of(columns: Arrays, index: Any) -> Columns:
    return {name: value[index] for name, value in columns.items()}


def concatenated(parts: Sequence[Any]) -> Any:
    """Joins the rows of equally nested lists, mappings, named tuples and arrays."""
    first = parts[0]
    if isinstance(first, list):
        return [item for part in parts for item in part]
    if isinstance(first, dict):
        return {name: concatenated([part[name] for part in parts]) for name in first}
    if isinstance(first, tuple):
        return type(first)(*map(concatenated, zip(*parts, strict=True)))
    return np.concatenate(parts)


class SyncVectorEnv:
    """A vector env whose copies all run in this process.

    In a worker, `first_slot` is the number of slot 0 among the slots of all workers. That number appears in messages,
    and is added to `seed` when a copy is built. With `float64`, float states are not rounded to float32.
    """

    def __init__(
        self,
        factory: EnvFactory,
        interface: Interface,
        count: int,
        seed: int = 0,
        *,
        first_slot: int = 0,
        render: bool = False,
        float64: bool = False,
    ) -> None:
        self.factory, self.interface = factory, interface
        self._build_seed, self._first_slot, self._render, self._float64 = seed + first_slot, first_slot, render, float64
        self._folder = str(factory.folders[1])
        self.copies: list[SandboxedEnv] = []
        self._seeds, self._episode_steps, self._resets = [0] * count, [0] * count, [0] * count
        self._steps, self._errors = 0, [0] * count
        self._metrics: dict[int, EpisodeMetrics] = {}
        self._latest: dict[int, tuple[Any, Any]] = {}
        try:
            self.copies.extend(SandboxedEnv(factory, self._build_seed + slot, render) for slot in range(count))
            if len({id(copy.env.unwrapped) for copy in self.copies}) < count:
                raise InputError(
                    f"{factory.settings.id} gives the same object every time, so its copies would share their state. "
                    "Use a class, or a function that builds a new environment."
                )
        except BaseException:
            self.close()
            raise
        self._has_mask_method = any(source.place == "method" for source in interface.masks.values())
        self._dtypes = {
            name: "float64" if float64 and spec.dtype == "float32" else spec.dtype
            for name, spec in interface.states.items()
        }
        self._readers = [
            (name, leaf.path, spec.shape, "" if leaf.start or leaf.is_rescaled else _TRUSTED_DTYPE_CODES[spec.dtype])
            for name, spec in interface.states.items()
            for leaf in [interface.state_leaves[name]]
        ]
        self._terminates_on_empty_mask = factory.settings.empty_mask == "terminate"
        self._warns_of_late_mask = not interface.masks and any(spec.choices for spec in interface.actions.values())

    def _allocate(self, rows: int) -> Columns:
        return {name: np.empty((rows, *spec.shape), self._dtypes[name]) for name, spec in self.interface.states.items()}

    def _read(self, slot: int, observation: Any, info: Any, states: Columns, row: int) -> Columns:
        """Write an observation into one `row` of `states`, and return its masks."""
        self._latest[slot] = observation, info
        for name, path, shape, trusted_codes in self._readers:
            value = follow(observation, path) if path else observation
            fits = type(value) is np.ndarray and value.shape == shape and value.dtype.char in trusted_codes
            states[name][row] = value if fits else self.interface.read_state(name, value, exact=self._float64)
        if self.interface.masks:
            method = self.copies[slot].action_masks if self._has_mask_method else None
            masks = method and self.copies[slot].sandbox.run(method)
            return self.interface.read_masks({"observation": observation, "info": info, "method": masks})
        if self._warns_of_late_mask and info and follow(info, ("action_mask",)) is not None:
            self._warns_of_late_mask = False
            message = 'info["action_mask"] is ignored, because reset() does not return one too.'
            warnings.warn(message, RlcoreWarning, stacklevel=1)
        return {}

    def reset(self, slots: Sequence[int], seeds: Sequence[int]) -> Observations:
        states, pairs = self._allocate(len(slots)), enumerate(zip(slots, seeds, strict=True))
        with working_in(self._folder):
            masks = [self._read(slot, *self._reset(slot, int(seed)), states, row) for row, (slot, seed) in pairs]
        return Observations(states, stack(masks))

    def _reset(self, slot: int, seed: int) -> tuple[Any, Any]:
        while True:
            self._seeds[slot], self._episode_steps[slot] = seed, 0
            self._resets[slot] += 1
            try:
                observation, info = self.copies[slot].reset(seed)
                self._metrics[slot] = EpisodeMetrics(self.factory.reductions, info)
                return observation, info
            except (Exception, SystemExit) as error:
                self._recover(slot, error, IN_RESET)
                seed = (seed + 4) % 2**31  # The two lowest bits name the seed's stream, and must not change.

    def step(self, slots: Sequence[int], actions: Arrays) -> StepResult:
        states, costs = self._allocate(len(slots)), self.factory.costs
        rows: list[tuple] = []
        self._steps += len(slots)
        with working_in(self._folder):
            for row, (slot, action) in enumerate(zip(slots, self.interface.each_action(actions), strict=True)):
                copy = self.copies[slot]
                self._episode_steps[slot] += 1
                copy.has_stepped = True
                try:
                    result = copy.sandbox.run(copy.env.step, action)
                except (Exception, SystemExit) as error:
                    self._recover(slot, error, f"at step {self._episode_steps[slot]}")
                    for column in states.values():
                        column[row] = 0
                    rows.append((self.interface.with_default_masks({}), 0.0, False, True, True, [0.0] * len(costs)))
                    continue
                observation, reward, terminated, truncated, info = _checked_step(result)
                masks = self._read(slot, observation, info, states, row)
                if isinstance(info, dict) and info:
                    self._metrics[slot].add(info)
                if self._terminates_on_empty_mask and not all(mask.any(-1).all() for mask in masks.values()):
                    terminated = True
                rows.append((masks, reward, terminated, truncated, False, costs and self._metrics[slot].costs(costs)))
        all_masks, *scalars = zip(*rows, strict=True)
        return StepResult(Observations(states, stack(all_masks)), *map(np.array, scalars))

    def _recover(self, slot: int, error: BaseException, when: str) -> None:
        """Rebuild the slot's copy if `on_error` allows it. Otherwise raise an error that says where it failed."""
        settings = self.factory.settings
        if isinstance(error, RlcoreError):
            raise error
        problem = (
            f"The environment failed in copy {self._first_slot + slot}, {when} of the episode with seed "
            f"{self._seeds[slot]}: {type(error).__name__}: {error}{folder_hint(error, self.factory.folders[1])}"
        )
        if settings.on_error != "restart":
            advice = "With environment.on_error: restart, such an episode is dropped."
            raise TrainingError(f"{problem}\n{advice}") from error
        self._errors[slot] += 1
        if (errors := sum(self._errors)) > _FREE_ERRORS + settings.max_error_rate * self._steps:
            raise TrainingError(
                f"{problem}\nThat makes {errors} errors in {self._steps:,} steps, which is beyond "
                f"environment.max_error_rate, {settings.max_error_rate:g}."
            ) from error
        if errors == 1:
            logger.warning(f"{problem}. Such episodes are dropped, and their copies are rebuilt.")
        if self.factory.is_instance:
            return
        self._latest.pop(slot, None)
        self._metrics[slot] = EpisodeMetrics({}, {})
        self.copies[slot].close()
        self.copies[slot] = new = SandboxedEnv(self.factory, self._build_seed + slot, self._render)
        for _ in range(self._resets[slot] if self.factory.behavior.episodes == "by reset" else 0):
            with contextlib.suppress(Exception):  # Skip ahead to the episode where the old copy failed.
                new.reset(self._seeds[slot])

    def episode_metrics(self, slots: Sequence[int]) -> list[dict[str, float]]:
        return [self._metrics[slot].values() for slot in slots]

    def step_metrics(self, slots: Sequence[int], names: Sequence[str]) -> np.ndarray:
        infos = (self._latest.get(slot, (None, None))[1] for slot in slots)
        return np.array([[look_up(x, name) if isinstance(x, dict) else None for name in names] for x in infos], float)

    def latest_observations(self, slots: Sequence[int], with_info: bool) -> list[tuple[Any, Any]]:
        return [(deepcopy(self._latest[slot][0]), self._latest[slot][1] if with_info else None) for slot in slots]

    def errors(self, slots: Sequence[int]) -> list[int]:
        return [self._errors[slot] for slot in slots]

    def code(self, slot: int) -> tuple[Any, ...]:
        """What has built the slot's copy, and the classes of that copy and its wrappers."""
        return self.factory.given, *map(type, wrapper_chain(self.copies[slot].env))

    def variables(self, slots: Sequence[int]) -> list[dict[str, str]]:
        return [read_variables(self.code(slot)) for slot in slots]

    def close(self, quietly: bool = False) -> None:
        """Errors are logged, except with `quietly` and for unused copies, whose `close` may expect an episode."""
        self._latest.clear()  # An `info` may refer to its environment, which may hold a licence until it is collected.
        self._metrics.clear()
        while self.copies:
            copy = self.copies.pop()
            copy.close(warn=copy.has_stepped and not quietly)


def _checked_step(result: Any) -> tuple[Any, float, bool, bool, Any]:
    """Validate what `step` returned, and convert the reward to a float and the two flags to bools."""
    if not isinstance(result, tuple | list) or len(result) != 5:
        raise InputError(f"The environment's {_STEP_ORDER}.")
    observation, reward, terminated, truncated, info = result
    if not (isinstance(terminated, _BOOLS) and isinstance(truncated, _BOOLS) and type(info) is dict):
        if isinstance(reward, _BOOLS) and isinstance(terminated, float | np.floating):
            swapped = f"{reward} as its reward and {terminated} as terminated"
            raise InputError(f"The environment gave {swapped}. {_STEP_ORDER}.")
        terminated, truncated = _flag("terminated", terminated), _flag("truncated", truncated)
        if isinstance(info, (*_BOOLS, int, float, np.number)):
            raise InputError(f"The environment gave {info!r} as info, which must be a dict. {_STEP_ORDER}.")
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
        raise InputError(f"The environment gave {value!r:.80} as {name}, which must be true or false. {_STEP_ORDER}.")
    return bool(array.item())


class VectorEnvWrapper:
    """A base class that forwards every call to the wrapped vector env."""

    def __init__(self, envs: VectorEnv) -> None:
        self.envs = envs

    def step(self, slots: Sequence[int], actions: Arrays) -> StepResult:
        return self.envs.step(slots, actions)

    def episode_metrics(self, slots: Sequence[int]) -> list[dict[str, float]]:
        return self.envs.episode_metrics(slots)

    def step_metrics(self, slots: Sequence[int], names: Sequence[str]) -> np.ndarray:
        return self.envs.step_metrics(slots, names)

    def latest_observations(self, slots: Sequence[int], with_info: bool) -> list[tuple[Any, Any]]:
        return self.envs.latest_observations(slots, with_info)

    def errors(self, slots: Sequence[int]) -> list[int]:
        return self.envs.errors(slots)

    def close(self) -> None:
        self.envs.close()


class SequentialEpisodes(VectorEnvWrapper):
    """Shares out the episodes of an environment that starts the next episode of a fixed sequence at every reset.

    Slot i plays the episodes `first` + i, `first` + i + `count` and so on, and skips the others by extra resets.
    `played` is the number of episodes that each slot has played already.
    """

    def __init__(self, envs: VectorEnv, count: int, first: int, played: np.ndarray | int = 0) -> None:
        super().__init__(envs)
        self._count, self._to_skip = count, first + np.arange(count) + count * np.asarray(played)

    def reset(self, slots: Sequence[int], seeds: Sequence[int]) -> Observations:
        while behind := {slot: seed for slot, seed in zip(slots, seeds, strict=True) if self._to_skip[slot]}:
            self.envs.reset(list(behind), list(behind.values()))
            self._to_skip[list(behind)] -= 1
        self._to_skip[list(slots)] = self._count - 1
        return self.envs.reset(slots, seeds)

"""What can play an episode: a policy, the user's own controller, random actions and constant actions."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from rlcore import seeds
from rlcore.envs import Inspection
from rlcore.envs.importing import import_in_sandbox, import_sandboxes
from rlcore.envs.probe import random_actions
from rlcore.envs.sandbox import Sandbox, working_in
from rlcore.envs.vector import Columns, VectorEnv, row_of
from rlcore.errors import InputError
from rlcore.policy import NUMPY, Interface, Policy, Spec
from rlcore.policy.distributions import Fixed
from rlcore.policy.interface import follow

Act = Callable[[Columns, Columns, Columns], tuple[Columns, Columns]]
"""Maps a batch of (states, masks, internals) to (actions in the environment's units, next internals)."""


@dataclass(frozen=True)
class Player:
    start: Callable[[VectorEnv, Sequence[int], Sequence[int]], tuple[Act, Columns]]
    """Called after some env slots have been reset with these seeds. Returns their first internals, a row for each."""
    one_at_a_time: bool = False
    """Whether episodes that are played side by side would affect each other."""


def policy_player(policy: Policy, rng: np.random.Generator | None) -> Player:
    def start(envs: VectorEnv, slots: Sequence[int], _: Sequence[int]) -> tuple[Act, Columns]:
        internals = {name: np.repeat(x[None], len(slots), 0) for name, x in policy.initial_internals().items()}
        return partial(policy.act_batch, rng=rng), internals

    return Player(start, one_at_a_time=policy.actor.samples)


def random_player(interface: Interface) -> Player:
    """Uniformly random actions that obey the masks. Each episode has its own generator."""

    def act(states: Columns, masks: Columns, internals: Columns) -> tuple[Columns, Columns]:
        rows = [random_actions(interface, row_of(masks, [row]), rng) for row, rng in enumerate(internals["rng"])]
        return {name: np.concatenate([row[name] for row in rows]) for name in interface.actions}, internals

    def start(envs: VectorEnv, slots: Sequence[int], reset_seeds: Sequence[int]) -> tuple[Act, Columns]:
        return act, {"rng": np.array([seeds.generator(seed, seeds.Stream.BASELINE) for seed in reset_seeds])}

    return Player(start)


def constant_players(interface: Interface, levels: int) -> dict[str, Player]:
    """Actions that have all their elements at one of `levels` points of their range, by names such as `action=1`.

    Where a mask forbids the value, the lowest allowed one is played.
    """

    def value(spec: Spec, level: float) -> np.ndarray:
        wanted = np.rint(level * (spec.possible.sum(-1) - 1)) if spec.choices else 2 * level - 1
        return np.full(spec.shape, wanted, np.float32)

    def actions(level: float, rows: int, masks: Columns) -> Columns:
        specs = interface.actions.items()
        modes = {name: Fixed(NUMPY, spec, (rows,), value(spec, level), masks.get(name)).mode() for name, spec in specs}
        return interface.to_environment(NUMPY, modes)

    def player(level: float) -> Player:
        def act(states: Columns, masks: Columns, internals: Columns) -> tuple[Columns, Columns]:
            return actions(level, len(next(iter(states.values()))), masks), internals

        return Player(lambda *_: (act, {}))

    def text(values: np.ndarray) -> str:
        numbers = [f"{round(number, 6):g}" for number in values.ravel().astype(float)]
        return numbers[0] if len(set(numbers)) == 1 else f"[{', '.join(numbers)}]"

    return {
        ", ".join(f"{name}={text(values)}" for name, values in actions(level, 1, {}).items()): player(level)
        for level in np.linspace(0, 1, levels)
    }


def controller_player(controller: str | Callable[..., Any], inspection: Inspection) -> Player:
    """A function from the environment's own observation to its action, or a class or `file.py:name` of one.

    Before each episode, its `reset()` is called. A class without one gets a new instance instead. It runs in the
    environment's working folder, with global random generators of its own. It may keep state, so it plays one
    episode at a time.
    """
    found, sandbox = _imported(controller, inspection) if isinstance(controller, str) else (controller, Sandbox())
    sandbox.expect_draws(from_numpy=True, from_python=True)
    current = None if inspect.isclass(found) else found

    def call(function: Callable[..., Any], *arguments: Any) -> Any:
        try:
            with working_in(str(inspection.factory.folders[1])):
                return sandbox.run(function, *arguments)
        except (Exception, SystemExit) as error:
            raise InputError(f"The controller failed: {type(error).__name__}: {error}") from error

    def start(envs: VectorEnv, slots: Sequence[int], reset_seeds: Sequence[int]) -> tuple[Act, Columns]:
        nonlocal current
        sandbox.seed(seeds.key(reset_seeds[0], seeds.Stream.BASELINE))
        if inspect.isclass(found) and not hasattr(current, "reset"):
            current = call(found)
        if hasattr(current, "reset"):
            call(current.reset)  # type: ignore[union-attr]
        function: Any = current
        wants_info = _has_parameter(function, "info")

        def act(states: Columns, masks: Columns, internals: Columns) -> tuple[Columns, Columns]:
            ((observation, info),) = envs.latest_observations(slots, wants_info)
            action = call(partial(function, info=info) if wants_info else function, observation)
            return _checked_action(action, inspection, masks), internals

        return act, {}

    return Player(start, one_at_a_time=True)


def _imported(source: str, inspection: Inspection) -> tuple[Any, Sandbox]:
    where, _, name = source.rpartition(":")
    try:
        module = import_in_sandbox(where, *inspection.factory.folders)
        found = getattr(module, name)
    except (Exception, SystemExit) as error:
        raise InputError(f"Cannot import {source}: {str(error).replace(f'module {where!r}', where)}") from None
    if not callable(found):
        raise InputError(f"{source} must be a function or a class, not a {type(found).__name__}.")
    return found, Sandbox(0, *filter(None, [import_sandboxes.get(module)]))


def _has_parameter(function: Any, name: str) -> bool:
    try:
        return name in list(inspect.signature(function).parameters)[1:]
    except (TypeError, ValueError):
        return False


def _checked_action(action: Any, inspection: Inspection, masks: Columns) -> Columns:
    """A controller's action as a batch of one row. It must be in the action space, but not in `action_range`."""
    interface, columns = inspection.interface, {}
    try:
        for name, spec in interface.actions.items():
            leaf = interface.action_leaves[name]
            given = np.asarray(follow(action, leaf.path)).reshape(1, *spec.shape)
            if given.dtype.kind not in "biuf" or not np.isfinite(given).all():
                raise ValueError
            columns[name] = given.astype(leaf.dtype)
            if np.dtype(leaf.dtype).kind != "f" and (columns[name] != given).any():
                raise ValueError
        is_valid = inspection.action_space.contains(interface.action_at(columns, 0))
    except (TypeError, ValueError, OverflowError):
        is_valid = False
    if not is_valid:
        raise InputError(f"The controller gave {action!r:.80}, which is not in the space {inspection.action_space}.")
    for name, mask in masks.items():
        start = np.reshape(interface.action_leaves[name].start, -1)
        choices = columns[name].astype(np.int64).ravel() - start
        if not mask.reshape(len(choices), -1)[np.arange(len(choices)), choices].all():
            raise InputError(f"The controller gave {action!r:.80}, which the mask of {name!r} forbids.")
    return columns

"""`rlcore check`: reports an environment's spaces and behaviour, and the returns of random and constant actions."""

import time
from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from rlcore import seeds
from rlcore.config import EnvironmentSettings, EvaluationSettings, Settings, resolve
from rlcore.envs import Inspection, Source, factory_for, inspect
from rlcore.envs.behavior import Behavior
from rlcore.envs.probe import random_actions
from rlcore.envs.vector import Columns
from rlcore.evaluation.episodes import DIFFERING_COPIES, Act, Evaluator
from rlcore.policy import NUMPY, Interface, Spec
from rlcore.policy.distributions import Fixed
from rlcore.training.settings import units_note

MAX_STEPS = 2_000
"""An episode of the check is cut off after this many steps."""
_CONSTANT_LEVELS = 5
"""Constant actions are tried at this many evenly spaced points of the action range."""
_SCORED = seeds.Stream.SCORED_EPISODES


@dataclass(frozen=True)
class Report:
    """What `check` found."""

    states: dict[str, str]
    actions: dict[str, str]
    masks: dict[str, str]
    """Where each masked action's mask is found."""
    driver: str
    """The driver that `auto` would choose."""
    steps_per_second: float
    """The speed of one copy under random actions."""
    seeding_works: bool
    random_return: float
    constant_returns: dict[str, float]
    """The mean return of each constant action. Where a mask forbids it, the lowest allowed value is played."""
    notes: tuple[str, ...]


def _random_policy(interface: Interface, rng: np.random.Generator) -> Act:
    return lambda states, masks, internals: (random_actions(interface, masks, rng), internals)


def _constant_policy(interface: Interface, level: float) -> Act:
    """A policy that sets every action element to the fraction `level` of its range."""

    def value(spec: Spec) -> np.ndarray:
        wanted = np.rint(level * (spec.possible.sum(-1) - 1)) if spec.choices else 2 * level - 1
        return np.full(spec.shape, wanted, np.float32)

    def act(states: Columns, masks: Columns, internals: Columns) -> tuple[Columns, Columns]:
        actions = {
            n: Fixed(NUMPY, spec, (1,), value(spec), masks.get(n)).mode() for n, spec in interface.actions.items()
        }
        return interface.to_environment(NUMPY, actions), internals

    return act


def _constant_policies(interface: Interface) -> dict[str, Act]:
    """The distinct constant policies across the action range, keyed by a description such as `action=1`."""

    def text(value: np.ndarray) -> str:
        numbers = [f"{number:g}" for number in value.ravel().astype(float)]
        return numbers[0] if len(set(numbers)) == 1 else f"[{', '.join(numbers)}]"

    found = {}
    for level in np.linspace(0, 1, _CONSTANT_LEVELS):
        act = _constant_policy(interface, level)
        found[", ".join(f"{name}={text(value)}" for name, value in act({}, {}, {})[0].items())] = act
    return found


def _seeding_note(behavior: Behavior) -> str | None:
    """A note on seeding problems that `Behavior.notes` does not cover."""
    if behavior.episodes == "noisy":
        return (
            "The same seed and actions gave another episode. That is fine, but runs and scores will not repeat "
            "exactly, and a resumed run starts new episodes."
        )
    if behavior.episodes == "fixed" and behavior.draws:
        return "Two seeds gave the same episode. If reset() always sets the same seed, a score rests on one episode."
    if behavior.copies_differ:
        return f"Two copies differ under the same seed, as the constructor is random. {DIFFERING_COPIES} are scored."
    return None


def check(environment: Source | Mapping[str, Any] | EnvironmentSettings, episodes: int = 10, seed: int = 0) -> Report:
    """Play `episodes` with random actions, and as many with each of a few constant ones."""
    given = {"training": {"seed": seed}, "evaluation": {"episodes": episodes, "count": 1}}
    settings = resolve(Settings, {"environment": "-"}, given)
    episodes, seed = settings.evaluation.episodes, settings.training.seed
    factory = factory_for(environment)
    inspection = inspect(factory, "auto", may_block=factory.settings.count == 1)
    interface, behavior, units = inspection.interface, inspection.behavior, inspection.units
    with closing(Evaluator(inspection, interface, settings.evaluation, seed)) as evaluator:
        play = partial(evaluator.play_function, internals={}, stream=_SCORED, episodes=episodes, one_at_a_time=True)
        constant = {name: play(act, max_steps=MAX_STEPS) for name, act in _constant_policies(interface).items()}
        started, steps = time.perf_counter(), evaluator.steps
        random = play(_random_policy(interface, seeds.generator(seed, seeds.Stream.BASELINE)), max_steps=MAX_STEPS)
        speed = (evaluator.steps - steps) / (time.perf_counter() - started)
    seeding_note = _seeding_note(behavior)
    notes = [*inspection.notes, *filter(None, [seeding_note, units_note(units) if units else None])]
    if any(result.cut_off for result in (random, *constant.values())):
        notes.append(
            f"Some episodes had not ended after {MAX_STEPS:,} steps, and were cut off there. "
            "If they never end, set environment.max_episode_steps."
        )
    notes += [
        f"Action {name!r} has no finite bounds, so only a span of 2 was tried. environment.action_range sets one."
        for name, spec in interface.actions.items()
        if spec.type == "float" and not spec.is_bounded
    ]
    return Report(
        states={name: spec.describe() for name, spec in interface.states.items()},
        actions={name: spec.describe() for name, spec in interface.actions.items()},
        masks={name: source.describe() for name, source in interface.masks.items()},
        driver="compiled" if inspection.compilable else "host",
        steps_per_second=speed,
        seeding_works=behavior.is_reproducible and not seeding_note,
        random_return=random.mean,
        constant_returns={name: result.mean for name, result in constant.items()},
        notes=tuple(notes),
    )


def random_return(inspection: Inspection, max_steps: int, episodes: int, seconds: float) -> float:
    """The mean return of random allowed actions. It plays as many of `episodes` as fit in about `seconds`."""
    evaluation = EvaluationSettings(max_steps=max_steps, count=1)
    act = _random_policy(inspection.interface, seeds.generator(0, seeds.Stream.BASELINE))
    with closing(Evaluator(inspection, inspection.interface, evaluation, 0)) as evaluator:
        play = partial(evaluator.play_function, act, {}, _SCORED, one_at_a_time=True)
        started, first = time.monotonic(), play(1)
        affordable = min(episodes, int(seconds / (time.monotonic() - started)))
        return (play(affordable) if affordable > 1 else first).mean

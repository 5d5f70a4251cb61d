"""Reports what an environment offers and what simple policies score on it, before anything is trained."""

import time
from collections.abc import Mapping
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
from rlcore.policy.arrays import NUMPY
from rlcore.policy.distributions import Fixed
from rlcore.policy.interface import Interface
from rlcore.policy.specs import Spec
from rlcore.training.settings import units_note

MAX_STEPS = 2_000
"""An episode of the check is cut off after this many steps."""
LEVELS = 5
"""The most constant actions that are tried."""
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
    """Of one copy, with random actions."""
    seeding_works: bool
    random_return: float
    constant_returns: dict[str, float]
    """By action. Where a mask forbids the action, the lowest allowed value stands in."""
    notes: tuple[str, ...]


def _random(interface: Interface, rng: np.random.Generator) -> Act:
    return lambda states, masks, internals: (random_actions(interface, masks, rng), internals)


def _constant(interface: Interface, level: float) -> Act:
    """Every element at the same share `level` of its range."""

    def value(spec: Spec) -> np.ndarray:
        wanted = np.rint(level * (spec.possible.sum(-1) - 1)) if spec.choices else 2 * level - 1
        return np.full(spec.shape, wanted, np.float32)

    def act(states: Columns, masks: Columns, internals: Columns) -> tuple[Columns, Columns]:
        actions = {
            n: Fixed(NUMPY, spec, (1,), value(spec), masks.get(n)).mode() for n, spec in interface.actions.items()
        }
        return interface.to_environment(NUMPY, actions), internals

    return act


def _constants(interface: Interface) -> dict[str, Act]:
    """Constant policies across the range of the actions, each once, by description."""

    def text(value: np.ndarray) -> str:
        numbers = [f"{number:g}" for number in value.ravel().astype(float)]
        return numbers[0] if len(set(numbers)) == 1 else f"[{', '.join(numbers)}]"

    found = {}
    for level in np.linspace(0, 1, LEVELS):
        act = _constant(interface, level)
        found[", ".join(f"{name}={text(value)}" for name, value in act({}, {}, {})[0].items())] = act
    return found


def _seeding_note(behavior: Behavior) -> str | None:
    """What the seed does not fix, where no other note says so."""
    if behavior.episodes == "noisy":
        return (
            "The same seed and actions gave another episode. That is fine, but runs and scores will not repeat "
            "exactly, and a resumed run starts new episodes."
        )
    if behavior.episodes == "fixed" and behavior.draws:
        return "Two seeds gave the same episode. If reset() always sets the same seed, a score rests on one episode."
    if behavior.copies_differ:
        return (
            f"Two copies differ under the same seed, as they draw something when built. {DIFFERING_COPIES} are scored."
        )
    return None


def check(environment: Source | Mapping[str, Any] | EnvironmentSettings, episodes: int = 10, seed: int = 0) -> Report:
    """Play `episodes` with random actions, and as many with each of a few constant ones."""
    settings = resolve(Settings, {"environment": "-", "training": {"seed": seed}, "evaluation": {"episodes": episodes}})
    episodes, seed = settings.evaluation.episodes, settings.training.seed
    factory = factory_for(environment)
    inspection = inspect(factory, "auto", may_block=factory.settings.count == 1)
    interface, behavior = inspection.interface, inspection.behavior
    with Evaluator(inspection, interface, settings.evaluation.model_copy(update={"count": 1}), seed) as evaluator:
        play = partial(evaluator.play_function, start={}, stream=_SCORED, episodes=episodes, one_at_a_time=True)
        constant = {name: play(act, max_steps=MAX_STEPS) for name, act in _constants(interface).items()}
        started, steps = time.perf_counter(), evaluator.steps
        random = play(_random(interface, seeds.generator(seed, seeds.Stream.BASELINE)), max_steps=MAX_STEPS)
        speed = (evaluator.steps - steps) / (time.perf_counter() - started)
    notes = [
        *inspection.notes,
        *filter(None, [_seeding_note(behavior), units_note(inspection.units) if inspection.units else None]),
    ]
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
        seeding_works=behavior.repeats
        and not behavior.copies_differ
        and not (behavior.episodes == "fixed" and behavior.draws),
        random_return=random.mean,
        constant_returns={name: result.mean for name, result in constant.items()},
        notes=tuple(notes),
    )


def random_return(inspection: Inspection, max_steps: int, episodes: int, seconds: float) -> float:
    """The mean return of random allowed actions. It plays as many of `episodes` as fit in about `seconds`."""
    evaluation = EvaluationSettings(max_steps=max_steps, count=1)
    act = _random(inspection.interface, seeds.generator(0, seeds.Stream.BASELINE))
    with Evaluator(inspection, inspection.interface, evaluation, 0) as evaluator:
        started, first = time.monotonic(), evaluator.play_function(act, {}, _SCORED, 1, one_at_a_time=True)
        affordable = min(episodes, int(seconds / (time.monotonic() - started)))
        return (
            evaluator.play_function(act, {}, _SCORED, affordable, one_at_a_time=True) if affordable > 1 else first
        ).mean

"""`rlcore check`: reports an environment's spaces and behaviour, and the returns of random and constant actions."""

import time
from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from typing import Any

from rlcore import seeds
from rlcore.config import EnvironmentSettings, EvaluationSettings, Settings, resolve
from rlcore.envs import Inspection, Source, factory_for, inspect
from rlcore.envs.behavior import Behavior
from rlcore.evaluation.episodes import DIFFERING_COPIES, Evaluator
from rlcore.evaluation.players import constant_players, random_player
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
    given = {"seed": seed, "episodes": episodes, "count": 1, "max_steps": MAX_STEPS}
    evaluation = resolve(Settings, {"environment": "-", "evaluation": given}).evaluation
    factory = factory_for(environment)
    inspection = inspect(factory, "auto", may_block=factory.settings.count == 1)
    interface, behavior, units = inspection.interface, inspection.behavior, inspection.units
    with closing(Evaluator(inspection, evaluation)) as evaluator:
        play = partial(evaluator.play_player, stream=_SCORED, episodes=evaluation.episodes)
        constant = {name: play(player) for name, player in constant_players(interface, _CONSTANT_LEVELS).items()}
        started, steps = time.perf_counter(), evaluator.steps
        random = play(random_player(interface))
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
    with closing(Evaluator(inspection, EvaluationSettings(max_steps=max_steps, count=1))) as evaluator:
        play = partial(evaluator.play_player, random_player(inspection.interface), _SCORED)
        started, first = time.monotonic(), play(1)
        affordable = min(episodes, int(seconds / (time.monotonic() - started)))
        return (play(affordable) if affordable > 1 else first).mean

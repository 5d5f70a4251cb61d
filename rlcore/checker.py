"""Reports what an environment offers and what simple policies score on it, before anything is trained."""

import contextlib
import itertools
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from rlcore import seeds
from rlcore.config import EnvironmentSettings, Settings, resolve
from rlcore.envs import Recipe, Source, inspect_environment, inspect_with_driver, recipe_for
from rlcore.envs.pool import Columns, LocalPool
from rlcore.evaluation import Act, play
from rlcore.policy.arrays import NUMPY, NumpyRandom
from rlcore.policy.distributions import Fixed, Uniform
from rlcore.policy.faults import first_fault
from rlcore.policy.interface import Interface
from rlcore.policy.specs import Spec

MAX_STEPS = 2_000
"""An episode of the check is cut off after this many steps."""
SEEDING_STEPS = 100
LEVELS = 5
"""The most constant actions that are tried."""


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
    def act(states: Columns, masks: Columns, internals: Columns) -> tuple[Columns, Columns]:
        actions = {
            name: Uniform(NUMPY, spec, (1,), masks.get(name)).sample(NumpyRandom(rng))
            for name, spec in interface.actions.items()
        }
        return interface.to_environment(NUMPY, actions), internals

    return act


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


def _course(pool: LocalPool, interface: Interface, seed: int) -> Iterator[bytes]:
    """All that a copy shows in the first steps after `reset(seed)`, under actions that the seed fixes."""
    act, seen = _random(interface, seeds.generator(seed, seeds.Stream.BASELINE)), pool.reset([0], [seed])
    for _ in range(SEEDING_STEPS):
        yield from (value.tobytes() for value in itertools.chain(*(part.values() for part in seen)))
        if first_fault(*seen):
            return
        seen, reward, terminated, truncated = pool.step([0], act(*seen, {})[0])
        yield reward.tobytes()
        if terminated[0] or truncated[0]:
            return


def _seeding_problem(recipe: Recipe, interface: Interface, pool: LocalPool, seed: int) -> str | None:
    first = list(_course(pool, interface, seed))
    consequence = "Runs and scores will not repeat, and a resumed run starts new episodes."
    if list(_course(pool, interface, seed)) != first:
        return f"The same seed and actions gave another episode. {consequence}"
    with contextlib.closing(LocalPool(recipe, interface, 1)) as other:
        if list(_course(other, interface, seed)) != first:
            return f"Two copies differ under the same seed, so they draw something when built. {consequence}"
    return None


def check(environment: Source | Mapping[str, Any] | EnvironmentSettings, episodes: int = 10, seed: int = 0) -> Report:
    """Play `episodes` with random actions, and as many with each of a few constant ones."""
    settings = resolve(Settings, {"environment": "-", "training": {"seed": seed}, "evaluation": {"episodes": episodes}})
    episodes, seed = settings.evaluation.episodes, settings.training.seed
    recipe = recipe_for(environment)
    interface, compilable = inspect_with_driver(recipe, "auto")
    episode_seeds = [seeds.episode_seed(seed, seeds.Stream.SCORED_EPISODES, i) for i in range(episodes)]
    with contextlib.closing(LocalPool(recipe, interface, 1)) as pool:
        seeding = _seeding_problem(recipe, interface, pool, episode_seeds[0])
        rng, policies = seeds.generator(seed, seeds.Stream.BASELINE), _constants(interface)
        started = time.perf_counter()
        random = play(_random(interface, rng), {}, pool, 1, episode_seeds, MAX_STEPS)
        seconds = time.perf_counter() - started
        constant = {name: play(act, {}, pool, 1, episode_seeds, MAX_STEPS) for name, act in policies.items()}
    notes = [seeding] if seeding else []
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
        driver="compiled" if compilable else "host",
        steps_per_second=sum(random.lengths) / seconds,
        seeding_works=seeding is None,
        random_return=random.mean,
        constant_returns={name: result.mean for name, result in constant.items()},
        notes=tuple(notes),
    )


def random_return(environment: EnvironmentSettings, max_steps: int, episodes: int, seconds: float) -> float:
    """The mean return of random allowed actions. After `seconds`, no further episode begins."""
    recipe, returns, deadline = Recipe(environment), [], time.monotonic() + seconds
    interface = inspect_environment(recipe)
    act = _random(interface, seeds.generator(0, seeds.Stream.BASELINE))
    with contextlib.closing(LocalPool(recipe, interface, 1)) as pool:
        for episode in range(episodes):
            seed = seeds.episode_seed(0, seeds.Stream.SCORED_EPISODES, episode)
            returns.append(play(act, {}, pool, 1, [seed], max_steps).mean)
            if time.monotonic() > deadline:
                break
    return float(np.mean(returns))

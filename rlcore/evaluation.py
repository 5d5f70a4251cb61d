"""Scores a policy on the real environment, without TensorFlow."""

import contextlib
import logging
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from rlcore import seeds
from rlcore.config import EnvironmentSettings, EvaluationSettings, Settings, resolve
from rlcore.envs import Recipe, Source, inspect_environment, open_pool, recipe_for
from rlcore.envs.pool import Columns, Pool, Seen
from rlcore.errors import InputError, TrainingError
from rlcore.policy import Policy
from rlcore.policy.faults import EMPTY_MASK_HINT, first_fault
from rlcore.policy.interface import Interface
from rlcore.threads import one_blas_thread

logger = logging.getLogger("rlcore")

Act = Callable[[Columns, Columns, Columns], tuple[Columns, Columns]]
"""From rows of states, masks and internals to rows of actions, in the environment's values, and internals."""


@dataclass(frozen=True)
class Evaluation:
    """The undiscounted return and the length of each episode."""

    returns: tuple[float, ...]
    lengths: tuple[int, ...]
    cut_off: int = 0
    """How many episodes were stopped at `max_steps`."""

    @property
    def mean(self) -> float:
        return float(np.mean(self.returns))

    @property
    def std(self) -> float:
        """The sample standard deviation across episodes, or 0 for one episode."""
        return float(np.std(self.returns, ddof=1)) if len(self.returns) > 1 else 0.0

    @property
    def interval(self) -> tuple[float, float]:
        """Student's 95% confidence interval of the mean. It covers the noise of episodes, not of training."""
        from scipy.special import stdtrit

        count = len(self.returns)
        half = float(stdtrit(count - 1, 0.975)) * self.std / math.sqrt(count) if count > 1 else math.inf
        return self.mean - half, self.mean + half


def evaluate(
    policy: Policy,
    environment: Source | Mapping[str, Any] | EnvironmentSettings,
    episodes: int = 20,
    *,
    seed: int = 0,
    max_steps: int = 30_000,
    count: int = 10,
) -> Evaluation:
    """Play `episodes` with the policy's most likely actions, on `count` copies at a time.

    Episode i has a seed of its own, which no training episode and no choice of a checkpoint uses, so the
    result does not depend on `count`.
    """
    evaluation = {"episodes": episodes, "max_steps": max_steps, "count": count}
    settings = resolve(Settings, {"environment": "-", "training": {"seed": seed}, "evaluation": evaluation})
    recipe = recipe_for(environment)
    interface = fitting_interface(policy, recipe)
    return play_policy(policy, recipe, interface, settings.evaluation, settings.training.seed)


def fitting_interface(policy: Policy, recipe: Recipe) -> Interface:
    """The environment's interface, if the policy can act in it."""
    if not hasattr(policy, "act_batch"):
        raise InputError(
            f"This needs a Policy, such as trainer.policy() or Policy.load(folder), not a {type(policy).__name__}."
        )
    interface = inspect_environment(recipe)
    if mismatch := policy.interface.mismatch(interface):
        raise InputError(f"The policy does not fit {recipe.settings.id}: {mismatch}.")
    return interface


def play_policy(
    policy: Policy,
    recipe: Recipe,
    interface: Interface,
    settings: EvaluationSettings,
    seed: int,
    stream: seeds.Stream = seeds.Stream.SCORED_EPISODES,
) -> Evaluation:
    """Play the episodes of a stream, by default those that score a policy, on new copies."""
    episodes = settings.selection_episodes if stream is seeds.Stream.SELECTION_EPISODES else settings.episodes
    count = 1 if recipe.is_instance or policy.actor.samples else min(settings.count, episodes)
    act = partial(policy.act_batch, rng=seeds.generator(seed, stream) if policy.actor.samples else None)
    episode_seeds = [seeds.episode_seed(seed, stream, episode) for episode in range(episodes)]
    with contextlib.closing(open_pool(recipe, interface, count)) as pool:
        result = play(act, policy.initial_internals(), pool, count, episode_seeds, settings.max_steps)
    if result.cut_off:
        logger.warning(
            f"{result.cut_off} of {episodes} evaluation episodes had not ended after {settings.max_steps:,} steps "
            "and were cut off there. evaluation.max_steps sets this limit."
        )
    return result


def play(act: Act, start: Columns, pool: Pool, count: int, episode_seeds: list[int], max_steps: int) -> Evaluation:
    """Play an episode from each seed, in waves of `count`, so that short episodes count no more than long ones."""
    with one_blas_thread():
        firsts = range(0, len(episode_seeds), count)
        waves = [_wave(act, start, pool, episode_seeds[i : i + count], i, max_steps) for i in firsts]
    returns, lengths, unfinished = (np.concatenate(part) for part in zip(*waves, strict=True))
    return Evaluation(tuple(returns.tolist()), tuple(lengths.tolist()), len(unfinished))


def _wave(act: Act, start: Columns, pool: Pool, episode_seeds: list[int], first: int, max_steps: int) -> tuple:
    running = np.arange(len(episode_seeds))
    returns, lengths = np.zeros(len(running)), np.zeros(len(running), np.int64)
    internals = {name: np.repeat(value[None], len(running), 0) for name, value in start.items()}
    seen = pool.reset(running.tolist(), episode_seeds)
    for step in range(max_steps):
        if fault := first_fault(*seen):
            hint = EMPTY_MASK_HINT if fault.kind == "mask" and step else ""
            raise TrainingError(f"{fault} in evaluation episode {first + running[fault.row]} at step {step}.{hint}")
        actions, internals = act(*seen, internals)
        seen, reward, terminated, truncated = pool.step(running.tolist(), actions)
        if not np.isfinite(reward).all():
            episode = first + running[np.isfinite(reward).argmin()]
            raise TrainingError(f"The reward is not finite in evaluation episode {episode} at step {step + 1}.")
        returns[running] += reward
        lengths[running] += 1
        if not (going := ~(terminated | truncated)).all():
            running, seen, internals = (
                running[going],
                Seen(*(_rows(part, going) for part in seen)),
                _rows(internals, going),
            )
            if not len(running):
                break
    return returns, lengths, running


def _rows(columns: Columns, rows: Any) -> Columns:
    return {name: value[rows] for name, value in columns.items()}

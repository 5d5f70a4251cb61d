"""Plays baselines on the same episodes as a policy: the user's controllers, random actions and the best constant."""

from collections.abc import Callable, Mapping
from contextlib import closing, suppress
from functools import partial
from statistics import fmean
from typing import Any

from rlcore.config import Settings
from rlcore.envs import Inspection
from rlcore.errors import InputError, RlcoreError, TrainingError
from rlcore.evaluation.episodes import Evaluator
from rlcore.evaluation.players import constant_players, random_player
from rlcore.evaluation.result import Evaluation
from rlcore.policy import Policy
from rlcore.seeds import Stream

Baseline = Policy | str | Callable[..., Any]
"""A policy, or what `controller_player` takes."""

CONSTANT_LEVELS = 11
_CHEAP_STEPS = 10_000
"""So many steps cost too little to be worth saving."""
_MIN_EPISODES, _MIN_MAX_STEPS = 20, 1000
_TRIAL_EPISODES, _TRIAL_STEPS = 2, 2000


def play_references(evaluator: Evaluator, stream: Stream, score: Evaluation) -> dict[str, tuple[str, Evaluation]]:
    """`random` and `constant` on the episodes of `score`, each with a description of its actions.

    They are only shown, so their cost is kept near that of the score. They may never end an episode, and are cut off
    at twice the policy's longest. One that makes the environment fail is left out.
    """
    length, interface = fmean(score.lengths), evaluator.interface
    episodes = min(len(score.returns), max(_MIN_EPISODES, int(2 * _CHEAP_STEPS / length)))
    max_steps = min(evaluator.max_steps, max(_MIN_MAX_STEPS, 2 * max(score.lengths)))
    play, found = partial(evaluator.play_player, stream=stream, max_steps=max_steps), {}
    with suppress(RlcoreError):
        found["random"] = "random actions", play(random_player(interface), episodes=episodes)

    players, tried = constant_players(interface, CONSTANT_LEVELS), {}
    each = min(episodes, max(1, int(max(episodes, _CHEAP_STEPS / length) / len(players))))
    for name, player in players.items():
        with suppress(RlcoreError):
            tried[name] = play(player, episodes=each)
    if tried:
        best = max(tried, key=lambda name: tried[name].mean)
        with suppress(RlcoreError):
            result = tried[best] if each == episodes else play(players[best], episodes=episodes)
            found["constant"] = f"always {best}", result
    return found


def require_playable(inspection: Inspection, settings: Settings, baselines: Mapping[str, Baseline]) -> None:
    """Play a few episodes, and raise InputError if a baseline cannot act or `info` lacks a declared metric."""
    if not (baselines or settings.metrics):
        return
    stream, seen = Stream.SELECTION_EPISODES, set[str]()

    def note(result: Evaluation) -> None:
        seen.update(name for name in result.episode_metrics if result.values(name))

    with closing(Evaluator(inspection, settings.evaluation.model_copy(update={"count": 1}))) as evaluator:
        for name, baseline in baselines.items():
            try:
                note(evaluator.play(baseline, stream, _TRIAL_EPISODES, _TRIAL_STEPS))
            except InputError as error:
                raise InputError(f"baselines.{name} cannot play: {error}") from error.__cause__
        # A metric may come only with the last step, or only after certain actions.
        random, steps = random_player(inspection.interface), evaluator.steps + settings.evaluation.max_steps
        for player in random, *constant_players(inspection.interface, 3).values():
            if not seen >= settings.metrics.keys() and evaluator.steps < steps:
                with suppress(TrainingError):
                    note(evaluator.play_player(player, stream, 1))
        if not seen >= settings.metrics.keys() and evaluator.steps < steps:
            note(evaluator.play_player(random, stream, 20, max(1, (steps - evaluator.steps) // 20)))
    if missing := [name for name in settings.metrics if name not in seen]:
        raise InputError(
            f"metrics.{missing[0]}: the environment's info never held a number of this name. It has "
            f"{', '.join(sorted(seen)) or 'none'}. A metric must be there in every episode, even if it is 0."
        )

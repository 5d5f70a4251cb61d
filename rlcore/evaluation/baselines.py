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
from rlcore.evaluation.players import Player, constant_players, random_player
from rlcore.evaluation.result import Evaluation
from rlcore.policy import Policy
from rlcore.seeds import Stream

Baseline = Policy | str | Callable[..., Any]
"""A policy, or what `controller_player` takes."""

CONSTANT_LEVELS = 11
_REFERENCE_STEPS = 5000
"""About the most steps that random actions play, and the best constant one."""
_MIN_EPISODES, _MIN_MAX_STEPS = 3, 1000
_TRIAL_EPISODES, _TRIAL_STEPS = 2, 2000


def play_references(evaluator: Evaluator, stream: Stream, score: Evaluation) -> dict[str, tuple[str, Evaluation]]:
    """`random` and `constant` on the episodes of `score`, each with a description of its actions.

    They are only shown, so they play fewer episodes if those are long. They may never end an episode, and are cut off
    at twice the policy's longest. One that makes the environment fail is left out.
    """
    total, length, interface = len(score.returns), fmean(score.lengths), evaluator.interface
    max_steps = min(evaluator.max_steps, max(_MIN_MAX_STEPS, 2 * max(score.lengths)))
    play, found = partial(evaluator.play_player, stream=stream, max_steps=max_steps), {}

    def affordable(player: Player, length: float) -> Evaluation:
        """`length` is a guess. If the episodes turn out short, it plays them all."""
        result = play(player, episodes=min(total, max(_MIN_EPISODES, int(_REFERENCE_STEPS / length))))
        is_cheap = len(result.returns) < total <= _REFERENCE_STEPS / fmean(result.lengths)
        return play(player, episodes=total) if is_cheap else result

    with suppress(RlcoreError):
        found["random"] = "random actions", affordable(random_player(interface), length)
        length = fmean(found["random"][1].lengths)

    players, tried = constant_players(interface, CONSTANT_LEVELS), {}
    each = min(total, max(1, int(_REFERENCE_STEPS / length / len(players))))
    for name, player in players.items():
        with suppress(RlcoreError):
            tried[name] = play(player, episodes=each)
    if tried:
        name, best = max(tried.items(), key=lambda pair: pair[1].mean)
        with suppress(RlcoreError):
            is_enough = each == total or (each >= _MIN_EPISODES and total * fmean(best.lengths) > _REFERENCE_STEPS)
            found["constant"] = f"always {name}", best if is_enough else affordable(players[name], fmean(best.lengths))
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

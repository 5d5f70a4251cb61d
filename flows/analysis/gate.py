"""The promotion gate: whether a challenger is clearly better than the champion, on episodes that both have played."""

from dataclasses import dataclass

from flows.analysis.statistics import paired_interval
from flows.experiment.sections import PromotionSettings
from rlcore.evaluation.episodes import Evaluation


@dataclass(frozen=True)
class GateResult:
    passed: bool
    why: str
    episodes: int
    difference_interval: tuple[float, float] | None = None
    """The confidence interval of the challenger's mean return minus the champion's."""


def gate(challenger: Evaluation, champion: Evaluation, settings: PromotionSettings, is_stochastic: bool) -> GateResult:
    """The challenger passes if the whole interval of the paired difference lies above `settings.margin`.

    Some environments always play the same episode. If such an environment is deterministic, that episode decides. If it
    `is_stochastic` under a fixed seed, the episode is a single sample, and the challenger cannot pass.
    """
    fewer, more = sorted(len(each.distinct_returns) for each in (challenger, champion))
    count = fewer if fewer > 1 else more  # A stochastic policy gives new samples even on a repeated episode.
    returns = f"The challenger earns {challenger.mean:.6g} and the champion {champion.mean:.6g}"
    if count > 1:
        interval = paired_interval(challenger.returns[:count], champion.returns[:count], settings.confidence)
        passed = interval[0] > settings.margin
        why = (
            f"{returns} on the same {count} episodes. "
            f"The difference's {settings.confidence * 100:g}% interval, {interval[0]:.4g} to {interval[1]:.4g},"
        )
    else:
        why = f"{returns} on the only episode that the environment plays."
        if is_stochastic:
            why += " It draws random numbers under a fixed seed, so the difference may be luck."
            return GateResult(False, why, count)
        interval, passed = None, challenger.mean - champion.mean > settings.margin
        why += " The difference"
    why += f" {'lies' if passed else 'does not lie'} above the margin of {settings.margin:g}."
    return GateResult(passed, why, count, interval)

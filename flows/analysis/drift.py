"""Tells whether a served policy's inputs have moved away from those that it was trained on.

The steps of an episode are correlated, and live traffic may show only one phase of an episode, or one of many sites.
So inputs that merely differ in distribution are no drift. They must lie beyond what is usual, for so many episodes
that chance cannot explain it even if each episode were a single draw.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from rlcore.datasets import Dataset
from rlcore.evaluation.result import Evaluation
from rlcore.evaluation.trajectories import observed_columns, observed_table
from rlcore.policy import Policy
from rlcore.policy.steps import CLIP

_TAIL, _TAIL_DEVIATIONS = 0.05, 1.645
"""The usual range leaves out this share on each side. A normal distribution has it beyond so many deviations."""
_LEAST_SHARE = 1 / 3
"""Of the rows, beyond the usual range. At any one step, a quarter of the episodes may be beyond it."""
_WIDTHS = 5
"""Without training statistics, a value is far outside if it is this many widths from the range of the episodes."""
_STUCK = 0.02
"""A column has stopped varying if its deviation is below this share of the smallest one in the episodes."""
FEWEST_ROWS = 25
_MOST_EPISODES, _MOST_NUMBERS = 200, 10_000_000
_LONG_EPISODE, _VERY_LONG_EPISODE = 200, 1000


@dataclass(frozen=True)
class InputStatistics:
    """The observations in some episodes. Each list has a number for each of the policy's `observed_columns`."""

    episodes: int
    shortest: int
    longest: int
    least: list[float]
    most: list[float]
    usual_low: list[float]
    usual_high: list[float]
    least_deviation: list[float]
    """The smallest standard deviation within an episode, or interquartile range across the episodes at one step."""


def statistics_of(episodes: Sequence[np.ndarray]) -> InputStatistics:
    """Each episode is a table with a row for each step."""
    rows, lengths = np.concatenate(episodes), sorted(map(len, episodes))
    step = np.concatenate([np.arange(len(each)) for each in episodes])
    # The steps that at least half of the episodes reach, and parts of the episodes that double in length.
    reach = lengths[len(lengths) // 2]
    long_enough = np.stack([each[:reach] for each in episodes if len(each) >= reach])
    parts = [rows, *(rows[(step + 1) // 2**power == 1] for power in range(lengths[-1].bit_length()))]
    quartiles = np.quantile(long_enough, (0.25, 0.75), 0)
    low, high = (
        np.concatenate([[np.quantile(each, tail, 0) for each in parts], quartile])
        for tail, quartile in zip((_TAIL, 1 - _TAIL), quartiles, strict=True)
    )
    deviations = np.concatenate([[each.std(0) for each in episodes], np.ptp(quartiles, axis=0)[1:]])
    deviations[deviations < 1e-6 * np.abs(rows).max(0)] = 0  # float32 would round that off.
    columns = rows.min(0), rows.max(0), low.min(0), high.max(0), deviations.min(0)
    return InputStatistics(len(episodes), lengths[0], lengths[-1], *(each.tolist() for each in columns))


def inputs_in_score(score: Evaluation) -> InputStatistics | None:
    own = [each.observations for number, each in score.trajectories.items() if number < len(score.distinct_returns)]
    return statistics_of([np.transpose([*each.values()]) for each in own]) if own and own[0] else None


def inputs_in_log(dataset: Dataset) -> InputStatistics | None:
    """From episodes that are spread evenly over the log."""
    episodes, columns = dataset.episodes, len(observed_columns(dataset.interface))
    count = min(
        len(episodes.starts), _MOST_EPISODES, max(1, int(_MOST_NUMBERS / episodes.lengths.mean() / (columns + 1)))
    )
    chosen = episodes.take(np.linspace(0, len(episodes.starts) - 1, count).astype(int))
    spans = (np.arange(start, start + length) for start, length in zip(chosen.starts, chosen.lengths, strict=True))
    rows = [each[dataset.is_observed[each]] for each in spans]
    states = ({name: values[each] for name, values in dataset.states.items()} for each in rows if len(each))
    tables = [observed_table(dataset.interface, each) for each in states]
    return statistics_of(tables) if tables and columns else None


@dataclass(frozen=True)
class Ranges:
    """What a policy was trained on. Each range is the low and the high end, for each column."""

    columns: list[str]
    far: np.ndarray
    """Values beyond it are far outside. It is NaN where nothing is known, and infinite for a discrete state."""
    usual: np.ndarray
    is_normalized: np.ndarray
    """Whether the policy has the column's mean and deviation over all of its training."""
    statistics: InputStatistics | None

    @property
    def are_known(self) -> bool:
        return bool(self.statistics or self.is_normalized.any())

    def is_far(self, table: np.ndarray) -> np.ndarray:
        return np.asarray((table < self.far[0]) | (table > self.far[1]))


def ranges_of(policy: Policy, statistics: InputStatistics | None) -> Ranges:
    """From the policy's normaliser, which has seen the exploration too, and from the episodes of its score."""
    far, usual = (_around_the_mean(policy, deviations) for deviations in (CLIP, _TAIL_DEVIATIONS))
    specs = policy.interface.states
    codes = {each for name, spec in specs.items() if spec.choices for each in policy.interface.state_columns[name]}
    columns = observed_columns(policy.interface)
    far[:, [name in codes for name in columns]] = [[-np.inf], [np.inf]]
    ranges = Ranges(columns, far, usual, np.isfinite(far[0]), None)
    return with_episodes(ranges, statistics) if statistics else ranges


def with_episodes(ranges: Ranges, statistics: InputStatistics) -> Ranges:
    """The ranges, widened to hold these episodes."""
    least, most = np.array(statistics.least), np.array(statistics.most)
    # A column that was constant in these few episodes may be a rare flag, which says nothing about its range.
    width = np.where((most > least) | ranges.is_normalized, most - least, np.maximum(np.abs(most), 1))
    margin = width * np.where(ranges.is_normalized, 1, _WIDTHS) + 1e-6 * np.abs(most)
    far = np.array([np.fmin(ranges.far[0], least - margin), np.fmax(ranges.far[1], most + margin)])
    usual = np.array([np.fmin(ranges.usual[0], statistics.usual_low), np.fmax(ranges.usual[1], statistics.usual_high)])
    return replace(ranges, far=far, usual=usual, statistics=statistics)


def _around_the_mean(policy: Policy, deviations: float) -> np.ndarray:
    """NaN for a state that is not normalised first."""
    ends = {}
    for name, spec in policy.interface.states.items():
        path, steps = f"normalizer/states/{name}/0", policy.actor.definition["preprocessing"].get(name)
        ends[name] = np.full((2, *spec.shape), np.nan)
        if steps and steps[0]["type"] == "running_normalization" and policy.params[f"{path}/count"] > 1:
            half = deviations * np.sqrt(policy.params[f"{path}/variance"] + 1e-8, dtype=float)
            ends[name] = np.stack([-half, half]) + policy.params[f"{path}/mean"]
    return observed_table(policy.interface, ends)


class Drift(NamedTuple):
    column: str
    finding: str
    """What follows the column's name in a sentence."""


def find_drift(ranges: Ranges, table: np.ndarray, episodes: np.ndarray, level: float) -> list[Drift]:
    """The columns that have drifted. `table` has the served rows, oldest first, and `episodes` their ids or -1.

    Ever longer stretches of the latest rows are tested, so that old traffic cannot hide a new drift.
    """
    sizes = [size for power in range(12) if (size := FEWEST_ROWS * 4**power) < len(table) / 2] + [len(table)]
    counts = [_independent_episodes(episodes[-size:], ranges.statistics) for size in sizes]
    each_level = level / max(1, 2 * len(ranges.columns) * sum(count >= 2 for count in counts))
    found: dict[int, str] = {}
    for size, count in zip(sizes, counts, strict=True):
        for column, finding in _findings(ranges, table[-size:], count, each_level) if size >= FEWEST_ROWS else ():
            found.setdefault(column, finding)
    return [Drift(ranges.columns[column], finding) for column, finding in sorted(found.items())]


def _independent_episodes(ids: np.ndarray, statistics: InputStatistics | None) -> float:
    """How many episodes these rows are worth at least. Episodes of unequal weight count as in Kish's sample size."""
    longest = statistics.longest if statistics else _LONG_EPISODE
    if (ids < 0).any():  # If episodes vary in length, one may be longer than all that were seen.
        is_fixed = statistics and statistics.shortest == longest
        return max(1.0, len(ids) / (longest if is_fixed else max(longest, _LONG_EPISODE)))
    lengths = np.unique(ids, return_counts=True)[1]
    return float(len(ids) ** 2 / (lengths * np.minimum(lengths, max(longest, _VERY_LONG_EPISODE))).sum())


def _findings(ranges: Ranges, table: np.ndarray, episodes: float, level: float) -> Iterator[tuple[int, str]]:
    from scipy.stats import betabinom, binom

    count, statistics, latest = int(episodes), ranges.statistics, f"of the latest {len(table):,} rows"
    share = (is_far := ranges.is_far(table)).mean(0)
    # By Chebyshev's inequality, at most 1 / CLIP² of the training's rows were as far from their mean.
    is_frequent = ranges.is_normalized & (binom.sf(np.floor(share * count) - 1, count, CLIP**-2) < level)
    for column in np.flatnonzero((share >= 0.5) | is_frequent).tolist():
        example = np.quantile(table[is_far[:, column], column], 0.5, method="nearest")
        where = f"far outside its usual {_span(ranges, column)}, such as {example:.4g}"
        yield column, f"is {where}, in {share[column]:.0%} {latest}"
    if statistics is None:
        return
    # The usual range is itself an estimate from a few episodes, which makes the count beyond it beta-binomial.
    left_out = _TAIL * statistics.episodes
    for side, is_beyond in (("below", table < ranges.usual[0]), ("above", table > ranges.usual[1])):
        share = is_beyond.mean(0)
        chance = betabinom.sf(np.floor(share * count) - 1, count, left_out + 1, statistics.episodes - left_out)
        for column in np.flatnonzero((share > _LEAST_SHARE) & (chance < level)).tolist():
            yield column, f"is {side} its usual {_span(ranges, column)} in {share[column]:.0%} {latest}"
    if len(table) >= 2 * statistics.longest and statistics.episodes >= 10:
        for column in np.flatnonzero((own := table.std(0)) < _STUCK * np.array(statistics.least_deviation)).tolist():
            yield column, f"hardly varies: its deviation is {own[column]:.2g} in all {latest}"


def _span(ranges: Ranges, column: int) -> str:
    return " to ".join(f"{end:.4g}" for end in ranges.usual[:, column])

"""Estimates a policy's return from logged episodes that it has not learned from, and says whether to trust that.

The estimate is the logged return plus a gain: the fitted value of the policy minus that of the logged controller,
which cancels errors that both fits share. docs/logs.md describes the method and each check.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from rlcore.backend.threads import one_blas_thread
from rlcore.datasets.dataset import Dataset, Episodes
from rlcore.datasets.variety import as_table, expected
from rlcore.errors import InputError
from rlcore.evaluation.fitted_q import GROUPS, Steps, fit_values, random_features
from rlcore.evaluation.result import Estimate
from rlcore.policy import NUMPY, Arrays, ForwardPass, NumpyRandom, Policy

MIN_EPISODES = 20
_MOST_ROWS, _LONGEST = 30_000, 2000
_FITS = (0.5, 0.1), (0.8, 0.03), (1.3, 0.01)
"""The length scale of the features and the ridge penalty, for each of the fits that are averaged."""
_RARE, _MOST_RARE = 0.02, 0.1
"""An action is rare where the log has it less often than the first. The policy may take so many rare ones."""
_NEAR = 0.25
"""A float action counts as the same within this share of its standard deviation over the whole log."""
_FIT_ERROR = 0.2
"""The interval is wider by this share of the gain, for errors of the features that more data would not mend."""

Choose = Callable[[np.ndarray], Arrays]
"""A policy's actions in the given rows, in the data set's units."""


def estimate_policy(policy: Policy, dataset: Dataset, episodes: Episodes) -> Estimate:
    if mismatch := policy.interface.mismatch(dataset.interface):
        raise InputError(f"The policy does not fit the data set: {mismatch}.")
    actor, own = policy.actor, dataset.in_units(policy.interface.units).resized(policy.actor.preprocessing)

    def choose(rows: np.ndarray) -> Arrays:
        random = NumpyRandom(np.random.default_rng(0)) if actor.samples else None
        inputs = actor.preprocessing.apply(NUMPY, policy.params, own.frames(rows, actor.preprocessing))
        masks = {name: values[rows] for name, values in own.masks.items()}
        actions = actor.act(ForwardPass(NUMPY, policy.params, (len(rows),), {}, random=random), inputs, masks)
        values = policy.interface.to_environment(NUMPY, actions)
        return {n: actions[n] if x.choices else x.to_unit(values[n]) for n, x in own.interface.actions.items()}

    return estimate_return(choose, own, episodes)


class _Sample(NamedTuple):
    """The steps of the held-out episodes."""

    episodes: Episodes
    horizons: np.ndarray
    """How long the policy may play from each episode's start."""
    limit: int | None
    """The time limit, if the log shows one."""
    rows: np.ndarray
    episode: np.ndarray
    time: np.ndarray
    is_last: np.ndarray


def _sample(dataset: Dataset, episodes: Episodes) -> _Sample:
    """The latest episodes that fit into `_MOST_ROWS`, but enough of them."""
    episodes = episodes.take(dataset.is_observed[episodes.starts])
    count = max(int(np.searchsorted(np.cumsum(episodes.lengths[::-1]), _MOST_ROWS)), 2 * MIN_EPISODES)
    episodes = episodes.take(np.arange(len(episodes.starts))[-count:])
    longest = int(dataset.episodes.lengths.max())
    is_longest = dataset.episodes.lengths == longest
    limit = longest if is_longest.sum() > 2 or not dataset.episodes.terminated[is_longest].all() else None
    episode = np.repeat(np.arange(len(episodes.starts)), episodes.lengths)
    time = np.arange(len(episode)) - (np.cumsum(episodes.lengths) - episodes.lengths)[episode]
    rows, horizons = episodes.starts[episode] + time, np.where(episodes.terminated, longest, episodes.lengths)
    is_last = (time + 1 == horizons[episode]) & (~dataset.terminated[rows] | (limit is not None))
    kept = dataset.is_step[rows] | (is_last & dataset.is_complete[rows])
    return _Sample(episodes, horizons, limit, rows[kept], episode[kept], time[kept], is_last[kept])


def _nearness(dataset: Dataset, rows: np.ndarray, chosen: Arrays, table: np.ndarray) -> tuple[np.ndarray, ...]:
    """`Steps.weights` and `Steps.offsets`, and whether the policy's action is rare in each row's situation.

    Floats are measured in the spread of the log's actions in one situation. Each element must also be matched alone,
    since the log may have only low and high values, or other elements may make up for it.
    """
    weights, offsets, matches = np.ones(len(rows)), np.zeros((len(rows), 0)), []
    for name, spec in dataset.interface.actions.items():
        ours, theirs = chosen[name].reshape(len(rows), -1), dataset.actions[name][rows].reshape(len(rows), -1)
        if spec.choices:
            weights *= (ours == theirs).all(1)
        else:
            width = np.maximum(_NEAR * theirs.std(0), 1e-4)
            spread = np.maximum((theirs - expected(table, theirs, 10)).std(0), width / 8)
            offsets = np.hstack([offsets, np.clip((theirs - ours) / spread, -100, 100)])
            matches.append(np.abs(theirs - ours) <= width)
    weights *= np.exp(-np.square(offsets).sum(1) / max(offsets.shape[1], 1))
    return weights, offsets, expected(table, np.column_stack([weights, *matches]), 25).min(1) < _RARE


def estimate_return(choose: Choose, dataset: Dataset, episodes: Episodes) -> Estimate:
    sample = _sample(dataset, episodes)
    method = "fitted Q evaluation" if dataset.propensity is None else "doubly robust"
    count, logged = len(sample.horizons), float(sample.episodes.returns.mean()) if len(sample.horizons) else math.nan
    shorter = " dataset.episode_steps cuts long episodes into shorter ones."
    problem = None
    if count < MIN_EPISODES or len(sample.rows) < MIN_EPISODES:
        problem = f"An estimate needs {MIN_EPISODES} held-out episodes, and there are {count}. See dataset.held_out."
        problem += shorter * bool(dataset.episodes.lengths.mean() > 100)
    elif sample.horizons.max() > _LONGEST:
        problem = f"An estimate reaches {_LONGEST:,} steps ahead, and the log has longer episodes.{shorter}"
    if problem:
        nothing = math.nan, math.nan
        return Estimate(math.nan, nothing, logged, nothing, method, False, problem, count)
    with one_blas_thread(), np.errstate(all="ignore"):
        return _weighed(_fit(choose, dataset, sample), sample, method)


class _Fit(NamedTuple):
    """Arrays are `[features, fit]`, where fit g leaves out group g of the episodes, and the last fit none."""

    policy: np.ndarray
    logger: np.ndarray
    logged: np.ndarray
    correction: np.ndarray
    """What importance sampling adds to `policy`. It is 0 without propensities."""
    rare: float
    """The share of the policy's steps on which the log hardly ever has its action."""
    unfinished: float
    """The share of the policy's episodes that would go on beyond their horizon."""


def _fit(choose: Choose, dataset: Dataset, sample: _Sample) -> _Fit:
    rows, starts, horizons = sample.rows, sample.episodes.starts, sample.horizons
    terminated = dataset.terminated[rows]
    needed, places = np.unique(
        np.concatenate([starts, rows, rows + ~(terminated | sample.is_last)]), return_inverse=True
    )
    first, now, after = np.split(places, [len(starts), len(starts) + len(rows)])
    states = {name: values[needed] for name, values in dataset.states.items()}
    table = as_table(states | {f"{name} mask": values[needed] for name, values in dataset.masks.items()})[now]
    weights, offsets, is_rare = _nearness(dataset, rows, choose(rows), table)
    rewards = np.column_stack([dataset.reward[rows], is_rare, np.ones(len(rows)), terminated])
    group = np.arange(len(starts)) * GROUPS // len(starts)  # Neighbouring episodes may be alike, so they stay together.
    kept = np.arange(GROUPS + 1)[:, None] != group
    kept = kept / kept.sum(1, keepdims=True)
    ratios = None if dataset.propensity is None else _ratios(weights / dataset.propensity[rows], sample)

    def mean_value(values: np.ndarray, features: np.ndarray) -> np.ndarray:
        """At the episodes' starts, as `[fit, reward]`."""
        starts = {left: (kept * (horizons == left)) @ features[first] for left in np.unique(horizons)}
        return np.sum([np.einsum("fi,fir->fr", x, values[:, left]) for left, x in starts.items()], 0)

    policy, logger, correction = [], [], []
    for index, (length_scale, ridge) in enumerate(_FITS):
        features = random_features(states, dataset.interface.states, length_scale, np.random.default_rng(index))
        following = features[after] * ~terminated[:, None]
        steps = Steps(features[now], following, rewards, weights, offsets, sample.is_last, group[sample.episode])
        values = fit_values(steps, horizons.max(), ridge)
        policy.append(mean_value(values, features))
        correction.append(kept @ _residuals(steps, values, ratios, sample))
        steps = steps._replace(rewards=rewards[:, :1], weights=np.ones(len(rows)), offsets=offsets[:, :0])
        logger.append(mean_value(fit_values(steps, horizons.max(), ridge), features)[:, 0])
    _, rare, length, ended = np.median(np.array(policy)[:, -1], 0)
    rare = np.fmax(rare / length, is_rare.mean())  # The fit cannot see states in which no action is the policy's.
    logged = kept @ sample.episodes.returns
    unfinished = sample.episodes.terminated.mean() - ended
    return _Fit(np.array(policy)[..., 0], np.array(logger), logged, np.array(correction), rare, unfinished)


def _ratios(ratios: np.ndarray, sample: _Sample) -> np.ndarray:
    """Self-normalised importance weights of each step (Thomas and Brunskill, 2016). 0 once few episodes carry them."""
    episodes = sample.episodes
    table = np.where(np.arange(episodes.lengths.max()) < episodes.lengths[:, None], 0.0, 1.0)
    table[sample.episode, sample.time] = ratios / max(ratios.mean(), 1e-30)
    table = np.cumprod(table, 1)
    effective_size = np.square(table.sum(0)) / np.square(table).sum(0)
    table *= np.logical_and.accumulate(effective_size >= MIN_EPISODES) / table.mean(0)
    return np.nan_to_num(table)[sample.episode, sample.time]


def _residuals(steps: Steps, values: np.ndarray, ratios: np.ndarray | None, sample: _Sample) -> np.ndarray:
    """Each episode's weighted sum of TD errors, under the fit that left it out (Jiang and Li, 2016)."""
    if ratios is None:
        return np.zeros(len(sample.horizons))
    used = np.flatnonzero(ratios)
    left, fit = (sample.horizons[sample.episode] - sample.time)[used], steps.groups[used]
    errors = steps.rewards[used, 0] + (steps.next_features[used] * values[fit, left - 1, :, 0]).sum(1)
    errors -= (steps.features[used] * values[fit, left, :, 0]).sum(1)
    return np.bincount(sample.episode[used], ratios[used] * errors, len(sample.horizons))


def _half_width(values: np.ndarray) -> float:
    """Of the 95% interval of their mean: the jackknife's variance over the groups, plus that between the features."""
    from scipy.special import stdtrit

    values = np.atleast_2d(values)
    variance = (GROUPS - 1) * values.mean(0)[:-1].var() + values[:, -1].var(ddof=len(values) > 1)
    return float(stdtrit(GROUPS - 1, 0.975) * np.sqrt(variance))


def _weighed(fit: _Fit, sample: _Sample, method: str) -> Estimate:
    gains, logged = fit.policy + fit.correction - fit.logger, float(fit.logged[-1])
    gain, spread = float(gains[:, -1].mean()), float(sample.episodes.returns.std())
    allowance = _FIT_ERROR * abs(gain)
    half, half_of_gain = (math.hypot(_half_width(each), allowance) for each in (gains + fit.logged, gains))
    scale, misfit = max(spread, abs(gain), 1e-4 * abs(logged)), fit.logger - fit.logged
    checks = {
        f"The policy strays from the log: on {min(max(fit.rare, 0), 1):.0%} of its steps it takes an action that the "
        "log hardly has in that situation.": fit.rare <= _MOST_RARE,
        "The policy's episodes would outlast all that the log has.": sample.limit is not None or fit.unfinished <= 0.05,
        f"The same method gives the logged controller {fit.logger[:, -1].mean():.4g}, and it earned {logged:.4g}. The "
        "observations may lack something that matters.": abs(misfit[:, -1].mean()) <= _half_width(misfit) + 0.2 * scale,
        "Fitted Q evaluation and the doubly robust estimate disagree, by "
        f"{abs(fit.correction[:, -1].mean()):.3g}.": abs(fit.correction[:, -1].mean())
        <= _half_width(fit.correction) + 0.1 * scale,
        "Fits on other features or episodes disagree too much.": half_of_gain <= scale,
    }
    failed = [why for why, holds in checks.items() if not holds]
    why = failed[0] if failed else "The log covers the policy's actions, and the fits agree."
    mean = logged + gain
    intervals = (mean - half, mean + half), (gain - half_of_gain, gain + half_of_gain)
    return Estimate(mean, intervals[0], logged, intervals[1], method, not failed, why, len(sample.horizons))

"""Proposes, prunes and ranks trials. They are plain data, from which an Optuna study is rebuilt for each call."""

import itertools
import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.trial import FrozenTrial, TrialState

from flows.analysis.space import Space, combinations
from flows.experiment.sections import Dimension
from rlcore import seeds

STARTUP_TRIALS = 5
"""No trial is pruned until this many trials contribute to the median."""
_RANDOM_TRIALS = 8

optuna.logging.set_verbosity(optuna.logging.ERROR)


@dataclass(frozen=True)
class Trial:
    number: int
    params: dict[str, Any]
    state: Literal["running", "complete", "pruned", "failed", "infeasible"] = "running"
    """An `infeasible` trial has run all its seeds, and their mean breaks a limit."""
    halfway: float | None = None
    """The best evaluation in the first half of its first run."""
    scores: tuple[float, ...] = ()
    """One for each seed that has finished. Like `halfway`, they are negated if the search minimises a metric."""
    error: str = ""
    metrics: dict[str, float] = field(default_factory=dict)
    """The metrics that have a limit, as means over those seeds."""

    @property
    def score(self) -> float | None:
        return statistics.fmean(self.scores) if self.scores else None


def propose(space: Space, sampler: str, seed: int, trials: Sequence[Trial]) -> dict[str, Any]:
    """The settings of the next trial, which differ from those of all earlier trials."""
    tried = [trial.params for trial in trials]
    if sampler != "grid":
        draws = seeds.key(seed, seeds.Stream.SEARCH, len(trials)) % 2**32
        tpe = optuna.samplers.TPESampler(n_startup_trials=_RANDOM_TRIALS, seed=draws, constant_liar=True)
        random = optuna.samplers.RandomSampler(draws)
        study = _study(space, trials, with_halfway=True)
        for attempt in range(100):
            study.sampler = tpe if sampler == "tpe" and not attempt else random
            drawn = study.ask({key: _distribution(each) for key, each in space.items()}).params
            params = {key: _from_optuna(space[key], value) for key, value in drawn.items()}
            if params not in tried:
                return params
        if combinations(space) == math.inf:  # A narrow range of integers has no untried value left.
            return params
    grid = (dict(zip(space, row, strict=True)) for row in itertools.product(*(d.choices or () for d in space.values())))
    return next(params for params in grid if params not in tried)


def halfway_threshold(trials: Sequence[Trial]) -> float | None:
    """The return that a trial's first run needs half way, or it is pruned. The run's own worker checks that."""
    values = [trial.halfway for trial in trials if trial.halfway is not None]
    return statistics.median(values) if len(values) >= STARTUP_TRIALS else None


def should_prune(space: Space, trials: Sequence[Trial], trial: Trial) -> bool:
    """Whether the trial's running mean has stayed below the median of the complete trials at the same seed count."""
    study = _study(space, [other for other in trials if other.state == "complete"], with_halfway=False)
    return optuna.pruners.MedianPruner(STARTUP_TRIALS).prune(study, _frozen(space, trial, with_halfway=False))


def finalists(trials: Sequence[Trial], count: int) -> list[Trial]:
    """The best complete trials. Ties, as at an environment's maximum return, go to the one that learned faster."""
    complete = [trial for trial in trials if trial.state == "complete"]
    early = {trial.number: -math.inf if trial.halfway is None else trial.halfway for trial in complete}
    return sorted(complete, key=lambda trial: (trial.score, early[trial.number], -trial.number), reverse=True)[:count]


def _study(space: Space, trials: Sequence[Trial], with_halfway: bool) -> optuna.Study:
    study = optuna.create_study(direction="maximize")
    study.add_trials([_frozen(space, trial, with_halfway) for trial in trials])
    return study


def _frozen(space: Space, trial: Trial, with_halfway: bool) -> FrozenTrial:
    """The trial for Optuna. A failed or infeasible one counts as pruned, so that Optuna avoids such settings."""
    states = {"running": TrialState.RUNNING, "complete": TrialState.COMPLETE}
    means = {count: statistics.fmean(trial.scores[:count]) for count in range(1, len(trial.scores) + 1)}
    early = {0: trial.halfway} if with_halfway and trial.halfway is not None else {}
    return optuna.trial.create_trial(
        state=states.get(trial.state, TrialState.PRUNED),
        value=trial.score if trial.state == "complete" else None,
        params={key: _to_optuna(space[key], value) for key, value in trial.params.items()},
        distributions={key: _distribution(each) for key, each in space.items()},
        intermediate_values={} if trial.state in ("failed", "infeasible") else early | means,
    )


def _distribution(dimension: Dimension) -> BaseDistribution:
    """Choices may be lists, such as a network's sizes, so Optuna gets their indices."""
    low, high = dimension.low, dimension.high
    if isinstance(low, int) and isinstance(high, int):
        return IntDistribution(low, high, log=dimension.log)
    if low is not None and high is not None:
        return FloatDistribution(low, high, log=dimension.log)
    return CategoricalDistribution(range(len(dimension.choices or ())))


def _to_optuna(dimension: Dimension, value: Any) -> Any:
    return dimension.choices.index(value) if dimension.choices else value


def _from_optuna(dimension: Dimension, value: Any) -> Any:
    """The setting for a value that Optuna drew. A float is rounded to about three significant digits of its range."""
    if dimension.choices:
        return dimension.choices[value]
    assert dimension.low is not None and dimension.high is not None
    if isinstance(value, int):
        return value
    scale = min(abs(value), dimension.high - dimension.low) if dimension.log else dimension.high - dimension.low
    return min(max(round(value, 2 - math.floor(math.log10(scale))), dimension.low), dimension.high)

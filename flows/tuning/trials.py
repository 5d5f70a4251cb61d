"""Trials as plain data, and what Optuna makes of them. The study is rebuilt from the trials for each question."""

import itertools
import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.trial import FrozenTrial, TrialState

from flows.experiment.sections import Dimension
from flows.tuning.space import Space, combinations
from rlcore import seeds

STARTUP_TRIALS = 5
"""Nothing is pruned before so many trials give a median."""
_RANDOM_TRIALS = 8

optuna.logging.set_verbosity(optuna.logging.ERROR)


@dataclass(frozen=True)
class Trial:
    number: int
    params: dict[str, Any]
    state: Literal["running", "complete", "pruned", "failed"] = "running"
    halfway: float | None = None
    """The best evaluation in the first half of its first run."""
    scores: tuple[float, ...] = ()
    """Of its seeds so far."""
    error: str = ""

    @property
    def score(self) -> float | None:
        return statistics.fmean(self.scores) if self.scores else None


def propose(space: Space, sampler: str, seed: int, trials: Sequence[Trial]) -> dict[str, Any]:
    """The settings of the next trial, which no earlier one has had."""
    tried = [trial.params for trial in trials]
    if sampler != "grid":
        draws = seeds.key(seed, seeds.Stream.SEARCH, len(trials)) % 2**32
        tpe = optuna.samplers.TPESampler(n_startup_trials=_RANDOM_TRIALS, seed=draws, constant_liar=True)
        chance = optuna.samplers.RandomSampler(draws)
        study = _study(space, trials, with_halfway=True)
        for attempt in range(100):
            study.sampler = tpe if sampler == "tpe" and not attempt else chance
            drawn = study.ask({key: _distribution(each) for key, each in space.items()}).params
            params = {key: _outer(space[key], value) for key, value in drawn.items()}
            if params not in tried:
                return params
        if combinations(space) == math.inf:  # A narrow range of whole numbers is used up.
            return params
    grid = (dict(zip(space, row, strict=True)) for row in itertools.product(*(d.choices or () for d in space.values())))
    return next(params for params in grid if params not in tried)


def halfway_bar(trials: Sequence[Trial]) -> float | None:
    """What a first run must reach by its middle. The run applies it itself, as it may be on another machine."""
    values = [trial.halfway for trial in trials if trial.halfway is not None]
    return statistics.median(values) if len(values) >= STARTUP_TRIALS else None


def should_prune(space: Space, trials: Sequence[Trial], trial: Trial) -> bool:
    """Whether its mean has stayed below the median of the complete trials' after as many seeds."""
    study = _study(space, [other for other in trials if other.state == "complete"], with_halfway=False)
    return optuna.pruners.MedianPruner(STARTUP_TRIALS).prune(study, _frozen(space, trial, with_halfway=False))


def finalists(trials: Sequence[Trial], count: int) -> list[Trial]:
    """Of equal scores, as at an environment's ceiling, the one that got there sooner comes first."""
    complete = [trial for trial in trials if trial.state == "complete"]
    early = {trial.number: -math.inf if trial.halfway is None else trial.halfway for trial in complete}
    return sorted(complete, key=lambda trial: (trial.score, early[trial.number], -trial.number), reverse=True)[:count]


def _study(space: Space, trials: Sequence[Trial], with_halfway: bool) -> optuna.Study:
    study = optuna.create_study(direction="maximize")
    study.add_trials([_frozen(space, trial, with_halfway) for trial in trials])
    return study


def _frozen(space: Space, trial: Trial, with_halfway: bool) -> FrozenTrial:
    """Optuna ignores a failed trial, and would go on proposing settings that diverge. It avoids a pruned one."""
    states = {"running": TrialState.RUNNING, "complete": TrialState.COMPLETE}
    means = {count: statistics.fmean(trial.scores[:count]) for count in range(1, len(trial.scores) + 1)}
    early = {0: trial.halfway} if with_halfway and trial.halfway is not None else {}
    return optuna.trial.create_trial(
        state=states.get(trial.state, TrialState.PRUNED),
        value=trial.score if trial.state == "complete" else None,
        params={key: _inner(space[key], value) for key, value in trial.params.items()},
        distributions={key: _distribution(each) for key, each in space.items()},
        intermediate_values={} if trial.state == "failed" else early | means,
    )


def _distribution(dimension: Dimension) -> BaseDistribution:
    """Choices may be lists, such as a network's sizes, so Optuna gets their places."""
    low, high = dimension.low, dimension.high
    if isinstance(low, int) and isinstance(high, int):
        return IntDistribution(low, high, log=dimension.log)
    if low is not None and high is not None:
        return FloatDistribution(low, high, log=dimension.log)
    return CategoricalDistribution(range(len(dimension.choices or ())))


def _inner(dimension: Dimension, value: Any) -> Any:
    return dimension.choices.index(value) if dimension.choices else value


def _outer(dimension: Dimension, value: Any) -> Any:
    """A number keeps the digits that matter across its range."""
    if dimension.choices:
        return dimension.choices[value]
    assert dimension.low is not None and dimension.high is not None
    if isinstance(value, int):
        return value
    scale = min(abs(value), dimension.high - dimension.low) if dimension.log else dimension.high - dimension.low
    return min(max(round(value, 2 - math.floor(math.log10(scale))), dimension.low), dimension.high)

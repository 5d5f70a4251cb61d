"""What `rlcore check` says about a data set."""

from dataclasses import dataclass

import numpy as np

from rlcore.config.dataset import DatasetSettings
from rlcore.datasets.dataset import Dataset
from rlcore.datasets.variety import element_names, variety, variety_note
from rlcore.policy import NUMPY, Arrays

_MOST_COLUMNS = 200


@dataclass(frozen=True)
class Spread:
    min: float
    mean: float
    max: float
    std: float

    @classmethod
    def of(cls, values: np.ndarray) -> "Spread":
        return cls(
            float(values.min()), float(values.mean(dtype=float)), float(values.max()), float(values.std(dtype=float))
        )


@dataclass(frozen=True)
class DatasetReport:
    steps: int
    left_out: dict[str, int]
    episodes: int
    terminated_episodes: int
    held_out_episodes: int
    returns: Spread
    lengths: Spread
    observations: dict[str, Spread]
    actions: dict[str, Spread]
    """By column, in the log's own units."""
    variety: float
    notes: tuple[str, ...]


def report(dataset: Dataset, settings: DatasetSettings) -> DatasetReport:
    interface, episodes, found = dataset.interface, dataset.episodes, variety(dataset)

    def spreads(names: tuple[str, ...], arrays: Arrays, rows: np.ndarray) -> dict[str, Spread]:
        columns = (column for values in arrays.values() for column in values.reshape(len(values), -1).T)
        return {name: Spread.of(column[rows]) for name, column in zip(names[:_MOST_COLUMNS], columns, strict=False)}

    observed = settings.observations or tuple(element_names(interface.states))
    chosen = settings.actions or tuple(element_names(interface.actions))
    return DatasetReport(
        steps=dataset.steps,
        left_out=dict(dataset.left_out),
        episodes=len(episodes.starts),
        terminated_episodes=int(episodes.terminated.sum()),
        held_out_episodes=len(dataset.split(settings)[1].starts),
        returns=Spread.of(episodes.returns),
        lengths=Spread.of(episodes.lengths),
        observations=spreads(observed, interface.environment_states(dataset.states), dataset.is_observed),
        actions=spreads(chosen, interface.to_environment(NUMPY, dataset.actions), dataset.is_step),
        variety=found,
        notes=tuple(filter(None, [dataset.left_out_note, variety_note(found)])),
    )

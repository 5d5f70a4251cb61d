"""What the logged controller did in similar situations, as a random forest finds it."""

import warnings

import numpy as np

from rlcore.datasets.dataset import Dataset
from rlcore.policy import Arrays, Specs

_MOST_STEPS = 20_000
LITTLE_VARIETY = 0.02


def as_table(arrays: Arrays) -> np.ndarray:
    return np.concatenate([each.reshape(len(each), -1) for each in arrays.values()], 1, dtype=np.float32)


def expected(observations: np.ndarray, targets: np.ndarray, neighbours: int) -> np.ndarray:
    """For each row, the mean of `targets` in about so many similar rows, without that row itself.

    The forest also gets a linear fit, as trees alone follow a slanted rule only roughly.
    """
    from sklearn.ensemble import RandomForestRegressor

    centred = observations - observations.mean(0, float)
    centred /= np.maximum(centred.std(0), 1e-12)
    inputs = centred
    if len(centred) > 20 * centred.shape[1]:
        inputs = np.hstack([centred, centred @ np.linalg.lstsq(centred, targets - targets.mean(0))[0]])
    share = min(1.0, 16 / inputs.shape[1])
    forest = RandomForestRegressor(16, min_samples_leaf=neighbours, max_features=share, oob_score=True, random_state=0)
    with warnings.catch_warnings(action="ignore"):  # A few rows are in every tree's sample.
        return forest.fit(inputs, targets.squeeze()).oob_prediction_.reshape(targets.shape)


def variety(dataset: Dataset) -> float:
    """From 0 to 1: how much the actions vary in the same situation, and so how much a log says about other actions.

    For a discrete action it is the share of steps without the usual choice. For a float action it is the share of its
    variance that the observation does not explain. The action that varies most counts.
    """
    rows = np.flatnonzero(dataset.is_step)
    rows = np.random.default_rng(0).choice(rows, min(len(rows), _MOST_STEPS), replace=False)
    if len(rows) < 10:
        return 0.0
    observations, found = as_table({name: values[rows] for name, values in dataset.states.items()}), [0.0]
    if dataset.masks:
        observations = np.hstack([observations, as_table({name: x[rows] for name, x in dataset.masks.items()})])
    for name, spec in dataset.interface.actions.items():
        actions = dataset.actions[name][rows].reshape(len(rows), -1).astype(np.float32)
        if spec.choices:
            for column in actions.T:
                taken = column[:, None] == np.argsort(-np.bincount(column.astype(int)))[:64]
                usual = expected(observations, taken.astype(np.float32), 2).argmax(1)
                found.append(1 - taken[np.arange(len(rows)), usual].mean())
        else:
            errors = np.square(actions - expected(observations, actions, 2)).mean(0)
            found += list(np.where(np.ptp(actions, 0) > 0, errors / np.maximum(actions.var(0), 1e-12), 0))
    return min(float(max(found)), 1.0)


def variety_note(found: float) -> str | None:
    if found >= LITTLE_VARIETY:
        return None
    return (
        "The log has too little variety to learn anything but a copy: in the same situation, the controller always "
        "did nearly the same. So the log cannot show that another action would be better."
    )


def element_names(specs: Specs) -> list[str]:
    return [f"{name}[{index}]" if spec.size > 1 else name for name, spec in specs.items() for index in range(spec.size)]

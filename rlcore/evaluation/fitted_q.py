"""Fitted Q evaluation (Le et al., 2019) with linear functions of random features (Rahimi and Recht, 2007).

The value of h steps is fitted to reward + the value of h - 1 steps in the next state, by weighted ridge regression.
With fixed features this is one matrix, so a horizon of any length needs no discount and no gradient steps.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from rlcore.policy import Arrays, Specs

GROUPS = 10
_FEATURES, _CROSSED_FEATURES, _MOST_ONE_HOT = 256, 24, 1024


class Steps(NamedTuple):
    """The transitions to fit. Each array has a row for each."""

    features: np.ndarray
    """Of the state. The first is 1."""
    next_features: np.ndarray
    """0 after a termination."""
    rewards: np.ndarray
    """A column for each quantity to sum over an episode."""
    weights: np.ndarray
    """How near the logged action is to the policy's, from 0 to 1."""
    offsets: np.ndarray
    """The logged float actions minus the policy's. Q is quadratic in them, and V is its value at 0."""
    is_last: np.ndarray
    """Marks the last steps of episodes that ran out of time, which are used only for the value of one step."""
    groups: np.ndarray
    """Which of the jackknife's `GROUPS` the step belongs to."""


def random_features(states: Arrays, specs: Specs, length_scale: float, rng: np.random.Generator) -> np.ndarray:
    """A constant, the standardised states, and Fourier features of them. A single code is one-hot instead."""
    parts = []
    for name, values in states.items():
        choices, values = specs[name].choices, values.reshape(len(values), -1)
        if choices > 2 and choices * values.shape[1] <= _MOST_ONE_HOT:
            parts.append(np.eye(choices, dtype=np.float32)[values].reshape(len(values), -1))
            if len(states) == values.shape[1] == 1:
                return np.hstack([np.ones((len(values), 1), np.float32), parts[0] * length_scale])
        else:
            values = values.astype(np.float32) - values.mean(0, np.float32)
            parts.append(np.clip(values / np.maximum(values.std(0), 1e-12), -5, 5))
    x = np.hstack(parts)
    x /= np.sqrt(max(x.var(0).sum(), 1e-12))
    scales = length_scale * np.exp(rng.uniform(-1, 1, _FEATURES))
    frequencies = (rng.standard_normal((x.shape[1], _FEATURES)) / scales).astype(np.float32)
    waves = np.cos(x @ frequencies + rng.uniform(0, 2 * np.pi, _FEATURES).astype(np.float32))
    return np.hstack([np.ones((len(x), 1), np.float32), x[:, :_FEATURES], waves * np.float32(np.sqrt(2 / _FEATURES))])


def _moments(steps: Steps, rows: np.ndarray) -> np.ndarray:
    """X'W[X, rewards, next features] for these rows, where X holds the state's features and then the offsets'."""
    features, offsets = steps.features[rows], steps.offsets[rows]
    crossed = offsets[:, :, None] * features[:, None, :_CROSSED_FEATURES]
    x = np.hstack([features, crossed.reshape(len(rows), offsets.shape[1] * crossed.shape[2]), offsets**2], dtype=float)
    return (x.T * steps.weights[rows]) @ np.hstack([x, steps.rewards[rows], steps.next_features[rows]])


def _solved(moments: np.ndarray, ridge: float, prior: np.ndarray | None = None) -> np.ndarray:
    """The coefficients, which the penalty draws towards `prior`, or 0. The constant is hardly penalised."""
    penalties = np.full(count := len(moments), ridge)
    penalties[0] = 1e-6
    targets = (
        moments[:, count:] if prior is None else moments[:, count : count + prior.shape[1]] + penalties[:, None] * prior
    )
    return np.linalg.solve(moments[:, :count] + np.diag(penalties), targets)


def fit_values(steps: Steps, horizon: int, ridge: float) -> np.ndarray:
    """Coefficients as `[fit, steps left, feature, reward]`. Fit g leaves out group g, and the last fit none."""
    size, rewards = steps.features.shape[1], steps.rewards.shape[1]

    def leaving_out(which: np.ndarray) -> Iterator[np.ndarray]:
        rows = which & (steps.weights > 0)
        parts = [_moments(steps, np.flatnonzero(rows & (steps.groups == group))) for group in range(GROUPS)]
        total = np.sum(parts, 0)
        return (total - part for part in (*parts, 0))

    values = np.zeros((GROUPS + 1, horizon + 1, size, rewards))
    for own, usual, last in zip(values, leaving_out(~steps.is_last), leaving_out(steps.is_last), strict=True):
        fit = _solved(usual, ridge)
        reward, transition = fit[:size, :rewards], np.ascontiguousarray(fit[:size, rewards:])
        own[1] = _solved(last, 3 * ridge, fit[:, :rewards])[:size] if steps.is_last.any() else reward
        for left in range(2, horizon + 1):
            own[left] = np.clip(reward + transition @ own[left - 1], -1e30, 1e30)
    return values

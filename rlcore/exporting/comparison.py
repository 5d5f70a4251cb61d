"""Compares an export with its policy, allowing for float32 rounding and for nothing else."""

from typing import Any

import numpy as np

from rlcore.exporting.columns import Predict
from rlcore.exporting.samples import sample_masks, sample_states
from rlcore.policy import Policy
from rlcore.policy.arrays import NUMPY, ROW_BY_ROW, Arrays, prefixed, under
from rlcore.policy.distributions import Bernoulli, Categorical
from rlcore.policy.modules import ForwardPass
from rlcore.policy.policy import read_internals
from rlcore.policy.specs import Spec, spread
from rlcore.policy.values import ActionValues

BATCHES = (1, 3, 32)
STEPS = 4
"""For each batch size, and one more for each earlier frame that the policy keeps."""
TOLERANCE = 1e-4
"""Absolute and relative, in the agent's units."""
DRAWS = 512
_STANDARD_ERRORS = 7
_JITTER = 1e-6
"""A few float32 roundings. What such a change of the weights does to an output is allowed on top, a few times."""


def first_difference(policy: Policy, predict: Predict) -> str | None:
    """Where `predict` first acts otherwise than the policy, over a few steps at each batch size."""
    rng = np.random.default_rng(0)
    jittered = policy.params | {
        name: (policy.params[name] * (1 + _JITTER * rng.standard_normal(weight.shape))).astype(np.float32)
        for name, weight in policy.actor.weights.items()
        if weight.trainable
    }
    for rows in BATCHES:
        internals: dict[str, np.ndarray] = {}
        for step in range(STEPS + max(policy.actor.preprocessing.frames.values())):
            masks = sample_masks(policy, rows, rng)
            if step == 1:  # All is allowed, by leaving out what may be left out.
                masks = {
                    name: policy.example()[name].repeat(rows, 0) for name in masks.keys() & policy.required_columns
                }
            columns = sample_states(policy, rows, rng) | masks | internals
            answer = predict(columns)
            if difference := _difference(policy, jittered, columns, answer):
                return f"{difference}, at step {step + 1} of a batch of {rows}"
            # Both go on from the export's state, so that rounding does not add up. The second row starts anew.
            internals = prefixed(internals={name: x.copy() for name, x in under("internals/", answer).items()})
            for name, first in policy.initial_internals().items():
                internals[f"internals/{name}"][1:2] = first
    return None


def difference_in_draws(policy: Policy, predict: Predict) -> str | None:
    """Where the actions that `predict` draws for one state have another mean or spread than the policy's."""
    rng = np.random.default_rng(0)
    state = sample_states(policy, 1, rng) | sample_masks(policy, 1, rng)
    columns = {name: np.repeat(row, DRAWS, 0) for name, row in state.items()}
    answer, expected = predict(columns), policy.predict(columns)
    for name in policy.interface.actions:
        theirs, ours = answer[name].astype(float), expected[name].astype(float)
        centre = (theirs.mean(0) + ours.mean(0)) / 2
        for what, pair in {"mean": (theirs, ours), "spread": (abs(theirs - centre), abs(ours - centre))}.items():
            error = np.sqrt((pair[0].var(0) + pair[1].var(0)) / DRAWS)
            if (
                abs(pair[0].mean(0) - pair[1].mean(0)) > _STANDARD_ERRORS * error + TOLERANCE * (1 + abs(centre))
            ).any():
                return f"the {what} of {DRAWS} draws of its {name!r} is not the policy's"
    return None


def _difference(policy: Policy, jittered: Arrays, columns: Arrays, answer: Arrays) -> str | None:
    expected = policy.predict(columns)
    forms, wanted = ({name: f"{x.dtype}{list(x.shape)}" for name, x in part.items()} for part in (answer, expected))
    if forms != wanted:
        return f"its columns are {forms}, not {wanted}"
    for name, agrees in _agreement(policy, jittered, columns, answer).items():
        if not agrees.all():
            place = tuple(np.argwhere(~agrees)[0])
            return f"its {name!r} is {answer[name][place]} where the policy's is {expected[name][place]}"
    return None


def _agreement(policy: Policy, jittered: Arrays, columns: Arrays, answer: Arrays) -> dict[str, np.ndarray]:
    """For each element of the answer, whether the policy could have given it had it rounded otherwise."""
    interface = policy.interface
    exact, moved = (_outcomes(policy, params, columns) for params in (policy.params, jittered))
    slack = {n: TOLERANCE * (1 + np.abs(x)) + 4 * np.abs(moved[n] - x).max() for n, x in exact.items()}
    low, high = ({name: x + sign * slack[name] for name, x in exact.items()} for sign in (-1, 1))
    choices = {name: spec for name, spec in interface.actions.items() if spec.choices}
    agreement = {}
    for name, spec in choices.items():
        chosen = answer[name].astype("int64") - spread(interface.action_leaves[name].start, spec.shape, "int64")
        may_be_best = high[name] >= low[name].max(-1, keepdims=True)
        agreement[name] = (may_be_best & (chosen[..., None] == np.arange(spec.choices))).any(-1)
    # The way to the environment's units never decreases, so it takes bounds to bounds, through rounding too.
    unused = dict.fromkeys(choices, np.zeros((), "int64"))
    low, high = (bound | interface.to_environment(NUMPY, bound | unused) for bound in (low, high))
    return agreement | {n: (low[n] <= x) & (x <= high[n]) for n, x in answer.items() if n not in choices}


def _outcomes(policy: Policy, params: Arrays, columns: Arrays) -> dict[str, np.ndarray]:
    """By output column: a score for each choice, a float action in the agent's units, or the next internals."""
    interface, actor = policy.interface, policy.actor
    states = {name: interface.read_state(name, columns[name], (-1,)) for name in interface.states}
    masks = {name: columns[f"{name}_mask"] for name in interface.masks if f"{name}_mask" in columns}
    lead = (len(next(iter(states.values()))),)
    p = ForwardPass(
        ROW_BY_ROW, params, lead, read_internals(under("internals/", columns), policy.initial_internals(), lead)
    )
    inputs = actor.preprocessing.apply(p.xp, params, actor.preprocessing.recall(p, states))
    actions = {n: _outcome(interface.actions[n], d) for n, d in actor.distributions(p, inputs, masks).items()}
    return actions | prefixed(internals=p.internals)


def _outcome(spec: Spec, distribution: Any) -> np.ndarray:
    match distribution:
        case Categorical(logits=logits):
            return logits
        case Bernoulli(logit=logit):
            return np.stack([np.zeros_like(logit), logit], -1)
        case ActionValues(values=values, mask=mask):
            return values if mask is None else np.where(mask, values, np.finfo(np.float32).min / 2)
    return NUMPY.one_hot(distribution.mode(), spec.choices) if spec.choices else distribution.mode()

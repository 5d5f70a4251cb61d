"""Compares an export with its policy. Only differences that float32 rounding explains are accepted."""

from typing import Any

import numpy as np

from rlcore.exporting.columns import Predict
from rlcore.policy import ForwardPass, Policy, Spec
from rlcore.policy.arrays import NUMPY, ROW_BY_ROW, Array, Arrays, Namespace, prefixed, under
from rlcore.policy.distributions import Bernoulli, Categorical
from rlcore.policy.policy import read_internals
from rlcore.policy.preprocessing import Preprocessing
from rlcore.policy.specs import spread
from rlcore.policy.values import ActionValues

_REDRAWS = 50
BATCHES = (1, 3, 32)
STEPS = 4
"""Steps to compare at each batch size. One more is added for each past frame that the policy keeps."""
TOLERANCE = 1e-4
"""Absolute and relative, in the agent's units."""
DRAWS = 512
_STANDARD_ERRORS = 7
_JITTER = 1e-6
"""A relative change of the weights by a few float32 roundings. A multiple of its effect is added to the tolerance."""


def first_difference(policy: Policy, predict: Predict) -> str | None:
    """The first difference between `predict` and the policy over a few steps at each batch size, or None."""
    rng, required = np.random.default_rng(0), policy.required_columns
    jittered = policy.params | {
        name: (policy.params[name] * (1 + _JITTER * rng.standard_normal(weight.shape))).astype(np.float32)
        for name, weight in policy.actor.weights.items()
        if weight.trainable
    }
    for rows in BATCHES:
        internals: dict[str, np.ndarray] = {}
        for step in range(STEPS + max(policy.actor.preprocessing.frames.values())):
            masks = sample_masks(policy, rows, rng)
            if step == 1:  # Allow every action, and leave out the optional masks to test their defaults.
                masks = {name: policy.example()[name].repeat(rows, 0) for name in masks.keys() & required}
            columns = sample_states(policy, rows, rng) | masks | internals
            answer = predict(columns)
            if difference := _difference(policy, jittered, columns, answer):
                return f"{difference}, at step {step + 1} of a batch of {rows}"
            # Both continue from the export's internals, so rounding errors do not add up. Row 1 starts a new episode.
            internals = prefixed(internals={name: x.copy() for name, x in under("internals/", answer).items()})
            for name, first in policy.initial_internals().items():
                internals[f"internals/{name}"][1:2] = first
    return None


def difference_in_draws(policy: Policy, predict: Predict) -> str | None:
    """How the actions that `predict` samples in one state differ from the policy's in mean or spread, or None."""
    rng = np.random.default_rng(0)
    state = sample_states(policy, 1, rng) | sample_masks(policy, 1, rng)
    columns = {name: np.repeat(row, DRAWS, 0) for name, row in state.items()}
    answer, expected = predict(columns), policy.predict(columns)
    for name in policy.interface.actions:
        theirs, ours = answer[name].astype(float), expected[name].astype(float)
        centre = (theirs.mean(0) + ours.mean(0)) / 2
        for what, (a, b) in {"mean": (theirs, ours), "spread": (abs(theirs - centre), abs(ours - centre))}.items():
            error = np.sqrt((a.var(0) + b.var(0)) / DRAWS)
            if (abs(a.mean(0) - b.mean(0)) > _STANDARD_ERRORS * error + TOLERANCE * (1 + abs(centre))).any():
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
    """For each element of `answer`, whether rounding errors can explain its difference from the policy's output."""
    interface = policy.interface
    exact, perturbed = (_raw_outputs(policy, params, columns) for params in (policy.params, jittered))
    slack = {n: TOLERANCE * (1 + np.abs(x)) + 4 * np.abs(perturbed[n] - x).max() for n, x in exact.items()}
    low, high = ({name: x + sign * slack[name] for name, x in exact.items()} for sign in (-1, 1))
    choices = {name: spec for name, spec in interface.actions.items() if spec.choices}
    agreement = {}
    for name, spec in choices.items():
        chosen = answer[name].astype("int64") - spread(interface.action_leaves[name].start, spec.shape, "int64")
        may_be_best = high[name] >= low[name].max(-1, keepdims=True)
        agreement[name] = (may_be_best & (chosen[..., None] == np.arange(spec.choices))).any(-1)
    # `to_environment` is monotonic, even where it rounds, so converting both bounds gives bounds on the action.
    unused = dict.fromkeys(choices, np.zeros((), "int64"))
    low, high = (bound | interface.to_environment(NUMPY, bound | unused) for bound in (low, high))
    return agreement | {n: (low[n] <= x) & (x <= high[n]) for n, x in answer.items() if n not in choices}


def _raw_outputs(policy: Policy, params: Arrays, columns: Arrays) -> dict[str, np.ndarray]:
    """By output column: each choice's logit or Q-value, a float action in the agent's units, or the next internals."""
    interface, actor = policy.interface, policy.actor
    states = {name: interface.read_state(name, columns[name], (-1,)) for name in interface.states}
    masks = {name: columns[f"{name}_mask"] for name in interface.masks if f"{name}_mask" in columns}
    lead = (len(next(iter(states.values()))),)
    internals = read_internals(under("internals/", columns), policy.initial_internals(), lead)
    fwd = ForwardPass(ROW_BY_ROW, params, lead, internals)
    inputs = actor.preprocessing.inputs(fwd, states)
    actions = {n: _raw_output(interface.actions[n], d) for n, d in actor.distributions(fwd, inputs, masks).items()}
    return actions | prefixed(internals=fwd.internals)


def _raw_output(spec: Spec, distribution: Any) -> np.ndarray:
    match distribution:
        case Categorical(logits=logits):
            return logits
        case Bernoulli(logit=logit):
            return np.stack([np.zeros_like(logit), logit], -1)
        case ActionValues(values=values, mask=mask):
            return values if mask is None else np.where(mask, values, np.finfo(np.float32).min / 2)
    return NUMPY.one_hot(distribution.mode(), spec.choices) if spec.choices else distribution.mode()


def sample_states(policy: Policy, rows: int, rng: np.random.Generator) -> dict[str, np.ndarray]:
    """A column for each state, in the environment's values."""
    columns = {}
    for name, spec in policy.interface.states.items():
        if spec.choices:
            columns[name] = rng.integers(spec.possible.sum(-1), size=(rows, *spec.shape))
        else:
            columns[name] = (_images if spec.is_image else _numbers)(policy, name, rows, rng)
    leaves = policy.interface.state_leaves
    return {name: x.astype(leaves[name].dtype) for name, x in policy.interface.environment_states(columns).items()}


def sample_masks(policy: Policy, rows: int, rng: np.random.Generator) -> dict[str, np.ndarray]:
    """A column for each mask. Each element allows about half of its values, and at least one."""

    def draw(spec: Spec) -> np.ndarray:
        chances = np.where(spec.possible, rng.random((rows, *spec.possible.shape)), -1)
        return chances >= np.minimum(chances.max(-1, keepdims=True), 0.5)

    return {f"{name}_mask": draw(policy.interface.actions[name]) for name in policy.interface.masks}


def _numbers(policy: Policy, name: str, rows: int, rng: np.random.Generator) -> np.ndarray:
    """Half of the rows are uniform within the bounds. The rest follow the normaliser's statistics, or lie near 0."""
    spec, path = policy.interface.states[name], f"normalizer/states/{name}/0"
    shape, (low, high) = (rows, *spec.shape), spec.bounds
    mean, variance = policy.params.get(f"{path}/mean", 0), policy.params.get(f"{path}/variance", 1)
    typical = np.clip(mean, low, high) + np.sqrt(variance) * rng.standard_normal(shape)
    bounded = np.isfinite(low) & np.isfinite(high)
    anywhere = rng.uniform(np.where(bounded, low, 0), np.where(bounded, high, 0), shape)
    wide = bounded & (rng.random((rows, *[1] * len(spec.shape))) < 0.5)
    return np.clip(np.where(wide, anywhere, typical), low, high)


class _TieRecorder(Namespace):
    """Records the pixels whose rounding is nearly a tie, as (row, fraction of the height, fraction of the width)."""

    def __init__(self) -> None:
        self.ties = np.zeros((0, 3))

    def round(self, x: Array) -> Array:
        places = np.argwhere(np.abs(x % 1 - 0.5) < 1e-3)[:, :3]
        self.ties = np.concatenate([self.ties, (places + 0.5) / (1, *x.shape[1:3])])
        return np.rint(x)


def _images(policy: Policy, name: str, rows: int, rng: np.random.Generator) -> np.ndarray:
    """Random images on which `resize` and `grayscale` have no rounding ties, which runtimes may break differently."""
    spec = policy.interface.states[name]
    preprocessing = Preprocessing({name: spec}, policy.actor.definition["preprocessing"])
    images = rng.integers(256, size=(rows, *spec.shape), dtype=np.uint8)
    for _ in range(_REDRAWS):
        xp = _TieRecorder()
        preprocessing.apply(xp, policy.params, preprocessing.next_frames(xp, None, {name: images}))
        row, down, across = (xp.ties * (1, *spec.shape[:2])).astype(int).T
        if not len(row):
            return images
        images[row, down, across] = rng.integers(256, size=(len(row), *spec.shape[2:]))
    for index in set(row):  # Fall back to a uniform grey, which has no ties.
        images[index] = rng.integers(256)
    return images

"""Random valid inputs on which an export is compared with its policy."""

import numpy as np

from rlcore.policy import Policy, Spec
from rlcore.policy.arrays import Array, Namespace
from rlcore.policy.preprocessing import Preprocessing

_REDRAWS = 50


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

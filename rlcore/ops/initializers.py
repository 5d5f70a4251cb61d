"""Initial values of weights, in NumPy."""

import math
from collections.abc import Mapping

import numpy as np

from rlcore import seeds
from rlcore.backend.threads import one_blas_thread
from rlcore.config.layers import INITIALIZERS
from rlcore.errors import InputError
from rlcore.policy.modules import Weight


def _orthogonal(rng: np.random.Generator, rows: int, columns: int) -> np.ndarray:
    """Orthonormal rows or columns, whichever are fewer (Saxe et al., 2014)."""
    q, r = np.linalg.qr(rng.standard_normal((max(rows, columns), min(rows, columns))))
    q *= np.sign(np.diag(r))
    return q if rows >= columns else q.T


def initial_value(name: str, weight: Weight, rng: np.random.Generator) -> np.ndarray:
    """`normal` has variance 1 / fan-in. A `-relu` initialiser has twice the variance of its plain form."""
    kind, shape = weight.initializer, weight.shape
    if not isinstance(kind, str):
        value = np.asarray(kind)
        if value.dtype.kind not in "fiu" or value.shape not in ((), shape):
            raise InputError(
                f"The initializer of {name} must be a number or numbers of shape {shape}, "
                f"not {value.dtype} of shape {value.shape}."
            )
        return np.broadcast_to(value, shape).astype(np.float32)
    if kind in ("zeros", "ones"):
        return np.full(shape, kind == "ones", np.float32)
    if kind not in INITIALIZERS:
        raise InputError(f"Unknown initializer {kind!r} for {name}. The initializers are {', '.join(INITIALIZERS)}.")
    family, _, relu = kind.partition("-")
    rows, columns = math.prod(shape[:-1]), shape[-1]
    if family == "normal":
        value = rng.standard_normal((rows, columns)) / math.sqrt(rows)
    else:
        value = _orthogonal(rng, rows, columns)
    return (value * weight.gain * (math.sqrt(2) if relu else 1)).reshape(shape).astype(np.float32)


def initialize(weights: Mapping[str, Weight], seed: int) -> dict[str, np.ndarray]:
    """Each weight depends on the seed and its own name only."""
    stream = seeds.Stream.WEIGHTS
    with one_blas_thread():
        made = {n: initial_value(n, w, seeds.generator(seed, stream, n)) for n, w in weights.items() if not w.copy_of}
    return {name: made[weight.copy_of or name] for name, weight in weights.items()}

"""Preprocessing steps. Each builder takes the name prefix of its statistics, its input's spec, and its options."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from .arrays import NUMPY, Array, Arrays, Namespace, Shape
from .errors import InputError
from .modules import Weight
from .specs import Spec, elementwise, spread

CLIP = 10.0
"""Standardised values are clipped to this many standard deviations."""


@dataclass(frozen=True)
class Step:
    apply: Callable[[Namespace, Arrays, Sequence[Array]], Array]
    """Maps the statistics and `past + 1` frames, oldest first, to one output. Frames may have any leading axes."""
    spec: Spec
    past: int = 0
    weights: Mapping[str, Weight] = field(default_factory=dict)
    decay: float | None = None
    """The decay of its statistics with each state. If None, all states so far count equally."""


def statistics(path: str, shape: Shape) -> dict[str, Weight]:
    """The arrays that hold a running mean and variance."""
    return {f"{path}/mean": Weight(shape), f"{path}/variance": Weight(shape, "ones"), f"{path}/count": Weight(())}


def _numeric_bounds(spec: Spec) -> tuple[np.ndarray, np.ndarray]:
    """The bounds of each element of a state. Refuses a discrete state."""
    if spec.choices:
        raise InputError(f"it needs numbers, not {spec.describe()}")
    return np.broadcast_to(spec.bounds[0], spec.shape), np.broadcast_to(spec.bounds[1], spec.shape)


def _float_spec(low: np.ndarray, high: np.ndarray) -> Spec:
    return Spec("float", np.shape(low), None, elementwise(low), elementwise(high))


def channels_come_first(shape: Shape) -> bool:
    """Whether an image's first axis is short enough to be its channels, as in `[4, 84, 84]`."""
    return len(shape) > 2 and shape[0] <= 16 and shape[0] < min(shape[1:3])


def _image_step(spec: Spec, shape: Shape, transform: Callable[[Namespace, Array], Array]) -> Step:
    """A step whose pixels are weighted means of its input's. A uint8 image is rounded back to uint8."""
    low, high = _numeric_bounds(spec)

    def apply(xp: Namespace, params: Arrays, frames: Sequence[Array]) -> Array:
        x = frames[0]
        pixels = xp.reshape(transform(xp, xp.cast(x, "float32")), (*x.shape[: len(x.shape) - len(spec.shape)], *shape))
        return xp.cast(xp.round(pixels), "uint8") if spec.is_image else pixels

    kind: Any = "int" if spec.is_image else "float"
    return Step(apply, Spec(kind, shape, None, float(low.min()), float(high.max())))


def _area_weights(old: int, new: int) -> np.ndarray:
    """A `[new, old]` matrix: the fraction of each new pixel that each old pixel covers."""
    edges, pixels = np.linspace(0, old, new + 1)[:, None], np.arange(old)
    overlap = np.clip(np.minimum(edges[1:], pixels + 1) - np.maximum(edges[:-1], pixels), 0, None)
    return (overlap / overlap.sum(1, keepdims=True)).astype(np.float32)


def resize(path: str, spec: Spec, height: int, width: int) -> Step:
    """Each new pixel is the mean of the area that it covers."""
    if len(spec.shape) not in (2, 3) or (channels_come_first(spec.shape) and spec.shape[2] > 16):
        raise InputError(f"it needs [height, width] or [height, width, channels], not {spec.describe()}")
    rows, columns, channels = (*spec.shape, 1)[:3]
    down = _area_weights(rows, height)
    across = np.kron(_area_weights(columns, width).T, np.eye(channels, dtype=np.float32))

    def transform(xp: Namespace, x: Array) -> Array:
        return xp.batch_matmul(xp.batch_matmul(down, xp.reshape(x, (-1, rows, columns * channels))), across)

    return _image_step(spec, (height, width, *spec.shape[2:]), transform)


def grayscale(path: str, spec: Spec) -> Step:
    """The luma of ITU-R BT.601, as one channel."""
    if len(spec.shape) != 3 or spec.shape[-1] != 3:
        raise InputError(f"it needs [height, width, 3], not {spec.describe()}")
    shape = (*spec.shape[:2], 1)
    return _image_step(spec, shape, lambda xp, x: 0.299 * x[..., 0] + 0.587 * x[..., 1] + 0.114 * x[..., 2])


def _joiner(spec: Spec, axis: int, concatenate: bool) -> Callable[[Namespace, Sequence[Array]], Array]:
    concatenate = concatenate and bool(spec.shape)
    rank = len(spec.shape) + (not concatenate)
    if not -rank <= axis < rank:
        raise InputError(f"{spec.describe()} has no axis {axis}")
    back = axis % rank - rank
    return lambda xp, frames: (xp.concat if concatenate else xp.stack)(list(frames), back)


def sequence(path: str, spec: Spec, length: int, axis: int = -1, concatenate: bool = False) -> Step:
    """The last `length` frames, oldest first, stacked on a new axis or concatenated along an existing one."""
    join = _joiner(spec, axis, concatenate)

    def repeated(values: Any, dtype: str) -> np.ndarray:
        return join(NUMPY, [np.broadcast_to(spread(values, spec.shape, dtype), spec.shape)] * length)

    low, high = repeated(spec.low, "float64"), repeated(spec.high, "float64")
    counts = spec.num_values and elementwise(repeated(spec.num_values, "int64"))
    joined = replace(spec, shape=low.shape, num_values=counts, low=elementwise(low), high=elementwise(high))
    if joined.dtype != spec.dtype:  # Stacked vectors of bytes would otherwise be mistaken for an image.
        joined = replace(joined, type="float")
    return Step(lambda xp, params, frames: join(xp, frames), joined, past=length - 1)


def delta(path: str, spec: Spec, concatenate: bool = False, axis: int = -1) -> Step:
    """The difference from the previous frame, 0 at an episode's start. `concatenate` appends it to the frame."""
    (low, high), join = _numeric_bounds(spec), _joiner(spec, axis, concatenate=True)

    def apply(xp: Namespace, params: Arrays, frames: Sequence[Array]) -> Array:
        old, new = (xp.cast(frame, "float32") for frame in frames)
        return join(xp, [new, new - old]) if concatenate else new - old

    bounds = ((low, low - high), (high, high - low))
    return Step(apply, _float_spec(*(join(NUMPY, pair) if concatenate else pair[1] for pair in bounds)), past=1)


def clip(path: str, spec: Spec, low: float | None = None, high: float | None = None) -> Step:
    limits = np.float32(-np.inf if low is None else low), np.float32(np.inf if high is None else high)
    clipped = _float_spec(*(np.clip(bound, *limits) for bound in _numeric_bounds(spec)))
    return Step(lambda xp, params, frames: xp.clip(xp.cast(frames[0], "float32"), *limits), clipped)


def linear_normalization(path: str, spec: Spec, low: float = -1.0, high: float = 1.0, bounds: Any = None) -> Step:
    """Rescales linearly from the state's bounds to `low` and `high`, without clipping. Unbounded elements stay."""
    least, most = _numeric_bounds(spec)
    if bounds is not None:
        if any(np.size(bound) not in (1, spec.size) for bound in bounds):
            raise InputError(f"each bound must be one number or {spec.size}")
        least, most = (np.resize(bound, spec.shape) for bound in bounds)
    bounded = np.isfinite(least) & np.isfinite(most)
    start, end = np.where(bounded, least, low), np.where(bounded, most, high)
    scale = np.asarray((high - low) / np.where(end > start, end - start, np.inf), np.float32)
    shift = np.asarray((low + high) / 2 - scale * (start + end) / 2, np.float32)
    mapped = _float_spec(np.where(bounded, low, least), np.where(bounded, high, most))
    return Step(lambda xp, params, frames: xp.cast(frames[0], "float32") * scale + shift, mapped)


def running_normalization(path: str, spec: Spec) -> Step:
    """Standardises each element by its running mean and variance over all training so far."""
    ones = np.ones_like(_numeric_bounds(spec)[0])

    def apply(xp: Namespace, params: Arrays, frames: Sequence[Array]) -> Array:
        centred = xp.cast(frames[0], "float32") - params[f"{path}/mean"]
        return xp.clip(centred / xp.sqrt(params[f"{path}/variance"] + 1e-8), -CLIP, CLIP)

    return Step(apply, _float_spec(-CLIP * ones, CLIP * ones), weights=statistics(path, spec.shape))


def exponential_normalization(path: str, spec: Spec, decay: float, only_mean: bool = False) -> Step:
    """(x - m) / sqrt(max(v, 1e-4)), where m and v are exponential moving averages that include the current x.

    They have a value for each entry of the last axis. v averages the squared distance from m: a variance over time.
    """
    ones, others = np.ones_like(_numeric_bounds(spec)[0]), tuple(range(-len(spec.shape), -1))

    def apply(xp: Namespace, params: Arrays, frames: Sequence[Array]) -> Array:
        def moving_average(part: str, values: Array) -> Array:
            target = xp.mean(values, others, keepdims=True) if others else values
            return decay * params[f"{path}/{part}"] + (1 - decay) * target

        x = xp.cast(frames[0], "float32")
        centred = x - moving_average("mean", x)
        if only_mean:
            return centred
        return centred / xp.sqrt(xp.maximum(moving_average("variance", centred * centred), 1e-4))

    return Step(
        apply, _float_spec(-np.inf * ones, np.inf * ones), weights=statistics(path, spec.shape[-1:]), decay=decay
    )


STEPS: dict[str, Callable[..., Step]] = {
    "resize": resize,
    "grayscale": grayscale,
    "sequence": sequence,
    "delta": delta,
    "clip": clip,
    "linear_normalization": linear_normalization,
    "running_normalization": running_normalization,
    "exponential_normalization": exponential_normalization,
}

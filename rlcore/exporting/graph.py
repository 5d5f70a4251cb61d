"""`Policy.predict` as a TensorFlow function of any number of rows, with the weights as constants."""

import itertools
import logging
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from rlcore.ops import tf
from rlcore.ops.tensors import TENSORFLOW, TensorFlow
from rlcore.policy import Policy
from rlcore.policy.arrays import Array, Arrays, prefixed, under
from rlcore.policy.modules import ForwardPass


class _AnyRows(TensorFlow):
    """The namespace for a batch whose size is known only when it runs. A leading -1 or None stands for that size."""

    def __init__(self, column: Array) -> None:
        self._column = column

    def broadcast_to(self, x: Array, shape: Sequence[int]) -> Array:
        return tf.tile(tf.convert_to_tensor(x)[None], [tf.shape(self._column)[0], *[1] * (len(shape) - 1)])

    def reshape(self, x: Array, shape: Sequence[int | None]) -> Array:
        return tf.reshape(x, [-1 if size is None else size for size in shape])


class _AnyRowsRandom:
    """Random numbers for such a batch. Without `seeded`, the runtime that loads the file seeds them."""

    def __init__(self, column: Array, seeded: bool) -> None:
        self._column, self._seeds = column, itertools.count(1) if seeded else itertools.repeat(None)

    def _shape(self, shape: Sequence[int | None]) -> list[Array]:
        return [tf.shape(self._column)[0] if size in (None, -1) else size for size in shape]

    def uniform(self, shape: Sequence[int | None]) -> Array:
        return tf.clip_by_value(tf.random.uniform(self._shape(shape), seed=next(self._seeds)), 2.0**-25, 1 - 2.0**-24)

    def normal(self, shape: Sequence[int | None]) -> Array:
        return tf.random.normal(self._shape(shape), seed=next(self._seeds))


def _predict(policy: Policy, columns: Arrays, seeded: bool) -> dict[str, Array]:
    interface, actor = policy.interface, policy.actor
    states = {name: interface.convert_state(TENSORFLOW, name, columns[name]) for name in interface.states}
    masks = {name: columns[f"{name}_mask"] & interface.actions[name].possible for name in interface.masks}
    params = {name: tf.constant(value) for name, value in policy.params.items()}
    column = next(iter(states.values()))
    random = _AnyRowsRandom(column, seeded) if actor.samples else None
    p = ForwardPass(_AnyRows(column), params, (-1,), under("internals/", columns), random=random)
    inputs = actor.preprocessing.apply(p.xp, params, actor.preprocessing.recall(p, states))
    return interface.to_environment(p.xp, actor.act(p, inputs, masks)) | prefixed(internals=p.internals)


def as_function(policy: Policy, inputs: Mapping[str, str], outputs: Mapping[str, str], seeded: bool = False) -> Any:
    """A `tf.function` with an input signature. `inputs` and `outputs` hold its name for each column.

    With `seeded`, each of its draws has another seed.
    """
    example = policy.example()

    def predict(*arrays: Array) -> dict[str, Array]:
        results = _predict(policy, dict(zip(example, arrays, strict=True)), seeded)
        return {name: tf.identity(results[column]) for column, name in outputs.items()}

    signature = [tf.TensorSpec((None, *x.shape[1:]), x.dtype, inputs[column]) for column, x in example.items()]
    return tf.function(predict, input_signature=signature, autograph=False)


@contextmanager
def quietly() -> Iterator[None]:
    """Drops what TensorFlow and tf2onnx log and warn of. The check of the written file finds what matters."""
    levels = {logger: logger.level for logger in (tf.get_logger(), *map(logging.getLogger, ("absl", "tf2onnx")))}
    try:
        for logger in levels:
            logger.setLevel(logging.CRITICAL)
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        for logger, level in levels.items():
            logger.setLevel(level)

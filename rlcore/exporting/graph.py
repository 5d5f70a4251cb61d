"""`Policy.predict` as a TensorFlow function that takes any batch size, with the weights as constants."""

import itertools
import logging
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from rlcore.ops import tf
from rlcore.ops.tensors import TENSORFLOW, TensorFlow
from rlcore.policy import ForwardPass, Policy
from rlcore.policy.arrays import Array, Arrays, prefixed, under


class _DynamicBatch(TensorFlow):
    """The namespace for a batch whose size, that of `column`, is known only at run time. -1 or None stands for it."""

    def __init__(self, column: Array) -> None:
        self._column = column

    def broadcast_to(self, x: Array, shape: Sequence[int]) -> Array:
        return tf.tile(tf.convert_to_tensor(x)[None], [tf.shape(self._column)[0], *[1] * (len(shape) - 1)])

    def reshape(self, x: Array, shape: Sequence[int | None]) -> Array:
        return tf.reshape(x, [-1 if size is None else size for size in shape])


class _DynamicBatchRandom:
    """Random numbers for a batch of dynamic size. Unless `seeded`, the runtime that loads the export seeds them."""

    def __init__(self, column: Array, seeded: bool) -> None:
        self._column, self._seeds = column, itertools.count(1) if seeded else itertools.repeat(None)

    def _shape(self, shape: Sequence[int | None]) -> list[Any]:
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
    random = _DynamicBatchRandom(column, seeded) if actor.samples else None
    fwd = ForwardPass(_DynamicBatch(column), params, (-1,), under("internals/", columns), random=random)
    actions = actor.act(fwd, actor.preprocessing.inputs(fwd, states), masks)
    return interface.to_environment(fwd.xp, actions) | prefixed(internals=fwd.internals)


def as_function(policy: Policy, inputs: Mapping[str, str], outputs: Mapping[str, str], seeded: bool = False) -> Any:
    """A `tf.function` with an input signature. `inputs` and `outputs` map each column to its name in the function.

    With `seeded`, each random operation gets a different fixed seed.
    """
    example = policy.example()

    def predict(*arrays: Array) -> dict[str, Array]:
        results = _predict(policy, dict(zip(example, arrays, strict=True)), seeded)
        return {name: tf.identity(results[column]) for column, name in outputs.items()}

    signature = [tf.TensorSpec((None, *x.shape[1:]), x.dtype, inputs[column]) for column, x in example.items()]
    return tf.function(predict, input_signature=signature, autograph=False)


@contextmanager
def quietly() -> Iterator[None]:
    """Silence the logs and warnings of TensorFlow and tf2onnx. Verifying the export finds any real problem."""
    levels = {logger: logger.level for logger in (tf.get_logger(), *map(logging.getLogger, ("absl", "tf2onnx")))}
    try:
        for logger in levels:
            logger.setLevel(logging.CRITICAL)
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        for logger, level in levels.items():
            logger.setLevel(level)

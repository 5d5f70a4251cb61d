"""`Policy.predict` as a TensorFlow function of any number of rows, with the weights as constants."""

import logging
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from rlcore.ops import tf
from rlcore.ops.tensors import TensorFlow
from rlcore.policy import Policy
from rlcore.policy.arrays import Array, Arrays, prefixed, under
from rlcore.policy.modules import Pass
from rlcore.policy.specs import spread


class _AnyRows(TensorFlow):
    """The namespace for a batch whose size is known only when it runs. A leading -1 or None stands for that size."""

    def __init__(self, column: Array) -> None:
        self._column = column

    def broadcast_to(self, x: Array, shape: Sequence[int]) -> Array:
        return tf.tile(tf.convert_to_tensor(x)[None], [tf.shape(self._column)[0], *[1] * (len(shape) - 1)])

    def reshape(self, x: Array, shape: Sequence[int | None]) -> Array:
        return tf.reshape(x, [-1 if size is None else size for size in shape])


def _predict(policy: Policy, columns: Arrays) -> dict[str, Array]:
    interface, actor, states = policy.interface, policy.actor, {}
    for name, spec in interface.states.items():
        state, start = tf.cast(columns[name], spec.dtype), interface.state_leaves[name].start
        states[name] = state - spread(start, spec.shape, "int64") if start else state
    masks = {name: columns[f"{name}_mask"] & interface.actions[name].possible for name in interface.masks}
    params = {name: tf.constant(value) for name, value in policy.params.items()}
    p = Pass(_AnyRows(next(iter(states.values()))), params, (-1,), under("internals/", columns))
    inputs = actor.preprocessing.apply(p.xp, params, actor.preprocessing.recall(p, states))
    return interface.to_environment(p.xp, actor.act(p, inputs, masks)) | prefixed(internals=p.internals)


def as_function(policy: Policy, inputs: Mapping[str, str], outputs: Mapping[str, str]) -> Any:
    """A `tf.function` with an input signature. `inputs` and `outputs` hold its name for each column."""
    example = policy.example()

    def predict(*arrays: Array) -> dict[str, Array]:
        results = _predict(policy, dict(zip(example, arrays, strict=True)))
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

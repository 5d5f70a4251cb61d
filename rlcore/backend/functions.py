"""A `tf.function` with little overhead per call, whose machine code later processes can reuse.

This module relies on TensorFlow's internals. `tests/training/test_compile_cache.py` checks what it needs of them.
"""

import hashlib
import itertools
import threading
from collections import Counter
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

from tensorflow.python.eager.context import context
from tensorflow.python.framework import ops
from tensorflow.python.framework.constant_op import convert_to_eager_tensor

from rlcore.backend import compile_cache
from rlcore.backend.tensorflow import tf

_trace_counts: Counter[str] = Counter()
_tracing_lock = threading.RLock()


class Function:
    """Traces a function that takes and returns tensors nested in dicts and tuples, and with `xla` compiles it.

    `tf.function` takes milliseconds to match fifty tensors to a trace, which is longer than a small update takes. This
    class looks traces up by shapes and dtypes, and calls them with a flat list of tensors.
    """

    def __init__(self, function: Callable[..., Any], xla: bool) -> None:
        self.traced, self._xla = tf.function(function, autograph=False, jit_compile=xla), xla
        self._name = function.__qualname__
        self._concrete: dict[Hashable, Any] = {}
        self._compiled: set[str] = set()

    def trace(self, *arguments: Any) -> Any:
        """The concrete function for arguments of these shapes and dtypes. It is not compiled until it is called."""
        return self._find(_flatten(arguments, []), arguments)

    def _find(self, signature: Hashable, arguments: tuple[Any, ...]) -> Any:
        if (concrete := self._concrete.get(signature)) is None:
            with _stable_names(f"{self._name} {signature}"):
                concrete = self._concrete[signature] = self.traced.get_concrete_function(*arguments)
        return concrete

    def __call__(self, *arguments: Any) -> Any:
        if tf.config.functions_run_eagerly():
            return self.traced(*arguments)
        inputs: list[Any] = []
        concrete = self._find(_flatten(arguments, inputs), arguments)
        is_new = self._xla and concrete.name not in self._compiled
        with compile_cache.reusing(concrete.graph) if is_new else nullcontext():
            outputs = concrete.inference_fn.call_flat(*inputs, *concrete.captured_inputs)
        self._compiled.add(concrete.name)
        return _unflatten(concrete.structured_outputs, iter(outputs))


def _flatten(value: Any, inputs: list[Any]) -> Hashable:
    """Append the tensors to `inputs`, in TensorFlow's order, and return their structure, shapes and dtypes."""
    if isinstance(value, dict):
        return tuple([(name, _flatten(value[name], inputs)) for name in sorted(value)])
    if isinstance(value, tuple):
        return tuple([_flatten(part, inputs) for part in value])
    if isinstance(value, tf.Variable):
        inputs.append(value.handle)
        return tuple(value.shape), value.dtype.name
    inputs.append(tensor := value if isinstance(value, tf.Tensor) else convert_to_eager_tensor(value, context()))
    return tensor._shape_tuple(), tensor._datatype_enum()


def _unflatten(like: Any, outputs: Iterator[Any]) -> Any:
    if isinstance(like, dict):
        return {name: _unflatten(like[name], outputs) for name in sorted(like)}
    if isinstance(like, tuple | list):
        return getattr(like, "_make", tuple)([_unflatten(part, outputs) for part in like])
    return next(outputs)


@contextmanager
def _stable_names(identity: str) -> Iterator[None]:
    """Make the names of traced functions depend only on `identity`, so that the compile cache hits in any process.

    TensorFlow ends these names with a number from the process-wide counter `ops.uid`, and XLA's cache key includes
    them. No public API sets the names, so the counter is replaced while tracing.
    """
    with _tracing_lock:
        ops.get_default_graph()  # The first call creates a graph, which must not use our counter.
        _trace_counts[identity] += 1
        digest = hashlib.sha256(f"{identity} {_trace_counts[identity]}".encode()).digest()
        original, ops.uid = ops.uid, itertools.count(int.from_bytes(digest[:7])).__next__
        try:
            yield
        finally:
            ops.uid = original

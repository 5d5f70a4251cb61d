"""Traced functions that cost little to call, and whose machine code later processes can reuse."""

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

_traces: Counter[str] = Counter()
_tracing = threading.RLock()


class Function:
    """`function` takes and returns tensors in dicts and tuples.

    `tf.function` spends milliseconds on matching a state of fifty tensors to its traces, which is more than a small
    update takes. Here a trace is looked up by shapes, and called with a flat list.
    """

    def __init__(self, function: Callable[..., Any], xla: bool) -> None:
        self.traced, self._xla = tf.function(function, autograph=False, jit_compile=xla), xla
        self._name = function.__qualname__
        self._concrete: dict[Hashable, Any] = {}
        self._compiled: set[str] = set()

    def trace(self, *arguments: Any) -> Any:
        """The concrete function for such arguments. Nothing is compiled yet."""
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
        with compile_cache.reusing(_graph(concrete)) if is_new else nullcontext():
            outputs = concrete.inference_fn.call_flat(*inputs, *concrete.captured_inputs)
        self._compiled.add(concrete.name)
        return _nested(concrete.structured_outputs, iter(outputs))


def _flatten(value: Any, inputs: list[Any]) -> Hashable:
    """Appends the tensors to `inputs`, in TensorFlow's order, and returns all else that a trace depends on."""
    if isinstance(value, dict):
        return tuple([(name, _flatten(value[name], inputs)) for name in sorted(value)])
    if isinstance(value, tuple):
        return tuple([_flatten(part, inputs) for part in value])
    if isinstance(value, tf.Variable):
        inputs.append(value.handle)
        return tuple(value.shape), value.dtype.name
    inputs.append(tensor := value if isinstance(value, tf.Tensor) else convert_to_eager_tensor(value, context()))
    return tensor._shape_tuple(), tensor._datatype_enum()


def _nested(like: Any, outputs: Iterator[Any]) -> Any:
    if isinstance(like, dict):
        return {name: _nested(like[name], outputs) for name in sorted(like)}
    if isinstance(like, tuple | list):
        return getattr(like, "_make", tuple)([_nested(part, outputs) for part in like])
    return next(outputs)


def _graph(concrete: Any) -> bytes:
    return bytes(concrete.graph.as_graph_def().SerializeToString(deterministic=True))


@contextmanager
def _stable_names(identity: str) -> Iterator[None]:
    """TensorFlow numbers a trace's functions by all that the process has done before, and XLA's cache tells programs
    apart by those names. Here the numbers depend on the trace alone."""
    with _tracing:
        ops.get_default_graph()  # Its first use takes a number.
        _traces[identity] += 1
        digest = hashlib.sha256(f"{identity} {_traces[identity]}".encode()).digest()
        usual, ops.uid = ops.uid, itertools.count(int.from_bytes(digest[:7])).__next__
        try:
            yield
        finally:
            ops.uid = usual

"""A `tf.function` with little overhead per call, whose trace and machine code later processes can reuse.

This module relies on TensorFlow's internals. `tests/training/test_compile_cache.py` checks what it needs of them.
"""

import hashlib
import itertools
import threading
from collections import Counter
from collections.abc import Callable, Hashable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from typing import Any

from tensorflow.python.eager.context import context
from tensorflow.python.framework import ops
from tensorflow.python.framework.constant_op import convert_to_eager_tensor

from rlcore.backend import compile_cache, traced
from rlcore.backend.cores import rounding_as_one_thread
from rlcore.backend.tensorflow import tf
from rlcore.backend.traced import Program

_trace_counts: Counter[str] = Counter()
_tracing_lock = threading.RLock()
_compiling = ExitStack()
"""Closing it waits for the program that compiles ahead. The cache can follow only one compilation at a time."""


class Function:
    """Traces a function that takes and returns tensors nested in dicts and tuples, and with `xla` compiles it.

    `tf.function` takes milliseconds to match fifty tensors to a trace, which is longer than a small update takes. This
    class looks traces up by shapes and dtypes, and calls them with a flat list of tensors.
    """

    def __init__(
        self, function: Callable[..., Any], xla: bool, identity: str | None = None, notes: list[str] | None = None
    ) -> None:
        """Traces are cached on disk if there is an `identity`. With rlcore's code and the shapes of the arguments, it
        must determine the trace. `notes` is a list that `function` fills, and that a cached trace fills too."""
        self.traced, self._xla = tf.function(function, autograph=False, jit_compile=xla), xla
        self._name, self._identity, self._notes = function.__qualname__, identity, [] if notes is None else notes
        self.programs: dict[Hashable, Program] = {}
        """By the structure, shapes and dtypes of the arguments."""
        self._compiled: set[Program] = set()

    def trace(self, *arguments: Any) -> Program:
        """The program for arguments of these shapes and dtypes. It is not compiled until it is called."""
        return self._find(_flatten(arguments, []), arguments)

    def _find(self, signature: Hashable, arguments: tuple[Any, ...]) -> Program:
        def trace() -> Program:
            with _stable_names(identity):
                return traced.from_trace(self.traced.get_concrete_function(*arguments), self._notes)

        if (program := self.programs.get(signature)) is None:
            with _tracing_lock:
                _trace_counts[identity := f"{self._name} {self._identity} {signature}"] += 1
                identity += f" {_trace_counts[identity]}"
                program = self.programs[signature] = traced.cached(identity, trace) if self._identity else trace()
            self._notes[:] = program.notes
        return program

    def compile_ahead(self, *arguments: Any) -> None:
        """Trace now, and compile on another thread, by a call whose result is dropped. The next call waits for it."""
        inputs: list[Any] = []
        if not self._xla or tf.config.functions_run_eagerly():
            return
        program, device = self._find(_flatten(arguments, inputs), arguments), context().device_name

        def call() -> None:
            with suppress(tf.errors.OpError), tf.device(device or None):  # The next call raises the same error.
                program.call(*inputs)

        if program not in self._compiled:
            _compiling.close()
            self._compiled.add(program)
            _compiling.enter_context(compile_cache.reusing(program.library))
            (thread := threading.Thread(target=call, name="rlcore-compiler")).start()
            _compiling.callback(thread.join)

    def __call__(self, *arguments: Any) -> Any:
        if tf.config.functions_run_eagerly():
            return self.traced(*arguments)
        inputs: list[Any] = []
        program = self._find(_flatten(arguments, inputs), arguments)
        _compiling.close()
        is_new = self._xla and program not in self._compiled
        with compile_cache.reusing(program.library) if is_new else nullcontext(), rounding_as_one_thread():
            outputs = program.call(*inputs)
        self._compiled.add(program)
        return _unflatten(program.outputs, iter(outputs))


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
    ops.get_default_graph()  # The first call creates a graph, which must not use our counter.
    digest = hashlib.sha256(identity.encode()).digest()
    original, ops.uid = ops.uid, itertools.count(int.from_bytes(digest[:7])).__next__
    try:
        yield
    finally:
        ops.uid = original

"""A traced function that is ready to call, and its copy in the compile cache, which saves a later process the trace."""

import hashlib
import inspect
import json
import marshal
import sys
import weakref
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from tensorflow.core.framework.function_pb2 import FunctionDefLibrary
from tensorflow.python.eager.context import context

from rlcore.backend import compile_cache
from rlcore.backend.tensorflow import tf


@dataclass(frozen=True, eq=False)
class Program:
    call: Callable[..., Sequence[Any]]
    """It takes and returns flat tensors."""
    outputs: Any
    """How the results are nested."""
    library: bytes
    """The TensorFlow functions that it consists of, serialised. The first is the one that is called."""
    notes: Sequence[str]
    """What tracing has left behind in Python, such as the names of metrics."""
    captures: bool = False
    """Whether it refers to tensors of this process."""


def from_trace(concrete: Any, notes: Sequence[str]) -> Program:
    library = FunctionDefLibrary(function=[concrete.function_def, *concrete.graph.as_graph_def().library.function])

    def call(*inputs: Any) -> Sequence[Any]:
        return concrete.inference_fn.call_flat(*inputs, *concrete.captured_inputs)

    serialised = library.SerializeToString(deterministic=True)
    return Program(call, concrete.structured_outputs, serialised, tuple(notes), bool(concrete.captured_inputs))


def cached(identity: str, trace: Callable[[], Program]) -> Program:
    """What `trace` has returned for this `identity` under the same code, in any process. Otherwise it is called."""
    if not (compile_cache.folder() and (code := _code_digest())):
        return trace()
    entry = compile_cache.entry_for(f"{code} {identity}".encode())
    if not (files := compile_cache.load(entry)):
        if (program := trace()).captures:
            return program
        description = {"outputs": tf.nest.map_structure(lambda _: None, program.outputs), "notes": program.notes}
        files = {"library": _renamed(program.library), "description": json.dumps(description).encode()}
        compile_cache.store(entry, files)
    # A new trace takes this way too. It carries Python's stack, and XLA's cache would not know it for the same program.
    return _registered(files["library"], **json.loads(files["description"]))


def _renamed(serialised: bytes) -> bytes:
    """The library with other names for its functions than those of the trace, which TensorFlow knows already."""
    library = FunctionDefLibrary.FromString(serialised)
    for function in library.function:
        values = [value for node in function.node_def for value in node.attr.values()]
        for each in (
            function.signature,
            *(x.func for x in values if x.func.name),
            *(f for x in values for f in x.list.func),
        ):
            each.name += "_cached"
    return bytes(library.SerializeToString(deterministic=True))


def _registered(library: bytes, outputs: Any, notes: Sequence[str]) -> Program:
    functions, runtime = FunctionDefLibrary.FromString(library).function, context()
    for function in functions:
        runtime.add_function_def(function)
    names, count = [function.signature.name for function in functions], len(functions[0].signature.output_arg)
    program = Program(
        lambda *inputs: runtime.call_function(names[0].encode(), list(inputs), count), outputs, library, notes
    )
    for name in names:
        weakref.finalize(program, runtime.remove_function, name).atexit = False
    return program


def _code_digest() -> str | None:
    """Identifies rlcore's code as it is in memory. None if a program has replaced a part of it with its own."""
    digest = hashlib.sha256()
    for value in _definitions():
        if inspect.isfunction(value):
            package = value.__globals__.get("__name__", "").partition(".")[0]
            is_library = package in sys.stdlib_module_names or "-packages" in value.__globals__.get("__file__", "")
            if not (is_library or package == "rlcore" or package.startswith("namedtuple_")):
                return None
            # Later formats depend on reference counts.
            digest.update(marshal.dumps(value.__code__, 2))
        elif isinstance(value, bytes | str | int | float):
            digest.update(repr(value).encode())
    return digest.hexdigest()


def _definitions() -> Iterator[Any]:
    """The source of each of rlcore's loaded modules, and the values in them, their classes and their tables."""
    for name, module in sorted((name, x) for name, x in list(sys.modules.items()) if name.startswith("rlcore.")):
        yield module.__loader__.get_data(module.__file__)  # type: ignore[union-attr]
        for key, value in list(vars(module).items()):
            if inspect.isclass(value) and value.__module__ == name:
                yield from (_function_of(member) for member in vars(value).values())
            elif isinstance(value, dict) and key.isupper():
                yield from value.values()
            else:
                yield value


def _function_of(member: Any) -> Any:
    """The function behind a property or a static method."""
    attribute = {"property": "fget", "cached_property": "func", "staticmethod": "__func__", "classmethod": "__func__"}
    return getattr(member, attribute[kind]) if (kind := type(member).__name__) in attribute else member

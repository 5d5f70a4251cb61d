"""An ONNX file, converted from the policy's TensorFlow function."""

import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from rlcore.errors import InputError
from rlcore.exporting.columns import Predict, by_column, distinct, write_columns
from rlcore.exporting.graph import as_function, quietly
from rlcore.policy import Policy

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # It sends an event on import, before the call below can run.
try:
    with quietly():
        import onnx
        import onnxruntime
        import tf2onnx
except ImportError as error:
    raise InputError(f"The format onnx needs rlcore's `onnx` extra: pip install 'rlcore[onnx]' ({error}).") from error

onnxruntime.disable_telemetry_events()

FILE = "policy.onnx"
OPSET = 17


def write(policy: Policy, folder: Path) -> None:
    """Columns keep their names, except that an output with the name of an input gets the prefix `next/`."""
    example = policy.example()
    results = policy.predict(example)
    inputs = {column: column for column in example}
    outputs = dict(zip(results, distinct((f"next/{c}" if c in inputs else c for c in results), inputs), strict=True))
    # TensorFlow allows fewer names than ONNX does, so the columns are numbered until the graph is converted.
    numbered_in = {column: f"rlcore_input_{index}" for index, column in enumerate(inputs)}
    numbered_out = {column: f"rlcore_output_{index}" for index, column in enumerate(outputs)}
    with quietly():
        function = as_function(policy, numbered_in, numbered_out, seeded=True)
        model, _ = tf2onnx.convert.from_function(function, function.input_signature, opset=OPSET)
    names = {numbered_in[c]: inputs[c] for c in inputs} | {numbered_out[c]: outputs[c] for c in outputs}
    for graph in _graphs(model.graph):
        _rename(graph, names)
        _replace_erfc(graph)
        _remove_seeds(graph)
    for value in (*model.graph.input, *model.graph.output):
        value.type.tensor_type.shape.dim[0].dim_param = "batch"
    onnx.save(model, folder / FILE)
    write_columns(policy, folder, inputs, outputs)


def _graphs(graph: Any) -> Iterator[Any]:
    """A graph, and the bodies of its loops and branches."""
    yield graph
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from _graphs(attribute.g)


def _rename(graph: Any, names: Mapping[str, str]) -> None:
    for value in (*graph.input, *graph.output, *graph.value_info):
        value.name = names.get(value.name, value.name)
    for node in graph.node:
        for edges in (node.input, node.output):
            edges[:] = [names.get(name, name) for name in edges]


def _replace_erfc(graph: Any) -> None:
    """Replace Erfc by 1 - Erf. Exact GELU uses it, and tf2onnx leaves it in although ONNX has no such operator."""
    for index, node in reversed(list(enumerate(graph.node))):
        if node.op_type == "Erfc":
            (x,), (y,), make = node.input, node.output, onnx.helper.make_node
            del graph.node[index]
            steps = [
                make("Constant", [], [f"{y}/float"], value_float=1.0),
                make("CastLike", [f"{y}/float", x], [f"{y}/one"]),
                make("Erf", [x], [f"{y}/erf"]),
                make("Sub", [f"{y}/one", f"{y}/erf"], [y]),
            ]
            for offset, step in enumerate(steps):
                graph.node.insert(index + offset, step)


def _remove_seeds(graph: Any) -> None:
    """The seeds only stop tf2onnx from merging random operations. Left in, they would repeat samples on each load."""
    for node in graph.node:
        for seed in [attribute for attribute in node.attribute if attribute.name == "seed"]:
            node.attribute.remove(seed)


def load(folder: Path) -> Predict:
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1  # errors are raised, and need no log
    session = onnxruntime.InferenceSession(str(folder / FILE), options, providers=["CPUExecutionProvider"])
    names = [output.name for output in session.get_outputs()]
    return by_column(folder, lambda feed: dict(zip(names, session.run(names, feed), strict=True)))

"""`columns.json`: the name of each input and output in the exported model, and the defaults of optional inputs."""

import json
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from rlcore.policy import Arrays, Policy

FILE = "columns.json"
Predict = Callable[[Arrays], dict[str, np.ndarray]]


def distinct(names: Iterable[str], taken: Iterable[str] = ()) -> list[str]:
    """The names, made unique by appending underscores."""
    used, result = set(taken), []
    for name in names:
        while name in used:
            name += "_"
        used.add(name)
        result.append(name)
    return result


def write_columns(policy: Policy, folder: Path, inputs: Mapping[str, str], outputs: Mapping[str, str]) -> None:
    """`inputs` and `outputs` map each column of `Policy.predict` to its name in the exported model."""

    def entries(columns: Arrays, names: Mapping[str, str]) -> dict[str, dict[str, Any]]:
        return {c: {"name": names[c], "dtype": x.dtype.name, "shape": [-1, *x.shape[1:]]} for c, x in columns.items()}

    example = policy.example()
    data = {"inputs": entries(example, inputs), "outputs": entries(policy.predict(example), outputs)}
    for column in example.keys() - policy.required_columns:
        data["inputs"][column]["default"] = example[column].flat[0].item()  # 0 for internals, true for masks
    (folder / FILE).write_text(json.dumps(data, indent=1, ensure_ascii=False) + "\n", encoding="utf-8")


def by_column(folder: Path, run: Predict) -> Predict:
    """Wrap `run`, which uses the exported model's names and needs every input, to work like `Policy.predict`."""
    data = json.loads((folder / FILE).read_bytes())

    def predict(columns: Arrays) -> dict[str, np.ndarray]:
        rows, feed = len(next(iter(columns.values()))), {}
        for column, entry in data["inputs"].items():
            value = columns[column] if column in columns else np.full((rows, *entry["shape"][1:]), entry["default"])
            feed[entry["name"]] = np.asarray(value, entry["dtype"])
        results = run(feed)
        return {column: results[entry["name"]] for column, entry in data["outputs"].items()}

    return predict

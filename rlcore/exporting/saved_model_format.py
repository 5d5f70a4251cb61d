"""A TensorFlow SavedModel with the one signature `serving_default`."""

import keyword
import re
from pathlib import Path

import numpy as np

from rlcore.exporting.columns import Predict, by_column, distinct, write_columns
from rlcore.exporting.graph import as_function, quietly
from rlcore.ops import tf
from rlcore.policy import Arrays, Policy


def _argument(column: str) -> str:
    """A column's name as a signature's input, which must be a valid Python argument name in lower case."""
    name = re.sub(r"[^a-z0-9]", "_", column.lower())
    return name if name[:1].isalpha() and not keyword.iskeyword(name) and name != "self" else f"input_{name}"


def write(policy: Policy, folder: Path) -> None:
    example = policy.example()
    inputs = dict(zip(example, distinct(map(_argument, example)), strict=True))
    outputs = {column: column for column in policy.predict(example)}
    with quietly():
        signature = as_function(policy, inputs, outputs).get_concrete_function()
        tf.saved_model.save(tf.Module(), str(folder), {"serving_default": signature})
    write_columns(policy, folder, inputs, outputs)


def load(folder: Path) -> Predict:
    with quietly():
        model = tf.saved_model.load(str(folder))

    def run(feed: Arrays) -> dict[str, np.ndarray]:
        with tf.device("/cpu:0"):  # a GPU may multiply with fewer bits than the check allows for
            results = model.signatures["serving_default"](**{name: tf.constant(x) for name, x in feed.items()})
        return {name: value.numpy() for name, value in results.items()}

    return by_column(folder, run)

"""Runs `Policy.predict` on a batch in any of the forms that MLflow's Python API and scoring server accept."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from .errors import InputError
from .policy import Policy, Watch


def answer(policy: Policy, batch: Any, watch: Watch | None = None) -> dict[str, np.ndarray] | np.ndarray:
    """Named columns, or a list of rows as dicts, get named columns back. A bare array gets a bare array."""
    if isinstance(batch, Mapping):
        return policy.predict(batch, watch)
    if isinstance(batch, list) and batch and all(isinstance(row, Mapping) for row in batch):
        names = dict.fromkeys(name for row in batch for name in row)
        return policy.predict({name: [row.get(name) for row in batch] for name in names}, watch)
    if len(required := policy.required_columns) > 1:
        raise InputError(f"This policy needs named columns: {list(required)}.")
    result = policy.predict({required[0]: batch}, watch)
    return next(iter(result.values())) if len(result) == 1 else result


def answer_table(
    policy: Policy, names: list[Any], rows: list[list[Any]], watch: Watch | None = None
) -> dict[str, np.ndarray] | np.ndarray:
    """`answer` for a table. If none of its column names is the policy's, it is treated as a bare array.

    That never holds for a policy that has learned from named columns, as their order might differ.
    """
    is_by_name = policy.interface.columns and any(isinstance(name, str) and not name.isdigit() for name in names)
    if not (is_by_name or any(name in policy.required_columns or "mask" in str(name).lower() for name in names)):
        return answer(policy, rows, watch)
    if len(set(names)) < len(names) or any(len(row) != len(names) for row in rows):
        raise InputError(f"Each row needs one value for each of the columns {names}, and those must differ.")
    return answer(policy, {str(name): [row[index] for row in rows] for index, name in enumerate(names)}, watch)

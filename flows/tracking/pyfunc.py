"""MLflow's entry point to a logged policy.

This file is copied into each model's copy of `rlcore.policy`, so it imports neither of our packages.
"""

from collections.abc import Mapping
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
from mlflow import MlflowException


class PolicyModel:
    """Takes a batch in any of the forms that Python callers and the scoring server hand over."""

    def __init__(self, policy: Any) -> None:
        self.policy = policy

    def get_raw_model(self) -> Any:
        return self.policy

    def predict(self, model_input: Any, params: Mapping[str, Any] | None = None) -> Any:
        """Named columns are answered with named columns, and a bare array with a bare array."""
        try:
            columns = self._named_columns(model_input)
            if columns is not None:
                return self.policy.predict(columns)
            if len(required := self.policy.required_columns) > 1:
                raise ValueError(f"This policy needs named columns: {list(required)}.")
            result = self.policy.predict({required[0]: np.asarray(model_input)})
            return next(iter(result.values())) if len(result) == 1 else result
        except (ValueError, TypeError) as error:  # The scoring server answers this with status 400.
            raise MlflowException.invalid_parameter_value(str(error)) from error

    def _named_columns(self, data: Any) -> dict[str, Any] | None:
        if isinstance(data, Mapping):
            return dict(data)
        if isinstance(data, list) and data and all(isinstance(row, Mapping) for row in data):
            return {name: [row.get(name) for row in data] for name in data[0]}
        if hasattr(data, "columns") and set(self.policy.required_columns) & set(data.columns):
            return {str(name): data[name].tolist() for name in data.columns}
        return None


def _load_pyfunc(data_path: str) -> PolicyModel:
    return PolicyModel(import_module(__name__.rpartition(".")[0]).Policy.load(Path(data_path) / "policy"))

"""MLflow's entry point to a logged policy.

This file is copied into each model's copy of `rlcore.policy`, so it imports neither of our packages.
"""

from collections.abc import Mapping
from importlib import import_module
from pathlib import Path
from typing import Any

from mlflow import MlflowException

_PACKAGE = __name__.rpartition(".")[0]


class PolicyModel:
    """Takes a batch in any of the forms that Python callers and the scoring server hand over."""

    def __init__(self, policy: Any) -> None:
        self.policy, self._requests = policy, import_module(f"{_PACKAGE}.requests")

    def __reduce__(self) -> tuple[Any, ...]:
        return PolicyModel, (self.policy,)

    def get_raw_model(self) -> Any:
        return self.policy

    def predict(self, model_input: Any, params: Mapping[str, Any] | None = None) -> Any:
        try:
            if hasattr(model_input, "columns"):
                rows = model_input.astype(object).to_numpy().tolist()
                return self._requests.answer_table(self.policy, list(model_input.columns), rows)
            return self._requests.answer(self.policy, model_input)
        except (ValueError, TypeError) as error:  # The scoring server answers this with status 400.
            raise MlflowException.invalid_parameter_value(str(error)) from error


def _load_pyfunc(data_path: str) -> PolicyModel:
    return PolicyModel(import_module(_PACKAGE).Policy.load(Path(data_path) / "policy"))

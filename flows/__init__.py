"""The pipeline around `rlcore`: Prefect flows, MLflow tracking and the `rlcore` command.

Prefect and MLflow read their settings when they are imported, so their telemetry is turned off here.
"""

import os
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from flows.blocks import evaluate, promote, rollback
    from flows.own_loop import Tracking

__all__ = ["evaluate", "promote", "rollback", "track"]

NO_TELEMETRY = {
    "DO_NOT_TRACK": "1",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_MODEL_CATALOG_URI": "",
    "PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY": "false",
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
}

os.environ.update(NO_TELEMETRY)


def __getattr__(name: str) -> Any:
    """Imports Prefect and MLflow only when a building block is used."""
    if name in __all__:
        from flows import blocks

        return getattr(blocks, name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def track(
    agent: Any, name: str, *, environment: Any = None, every: int = 1000, run_id: str | None = None
) -> "Tracking":
    """Log an agent of your own loop to MLflow during a `with` block, and register its policy if the block succeeds.

    Metrics are logged at intervals of `every` steps. `environment` is where the policy is scored, and where later
    commands evaluate it. `run_id` continues an earlier run, for an agent that was loaded.
    """
    from flows.own_loop import Tracking

    return Tracking(agent, name, environment, every, run_id)

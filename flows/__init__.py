"""The pipeline around `rlcore`: Prefect flows, MLflow tracking and the `rlcore` command.

Prefect and MLflow read their settings when they are imported, so their calls home are turned off here.
"""

import os

NO_TELEMETRY = {
    "DO_NOT_TRACK": "1",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_MODEL_CATALOG_URI": "",
    "PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY": "false",
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
}

os.environ.update(NO_TELEMETRY)

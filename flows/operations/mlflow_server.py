"""MLflow's API and UI for the home's store, on loopback and behind the home's password."""

import argparse
import os

import uvicorn

from flows.services.access import home_login, password_file
from flows.services.leases import HOST
from flows.services.middleware import reject_foreign_origins, require_login
from flows.support.home import home_folder
from flows.support.startup import without_collection


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--port", type=int, required=True)
    port = parser.parse_args().port
    os.environ["MLFLOW_SERVER_ENABLE_JOB_EXECUTION"] = "false"
    with without_collection():
        from mlflow.server import constants, handlers

        from flows.tracking.store import open_store

        uri, artifacts = open_store().uri, home_folder("artifacts").as_uri()
        os.environ.update({constants.BACKEND_STORE_URI_ENV_VAR: uri, constants.ARTIFACT_ROOT_ENV_VAR: artifacts})
        handlers.initialize_backend_stores(uri, uri, artifacts)

        from mlflow.server.fastapi_app import app
    print(f"MLflow is at http://{HOST}:{port}. Log in with the line in {password_file()}", flush=True)
    guarded = reject_foreign_origins(require_login(app, home_login()))
    uvicorn.run(guarded, host=HOST, port=port, log_level="warning", timeout_graceful_shutdown=2)


if __name__ == "__main__":
    main()

"""MLflow's API and UI for the home's store, on loopback and behind the home's password."""

import argparse
import gc
import os

import uvicorn

from flows.services.access import home_login, password_file
from flows.services.leases import HOST
from flows.services.middleware import reject_foreign_origins, require_login
from flows.support.home import home_folder


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--port", type=int, required=True)
    port = parser.parse_args().port
    gc.disable()  # Imports create millions of long-lived objects, which are slow to scan for garbage.
    os.environ["MLFLOW_SERVER_ENABLE_JOB_EXECUTION"] = "false"

    from mlflow.server import constants, handlers

    from flows.tracking.store import open_store

    store, artifacts = open_store(), home_folder("artifacts").as_uri()
    os.environ.update({constants.BACKEND_STORE_URI_ENV_VAR: store.uri, constants.ARTIFACT_ROOT_ENV_VAR: artifacts})
    handlers.initialize_backend_stores(store.uri, store.uri, artifacts)

    from mlflow.server.fastapi_app import app

    gc.freeze()
    gc.enable()
    print(f"MLflow is at http://{HOST}:{port}. Log in with the line in {password_file()}", flush=True)
    guarded = reject_foreign_origins(require_login(app, home_login()))
    uvicorn.run(guarded, host=HOST, port=port, log_level="warning", timeout_graceful_shutdown=2)


if __name__ == "__main__":
    main()

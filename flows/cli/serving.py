"""`rlcore serve`."""

import os
import sys
from pathlib import Path
from typing import Annotated

from typer import Option

from flows.cli.options import Json, Model
from flows.cli.output import output


def serve(
    model: Model,
    port: Annotated[int, Option(min=0, max=65_535, help="0 takes any free one.")] = 5001,
    _json: Json = False,
) -> None:
    """Answer HTTP requests for a model's actions, on this machine only, until Ctrl-C."""
    from flows.operations.control import free_port
    from flows.services.leases import HOST
    from flows.tracking.registry import resolve_model
    from flows.tracking.store import open_store

    port, store = free_port(port, "--port"), open_store()
    uri, url = resolve_model(store, model), f"http://{HOST}:{port}/invocations"
    output.result({"model_uri": uri, "url": url}, [("Model", uri), ("Post to", url)])
    command = [sys.executable, "-P", "-m", "mlflow", "models", "serve", "--model-uri", uri, "--env-manager", "local"]
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ.get('PATH', os.defpath)}"  # MLflow starts uvicorn.
    variables = os.environ | {"MLFLOW_TRACKING_URI": store.uri, "PATH": path}
    os.execve(sys.executable, [*command, "--host", HOST, "--port", str(port)], variables)

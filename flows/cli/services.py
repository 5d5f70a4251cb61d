"""`rlcore up`, `status` and `down`."""

import os
from typing import Annotated, Any

from typer import Option

from flows.cli.options import Json
from flows.cli.output import output


def _port(name: str, usual: int) -> Any:
    return Option(min=0, max=65_535, envvar=f"RLCORE_{name}_PORT", help=f"By default {usual}. 0 takes any free one.")


def up(
    prefect_port: Annotated[int | None, _port("PREFECT", 4200)] = None,
    mlflow_port: Annotated[int | None, _port("MLFLOW", 5000)] = None,
    limit: Annotated[int | None, Option(min=1, help="Flow runs at a time. By default one more than the cores.")] = None,
    _json: Json = False,
) -> None:
    """Start a Prefect server, an MLflow server and a worker in the background, on this machine only."""
    from flows.operations import control

    with output.console.status("Starting Prefect, MLflow and the worker"):
        control.up({"prefect": prefect_port, "mlflow": mlflow_port}, limit or (os.cpu_count() or 1) + 1)
    status()


def status(_json: Json = False) -> None:
    """Show whether the services are up, and their addresses."""
    from flows.operations import control
    from flows.services import record
    from flows.support import presence

    services = record.running()
    health, where = control.health(services), control.describe(services)
    if any(not mark.process.is_alive() for mark in presence.marks("mlflow")) and not services:
        from flows.tracking.abandoned import close_abandoned
        from flows.tracking.store import open_store

        close_abandoned(open_store())
    runs = sum(mark.process.is_alive() for mark in presence.marks("flow"))
    rows = [("Services", "down; `rlcore up` starts them")]
    if services is None and record.path().exists():
        rows = [("Services", "ended without `rlcore down`; `up` or `down` clears away what is left")]
    elif services:
        mlflow = (
            control.mlflow_link(str(where["mlflow_url"]))
            if health["mlflow"]
            else f"{where['mlflow_url']} (not answering)"
        )
        rows = [
            ("Prefect", f"{where['prefect_url']}{'' if health['prefect'] else ' (not answering)'}"),
            ("MLflow", mlflow),
            ("Worker", "running" if health["worker"] else "restarting"),
        ]
        if where["password_file"]:
            rows.append(("Log in", f"to Prefect with the whole line in {where['password_file']}"))
    output.result(
        {"running": all(health.values()), **where, **health, "flow_runs": runs}, [*rows, ("Flow runs", str(runs))]
    )


def down(_json: Json = False) -> None:
    """Stop what `up` started. Its runs save a checkpoint, and go on after the next `up`."""
    from flows.operations import control

    stopped = control.down()
    output.result({"stopped": stopped}, [("Services", "stopped" if stopped else "were not up")])

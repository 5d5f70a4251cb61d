"""`rlcore up`, `status` and `down`."""

from dataclasses import asdict
from typing import Annotated, Any

from typer import Option

from flows.cli.options import Json
from flows.cli.output import output
from flows.support.wording import minute
from rlcore.secrets.redaction import redact_text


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
    from rlcore.backend.processes import usable_cores

    with output.console.status("Starting Prefect, MLflow and the worker"):
        control.up(prefect_port, mlflow_port, limit or usable_cores() + 1)
    status()


def status(_json: Json = False) -> None:
    """Show whether the services are up, their addresses, and which unattended flows have failed."""
    from flows.operations import health
    from flows.services import access, record
    from flows.support import failures, pid_files

    services = record.running()
    problems = health.problems(services)
    if not services and any(not file.process.is_alive() for file in pid_files.read_all("mlflow")):
        from flows.tracking.abandoned import close_abandoned
        from flows.tracking.store import open_store

        close_abandoned(open_store())
    runs, failed = sum(file.process.is_alive() for file in pid_files.read_all("flow")), failures.latest()
    prefect_url = mlflow_url = password_file = None
    rows = [("Services", "down; `rlcore up` starts them")]
    if services is None and record.read():
        rows = [("Services", "ended without `rlcore down`; `up` or `down` clears away what is left")]
    elif services:
        prefect_url, mlflow_url = redact_text(services.prefect_url), redact_text(services.mlflow_url)
        mlflow_link = mlflow_url if problems["mlflow"] else redact_text(health.mlflow_link(services))
        rows = [
            ("Prefect", f"{prefect_url} ({problems['prefect']})" if problems["prefect"] else prefect_url),
            ("MLflow", f"{mlflow_link} ({problems['mlflow']})" if problems["mlflow"] else mlflow_link),
            ("Worker", "restarting" if problems["worker"] else "running"),
        ]
        if services.prefect_port or services.mlflow_port:
            password_file = str(access.password_file())
            rows.append(("Log in", f"with the whole line in {password_file}"))
    rows.append(("Flow runs", str(runs)))
    rows += [("Failed", f"{each.flow} {each.name}, {minute(each.time)}. {each.error}") for each in failed]
    healthy = {part: not problem for part, problem in problems.items()}
    where = {"prefect_url": prefect_url, "mlflow_url": mlflow_url, "password_file": password_file}
    data = {"running": all(healthy.values()), **where, **healthy, "flow_runs": runs}
    output.result(data | {"failures": [asdict(each) for each in failed]}, rows)


def down(_json: Json = False) -> None:
    """Stop what `up` started. Its runs save a checkpoint, and go on after the next `up`."""
    from flows.operations import control

    stopped = control.down()
    output.result({"stopped": stopped}, [("Services", "stopped" if stopped else "were not up")])

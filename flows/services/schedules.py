"""Lists the schedules without importing Prefect. If no server is named, they are read from the home's database."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any

import requests
from sqlalchemy import JSON, Boolean, NullPool, create_engine, text
from sqlalchemy.exc import SQLAlchemyError

from flows.services import access
from flows.services.leases import OWN_SERVER
from rlcore.errors import RlcoreError
from rlcore.home import home

SCHEDULE_TAG = "rlcore-schedule"
SUFFIX = " schedule"
"""A schedule's deployment is named after its model, with this."""
_QUERY = text(
    "select d.id, d.name, d.paused, d.tags, d.parameters, f.name as flow, p.name as pool, s.schedule, s.active "
    "from deployment d join flow f on f.id = d.flow_id left join deployment_schedule s on s.deployment_id = d.id "
    "left join work_queue q on q.id = d.work_queue_id left join work_pool p on p.id = q.work_pool_id"
).columns(tags=JSON, parameters=JSON, schedule=JSON, paused=Boolean, active=Boolean)


@dataclass(frozen=True)
class Schedule:
    id: str
    """`FLOW/NAME`."""
    when: str
    paused: bool
    pool: str | None
    deployment_id: str
    parameters: dict[str, Any] = field(repr=False)

    @property
    def name(self) -> str:
        return self.id.partition("/")[2]

    def to_json(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if key != "parameters"}


def list_all() -> list[Schedule]:
    try:
        deployments = list(_from_server(url) if (url := os.environ.get("PREFECT_API_URL")) else _from_database())
    except (requests.RequestException, SQLAlchemyError) as error:
        raise RlcoreError(f"cannot read the schedules from Prefect: {error}") from None
    found = [
        Schedule(
            f"{each['flow']}/{each['name'].removesuffix(SUFFIX)}",
            ", ".join(_described(entry["schedule"]) for entry in each["schedules"]),
            each["paused"] or not any(entry["active"] for entry in each["schedules"]),
            each["work_pool_name"],
            str(each["id"]),
            each["parameters"],
        )
        for each in deployments
        if SCHEDULE_TAG in each["tags"]
    ]
    return sorted(found, key=lambda each: each.id)


def _described(schedule: dict[str, Any]) -> str:
    if "interval" in schedule:
        return f"every {timedelta(seconds=schedule['interval'])}"
    return f"{schedule.get('cron') or schedule.get('rrule')} ({schedule['timezone']})"


def _from_server(url: str) -> Iterator[dict[str, Any]]:
    with requests.Session() as session:
        session.trust_env = not os.environ.get(OWN_SERVER)  # The home's own server is reached without a proxy.
        session.headers.update(access.prefect_headers())

        def ask(method: str, path: str, body: Any = None) -> Any:
            (answer := session.request(method, url.rstrip("/") + path, json=body, timeout=60)).raise_for_status()
            return answer.json()

        wanted, offset = {"deployments": {"tags": {"all_": [SCHEDULE_TAG]}}}, 0
        while page := ask("POST", "/deployments/filter", wanted | {"offset": offset}):
            offset += len(page)
            yield from (each | {"flow": ask("GET", f"/flows/{each['flow_id']}")["name"]} for each in page)


def _from_database() -> Iterator[dict[str, Any]]:
    """Starting a server would take ten seconds."""
    named = re.sub(r"^postgres(ql)?(\+\w+)?://", "postgresql://", os.environ.get("RLCORE_PREFECT_DATABASE_URL", ""))
    if not named and ((home() / "prefect.db.unfinished").exists() or not (home() / "prefect.db").exists()):
        return
    with create_engine(named or f"sqlite:///{home() / 'prefect.db'}", poolclass=NullPool).connect() as database:
        rows = database.execute(_QUERY).mappings().all() if database.dialect.has_table(database, "deployment") else []
    for key, row in {each["id"]: each for each in rows}.items():
        entries = [each for each in rows if each["id"] == key and each["schedule"]]
        yield {**row, "work_pool_name": row["pool"], "schedules": entries}

"""Schedules. Each is a Prefect deployment of its own, limited to one run at a time."""

from dataclasses import dataclass
from datetime import timedelta
from typing import Any
from uuid import UUID

from prefect import get_client
from prefect.client.schemas.filters import DeploymentFilter, DeploymentFilterTags
from prefect.client.schemas.schedules import CronSchedule, IntervalSchedule
from prefect.exceptions import ObjectNotFound
from pydantic import ValidationError

from flows.parameters import delete_blocks, without_secrets
from flows.recovery import SCHEDULE_TAG
from flows.services.record import POOL
from flows.tracking.registry import model_name
from rlcore.errors import InputError

_SUFFIX = " schedule"


@dataclass(frozen=True)
class Schedule:
    id: str
    """`FLOW/NAME`."""
    when: str
    paused: bool
    pool: str | None
    deployment_id: str


def timing(cron: str | None, seconds: float | None, timezone: str) -> CronSchedule | IntervalSchedule:
    try:
        if cron is not None:
            return CronSchedule(cron=cron, timezone=timezone)
        return IntervalSchedule(interval=timedelta(seconds=seconds or 0), timezone=timezone)
    except ValidationError:
        raise InputError(f"--cron: {cron!r} is no cron expression; '0 2 * * *' is each day at 02:00") from None


def _describe(schedule: Any) -> str:
    if isinstance(schedule, CronSchedule):
        return f"{schedule.cron} ({schedule.timezone})"
    return f"every {schedule.interval}" if isinstance(schedule, IntervalSchedule) else str(schedule)


def list_all() -> list[Schedule]:
    found: list[Schedule] = []
    with get_client(sync_client=True) as client:
        tagged = DeploymentFilter(tags=DeploymentFilterTags(all_=[SCHEDULE_TAG]))
        while page := client.read_deployments(deployment_filter=tagged, offset=len(found)):
            for each in page:
                name = f"{client.read_flow(each.flow_id).name}/{each.name.removesuffix(_SUFFIX)}"
                when = ", ".join(_describe(entry.schedule) for entry in each.schedules)
                paused = each.paused or not any(entry.active for entry in each.schedules)
                found.append(Schedule(name, when, paused, each.work_pool_name, str(each.id)))
    return sorted(found, key=lambda each: each.id)


def create(
    flow: str, name: str, parameters: dict[str, Any], when: CronSchedule | IntervalSchedule, pool: str
) -> Schedule:
    """Replaces any earlier schedule with this flow and name."""
    from flows.operations import deploy

    if pool == POOL and not _has_pool(pool):
        deploy.deploy_flows()
    elif not _has_pool(pool):
        raise InputError(f"--pool: the Prefect server has no work pool {pool!r}")
    name = model_name(name)
    replaced = [_parameters(each) for each in list_all() if each.id == f"{flow}/{name}"]
    options = {"schedules": [when], "tags": [SCHEDULE_TAG], "concurrency_limit": 1, "paused": False}
    deploy.deployment(flow, name + _SUFFIX, pool, parameters=without_secrets(parameters), **options).apply()
    delete_blocks(replaced)
    return next(each for each in list_all() if each.id == f"{flow}/{name}")


def _parameters(schedule: Schedule) -> dict[str, Any]:
    with get_client(sync_client=True) as client:
        return client.read_deployment(UUID(schedule.deployment_id)).parameters


def _has_pool(name: str) -> bool:
    with get_client(sync_client=True) as client:
        try:
            return bool(client.read_work_pool(name))
        except ObjectNotFound:
            return False


def find(name: str) -> list[Schedule]:
    """The schedule `FLOW/NAME`, or all that have this name."""
    known = list_all()
    if found := [each for each in known if each.id == name or each.id.partition("/")[2] == model_name(name)]:
        return found
    raise InputError(f"there is no schedule {name!r}; there are {', '.join(each.id for each in known) or 'none'}")


def set_paused(schedule: Schedule, paused: bool) -> None:
    """Pausing also deletes the scheduled runs. A run that has started continues."""
    with get_client(sync_client=True) as client:
        action = "pause" if paused else "resume"
        client.request("POST", f"/deployments/{schedule.deployment_id}/{action}_deployment")  # type: ignore[arg-type]
        for entry in () if paused else client.read_deployment_schedules(UUID(schedule.deployment_id)):
            client.update_deployment_schedule(UUID(schedule.deployment_id), entry.id, active=True)


def remove(schedule: Schedule) -> None:
    parameters = _parameters(schedule)
    with get_client(sync_client=True) as client:
        client.delete_deployment(UUID(schedule.deployment_id))
    delete_blocks(parameters)

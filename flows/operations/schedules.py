"""Schedules. Each is a Prefect deployment of its own, limited to one run at a time."""

from datetime import timedelta
from typing import Any
from uuid import UUID

from prefect import get_client
from prefect.client.schemas.schedules import CronSchedule, IntervalSchedule
from prefect.exceptions import ObjectNotFound
from pydantic import ValidationError

from flows.parameters import delete_blocks, without_secrets
from flows.services.record import POOL
from flows.services.schedules import SCHEDULE_TAG, SUFFIX, Schedule, list_all
from flows.tracking.registry import model_name
from rlcore.errors import InputError


def timing(cron: str | None, seconds: float | None, timezone: str) -> CronSchedule | IntervalSchedule:
    try:
        if cron is not None:
            return CronSchedule(cron=cron, timezone=timezone)
        return IntervalSchedule(interval=timedelta(seconds=seconds or 0), timezone=timezone)
    except ValidationError:
        raise InputError(f"--cron: {cron!r} is no cron expression; '0 2 * * *' is each day at 02:00") from None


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
    replaced = [each.parameters for each in list_all() if each.id == f"{flow}/{name}"]
    options = {"schedules": [when], "tags": [SCHEDULE_TAG], "concurrency_limit": 1, "paused": False}
    deploy.deployment(flow, name + SUFFIX, pool, parameters=without_secrets(parameters), **options).apply()
    delete_blocks(replaced)
    return next(each for each in list_all() if each.id == f"{flow}/{name}")


def _has_pool(name: str) -> bool:
    with get_client(sync_client=True) as client:
        try:
            return bool(client.read_work_pool(name))
        except ObjectNotFound:
            return False


def find(name: str) -> list[Schedule]:
    """The schedule `FLOW/NAME`, or all that have this name."""
    known = list_all()
    if found := [each for each in known if each.id == name or each.name == model_name(name)]:
        return found
    raise InputError(f"there is no schedule {name!r}; there are {', '.join(each.id for each in known) or 'none'}")


def set_paused(schedule: Schedule, paused: bool) -> None:
    """Pausing also deletes the scheduled runs. A run that has started continues."""
    with get_client(sync_client=True) as client:
        action = "pause" if paused else "resume"
        client.request("POST", f"/deployments/{schedule.deployment_id}/{action}_deployment")  # type: ignore[arg-type]
        for entry in client.read_deployment_schedules(UUID(schedule.deployment_id)):  # Prefect's UI shows this flag.
            client.update_deployment_schedule(UUID(schedule.deployment_id), entry.id, active=not paused)


def remove(schedule: Schedule) -> None:
    with get_client(sync_client=True) as client:
        client.delete_deployment(UUID(schedule.deployment_id))
    delete_blocks(schedule.parameters)

"""`rlcore schedule`."""

import zoneinfo
from enum import StrEnum
from typing import Annotated, Any

from typer import Argument, Option

from flows.cli.options import Assignments, Json, Seeds, read_seconds, read_steps
from flows.cli.output import output
from flows.cli.retraining import checked_champion
from flows.cli.training import checked_experiment, for_flow
from flows.support.startup import silence_libraries
from rlcore.errors import InputError

_SHORTEST = 10


class Flow(StrEnum):
    TRAIN = "train"
    RETRAIN = "retrain"
    MONITOR = "monitor"


def _interval(text: str) -> float:
    if (seconds := read_seconds(text)) is None or not _SHORTEST <= seconds <= 1e9:
        raise InputError(f"--interval: expected a time of at least {_SHORTEST}s, such as 30m, 6h or 1d, not {text!r}")
    return seconds


def _zone(name: str) -> str:
    known = {zone.lower(): zone for zone in zoneinfo.available_timezones()}
    if name.lower() not in known:
        raise InputError(f"--timezone: there is no zone {name!r}; they are named like Europe/Paris or UTC")
    return known[name.lower()]


def schedule(
    target: Annotated[
        str | None, Argument(metavar="TARGET", help="What `rlcore train` takes, or for another --flow a model's name.")
    ] = None,
    cron: Annotated[str | None, Option(metavar="EXPR", help="Such as '0 2 * * *' for each day at 02:00.")] = None,
    timezone: Annotated[str, Option(metavar="TZ", help="The zone of --cron, such as Europe/Paris.")] = "UTC",
    interval: Annotated[str | None, Option("--interval", "--every", metavar="TIME", help="Such as 30m or 6h.")] = None,
    flow: Annotated[Flow, Option(case_sensitive=False, help="What to run.")] = Flow.TRAIN,
    agent: Annotated[str | None, Option(metavar="TYPE", help="As for `rlcore train`.")] = None,
    steps: Annotated[str | None, Option(metavar="N", help="The steps of each run.")] = None,
    seed: Annotated[str | None, Option(metavar="S", help="As for `rlcore train`.")] = None,
    seeds: Seeds = None,
    name: Annotated[str | None, Option(help="As for `rlcore train`.")] = None,
    assignments: Assignments = None,
    pool: Annotated[str, Option(help="A work pool of a team's server.")] = "rlcore",
    show: Annotated[bool, Option("--list", help="List the schedules.")] = False,
    pause: Annotated[str | None, Option(metavar="NAME", help="Pause FLOW/NAME, or all of a name.")] = None,
    resume: Annotated[str | None, Option(metavar="NAME", help="Let it run again.")] = None,
    remove: Annotated[str | None, Option(metavar="NAME", help="Remove it.")] = None,
    _json: Json = False,
) -> None:
    """Run a flow by cron or at an interval, or list, pause and remove such schedules."""
    target, show = (None, True) if target == "list" else (target, show)
    if sum(value is not None for value in (target, pause, resume, remove, show or None)) > 1:
        raise InputError("give one of TARGET, --list, --pause, --resume and --remove")
    if (cron is not None) + (interval is not None) != (target is not None):
        raise InputError("a new schedule takes TARGET and either --cron or --interval")
    seconds, zone = _interval(interval) if interval is not None else None, _zone(timezone)
    parameters: dict[str, Any] = {}
    if target and flow is Flow.TRAIN:
        experiment = for_flow(checked_experiment(target, agent, steps, seed, name, assignments))
        target, parameters = experiment.name, {"experiment": experiment.model_dump(mode="json"), "seeds": seeds}
    elif target:
        if agent or seed or seeds or name or (steps and flow is Flow.MONITOR):
            raise InputError(f"--agent, --seed, --seeds and --name are for training, and {flow} takes --set instead")
        parameters = checked_champion(target, assignments)
        target = parameters["name"]
        parameters |= {"steps": read_steps(steps), "reason": "a schedule"} if flow is Flow.RETRAIN else {}

    from flows.services import prefect_server, record

    with prefect_server() as server:
        from flows.operations import schedules
        from flows.services.client import require_server
        from flows.services.schedules import list_all

        silence_libraries(output.notice)
        when = schedules.timing(cron, seconds, zone) if target else None
        if server:
            server.wait_until_ready()
        require_server()
        created = schedules.create(flow, target, parameters, when, pool) if target and when else None
        for each in schedules.find(changed) if (changed := pause or resume or remove) else ():
            schedules.remove(each) if remove else schedules.set_paused(each, bool(pause))
        listed = list_all()
    if server and listed and not record.running():
        output.notice("Schedules run only while the services are up. Start them with `rlcore up`.")
    rows = [(each.id, each.when + (", paused" if each.paused else "")) for each in listed]
    data = {"schedules": [each.to_json() for each in listed]} | (created.to_json() if created else {})
    output.result(data, rows or [("Schedules", "none")])

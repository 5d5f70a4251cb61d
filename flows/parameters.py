"""Keeps secrets out of the parameters of flow runs, schedules and events, which Prefect stores."""

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any, TypeVar

from prefect import Flow, get_client
from prefect.blocks.system import Secret
from prefect.client.schemas.actions import DeploymentUpdate
from prefect.client.schemas.filters import FlowRunFilter

from flows.experiment import parse_overrides
from rlcore.errors import InputError
from rlcore.secrets.store import with_references

F = TypeVar("F", bound=Flow[..., Any])

_BLOCK = re.compile(r"rlcore-sealed-[0-9a-f]{32}")
"""In format version 1, a parameter holds the name of such a Secret block in place of a secret."""
_UNFINISHED = ["SCHEDULED", "PENDING", "RUNNING", "PAUSED", "CRASHED", "CANCELLING", "CANCELLED", "FAILED"]


def without_secrets(parameters: Mapping[str, Any]) -> dict[str, Any]:
    """A flow's parameters with references to the home's secrets."""
    found = dict(parameters)
    if isinstance(sections := found.get("experiment"), Mapping):
        found["experiment"] = _referring(sections)
    if isinstance(overrides := found.get("overrides"), list):
        found["overrides"] = [_override_without_secrets(each) for each in overrides]
    return found


def _referring(sections: Mapping[str, Any]) -> dict[str, Any]:
    environment = sections.get("environment")
    if not isinstance(environment, Mapping):
        return dict(sections)
    return {**sections, "environment": {key: with_references(value) for key, value in environment.items()}}


def _override_without_secrets(assignment: Any) -> Any:
    try:
        (given,) = parse_overrides([str(assignment)])
    except InputError:  # The flow refuses it.
        return with_references(assignment)
    if (value := _referring(given)) == given:
        return assignment
    key = assignment.partition("=")[0].strip()
    for name in key.split("."):
        value = value[name]
    return f"{key}={json.dumps(value)}"


def storing_no_secrets(flow: F) -> F:
    """Prefect stores what this method of a flow returns, also when a program calls the flow."""
    serialize = flow.serialize_parameters
    vars(flow)["serialize_parameters"] = lambda parameters: without_secrets(serialize(parameters))
    return flow


def with_block_values(value: Any) -> Any:
    """JSON data with the value of each Secret block that it names."""
    if isinstance(value, Mapping):
        return {key: with_block_values(item) for key, item in value.items()}
    if isinstance(value, list):
        return [with_block_values(item) for item in value]
    if not (isinstance(value, str) and _BLOCK.fullmatch(value)):
        return value
    try:
        block: Any = Secret.load(value)
    except ValueError:
        raise InputError(f"the Prefect block {value}, which held a secret, is gone; schedule the run again") from None
    return block.get()["value"]


def delete_blocks(parameters: Any) -> None:
    """Those that these parameters name."""
    for name in set(_BLOCK.findall(json.dumps(parameters))):
        with suppress(ValueError):
            Secret.delete(name)


def move_blocks_to_the_home() -> None:
    """Migrate the home's own server: schedules and runs that may yet start get references, and the blocks go."""
    with get_client(sync_client=True) as client:
        wanted = {"block_documents": {"name": {"like_": "rlcore-sealed-"}}}

        def blocks() -> list[str]:
            found = client.request("POST", "/block_documents/filter", json=wanted).json()
            return [each["name"] for each in found if _BLOCK.fullmatch(each["name"])]

        if not blocks():
            return
        for each, parameters in _migrated(client.read_deployments):
            client.update_deployment(each.id, DeploymentUpdate(parameters=parameters))
        unfinished = FlowRunFilter.model_validate({"state": {"type": {"any_": _UNFINISHED}}})
        for each, parameters in _migrated(client.read_flow_runs, flow_run_filter=unfinished):
            client.update_flow_run(each.id, parameters=parameters)
        while names := blocks():
            delete_blocks(names)


def _migrated(read: Any, **filters: Any) -> Iterator[tuple[Any, dict[str, Any]]]:
    found: list[Any] = []
    while page := read(offset=len(found), **filters):
        found += page
    for each in found:
        if _BLOCK.search(json.dumps(each.parameters)):
            with suppress(InputError):  # The user has deleted its block, which the run will say.
                yield each, without_secrets(with_block_values(each.parameters))

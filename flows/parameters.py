"""Flow parameters: how they become an experiment, and how secrets are kept out of the copies that Prefect stores."""

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import Annotated, Any, TypeVar

from prefect import Flow, get_client
from prefect.blocks.system import Secret
from prefect.client.schemas.actions import DeploymentUpdate
from prefect.client.schemas.filters import FlowRunFilter
from prefect.runtime import flow_run
from pydantic import WrapValidator

from flows.experiment import Experiment, from_sections, load_experiment, parse_overrides, with_overrides
from flows.experiment.reading import read_file
from flows.experiment.sections import NotifySettings, hidden_urls
from rlcore.config import resolve
from rlcore.errors import InputError
from rlcore.secrets.store import with_references

F = TypeVar("F", bound=Flow[..., Any])

_BLOCK = re.compile(r"rlcore-sealed-[0-9a-f]{32}")
"""The name of a Prefect Secret block. Parameters stored in format version 1 hold one in place of each secret."""
_UNFINISHED = ["SCHEDULED", "PENDING", "RUNNING", "PAUSED", "CRASHED", "CANCELLING", "CANCELLED", "FAILED"]

ExperimentParameter = Annotated[
    str | dict[str, Any], WrapValidator(lambda value, check: value if isinstance(value, Experiment) else check(value))
]
"""A deployment gives an environment, a file or a file's sections. A caller in this process may give an `Experiment`."""


def resolve_experiment(experiment: Experiment | ExperimentParameter, overrides: list[str] | None) -> Experiment:
    """The experiment that a flow's parameters describe. One that is resolved already is not resolved again."""
    experiment, changes = with_block_values(experiment), parse_overrides(with_block_values(overrides or []))
    if isinstance(experiment, Experiment):
        return with_overrides(experiment, changes) if changes else experiment
    return load_experiment(experiment, changes) if isinstance(experiment, str) else from_sections(experiment, changes)


def resolve_notify(parameters: Mapping[str, Any]) -> NotifySettings | None:
    """The `notify` section in a flow's parameters, for when the rest of its experiment cannot be resolved."""
    with suppress(Exception):
        given = parameters.get("experiment") or {}
        sections = read_file(Path(given).expanduser()) if isinstance(given, str) else given
        sources = [sections, *parse_overrides(parameters.get("overrides") or [])]
        return resolve(
            Experiment, {"environment": "-"}, *({"notify": x["notify"]} for x in sources if "notify" in x)
        ).notify
    return None


def flow_run_name() -> str:
    """The flow and what it works on, in place of a name that Prefect's server drew. Any other name stays."""
    lists = import_module("coolname.data").config.values()
    words = {word for each in lists for word in each.get("words", ())}
    if (name := flow_run.name) and not (len(parts := name.split("-")) == 2 and words.issuperset(parts)):
        return name
    given = flow_run.parameters
    subject = given.get("experiment") or given.get("name") or given.get("run_id") or ""
    return f"{flow_run.flow_name} {subject if isinstance(subject, str) else dict(subject).get('name', '')}".strip()


def without_secrets(parameters: Mapping[str, Any]) -> dict[str, Any]:
    """A flow's parameters, with each secret moved to the home and replaced by a reference."""
    found = dict(parameters)
    if isinstance(sections := found.get("experiment"), Mapping):
        found["experiment"] = _sections_without_secrets(sections)
    if isinstance(overrides := found.get("overrides"), list):
        found["overrides"] = [_override_without_secrets(each) for each in overrides]
    return found


def _sections_without_secrets(sections: Mapping[str, Any]) -> dict[str, Any]:
    """Secrets are in `notify` and in the environments. `validation` and `test` are inside `evaluation`."""
    found = dict(sections)
    for name, section in sections.items():
        if isinstance(section, Mapping) and name in ("environment", "validation", "test"):
            found[name] = {key: with_references(value) for key, value in section.items()}
        elif isinstance(section, Mapping) and name == "evaluation":
            found[name] = _sections_without_secrets(section)
        elif name == "notify":
            found[name] = hidden_urls(section)
    return found


def _override_without_secrets(assignment: Any) -> Any:
    try:
        (given,) = parse_overrides([str(assignment)])
    except InputError:  # The flow will refuse it, but Prefect stores it first.
        return with_references(assignment)
    if (value := _sections_without_secrets(given)) == given:
        return assignment
    key = assignment.partition("=")[0].strip()
    for name in key.split("."):
        value = value[name]
    return f"{key}={json.dumps(value)}"


def storing_no_secrets(flow: F) -> F:
    """Make the flow's stored parameters pass through `without_secrets`, however the flow is started."""
    serialize = flow.serialize_parameters
    vars(flow)["serialize_parameters"] = lambda parameters: without_secrets(serialize(parameters))
    return flow


def with_block_values(value: Any) -> Any:
    """JSON data with each name of a Secret block replaced by the block's value."""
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
    """Delete the Secret blocks that these parameters name."""
    for name in set(_BLOCK.findall(json.dumps(parameters))):
        with suppress(ValueError):
            Secret.delete(name)


def move_blocks_to_the_home() -> None:
    """Replace the Secret blocks in schedules and unfinished runs by references to the home, and delete the blocks."""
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
            with suppress(InputError):  # The user has deleted the block. The run will report that.
                yield each, without_secrets(with_block_values(each.parameters))

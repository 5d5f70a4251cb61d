"""The event that asks for a retraining."""

import uuid
from datetime import UTC, datetime
from typing import Any

from prefect import get_client

from flows.sealing import sealed

EVENT = "rlcore.retrain"
RESOURCE = "rlcore.model."
"""An event's resource is this, followed by the model's name."""


def is_heard() -> bool:
    """Whether an automation waits for the event."""
    with get_client(sync_client=True) as client:
        return any(each.enabled and EVENT in getattr(each.trigger, "expect", ()) for each in client.read_automations())


def raise_event(name: str, overrides: list[str], **payload: Any) -> str:
    """Returns the event's id, once the server has it. `payload` holds further parameters of the retrain flow."""
    event_id = str(uuid.uuid4())
    event = {
        "id": event_id,
        "occurred": datetime.now(UTC).isoformat(),
        "event": EVENT,
        "resource": {"prefect.resource.id": RESOURCE + name},
        "payload": payload | {"overrides": sealed(overrides)},
    }
    with get_client(sync_client=True) as client:
        client.request("POST", "/events", json=[event]).raise_for_status()
    return event_id

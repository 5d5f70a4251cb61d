"""The Prefect event that triggers a retraining."""

import uuid
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

from prefect import get_client
from prefect.exceptions import ObjectNotFound

from flows.parameters import without_secrets
from flows.services.record import POOL

EVENT = "rlcore.retrain"
RESOURCE = "rlcore.model."
"""An event's resource id is this prefix followed by the model's name."""


def why_no_automation() -> str | None:
    """Why no automation would act on the event, or None if one would."""
    with get_client(sync_client=True) as client:
        waiting = [each for each in client.read_automations() if EVENT in getattr(each.trigger, "expect", ())]
    if not waiting:
        return (
            f"no automation on the Prefect server waits for {EVENT}. Deploy the flows; "
            "`rlcore up` does so once you have deleted the deployment retrain/default"
        )
    if not any(each.enabled for each in waiting):
        return f"the automation {waiting[0].name!r} is switched off. Switch it on in Prefect's UI"
    return None


def pool_is_paused() -> bool:
    with get_client(sync_client=True) as client, suppress(ObjectNotFound):
        return client.read_work_pool(POOL).is_paused
    return False


def raise_event(name: str, overrides: list[str], **payload: Any) -> str:
    """Send the event and return its id. `payload` holds further parameters of the retrain flow."""
    event_id = str(uuid.uuid4())
    event = {
        "id": event_id,
        "occurred": datetime.now(UTC).isoformat(),
        "event": EVENT,
        "resource": {"prefect.resource.id": RESOURCE + name},
        "payload": without_secrets(payload | {"overrides": overrides}),
    }
    with get_client(sync_client=True) as client:
        client.request("POST", "/events", json=[event]).raise_for_status()
    return event_id

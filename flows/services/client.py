"""Checks that the Prefect server is reachable and accepts our credentials."""

import httpx
from prefect import get_client

from flows.services.access import refusal
from rlcore.errors import InputError


def require_server() -> None:
    """Raises InputError otherwise. This asks `/hello`, because the health check needs no credentials."""
    with get_client(sync_client=True) as client:
        try:
            client.request("GET", "/hello")
        except httpx.HTTPError as error:
            status = error.response.status_code if isinstance(error, httpx.HTTPStatusError) else 0
            if reason := refusal("prefect", status):
                raise InputError(f"cannot use the Prefect server at {client.api_url}: {reason}") from None
            raise InputError(f"cannot reach the Prefect server at {client.api_url}: {error}") from None

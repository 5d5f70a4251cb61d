"""The home's Prefect server, and what `rlcore up` keeps running around it."""

from flows.services.leases import prefect_server

__all__ = ["prefect_server"]

"""The home's Prefect server, and the record by which commands find what `rlcore up` has started."""

from flows.services.leases import prefect_server

__all__ = ["prefect_server"]

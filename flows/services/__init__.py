"""The home folder's Prefect server and its password, and the record of what `rlcore up` has started."""

from flows.services.leases import prefect_server

__all__ = ["prefect_server"]

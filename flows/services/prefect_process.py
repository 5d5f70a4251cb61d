"""The process that serves Prefect's API for one home folder. `flows.services.leases` starts it.

Commands use a port chosen at random. While `rlcore up` is running, the same server also listens on the port that the
user chose, where it serves the UI too. That lets `rlcore up` join a server that a command has already started.
"""

import asyncio
import gc
import os
import re
import socket
import sys
import threading
from contextlib import suppress

import httpx
import uvicorn
from filelock import FileLock
from starlette.types import ASGIApp, Receive, Scope, Send

from flows.services import leases, record
from flows.services.access import home_login
from flows.services.leases import HOST
from flows.services.middleware import reject_foreign_origins, retry_write_conflicts
from flows.support.home import creating
from rlcore.home import home


def main(listener: socket.socket) -> None:
    """Serve on the socket until no lease is left."""
    port = listener.getsockname()[1]
    unused, has_data = threading.Event(), threading.Event()
    threading.Thread(target=_watch_leases, args=(unused, has_data), daemon=True).start()
    database = re.sub(r"^postgres(ql)?://", "postgresql+asyncpg://", os.environ.get("RLCORE_PREFECT_DATABASE_URL", ""))
    os.environ.update(
        PREFECT_HOME=str(leases.folder()),
        PREFECT_SERVER_DATABASE_CONNECTION_URL=database or f"sqlite+aiosqlite:///{home() / 'prefect.db'}",
        PREFECT_SERVER_CONCURRENCY_LEASE_STORAGE="prefect.server.concurrency.lease_storage.filesystem",
        # The scheduler runs every minute, so it need not create runs an hour ahead, as it does by default.
        PREFECT_SERVER_SERVICES_SCHEDULER_MIN_SCHEDULED_TIME="PT3M",
        PREFECT_SERVER_UI_API_URL="/api",
        PREFECT_SERVER_UI_STATIC_DIRECTORY=str(leases.folder() / "ui"),
        PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT="false",
        PREFECT_SERVER_DATABASE_MIGRATE_ON_START="false",
        PREFECT_SERVER_DATABASE_TIMEOUT="60",
        PREFECT_SERVER_API_AUTH_STRING=home_login(),
        PREFECT_SERVER_CORS_ALLOWED_ORIGINS=f"http://{HOST}:{port},http://localhost:{port}",
        PREFECT_SERVER_REGISTER_BLOCKS_ON_START="false",
        PREFECT_SERVER_UI_ENABLED="false",
    )
    with FileLock(leases.folder() / "database.lock"):  # The previous server may still be writing.
        asyncio.run(_serve(listener, unused, has_data))
    os._exit(0)  # Skip Python's slow shutdown: everything is written, and a command is waiting for this process to end.


def _watch_leases(unused: threading.Event, has_data: threading.Event) -> None:
    with suppress(OSError):  # The home folder was deleted.
        leases.wait_until_unused()
    unused.set()
    if not has_data.is_set():  # No database with data is open yet, so there is no need to finish starting.
        os._exit(0)


async def _serve(listener: socket.socket, unused: threading.Event, has_data: threading.Event) -> None:
    gc.disable()  # Importing and migrating create many objects and little garbage.
    from prefect.server.api.server import create_app
    from prefect.server.database import provide_database_interface

    api = retry_write_conflicts(create_app(final=True))
    with creating(home() / "prefect.db") as is_new:
        if not is_new:
            has_data.set()
        await provide_database_interface().create_db()
    has_data.set()
    await _build_routes(api)
    gc.enable()

    config = uvicorn.Config(reject_foreign_origins(api), log_level="warning", timeout_graceful_shutdown=5)
    server = uvicorn.Server(config)
    serving = asyncio.create_task(server.serve([listener]))
    with_ui = asyncio.create_task(_serve_with_ui(api, server))
    while not serving.done():
        server.should_exit |= unused.is_set() and server.started
        await asyncio.wait([serving], timeout=0.05)
    with_ui.cancel()
    await serving
    await (await provide_database_interface().engine()).dispose()


async def _build_routes(api: ASGIApp) -> None:
    """FastAPI does that on the first request, for half a second. The command is still importing now."""
    async with httpx.AsyncClient(transport=httpx.ASGITransport(api), trust_env=False) as client:
        user, _, password = home_login().partition(":")
        await client.get(f"http://{HOST}/api/hello", auth=(user, password))


async def _serve_with_ui(api: ASGIApp, api_server: uvicorn.Server) -> None:
    """Serve the API and the UI on the port of `rlcore up`, whenever that is running."""
    while True:
        await asyncio.sleep(0.2)
        if not (api_server.started and (port := _ui_port())):
            continue
        try:
            listener = socket.create_server((HOST, port))
        except OSError as error:
            print(f"Cannot listen on port {port}: {error}", file=sys.stderr, flush=True)
            await asyncio.sleep(5)
            continue
        app = reject_foreign_origins(_add_ui(api))
        server = uvicorn.Server(uvicorn.Config(app, log_level="warning", lifespan="off", timeout_graceful_shutdown=1))
        serving = asyncio.create_task(server.serve([listener]))
        while not serving.done():
            server.should_exit |= _ui_port() != port
            await asyncio.wait([serving], timeout=0.2)


def _ui_port() -> int | None:
    return services.prefect_port if (services := record.running()) else None


def _add_ui(api: ASGIApp) -> ASGIApp:
    from prefect.server.api.server import create_ui_app
    from prefect.settings import temporary_settings

    (leases.folder() / "ui").mkdir(exist_ok=True)
    with temporary_settings({"server.ui.enabled": True}):
        ui = create_ui_app(ephemeral=False)

    async def route(scope: Scope, receive: Receive, send: Send) -> None:
        await (api if scope["path"].startswith("/api/") else ui)(scope, receive, send)

    return route


if __name__ == "__main__":
    main(socket.socket(fileno=int(sys.argv[1])))

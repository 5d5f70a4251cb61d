"""The process that serves Prefect's API for one home folder. `flows.services.leases` starts it."""

import asyncio
import gc
import os
import re
import socket
import sys
import threading
import time
from contextlib import suppress
from typing import TYPE_CHECKING

from filelock import FileLock

from flows.services.access import home_login
from flows.services.leases import HOST, ServerFiles
from flows.support.home import creating
from rlcore.home import home

if TYPE_CHECKING:
    import uvicorn
    from starlette.types import ASGIApp, Receive, Scope, Send


def main() -> None:
    """Print a free port, then serve on it until no lease is left."""
    listener = socket.create_server((HOST, 0))
    port = listener.getsockname()[1]
    print(port, flush=True)
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())

    files = ServerFiles.of_home()
    unused, has_data = threading.Event(), threading.Event()
    threading.Thread(target=_watch_leases, args=(files, unused, has_data), daemon=True).start()
    hosts = {f"{HOST}:{port}", f"localhost:{port}"}
    os.environ.update(
        PREFECT_HOME=str(files.folder),
        PREFECT_SERVER_DATABASE_CONNECTION_URL=_database_url(),
        PREFECT_SERVER_CONCURRENCY_LEASE_STORAGE="prefect.server.concurrency.lease_storage.filesystem",
        PREFECT_SERVER_SERVICES_SCHEDULER_MIN_SCHEDULED_TIME="PT3M",  # It plans every minute, by default an hour ahead.
        PREFECT_SERVER_UI_API_URL="/api",
        PREFECT_SERVER_UI_STATIC_DIRECTORY=str(files.folder / "ui"),
        PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT="false",
        PREFECT_SERVER_DATABASE_MIGRATE_ON_START="false",
        PREFECT_SERVER_DATABASE_TIMEOUT="60",
        PREFECT_SERVER_API_AUTH_STRING=home_login(),
        PREFECT_SERVER_CORS_ALLOWED_ORIGINS=",".join(f"http://{host}" for host in hosts),
        PREFECT_SERVER_REGISTER_BLOCKS_ON_START="false",
        PREFECT_SERVER_UI_ENABLED="false",
    )
    with FileLock(files.folder / "database.lock"):  # The previous server may still be writing.
        asyncio.run(_serve(listener, unused, has_data))
    os._exit(0)  # Everything is written, and a command is waiting for this process to end.


def _database_url() -> str:
    given = os.environ.get("RLCORE_PREFECT_DATABASE_URL", "")
    return (
        re.sub(r"^postgres(ql)?://", "postgresql+asyncpg://", given) or f"sqlite+aiosqlite:///{home() / 'prefect.db'}"
    )


def _watch_leases(files: ServerFiles, unused: threading.Event, has_data: threading.Event) -> None:
    with suppress(OSError):  # The home folder was deleted.
        while True:
            with files.lock():
                if not files.is_leased():
                    files.record.unlink(missing_ok=True)
                    break
            time.sleep(0.1)
    unused.set()
    if not has_data.is_set():
        os._exit(0)


async def _serve(listener: socket.socket, unused: threading.Event, has_data: threading.Event) -> None:
    gc.disable()  # Importing and migrating make many objects and little garbage.
    import uvicorn
    from prefect.server.api.server import create_app
    from prefect.server.database import provide_database_interface

    from flows.services.middleware import refusing_strangers, repeating_collisions

    api = repeating_collisions(create_app(final=True))
    with creating(home() / "prefect.db") as new:
        if not new:
            has_data.set()
        await provide_database_interface().create_db()
    has_data.set()
    gc.enable()

    server = uvicorn.Server(uvicorn.Config(refusing_strangers(api), log_level="warning", timeout_graceful_shutdown=5))
    serving = asyncio.create_task(server.serve([listener]))
    public = asyncio.create_task(_serve_publicly(api, server))
    while not serving.done():
        server.should_exit |= unused.is_set() and server.started
        await asyncio.wait([serving], timeout=0.05)
    public.cancel()
    await serving
    await (await provide_database_interface().engine()).dispose()


async def _serve_publicly(api: "ASGIApp", private: "uvicorn.Server") -> None:
    """While `rlcore up` asks for it, serve the API and the UI on its port too. So it can join a running server."""
    import uvicorn

    from flows.services.middleware import refusing_strangers

    files = ServerFiles.of_home()
    while True:
        await asyncio.sleep(0.2)
        if not (private.started and (port := files.public_port())):
            continue
        try:
            listener = socket.create_server((HOST, port))
        except OSError as error:
            print(f"Cannot listen on port {port}: {error}", file=sys.stderr, flush=True)
            await asyncio.sleep(5)
            continue
        app = refusing_strangers(_with_ui(api))
        server = uvicorn.Server(uvicorn.Config(app, log_level="warning", lifespan="off", timeout_graceful_shutdown=1))
        serving = asyncio.create_task(server.serve([listener]))
        while not serving.done():
            server.should_exit |= files.public_port() != port
            await asyncio.wait([serving], timeout=0.2)


def _with_ui(api: "ASGIApp") -> "ASGIApp":
    from prefect.server.api.server import create_ui_app
    from prefect.settings import temporary_settings

    (ServerFiles.of_home().folder / "ui").mkdir(exist_ok=True)
    with temporary_settings({"server.ui.enabled": True}):
        ui = create_ui_app(ephemeral=False)

    async def routed(scope: "Scope", receive: "Receive", send: "Send") -> None:
        await (api if scope["path"].startswith("/api/") else ui)(scope, receive, send)

    return routed


if __name__ == "__main__":
    main()

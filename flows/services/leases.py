"""Starts the home folder's Prefect server on demand, and shares it between commands.

Each command that uses the server holds a lease, which is a file lock. The operating system releases the lock however
the command ends, and the server stops itself once no lease is left.
"""

import json
import os
import socket
import subprocess
import sys
import time
import uuid
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import asdict, dataclass
from http.client import HTTPConnection, HTTPException
from pathlib import Path

from filelock import FileLock, Timeout

from flows import NO_TELEMETRY
from flows.services.access import home_login
from flows.support.home import home_folder, is_this_home, require_free_disk
from flows.support.processes import Process, identify
from rlcore.errors import RlcoreError
from rlcore.home import home

HOST = "127.0.0.1"
OWN_SERVER = "RLCORE_OWN_PREFECT"
"""An environment variable that is set when `PREFECT_API_URL` names the home's server and not a team's."""
START_SECONDS = 300
_STOP_SECONDS = 30


@dataclass(frozen=True)
class Server(Process):
    """The content of `server.json`. That file exists for as long as the server accepts new leases."""

    port: int
    home: str = ""
    """A copy of the home folder has this file too, and must not use the original's server."""

    def wait_until_ready(self) -> None:
        """The port is open from the start, so a single request blocks until the imports and migrations are done."""
        with closing(HTTPConnection(HOST, self.port, timeout=START_SECONDS)) as http, suppress(OSError, HTTPException):
            http.request("GET", "/api/health")
            if http.getresponse().status == 200:
                return
        raise RlcoreError(f"the Prefect server did not start; see {folder() / 'server.log'}")


@contextmanager
def prefect_server() -> Iterator[Server | None]:
    """Point Prefect at the home's server, which may still be starting. Enter this before importing Prefect.

    Yields None, and changes nothing, when `PREFECT_API_URL` names a team's server.
    """
    require_free_disk()
    if os.environ.get("PREFECT_API_URL"):
        yield None
        return
    with lease() as server:
        configure_client(server.port)
        os.environ["PREFECT_CLIENT_MAX_RETRIES"] = "2"  # If the server dies, it does not come back on this port.
        yield server


def configure_client(port: int) -> None:
    """Set the environment variables that point Prefect's client at the home's server, bypassing any proxy."""
    for name in ("PREFECT_API_KEY", "PREFECT_PROFILE"):
        os.environ.pop(name, None)
    no_proxy = os.environ.get("no_proxy") or os.environ.get("NO_PROXY")
    os.environ.update(
        {OWN_SERVER: "1"},
        PREFECT_HOME=str(folder()),
        PREFECT_API_URL=f"http://{HOST}:{port}/api",
        PREFECT_API_AUTH_STRING=home_login(),
        no_proxy=no_proxy if no_proxy == "*" else ",".join(filter(None, (no_proxy, HOST))),
    )


@contextmanager
def lease() -> Iterator[Server]:
    """Keep the server running for this block. The last user waits for it to stop."""
    held = FileLock(home_folder("prefect", "leases") / f"{uuid.uuid4().hex}.lock")
    with _lock():
        held.acquire()
    server = None
    try:
        yield (server := ensure_server())
    finally:
        with _lock():
            held.release()
        wait_until_stopped(server)


def folder() -> Path:
    return home() / "prefect"


def _lock() -> FileLock:
    """Guards `server.json` and the set of leases."""
    return FileLock(folder() / "start.lock")


def _is_leased() -> bool:
    """Whether any process holds a lease. Deletes the files of released leases."""
    for path in folder().glob("leases/*.lock"):
        try:
            FileLock(path).acquire(blocking=False).lock.release()
        except Timeout:
            return True
        path.unlink(missing_ok=True)
    return False


def wait_until_unused() -> None:
    """Called by the server. Returns when no lease is left, after which commands start a new server."""
    while True:
        with _lock():
            if not _is_leased():
                return (folder() / "server.json").unlink(missing_ok=True)
        time.sleep(0.1)


def wait_until_stopped(server: Server | None) -> None:
    """Returns at once if another process still holds a lease."""
    deadline = time.monotonic() + _STOP_SECONDS
    while server and server.is_alive() and time.monotonic() < deadline:
        with _lock():
            if _is_leased() and running_server() == server:
                return
        time.sleep(0.03)


def running_server() -> Server | None:
    with suppress(OSError, ValueError, TypeError):
        server = Server(**json.loads((folder() / "server.json").read_text()))
        if is_this_home(server.home) and server.is_alive():
            return server
    return None


def ensure_server() -> Server:
    """The running server, or a new one. The caller must hold a lease."""
    with _lock():
        return running_server() or _start_server()


def _start_server() -> Server:
    home_login()  # Create the password here, under the lock, so that the server and its clients read the same one.
    # The user's own Prefect settings are meant for other servers, and could name their databases.
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("PREFECT_")}
    with socket.create_server((HOST, 0)) as listener, (folder() / "server.log").open("wb") as log:
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", "flows.services.prefect_process", str(listener.fileno())],
            env=inherited | NO_TELEMETRY | {"RLCORE_HOME": str(home())},
            cwd=folder(),
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            pass_fds=[listener.fileno()],
            start_new_session=True,  # Ctrl-C in one terminal must not end a server that other commands use.
        )
        server = Server(**asdict(identify(process.pid)), port=listener.getsockname()[1], home=str(home()))
    (folder() / "server.json").write_text(json.dumps(asdict(server)))
    return server

"""The Prefect server that a command talks to: a team's, or the one that belongs to the home folder.

A command that uses the home's server holds a lease, which is a locked file. The system drops the lock however
the command ends, and the server stops itself when no lease is left. Nobody sends it a signal.
"""

import json
import os
import subprocess
import sys
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from http.client import HTTPConnection, HTTPException
from pathlib import Path
from typing import Self

from filelock import FileLock, Timeout

from flows import NO_TELEMETRY
from flows.services.access import home_login
from flows.support.home import home_folder, is_this_home, require_free_disk
from flows.support.processes import Process, identify
from rlcore.errors import RlcoreError
from rlcore.home import home, write_private

HOST = "127.0.0.1"
OWN_SERVER = "RLCORE_OWN_PREFECT"
"""A variable that is set where `PREFECT_API_URL` names the home's server."""
_START_SECONDS = 300
_STOP_SECONDS = 30


@dataclass(frozen=True)
class ServerFiles:
    """The files through which commands and the server find each other."""

    folder: Path

    @classmethod
    def of_home(cls) -> Self:
        return cls(home_folder("prefect", "leases").parent)

    @property
    def record(self) -> Path:
        """Describes the server for as long as it takes new leases."""
        return self.folder / "server.json"

    @property
    def log(self) -> Path:
        return self.folder / "server.log"

    def publish(self, port: int, owner: Process) -> None:
        """Ask the server to listen on this port too, with its UI, for as long as `owner` lives."""
        write_private(self.folder / "public.json", json.dumps(asdict(owner) | {"port": port, "home": str(home())}))

    def public_port(self) -> int | None:
        with suppress(OSError, ValueError, TypeError):
            request = Server(**json.loads((self.folder / "public.json").read_text()))
            return request.port if request.is_alive() else None
        return None

    def lock(self) -> FileLock:
        """Held while the record or the set of leases is read or changed."""
        return FileLock(self.folder / "start.lock")

    def new_lease(self) -> FileLock:
        return FileLock(self.folder / "leases" / f"{uuid.uuid4().hex}.lock")

    def is_leased(self) -> bool:
        """Whether a living process holds a lease. Clears away those of the others."""
        for path in (self.folder / "leases").glob("*.lock"):
            try:
                FileLock(path).acquire(blocking=False).lock.release()
            except Timeout:
                return True
            path.unlink(missing_ok=True)
        return False


@dataclass(frozen=True)
class Server(Process):
    port: int
    home: str = ""
    """A copy of the home has this record too, and must not take the server for its own."""

    def is_alive(self) -> bool:
        return is_this_home(self.home) and super().is_alive()

    def wait_until_ready(self) -> None:
        """The port listens from the start, so one request waits out the imports and migrations."""
        connection = HTTPConnection(HOST, self.port, timeout=_START_SECONDS)
        try:
            with suppress(OSError, HTTPException):
                connection.request("GET", "/api/health")
                if connection.getresponse().status == 200:
                    return
        finally:
            connection.close()
        raise _start_failure()


@contextmanager
def prefect_server() -> Iterator[Server | None]:
    """Point Prefect at the home's server, which may still be starting. Enter this before importing Prefect.

    Yields None, and changes nothing, when `PREFECT_API_URL` names a team's server.
    """
    require_free_disk()
    if os.environ.get("PREFECT_API_URL"):
        yield None
        return
    files = ServerFiles.of_home()
    lease = files.new_lease()
    with files.lock():
        lease.acquire()
        credentials = home_login()
        server = running_server(files) or _start_server(files)
    try:
        for name in ("PREFECT_API_KEY", "PREFECT_PROFILE"):
            os.environ.pop(name, None)
        unproxied = os.environ.get("no_proxy") or os.environ.get("NO_PROXY")
        os.environ.update(
            {OWN_SERVER: "1"},
            PREFECT_HOME=str(files.folder),
            PREFECT_API_URL=f"http://{HOST}:{server.port}/api",
            PREFECT_API_AUTH_STRING=credentials,
            PREFECT_CLIENT_MAX_RETRIES="2",  # Nobody restarts this server.
            no_proxy=unproxied if unproxied == "*" else ",".join(filter(None, (unproxied, HOST))),
        )
        yield server
    finally:
        with files.lock():
            lease.release()
        wait_until_stopped(files, server)


def ensure_server(files: ServerFiles) -> Server:
    """The running server, or a new one. The caller holds a lease."""
    with files.lock():
        return running_server(files) or _start_server(files)


def wait_until_stopped(files: ServerFiles, server: Server | None) -> None:
    """Returns at once if someone still holds a lease."""
    deadline = time.monotonic() + _STOP_SECONDS
    while server and server.is_alive() and time.monotonic() < deadline:
        with files.lock():
            if files.is_leased() and running_server(files) == server:
                return
        time.sleep(0.03)


def running_server(files: ServerFiles) -> Server | None:
    with suppress(OSError, ValueError, TypeError):
        server = Server(**json.loads(files.record.read_text()))
        if server.is_alive():
            return server
    return None


def _start_server(files: ServerFiles) -> Server:
    # The user's own Prefect settings describe other servers, and could name their databases.
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("PREFECT_")}
    with files.log.open("wb") as log:
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", "flows.services.prefect_process"],
            env=inherited | NO_TELEMETRY | {"RLCORE_HOME": str(home())},
            cwd=files.folder,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=log,
            start_new_session=True,  # Ctrl-C in one terminal must not end what other commands use.
        )
    assert process.stdout is not None
    with process.stdout:
        port = process.stdout.readline().strip()
    if not port.isdigit():
        raise _start_failure()
    server = Server(**asdict(identify(process.pid)), port=int(port), home=str(home()))
    files.record.write_text(json.dumps(asdict(server)))
    return server


def _start_failure() -> RlcoreError:
    return RlcoreError(f"the Prefect server did not start; see {ServerFiles.of_home().log}")

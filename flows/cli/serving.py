"""`rlcore serve`."""

import os
import secrets
import socket
from contextlib import closing, suppress
from pathlib import Path
from typing import Annotated

from typer import Option

from flows.cli.options import Json, Model
from flows.cli.output import output
from flows.support.home import home_folder
from flows.support.startup import without_collection
from rlcore.errors import InputError
from rlcore.home import random_key

_THIS_MACHINE = "127.0.0.1", "localhost", "::1"


def serve(
    model: Model,
    port: Annotated[int, Option(min=0, max=65_535, help="0 takes any free one.")] = 5001,
    host: Annotated[str, Option(help="An address such as 0.0.0.0 serves others, who need a token.")] = "127.0.0.1",
    max_request_mib: Annotated[int, Option(min=1, metavar="N", help="A larger request is refused.")] = 8,
    record: Annotated[Path | None, Option(metavar="DIR", help="Write the requests and actions here.")] = None,
    _json: Json = False,
) -> None:
    """Answer HTTP requests for a model's actions until Ctrl-C. A name or an alias is followed when it moves."""
    listener = _listen(host, port)
    with without_collection():
        import uvicorn

        from flows.serving.app import create_app
        from flows.serving.models import AliasFollower
        from flows.serving.recorder import Recorder
        from flows.serving.traffic import Traffic, require_recordable
        from flows.tracking.store import open_store
        from rlcore.backend.threads import one_blas_thread

        follower = AliasFollower(open_store(), model)
    if record:
        require_recordable(follower.current)
        record = record.expanduser().absolute()
    traffic = Traffic(lambda: follower.current, Recorder(record) if record else None)
    token, token_file = os.environ.get("RLCORE_SERVE_TOKEN", "").strip() or None, None
    if token is None and host not in _THIS_MACHINE:
        token_file = home_folder("secrets") / "serve-token"
        if not (token := random_key(token_file, secrets.token_urlsafe(32))):
            raise InputError(f"{token_file} is empty; write a token into it, or delete it to get a new one")
    url = f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}/invocations"
    rows = [("Model", follower.current.uri), ("Post to", url)]
    rows += [("Token", f"in {token_file or 'RLCORE_SERVE_TOKEN'}, for `Authorization: Bearer TOKEN`")] if token else []
    rows += [("Recording in", str(record))] if record else []
    paths = {"token_file": token_file and str(token_file), "record": record and str(record)}
    output.result({"model_uri": follower.current.uri, "url": url, **paths}, rows)
    follower.start()
    app = create_app(lambda: follower.current, traffic, token, max_request_mib * 2**20)
    config = uvicorn.Config(
        app, log_level="warning", access_log=False, proxy_headers=False, lifespan="off", timeout_graceful_shutdown=5
    )
    with closing(traffic), one_blas_thread(), suppress(KeyboardInterrupt):  # Ctrl-C is the normal way to stop.
        uvicorn.Server(config).run([listener])


def _listen(host: str, port: int) -> socket.socket:
    """Open the port before the model loads, so that early clients wait and are not refused."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        problem = str(error.strerror).partition(" (")[0].lower()
        raise InputError(f"port {port} is taken or not allowed on {host} ({problem}); see --port and --host") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # Otherwise each response is 40 ms late.
    return listener

"""ASGI middleware around the home folder's Prefect and MLflow servers."""

import asyncio
import hmac
import random
import re
import sqlite3
import time

from starlette.datastructures import Headers
from starlette.responses import JSONResponse, PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send
from starlette.websockets import WebSocketClose

from flows.services.access import basic

_RETRY_SECONDS = 30
_LOOPBACK = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:\d+)?")


def reject_foreign_origins(app: ASGIApp) -> ASGIApp:
    """Refuse requests from other web pages and for other host names, since a deployment runs code.

    Any port is accepted, because an SSH tunnel's port may differ from the server's.
    """

    async def guarded(scope: Scope, receive: Receive, send: Send) -> None:
        handler = app
        if scope["type"] != "lifespan":
            headers = Headers(scope=scope)
            host = headers.get("host", "")
            if not _LOOPBACK.fullmatch(host) or headers.get("origin") not in (None, f"http://{host}"):
                refusal = PlainTextResponse("Foreign host or origin", 403)
                handler = refusal if scope["type"] == "http" else WebSocketClose()
        await handler(scope, receive, send)

    return guarded


def require_login(app: ASGIApp, login: str) -> ASGIApp:
    """Basic authentication for all but `/health`. The whole `user:password` also works in either of a browser's fields.

    A cookie would avoid the login prompt, but browsers would also send it to other users' servers on other ports.
    """
    user = login.partition(":")[0]
    accepted = [basic(each)["Authorization"].encode() for each in (login, f"{login}:", f":{login}", f"{user}:{login}")]
    message = "Log in with the line in the file that `rlcore status` names. It is user:password."
    challenge = {"WWW-Authenticate": 'Basic realm="rlcore"'}

    async def guarded(scope: Scope, receive: Receive, send: Send) -> None:
        handler = app
        if scope["type"] != "lifespan" and scope["path"] != "/health":
            given = Headers(scope=scope).get("authorization", "").encode()
            if not any(hmac.compare_digest(given, each) for each in accepted):
                refusal = JSONResponse({"error_code": "UNAUTHENTICATED", "message": message}, 401, challenge)
                handler = refusal if scope["type"] == "http" else WebSocketClose()
        await handler(scope, receive, send)

    return guarded


def retry_write_conflicts(app: ASGIApp) -> ASGIApp:
    """Retry a request that conflicted with another request's write.

    When an SQLite transaction that has read tries to write while the database is locked, it fails at once. Prefect
    then answers 503. Its own client retries only a few times, seconds apart, and other clients may not retry at all.
    """

    async def retrying(scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await app(scope, receive, send)
        request: list[Message] = []
        deadline, pause = time.monotonic() + _RETRY_SECONDS, 0.02
        while not await _attempt(app, scope, request, receive, send, last=time.monotonic() > deadline):
            await asyncio.sleep(random.uniform(0, pause))
            pause = min(2 * pause, 1)

    return retrying


async def _attempt(
    app: ASGIApp, scope: Scope, request: list[Message], receive: Receive, send: Send, last: bool
) -> bool:
    """Returns False after a conflict. `request` collects the messages of the client, to replay them on a retry."""
    to_replay, held = request.copy(), list[Message]()

    async def replay() -> Message:
        if to_replay:
            return to_replay.pop(0)
        request.append(message := await receive())
        return message

    async def hold_back_503(message: Message) -> None:
        if held or message.get("status") == 503:
            held.append(message)
        else:
            await send(message)

    try:
        await app(dict(scope), replay, hold_back_503)
    except Exception as error:  # Prefect sends its 503 first, and then raises the cause.
        if not held:
            raise
        if not last and isinstance(getattr(error, "orig", None), sqlite3.OperationalError):
            return False
    for message in held:
        await send(message)
    return True

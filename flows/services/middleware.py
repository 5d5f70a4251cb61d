"""What the home's servers do to a request before Prefect or MLflow sees it."""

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

_REPEAT_SECONDS = 30
_LOOPBACK = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:\d+)?")


def refusing_strangers(app: ASGIApp) -> ASGIApp:
    """Refuse requests from other web pages and for other host names, since a deployment runs code.

    Any port will do, as an SSH tunnel may have another than the server.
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


def requiring_login(app: ASGIApp, login: str) -> ASGIApp:
    """Basic authentication for all but `/health`. The whole `user:password` also works in either of a browser's fields.

    A cookie would spare the browser's question, but would also go to other users' servers on other ports.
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


def repeating_collisions(app: ASGIApp) -> ASGIApp:
    """Repeat a request that collided with another one's write.

    SQLite does not wait when a transaction that has read goes on to write: it fails at once and is rolled back.
    Prefect answers 503, which its client repeats a few times and seconds apart, and other senders not at all.
    """

    async def repeated(scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await app(scope, receive, send)
        request: list[Message] = []
        deadline, pause = time.monotonic() + _REPEAT_SECONDS, 0.02
        while not await _answered(app, scope, request, receive, send, last=time.monotonic() > deadline):
            await asyncio.sleep(random.uniform(0, pause))
            pause = min(2 * pause, 1)

    return repeated


async def _answered(
    app: ASGIApp, scope: Scope, request: list[Message], receive: Receive, send: Send, last: bool
) -> bool:
    """One try. `request` gathers what the client has sent, for the next."""
    again, held = request.copy(), list[Message]()

    async def replay() -> Message:
        if again:
            return again.pop(0)
        request.append(message := await receive())
        return message

    async def hold_refusal(message: Message) -> None:
        if held or message.get("status") == 503:
            held.append(message)
        else:
            await send(message)

    try:
        await app(dict(scope), replay, hold_refusal)
    except Exception as error:  # Prefect raises it again after its answer.
        if not held:
            raise
        if not last and isinstance(getattr(error, "orig", None), sqlite3.OperationalError):
            return False
    for message in held:
        await send(message)
    return True

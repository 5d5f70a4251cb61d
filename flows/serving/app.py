"""The HTTP endpoints of `rlcore serve`."""

import asyncio
import hmac
import os
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from importlib.metadata import version

from joblib.externals.loky import BrokenProcessPool, get_reusable_executor
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route

from flows.serving import protocol
from flows.serving.models import LoadedModel
from flows.serving.traffic import Traffic
from rlcore.errors import CheckpointError

_SMALL_BYTES = 32 * 1024
"""A request larger than this plus the size of one row goes to a worker process. Parsing it here, even in a thread,
would block all other requests."""
_LARGE_AT_A_TIME = 4
"""Further large requests wait before their body is read, which bounds memory use."""
_UPLOAD_SECONDS, _DISCARD_SECONDS = 60, 5
_BEGAN = "rlcore.began"
_CODES = {401: "UNAUTHENTICATED", 404: "ENDPOINT_NOT_FOUND", 413: "REQUEST_LIMIT_EXCEEDED", 500: "INTERNAL_ERROR"}


def _response(model: LoadedModel, status: int, body: bytes | str, **headers: str) -> Response:
    return Response(body, status, {"X-Model-Version": model.version, **headers}, "application/json")


async def _from_worker(model: LoadedModel, body: bytes) -> protocol.Answer:
    worker = get_reusable_executor(1, timeout=600, initializer=os.nice, initargs=(5,))
    return await asyncio.wrap_future(worker.submit(protocol.respond_from, model.folder, body))


async def _discard_body(request: Request) -> None:
    """Closing a connection with unread data would reset it, and the client would never see the refusal."""
    if request.headers.get("connection", "").lower() == "close" and "expect" not in request.headers:
        with suppress(TimeoutError):
            async with asyncio.timeout(_DISCARD_SECONDS):
                while (await request.receive()).get("more_body"):
                    pass


def create_app(current: Callable[[], LoadedModel], traffic: Traffic, token: str | None, max_bytes: int) -> Starlette:
    """`current` returns the model to serve. If there is a `token`, all endpoints but the health checks require it."""
    large, mlflow_version = asyncio.Semaphore(_LARGE_AT_A_TIME), version("mlflow")
    too_large = f"The request is larger than the limit of {max_bytes / 2**20:g} MiB. Send fewer rows at a time."

    def require_token(request: Request) -> None:
        scheme, _, given = request.headers.get("authorization", "").partition(" ")
        if token and not (scheme.lower() == "bearer" and hmac.compare_digest(given.strip().encode(), token.encode())):
            message = "This server needs its token, in the header `Authorization: Bearer TOKEN`."
            raise HTTPException(401, message, {"WWW-Authenticate": "Bearer"})

    async def invocations(request: Request) -> Response:
        request.scope[_BEGAN] = began = time.perf_counter()
        model, (status, body, answered) = await answer(request)
        if answered:
            traffic.add(model, answered)
        traffic.count(model.version, status, time.perf_counter() - began)
        return _response(model, status, body)

    async def answer(request: Request) -> tuple[LoadedModel, protocol.Answer]:
        require_token(request)
        if request.headers.get("content-type", "").partition(";")[0].strip().lower() != "application/json":
            raise HTTPException(415, "The request needs the header `Content-Type: application/json`.")
        if int(request.headers.get("content-length", 0)) > max_bytes:
            raise HTTPException(413, too_large)
        body, chunks = bytearray(), request.stream()

        async def has_more_than(size: int) -> bool:
            async for chunk in chunks:
                body.extend(chunk)
                if len(body) > size:
                    break
            return len(body) > size

        if not await has_more_than(min(_SMALL_BYTES + current().row_bytes, max_bytes)):
            model = current()
            return model, protocol.respond(model.policy, bytes(body))
        async with large:
            if await asyncio.wait_for(has_more_than(max_bytes), _UPLOAD_SECONDS):
                raise HTTPException(413, too_large)
            model = current()
            try:
                return model, await _from_worker(model, bytes(body))
            except CheckpointError:  # The system has deleted the model's temporary folder.
                model.policy.save(model.folder)
                return model, await _from_worker(model, bytes(body))

    async def ping(request: Request) -> Response:
        return _response(current(), 200, "\n")

    async def show_version(request: Request) -> Response:
        require_token(request)
        return _response(current(), 200, mlflow_version)

    def metrics(request: Request) -> Response:
        require_token(request)
        return Response(traffic.metrics(), 200, {"X-Model-Version": current().version}, CONTENT_TYPE_PLAIN_0_0_4)

    def error_handler(status: int, message: str) -> Callable[[Request, Exception], Awaitable[Response]]:
        async def refuse(request: Request, error: Exception) -> Response:
            given = error if isinstance(error, HTTPException) else HTTPException(status, message)
            if began := request.scope.get(_BEGAN):
                traffic.count(current().version, given.status_code, time.perf_counter() - began)
            if given.status_code in (401, 413, 415):
                await _discard_body(request)
            body = protocol.error_body(_CODES.get(given.status_code, "BAD_REQUEST"), given.detail)
            return _response(current(), given.status_code, body, **(given.headers or {}))

        return refuse

    return Starlette(
        routes=[
            Route("/invocations", invocations, methods=["POST"]),
            Route("/ping", ping),
            Route("/health", ping),
            Route("/version", show_version),
            Route("/metrics", metrics),
        ],
        exception_handlers={
            HTTPException: error_handler(400, ""),
            ClientDisconnect: error_handler(400, "The request was cut off."),
            TimeoutError: error_handler(408, f"The request had not arrived after {_UPLOAD_SECONDS} seconds."),
            BrokenProcessPool: error_handler(500, "The process for large requests has died. Try again."),
            Exception: error_handler(500, "The server has failed. Its output has the error."),
        },
    )

"""Wraps each request: checks its token and size, notices if its client leaves, words refusals and keeps metrics."""

import asyncio
import json
import secrets
import time
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import Any, TypeVar

from fastapi import Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from fastapi.routing import APIRoute
from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram
from starlette.exceptions import HTTPException
from starlette.types import Message

from mvp_lightning.errors import MVPError
from mvp_lightning.serve.limits import Limits

T = TypeVar("T")
CLIENT_LEFT = 499
"""nginx's status for a request whose client has disconnected. Only `/metrics` shows it."""
DISCARD_SECONDS = 5
"""How long the rest of a refused request's body is waited for."""


class AsciiJSON(JSONResponse):
    def render(self, content: Any) -> bytes:
        """Escape all but ASCII, since a message may quote half an emoji, which UTF-8 cannot encode."""
        return json.dumps(content, allow_nan=False).encode()


class Metrics:
    """The counters and histograms that `/metrics` shows."""

    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        self.requests = Counter("mvp_requests", "Requests to /predict.", ["status"], registry=registry)
        self.seconds = Histogram("mvp_request_seconds", "Time to answer /predict.", registry=registry)
        self.rows = Counter("mvp_rows", "Rows answered.", ["task"], registry=registry)
        self.batches = Histogram(
            "mvp_batch_rows", "Rows in a batch.", buckets=[2**n for n in range(9)], registry=registry
        )
        self.queued = Gauge("mvp_queued_rows", "Rows waiting for a batch.", registry=registry)


def guarded_route(limits: Limits, token: str | None, metrics: Metrics) -> type[APIRoute]:
    class Guarded(APIRoute):
        """Checks the token and the size before a body is parsed, and gives every refusal one shape."""

        def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
            handle = super().get_route_handler()

            async def guarded(request: Request) -> Response:
                start, body = time.perf_counter(), _Body(request, limits.max_body_bytes)
                try:
                    _require_token(request, token)
                    body.require_size(int(request.headers.get("content-length", 0)))
                    response = await handle(Request(request.scope, body.receive))
                except HTTPException as error:
                    response = AsciiJSON({"detail": error.detail}, error.status_code, error.headers)
                except RequestValidationError as error:
                    response = AsciiJSON({"detail": _validation_message(error.errors()[0])}, 422)
                except MVPError as error:
                    response = AsciiJSON({"detail": str(error)}, 422)
                except Exception:
                    metrics.requests.labels(500).inc()
                    raise
                if request.method == "POST":
                    metrics.requests.labels(response.status_code).inc()
                    metrics.seconds.observe(time.perf_counter() - start)
                await body.discard_rest()
                return response

            return guarded

    return Guarded


async def while_connected(request: Request, work: Coroutine[Any, Any, T]) -> T:
    """Cancels `work` if the client leaves. The body must have been read: the only message after it says so."""
    working, leaving = asyncio.ensure_future(work), asyncio.ensure_future(request.receive())
    try:
        await asyncio.wait([working, leaving], return_when=asyncio.FIRST_COMPLETED)
        if not working.done():
            raise HTTPException(CLIENT_LEFT, "The client has left.")
        return working.result()
    finally:
        working.cancel()
        leaving.cancel()


def _validation_message(error: dict[str, Any]) -> str:
    if error["type"] == "json_invalid" or len(error["loc"]) == 1:
        return 'The body must be a JSON object with "inputs", sent as Content-Type: application/json.'
    return f"{'.'.join(map(str, error['loc'])):.80}: {error['msg']}."


def _require_token(request: Request, token: str | None) -> None:
    scheme, _, given = request.headers.get("authorization", "").partition(" ")
    if token and not (scheme.lower() == "bearer" and secrets.compare_digest(given.encode("latin-1"), token.encode())):
        raise HTTPException(401, "Send the token as 'Authorization: Bearer TOKEN'.", {"WWW-Authenticate": "Bearer"})


class _Body:
    """A request's body. It is counted as it comes, since a chunked one states no length."""

    def __init__(self, request: Request, max_bytes: int) -> None:
        self._request, self._max_bytes, self._received = request, max_bytes, 0
        self._is_coming = "expect" not in request.headers  # Such a client sends nothing until it is asked.

    def require_size(self, size: int) -> None:
        if size > self._max_bytes:
            raise HTTPException(413, f"A request may hold {self._max_bytes:,} bytes. Send fewer rows at once.")

    async def receive(self) -> Message:
        message = await self._request.receive()
        self._is_coming = message.get("more_body", False)
        self._received += len(message.get("body", b""))
        self.require_size(self._received)
        return message

    async def discard_rest(self) -> None:
        """Closing the connection on a client that is still sending would lose our refusal: nginx then answers 502."""
        with suppress(TimeoutError):
            async with asyncio.timeout(DISCARD_SECONDS):
                while self._is_coming:
                    self._is_coming = (await self._request.receive()).get("more_body", False)

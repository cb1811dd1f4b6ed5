"""The page's own routes. They change with the page, and are no part of the API."""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial
from importlib.resources import files
from typing import TYPE_CHECKING, Any

from fastapi import APIRouter, FastAPI, HTTPException, Request, Response
from pydantic import BaseModel

from mvp_lightning.errors import MVPError
from mvp_lightning.serve.batcher import Job
from mvp_lightning.serve.guard import AsciiJSON
from mvp_lightning.serve.views import answer_view, server_view

if TYPE_CHECKING:
    from mvp_lightning.packs.predictor import Predictor

_FILES = {
    "/": ("page.html", "text/html"),
    "/page.css": ("page.css", "text/css"),
    "/page.js": ("page.js", "text/javascript"),
}
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; "
    "img-src data:; form-action 'none'",
    "Cache-Control": "no-cache",
}


class Form(BaseModel):
    version: str
    packs: list[str]
    fields: list[str]


def add_page(
    app: FastAPI,
    guarded: APIRouter,
    predictor: "Predictor",
    submit: Callable[[list[Job], Request], Awaitable[list[dict[str, Any]]]],
) -> None:
    for route, (name, media_type) in _FILES.items():
        content = (files(__package__) / "static" / name).read_bytes()
        app.add_route(route, partial(_file, content, media_type), include_in_schema=False)

    @guarded.get("/page/packs", include_in_schema=False)
    async def packs() -> Response:
        return AsciiJSON(server_view(predictor.loaded))

    @guarded.post("/page/answers", include_in_schema=False)
    async def answers(form: Form, request: Request) -> Response:
        loaded, names = predictor.packs, list(dict.fromkeys(form.packs))
        if form.version != server_view(predictor.loaded)["version"] or not names or not set(names) <= set(loaded):
            raise HTTPException(409, "The server's packs have changed.")
        texts = {name: loaded[name].inputs.texts(form.fields) for name in names}
        if not all(loaded[name].inputs.has_text(texts[name]) for name in names):
            raise MVPError("There is no text to answer from.")
        # A pack that stops early shows where it stopped, and evidence would take it to full depth.
        stopping = [name for name in names if loaded[name].manifest.stops_early(predictor.max_disagreement)]
        explained = [name for name in names if not (loaded[name].why_no_evidence or name in stopping)]
        [preds] = await submit([Job(form.fields, names, explained=explained)], request)
        # In a thread, since a view tokenises its text, which would hold up other requests.
        views = await asyncio.to_thread(lambda: [answer_view(loaded[name], form.fields, preds[name]) for name in names])
        return AsciiJSON(views)


def _file(content: bytes, media_type: str, request: Request) -> Response:
    return Response(content, headers=_HEADERS, media_type=media_type)

"""The routes."""

from typing import TYPE_CHECKING, Any

from fastapi import APIRouter, FastAPI, HTTPException, Request, Response, Security
from fastapi.security import HTTPBearer
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from pydantic import BaseModel, ConfigDict, Field

from mvp_lightning import __version__
from mvp_lightning.decoding import AS_TRAINED, Decoding
from mvp_lightning.errors import MVPError
from mvp_lightning.packs.generating import require_decoding
from mvp_lightning.packs.outputs import line
from mvp_lightning.serve.batcher import Batcher, Row
from mvp_lightning.serve.guard import AsciiJSON, guarded_route, while_connected
from mvp_lightning.serve.limits import Limits
from mvp_lightning.serve.metrics import Metrics
from mvp_lightning.serve.page import add_page

if TYPE_CHECKING:
    from mvp_lightning.packs.predictor import Predictor

GENERATING_THREADS = 4
"""A batch of texts takes seconds, and cannot be paused. So several run side by side, and apart from other tasks."""


def _decoding_field(name: str) -> Any:
    return Field(None, description=Decoding.__dataclass_fields__[name].metadata["help"])


class Query(BaseModel):
    model_config = ConfigDict(extra="forbid", json_schema_extra={"examples": [{"task": "sst2", "inputs": ["A joy."]}]})

    inputs: list[Any] = Field(description="Each is a string, a pair of strings, or an object of named fields.")
    task: str | list[str] | None = Field(None, description="One pack, or one for each row. Default: every pack.")
    min_confidence: float = Field(0, ge=0, le=1, description="Give no label below this score.")
    min_precision: float = Field(0, ge=0, le=1, description="Give each label only at scores with this precision.")
    max_new_tokens: int | None = _decoding_field("max_new_tokens")
    num_beams: int | None = _decoding_field("num_beams")
    temperature: float | None = _decoding_field("temperature")
    top_p: float | None = _decoding_field("top_p")
    seed: int | None = _decoding_field("seed")


class Answer(BaseModel):
    predictions: list[dict[str, Any]] = Field(description="One for each input, shaped like a line of `mvp predict`.")


def make_app(predictor: "Predictor", limits: Limits, token: str | None = None, batch_size: int = 32) -> FastAPI:
    metrics = Metrics()

    def answer(rows: list[Row]) -> list[dict[str, Any]]:
        found: list[dict[str, Any]] = [{} for _ in rows]
        for least in {row.least for row in rows}:
            asked = [(at, task) for at, row in enumerate(rows) if row.least == least for task in row.tasks]
            given, tasks = [rows[at].given for at, _ in asked], [task for _, task in asked]
            generates = any(predictor._pack(task).generates for task in tasks)
            predictions = predictor.predict(
                given, tasks, batch_size, *least, **vars(rows[0].decoding) if generates else {}
            )
            for (at, task), prediction in zip(asked, predictions, strict=True):
                found[at][task] = prediction
                metrics.rows.labels(task).inc()
        metrics.batches.observe(len(rows))
        return found

    for_labels, for_texts = Batcher(answer, batch_size), Batcher(answer, batch_size, GENERATING_THREADS)

    def queued() -> int:
        return for_labels.queued + for_texts.queued

    metrics.queued.set_function(queued)
    app = FastAPI(title="mvp-lightning", version=__version__, default_response_class=AsciiJSON, redoc_url=None)
    documented = [Security(HTTPBearer(auto_error=False))] * bool(token)
    guarded = APIRouter(route_class=guarded_route(limits, token, metrics), dependencies=documented)
    refusals: dict[int | str, dict[str, Any]] = {
        400: {"description": "The body is not JSON."},
        404: {"description": "There is no such task."},
        413: {"description": f"Over {limits.max_body_bytes:,} bytes or {limits.most_rows:,} rows."},
        429: {"description": "The queue is full."},
    }

    async def answered(rows: list[Row], request: Request) -> list[dict[str, Any]]:
        if queued() + len(rows) > limits.max_queue_rows:
            raise HTTPException(429, f"{queued():,} rows are waiting. Try again soon.", {"Retry-After": "1"})
        generating = frozenset(task for row in rows for task in row.tasks if predictor._pack(task).generates)
        work = for_texts(rows, (generating, rows[0].decoding)) if generating else for_labels(rows)
        return await while_connected(request, work)

    @guarded.post("/predict", response_model=Answer, responses=refusals)
    async def predict(query: Query, request: Request) -> Response:
        """Label rows. They share batches with those of other requests."""
        if len(query.inputs) > limits.most_rows:
            raise HTTPException(413, f"A request may hold {limits.most_rows:,} rows, not {len(query.inputs):,}.")
        found = await answered(_rows(predictor, query), request)
        return AsciiJSON({"predictions": list(map(line, found))})

    @guarded.get("/tasks")
    async def tasks() -> dict[str, list[dict[str, Any]]]:
        """The packs that are loaded, with their kinds, fields and labels."""
        shown = {"task", "fields", "labels", "max_length"}
        manifests = predictor._manifests()
        return {"tasks": [{"name": name, **manifests[name].model_dump(include=shown)} for name in manifests]}

    @guarded.get("/metrics", response_class=Response)
    async def prometheus() -> Response:
        """In the text format of Prometheus."""
        return Response(generate_latest(metrics.registry), media_type=CONTENT_TYPE_LATEST)

    @app.get("/health")
    async def health() -> dict[str, str]:
        return {"status": "ok"}

    add_page(app, guarded, predictor, answered)
    app.include_router(guarded)
    return app


def _rows(predictor: "Predictor", query: Query) -> list[Row]:
    """Everything that could be wrong with a request is found here, before it meets others."""
    manifests, count = predictor._manifests(), len(query.inputs)
    named = [query.task] if isinstance(query.task, str) else list(manifests) if query.task is None else query.task
    if unknown := [repr(name)[:80] for name in named if name not in manifests] or ["at all"] * (not manifests):
        raise HTTPException(404, f"There is no task {unknown[0]}. The tasks are: {', '.join(manifests)}.")
    if isinstance(query.task, list) and len(named) != count:
        raise MVPError(f"There are {count} inputs but {len(named)} task names. Give one name, or one a row.")
    for name in dict.fromkeys(named):
        manifests[name].require_abstention(query.min_precision)
    decoding = Decoding(**query.model_dump(include=set(vars(AS_TRAINED))))
    require_decoding([predictor._pack(name) for name in dict.fromkeys(named)], decoding)
    tasks = [[name] for name in named] if isinstance(query.task, list) else [named] * count
    rows = []
    for at, (row, names) in enumerate(zip(query.inputs, tasks, strict=True)):
        try:
            for name in names:
                manifests[name].inputs.texts(row)
            rows.append(Row(row, names, (query.min_confidence, query.min_precision), decoding))
        except MVPError as error:
            raise MVPError(f"inputs[{at}]: {error}") from error
    return rows

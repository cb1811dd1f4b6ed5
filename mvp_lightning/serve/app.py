"""The routes of the server's API."""

from collections import defaultdict
from typing import TYPE_CHECKING, Any

from fastapi import APIRouter, FastAPI, HTTPException, Request, Response, Security
from fastapi.openapi.docs import get_swagger_ui_html
from fastapi.security import HTTPBearer
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from pydantic import BaseModel, ConfigDict, Field

from mvp_lightning import __version__
from mvp_lightning.decoding import AS_TRAINED, Decoding
from mvp_lightning.errors import MVPError
from mvp_lightning.packs.outputs import line
from mvp_lightning.packs.pack import require_decoding
from mvp_lightning.serve.batcher import Batcher, Job
from mvp_lightning.serve.guard import AsciiJSON, Metrics, guarded_route, while_connected
from mvp_lightning.serve.limits import Limits
from mvp_lightning.serve.page import add_page

if TYPE_CHECKING:
    from mvp_lightning.packs.predictor import Predictor

GATHERED_ROWS = 32
"""By default, the most rows of waiting requests that are answered together."""
GENERATING_THREADS = 4
"""A batch of texts takes seconds, and cannot be paused. So several run side by side, and apart from other tasks."""


def _decoding_field(name: str) -> Any:
    return Field(None, description=Decoding.__dataclass_fields__[name].metadata["help"])


class PredictRequest(BaseModel):
    model_config = ConfigDict(extra="forbid", json_schema_extra={"examples": [{"task": "sst2", "inputs": ["A joy."]}]})

    inputs: list[Any] = Field(description="Each is a string, a pair of strings, or an object of named fields.")
    task: str | list[str] | None = Field(None, description="One pack, or one for each row. Default: every pack.")
    min_confidence: float = Field(0, ge=0, le=1, description="Give no label below this score.")
    min_precision: float = Field(0, ge=0, le=1, description="Give each label only at scores with this precision.")
    explain: bool = Field(False, description="Add the words that counted for and against each answer, as `evidence`.")
    max_new_tokens: int | None = _decoding_field("max_new_tokens")
    num_beams: int | None = _decoding_field("num_beams")
    temperature: float | None = _decoding_field("temperature")
    top_p: float | None = _decoding_field("top_p")
    seed: int | None = _decoding_field("seed")


class PredictResponse(BaseModel):
    predictions: list[dict[str, Any]] = Field(description="One for each input, shaped like a line of `mvp predict`.")


def make_app(
    predictor: "Predictor", limits: Limits, token: str | None = None, batch_size: int | None = None
) -> FastAPI:
    metrics = Metrics()

    def predict_batch(jobs: list[Job]) -> list[dict[str, Any]]:
        """Return each job's predictions, by pack. Jobs that generate all have the same options for decoding."""
        results: list[dict[str, Any]] = [{} for _ in jobs]
        by_options: dict[tuple[float, float, bool], list[tuple[Any, str, dict[str, Any]]]] = defaultdict(list)
        for job, result in zip(jobs, results, strict=True):
            result.update(dict.fromkeys(job.tasks))
            for task in job.tasks:
                by_options[job.min_confidence, job.min_precision, task in job.explained].append(
                    (job.input, task, result)
                )
        for (confidence, precision, explain), rows in by_options.items():
            inputs, tasks, targets = map(list, zip(*rows, strict=True))
            decoding = jobs[0].decoding if any(predictor.pack(task).generates for task in tasks) else AS_TRAINED
            predictions = predictor.predict(
                inputs, tasks, batch_size, confidence, precision, explain=explain, **vars(decoding)
            )
            for task, result, prediction in zip(tasks, targets, predictions, strict=True):
                result[task] = prediction
                metrics.rows.labels(task).inc()
        metrics.batches.observe(len(jobs))
        return results

    rows = batch_size or GATHERED_ROWS
    labelling, generating = Batcher(predict_batch, rows), Batcher(predict_batch, rows, GENERATING_THREADS)

    def queued_rows() -> int:
        return labelling.queued_rows + generating.queued_rows

    metrics.queued.set_function(queued_rows)
    app = FastAPI(
        title="mvp-lightning",
        version=__version__,
        default_response_class=AsciiJSON,
        redoc_url=None,
        # A proxy may serve us under a path that we do not know, so every address that we hand out is relative.
        docs_url=None,
        servers=[{"url": "."}],
        redirect_slashes=False,
    )
    documented = [Security(HTTPBearer(auto_error=False))] if token else []
    guarded = APIRouter(route_class=guarded_route(limits, token, metrics), dependencies=documented)
    refusals: dict[int | str, dict[str, Any]] = {
        400: {"description": "The body is not JSON."},
        404: {"description": "There is no such task."},
        413: {"description": f"Over {limits.max_body_bytes:,} bytes or {limits.max_request_rows:,} rows."},
        429: {"description": "The queue is full."},
    }

    async def submit(jobs: list[Job], request: Request) -> list[dict[str, Any]]:
        """Queue one request's jobs, which all go to the same number of packs, and wait for their predictions."""
        if not jobs:
            return []
        rows_per_job, queued = len(jobs[0].tasks), queued_rows()
        if queued and queued + len(jobs) * rows_per_job > limits.max_queue_rows:
            raise HTTPException(429, f"{queued:,} rows are waiting. Try again soon.", {"Retry-After": "1"})
        generators = frozenset(task for job in jobs for task in job.tasks if predictor.pack(task).generates)
        batcher, group = (generating, (generators, jobs[0].decoding)) if generators else (labelling, None)
        return await while_connected(request, batcher(jobs, group, rows_per_job))

    @guarded.post("/predict", response_model=PredictResponse, responses=refusals)
    async def predict(query: PredictRequest, request: Request) -> Response:
        """Label rows. They share batches with those of other requests."""
        _require_size(len(query.inputs), len(predictor.tasks) if query.task is None else 1, limits.max_request_rows)
        results = await submit(_jobs(predictor, query), request)
        return AsciiJSON({"predictions": list(map(line, results))})

    @guarded.get("/tasks")
    async def tasks() -> dict[str, list[dict[str, Any]]]:
        """The packs that are loaded, with their kinds, fields and labels."""
        shown = {"task", "fields", "labels", "max_length"}
        packs = predictor.packs.items()
        return {"tasks": [{"name": name, **pack.manifest.model_dump(include=shown)} for name, pack in packs]}

    @guarded.get("/metrics", response_class=Response)
    async def prometheus() -> Response:
        """The server's metrics, in the text format of Prometheus."""
        return Response(generate_latest(metrics.registry), media_type=CONTENT_TYPE_LATEST)

    @app.get("/docs", include_in_schema=False)
    async def docs() -> Response:
        return get_swagger_ui_html(openapi_url="openapi.json", title=app.title)

    @app.get("/health")
    async def health() -> dict[str, str]:
        return {"status": "ok"}

    add_page(app, guarded, predictor, submit)
    app.include_router(guarded)
    return app


def _require_size(inputs: int, packs: int, max_rows: int) -> None:
    if inputs * packs <= max_rows:
        return
    cure = "Send fewer at once."
    if packs > 1:
        cure = f"Each of its {inputs:,} inputs goes to all {packs:,} packs. Name a task, or send fewer at once."
    raise HTTPException(413, f"A request may hold {max_rows:,} rows, not {inputs * packs:,}. {cure}")


def _jobs(predictor: "Predictor", query: PredictRequest) -> list[Job]:
    """Check all of a request and make its jobs, so that a bad one never joins another's batch."""
    manifests, count = {name: pack.manifest for name, pack in predictor.packs.items()}, len(query.inputs)
    if not manifests:
        raise HTTPException(404, "No pack is loaded.")
    if isinstance(query.task, list):
        names, tasks_by_input = list(dict.fromkeys(query.task)), [[name] for name in query.task]
    else:
        names = list(manifests) if query.task is None else [query.task]
        tasks_by_input = [names] * count
    for name in names:
        if name not in manifests:
            raise HTTPException(404, f"There is no task {name!r:.80}. The tasks are: {', '.join(manifests)}.")
        manifests[name].require_abstention(query.min_precision)
        if query.explain:
            predictor.pack(name).require_evidence()
    if len(tasks_by_input) != count:
        raise MVPError(f"There are {count} inputs but {len(tasks_by_input)} task names. Give one name, or one a row.")
    decoding = Decoding(**query.model_dump(include=set(vars(AS_TRAINED))))
    require_decoding([predictor.pack(name) for name in names], decoding)
    jobs = []
    for index, (row, tasks) in enumerate(zip(query.inputs, tasks_by_input, strict=True)):
        try:
            for name in tasks:
                manifests[name].inputs.texts(row)
        except MVPError as error:
            raise MVPError(f"inputs[{index}]: {error}") from error
        jobs.append(
            Job(row, tasks, query.min_confidence, query.min_precision, decoding, tasks if query.explain else ())
        )
    return jobs

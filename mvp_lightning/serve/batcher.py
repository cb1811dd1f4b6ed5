"""Gathers the rows of concurrent requests into batches, and runs them on worker threads."""

import asyncio
from collections import deque
from collections.abc import Callable, Collection, Hashable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from mvp_lightning.decoding import AS_TRAINED, Decoding, cancellable

PAUSE_SECONDS, MAX_PAUSES = 0.002, 10
"""A batch that is not full waits while rows keep coming: clients that were just answered are about to ask again."""


class Job(NamedTuple):
    """One input and all the packs that it goes to, which then share a batch."""

    input: Any
    tasks: list[str]
    min_confidence: float = 0.0
    min_precision: float = 0.0
    decoding: Decoding = AS_TRAINED
    explained: Collection[str] = ()
    """Those of the `tasks` that are to give their evidence."""


@dataclass(eq=False)
class _Request:
    jobs: deque[Any]
    size: int
    future: asyncio.Future[list[Any]]
    group: Hashable
    rows_per_job: int
    results: list[Any] = field(default_factory=list)
    is_running: bool = False


_Batch = list[tuple[_Request, Any]]


class Batcher:
    """Runs `predict` on batches of jobs. Requests take turns, a job each, so a long one does not hold up short ones.

    A request has at most one batch running, which leaves any other threads to other requests.
    """

    def __init__(self, predict: Callable[[list[Any]], list[Any]], batch_size: int, threads: int = 1) -> None:
        self._predict, self._batch_size, self._max_workers = predict, batch_size, threads
        self._waiting: deque[_Request] = deque()
        self._workers: list[asyncio.Task[None]] = []
        self._threads = ThreadPoolExecutor(threads)

    @property
    def queued_rows(self) -> int:
        """The rows of the jobs that are not yet in a batch."""
        return sum(len(request.jobs) * request.rows_per_job for request in self._waiting)

    async def __call__(self, jobs: Sequence[Any], group: Hashable = None, rows_per_job: int = 1) -> list[Any]:
        """Return a result for each job. Only requests of one `group` share a batch.

        A call that is cancelled or fails drops its waiting jobs. Once no call waits for a running batch, any
        generation in it stops at the next token.
        """
        if not jobs:
            return []
        request = _Request(deque(jobs), len(jobs), asyncio.get_running_loop().create_future(), group, rows_per_job)
        self._waiting.append(request)
        self._workers = [worker for worker in self._workers if not worker.done()]
        if len(self._workers) < self._max_workers:
            self._workers.append(asyncio.create_task(self._work()))
        try:
            return await request.future
        finally:
            if request in self._waiting:
                self._waiting.remove(request)

    async def _work(self) -> None:
        while self._ready():
            await self._wait_for_more_jobs()
            if batch := self._next_batch():
                await self._run(batch)
            for request, _ in batch:
                request.is_running = False

    def _ready(self) -> list[_Request]:
        return [request for request in self._waiting if not (request.is_running or request.future.done())]

    async def _wait_for_more_jobs(self) -> None:
        previous = None
        for _ in range(MAX_PAUSES):
            queued = sum(len(request.jobs) for request in self._waiting)
            if queued >= self._batch_size or queued == previous:
                return
            previous = queued
            await asyncio.sleep(PAUSE_SECONDS)

    def _next_batch(self) -> _Batch:
        ready = self._ready()
        turns = deque(request for request in ready if request.group == ready[0].group)
        batch: _Batch = []
        while turns and len(batch) < self._batch_size:
            request = turns.popleft()
            self._waiting.remove(request)
            batch.append((request, request.jobs.popleft()))
            request.is_running = True
            if request.jobs:
                turns.append(request)
                self._waiting.append(request)
        return batch

    async def _run(self, batch: _Batch) -> None:
        """If a batch fails, its jobs run again one by one, so that only the request at fault fails."""

        def predict() -> list[Any]:
            with cancellable(lambda: all(request.future.done() for request, _ in batch)):
                return self._predict([job for _, job in batch])

        try:
            results = await asyncio.get_running_loop().run_in_executor(self._threads, predict)
        except Exception as error:
            for request, job in batch:
                if request.future.done():
                    continue
                if len(batch) > 1:
                    await self._run([(request, job)])
                else:
                    request.future.set_exception(error)
            return
        for (request, _), result in zip(batch, results, strict=True):
            request.results.append(result)
            if len(request.results) == request.size and not request.future.done():
                request.future.set_result(request.results)

"""Gathers the rows of concurrent requests into batches, for worker threads."""

import asyncio
from collections import deque
from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from mvp_lightning.decoding import AS_TRAINED, Decoding

QUIET_SECONDS, MOST_PAUSES = 0.002, 10
"""A batch that is not full waits while rows keep coming: clients that were just answered are about to ask again."""


class Row(NamedTuple):
    """One input, and all the tasks that are asked of it, which then share a batch."""

    given: Any
    tasks: list[str]
    least: tuple[float, float] = (0.0, 0.0)
    """The `min_confidence` and the `min_precision`."""
    decoding: Decoding = AS_TRAINED


@dataclass(eq=False)
class _Request:
    rows: deque[Any]
    size: int
    done: asyncio.Future[list[Any]]
    group: Hashable
    answers: list[Any] = field(default_factory=list)
    is_running: bool = False


class Batcher:
    """Requests take turns, a row each, so that a long one does not hold up the short ones.

    A request has at most one batch running, which leaves any other threads to other requests.
    """

    def __init__(self, answer: Callable[[list[Any]], list[Any]], batch_size: int, threads: int = 1) -> None:
        self._answer, self._batch_size, self._most_workers = answer, batch_size, threads
        self._waiting: deque[_Request] = deque()
        self._workers: list[asyncio.Task[None]] = []
        self._threads = ThreadPoolExecutor(threads)

    @property
    def queued(self) -> int:
        """Rows that are not yet in a batch."""
        return sum(len(request.rows) for request in self._waiting)

    async def __call__(self, rows: Sequence[Any], group: Hashable = None) -> list[Any]:
        """Only requests of one `group` share a batch. A call that is cancelled or fails drops its waiting rows."""
        if not rows:
            return []
        request = _Request(deque(rows), len(rows), asyncio.get_running_loop().create_future(), group)
        self._waiting.append(request)
        self._workers = [worker for worker in self._workers if not worker.done()]
        if len(self._workers) < self._most_workers:
            self._workers.append(asyncio.create_task(self._work()))
        try:
            return await request.done
        finally:
            if request in self._waiting:
                self._waiting.remove(request)

    async def _work(self) -> None:
        while self._ready():
            for _ in range(MOST_PAUSES):
                if (before := self.queued) >= self._batch_size:
                    break
                await asyncio.sleep(QUIET_SECONDS)
                if self.queued == before:
                    break
            if batch := self._next_batch():
                await self._run(batch)
            for request, _ in batch:
                request.is_running = False

    def _ready(self) -> list[_Request]:
        return [request for request in self._waiting if not (request.is_running or request.done.done())]

    def _next_batch(self) -> list[tuple[_Request, Any]]:
        ready, batch = self._ready(), list[tuple[_Request, Any]]()
        turns = deque(request for request in ready if request.group == ready[0].group)
        while turns and len(batch) < self._batch_size:
            self._waiting.remove(request := turns.popleft())
            batch.append((request, request.rows.popleft()))
            request.is_running = True
            if request.rows:
                turns.append(request)
                self._waiting.append(request)
        return batch

    async def _run(self, batch: list[tuple[_Request, Any]]) -> None:
        """If a batch fails, its rows run alone, so that only the request at fault does."""
        try:
            rows = [row for _, row in batch]
            answers = await asyncio.get_running_loop().run_in_executor(self._threads, self._answer, rows)
        except Exception as error:
            for request, row in batch:
                if len(batch) > 1 and not request.done.done():
                    await self._run([(request, row)])
                elif not request.done.done():
                    request.done.set_exception(error)
            return
        for (request, _), answer in zip(batch, answers, strict=True):
            request.answers.append(answer)
            if len(request.answers) == request.size and not request.done.done():
                request.done.set_result(request.answers)

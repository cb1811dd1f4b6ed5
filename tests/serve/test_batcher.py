import asyncio
import threading

import httpx
import pytest
from fastapi.testclient import TestClient

from mvp_lightning import Predictor
from mvp_lightning.serve.app import make_app
from mvp_lightning.serve.batcher import Batcher
from mvp_lightning.serve.limits import Limits


def ask(requests, batch_size):
    """The answers, and the batches that gave them."""
    batches = []

    async def all_at_once():
        batcher = Batcher(lambda rows: batches.append(rows) or [12 // row for row in rows], batch_size)
        return await asyncio.gather(*map(batcher, requests), return_exceptions=True)

    return asyncio.run(all_at_once()), batches


def test_requests_share_batches_and_take_turns():
    assert ask([[1, 2, 3, 4], [6], [12]], 4) == ([[12, 6, 4, 3], [2], [1]], [[1, 6, 12, 2], [3, 4]])


def test_a_row_that_fails_takes_only_its_own_request_with_it():
    (first, failed, last), _ = ask([[1, 2], [3, 0, 3], [4]], 8)
    assert (first, type(failed), last) == ([12, 6], ZeroDivisionError, [3])


def test_a_batch_whose_requests_were_all_cancelled_is_not_run():
    batches = []

    async def scenario():
        batcher = Batcher(batches.append, 8)
        request = asyncio.create_task(batcher([1, 2]))
        await asyncio.sleep(0)
        before = batcher.queued_rows
        request.cancel()
        await asyncio.gather(*batcher._workers)
        return before, batcher.queued_rows

    assert (asyncio.run(scenario()), batches) == ((2, 0), [])


@pytest.mark.parametrize("names", ["a", "abc"], ids=["one pack", "three packs"])
def test_a_full_queue_refuses_at_once_and_then_drains(pack, names):
    predictor, busy, go = Predictor.load(dict.fromkeys(names, pack)), threading.Event(), threading.Event()
    predict = predictor.predict
    predictor.predict = lambda *args, **options: (busy.set(), go.wait(60), predict(*args, **options))[-1]
    transport = httpx.ASGITransport(make_app(predictor, Limits(max_queue_rows=4 * len(names)), batch_size=1))

    async def scenario():
        async with httpx.AsyncClient(transport=transport, base_url="http://server") as client:
            first = asyncio.create_task(client.post("/predict", json={"inputs": ["a"] * 4}))
            await asyncio.to_thread(busy.wait, 60)
            refused = await client.post("/predict", json={"inputs": ["a"] * 2})
            go.set()
            return refused, await first, await client.post("/predict", json={"inputs": ["a"] * 2})

    assert [answer.status_code for answer in asyncio.run(scenario())] == [429, 200, 200]


def test_an_input_counts_as_a_row_for_each_pack_that_it_goes_to(pack):
    client = TestClient(make_app(Predictor.load(dict.fromkeys("abc", pack)), Limits(max_rows=6)))
    assert client.post("/predict", json={"inputs": ["great"] * 2}).status_code == 200
    assert client.post("/predict", json={"inputs": ["great"] * 6, "task": "a"}).status_code == 200
    assert client.post("/predict", json={"inputs": ["great"] * 6, "task": list("abcabc")}).status_code == 200
    refused = client.post("/predict", json={"inputs": ["great"] * 3})
    assert refused.status_code == 413
    assert "not 9. Each of its 3 inputs goes to all 3 packs" in refused.json()["detail"]

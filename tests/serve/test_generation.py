import asyncio
import threading

import httpx
import pytest
from fastapi.testclient import TestClient

from mvp_lightning import Predictor
from mvp_lightning.serve.app import make_app
from mvp_lightning.serve.batcher import Batcher
from mvp_lightning.serve.limits import Limits
from tests.serve.conftest import LiveServer, leaving_client

TEXTS = ["great lovely great", "awful terrible awful"]


@pytest.fixture(scope="module")
def predictor(fit, summary_run, generator_dir):
    return Predictor.load(summary_run, fit("sst2", "method/fast", f"--model.backbone={generator_dir('llama')}"))


@pytest.mark.parametrize("options", [{}, {"num_beams": 2, "max_new_tokens": 2}, {"temperature": 4, "seed": 1}])
def test_the_server_writes_what_the_predictor_does(predictor, options):
    answer = TestClient(make_app(predictor, Limits())).post("/predict", json={"inputs": TEXTS, **options}).json()
    assert [row["samsum"] for row in answer["predictions"]] == predictor.predict(TEXTS, "samsum", **options)
    assert all("label" in row["sst2"] for row in answer["predictions"])


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"max_new_tokens": 5000}, "from 1 to 1024"),
        ({"temperature": -1}, "at least 0"),
        ({"task": "sst2", "num_beams": 2}, "none of these packs generates"),
    ],
)
def test_bad_options_are_refused(predictor, options, cause):
    answer = TestClient(make_app(predictor, Limits())).post("/predict", json={"inputs": TEXTS, **options})
    assert answer.status_code == 422 and cause in answer.json()["detail"]


def test_a_long_generation_holds_up_neither_a_classifier_nor_another_text(predictor):
    """The first request is stopped inside the model, between two of its layers, until the others have their answers."""
    busy, go, held = threading.Event(), threading.Event(), []

    def hold(*_):
        if not busy.is_set():
            busy.set()
            held.append(go.wait(60))

    async def scenario():
        transport = httpx.ASGITransport(make_app(predictor, Limits(), batch_size=2))
        async with httpx.AsyncClient(transport=transport, base_url="http://server") as client:
            long = asyncio.create_task(client.post("/predict", json={"task": "samsum", "inputs": TEXTS * 9}))
            await asyncio.to_thread(busy.wait, 60)
            others = [await client.post("/predict", json={"task": task, "inputs": TEXTS}) for task in predictor.tasks]
            go.set()
            return [answer.json()["predictions"] for answer in (await long, *others)]

    with predictor.loaded.backbones[0].backbone.layers[1].register_forward_hook(hold):
        long, short, labels = asyncio.run(scenario())
    assert held == [True] and long == short * 9
    assert (short, labels) == tuple(predictor.predict(TEXTS, task) for task in predictor.tasks)


@pytest.mark.parametrize("options", [{}, {"num_beams": 2}], ids=["greedy", "beams"])
def test_generation_stops_at_the_next_token_when_its_client_leaves(summary_run, options):
    """The model is held inside its first token until the server has seen the client leave."""
    busy, go, passes = threading.Event(), threading.Event(), []

    def hold(*_):
        passes.append(None)
        busy.set()
        go.wait(60)

    predictor, query = Predictor.load(summary_run), {"inputs": TEXTS[:1], **options}
    with (
        predictor.loaded.backbones[0].backbone.layers[1].register_forward_hook(hold),
        LiveServer(predictor) as server,
        server.client() as client,
    ):
        with leaving_client(server.port, server.token, query):
            assert busy.wait(60)
        server.wait_for_metric(client, 'mvp_requests_total{status="499"} 1.0')
        go.set()
        assert server.finished.wait(60)
        assert len(passes) == 1
        [prediction] = client.post("/predict", json=query).json()["predictions"]
    assert prediction["text"] == "the film was great" and len(passes) > 4


def test_a_client_that_leaves_does_not_stop_the_texts_of_others_in_its_batch(predictor):
    busy, go, batches = threading.Event(), threading.Event(), []

    def predict(texts):
        batches.append(texts)
        busy.set()
        go.wait(60)
        return predictor.predict(texts, "samsum")

    async def scenario():
        batcher = Batcher(predict, 2)
        leaves, stays = (asyncio.create_task(batcher([text])) for text in TEXTS)
        await asyncio.to_thread(busy.wait, 60)
        leaves.cancel()
        go.set()
        return await stays

    assert asyncio.run(scenario()) == predictor.predict(TEXTS[1:], "samsum")
    assert batches == [TEXTS]

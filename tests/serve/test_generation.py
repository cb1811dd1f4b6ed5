import asyncio
import threading

import httpx
import pytest
from fastapi.testclient import TestClient

from mvp_lightning import Predictor
from mvp_lightning.serve.app import make_app
from mvp_lightning.serve.limits import Limits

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

    with predictor._host.backbone.layers[1].register_forward_hook(hold):
        long, short, labels = asyncio.run(scenario())
    assert held == [True] and long == short * 9
    assert (short, labels) == tuple(predictor.predict(TEXTS, task) for task in predictor.tasks)

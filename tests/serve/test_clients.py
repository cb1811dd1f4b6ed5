"""The API, reached directly and through nginx under a path prefix."""

import re
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.serve.conftest import LiveServer, leaving_client


@pytest.fixture(params=["direct", "behind nginx"])
def client(live, request):
    with live.client(None if request.param == "direct" else request.getfixturevalue("proxy_url")) as made:
        yield made


def test_a_blank_or_missing_text_gets_null(live, client):
    body = '{"task": "reviews", "inputs": ["", " \\n", null, NaN, {"sentence": null}, "great"]}'
    *blank, last = client.post("/predict", content=body).json()["predictions"]
    assert blank == [{"label": None, "scores": {}, "gate": []}] * 5
    assert last == live.predict(["great"], "reviews")[0]
    [found] = client.post("/predict", json={"inputs": [None]}).json()["predictions"]
    assert (found["squad"]["answer"], found["codah"]["choice"], found["stsb"]["value"]) == (None, None, None)


def test_a_string_is_text(client):
    [found] = client.post("/predict", json={"task": "wnut_17", "inputs": ["[[1, 2]]"]}).json()["predictions"]
    assert found["words"] == ["[[", "1", ",", "2", "]]"]


def test_the_rows_of_a_client_that_left_are_dropped_and_make_room(live, client):
    def query(text):
        return {"task": "reviews", "inputs": [text] * live.limits.max_queue_rows}

    live.hold()
    url = client.base_url.join("predict")
    with leaving_client(url.port, live.token, query("left"), url.path):
        assert live.busy.wait(60)
        assert client.post("/predict", json=query("stays")).status_code == 429
    live.wait_for_metric(client, "mvp_queued_rows 0.0")
    with ThreadPoolExecutor(1) as thread:
        answer = thread.submit(client.post, "/predict", json=query("stays"))
        live.wait_for_metric(client, "mvp_queued_rows 16.0")
        live.free.set()
    assert len(answer.result().json()["predictions"]) == 16
    assert live.rows == ["left"] * 2 + ["stays"] * 16
    assert 'mvp_requests_total{status="499"}' in client.get("/metrics").text


def test_refusals_keep_their_status_and_message(client):
    answers = [
        client.post("/predict", json={"inputs": ["a"]}, headers={"Authorization": "Bearer other"}),
        client.post("/predict", json={"task": "other", "inputs": ["a"]}),
        client.post("/predict", json={"task": "reviews", "inputs": ["a" * 100_000]}),
    ]
    assert [(answer.status_code, list(answer.json())) for answer in answers] == [
        (status, ["detail"]) for status in (401, 404, 413)
    ]


def test_every_address_that_the_server_hands_out_leads_back_to_it(client):
    docs = client.get("/docs")
    description = client.get(docs.url.join(re.search(r"url: '(.*?)'", docs.text)[1]))
    [server] = description.json()["servers"]
    assert client.get(description.url.join(server["url"]).join("health")).json() == {"status": "ok"}
    assert "location" not in client.get("/tasks/").headers


@pytest.mark.parametrize(("token", "status"), [(LiveServer.token, 413), ("other", 401)], ids=["too large", "no token"])
def test_a_refusal_reaches_a_client_that_sends_its_whole_body_first(live, token, status):
    """nginx does so, and asks for the connection to be closed. The body is more than the sockets' buffers hold."""
    body = b" " * 20_000_000
    head = f"Authorization: Bearer {token}\r\nConnection: close\r\nContent-Length: {len(body)}"
    with socket.create_connection(("127.0.0.1", live.port), timeout=60) as connection, connection.makefile() as reply:
        connection.sendall(f"POST /predict HTTP/1.1\r\nHost: a\r\n{head}\r\n\r\n".encode() + body)
        assert reply.readline().split()[1] == str(status)

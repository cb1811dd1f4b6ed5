import json
import re
import shutil
import socket
import subprocess
import threading
import time
from contextlib import contextmanager
from pathlib import Path

import httpx
import pytest
import uvicorn

from mvp_lightning import Predictor
from mvp_lightning.serve.app import make_app
from mvp_lightning.serve.limits import Limits

SERVING = Path(__file__).parents[2] / "docs/serving.md"
NGINX_CONFIG = """
daemon off; master_process off; pid nginx.pid; error_log stderr;
events {}
http {
    access_log off;
    client_body_temp_path body; proxy_temp_path proxy;
    fastcgi_temp_path fastcgi; uwsgi_temp_path uwsgi; scgi_temp_path scgi;
    server { listen 127.0.0.1:%d; location / { return 404; } %s }
}
"""


class LiveServer:
    """The app on loopback in a thread of this process, so that a test can stop it, or hold up its model."""

    token = "pässword €"
    limits = Limits(max_body_bytes=100_000, max_queue_rows=16)

    def __init__(self, predictor, port=0, token=token):
        self.predictor, self.port, self.token, self.rows = predictor, port, token, []
        self.busy, self.free, self.finished = threading.Event(), threading.Event(), threading.Event()
        self.free.set()
        self.predict, predictor.predict = predictor.predict, self._predict
        self.start()

    def _predict(self, rows, *args, **options):
        self.rows += rows
        self.busy.set()
        self.free.wait(60)
        try:
            return self.predict(rows, *args, **options)
        finally:
            self.finished.set()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop()

    def client(self, url=None):
        headers = {"Authorization": f"Bearer {self.token}".encode(), "Content-Type": "application/json"}
        return httpx.Client(base_url=url or self.url, headers=headers, timeout=60, trust_env=False)

    def hold(self):
        self.rows.clear(), self.busy.clear(), self.free.clear()

    def start(self):
        listener = socket.create_server(("127.0.0.1", self.port))
        self.port = listener.getsockname()[1]
        self.url = f"http://127.0.0.1:{self.port}"
        app = make_app(self.predictor, self.limits, self.token, batch_size=2)
        self._server = uvicorn.Server(uvicorn.Config(app, log_config=None, ws="none", timeout_graceful_shutdown=5))
        self._thread = threading.Thread(target=self._server.run, args=[[listener]], daemon=True)
        self._thread.start()
        while self._thread.is_alive() and not self._server.started:  # Stopped sooner, some releases keep the port.
            time.sleep(0.01)

    def stop(self):
        self._server.should_exit = True
        self._thread.join()

    def wait_for_metric(self, client, line):
        deadline = time.monotonic() + 60
        while line not in client.get("/metrics").text.splitlines():
            assert time.monotonic() < deadline, f"/metrics never showed {line}"
            time.sleep(0.01)


@contextmanager
def leaving_client(port, token, query, path="/predict"):
    """Sends a request, and disconnects at the end of the block without reading the answer."""
    body = json.dumps(query)
    head = f"Authorization: Bearer {token}\r\nContent-Type: application/json\r\nContent-Length: {len(body)}"
    with socket.create_connection(("127.0.0.1", port)) as connection:
        connection.sendall(f"POST {path} HTTP/1.1\r\nHost: a\r\n{head}\r\n\r\n{body}".encode())
        yield


@pytest.fixture(scope="session")
def every_kind(pack, pair_pack, kind_runs, fit):
    flags = ["--data.train_rows=16", "--data.selection_rows=16", "--data.eval_rows=2", "--data.label_words=null"]
    staged = fit("sst2", "method/staged", *flags, "--model.fit_head=true")
    return {"reviews": pack, "<img src=x onerror=alert(1)>": pack, "staged": staged, "pairs": pair_pack, **kind_runs}


@pytest.fixture(scope="session")
def _live(every_kind):
    with LiveServer(Predictor.load(every_kind)) as server:
        yield server


@pytest.fixture
def live(_live):
    yield _live
    _live.free.set()
    _live.predictor.max_disagreement = None


@pytest.fixture(scope="session")
def proxy_url(_live, tmp_path_factory):
    """The server's address behind a real nginx on loopback, which has the `location` that the docs give."""
    if not shutil.which("nginx"):
        pytest.skip("needs nginx on PATH")
    location = re.search(r"```nginx\n(.*?)```", SERVING.read_text(), re.S)[1].replace(":8000", f":{_live.port}")
    with socket.create_server(("127.0.0.1", 0)) as reserved:
        port = reserved.getsockname()[1]
    folder = tmp_path_factory.mktemp("nginx")
    (folder / "nginx.conf").write_text(NGINX_CONFIG % (port, location))
    with subprocess.Popen(["nginx", "-e", "stderr", "-p", folder, "-c", "nginx.conf"]) as nginx:
        try:
            while not (folder / "nginx.pid").exists():  # It is written once the port is open.
                assert nginx.poll() is None, "nginx did not start"
                time.sleep(0.01)
            yield f"http://127.0.0.1:{port}/models/"
        finally:
            nginx.terminate()

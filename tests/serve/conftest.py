import socket
import threading
import time

import pytest
import uvicorn

from mvp_lightning import Predictor
from mvp_lightning.serve.app import make_app
from mvp_lightning.serve.limits import Limits


class LiveServer:
    """The app on loopback in a thread of this process, so that a test can stop it, or hold up its model."""

    token = "pässword €"
    limits = Limits(max_body_bytes=100_000, max_queue_rows=8)

    def __init__(self, predictor):
        self.predictor, self.port, self.rows = predictor, 0, []
        self.busy, self.free = threading.Event(), threading.Event()
        self.free.set()
        self.predict, predictor.predict = predictor.predict, self._predict
        self.start()

    def _predict(self, rows, *args, **options):
        self.rows += rows
        self.busy.set()
        self.free.wait(60)
        return self.predict(rows, *args, **options)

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

    def stop(self):
        self._server.should_exit = True
        self._thread.join()

    def wait_for_metric(self, client, line):
        deadline = time.monotonic() + 60
        while line not in client.get("/metrics").text.splitlines():
            assert time.monotonic() < deadline, f"/metrics never showed {line}"
            time.sleep(0.01)


@pytest.fixture(scope="session")
def every_kind(pack, pair_pack, kind_runs, fit):
    flags = ["--data.train_rows=16", "--data.selection_rows=16", "--data.eval_rows=2", "--data.label_words=null"]
    staged = fit("sst2", "method/staged", *flags, "--model.fit_head=true")
    return {"reviews": pack, "<img src=x onerror=alert(1)>": pack, "staged": staged, "pairs": pair_pack, **kind_runs}


@pytest.fixture(scope="session")
def _live(every_kind):
    yield (server := LiveServer(Predictor.load(every_kind)))
    server.stop()


@pytest.fixture
def live(_live):
    yield _live
    _live.free.set()
    _live.predictor.max_disagreement = None

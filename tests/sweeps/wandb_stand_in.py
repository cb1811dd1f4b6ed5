"""Just enough of the W&B server, on loopback, for the real `wandb sweep`, `wandb agent` and `wandb.init`.

W&B's own scheduler chooses the trials. There is no store for files and artifacts.
"""

import json
import struct
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import yaml
from sweeps import SweepRun, next_run
from wandb.proto.wandb_internal_pb2 import Record

SWEEP_ID = "sweep123"


def stored(config):
    """The server keeps a run's config as JSON in which 0.0 is 0."""
    return json.loads(json.dumps(config), parse_float=lambda text: int(x) if (x := float(text)).is_integer() else x)


def scheduled(sweep):
    """Each run's config, to the end of the sweep."""
    runs = []
    while run := next_run(sweep, runs, validate=not runs):
        config = stored(run.config)
        assert config not in [earlier.config for earlier in runs], "The scheduler would issue this for ever."
        runs.append(SweepRun(config=config))
        yield config


class StandIn(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.config, self.queue, self.attempts = "", iter(()), 1
        self.url, self.project = f"http://127.0.0.1:{self.server_port}", None
        self.refuses, self.stopped, self.run_id, self.stream = False, False, None, []

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def answer(self, query, variables):
        self.project = self.project or variables.get("project") or variables.get("projectName")
        project = {"id": "1", "name": self.project, "entity": {"id": "1", "name": "team"}}
        sweep = {"id": "1", "name": SWEEP_ID, "state": "RUNNING", "config": self.config, "runs": {"edges": []}}
        sweep["project"] = project
        if "upsertBucket" in query:
            self.run_id = self.run_id or variables["name"]
            bucket = {"id": "1", "name": self.run_id, "displayName": "run", "project": project}
            return {"upsertBucket": {"bucket": bucket, "inserted": True}}
        if "RunStoppedStatus" in query:
            is_ours = variables == {"entityName": "team", "projectName": self.project, "runId": self.run_id}
            return {"project": {"run": {"stopped": self.stopped} if is_ours else None}}
        if "RunResumeStatus" in query:
            return {"model": None}
        if "upsertSweep" in query:
            self.config = variables["config"]
            self.queue = self._commands()
            return {"upsertSweep": {"sweep": sweep, "configValidationWarnings": []}}
        if "createAgent" in query:
            return {"createAgent": {"agent": {"id": "agent"}}}
        if "agentHeartbeat" in query:
            idle = not json.loads(variables["runState"])
            commands = [next(self.queue, {"type": "exit"})] if idle else []
            return {"agentHeartbeat": {"agent": {"id": "agent"}, "commands": json.dumps(commands)}}
        if "sweep(" in query:
            return {"project": {"sweep": sweep}}
        if "viewer" in query:
            return {"viewer": {"id": "1", "entity": "team", "username": "team", "flags": "{}", "teams": {"edges": []}}}
        return None

    def _commands(self):
        for number, args in enumerate(scheduled(yaml.safe_load(self.config))):
            yield from [{"type": "run", "run_id": f"trial{number}", "program": "mvp", "args": args}] * self.attempts


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if self.server.refuses:
            self._reply(401, {})
        elif self.path.endswith("file_stream"):
            self.server.stream.append(request)
            self._reply(200, {"exitcode": None, "limits": {}})
        elif data := self.server.answer(request["query"], request.get("variables") or {}):
            self._reply(200, {"data": data})
        else:
            self._reply(200, {"errors": [{"message": "The stand-in does not know this operation."}]})

    def _reply(self, status, content):
        body = json.dumps(content).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


def offline_records(path):
    """After a header of 7 bytes, blocks of 32 KiB hold chunks: checksum, length, kind and part of a record."""
    content, at, record = path.read_bytes(), 7, b""
    while at + 7 <= len(content):
        if (room := -at % 32768) and room < 7:
            at += room
            continue
        _, length, kind = struct.unpack_from("<IHB", content, at)
        record += content[at + 7 : at + 7 + length]
        at += 7 + length
        if kind in (1, 4):  # A whole record, or the last part of one.
            yield Record.FromString(record)
            record = b""

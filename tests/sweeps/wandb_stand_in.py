"""Just enough of the W&B server, on loopback, for the real `wandb sweep`, `wandb agent` and `wandb.init`.

W&B's own scheduler chooses the trials. It serves the artifacts that a test gives it, and takes no uploads.
"""

import base64
import hashlib
import json
import struct
import threading
from collections import defaultdict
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
        self.versions, self.used, self.requests = [], [], []
        """The folder of each version of the artifact `pack`, the versions that runs declared as inputs, and all that
        was sent."""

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
        if answer := self._of_artifacts(query, variables, project):
            return answer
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

    def _of_artifacts(self, query, variables, project):
        if "ArtifactMembershipByName" in query:
            names = {f"pack:v{at}": at for at in range(len(self.versions))} | {"pack:latest": len(self.versions) - 1}
            at = names.get(variables["name"])
            membership = None if at is None else self._membership(at, project | {"internalId": "1"})
            return {"project": {"artifactCollectionMembership": membership}}
        if "FetchArtifactManifest" in query:
            return {"artifact": {"currentManifest": {"file": {"directUrl": f"{self.url}/{variables['id'][1:]}/"}}}}
        if "GetArtifactMembershipFileUrls" in query:
            at = int(variables["alias"][1:])
            edges = [{"node": {"name": name, "directUrl": f"{self.url}/{at}/{name}"}} for name in self.manifest(at)]
            files = {"pageInfo": {"endCursor": None, "hasNextPage": False}, "edges": edges}
            collection = {"__typename": "ArtifactSequence", "artifactMembership": {"files": files}}
            return {"project": {"artifactCollection": collection}}
        if "useArtifact" in query:
            self.used.append((variables["runName"], variables["artifactID"]))
            return {"useArtifact": {"artifact": {"id": variables["artifactID"]}}}
        return None

    def _membership(self, at, project):
        collection = {"__typename": "ArtifactSequence", "name": "pack", "project": project}
        both = {"id": f"v{at}", "versionIndex": at, "createdAt": "2026-01-01T00:00:00", "aliases": []}
        artifact = both | dict.fromkeys(["description", "metadata", "historyStep", "commitHash", "updatedAt"])
        artifact |= {"artifactSequence": collection, "artifactType": {"name": "model"}, "state": "COMMITTED"}
        artifact |= {"ttlDurationSeconds": 0, "ttlIsInherited": True, "tags": [], "size": 1, "fileCount": 1}
        artifact["digest"] = hashlib.md5(json.dumps(self.manifest(at)).encode()).hexdigest()
        return both | {"artifactCollection": collection, "artifact": artifact}

    def manifest(self, at):
        contents = {file.name: file.read_bytes() for file in sorted(self.versions[at].iterdir())}
        digests = {name: base64.b64encode(hashlib.md5(own).digest()).decode() for name, own in contents.items()}
        return {name: {"digest": digests[name], "size": len(own)} for name, own in contents.items()}

    def _commands(self):
        for number, args in enumerate(scheduled(yaml.safe_load(self.config))):
            yield from [{"type": "run", "run_id": f"trial{number}", "program": "mvp", "args": args}] * self.attempts


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.requests.append(request)
        if self.server.refuses:
            self._reply(401, {})
        elif self.path.endswith("file_stream"):
            self.server.stream.append(request)
            self._reply(200, {"exitcode": None, "limits": {}})
        elif data := self.server.answer(request["query"], request.get("variables") or {}):
            self._reply(200, {"data": data})
        else:
            self._reply(200, {"errors": [{"message": "The stand-in does not know this operation."}]})

    def do_GET(self):
        _, version, name = self.path.split("/")
        policy = {"version": 1, "storagePolicy": "wandb-storage-policy-v1", "storagePolicyConfig": {}}
        manifest = policy | {"contents": self.server.manifest(int(version))}
        self._reply(200, (self.server.versions[int(version)] / name).read_bytes() if name else manifest)

    def _reply(self, status, content):
        body = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


class OfflineRun:
    """What the folder of an offline run holds."""

    def __init__(self, folder):
        self.folder, self.records = folder, list(offline_records(next(folder.glob("*.wandb"))))
        self.start = next(record.run for record in self.records if record.HasField("run"))
        updates = [*self.start.config.update, *(item for record in self.records for item in record.config.update)]
        self.config = {key: value for key, value in _values(updates).items() if key != "_wandb"}
        self.summary = _values(item for record in self.records for item in record.summary.update)
        self.history = [_values(record.history.item) for record in self.records if record.HasField("history")]
        self.last = {key: value for point in self.history for key, value in point.items()}
        self.models = [record.artifact for record in self.records if record.artifact.type == "model"]

    @classmethod
    def of(cls, run_dir):
        [folder] = run_dir.glob("wandb/offline-run-*")
        return cls(folder)

    def table(self, key):
        table = json.loads((self.folder / "files" / self.last[key]["path"]).read_text())
        return [dict(zip(table["columns"], row, strict=True)) for row in table["data"]]


def _values(items):
    values = defaultdict(dict)
    for item in items:
        key, *inner = item.nested_key or [item.key]
        value = json.loads(item.value_json)
        values[key] = values[key] | {"/".join(inner): value} if inner else value
    return dict(values)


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

"""A stand-in for the Weights & Biases server, on loopback. It records all that it receives."""

import gzip
import json
import threading
from collections import defaultdict
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class StandIn(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.received = []  # each request's line, headers and body
        self.runs = defaultdict(dict)  # by id: the fields last sent, and `summary`

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def answer(self, query, variables):
        """The least that the client accepts for each GraphQL operation."""
        if "upsertBucket(" in query:
            run = self.runs[variables.get("name") or variables["id"]]
            run |= {key: value for key, value in variables.items() if value is not None}
            project = {"name": run["project"], "entity": {"name": "team"}}
            bucket = {"id": run["name"], "name": run["name"], "project": project}
            return {"upsertBucket": {"bucket": bucket | {"displayName": run["displayName"]}}}
        if "createRunFiles(" in query:
            files = [{"name": n, "uploadUrl": f"{self.url}/upload/{n}"} for n in variables["files"]]
            return {"createRunFiles": {"runID": "run", "uploadHeaders": [], "files": files}}
        # Artifacts are accepted too, so that what they would give away is recorded.
        if "createArtifact(" in query:
            artifact = {"id": "artifact", "state": "PENDING", "artifactSequence": {}}
            return {"createArtifact": {"artifact": artifact}}
        if "createArtifactManifest(" in query:
            file = {"id": "file", "uploadUrl": f"{self.url}/upload/manifest", "uploadHeaders": []}
            return {"createArtifactManifest": {"artifactManifest": {"id": "list", "file": file}}}
        if "createArtifactFiles(" in query:
            file = {"uploadUrl": f"{self.url}/upload/entry", "artifact": {"id": "artifact"}}
            edges = [{"node": file} for _ in variables["input"]["artifactFiles"]]
            return {"createArtifactFiles": {"files": {"edges": edges}}}
        if "viewer" in query:
            viewer = {"id": "user", "entity": "team", "username": "member", "flags": "{}"}
            return {"viewer": viewer | {"teams": {"edges": []}}}
        return {"project": None}


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if self.headers.get("Content-Encoding") == "gzip":
            body = gzip.decompress(body)
        self.server.received.append(f"{self.requestline}\n{self.headers}".encode() + body)
        reply = {}
        if self.path.endswith("/graphql"):
            request = json.loads(body)
            reply = {"data": self.server.answer(request["query"], request.get("variables"))}
        elif self.path.endswith("/file_stream"):
            run = self.server.runs[self.path.split("/")[-2]]
            if summary := json.loads(body).get("files", {}).get("wandb-summary.json"):
                run["summary"] = json.loads(summary["content"][-1])
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(reply).encode())

    do_GET = do_PUT = do_POST

    def log_message(self, *_):
        pass

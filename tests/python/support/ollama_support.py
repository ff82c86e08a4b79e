"""Stores in Ollama's layout, and a registry on loopback that serves one."""

import hashlib
import json
import os
import subprocess
import threading
from http.server import ThreadingHTTPServer
from pathlib import Path

import mock_hub

LAYER = "application/vnd.ollama.image."


def digest_of(data):
    return "sha256:" + hashlib.sha256(data).hexdigest()


def as_bytes(content):
    if isinstance(content, Path):
        return content.read_bytes()
    if isinstance(content, bytes):
        return content
    return (content if isinstance(content, str) else json.dumps(content)).encode()


class Store:
    def __init__(self, root):
        self.root = root
        (root / "blobs").mkdir(parents=True)

    def blob(self, layer):
        return self.root / "blobs" / layer["digest"].replace(":", "-")

    def layer(self, kind, content):
        data = as_bytes(content)
        layer = {"mediaType": LAYER + kind, "digest": digest_of(data), "size": len(data)}
        self.blob(layer).write_bytes(data)
        return layer

    def manifest(self, *models, config=None, **layers):
        listed = [self.layer("model", model) for model in models]
        listed += [self.layer(kind, content) for kind, content in layers.items()]
        config = self.layer("", config or {"model_format": "gguf"})
        return {"schemaVersion": 2, "config": config, "layers": listed}

    def place(self, name, layout="manifests/registry.ollama.ai"):
        name, _, tag = name.partition(":")
        path = self.root / layout / (name if "/" in name else f"library/{name}") / (tag or "latest")
        path.parent.mkdir(parents=True, exist_ok=True)
        return path

    def put(self, name, manifest, **where):
        path = self.place(name, **where)
        path.write_bytes(as_bytes(manifest))
        return path

    def add(self, name, *models, **layers):
        return self.put(name, self.manifest(*models, **layers))


def state_of(folder):
    return {path: (path.lstat().st_mtime_ns, path.lstat().st_size) for path in folder.rglob("*")}


class Machine:
    """A home with an empty store of Ollama's, and no network unless a test gives it one."""

    def __init__(self, build, home):
        self.build, self.home = build.resolve(), home
        self.ollama = Store(home / "ollama")
        self.pulled = home / ".cache/forerun/models"
        self.env = {"HOME": str(home), "OLLAMA_MODELS": str(self.ollama.root), "PATH": os.defpath}
        self.env |= {"HF_ENDPOINT": "none", "FORERUN_REGISTRY": "none"}

    def run(self, program, *arguments):
        command = [self.build / program, *map(str, arguments)]
        options = {"capture_output": True, "text": True, "errors": "replace", "timeout": 60}
        return subprocess.run(command, input="", env=self.env, cwd=self.home, **options)

    def store(self, *arguments):
        done = self.run("tests/store", *arguments)
        assert done.returncode == 0, done.stdout
        return json.loads(done.stdout)

    def refusal(self, *arguments):
        done = self.run("tests/store", *arguments)
        assert done.returncode > 100, done.stdout
        return done.stdout

    def models(self, *flags):
        return {model["name"]: model for model in self.store("list", "", *flags)}

    def forerun(self, *arguments, status=0):
        done = self.run("forerun", *arguments)
        assert done.returncode == status, done.stderr
        return done


class Handler(mock_hub.Handler):
    """The registry redirects to a second server for blobs, as Ollama's does."""

    def do_GET(self):
        hub = self.server.hub
        hub.requests.append(mock_hub.Request(self.server.role, "GET", self.path, self.headers))
        last = self.path.rpartition("/")[2]
        blob = hub.store.root / "blobs" / last.replace(":", "-")
        try:
            if self.server.role == "storage":
                self.files = {last: blob.read_bytes()}
                return self.send_file(last)
            _, version, owner, model, route, _ = self.path.split("/")
            found = blob if ":" in last else hub.store.place(f"{owner}/{model}:{last}")
            if version != "v2" or not found.is_file():
                self.reply(404)
            elif route == "blobs":
                self.reply(307, headers={"Location": f"{hub.storage_url}/{last}"})
            else:
                self.reply(200, found.read_bytes())
        except ConnectionError:
            self.close_connection = True


class MockRegistry(mock_hub.MockHub):
    def __init__(self, root):
        self.store = Store(root)
        super().__init__()

    def serve(self, role, tls):
        server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        server.hub, server.role = self, role
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        self.servers.append(server)
        return f"http://127.0.0.1:{server.server_port}"

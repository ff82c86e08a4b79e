"""A Hugging Face hub on loopback, whose large files live on a second server."""

import hashlib
import json
import threading
from collections import namedtuple
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import quote, unquote, urlsplit

REPO = "owner/model"
PAGE_SIZE = 4

Request = namedtuple("Request", "server method path headers")


def git_id(data):
    return hashlib.sha1(b"blob %d\0" % len(data) + data).hexdigest()


def is_large(path):
    return path.endswith((".safetensors", ".gguf"))


def blob_name(path, data):
    return hashlib.sha256(data).hexdigest() if is_large(path) else git_id(data)


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *args):
        pass

    def reply(self, code, body=b"", headers=None, cut=None):
        self.send_response(code)
        for name, value in {"Content-Length": len(body), **(headers or {})}.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body[:cut])
        self.close_connection = cut is not None

    def do_GET(self):
        hub, url = self.server.hub, urlsplit(self.path)
        path = unquote(url.path)
        hub.requests.append(Request(self.server.role, self.command, path, self.headers))
        self.repo = repo = next((name for name in hub.others if f"/{name}/" in f"{path}/"), REPO)
        self.files = hub.others.get(repo, hub.files)
        try:
            if hub.drops:
                hub.drops -= 1
                self.close_connection = True
            elif self.server.role == "storage":
                self.send_file(path[1:].removeprefix(f"{repo}/"))
            elif self.headers["Authorization"] == "Bearer hf_expired":
                self.reply(401)
            elif hub.refusal:
                self.reply(hub.refusal[0], b"refused", hub.refusal[1])
            elif path.startswith(f"/{repo}/resolve/"):
                self.resolve(path.split("/", 5)[5])
            elif path.startswith(f"/api/models/{repo}/tree/") and "tree" in hub.routes:
                self.send_tree(int(url.query.partition("cursor=")[2].split("&")[0] or 0))
            elif path.removesuffix("/revision/main") == f"/api/models/{repo}" and hub.routes:
                siblings = [{"rfilename": name} for name in self.files]
                info = {"id": repo, "sha": hub.commit, "siblings": siblings}
                self.reply(200, json.dumps(info).encode())
            elif repo + "/" in path + "/":
                self.reply(404)
            else:
                self.reply(401, headers={"X-Error-Code": "RepoNotFound"})
        except ConnectionError:
            self.close_connection = True

    do_HEAD = do_GET

    def send_tree(self, start):
        hub = self.server.hub
        entries = [{"type": "directory", "path": "folder.gguf", "oid": "0" * 40, "size": 0}]
        for path, data in self.files.items():
            entries.append({"type": "file", "path": path, "size": len(data), "oid": git_id(data)})
            if is_large(path):
                lfs = {"oid": blob_name(path, data), "size": len(data), "pointerSize": 130}
                lfs |= hub.listed
                entries[-1] |= {"oid": git_id(path.encode()), "lfs": lfs}
        end = start + PAGE_SIZE
        link = f"<{hub.url}/api/models/{self.repo}/tree/{hub.commit}?recursive=true&cursor={end}>"
        headers = {"Link": f'{link}; rel="next"'} if end < len(entries) else {}
        self.reply(200, json.dumps(entries[start:end]).encode(), headers)

    def resolve(self, path):
        hub = self.server.hub
        headers = {"X-Repo-Commit": hub.commit}
        if hub.token and self.headers["Authorization"] != f"Bearer {hub.token}":
            code = 403 if self.headers["Authorization"] else 401
            return self.reply(code, headers={"X-Error-Code": "GatedRepo"})
        if path not in self.files:
            return self.reply(404, headers=headers | {"X-Error-Code": "EntryNotFound"})
        data = self.files[path]
        etag = f'"{hub.etag or blob_name(path, data)}"'
        if not is_large(path):
            return self.send_file(path, headers | {"ETag": f"W/{etag}"})
        headers |= {"X-Linked-Etag": etag, "X-Linked-Size": len(data), "ETag": '"redirect"'}
        stored = quote(path if self.repo == REPO else f"{self.repo}/{path}")
        self.reply(302, b"moved", headers | {"Location": f"{hub.storage_url}/{stored}"})

    def send_file(self, path, headers=None):
        hub = self.server.hub
        data, headers, code = self.files[path], dict(headers or {}), 200
        faults = hub.faults.get(path) if self.command == "GET" else None
        fault = faults.pop(0) if faults else {}
        if "code" in fault:
            return self.reply(fault["code"], b"an error page", fault.get("headers"))
        data = fault.get("body", data)
        first, _, last = self.headers.get("Range", "").removeprefix("bytes=").partition("-")
        if hub.piece and is_large(path) and not last:
            return self.reply(400)
        if first and not fault.get("ignore_range"):
            start = fault.get("start", int(first))
            end = min(int(last or len(data) - 1) + 1, start + (hub.piece or len(data)))
            headers["Content-Range"] = f"bytes {start}-{end - 1}/{len(data)}"
            data, code = data[start:end], 206
        self.reply(code, data, headers, fault.get("cut"))
        if fault.get("stall"):
            hub.closing.wait()


class MockHub:
    def __init__(self, tls=None):
        self.files = {}
        self.others = {}  # the files of further repositories, by name
        self.faults = {}  # for each path, what goes wrong with its next downloads
        self.routes = {"model", "tree"}
        self.commit = "a" * 40
        self.token = self.refusal = self.etag = None
        self.piece = 0  # if set, storage serves only bounded ranges, and this much of each
        self.drops = 0  # requests to hang up on
        self.listed = {}  # what the tree says of each large file, in place of the truth
        self.requests = []
        self.closing = threading.Event()
        self.servers = []
        self.url = self.serve("hub", tls)
        self.storage_url = self.serve("storage", None)

    def serve(self, role, tls, host="127.0.0.1", port=0):
        server = ThreadingHTTPServer((host, port), Handler)
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        server.hub, server.role = self, role
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        self.servers.append(server)
        return f"{'https' if tls else 'http'}://{host}:{server.server_port}"

    def ranges(self, path):
        """The Range header of each download of a large file."""
        wanted = ("storage", "GET", "/" + path)
        return [request.headers["Range"] for request in self.requests if request[:3] == wanted]

    def close(self):
        self.closing.set()
        for server in self.servers:
            server.shutdown()
            server.server_close()

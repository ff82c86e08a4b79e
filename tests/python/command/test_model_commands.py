"""The command as Ollama's users type it: operands, `list`, `rm`, `ps` and `stop`."""

import contextlib
import hashlib
import json
import os
import re
import subprocess
import threading
from datetime import datetime, timedelta, timezone
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from conftest import ROOT
from ollama_support import MockRegistry, Store
from server_support import reserved_port, serving, wait_for
from terminal import Terminal

RUN = ["-t", 1, "-n", 4, "-s", 1, "--json"]
REPO = "owner/tiny"
NAME = f"{REPO}:Q8_0"


@pytest.fixture(scope="module")
def gguf(forerun, scripted_model, tmp_path_factory):
    return forerun.quantize(scripted_model, "q8_0", tmp_path_factory.mktemp("tiny") / "tiny.gguf")


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    """No test sees the stores, the server or the key of whoever runs it."""
    for name in ("XDG_CACHE_HOME", "HF_HUB_CACHE", "OLLAMA_MODELS"):
        monkeypatch.setenv(name, str(tmp_path / name))
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    for name in ("OLLAMA_HOST", "LLAMA_API_KEY"):
        monkeypatch.delenv(name, raising=False)
    return tmp_path


def write(path, data):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data)
    return path


@pytest.fixture
def cached(home, gguf):
    """The blob of a model in the Hugging Face cache."""
    repo, data = home / "HF_HUB_CACHE/models--owner--tiny", gguf.read_bytes()
    blob = write(repo / "blobs" / hashlib.sha256(data).hexdigest(), data)
    write(repo / "refs/main", b"a" * 40)
    (snapshot := repo / "snapshots" / ("a" * 40)).mkdir(parents=True)
    (snapshot / "tiny-Q8_0.gguf").symlink_to(f"../../blobs/{blob.name}")
    return blob


@pytest.fixture
def ollamas(home, gguf):
    """Ollama's store, with the model `tiny`."""
    store = Store(home / "OLLAMA_MODELS")
    store.add("tiny", gguf.read_bytes(), system=b"Be kind.")
    return store.root


def files(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def rows(text):
    return [re.split(r"  +", line) for line in text.splitlines()]


# ---- Words ----


def test_the_model_and_the_prompt_need_no_flags(forerun, gguf):
    def bits(*words, **options):
        return json.loads(forerun("run", *RUN, *words, **options).stdout)["logprobs"]

    expected = bits("-m", gguf, "-p", "Two words")
    assert bits(gguf, "Two words") == bits(gguf, "Two", "--nowordwrap", "words") == expected
    assert bits("Two words", "-m", gguf) == bits(gguf, stdin=b"Two words\n") == expected
    assert bits(gguf, "Why?", stdin=b"Text") == bits(gguf, "-p", "Text\n\nWhy?") != expected
    assert bits(gguf, "--", "--temp", "0") == bits(gguf, "-p", "--temp 0")
    assert bits(gguf, "-5 + 3") == bits(gguf, "-p", "-5 + 3")
    assert bits(gguf, "- a") == bits(gguf, "-p", "- a")


def test_other_names_of_commands(forerun, gguf):
    def shape(*words):
        return json.loads(forerun(*words, "--json").stdout)["weight_bytes"]

    assert shape("show", gguf) == shape("info", gguf) == shape("info", "-m", gguf)
    for one, other in [("ls", "list"), ("help run", "run -h"), ("-v", "--version")]:
        assert forerun(*one.split()).stdout == forerun(*other.split()).stdout != ""
    assert forerun("start", "-h").stdout.startswith("usage: forerun serve")


def test_serve_takes_its_model_as_a_word_and_over_a_variable(build, gguf):
    command = [build / "forerun", "serve", gguf, "--port", "0", "-t", "1"]
    env = os.environ | {"LLAMA_ARG_MODEL": "missing.gguf"}
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=env) as server:
        announced = next((line for line in server.stderr if "listening" in line), "")
        server.terminate()
    assert "with tiny.gguf" in announced


@pytest.mark.parametrize(
    ("line", "advice"),
    [
        ("info a b", "unexpected argument 'b'"),
        ("template request.json", "unexpected argument"),
        ("run a --format yaml Hi", "format expects json"),
        ("run a --format json --regex b Hi", "either --format or a grammar"),
        ("run a --think=hard Hi", "think expects"),
        ("run a --keepalive 5m", "--keep-alive"),
        ("run a -sysf b", "-sys"),
        ("run a -i", "chats when"),
        ("show a --modelfile", "--parameters"),
        ("serve --hf-token x", "HF_TOKEN"),
        ("serve --cache-list", "forerun list"),
        ("create x -f Modelfile", "forerun run PATH"),
        ("cp a b", "--alias"),
        ("lst", "did you mean 'list'"),
        ("rm", "which model?"),
    ],
)
def test_what_is_lacking_says_what_to_use(forerun, line, advice):
    assert advice in forerun.refusal(*line.split())


def test_every_flag_that_the_manual_calls_missing_has_advice(forerun):
    page = (ROOT / "docs/reference/llama-cpp.md").read_text("utf-8")
    listed = re.findall(r"`(-[^`*]+)`", page.split("### Missing")[1].split("\n## ")[0])
    assert len(listed) > 15
    for flag in listed:
        message = forerun.refusal("serve", f"{flag}=1", "--refused")
        assert f"'{flag}'; " in message and not re.search("did you mean|serve --help", message)


# ---- The models on disk ----


def test_list_shows_every_store_and_its_names_run(forerun, cached, ollamas, gguf, home):
    write(home / "more/odd\x1b[2J\nname.gguf", gguf.read_bytes())
    head, *found = rows(forerun("list", "--models-dir", home / "more").stdout)
    assert head == ["NAME", "KIND", "WEIGHTS", "SIZE", "STORE", "MODIFIED"]
    assert sorted((row[4], row[1], row[2]) for row in found) == [
        (store, "chat", "Q8_0") for store in ("folder", "huggingface", "ollama")
    ]
    assert all(row[5].endswith(" ago") and "\x1b" not in row[0] for row in found)
    assert [row[0] for row in rows(forerun("ls", "TI").stdout)] == ["NAME", "tiny:latest"]

    models = {m["name"]: m for m in json.loads(forerun("list", "--json").stdout)["models"]}
    assert set(models) == {NAME, "tiny:latest"} and models[NAME]["bytes"] == gguf.stat().st_size

    def bits(*words):
        return json.loads(forerun("run", *words, "Hi", *RUN).stdout)["logprobs"]

    assert bits(NAME) == bits(f"hf.co/{NAME}") == bits(gguf)
    assert bits("tiny") == bits(gguf, "-sys", "Be kind.") != bits(gguf)
    assert forerun("show", "tiny", "--system").stdout == "Be kind.\n"


def test_a_repository_without_weights_has_no_size_or_date(forerun, home):
    repo = home / "HF_HUB_CACHE/models--owner--words"
    write(repo / "refs/main", b"a" * 40)
    write(repo / "snapshots" / ("a" * 40) / "tokenizer.json", b"{}")
    found = rows(forerun("list").stdout)[1:]
    assert found == [["owner/words", "unusable", "-", "-", "huggingface", "-"]]


def test_pull_run_and_rm_by_ollamas_name(forerun, gguf, home):
    with contextlib.closing(MockRegistry(home / "registry")) as registry:
        registry.store.add("tiny:1b", gguf.read_bytes())
        online = {"FORERUN_REGISTRY": registry.url, "HF_HUB_OFFLINE": "0"}
        assert "pull" in forerun("run", "tiny:1b", "Hi", env=online, status=2).stderr
        assert registry.requests == []
        path = forerun("pull", "tiny:1b", "--no-auto-draft", env=online).stdout
    assert forerun("pull", "tiny:1b", "--offline").stdout == path
    assert json.loads(forerun("run", "tiny:1b", "Hi", *RUN).stdout)["tokens"]
    assert [(row[0], row[4]) for row in rows(forerun("ls").stdout)[1:]] == [("tiny:1b", "forerun")]
    forerun("rm", "tiny:1b", "-y")
    assert "no models" in forerun("ls").stderr


def test_rm_deletes_nothing_without_a_yes(forerun, cached, ollamas, home):
    before = files(home)
    unasked = forerun("rm", NAME, status=2, stdin=b"y\n").stderr
    assert str(cached) in unasked and "add --yes" in unasked
    assert "Ollama" in forerun("rm", "-y", NAME, "tiny", status=2).stderr
    assert NAME in forerun("rm", "-y", NAME, "owner/tinny", status=2).stderr
    assert files(home) == before

    kept = files(ollamas)
    assert forerun("rm", "--yes", NAME).stdout == f"deleted {NAME}\n"
    assert not cached.exists() and files(ollamas) == kept
    assert NAME not in forerun("list").stdout


@pytest.mark.parametrize(
    ("keys", "status"), [("\r", 1), ("n\r", 1), ("\x04", 1), ("yes but\r", 1), (" Y\r", 0)]
)
def test_rm_asks_on_a_terminal(build, cached, keys, status):
    terminal = Terminal(build / "forerun", "rm", NAME)
    try:
        assert str(cached) in terminal.read_to(r"\[y/N\] ") and cached.exists()
        terminal.type(keys)
        assert (terminal.exit_status(), cached.exists()) == (status, status == 1)
    finally:
        terminal.close()


def test_shells_complete_the_names_of_models(forerun, build, cached, ollamas, home):
    def offers(*words, status):
        lines = forerun("--complete", *words, status=status).stdout.splitlines()
        return sorted(line.split("\t")[0] for line in lines)

    assert offers("rm", "", status=0) == [NAME, "tiny:latest"]
    assert offers("show", "ow", status=1) == offers("run", "-md", "ow", status=1) == [NAME]
    assert offers("run", "--temp", "0", "t", status=1) == ["tiny:latest"]
    assert offers("run", "tiny", "t", status=1) == []
    assert offers("run", "--format", "", status=0) == ["json"]

    def in_bash(*words):
        script = """. "$1"; shift; COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1)); COMP_WORDBREAKS=' :'
            _forerun "$1"; printf '%s\\n' "${COMPREPLY[@]}" """
        shell = ["bash", "-c", script, "-", ROOT / "cli/shells/forerun.bash"]
        command = [*shell, build.absolute() / "forerun", *words]
        return subprocess.check_output(command, cwd=home, text=True).split()

    (home / "tin.gguf").touch()
    assert in_bash("run", "ti") == ["tiny:latest", "tin.gguf"]
    assert in_bash("rm", "tiny", ":") == in_bash("rm", "tiny", ":", "l") == ["latest"]


# ---- The models of a server ----


class Canned(BaseHTTPRequestHandler):
    def do_GET(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.seen.append((self.path, self.headers["Authorization"], body))
        status, reply = self.server.reply
        self.send_response(status)
        self.send_header("Location", "/elsewhere")
        self.end_headers()
        self.wfile.write(reply if isinstance(reply, bytes) else json.dumps(reply).encode())

    do_POST = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture
def mock():
    with HTTPServer(("127.0.0.1", 0), Canned) as server:
        server.seen, server.reply = [], (200, {"models": []})
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def test_ps_reads_ollamas_reply(forerun, mock):
    soon = datetime.now(timezone(timedelta(hours=-7))) + timedelta(hours=5, minutes=20)
    models = [
        {"name": "a\x1b[2J\nb", "size": 3 << 30, "size_vram": 0, "expires_at": soon.isoformat()},
        {"name": "模型", "size": 4096, "size_vram": 1024, "context_length": 8192},
        {"name": "c", "size": -1, "expires_at": "2318-08-01T00:00:00Z"},
    ]
    mock.reply = 200, {"models": models}
    table = forerun("ps", "--port", mock.server_port).stdout
    assert rows(table)[1:] == [
        ["a\\x1b[2J\\x0ab", "3.0 GiB", "CPU", "-", "5 hours from now"],
        ["模型", "4.0 KiB", "25% GPU", "8192", "-"],
        ["c", "0.0 KiB", "CPU", "-", "forever"],
    ]
    assert table.splitlines()[2].index("4.0") == table.index("SIZE") - 2  # two wide characters
    assert json.loads(forerun("ps", "--port", mock.server_port, "--json").stdout) == mock.reply[1]


def test_the_address_and_the_key(forerun, mock):
    port = mock.server_port

    def asked(*flags, **env):
        forerun("ps", *flags, env=env)
        return mock.seen.pop()[:2]

    for host in (
        f"127.0.0.1:{port}",
        f":{port}",
        f"0.0.0.0:{port}",
        f'"http://127.0.0.1:{port}/"\r',
    ):
        assert asked(OLLAMA_HOST=host, LLAMA_API_KEY="ours") == ("/api/ps", None)
    assert asked(OLLAMA_HOST=f"http://127.0.0.1:{port}/under")[0] == "/under/api/ps"
    assert asked("--api-key", "given", OLLAMA_HOST=f":{port}")[1] == "Bearer given"
    with reserved_port() as closed:
        nobody = f"http://127.0.0.1:{closed}"
        variables = {"OLLAMA_HOST": nobody, "http_proxy": nobody, "no_proxy": ""}
        assert asked("--port", port, LLAMA_API_KEY="ours", **variables)[1] == "Bearer ours"
        assert asked("--host", f"127.0.0.1:{port}", **variables) == ("/api/ps", None)
        message = forerun("ps", env=variables, status=1).stderr
        assert f"no server answers at {nobody}, which OLLAMA_HOST names" in message
    assert "--host expects" in forerun.refusal("ps", "--host", "127.0.0.1:port")


@pytest.mark.parametrize(
    ("reply", "status", "message"),
    [
        ((200, b"<html>"), 1, "does not speak Ollama's API"),
        ((302, b""), 1, "status 302"),
        ((200, {}), 1, "no list of models"),
        ((401, {}), 2, "--api-key"),
        ((500, {"error": "on\x1b[2Jfire"}), 1, "on\\x1b[2Jfire"),
    ],
)
def test_a_server_that_answers_otherwise(forerun, mock, reply, status, message):
    mock.reply = reply
    assert message in forerun.refusal("ps", "--port", mock.server_port, status=status)
    assert len(mock.seen) == 1


def test_ps_and_stop_on_our_own_server(forerun, build, cached):
    with serving(build, None, "-c", 256) as server:

        def loaded():
            return rows(forerun("ps", "--port", server.port).stdout)[1:]

        assert loaded() == []
        server.post("/completion", {"model": NAME, "prompt": "a", "n_predict": 1})
        ((name, _, processor, context, until),) = loaded()
        assert (name, processor, context) == (NAME, "CPU", "256") and until.endswith("from now")
        assert NAME in forerun.refusal("stop", "owner/tinny", "--port", server.port)
        forerun("stop", NAME, "--port", server.port)
        wait_for(lambda: loaded() == [])


def test_stop_says_that_a_server_of_one_model_keeps_it(forerun, build, gguf):
    with serving(build, gguf, "-c", 256, "--api-key", "sesame") as server:
        address = ["--port", server.port, "--api-key", "sesame"]
        assert "keeps it" in forerun.refusal("stop", "tiny.gguf", *address)
        ((name, *_, until),) = rows(forerun("ps", *address).stdout)[1:]
        assert (name.removesuffix(":latest"), until) == ("tiny.gguf", "forever")

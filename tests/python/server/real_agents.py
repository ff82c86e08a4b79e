"""The real Claude Code, Codex and aider, set up as docs/guide/agents.md says: `make test-agents`.

A proxy adds a grammar to each request, so that the tiny model's answers follow a script."""

import base64
import contextlib
import http.server
import json
import os
import re
import socket
import subprocess
import sys
import threading
from pathlib import Path

import pytest
from agent_support import CHAT, MESSAGES, PNG, RESPONSES, call_text, dictate, rendered
from server_support import DEADLINE, serving, with_sight

PROGRAMS = Path(os.environ["FORERUN_AGENTS"])
GUIDE = (Path(__file__).parents[3] / "docs/guide/agents.md").read_text()
SHOP = {"command": sys.executable, "args": [str(Path(__file__).with_name("mcp_shop.py")), PNG]}
CONTEXT = 250_000  # the tiny model has a token for each byte
DONE = "The order is in Lima."


def from_guide(agent, language, url):
    settings = re.search(f"## {agent}\n.*?```{language}\n(.*?)```", GUIDE, re.S)[1]
    return settings.replace("65536", str(CONTEXT)).replace("http://127.0.0.1:8080", url)


@pytest.fixture(scope="module", params=["blind", "seeing"])
def server(build, scripted_model, tmp_path_factory, request):
    assert [name for _, name in socket.if_nameindex()] == ["lo"], "the agents must reach nothing"
    model = scripted_model
    if request.param == "seeing":
        model = with_sight(model, tmp_path_factory.mktemp("seeing"))
    with serving(build, model, "-c", CONTEXT, "--reasoning-budget", 0) as running:
        yield running


@pytest.fixture
def home(tmp_path):
    (tmp_path / "work").mkdir()
    (tmp_path / "work" / "box.png").write_bytes(base64.b64decode(PNG))
    return tmp_path


@contextlib.contextmanager
def scripted(server, answers):
    """Gives the proxy's address, and the requests that it has passed on, with their statuses."""
    seen = []

    class Proxy(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            said = dictate(answers[min(len(seen), len(answers) - 1)])
            with server.open("POST", self.path, body | said) as response:
                seen.append((body, response.status))
                self.send_response(response.status)
                self.send_header("Content-Type", response.headers["Content-Type"])
                self.end_headers()
                for line in response:
                    self.wfile.write(line)

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Proxy) as proxy:
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{proxy.server_port}", seen
        proxy.shutdown()


def run(command, home, typed="", **variables):
    done = subprocess.run(
        command,
        cwd=home / "work",
        env={"HOME": str(home), "PATH": "/usr/bin:/bin", **variables},
        input=typed,
        capture_output=True,
        text=True,
        timeout=3 * DEADLINE,
    )
    assert done.returncode == 0 and DONE in done.stdout, done.stdout + done.stderr
    return done.stdout


def sees(server):
    return server.get("/props")["modalities"]["vision"]


def check(server, path, seen, answers, left_out):
    """No request was refused, each prompt went on from the last, and the results reached it."""
    assert [status for _, status in seen] == [200] * len(answers)
    prompts, warnings = zip(*(rendered(server, path, body) for body, _ in seen), strict=True)
    for earlier, later in zip(prompts, prompts[1:], strict=False):
        assert later.startswith(earlier)
    assert "Order 7 is in Lima" in prompts[-1]
    assert prompts[-1].count("<global-img>" if sees(server) else "image left out") == 2
    left_out = [word for word in left_out if not (sees(server) and "image" in word)]
    assert len(warnings[-1]) == len(left_out), warnings[-1]
    assert all(word in warning for word, warning in zip(left_out, warnings[-1], strict=True))


def test_claude_code(server, home):
    answers = [
        call_text("ToolSearch", {"query": "select:mcp__shop__get_order", "max_results": 1}),
        call_text("mcp__shop__get_order", {"id": 7}),
        call_text("Read", {"file_path": str(home / "work" / "box.png")}),
        DONE,
    ]
    command = [next(PROGRAMS.glob("**/claude_agent_sdk/_bundled/claude")), "-p", "Where is 7?"]
    command += ["--mcp-config", json.dumps({"mcpServers": {"shop": SHOP}})]
    command += ["--allowedTools", "mcp__shop__get_order"]
    with scripted(server, answers) as (url, seen):
        settings = dict(re.findall(r"export (\w+)=(\S+)", from_guide("Claude Code", "sh", url)))
        run(command, home, **settings, DISABLE_TELEMETRY="1")
    check(server, MESSAGES, seen, answers, ["image"])
    assert "tool_reference" in json.dumps(seen[-1][0]["messages"])


PATCH = "*** Begin Patch\n*** Add File: note.txt\n+Lima\n*** End Patch\n"


@pytest.mark.parametrize("model", ["local", "gpt-5.5"])
def test_codex(server, home, model):
    """For a model whose name it knows, Codex defers MCP tools, and edits with a custom tool."""
    answers = [
        call_text("mcp__shop__get_order", {"id": 7}),
        call_text("view_image", {"path": str(home / "work" / "box.png")}),
        DONE,
    ]
    left_out = ["web_search", "input_image"]
    if model != "local":
        answers[:0] = [
            call_text("tool_search", {"query": "order"}),
            call_text("apply_patch", {"input": PATCH}),
        ]
        left_out.insert(0, "verbosity")
    command = [next(PROGRAMS.glob("**/codex_cli_bin/bin/codex")), "exec", "--skip-git-repo-check"]
    command += ["-s", "workspace-write", "-m", model, "Where is 7?"]
    command += ["-c", "analytics.enabled=false", "-c", "check_for_update_on_startup=false"]
    command += ["-c", "model_providers.forerun.stream_idle_timeout_ms=9000"]  # needs keep-alives
    for key, value in SHOP.items():
        command += ["-c", f"mcp_servers.shop.{key}={json.dumps(value)}"]
    with scripted(server, answers) as (url, seen):
        (home / ".codex").mkdir()
        (home / ".codex" / "config.toml").write_text(from_guide("Codex", "toml", url))
        run(command, home)
    check(server, RESPONSES, seen, answers, left_out)
    assert model == "local" or (home / "work" / "note.txt").read_text() == "Lima\n"


def test_aider(server, home):
    """It calls no tools. Its prompt ends with the files to edit, and all before them must last."""
    work = home / "work"
    (work / "note.txt").write_text("Oslo\n")
    for name in ("orders", "cities"):
        (work / f"{name}.py").write_text(f"def find_{name}():\n    pass\n")
    git = ["git", "-c", "user.name=Test", "-c", "user.email=test@example.com"]
    for words in (["init"], ["add", "."], ["commit", "-m", "Start"]):
        subprocess.run(git + words, cwd=work, check=True, capture_output=True)
    answers = ["note.txt\n```\nLima\n```\n", "Note the city", DONE]
    command = [PROGRAMS / "aider/bin/aider", "note.txt", "--yes-always", "--no-analytics"]
    command += ["--no-check-update", "--no-show-release-notes", "--no-pretty", "--no-fancy-input"]
    with scripted(server, answers) as (url, seen):
        (home / ".aider.conf.yml").write_text(from_guide("aider", "yaml", url))
        metadata = json.loads(from_guide("aider", "json", url))
        typed = "Where does find_orders put 7?\nAnd find_cities?\n"
        if sees(server):
            metadata["openai/local"]["supports_vision"] = True
            typed = "/read-only box.png\n" + typed
        (home / ".aider.model.metadata.json").write_text(json.dumps(metadata))
        shown = run(command, home, typed, LITELLM_LOCAL_MODEL_COST_MAP="True")
    assert [status for _, status in seen] == [200] * len(answers) and "Warning" not in shown
    assert (work / "note.txt").read_text() == "Lima\n"
    first, _, last = (rendered(server, CHAT, body)[0] for body, _ in seen)
    assert "def find_cities" in os.path.commonprefix([first, last])
    assert ("<global-img>" in last) == sees(server)

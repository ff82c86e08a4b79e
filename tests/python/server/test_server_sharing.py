"""One request cannot hurt the others: by the order of replies, by counts and by peak memory."""

import contextlib
import http.client
import json
import os
import re
import resource
import select
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import family_models as families
import pytest
from server_support import DEADLINE, HI, http_bytes, read_events, says, serving, wait_for

CHAT = "/v1/chat/completions"
BUDGET_MIB = 160
SHORT = {"prompt": "a", **says("greeting")}
AMBIGUOUS = "root ::= r0 [!]{999}\n" + "".join(
    f"r{i} ::= r{(i + 1) % 8} r{(i + 3) % 8} | [{a}-z] r{(i + 2) % 8} [a-{b}] | [{a}-{b}]\n"
    for i, (a, b) in enumerate(zip("abcdefgh", "zyxwvuts", strict=True))
)
BREAKERS = [f"{i:03} is a breaker of forty bytes, in full" for i in range(256)]
WIDE = {"prompt": "a", "n_probs": 250, "seed": 1}


def is_sanitized(build):
    return "FORERUN_SANITIZE:STRING=\n" not in (build / "CMakeCache.txt").read_text()


@pytest.fixture(scope="module")
def running(build, scripted_model):
    with serving(build, scripted_model, "-v") as server:
        yield server


@pytest.fixture
def server(running):
    yield running
    running.wait_until_idle()


def status_of(process, field):
    text = Path(f"/proc/{process.pid}/status").read_text()
    return int(re.search(rf"{field}:\s*(\d+)", text)[1]) / 1024


def has_answered(client):
    return bool(select.select([client], [], [], 0)[0])


def read_reply(client):
    response = http.client.HTTPResponse(client)
    response.begin()
    return response


def generated(server):
    return server.metrics()["llamacpp:tokens_predicted_total"]


def test_a_newcomer_overtakes_many_choices_and_changes_none(server):
    many = {"prompt": "a", "n": 256, "n_predict": 4000, "seed": 1}
    with server.connect(http_bytes("/completion", many)) as client:
        server.wait_for_metric("vllm:num_requests_running", 8)
        assert server.post("/completion", SHORT)["content"] == "Hello there, friend"
        assert server.metrics()["vllm:num_requests_waiting"] >= 240
        assert not has_answered(client)
    server.wait_until_idle()
    prompts = {"prompt": [f"{i}." for i in range(20)], "n_predict": 30, "seed": 1}
    with ThreadPoolExecutor(3) as pool:
        replies = list(pool.map(lambda _: server.post("/completion", prompts), range(3)))
    alone = [
        server.post("/completion", prompts | {"prompt": p})["content"] for p in prompts["prompt"]
    ]
    assert [[choice["content"] for choice in reply] for reply in replies] == [alone] * 3


def test_others_go_on_while_a_mask_is_made(server):
    """In the same passes, the costly answer would end first."""
    costly = {"prompt": "a", "grammar": AMBIGUOUS, "n_predict": 150, "n": 2}
    costly |= {"logit_bias": {"33": False}}
    with server.connect(http_bytes("/completion", costly)) as client:
        server.wait_for_metric("vllm:num_requests_running", 2)
        reply = server.post("/completion", {"prompt": "b", "n_predict": 600, "temperature": 2})
        assert reply["timings"]["passes"] > 150
        assert not has_answered(client)


@pytest.mark.parametrize("streamed", [False, True])
def test_others_go_on_while_a_large_reply_is_written(server, streamed):
    """Streamed, it is one event of 20 MB, with more to follow."""
    body = {
        "prompt": "ab" * 1500,
        "echo": True,
        "logprobs": 250,
        "max_tokens": 3,
        "stream": streamed,
    }
    before = generated(server)
    with (
        server.open("POST", "/v1/completions", body)
        if streamed
        else contextlib.nullcontext() as stream
    ):
        client = stream.fp if streamed else server.connect(http_bytes("/v1/completions", body))
        wait_for(lambda: generated(server) >= before + (1 if streamed else 3))
        assert server.post("/completion", SHORT)["content"] == "Hello there, friend"
        assert not has_answered(client)
        replies = list(read_events(stream))[:-1] if streamed else [json.load(read_reply(client))]
        client.close()
    assert sum(len(reply["choices"][0]["logprobs"]["tokens"]) for reply in replies) == 3003


def test_a_client_that_is_behind_loses_nothing(server):
    with server.open("POST", "/completion", WIDE | {"n_predict": 1200, "stream": True}) as stream:
        counts = []

        def has_stopped():
            server.post("/completion", SHORT)
            counts.append(server.get("/slots")[0]["next_token"][0]["n_decoded"])
            return len(counts) > 10 and counts[-1] == counts[-10]

        wait_for(has_stopped)
        events = stream.read().split(b"\n\n")
    assert 0 < counts[-1] < 1200
    assert json.loads(events[-2][6:])["tokens_predicted"] == 1200


HUGE = {"one word": "a" * (15 << 20), "many words": "ab cd " * (1 << 19)}
ROUTES = {
    "/completion": lambda text: {"prompt": text},
    "/v1/completions": lambda text: {"prompt": ["a", text]},
    CHAT: lambda text: {"messages": [{"role": "user", "content": text}]},
    "/v1/messages": lambda text: {"messages": [{"role": "user", "content": text}], "stream": True},
    "/v1/responses": lambda text: {"input": text},
}


@pytest.mark.parametrize("kind", HUGE)
def test_what_cannot_fit_is_not_tokenized(server, kind):
    text = HUGE[kind][: 3 << 20]
    for route, body in ROUTES.items():
        message = server.post(route, body(text), status=400)["error"]["message"]
        found = re.match(
            r"prompt is too long: (\d+) tokens > 4095 maximum; the request exc", message
        )
        assert 4095 < int(found[1]) < len(text) / 4, route


def test_counting_is_bounded_too(server):
    refusal = server.post("/tokenize", {"content": HUGE["many words"][: 1 << 21]}, status=400)
    assert "limit of 1048576 tokens" in refusal["error"]["message"]
    refusal = server.post("/tokenize", {"content": HUGE["one word"]}, status=413)
    assert "MiB of memory" in refusal["error"]["message"]
    counted = server.post("/v1/messages/count_tokens", ROUTES[CHAT]("ab cd " * 50_000))
    assert counted["input_tokens"] > 300_000


def test_a_prompt_that_is_somewhat_too_long_gets_its_exact_count(build, scripted_model):
    with serving(build, scripted_model, "-c", 200_000) as server:
        for text in ("a" * 300_000, "ab cd " * 50_000):
            error = server.post("/completion", {"prompt": text}, status=400)["error"]
            assert error["n_prompt_tokens"] == 300_000


def test_large_bodies_leave_workers_for_the_rest_and_end_with_their_clients(server):
    """Each would spend the most steps that a template gets."""
    body = {"messages": HI, "chat_template_kwargs": {"spin": 90_000}, "padding": "x" * (2 << 20)}
    with contextlib.ExitStack() as stack:
        slow = [stack.enter_context(server.connect(http_bytes(CHAT, body))) for _ in range(6)]
        server.wait_for_metric("forerun:http_requests_in_flight", 6)
        assert server.post("/completion", SHORT)["content"] == "Hello there, friend"
        assert not any(map(has_answered, slow))
    server.wait_until_idle()
    assert not any("steps" in line for line in server.log)


def test_small_bodies_that_are_slow_leave_a_worker_too(server):
    # A template may take more steps for a longer request, so these outlast the test.
    slow = {"messages": HI, "chat_template_kwargs": {"spin": 90_000}, "padding": "x" * 700_000}
    modest = {"messages": HI, "chat_template_kwargs": {"spin": 2000}, **says("greeting")}
    with contextlib.ExitStack() as stack:
        clients = [stack.enter_context(server.connect(http_bytes(CHAT, slow))) for _ in range(4)]
        server.wait_for_metric("forerun:http_requests_in_flight", 4)
        assert server.post("/completion", SHORT)["content"] == "Hello there, friend"
        assert not any(map(has_answered, clients))
        reply = server.post(CHAT, modest)  # which starts again in the other lane
        assert reply["choices"][0]["message"]["content"] == "Hello there, friend"
    server.wait_for_metric("forerun:request_memory_bytes", 0)


def test_a_client_that_is_behind_gives_up_the_only_slot(build, scripted_model):
    body = WIDE | {"n_predict": 1200}
    with (
        serving(build, scripted_model, "-np", 1) as server,
        server.open("POST", "/completion", body | {"stream": True}) as stream,
    ):
        assert server.post("/completion", SHORT)["content"] == "Hello there, friend"
        events = list(read_events(stream))
        alone = server.post("/completion", body | {"n_probs": 0})
    assert "".join(event["content"] for event in events) == alone["content"]
    assert events[-1]["tokens_predicted"] == 1200


def test_the_longest_context_leaves_requests_their_memory(build, scripted_model):
    """Both with the context that a refusal offers, and with the default in a tiny budget."""

    def offered(*command):
        flags = ["-m", scripted_model, "-t", 1, "--memory-mib", BUDGET_MIB, "-c", 1_000_000]
        done = subprocess.run(
            [*map(str, [build / "forerun", *command, *flags]), "--no-warm-cache"],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=DEADLINE,
        )
        return int(re.search(r"has room for (\d+) tokens", done.stderr)[1])

    def limit_mib(*flags):
        with serving(build, scripted_model, "--memory-mib", *flags) as server:
            assert server.post("/completion", SHORT)["content"] == "Hello there, friend"
            return server.metrics()["forerun:request_memory_limit_bytes"] / 2**20

    longest = offered("serve", "--port", 0, "-np", 1)
    assert longest < 0.75 * offered("run", "-p", "a")
    assert 31.9 < limit_mib(BUDGET_MIB, "-np", 1, "-c", longest) < 33
    assert limit_mib(48) < 16


def test_large_recurrent_states_stay_within_the_budget(build, forerun, tmp_path):
    """A state takes 16 MiB, so the requests' checkpoints would take twice the budget."""
    sizes = {"mamba_num_heads": 64, "mamba_head_dim": 64, "ssm_state_size": 512}
    model = families.save(families.make("nemotron-h", **sizes), tmp_path)
    flags = ["--memory-mib", 2 * BUDGET_MIB]
    bodies = [{"prompt": [3 + i] * 20, "n_predict": 2} for i in range(40)]
    with serving(build, model, *flags, "-np", 4) as server, ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda body: server.post("/completion", body), bodies))
        assert 5 * 16 < status_of(server.process, "VmHWM") < 2 * BUDGET_MIB or is_sanitized(build)
    refusal = forerun.refusal("serve", "-m", model, "--port", 0, *flags, "-np", 32)
    assert "since each holds a state of 17 MiB" in refusal


def test_a_full_queue_stays_within_the_budget(build, scripted_model):
    def encode(body):
        return json.dumps(body, separators=(",", ":")).encode()

    endless = {"prompt": "a", "n_predict": 4000}
    heavy = [
        encode(endless | {"n": 256, "dry_multiplier": 1, "dry_sequence_breakers": BREAKERS}),
        encode(endless | {"n": 256, "stop": [f"{i:01000}" for i in range(256)]}),
        encode(endless | {"padding": [0] * 200_000}),
        encode({"prompt": ["ab" * 2000] * 256}),
    ]
    largest = encode(endless | {"padding": [0] * (15 << 19)})
    bodies = [*heavy * 50, *[largest] * 12]

    def send(body):
        head = (
            f"POST /completion HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(body)}\r\n\r\n"
        )
        return server.connect(head.encode() + body)

    flags = ["--memory-mib", BUDGET_MIB, "-np", 2]
    with serving(build, scripted_model, *flags) as server, contextlib.ExitStack() as stack:
        with send(largest) as client:
            reply = read_reply(client)
            assert (reply.status, b"MiB of memory" in reply.read()) == (413, True)
        with ThreadPoolExecutor(12) as pool:
            clients = [stack.enter_context(client) for client in pool.map(send, bodies)]
        refusals = [read_reply(client) for client in clients[-12:]]
        assert {(r.status, r.headers["Retry-After"]) for r in refusals} <= {(429, "1"), (413, None)}
        assert 429 in {r.status for r in refusals}
        with server.open("POST", CHAT, {"messages": HI, "stream": True}) as ordinary:
            assert ordinary.status == 200
        assert status_of(server.process, "VmHWM") < BUDGET_MIB or is_sanitized(build)
        stack.close()
        server.wait_until_idle()
        server.wait_for_metric("forerun:request_memory_bytes", 0)


def test_caches_and_ulimits_count_against_the_budget(build, scripted_model, tmp_path):
    def run(*flags, limit=None):
        command = [
            build / "forerun",
            "run",
            "-m",
            scripted_model,
            "-t",
            1,
            "-p",
            "a",
            "-n",
            1,
            *flags,
        ]
        return subprocess.run(
            [*map(str, command), "--no-warm-cache"],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="replace",
            timeout=DEADLINE,
            preexec_fn=limit and (lambda: resource.setrlimit(limit, (300 << 20, 300 << 20))),
        )

    with open(tmp_path / "static", "wb") as static:
        static.truncate(50 << 20)
    done = run("--memory-mib", 80, "-lcs", tmp_path / "static")
    assert (done.returncode, "the n-gram caches need" in done.stderr) == (2, True), done.stderr
    for limit in () if is_sanitized(build) else (resource.RLIMIT_AS, resource.RLIMIT_DATA):
        refusal = run("-c", 1_000_000, limit=limit).stderr
        fits = re.search(r"\(what ulimit leaves\) has room for (\d+) tokens", refusal)
        assert fits, refusal
        assert run("-c", fits[1], limit=limit).returncode == 0


def test_a_hangup_saves_the_dynamic_cache(build, scripted_model, tmp_path):
    before = signal.signal(signal.SIGHUP, signal.SIG_DFL)  # the tests may run under nohup
    try:
        with serving(build, scripted_model, "-lcd", tmp_path / "learned") as server:
            server.post("/completion", {"prompt": "a", "n_predict": 50})
            os.kill(server.process.pid, signal.SIGHUP)
            assert server.process.wait(DEADLINE) == 0
    finally:
        signal.signal(signal.SIGHUP, before)
    assert (tmp_path / "learned").stat().st_size > 0


def test_refusals_are_logged_as_text(server):
    server.request("DELETE", "/nowhere")
    server.post("/completion", {"prompt": "a", "samplers": ["x\n\x1b[2J\x9b"]}, status=400)
    wait_for(lambda: "[2J" in server.log[-1])
    assert "forerun: DELETE /nowhere: 404 there is no route /nowhere\n" in server.log
    assert re.match(r"forerun: POST /completion: 400 .*\[2J", server.log[-1])
    assert server.log[-1][:-1].isprintable()
    server.request("GET", "/health", headers={"X": "x" * 70_000})
    wait_for(lambda: "still arriving: 4" in server.log[-1])

"""Many users at once: the same bits, shared prefixes, and a soak."""

import json
import random
import re
import socket
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from server_support import HI, TOOLS, http_bytes, read_events, says, serving

CHAT = "/v1/chat/completions"

MIXED = [
    {"temperature": 0},
    {"temperature": 1.3, "top_k": 0},
    {"grammar": "root ::= ([a-f]{1,5} [ ,.])+ [!]{999}"},
    {"json_schema": {"type": "array", "items": {"type": "boolean"}, "minItems": 200}},
    {"mirostat": 2},
    {"dry_multiplier": 0.8, "repeat_penalty": 1.2, "temperature": 0.2},
    {"xtc_probability": 0.5, "min_p": 0.01},
    {"typical_p": 0.8, "logit_bias": {"e": 3}},
]


def test_each_of_eight_gets_the_bits_that_it_gets_alone(build, scripted_model):
    bodies = [
        {"prompt": f"{i} said so. " * (2 + i), "n_predict": 380 - 20 * i, "seed": i, "n_probs": 2}
        | fields
        for i, fields in enumerate(MIXED)
    ]
    with serving(build, scripted_model, "-np", 1, "--spec", "none", "--isolate") as server:
        alone = [server.post("/completion", body)["completion_probabilities"] for body in bodies]

    flags = ["-np", 8, "-c", 1024, "-ub", 16, "--draft-min", 2]
    with serving(build, scripted_model, *flags) as server:
        together = server.stream_together(bodies)
    for pieces, expected in zip(together, alone, strict=True):
        assert [
            t for piece in pieces for t in piece.get("completion_probabilities", [])
        ] == expected
    assert sum(pieces[-1]["timings"]["pauses"] for pieces in together) > 0
    assert sum(pieces[-1]["timings"]["draft_n_accepted"] for pieces in together) > 0


@pytest.mark.parametrize("isolated", [False, True])
def test_a_later_turn_reads_only_from_the_first_difference(build, scripted_model, isolated):
    story = "".join(random.Random(1).choices("abcdefg ", k=2000))
    first = [{"role": "user", "content": story}]
    edited = [{"role": "assistant", "content": "Hi there"}, *HI]
    with serving(build, scripted_model, *["--isolate"] * isolated) as server:

        def read(messages):
            reply = server.post(CHAT, {"messages": messages, **says("greeting")})
            assert (
                reply["usage"]["prompt_tokens_details"]["cached_tokens"]
                == (reply["timings"]["cache_n"])
            )
            return reply["timings"]["cache_n"], reply["timings"]["prompt_n"]

        count = sum(read(first))
        read([{"role": "system", "content": "Something else. " * 20}, *HI])
        later = server.post(CHAT + "/render", {"messages": first + edited})["token_ids"]
        shared = 0 if isolated else count
        assert read(first + edited) == (shared, len(later) - shared)


def random_request(rng):
    text = "Shared start. " * rng.randrange(8) + str(rng.randrange(50))
    messages = [{"role": "user", "content": text}]
    path, body = rng.choice(
        [
            (CHAT, {"messages": messages, "n": rng.choice([1, 1, 2]), "top_logprobs": 2}),
            (CHAT, {"messages": messages, "tools": TOOLS, **says("calls")}),
            (CHAT, {"messages": messages, "response_format": {"type": "json_object"}}),
            ("/v1/messages", {"messages": messages, "system": "Hm", **says("thought")}),
            ("/v1/responses", {"input": messages, **says("thought")}),
            ("/v1/completions", {"prompt": text, "echo": True, "logprobs": 1}),
            ("/completion", {"prompt": [text, 7], "stop": ["a"], **rng.choice(MIXED)}),
        ]
    )
    return path, body | {"max_tokens": rng.randrange(16), "stream": rng.random() < 0.5}


def spoil(rng, value):
    """Puts a value of another kind somewhere inside."""
    if not value or not isinstance(value, dict | list) or rng.random() < 0.1:
        return rng.choice([None, -1, 2.5, True, "", "\0", [], [[]], {}, {"type": 1}])
    copy = value.copy()
    key = rng.choice(list(copy) if isinstance(copy, dict) else range(len(copy)))
    copy[key] = spoil(rng, copy[key])
    return copy


def act(server, seed):
    rng = random.Random(seed)
    path, body = random_request(rng)
    manner = rng.choice(["well"] * 5 + ["spoiled", "spoiled", "garbled", "leaves", "walks out"])
    if manner == "leaves":
        request = http_bytes(path, body | {"max_tokens": 300})
        server.connect(request[: rng.choice([len(request), rng.randrange(len(request))])]).close()
        return manner
    if manner == "walks out":
        with server.open("POST", path, body | {"max_tokens": 300, "stream": True}) as response:
            assert response.status == 200
        return manner
    data = json.dumps(spoil(rng, body) if manner == "spoiled" else body).encode()
    if manner == "garbled":
        at = rng.randrange(len(data))
        data = data[:at] + rng.randbytes(2) + data[at + 1 :]
    with server.open("POST", path, data) as response:
        if response.headers["Content-Type"] != "text/event-stream":
            failed = json.loads(response.read().decode())
            assert response.status == 200 or (manner != "well" and failed["error"]["message"])
            return response.status
        *_, last = read_events(response)
    endings = ("message_stop", "response.completed", "response.incomplete")
    assert last == "[DONE]" or last.get("stop") or last.get("type") in endings, last
    return response.status


def soak(server, count):
    with ThreadPoolExecutor(64) as pool:
        outcomes = set(pool.map(lambda seed: act(server, seed), range(count)))
    assert outcomes == {200, 400, "leaves", "walks out"}
    server.wait_for_metric("forerun:http_connections", 1)
    server.wait_until_idle()


SOAK_FLAGS = ["-c", 2048, "-n", 16, "--seed", 1]


def test_soak(build, scripted_model):
    """`make test-sanitized` runs this too. Any block that is lost then fails the server's exit."""
    with serving(build, scripted_model, *SOAK_FLAGS) as server:
        soak(server, 1000)
        assert server.post("/completion", {"prompt": "x" * 2047})["tokens_predicted"] == 1


def test_memory_stops_growing(build, scripted_model, tmp_path):
    """This also finds what is kept for ever without being lost."""
    count, probe = 300, str(tmp_path / "heap")
    env = {"LD_PRELOAD": str(build.resolve() / "tests" / "libheap_probe.so"), "HEAP_PROBE": probe}
    env["GLIBC_TUNABLES"] = "glibc.malloc.tcache_count=0"  # it counts as allocated
    flags = [*SOAK_FLAGS, "--response-store-mib", 0]  # which would grow up to its own limit
    with serving(build, scripted_model, *flags, env=env) as server:

        def bytes_after_a_round():
            soak(server, count)
            for word in range(32):  # these replace the grammars that chance has left in the cache
                server.post(CHAT, {"messages": HI, "grammar": f'root ::= "{word}"'})
            server.wait_for_metric("forerun:http_connections", 1)
            status = Path(f"/proc/{server.process.pid}/status").read_text()
            with socket.socket(socket.AF_UNIX) as client:
                client.connect(probe)
                return int(client.recv(32)), 1024 * int(re.search(r"VmRSS:\s*(\d+)", status)[1])

        # The rounds are alike, so a leak shows in each, while caches and buffers soon have their
        # size. malloc's smallest block has 32 bytes.
        growths, before = [], bytes_after_a_round()
        for _ in range(10):
            after = bytes_after_a_round()
            growths.append([new - old for new, old in zip(after, before, strict=True)])
            before, (heap, resident) = after, growths[-1]
            if heap < 16 * count and resident < 1024 * count:
                return
        pytest.fail(f"the heap and the resident memory grew by {growths} bytes")

"""`forerun serve` without a model: which is loaded when, and that no answer depends on it."""

import contextlib
import json
import os
import random
import re
import shutil
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from mock_hub import REPO, MockHub
from prometheus_client.parser import text_string_to_metric_families
from safetensors.numpy import load_file, save_file
from server_support import DEADLINE, HI, http_bytes, read_events, serving, wait_for

NAMES = ["alpha", "beta", "gamma"]
CONTEXT = 65536  # 32 MiB of KV, so that a model takes about 70 MiB
FITS_TWO = ["-c", CONTEXT, "--memory-mib", 216]
ENDLESS = {"prompt": "a", "ignore_eos": True, "stream": True}


@pytest.fixture(scope="module")
def folder(scripted_model, tmp_path_factory):
    """Three models that answer differently."""
    folder = tmp_path_factory.mktemp("several")
    for i, name in enumerate(NAMES):
        shutil.copytree(scripted_model, folder / name)
        tensors = load_file(folder / name / "model.safetensors")
        tensors["model.layers.0.mlp.up_proj.weight"] *= 1 + i
        save_file(tensors, folder / name / "model.safetensors")
    return folder


@pytest.fixture
def router(build, folder, tmp_path):
    def start(*flags, models=folder, env=None):
        places = ("HF_HUB_CACHE", "OLLAMA_MODELS", "XDG_CACHE_HOME")
        own = {name: str(tmp_path / name) for name in places} | (env or {})
        return serving(build, None, "--models-dir", models, *flags, env=own)

    return start


def states(server):
    return {model["id"]: model["status"]["value"] for model in server.get("/models")["data"]}


def loaded(server):
    return sorted(name for name, state in states(server).items() if state == "loaded")


def ask(server, name, status=200, **fields):
    body = {"model": name, "prompt": "ab", "n_predict": 2} | fields
    return server.post("/completion", body, status)


@contextlib.contextmanager
def in_use(server, name):
    with server.open("POST", "/completion", ENDLESS | {"model": name}) as response:
        events = read_events(response)
        next(events)
        yield events


def bits(reply):
    return [(token["id"], token["logprob"]) for token in reply["completion_probabilities"]]


def test_three_models_in_a_budget_for_two_give_the_bits_that_they_give_alone(build, folder, router):
    rng = random.Random(21)
    bodies = [
        {
            "prompt": rng.choices(range(97, 101), k=rng.randint(1, 150)),
            "n_predict": rng.randint(1, 24),
            "seed": seed,
            "n_probs": 1,
        }
        for seed in range(8)
    ]
    alone = {}
    for name in NAMES:
        with serving(build, folder / name, "--spec", "none") as server:
            alone[name] = [bits(server.post("/completion", body)) for body in bodies]
    assert alone["alpha"] != alone["beta"] != alone["gamma"]

    def client(seed):
        rng = random.Random(seed)
        for _ in range(8):
            name, i, manner = rng.choice(NAMES), rng.randrange(len(bodies)), rng.random()
            if manner < 0.15:
                server.connect(http_bytes("/completion", ENDLESS | {"model": name})).close()
            elif manner < 0.3:
                with in_use(server, name):
                    pass
            else:
                reply = server.post("/completion", bodies[i] | {"model": name})
                assert (reply["model"], bits(reply)) == (name, alone[name][i])
            figures = server.metrics()
            assert (
                figures["forerun:model_memory_bytes"] <= figures["forerun:model_memory_limit_bytes"]
            )
            assert figures["forerun:models_loaded"] <= 2

    with router(*FITS_TWO) as server:
        with ThreadPoolExecutor(32) as pool:
            list(pool.map(client, range(32)))
        server.wait_for_metric("forerun:http_requests_in_flight", 0)
        for name in NAMES:
            ask(server, name)
        assert loaded(server) == ["beta", "gamma"]
        status = Path(f"/proc/{server.process.pid}/status").read_text()
        sanitized = "libasan" in Path(f"/proc/{server.process.pid}/maps").read_text()
    assert sanitized or int(re.search(r"VmHWM:\s+(\d+)", status)[1]) <= FITS_TWO[-1] << 10

    # The log tells of each load and unload, so no moment escapes it.
    held = most = 0
    for line in server.log:
        held += bool(re.search(r"\bloaded \w+ in", line)) - ("unloaded " in line)
        most = max(most, held)
    assert (most, held) == (2, 0)


def test_the_least_recently_used_goes(router):
    with router("--models-max", 2) as server:
        assert states(server) == dict.fromkeys(NAMES, "unloaded")
        for name in ("alpha", "beta", "alpha"):
            ask(server, name)
        server.get("/slots?model=beta")  # looking is no use
        ask(server, "gamma")
        assert loaded(server) == ["alpha", "gamma"]


def test_a_model_in_use_stays_and_nobody_overtakes_one_who_waits(router):
    with router("--models-max", 1, "-c", CONTEXT) as server, ThreadPoolExecutor() as pool:
        with in_use(server, "alpha") as events:
            first = pool.submit(ask, server, "beta")
            wait_for(lambda: states(server)["beta"] == "loading")
            # A model first serves for as long as it took to load.
            while True:
                later = pool.submit(ask, server, "alpha")
                try:
                    later.result(0.5)
                except TimeoutError:
                    break
            assert "content" in next(events) and not first.done()
            assert loaded(server) == ["alpha"] and server.get("/props?model=alpha")
        assert (first.result()["model"], later.result()["model"]) == ("beta", "alpha")
    assert re.findall(r"\bloaded (\w+) in", "".join(server.log)) == ["alpha", "beta", "alpha"]


def test_a_client_that_leaves_the_line_unloads_nothing(router):
    with router("--models-max", 1, "-c", CONTEXT) as server:
        with in_use(server, "alpha"):
            with server.connect(http_bytes("/completion", {"model": "beta", "prompt": "a"})):
                wait_for(lambda: states(server)["beta"] == "loading")
            wait_for(lambda: states(server)["beta"] == "unloaded")
        ask(server, "alpha")
    assert re.findall(r"\bloaded (\w+) in", "".join(server.log)) == ["alpha"]


def test_an_order_to_unload_ends_with_the_wait(router):
    with router("--models-max", 1, "-c", CONTEXT) as server:
        with in_use(server, "alpha"):
            with server.connect(http_bytes("/completion", {"model": "beta", "prompt": "a"})):
                wait_for(lambda: states(server)["beta"] == "loading")
                server.post("/models/unload", {"model": "beta"})
            wait_for(lambda: states(server)["beta"] == "unloaded")
        ask(server, "beta")
        assert loaded(server) == ["beta"]


def test_a_model_that_outgrows_its_share_is_tried_again_alone(router, folder, tmp_path):
    draft = shutil.copytree(folder / "gamma", tmp_path / "draft")
    with router("-c", 4096, "--memory-mib", 200, "-md", draft) as server:
        expected = bits(ask(server, "alpha", n_probs=1, seed=1, keep_alive=0))
        ask(server, "beta")
        # Its share was measured beside a far smaller draft model.
        tensors = load_file(draft / "model.safetensors")
        width = 1 << 16
        for name in (name for name in tensors if ".mlp." in name):
            tensors[name] = np.zeros((64, width) if "down" in name else (width, 64), np.float32)
        save_file(tensors, draft / "new")
        os.replace(draft / "new", draft / "model.safetensors")
        config = json.loads((draft / "config.json").read_text()) | {"intermediate_size": width}
        (draft / "config.json").write_text(json.dumps(config))
        assert bits(ask(server, "alpha", n_probs=1, seed=1)) == expected
        assert loaded(server) == ["alpha"]


def test_each_model_has_the_same_context_whatever_else_is_loaded(router, folder, tmp_path):
    long = shutil.copytree(folder, tmp_path / "long")
    for path in long.glob("*/config.json"):
        path.write_text(
            json.dumps(json.loads(path.read_text()) | {"max_position_embeddings": 1 << 20})
        )
    with router("--memory-mib", 400, models=long) as server:
        props = [server.get(f"/props?model={name}") for name in ("alpha", "beta", "gamma", "alpha")]
        (context,) = {p["default_generation_settings"]["n_ctx"] for p in props}
        assert 8192 < context < 1 << 18 and len(loaded(server)) >= 2


def test_keep_alive(router):
    with router("--keep-alive", "1h") as server:
        ask(server, "alpha", keep_alive=0)
        ask(server, "beta", keep_alive="-1m")
        ask(server, "gamma")
        status = {m["id"]: m["status"] for m in server.get("/v1/models")["data"]}
        assert status["alpha"]["value"] == "unloaded" and "expires_at" not in status["beta"]
        assert status["gamma"]["expires_at"] - time.time() == pytest.approx(3600, abs=DEADLINE)
        ask(server, "gamma", keep_alive="0.05s20ms")
        wait_for(lambda: loaded(server) == ["beta"])
        for bad in ("soon", "5m3", "", "1e3", "m", [], True):
            assert "keep_alive" in ask(server, "beta", 400, keep_alive=bad)["error"]["message"]


def test_a_name_is_only_a_name(router, folder):
    with router() as server:
        error = server.post("/v1/chat/completions", {"model": "alpah", "messages": HI}, 404)[
            "error"
        ]
        assert error["code"] == "model_not_found" and "alpha" in error["message"]
        paths = [
            str(folder / "alpha"),
            f"../{folder.name}/alpha",
            "./alpha",
            "owner/repo",
            "a" * 9999,
        ]
        for name in paths:
            ask(server, name, 404)
        for name in ("", None, 7, "alpha\0"):
            assert "model" in ask(server, name, 400)["error"]["message"]
        assert server.request("GET", "/v1/models/delta")[0] == 404
        assert server.get("/v1/models/%61lpha")["id"] == "alpha" and loaded(server) == []
        assert ask(server, "Alpha:latest")["model"] == "alpha"
        assert server.post("/tokenize?model=beta", {"content": "a"})["tokens"] == [97]


def test_a_failed_load_is_told_and_can_be_tried_again(router, folder, tmp_path):
    own = shutil.copytree(folder, tmp_path / "own")
    words = own / "alpha" / "tokenizer.json"
    good = words.read_text()
    words.write_text(good[:100])
    with router(models=own) as server:
        ask(server, "beta")
        for _ in range(2):
            assert "tokenizer.json" in ask(server, "alpha", 500)["error"]["message"]
        assert server.get("/v1/models/alpha")["status"]["failed"] and loaded(server) == ["beta"]
        words.write_text(good)
        ask(server, "alpha")
        assert "failed" not in server.get("/v1/models/alpha")["status"]
    with router("--memory-mib", 20) as server:
        assert "the budget is" in ask(server, "alpha", 500)["error"]["message"]


def test_a_model_that_changes_on_disk_is_loaded_anew(router, folder, tmp_path):
    own = shutil.copytree(folder, tmp_path / "own")
    fields = {"n_probs": 1, "seed": 1}
    with router(models=own) as server:
        old, new = (bits(ask(server, name, **fields)) for name in ("alpha", "beta"))
        shutil.copy(own / "beta/model.safetensors", own / "new")
        os.utime(own / "new", (time.time() + 60,) * 2)
        os.replace(own / "new", own / "alpha/model.safetensors")
        wait_for(lambda: bits(ask(server, "alpha", **fields)) == new != old)
        server.wait_for_metric("forerun:models_loaded", 2)


def test_the_routes_of_llama_servers_router(router):
    with router("--no-models-autoload") as server, server.open("GET", "/models/sse") as stream:
        events = read_events(stream)
        assert server.get("/props")["role"] == "router"
        assert "not loaded" in ask(server, "alpha", 400)["error"]["message"]
        assert server.post("/models/load", {"model": "alpha"}) == {"success": True}
        assert [next(events)["data"]["status"] for _ in range(2)] == ["loading", "loaded"]
        ask(server, "alpha")
        assert server.post("/models/unload", {"model": "alpha"}) == {"success": True}
        told = {"model": "alpha", "event": "model_status", "data": {"status": "unloaded"}}
        assert next(events) == told
        server.post("/models/load", {"model": "delta"}, 404)
        assert server.request("GET", "/slots")[0] == 400
        assert server.get("/props?model=beta&autoload=true")["model_alias"] == "beta"
        server.process.send_signal(signal.SIGTERM)  # which does not wait for the watcher
        assert [event["model"] for event in events] == ["beta", "beta"]
        assert server.process.wait(DEADLINE) == 0


def test_downloads_and_removals_need_their_flag(router, folder):
    with contextlib.closing(MockHub()) as hub:
        hub.files = {path.name: path.read_bytes() for path in (folder / "alpha").iterdir()}
        env = {"HF_ENDPOINT": hub.url, "HF_HUB_OFFLINE": "0"}
        with router(env=env) as server:
            ask(server, REPO, 404)
            refusal = server.post("/models", {"model": REPO}, 403)["error"]["message"]
            assert "--allow-model-changes" in refusal
            assert server.request("DELETE", "/models?model=alpha")[0] == 403
        assert not hub.requests

        flags = ["--allow-model-changes", "--no-auto-draft", "--cors-origins", "*"]
        with router(*flags, env=env) as server, server.open("GET", "/models/sse") as stream:
            events = (event["event"] for event in read_events(stream))
            page = {"Origin": "https://example.com"}
            assert server.request("POST", "/models", {"model": REPO}, page)[0] == 403
            for name, ending in ((str(folder / "beta"), "failed"), (REPO, "finished")):
                assert server.post("/models", {"model": name}) == {"success": True}
                assert next(e for e in events if e.startswith("download_f")) == f"download_{ending}"
            ask(server, REPO)
            assert server.request("DELETE", f"/models?model={REPO}&sidecar=mtp")[0] == 400
            assert server.request("DELETE", "/models?model=alpha")[0] == 400
            assert server.request("DELETE", f"/models?model={REPO}")[0] == 200
            assert "model_remove" in events
            ask(server, REPO, 404)
            server.wait_for_metric("forerun:models_loaded", 0)


def test_downloads_that_take_every_worker_can_be_stopped(router, folder):
    with contextlib.closing(MockHub()) as hub:
        files = {path.name: path.read_bytes() for path in (folder / "alpha").iterdir()}
        hub.others = dict.fromkeys(("some/one", "some/two"), files)
        stalls = hub.faults["model.safetensors"] = [{"cut": 9, "stall": True}] * 2
        env = {"HF_ENDPOINT": hub.url, "HF_HUB_OFFLINE": "0"}
        with router("--allow-model-changes", env=env) as server:
            for name in hub.others:
                server.post("/models", {"model": name})
            wait_for(lambda: not stalls)
            assert server.request("DELETE", "/models?model=some/one")[0] == 200
            wait_for(lambda: "some/one" not in states(server))
            assert states(server)["some/two"] == "downloading"


def test_metrics_name_their_models_and_keys_stay_apart(router):
    def generated(key, query=""):
        text = server.request("GET", f"/metrics{query}", headers={"X-Api-Key": key})[1]
        (family,) = (
            f for f in text_string_to_metric_families(text) if f.name.endswith("predicted")
        )
        return {sample.labels.get("model_name"): sample.value for sample in family.samples}

    def post(key, path, body):
        return server.request("POST", path, body, {"X-Api-Key": key})[:2]

    with router("--api-key", "one,two") as server:
        assert server.request("GET", "/models")[0] == 401
        body = {"model": "alpha", "prompt": "a" * 200, "n_predict": 3}
        cached = [
            post(k, "/completion", body)[1]["timings"]["cache_n"] for k in ("one", "two", "one")
        ]
        assert cached[:2] == [0, 0] and cached[2] > 0
        post("one", "/completion", body | {"model": "beta"})
        assert generated("one") == {"alpha": 6, "beta": 3}
        assert generated("two") == {"alpha": 3, "beta": 0}
        assert generated("two", "?model=alpha") == {None: 3}

        asked = {"model": "alpha", "input": "Hi", "max_output_tokens": 16, "keep_alive": 0}
        first = post("one", "/v1/responses", asked)[1]
        following = asked | {"model": "gamma", "previous_response_id": first["id"]}
        assert post("one", "/v1/responses", following)[0] == 200
        assert post("two", "/v1/responses", following)[0] != 200
        path = f"/v1/responses/{first['id']}"
        assert server.request("GET", path, headers={"X-Api-Key": "one"})[1]["model"] == "alpha"


def test_what_was_learned_and_read_outlasts_an_unload(router, tmp_path):
    (tmp_path / "learned").mkdir()
    flags = ["-lcd", tmp_path / "learned/cache", "--prefix-cache", tmp_path / "prompts"]
    with router(*flags, "--models-max", 1, "--slot-save-path", tmp_path / "slots") as server:
        long = {"prompt": "abc" * 700, "n_predict": 40, "id_slot": 0}
        assert ask(server, "alpha", **long)["timings"]["cache_n"] == 0
        assert server.post("/slots/0?action=save", {"model": "alpha", "filename": "a"})["n_saved"]
        assert ask(server, "beta", **long)["timings"]["cache_n"] == 0
        assert server.post("/slots/0?action=save", {"model": "beta", "filename": "b"})["n_saved"]
        assert list((tmp_path / "learned").glob("cache.alpha-*"))
        assert ask(server, "alpha", **long)["timings"]["cache_n"] > 1000
        assert list((tmp_path / "learned").glob("cache.beta-*"))


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGINT])
def test_stopping_answers_those_who_wait(router, ending):
    replies = []
    with router("--models-max", 1, "-c", CONTEXT) as server:
        body = {"model": "beta", "prompt": "a", "n_predict": 1}
        waiter = threading.Thread(
            target=lambda: replies.append(server.request("POST", "/completion", body)[0])
        )
        with in_use(server, "alpha"):
            waiter.start()
            wait_for(lambda: states(server)["beta"] == "loading")
            server.post("/models/load", {"model": "gamma"})
            server.process.send_signal(ending)
            if ending == signal.SIGINT:
                waiter.join()
        waiter.join()
        assert server.process.wait(DEADLINE) == 0
    assert replies == [200 if ending == signal.SIGTERM else 503]


def test_one_model_still_answers_to_any_name(build, folder):
    with serving(build, folder / "alpha") as server:
        assert ask(server, "beta", keep_alive=0)["model"] == "alpha"
        assert [m["id"] for m in server.get("/models")["data"]] == ["alpha"]
        assert server.get("/v1/models/other")["id"] == "alpha"
        server.post("/models/unload", {"model": "alpha"}, 404)


@pytest.mark.parametrize(
    "flags, said",
    [
        (["--alias", "a"], "--alias is for one model"),
        (["--lora", "a.gguf"], "--lora is for one model"),
        (["--keep-alive", "soon"], "--keep-alive takes"),
        (["--models-dir", "/no/folder"], "/no/folder"),
    ],
)
def test_flags_that_cannot_work(forerun, flags, said):
    assert said in forerun.refusal("serve", "--port", 0, *flags)

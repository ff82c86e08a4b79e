"""Ollama's routes about models, through its official client, and who may pull and delete."""

import contextlib
import datetime
import hashlib
import subprocess

import numpy as np
import ollama
import pytest
from gguf import GGUFWriter
from mock_hub import REPO, MockHub
from ollama_support import Machine, MockRegistry, digest_of, state_of
from server_support import HI, says, serving, wait_for

FLAG = "--allow-model-changes"
CHANGES = [("POST", "/api/pull"), ("DELETE", "/api/delete")]


@pytest.fixture(scope="module")
def gguf(build, scripted_model, tmp_path_factory):
    path = tmp_path_factory.mktemp("gguf") / "tiny.gguf"
    command = [build / "forerun", "quantize", "-m", scripted_model, "--quant", "q8_0", "-o", path]
    subprocess.run(command, check=True, capture_output=True)
    return path


@pytest.fixture
def machine(build, gguf, tmp_path):
    made = Machine(build, tmp_path)
    made.env |= {"XDG_CACHE_HOME": str(tmp_path / ".cache"), "HF_HUB_CACHE": str(tmp_path / "hub")}
    layers = {"system": "Be brief.", "params": {"top_k": 7}, "license": "Free"}
    made.manifest = made.ollama.add("tiny", gguf, **layers)
    return made


@pytest.fixture
def registry(machine, gguf, tmp_path):
    with contextlib.closing(MockRegistry(tmp_path / "registry")) as mock:
        mock.store.add("far", gguf)
        machine.env["FORERUN_REGISTRY"] = mock.url
        yield mock


@contextlib.contextmanager
def talking(machine, *flags, model=None):
    with serving(machine.build, model, *flags, env=machine.env) as server:
        yield server, ollama.Client(server.url, trust_env=False)


def names(listing):
    return [model.model for model in listing.models]


def refusal(call, *arguments, **fields):
    with pytest.raises(ollama.ResponseError) as caught:
        call(*arguments, **fields)
    return caught.value.status_code, caught.value.error


def test_the_root_answers_clients_and_browsers(machine):
    with talking(machine) as (server, _):
        assert server.get("/") == "Ollama is running"
        assert server.request("HEAD", "/", headers={"Accept": "application/json"})[:2] == (200, "")
        _, page, headers = server.request("GET", "/", headers={"Accept": "text/html,*/*;q=0.8"})
        assert page == server.get("/index.html") and "<html" in page
        assert headers["Content-Type"].startswith("text/html")
        assert "Accept" in headers.get_all("Vary")
        assert [*map(int, server.get("/api/version")["version"].split("."))] >= [0, 14, 0]
    with talking(machine, "--no-webui") as (server, _):
        assert server.get("/") == "Ollama is running"
    with talking(machine, model="tiny") as (server, _):
        assert server.get("/") == page


def test_models_are_listed_and_shown_without_being_loaded(machine):
    with talking(machine) as (_, client):
        (model,) = client.list().models
        assert model.model == "tiny:latest"
        assert model.digest == hashlib.sha256(machine.manifest.read_bytes()).hexdigest()
        assert int(model.modified_at.timestamp()) == int(machine.manifest.stat().st_mtime)
        assert (model.details.family, model.details.quantization_level) == ("llama", "Q8_0")
        shown = client.show("tiny")
        assert (shown.details, shown.license) == (model.details, "Free")
        assert shown.modelinfo["llama.context_length"] == 4096
        assert shown.parameters.split() == ["top_k", "7"]
        assert {"completion", "tools", "thinking"} == set(shown.capabilities)
        assert names(client.ps()) == []
        for call in (client.show, client.chat, client.generate):
            status, message = refusal(call, "tinny")
            assert status == 404 and "tiny:latest" in message


def test_a_request_without_a_prompt_loads_or_unloads(machine):
    with talking(machine) as (_, client):
        assert client.generate("tiny", keep_alive=0).done_reason == "unload"
        assert names(client.ps()) == []
        assert client.chat("tiny", keep_alive="1h").done_reason == "load"
        (model,) = client.ps().models
        left = model.expires_at - datetime.datetime.now(datetime.UTC)
        assert 3000 < left.total_seconds() <= 3601 and model.size > 0 and model.context_length
        assert [r.done_reason for r in client.generate("tiny", keep_alive=-1, stream=True)] == [
            "load"
        ]
        assert client.ps().models[0].expires_at.year == 2200
        assert client.chat("tiny", keep_alive=0).done_reason == "unload"
        wait_for(lambda: not client.ps().models)

        reply = client.chat("tiny", HI, options=says("greeting"), keep_alive=0)
        assert (reply.model, reply.message.content) == ("tiny", "Hello there, friend")
        assert 1 < reply.load_duration < reply.total_duration
        wait_for(lambda: not client.ps().models)


def test_a_request_can_lift_the_models_limit_on_length(machine, gguf):
    machine.ollama.add("curt", gguf, params={"num_predict": 1})
    with talking(machine) as (_, client):
        lengths = ({}, {"num_predict": -1}, {"num_predict": -2})
        answers = [client.generate("curt", "Hi", options=says("greeting") | n) for n in lengths]
        assert [a.response for a in answers] == ["Hello", *["Hello there, friend"] * 2]
    with talking(machine, "-n", 2) as (_, client):
        options = says("greeting") | {"num_predict": -1}
        assert client.generate("curt", "Hi", options=options).response == "Hello there,"


def test_a_model_that_has_left_the_disk_can_be_unloaded(machine):
    with talking(machine) as (_, client):
        client.generate("tiny", keep_alive=-1)
        machine.manifest.unlink()
        wait_for(lambda: not client.list().models)
        assert client.generate("Tiny", keep_alive=0).done_reason == "unload"
        wait_for(lambda: not client.ps().models)
        assert refusal(client.generate, "tiny", keep_alive=0)[0] == 404


def test_an_adapters_scale_outlasts_an_unload(machine, gguf, tmp_path):
    writer = GGUFWriter(tmp_path / "lora.gguf", "llama")
    writer.add_type("adapter")
    writer.add_string("adapter.type", "lora")
    writer.add_float32("adapter.lora.alpha", 8)
    random = np.random.default_rng(0)
    for side, shape in {"a": (4, 64), "b": (64, 4)}.items():
        weights = random.standard_normal(shape, np.float32)
        writer.add_tensor(f"blk.0.attn_v.weight.lora_{side}", weights)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    machine.ollama.add("tuned", gguf, adapter=tmp_path / "lora.gguf")

    def logprobs(model):
        body = {"model": model, "prompt": "ab", "n_predict": 2, "n_probs": 1, "seed": 1}
        return server.post("/completion", body)["completion_probabilities"]

    with talking(machine, "--models-max", 1) as (server, _):
        whole = logprobs("tuned")
        server.post("/lora-adapters?model=tuned", [{"id": 0, "scale": 0.5}])
        half, plain = logprobs("tuned"), logprobs("tiny")
        assert logprobs("tuned") == half and half not in (whole, plain)
        assert [a["scale"] for a in server.get("/lora-adapters?model=tuned")] == [0.5]
    assert "".join(server.log).count("unloaded tuned") == 2


def test_a_requests_template_gets_the_models_system_text(machine):
    with talking(machine) as (_, client):
        fields = {"template": "{{ .System }} {{ .Prompt }}", "options": {"num_predict": 1}}
        assert bytes(client.generate("tiny", "Hi", **fields).context[:-1]) == b"Be brief. Hi"


def test_one_model_is_listed_alone_and_answers_to_any_name(machine, scripted_model):
    with talking(machine, "--alias", "only", "-c", 512, model=scripted_model) as (_, client):
        assert client.generate("other", keep_alive=0).done_reason == "unload"
        assert names(client.list()) == names(client.ps()) == ["only"]
        assert client.ps().models[0].context_length == 512
        shown = client.show("other")
        assert shown.modelinfo["llama.context_length"] == 4096 and "tools" in shown.capabilities
        assert shown.details.format == "safetensors" and "<|im_start|>" in shown.template


def test_what_only_ollama_does_is_refused_with_advice(machine, gguf):
    with talking(machine, FLAG) as (server, client):
        refused = [refusal(client.push, "tiny"), refusal(client.copy, "tiny", "other")]
        refused += [
            refusal(client.create, "other", from_="tiny"),
            refusal(client.create_blob, gguf),
        ]
        assert {(status, "--models-dir" in text) for status, text in refused} == {(501, True)}
        assert server.request("HEAD", f"/api/blobs/{digest_of(b'')}")[0] == 404


# ---- Pull and delete ----


def test_changes_are_off_until_the_flag_allows_them(machine, registry):
    with talking(machine) as (_, client):
        for call in (client.pull, client.delete):
            status, message = refusal(call, "far")
            assert status == 403 and FLAG in message
    with talking(machine, FLAG, "--offline") as (_, client):
        assert "--offline" in refusal(client.pull, "far")[1]
    assert registry.requests == []


def test_a_model_is_pulled_used_and_deleted(machine, registry, gguf):
    before = state_of(machine.ollama.root)
    with talking(machine, FLAG) as (_, client):
        first, *steps, last = client.pull("far", stream=True)
        assert (first.status, last.status) == ("pulling manifest", "success")
        weights = [step for step in steps if step.digest == digest_of(gguf.read_bytes())]
        assert weights[-1].completed == weights[-1].total == gguf.stat().st_size
        assert client.pull("far").status == "success"
        assert client.generate("far", "Hi", options=says("greeting")).response.startswith("Hello")

        assert client.delete("far").status == "success"
        assert names(client.list()) == ["tiny:latest"]
        wait_for(lambda: not client.ps().models)
        assert [refusal(call, "far")[0] for call in (client.delete, client.show)] == [404, 404]
        assert refusal(lambda: list(client.pull("absent", stream=True)))[0] == 404
        status, message = refusal(client.delete, "tiny")
        assert status == 400 and "Ollama" in message
    assert state_of(machine.ollama.root) == before


def test_a_model_is_pulled_from_the_hub(machine, gguf):
    with contextlib.closing(MockHub()) as hub:
        hub.files["model-Q8_0.gguf"] = gguf.read_bytes()
        machine.env["HF_ENDPOINT"] = hub.url
        with talking(machine, FLAG) as (_, client):
            assert client.pull(f"hf.co/{REPO}:Q8_0").status == "success"
            assert f"{REPO}:Q8_0" in names(client.list())


def test_a_download_that_fails_ends_its_stream_with_the_error(machine, registry, gguf):
    blob = registry.store.blob({"digest": digest_of(gguf.read_bytes())})
    blob.write_bytes(gguf.read_bytes()[:-1] + b"!")
    with talking(machine, FLAG) as (_, client):
        steps = client.pull("far", stream=True)
        assert next(steps).status == "pulling manifest"
        assert refusal(list, steps)[1]
        assert names(client.list()) == ["tiny:latest"]


def test_a_name_chooses_no_host_and_no_file(machine, registry, gguf):
    with contextlib.closing(MockHub()) as other, talking(machine, FLAG) as (_, client):
        address = other.url.removeprefix("http://")
        for name in (f"{address}/library/far", f"{other.url}/library/far", str(gguf)):
            assert refusal(client.pull, name, insecure=True)[0] == 400
            assert refusal(client.delete, name)[0] in (400, 404)
        assert other.requests == registry.requests == [] and gguf.exists()


def test_no_other_origin_may_change_models(machine, registry):
    with talking(machine, FLAG, "--cors-origins", "*", "--allowed-hosts", "*") as (server, _):
        strangers = [{"Origin": origin} for origin in ("https://a.example", "null", "app://a")]
        strangers += [{"Origin": "http://a.example", "Host": "a.example"}]
        for headers in strangers:
            assert server.request("GET", "/api/tags", headers=headers)[0] == 200
            for method, path in [*CHANGES, ("OPTIONS", "/api/delete")]:
                status, reply, _ = server.request(method, path, {"model": "far"}, headers)
                assert status == 403 and "origin" in reply["error"]
        assert registry.requests == []
        body, own = {"name": "far", "stream": False}, {"Origin": server.url}
        assert [server.request(*change, body, own)[0] for change in CHANGES] == [200, 200]


def test_origins_are_apps_and_those_that_the_flag_lists(machine):
    machine.env |= {"OLLAMA_ORIGINS": "*", "OLLAMA_HOST": "0.0.0.0"}
    apps = {"app://obsidian.md", "tauri://localhost", "vscode-webview://a1"}
    listed = {"http://localhost:3000", "https://a.b.example"}
    others = {"null", "file://", "http://localhost.example", "https://ab.example", "https://app"}
    for flags, admitted in (
        ([], apps),
        (["--cors-origins", "http://localhost:*,https://*.b.example"], apps | listed),
    ):
        with talking(machine, *flags) as (server, _):
            statuses = {
                origin: server.request("GET", "/api/tags", headers={"Origin": origin})[0]
                for origin in apps | listed | others
            }
        assert statuses == {o: 200 if o in admitted else 403 for o in statuses}
        assert "OLLAMA_HOST has no effect" in "".join(server.log)

"""The models on a machine: listing, naming, removing and pulling them."""

import fcntl
import json
import os
import shutil
from pathlib import Path

import embedder_models
import model_support as support
import pytest
from mock_hub import REPO, MockHub
from ollama_support import Machine, MockRegistry, digest_of, state_of

FOLDER, HUB, PULLED, OLLAMA = range(4)
GENERATES, EMBEDS, RERANKS, TOOLS, THINKS, INFILLS = 1, 2, 4, 8, 16, 32


@pytest.fixture(scope="module")
def tiny(forerun, tmp_path_factory):
    """A folder, and two GGUF files of it."""
    root = tmp_path_factory.mktemp("tiny")
    support.save(support.random_model(), root / "folder")
    for kind in ("q8_0", "q4_0"):
        forerun.quantize(root / "folder", kind, root / f"{kind}.gguf")
    return root


@pytest.fixture
def machine(build, tmp_path):
    return Machine(build, tmp_path / "home")


@pytest.fixture
def hub(machine, tiny):
    server = MockHub()
    small, large = (tiny / "q4_0.gguf").read_bytes(), (tiny / "q8_0.gguf").read_bytes()
    server.files = {"m-Q4_0.gguf": small, "m-Q8_0.gguf": large, "sub/é x-Q4_0.gguf": small}
    server.files |= {"mmproj-F16.gguf": large + b"\0", "draft-m-Q2_K.gguf": small + b"\0"}
    machine.env["HF_ENDPOINT"] = server.url
    yield server
    server.close()


@pytest.fixture
def registry(machine, tmp_path):
    server = MockRegistry(tmp_path / "registry")
    machine.env |= {"FORERUN_REGISTRY": server.url, "HF_TOKEN": "hf_secret"}
    yield server
    server.close()


def files_in(folder):
    return {path for path in folder.rglob("*") if path.is_symlink() or path.is_file()}


# ---- Listing and finding ----


def test_a_row_has_the_details(machine, tiny):
    path = machine.ollama.add("m:1b", tiny / "q4_0.gguf", system="Hi", license="Free")
    (row,) = machine.models().values()
    info = json.loads(machine.forerun("info", "-m", "m:1b", "--json").stdout)
    assert row == {
        "name": "m:1b",
        "path": str(path),
        "problem": None,
        "source": OLLAMA,
        "bytes": sum(blob.stat().st_size for blob in (machine.ollama.root / "blobs").iterdir()),
        "digest": digest_of(path.read_bytes()).removeprefix("sha256:"),
        "architecture": "llama",
        "format": "gguf",
        "quantization": "Q4_0",
        "context": info["trained_context"],
        "parameters": info["parameters"],
        "abilities": GENERATES,
    }
    shown = machine.store("show", path)
    assert (shown["system"], shown["license"]) == ("Hi", "Free")
    assert shown["model_info"]["tokenizer.ggml.tokens"] is None
    assert machine.store("show", path, "all")["model_info"]["tokenizer.ggml.tokens"]
    assert {t["name"] for t in shown["tensors"]} == set(support.Gguf(tiny / "q4_0.gguf").tensors)


def test_abilities_are_seen_in_a_long_vocabulary(machine, tiny):
    file = support.Gguf(tiny / "q4_0.gguf")
    file.keys["tokenizer.ggml.tokens"] = [f"t{i}" * (i % 30) for i in range(9000)]
    file.keys["tokenizer.ggml.tokens"].append("<|fim_prefix|>")
    file.keys["tokenizer.ggml.token_type"] = [1] * 9001
    file.keys["tokenizer.chat_template"] = "{{ tools }}<think>"
    machine.ollama.add("m", file.write(machine.home / "m.gguf"))
    assert machine.models()["m:latest"]["abilities"] == GENERATES | TOOLS | THINKS | INFILLS


def test_every_layout_is_read(machine, tiny):
    store = machine.ollama
    whole = store.manifest(tiny / "q4_0.gguf")
    mlx = {"runner": "mlx", "layers": [store.layer("tensor", "x")]}
    store.put("old", whole)
    store.put("old", "{", layout="manifests-v2/ollama.com")
    store.put("user/m:Q4", whole)
    store.put("owner/repo:Q4_0", whole, layout="manifests/hf.co")
    store.put("a/b", whole, layout="manifests-v2/example.org%3A5000")
    store.put("inline", {"manifests": [mlx, whole | {"runner": "ggml"}]})
    store.put("listed", {"manifests": [mlx, store.layer("", whole) | {"runner": "llamacpp"}]})
    link = store.place("new:1b", layout="manifests-v2/ollama.com")
    link.symlink_to(os.path.relpath(store.blob(store.layer("", whole)), link.parent))
    before = state_of(store.root)
    names = {"old:latest", "user/m:Q4", "hf.co/owner/repo:Q4_0", "example.org:5000/a/b:latest"}
    names |= {"inline:latest", "listed:latest", "new:1b"}
    assert set(machine.models()) == names
    for name in [*names, "owner/repo:q4_0", "OLD", "https://ollama.com/library/new:1b"]:
        machine.forerun("info", "-m", name)
    assert state_of(store.root) == before

    del machine.env["OLLAMA_MODELS"]
    (machine.home / ".ollama").mkdir()
    store.root.rename(machine.home / ".ollama/models")
    assert set(machine.models()) >= names


def test_a_name_is_found_by_ollamas_rules_and_is_never_a_path(machine, tiny):
    machine.ollama.add("llama3.2", tiny / "q4_0.gguf")
    machine.ollama.add("qwen3:4B", tiny / "q4_0.gguf")
    same = ["llama3.2", "LLaMA3.2:Latest", "library/llama3.2", "ollama.com/library/llama3.2"]
    for name in [*same, "registry.ollama.ai/library/llama3.2:latest"]:
        assert machine.store("find", name)[0]["name"] == "llama3.2:latest"
    assert machine.store("find", "qwen3:4b")[0]["name"] == "qwen3:4B"
    assert "did you mean qwen3:4B?" in machine.refusal("find", "qwen3")
    assert "did you mean llama3.2:latest?" in machine.refusal("find", "lama3.2")
    for name in (tiny / "q4_0.gguf", "../library/llama3.2", "", ":", "hf.co/llama3.2"):
        assert "not found" in machine.refusal("find", name)


def test_a_mistyped_path_downloads_nothing(machine, registry, tiny):
    registry.store.add("model", tiny / "q4_0.gguf")
    machine.ollama.add("modal", tiny / "q4_0.gguf")
    for name in ("model.gguf", "./model", "models/a/b", "/model"):
        message = machine.forerun("info", "-m", name, status=2).stderr
        assert f"{name}: no such file" in message and "pull" not in message
    message = machine.forerun("info", "-m", "model", status=2).stderr
    assert "forerun pull model" in message and "did you mean modal:latest?" in message
    assert not registry.requests


def test_a_folder_of_models(machine, tiny):
    root = machine.home / "models"
    for name in ("a.gguf", "one/x.gguf", "one/mmproj.gguf", "one/draft-x.gguf", "by/repo/a.gguf"):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(tiny / "q4_0.gguf", root / name)
    (root / "linked").symlink_to(tiny / "folder")
    (root / "broken.gguf").write_text("<html>")
    support.Gguf(tiny / "q4_0.gguf").write(root / "split.gguf", split_max_tensors=8)
    models = machine.models(f"dir={root}")
    assert set(models) == {"a", "one", "by/repo/a.gguf", "linked", "split"}
    assert models["split"]["bytes"] == sum(part.stat().st_size for part in root.glob("split*"))
    assert models["linked"]["format"] == "safetensors"
    assert "HTML" in machine.refusal("find", "broken", f"dir={root}")
    assert machine.store("find", "A:latest", f"dir={root}")[0]["path"] == str(root / "a.gguf")
    assert "never changes" in machine.refusal("remove", "a", f"dir={root}")
    assert "no such file" in machine.refusal("list", "", "dir=nowhere")


def test_the_cache_lists_each_whole_quantisation(machine, hub, tiny):
    hub.others["owner/folder"] = {p.name: p.read_bytes() for p in (tiny / "folder").iterdir()}
    for name in ["owner/folder", *(f"{REPO}:{file}" for file in hub.files)]:
        machine.store("pull", name)
    own = machine.home / ".cache/huggingface/hub/models--owner--folder/.forerun"
    shutil.copy(tiny / "q4_0.gguf", own / "folder-0123-q4_0_gptq-v1.gguf")
    (own / "folder-0123-q4_0_gptq-v1.gguf.xxh3").touch()
    models = machine.models()
    names = {f"{REPO}:{tag}" for tag in ("Q4_0", "Q8_0", "sub/é x-Q4_0.gguf")}
    assert set(models) == names | {"owner/folder", "owner/folder:q4_0_gptq"}
    for name, model in models.items():
        assert machine.run("tests/resolve", name, "offline").stdout.strip() == model["path"]
    assert machine.store("find", f"hf.co/{REPO}")[0]["name"] == f"{REPO}:Q8_0"

    Path(models[f"{REPO}:Q8_0"]["path"]).resolve().unlink()
    assert set(machine.models()) == set(models) - {f"{REPO}:Q8_0"}
    assert "lacks m-Q8_0.gguf" in machine.refusal("find", f"{REPO}:Q8_0")


@pytest.mark.parametrize(("kind", "ability"), [("gemma", EMBEDS), ("xlm-reranker", RERANKS)])
def test_an_embedder_comes_with_its_modules(machine, hub, tmp_path, kind, ability):
    folder = embedder_models.make(kind, tmp_path).folder
    hub.files = {str(path.relative_to(folder)): path.read_bytes() for path in files_in(folder)}
    snapshot = Path(machine.store("pull", REPO))
    assert {str(path.relative_to(snapshot)) for path in files_in(snapshot)} == set(hub.files)
    assert machine.models()[REPO]["abilities"] == ability


@pytest.mark.parametrize(
    ("name", "file"),
    [
        (f"hf.co/{REPO}", "m-Q8_0.gguf"),
        (f"HF.co/{REPO}:latest", "m-Q8_0.gguf"),
        (f"huggingface.co/{REPO}:q4_0", "m-Q4_0.gguf"),
        (f"https://huggingface.co/{REPO}/", "m-Q8_0.gguf"),
        (f"https://www.huggingface.co/{REPO}/tree/main#files", "m-Q8_0.gguf"),
        (f"https://huggingface.co/{REPO}/tree/main/sub", "é x-Q4_0.gguf"),
        (f"https://huggingface.co/{REPO}/blob/main/README.md", "m-Q8_0.gguf"),
        (f"https://huggingface.co/{REPO}/blob/main/sub/%C3%A9%20x-Q4_0.gguf", "é x-Q4_0.gguf"),
        (f"https://huggingface.co/{REPO}/resolve/main/m-Q4_0.gguf?download=true", "m-Q4_0.gguf"),
        (f"https://huggingface.co/{REPO}?show_file_info=m-Q4_0.gguf", "m-Q4_0.gguf"),
    ],
)
def test_a_pasted_address_names_a_model(machine, hub, name, file):
    path = machine.run("tests/resolve", name).stdout.strip()
    assert path.endswith(f"/{file}")
    assert machine.store("find", name)[0]["path"] == path


def test_a_name_cannot_choose_the_host(machine, hub, registry, tiny):
    other = registry.storage_url
    names = [f"{other}/a/b", f"{other.removeprefix('http://')}/a/b", "a/../b", "ollama.com/../x"]
    for name in [*names, tiny / "q4_0.gguf", "a:b/c", "a:../b", "hf.co/a"]:
        assert machine.run("tests/store", "pull", name).returncode == 101, name
    assert '"v2"' in machine.refusal("pull", f"https://huggingface.co/{REPO}/tree/v2")
    assert not hub.requests and not registry.requests


# ---- What is broken ----


def break_layer(**changes):
    return lambda store, m: m | {"layers": [m["layers"][0] | changes]}


def with_layer(kind, content):
    return lambda store, m: m | {"layers": [*m["layers"], store.layer(kind, content)]}


BROKEN = {
    "damaged: invalid JSON": lambda store, m: "{",
    "not a JSON object": lambda store, m: [],
    "schemaVersion 3": lambda store, m: m | {"schemaVersion": 3},
    "no list of layers": lambda store, m: m | {"layers": 1},
    "no model layer": lambda store, m: m | {"layers": []},
    '"sha256:../../x"': break_layer(digest="sha256:../../x"),
    '"/etc/passwd"': break_layer(digest="/etc/passwd"),
    "model layer is missing": break_layer(digest="sha256:" + "0" * 64),
    "instead of 5": break_layer(size=5),
    "no count of bytes": break_layer(size=-5),
    "not a GGUF file": lambda store, m: store.manifest("text"),
    "names 2 GGUF files": lambda store, m: m | {"layers": m["layers"] * 2},
    "MLX's format": lambda store, m: store.manifest(tensor="x"),
    "in MLX's": lambda store, m: {"manifests": [m | {"runner": "mlx"}]},
    "cloud model": lambda store, m: store.manifest(config={"remote_host": "h"}) | {"layers": None},
    "params layer: expected an object": with_layer("params", []),
    "temperature is not a number": with_layer("params", {"temperature": "hot"}),
    "top_k is not a whole number": with_layer("params", {"top_k": 1.5}),
    "mirostat is 7": with_layer("params", {"mirostat": 7}),
    "stop is not a list of strings": with_layer("params", {"stop": [1]}),
    "message 1 needs": with_layer("messages", [{"role": "user"}]),
    "has images": with_layer("messages", [{"role": "user", "content": "", "images": ["AA=="]}]),
}


def test_a_broken_model_says_why_and_hides_no_other(machine, tiny):
    store = machine.ollama
    whole = store.manifest(tiny / "q4_0.gguf")
    store.put("good", whole)
    for i, spoil in enumerate(BROKEN.values()):
        store.put(f"m{i}", spoil(store, whole))
    os.mkfifo(store.place("pipe"))
    store.place("dangling").symlink_to("nowhere")
    (store.root / "manifests/stray").write_text("{}")
    assert set(machine.models()) == {"good:latest"}
    models = machine.models("all")
    assert len(models) == len(BROKEN) + 3
    for i, words in enumerate(BROKEN):
        assert words in models[f"m{i}:latest"]["problem"]
        assert words in machine.forerun("info", "-m", f"m{i}", status=2).stderr


# ---- Removing ----


def test_removing_from_the_cache_keeps_what_is_shared(machine, hub):
    for tag in ("Q4_0", "Q8_0", "sub/é x-Q4_0.gguf"):
        machine.store("pull", f"{REPO}:{tag}")
    folder = machine.home / ".cache/huggingface/hub/models--owner--model"
    assert "give the whole name" in machine.refusal("remove", REPO)

    before = files_in(folder)
    plan = machine.store("plan", f"{REPO}:q8_0")
    assert (plan["bytes"], plan["kept"]) == (len(hub.files["m-Q8_0.gguf"]), 0)
    assert files_in(folder) == before
    assert machine.store("remove", f"{REPO}:Q8_0") == plan
    assert before - files_in(folder) == set(map(Path, plan["paths"]))

    plan = machine.store("remove", f"{REPO}:Q4_0")
    assert (plan["bytes"], plan["kept"]) == (0, len(hub.files["m-Q4_0.gguf"]))
    (last,) = machine.models()
    machine.store("remove", last)
    assert not folder.exists()


def test_removal_keeps_a_quantised_copy_and_another_download(machine, hub, tiny):
    hub.files = {path.name: path.read_bytes() for path in (tiny / "folder").iterdir()}
    folder = Path(machine.store("pull", REPO)).parents[1]
    copy = Path(shutil.copy(tiny / "q4_0.gguf", folder / ".forerun/m-0123-q4_0_gptq-v1.gguf"))
    Path(f"{copy}.xxh3").touch()
    machine.store("remove", REPO)
    assert set(machine.models("all")) == {f"{REPO}:q4_0_gptq"}

    partial = folder / "blobs/0123.incomplete"
    partial.parent.mkdir()
    partial.write_text("another quantisation")
    machine.store("remove", f"{REPO}:q4_0_gptq")
    assert partial.exists() and not copy.exists()
    machine.store("remove", REPO)
    assert not folder.exists()


def test_removal_keeps_a_linked_folder_of_blobs(machine, hub):
    blobs = Path(machine.store("pull", REPO)).parents[2] / "blobs"
    shared = blobs.rename(machine.home / "shared")
    blobs.symlink_to(shared)
    before = state_of(shared)
    machine.store("remove", REPO)
    assert before and state_of(shared) == before and not machine.models("all")


def test_removal_follows_no_link_out_of_the_cache(machine, hub, tiny):
    link = Path(machine.store("pull", REPO))
    outside = Path(shutil.copy(link, machine.home / link.resolve().name))
    link.unlink()
    link.symlink_to(outside)
    (link.parents[2] / "elsewhere").symlink_to(machine.ollama.root)
    machine.ollama.add("m", tiny / "q4_0.gguf")
    before = state_of(machine.ollama.root)
    machine.store("remove", REPO)
    assert "ollama rm m:latest" in machine.refusal("remove", "m")
    assert outside.is_file() and state_of(machine.ollama.root) == before
    assert not link.parents[2].exists()


# ---- Pulling ----


def test_a_pull_is_kept_in_our_own_store(machine, registry, tiny):
    manifest = registry.store.add("m:1b", tiny / "q4_0.gguf", system="Hi", projector="eyes")
    before = state_of(machine.ollama.root)
    path = Path(machine.store("pull", "M:1b"))
    assert path.is_relative_to(machine.pulled) and path.read_bytes() == manifest.read_bytes()
    assert json.loads((machine.pulled / "store.json").read_text()) == {"format_version": 1}
    assert state_of(machine.ollama.root) == before
    assert machine.models()["m:1b"]["source"] == PULLED
    assert not any("Authorization" in request.headers for request in registry.requests)
    assert any(digest_of(b"eyes") in request.path for request in registry.requests)

    registry.requests.clear()
    machine.forerun("info", "-m", "m:1b")
    assert not registry.requests
    machine.store("pull", "m:1b")
    assert [request.path for request in registry.requests] == ["/v2/library/m/manifests/1b"]
    assert "no such model or tag" in machine.refusal("pull", "m")

    (machine.pulled / "store.json").write_text('{"format_version": 2}')
    for verb in ("pull", "find", "remove"):
        assert "format version 2" in machine.refusal(verb, "m:1b")


def test_an_address_on_ollama_com_downloads_a_listed_manifest(machine, registry, tiny):
    store = registry.store
    listed = store.layer("", store.manifest(tiny / "q4_0.gguf")) | {"runner": "llamacpp"}
    store.put("user/m", {"manifests": [listed]})
    machine.forerun("info", "-m", "https://ollama.com/user/m")
    assert machine.store("pull", "user/m") == machine.models()["user/m:latest"]["path"]


def test_a_pull_resumes_and_appears_only_when_whole(machine, registry, tiny):
    data = (tiny / "q8_0.gguf").read_bytes()
    digest, half = digest_of(data), len(data) // 2
    registry.store.add("m", data)
    registry.faults[digest] = [{"body": data[:-1] + b"x"}]
    assert "damaged" in machine.refusal("pull", "m")
    registry.faults[digest] = [{"cut": half, "stall": True}]
    assert "cancelled" in machine.refusal("pull", "m", f"cancel_at={half}")
    assert not machine.models()
    machine.forerun("info", "-m", "ollama.com/library/m")
    assert not files_in(machine.pulled / "manifests/unfinished")
    assert registry.ranges(digest) == [None, None, f"bytes={half}-"]
    assert (machine.pulled / "blobs" / digest.replace(":", "-")).read_bytes() == data


def test_an_abandoned_pull_is_listed_and_can_be_removed(machine, registry, tiny):
    registry.store.add("whole", tiny / "q4_0.gguf", system="Shared")
    machine.store("pull", "whole")
    before = files_in(machine.pulled / "blobs")
    data = (tiny / "q8_0.gguf").read_bytes()
    registry.store.add("m", data, system="Shared", license="Its own")
    registry.faults[digest_of(data)] = [{"cut": 5000, "stall": True}]
    assert "cancelled" in machine.refusal("pull", "m", "cancel_at=5000")
    assert machine.models("all")["m:latest"]["bytes"] > 5000
    assert "has not finished" in machine.forerun("list", "m").stderr
    assert "has not finished" in machine.forerun("info", "-m", "m", status=2).stderr
    machine.forerun("rm", "m", "--yes")
    assert files_in(machine.pulled / "blobs") == before
    assert set(machine.models("all")) == {"whole:latest"}


def test_what_cannot_run_is_not_pulled(machine, registry, tiny):
    store = registry.store
    whole = store.manifest(tiny / "q4_0.gguf")
    for words in ('"sha256:../../x"', "MLX's format", "cloud model", "mirostat is 7"):
        store.put("m", BROKEN[words](store, whole))
        assert words in machine.refusal("pull", "m")
    other = support.Gguf(tiny / "q4_0.gguf")
    other.keys["general.architecture"] = "mamba"
    store.add("m", other.write(machine.home / "other.gguf"))
    assert "'mamba'" in machine.refusal("pull", "m")
    assert not machine.models("all") and not files_in(machine.pulled / "blobs")


def test_blobs_last_as_long_as_a_model_names_them(machine, registry, tiny):
    def blobs():
        return {blob.read_bytes() for blob in (machine.pulled / "blobs").iterdir()}

    for name, system in (("a", "old"), ("b", "other"), ("a", "new")):
        registry.store.add(name, tiny / "q4_0.gguf", system=system)
        machine.store("pull", name)
    assert b"old" not in blobs() and b"new" in blobs()
    with open(machine.pulled / ".locks/store") as lock:
        fcntl.flock(lock, fcntl.LOCK_SH)
        assert "under way" in machine.refusal("remove", "a")
    assert machine.store("remove", "a")["kept"] > (tiny / "q4_0.gguf").stat().st_size
    assert set(machine.models()) == {"b:latest"} and b"new" not in blobs()
    machine.store("remove", "b")
    assert not blobs()

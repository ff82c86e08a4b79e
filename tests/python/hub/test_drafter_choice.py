"""Which drafter a model gets, and when one is downloaded.

The command is linked with tests/c/small_catalog.c, whose drafters a mock hub serves.
"""

import ctypes
import fcntl
import hashlib
import json
import os
import shutil
import struct
import subprocess
import sys
from contextlib import ExitStack

import numpy as np
import pytest
from gguf import GGUFWriter
from mock_hub import REPO, MockHub, blob_name
from safetensors.numpy import load_file, save_file
from server_support import END, Server, write_tokenizer

GENERAL, PAIR, SIBLING = "lab/general", "lab/tiny_eagle3", "lab/small-GGUF"
ADVICE = "forerun pull --drafter"
MODEL = "Tiny-1.5-8B-Q8_0.gguf"
OTHER = "Other-2B-Q8_0.gguf"
ANSWER = ["-p", "Hi", "-n", 6, "--seed", 1, "-t", 1, "--draft-min", 3, "--draft-max", 3]


def random(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32) / shape[-1] ** 0.5


def write_folder(folder, layers, width, family="llama", experts=0, context=256):
    ones = np.ones(width, np.float32)
    block = {"input_layernorm.weight": ones, "post_attention_layernorm.weight": ones}
    block |= {f"self_attn.{name}_proj.weight": random(width, width) for name in "qkvo"}
    if family == "qwen2":
        block |= {f"self_attn.{name}_proj.bias": random(width) for name in "qkv"}
    dense = [f"mlp.{name}_proj" for name in ("gate", "up", "down")]
    routed = [f"block_sparse_moe.experts.{e}.w{i}" for e in range(experts) for i in (1, 2, 3)]
    block |= {f"{name}.weight": random(width, width) for name in routed or dense}
    if experts:
        block["block_sparse_moe.gate.weight"] = random(experts, width)
    tensors = {f"model.layers.{i}.{k}": v.copy() for i in range(layers) for k, v in block.items()}
    tensors |= {"model.embed_tokens.weight": random(END + 1, width), "model.norm.weight": ones}
    folder.mkdir(parents=True)
    save_file(tensors, folder / "model.safetensors")
    config = {"model_type": family, "vocab_size": END + 1, "num_hidden_layers": layers}
    config |= {"hidden_size": width, "intermediate_size": width, "tie_word_embeddings": True}
    config |= {"num_attention_heads": 2, "num_key_value_heads": 2}
    config |= {"num_local_experts": experts, "num_experts_per_tok": 1} if experts else {}
    (folder / "config.json").write_text(json.dumps(config | {"max_position_embeddings": context}))
    write_tokenizer(folder)
    return folder


def write_head(path, width):
    """EAGLE-3, as llama.cpp stores it."""
    writer = GGUFWriter(path, "eagle3")
    writer.add_block_count(1)
    writer.add_context_length(256)
    writer.add_embedding_length(width)
    writer.add_feed_forward_length(width)
    writer.add_head_count(2)
    writer.add_layer_norm_rms_eps(1e-6)
    writer.add_vocab_size(END + 1)
    inputs = {f"blk.0.attn_{name}": 2 for name in "qkv"} | {"fc": 3, "blk.0.attn_output": 1}
    for name, count in (inputs | {f"blk.0.ffn_{n}": 1 for n in ("gate", "up", "down")}).items():
        writer.add_tensor(f"{name}.weight", random(width, count * width))
    for name in ("blk.0.attn_norm", "blk.0.attn_norm_2", "blk.0.ffn_norm", "output_norm"):
        writer.add_tensor(f"{name}.weight", np.ones(width, np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path.read_bytes()


@pytest.fixture(scope="module")
def files(forerun, tmp_path_factory):
    root = tmp_path_factory.mktemp("drafters")

    def gguf(name, *shape, **settings):
        folder = write_folder(root / name, *shape, **settings)
        return forerun.quantize(folder, "q8_0", root / f"{name}.gguf", "-t", 1).read_bytes()

    general = write_folder(root / "general", 2, 32)
    return {
        "target": gguf("target", 12, 64),
        "long": gguf("long", 12, 64, context=1 << 20),
        "wide": gguf("wide", 6, 96),
        "qwen2": gguf("qwen2", 12, 64, family="qwen2"),
        "mixture": gguf("mixture", 2, 64, family="mixtral", experts=16),
        "small": gguf("small", 2, 32),
        "head": write_head(root / "head.gguf", 64),
        "wide head": write_head(root / "wide-head.gguf", 96),
        "general": {path.name: path.read_bytes() for path in sorted(general.iterdir())},
    }


@pytest.fixture
def hub(files):
    server = MockHub()
    server.files = {OTHER: files["target"]}
    server.others = {
        GENERAL: dict(files["general"]),
        PAIR: {"head.gguf": files["head"]},
        SIBLING: {"small-Q8_0.gguf": files["small"]},
    }
    yield server
    server.close()


class User:
    def __init__(self, build, home, hub, files):
        self.program = build.resolve() / "tests" / "small_catalog" / "forerun"
        self.home, self.hub, self.files = home, hub, files
        pin = sorted(files["general"].items(), key=lambda file: file[0].startswith("model"))
        pin = " ".join(f"{path} {blob_name(path, data)} {len(data)}" for path, data in pin)
        self.env = {"HOME": str(home), "HF_ENDPOINT": hub.url, "FORERUN_TEST_PIN": pin}
        self.general = home / ".cache/huggingface/hub/models--lab--general"

    def has(self, **kinds):
        """Writes files, given as kind=name or kind=[names], and returns the first's name."""
        placed = [(kind, name) for kind, names in kinds.items() for name in np.ravel(names)]
        for kind, name in placed:
            (self.home / name).parent.mkdir(parents=True, exist_ok=True)
            (self.home / name).write_bytes(self.files[kind.replace("_", " ")])
        return placed[0][1]

    def start(self, *arguments):
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        command = [self.program, *map(str, arguments)]
        return subprocess.Popen(command, env=self.env, cwd=self.home, errors="replace", **pipes)

    def __call__(self, *arguments, status=0):
        process = self.start(*arguments)
        out, err = process.communicate(timeout=60)
        assert process.returncode == status, err
        return out, err

    def choice(self, model, *flags):
        before = len(self.hub.requests)
        found = json.loads(self("info", "-m", model, "--json", *flags)[0])["drafter"]
        assert len(self.hub.requests) == before
        return found

    def chosen(self, model, *flags):
        found = self.choice(model, *flags)
        return found["source"], found["path"] and os.path.basename(found["path"])

    def run(self, model, *flags):
        """The tokens, the learned drafters that guessed, and standard error."""
        out, err = self("run", "-m", model, *ANSWER, "--json", *flags)
        found = json.loads(out)
        guessed = {name for name, counts in found["drafters"].items() if counts["drafted"]}
        return found["tokens"], guessed & {"model", "eagle"}, err

    def downloads(self):
        return [r.path[1:] for r in self.hub.requests if r[:2] == ("storage", "GET")]


@pytest.fixture
def user(build, tmp_path, hub, files):
    return User(build, tmp_path, hub, files)


def warnings(err):
    return [line for line in err.splitlines() if "warning" in line]


# ---- The general drafter ----


def test_a_local_file_is_advised_and_then_uses_what_was_pulled(user, hub):
    model = user.has(target=OTHER)
    tokens, guessed, err = user.run(model)
    assert not guessed and err.count(ADVICE) == 1 and not warnings(err)
    assert ADVICE in user("info", "-m", model)[0]
    assert user("pull", model)[0] == f"{model}\n"
    assert not hub.requests and not user.general.exists()

    out, err = user("pull", "--drafter")
    assert os.path.isfile(out[:-1]) and f"model.safetensors of {GENERAL}, 1 MiB" in err
    assert all("/resolve/bbbb" in r.path for r in hub.requests if r.server == "hub")
    hub.requests.clear()
    again, guessed, err = user.run(model)
    assert (again, guessed) == (tokens, {"model"}) and ADVICE not in err
    assert user.run(model, "-t", 2)[:2] == (tokens, {"model"})  # other threads then prepare it
    assert user.choice(model)["path"] == out[:-1] and out[:-1] in user("info", "-m", model)[0]
    assert user("pull", "--drafter") == (out, "")
    assert not hub.requests


def test_it_serves_on_a_gpu_too(user, stand_in):
    model = user.has(target=OTHER)
    user("pull", "--drafter")
    user.env["LD_LIBRARY_PATH"] = stand_in
    assert user.run(model, "--device", "cuda")[:2] == (user.run(model)[0], {"model"})


@pytest.mark.parametrize(
    "flags", [["--no-auto-draft"], ["--spec", "none"], ["--spec", "ngram"], ["-md", "h.gguf"]]
)
def test_settings_that_leave_no_choice(user, flags):
    model = user.has(target=OTHER, head="h.gguf")
    assert ADVICE not in user.run(REPO, *flags)[2]
    assert user.downloads() == [OTHER]
    user("pull", "--drafter")
    given = "-md" in flags
    assert user.run(model, *flags)[1] == ({"eagle"} if given else set())
    assert user.choice(model, *flags)["source"] == ("given" if given else "none")


def test_a_list_of_drafters_takes_only_those_kinds(user):
    model = user.has(target=OTHER, head="eagle3-Other-2B.gguf")
    assert (
        "needs a draft model" in user("run", "-m", model, *ANSWER, "--spec", "model", status=2)[1]
    )
    user("pull", "--drafter")
    assert user.run(model, "--spec", "model")[1] == {"model"}
    assert user.run(model, "--spec", "eagle")[1] == {"eagle"}


@pytest.mark.parametrize("kind", ["small", "mixture"])
def test_a_model_with_cheap_steps_gets_neither_drafter_nor_advice(user, hub, kind):
    assert len(user.files["mixture"]) > len(user.files["target"])
    hub.files = {OTHER: user.files[kind]}
    assert ADVICE not in user.run(REPO)[2] and user.downloads() == [OTHER]
    user("pull", "--drafter")
    assert not user.run(REPO)[1] and "would not pay" in user.choice(REPO)["passed_over"][0]


def test_a_drafter_never_shortens_the_context(user):
    model, tight = user.has(long=OTHER), ["--memory-mib", 64]

    def context(*flags):
        _, guessed, err = user.run(model, *tight, *flags)
        return int(err.split(", context ")[1].split(",")[0]), guessed, err

    whole, _, err = context()
    assert ADVICE not in err
    user("pull", "--drafter")
    assert context()[:2] == (whole, set())
    assert "would shorten the context" in user.choice(model, *tight)["passed_over"][0]
    assert context("-c", 256)[:2] == (256, {"model"})
    refusal = user("run", "-m", model, *ANSWER, *tight, "-c", 1 << 20, status=2)[1]
    longest = int(refusal.split("has room for ")[1].split()[0])
    assert context("-c", longest)[:2] == (longest, set())


@pytest.mark.parametrize("damage", ["cut", "overwritten", "no checksum", "removed"])
def test_the_source_stands_in_for_a_damaged_copy_until_a_pull(user, hub, damage):
    model = user.has(target=OTHER)
    copy = user.home / user("pull", "--drafter")[0][:-1]
    whole, checksum = copy.read_bytes(), copy.with_suffix(".gguf.xxh3")
    os.utime(checksum, (1, 1))  # file times are coarse
    if damage in ("cut", "overwritten"):
        copy.write_bytes(b"junk" if damage == "cut" else whole[:-4000] + b"\xff" * 4000)
    else:
        (copy if damage == "removed" else checksum).unlink()
    hub.requests.clear()

    def cache():
        return {path: path.lstat().st_mtime_ns for path in user.general.parent.rglob("*")}

    before = cache()
    assert user.chosen(model) == ("general", "b" * 40)
    _, guessed, err = user.run(model, "-t", 2)
    assert guessed == {"model"} and ADVICE in err and not warnings(err) and cache() == before
    user("pull", "--drafter", "--offline")
    assert copy.read_bytes() == whole and ADVICE not in user.run(model)[2] and not hub.requests


def test_a_pull_mends_what_a_run_cannot_see(user):
    copy = user.home / user("pull", "--drafter")[0][:-1]
    whole = copy.read_bytes()
    (weights,) = user.general.glob("snapshots/*/model.safetensors")
    for path in (copy, weights):
        path.write_bytes(path.read_bytes()[:-4] + b"1234")
        os.utime(path, (1, 1))  # as when the disk did it
    assert "is damaged" in user("pull", "--drafter", "--offline", status=2)[1]
    user("pull", "--drafter")
    assert copy.read_bytes() == whole


def test_only_a_pull_waits_for_a_pull_and_it_clears_up_after_one_that_was_killed(user):
    model = user.has(target=OTHER)
    copy = user.home / user("pull", "--drafter")[0][:-1]
    unfinished = copy.rename(copy.with_name(".forerun-1-0.tmp"))
    (path,) = user.general.parent.glob(f".locks/*/{copy.name}.lock")
    with path.open() as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        pull = user.start("pull", "--drafter")
        assert "waiting for" in pull.stderr.readline()
        assert user.run(model)[1] == {"model"} and unfinished.exists()
    assert pull.communicate(timeout=60)[0] == f"{copy}\n" and not unfinished.exists()


def test_a_cache_that_cannot_take_the_copy_fails_only_its_own_pull(user):
    user.general.mkdir(parents=True)
    (user.general / ".forerun").touch()
    assert "cannot write" in user("pull", "--drafter", status=1)[1]
    _, guessed, err = user.run(REPO)
    assert guessed == {"model"} and "cannot write" in warnings(err)[0]
    assert not warnings(user.run(REPO)[2])


def test_other_bytes_than_the_pinned_ones_are_refused(user, hub):
    weights = hub.others[GENERAL]["model.safetensors"]
    hub.others[GENERAL]["model.safetensors"] = weights[:-4] + b"1234"
    assert "arrived damaged" in user("pull", "--drafter", status=1)[1]
    out, err = user("pull", REPO)
    assert out.endswith(f"/{OTHER}\n") and out.count("\n") == 1 and len(warnings(err)) == 1
    assert user.choice(REPO)["source"] == "none"
    assert "offline mode forbids" in user("pull", "--drafter", "--offline", status=1)[1]


def test_processes_share_one_copy_in_a_cache_that_others_can_read(user):
    pulls = [user.start("pull", "--drafter") for _ in range(3)]
    assert len({pull.communicate(timeout=60)[0] for pull in pulls}) == 1
    assert [pull.returncode for pull in pulls] == [0, 0, 0] and len(user.downloads()) == 1
    assert len(list(user.general.glob(".forerun/*"))) == 2 and not (user.general / "refs").exists()
    code = "import huggingface_hub as h; c = h.scan_cache_dir(); print(len(c.repos), c.warnings)"
    assert subprocess.check_output([sys.executable, "-c", code], env=user.env) == b"1 []\n"


# ---- When it fetches ----


@pytest.mark.parametrize("command", ["pull", "run", "serve"])
def test_a_download_brings_its_drafter(user, hub, command):
    if command == "serve":
        own = {"HF_HUB_CACHE": str(user.general.parent), "HF_HUB_OFFLINE": "0"}
        with Server(user.program.parent, REPO, env=user.env | own) as server:
            server.wait_until_ready()
        err = "".join(server.log)
    elif command == "run":
        _, guessed, err = user.run(REPO)
        assert guessed == {"model"}
    else:
        out, err = user("pull", REPO)
        assert out.endswith(f"/{OTHER}\n") and out.count("\n") == 1
    assert f"of {GENERAL}, 1 MiB" in err and ADVICE not in err
    assert user.downloads() == [OTHER, f"{GENERAL}/model.safetensors"]


@pytest.mark.parametrize(
    "command", [["pull", "--no-auto-draft"], ["info"], ["tokenize", "-p", "a"]], ids=lambda c: c[0]
)
def test_a_cached_model_fetches_nothing_until_it_is_pulled(user, hub, command):
    user(*command, "-m", REPO)
    assert user.downloads() == [OTHER]
    hub.requests.clear()
    assert ADVICE in user.run(REPO)[2]
    user("pull", REPO, "--offline")
    assert not hub.requests
    user("pull", REPO)
    assert user.choice(REPO)["source"] == "general"


def test_a_repository_gives_one_drafter_and_no_second_model(user, hub, files):
    heads = ["eagle3-Other-2B-BF16.gguf", "EAGLE3/Other-2B-Q8_0.gguf", "eagle3-Other-7B-Q8_0.gguf"]
    hub.files |= dict.fromkeys(heads, files["head"])
    whole = "Other-2B-MTP-Q4_K_M.gguf"
    hub.files[whole] = files["wide"]
    assert user("pull", REPO)[0].endswith(f"aaaa/{OTHER}\n")
    (snapshot,) = user.home.glob(".cache/*/*/models--owner--model/snapshots/*")
    assert {str(p.relative_to(snapshot)) for p in snapshot.rglob("*.gguf")} == {OTHER, heads[1]}
    assert user.choice(REPO)["source"] == "repository" and not user.general.exists()
    assert user.run(REPO)[1] == {"eagle"}


def test_a_pull_mends_a_drafter_that_was_cut_short(user, hub, files):
    hub.files["eagle3-Other-2B.gguf"] = files["head"]
    user("pull", REPO)
    os.truncate(user.choice(REPO)["path"], 1000)
    _, guessed, err = user.run(REPO)
    assert not guessed and len(warnings(err)) == 1
    user("pull", REPO)
    assert user.run(REPO)[1] == {"eagle"}


def test_a_repository_cannot_name_a_file_outside_its_snapshot(user, hub, files):
    hub.files["../../../../../../eagle3.gguf"] = files["head"]
    user.has(head="eagle3.gguf")
    assert not warnings(user("pull", REPO)[1]) and user.choice(REPO)["source"] == "general"


@pytest.mark.parametrize(
    ("spec", "name", "fetched"),
    [("ngram,draft-simple", MODEL, [f"{GENERAL}/model.safetensors"]), ("eagle", OTHER, [])],
)
def test_nothing_is_fetched_that_a_list_has_no_use_for(user, hub, files, spec, name, fetched):
    hub.files = {name: files["target"]}
    user("run", "-m", REPO, *ANSWER, "--spec", spec, status=0 if fetched else 2)
    assert user.downloads() == [name, *fetched]


def test_each_kind_gives_way_to_the_next(user, hub, files):
    hub.files = {MODEL: files["qwen2"]}
    for name in (PAIR, SIBLING):
        user("pull", name)
    user("pull", "--drafter")
    model = user.has(qwen2=MODEL, head="eagle3-Tiny-1.5-8B.gguf")
    cache = user.general.parent
    places = {
        "beside": user.home / "eagle3-Tiny-1.5-8B.gguf",
        "published": next(cache.glob("*tiny_eagle3/snapshots/*/head.gguf")),
        "sibling": next(cache.glob("*small-GGUF/snapshots/*/small-Q8_0.gguf")),
    }
    for damaged, (source, path) in enumerate(places.items()):
        assert user.chosen(model) == (source, path.name)
        _, guessed, err = user.run(model)
        assert guessed == {"model" if source == "sibling" else "eagle"}
        assert len(warnings(err)) == damaged
        path.write_bytes(b"junk" + path.read_bytes()[4:])
    assert user.choice(model)["source"] == "general" and len(user.choice(model)["passed_over"]) == 3


@pytest.mark.parametrize(
    ("kind", "name", "fetched"),
    [
        ("target", "Tiny_Tiny1.5-8b.i1-Q4_K_M.gguf", [f"{PAIR}/head.gguf"]),
        ("wide", MODEL, [f"{GENERAL}/model.safetensors"]),
        ("target", "Tiny-1.5-8B-Coder-Q8_0.gguf", [f"{GENERAL}/model.safetensors"]),
        ("qwen2", OTHER, [f"{SIBLING}/small-Q8_0.gguf"]),
    ],
)
def test_only_the_best_of_the_catalog_is_fetched(user, hub, files, kind, name, fetched):
    hub.files = {name: files[kind]}
    user("pull", REPO)
    assert user.downloads() == [name, *fetched]


@pytest.mark.parametrize("fault", ["gone", "of another shape"])
def test_a_published_drafter_that_fails_gives_way(user, hub, files, fault):
    hub.files = {MODEL: files["target"]}
    hub.others[PAIR] = {"head.gguf": files["wide head"]}
    if fault == "gone":
        del hub.others[PAIR]
    assert user.run(REPO)[1] == {"model"}


# ---- Beside a file ----


@pytest.mark.parametrize(
    ("name", "is_taken"),
    [
        ("eagle3-Tiny-1.5-8B-Q8_0.gguf", True),
        ("tiny1.5_8b_EAGLE3.bf16.gguf", True),
        ("eagle3.gguf", True),
        ("eagle/Tiny-1.5-8B.gguf", True),
        ("eagle3-Tiny-1.6-8B.gguf", False),
        ("eagle3-Tiny-1.5-80B.gguf", False),
        ("eagle3-Tiny-1.5-8B-Coder.gguf", False),
        ("Tiny-1.5-8B-beagle.gguf", False),
        ("elsewhere/eagle3.gguf", False),
    ],
)
def test_names_tell_whose_a_head_is(user, name, is_taken):
    model = user.has(target=[f"in/{MODEL}", "in/Tiny-1.5-8B-Coder-Q8_0.gguf"], head=f"in/{name}")
    assert user.choice(model)["path"] == (f"in/{name}" if is_taken else None)


def test_shapes_tell_where_names_do_not(user):
    model = user.has(
        target=[MODEL, "draft-Tiny-1.5-8B.gguf"],
        small=["Tiny-1.5-8B-MTP-Q2_K.gguf", "Tiny-1.5-0.1B-draft.gguf"],
        wide_head="eagle3-Tiny-1.5-8B.gguf",
    )
    assert user.chosen(model) == ("beside", "Tiny-1.5-0.1B-draft.gguf")
    passed = user.choice(model)["passed_over"]
    for line, words in zip(passed, ["no draft head", "width 96", "would not pay"], strict=True):
        assert words in line
    _, guessed, err = user.run(model)
    assert guessed == {"model"} and not warnings(err)


def test_a_folder_finds_a_folder(user):
    write_folder(user.home / "Tiny", 12, 64)
    write_folder(user.home / "Tiny-draft", 2, 32)
    assert user.chosen("Tiny/") == ("beside", "Tiny-draft")
    shutil.move(user.home / "Tiny-draft", user.home / "Tiny/draft")
    assert user.chosen(user.home / "Tiny") == ("beside", "draft")


def test_other_folders_are_not_taken_for_its_drafter(user):
    for name in ("Tiny-8B", "Tiny-8B-Coder"):
        write_folder(user.home / name, 12, 64)
    user.has(head=["Tiny-8B-Coder-eagle3.gguf", "Other-2B-eagle3/model.gguf"])
    (user.home / "assistant").mkdir()
    (user.home / "assistant/config.json").write_text("{}")
    assert user.chosen("Tiny-8B-Coder") == ("beside", "Tiny-8B-Coder-eagle3.gguf")
    _, guessed, err = user.run("Tiny-8B")
    assert not guessed and not warnings(err)


@pytest.mark.parametrize("spelling", ["Tiny-1.5-8B/", "Tiny-1.5-8B/."])
def test_a_folder_has_its_name_however_it_is_typed(user, spelling):
    write_folder(user.home / "Tiny-1.5-8B", 12, 64)
    user("pull", PAIR)
    assert user.choice(spelling)["source"] == "published"


def test_weights_that_are_not_numbers_change_no_answer(user):
    model = user.has(target=MODEL)
    tokens = user.run(model)[0]
    small = user.files["small"]
    nan = struct.pack("<e", float("nan"))
    (user.home / "draft.gguf").write_bytes(small[:-12000] + nan * 6000)
    assert user.run(model)[0] == tokens


def test_commands_that_do_not_decode_load_none(user):
    model = user.has(target=MODEL)
    (user.home / "draft.gguf").write_bytes(b"junk")
    (user.home / "text").write_text("some words to score " * 4)
    assert warnings(user.run(model)[2])
    for command in (["perplexity", "-f", "text", "-t", 1], ["tokenize", "-p", "a"]):
        err = user(*command, "-m", model)[1]
        assert not warnings(err) and ADVICE not in err


# ---- Ollama's store ----


@pytest.mark.parametrize("form", ["manifests", "manifests-v2", "list", "bad digest", "other model"])
def test_an_ollama_manifest_names_the_drafter(user, files, form):
    store = user.home / "store"

    def layer(kind, data):
        digest = hashlib.sha256(data).hexdigest()
        (store / "blobs").mkdir(parents=True, exist_ok=True)
        (store / "blobs" / f"sha256-{digest}").write_bytes(data)
        return {"mediaType": f"application/vnd.ollama.image.{kind}", "digest": f"sha256:{digest}"}

    def blob(item):
        return store / "blobs" / item["digest"].replace(":", "-")

    model, draft = layer("model", files["target"]), layer("draft", files["head"])
    layers = [layer("model", files["wide"]) if form == "other model" else model, dict(draft)]
    if form == "bad digest":
        (store / "blobs/sha256-").mkdir()
        layers[1]["digest"] = f"sha256:/../{blob(draft).name}"
    manifest = json.dumps({"schemaVersion": 2, "layers": layers}).encode()
    if form == "list":
        manifest = json.dumps({"manifests": [{"layers": None}, layer("", manifest)]}).encode()
    folder = store / ("manifests-v2" if form == "manifests-v2" else "manifests") / "host/library/m"
    folder.mkdir(parents=True)
    (folder / "junk").write_text("{")
    os.mkfifo(folder / "pipe")
    (folder / "latest").symlink_to(blob(layer("", manifest)))
    (user.home / "link.gguf").symlink_to(blob(model))

    before = sorted(store.rglob("*"))
    named = form not in ("bad digest", "other model")
    expected = ("manifest", blob(draft).name) if named else ("none", None)
    assert user.chosen(blob(model)) == user.chosen("link.gguf") == expected
    assert user.run(blob(model))[1] == ({"eagle"} if named else set())
    assert sorted(store.rglob("*")) == before


# ---- The real catalog ----


def test_python_gets_the_same_choice(user, monkeypatch):
    import forerun as fr

    monkeypatch.setenv("HF_HUB_CACHE", str(user.home / "cache"))
    monkeypatch.setenv("HF_ENDPOINT", user.hub.url)
    monkeypatch.setenv("HF_HUB_OFFLINE", "0")
    model = user.home / user.has(target=MODEL, head="eagle3.gguf")
    with fr.Model(model, threads=1) as opened:
        assert opened.drafter.source == "beside"
        assert opened.drafter.path == str(user.home / "eagle3.gguf")
    with fr.Model(model, threads=1, no_auto_draft=True) as opened:
        assert (opened.drafter.source, opened.drafter.path) == ("none", None)
    assert not user.hub.requests
    with pytest.raises(fr.NotFoundError, match="SmolLM2-135M-Instruct"):
        fr.pull_drafter()


def test_python_shows_a_repositorys_names_as_text(user, hub, files, monkeypatch, capsys):
    import forerun as fr

    monkeypatch.setenv("HF_HUB_CACHE", str(user.home / "cache"))
    monkeypatch.setenv("HF_ENDPOINT", hub.url)
    monkeypatch.setenv("HF_HUB_OFFLINE", "0")
    hub.files["\x1b[2J/eagle3.gguf"] = files["head"]
    with fr.Model(REPO, threads=1) as opened:
        assert opened.drafter.source == "repository"
    assert r"downloading \x1b[2J/eagle3.gguf" in capsys.readouterr().err


def write_hollow_folder(folder):
    """A billion parameters and a vast context, in a file that takes no room."""
    write_folder(folder, 16, 32, context=1 << 20)
    config = json.loads((folder / "config.json").read_text())
    config |= {"hidden_size": 3072, "intermediate_size": 3072, "vocab_size": 151936}
    config |= {"num_attention_heads": 24, "num_key_value_heads": 24}
    (folder / "config.json").write_text(json.dumps(config))
    header, end = {}, 0
    for name, tensor in load_file(folder / "model.safetensors").items():
        shape = [3072 if size == 32 else 151936 for size in tensor.shape]
        start, end = end, end + 2 * int(np.prod(shape))
        header[name] = {"dtype": "BF16", "shape": shape, "data_offsets": [start, end]}
    text = json.dumps(header).encode()
    (folder / "model.safetensors").write_bytes(struct.pack("<Q", len(text)) + text)
    os.truncate(folder / "model.safetensors", 8 + len(text) + end)
    return folder


@pytest.mark.parametrize("sequences", [b"1", b"8"])
def test_a_context_that_fills_the_memory_leaves_it_room(smol135, tmp_path, monkeypatch, sequences):
    """Even for its source. `info` plans for one request, so this asks the library."""
    from forerun import _abi, _drafter, _library, _options

    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path))
    model, lib = bytes(write_hollow_folder(tmp_path / "model")), _library.library()
    with ExitStack() as owned:
        spelled = [(b"memory_budget", b"%d" % (8 << 30)), (b"sequences", sequences)]
        settings = ctypes.c_void_p(_options.make_settings(owned, spelled))
        options, target = _abi.fr_runtime_options(), ctypes.c_void_p()
        opening = (ctypes.byref(options), True, ctypes.byref(target))
        _library.call(lib.fr_open_model, model, settings, *opening)
        owned.callback(lib.fr_model_close, target)

        def choice():
            found = ctypes.POINTER(_abi.fr_drafter_choice)()
            _library.call(lib.fr_describe_drafter, target, settings, ctypes.byref(found))
            owned.callback(lib.fr_drafter_choice_free, found)
            return _drafter.read_drafter(found.contents)

        assert choice().wants_general
        snapshots = tmp_path / "models--HuggingFaceTB--SmolLM2-135M-Instruct/snapshots"
        snapshots.mkdir(parents=True)
        (snapshots / "12fd25f77366fa6b3b4b768ec3050bf629380bac").symlink_to(smol135)
        assert choice().passed_over == () and choice().source == "general"


def test_no_model_of_these_tests_can_take_a_drafter_from_the_cache(forerun, smol135):
    """The largest of them is the general drafter's own source."""
    found = forerun.json("info", "-m", smol135)["drafter"]
    assert found["source"] == "none" and not found["wants_general"]
    assert "would not pay" in found["passed_over"][-1]


def test_the_pinned_files_are_the_published_ones(forerun, smol135, hub, tmp_path):
    """All but the weights, whose hash the download would check in the same way."""
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    hub.others[name] = {path.name: path.read_bytes() for path in smol135.glob("*.json")}
    env = {"HF_HUB_CACHE": str(tmp_path), "HF_ENDPOINT": hub.url, "HF_HUB_OFFLINE": "0"}
    assert "has no model.safetensors" in forerun("pull", "--drafter", env=env, status=2).stderr
    (lock,) = [path for path in tmp_path.rglob("*.lock") if len(path.stem) == 64]
    assert lock.stem == (smol135 / "model.safetensors").resolve().name

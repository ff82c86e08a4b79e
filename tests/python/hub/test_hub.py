"""fr_resolve against a mock hub, and against huggingface_hub in the same cache."""

import fcntl
import json
import random
import re
import shutil
import socket
import ssl
import subprocess
import sys
from collections import namedtuple
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from gguf import GGUFWriter
from mock_hub import REPO, MockHub, blob_name

ARGUMENT, MALFORMED, UNSUPPORTED, NOT_FOUND, IO, NETWORK, CANCELLED = 1, 2, 3, 4, 7, 8, 9
WEIGHTS = "model.safetensors"
INDEX = "model.safetensors.index.json"
DATA = random.Random(1).randbytes(1_000_000)
SMALL = {
    "config.json": b'{"model_type": "llama"}',
    "generation_config.json": b'{"eos_token_id": 2}',
    "tokenizer.json": b'{"model": {}}',
    "tokenizer_config.json": b'{"bos_token": "<s>"}',
    "chat_template.jinja": b"",
    "additional_chat_templates/tool_use.jinja": b"{{ tools }}",
}
UNWANTED = ["README.md", "tokenizer.model", "consolidated.safetensors", "onnx/config.json"]
SHARDS = {f"model-0000{i}-of-00002.safetensors": DATA[i::2] for i in (1, 2)}
PARTS = [f"Q6_K/m-Q6_K-0000{i}-of-00003.gguf" for i in (1, 2, 3)]
GGUFS = ["m-BF16.gguf", "m-F16.gguf", "m-IQ4_XS.gguf", "m.q4_0.gguf", "m-UD-Q4_K_M.gguf"]
GGUFS += ["m-Q4_K_M.gguf", "m-Q8_0.gguf", "mmproj-Q5_0.gguf", "é #?%-Q2_K.gguf", *PARTS[::-1]]

Result = namedtuple("Result", "status text progress")


def sharded(*names):
    weight_map = {f"tensor{i}": name for i, name in enumerate(names * 2)}
    return SMALL | SHARDS | {INDEX: json.dumps({"weight_map": weight_map}).encode()}


def named(paths):
    return {path: path.encode() for path in paths}


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}


class User:
    def __init__(self, build, home, hub):
        self.driver = build.resolve() / "tests" / "resolve"
        self.home = home
        self.env = {"HOME": str(home), "HF_ENDPOINT": hub.url, "HF_HUB_DISABLE_TELEMETRY": "1"}
        self.env["FORERUN_REGISTRY"] = "none"
        self.cache = home / ".cache/huggingface/hub"
        self.folder = self.cache / "models--owner--model"
        self.snapshot = self.folder / "snapshots" / hub.commit
        self.blob = self.folder / "blobs" / blob_name(WEIGHTS, DATA)
        self.partial = self.blob.with_suffix(".incomplete")

    def start(self, command, env):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        return subprocess.Popen(command, env=self.env | env, cwd=self.home, **pipes)

    def resolve(self, name, *flags, **env):
        process = self.start([self.driver, name, *flags], env)
        out, progress = process.communicate(timeout=60)
        assert out.count("\n") == 1, progress
        steps = [line.split("\t") for line in progress.splitlines()]
        return Result(process.returncode and process.returncode - 100, out[:-1], steps)

    def gets(self, name=REPO, *flags, **env):
        result = self.resolve(name, *flags, **env)
        assert result.status == 0, result
        return Path(result.text)

    def fails(self, status, words, name=REPO, *flags, **env):
        result = self.resolve(name, *flags, **env)
        assert result.status == status and words in result.text, result

    def pull(self, *before):
        """The command, as a process that is still running."""
        return self.start([*before, self.driver.parents[1] / "forerun", "pull", REPO], {})

    def python(self, code, **env):
        process = self.start([sys.executable, "-c", f"import huggingface_hub as hf\n{code}"], env)
        out, errors = process.communicate(timeout=60)
        assert process.returncode == 0, errors
        return out.splitlines()


@pytest.fixture
def hub():
    server = MockHub()
    server.files = SMALL | named(UNWANTED) | {WEIGHTS: DATA}
    yield server
    server.close()


@pytest.fixture
def user(build, tmp_path, hub):
    return User(build, tmp_path, hub)


@pytest.fixture
def dead_endpoint():
    """A port that is ours, and on which nothing listens."""
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{reserved.getsockname()[1]}"


# ---- Names ----


def test_local_paths_never_reach_the_network(user, hub):
    (user.home / REPO).mkdir(parents=True)
    assert user.gets(REPO, "refresh") == Path(REPO)
    for name in ["a/m.gguf", "./a", "../a", "/a/b", "~/a", "a", "a/b/c", "a/", "a--b/c", "a/b c"]:
        user.fails(NOT_FOUND, f"{name}: no such file", name)
    user.fails(ARGUMENT, "empty", "")
    user.fails(ARGUMENT, "must follow the colon", "a/b:")
    assert not hub.requests


@pytest.mark.parametrize("routes", [{"model", "tree"}, {"model"}, set()])
@pytest.mark.parametrize("wanted", [SMALL | {WEIGHTS: DATA}, sharded(*SHARDS)])
def test_fetches_only_what_is_needed_and_only_once(user, hub, routes, wanted):
    hub.routes, hub.files = routes, named(UNWANTED) | wanted
    assert user.gets() == user.snapshot
    assert contents(user.snapshot) == wanted
    assert contents(user.folder / "blobs") == {blob_name(*file): file[1] for file in wanted.items()}
    hub.requests.clear()
    assert user.gets() == user.gets(REPO, "offline") == user.snapshot
    assert not hub.requests


def test_tokenizer_only_is_not_taken_for_the_model(user, hub):
    del hub.files["tokenizer.json"]
    files = contents(user.gets(REPO, "tokenizer_only"))
    assert "tokenizer.model" in files and WEIGHTS not in files
    assert user.gets(REPO, "tokenizer_only", "offline") == user.snapshot
    user.fails(NETWORK, f"the cache lacks {WEIGHTS}", REPO, "offline")
    assert contents(user.gets())[WEIGHTS] == DATA


@pytest.mark.parametrize(
    ("tag", "paths"),
    [
        ("", ["m-Q4_K_M.gguf"]),
        (":f16", ["m-F16.gguf"]),
        (":Q4_0", ["m.q4_0.gguf"]),
        (":ud-q4_k_m", ["m-UD-Q4_K_M.gguf"]),
        (":q2_k", ["é #?%-Q2_K.gguf"]),
        (":m-BF16.gguf", ["m-BF16.gguf"]),
        (":q6_k", PARTS),
        (f":{PARTS[1]}", PARTS),
    ],
)
def test_gguf_is_picked_by_tag(user, hub, tag, paths):
    hub.files = named(GGUFS)
    assert user.gets(REPO + tag) == user.gets(REPO + tag, "offline") == user.snapshot / paths[0]
    assert contents(user.snapshot) == named(paths)


def test_default_gguf_does_not_depend_on_what_is_cached(user, hub):
    hub.files = named(["m-Q2_K.gguf", "m-Q8_0.gguf"])
    user.gets(REPO + ":Q2_K")
    assert user.gets().name == "m-Q8_0.gguf"


@pytest.mark.parametrize(
    "head",
    [
        *(f"{kind}-m-Q8_0.gguf" for kind in ("eagle3", "dflash", "DFlash2", "draft")),
        *("mtp-m-Q6_K.gguf", "dspark/dspark-m-Q6_K.gguf", "MTP/m-Q6_K-MTP.gguf"),
        *("m-Q6_K.eagle3.gguf", "m-mtp-Q4_K_M.gguf"),
    ],
)
def test_a_head_is_not_taken_for_the_model_beside_it(user, hub, head):
    hub.files = named([head, *PARTS])
    assert user.gets(f"{REPO}:{head}") == user.snapshot / head
    assert user.gets() == user.gets(REPO + ":Q6_K") == user.snapshot / PARTS[0]
    hub.commit, hub.files = "b" * 40, named([head])
    assert user.gets(REPO, "refresh") == user.snapshot.with_name(hub.commit) / head


def test_a_tag_that_only_a_drafter_has(user, hub):
    hub.files = named(["MTP/m-BF16-MTP.gguf", *PARTS])
    user.fails(NOT_FOUND, "only MTP/m-BF16-MTP.gguf has the tag BF16", REPO + ":BF16")
    assert user.gets(REPO + ":BF16-MTP").name == "m-BF16-MTP.gguf"


@pytest.mark.parametrize(
    "names",
    [
        ["m-UD-Q4_K_XL", "m-IQ4_XS", "m-Q5_K_M", "m-UD-IQ2_M", "m", "BF16/m-BF16", "m-F32"],
        ["m-MTP-Q4_0", "m-MTP-BF16"],
        ["m-Q4_K_M-imatrix", "m-imatrix-IQ3_S", "m-f16"],
    ],
)
def test_the_default_is_the_type_nearest_to_four_bits(user, hub, names):
    others = ["imatrix", "imatrix_unsloth", "m-BF16.imatrix", "MMPROJ-m-Q8_0", "mtp-m-Q8_0"]
    for i, name in enumerate(names):
        hub.commit, hub.files = f"{i}" * 40, named(f"{n}.gguf" for n in sorted(others + names[i:]))
        assert user.gets(REPO, "refresh") == user.snapshot.with_name(hub.commit) / f"{name}.gguf"


def test_gguf_by_name_needs_no_listing(user, hub):
    hub.routes, hub.files = set(), named(GGUFS)
    name = f"{REPO}:{PARTS[0]}"
    assert user.gets(name) == user.gets(name, "offline") == user.snapshot / PARTS[0]
    assert contents(user.snapshot) == named(PARTS)


def test_llama_cpps_flag_for_a_file(build, user, hub):
    hub.files = named(GGUFS)
    command = [build.resolve() / "forerun", "pull", "-hf", f"{REPO}:Q8_0", "-hff", "m-F16.gguf"]
    path, errors = user.start(command, {}).communicate()
    assert Path(path.strip()).name == "m-F16.gguf", errors


def test_says_what_there_is_instead(user, hub):
    user.fails(NOT_FOUND, "set `quant`", REPO + ":q4_0")
    user.fails(NOT_FOUND, "owner/modle: no such file, folder or repository", "owner/modle")
    hub.files = named(GGUFS)
    for tag in [":Q4_K", ":Q5_0"]:
        tags = "BF16, F16, IQ4_XS, q4_0, Q4_K_M, Q8_0, Q2_K, Q6_K"
        user.fails(NOT_FOUND, f"the tags are {tags}", REPO + tag)
    hub.files = SMALL | named(["pytorch_model.bin"])
    user.fails(UNSUPPORTED, f"nor config.json with {WEIGHTS}; pytorch_model.bin is a pickle")
    assert not user.cache.exists()


# ---- What cannot run ----


def downloads(hub):
    return [request.path[1:] for request in hub.requests if request.server == "storage"]


@pytest.mark.parametrize(
    ("name", "change", "words"),
    [
        ("config.json", {"quantization_config": {"quant_method": "awq"}}, "says awq"),
        ("config.json", {"architectures": ["NewForCausalLM"], "model_type": "new"}, "'new'"),
        ("tokenizer.json", {"model": {"type": "WordLevel", "vocab": {}}}, "WordLevel"),
        ("tokenizer.json", None, "tekken.json is not supported"),
    ],
)
def test_a_folder_is_refused_before_its_weights(user, hub, scripted_model, name, change, words):
    whole = contents(scripted_model)
    hub.files = whole | {"tekken.json": b"{}"}
    if change:
        hub.files[name] = json.dumps(json.loads(whole[name]) | change).encode()
    else:
        del hub.files[name]
    result = user.resolve(REPO)
    assert result.status == UNSUPPORTED and words in result.text, result
    assert str(user.cache) not in result.text and not downloads(hub)
    hub.commit, hub.files = "b" * 40, whole
    assert contents(user.gets()) == whole


@pytest.mark.parametrize("ending", ["weight_scale_2", "pre_quant_scale", "scales", "qweight"])
def test_a_quantised_folder_is_known_by_its_index(user, hub, scripted_model, ending):
    """NVIDIA's and MLX's folders may have no quantization_config."""
    name = f"model.layers.1.mlp.up_proj.{ending}"
    index = {"weight_map": dict.fromkeys(["lm_head.weight", name], next(iter(SHARDS)))}
    hub.files = contents(scripted_model) | SHARDS | {INDEX: json.dumps(index).encode()}
    del hub.files[WEIGHTS]
    user.fails(UNSUPPORTED, name)
    assert not downloads(hub)


@pytest.fixture(scope="module")
def gguf(forerun, scripted_model, tmp_path_factory):
    path = tmp_path_factory.mktemp("hub") / "m.gguf"
    return forerun.quantize(scripted_model, "q8_0", path).read_bytes()


def with_private_type(gguf):
    at = gguf.index(b"blk.1.ffn_up.weight") + len("blk.1.ffn_up.weight") + 4 + 2 * 8
    return gguf[:at] + (139).to_bytes(4, "little") + gguf[at + 4 :]


@pytest.mark.parametrize(
    ("spoil", "words"),
    [(lambda gguf: gguf.replace(b"llama", b"vicun"), "vicun"), (with_private_type, "type 139")],
)
def test_a_gguf_file_is_refused_by_its_header(user, hub, gguf, spoil, words):
    name, weights = "m-Q8_0.gguf", bytes(8 << 20)
    hub.files = {name: spoil(gguf) + weights}
    result = user.resolve(REPO, "progress")
    assert result.status == UNSUPPORTED and words in result.text, result
    assert max(int(step[1]) for step in result.progress) < 2 << 20
    assert str(user.cache) not in result.text and not contents(user.folder / "blobs")
    user.gets(REPO, "tokenizer_only")

    hub.commit, hub.files = "b" * 40, {name: gguf + weights}
    assert user.gets(REPO, "refresh").read_bytes() == hub.files[name]


def test_a_later_part_is_refused_by_its_header(user, hub, gguf):
    hub.files = named(PARTS) | {PARTS[1]: with_private_type(gguf)}
    user.fails(UNSUPPORTED, "type 139")
    assert downloads(hub) == PARTS[:2]


def test_a_split_model_is_refused_by_its_first_part(user, hub, tmp_path):
    writer = GGUFWriter(tmp_path / "m.gguf", "vicun", split_max_tensors=1, small_first_shard=True)
    writer.add_tensor("token_embd.weight", np.zeros((2, 2), np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    hub.files = {path.name: path.read_bytes() for path in tmp_path.glob("*.gguf")}
    user.fails(UNSUPPORTED, "vicun")
    assert downloads(hub) == ["m-00001-of-00002.gguf"]


# ---- The cache ----


@pytest.mark.parametrize(
    ("env", "root"),
    [
        ({"XDG_CACHE_HOME": "~/x", "HF_HOME": ""}, "x/huggingface/hub"),
        ({"XDG_CACHE_HOME": "~/x", "HF_HOME": "~/h"}, "h/hub"),
        ({"HF_HOME": "~/h", "HF_HUB_CACHE": "~/c"}, "c"),
    ],
)
def test_cache_variables(user, env, root):
    assert user.gets(**env).parents[2] == user.home / root


def test_python_uses_what_we_fetched(user, hub):
    user.gets()
    code = f"""print(hf.snapshot_download("{REPO}"))
print(hf.hf_hub_download("{REPO}", "{WEIGHTS}"))
scan = hf.scan_cache_dir()
print(len(scan.repos), scan.warnings)"""
    expected = [str(user.snapshot), str(user.snapshot / WEIGHTS), "1 []"]
    assert user.python(code, HF_HUB_OFFLINE="1") == expected


@pytest.mark.parametrize(
    "code",
    [
        f'hf.snapshot_download("{REPO}", ignore_patterns="onnx/*")',
        f'for name in {list(sharded())}: hf.hf_hub_download("{REPO}", name)',
    ],
    ids=["snapshot", "files"],
)
def test_we_use_what_python_fetched_if_it_is_whole(user, hub, code):
    hub.files = sharded(*SHARDS)
    user.python(code)
    hub.requests.clear()
    assert user.gets() == user.snapshot
    for name in [*SHARDS, INDEX, "config.json", "tokenizer.json", "tokenizer_config.json"]:
        (user.snapshot / name).rename(user.home / "aside")
        user.fails(NETWORK, "HF_HUB_OFFLINE", HF_HUB_OFFLINE="true")
        (user.home / "aside").rename(user.snapshot / name)
    assert not hub.requests


@pytest.mark.parametrize("config", [{"num_hidden_layers": 1}, {"speculators_model_type": "eagle3"}])
def test_a_head_without_a_listing_needs_no_tokenizer(user, hub, config):
    hub.files = {"config.json": json.dumps(config).encode(), WEIGHTS: DATA}
    user.gets()
    shutil.rmtree(user.folder / ".forerun")
    assert user.gets(REPO, "offline") == user.snapshot
    (user.snapshot / "config.json").write_text('{"num_hidden_layers": 2}')
    user.fails(NETWORK, "the cache lacks tokenizer.json", REPO, "offline")


def test_missing_or_cut_files_are_fetched_again(user):
    wanted = contents(user.gets())
    for name in wanted:
        (user.snapshot / name).resolve().unlink()
        user.fails(NETWORK, f"the cache lacks {name}", REPO, "offline")
        assert contents(user.gets()) == wanted
    user.blob.write_bytes(DATA[:100])
    assert contents(user.gets()) == wanted


def test_a_missing_gguf_part_is_noticed(user, hub):
    hub.files = named(PARTS[:2])
    user.fails(NOT_FOUND, f"has no {PARTS[2]}")
    user.fails(NETWORK, "forbids downloads", REPO, "offline")


def test_refresh_keeps_the_old_model_until_the_new_is_whole(user, hub, dead_endpoint):
    user.gets()
    hub.commit, hub.files["tokenizer.json"] = "b" * 40, b"{}"
    hub.faults["tokenizer.json"] = [{"code": 400}]
    user.fails(NETWORK, "cannot reach", REPO, "refresh", HF_ENDPOINT=dead_endpoint)
    user.fails(NETWORK, "offline", REPO, "refresh", "offline")
    user.fails(NETWORK, "HTTP 400", REPO, "refresh")
    assert user.gets() == user.snapshot
    assert user.gets(REPO, "refresh") == user.gets() == user.snapshot.with_name(hub.commit)
    assert hub.ranges(WEIGHTS) == [None]


def test_an_earlier_snapshot_serves_unless_it_is_another_branch(user, hub):
    hub.files = named(GGUFS)
    first = user.gets(REPO + ":Q8_0")
    hub.commit = "b" * 40
    user.gets(REPO + ":F16")
    assert user.gets(REPO + ":Q8_0", "offline") == first
    (user.folder / "refs/experiment").write_text(first.parent.name)
    user.fails(NETWORK, "lacks m-Q8_0.gguf", REPO + ":Q8_0", "offline")


def test_damaged_records_are_survived(user):
    user.gets()
    next((user.folder / ".forerun").iterdir()).write_text("{")
    for ref in [b"\xef\xbb\xbf" + b"a" * 40 + b"\r\n", b"", b"../..", b"\xff"]:
        (user.folder / "refs/main").write_bytes(ref)
        assert user.gets(REPO, "offline") == user.snapshot


def test_unwritable_cache(user):
    (user.home / "file").touch()
    user.fails(IO, "cannot write", HF_HOME="~/file")


@pytest.mark.parametrize("path", ["../../../out.gguf", "/out.gguf", "a/../../out.gguf"])
def test_paths_that_leave_the_cache_are_refused(user, hub, path):
    hub.files = named([path])
    user.fails(MALFORMED, "would leave the cache")
    hub.files = sharded(path) | named([path])
    user.fails(MALFORMED, "would leave the cache")
    assert not list(user.home.rglob("out*"))


def test_commits_and_etags_that_leave_the_cache_are_refused(user, hub):
    hub.routes, hub.etag = {"model"}, "../out"
    user.fails(NETWORK, "no usable ETag")
    hub.commit, hub.etag = "../out", None
    user.fails(NETWORK, "did not come from a Hugging Face hub")
    assert not list(user.home.rglob("out*"))


# ---- Transfers ----


def test_cancel_then_resume(user, hub):
    hub.faults[WEIGHTS] = [{"cut": 300_000, "stall": True}]
    user.fails(CANCELLED, "cancelled", REPO, "cancel_at=300000")
    assert not user.blob.exists() and not (user.snapshot / WEIGHTS).is_symlink()
    result = user.resolve(REPO, "progress")
    done = [int(step[1]) for step in result.progress if step[0] == WEIGHTS]
    assert done == sorted(done) and result.progress[-1] == [WEIGHTS, "1000000", "1000000"]
    assert hub.ranges(WEIGHTS) == [None, "bytes=300000-"]
    assert user.blob.read_bytes() == DATA and not user.partial.exists()


@pytest.mark.parametrize(
    ("faults", "starts"),
    [
        ([{"cut": 10}] * 5, [0, 10, 20, 30, 40, 50]),
        ([{"cut": 10}, {"ignore_range": True}], [0, 10]),
        ([{"cut": 10}, {"start": 5}], [0, 10, 0]),
        ([{"cut": 10}, {"code": 416}], [0, 10, 0]),
        ([{"code": 429, "headers": {"Retry-After": 1}}, {"code": 503}], [0, 0, 0]),
        ([{"cut": 0, "stall": True}], [0, 0]),
    ],
)
def test_recovers_within_one_run(user, hub, faults, starts):
    hub.faults[WEIGHTS] = list(faults)
    assert contents(user.gets(HF_HUB_DOWNLOAD_TIMEOUT="1"))[WEIGHTS] == DATA
    assert hub.ranges(WEIGHTS) == [f"bytes={start}-" if start else None for start in starts]


@pytest.mark.parametrize(
    ("left", "ranges"), [(b"wrong", ["bytes=5-", None]), (DATA, []), (DATA + b"!", [None])], ids=len
)
def test_partial_files_are_checked(user, hub, left, ranges):
    user.partial.parent.mkdir(parents=True)
    user.partial.write_bytes(left)
    assert contents(user.gets())[WEIGHTS] == DATA
    assert hub.ranges(WEIGHTS) == ranges


@pytest.mark.parametrize("path", [WEIGHTS, "config.json"])
def test_wrong_contents_never_get_the_final_name(user, hub, path):
    data = hub.files[path]
    for body, words in [(data[::-1], "hash"), (data + b"!", "more arrived"), (data[:9], "only 9")]:
        hub.faults[path] = [{"body": body}]
        user.fails(NETWORK, words)
        assert not (user.folder / "blobs" / blob_name(path, data)).exists()
        assert not (user.snapshot / path).is_symlink()
    assert contents(user.gets())[path] == data


def test_retries_are_bounded(user, hub):
    hub.refusal = (429, {})
    user.fails(NETWORK, "too many requests")
    assert len(hub.requests) == 4
    hub.refusal = (429, {"Retry-After": 3600})
    user.fails(NETWORK, "try again in 3600 s, or set HF_TOKEN")
    hub.refusal = (429, {"RateLimit": '"api";r=0;t=301'})
    user.fails(NETWORK, "too many requests (HTTP 429); try again in 301 s")
    assert len(hub.requests) == 6
    hub.refusal = (302, {"Location": "/again"})
    user.fails(NETWORK, "redirects without end")


def test_a_connection_that_drops_before_any_answer_is_tried_again(user, hub):
    hub.drops, hub.faults["config.json"] = 2, [{"cut": 5}]
    assert contents(user.gets()) == SMALL | {WEIGHTS: DATA}
    assert hub.drops == 0 and not hub.faults["config.json"]


def test_the_user_hears_of_a_wait_for_the_rate_limit(user, hub):
    hub.faults[WEIGHTS] = [{"code": 429, "headers": {"RateLimit": '"resolvers";r=0;t=1'}}]
    path, errors = user.pull().communicate(timeout=60)
    assert errors.count("waiting for 1 s") == 1 and contents(Path(path.strip()))[WEIGHTS] == DATA


def test_the_hubs_whole_rate_window_is_waited_out(user, hub):
    hub.refusal = (429, {"RateLimit": '"api";r=0;t=300'})
    process = user.pull()
    try:
        assert "waiting for 300 s" in process.stderr.readline()
    finally:
        process.kill()
        process.communicate()


def test_storage_that_serves_only_bounded_ranges(user, hub):
    hub.piece, hub.faults[WEIGHTS] = 400_000, [{}, {}, {"cut": 7}]
    assert contents(user.gets())[WEIGHTS] == DATA
    starts = [0, 400_000, 400_007, 800_007]
    assert hub.ranges(WEIGHTS) == [None, *(f"bytes={start}-999999" for start in starts)]


def test_a_disk_that_fills_loses_nothing(user, hub):
    """A limit on the size of files fails a write part of the way, as a full disk does."""
    for room in (0, 400_000):
        process = user.pull("prlimit", f"--fsize={room}")
        path, errors = process.communicate(timeout=60)
        assert (process.returncode, path) == (1, "") and "cannot write" in errors
        assert not user.blob.exists() and not list(user.folder.rglob("*.tmp"))
        user.fails(NETWORK, "forbids downloads", REPO, "offline")
    assert "make room and try again" in errors
    assert contents(user.gets()) == SMALL | {WEIGHTS: DATA}
    assert hub.ranges(WEIGHTS) == [None, "bytes=400000-"]


def test_a_file_that_cannot_fit_is_not_begun(user, hub):
    if not 0 < shutil.disk_usage(user.home).free < 1 << 59:
        pytest.skip("needs a file system that knows its free space")
    hub.listed = {"size": 1 << 60}
    user.fails(IO, f"no space for {WEIGHTS}: it needs {1 << 40} MiB")
    assert hub.ranges(WEIGHTS) == [] and not user.partial.exists()


def test_no_network(user, dead_endpoint):
    user.fails(NETWORK, f"{REPO}: cannot reach {dead_endpoint}", HF_ENDPOINT=dead_endpoint)
    user.fails(ARGUMENT, "HF_ENDPOINT", HF_ENDPOINT=f"file://{user.home}")
    with socket.create_server(("127.0.0.1", 0)) as silent:
        endpoint = f"http://127.0.0.1:{silent.getsockname()[1]}/"
        user.fails(NETWORK, "timed out", HF_ENDPOINT=endpoint, HF_HUB_DOWNLOAD_TIMEOUT="1")


def test_waits_for_the_lock_and_uses_the_holders_file(user, hub):
    path = user.cache / ".locks" / user.folder.name / f"{user.blob.name}.lock"
    path.parent.mkdir(parents=True)
    with path.open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        process = user.start([user.driver, REPO, "progress"], {})
        assert any(line.startswith("waiting") for line in process.stderr)
        user.blob.write_bytes(DATA)
    assert process.communicate(timeout=60)[0].strip() == str(user.snapshot)
    assert hub.ranges(WEIGHTS) == []


def test_a_second_run_waits_and_takes_over_from_one_that_dies(user, hub):
    hub.faults[WEIGHTS] = [{"cut": 300_000, "stall": True}]
    user.env["HF_HUB_DOWNLOAD_TIMEOUT"] = "3600"
    first = user.start([user.driver, REPO, "progress"], {})
    try:
        assert any(line.startswith(f"{WEIGHTS}\t300000") for line in first.stderr)
        second = user.pull()
        assert any("waiting for another download" in line for line in second.stderr)
        assert hub.ranges(WEIGHTS) == [None]
    finally:
        first.kill()
        first.communicate()
    assert second.communicate(timeout=60)[0].strip() == str(user.snapshot)
    assert hub.ranges(WEIGHTS) == [None, "bytes=300000-"] and user.blob.read_bytes() == DATA


def test_simultaneous_runs_download_once(user, hub):
    with ThreadPoolExecutor() as pool:
        assert set(pool.map(user.gets, [REPO] * 4)) == {user.snapshot}
    assert hub.ranges(WEIGHTS) == [None]


# ---- Tokens and certificates ----


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", None])
def test_the_token_goes_to_the_hub_alone(user, hub, encoding):
    hub.token = "hf_right"
    user.fails(ARGUMENT, "one access token", HF_TOKEN="hf_right\nX-Other: 1")
    user.cache.parent.mkdir(parents=True)
    text = "hf_right\r\n" if encoding else "hf_wrong"
    (user.cache.parent / "token").write_text(text, encoding or "ascii")
    user.gets(HF_TOKEN="" if encoding else "hf_right")
    assert {r.headers["Authorization"] for r in hub.requests if r.server == "storage"} == {None}


def test_the_token_does_not_follow_a_redirect_to_another_host(user, hub):
    hub.token, hub.faults[WEIGHTS] = "hf_right", [{"cut": 10}]
    hub.storage_url = hub.serve("storage", None, "127.0.0.2", hub.servers[0].server_port)
    assert contents(user.gets(HF_TOKEN="hf_right"))[WEIGHTS] == DATA
    seen = {(r.headers["Host"].split(":")[0], r.headers["Authorization"]) for r in hub.requests}
    assert seen == {("127.0.0.1", "Bearer hf_right"), ("127.0.0.2", None)}


def test_a_gated_repository(user, hub):
    hub.token, hub.listed = "hf_right", {"oid": "*" * 64}
    for token, advice in [("", "set HF_TOKEN"), ("hf_other", "check that your token")]:
        user.env["HF_TOKEN"] = token
        process = user.pull()
        errors = process.communicate(timeout=60)[1]
        assert process.returncode == 2 and "hf_other" not in errors
        assert re.fullmatch(f"forerun: {REPO}: .*gated: accept its terms.*{advice}.*\n", errors)
    user.gets(HF_TOKEN="hf_right")
    assert user.blob.read_bytes() == DATA


def test_an_expired_token_does_not_hide_a_public_repository(user, hub):
    assert contents(user.gets(HF_TOKEN="hf_expired"))[WEIGHTS] == DATA
    assert sum(bool(request.headers["Authorization"]) for request in hub.requests) == 1
    user.fails(NOT_FOUND, "token is still valid", "owner/private", HF_TOKEN="hf_expired")


def test_a_token_file_is_never_cut_short(user, hub):
    user.cache.parent.mkdir(parents=True)
    (user.cache.parent / "token").write_text("hf_right", "utf-16-le")
    user.fails(MALFORMED, "token: line 1 holds a zero byte, so it may be UTF-16")
    assert not hub.requests


def test_certificates_are_verified(user, hub):
    pem = user.home / "server.pem"
    command = "openssl req -x509 -newkey ed25519 -nodes -subj /CN=test"
    command += " -addext subjectAltName=IP:127.0.0.1 -keyout -"
    pem.write_bytes(subprocess.run(command.split(), capture_output=True, check=True).stdout)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(pem)
    secure = MockHub(context)
    try:
        secure.files, user.env["HF_ENDPOINT"] = hub.files, secure.url
        user.fails(NETWORK, "cannot verify the certificate")
        for variable in ["SSL_CERT_FILE", "CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE"]:
            user.gets(REPO, "refresh", "tokenizer_only", **{variable: str(pem)})
        user.fails(NETWORK, "not HTTPS", SSL_CERT_FILE=str(pem))
    finally:
        secure.close()


def test_a_log_gets_the_end_of_each_download_once(build, user, hub):
    done = subprocess.run(
        [build / "forerun", "pull", REPO], env=user.env, capture_output=True, text=True, check=True
    )
    ends = [line for line in done.stderr.splitlines() if "100%" in line]
    assert ends and len(ends) == len(set(ends))

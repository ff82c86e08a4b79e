"""A model's file that changes under a running engine gives an error, and one that is only moved,
replaced or touched does no harm."""

import json
import os
import shutil
import subprocess
import sys

import family_models as families
import pytest
from conftest import ROOT
from model_support import Gguf
from server_support import read_events, serving

ASK = {"prompt": "the token", "n_predict": 3, "temperature": 0, "cache_prompt": False, "n_probs": 1}
ENDLESS = {"prompt": "the token", "n": 8, "ignore_eos": True, "stream": True}
CAUSE = "overwritten or truncated while in use"
MAPPED = ("--moe-mmap",)
STREAMED = ("--moe-cache-mib", 2)


@pytest.fixture(scope="module")
def original(forerun, tmp_path_factory):
    root = tmp_path_factory.mktemp("mixture")
    sizes = {"hidden_size": 128, "intermediate_size": 128, "num_local_experts": 32}
    folder = families.save(families.make("mixtral", **sizes), root / "folder")
    return forerun.quantize(folder, "q8_0", root / "model.gguf")


@pytest.fixture
def model(original, tmp_path):
    return shutil.copy(original, tmp_path / "model.gguf")


def overwrite(path):
    with open(path, "r+b") as file:
        file.seek(-5000, os.SEEK_END)
        file.write(b"1234")


def truncate(path):
    os.truncate(path, 4096)


def overwrite_and_touch(path):
    path.write_bytes(path.read_bytes()[::-1])
    os.utime(path)


def overwrite_with_its_old_time(path):
    old = path.stat()
    path.write_bytes(path.read_bytes()[::-1])
    os.utime(path, ns=(old.st_atime_ns, old.st_mtime_ns))


def answer(server):
    return server.post("/completion", ASK)["completion_probabilities"]


@pytest.mark.parametrize(
    "harm", [overwrite, truncate, overwrite_and_touch, overwrite_with_its_old_time]
)
@pytest.mark.parametrize("flags", [MAPPED, STREAMED], ids=["mapped", "streamed"])
def test_a_changed_file_fails_every_request(build, model, flags, harm):
    with serving(build, model, *flags) as server:
        answer(server)
        harm(model)
        for _ in range(2):
            message = server.post("/completion", ASK, 500)["error"]["message"]
            assert CAUSE in message and str(model) in message
            os.utime(model)
        assert server.request("GET", "/health")[0] == 503


def test_so_does_a_later_part_of_a_split_file(build, original, tmp_path):
    Gguf(original).write(tmp_path / "split.gguf", split_max_tensors=10)
    first, *_, last = sorted(tmp_path.iterdir())
    with serving(build, first, *STREAMED) as server:
        answer(server)
        overwrite(last)
        assert f"{last}: the file was {CAUSE}" in str(server.post("/completion", ASK, 500))


def test_a_response_that_failed_is_stored(build, model):
    with serving(build, model, *MAPPED, "--chat-template", "chatml") as server:
        overwrite(model)
        failed = server.stream("/v1/responses", {"input": "the"})[-1]["response"]
        assert CAUSE in failed["error"]["message"]
        assert server.get(f"/v1/responses/{failed['id']}") == failed
        chained = {"input": "token", "previous_response_id": failed["id"]}
        in_full = {"input": [{"role": "user", "content": text} for text in ("the", "token")]}
        render = "/v1/responses/render"
        assert server.post(render, chained) == server.post(render, in_full)


def test_a_draft_model_only_stops_guessing(build, original, model):
    with serving(build, original, "-md", model, *MAPPED) as server:
        expected = answer(server)
        truncate(model)
        assert answer(server) == answer(server) == expected
    assert "".join(server.log).count(f"the drafter has stopped: {model}: the file was {CAUSE}") == 1


def test_truncation_in_the_middle_of_a_pass_ends_the_stream_with_its_cause(build, model):
    """A busy engine spends nearly all of its time in passes."""
    with (
        serving(build, model, *MAPPED, "-c", 1 << 16) as server,
        server.open("POST", "/completion", ENDLESS) as response,
    ):
        events = read_events(response)
        next(events)
        truncate(model)
        assert CAUSE in list(events)[-1]["error"]["message"]


def test_run_fails_with_the_cause(forerun, model):
    flags = ["--raw", "-p", "the", "--ignore-eos", "-t", 1, "-c", 1 << 16]
    with forerun.start("run", "-m", model, *MAPPED, *flags) as process:
        process.stdout.read(1)
        truncate(model)
        errors = process.communicate()[1]
    assert process.returncode == 1 and CAUSE in errors


@pytest.mark.parametrize("flags", [MAPPED, STREAMED], ids=["mapped", "streamed"])
def test_touching_moving_and_replacing_do_no_harm(build, model, flags):
    moved = model.with_name("moved")
    with serving(build, model, *flags) as server:
        expected = answer(server)
        os.utime(model)
        assert answer(server) == expected
        os.chmod(model, 0o600)
        os.link(model, moved)
        assert answer(server) == expected
        model.with_name("new").write_bytes(b"another file")
        os.replace(model.with_name("new"), model)
        moved.unlink()
        assert answer(server) == expected
        server.get("/health")


def test_nor_does_touching_a_file_while_its_experts_are_read(build, model):
    with (
        serving(build, model, *STREAMED, "-c", 1 << 16) as server,
        server.open("POST", "/completion", ENDLESS) as response,
    ):
        events = read_events(response)
        for _ in range(40):
            os.utime(model)
            assert not any("error" in next(events) for _ in range(16))
        server.get("/health")


def test_weights_that_were_read_whole_no_longer_need_their_file(build, forerun, model):
    if forerun.json("info", "-m", model)["mapped_bytes"]:
        return  # the portable tier repacks nothing
    with serving(build, model) as server:
        expected = answer(server)
        truncate(model)
        assert answer(server) == expected


HOST = """
import json, os, signal, sys
import forerun

def handles_sigbus():
    (mask,) = [row.split()[1] for row in open("/proc/self/status") if row.startswith("SigCgt")]
    return bool(int(mask, 16) >> signal.SIGBUS - 1 & 1)

model = forerun.Model(sys.argv[1], threads=1, map_experts=True)
model.generate("the", raw=True, max_tokens=2)
os.truncate(sys.argv[1], 4096)
try:
    model.generate("the", raw=True, max_tokens=2)
except forerun.FileError as error:
    seen = [str(error), handles_sigbus()]
forerun.catch_truncation()
print(json.dumps([*seen, handles_sigbus()]), flush=True)
os.kill(os.getpid(), signal.SIGBUS)
"""


def test_the_library_handles_no_signal_unless_asked_and_then_only_its_own(build, model):
    env = {"PYTHONPATH": str(ROOT / "python"), "FORERUN_BUILD": str(build)}
    done = subprocess.run(
        [sys.executable, "-c", HOST, model], capture_output=True, text=True, env=os.environ | env
    )
    message, before, after = json.loads(done.stdout)
    assert CAUSE in message and (before, after) == (False, True)
    assert done.returncode == -7

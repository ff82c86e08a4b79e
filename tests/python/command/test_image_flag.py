"""Images in `run`, in its chat and in its saved files."""

import contextlib
import json
import re
import subprocess
import sys

import pytest
from image_parts import ONE, TWO, black_png
from image_support import saved
from PIL import Image
from terminal import Terminal, last_json

FLAGS = ["-t", 1, "-n", 4, "--temp", 0, "--json", "--no-warm-cache"]
PEAK = """import os, sys
child = os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ)
print(os.wait4(child, 0)[2].ru_maxrss)"""


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, data in {"one.jpg": ONE, "a, b.png": TWO, "two": TWO, "cut.png": ONE[:-200]}.items():
        (tmp_path / name).write_bytes(data)


@pytest.fixture
def once(forerun, seeing_model):
    def run(*words, **more):
        return json.loads(forerun("run", seeing_model, *FLAGS, *words, **more).stdout)["logprobs"]

    return run


@contextlib.contextmanager
def chatting(build, model, *flags):
    command = [build.absolute() / "forerun", "run", model, *FLAGS, *flags]
    with contextlib.closing(Terminal(*command)) as terminal:
        terminal.prompt()
        yield terminal


def test_each_way_to_give_images_and_a_prompt(once):
    both = once("--image", "one.jpg", "--image", "a, b.png", "What?")
    assert once("--image", "one.jpg,two", stdin=b"What?\n") == both
    assert once("--image", "-", "--image", "two", "What?", stdin=ONE) == both
    assert once("--image", "two,one.jpg", "What?") != both
    assert once("--image", "two") != once("--image", "one.jpg") == once("--image", "-", stdin=ONE)


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["--image", "two", "--image", "cut.png", "Hi"], "cut.png: the PNG image is truncated"),
        (["--image", "none.png", "Hi"], "none.png"),
        (["--image", "two", "--raw", "Hi"], "--raw skips"),
        (["--image", "-", "-f", "-"], "cannot hold the prompt too"),
        (["--image", "two", "--no-mmproj", "Hi"], "cannot see images, since"),
    ],
)
def test_a_refusal_names_its_cause(forerun, seeing_model, words, cause):
    status, out, err = forerun.call("run", seeing_model, *FLAGS, *words)
    assert status != 0 and not out and cause in err


def test_a_chat_saves_and_loads_its_images(build, seeing_model, once, tmp_path):
    with chatting(build, seeing_model, "--image", "one.jpg") as chat:
        assert "cut.png: the PNG image is truncated" in chat.enter("/image cut.png")
        first = last_json(chat.enter(r"/image a,\ b.png", "What?"))["logprobs"]
        assert first == once("--image", "one.jpg,two", "What?")
        second = last_json(chat.enter("/save ./chat.json", "Why?"))["logprobs"]
    assert json.loads((tmp_path / "chat.json").read_text())["forerun_chat"] == 2
    (tmp_path / "one.jpg").unlink()
    with chatting(build, seeing_model) as chat:
        assert last_json(chat.enter("/load ./chat.json", "Why?"))["logprobs"] == second
    with chatting(build, seeing_model, "--no-mmproj") as chat:
        assert "cannot see images" in chat.enter("/image two")
        assert "left out" in chat.enter("/load ./chat.json", "Why?")


def test_info_and_list_say_which_models_see(forerun, seeing_model, scripted_model, tmp_path):
    assert "images        yes" in forerun("info", seeing_model).stdout
    assert "images        no, since" in forerun("info", scripted_model).stdout
    assert forerun.json("info", seeing_model)["vision"]["bytes"] > 0
    (tmp_path / "zz-sees").symlink_to(seeing_model)
    (tmp_path / "zz-blind").symlink_to(scripted_model)
    listed = forerun.json("list", "zz-", "--models-dir", tmp_path)["models"]
    assert {m["name"]: m["vision"] for m in listed} == {"zz-sees": True, "zz-blind": False}


def test_the_budget_holds_while_a_large_picture_is_decoded(build, seeing_model, tmp_path):
    """A child's peak starts from its parent's, so a small parent comes between."""

    def run(file):
        (tmp_path / "large").write_bytes(file)
        words = [build.absolute() / "forerun", "run", seeing_model, *FLAGS, "--image", "large"]
        command = [sys.executable, "-S", "-c", PEAK, *words, "--memory-mib", 120]
        done = subprocess.run(list(map(str, command)), capture_output=True, text=True, input="")
        peak = int(done.stdout.split()[-1]) >> 10
        assert peak < 120 or b"__asan_init" in words[0].read_bytes()
        return peak, done.stderr

    peak, said = run(black_png(5000))
    assert peak > 71 and "4 tokens" in said
    progressive = saved(Image.new("CMYK", (4096, 4096)), "JPEG", progressive=True)
    for file in black_png(8192), progressive:
        assert re.search(r"needs \d+ MiB to decode an image of \d+ x .*--memory-mib", run(file)[1])

"""The ARM64 build under qemu gives the native build's bits. `make test-arm64` runs this file."""

import io
import os
import subprocess

import pytest
from image_parts import image_url, picture, text
from PIL import Image
from server_support import serving

# qemu's processor, and the page size that it tells the program.
MACHINES = {
    "portable": ("cortex-a72", 4 << 10),
    "neon": ("neoverse-n1", 64 << 10),
    "i8mm": ("max", 16 << 10),
}
SAMPLED = {"temperature": 0.8, "seed": 1, "logprobs": True, "top_logprobs": 3}
# Bytes above 127 are where a signed `char` and an unsigned one part.
GRAMMAR = r'root ::= ("{\"città\": \"" [a-zà-ÿ]{1,4} "\"}")+'
SPECULATING = ["--draft-min", 4, "--draft-max", 4, "-t", 2]

# libjpeg-turbo, libpng and libwebp each have NEON code for several of these.
PICTURES = {
    "jpeg 4:2:0": ("RGB", "JPEG", {"subsampling": 2}),
    "jpeg 4:2:2": ("RGB", "JPEG", {"subsampling": 1, "quality": 5}),
    "jpeg 4:4:4": ("RGB", "JPEG", {"subsampling": 0, "quality": 100, "progressive": True}),
    "png": ("RGB", "PNG", {}),
    "png with alpha": ("RGBA", "PNG", {}),
    "png with a palette": ("P", "PNG", {}),
    "webp": ("RGB", "WEBP", {}),
}


def emulator(tier):
    processor, page = MACHINES[tier]
    return ["qemu-aarch64", "-L", os.environ["FORERUN_SYSROOT"], "-cpu", processor, "-p", str(page)]


def answer(server, content, **fields):
    """Every token with its log-probability and its rivals', and the count of right guesses."""
    body = {"messages": [{"role": "user", "content": content}]} | SAMPLED | fields
    reply = server.post("/v1/chat/completions", body)
    tokens = reply["choices"][0]["logprobs"]["content"]
    assert len(tokens) > 1
    return tokens, reply["timings"].get("draft_n_accepted", 0)


@pytest.mark.parametrize("tier", MACHINES)
def test_text_with_speculation_and_a_grammar(build, scripted_model, tier):
    def ask(server):
        return answer(server, "Où ça? 東京 🙂\n" * 4, grammar=GRAMMAR, max_tokens=48)

    with serving(build, scripted_model, "--quant", "q4_0", "--spec", "none") as native:
        expected, _ = ask(native)
    flags = ["--quant", "q4_0", "--cpu-tier", tier, *SPECULATING]
    with serving(build / "arm64", scripted_model, *flags, emulator=emulator(tier)) as server:
        tokens, accepted = ask(server)
    assert tokens == expected
    assert accepted > 0


@pytest.fixture(scope="module")
def seeing_servers(build, seeing_model):
    with (
        serving(build, seeing_model, "--spec", "none") as native,
        serving(build / "arm64", seeing_model, *SPECULATING, emulator=emulator("neon")) as emulated,
    ):
        yield native, emulated


@pytest.mark.parametrize("kind", PICTURES)
def test_an_image(seeing_servers, kind):
    mode, form, options = PICTURES[kind]
    noise = Image.open(io.BytesIO(picture(1, size=(131, 53))))
    if mode == "RGBA":
        noise.putalpha(noise.getchannel("G"))
    file = io.BytesIO()
    noise.convert(mode).save(file, form, **options)
    content = [image_url(file.getvalue(), f"image/{form.lower()}"), text("What?")]
    native, emulated = (answer(s, content, max_tokens=4, ignore_eos=True) for s in seeing_servers)
    assert emulated[0] == native[0]


def test_quantize_writes_the_same_file(build, scripted_model, tmp_path):
    def written(*program):
        file = tmp_path / "model.gguf"
        file.unlink(missing_ok=True)
        flags = ["-m", scripted_model, "--quant", "q4_0", "-o", file]
        subprocess.run([*program, "quantize", *flags], check=True)
        return file.read_bytes()

    assert written(*emulator("neon"), build / "arm64/forerun") == written(build / "forerun")

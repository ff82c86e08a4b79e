"""Heads as llama.cpp's converter writes them. The engine and llama-server draft from the same
files, and each is held to the same PyTorch computation."""

import contextlib
import functools
import http.client
import json
import os
import re
import shutil
import subprocess

import head_support as heads
import numpy as np
import pytest
import torch
from head_support import DEPTH, TEXTS, Saved
from model_support import Gguf, assert_written_alike
from server_support import DEADLINE, reserved_port, wait_for

EAGLES = [
    *("eagle3", "eagle3-narrow", "eagle3-whole-vocabulary", "eagle3-no-tables", "eagle3-last-tap"),
    *("specforge", "speculators", "norm_before_residual", "norm_before_fc"),
]
# The converter drops DeepSeek-V3's layer. GLM-4.7-Flash has the same architecture.
MTPS = ["glm4-moe", "glm-flash", "qwen35", "qwen35-moe"]
# llama.cpp ends Nemotron's layer with a LayerNorm, so it drafts otherwise from the same file.
CONVERTED_MTPS = [*MTPS, "nemotron"]
CANDIDATE = re.compile(r"draft candidate +\d, pos +(\d): +(\d+) \( *([\d.]+)\)")
PROBABILITY_ERROR = 0.005  # it prints three decimals


@pytest.fixture(scope="module")
def converted(saved_head, llama_cpp_convert, tmp_path_factory):
    @functools.cache
    def convert(folder, target=None):
        copy = shutil.copytree(folder, tmp_path_factory.mktemp("converted") / folder.name)
        if target:
            shutil.copytree(target, copy / "target")
        llama_cpp_convert(copy)
        return copy

    def files(name, file="plain.gguf"):
        own = saved_head(name)
        draft = own.draft and convert(own.draft, own.model) / file
        return Saved(own.head, convert(own.model) / file, draft)

    return files


@pytest.fixture(scope="module")
def llama_cpp_drafts(llama_cpp_bin, tmp_path_factory):
    """The text, and for each pass and depth the three likeliest (token, probability)."""

    def run(model, draft):
        log = tmp_path_factory.mktemp("llama-server") / "log"
        prompt = TEXTS[0][1][: TEXTS[0][0]]
        kind = ["draft-eagle3", "-md", draft] if draft else ["draft-mtp"]
        with reserved_port() as port, log.open("w") as output:
            command = [llama_cpp_bin / "llama-server", "-m", model, "--spec-type", *kind]
            command += ["--spec-draft-n-max", DEPTH, "--spec-draft-p-min", 0, "-c", 192, "-np", 1]
            command += ["--host", "127.0.0.1", "--port", port, "-t", 1, "-fa", "off", "-v"]
            command += ["--ctx-checkpoints", 0]  # taking one changes a row of the head's cache
            with subprocess.Popen(list(map(str, command)), stderr=output, stdout=output) as server:

                def answer():
                    assert server.poll() is None, log.read_text(errors="replace")[-2000:]
                    return complete(port, prompt)

                try:
                    text = prompt + wait_for(answer)
                finally:
                    server.terminate()
        found = np.array(CANDIDATE.findall(log.read_text(errors="replace")), float)
        starts = np.flatnonzero(found[::3, 0] == 0)
        return text, np.split(found[:, 1:].reshape(-1, 3, 2), starts[1:])

    return functools.cache(run)


def complete(port, prompt):
    """None until the server is ready."""
    body = {"prompt": prompt, "n_predict": 12, "temperature": 0, "return_tokens": True}
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=DEADLINE)
    with contextlib.closing(connection), contextlib.suppress(ConnectionRefusedError):
        connection.request("POST", "/completion", json.dumps(body | {"ignore_eos": True}))
        response = connection.getresponse()
        if response.status != 503:
            return json.load(response)["tokens"]


def worst_difference(head, text, passes, is_mtp):
    """Of the probabilities, which llama.cpp takes over the ten likeliest tokens."""
    length, differences = TEXTS[0][0] + 1, []
    for candidates in passes:
        tokens, known = candidates[..., 0].astype(int), text[:length]
        states = head.states(head.batch(known[:-1]))
        if is_mtp:  # it has one more row, which pairs the first token with a state of zeros
            known, states = [0, *known], torch.nn.functional.pad(states, (0, 0, 1, 0))
        for depth, ids in enumerate(tokens):
            states, logits = head.step([*known, *tokens[:depth, 0]], states)
            expected = np.exp(logits[ids]) / np.exp(np.sort(logits)[-10:]).sum()
            differences.extend(np.abs(expected - candidates[depth, :, 1]))
        length += 1 + len(os.path.commonprefix([tokens[:, 0].tolist(), text[length:]]))
    return max(differences)


@pytest.mark.parametrize("file", ["plain.gguf", "fused.gguf"])
@pytest.mark.parametrize("name", EAGLES + CONVERTED_MTPS)
def test_the_engine_reads_the_converters_files(build, converted, name, file):
    own = converted(name, file)
    heads.assert_same_drafts(own.head, heads.drafted(build, own.model, own.draft))


@pytest.mark.parametrize("name", EAGLES + MTPS)
def test_llama_cpp_drafts_the_same(converted, llama_cpp_drafts, name):
    own = converted(name)
    text, passes = llama_cpp_drafts(own.model, own.draft)
    assert [len(depths) for depths in passes[:2]] == [DEPTH, DEPTH]
    assert worst_difference(own.head, text, passes, name in MTPS) < PROBABILITY_ERROR


@pytest.mark.parametrize("name", CONVERTED_MTPS)
def test_quantize_writes_an_mtp_layer_as_the_converter_does(forerun, converted, tmp_path, name):
    own = converted(name)
    assert_written_alike(forerun.quantize(own.model.parent, "f32", tmp_path / "a.gguf"), own.model)


@pytest.mark.parametrize("name", MTPS)
def test_llama_cpp_drafts_from_a_folder_that_quantize_wrote(
    forerun, converted, llama_cpp_drafts, tmp_path, name
):
    own = converted(name)
    path = forerun.quantize(own.model.parent, "f32", tmp_path / "f32.gguf")
    text, passes = llama_cpp_drafts(path, None)
    assert worst_difference(own.head, text, passes, is_mtp=True) < PROBABILITY_ERROR


@pytest.mark.parametrize("name", MTPS)
def test_the_engine_drafts_after_quantize(build, forerun, converted, tmp_path, name):
    own = converted(name)
    path = forerun.quantize(own.model, "q8_0", tmp_path / "q8_0.gguf")
    (fusion,) = [kind for key, (_, kind) in Gguf(path).tensors.items() if "eh_proj" in key]
    assert fusion.name == "Q8_0"
    # Rounding changes some tokens' experts. Unrelated logits are off by more than 1.
    assert np.ma.median(heads.errors(own.head, heads.drafted(build, path, None))) < 0.2


@pytest.mark.parametrize("name", MTPS)
def test_llama_cpp_drafts_after_quantize(forerun, converted, llama_cpp_drafts, tmp_path, name):
    path = forerun.quantize(converted(name).model, "q8_0", tmp_path / "q8_0.gguf")
    _, passes = llama_cpp_drafts(path, None)
    assert len(passes[0]) == DEPTH


def test_another_convention_would_show(converted, llama_cpp_drafts):
    own = converted("speculators")
    text, passes = llama_cpp_drafts(own.model, own.draft)
    other = heads.altered(own.head, switches={"norm_output"})
    assert worst_difference(other, text, passes, is_mtp=False) > 5 * PROBABILITY_ERROR

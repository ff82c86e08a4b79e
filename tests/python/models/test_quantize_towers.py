"""`quantize` keeps a model's sight, in the projector that llama.cpp's converter would write."""

import base64
import functools
import io
import shutil
import types

import image_support
import model_support as support
import numpy as np
import pytest
import qwen_vision_models as qwen
import vision_models as vision
from converter_support import llama_server
from model_support import Gguf

NAMES = [*vision.FAMILIES, "qwen2-vl", "qwen25-vl", "qwen3-vl", "qwen35"]


def save(name, folder, **tower):
    if name == "qwen3-vl":  # llama.cpp needs fewer of these than the language model has layers
        tower["deepstack_visual_indexes"] = [1]
    if name in ("gemma4-e2b", "gemma4-31b"):  # and heads that make up the width
        tower |= {"head_dim": 32, "num_key_value_heads": 2}
    if name in qwen.MODELS:
        return qwen.save(name, qwen.make(name, tower), folder)
    return vision.save(name, vision.make(name, **tower), folder)


@pytest.fixture(scope="module")
def written(forerun, tmp_path_factory):
    @functools.cache
    def write(name):
        folder, out = save(name, tmp_path_factory.mktemp(name)), tmp_path_factory.mktemp("out")
        text = forerun.quantize(folder, "f32", out / "tiny.gguf")
        return types.SimpleNamespace(folder=folder, text=text, projector=out / "mmproj-tiny.gguf")

    return write


@pytest.fixture(scope="module")
def converted(written, llama_cpp_convert):
    return functools.cache(lambda name: llama_cpp_convert.projector(written(name).folder))


@pytest.fixture
def rows(build, tmp_path):
    image_support.picture(70, 45).save(tmp_path / "noise.png")
    return lambda model, tower=None: vision.tower_rows(build, model, tower, tmp_path / "noise.png")


@pytest.mark.parametrize("name", NAMES)
def test_a_folders_tower_gives_the_same_rows(written, rows, name):
    own = written(name)
    assert support.relative_error(rows(own.text, own.projector), rows(own.folder)) < 1e-3


@pytest.mark.parametrize("name", NAMES)
def test_it_is_what_the_converter_writes(written, converted, name):
    ours, theirs = Gguf(written(name).projector), Gguf(converted(name))
    seeing = {key for key in theirs.tensors if not key.startswith(("a.", "mm.a."))}
    assert ours.tensors.keys() == seeing
    for key, (data, _) in ours.tensors.items():
        expected = theirs.tensors[key][0].astype(np.float32)  # it rounds a few to F16
        np.testing.assert_allclose(data, expected, 1e-3, 1e-7, err_msg=key, strict=True)
    # For Qwen it misstates two of these, and the third is idle where a tower takes any size.
    wrong = ("feed_forward_length", "epsilon", "image_size") if name in qwen.MODELS else ()
    for key, value in theirs.keys.items():
        if key.startswith("clip.") and "audio" not in key and not key.endswith(wrong):
            assert (ours.keys[key], ours.kinds[key]) == (pytest.approx(value), theirs.kinds[key])


@pytest.mark.parametrize("name", NAMES)
def test_llama_cpp_sees_the_same_with_it(llama_cpp_bin, written, converted, name):
    picture = io.BytesIO()
    image_support.picture(448, 448).save(picture, "png")
    url = "data:image/png;base64," + base64.b64encode(picture.getvalue()).decode()
    content = [{"type": "image_url", "image_url": {"url": url}}]
    body = {"messages": [{"role": "user", "content": content}], "max_tokens": 1, "n_probs": 5}
    body["grammar"] = 'root ::= "a"'  # part of a character would come without its probabilities
    found = []
    for projector in (written(name).projector, converted(name)):
        flags = ["-m", written(name).text, "--mmproj", projector, "--no-warmup", "-c", 1024]
        with llama_server(llama_cpp_bin, *flags, "--no-jinja", "--chat-template", "chatml") as post:
            reply = post("/v1/chat/completions", body)
        assert "choices" in reply, reply
        best = reply["choices"][0]["logprobs"]["content"][0]["top_logprobs"]
        found.append([token["logprob"] for token in best])
    assert found[0] == pytest.approx(found[1], abs=0.02)


def test_it_is_found_and_is_kept_from_file_to_file(forerun, written, rows, tmp_path):
    own = written("gemma3")
    for source, name in ((own.folder, "first"), (own.text, "second")):
        done = forerun("quantize", "-m", source, "--quant", "q8_0", "-o", tmp_path / f"{name}.gguf")
        assert f"its vision tower is {tmp_path}/mmproj-{name}.gguf" in done.stderr
    kinds = {kind.name for _, kind in Gguf(tmp_path / "mmproj-first.gguf").tensors.values()}
    assert kinds == {"F16", "F32"}
    expected = rows(own.text, own.projector)
    assert support.relative_error(rows(own.text, tmp_path / "mmproj-first.gguf"), expected) < 0.004
    assert np.array_equal(rows(own.text, tmp_path / "mmproj-second.gguf"), expected)


@pytest.mark.parametrize(
    ("name", "tower", "what"),
    [
        ("smolvlm", {"hidden_act": "gelu"}, "activation"),
        ("qwen25-vl", {"fullatt_block_indexes": [0, 3]}, "fullatt_block_indexes"),
    ],
)
def test_what_gguf_cannot_say_leaves_the_old_files(forerun, written, tmp_path, name, tower, what):
    folder = save(name, tmp_path / "model", **tower)
    output, projector = tmp_path / "a.gguf", written("gemma3").projector.read_bytes()
    old = {output: b"GGUF old", tmp_path / "mmproj-a.gguf": projector}
    for path, data in old.items():
        path.write_bytes(data)
    message = forerun.refusal("quantize", "-m", folder, "--quant", "f16", "-o", output)
    assert f"no way to say its {what}" in message
    assert set(tmp_path.iterdir()) == {folder, *old}
    assert {path: path.read_bytes() for path in old} == old


def test_only_our_own_projector_is_replaced(forerun, written, tmp_path):
    own, published = written("gemma3"), Gguf(written("gemma3").projector)
    del published.keys["forerun.format_version"]
    model = shutil.copy(own.text, tmp_path / "model.gguf")
    for kind in ("F16", "Q8_0"):
        published.write(tmp_path / f"mmproj-{kind}.gguf")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    for source, output, cause in [
        (model, "Q8_0.gguf", "forerun did not write it"),
        (own.folder, "F16.gguf", "forerun did not write it"),
        (model, "mmproj-F16.gguf", "is the input's vision tower"),
    ]:
        flags = ["-m", source, "--quant", "q8_0", "-o", tmp_path / output]
        assert cause in forerun.refusal("quantize", *flags)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before
    for source in (model, own.folder, model):  # a copy is ours too
        forerun.quantize(source, "q8_0", tmp_path / "model-Q8_0.gguf")


def test_a_blind_model_does_not_inherit_a_projector(forerun, written, tmp_path):
    blind = shutil.copy(written("gemma3").text, tmp_path / "blind.gguf")
    (output := tmp_path / "out").mkdir()
    path = forerun.quantize(written("gemma3").folder, "q8_0", output / "a.gguf")
    message = forerun.refusal("quantize", "-m", blind, "--quant", "q8_0", "-o", path)
    assert "mmproj-a.gguf: it was written for an earlier model" in message


def test_a_projector_that_is_cut_short_is_left_out_with_a_word(forerun, written, tmp_path):
    model = shutil.copy(written("gemma3").text, tmp_path / "model.gguf")
    (tmp_path / "mmproj-F16.gguf").write_bytes(written("gemma3").projector.read_bytes()[:-999])
    (output := tmp_path / "out").mkdir()
    done = forerun("quantize", "-m", model, "--quant", "q8_0", "-o", output / "a.gguf")
    assert "cannot read images" in done.stderr and "mmproj-F16.gguf" in done.stderr
    assert list(output.iterdir()) == [output / "a.gguf"]


def test_an_audio_tower_is_left_out_with_a_word(forerun, written, tmp_path):
    combined = Gguf(written("gemma3").text)
    combined.keys["gemma3.audio.block_count"] = 1
    for source, hears in [
        (combined.write(tmp_path / "combined.gguf"), True),
        (written("gemma4-unified").folder, True),
        (written("gemma3").folder, False),
    ]:
        done = forerun("quantize", "-m", source, "--quant", "q8_0", "-o", tmp_path / "a.gguf")
        assert ("its audio tower is left out" in done.stderr) == hears


def test_a_tower_that_cannot_run_is_left_out_with_a_word(forerun, written, tmp_path):
    folder = shutil.copytree(written("gemma3").folder, tmp_path / "model")
    vision.edit_tower_settings(folder, hidden_act="relu")
    done = forerun("quantize", "-m", folder, "--quant", "q8_0", "-o", tmp_path / "a.gguf")
    assert "cannot read images" in done.stderr and "'relu' is not supported" in done.stderr
    assert set(tmp_path.iterdir()) == {folder, tmp_path / "a.gguf"}

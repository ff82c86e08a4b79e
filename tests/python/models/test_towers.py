"""The vision towers of SmolVLM and Gemma against transformers, from every kind of file."""

import copy
import functools
import shutil
import types

import image_support
import model_support as support
import numpy as np
import peft
import pytest
import torch
import transformers
import vision_models as vision
from PIL import Image
from server_support import Server

CHAT = "/v1/chat/completions"
IMAGE = image_support.picture(70, 45)
TOLERANCE = 1e-3  # attention works in 16 bits


@pytest.fixture(scope="module")
def picture(tmp_path_factory):
    path = tmp_path_factory.mktemp("picture") / "noise.png"
    IMAGE.save(path)
    return path


@pytest.fixture(scope="module")
def made(tmp_path_factory, llama_cpp_convert):
    @functools.cache
    def make(name):
        model = vision.make(name)
        folder = vision.save(name, model, tmp_path_factory.mktemp(name))
        llama_cpp_convert(folder)
        return types.SimpleNamespace(
            model=model,
            folder=folder,
            text=folder / "plain.gguf",
            projector=llama_cpp_convert.projector(folder),
            rows=vision.reference_rows(name, model, IMAGE),
        )

    return make


@pytest.fixture
def rows(build, picture):
    return lambda model, projector=None: vision.tower_rows(build, model, projector, picture)


@pytest.fixture
def refusal(build, picture):
    def run(model, projector=None):
        done, _ = vision.run_tower(build, model, projector, picture)
        assert done.returncode == 1, done.stderr
        return done.stderr

    return run


@pytest.mark.parametrize("name", vision.FAMILIES)
def test_rows_match_transformers(name, made, rows):
    own = made(name)
    assert support.relative_error(rows(own.folder), own.rows) < TOLERANCE
    # Gemma 3's projection is F16 in every conversion.
    assert support.relative_error(rows(own.text, own.projector), own.rows) < TOLERANCE


def answer(build, model, flags, request):
    """The prompt's length, the answer's tokens, and the likeliest at each place."""
    request = request | {"temperature": 0, "logprobs": True}
    with Server(build, model, *flags) as server:
        reply = server.wait_until_ready().post(CHAT, request)
    steps = reply["choices"][0]["logprobs"]["content"]
    ids, logprobs = (
        np.array([[top[key] for top in step["top_logprobs"]] for step in steps])
        for key in ("id", "logprob")
    )
    return reply["usage"]["prompt_tokens"], [step["id"] for step in steps], ids, logprobs


@pytest.mark.parametrize("name", vision.FAMILIES)
def test_an_answer_about_two_pictures_matches(name, made, build):
    """Gemma 4's pictures are longer than its window, and Gemma 3's reach out of it."""
    own = made(name)
    parts = ["the token", IMAGE, "\nand the", image_support.picture(30, 50, seed=1), " it's 123"]
    request = vision.as_request(parts, max_tokens=4, ignore_eos=True, top_logprobs=20)
    reference = functools.cache(
        lambda *ids: vision.reference_answer(vision.processor(name), own.model, parts, ids)
    )
    for model, flags in ((own.folder, ()), (own.text, ("--mmproj", own.projector))):
        length, tokens, ids, found = answer(build, model, flags, request)
        expected = reference(*tokens)
        assert (length, len(tokens)) == (expected[0], 4)
        assert np.abs(found - np.take_along_axis(expected[1], ids, 1)).max() < 0.01


def test_smolvlm_agrees_with_transformers(
    build, smolvlm, llama_cpp_source, llama_cpp_convert, tmp_path
):
    """The 1,000 likeliest tokens count one by one, and the rest as one. A narrow picture makes only
    one row of tiles."""
    folder = smolvlm
    text = llama_cpp_convert.published(folder, "f16", tmp_path / "model.gguf")
    projector = llama_cpp_convert.projector(folder, "f16", into=tmp_path)
    processor = transformers.AutoProcessor.from_pretrained(folder)
    model = transformers.AutoModelForImageTextToText.from_pretrained(folder, dtype=torch.float32)
    newspaper = Image.open(llama_cpp_source / "tools" / "mtmd" / "test-1.jpeg")
    masthead = newspaper.crop((0, 0, newspaper.width, newspaper.width // 4))
    parts = [masthead, "Describe this picture."]
    reference = functools.cache(lambda *ids: vision.reference_answer(processor, model, parts, ids))
    request = vision.as_request(parts, max_tokens=32, top_logprobs=1000)
    for path, flags in ((folder, ()), (text, ("--mmproj", projector))):
        length, tokens, ids, found = answer(build, path, flags, request)
        assert length == reference(*tokens)[0] and len(tokens) > 10
        p, q = (
            np.c_[top, np.maximum(1 - top.sum(1), 1e-6)]
            for top in np.exp([np.take_along_axis(reference(*tokens)[1], ids, 1), found])
        )
        mean = (p * np.log(p / q)).sum(1).mean()
        print(f"mean KL {mean:.3g} over {len(tokens)} tokens: {processor.decode(tokens)}")
        assert mean < 0.002


@pytest.mark.parametrize("trained", [False, True])
def test_an_adapter_that_changes_the_tower_is_refused_for_images(trained, made, build, tmp_path):
    own = made("smolvlm")
    settings = peft.LoraConfig(r=2, target_modules=["q_proj"])
    adapted = peft.get_peft_model(copy.deepcopy(own.model), settings)
    for name, weights in adapted.named_parameters():
        if "lora_B" in name and (trained or "text_model" in name):
            weights.data.fill_(0.1)
    adapted.save_pretrained(tmp_path)
    with Server(build, own.folder, "--lora", tmp_path) as server:
        server.wait_until_ready().post(CHAT, vision.as_request(["the"], max_tokens=1))
        reply = server.post(CHAT, vision.as_request([IMAGE], max_tokens=1), 400 if trained else 200)
    assert ("changes the vision tower" in str(reply)) == trained


@pytest.mark.parametrize("name", ["smolvlm", "gemma4-31b"])
@pytest.mark.parametrize(("kind", "error"), [("f16", 0.004), ("bf16", 0.03), ("q8_0", 0.08)])
def test_projectors_of_every_type(name, kind, error, made, rows, llama_cpp_convert):
    own = made(name)
    found = rows(own.text, llama_cpp_convert.projector(own.folder, kind))
    assert support.relative_error(found, own.rows) < error


@pytest.mark.parametrize("activation", ["gelu", "quick_gelu"])
def test_other_activations(activation, rows, tmp_path):
    model = vision.make("smolvlm", hidden_act=activation)
    found = rows(vision.save("smolvlm", model, tmp_path))
    assert support.relative_error(found, vision.reference_rows("smolvlm", model, IMAGE)) < TOLERANCE


@pytest.mark.parametrize("root", ["vision_tower.", "model.vision_tower.vision_model."])
def test_old_and_new_prefixes(root, made, rows, tmp_path):
    own = made("gemma3")
    folder = shutil.copytree(own.folder, tmp_path / "model")
    change = {r"^(model\.)?vision_tower\.(vision_model\.)?": root}
    support.edit_tensors(folder, lambda all: vision.renamed(all, change))
    assert np.array_equal(rows(folder), rows(own.folder))


def test_early_conversions_with_up_and_down_exchanged(made, rows, tmp_path):
    own = made("gemma3")
    file = support.Gguf(own.projector)
    change = {"ffn_up": "UP", "ffn_down": "ffn_up", "UP": "ffn_down"}
    file.tensors = vision.renamed(file.tensors, change)
    early = file.write(tmp_path / "early.gguf")
    assert np.array_equal(rows(own.text, early), rows(own.text, own.projector))


# What Ollama's converter calls them, where that differs.
OLLAMAS_GEMMA3 = {
    "patch_embd": "patch_embedding",
    "position_embd": "position_embedding",
    "post_ln": "post_layernorm",
    r"\.ln(\d)": r".layer_norm\1",
    "attn_out": "attn_output",
    "ffn_up": "mlp.fc1",
    "ffn_down": "mlp.fc2",
    r"^mm\.": "mm.mm_",
}


@pytest.mark.parametrize("name", ["gemma3", "gemma4-e2b"])
def test_ollamas_combined_files(name, forerun, made, rows, tmp_path):
    own = made(name)
    file, tower = support.Gguf(own.text), support.Gguf(own.projector)
    architecture = file.keys["general.architecture"]
    sizes = "block_count embedding_length feed_forward_length patch_size attention.head_count"
    for key in [*sizes.split(), "attention.layer_norm_epsilon"]:
        file.keys[f"{architecture}.vision.{key}"] = tower.keys[f"clip.vision.{key}"]
    file.keys[f"{architecture}.vision.num_channels"] = 3
    if name == "gemma3":
        file.keys |= {"gemma3.vision.image_size": 48, "gemma3.mm.tokens_per_image": 36}
        file.tensors |= vision.renamed(tower.tensors, OLLAMAS_GEMMA3)
    else:
        file.keys["gemma4.vision.projector.scale_factor"] = 3
        others = dict.fromkeys(
            ["v.clamp_data", "mm.a.fc.bias"], tower.tensors["v.blk.0.ln1.weight"]
        )
        file.tensors |= tower.tensors | others
    combined = file.write(tmp_path / "combined.gguf")
    assert np.array_equal(rows(combined), rows(own.text, own.projector))
    done = forerun("quantize", "-m", combined, "--quant", "f32", "-o", tmp_path / "a.gguf")
    assert "mmproj-a.gguf" in done.stderr
    found = rows(tmp_path / "a.gguf", tmp_path / "mmproj-a.gguf")
    assert support.relative_error(found, own.rows) < TOLERANCE


LAYER = "model.vision_model.encoder.layers"
UP = f"{LAYER}.1.mlp.fc1.weight"


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda all: {k: v for k, v in all.items() if k != UP}, "1.mlp.fc1.weight is missing"),
        (lambda all: all | {f"{LAYER}.2.mlp.fc1.weight": all[UP]}, "2.mlp.fc1.weight has no place"),
        (lambda all: all | {UP: all[UP].T}, f"{UP} is 64 x 96, expected 96 x 64"),
        (lambda all: all | {UP: all[UP].to(torch.int32)}, f"{UP} is i32"),
        (lambda all: all | {UP: all[UP] * torch.nan}, "not finite"),
    ],
)
def test_wrong_tensors_are_named(change, message, made, refusal, forerun, tmp_path):
    folder = shutil.copytree(made("smolvlm").folder, tmp_path / "model")
    support.edit_tensors(folder, change)
    assert message in refusal(folder)
    assert np.isfinite(forerun.logits(folder, [1, 2, 3])).all()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"hidden_act": "relu"}, "activation 'relu'"),
        ({"use_qk_norm": True}, "use_qk_norm is not supported"),
        ({"num_channels": 1}, "num_channels is not 3"),
        ({"num_attention_heads": 5}, "cannot have 5 heads"),
        ({"patch_size": 64}, "patch exceeds"),
    ],
)
def test_wrong_settings_are_named(changes, message, made, refusal, tmp_path):
    folder = shutil.copytree(made("smolvlm").folder, tmp_path / "model")
    vision.edit_tower_settings(folder, **changes)
    assert message in refusal(folder)


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("clip.projector_type", "pixtral", "unsupported vision tower 'pixtral'"),
        ("clip.vision.feature_layer", 1, "clip.vision.feature_layer is not supported"),
        ("clip.vision.projection_dim", 128, "a model of width 128, but this model's is 64"),
        ("clip.has_vision_encoder", False, "no vision tower"),
    ],
)
def test_wrong_keys_are_named(key, value, message, made, refusal, tmp_path):
    own = made("smolvlm")
    file = support.Gguf(own.projector)
    file.keys[key] = value
    assert message in refusal(own.text, file.write(tmp_path / "wrong.gguf"))


def test_another_familys_projector_is_refused(made, refusal):
    text, projector = made("gemma3").text, made("smolvlm").projector
    assert "idefics3 vision tower does not fit a gemma3 model" in refusal(text, projector)
    assert "no vision tower" in refusal(text, text)

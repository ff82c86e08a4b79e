"""Every family against transformers in float32: from a folder, from `forerun quantize`, and from
llama.cpp's converter."""

import functools
import inspect
import json
import os
import shutil

import family_models as families
import gguf
import model_support as support
import numpy as np
import pytest
import torch
import transformers
from family_models import FAMILIES, FOLDERS_ONLY, FULL, LINEAR, SLIDING, TOKENS
from model_support import Gguf, edit_json, edit_tensors, relative_error

F16_ROUNDING = 0.005  # of the keys and values
# What GGUF has no way to say.
UNWRITTEN = {
    "gemma3-scale": "scale of attention scores",
    "qwen3-moe-raw-weights": "mix of dense layers and experts",
    "deepseek-halves": "order of RoPE's pairs",
    "llama4-chunks": "attention_chunk_size",
    "llama4-long-chunks": "mix of dense layers and experts",
    "granite4-rope": "time_step_limit",
    "lfm2-moe-raw-weights": "norm_topk_prob",
}


class Sample:
    def __init__(self, model, folder):
        self.model = model
        self.folder = families.save(model, folder)
        self.expected = support.reference_logits(model, TOKENS)

    def copy(self, tmp_path):
        return shutil.copytree(self.folder, tmp_path / "copy")


@pytest.fixture(scope="module")
def sample(tmp_path_factory):
    return functools.cache(lambda name: Sample(families.make(name), tmp_path_factory.mktemp(name)))


@pytest.fixture
def check(forerun):
    def matches(path, expected):
        assert relative_error(forerun.logits(path, TOKENS), expected) < F16_ROUNDING

    return matches


def refusal(forerun, model, *flags):
    return forerun.refusal("run", "-m", model, "--raw", "-p", "the token", "-n", 2, *flags)


@pytest.mark.parametrize("name", FAMILIES | FOLDERS_ONLY)
def test_a_folder_matches(check, sample, name):
    check(sample(name).folder, sample(name).expected)


def use_every_expert(config):
    """Rounding then changes no route, which would hide faults of a like size."""
    whole = json.loads(config.read_text())
    settings = whole.get("text_config", whole)
    names = ("n_routed_experts", "num_local_experts", "num_experts")
    count = next(filter(None, map(settings.get, names)), None)
    chosen = {"num_experts_per_tok": count, "top_k_experts": count}
    chosen["topk_group"] = settings.get("n_group")
    settings |= {key: value for key, value in chosen.items() if key in settings}
    config.write_text(json.dumps(whole))


@pytest.mark.parametrize("name", FAMILIES)
def test_quantising_stays_close(forerun, sample, tmp_path, name):
    (tmp_path / "text").write_text(support.TEXT)
    folder = sample(name).copy(tmp_path)
    use_every_expert(folder / "config.json")
    flags = ["--kl-base", folder, "-f", tmp_path / "text", "-c", 64, "--chunks", 1, "-t", 1]
    flags += ["--longrope", "long"]
    file = forerun.quantize(folder, "q8_0", tmp_path / "q8_0.gguf")
    for model in ([folder, "--quant", "q8_0"], [file]):
        assert 0 < forerun.json("perplexity", "-m", *model, *flags)["kl_mean"] < 0.02


@pytest.fixture(scope="module")
def written(forerun, sample, tmp_path_factory):
    return functools.cache(
        lambda name: forerun.quantize(
            sample(name).folder, "f32", tmp_path_factory.mktemp("written") / "f32.gguf"
        )
    )


@pytest.mark.parametrize(
    "name", [name for name in FAMILIES | FOLDERS_ONLY if name not in UNWRITTEN]
)
def test_quantize_writes_the_same_model(check, sample, written, name):
    check(written(name), sample(name).expected)


@pytest.mark.parametrize(
    ("name", "changes", "what"),
    [
        *((name, {}, what) for name, what in UNWRITTEN.items()),
        ("qwen3-moe", {"norm_topk_prob": False}, "norm_topk_prob"),
        ("gpt-oss", {"swiglu_limit": 5.0}, "swiglu_limit"),
        ("llama", {"hidden_act": "gelu_pytorch_tanh"}, "activation"),
        ("qwen2", {"rope_parameters": families.yarn(attention_factor=0.8)}, "RoPE scaling"),
        ("ministral3", {"rope_parameters": families.yarn(mscale=2, mscale_all_dim=1)}, "RoPE"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_quantize_names_what_gguf_cannot_say(forerun, sample, tmp_path, name, changes, what):
    folder = sample(name).copy(tmp_path)
    edit_json(folder / "config.json", **changes)
    message = forerun.refusal("quantize", "-m", folder, "--quant", "f32", "-o", tmp_path / "a.gguf")
    assert f"no way to say its {what}" in message and "--quant" in message
    assert list(tmp_path.iterdir()) == [folder]


@pytest.fixture(scope="module")
def converted(sample, llama_cpp_convert, tmp_path_factory):
    """Gives the folder that has a family's plain.gguf and fused.gguf."""

    @functools.cache
    def convert(name):
        folder = sample(name).copy(tmp_path_factory.mktemp(name))
        llama_cpp_convert(folder)
        return folder

    return convert


@pytest.mark.parametrize("name", FAMILIES)
def test_the_converters_files_match(forerun, check, sample, converted, tmp_path, name):
    for file in ("plain.gguf", "fused.gguf"):
        check(converted(name) / file, sample(name).expected)
    again = forerun.quantize(converted(name) / "plain.gguf", "f32", tmp_path / "again.gguf")
    check(again, sample(name).expected)


@pytest.mark.parametrize("name", FAMILIES)
def test_quantize_writes_what_the_converter_does(converted, written, name):
    support.assert_written_alike(written(name), converted(name) / "plain.gguf")


# llama.cpp itself departs from transformers on these, as when it ignores Phi-3's window.
DEPARTS = ("phi3", "gemma4-moe", "gpt-oss")
# It gives the norms of latents and of DeltaNet's heads the model's epsilon, and needs the latter's
# keys and values to be of one size.
USUAL = {"rms_norm_eps": 1e-6}
AS_LLAMA_CPP_NEEDS = dict.fromkeys(("deepseek-v2-lite", "deepseek-v3", "glm-flash"), USUAL)
AS_LLAMA_CPP_NEEDS["qwen3-next"] = USUAL | {"linear_value_head_dim": 16}
# It does not read Qwen2-VL's epsilon, and uses 0. Where interleaved sections are unequal, it leaves
# the last pairs of height and width still, and transformers turns them with time.
AS_LLAMA_CPP_NEEDS["qwen25-vl"] = USUAL
EQUAL_SECTIONS = {"rope_parameters": families.rope(mrope_section=[4, 4, 4], mrope_interleaved=True)}
AS_LLAMA_CPP_NEEDS |= dict.fromkeys(("qwen3-vl", "qwen3-vl-moe"), EQUAL_SECTIONS)


@pytest.mark.parametrize("name", FAMILIES)
def test_llama_cpp_runs_what_quantize_writes(forerun, llama_cpp, sample, converted, tmp_path, name):
    own = sample(name)
    if name in AS_LLAMA_CPP_NEEDS:
        own = Sample(families.make(name, **AS_LLAMA_CPP_NEEDS[name]), tmp_path)
    ours = Gguf(forerun.quantize(own.folder, "f32", tmp_path / "ours.gguf"))
    ours.keys["general.name"] = "tiny"  # it looks for Phi-3's tokens in a model of that name
    tokens, found = support.llama_cpp_predictions(
        llama_cpp, ours.write(tmp_path / "a.gguf"), tmp_path
    )
    expected = support.log_softmax(support.reference_logits(own.model, tokens)[64:-1])
    if name.startswith(DEPARTS):
        theirs = Gguf(converted(name) / "plain.gguf")
        kept = {
            k: v for k, v in theirs.keys.items() if not k.startswith(("tokenizer.", "general."))
        }
        theirs.keys = kept | {
            k: v for k, v in ours.keys.items() if k.startswith(("tok", "general"))
        }
        theirs.kinds |= ours.kinds
        path = theirs.write(tmp_path / "b.gguf")
        expected = support.llama_cpp_predictions(llama_cpp, path, tmp_path)[1]
    assert np.median(np.abs(found - expected).max(axis=1)) < 0.05


@pytest.mark.parametrize(
    "name", ["qwen35-moe", "gemma4-e2b", "gemma4-moe", "glm4-moe", "deepseek-v3", "gpt-oss"]
)
def test_llama_cpp_loads_a_converted_file_after_quantize(
    forerun, llama_cpp, converted, tmp_path, name
):
    path = forerun.quantize(converted(name) / "plain.gguf", "q4_k_m", tmp_path / "small.gguf")
    llama_cpp("llama-bench", "-m", path, "-p", 4, "-n", 0, "-r", 1, "-t", 1)


@pytest.mark.parametrize(
    ("name", "key"),
    [
        ("glm-flash", "deepseek2.expert_gating_func"),
        ("gpt-oss", "gpt-oss.rope.scaling.yarn_truncate"),
    ],
)
def test_a_file_from_before_a_key_existed(check, sample, converted, tmp_path, name, key):
    file = Gguf(converted(name) / "plain.gguf")
    file.keys.pop(key, None)
    check(file.write(tmp_path / "old.gguf"), sample(name).expected)


def test_a_latent_file_from_before_its_expansion_was_split(check, sample, converted, tmp_path):
    file = Gguf(converted("deepseek-v3") / "plain.gguf")
    for size in ("key_length", "value_length"):
        file.keys[f"deepseek2.attention.{size}"] = file.keys.pop(f"deepseek2.attention.{size}_mla")
    for layer in range(3):
        (keys, kind), (values, _) = (
            file.tensors.pop(f"blk.{layer}.attn_{x}_b.weight") for x in "kv"
        )
        joined = np.concatenate([keys.swapaxes(1, 2), values], axis=1)
        file.tensors[f"blk.{layer}.attn_kv_b.weight"] = (joined.reshape(-1, keys.shape[1]), kind)
    check(file.write(tmp_path / "old.gguf"), sample("deepseek-v3").expected)


def test_qwen3_next_from_before_its_projection_was_split(check, sample, converted, tmp_path):
    file, model = Gguf(converted("qwen3-next") / "plain.gguf"), sample("qwen3-next").model
    for layer in range(3):
        _, kind = file.tensors.pop(f"blk.{layer}.attn_qkv.weight")
        del file.tensors[f"blk.{layer}.attn_gate.weight"]
        whole = model.model.layers[layer].linear_attn.in_proj_qkvz.weight.numpy()
        file.tensors[f"blk.{layer}.ssm_in.weight"] = (whole, kind)
    check(file.write(tmp_path / "old.gguf"), sample("qwen3-next").expected)


@pytest.mark.parametrize(
    ("name", "types"),
    [("granite4", {"layer_types": [LINEAR] * 3}), ("lfm2", {"layer_types": ["conv"] * 3})],
)
def test_a_hybrid_with_no_attention(forerun, check, tmp_path, name, types):
    own = Sample(families.make(name, use_cache=False, **types), tmp_path)
    check(own.folder, own.expected)
    forerun("run", "-m", own.folder, "--raw", "-p", "the token", "-n", 8)


def test_llama4s_files_imply_the_published_chunks(forerun, sample, converted):
    tokens = np.resize(TOKENS, 8192 + 10)
    paths = sample("llama4").folder, converted("llama4") / "plain.gguf"
    expected, found = (forerun.logits(path, tokens)[-20:] for path in paths)
    assert relative_error(found, expected) < F16_ROUNDING


# Maverick's lack of norms shows only in its count of experts, and MobileLLM has no chunks.
OTHER_LLAMA4S = {
    "maverick": {"num_local_experts": 128, "num_experts_per_tok": 1, "use_qk_norm": False},
    "mobilellm": {"num_local_experts": 0, "moe_layers": [], "interleave_moe_layer_step": 0}
    | {"layer_types": [FULL] * 4, "no_rope_layers": [1] * 4, "attn_temperature_tuning": False},
}


@pytest.mark.parametrize("name", OTHER_LLAMA4S)
def test_what_other_llama4_files_imply(forerun, check, llama_cpp_convert, tmp_path, name):
    own = Sample(families.make("llama4", **OTHER_LLAMA4S[name]), tmp_path)
    llama_cpp_convert(own.folder)
    ours = forerun.quantize(own.folder, "f32", tmp_path / "ours.gguf")
    for path in (own.folder, own.folder / "plain.gguf", ours):
        check(path, own.expected)


def test_rounding_the_ends_of_yarns_ramp_would_show(sample):
    rounded = families.make("gpt-oss", rope_parameters=families.yarn(truncate=True))
    rounded.load_state_dict(sample("gpt-oss").model.state_dict())
    found = support.reference_logits(rounded, TOKENS)
    assert relative_error(found, sample("gpt-oss").expected) > 10 * F16_ROUNDING


def test_a_missing_window_would_show(sample):
    found = support.reference_logits(families.make("mistral", sliding_window=None), TOKENS)
    assert relative_error(found, sample("mistral").expected) > 10 * F16_ROUNDING


def test_activations_whose_sums_pass_f16s_range(forerun, tmp_path):
    """Powers of two change no rounding, so the bits must stay."""
    model = families.make("qwen3", intermediate_size=256)
    logits = []
    for name, scale in (("small", 1), ("large", 2**20)):
        for layer in model.model.layers:
            layer.mlp.up_proj.weight *= scale
        folder = families.save(model, tmp_path / name)
        file = Gguf(forerun.quantize(folder, "f32", folder / "f32.gguf"))
        for down in ("blk.0.ffn_down.weight", "blk.1.ffn_down.weight"):
            kind = gguf.GGMLQuantizationType.Q4_1  # its minimum multiplies the sum of a block
            file.tensors[down] = (gguf.quantize(file.tensors[down][0], kind), kind)
        for tensor in ("token_embd", "blk.0.attn_output", "blk.1.attn_output"):
            file.tensors[f"{tensor}.weight"][0][...] *= scale
        file.tensors["output.weight"] = (
            model.lm_head.weight.numpy(),
            file.tensors["token_embd.weight"][1],
        )
        file.keys["qwen3.attention.layer_norm_rms_epsilon"] = 1e-30
        logits.append(forerun.logits(file.write(folder / "mixed.gguf"), TOKENS))
    assert np.isfinite(logits[1]).all() and np.array_equal(*logits)


def test_gemma3_27b_is_known_by_its_depth(forerun, tmp_path):
    model = families.make("gemma3", num_hidden_layers=62, query_pre_attn_scalar=64 // 4)
    path = forerun.quantize(families.save(model, tmp_path), "f32", tmp_path / "f32.gguf")
    expected = support.reference_logits(model, TOKENS[:20])
    assert relative_error(forerun.logits(path, TOKENS[:20]), expected) < F16_ROUNDING


OLDER_SPELLINGS = {
    "gemma3": {
        "rope_parameters": None,
        "layer_types": None,
        "rope_theta": 500.0,
        "rope_local_base_freq": 90.0,
        "rope_scaling": {"rope_type": "linear", "factor": 8.0},
    },
    "gemma4-31b": {
        "per_layer_config": None,
        "global_head_dim": 32,
        "num_global_key_value_heads": 1,
    },
    "qwen2-windows": {"layer_types": None},
    "qwen3": {"layer_types": None, "sliding_window": 8, "use_sliding_window": False},
    "smollm3-windows": {"layer_types": None},
    "qwen35": {"layer_types": None, "full_attention_interval": 4},
    "gpt-oss": {"layer_types": None},
    "llama4-chunks": {"layer_types": None, "no_rope_layers": [], "attn_temperature_tuning": 4},
    "minimax-m2": {
        **{"rope_parameters": None, "partial_rotary_factor": None, "rope_theta": 500.0},
        **{"attn_type_list": [1, 1], "layernorm_mlp_beta": 1.0, "qk_norm_type": "per_layer"},
        **{"use_qk_norm": True, "use_routing_bias": True, "scoring_func": "sigmoid"},
        **{"shared_intermediate_size": 0, "shared_moe_mode": "sigmoid", "num_mtp_modules": 3},
    },
    # As their makers publish them, with the trainers' settings that mean nothing here.
    "qwen3-next": {"layer_types": None, "full_attention_interval": 4, "use_sliding_window": False},
    "granite4": {
        "layer_types": ["mamba", "attention", "mamba"],
        "init_method": "mup",
        "normalization_function": "rmsnorm",
        "time_step_limit": None,
    },
    "nemotron-h": {
        "layers_block_type": None,
        "hybrid_override_pattern": "M-M*-",
        "num_hidden_layers": 5,
        "time_step_limit": [0.0, float("inf")],
        "time_step_min": 0.9,
        "norm_eps": 1e-5,
        "partial_rotary_factor": 1.0,
        "rope_theta": 10000,
        "residual_in_fp32": True,
    },
    "lfm2": {
        "layer_types": None,
        "full_attn_idxs": [1],
        "intermediate_size": None,
        "block_ff_dim": 96,
        "block_norm_eps": 0.03,
        "block_use_swiglu": True,
        "block_out_init_scale": 2.0,
        "theta": 500.0,
        "use_pos_enc": True,
    },
    "phi4-mini": {
        "rope_parameters": None,
        "rope_theta": 500.0,
        "partial_rotary_factor": 0.75,
        "rope_scaling": {k: v for k, v in families.longrope(6).items() if "factor" in k}
        | {"type": "su"},
    },
}


@pytest.mark.parametrize("name", OLDER_SPELLINGS)
def test_older_spellings_of_settings(check, sample, tmp_path, name):
    folder = sample(name).copy(tmp_path)
    edit_json(folder / "config.json", **OLDER_SPELLINGS[name])
    check(folder, sample(name).expected)


@pytest.mark.parametrize(
    ("name", "outer", "root", "head", "others"),
    [
        (
            "gemma3",
            "gemma3",
            "language_model.model.",
            "",
            ["vision_tower.x", "multi_modal_projector.y"],
        ),
        ("ministral3", "mistral3", "language_model.model.", "language_model.", ["vision_tower.x"]),
        ("llama4", "llama4", "language_model.model.", "language_model.", ["vision_model.x"]),
        ("qwen35", "qwen3_5", "model.language_model.", "", ["model.visual.x", "mtp.fc.weight"]),
        (
            "gemma4-e2b",
            "gemma4",
            "model.language_model.",
            "",
            ["model.audio_tower.x", "model.language_model.layers.5.self_attn.k_proj.weight"],
        ),
    ],
)
def test_towers_are_skipped(check, sample, tmp_path, name, outer, root, head, others):
    folder = sample(name).copy(tmp_path)
    inner = json.loads((folder / "config.json").read_text())
    settings = {"model_type": outer, "text_config": inner, "vision_config": {"hidden_size": 7}}
    (folder / "config.json").write_text(json.dumps(settings))

    def rename(key):
        return root + key.split(".", 1)[1] if key.startswith("model.") else head + key

    extra = dict.fromkeys(others, torch.ones(3))
    edit_tensors(
        folder, lambda all: {rename(k.replace(root, "model.")): v for k, v in all.items()} | extra
    )
    check(folder, sample(name).expected)


@pytest.mark.parametrize("nested", [False, True])
def test_qwen25_vl_as_it_was_published_and_as_it_is_saved(check, sample, tmp_path, nested):
    folder = sample("qwen25-vl").copy(tmp_path)
    whole = json.loads((folder / "config.json").read_text())
    if not nested:
        whole = whole.pop("text_config") | whole | {"rope_theta": 500.0, "sliding_window": 8}
        sections = whole.pop("rope_parameters")["mrope_section"]
        whole["rope_scaling"] = {"type": "mrope", "mrope_section": sections}
        del whole["layer_types"]
    (folder / "config.json").write_text(json.dumps(whole))

    def rename(key):
        key = key.replace("model.language_model.", "model.").replace("model.visual.", "visual.")
        new = key.replace("model.", "model.language_model.").replace("visual.", "model.visual.")
        return new if nested else key

    edit_tensors(folder, lambda all: {rename(key): value for key, value in all.items()})
    check(folder, sample("qwen25-vl").expected)


@pytest.mark.parametrize("width", [32, 64, 96])  # gate and up are square, down is, or neither
def test_stacks_of_experts_either_way_round(check, tmp_path, width):
    model = families.make("qwen3-vl-moe", moe_intermediate_size=width)
    folder, expected = families.save(model, tmp_path), support.reference_logits(model, TOKENS)
    stacks = {key: value for key, value in model.state_dict().items() if ".experts." in key}
    for own in (stacks, {key: value.mT for key, value in stacks.items()}):
        edit_tensors(folder, lambda all, own=own: all | own)
        check(folder, expected)


def test_gemma3s_image_token_past_the_embedding(check, sample, tmp_path):
    folder = sample("gemma3").copy(tmp_path)
    added = json.loads((folder / "tokenizer.json").read_text())["added_tokens"]
    image = added[-1] | {"id": families.VOCABULARY, "content": "<image_soft_token>"}
    edit_json(folder / "tokenizer.json", added_tokens=[*added, image])
    edit_json(folder / "tokenizer_config.json", added_tokens_decoder={image["id"]: image})
    check(folder, sample("gemma3").expected)


def test_layers_that_predict_further_tokens_are_skipped(forerun, check, sample, tmp_path):
    folder = sample("glm4-moe").copy(tmp_path)
    edit_tensors(folder, lambda all: all | {"model.layers.3.eh_proj.weight": torch.ones(3, 3)})
    assert "eh_proj.weight has no place" in refusal(forerun, folder)
    edit_json(folder / "config.json", num_nextn_predict_layers=1)
    check(folder, sample("glm4-moe").expected)

    file = Gguf(forerun.quantize(sample("qwen3").folder, "f32", tmp_path / "f32.gguf"))
    file.keys |= {"qwen3.block_count": 3, "qwen3.nextn_predict_layers": 1}
    spare = file.tensors["blk.2.nextn.eh_proj.weight"] = file.tensors["blk.0.ffn_up.weight"]
    path = file.write(tmp_path / "spare.gguf")
    check(path, sample("qwen3").expected)
    kept = Gguf(forerun.quantize(path, "q8_0", tmp_path / "q8_0.gguf"))
    assert np.array_equal(kept.tensors["blk.2.nextn.eh_proj.weight"][0], spare[0])


def test_gpt_oss_as_published_in_mxfp4(forerun, tmp_path):
    from transformers.integrations.mxfp4 import convert_moe_packed_tensors

    model, packed = families.make("gpt-oss"), {}
    generator = torch.Generator().manual_seed(0)
    for name, weights in model.named_parameters():
        if weights.ndim == 3:
            shape = (len(weights), weights.shape[2], weights.shape[1] // 32)
            blocks = torch.randint(256, (*shape, 16), generator=generator, dtype=torch.uint8)
            scales = torch.randint(121, 124, shape, generator=generator, dtype=torch.uint8)
            weights.copy_(convert_moe_packed_tensors(blocks, scales, dtype=torch.float32))
            packed |= {f"{name}_blocks": blocks, f"{name}_scales": scales}
    folder = families.save(model, tmp_path)
    edit_tensors(folder, lambda all: {k: v for k, v in all.items() if v.ndim < 3} | packed)
    edit_json(folder / "config.json", quantization_config={"quant_method": "mxfp4"})
    expected = support.reference_logits(model, TOKENS)
    file = forerun.quantize(folder, "f32", tmp_path / "f32.gguf")
    for path in (folder, file):
        errors = np.linalg.norm(forerun.logits(path, TOKENS) - expected, axis=1)
        assert np.median(errors / np.linalg.norm(expected, axis=1)) < 0.02  # inputs round to 8 bits
    small = Gguf(forerun.quantize(file, "q4_k_m", tmp_path / "small.gguf"))
    for name, (data, kind) in Gguf(file).tensors.items():
        if name.endswith("_exps.weight"):
            assert kind.name == "MXFP4" and np.array_equal(small.tensors[name][0], data)


def test_a_latent_is_cached_once(forerun, sample):
    info = forerun.json("info", "-m", sample("deepseek-v3").folder)
    assert info["kv_bytes_per_token"] == 3 * ((44 + 8) * 2 + 4)  # with one float scale


@pytest.mark.parametrize(
    ("name", "changes", "message"),
    [
        ("gemma3", {"layer_types": [FULL]}, "layer_types is not a list of 7 layers"),
        (
            "gemma3",
            {"layer_types": ["chunked"] * 7},
            "layer 0 is of the unsupported type 'chunked'",
        ),
        ("gemma3", {"sliding_window": -1}, "sliding_window is -1"),
        ("gemma3", {"final_logit_softcapping": "30"}, "final_logit_softcapping is not a number"),
        ("gemma3", {"use_bidirectional_attention": True}, "cannot generate text"),
        ("gemma4-e2b", {"num_kv_shared_layers": 4}, "no earlier layer to take keys and values"),
        ("gemma4-e2b", {"num_kv_shared_layers": 7}, "num_kv_shared_layers is 7, expected 0 to 6"),
        ("gemma4-31b", {"attention_k_eq_v": False}, "layers.2.self_attn.v_proj.weight is missing"),
        ("gemma4-31b", {"layer_types": [SLIDING, FULL, FULL]}, "cannot share RoPE"),
        ("qwen35", {"linear_num_value_heads": 3}, "not a multiple of its 2 key heads"),
        ("granite4", {"mamba_n_groups": 3}, "(mamba_n_groups)"),
        ("granite4", {"time_step_limit": [2, 1]}, "time_step_limit is not a range"),
        ("granite4", {"position_embedding_type": "alibi"}, "expected rope or nope"),
        ("nemotron-h", {"mlp_hidden_act": "gelu"}, "only relu2 is supported"),
        ("nemotron-h", {"layers_block_type": ["rwkv"] * 5}, "unsupported type 'rwkv'"),
        ("nemotron-h-latent", {"moe_latent_size": 65}, "moe_latent_size is 65, expected 0 to 64"),
        ("lfm2", {"conv_L_cache": 1}, "conv_L_cache is 1, expected 2 to 8"),
        ("qwen3", {"model_type": "qwen2"}, "q_proj.bias is missing"),
        ("qwen35", {"rope_parameters": {"mrope_section": [2, 2]}}, "time, height and width"),
        ("qwen2", {"model_type": "qwen2_vl"}, "should add up to RoPE's 8 pairs"),
        ("qwen3-moe", {"num_experts_per_tok": 8}, "num_experts_per_tok is 8, expected 1 to 7"),
        ("deepseek-v3", {"kv_lora_rank": 2000}, "kv_lora_rank is 2000"),
        ("deepseek-v3", {"qk_rope_head_dim": 7}, "cannot pair up 7 dimensions"),
        ("minimax-m2", {"attn_type_list": [0, 1]}, "attn_type_list differs from MiniMax-M2's"),
        ("llama4", {"floor_scale": 0}, "floor_scale is 0"),
        ("phi4-mini", {"rope_parameters": families.longrope(5)}, "should list"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_settings(forerun, sample, tmp_path, name, changes, message):
    folder = sample(name).copy(tmp_path)
    edit_json(folder / "config.json", **changes)
    assert message in refusal(forerun, folder)


def test_granite_agrees_with_transformers(forerun):
    folder = os.environ.get("FORERUN_GRANITE")
    if not folder:
        pytest.skip("needs FORERUN_GRANITE, a folder with granite-3.1-1b-a400m-instruct")
    text = inspect.getdoc(json)[:600] + inspect.getsource(shutil.copyfile)  # prose and code
    tokens = transformers.AutoTokenizer.from_pretrained(folder)(text).input_ids[:300]
    assert len(tokens) == 300
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    expected = support.reference_logits(model, tokens)
    mean = support.divergences(expected, forerun.logits(folder, tokens)).mean()
    print(f"mean KL {mean:.3g}")
    assert mean < 0.002

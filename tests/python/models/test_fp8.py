"""FP8 weights must give the very bits of a folder that holds them multiplied out in float32."""

import functools
import json
import shutil
import subprocess

import family_models as families
import model_support as support
import numpy as np
import pytest
import safetensors.torch
import torch
import transformers
from family_models import TOKENS
from model_support import edit_json, edit_tensors

LARGEST = 448
ANSWER = ["--raw", "-p", "the token and the", "-n", 6, "--seed", 1, "--ignore-eos", "-t", 1]


def blocks(rows, columns):
    return {"quant_method": "fp8", "weight_block_size": [rows, columns]}


def compressed(**scheme):
    groups = {"group_0": {"weights": {"type": "float", "num_bits": 8} | scheme}}
    return {
        "quant_method": "compressed-tensors",
        "format": "float-quantized",
        "config_groups": groups,
    }


# name: (quantization_config, the scales' suffix, a block, the scales' type)
SCHEMES = {
    "blocks": (blocks(40, 64), "_scale_inv", (40, 64), torch.float32),  # ragged both ways
    "narrow-blocks": (blocks(32, 24), "_scale_inv", (32, 24), torch.float32),
    "square-blocks": (compressed(block_structure=[32, 32]), "_scale", (32, 32), torch.bfloat16),
    "exponents": (blocks(1, 32), "_scale_inv", (1, 32), torch.uint8),
    "channels": (compressed(strategy="channel"), "_scale", (1, 9999), torch.bfloat16),
    "tensors": ({"quant_method": "fbgemm_fp8"}, "_scale", (9999, 9999), torch.float32),
}


def round_to_fp8(weights, block, kind):
    """The codes, their scales, and the weights that those stand for."""
    peaks = torch.nn.functional.max_pool2d(weights.abs()[None], block, ceil_mode=True)[0]
    scales = peaks / LARGEST
    scales = (scales.log2().ceil() + 127 if kind == torch.uint8 else 1.01 * scales).to(kind)
    each = (scales.float() - 127).exp2() if kind == torch.uint8 else scales.float()
    for axis in (-2, -1):
        indices = torch.arange(weights.shape[axis]) // block[axis]
        each = each.index_select(axis, indices)
    codes = (weights / each).to(torch.float8_e4m3fn)
    return codes, scales, codes.float() * each


@pytest.fixture(scope="module")
def pair(tmp_path_factory):
    """Gives a family's folder in FP8, and its twin in float32."""

    @functools.cache
    def original(name):
        many = {"num_local_experts": 48, "intermediate_size": 160} if name == "minimax-m2" else {}
        return families.save(families.make(name, (), **many), tmp_path_factory.mktemp(name))

    @functools.cache
    def make(name, scheme):
        config, suffix, block, kind = SCHEMES[scheme]
        root = tmp_path_factory.mktemp(scheme)
        small, twin = (shutil.copytree(original(name), root / part) for part in ("fp8", "f32"))
        tensors = safetensors.torch.load_file(twin / "model.safetensors")
        floats, extra = dict(tensors), {}
        for key, weights in floats.items():
            if weights.ndim < 2 or key.endswith((".gate.weight", "router.weight", "conv1d.weight")):
                continue
            if scheme == "tensors" and ".layers." not in key:
                continue  # the converter takes no other
            tensors[key], scales, floats[key] = round_to_fp8(weights, block, kind)
            extra[key + suffix] = scales.squeeze() if scheme == "tensors" else scales
            if key.endswith("q_proj.weight"):
                extra[key.replace(".weight", ".input_scale")] = torch.ones(1)
        support.write_tensors(small, tensors | extra)
        support.write_tensors(twin, floats)
        edit_json(small / "config.json", quantization_config=config)
        return small, twin

    return make


@pytest.mark.parametrize("scheme", SCHEMES)
@pytest.mark.parametrize(
    "name", ["qwen3", "phi3", "deepseek-v3", "granite-moe", "llama4", "qwen3-next"]
)
def test_the_bits_are_those_of_the_weights_multiplied_out(forerun, pair, name, scheme):
    found, expected = (forerun.logits(path, TOKENS[:20]) for path in pair(name, scheme))
    assert np.isfinite(found).all() and np.array_equal(found, expected)


@pytest.mark.parametrize("config", [None, {"quant_algo": "FP8"}], ids=json.dumps)
@pytest.mark.parametrize("name", ["llama4", "nemotron-h-latent"])
def test_nvidias_folders_run_and_may_be_pulled(build, forerun, pair, tmp_path, name, config):
    small, twin = pair(name, "tensors")
    folder = shutil.copytree(small, tmp_path / "copy")
    edit_json(folder / "config.json", quantization_config=config)
    stacks = ("proj_scale", "proj_weight_scale")
    edit_tensors(folder, lambda all: {key.replace(*stacks): value for key, value in all.items()})
    assert np.array_equal(*(forerun.logits(path, TOKENS[:20]) for path in (folder, twin)))

    names = safetensors.torch.load_file(folder / "model.safetensors")
    index = {"weight_map": dict.fromkeys(names, "model.safetensors")}
    (folder / "model.safetensors.index.json").write_text(json.dumps(index))
    check = [build / "tests" / "check_folder", twin, folder]
    usual, found = subprocess.run(check, capture_output=True, check=True).stdout.splitlines()
    assert found == usual


def test_transformers_reads_the_same_weights(forerun, pair, tmp_path):
    folder = shutil.copytree(pair("qwen3", "exponents")[0], tmp_path / "copy")
    floats = safetensors.torch.load_file(pair("qwen3", "exponents")[1] / "model.safetensors")
    kept = {key: weights for key, weights in floats.items() if ".layers." not in key}
    edit_tensors(folder, lambda all: {k: v for k, v in all.items() if ".layers." in k} | kept)
    options = transformers.FineGrainedFP8Config(dequantize=True, weight_block_size=(1, 32))
    model = transformers.AutoModelForCausalLM.from_pretrained(
        folder, dtype=torch.float32, quantization_config=options
    )
    expected = support.reference_logits(model, TOKENS)
    assert support.relative_error(forerun.logits(folder, TOKENS), expected) < 0.005


def test_a_weight_takes_nine_bits(forerun, pair):
    small, twin = (forerun.json("info", "-m", path) for path in pair("minimax-m2", "blocks"))
    assert small["weight_types"].startswith("fp8") and small["parameters"] == twin["parameters"]
    assert small["expert_bytes"] * 32 == twin["expert_bytes"] * 9


@pytest.mark.parametrize(
    "flags",
    [
        ["--moe-cache-mib", 2],
        ["--quant", "q8_0"],
        ["--quant", "q8_0", "--moe-cache-mib", 2],
        ["--cpu-tier", "portable"],
    ],
    ids=str,
)
def test_other_ways_of_loading(forerun, pair, flags):
    small, twin = pair("minimax-m2", "blocks")
    found = forerun.json("run", "-m", small, *ANSWER, *flags)
    expected = forerun.json("run", "-m", twin, *ANSWER, *flags[: 2 * ("--quant" in flags)])
    assert found["logprobs"] == expected["logprobs"]
    assert ("experts" in found) == ("--moe-cache-mib" in flags)


@pytest.mark.parametrize(
    ("name", "kind"),
    [("qwen3", "q8_0"), ("qwen3", "q4_0_gptq"), ("deepseek-v3", "f32"), ("llama4", "f32")],
)
def test_quantize(forerun, pair, tmp_path, name, kind):
    found, expected = (
        forerun.logits(forerun.quantize(path, kind, tmp_path / f"{path.name}.gguf"), TOKENS[:20])
        for path in pair(name, "blocks")
    )
    assert np.array_equal(found, expected)


@pytest.mark.parametrize(
    ("scales", "message"),
    [
        (None, "up_proj.weight has the unsupported type f8_e4m3"),
        (torch.ones(5, 1), "the shape of tensor model.layers.1.mlp.up_proj.weight_scale_inv"),
        (torch.ones(3), "does not fit"),
        (torch.ones(3, 1, dtype=torch.int32), "weight_scale_inv has the unsupported type i32"),
    ],
)
def test_bad_scales(forerun, pair, tmp_path, scales, message):
    folder = shutil.copytree(pair("qwen3", "blocks")[0], tmp_path / "copy")
    change = {"model.layers.1.mlp.up_proj.weight_scale_inv": scales}
    edit_tensors(folder, lambda all: {k: v for k, v in (all | change).items() if v is not None})
    assert message in forerun.refusal("info", "-m", folder)


@pytest.mark.parametrize(
    "config",
    [
        compressed(type="int"),
        compressed(num_bits=4),
        compressed() | {"transform_config": {"config_groups": {}}},
        {"quant_method": "modelopt", "quant_algo": "NVFP4"},
    ],
    ids=json.dumps,
)
def test_other_schemes_are_refused_by_name(forerun, pair, tmp_path, config):
    folder = shutil.copytree(pair("qwen3", "channels")[0], tmp_path / "copy")
    edit_json(folder / "config.json", quantization_config=config)
    assert f"says {config['quant_method']}" in forerun.refusal("info", "-m", folder)


@pytest.mark.parametrize("name", ["qwen3", "mixtral"])
def test_the_converters_files_keep_their_scales_apart(
    forerun, llama_cpp_convert, pair, tmp_path, name
):
    small, twin = pair(name, "tensors")
    folder = shutil.copytree(small, tmp_path / "copy")
    edit_json(folder / "config.json", quantization_config=compressed(strategy="tensor"))
    llama_cpp_convert(folder)
    assert b"blk.0.attn_q.scale" in (folder / "plain.gguf").read_bytes()
    found, expected = (forerun.logits(path, TOKENS) for path in (folder / "plain.gguf", twin))
    assert support.relative_error(found, expected) < 0.005

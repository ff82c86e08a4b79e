"""LoRA against peft: adapters and models in both formats, the files of llama.cpp's converters, the
flags, and the server."""

import copy
import functools
import json
import shutil

import family_models as families
import gguf
import model_support as support
import numpy as np
import peft
import pytest
import safetensors.torch
import torch
from family_models import TOKENS
from model_support import relative_error
from server_support import serving

F16_ROUNDING = 0.005  # of the keys and values
ATTENTION = ["q_proj", "k_proj", "v_proj", "o_proj"]
DENSE = ["gate_proj", "up_proj", "down_proj"]
DELTA_NET = ["in_proj_qkv", "in_proj_z", "in_proj_a", "in_proj_b"]
TARGETS = {
    "llama": [*ATTENTION, *DENSE, "lm_head"],
    "phi3": ["qkv_proj", "o_proj", "gate_up_proj", "down_proj"],
    "granite": ATTENTION + DENSE,
    "qwen35": [*ATTENTION, *DENSE, *DELTA_NET, "out_proj"],
    "qwen3-next": [*ATTENTION, "in_proj_qkvz", "in_proj_ba", "out_proj"],
    "granite4": [*ATTENTION, "in_proj", "input_linear", "output_linear"],
    "nemotron-h": [*ATTENTION, "in_proj", "up_proj", "down_proj"],
    "lfm2": ["q_proj", "k_proj", "in_proj", "out_proj", "w1", "w2", "w3"],
    "gemma4-e2b": "all-linear",
    "mixtral": ATTENTION,
    "deepseek-v3": ["q_a_proj", "q_b_proj", "kv_a_proj_with_mqa", "o_proj"],
}
CONVERTED = ["llama", "phi3", "granite", "qwen35", "mixtral", "granite4", "nemotron-h", "lfm2"]
PROMPT = ["--raw", "-p", "the token", "-n", 4, "--temp", 0, "-t", 1]


def adapt(model, folder, seed=0, **settings):
    """A copy of the model with a random adapter, which is saved in the folder."""
    config = peft.LoraConfig(**{"r": 8, "lora_alpha": 12} | settings)
    adapted = peft.get_peft_model(copy.deepcopy(model), config).eval().requires_grad_(False)
    generator = torch.Generator().manual_seed(seed)
    for name, weights in adapted.named_parameters():
        if ".lora_" in name:
            noise = torch.randn(weights.shape, generator=generator)
            weights.copy_(noise * 0.5 / weights.shape[-1] ** 0.5)
    adapted.save_pretrained(folder, save_embedding_layers="lm_head" in config.target_modules)
    return adapted


class Sample:
    def __init__(self, name, folder):
        self.model = families.make(name)
        self.peft = folder / "peft"
        self.adapted = adapt(self.model, self.peft, target_modules=TARGETS[name])
        families.break_ties(self.adapted, [TOKENS])  # the adapter changes the routes
        self.model.get_input_embeddings().weight.copy_(self.adapted.get_input_embeddings().weight)
        self.folder = families.save(self.model, folder)
        self.expected = support.reference_logits(self.adapted, TOKENS)


@pytest.fixture(scope="module")
def sample(tmp_path_factory):
    return functools.cache(lambda name: Sample(name, tmp_path_factory.mktemp(name)))


@pytest.fixture
def check(forerun):
    def matches(model, expected, *adapters_and_scales):
        found = forerun.logits(model, TOKENS, 0, *adapters_and_scales)
        assert relative_error(found, expected) < F16_ROUNDING
        assert relative_error(forerun.logits(model, TOKENS), expected) > 20 * F16_ROUNDING

    return matches


@pytest.mark.parametrize("name", TARGETS)
def test_a_peft_folder_matches(check, sample, name):
    own = sample(name)
    check(own.folder, own.expected, own.peft, 1)


def write_gguf(own, path, architecture):
    """The adapter under the gguf package's names, with Llama's queries and keys interleaved."""
    kind = next(k for k, name in gguf.MODEL_ARCH_NAMES.items() if name == architecture)
    names = gguf.get_tensor_name_map(kind, own.model.config.num_hidden_layers)
    writer = gguf.GGUFWriter(path, architecture)
    writer.add_string("adapter.type", "lora")
    writer.add_float32("adapter.lora.alpha", 12)
    for key, weights in safetensors.torch.load_file(own.peft / "adapter_model.safetensors").items():
        module, factor, _ = key.removeprefix("base_model.model.").rsplit(".", 2)
        if factor == "lora_B" and module.endswith((".q_proj", ".k_proj")):
            halves = weights.reshape(-1, 2, own.model.config.head_dim // 2, 8)
            weights = halves.swapaxes(1, 2).reshape(-1, 8)
        if factor != "base_layer":
            writer.add_tensor(f"{names.get_name(module)}.weight.{factor.lower()}", weights.numpy())
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


@pytest.mark.parametrize("name", ["llama", "phi3"])
def test_either_format_on_the_other(forerun, check, sample, tmp_path, name):
    own = sample(name)
    model = forerun.quantize(own.folder, "f32", tmp_path / "model.gguf")
    adapter = write_gguf(own, tmp_path / "lora.gguf", name)
    for pair in ((model, own.peft), (model, adapter), (own.folder, adapter)):
        check(pair[0], own.expected, pair[1], 1)


@pytest.mark.parametrize("name", CONVERTED)
def test_the_converters_files_match(check, sample, llama_cpp_convert, tmp_path, name):
    folder, expected = shutil.copytree(sample(name).folder, tmp_path / name), sample(name).expected
    if name == "qwen35":  # the converter cannot reorder an adapter for DeltaNet's out_proj
        targets = ATTENTION + DENSE + DELTA_NET
        hybrid = adapt(sample(name).model, folder / "peft", target_modules=targets)
        expected = support.reference_logits(hybrid, TOKENS)
    llama_cpp_convert(folder)
    check(folder, expected, folder / "lora.gguf", 1)
    for model in (folder / "plain.gguf", folder / "fused.gguf"):
        check(model, expected, folder / "lora.gguf", 1)
        check(model, sample(name).expected, sample(name).peft, 1)


def test_patterns_rslora_half_floats_and_two_at_once(check, sample, tmp_path):
    own = sample("llama")
    second = adapt(
        own.model,
        tmp_path,
        seed=1,
        target_modules=["q_proj", "v_proj", "up_proj", "down_proj"],
        use_rslora=True,
        lora_alpha=2,
        rank_pattern={"v_proj": 1, "layers.1.mlp.up_proj": 35},
        alpha_pattern={"proj": 100, r"^model\.layers\.0\..*q_proj": 5, "q_proj": 3},
    )
    check(own.folder, support.reference_logits(second, TOKENS), tmp_path, 1)

    path = tmp_path / "adapter_model.safetensors"
    halves = {key: value.bfloat16() for key, value in safetensors.torch.load_file(path).items()}
    safetensors.torch.save_file(halves, path)
    both = copy.deepcopy(own.adapted)
    both.load_adapter(tmp_path, "second")
    both.base_model.set_adapter(["default", "second"])
    for layer in both.modules():
        if isinstance(layer, peft.tuners.lora.LoraLayer):
            layer.set_scale("default", 0.5)
            layer.set_scale("second", -0.7)
    check(own.folder, support.reference_logits(both, TOKENS), own.peft, 0.5, tmp_path, -0.7)


@pytest.fixture
def refusal(forerun, sample):
    return lambda *flags: forerun.refusal("run", "-m", sample("llama").folder, *PROMPT, *flags)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"use_dora": True}, "use_dora is set"),
        ({"modules_to_save": ["lm_head"]}, "modules_to_save is set"),
        ({"bias": "all"}, "bias is set"),
        ({"init_lora_weights": "pissa"}, "init_lora_weights is pissa"),
        ({"target_modules": ["embed_tokens"]}, "embed_tokens.lora_embedding_A has no place"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_not_run_is_refused(refusal, sample, tmp_path, settings, message):
    adapt(sample("llama").model, tmp_path, **{"target_modules": ["q_proj"]} | settings)
    assert message in refusal("--lora", tmp_path)


def test_an_adapter_for_another_model(refusal, sample, tmp_path):
    adapt(families.make("llama", intermediate_size=80), tmp_path, target_modules=DENSE)
    shapes = "mlp.gate_proj is 80 x 64, but this model's is 96 x 64"
    assert shapes in refusal("--lora", tmp_path)
    adapt(families.make("llama", num_hidden_layers=3), tmp_path, target_modules=DENSE)
    assert "layers.2.mlp.down_proj.lora_A.weight has no place" in refusal("--lora", tmp_path)
    other = write_gguf(sample("llama"), tmp_path / "other.gguf", "qwen2")
    assert "made for a qwen2 model" in refusal("--lora", other)


def test_damaged_adapters_and_bad_flags(refusal, sample, tmp_path):
    own = sample("llama")
    assert "needs adapter_config.json" in refusal("--lora", own.folder)
    assert "FILE:SCALE" in refusal("--lora-scaled", f"{own.peft}:much")
    assert "at most 16 adapters" in refusal("--lora", ",".join([str(own.peft)] * 17))

    folder = shutil.copytree(own.peft, tmp_path / "copy")
    path = folder / "adapter_model.safetensors"
    tensors = {k: v.clone() for k, v in safetensors.torch.load_file(path).items()}
    key = "base_model.model.model.layers.1.mlp.up_proj.lora_B.weight"
    tensors[key][3, 3] = np.nan
    safetensors.torch.save_file(tensors, path)
    assert "not finite" in refusal("--lora", folder)
    del tensors[key]
    safetensors.torch.save_file(tensors, path)
    assert "up_proj needs two matrices" in refusal("--lora", folder)
    support.edit_json(folder / "adapter_config.json", alpha_pattern={"(": 1})
    assert "not a usable regex" in refusal("--lora", folder)


def test_the_server_agrees_with_the_command(forerun, build, sample, tmp_path):
    own = sample("llama")
    adapt(own.model, tmp_path, seed=2, target_modules=DENSE)

    def run(*flags):
        return np.float32(forerun.json("run", "-m", own.folder, *PROMPT, *flags)["logprobs"])

    flags = ["--lora-scaled", f"{tmp_path}:0.5", "--lora", own.peft]
    both, none, second = run(*flags), run(), run("--lora-scaled", f"{own.peft}:2")
    assert len({answer.tobytes() for answer in (both, none, second)}) == 3
    assert np.array_equal(run(*flags, "--lora-init-without-apply"), none)

    with serving(build, own.folder, *flags) as server:

        def gives(expected, **fields):
            body = {"prompt": "the token", "n_predict": 4, "temperature": 0, "n_probs": 1}
            found = server.post("/completion", body | fields)["completion_probabilities"]
            return np.array_equal(np.float32([token["logprob"] for token in found]), expected)

        assert server.get("/lora-adapters") == [
            {"id": 0, "path": str(tmp_path), "scale": 0.5},
            {"id": 1, "path": str(own.peft), "scale": 1},
        ]
        assert gives(both) and gives(none, lora=[]) and gives(second, lora=[{"id": 1, "scale": 2}])
        assert server.post("/lora-adapters", [{"id": 1, "scale": 2}]) == {"success": True}
        for bad in ([{"id": 0, "scale": 1}, {"id": 2, "scale": 1}], [{"id": 0}], [3], {}):
            server.post("/lora-adapters", bad, 400)
            assert "lora" in json.dumps(
                server.post("/completion", {"prompt": "a", "lora": bad}, 400)
            )
        assert [adapter["scale"] for adapter in server.get("/lora-adapters")] == [0, 2]
        assert gives(second)

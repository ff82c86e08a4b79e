"""A setting that changes the arithmetic is obeyed or refused by name, and no other is refused."""

import functools
import json
import shutil
import subprocess

import family_models as families
import gguf
import model_support as support
import numpy as np
import pytest
import transformers
from family_models import FULL, SLIDING, TOKENS, rope, yarn
from gguf_support import Reader
from model_support import Gguf, edit_json, relative_error

F16_ROUNDING = 0.005  # of the keys and values
ONE = (np.ones(1, np.float32), gguf.GGMLQuantizationType.F32)


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    @functools.cache
    def save(name):
        return families.save(families.make(name), tmp_path_factory.mktemp(name))

    return save


@pytest.fixture
def folder_with(saved, tmp_path):
    def edit(name, changes):
        folder = shutil.copytree(saved(name), tmp_path / "folder")
        edit_json(folder / "config.json", **changes)
        return folder

    return edit


@pytest.fixture(scope="module")
def converted(saved, llama_cpp_convert):
    @functools.cache
    def convert(name):
        llama_cpp_convert(saved(name))
        return saved(name) / "plain.gguf"

    return convert


@pytest.fixture
def file_with(converted, tmp_path):
    """A key without its architecture gets it, and a value of None removes it."""

    def edit(name, keys, tensors=None):
        file = Gguf(converted(name))
        for key, value in keys.items():
            whole = key.startswith(("general.", "tokenizer.", "prism.", "split."))
            key = key if whole else f"{file.keys['general.architecture']}.{key}"
            file.kinds[key] = [gguf.GGUFValueType.UINT32] if type(value) is int else None
            file.keys[key] = value
        file.keys = {key: value for key, value in file.keys.items() if value is not None}
        file.tensors |= tensors or {}
        return file.write(tmp_path / "edited.gguf")

    return edit


@pytest.fixture
def check_folders(build):
    def check(*folders):
        done = subprocess.run([build / "tests" / "check_folder", *folders], capture_output=True)
        return done.stdout.decode().splitlines()

    return check


def case_name(value):
    return value if isinstance(value, str) else "-".join(value)[:50] if value else ""


# ---- GGUF ----


@pytest.mark.parametrize(
    ("name", "keys"),
    [
        ("llama", {"attention.clamp_kqv": 8.0}),
        ("llama", {"attention.max_alibi_bias": 8.0}),
        ("llama", {"attention.scale": 1.0}),
        ("llama", {"logit_scale": 0.5}),
        ("llama", {"final_logit_softcapping": 30.0}),
        ("llama", {"use_parallel_residual": True}),
        ("llama", {"attention.rope_pattern": [True, False]}),
        ("llama", {"something.invented.later": 3}),
        ("llama", {"prism.hadamard.version": 1}),
        ("qwen2", {"rope.scaling.yarn_ext_factor": 0.5}),
        ("qwen2", {"rope.scaling.alpha": 1000.0}),
        ("qwen2", {"attention.temperature_scale": 0.1}),
        ("gemma3", {"attn_logit_softcapping": 50.0}),
        ("gemma3", {"hidden_activation": "silu"}),
        ("deepseek-v3", {"attention.sliding_window": 16}),
        ("gpt-oss", {"rope.freq_base_swa": 90.0}),
        ("gpt-oss", {"swiglu_clamp_exp": [5.0, 5.0]}),
    ],
    ids=case_name,
)
def test_an_unknown_key_is_refused(forerun, file_with, name, keys):
    (key,) = keys
    assert key in forerun.refusal("info", "-m", file_with(name, keys))


GOOGLES_GEMMA = {"mm.tokens_per_image": 256, "vision.block_count": 27, "context_length": 131072}
GOOGLES_GEMMA["tokenizer.ggml.add_padding_token"] = False


@pytest.mark.parametrize(
    ("name", "keys"),
    [
        ("llama", {"expert_count": 0, "expert_used_count": 0, "tensor_data_layout": "Meta"}),
        ("llama", {"attention.clamp_kqv": 0.0, "use_parallel_residual": False, "logit_scale": 1.0}),
        ("llama", {"attention.layer_norm_epsilon": 1e-5, "attention.head_dim": 16}),
        ("llama", {"rope.scaling.original_context_length": 8, "rope.scaling.finetuned": True}),
        ("llama", {"pooling_type": 0, "general.something": 1, "tokenizer.something": 1}),
        ("qwen2", {"rope.scaling.yarn_ext_factor": 1.0, "rope.dimension_sections": [4, 2, 2, 0]}),
        ("qwen2", {"rope.scaling.yarn_attn_factor": 0.878}),
        ("qwen2", {"use_parallel_residual": True}),
        ("mixtral", {"use_parallel_residual": True}),
        ("gemma3", GOOGLES_GEMMA),
        ("gpt-oss", {"rope.freq_base_swa": 500.0}),
    ],
    ids=case_name,
)
def test_a_harmless_key_changes_nothing(forerun, converted, file_with, name, keys):
    expected = forerun.logits(converted(name), TOKENS[:20])
    assert np.array_equal(forerun.logits(file_with(name, keys), TOKENS[:20]), expected)


def test_granite_4_without_mamba_layers(forerun, llama_cpp_convert, tmp_path):
    """The converter calls it granite, and still writes the sizes of layers that it lacks."""
    own = {"layer_types": ["attention"] * 2, "position_embedding_type": "rope", "mamba_n_heads": 4}
    own |= {"num_local_experts": 0, "num_experts_per_tok": 0, "shared_intermediate_size": 96}
    config = support.small_config(
        transformers.GraniteMoeHybridConfig,
        vocab_size=families.VOCABULARY,
        **families.GRANITE | own,
    )
    model = transformers.GraniteMoeHybridForCausalLM(config).eval().requires_grad_(False)
    families.randomise(model, 0)
    edit_json(families.save(model, tmp_path) / "config.json", layer_types=own["layer_types"])
    llama_cpp_convert(tmp_path)
    assert "granite.ssm.state_size" in Gguf(tmp_path / "plain.gguf").keys
    found = forerun.logits(tmp_path / "plain.gguf", TOKENS)
    assert relative_error(found, support.reference_logits(model, TOKENS)) < F16_ROUNDING


def test_scaled_matrices_are_refused_as_such(forerun, file_with):
    ranges = {"blk.0.attn_q.input_scale": ONE, "blk.0.attn_k.k_scale": ONE}
    assert forerun.json("info", "-m", file_with("llama", {}, ranges))
    scaled = file_with("llama", {}, ranges | {"blk.0.attn_q.scale": ONE})
    assert "blk.0.attn_q.scale scales a whole matrix, as in NVFP4" in forerun.refusal(
        "info", "-m", scaled
    )


def test_yarns_attn_factor_is_ignored_as_in_transformers(forerun, llama_cpp_convert, tmp_path):
    """DeepSeek-R1-0528-Qwen3-8B has it."""
    model = families.make("qwen3", rope_parameters=yarn(attn_factor=0.878))
    llama_cpp_convert(families.save(model, tmp_path))
    assert "qwen3.rope.scaling.yarn_attn_factor" in Gguf(tmp_path / "plain.gguf").keys
    expected = support.reference_logits(model, TOKENS)
    for path in (tmp_path, tmp_path / "plain.gguf"):
        assert relative_error(forerun.logits(path, TOKENS), expected) < F16_ROUNDING


def test_latent_attention_sharpens_with_the_position(forerun, file_with):
    """Mistral Large 3. Scaling a position's queries scales its scores."""
    model, growth, period = families.make("deepseek-v3"), 0.4, 32
    factors = 1 + growth * np.log1p(np.arange(len(TOKENS)) // period)
    for layer in model.model.layers:
        layer.self_attn.q_b_proj.register_forward_hook(
            lambda _, __, queries: queries * queries.new_tensor(factors)[:, None]
        )
    keys = {"attention.temperature_scale": growth, "attention.temperature_length": period}
    found = forerun.logits(file_with("deepseek-v3", keys), TOKENS)
    errors = np.linalg.norm(found - (expected := support.reference_logits(model, TOKENS)), axis=1)
    # Rounding may tip a near tie between two experts at a few positions.
    assert np.quantile(errors / np.linalg.norm(expected, axis=1), 0.8) < F16_ROUNDING


@pytest.mark.parametrize(
    ("name", "keys"),
    [
        ("qwen2", {"rope.scaling.yarn_attn_factor": 0.5}),
        ("deepseek-v3", {"attention.temperature_scale": 0.4, "attention.temperature_length": 32}),
    ],
    ids=case_name,
)
def test_llama_cpp_agrees(forerun, llama_cpp, file_with, tmp_path, name, keys):
    # llama.cpp gives the latents' norms the model's epsilon, and must be told of a sigmoid router.
    same = {"attention.layer_norm_rms_epsilon": 1e-6, "expert_gating_func": 2}
    path = file_with(name, keys | same)
    tokens, expected = support.llama_cpp_predictions(llama_cpp, path, tmp_path)
    found = support.log_softmax(forerun.logits(path, tokens)[64:-1])
    assert np.median(np.abs(found - expected).max(axis=1)) < 0.05


# ---- Before the weights arrive ----


@pytest.fixture
def check_start(build, tmp_path):
    def check(path):
        """Spoils all that follows the file's header."""
        size, start = path.stat().st_size, tmp_path / "start.gguf"
        header = path.read_bytes()[: Reader(path).data_offset]
        start.write_bytes(header.ljust(size, b"\xff"))
        command = [build / "tests" / "check_folder", f"--size={size}", start]
        return subprocess.run(command, capture_output=True, text=True).stdout.strip()

    return check


FIRST_PART = {"split.count": 2, "split.no": 0}


@pytest.mark.parametrize(
    "name",
    [
        "llama",
        "phi4-mini",
        "gemma4-moe",
        "deepseek-v3",
        "qwen35-moe",
        "nemotron-h-latent",
        "lfm2-moe",
    ],
)
def test_a_header_is_enough(converted, file_with, check_start, tmp_path, name):
    """The first three keep some of their settings in tensors."""
    assert check_start(converted(name)) == "ok"
    for split in ({}, FIRST_PART):
        for keys, tensors, words in (
            ({"attention.clamp_kqv": 8.0}, {}, "clamp_kqv"),
            ({"tokenizer.ggml.model": "rwkv"}, {}, "rwkv"),
            ({}, {"token_embd.scale": ONE}, "NVFP4"),
        ):
            message = check_start(file_with(name, keys | split, tensors))
            assert message.startswith("unsupported: ") and words in message
    extra = check_start(file_with(name, {}, {"blk.0.invented.weight": ONE}))
    assert extra.startswith("unsupported: ") and "has no place" in extra
    part = Gguf(file_with(name, FIRST_PART))
    for count in (len(part.tensors), 3, 0):
        part.tensors = dict(list(part.tensors.items())[:count])
        assert check_start(part.write(tmp_path / "part.gguf")) == "ok"


# ---- config.json ----


@pytest.mark.parametrize(
    ("name", "changes", "key"),
    [
        ("llama", {"architectures": ["LlamaForSequenceClassification"]}, "cannot generate text"),
        ("llama", {"clip_qkv": 8.0}, None),
        ("llama", {"attn_logit_softcapping": 50.0}, None),
        ("llama", {"embedding_multiplier": 12.0}, None),
        ("llama", {"scale_emb": 12}, None),
        ("llama", {"logit_scale": 0.25}, None),
        ("llama", {"partial_rotary_factor": 0.5}, None),
        ("llama", {"rope_interleaved": True}, None),
        ("llama", {"use_qk_norm": True}, None),
        ("llama", {"use_parallel_residual": True}, None),
        ("llama", {"alibi": True}, None),
        ("llama", {"attention_chunk_size": 64}, None),
        ("llama", {"no_rope_layers": [0, 0]}, None),
        ("llama", {"position_embedding_type": "nope"}, None),
        ("llama", {"rope_parameters": rope(alpha=1000.0)}, "rope_parameters.alpha"),
        ("llama", {"rope_scaling": yarn(llama_4_scaling_beta=0.1)}, "llama_4_scaling_beta"),
        ("qwen2", {"rope_parameters": yarn(extrapolation_factor=0.5)}, "extrapolation_factor"),
        ("gemma3", {"attn_logit_softcapping": 50.0}, None),
        ("gemma3", {"hidden_activation": "relu"}, "relu"),
        (
            "gemma3",
            {"rope_parameters": {FULL: rope(), SLIDING: rope(partial_rotary_factor=0.5)}},
            "partial_rotary_factor",
        ),
        ("gemma3", {"per_layer_config": {"1": {"sliding_window": 9}}}, "per_layer_config.sliding"),
        ("deepseek-v3", {"sliding_window": 16}, None),
        ("deepseek-v3", {"layer_types": [SLIDING, FULL, FULL]}, None),
        ("gpt-oss", {"rope_parameters": {FULL: rope(), SLIDING: rope(rope_theta=9.0)}}, SLIDING),
        ("gpt-oss", {"final_logit_softcapping": 30.0}, None),
    ],
    ids=case_name,
)
def test_an_unknown_setting_is_refused(forerun, check_folders, folder_with, name, changes, key):
    folder = folder_with(name, changes)
    message = forerun.refusal("info", "-m", folder)
    assert (key or next(iter(changes))) in message
    (folder / "model.safetensors").unlink()
    (early,) = check_folders(folder)
    assert message.endswith(early.removeprefix("unsupported: ")) and early.startswith("unsup")


def test_gemmas_activation_is_obeyed(forerun, tmp_path):
    model = families.make("gemma2", hidden_activation="silu", hidden_act="gelu")
    found = forerun.logits(families.save(model, tmp_path), TOKENS)
    assert relative_error(found, support.reference_logits(model, TOKENS)) < F16_ROUNDING


# What published folders hold beyond what transformers writes today.
EVERYONES = {
    "_attn_implementation_autoset": True,
    "auto_map": {"AutoConfig": "configuration.Config"},
    "unsloth_version": "2025.8.1",
    "unsloth_fixed": True,
    "gradient_checkpointing": True,
    "max_grad_norm": 1.0,
    "z_loss_scale": 1e-4,
    "image_token_id": 7,
    "mm_hidden_act": "gelu",
    "rope_scaling": None,
    "transformers.js_config": {"kv_cache_dtype": {"q4f16": "float16"}},
}
CLUTTER = {
    "llama": {"is_llama_config": True, "rope_interleaved": False, "layer_norm_eps": 1e-5},
    "qwen2": {
        "use_mrope": False,
        "sliding_window": 131072,
        "dual_chunk_attention_config": {"a": 1},
    },
    "qwen3_moe": {"use_qk_norm": True, "qkv_bias": False, "shared_expert_intermediate_size": 0},
    "phi3": {"interpolate_factor": 1, "full_attn_mod": 1, "lm_head_bias": False},
    "gemma2": {"sliding_window_size": 4096, "hidden_act": "gelu_pytorch_tanh"},
    "gemma3_text": {"sliding_window_pattern": 6, "rope_local_base_freq": 1e4, "rope_theta": 1e6},
    "qwen3_5_text": {"attn_output_gate": True, "output_gate_type": "swish", "mlp_only_layers": []}
    | {"mamba_ssm_dtype": "float32", "mrope_section": [11, 11, 10], "rope_type": "default"},
    "deepseek_v3": {"aux_loss_alpha": 0.001, "seq_aux": True, "ep_size": 1, "moe_layer_freq": 1}
    | {"scoring_func": "sigmoid", "topk_method": "noaux_tc"},
    "glm4_moe_lite": {"partial_rotary_factor": 1.0, "topk_method": "noaux_tc"},
    "gpt_oss": {"initial_context_length": 4096, "experts_per_token": 4}
    | {"quantization_config": {"quant_method": "mxfp4"}},
}
MODEL_TYPES = [
    *CLUTTER,
    *("mistral", "ministral", "mixtral", "ministral3", "smollm3", "granite", "granitemoe", "qwen3"),
    *("qwen3_5", "qwen3_5_moe", "gemma3", "gemma4", "gemma4_unified", "glm4_moe"),
    *("deepseek_v2", "mistral3"),
]


def test_real_configurations_pass_without_their_weights(check_folders, tmp_path):
    for name in MODEL_TYPES:
        # GLM's default width is no multiple of its heads.
        own = {"head_dim": 128} if name == "glm4_moe" else {}
        config = json.loads(transformers.AutoConfig.for_model(name, **own).to_json_string(False))
        config.get("text_config", config).update(EVERYONES | CLUTTER.get(name, {}))
        (tmp_path / name).mkdir()
        (tmp_path / name / "config.json").write_text(json.dumps(config))
    found = check_folders(*(tmp_path / name for name in MODEL_TYPES))
    assert found == ["ok"] * len(MODEL_TYPES)


def test_a_folder_is_judged_before_its_weights_arrive(check_folders, folder_with):
    folder = folder_with("llama", {})
    (folder / "model.safetensors").unlink()
    assert check_folders(folder) == ["ok"]
    edit_json(folder / "generation_config.json", num_beams=2)
    assert "num_beams is not supported" in check_folders(folder)[0]
    edit_json(folder / "tokenizer.json", model={"type": "WordLevel"})
    assert "WordLevel" in check_folders(folder)[0]
    edit_json(folder / "config.json", quantization_config={"quant_method": "awq"})
    assert "quantization_config says awq" in check_folders(folder)[0]

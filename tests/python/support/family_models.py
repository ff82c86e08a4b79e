"""A small random model of each family, with all of the family's features switched on."""

import contextlib
import copy
import math
from unittest import mock

import model_support as support
import numpy as np
import torch
import transformers

VOCABULARY = support.tokenizer().get_vocab_size()
TOKENS = support.TOKENS % VOCABULARY
WINDOW = 37  # it starts inside one page, and sometimes ends in the next
ORIGINAL = 48  # RoPE's length before scaling
FULL, SLIDING, LINEAR = "full_attention", "sliding_attention", "linear_attention"
OUTER_SETTINGS = ("vision_config", "image_token_id", "vision_start_token_id")


def rope(kind="default", **parameters):
    return {"rope_type": kind, "rope_theta": 500.0, **parameters}


def yarn(**parameters):
    return rope("yarn", factor=4.0, original_max_position_embeddings=ORIGINAL, **parameters)


def longrope(pairs, **parameters):
    short, long = ([1 + step * i for i in range(pairs)] for step in (0.2, 0.9))
    return rope("longrope", short_factor=short, long_factor=long, **parameters)


EXPERTS = {"num_experts_per_tok": 3, "moe_intermediate_size": 32}
GRANITE = {
    "embedding_multiplier": 3.0,
    "residual_multiplier": 0.6,
    "attention_multiplier": 0.12,
    "logits_scaling": 2.5,
    "tie_word_embeddings": True,
}
PHI3 = {"original_max_position_embeddings": ORIGINAL, "pad_token_id": None}
QWEN_WINDOWS = {"use_sliding_window": True, "sliding_window": WINDOW, "max_window_layers": 1}
QWEN35 = {
    "num_hidden_layers": 4,
    "head_dim": 32,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,  # pairing them wrongly shows only when the counts differ
    "linear_key_head_dim": 16,
    "linear_value_head_dim": 16,
    "rope_parameters": rope(partial_rotary_factor=0.25, mrope_section=[2, 1, 1]),
}
# transformers has no class for these decoders without a tower.
SMALLEST_TOWER = {"depth": 1, "hidden_size": 8, "intermediate_size": 8, "num_heads": 2}
SMALLEST_TOWER |= {"patch_size": 2, "out_hidden_size": 64}
QWEN3_VL = {
    "head_dim": 24,
    "rope_parameters": rope(mrope_section=[5, 4, 3], mrope_interleaved=True),
    "vision_config": SMALLEST_TOWER
    | {"num_position_embeddings": 4, "deepstack_visual_indexes": []},
}
GEMMA = {"head_dim": 24, "sliding_window": WINDOW, "final_logit_softcapping": 2.0}
GEMMA3 = GEMMA | {
    "num_hidden_layers": 7,
    "query_pre_attn_scalar": 24,
    "rope_parameters": {FULL: rope("linear", factor=8.0), SLIDING: rope(rope_theta=90.0)},
}
GEMMA4 = GEMMA | {
    "num_hidden_layers": 3,
    "layer_types": [SLIDING, SLIDING, FULL],
    "head_dim": 16,
    "global_head_dim": 32,
    "rope_parameters": {
        FULL: rope("proportional", partial_rotary_factor=0.25),
        SLIDING: rope(rope_theta=90.0),
    },
}
KEYS_AS_VALUES = {"attention_k_eq_v": True, "num_global_key_value_heads": 1}
NO_LAYER_INPUTS = {"hidden_size_per_layer_input": 0}
SIGMOID = EXPERTS | {
    "num_hidden_layers": 3,
    "first_k_dense_replace": 1,
    "n_routed_experts": 12,
    "n_shared_experts": 2,
    "n_group": 4,
    "topk_group": 2,
    "routed_scaling_factor": 1.7,
    "num_nextn_predict_layers": 0,
}
LATENT = SIGMOID | {
    "num_key_value_heads": 4,
    "q_lora_rank": 24,
    "kv_lora_rank": 44,
    "qk_nope_head_dim": 12,
    "qk_rope_head_dim": 8,
    "v_head_dim": 20,
}
GRANITE4 = GRANITE | {
    "num_hidden_layers": 3,
    "layer_types": [LINEAR, FULL, LINEAR],
    "shared_intermediate_size": 96,
    "num_local_experts": 0,
    "num_experts_per_tok": 0,
    "position_embedding_type": "nope",
    "mamba_n_heads": 4,
    "mamba_n_groups": 2,
    "mamba_d_state": 24,
    "mamba_d_conv": 3,
    "mamba_chunk_size": 32,
}
GRANITE4_EXPERTS = {"num_local_experts": 6, "num_experts_per_tok": 3, "intermediate_size": 32}
NEMOTRON = {
    "num_hidden_layers": 5,
    "layers_block_type": [LINEAR, "mlp", LINEAR, FULL, "mlp"],
    "head_dim": 24,
    "layer_norm_epsilon": 0.03,
    "mamba_num_heads": 4,
    "mamba_head_dim": 48,  # as in Nemotron Nano 2, a head is not whole strips
    "n_groups": 2,
    "ssm_state_size": 24,
    "chunk_size": 32,
}
NEMOTRON_EXPERTS = (
    NEMOTRON
    | EXPERTS
    | {"layers_block_type": [LINEAR, "moe", FULL, "moe", LINEAR], "n_routed_experts": 8}
    | {"moe_shared_expert_intermediate_size": 64, "routed_scaling_factor": 1.7}
)
LFM2 = {"num_hidden_layers": 3, "layer_types": ["conv", FULL, "conv"], "norm_eps": 0.03}
LLAMA4 = {
    "num_hidden_layers": 4,
    "head_dim": 24,
    "intermediate_size": 32,
    "intermediate_size_mlp": 96,
    "interleave_moe_layer_step": 2,
    "num_local_experts": 5,
    "num_experts_per_tok": 2,
}
CHUNKS = {"attention_chunk_size": WINDOW, "floor_scale": 20, "attn_scale": 0.4}

# name: (transformers' prefix for its classes, settings)
FAMILIES = {
    "llama": ("Llama", support.SCALINGS["llama3"] | {"attention_bias": True}),
    "ministral3": (
        "Ministral3",
        {"head_dim": 16}
        | {"rope_parameters": yarn(mscale=1.0, mscale_all_dim=0.5, llama_4_scaling_beta=0.4)},
    ),
    "smollm3": ("SmolLM3", {"num_hidden_layers": 4, "pad_token_id": None}),
    "phi3": ("Phi3", PHI3 | {"sliding_window": WINDOW}),
    "phi4-mini": ("Phi3", PHI3 | {"rope_parameters": longrope(6, partial_rotary_factor=0.75)}),
    "granite": ("Granite", GRANITE | {"attention_bias": True}),
    "qwen2": ("Qwen2", {"rope_parameters": yarn()}),
    "qwen3": ("Qwen3", {"head_dim": 24, "tie_word_embeddings": True}),
    "qwen25-vl": (
        "Qwen2_5_VL",
        {"rope_parameters": rope(mrope_section=[2, 3, 3])}
        | {"vision_config": SMALLEST_TOWER | {"fullatt_block_indexes": [0]}},
    ),
    "qwen3-vl": ("Qwen3VL", QWEN3_VL),
    "gemma2": (
        "Gemma2",
        GEMMA
        | {"query_pre_attn_scalar": 24, "attn_logit_softcapping": 1.5}
        | {"rope_parameters": rope(rope_theta=1e4)},
    ),
    "gemma3": ("Gemma3", GEMMA3),
    "qwen35": ("Qwen3_5", QWEN35),
    "gemma4-e2b": (
        "Gemma4",
        GEMMA4
        | {"num_hidden_layers": 6, "layer_types": [SLIDING, SLIDING, FULL] * 2}
        | {"num_kv_shared_layers": 3, "use_double_wide_mlp": True}
        | {"hidden_size_per_layer_input": 8, "vocab_size_per_layer_input": VOCABULARY},
    ),
    "gemma4-31b": ("Gemma4", GEMMA4 | KEYS_AS_VALUES | NO_LAYER_INPUTS),
    "gemma4-unified": ("Gemma4Unified", GEMMA4 | KEYS_AS_VALUES),
    "gemma4-moe": (
        "Gemma4",
        GEMMA4
        | KEYS_AS_VALUES
        | NO_LAYER_INPUTS
        | {"enable_moe_block": True, "num_experts": 6, "top_k_experts": 2}
        | {"moe_intermediate_size": 32},
    ),
    "mixtral": ("Mixtral", {"num_local_experts": 5}),
    "granite-moe": ("GraniteMoe", GRANITE | {"num_local_experts": 6, "num_experts_per_tok": 3}),
    "qwen3-moe": ("Qwen3Moe", EXPERTS | {"num_experts": 7, "norm_topk_prob": True, "head_dim": 24}),
    "qwen3-vl-moe": ("Qwen3VLMoe", QWEN3_VL | EXPERTS | {"num_experts": 7}),
    "qwen35-moe": (
        "Qwen3_5Moe",
        QWEN35 | EXPERTS | {"num_experts": 7, "shared_expert_intermediate_size": 48},
    ),
    "glm4-moe": (
        "Glm4Moe",
        SIGMOID | {"head_dim": 24, "attention_bias": True, "use_qk_norm": True},
    ),
    "deepseek-v2-lite": (
        "DeepseekV2",
        LATENT
        | {"q_lora_rank": None, "n_group": 1, "topk_group": 1}
        | {"rope_parameters": yarn(mscale=0.707, mscale_all_dim=0.707)},
    ),
    "deepseek-v3": (
        "DeepseekV3",
        LATENT | {"rope_parameters": yarn(mscale=1.0, mscale_all_dim=1.0)},
    ),
    "glm-flash": ("Glm4MoeLite", LATENT | {"n_group": 1, "topk_group": 1}),
    "minimax-m2": (
        "MiniMaxM2",
        {"head_dim": 24, "rotary_dim": 12, "num_local_experts": 7, "num_experts_per_tok": 3},
    ),
    "llama4": ("Llama4", LLAMA4 | support.SCALINGS["llama3"]),
    "gpt-oss": (
        "GptOss",
        {"head_dim": 24, "sliding_window": WINDOW, "num_local_experts": 6}
        | {"num_experts_per_tok": 3, "rope_parameters": yarn(truncate=False)},
    ),
    "qwen3-next": (
        "Qwen3Next",
        QWEN35
        | EXPERTS
        | {"num_experts": 7, "shared_expert_intermediate_size": 48, "linear_value_head_dim": 24}
        | {"rope_parameters": rope(partial_rotary_factor=0.5)},
    ),
    "granite4": ("GraniteMoeHybrid", GRANITE4),
    "granite4-moe": ("GraniteMoeHybrid", GRANITE4 | GRANITE4_EXPERTS),
    "granite4-attention": (
        "GraniteMoeHybrid",
        GRANITE4 | {"layer_types": [FULL] * 3, "position_embedding_type": "rope"},
    ),
    "nemotron-h": ("NemotronH", NEMOTRON),
    "nemotron-h-moe": ("NemotronH", NEMOTRON_EXPERTS | {"n_group": 4, "topk_group": 2}),
    "nemotron-h-latent": ("NemotronH", NEMOTRON_EXPERTS | {"moe_latent_size": 32}),
    "lfm2": (
        "Lfm2",
        LFM2 | {"block_multiple_of": 32, "block_ffn_dim_multiplier": 1.7, "conv_L_cache": 4},
    ),
    "lfm2-moe": (
        "Lfm2Moe",
        LFM2
        | EXPERTS
        | {"num_experts": 7, "num_dense_layers": 1}
        | {"rms_norm_eps": 0.03},  # the converter prefers it to norm_eps
    ),
}

# What llama.cpp's converter drops or cannot take.
FOLDERS_ONLY = {
    "granite4-rope": (
        "GraniteMoeHybrid",
        GRANITE4
        | {"position_embedding_type": "rope", "time_step_limit": (0.4, 1.1)}
        | {"mamba_proj_bias": True, "mamba_conv_bias": False, "shared_intermediate_size": 64},
    ),
    "lfm2-moe-raw-weights": (
        "Lfm2Moe",
        LFM2
        | EXPERTS
        | {"num_experts": 7, "use_expert_bias": False, "norm_topk_prob": False}
        | {"routed_scaling_factor": 0.7, "conv_bias": True},
    ),
    "mistral": ("Mistral", {"sliding_window": WINDOW}),
    "mistral-window-of-1": ("Mistral", {"sliding_window": 1}),
    "mistral-window-of-a-page": ("Mistral", {"sliding_window": 64}),
    "mistral-long-window": ("Mistral", {"sliding_window": 70}),
    "qwen2-vl": (  # its decoder is Qwen2.5-VL's
        "Qwen2VL",
        {"rope_parameters": rope(mrope_section=[3, 2, 3])}
        | {"vision_config": {"depth": 1, "embed_dim": 8, "num_heads": 2, "hidden_size": 64}},
    ),
    "qwen2-windows": ("Qwen2", QWEN_WINDOWS),
    "smollm3-windows": (
        "SmolLM3",
        {"no_rope_layers": [0, 1], "use_sliding_window": True, "sliding_window": WINDOW}
        | {"pad_token_id": None},
    ),
    "gemma3-scale": ("Gemma3", GEMMA3 | {"query_pre_attn_scalar": 10, "num_hidden_layers": 2}),
    "qwen3-moe-raw-weights": (
        "Qwen3Moe",
        EXPERTS | {"num_experts": 7, "norm_topk_prob": False, "mlp_only_layers": [1]},
    ),
    "llama4-chunks": ("Llama4", LLAMA4 | CHUNKS | {"rope_parameters": yarn()}),
    "llama4-long-chunks": (
        "Llama4",
        LLAMA4
        | CHUNKS
        | {"attention_chunk_size": 130, "use_qk_norm": False, "num_experts_per_tok": 1}
        | {"no_rope_layers": [1, 0, 1, 1], "moe_layers": [0, 1], "attention_bias": True},
    ),
    "deepseek-halves": (
        "DeepseekV3",
        LATENT
        | {"rope_interleave": False, "attention_bias": True}
        | {"rope_parameters": yarn(mscale=2.0, mscale_all_dim=0.5)},
    ),
}


def randomise(model, seed):
    """Each block's output stays about as large as its input, so that every detail shows."""
    generator = torch.Generator().manual_seed(seed)
    tensors = dict(model.named_parameters()) | {
        name: buffer
        for name, buffer in model.named_buffers()
        if name.endswith(("layer_scalar", "e_score_correction_bias", "expert_bias"))
    }
    for name, weights in tensors.items():
        noise = torch.randn(weights.shape, generator=generator)
        if weights.ndim == 1:
            is_gain = "norm" in name or name.endswith(("scale", "scalar"))
            noise = noise * (1 if "sinks" in name else 0.3) + (weights.mean() if is_gain else 0)
        elif name.endswith("_bias"):
            noise *= 0.3
        else:
            clamped = "GptOss" in type(model).__name__ and "gate_up" in name
            transposed = clamped or ("Llama4" in type(model).__name__ and weights.ndim == 3)
            inputs = weights.shape[1 if transposed else -1]
            noise *= (4 if clamped else 1.3) / math.sqrt(inputs)
        if model.config.model_type.startswith("gemma4") and "q_norm" in name:
            noise /= 4  # nothing else scales its scores
        if "q_b_proj" in name:
            noise /= 2  # sharper attention magnifies F16's rounding with depth
        if "A_log" in name:
            noise -= 2.5  # so that the state remembers for dozens of tokens
        weights.copy_(noise)


# Keys and values are stored as F16, which moves a router's scores by up to 0.5% of their spread.
NEAR_TIE = 0.015


@contextlib.contextmanager
def routing_margins(positions):
    """For each position, the least lead of a chosen expert or group over one that was not, as a
    share of the scores' spread. It is infinite where nothing is routed."""
    margins, topk = np.full(positions, np.inf), torch.topk

    def watched(scores, k, *others, **options):
        if scores.numel() == positions * scores.shape[-1] and k < scores.shape[-1]:
            rows = scores.reshape(positions, -1)
            rows = rows.log() if torch.allclose(rows.sum(1), torch.ones(1)) else rows  # a softmax
            best = topk(rows, k + 1).values
            leads = (best[:, -2] - best[:, -1]) / rows[rows.isfinite()].std()
            np.minimum(margins, leads.numpy(), out=margins)
        return topk(scores, k, *others, **options)

    with mock.patch("torch.topk", watched), mock.patch("torch.Tensor.topk", watched):
        yield margins


def break_ties(model, texts):
    """Nudges tokens' embeddings until no choice of experts in the texts is a near tie. Leaving out
    such positions would not do, since a tipped choice changes every position after it."""
    embedding, generator = model.get_input_embeddings().weight, torch.Generator().manual_seed(0)
    for _ in range(200):
        tied = set()
        for text in texts:
            with routing_margins(len(text)) as margins:
                support.reference_logits(model, text)
            tied.update(np.array(text)[margins < NEAR_TIE].tolist())
        if not tied:
            return model
        noise = torch.randn(len(tied), embedding.shape[1], generator=generator)
        embedding[sorted(tied)] += 0.06 * embedding.std() * noise
    raise AssertionError(f"the tokens {tied} stay tied")


def class_and_config(prefix, settings):
    """With a `vision_config`, the other settings are those of the text."""
    if "vision_config" not in settings:
        model_class = getattr(transformers, f"{prefix}ForCausalLM")
        return model_class, support.small_config(model_class.config_class, **settings)
    outer = {key: settings.pop(key) for key in OUTER_SETTINGS if key in settings}
    model_class = getattr(transformers, f"{prefix}ForConditionalGeneration")
    text = support.small_config(dict, **settings)
    return model_class, model_class.config_class(text_config=text, **copy.deepcopy(outer))


def make(name, texts=(TOKENS,), **changes):
    """A mixture chooses its experts clearly at every position of the texts."""
    prefix, own = (FAMILIES | FOLDERS_ONLY)[name]
    settings = {
        "vocab_size": VOCABULARY,
        "max_position_embeddings": 4 * ORIGINAL,
        "rope_parameters": rope(),
    }
    model_class, config = class_and_config(prefix, settings | own | changes)
    config._attn_implementation = "eager"  # the others skip soft caps
    model = model_class(config).eval().requires_grad_(False)
    randomise(model, seed=0)
    return break_ties(model, texts) if "experts" in str(model) else model


def save(model, folder, *words, **options):
    folder = support.save_pretrained(model, folder, *words, **options)
    if model.config.model_type == "qwen3_vl_moe":  # as published, which the converter counts on
        stacks = {key: value.mT for key, value in model.state_dict().items() if ".experts." in key}
        support.edit_tensors(folder, lambda all: all | stacks)
    return folder

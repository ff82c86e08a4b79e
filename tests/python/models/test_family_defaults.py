"""A key that config.json leaves out has the value that transformers gives it."""

import json

import family_models as families
import model_support as support
import numpy as np
import pytest
import transformers
from model_support import Gguf

MANY = {"n_routed_experts": 32}  # enough for the default groups and choices
CASES = {
    **{name: {} for name in ("llama", "mistral", "mixtral", "ministral3", "smollm3", "phi3")},
    **{name: {} for name in ("granite-moe", "qwen2-windows", "qwen3", "qwen35", "gpt-oss")},
    **{name: {} for name in ("gemma2", "gemma3", "gemma4-31b", "gemma4-unified")},
    **{name: {"num_experts": 9} for name in ("qwen3-moe", "qwen35-moe")},
    **{name: {} for name in ("granite4-moe", "nemotron-h-latent", "lfm2", "lfm2-moe")},
    "qwen3-next": {"num_experts": 12, "texts": ()},  # no reference is run, so ties do no harm
    "minimax-m2": {"num_local_experts": 9},
    "llama4": {},
    **dict.fromkeys(("glm4-moe", "deepseek-v3", "glm-flash", "deepseek-v2-lite"), MANY),
}
# The settings that no tensor's shape would show to be wrong.
OPTIONAL = """rms_norm_eps max_position_embeddings original_max_position_embeddings rope_parameters
    partial_rotary_factor sliding_window max_window_layers hidden_act hidden_activation
    final_logit_softcapping attn_logit_softcapping query_pre_attn_scalar num_experts_per_tok
    norm_topk_prob routed_scaling_factor n_group topk_group topk_method rope_interleave swiglu_limit
    swiglu_alpha attention_multiplier embedding_multiplier residual_multiplier logits_scaling
    no_rope_layer_interval use_sliding_window norm_eps layer_norm_epsilon time_step_limit
    mlp_hidden_act mamba_hidden_act attention_chunk_size floor_scale attn_scale
    attn_temperature_tuning""".split()  # noqa: SIM905


def behaviour(forerun, path, tokens):
    context = forerun.json("info", "-m", path)["trained_context"]
    return context, forerun.logits(path, tokens)[-8:].tobytes()


@pytest.mark.parametrize("name", CASES)
def test_leaving_a_key_out_is_the_same_as_its_default(forerun, tmp_path, name):
    config = families.save(families.make(name, **CASES[name]), tmp_path) / "config.json"
    whole = json.loads(config.read_text())
    usual = json.loads(transformers.AutoConfig.for_model(whole["model_type"]).to_json_string(False))
    short = {key: value for key, value in whole.items() if key not in OPTIONAL}
    stated = short | {key: usual[key] for key in OPTIONAL if usual.get(key) is not None}
    if name == "deepseek-v2-lite":  # it has no default for the first, and ignores the groups
        for settings in (short, stated):
            settings |= {"num_experts_per_tok": 3, "n_group": 8, "topk_group": 1}
    if name == "qwen2-windows":
        stated["sliding_window"] = transformers.Qwen2Config.sliding_window
        stated["use_sliding_window"] = short["use_sliding_window"] = True
    window = stated.get("sliding_window") or stated.get("attention_chunk_size") or 0
    tokens = np.resize(families.TOKENS, window + 20)
    found = []
    for settings in (stated, short):
        config.write_text(json.dumps(settings))
        found.append(behaviour(forerun, tmp_path, tokens))
    assert found[0] == found[1]


@pytest.mark.parametrize(
    ("name", "key"), [("mistral", "sliding_window"), ("gemma2", "final_logit_softcapping")]
)
def test_a_null_is_off_and_not_the_default(forerun, tmp_path, name, key):
    model = families.make(name, max_position_embeddings=8192, **{key: None})
    config = families.save(model, tmp_path) / "config.json"
    tokens = np.resize(families.TOKENS, 4200 if name == "mistral" else 20)
    null = behaviour(forerun, tmp_path, tokens)
    support.edit_json(config, **{key: 0})
    assert behaviour(forerun, tmp_path, tokens) == null
    support.edit_json(config, **{key: None})
    assert behaviour(forerun, tmp_path, tokens) != null


def test_the_first_gemma_2_files_get_llama_cpps_caps(forerun, llama_cpp_convert, tmp_path):
    caps = {"attn_logit_softcapping": 50.0, "final_logit_softcapping": 30.0}
    llama_cpp_convert(families.save(families.make("gemma2", sliding_window=4096, **caps), tmp_path))
    file = Gguf(tmp_path / "plain.gguf")
    for key in (*caps, "attention.sliding_window"):
        del file.keys[f"gemma2.{key}"]
    early, late = file.write(tmp_path / "early.gguf"), tmp_path / "plain.gguf"
    assert np.array_equal(*(forerun.logits(path, families.TOKENS) for path in (early, late)))

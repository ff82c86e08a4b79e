#include "model/roles.h"

#include <stdio.h>

static const char *const NAMES[][2] = {
    /* GGUF, then Hugging Face */
    [FR_ROLE_EMBEDDING] = {"token_embd", "model.embed_tokens"},
    [FR_ROLE_OUTPUT_NORM] = {"output_norm", "model.norm"},
    [FR_ROLE_OUTPUT] = {"output", "lm_head"},
    [FR_ROLE_ATTENTION_NORM] = {"attn_norm", "input_layernorm"},
    [FR_ROLE_QUERY] = {"attn_q", "self_attn.q_proj"},
    [FR_ROLE_KEY] = {"attn_k", "self_attn.k_proj"},
    [FR_ROLE_VALUE] = {"attn_v", "self_attn.v_proj"},
    [FR_ROLE_ATTENTION_OUTPUT] = {"attn_output", "self_attn.o_proj"},
    [FR_ROLE_FFN_NORM] = {"ffn_norm", "post_attention_layernorm"},
    [FR_ROLE_GATE] = {"ffn_gate", "mlp.gate_proj"},
    [FR_ROLE_UP] = {"ffn_up", "mlp.up_proj"},
    [FR_ROLE_DOWN] = {"ffn_down", "mlp.down_proj"},
};

fr_tensor_name fr_place_name(fr_place place, fr_format format)
{
    const bool gguf = format == FR_FORMAT_GGUF;
    const char *stem = NAMES[place.role][gguf ? 0 : 1];
    const char *suffix = place.bias ? "bias" : "weight";
    fr_tensor_name name;
    if (place.role < FR_ROLE_ATTENTION_NORM) {
        snprintf(name.text, sizeof name.text, "%s.%s", stem, suffix);
    } else {
        snprintf(name.text, sizeof name.text, "%s.%zu.%s.%s", gguf ? "blk" : "model.layers",
                 place.layer, stem, suffix);
    }
    return name;
}

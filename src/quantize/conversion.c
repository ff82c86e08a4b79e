#include "quantize/conversion.h"

#include <string.h>

#include "base/alloc.h"

/* clang-format off */
static const fr_conventions CONVENTIONS[] = {
    {"llama", .takes_divisors = true},
    {"mistral3", .yarn_multiplier = 1},
    {"llama4", {"attention.chunk_size", "attention.temperature_scale",
                "attention.temperature_length", "use_qk_norm"},
     .dense_layers = FR_INTERLEAVED_DENSE, .takes_divisors = true},
    {"smollm3", .states_nope = true},
    {"phi3", .takes_longrope = true, .fused = true},
    {"granite", .switches_rope = true, .takes_divisors = true},
    {"granitemoe", .switches_rope = true, .takes_divisors = true},
    {"granitehybrid", .layers_differ = true, .switches_rope = true, .takes_divisors = true},
    {"nemotron_h", .layers_differ = true, .switches_rope = true},
    {"nemotron_h_moe", .layers_differ = true, .dense_layers = FR_ANY_DENSE, .states_routing = true,
     .switches_rope = true, .takes_mtp = true, .late_ffn_norm = true},
    {"lfm2", .layers_differ = true, .early_output_norm = true},
    {"lfm2moe", .layers_differ = true, .dense_layers = FR_LEADING_DENSE, .states_scoring = true,
     .early_output_norm = true},
    {"qwen3next", .takes_mtp = true, .late_ffn_norm = true},
    {"qwen35", .takes_mtp = true, .late_ffn_norm = true, .fused_delta_net = true,
     .cycles_heads = true},
    {"qwen35moe", .takes_mtp = true, .late_ffn_norm = true, .cycles_heads = true},
    {"gemma2", .always_tied = true},
    {"gemma4", .layers_differ = true, .window_heads = true, .takes_divisors = true,
     .fused_experts = true},
    {"glm4moe", .takes_mtp = true, .dense_layers = FR_LEADING_DENSE, .states_scoring = true,
     .states_routing = true, .late_ffn_norm = true},
    {"deepseek2", .takes_mtp = true, .dense_layers = FR_LEADING_DENSE, .states_scoring = true,
     .states_routing = true, .yarn_multiplier = 0.1},
    {"minimax-m2", .states_scoring = true},
    {"gpt-oss", .yarn_multiplier = 1, .late_ffn_norm = true},
    {"gemma-embedding", .has_projections = true},
};
/* clang-format on */

/* Some model types become one architecture or another. */
static const char *architecture_of(const fr_model *model)
{
    const char *name = model->family->architecture;
    const bool routed = model->shape.mixture.experts != 0;
    if (strcmp(name, "gemma3") == 0 && model->pooling.bidirectional) return "gemma-embedding";
    if (strcmp(name, "nemotron_h") == 0 && routed) return "nemotron_h_moe";
    if (strcmp(name, "granitehybrid") == 0 && !model->shape.recurrent.layers)
        return routed ? "granitemoe" : "granite";
    return name;
}

fr_conventions fr_conventions_of(const fr_model *model)
{
    const char *name = architecture_of(model);
    for (size_t i = 0; i < FR_COUNT_OF(CONVENTIONS); i++) {
        if (strcmp(CONVENTIONS[i].architecture, name) == 0) return CONVENTIONS[i];
    }
    return (fr_conventions){.architecture = name};
}

bool fr_conversion_pairs_rows(const fr_conversion *conversion)
{
    const fr_model *model = conversion->model;
    return model->family->gguf_pairs_adjacent && !model->shape.rope.adjacent;
}

size_t fr_conversion_divisor_sets(const fr_conversion *conversion)
{
    const fr_rope_scaling *scaling = &conversion->model->network.rope[0].scaling;
    if (scaling->has_two_sets) return conversion->conventions.takes_longrope ? 2 : 0;
    return scaling->needs_divisors && conversion->conventions.takes_divisors;
}

fr_status fr_conversion_refuse(const fr_conversion *conversion, const char *what, fr_error *error)
{
    return fr_fail(error, FR_ERR_UNSUPPORTED,
                   "%s: cannot write this folder as GGUF, because a %s file has no way to say its "
                   "%s; run the folder with `quant` instead",
                   conversion->model->checkpoint->path, conversion->conventions.architecture, what);
}

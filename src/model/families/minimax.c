/* MiniMax-M2: one norm across all heads' queries and one across their keys, and sigmoid routing. */
#include <string.h>

#include "base/alloc.h"
#include "model/families/families.h"

/* The published config.json has switches from MiniMax's other models, all at these values. */
static void check_leftovers(fr_config *s)
{
    static const char *const ONES[] = {"layernorm_full_attention_beta",
                                       "layernorm_linear_attention_beta", "layernorm_mlp_beta"};
    static const fr_config_key NORM_TYPE = {NULL, "qk_norm_type"}, NORMS = {NULL, "use_qk_norm"},
                               KINDS = {NULL, "attn_type_list"};
    const char *other = NULL;
    for (size_t i = 0; i < FR_COUNT_OF(ONES); i++) {
        if (fr_config_number(s, (fr_config_key){NULL, ONES[i]}, 1) != 1) other = ONES[i];
    }
    if (strcmp(fr_json_string(fr_config_value(s, NORM_TYPE), "per_layer"), "per_layer") != 0)
        other = NORM_TYPE.config;
    if (!fr_config_flag(s, NORMS, true)) other = NORMS.config;
    const fr_json *kinds = fr_config_value(s, KINDS);
    for (size_t i = 0; fr_json_is(kinds, FR_JSON_ARRAY) && i < kinds->count; i++) {
        if (fr_json_number(&kinds->items[i], 0) != 1) other = KINDS.config;
    }
    if (!other) return;
    fr_config_fail(s, FR_ERR_UNSUPPORTED,
                   "the setting %s differs from MiniMax-M2's, which is not supported", other);
}

void fr_describe_minimax_m2(fr_config *s, fr_shape *shape)
{
    check_leftovers(s);
    shape->wide_qk_norms = true;
    shape->rope.dims =
        fr_config_or_zero(s, (fr_config_key){NULL, "rotary_dim"}, shape->layer[0].head_size);
    if (fr_config_value(s, (fr_config_key){NULL, "partial_rotary_factor"}))
        fr_shape_read_partial_rope(s, shape);
    fr_shape_read_mixture(s, shape, (fr_mixture_rules){.sigmoid = true, .renormalise = true},
                          false);
}

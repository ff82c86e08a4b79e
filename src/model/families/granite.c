/* Granite 3: Llama with four multipliers. */
#include "model/families/families.h"

void fr_describe_granite(fr_config *s, fr_shape *shape)
{
    const fr_config_key scores = {"attention.scale", "attention_multiplier"};
    shape->embedding_scale =
        (float)fr_config_number(s, (fr_config_key){"embedding_scale", "embedding_multiplier"}, 1);
    shape->residual_scale =
        (float)fr_config_number(s, (fr_config_key){"residual_scale", "residual_multiplier"}, 1);
    shape->logit_scale =
        (float)(1 / fr_config_number(s, (fr_config_key){"logit_scale", "logits_scaling"}, 1));
    shape->score_scale =
        (float)(fr_is_gguf(s) ? fr_config_amount(s, scores) : fr_config_number(s, scores, 1));

    const bool has_rope = fr_config_flag(s, (fr_config_key){"rope.scaling.finetuned", NULL}, true);
    for (size_t i = 0; i < shape->layers; i++) shape->layer[i].no_rope = !has_rope;
}

void fr_describe_granite_moe(fr_config *s, fr_shape *shape)
{
    fr_describe_granite(s, shape);
    fr_shape_read_mixture(s, shape, (fr_mixture_rules){.renormalise = true}, false);
}

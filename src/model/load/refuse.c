/* Refuses files that would load and answer wrongly.
 *
 * Every GGUF key under the architecture's name is about the model, and so is all of a RoPE group in
 * config.json. The rest of config.json is whatever trainers and tools left there, so a key there
 * counts only if its name speaks of arithmetic. */
#include <string.h>

#include "base/alloc.h"
#include "model/load/config.h"
#include "model/shape.h"

/* Lists are of words between spaces. One that ends in '*' is a prefix. */

static const char GGUF_HARMLESS[] =
    /* The tensors show these, or they are about blocks that the model does not have. */
    "attention.head_dim attention.key_length_swa attention.value_length_swa expert_count "
    "expert_used_count expert_feed_forward_length expert_shared_feed_forward_length "
    "expert_shared_count expert_group_count expert_group_used_count expert_gating_func "
    "expert_weights_norm expert_weights_scale leading_dense_block_count tensor_data_layout "
    "attention.layer_norm_epsilon attention.temperature_length "
    "ssm.conv_kernel ssm.state_size ssm.group_count ssm.inner_size ssm.time_step_rank "
    /* Each is read under the kind of scaling that it belongs to. */
    "rope.scaling.factor rope.scaling.original_context_length rope.scaling.finetuned "
    "rope.scaling.yarn_beta_fast rope.scaling.yarn_beta_slow rope.scaling.yarn_truncate "
    /* The converter puts a magnitude or a multiplier of it here alike, so llama.cpp ignores it. */
    "rope.scaling.yarn_attn_factor "
    /* These are about pictures, sound, embeddings and labels. */
    "rope.dimension_sections rope.section_order rope.mrope_section deepstack_mapping "
    "n_deepstack_layers vision.* audio.* mm.* pooling_type embedding_length_out classifier.* "
    "decision.*";

static const char GGUF_IDLE_AT_ONE[] =
    "embedding_scale residual_scale logit_scale rope.scaling.yarn_ext_factor "
    "rope.scaling.extrapolation_factor attention.rope_pattern num_loops";

/* transformers also ignores each of these outside its own kind of scaling, and attn_factor in all.
 */
static const char ROPE_HARMLESS[] =
    "type rope_type rope_theta factor original_max_position_embeddings max_position_embeddings "
    "attention_factor attn_factor beta_fast beta_slow mscale mscale_all_dim truncate finetuned "
    "low_freq_factor high_freq_factor mrope_*";

static const char ARITHMETIC_WORDS[] =
    "rope rotary theta yarn alibi softcap* cap capping clip clipping clamp multiplier scale "
    "scaling scalar window act activation swiglu norm layernorm eps epsilon residual logit loops";

static const char ARITHMETIC_NAMES[] =
    "attention_chunk_size attn_temperature_tuning use_logn_attn use_dynamic_ntk parallel_attn "
    "parallel_block dim_model_base";

/* Of training, and of towers that see or hear. */
static const char OTHER_WORDS[] =
    "dropout loss init initializer lr adam grad gradient lora train training ema vision visual "
    "image video audio speech mm projector patch";

static const char CONFIG_HARMLESS[] =
    /* Other spellings of what is read, which transformers ignores too. */
    "hidden_act hidden_activation activation_function layer_norm_eps layer_norm_epsilon norm_eps "
    "sliding_window_size max_window_layers sliding_window_pattern no_rope_layer_interval "
    "use_scaled_rope ffn_dim_multiplier "
    "layernorm_epsilon rms_norm use_rms_norm use_rope scale_attn_weights "
    /* These are of initialising and of rounding. */
    "rescale_prenorm_residual residual_in_fp32 "
    /* A model without experts has no use for these. */
    "norm_topk_prob routed_scaling_factor";

/* In a block drafter's own group all else counts. These are of training, or the tensors show them.
 */
static const char BLOCK_HARMLESS[] =
    "num_anchors max_anchors loss_* num_target_layers "
    "target_num_hidden_layers target_hidden_size draft_vocab_size "
    "target_layer_ids markov_rank attention_sink_bias use_aux_hidden_state "
    "enable_confidence_head use_confidence_head confidence_head_*";

static const char READ_BY_LAYER[] = "head_dim num_key_value_heads intermediate_size";

/* Settings whose usual value is a name. */
static const struct {
    const char *name;
    const char *usual;
} NAMED[] = {
    {"layer_types", "full_attention attention"}, {"output_gate_type", "swish silu"},
    {"position_embedding_type", "rope rotary"},  {"norm_type", "rmsnorm rms_norm RMSNorm"},
    {"normalization_function", "rmsnorm"},
};

static bool lists_part(const char *list, const char *text, size_t size)
{
    for (size_t length; *(list += strspn(list, " ")); list += length) {
        length = strcspn(list, " ");
        const bool prefix = list[length - 1] == '*';
        const size_t stem = length - prefix;
        if ((prefix ? size >= stem : size == stem) && memcmp(list, text, stem) == 0) return true;
    }
    return false;
}

static bool lists(const char *list, const char *text)
{
    return lists_part(list, text, strlen(text));
}

static bool lists_word_of(const char *list, const char *name)
{
    for (size_t size; *(name += strspn(name, "_")); name += size) {
        size = strcspn(name, "_");
        if (lists_part(list, name, size)) return true;
    }
    return false;
}

/* Whether a value, or each of a list, is `number`. False counts as 0, and true as 1. */
static bool is_all(const fr_json *value, double number)
{
    if (value->kind != FR_JSON_ARRAY)
        return fr_json_number(value, fr_json_is(value, FR_JSON_BOOL) ? value->boolean : -1) ==
               number;
    for (size_t i = 0; i < value->count; i++) {
        if (!is_all(&value->items[i], number)) return false;
    }
    return true;
}

static bool is_all_of(const fr_json *value, const char *names)
{
    if (value->kind != FR_JSON_ARRAY) return lists(names, fr_json_string(value, ""));
    for (size_t i = 0; i < value->count; i++) {
        if (!is_all_of(&value->items[i], names)) return false;
    }
    return true;
}

/* A list of layers' switches is not off when all are 0: no_rope_layers then removes RoPE. */
static bool is_off(const fr_json *value)
{
    return value->kind == FR_JSON_ARRAY ? value->count == 0 : is_all(value, 0);
}

static bool is_unread(const fr_config *s, const fr_json_member *member)
{
    return member->value.kind != FR_JSON_NULL && !fr_config_was_read(s, &member->value);
}

static void refuse(fr_config *s, const char *group, const char *name)
{
    fr_config_fail(s, FR_ERR_UNSUPPORTED,
                   "the setting %s%s%.100s is not supported in a %s model, and ignoring it could "
                   "change the answers",
                   group, *group ? "." : "", name, s->architecture);
}

static bool matters_in_gguf(const fr_config *s, const fr_json_member *member)
{
    const size_t size = strlen(s->architecture);
    if (lists("prism.*", member->key)) return true; /* its matrices expect rotated inputs */
    if (strncmp(member->key, s->architecture, size) != 0 || member->key[size] != '.') return false;
    const char *name = member->key + size + 1;
    /* Early converters wrote this one into every such file, and it meant nothing. */
    if (strcmp(name, "use_parallel_residual") == 0 &&
        (lists("qwen2", s->architecture) || fr_layer_has_router(s, 0)))
        return false;
    if (lists(GGUF_IDLE_AT_ONE, name) && is_all(&member->value, 1)) return false;
    return !lists(GGUF_HARMLESS, name) && !is_off(&member->value);
}

static bool matters_in_config(const fr_json_member *member)
{
    const char *name = member->key;
    const fr_json *value = &member->value;
    for (size_t i = 0; i < FR_COUNT_OF(NAMED); i++) {
        if (strcmp(name, NAMED[i].name) == 0) return !is_all_of(value, NAMED[i].usual);
    }
    if (*name == '_' || value->kind == FR_JSON_OBJECT || is_off(value)) return false;
    if (lists(CONFIG_HARMLESS, name) || lists_word_of(OTHER_WORDS, name)) return false;
    const bool is_ratio = lists_word_of("scale scaling multiplier factor pct loops", name);
    if (is_ratio && value->kind == FR_JSON_NUMBER && value->number == 1) return false;
    if (strcmp(name, "no_rope_layers") == 0) return !is_all(value, 1);
    return lists_word_of(ARITHMETIC_WORDS, name) || lists(ARITHMETIC_NAMES, name);
}

static void check_rope_group(fr_config *s, const char *title, const fr_json *group)
{
    for (size_t i = 0; fr_json_is(group, FR_JSON_OBJECT) && i < group->count; i++) {
        const fr_json_member *member = &group->members[i];
        const fr_json *value = &member->value;
        if (!is_unread(s, member) || lists(ROPE_HARMLESS, member->key) || is_off(value)) continue;
        if (lists("partial_rotary_factor extrapolation_factor", member->key) && is_all(value, 1))
            continue;
        if (lists("full_attention sliding_attention", member->key) && s->scopes[FR_SCOPE_ROPE]) {
            check_rope_group(s, title, value);
        } else {
            refuse(s, title, member->key);
        }
    }
}

static void check_layer_exceptions(fr_config *s)
{
    static const char TITLE[] = "per_layer_config";
    const fr_json *layers = fr_config_value(s, (fr_config_key){NULL, TITLE});
    for (size_t i = 0; fr_json_is(layers, FR_JSON_OBJECT) && i < layers->count; i++) {
        const fr_json *layer = &layers->members[i].value;
        for (size_t k = 0; layer->kind == FR_JSON_OBJECT && k < layer->count; k++) {
            const char *name = layer->members[k].key;
            if (!lists(READ_BY_LAYER, name)) refuse(s, TITLE, name);
        }
    }
}

static void check_block_group(fr_config *s)
{
    const fr_json *group = s->scopes[FR_SCOPE_BLOCK];
    for (size_t i = 0; fr_json_is(group, FR_JSON_OBJECT) && i < group->count; i++) {
        const fr_json_member *member = &group->members[i];
        if (is_unread(s, member) && !lists(BLOCK_HARMLESS, member->key) && !is_off(&member->value))
            refuse(s, "dflash_config", member->key);
    }
}

void fr_refuse_unread(fr_config *config)
{
    static const char *const GROUPS[] = {"rope_scaling", "rope_parameters"};
    const fr_json *own = fr_text_config(config);
    for (size_t i = 0; own->kind == FR_JSON_OBJECT && i < own->count; i++) {
        const fr_json_member *member = &own->members[i];
        if (!is_unread(config, member)) continue;
        if (fr_is_gguf(config) ? matters_in_gguf(config, member) : matters_in_config(member))
            refuse(config, "", member->key);
    }
    fr_config stated = *config;
    stated.scopes[FR_SCOPE_DEFAULTS] = NULL;
    for (size_t i = 0; i < FR_COUNT_OF(GROUPS); i++)
        check_rope_group(config, GROUPS[i],
                         fr_config_value(&stated, (fr_config_key){NULL, GROUPS[i]}));
    check_layer_exceptions(config);
    check_block_group(config);
}

#include "format/ollama/dialects.h"

#include <string.h>

#include "base/alloc.h"
#include "base/text.h"
#include "format/readers.h"

#define TOKENIZER(name) "tokenizer.ggml." name

/* ---- Tensors ---- */

/* Where `name` ends in `end`, or NULL. */
static const char *ending(const char *name, const char *end)
{
    const size_t size = strlen(name);
    const char *at = name + size - FR_MIN(size, strlen(end));
    return strcmp(at, end) == 0 ? at : NULL;
}

static const fr_tensor *find_tensor(const fr_keys *k, const char *end)
{
    for (size_t i = 0; i < k->checkpoint->tensor_count; i++) {
        if (ending(k->checkpoint->tensors[i].name, end)) return &k->checkpoint->tensors[i];
    }
    return NULL;
}

/* Those whose names end in `from`, after a dot or after nothing. */
static void rename_tensors(fr_keys *k, const char *from, const char *to)
{
    for (size_t i = 0; i < k->checkpoint->tensor_count; i++) {
        const char **name = &k->checkpoint->tensors[i].name, *at = ending(*name, from);
        if (at && (at == *name || at[-1] == '.'))
            *name = fr_keys_join(k, *name, (size_t)(at - *name), to, "");
    }
}

static bool drop_tensors(fr_checkpoint *checkpoint, const char *start)
{
    const size_t before = checkpoint->tensor_count;
    checkpoint->tensor_count = 0;
    for (size_t i = 0; i < before; i++) {
        if (!fr_text_starts_with(checkpoint->tensors[i].name, start))
            checkpoint->tensors[checkpoint->tensor_count++] = checkpoint->tensors[i];
    }
    return checkpoint->tensor_count < before;
}

/* llama.cpp keeps what sees and hears in a file of its own. */
static bool drop_towers(fr_keys *k)
{
    static const char *const TENSORS[] = {"v.", "a.", "mm.", "model.vision_tower."};
    static const char *const KEYS[] = {
        ".image_token_index",     ".image_token_id",      ".spatial_merge_size",
        ".vision_start_token_id", ".vision_end_token_id",
    };
    bool had_some = false;
    for (size_t i = 0; i < FR_COUNT_OF(TENSORS); i++)
        had_some |= drop_tensors(k->checkpoint, TENSORS[i]);
    for (size_t i = 0; i < FR_COUNT_OF(KEYS); i++) fr_keys_drop(k, KEYS[i]);
    return had_some;
}

/* ---- Keys ---- */

static double number(const fr_keys *k, const char *key)
{
    return fr_json_number(fr_keys_get(k, key), 0);
}

static bool says(const fr_keys *k, const char *key, const char *text)
{
    const char *value = fr_json_string(fr_keys_get(k, key), NULL);
    return value && strcmp(value, text) == 0;
}

static fr_json whole(double value)
{
    return (fr_json){FR_JSON_NUMBER, .is_integer = true, .number = value};
}

/* Ollama's converter writes a setting that the model lacks as 0 or "". */
static void rename_yarn(fr_keys *k)
{
    static const char *const MAY_BE_ZERO[] = {
        ".rope.scaling.factor", ".rope.scaling.yarn_beta_fast", ".rope.scaling.yarn_beta_slow"};
    fr_keys_move(k, ".rope.scaling.beta_fast", ".rope.scaling.yarn_beta_fast");
    fr_keys_move(k, ".rope.scaling.beta_slow", ".rope.scaling.yarn_beta_slow");
    for (size_t i = 0; i < FR_COUNT_OF(MAY_BE_ZERO); i++) {
        if (fr_json_number(fr_keys_get(k, MAY_BE_ZERO[i]), 1) == 0) fr_keys_drop(k, MAY_BE_ZERO[i]);
    }
    if (says(k, ".rope.scaling.type", "")) fr_keys_drop(k, ".rope.scaling.type");
}

/* The converter says "default" of every pre-tokenizer that it does not know. */
static void name_pre_tokenizer(fr_keys *k, const char *name)
{
    if (says(k, TOKENIZER("pre"), "default")) fr_keys_set(k, TOKENIZER("pre"), FR_JSON(name));
}

/* ---- The families ---- */

typedef struct translation {
    fr_keys *keys;
    bool had_towers;
    const char *refusal; /* what cannot be translated, or NULL */
} translation;

/* The tokens for pictures have no row in the embedding. */
static void fit_tokens(fr_keys *k)
{
    static const char *const LISTS[] = {TOKENIZER("tokens"), TOKENIZER("scores"),
                                        TOKENIZER("token_type")};
    const fr_tensor *embedding = fr_checkpoint_find(k->checkpoint, "token_embd.weight");
    for (size_t i = 0; embedding && i < FR_COUNT_OF(LISTS); i++) {
        const fr_json *list = fr_keys_get(k, LISTS[i]);
        if (fr_json_is(list, FR_JSON_ARRAY) && list->count > embedding->shape[1])
            fr_keys_set(
                k, LISTS[i],
                (fr_json){FR_JSON_ARRAY, .count = embedding->shape[1], .items = list->items});
    }
}

static void embedding_gemma(fr_keys *k)
{
    fr_keys_set_architecture(k, "gemma-embedding");
    fr_keys_drop(k, ".attention.causal");
    fr_keys_drop(k, ".attention.sliding_window_pattern");
    rename_tensors(k, "dense.0.weight", "dense_2.weight");
    rename_tensors(k, "dense.1.weight", "dense_3.weight");
    rename_tensors(k, "norm.weight", "output_norm.weight");
}

/* Google's own files have some of these marks, but leave nothing out. */
static void gemma3(translation *t)
{
    enum { SCALED_CONTEXT = 131072, SCALE = 8 };
    static const char *const MARKS[] = {
        ".mm.tokens_per_image",         ".rope.global.freq_base",       ".rope.local.freq_base",
        TOKENIZER("add_padding_token"), TOKENIZER("add_unknown_token"),
    };
    fr_keys *k = t->keys;
    const bool embeds = fr_checkpoint_find(k->checkpoint, "dense.0.weight");
    bool is_ollamas = t->had_towers || embeds;
    for (size_t i = 0; i < FR_COUNT_OF(MARKS); i++) is_ollamas |= fr_keys_get(k, MARKS[i]) != NULL;
    if (!is_ollamas) return;

    fr_keys_move(k, ".rope.global.freq_base", ".rope.freq_base");
    fr_keys_move(k, ".rope.local.freq_base", ".rope.freq_base_swa");
    fr_keys_default(k, ".rope.freq_base", FR_JSON(1e6));
    fr_keys_default(k, ".rope.freq_base_swa", FR_JSON(1e4));
    fr_keys_default(k, ".attention.layer_norm_rms_epsilon", FR_JSON(1e-6f));
    rename_yarn(k);
    if (number(k, ".context_length") >= SCALED_CONTEXT) {
        fr_keys_default(k, ".rope.scaling.type", FR_JSON("linear"));
        if (says(k, ".rope.scaling.type", "linear"))
            fr_keys_default(k, ".rope.scaling.factor", FR_JSON((double)SCALE));
    }
    fit_tokens(k);
    if (embeds) embedding_gemma(k);
}

static void gemma4(translation *t)
{
    fr_keys *k = t->keys;
    if (says(k, TOKENIZER("model"), "llama") && fr_keys_get(k, TOKENIZER("merges")))
        fr_keys_set(k, TOKENIZER("model"), FR_JSON("gemma4"));
    rename_tensors(k, "ffn_gate_inp.per_expert_scale", "ffn_down_exps.scale");
}

static void mistral3(translation *t)
{
    fr_keys *k = t->keys;
    rename_yarn(k);
    fr_keys_move(k, ".rope.scaling.mscale_all_dim", ".rope.scaling.yarn_log_multiplier");
    fr_keys_move(k, ".rope.scaling_beta", ".attention.temperature_scale");
    if (number(k, ".rope.scaling.mscale") == 1) fr_keys_drop(k, ".rope.scaling.mscale");
}

static void qwen_vl(translation *t)
{
    fr_keys_move(t->keys, ".rope.mrope_section", ".rope.dimension_sections");
}

static void qwen25_vl(translation *t)
{
    fr_keys_set_architecture(t->keys, "qwen2vl");
    qwen_vl(t);
}

/* Beside a whole model, a layer for multi-token prediction that has Hugging Face's names is left
 * out, since its tensors would have to be rewritten. It only drafts. */
static void drop_unconverted_mtp(fr_keys *k)
{
    if (fr_checkpoint_find(k->checkpoint, "blk.0.attn_norm.weight"))
        drop_tensors(k->checkpoint, "mtp.");
}

static void delta_net(fr_keys *k)
{
    const fr_json *heads = fr_keys_get(k, ".attention.head_count_kv");
    if (fr_json_is(heads, FR_JSON_ARRAY)) {
        double most = 0; /* a recurrent layer has none */
        for (size_t i = 0; i < heads->count; i++)
            most = FR_MAX(most, fr_json_number(&heads->items[i], 0));
        fr_keys_set(k, ".attention.head_count_kv", whole(most));
    }
    drop_unconverted_mtp(k); /* while the tensors are still in order */
    rename_tensors(k, "ssm_dt", "ssm_dt.bias");
}

static void qwen3_next(translation *t)
{
    fr_keys *k = t->keys;
    delta_net(k);
    fr_keys_move(k, ".norm_top_k_prob", ".expert_weights_norm");
    if (says(k, TOKENIZER("pre"), "qwen35")) fr_keys_set(k, TOKENIZER("pre"), FR_JSON("qwen2"));
}

static void qwen35(translation *t)
{
    fr_keys *k = t->keys;
    delta_net(k);
    if (!fr_json_bool(fr_keys_get(k, ".ssm.v_head_reordered"), true) &&
        number(k, ".ssm.group_count") != number(k, ".ssm.time_step_rank"))
        t->refusal = "ssm.v_head_reordered is false";
    fr_keys_drop(k, ".ssm.v_head_reordered");
    fr_keys_drop(k, ".rope.mrope_interleaved");
    qwen_vl(t);
    fr_keys_move(k, ".mrope_sections", ".rope.dimension_sections");
    if (number(k, ".expert_feed_forward_length")) fr_keys_drop(k, ".feed_forward_length");
}

static void llama4(translation *t)
{
    name_pre_tokenizer(t->keys, "llama4");
}

static void nemotron(translation *t)
{
    fr_keys *k = t->keys;
    const fr_tensor *to_latent = find_tensor(k, ".ffn_latent_in.weight");
    if (to_latent) fr_keys_default(k, ".moe_latent_size", whole((double)to_latent->shape[1]));
    name_pre_tokenizer(k, "pixtral");
    drop_unconverted_mtp(k);
    rename_tensors(k, "ffn_latent_in.weight", "ffn_latent_down.weight");
    rename_tensors(k, "ffn_latent_out.weight", "ffn_latent_up.weight");
}

static void nemotron_omni(translation *t)
{
    const bool routed = number(t->keys, ".expert_count") > 0;
    fr_keys_set_architecture(t->keys, routed ? "nemotron_h_moe" : "nemotron_h");
    nemotron(t);
}

/* The first conversions state the width that a block without a gate would have. */
static void lfm2(translation *t)
{
    fr_keys *k = t->keys;
    const fr_tensor *gate = find_tensor(k, ".ffn_gate.weight");
    if (!gate || !fr_checkpoint_find(k->checkpoint, "output_norm.weight")) return;
    fr_keys_set(k, ".feed_forward_length", whole((double)gate->shape[1]));
    fr_keys_set(k, TOKENIZER("pre"), FR_JSON("lfm2"));
    rename_tensors(k, "output_norm.weight", "token_embd_norm.weight");
}

static void gpt_oss(translation *t)
{
    fr_keys *k = t->keys;
    if (find_tensor(k, ".ffn_gate_up_exps.weight")) t->refusal = "its experts are interleaved";
    const fr_tensor *gate = find_tensor(k, ".ffn_gate_exps.weight");
    fr_keys_set_architecture(k, "gpt-oss");
    if (gate) fr_keys_default(k, ".expert_feed_forward_length", whole((double)gate->shape[1]));
    fr_keys_default(k, ".rope.scaling.type", FR_JSON("yarn"));
    fr_keys_set(k, TOKENIZER("pre"), FR_JSON("gpt-4o"));
    rename_tensors(k, "attn_out.weight", "attn_output.weight");
    rename_tensors(k, "attn_out.bias", "attn_output.bias");
    rename_tensors(k, "attn_sinks", "attn_sinks.weight");
    rename_tensors(k, "ffn_norm.weight", "post_attention_norm.weight");
}

/* It gives the heads' sizes where llama.cpp gives the latent's, and the other way round. */
static void glm_flash(translation *t)
{
    fr_keys *k = t->keys;
    const double rank = number(k, ".attention.kv_lora_rank");
    const double key_size = number(k, ".attention.key_length");
    const double value_size = number(k, ".attention.value_length");
    fr_keys_set_architecture(k, "deepseek2");
    fr_keys_set(k, ".attention.head_count_kv", whole(1));
    fr_keys_set(k, ".attention.key_length_mla", whole(key_size));
    fr_keys_set(k, ".attention.value_length_mla", whole(value_size ? value_size : key_size));
    fr_keys_set(k, ".attention.key_length", whole(rank + number(k, ".rope.dimension_count")));
    fr_keys_set(k, ".attention.value_length", whole(rank));
    fr_keys_set(k, TOKENIZER("pre"), FR_JSON("glm4"));
}

/* Llama 3 and Mistral may also leave their pre-tokenizers unnamed, as early converters did. The
 * tokenizer knows those. */
static const struct {
    const char *architecture;
    void (*translate)(translation *t);
} DIALECTS[] = {
    {"gemma3", gemma3},
    {"gemma4", gemma4},
    {"mistral3", mistral3},
    {"qwen35", qwen35},
    {"qwen35moe", qwen35},
    {"qwen25vl", qwen25_vl},
    {"qwen3vl", qwen_vl},
    {"qwen3vlmoe", qwen_vl},
    {"gptoss", gpt_oss},
    {"glm4moelite", glm_flash},
    {"qwen3next", qwen3_next},
    {"llama4", llama4},
    {"lfm2", lfm2},
    {"nemotron_h", nemotron},
    {"nemotron_h_moe", nemotron},
    {"nemotron_h_omni", nemotron_omni},
};

fr_status fr_translate_dialect(fr_keys *keys, fr_error *error)
{
    const char *architecture = fr_keys_architecture(keys);
    if (strcmp(architecture, "clip") == 0) return FR_OK; /* it is nothing but towers */
    translation t = {keys, .had_towers = drop_towers(keys)};
    for (size_t i = 0; i < FR_COUNT_OF(DIALECTS); i++) {
        if (strcmp(architecture, DIALECTS[i].architecture) != 0) continue;
        DIALECTS[i].translate(&t);
        FR_TRY(keys->failed ? fr_fail_memory(error) : fr_checkpoint_sort(keys->checkpoint, error));
    }
    if (!t.refusal) return FR_OK;
    return fr_fail(error, FR_ERR_UNSUPPORTED,
                   "%s: this is an early conversion by Ollama (%s); pull the model again, or use a "
                   "GGUF file from llama.cpp's converter",
                   keys->checkpoint->path, t.refusal);
}

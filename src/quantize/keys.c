/* The keys that llama.cpp's converter writes for a folder. */
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/alloc.h"
#include "model/encoder.h"
#include "model/heads/head.h"
#include "model/layers/mixture.h"
#include "model/load/generation.h"
#include "quantize/conversion.h"
#include "tokenizer/tokenizer.h"
#include "tokenizer/write_gguf.h"

enum { MOST_BLOCKS = FR_MAX_LAYERS + 1 }; /* with the MTP layer */

static fr_config_name key(const fr_conversion *c, const char *name)
{
    fr_config_name full;
    snprintf(full.text, sizeof full.text, "%s.%s", c->conventions.architecture, name);
    return full;
}

static void set_count(const fr_conversion *c, const char *name, size_t value)
{
    fr_gguf_set_u32(c->writer, key(c, name).text, (uint32_t)value);
}

static void set_number(const fr_conversion *c, const char *name, double value)
{
    fr_gguf_set_f32(c->writer, key(c, name).text, (float)value);
}

static void set_flag(const fr_conversion *c, const char *name, bool value)
{
    fr_gguf_set_bool(c->writer, key(c, name).text, value);
}

static void drop(const fr_conversion *c, const char *name)
{
    fr_gguf_drop(c->writer, key(c, name).text);
}

static size_t blocks(const fr_conversion *c)
{
    return c->model->shape.layers + (c->mtp ? 1 : 0);
}

static const fr_layer_shape *block(const fr_conversion *c, size_t index)
{
    const fr_shape *shape = &c->model->shape;
    return index < shape->layers ? &shape->layer[index] : c->mtp->shape.layer;
}

static void set_flags(const fr_conversion *c, const char *name, bool (*of)(const fr_layer_shape *))
{
    bool flags[MOST_BLOCKS];
    for (size_t i = 0; i < blocks(c); i++) flags[i] = of(block(c, i));
    fr_gguf_set_array(c->writer, key(c, name).text, FR_GGUF_BOOL, flags, blocks(c));
}

/* One number if all layers agree. Reading back shows if they do not, and no list is allowed. A 0
 * says that a layer has no such block. */
static void set_counts(const fr_conversion *c, const char *name, const int32_t *counts)
{
    const bool agree = memcmp(counts, counts + 1, (blocks(c) - 1) * sizeof *counts) == 0;
    if ((agree && counts[0]) || !c->conventions.layers_differ) {
        set_count(c, name, (size_t)counts[0]);
    } else {
        fr_gguf_set_array(c->writer, key(c, name).text, FR_GGUF_I32, counts, blocks(c));
    }
}

/* The folder's name, or the repository's for .../models--owner--repository/snapshots/hash. */
static void write_name(const char *folder, fr_gguf_writer *writer)
{
    char path[PATH_MAX];
    if (!realpath(folder, path)) return;
    char *repository = strstr(path, "/models--");
    char *snapshots = repository ? strstr(repository, "/snapshots/") : NULL;
    if (snapshots) *snapshots = '\0';
    const char *name = strrchr(path, '/') + 1;
    while (snapshots && strstr(name, "--")) name = strstr(name, "--") + 2;
    fr_gguf_set_string(writer, "general.name", name);
}

/* ---- What the family reads under both formats' names ---- */

/* RoPE's keys depend on each other, so they are written from its tables. */
static void carry(const void *conversion, const char *name, fr_gguf_kind kind, double value)
{
    if (strncmp(name, "rope.", strlen("rope.")) == 0) return;
    if (kind == FR_GGUF_U32) set_count(conversion, name, (size_t)value);
    if (kind == FR_GGUF_F32) set_number(conversion, name, value);
    if (kind == FR_GGUF_BOOL) set_flag(conversion, name, value != 0);
}

static void carry_settings(const fr_conversion *c, fr_config *config, fr_arena *arena)
{
    fr_shape shape;
    fr_rope_table rope[2] = {0};
    config->watcher = &(fr_config_watcher){carry, c};
    fr_read_family_shape(config, c->model->shape.vocabulary, false, arena, &shape, rope);
    config->watcher = NULL;
}

/* ---- What its shape shows ---- */

static bool is_windowed(const fr_layer_shape *layer)
{
    return layer->windowed;
}

static bool has_rope(const fr_layer_shape *layer)
{
    return !layer->no_rope;
}

static bool is_delta_net(const fr_layer_shape *layer)
{
    return layer->kind == FR_DELTA_NET;
}

static const fr_layer_shape *first_layer(const fr_shape *shape, bool windowed)
{
    for (size_t i = 0; i < shape->layers; i++) {
        if (shape->layer[i].windowed == windowed) return &shape->layer[i];
    }
    return shape->layer;
}

/* Of the first mixture's routed experts, or of its shared one; 0 if there is none. */
static size_t expert_width(const fr_weights *weights, bool shared)
{
    const fr_mixture *mixture = fr_weights_mixtures(weights);
    const fr_experts *experts = !mixture ? NULL : shared ? mixture->shared : mixture->experts;
    return experts ? fr_experts_source(experts, FR_DOWN).views->inputs : 0;
}

static void write_layers(const fr_conversion *c)
{
    const fr_shape *s = &c->model->shape;
    size_t usual_width = expert_width(c->model->weights, false);
    for (size_t i = s->layers; i-- > 0;) {
        if (s->layer[i].ffn_width) usual_width = s->layer[i].ffn_width;
    }
    int32_t widths[MOST_BLOCKS] = {0}, kv_heads[MOST_BLOCKS] = {0};
    for (size_t i = 0; i < blocks(c); i++) {
        const fr_layer_shape *layer = block(c, i);
        const size_t width = s->ungated && layer->routed ? expert_width(c->model->weights, false)
                             : layer->ffn_width          ? layer->ffn_width
                                                         : usual_width;
        const bool lacks_heads = c->conventions.layers_differ && !fr_layer_attends(layer);
        widths[i] = layer->only_mixes ? 0 : (int32_t)width;
        kv_heads[i] = lacks_heads ? 0 : (int32_t)layer->kv_heads;
    }
    set_count(c, "block_count", blocks(c));
    drop(c, "nextn_predict_layers");
    if (c->mtp) set_count(c, "nextn_predict_layers", 1);
    set_count(c, "context_length", s->trained_context);
    set_counts(c, "feed_forward_length", widths);
    set_counts(c, "attention.head_count_kv", kv_heads);
    if (!s->is_encoder) set_number(c, "attention.layer_norm_rms_epsilon", s->norm_epsilon);
    if (c->conventions.switches_rope) set_flag(c, "rope.scaling.finetuned", has_rope(s->layer));
    if (c->conventions.states_nope) set_flags(c, "attention.rope_pattern", has_rope);
    drop(c, "attention.sliding_window_pattern");
    if (s->window) {
        set_flags(c, "attention.sliding_window_pattern", is_windowed);
    } else if (s->chunked) {
        set_count(c, "attention.sliding_window", 0); /* without the key there would be chunks */
    } else {
        drop(c, "attention.sliding_window");
    }
    if (!s->recurrent.layers || s->recurrent.rule == FR_SHORT_CONV_RULE) return;
    if (s->recurrent.rule == FR_DELTA_RULE)
        set_flags(c, "attention.recurrent_layers", is_delta_net);
    set_count(c, "ssm.inner_size", s->recurrent.value_heads * s->recurrent.value_size);
}

static void write_heads(const fr_conversion *c)
{
    const fr_shape *s = &c->model->shape;
    const fr_layer_shape *layer = first_layer(s, false);
    const size_t rank = s->latent.rank;
    set_count(c, "attention.key_length", rank ? rank + s->rope.dims : layer->head_size);
    set_count(c, "attention.value_length", rank ? rank : layer->value_size);
    if (rank) {
        set_count(c, "attention.key_length_mla", layer->head_size);
        set_count(c, "attention.value_length_mla", layer->value_size);
        set_count(c, "attention.q_lora_rank", s->latent.query_rank);
    }
    if (!c->conventions.window_heads) return;
    set_count(c, "attention.key_length_swa", first_layer(s, true)->head_size);
    set_count(c, "attention.value_length_swa", first_layer(s, true)->value_size);
    set_count(c, "rope.dimension_count_swa", 2 * c->model->network.rope[1].rope.pairs);
    set_count(c, "embedding_length_per_layer_input", s->layer_input_width); /* even if 0 */
}

/* llama.cpp sizes all experts by keys, where we look at the tensors. */
static const char *obstacle_in_experts(const fr_conversion *c, size_t leading)
{
    const fr_dense_layers dense = c->conventions.dense_layers;
    const size_t first = dense == FR_LEADING_DENSE ? leading : 0;
    for (size_t i = first; dense != FR_ANY_DENSE && i < blocks(c); i++) {
        const bool routed =
            dense == FR_INTERLEAVED_DENSE ? (i + 1) % (leading + 1) == 0 : block(c, first)->routed;
        if (block(c, i)->routed != routed) return "mix of dense layers and experts";
    }
    const size_t width = expert_width(c->model->weights, false);
    if (c->mtp && expert_width(c->mtp->weights, false) != width) return "MTP layer's experts";
    return NULL;
}

static fr_status write_experts(const fr_conversion *c, fr_error *error)
{
    static const char *const RULES[] = {"expert_weights_norm", "expert_weights_scale",
                                        "expert_group_count", "expert_group_used_count"};
    const fr_shape *s = &c->model->shape;
    size_t leading = 0;
    while (leading < s->layers && !s->layer[leading].routed) leading++;
    const char *obstacle = obstacle_in_experts(c, leading);
    if (obstacle) return fr_conversion_refuse(c, obstacle, error);

    const size_t width = expert_width(c->model->weights, false);
    const size_t shared = expert_width(c->model->weights, true);
    const fr_conventions *conventions = &c->conventions;
    if (width || conventions->dense_layers) set_count(c, "expert_feed_forward_length", width);
    if (shared) set_count(c, "expert_shared_feed_forward_length", shared);
    if (conventions->dense_layers == FR_LEADING_DENSE)
        set_count(c, "leading_dense_block_count", leading);
    if (conventions->dense_layers == FR_INTERLEAVED_DENSE)
        set_count(c, "interleave_moe_layer_step", width ? leading + 1 : 0);
    for (size_t i = 0; i < FR_COUNT_OF(RULES); i++) drop(c, RULES[i]);
    if (conventions->states_routing) /* an ungated one has a width of its own */
        set_count(c, "expert_shared_count", s->ungated ? 1 : width ? shared / width : 0);
    if (!width) return FR_OK;

    const fr_mixture_rules *rules = &fr_weights_mixtures(c->model->weights)->rules;
    if (conventions->states_scoring)
        set_count(c, "expert_gating_func", rules->sigmoid ? FR_GGUF_SIGMOID : FR_GGUF_SOFTMAX);
    if (!conventions->states_routing) return FR_OK;
    set_count(c, "expert_group_count", rules->groups);
    set_count(c, "expert_group_used_count", rules->kept_groups);
    set_number(c, "expert_weights_scale", rules->scale);
    set_flag(c, "expert_weights_norm", rules->renormalise);
    return FR_OK;
}

/* ---- RoPE ---- */

static const fr_json *stated(const fr_config *config, const char *name)
{
    return fr_config_value(config, (fr_config_key){NULL, name});
}

static bool is_yarn(const fr_config *config)
{
    const fr_json *type = stated(config, stated(config, "rope_type") ? "rope_type" : "type");
    return strcmp(fr_json_string(type, ""), "yarn") == 0;
}

/* For architectures whose keys can say its ramp and its magnitude. */
static void write_whole_yarn(const fr_conversion *c, const fr_config *config)
{
    const double trained = (double)c->model->shape.trained_context;
    const double original =
        fr_json_number(stated(config, "original_max_position_embeddings"), trained);
    fr_gguf_set_string(c->writer, key(c, "rope.scaling.type").text, "yarn");
    set_number(c, "rope.scaling.factor",
               fr_json_number(stated(config, "factor"), trained / original));
    set_count(c, "rope.scaling.original_context_length", (size_t)FR_MIN(original, UINT32_MAX));
    set_number(c, "rope.scaling.yarn_beta_fast", fr_json_number(stated(config, "beta_fast"), 32));
    set_number(c, "rope.scaling.yarn_beta_slow", fr_json_number(stated(config, "beta_slow"), 1));
    set_flag(c, "rope.scaling.yarn_truncate", fr_json_bool(stated(config, "truncate"), true));
    const double all_dim = fr_json_number(stated(config, "mscale_all_dim"), 0);
    if (all_dim != 0)
        set_number(c, "rope.scaling.yarn_log_multiplier", c->conventions.yarn_multiplier * all_dim);
}

static void write_rope(const fr_conversion *c, const fr_config *config)
{
    const fr_shape *s = &c->model->shape;
    const fr_rope_table *table = c->model->network.rope;
    const fr_rope_scaling *scaling = &table->scaling;
    set_count(c, "rope.dimension_count", 2 * table->rope.pairs);
    set_number(c, "rope.freq_base", table->base);
    if (s->rope.own_in_windows) set_number(c, "rope.freq_base_swa", table[1].base);
    if (s->rope.axis_order) {
        int32_t sections[FR_ROPE_AXES + 1] = {0};
        for (size_t i = 0; i < FR_ROPE_AXES; i++) sections[i] = (int32_t)table->sections[i];
        fr_gguf_set_array(c->writer, key(c, "rope.dimension_sections").text, FR_GGUF_I32, sections,
                          FR_COUNT_OF(sections));
    }
    if (c->conventions.yarn_multiplier != 0 && is_yarn(config)) {
        write_whole_yarn(c, config);
        return;
    }
    if (scaling->type) {
        fr_gguf_set_string(c->writer, key(c, "rope.scaling.type").text, scaling->type);
        set_number(c, "rope.scaling.factor", scaling->factor);
    }
    if (scaling->original_context)
        set_count(c, "rope.scaling.original_context_length", scaling->original_context);
    if (fr_conversion_divisor_sets(c) && table->rope.magnitude != 1)
        set_number(c, "rope.scaling.attn_factor", table->rope.magnitude);
}

/* llama.cpp widens the rows of its input by the features that a tower adds to the first layers. */
static void write_deepstack(const fr_conversion *c)
{
    const fr_json *tower = fr_json_get(c->model->checkpoint->settings, "vision_config");
    const fr_json *taps = fr_json_get(tower, "deepstack_visual_indexes");
    if (fr_json_is(taps, FR_JSON_ARRAY) && taps->count)
        set_count(c, "n_deepstack_layers", taps->count);
}

/* ---- Embedders and rerankers ---- */

/* These would make llama.cpp's vectors differ from ours. */
static const char *obstacle_in_pooling(const fr_conversion *c)
{
    const fr_pooling *p = &c->model->pooling;
    const char *usual_prompt = p->info.default_prompt_name;
    for (size_t i = 0; usual_prompt && i < p->info.prompt_count; i++) {
        if (strcmp(p->info.prompt_names[i], usual_prompt) == 0 && *p->info.prompts[i])
            return "default_prompt_name";
    }
    if (p->skips_prompt) return "include_prompt";
    if (p->cuts_start) return "truncation_side";
    if (p->lower_case && !fr_tokenizer_lowers_case(c->model->tokenizer)) return "do_lower_case";
    if (p->kind == FR_RERANKS) return NULL;
    if ((size_t)p->info.dimensions != p->outputs) return "truncate_dim";
    if (!p->dense_count) return NULL;
    bool fit = c->conventions.has_projections && p->dense_count == 2;
    for (size_t i = 0; i < p->dense_count; i++)
        fit = fit && !p->dense[i].tanh && !p->dense[i].linear.bias;
    return fit && p->outputs == c->model->shape.width ? NULL : "Dense modules";
}

static void write_ranking(const fr_conversion *c)
{
    static const char *const VERDICTS[] = {"yes", "no"}, *const SCORE[] = {"LABEL_0"};
    static const char *const TEMPLATES[] = {"rerank"};
    const size_t outputs = c->model->pooling.outputs;
    fr_gguf_set_array(c->writer, key(c, "classifier.output_labels").text, FR_GGUF_STRING,
                      outputs == 1 ? SCORE : VERDICTS, outputs);
    if (c->model->shape.is_encoder || fr_tokenizer_chat_template(c->model->tokenizer, "rerank"))
        return;
    fr_gguf_set_string(c->writer, "tokenizer.chat_template.rerank", FR_RERANK_QUESTION);
    fr_gguf_set_array(c->writer, "tokenizer.chat_templates", FR_GGUF_STRING, TEMPLATES, 1);
}

static fr_status write_pooling(const fr_conversion *c, fr_error *error)
{
    const fr_network *network = &c->model->network;
    const fr_pooling *p = &c->model->pooling;
    const char *obstacle = obstacle_in_pooling(c);
    if (obstacle) return fr_conversion_refuse(c, obstacle, error);
    set_count(c, "pooling_type", p->mode);
    set_flag(c, "attention.causal", !p->bidirectional);
    set_flag(c, "normalize_embeddings", p->info.normalizes);
    if (network->encoder) {
        fr_gguf_set_u32(c->writer, "tokenizer.ggml.token_type_count",
                        (uint32_t)fr_encoder_token_types(network));
    }
    if (p->stated_tokens) fr_gguf_set_u32(c->writer, FR_MAX_TOKENS_KEY, (uint32_t)p->stated_tokens);
    if (p->info.prompt_count) {
        fr_gguf_set_array(c->writer, FR_PROMPT_NAMES_KEY, FR_GGUF_STRING, p->info.prompt_names,
                          p->info.prompt_count);
        fr_gguf_set_array(c->writer, FR_PROMPTS_KEY, FR_GGUF_STRING, p->info.prompts,
                          p->info.prompt_count);
    }
    if (p->kind == FR_RERANKS) {
        write_ranking(c);
    } else if (p->dense_count) {
        const size_t between = fr_matrix_outputs(p->dense[0].linear.matrix);
        set_count(c, "dense_2_feat_in", p->outputs);
        set_count(c, "dense_2_feat_out", between);
        set_count(c, "dense_3_feat_in", between);
        set_count(c, "dense_3_feat_out", p->outputs);
    }
    return FR_OK;
}

fr_status fr_conversion_write_keys(const fr_conversion *conversion, fr_error *error)
{
    const fr_conversion *c = conversion;
    const fr_model *model = c->model;
    fr_gguf_set_string(c->writer, "general.architecture", c->conventions.architecture);
    fr_gguf_set_string(c->writer, "general.type", "model");
    write_name(model->checkpoint->path, c->writer);

    fr_arena arena = {0};
    fr_config config = fr_config_of(model->checkpoint, error);
    config.embeds = model->pooling.kind != FR_GENERATES;
    carry_settings(c, &config, &arena);
    for (size_t i = 0; i < FR_COUNT_OF(c->conventions.ignored) && c->conventions.ignored[i]; i++)
        drop(c, c->conventions.ignored[i]);
    write_layers(c);
    write_heads(c);
    write_deepstack(c);
    write_rope(c, &config);
    fr_arena_free(&arena);
    FR_TRY(config.status);
    FR_TRY(write_experts(c, error));

    const fr_status status = fr_tokenizer_write_gguf(model->tokenizer, c->conventions.architecture,
                                                     model->shape.vocabulary, c->writer, error);
    if (status != FR_OK) fr_error_prefix(error, "%s", model->checkpoint->path);
    FR_TRY(status);
    if (config.embeds) return write_pooling(c, error);
    fr_generation_write(model, c->writer);
    return FR_OK;
}

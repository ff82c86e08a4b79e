/* A tiny GGUF file of each family, with all of its features. They share the tiny Llama's tokens. */
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "base/alloc.h"
#include "format/gguf_writer.h"
#include "model/load/roles.h"
#include "support/testing.h"
#include "support/tiny_model.h"

enum {
    LAYERS = 4,
    WIDTH = 64,
    HEADS = 8,
    HEAD = 32,
    Q = HEADS * HEAD,
    KV = 2 * HEAD,
    FFN = 96,
    EXPERTS = 8,
    DRAFTED = TINY_VOCABULARY / 2, /* the EAGLE head's tokens: the odd ones */
    RANK = 64,                     /* of the latent */
    VALUES = 4 * 40,               /* DeltaNet's */
    CHANNELS = 2 * 2 * 24 + VALUES,
    ALL = 0xF,
    MTP = 1 << LAYERS,
};

/* A list ends with an empty entry. */
typedef struct tensor {
    fr_role role;
    uint64_t shape[3];
    bool bias;
    const char *name; /* or NULL for the usual one */
} tensor;

#define R(name) FR_ROLE_##name
#define LIST(name, ...) static const tensor name[] = {__VA_ARGS__, {0}}
#define MATRIX(role, ...) \
    { \
        R(role), {__VA_ARGS__}, false, NULL \
    }
#define BIAS(role, ...) \
    { \
        R(role), {__VA_ARGS__}, true, NULL \
    }
#define VECTOR MATRIX
#define NAMED(name, ...) \
    { \
        R(EMBEDDING), {__VA_ARGS__}, false, name \
    }

LIST(ENDS, MATRIX(EMBEDDING, WIDTH, TINY_VOCABULARY), VECTOR(OUTPUT_NORM, WIDTH),
     MATRIX(OUTPUT, WIDTH, TINY_VOCABULARY), VECTOR(ATTENTION_NORM, WIDTH));
LIST(SECOND_NORM, VECTOR(FFN_NORM, WIDTH));
LIST(QUERIES, MATRIX(QUERY, WIDTH, Q), MATRIX(ATTENTION_OUTPUT, Q, WIDTH));
LIST(GATED_QUERIES, MATRIX(QUERY, WIDTH, 2 * Q), MATRIX(ATTENTION_OUTPUT, Q, WIDTH));
LIST(KEYS_VALUES, MATRIX(KEY, WIDTH, KV), MATRIX(VALUE, WIDTH, KV));
LIST(BIASES, BIAS(QUERY, Q), BIAS(KEY, KV), BIAS(VALUE, KV));
LIST(QK_NORMS, VECTOR(QUERY_NORM, HEAD), VECTOR(KEY_NORM, HEAD));
LIST(WIDE_QK_NORMS, VECTOR(QUERY_NORM, Q), VECTOR(KEY_NORM, KV));
LIST(POST_NORMS, VECTOR(ATTENTION_POST_NORM, WIDTH), VECTOR(FFN_POST_NORM, WIDTH));
LIST(DENSE, MATRIX(GATE, WIDTH, FFN), MATRIX(UP, WIDTH, FFN), MATRIX(DOWN, FFN, WIDTH));
LIST(FUSED, MATRIX(QKV, WIDTH, Q + 2 * KV), MATRIX(ATTENTION_OUTPUT, Q, WIDTH),
     MATRIX(GATE_UP, WIDTH, 2 * FFN), MATRIX(DOWN, FFN, WIDTH));
LIST(ROUTED, MATRIX(ROUTER, WIDTH, EXPERTS), MATRIX(EXPERTS_GATE, WIDTH, FFN, EXPERTS),
     MATRIX(EXPERTS_UP, WIDTH, FFN, EXPERTS), MATRIX(EXPERTS_DOWN, FFN, WIDTH, EXPERTS));
LIST(SHARED, MATRIX(SHARED_GATE, WIDTH, FFN), MATRIX(SHARED_UP, WIDTH, FFN),
     MATRIX(SHARED_DOWN, FFN, WIDTH));
LIST(SHARED_WEIGHT, VECTOR(SHARED_WEIGHT, WIDTH));
LIST(CHOICE_BIAS, VECTOR(ROUTER_BIAS, EXPERTS));
LIST(OSS, VECTOR(SINKS, HEADS), BIAS(ATTENTION_OUTPUT, WIDTH), BIAS(ROUTER, EXPERTS),
     BIAS(EXPERTS_GATE, FFN, EXPERTS), BIAS(EXPERTS_UP, FFN, EXPERTS),
     BIAS(EXPERTS_DOWN, WIDTH, EXPERTS));
LIST(LATENT, MATRIX(QUERY_DOWN, WIDTH, 32), VECTOR(QUERY_DOWN_NORM, 32),
     MATRIX(QUERY_UP, 32, HEADS * 2 * HEAD), MATRIX(LATENT, WIDTH, RANK + HEAD),
     VECTOR(LATENT_NORM, RANK), MATRIX(LATENT_KEYS, HEAD, RANK, HEADS),
     MATRIX(LATENT_VALUES, RANK, 20, HEADS), MATRIX(ATTENTION_OUTPUT, HEADS * 20, WIDTH));
LIST(DELTA_NET, MATRIX(DELTA_QKV, WIDTH, CHANNELS), MATRIX(DELTA_GATE, WIDTH, VALUES),
     MATRIX(DELTA_ALPHA, WIDTH, 4), MATRIX(DELTA_BETA, WIDTH, 4), MATRIX(DELTA_CONV, 4, CHANNELS),
     VECTOR(DELTA_DECAY, 4), VECTOR(DELTA_STEP, 4), VECTOR(DELTA_NORM, 40),
     MATRIX(DELTA_OUTPUT, VALUES, WIDTH));
LIST(INTERLEAVED_DELTA_NET, MATRIX(DELTA_QKVZ, WIDTH, CHANNELS + VALUES),
     MATRIX(DELTA_BA, WIDTH, 8), MATRIX(DELTA_CONV, 4, CHANNELS), VECTOR(DELTA_DECAY, 4),
     VECTOR(DELTA_STEP, 4), VECTOR(DELTA_NORM, 40), MATRIX(DELTA_OUTPUT, VALUES, WIDTH));
LIST(MAMBA, MATRIX(MAMBA_INPUT, WIDTH, VALUES + CHANNELS + 4), MATRIX(MAMBA_CONV, 4, CHANNELS),
     BIAS(MAMBA_CONV, CHANNELS), VECTOR(MAMBA_DECAY, 4), VECTOR(MAMBA_STEP, 4),
     VECTOR(MAMBA_SKIP, 4), VECTOR(MAMBA_NORM, VALUES), MATRIX(MAMBA_OUTPUT, VALUES, WIDTH));
LIST(SHORT_CONV, MATRIX(SHORT_CONV_INPUT, WIDTH, 3 * WIDTH), MATRIX(SHORT_CONV, 3, WIDTH),
     BIAS(SHORT_CONV, WIDTH), MATRIX(SHORT_CONV_OUTPUT, WIDTH, WIDTH));
LIST(UNGATED, MATRIX(UP, WIDTH, FFN), MATRIX(DOWN, FFN, WIDTH));
LIST(UNGATED_ROUTER, MATRIX(ROUTER, WIDTH, EXPERTS), VECTOR(ROUTER_BIAS, EXPERTS),
     MATRIX(SHARED_UP, WIDTH, FFN), MATRIX(SHARED_DOWN, FFN, WIDTH));
LIST(UNGATED_EXPERTS, MATRIX(EXPERTS_UP, WIDTH, FFN, EXPERTS),
     MATRIX(EXPERTS_DOWN, FFN, WIDTH, EXPERTS));
LIST(LATENT_EXPERTS, MATRIX(TO_LATENT, WIDTH, 32), MATRIX(EXPERTS_UP, 32, FFN, EXPERTS),
     MATRIX(EXPERTS_DOWN, FFN, 32, EXPERTS), MATRIX(FROM_LATENT, 32, WIDTH));
LIST(WIDE_HEADS, MATRIX(QUERY, WIDTH, 2 * Q), MATRIX(KEY, WIDTH, 2 * HEAD),
     VECTOR(QUERY_NORM, 2 * HEAD), VECTOR(KEY_NORM, 2 * HEAD),
     MATRIX(ATTENTION_OUTPUT, 2 * Q, WIDTH));
LIST(GEMMA4, MATRIX(LAYER_EMBEDDING, LAYERS * 32, TINY_VOCABULARY),
     MATRIX(LAYER_PROJECTION, WIDTH, LAYERS * 32), VECTOR(LAYER_PROJECTION_NORM, 32),
     MATRIX(LAYER_INPUT_GATE, WIDTH, 32), MATRIX(LAYER_INPUT_OUTPUT, 32, WIDTH),
     VECTOR(LAYER_INPUT_NORM, WIDTH), VECTOR(LAYER_SCALE, 1), VECTOR(DENSE_POST_NORM, WIDTH),
     VECTOR(MIXTURE_NORM, WIDTH), VECTOR(MIXTURE_POST_NORM, WIDTH), VECTOR(ROUTER_SCALE, WIDTH),
     VECTOR(EXPERT_SCALE, EXPERTS));

LIST(NEXT_TOKEN, VECTOR(ATTENTION_NORM, WIDTH), VECTOR(FFN_NORM, WIDTH),
     MATRIX(HEAD_FUSION, 2 * WIDTH, WIDTH), VECTOR(HEAD_TOKEN_NORM, WIDTH),
     VECTOR(HEAD_STATE_NORM, WIDTH), VECTOR(HEAD_OUTPUT_NORM, WIDTH));
LIST(EAGLE, NAMED("fc.weight", 3 * WIDTH, WIDTH), NAMED("blk.0.attn_norm_2.weight", WIDTH),
     NAMED("d2t", DRAFTED), VECTOR(ATTENTION_NORM, WIDTH), VECTOR(FFN_NORM, WIDTH),
     MATRIX(QUERY, 2 * WIDTH, Q), MATRIX(KEY, 2 * WIDTH, KV), MATRIX(VALUE, 2 * WIDTH, KV),
     MATRIX(ATTENTION_OUTPUT, Q, WIDTH), VECTOR(OUTPUT_NORM, WIDTH),
     MATRIX(OUTPUT, WIDTH, DRAFTED));
LIST(PROJECTIONS, NAMED("nextn.pre_projection.weight", 2 * WIDTH, WIDTH),
     NAMED("nextn.post_projection.weight", WIDTH, WIDTH));
LIST(BLOCK, NAMED("fc.weight", 2 * WIDTH, WIDTH), NAMED("enc.output_norm.weight", WIDTH),
     VECTOR(OUTPUT_NORM, WIDTH), VECTOR(ATTENTION_NORM, WIDTH), VECTOR(FFN_NORM, WIDTH));
LIST(MARKOV, NAMED("markov_w1.weight", RANK, TINY_VOCABULARY),
     NAMED("markov_w2.weight", RANK, TINY_VOCABULARY));
LIST(SELECTOR, NAMED("selector_predecessor.weight", RANK, TINY_VOCABULARY),
     NAMED("selector_successor.weight", RANK, TINY_VOCABULARY),
     NAMED("selector_hidden.weight", WIDTH, RANK), MATRIX(BLOCK_ATTENTION_TAPS, WIDTH, 2, 2),
     MATRIX(BLOCK_ATTENTION_TAP_PROJECTION, WIDTH, 16), MATRIX(BLOCK_FFN_TAPS, WIDTH, 2, 2),
     MATRIX(BLOCK_FFN_TAP_PROJECTION, WIDTH, 16));

typedef struct family {
    const char *name;
    const char *architecture;
    const char *keys; /* beyond COMMON's, as JSON with single quotes */
    struct {
        const tensor *tensors;
        unsigned layers; /* a bit for each */
    } parts[12];
} family;

#define ATTENTION \
    {QUERIES, ALL}, \
    { \
        KEYS_VALUES, ALL \
    }
#define COMMON \
    "'block_count': 4, 'embedding_length': 64, 'feed_forward_length': 96, 'context_length': 1024," \
    "'attention.head_count': 8, 'attention.head_count_kv': 2, 'attention.key_length': 32," \
    "'attention.layer_norm_rms_epsilon': 1e-6"
#define BLOCK_KEYS ",'block_count': 2, 'target_layers': [1, 3], 'block_size': 7"
#define BLOCK_PARTS \
    {BLOCK, 3}, {QUERIES, 3}, {KEYS_VALUES, 3}, {QK_NORMS, 3}, \
    { \
        DENSE, 3 \
    }
#define WINDOW ",'attention.sliding_window': 40"
#define SECTIONS ",'rope.dimension_sections': [6, 5, 5, 0]"
#define MIXTURE ",'expert_count': 8, 'expert_used_count': 3"
#define GROUPS ",'expert_group_count': 4, 'expert_group_used_count': 2, 'expert_weights_scale': 0.7"
#define GRANITE ",'embedding_scale': 3.0, 'residual_scale': 0.6, 'logit_scale': 0.8"
#define SSM \
    ",'ssm.group_count': 2, 'ssm.time_step_rank': 4, 'ssm.state_size': 24, 'ssm.inner_size': 160," \
    "'ssm.conv_kernel': 4"
#define HYBRID SSM ",'full_attention_interval': 3, 'rope.dimension_count': 8"
#define THIRD_ATTENDS ",'attention.head_count_kv': [0, 0, 2, 0]"
#define NEMOTRON SSM THIRD_ATTENDS ",'feed_forward_length': [0, 96, 0, 96]"
#define NEMOTRON_PARTS \
    {MAMBA, 1}, {QUERIES, 4}, \
    { \
        KEYS_VALUES, 4 \
    }
#define HYBRID_PARTS \
    {DELTA_NET, 0xB}, {GATED_QUERIES, 4}, {KEYS_VALUES, 4}, \
    { \
        QK_NORMS, 4 \
    }
#define GLM MIXTURE GROUPS ",'rope.dimension_count': 16"
#define DEEPSEEK \
    MIXTURE GROUPS \
        ",'rope.dimension_count': 32, 'attention.q_lora_rank': 32, 'attention.kv_lora_rank': 64," \
        "'attention.key_length_mla': 64, 'attention.value_length_mla': 20"
#define MOSTLY_ROUTED(layers) \
    {DENSE, 1}, {ROUTED, layers}, {SHARED, layers}, \
    { \
        CHOICE_BIAS, layers \
    }
#define ONE_MORE ",'block_count': 5, 'nextn_predict_layers': 1"

static const family FAMILIES[] = {
    {"mistral", "llama", WINDOW, {ATTENTION, {DENSE, ALL}}},
    {"ministral3",
     "mistral3",
     ",'attention.temperature_scale': 0.4, 'rope.scaling.original_context_length': 48",
     {ATTENTION, {DENSE, ALL}}},
    {"smollm3", "smollm3", "", {ATTENTION, {DENSE, ALL}}},
    {"phi3", "phi3", ",'rope.dimension_count': 24, 'attention.sliding_window': 70", {{FUSED, ALL}}},
    {"granite", "granite", GRANITE, {ATTENTION, {DENSE, ALL}}},
    {"qwen2", "qwen2", "", {ATTENTION, {BIASES, ALL}, {DENSE, ALL}}},
    {"qwen3", "qwen3", "", {ATTENTION, {QK_NORMS, ALL}, {DENSE, ALL}}},
    {"qwen2vl", "qwen2vl", SECTIONS, {ATTENTION, {BIASES, ALL}, {DENSE, ALL}}},
    {"qwen3vl", "qwen3vl", SECTIONS, {ATTENTION, {QK_NORMS, ALL}, {DENSE, ALL}}},
    {"qwen35", "qwen35", HYBRID, {HYBRID_PARTS, {DENSE, ALL}}},
    {"gemma2",
     "gemma2",
     WINDOW ",'attn_logit_softcapping': 1.5, 'final_logit_softcapping': 9.0",
     {ATTENTION, {POST_NORMS, ALL}, {DENSE, ALL}}},
    {"gemma3",
     "gemma3",
     WINDOW ",'attention.sliding_window_pattern': 3",
     {ATTENTION, {QK_NORMS, ALL}, {POST_NORMS, ALL}, {DENSE, ALL}}},
    {"gemma4",
     "gemma4",
     WINDOW MIXTURE
     ",'attention.sliding_window_pattern': [1, 0, 1, 0], 'attention.shared_kv_layers': 2,"
     "'attention.head_count_kv': [2, 1, 2, 1], 'attention.key_length': 64, "
     "'attention.key_length_swa': 32,"
     "'embedding_length_per_layer_input': 32",
     {{QUERIES, 5},
      {KEYS_VALUES, 1},
      {QK_NORMS, 5},
      {WIDE_HEADS, 0xA},
      {POST_NORMS, ALL},
      {DENSE, ALL},
      {ROUTED, ALL},
      {GEMMA4, ALL}}},
    {"mixtral", "llama", MIXTURE, {ATTENTION, {ROUTED, ALL}}},
    {"granitemoe", "granitemoe", MIXTURE GRANITE, {ATTENTION, {ROUTED, ALL}}},
    {"qwen3moe", "qwen3moe", MIXTURE, {ATTENTION, {QK_NORMS, ALL}, {ROUTED, ALL}}},
    {"qwen3vlmoe", "qwen3vlmoe", MIXTURE SECTIONS, {ATTENTION, {QK_NORMS, ALL}, {ROUTED, ALL}}},
    {"qwen35moe",
     "qwen35moe",
     MIXTURE HYBRID,
     {HYBRID_PARTS, {ROUTED, ALL}, {SHARED, ALL}, {SHARED_WEIGHT, ALL}}},
    {"glm4moe", "glm4moe", GLM, {ATTENTION, {BIASES, ALL}, MOSTLY_ROUTED(0xE)}},
    {"deepseek2", "deepseek2", DEEPSEEK, {{LATENT, ALL}, MOSTLY_ROUTED(0xE)}},
    {"minimax-m2",
     "minimax-m2",
     MIXTURE ",'rope.dimension_count': 16",
     {ATTENTION, {WIDE_QK_NORMS, ALL}, {ROUTED, ALL}, {CHOICE_BIAS, ALL}}},
    {"llama4",
     "llama4",
     MIXTURE ",'attention.chunk_size': 22, 'attention.temperature_length': 9,"
             "'attention.temperature_scale': 0.4, 'interleave_moe_layer_step': 2",
     {ATTENTION, {DENSE, 5}, {ROUTED, 0xA}, {SHARED, 0xA}}},
    {"gpt-oss", "gpt-oss", WINDOW MIXTURE, {ATTENTION, {BIASES, ALL}, {ROUTED, ALL}, {OSS, ALL}}},
    {"qwen3next",
     "qwen3next",
     MIXTURE HYBRID,
     {{INTERLEAVED_DELTA_NET, 0xB},
      {GATED_QUERIES, 4},
      {KEYS_VALUES, 4},
      {QK_NORMS, 4},
      {ROUTED, ALL},
      {SHARED, ALL},
      {SHARED_WEIGHT, ALL}}},
    {"granitehybrid",
     "granitehybrid",
     GRANITE SSM THIRD_ATTENDS,
     {{MAMBA, 0xB}, {QUERIES, 4}, {KEYS_VALUES, 4}, {DENSE, ALL}}},
    {"nemotron_h", "nemotron_h", NEMOTRON, {NEMOTRON_PARTS, {UNGATED, 0xA}}},
    {"nemotron_h_moe",
     "nemotron_h_moe",
     NEMOTRON MIXTURE,
     {NEMOTRON_PARTS, {UNGATED_ROUTER, 0xA}, {UNGATED_EXPERTS, 0xA}}},
    {"nemotron_h_latent",
     "nemotron_h_moe",
     NEMOTRON MIXTURE ",'moe_latent_size': 32, 'expert_shared_feed_forward_length': 96",
     {NEMOTRON_PARTS, {UNGATED_ROUTER, 0xA}, {LATENT_EXPERTS, 0xA}}},
    {"lfm2moe",
     "lfm2moe",
     MIXTURE THIRD_ATTENDS ",'shortconv.l_cache': 3",
     {{SHORT_CONV, 0xB},
      {QUERIES, 4},
      {KEYS_VALUES, 4},
      {QK_NORMS, 4},
      {DENSE, 1},
      {ROUTED, 0xE},
      {CHOICE_BIAS, 0xE}}},

    /* From here on, they are only opened by name. */
    {"glm4moe+mtp",
     "glm4moe",
     GLM ONE_MORE,
     {{QUERIES, ALL | MTP},
      {KEYS_VALUES, ALL | MTP},
      {BIASES, ALL | MTP},
      MOSTLY_ROUTED(0xE | MTP),
      {NEXT_TOKEN, MTP}}},
    {"deepseek2+mtp",
     "deepseek2",
     DEEPSEEK ONE_MORE,
     {{LATENT, ALL | MTP}, MOSTLY_ROUTED(0xE | MTP), {NEXT_TOKEN, MTP}}},
    {"qwen35+mtp",
     "qwen35",
     HYBRID ONE_MORE,
     {HYBRID_PARTS,
      {GATED_QUERIES, MTP},
      {KEYS_VALUES, MTP},
      {QK_NORMS, MTP},
      {DENSE, ALL | MTP},
      {NEXT_TOKEN, MTP}}},
    {"nemotron_h_moe+mtp",
     "nemotron_h_moe",
     NEMOTRON MIXTURE ONE_MORE,
     {NEMOTRON_PARTS,
      {QUERIES, MTP},
      {KEYS_VALUES, MTP},
      {UNGATED_ROUTER, 0xA | MTP},
      {UNGATED_EXPERTS, 0xA | MTP},
      {NEXT_TOKEN, MTP}}},
    {"qwen3+foreign", "qwen3", "", {ATTENTION, {QK_NORMS, ALL}, {DENSE, ALL}}},
    {"qwen35+foreign", "qwen35", HYBRID ",'context_length': 96", {HYBRID_PARTS, {DENSE, ALL}}},
    {"qwen35+half", "qwen35", HYBRID ONE_MORE, {HYBRID_PARTS, {DENSE, ALL}, {NEXT_TOKEN, MTP}}},
    {"+mtp",
     "glm4moe",
     GLM ONE_MORE,
     {{QUERIES, MTP}, {KEYS_VALUES, MTP}, {ROUTED, MTP}, {CHOICE_BIAS, MTP}, {NEXT_TOKEN, MTP}}},
    {"+assistant",
     "gemma4-assistant",
     WINDOW
     ",'attention.sliding_window_pattern': [1, 0, 1, 0], 'nextn_predict_layers': 4,"
     "'attention.key_length': 64, 'attention.key_length_swa': 32, 'embedding_length_out': 64",
     {{ENDS, ALL},
      {SECOND_NORM, ALL},
      {PROJECTIONS, 1},
      {QUERIES, 5},
      {QK_NORMS, 5},
      {WIDE_HEADS, 0xA},
      {POST_NORMS, ALL},
      {DENSE, ALL}}},
    {"+eagle",
     "eagle3",
     ",'block_count': 1, 'target_layers': [1, 2, 4], 'vocab_size': 301",
     {{EAGLE, 1}, {DENSE, 1}}},
    {"+dflash",
     "dflash",
     BLOCK_KEYS WINDOW ",'attention.sliding_window_pattern': [1, 0]",
     {BLOCK_PARTS}},
    {"+dspark", "dflash", BLOCK_KEYS, {BLOCK_PARTS, {MARKOV, 3}}},
    {"+dflash2",
     "dflash",
     BLOCK_KEYS
     ",'conv_kernel_size': 2, 'conv_group_size': 16, 'selector_rank': 64, 'selector_top_k': 64",
     {BLOCK_PARTS, {SELECTOR, 3}}},
};

const char *tiny_family(size_t index)
{
    const bool plain = index < FR_COUNT_OF(FAMILIES) && !strchr(FAMILIES[index].name, '+');
    return plain ? FAMILIES[index].name : NULL;
}

static void set_key(fr_gguf_writer *writer, const char *key, const fr_json *value)
{
    uint32_t list[LAYERS];
    if (value->kind == FR_JSON_ARRAY) {
        for (size_t i = 0; i < value->count; i++) list[i] = (uint32_t)value->items[i].number;
        fr_gguf_set_array(writer, key, FR_GGUF_U32, list, value->count);
    } else if (value->is_integer) {
        fr_gguf_set_u32(writer, key, (uint32_t)value->number);
    } else {
        fr_gguf_set_f32(writer, key, (float)value->number);
    }
}

static void set_keys(fr_gguf_writer *writer, const family *f)
{
    char text[1024];
    snprintf(text, sizeof text, "{" COMMON "%s}", f->keys);
    for (char *quote = text; (quote = strchr(quote, '\'')) != NULL;) *quote = '"';
    fr_error error;
    fr_arena arena = {0};
    const fr_json *keys = NULL;
    assert_ok(fr_json_parse(&arena, text, strlen(text), &keys, &error));
    fr_gguf_set_string(writer, "general.architecture", f->architecture);
    for (size_t i = 0; i < keys->count; i++) {
        snprintf(text, sizeof text, "%s.%s", f->architecture, keys->members[i].key);
        set_key(writer, text, &keys->members[i].value);
    }
    fr_arena_free(&arena);
}

static float random_weight(const tensor *t, uint64_t *seed)
{
    const float noise = random_signed(seed);
    if (t->role == FR_ROLE_DELTA_DECAY || t->role == FR_ROLE_MAMBA_DECAY)
        return -0.1F + 0.09F * noise;
    if (t->bias || t->role == FR_ROLE_SHARED_WEIGHT) return 0.3F * noise;
    if (!t->shape[1]) return 1 + 0.4F * noise;
    return (t->role == FR_ROLE_OUTPUT ? 4.0F : 2.0F) * noise / sqrtf((float)t->shape[0]);
}

/* Declares the tensor, or with a seed writes it. */
static void put_tensor(fr_gguf_writer *writer, const tensor *t, size_t layer, uint64_t *seed)
{
    const bool floats =
        t->bias || !t->shape[1] || t->role == FR_ROLE_ROUTER || t->shape[0] % FR_WEIGHT_GROUP;
    const bool tokens = t->name && strcmp(t->name, "d2t") == 0;
    const fr_type_info *type = fr_type_by_number(tokens   ? FR_TYPE_I64
                                                 : floats ? FR_TYPE_F32
                                                          : FR_TYPE_Q8_0);
    if (!seed) {
        const fr_place place = {.role = t->role, .layer = layer, .bias = t->bias};
        fr_gguf_declare(writer, t->name ? t->name : fr_place_name(place, FR_FORMAT_GGUF).text, type,
                        1 + (t->shape[1] > 0) + (t->shape[2] > 0), t->shape);
        return;
    }
    fr_error error;
    if (tokens) {
        for (int64_t token = 1; token < 2 * DRAFTED; token += 2)
            assert_ok(fr_gguf_write(writer, &token, sizeof token, &error));
        return;
    }
    float row[2 * Q];
    uint8_t encoded[sizeof row];
    for (size_t r = 0; r < FR_MAX(1, t->shape[1]) * FR_MAX(1, t->shape[2]); r++) {
        for (size_t i = 0; i < t->shape[0]; i++) row[i] = random_weight(t, seed);
        type->encode(row, t->shape[0], encoded);
        assert_ok(fr_gguf_write(writer, encoded, fr_type_bytes(type, t->shape[0]), &error));
    }
}

static void put_tensors(fr_gguf_writer *writer, const tensor *t, unsigned layers, uint64_t *seed)
{
    for (; t && t->shape[0]; t++) {
        for (size_t layer = 0; layer < (t->role < FR_ROLE_ATTENTION_NORM ? 1 : LAYERS + 1);
             layer++) {
            if (layers >> layer & 1) put_tensor(writer, t, layer, seed);
        }
    }
}

static void write_family(const family *f, const char *path)
{
    fr_error error;
    fr_gguf_writer *writer = NULL;
    assert_ok(fr_gguf_writer_create(path, &writer, &error));
    set_keys(writer, f);
    (strstr(f->name, "+foreign") ? tiny_set_foreign_vocabulary : tiny_set_vocabulary)(writer);
    if (strcmp(f->architecture, "dflash") == 0)
        fr_gguf_set_u32(writer, "tokenizer.ggml.mask_token_id", TINY_UNKNOWN);
    uint64_t seed = 1;
    for (int writing = 0; writing < 2; writing++) {
        if (f->name[0] != '+') put_tensors(writer, ENDS, ALL, writing ? &seed : NULL);
        if (f->name[0] != '+' && !strstr(f->architecture, "nemotron_h"))
            put_tensors(writer, SECOND_NORM, ALL, writing ? &seed : NULL);
        for (size_t i = 0; i < FR_COUNT_OF(f->parts); i++)
            put_tensors(writer, f->parts[i].tensors, f->parts[i].layers, writing ? &seed : NULL);
    }
    assert_ok(fr_gguf_writer_commit(writer, &error));
    fr_gguf_writer_close(writer);
}

const char *tiny_family_path(const char *name)
{
    static const char *paths[FR_COUNT_OF(FAMILIES)];
    for (size_t i = 0; i < FR_COUNT_OF(FAMILIES); i++) {
        if (strcmp(FAMILIES[i].name, name) != 0) continue;
        if (!paths[i]) {
            char file[64];
            snprintf(file, sizeof file, "%s.gguf", name);
            paths[i] = scratch_path(file);
            write_family(&FAMILIES[i], paths[i]);
        }
        return paths[i];
    }
    assert_string_equal(name, "llama");
    return tiny_model_path();
}

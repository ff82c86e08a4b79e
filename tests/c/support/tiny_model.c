#include "support/tiny_model.h"

#include <stdio.h>
#include <string.h>

#include "base/alloc.h"
#include "format/gguf_writer.h"
#include "model/load/roles.h"
#include "support/testing.h"

enum { LAYERS = 2, WIDTH = 256, HEADS = 6, KV_HEADS = 2, HEAD_SIZE = 32, FFN_WIDTH = 544 };

typedef struct tensor {
    fr_role role;
    fr_type types[LAYERS];
    uint64_t shape[2];
    float size;
} tensor;

static const tensor TENSORS[] = {
    {FR_ROLE_EMBEDDING, {FR_TYPE_Q4_K}, {WIDTH, TINY_VOCABULARY}, 1},
    {FR_ROLE_OUTPUT_NORM, {FR_TYPE_F32}, {WIDTH, 1}, 2},
    {FR_ROLE_OUTPUT, {FR_TYPE_Q6_K}, {WIDTH, TINY_VOCABULARY}, 0.2F},
    {FR_ROLE_ATTENTION_NORM, {FR_TYPE_F32, FR_TYPE_F32}, {WIDTH, 1}, 2},
    {FR_ROLE_QUERY, {FR_TYPE_Q4_0, FR_TYPE_Q5_K}, {WIDTH, HEADS *HEAD_SIZE}, 0.15F},
    {FR_ROLE_KEY, {FR_TYPE_F32, FR_TYPE_Q4_K}, {WIDTH, KV_HEADS *HEAD_SIZE}, 0.15F},
    {FR_ROLE_VALUE, {FR_TYPE_Q6_K, FR_TYPE_F16}, {WIDTH, KV_HEADS *HEAD_SIZE}, 0.1F},
    {FR_ROLE_ATTENTION_OUTPUT, {FR_TYPE_BF16, FR_TYPE_Q5_1}, {HEADS * HEAD_SIZE, WIDTH}, 0.2F},
    {FR_ROLE_FFN_NORM, {FR_TYPE_F32, FR_TYPE_F32}, {WIDTH, 1}, 2},
    {FR_ROLE_GATE, {FR_TYPE_Q4_0, FR_TYPE_Q4_K}, {WIDTH, FFN_WIDTH}, 0.1F},
    {FR_ROLE_UP, {FR_TYPE_Q4_0, FR_TYPE_Q8_0}, {WIDTH, FFN_WIDTH}, 0.1F},
    {FR_ROLE_DOWN, {FR_TYPE_Q8_0, FR_TYPE_Q5_0}, {FFN_WIDTH, WIDTH}, 0.1F},
};

static void set_vocabulary(fr_gguf_writer *writer, bool foreign)
{
    static const char *const SPECIAL[] = {"<unk>", "<s>", "</s>"};
    static const char *const WORDS[TINY_VOCABULARY - 256 - TINY_FIRST_BYTE] = {
        "▁",  "a",  "b",    "c",     "e",  "h",  "k",        "n",    "o",   "r",       "t",
        "u",  "ab", "abc",  "▁a",    "▁t", "he", "▁the",     "ok",   "run", "running", "é",
        "世", "界", "{",    "}",     "\"", ":",  ",",        "{\"",  "\":", "\",",     "\"}",
        "1",  "12", "true", "false", "<",  ">",  "</think>", "Sure", "..",
    };
    static const char *const OTHERS[] = {"R", "U", "N", "RU", "RUN", "tr", "ue", "=", "[", "=["};
    enum { NORMAL = 1, UNKNOWN = 2, CONTROL = 3, BYTE = 6 };
    char spellings[TINY_VOCABULARY][16];
    fr_text pieces[TINY_VOCABULARY];
    float scores[TINY_VOCABULARY];
    int32_t kinds[TINY_VOCABULARY];
    for (int id = 0; id < TINY_VOCABULARY; id++) {
        const int byte = id - TINY_FIRST_BYTE;
        const int word = byte - 256;
        kinds[id] = id == TINY_UNKNOWN ? UNKNOWN : byte < 0 ? CONTROL : byte < 256 ? BYTE : NORMAL;
        if (kinds[id] == BYTE) {
            snprintf(spellings[id], sizeof spellings[id], "<0x%02X>", byte);
        } else {
            snprintf(spellings[id], sizeof spellings[id], "%s",
                     byte < 0                   ? SPECIAL[id]
                     : foreign && word % 4 == 3 ? OTHERS[word / 4]
                                                : WORDS[word]);
        }
        pieces[id] = (fr_text){spellings[id], strlen(spellings[id])};
        scores[id] = (float)-id;
    }
    fr_gguf_set_string(writer, "tokenizer.ggml.model", "llama");
    fr_gguf_set_texts(writer, "tokenizer.ggml.tokens", pieces, TINY_VOCABULARY);
    fr_gguf_set_array(writer, "tokenizer.ggml.scores", FR_GGUF_F32, scores, TINY_VOCABULARY);
    fr_gguf_set_array(writer, "tokenizer.ggml.token_type", FR_GGUF_I32, kinds, TINY_VOCABULARY);
    fr_gguf_set_u32(writer, "tokenizer.ggml.bos_token_id", TINY_BOS);
    fr_gguf_set_u32(writer, "tokenizer.ggml.eos_token_id", TINY_EOS);
    fr_gguf_set_bool(writer, "tokenizer.ggml.add_space_prefix", false);
}

void tiny_set_vocabulary(fr_gguf_writer *writer)
{
    set_vocabulary(writer, false);
}

void tiny_set_foreign_vocabulary(fr_gguf_writer *writer)
{
    set_vocabulary(writer, true);
}

static void set_shape(fr_gguf_writer *writer)
{
    fr_gguf_set_string(writer, "general.architecture", "llama");
    fr_gguf_set_u32(writer, "llama.block_count", LAYERS);
    fr_gguf_set_u32(writer, "llama.embedding_length", WIDTH);
    fr_gguf_set_u32(writer, "llama.attention.head_count", HEADS);
    fr_gguf_set_u32(writer, "llama.attention.head_count_kv", KV_HEADS);
    fr_gguf_set_u32(writer, "llama.attention.key_length", HEAD_SIZE);
    fr_gguf_set_u32(writer, "llama.feed_forward_length", FFN_WIDTH);
    fr_gguf_set_f32(writer, "llama.attention.layer_norm_rms_epsilon", 1e-6F);
    fr_gguf_set_u32(writer, "llama.context_length", TINY_CONTEXT);
}

static void write_tensor(fr_gguf_writer *writer, const tensor *t, const fr_type_info *type,
                         uint64_t *seed)
{
    fr_error error;
    float row[FFN_WIDTH];
    uint8_t encoded[sizeof row];
    for (size_t output = 0; output < t->shape[1]; output++) {
        for (size_t i = 0; i < t->shape[0]; i++) row[i] = random_signed(seed) * t->size;
        type->encode(row, t->shape[0], encoded);
        assert_ok(fr_gguf_write(writer, encoded, fr_type_bytes(type, t->shape[0]), &error));
    }
}

const char *tiny_model_path(void)
{
    static const char *path;
    if (path) return path;
    path = scratch_path("tiny.gguf");
    fr_error error;
    fr_gguf_writer *writer = NULL;
    assert_ok(fr_gguf_writer_create(path, &writer, &error));
    set_shape(writer);
    tiny_set_vocabulary(writer);

    uint64_t seed = 1;
    for (int writing = 0; writing < 2; writing++) {
        for (const tensor *t = TENSORS; t < TENSORS + FR_COUNT_OF(TENSORS); t++) {
            for (size_t layer = 0; layer < (t->role < FR_ROLE_ATTENTION_NORM ? 1 : LAYERS);
                 layer++) {
                const fr_type_info *type = fr_type_by_number(t->types[layer]);
                const fr_tensor_name name =
                    fr_place_name(fr_place_at(t->role, layer), FR_FORMAT_GGUF);
                if (writing) {
                    write_tensor(writer, t, type, &seed);
                } else {
                    fr_gguf_declare(writer, name.text, type, t->shape[1] > 1 ? 2 : 1, t->shape);
                }
            }
        }
    }
    assert_ok(fr_gguf_writer_commit(writer, &error));
    fr_gguf_writer_close(writer);
    return path;
}

fr_model *tiny_model_open_family(const char *name, const char *tier, const char *kv_type)
{
    fr_model_options options;
    fr_model_options_init(&options, sizeof options);
    options.cpu_tier = tier;
    options.kv_type = kv_type;
    options.threads = 1;
    fr_error error;
    fr_model *model = NULL;
    assert_ok(fr_model_open(tiny_family_path(name), &options, &model, &error));
    return model;
}

fr_model *tiny_model_open(const char *tier, const char *kv_type)
{
    return tiny_model_open_family("llama", tier, kv_type);
}

fr_model *tiny_head_open(const fr_model *target, const char *name)
{
    fr_error error;
    fr_model *head = NULL;
    assert_ok(fr_model_open_draft(target, tiny_family_path(name), NULL, &head, &error));
    return head;
}

void tiny_prompt(uint64_t seed, fr_token *tokens, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        const bool repeat = i >= 9 && i % 16 >= 8;
        tokens[i] = repeat ? tokens[i - 9]
                           : (fr_token)(TINY_FIRST_BYTE +
                                        random_below(&seed, TINY_VOCABULARY - TINY_FIRST_BYTE));
    }
}

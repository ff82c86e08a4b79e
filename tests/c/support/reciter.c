#include "support/reciter.h"

#include <stdio.h>
#include <string.h>

#include "base/alloc.h"
#include "base/utf8.h"
#include "format/gguf_writer.h"
#include "model/load/roles.h"
#include "support/testing.h"
#include "support/tiny_model.h"

enum { WIDTH = 448, SMALL = 32, LONGEST = 24, MOST_TOKENS = 128 };
enum { NORMAL = 1, UNKNOWN = 2, CONTROL = 3, BYTE = 6 };

/* A token's embedding is a one at its id, so there are no more than WIDTH. */
typedef struct script {
    size_t size;
    char spellings[WIDTH][LONGEST];
    int32_t kinds[WIDTH];
    size_t count;
    fr_token text[MOST_TOKENS];
} script;

static fr_token piece(script *s, const char *text, size_t size, int32_t kind)
{
    char spelling[LONGEST];
    const bool space = text[0] == ' ';
    snprintf(spelling, sizeof spelling, "%s%.*s", space ? "▁" : "", (int)(size - space),
             text + space);
    size_t id = 0;
    while (id < s->size && strcmp(s->spellings[id], spelling) != 0) id++;
    assert_true(id < WIDTH);
    if (id == s->size) memcpy(s->spellings[s->size++], spelling, sizeof spelling);
    s->kinds[id] = kind;
    return (fr_token)id;
}

/* A word comes with its characters and its beginnings, by which merging reaches it. */
static void add_token(script *s, const char *text, size_t size)
{
    assert_true(s->count + size < MOST_TOKENS);
    if (text[0] == '~') {
        for (size_t i = 1; i < size; i++) s->text[s->count++] = TINY_FIRST_BYTE + (uint8_t)text[i];
        return;
    }
    const bool special = size > 2 && text[0] == '<' && text[size - 1] == '>';
    for (size_t at = 0, length; !special && at < size; at += length) {
        uint32_t character;
        length = fr_utf8_decode(text + at, size - at, &character);
        piece(s, text + at, length, NORMAL);
        piece(s, text, at + length, NORMAL);
    }
    s->text[s->count++] = piece(s, text, size, special ? CONTROL : NORMAL);
}

static void read_script(script *s, const char *tokens)
{
    piece(s, "<unk>", 5, UNKNOWN);
    piece(s, "<s>", 3, CONTROL);
    piece(s, "</s>", 4, CONTROL);
    for (int byte = 0; byte < 256; byte++) {
        char name[8];
        piece(s, name, (size_t)snprintf(name, sizeof name, "<0x%02X>", byte), BYTE);
    }
    for (size_t size; *tokens; tokens += size + (tokens[size] == '|'))
        add_token(s, tokens, size = strcspn(tokens, "|"));
}

static void set_metadata(fr_gguf_writer *writer, const script *s, reciter r)
{
    fr_text pieces[WIDTH];
    float scores[WIDTH];
    for (size_t id = 0; id < s->size; id++) {
        pieces[id] = (fr_text){(char *)s->spellings[id], strlen(s->spellings[id])};
        scores[id] = (float)pieces[id].size;
    }
    fr_gguf_set_string(writer, "general.architecture", "llama");
    fr_gguf_set_u32(writer, "llama.block_count", 1);
    fr_gguf_set_u32(writer, "llama.embedding_length", WIDTH);
    fr_gguf_set_u32(writer, "llama.attention.head_count", 1);
    fr_gguf_set_u32(writer, "llama.attention.key_length", SMALL);
    fr_gguf_set_u32(writer, "llama.feed_forward_length", SMALL);
    fr_gguf_set_f32(writer, "llama.attention.layer_norm_rms_epsilon", 1e-6F);
    fr_gguf_set_u32(writer, "llama.context_length", TINY_CONTEXT);
    fr_gguf_set_string(writer, "tokenizer.ggml.model", "llama");
    fr_gguf_set_texts(writer, "tokenizer.ggml.tokens", pieces, s->size);
    fr_gguf_set_array(writer, "tokenizer.ggml.scores", FR_GGUF_F32, scores, s->size);
    fr_gguf_set_array(writer, "tokenizer.ggml.token_type", FR_GGUF_I32, s->kinds, s->size);
    fr_gguf_set_u32(writer, "tokenizer.ggml.bos_token_id", TINY_BOS);
    fr_gguf_set_u32(writer, "tokenizer.ggml.eos_token_id", TINY_EOS);
    fr_gguf_set_bool(writer, "tokenizer.ggml.add_space_prefix", r.adds_space);
    if (r.chat_template) fr_gguf_set_string(writer, "tokenizer.chat_template", r.chat_template);
}

static void fill_row(const script *s, fr_role role, size_t index, float row[WIDTH])
{
    for (size_t i = 0; i < WIDTH; i++) row[i] = role == FR_ROLE_OUTPUT_NORM ? 1 : 0;
    if (role == FR_ROLE_EMBEDDING) row[index] = 1;
    for (size_t i = 0; role == FR_ROLE_OUTPUT && i < s->count; i++) {
        if (s->text[(i + 1) % s->count] == (fr_token)index) row[s->text[i]] = 1;
    }
}

static void write_tensors(fr_gguf_writer *writer, const script *s, bool declaring)
{
    const struct {
        fr_role role;
        uint64_t shape[2];
    } tensors[] = {
        {FR_ROLE_EMBEDDING, {WIDTH, s->size}}, {FR_ROLE_OUTPUT_NORM, {WIDTH, 1}},
        {FR_ROLE_OUTPUT, {WIDTH, s->size}},    {FR_ROLE_ATTENTION_NORM, {WIDTH, 1}},
        {FR_ROLE_QUERY, {WIDTH, SMALL}},       {FR_ROLE_KEY, {WIDTH, SMALL}},
        {FR_ROLE_VALUE, {WIDTH, SMALL}},       {FR_ROLE_ATTENTION_OUTPUT, {SMALL, WIDTH}},
        {FR_ROLE_FFN_NORM, {WIDTH, 1}},        {FR_ROLE_GATE, {WIDTH, SMALL}},
        {FR_ROLE_UP, {WIDTH, SMALL}},          {FR_ROLE_DOWN, {SMALL, WIDTH}},
    };
    for (size_t t = 0; t < FR_COUNT_OF(tensors); t++) {
        const uint64_t *shape = tensors[t].shape;
        const fr_tensor_name name = fr_place_name(fr_place_at(tensors[t].role, 0), FR_FORMAT_GGUF);
        if (declaring) {
            fr_gguf_declare(writer, name.text, fr_type_by_number(FR_TYPE_F32), shape[1] > 1 ? 2 : 1,
                            shape);
        }
        for (size_t index = 0; !declaring && index < shape[1]; index++) {
            fr_error error;
            float row[WIDTH];
            fill_row(s, tensors[t].role, index, row);
            assert_ok(fr_gguf_write(writer, row, shape[0] * sizeof(float), &error));
        }
    }
}

static void check_split(const fr_tokenizer *tokenizer, const script *s, bool adds_space)
{
    fr_error error;
    fr_text text;
    fr_tokens split;
    assert_ok(fr_detokenize(tokenizer, s->text, s->count, FR_DETOKENIZE_SPECIAL, &text, &error));
    assert_ok(
        fr_tokenize(tokenizer, text.data, text.size, FR_TOKENIZE_PARSE_SPECIAL, &split, &error));
    if (!adds_space) { /* or one would follow each special token */
        assert_int_equal(split.count, s->count);
        assert_memory_equal(split.ids, s->text, s->count * sizeof *s->text);
    }
    fr_tokens_free(&split);
    fr_text_free(&text);
}

fr_model *reciter_open(reciter r)
{
    static script s;
    s = (script){0};
    read_script(&s, r.tokens);
    const char *path = scratch_path(r.name);
    fr_error error;
    fr_gguf_writer *writer = NULL;
    assert_ok(fr_gguf_writer_create(path, &writer, &error));
    set_metadata(writer, &s, r);
    write_tensors(writer, &s, true);
    write_tensors(writer, &s, false);
    assert_ok(fr_gguf_writer_commit(writer, &error));
    fr_gguf_writer_close(writer);

    fr_model_options options;
    fr_model_options_init(&options, sizeof options);
    options.threads = 1;
    fr_model *model = NULL;
    assert_ok(fr_model_open(path, &options, &model, &error));
    check_split(fr_model_tokenizer(model), &s, r.adds_space);
    return model;
}

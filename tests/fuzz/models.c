#include "models.h"

#include <string.h>

#include "embed/embedder.h"
#include "grammar/match/matcher.h"
#include "model/load/roles.h"
#include "support/testing.h"
#include "support/tiny_model.h"

enum { WIDTH = 32 };

void fuzz_write_zeros(fr_gguf_writer *writer, const fr_tensor *tensors, size_t count)
{
    size_t bytes = 0;
    for (const fr_tensor *t = tensors; t < tensors + count; t++) {
        fr_gguf_declare(writer, t->name, t->type, t->dims, t->shape);
        bytes += t->bytes;
    }
    void *zeros = fr_alloc_zeroed(bytes, 1);
    REQUIRE(zeros);
    /* A key that the writer refuses leaves no file, which is one more input. */
    if (fr_gguf_write(writer, zeros, bytes, NULL) == FR_OK) fr_gguf_writer_commit(writer, NULL);
    fr_free(zeros);
}

static void write_model(const char *path)
{
    static const struct {
        fr_role role;
        uint64_t rows;
    } PARTS[] = {
        {FR_ROLE_EMBEDDING, TINY_VOCABULARY}, {FR_ROLE_OUTPUT_NORM, 1},
        {FR_ROLE_ATTENTION_NORM, 1},          {FR_ROLE_QKV, 3 * WIDTH},
        {FR_ROLE_ATTENTION_OUTPUT, WIDTH},    {FR_ROLE_FFN_NORM, 1},
        {FR_ROLE_GATE_UP, 2 * WIDTH},         {FR_ROLE_DOWN, WIDTH},
    };
    fr_gguf_writer *writer;
    REQUIRE(fr_gguf_writer_create(path, &writer, NULL) == FR_OK);
    fr_gguf_set_string(writer, "general.architecture", "phi3");
    fr_gguf_set_u32(writer, "phi3.block_count", 1);
    fr_gguf_set_u32(writer, "phi3.attention.head_count", 1);
    fr_gguf_set_u32(writer, "phi3.embedding_length", WIDTH);
    fr_gguf_set_u32(writer, "phi3.feed_forward_length", WIDTH);
    fr_gguf_set_f32(writer, "phi3.attention.layer_norm_rms_epsilon", 1e-6F);
    tiny_set_vocabulary(writer);

    fr_tensor_name names[FR_COUNT_OF(PARTS)];
    fr_tensor tensors[FR_COUNT_OF(PARTS)];
    for (size_t i = 0; i < FR_COUNT_OF(PARTS); i++) {
        const uint64_t rows = PARTS[i].rows;
        const fr_type_info *type = fr_type_by_number(rows > 1 ? FR_TYPE_Q8_0 : FR_TYPE_F32);
        names[i] = fr_place_name(fr_place_at(PARTS[i].role, 0), FR_FORMAT_GGUF);
        tensors[i] = (fr_tensor){names[i].text, type, rows > 1 ? 2 : 1, .shape = {WIDTH, rows},
                                 .bytes = fr_type_bytes(type, WIDTH * rows)};
    }
    fuzz_write_zeros(writer, tensors, FR_COUNT_OF(tensors));
    fr_gguf_writer_close(writer);
}

static fr_model_options small_options(void)
{
    fr_model_options options;
    fr_model_options_init(&options, sizeof options);
    options.threads = 1;
    options.memory_budget = 1 << 30;
    return options;
}

const char *fuzz_model_path(void)
{
    static const char *path;
    if (!path) write_model(path = scratch_path("least.gguf"));
    return path;
}

const fr_model *fuzz_model(void)
{
    static fr_model *model;
    if (model) return model;
    const fr_model_options options = small_options();
    fr_error error;
    if (fr_model_open(fuzz_model_path(), &options, &model, &error) != FR_OK)
        fuzz_fail(__FILE__, __LINE__, error.message);
    return model;
}

const fr_tokenizer *fuzz_tokenizer(void)
{
    return fr_model_tokenizer(fuzz_model());
}

uint64_t fuzz_answer(fr_engine_options options, int32_t tokens)
{
    static const fr_token PROMPT[] = {10, 11, 12, 10, 11};
    options.context = 64;
    fr_request_options settings;
    fr_request_options_init(&settings, sizeof settings);
    settings.max_tokens = tokens;

    fr_engine *engine;
    fr_request *request;
    REQUIRE(fr_engine_create(fuzz_model(), &options, &engine, NULL) == FR_OK);
    REQUIRE(fr_engine_submit(engine, PROMPT, FR_COUNT_OF(PROMPT), &settings, &request, NULL) ==
            FR_OK);
    while (fr_engine_busy(engine)) REQUIRE(fr_engine_step(engine, NULL) == FR_OK);
    const fr_result *result = fr_request_result(request);
    const uint64_t hash = fuzz_hash(
        (fuzz_input){(const char *)result->tokens, result->token_count * sizeof(fr_token)});
    fr_request_free(request);
    REQUIRE(fr_engine_save(engine, NULL) == FR_OK);
    fr_engine_free(engine);
    return hash;
}

const fr_checkpoint *fuzz_family(fuzz_input name)
{
    static fr_checkpoint *opened[64];
    const char *family;
    for (size_t i = 0; i < FR_COUNT_OF(opened) && (family = tiny_family(i)); i++) {
        if (name.size != strlen(family) || !fuzz_starts_with(name, family)) continue;
        if (!opened[i])
            REQUIRE(fr_checkpoint_open(tiny_family_path(family), &opened[i], NULL) == FR_OK);
        return opened[i];
    }
    return NULL;
}

static void mask_vocabulary(const fr_tokenizer *tokenizer)
{
    static const char SOURCE[] = "[a-z ]+";
    fr_error error;
    fr_grammar *grammar;
    fr_matcher *matcher = NULL;
    const uint64_t *mask;
    if (SUCCEEDS(fr_grammar_compile(tokenizer, FR_GRAMMAR_REGEX, SOURCE, strlen(SOURCE), NULL,
                                    &grammar, &error)) &&
        SUCCEEDS(fr_matcher_create(grammar, &matcher, &error)))
        REQUIRE(SUCCEEDS(fr_matcher_mask(matcher, &mask, &error)));
    fr_matcher_free(matcher);
    fr_grammar_free(grammar);
}

void fuzz_use_tokenizer(const fr_tokenizer *tokenizer, fuzz_input text)
{
    const fr_tokenizer_info *info = fr_tokenizer_get_info(tokenizer);
    for (size_t i = 0; i < info->end_token_count; i++)
        REQUIRE((size_t)info->end_tokens[i] < info->vocabulary);

    fr_error error;
    char *copy = fuzz_exact_copy(text);
    for (int special = 0; special < 2; special++) {
        const unsigned flags = special ? FR_TOKENIZE_ADD_SPECIAL | FR_TOKENIZE_PARSE_SPECIAL : 0;
        fr_tokens tokens;
        fr_text back;
        if (!SUCCEEDS(fr_tokenize(tokenizer, copy, text.size, flags, &tokens, &error))) continue;
        for (size_t i = 0; i < tokens.count; i++) REQUIRE((size_t)tokens.ids[i] < info->vocabulary);
        REQUIRE(SUCCEEDS(fr_detokenize(tokenizer, tokens.ids, tokens.count,
                                       special ? FR_DETOKENIZE_SPECIAL : 0, &back, &error)));
        REQUIRE(fuzz_is_utf8(back.data, back.size));
        fr_text_free(&back);
        fr_tokens_free(&tokens);
    }
    fr_free(copy);
    mask_vocabulary(tokenizer);
}

/* A shape that passed every check must be safe to compute with. */
static void generate(const fr_model *model)
{
    fr_engine_options options;
    fr_engine_options_init(&options, sizeof options);
    options.context = 64;
    options.spec = "none";
    fr_request_options settings;
    fr_request_options_init_for(model, &settings, sizeof settings);
    settings.max_tokens = 1;

    const fr_token prompt[] = {0, 0};
    fr_error error;
    fr_engine *engine;
    fr_request *request = NULL;
    if (SUCCEEDS(fr_engine_create(model, &options, &engine, &error)) &&
        SUCCEEDS(fr_engine_submit(engine, prompt, 2, &settings, &request, &error))) {
        while (fr_engine_busy(engine) && SUCCEEDS(fr_engine_step(engine, &error))) continue;
    }
    fr_request_free(request);
    fr_engine_free(engine);
}

static void embed(const fr_model *model)
{
    const fr_embedding_input inputs[] = {{.text = "ab", .size = 2},
                                         {.text = "a b ab é abba a", .size = 16}};
    fr_embedding_options options;
    fr_embedding_options_init(&options, sizeof options);
    options.truncate = true;
    options.query = fr_model_get_info(model)->embedder->reranks ? "a" : NULL;
    options.query_size = 1;

    fr_error error;
    fr_embedder *embedder;
    fr_embedding *embedding = NULL;
    if (SUCCEEDS(fr_embedder_create(model, NULL, &embedder, &error)) &&
        SUCCEEDS(fr_embedding_prepare(model, inputs, 2, &options, &embedding, &error))) {
        fr_embedder_submit(embedder, embedding);
        while (fr_embedder_busy(embedder) && SUCCEEDS(fr_embedder_step(embedder, &error))) continue;
    }
    fr_embedding_free(embedding);
    fr_embedder_free(embedder);
}

bool fuzz_use_model(const char *path, uint64_t seed)
{
    static const char TEXT[] = "<s> abc the 12\n\n世é\xff</s>";
    fr_model_options options = small_options();
    options.describe_only = true;
    options.context = 256;
    fr_error error;
    fr_model *model;
    if (!SUCCEEDS(fr_model_open(path, &options, &model, &error))) return false;
    options.describe_only = false;
    /* The rest takes far longer than parsing, and few of the seeds embed. */
    const bool embeds = fr_model_get_info(model)->embedder != NULL;
    if ((embeds || (seed >> 32) % 4 == 0) &&
        SUCCEEDS(fr_model_read_weights(model, &options, &error))) {
        fuzz_use_tokenizer(fr_model_tokenizer(model), (fuzz_input){TEXT, strlen(TEXT)});
        (embeds ? embed : generate)(model);
    }
    fr_model_close(model);
    return true;
}

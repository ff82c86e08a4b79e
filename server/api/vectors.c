#include "server/api/vectors.h"

#include <math.h>
#include <openssl/evp.h>
#include <string.h>

#include "base/alloc.h"
#include "server/api/report.h"
#include "server/api/request.h"

/* ---- Reading ---- */

fr_status get_name(job *j, const char *key, const char **name, fr_error *error)
{
    const fr_json *value;
    FR_TRY(get_field(j->body, key, FR_JSON_STRING, &value, error));
    if (!value) return FR_OK;
    if (strlen(value->text) != value->count)
        return fr_fail(error, FR_ERR_MALFORMED, "%s must not hold U+0000", key);
    *name = value->text;
    return FR_OK;
}

fr_status read_vector_options(job *j, fr_embedding_options *options, fr_error *error)
{
    static const char *const UNUSED[] = {"input_type", "task", "truncate_prompt_tokens",
                                         "max_tokens_per_doc", "late_chunking"};
    fr_embedding_options_init(options, sizeof *options);
    if (!j->served->info->embedder) {
        j->failure.status = STATUS_NOT_SUPPORTED;
        return fr_fail(
            error, FR_ERR_UNSUPPORTED,
            "the model '%.200s' generates text, and does not support embeddings or "
            "reranking; use a model that is made for that, or serve this one with --pooling",
            j->served->name);
    }
    for (size_t i = 0; i < FR_COUNT_OF(UNUSED); i++) warn_of_field(j, j->body, UNUSED[i]);
    FR_TRY(get_bool(j->body, "truncate", &options->truncate, error));
    const char *side = "right"; /* TEI's */
    FR_TRY(get_name(j, "truncation_direction", &side, error));
    if (options->truncate && strcmp(side, "right") != 0 && strcmp(side, "Right") != 0)
        return fr_fail(error, FR_ERR_UNSUPPORTED, "truncation_direction can only be \"right\"");
    return get_name(j, "prompt_name", &options->prompt_name, error);
}

fr_status make_inputs(job *j, const char *key, size_t count, fr_embedding_input **inputs,
                      fr_error *error)
{
    if (count == 0) return fr_fail(error, FR_ERR_MALFORMED, "%s must not be empty", key);
    if (count > MAX_INPUTS)
        return fr_fail(error, FR_ERR_LIMIT, "%s has %zu items, more than the limit of %d", key,
                       count, MAX_INPUTS);
    *inputs = fr_arena_alloc(&j->arena, count, sizeof **inputs);
    return *inputs ? FR_OK : fr_fail_memory(error);
}

fr_status start_embedding(job *j, const fr_embedding_input *inputs, size_t count,
                          const fr_embedding_options *options, void (*write)(job *j),
                          fr_error *error)
{
    j->write_embedding = write;
    fr_error why;
    const fr_status status =
        fr_embedding_create(j->served->runtime, inputs, count, options, &j->embedding, &why);
    if (status == FR_OK) return FR_OK;
    const bool could_cut = status == FR_ERR_LIMIT && strstr(why.message, "truncate");
    if (could_cut) j->failure.code = "context_length_exceeded";
    return fr_fail(error, status, "%s%s", why.message, could_cut ? " with \"truncate\": true" : "");
}

/* By default LangChain's OpenAIEmbeddings sends the ids of OpenAI's own tokenizer. */
#define FOREIGN_IDS \
    "if they are tiktoken's, send text instead, as LangChain does with " \
    "check_embedding_ctx_length=False"

static fr_status read_input(job *j, const fr_json *value, fr_embedding_input *input,
                            fr_error *error)
{
    if (value->kind == FR_JSON_STRING) {
        *input = (fr_embedding_input){.text = value->text, .size = value->count};
        return FR_OK;
    }
    if (value->kind != FR_JSON_ARRAY)
        return fr_fail(error, FR_ERR_MALFORMED, "expected a text or an array of token ids, not %s",
                       fr_json_kind_name(value->kind));
    fr_token *ids = fr_arena_alloc(&j->arena, value->count, sizeof *ids);
    if (!ids) return fr_fail_memory(error);
    const int32_t vocabulary = fr_model_get_info(j->served->info->model)->vocabulary;
    for (size_t i = 0; i < value->count; i++) {
        int64_t id = 0;
        if (!fr_json_integer(&value->items[i], &id) || id < 0 || id >= vocabulary)
            return fr_fail(error, FR_ERR_MALFORMED, "expected token ids from 0 to %d; " FOREIGN_IDS,
                           vocabulary - 1);
        ids[i] = (fr_token)id;
    }
    *input = (fr_embedding_input){.tokens = ids, .token_count = value->count};
    return FR_OK;
}

/* The frame is what the tokenizer makes of no text: its tokens before one, then those after. */
static bool is_framed(const fr_embedding_input *in, fr_tokens frame)
{
    if (frame.count == 0 || in->token_count < frame.count) return false;
    size_t before = 0;
    while (before < frame.count && in->tokens[before] == frame.ids[before]) before++;
    const size_t after = frame.count - before;
    return memcmp(in->tokens + in->token_count - after, frame.ids + before,
                  after * sizeof *frame.ids) == 0;
}

/* Another tokenizer's ids give vectors that look sound and mean nothing. Only the frame shows whose
 * they are, and OpenAI's clients show no warnings, so that route insists on it. */
static fr_status check_ids(job *j, const fr_embedding_input *inputs, size_t count, fr_error *error)
{
    fr_tokens frame;
    FR_TRY(fr_tokenize(j->tokenizer, "", 0, FR_TOKENIZE_ADD_SPECIAL, &frame, error));
    bool any_bare = false;
    for (const fr_embedding_input *in = inputs; in < inputs + count; in++)
        any_bare |= in->token_count && !is_framed(in, frame);
    const bool has_frame = frame.count > 0;
    fr_tokens_free(&frame);
    if (any_bare && j->exchange->route->dialect == OPENAI)
        return fr_fail(error, FR_ERR_MALFORMED,
                       "these token ids may not be this model's, since no special tokens of its "
                       "own frame them; " FOREIGN_IDS ". /embedding takes any ids");
    if (any_bare && has_frame)
        warn(j, "token ids are embedded as they are, and these lack the model's special tokens");
    return FR_OK;
}

fr_status embed_field(job *j, const char *key, void (*write)(job *j), fr_error *error)
{
    fr_embedding_options options;
    FR_TRY(read_vector_options(j, &options, error));
    FR_TRY(get_integer(j->body, "dimensions", 1, INT32_MAX, &options.dimensions, error));
    options.normalize = j->vector_norm == NORM_EUCLIDEAN;

    const fr_json *field = fr_json_get(j->body, key);
    if (!field) return fr_fail(error, FR_ERR_MALFORMED, "%s is missing", key);
    const bool several =
        field->kind == FR_JSON_ARRAY && !fr_json_is(items_begin(field), FR_JSON_NUMBER);
    const size_t count = several ? field->count : 1;
    fr_embedding_input *inputs;
    FR_TRY(make_inputs(j, key, count, &inputs, error));
    for (size_t i = 0; i < count; i++) {
        const fr_json *value = several ? &field->items[i] : field;
        const fr_status status = read_input(j, value, &inputs[i], error);
        if (status != FR_OK && !several) fr_error_prefix(error, "%s", key);
        FR_TRY(several ? in_item(key, field, value, status, error) : status);
    }
    FR_TRY(check_ids(j, inputs, count, error));
    return start_embedding(j, inputs, count, &options, write, error);
}

fr_status read_norm(job *j, fr_error *error)
{
    enum { HIGHEST_POWER = 64 };
    j->vector_norm = NORM_EUCLIDEAN;
    return get_integer(j->body, "embd_normalize", NORM_NONE, HIGHEST_POWER, &j->vector_norm, error);
}

fr_status check_pooled(const job *j, fr_error *error)
{
    const fr_embedder_info *embedder = j->served->info->embedder;
    if (!embedder || strcmp(embedder->pooling, "none") != 0) return FR_OK;
    return fr_fail(error, FR_ERR_UNSUPPORTED,
                   "the pooling \"none\" gives a vector for each token, which only /embedding "
                   "returns; start the server with another --pooling");
}

/* ---- Writing ---- */

/* What a vector is divided by, for the norms that the library has not applied. */
static double length_of(const float *vector, size_t count, int32_t norm)
{
    const double int16_range = 32760;
    if (norm == NORM_NONE || norm == NORM_EUCLIDEAN) return 1;
    double largest = 0, sum = 0;
    for (size_t i = 0; i < count; i++) largest = FR_MAX(largest, fabs((double)vector[i]));
    if (largest == 0) return 1;
    if (norm == NORM_LARGEST) return largest / int16_range;
    for (size_t i = 0; i < count; i++) sum += pow(fabs((double)vector[i]) / largest, norm);
    return largest * pow(sum, 1.0 / norm);
}

void put_vector(job *j, const char *key, size_t index, bool base64)
{
    const fr_embedding_info *info = fr_embedding_get_info(j->embedding);
    const size_t count = info->dimensions, size = count * sizeof(float);
    const float *vector = info->vectors + index * count;
    const double length = length_of(vector, count, j->vector_norm);
    if (!base64) {
        FR_IN_ARRAY (&j->out, key)
            for (size_t i = 0; i < count; i++) FR_PUT_ITEM(&j->out, (float)(vector[i] / length));
        return;
    }
    float *scaled = fr_alloc(count, sizeof *scaled);
    char *text = fr_alloc(4 * FR_DIV_UP(size, 3) + 1, 1);
    if (scaled && text) {
        for (size_t i = 0; i < count; i++) scaled[i] = (float)(vector[i] / length);
        EVP_EncodeBlock((uint8_t *)text, (const uint8_t *)scaled, (int)size);
        fr_json_put(&j->out, key, FR_JSON(text));
    } else {
        j->out.text.failed = true;
    }
    fr_free(scaled);
    fr_free(text);
}

void put_list_header(job *j)
{
    const size_t tokens = fr_embedding_get_info(j->embedding)->token_count;
    FR_PUT(&j->out, FR_FIELD("model", j->served->name), FR_FIELD("object", "list"),
           FR_FIELD("usage", FR_OBJECT(FR_FIELD("prompt_tokens", tokens),
                                       FR_FIELD("total_tokens", tokens))));
    put_warnings(j);
}

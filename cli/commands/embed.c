#include <assert.h>
#include <string.h>

#include "base/alloc.h"
#include "base/text.h"
#include "cli/commands/commands.h"

static struct {
    const char *text;
    const char *file;
    fr_embedding_options options;
    bool normalize;
    bool no_normalize;
    bool json; /* which the output is anyway */
} given = {.options = {.size = sizeof given.options}};

static const flag FLAGS[] = {
    {"-f --file", "FILE", "read the texts from this file, one on each line", .input = &given.file},
    {"-p --prompt", "TEXT", "one text, whatever its lines", .input = &given.text},
    {"--query", "TEXT", "with a reranker, print each text's score against this",
     .input = &given.options.query},
    {"--prompt-name", "NAME", "put this prompt of the model's before each text, such as query",
     .text = &given.options.prompt_name},
    {"--prefix", "TEXT", "put this before each text, or instruct a reranker",
     .text = &given.options.prompt},
    {"--dimensions", "N", "keep only the first dimensions (default: all)",
     .integer = &given.options.dimensions, .least = 1},
    {"--truncate", NULL, "cut a text that is too long, which is otherwise an error",
     .on = &given.options.truncate},
    {"--normalize", NULL, "give vectors a length of 1, and scores a range of 0 to 1",
     .on = &given.normalize},
    {"--no-normalize", NULL, "do neither (default: as the model's files say)",
     .on = &given.no_normalize},
    {"--json", NULL, NULL, .on = &given.json},
    {.setting = "context", .help = "the most tokens in a text (default: the model's, up to 8192)"},
    {0},
};

/* A blank line keeps its place, as an empty text, unless only blank lines follow it. */
static fr_status split_lines(fr_text *text, fr_embedding_input **lines, size_t *count,
                             fr_error *error)
{
    fr_text_unify_line_ends(text);
    size_t capacity = 0, kept = 0;
    for (const char *at = text->data, *end = at + text->size; at < end; at++) {
        const size_t size = strcspn(at, "\n");
        if (!FR_RESERVE(*lines, capacity, *count + 1)) return fr_fail_memory(error);
        (*lines)[(*count)++] = (fr_embedding_input){.text = at, .size = size};
        if (strspn(at, " \t") < size) kept = *count;
        at += size;
    }
    *count = kept;
    return kept ? FR_OK : fr_fail(error, FR_ERR_ARGUMENT, "the input has no text to embed");
}

static void put_vector(fr_json_writer *json, const float *vector, size_t dimensions)
{
    FR_IN_ARRAY (json, NULL) {
        for (size_t i = 0; i < dimensions; i++) FR_PUT_ITEM(json, vector[i]);
    }
}

/* A line for each text: its score, its vector, or without pooling its tokens' vectors. */
static fr_status print_results(const fr_embedder_info *model, const fr_embedding_info *e,
                               fr_error *error)
{
    const float *vector = e->vectors;
    for (size_t i = 0; i < e->input_count; i++) {
        fr_json_writer json = {0};
        if (model->reranks) {
            FR_PUT_ITEM(&json, vector[i]);
        } else if (strcmp(model->pooling, "none") != 0) {
            put_vector(&json, vector + i * e->dimensions, e->dimensions);
        } else {
            FR_IN_ARRAY (&json, NULL) {
                for (size_t t = 0; t < e->token_counts[i]; t++, vector += e->dimensions)
                    put_vector(&json, vector, e->dimensions);
            }
        }
        FR_TRY(print_line(&json.text, error));
    }
    return FR_OK;
}

static fr_status embed_all(fr_runtime *runtime, const fr_embedding_input *inputs, size_t count,
                           fr_error *error)
{
    const fr_embedder_info *model = fr_runtime_get_info(runtime)->embedder;
    if (model && model->reranks && !given.options.query)
        return fr_fail(error, FR_ERR_ARGUMENT,
                       "this model is a reranker: give --query to score the texts against");
    fr_embedding *embedding;
    FR_TRY(fr_embedding_create(runtime, inputs, count, &given.options, &embedding, error));
    assert(model); /* or that would have failed */
    const fr_embedding_info *e = fr_embedding_get_info(embedding);
    fr_embedding_submit(runtime, embedding);
    fr_status status = FR_OK;
    while (status == FR_OK && !e->finished) {
        status = fr_runtime_step(runtime, error);
        if (!e->finished) show_progress("tokens", "embedding", e->tokens_done, e->token_count);
    }
    clear_progress();
    if (status == FR_OK && e->error) status = fr_fail(error, e->status, "%s", e->error);
    if (status == FR_OK && e->truncated_count)
        note("%zu of the texts had to be cut to %d tokens", e->truncated_count, model->max_tokens);
    if (status == FR_OK) status = print_results(model, e, error);
    fr_embedding_free(embedding);
    return status;
}

static fr_status embed(arguments *a, fr_error *error)
{
    FR_TRY(need_model(a, error));
    if (given.normalize && given.no_normalize)
        return fr_fail(error, FR_ERR_ARGUMENT,
                       "give either --normalize or --no-normalize, not both");
    given.options.normalize = given.normalize ? 1 : given.no_normalize ? 0 : -1;
    given.options.query_size = given.options.query ? strlen(given.options.query) : 0;

    fr_text text = {0};
    fr_embedding_input *lines = NULL;
    size_t count = 0;
    fr_runtime *runtime = NULL;
    fr_status status = read_input(given.text, given.file, &text, error);
    if (status == FR_OK && !given.text) status = split_lines(&text, &lines, &count, error);
    if (status == FR_OK) status = fr_settings_set(a->settings, "spec", "none", error);
    if (status == FR_OK) status = open_runtime(a, 0, &runtime, error);
    const fr_embedding_input whole = {.text = text.data, .size = text.size};
    if (status == FR_OK)
        status = embed_all(runtime, lines ? lines : &whole, lines ? count : 1, error);
    close_runtime(a, runtime);
    fr_free(lines);
    fr_text_free(&text);
    return status;
}

const command EMBED_COMMAND = {
    .name = "embed",
    .usage = "MODEL [-f FILE | -p TEXT] [--query TEXT]",
    .summary = "Print a vector, or a reranker's score, for each line of a text",
    .flags = FLAGS,
    .groups = FR_ABOUT_HUB | FR_ABOUT_LOADING,
    .run = embed,
};

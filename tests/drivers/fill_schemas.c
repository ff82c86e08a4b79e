/* fill_schemas MODEL JOBS.json - samples an answer under each job's schema, with one model.
 *
 * The jobs are [{"prompt": ..., "schema": its text}, ...]. Prints a line of JSON for each. */
#include <stdio.h>

#include "base/alloc.h"
#include "base/json.h"

enum { AT_ONCE = 16, MAX_TOKENS = 400 };

typedef struct job {
    fr_grammar *grammar;
    fr_request *request;
} job;

static fr_status submit(fr_engine *engine, const fr_tokenizer *tokenizer, const fr_json *given,
                        uint64_t seed, job *j, fr_error *error)
{
    const fr_json *prompt = fr_json_get(given, "prompt");
    const fr_json *schema = fr_json_get(given, "schema");
    if (!fr_json_is(prompt, FR_JSON_STRING) || !fr_json_is(schema, FR_JSON_STRING))
        return fr_fail(error, FR_ERR_ARGUMENT, "a job needs a prompt and a schema");
    FR_TRY(fr_grammar_compile(tokenizer, FR_GRAMMAR_JSON_SCHEMA, schema->text, schema->count, NULL,
                              &j->grammar, error));
    fr_request_options options;
    fr_request_options_init(&options, sizeof options);
    options.grammar = j->grammar;
    options.max_tokens = MAX_TOKENS;
    options.temperature = 1.2F;
    options.seed = seed;
    fr_tokens tokens;
    FR_TRY(fr_tokenize(tokenizer, prompt->text, prompt->count, 0, &tokens, error));
    const fr_status status =
        fr_engine_submit(engine, tokens.ids, tokens.count, &options, &j->request, error);
    fr_tokens_free(&tokens);
    return status;
}

static void print_result(const fr_result *result)
{
    fr_buffer text = {0};
    fr_json_write_string(&text, result->text, result->text_size);
    printf("{\"text\": %s, \"ended\": %d, \"accepted\": %zu}\n", fr_buffer_text(&text),
           result->finish == FR_FINISH_END_TOKEN, result->drafts_accepted);
    fr_buffer_free(&text);
}

static fr_status fill(const fr_model *model, const fr_json *given, fr_error *error)
{
    fr_engine_options options;
    fr_engine_options_init(&options, sizeof options);
    options.sequences = AT_ONCE;
    options.draft_min = 1;
    job *jobs = fr_alloc_zeroed(given->count, sizeof *jobs);
    if (!jobs) return fr_fail_memory(error);
    fr_engine *engine = NULL;
    fr_status status = fr_engine_create(model, &options, &engine, error);
    for (size_t i = 0; status == FR_OK && i < given->count; i++)
        status = submit(engine, fr_model_tokenizer(model), &given->items[i], i, &jobs[i], error);
    while (status == FR_OK && fr_engine_busy(engine)) status = fr_engine_step(engine, error);
    for (size_t i = 0; i < given->count; i++) {
        if (status == FR_OK) print_result(fr_request_result(jobs[i].request));
        fr_request_free(jobs[i].request);
        fr_grammar_free(jobs[i].grammar);
    }
    fr_engine_free(engine);
    fr_free(jobs);
    return status;
}

int main(int argc, char **argv)
{
    if (argc != 3) return 2;
    fr_error error;
    fr_arena arena = {0};
    const fr_json *jobs = NULL;
    fr_model *model = NULL;
    fr_model_options options;
    fr_model_options_init(&options, sizeof options);
    options.quant = "q8_0";
    options.threads = 1; /* tests may share their cores */
    fr_status status = fr_json_parse_file(&arena, argv[2], &jobs, &error);
    if (status == FR_OK) status = fr_model_open(argv[1], &options, &model, &error);
    if (status == FR_OK) status = fill(model, jobs, &error);
    if (status != FR_OK) fprintf(stderr, "%s\n", error.message);
    fr_model_close(model);
    fr_arena_free(&arena);
    return status != FR_OK;
}

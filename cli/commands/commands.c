#include "cli/commands/commands.h"

#include <string.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/file.h"
#include "base/utf8.h"

/* A log hears of downloads, but not of every load. */
static bool show_opening(void *user, const char *what, uint64_t done, uint64_t total)
{
    const bool quiet = strcmp(what, "loading weights") == 0 && !isatty(STDERR_FILENO);
    return quiet || show_progress(user, what, done, total);
}

const fr_runtime_options REPORTING = {
    .size = sizeof REPORTING, .progress = show_opening, .log = note_warning};

const char DRAFTER_ADVICE[] = "`forerun pull --drafter` would make this model faster";

static fr_status after_progress(fr_status status)
{
    clear_progress();
    return status;
}

fr_status need_model(const arguments *a, fr_error *error)
{
    if (a->model) return FR_OK;
    return fr_fail(
        error, FR_ERR_ARGUMENT,
        "which model? Give -m a GGUF file, a Hugging Face folder, owner/repo or a name from "
        "'forerun list'");
}

fr_status open_tokenizer(const arguments *a, fr_tokenizer **tokenizer, fr_error *error)
{
    FR_TRY(need_model(a, error));
    return after_progress(fr_open_tokenizer(a->model, a->settings, &REPORTING, tokenizer, error));
}

fr_status open_model(const arguments *a, bool describe_only, fr_model **model, fr_error *error)
{
    FR_TRY(need_model(a, error));
    return after_progress(
        fr_open_model(a->model, a->settings, &REPORTING, describe_only, model, error));
}

fr_status open_runtime(const arguments *a, uint64_t wanted_bytes, fr_runtime **runtime,
                       fr_error *error)
{
    FR_TRY(need_model(a, error));
    fr_runtime_options options = REPORTING;
    options.wanted_bytes = wanted_bytes;
    FR_TRY(after_progress(fr_runtime_open(a->model, a->settings, &options, runtime, error)));
    if (fr_runtime_get_info(*runtime)->drafter->wants_general) note("%s", DRAFTER_ADVICE);
    return FR_OK;
}

void close_runtime(arguments *a, fr_runtime *runtime)
{
    fr_error error;
    if (fr_runtime_close(runtime, &error) == FR_OK) return;
    report_error(&error);
    if (a->exit_status == 0) a->exit_status = EXIT_FAILED;
}

void note_longrope(const fr_model *model)
{
    const fr_model_info *m = fr_model_get_info(model);
    if (!m->longrope_context || m->longrope_context >= m->trained_context) return;
    note("a text is held to %d tokens; --longrope long allows %d", m->longrope_context,
         m->trained_context);
}

bool is_set(const arguments *a, const char *setting)
{
    return fr_settings_get(a->settings, setting) != NULL;
}

bool has_schema(const arguments *a)
{
    return is_set(a, "json_schema") || is_set(a, "json_schema_file");
}

bool has_grammar(const arguments *a)
{
    return has_schema(a) || is_set(a, "grammar") || is_set(a, "grammar_file") || is_set(a, "regex");
}

fr_engine_options engine_options(const arguments *a)
{
    fr_engine_options options;
    fr_settings_engine_options(a->settings, &options);
    return options;
}

const char *input_path(const char *name)
{
    return name && strcmp(name, "-") != 0 ? name : NULL;
}

fr_status read_input(const char *prompt, const char *file, fr_text *text, fr_error *error)
{
    if (prompt && file) return fr_fail(error, FR_ERR_ARGUMENT, "give either -p or -f, not both");
    if (prompt) {
        const size_t size = strlen(prompt);
        if (fr_utf8_valid_prefix(prompt, size) != size) {
            return fr_fail(error, FR_ERR_ARGUMENT, "the text after -p is not UTF-8");
        }
        *text = (fr_text){fr_strdup(prompt), size};
        return text->data ? FR_OK : fr_fail_memory(error);
    }
    return fr_read_text(input_path(file), MAX_INPUT_BYTES, text, error);
}

#include "open.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/file.h"
#include "base/utf8.h"
#include "report.h"

enum { MAX_TEMPLATE_BYTES = 16 << 20 };

fr_status find_model(const arguments *given, const char *name, bool tokenizer_only, fr_text *path,
                     fr_error *error)
{
    if (!name)
        return fr_fail(error, FR_ERR_ARGUMENT,
                       "which model? Give -m a GGUF file, a Hugging Face folder or owner/repo");
    fr_resolve_options options;
    fr_resolve_options_init(&options, sizeof options);
    options.offline = given->offline;
    options.tokenizer_only = tokenizer_only;
    options.progress = show_progress;
    const fr_status status = fr_resolve(name, &options, path, error);
    clear_progress();
    return status;
}

/* llama.cpp calls the devices none and CUDA0. */
static const char *device_of(const arguments *given)
{
    const char *name = given->device;
    if (!name || strcmp(name, "cpu") == 0 || strcmp(name, "none") == 0) return NULL;
    return strcasecmp(name, "cuda") == 0 || strcasecmp(name, "cuda0") == 0 ? "cuda" : name;
}

static fr_status read_gpu_layers(const char *text, int32_t *layers, fr_error *error)
{
    if (!text || strcmp(text, "all") == 0 || strcmp(text, "auto") == 0) return FR_OK;
    char *end = NULL;
    const long number = strtol(text, &end, 10);
    if (end == text || *end)
        return fr_fail(error, FR_ERR_ARGUMENT, "-ngl expects a whole number or all, not '%s'",
                       text);
    *layers = (int32_t)FR_MAX(-1, FR_MIN(number, INT32_MAX));
    return FR_OK;
}

fr_status loading_options(const arguments *given, fr_model_options *options, fr_error *error)
{
    if (given->key_type && given->value_type && strcmp(given->key_type, given->value_type) != 0) {
        return fr_fail(error, FR_ERR_UNSUPPORTED,
                       "keys and values share one cache type, but -ctk is %s and -ctv is %s",
                       given->key_type, given->value_type);
    }
    *options = given->loading;
    options->kv_type = given->key_type ? given->key_type : given->value_type;
    options->context = given->engine.context;
    options->threads = FR_MAX(0, options->threads);
    options->memory_budget = (uint64_t)given->memory_mib << 20;
    options->expert_cache_bytes = (uint64_t)given->expert_cache_mib << 20;
    options->progress = isatty(STDERR_FILENO) ? show_progress : NULL;
    options->device = device_of(given);
    return options->device ? read_gpu_layers(given->gpu_layers, &options->gpu_layers, error)
                           : FR_OK;
}

fr_status open_model(const arguments *given, bool describe_only, fr_model **model, fr_error *error)
{
    fr_model_options options;
    FR_TRY(loading_options(given, &options, error));
    options.describe_only = describe_only;
    if (given->gpu_layers && !options.device)
        note("warning: -ngl is ignored without --device cuda");
    fr_text path;
    FR_TRY(find_model(given, given->model, false, &path, error));
    const fr_status status = fr_model_open(path.data, &options, model, error);
    clear_progress();
    fr_text_free(&path);
    return status;
}

void note_longrope(const fr_model *model)
{
    const fr_model_info *m = fr_model_get_info(model);
    if (!m->longrope_context || m->longrope_context >= m->trained_context) return;
    note("a text is held to %d tokens; --longrope long allows %d", m->longrope_context,
         m->trained_context);
}

fr_status open_tokenizer(const arguments *given, fr_tokenizer **tokenizer, fr_error *error)
{
    fr_text path;
    FR_TRY(find_model(given, given->model, true, &path, error));
    const fr_status status = fr_tokenizer_open(path.data, tokenizer, error);
    fr_text_free(&path);
    return status;
}

static fr_status read_reasoning(const arguments *given, fr_chat_options *options, fr_error *error)
{
    const char *mode = given->reasoning ? given->reasoning : "auto";
    const char *format = given->reasoning_format ? given->reasoning_format : "auto";
    options->thinking = strcmp(mode, "on") == 0 ? 1 : strcmp(mode, "off") == 0 ? 0 : -1;
    if (options->thinking < 0 && strcmp(mode, "auto") != 0)
        return fr_fail(error, FR_ERR_ARGUMENT, "--reasoning expects on, off or auto, not '%s'",
                       mode);
    options->reasoning_in_content = strcmp(format, "none") == 0;
    if (options->reasoning_in_content || strcmp(format, "auto") == 0 ||
        strcmp(format, "deepseek") == 0 || strcmp(format, "deepseek-legacy") == 0)
        return FR_OK;
    return fr_fail(error, FR_ERR_ARGUMENT,
                   "--reasoning-format expects auto, deepseek or none, not '%s'", format);
}

fr_status read_template_file(const char *path, fr_text *source, fr_error *error)
{
    *source = (fr_text){0};
    if (!path) return FR_OK;
    FR_TRY(fr_read_lines(path, MAX_TEMPLATE_BYTES, source, error));
    if (source->size == 0) note("warning: %s: the template is empty", path);
    return FR_OK;
}

fr_status create_chat(const arguments *given, const fr_tokenizer *tokenizer, const char *source,
                      fr_chat **chat, fr_error *error)
{
    fr_chat_options options = given->chat;
    FR_TRY(read_reasoning(given, &options, error));
    options.source = source;
    options.source_name = given->template_file;
    return fr_chat_create(tokenizer, &options, chat, error);
}

fr_status open_chat(const arguments *given, const fr_tokenizer *tokenizer, fr_chat **chat,
                    fr_error *error)
{
    fr_text source;
    FR_TRY(read_template_file(given->template_file, &source, error));
    const fr_status status = create_chat(given, tokenizer, source.data, chat, error);
    fr_text_free(&source);
    return status;
}

const char *input_path(const char *name)
{
    return name && strcmp(name, "-") != 0 ? name : NULL;
}

fr_status read_input(const arguments *given, fr_text *text, fr_error *error)
{
    if (given->prompt && given->file)
        return fr_fail(error, FR_ERR_ARGUMENT, "give either -p or -f, not both");
    if (given->prompt) {
        const size_t size = strlen(given->prompt);
        if (fr_utf8_valid_prefix(given->prompt, size) != size) {
            return fr_fail(error, FR_ERR_ARGUMENT, "the text after -p is not UTF-8");
        }
        *text = (fr_text){fr_strdup(given->prompt), size};
        return text->data ? FR_OK : fr_fail_memory(error);
    }
    return fr_read_text(input_path(given->file), MAX_INPUT_BYTES, text, error);
}

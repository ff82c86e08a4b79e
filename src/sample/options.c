/* A request's options, as far as the table of settings does not decide them. */
#include "base/alloc.h"
#include "sample/stage.h"
#include "sample/task_hooks.h"

fr_status fr_request_options_read(fr_request_options *options, const fr_request_options *given,
                                  fr_error *error)
{
    fr_request_options_init(options, sizeof *options);
    const float usual_dry_base = options->dry_base;
    FR_TRY(fr_options_take(FR_OPTIONS_OF(request), options, given, error));
    const fr_task_hooks *hooks = options->task.hooks;
    if (hooks && hooks->refusal) return fr_fail(error, FR_ERR_ARGUMENT, "%s", hooks->refusal);
    if (hooks && hooks->steered && options->grammar == options->task.grammar)
        options->grammar = hooks->steered;
    if (options->repeat_penalty <= 0)
        return fr_fail(error, FR_ERR_ARGUMENT, "`repeat_penalty` must be above 0; 1 turns it off");
    /* llama.cpp's clients count on these being put right rather than refused. */
    options->temperature = FR_MAX(options->temperature, 0);
    options->adaptive_target = FR_MIN(options->adaptive_target, 1);
    options->adaptive_decay = FR_MAX(0, FR_MIN(options->adaptive_decay, 0.99F));
    if (options->dry_base < 1) options->dry_base = usual_dry_base;
    if (options->mirostat) options->dynatemp_range = 0;
    return FR_OK;
}

void fr_request_options_recommend(fr_request_options *options, const fr_json *metadata)
{
    fr_options_recommend(options, metadata);
    if (options->repeat_penalty <= 0) options->repeat_penalty = 1;
    const char *order =
        fr_json_string(fr_json_get(metadata, fr_setting_find("samplers")->gguf_key), "");
    if (*order && fr_samplers_are_known(order)) options->samplers = order;
}

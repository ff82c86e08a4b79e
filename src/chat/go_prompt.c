/* The prompt of a request that brings its own Go template, which runs as a model's does: as Jinja.
 */
#include "chat/jinja/template.h"
#include "chat/jinja/text.h"
#include "chat/prompt/request.h"
#include "forerun_tools.h"
#include "format/ollama/go_template.h"
#include "format/ollama/manifest.h"
#include "model/model.h"

enum { TEXTS = 3, FIRST_MARK = JINJA_REQUEST + 1 };

static const char *const NAMES[TEXTS] = {"system", "prompt", "suffix"};

typedef struct go_rendering {
    const fr_json *request;
    const char *fallbacks[TEXTS];
    jinja_template *compiled;
    bool is_left_out[TEXTS];
    jinja_value prompt;
} go_rendering;

static void render(jinja_vm *vm, void *user)
{
    go_rendering *job = user;
    jinja_dict variables = {0};
    for (size_t i = 0; i < TEXTS; i++) {
        const fr_json *given = fr_json_get(job->request, NAMES[i]);
        jinja_value text = fr_jinja_string(job->fallbacks[i] ? job->fallbacks[i] : "");
        if (fr_json_is(given, FR_JSON_STRING) && given->count) {
            text = fr_jinja_marked(vm, fr_jinja_from_json(vm, given), (jinja_mark)(FIRST_MARK + i));
            job->is_left_out[i] = true;
        }
        fr_chat_define(vm, &variables, NAMES[i], text);
    }
    job->prompt = fr_jinja_render(vm, job->compiled, &variables);
    for (size_t at = 0; at < job->prompt.size; at++) {
        const jinja_mark mark = fr_jinja_mark_at(job->prompt, at);
        if (mark >= FIRST_MARK) job->is_left_out[mark - FIRST_MARK] = false;
    }
}

static fr_status compile(const fr_json *go, jinja_template **compiled, fr_error *error)
{
    if (!fr_json_is(go, FR_JSON_STRING) || strlen(go->text) != go->count)
        return fr_fail(error, FR_ERR_MALFORMED, "template must be a string without a NUL");
    fr_buffer jinja = {0};
    fr_status status = fr_go_template_translate(go->text, FR_GO_GENERATE, &jinja, error);
    if (status == FR_OK) status = fr_jinja_compile(jinja.data, "template", compiled, error);
    fr_buffer_free(&jinja);
    return status;
}

static fr_status take_prompt(const go_rendering *job, fr_text *prompt, fr_error *error)
{
    for (size_t i = 0; i < TEXTS; i++) {
        if (job->is_left_out[i])
            return fr_fail(error, FR_ERR_MALFORMED, "template leaves out the %s", NAMES[i]);
    }
    fr_buffer text = {0};
    fr_buffer_append(&text, job->prompt.data, job->prompt.size);
    return fr_buffer_finish(&text, prompt, error);
}

fr_status fr_render_go_template(const fr_model *model, const fr_json *request, fr_text *prompt,
                                fr_error *error)
{
    *prompt = (fr_text){0};
    const fr_manifest *manifest = model->checkpoint->manifest;
    go_rendering job = {request, .fallbacks = {manifest ? manifest->system : NULL}};
    FR_TRY(compile(fr_json_get(request, "template"), &job.compiled, error));
    jinja_vm vm;
    fr_jinja_vm_init(&vm, "template", 0, error); /* a client's text buys its loops no more steps */
    fr_status status = fr_jinja_protect(&vm, render, &job);
    if (status == FR_OK) status = take_prompt(&job, prompt, error);
    fr_arena_free(&vm.arena);
    fr_jinja_template_free(job.compiled);
    return status;
}

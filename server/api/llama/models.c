/* The list of models, and llama-server's routes that load and unload them. */
#include <assert.h>
#include <string.h>

#include "server/api/llama/downloads.h"
#include "server/api/report.h"

/* ---- The list ---- */

static void put_sizes(query *q, const model_status *m)
{
    if (!m->served) {
        assert(m->local);
        FR_PUT(&q->out, FR_FIELD("meta", FR_OBJECT(FR_FIELD("n_ctx_train", m->local->context),
                                                   FR_FIELD("n_embd", m->local->width),
                                                   FR_FIELD("n_params", m->local->parameters),
                                                   FR_FIELD("size", m->local->bytes))));
        return;
    }
    const fr_model_info *info = fr_model_get_info(m->served->info->model);
    const int32_t context = m->served->context;
    const fr_json meta =
        FR_OBJECT(FR_FIELD("n_vocab", info->vocabulary), FR_FIELD("n_ctx", context),
                  FR_FIELD("n_ctx_train", info->trained_context), FR_FIELD("n_embd", info->width),
                  FR_FIELD("n_params", info->parameters), FR_FIELD("size", info->weight_bytes));
    FR_PUT(&q->out, FR_FIELD("max_model_len", context), FR_FIELD("meta", meta));
}

static void put_state(query *q, const model_status *m)
{
    static const char *const STATES[] = {"unloaded", "loading", "loaded"};
    const fr_json status = FR_OBJECT(
        FR_FIELD("value", STATES[m->state]), FR_FIELD("args", FR_EMPTY_ARRAY),
        FR_FIELD_IF(m->failure, "failed", FR_BOOL(true)), FR_FIELD_IF(m->failure, "exit_code", 1),
        FR_FIELD_IF(m->failure, "error", m->failure),
        FR_FIELD_IF(m->served, "memory_bytes", m->bytes),
        FR_FIELD_IF(m->expires, "expires_at", m->expires));
    const fr_json text = FR_JSON("text");
    const fr_json architecture = FR_OBJECT(
        FR_FIELD("input_modalities", m->sees ? FR_ARRAY(text, FR_JSON("image")) : FR_ARRAY(text)),
        FR_FIELD("output_modalities", FR_ARRAY(FR_JSON(m->embeds ? "embedding" : "text"))));
    FR_PUT(&q->out, FR_FIELD("path", m->path), FR_FIELD("status", status),
           FR_FIELD("architecture", architecture));
}

static void put_entry(query *q, const model_status *m)
{
    FR_IN_OBJECT (&q->out, NULL) {
        FR_PUT(&q->out, FR_FIELD("id", m->name), FR_FIELD("object", "model"),
               FR_FIELD("created", m->local ? m->local->modified : q->server->started),
               FR_FIELD("owned_by", "forerun"));
        put_sizes(q, m);
        if (m->local) put_state(q, m);
    }
}

int serve_model(query *q)
{
    fr_buffer name = {0};
    exchange_path_tail(q->exchange, strlen("/v1/models/"), &name);
    model_list list = {0};
    const int status = name.failed
                           ? REFUSE(&q->why, STATUS_FAILED, "out of memory")
                           : list_one_model(q->server, fr_buffer_text(&name), &list, &q->why);
    if (status == STATUS_OK) put_entry(q, list.items);
    free_model_list(&list);
    fr_buffer_free(&name);
    return status;
}

/* llama-server lists them a second time, for clients that were written for Ollama. */
static void put_again(query *q, const model_status *m)
{
    const fr_json ability = FR_JSON(m->embeds ? "embedding" : "completion");
    const fr_json abilities =
        m->sees ? FR_ARRAY(ability, FR_JSON("multimodal")) : FR_ARRAY(ability);
    FR_PUT_ITEM(&q->out, FR_OBJECT(FR_FIELD("name", m->name), FR_FIELD("model", m->name),
                                   FR_FIELD("capabilities", abilities)));
}

int serve_models(query *q)
{
    model_list list;
    if (list_models(q->server, true, &list, &q->why) != FR_OK) return STATUS_FAILED;
    FR_IN_OBJECT (&q->out, NULL) {
        FR_PUT(&q->out, FR_FIELD("object", "list"));
        FR_IN_ARRAY (&q->out, "data") {
            for (size_t i = 0; i < list.count; i++) put_entry(q, &list.items[i]);
            put_downloads(q, &list);
        }
        FR_IN_ARRAY (&q->out, "models") {
            for (size_t i = 0; i < list.count; i++) put_again(q, &list.items[i]);
        }
    }
    free_model_list(&list);
    return STATUS_OK;
}

/* ---- Loading and unloading ---- */

fr_status need_registry(job *j, fr_error *error)
{
    if (j->server->registry) return FR_OK;
    return fail_as(j, STATUS_NOT_FOUND, error,
                   "this server has the one model that it was started with; start it without one");
}

fr_status succeed(job *j)
{
    FR_PUT_ITEM(&j->out, FR_OBJECT(FR_FIELD("success", FR_BOOL(true))));
    return FR_OK;
}

fr_status serve_load(job *j, fr_error *error)
{
    const char *name = NULL;
    claim_terms terms = {.keep_alive_s = -1};
    FR_TRY(need_registry(j, error));
    FR_TRY(read_model_name(j, &name, error));
    FR_TRY(read_keep_alive(j, &terms, error));
    FR_TRY(fail_with_status(j, order_load(j->server, name, terms.keep_alive_s, error), error));
    return succeed(j);
}

fr_status serve_unload(job *j, fr_error *error)
{
    const char *name = NULL;
    FR_TRY(need_registry(j, error));
    FR_TRY(read_model_name(j, &name, error));
    if (!stop_download(j->server, name)) FR_TRY(unload_model(j, error));
    return succeed(j);
}

fr_status serve_model_events(job *j, fr_error *error)
{
    j->watches = true;
    return need_registry(j, error);
}

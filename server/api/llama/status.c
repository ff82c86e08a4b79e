/* The routes that describe the server and its model. */
#include "server/api/report.h"

/* This route needs no key, so it names no path. */
int serve_health(query *q)
{
    if (!q->server->slot_count) return REFUSE(&q->why, STATUS_UNAVAILABLE, LOADING_MODEL);
    if (q->served && fr_model_check_files(q->served->info->model, NULL) != FR_OK)
        return REFUSE(&q->why, STATUS_UNAVAILABLE,
                      "a file of the model was overwritten or truncated; restart the server");
    FR_PUT_ITEM(&q->out, FR_OBJECT(FR_FIELD("status", "ok")));
    return STATUS_OK;
}

static const char *or_empty(const char *text)
{
    return text ? text : "";
}

static int serve_router_props(query *q)
{
    const model_source *source = source_of(q->server->registry);
    const fr_json no_model = FR_OBJECT(FR_FIELD("params", FR_EMPTY_OBJECT), FR_FIELD("n_ctx", 0));
    FR_PUT_ITEM(&q->out,
                FR_OBJECT(FR_FIELD("role", "router"),
                          FR_FIELD("max_instances", source->most_models),
                          FR_FIELD("models_autoload", FR_BOOL(!source->no_autoload)),
                          FR_FIELD("model_alias", "forerun"), FR_FIELD("model_path", "none"),
                          FR_FIELD("default_generation_settings", no_model),
                          FR_FIELD("build_info", "forerun-" FR_VERSION)));
    return STATUS_OK;
}

int serve_props(query *q)
{
    const served_model *m = q->served;
    if (!m) return serve_router_props(q);
    const fr_tokenizer_info *words = fr_tokenizer_get_info(fr_model_tokenizer(m->info->model));
    /* What a template lacks is made up for, so any that works can do these. */
    const fr_chat *chat = NULL;
    const bool chats = fr_runtime_get_chat(m->runtime, &chat, NULL) == FR_OK;
    const fr_json caps =
        FR_OBJECT(FR_FIELD("supports_tools", chats), FR_FIELD("supports_tool_calls", chats),
                  FR_FIELD("supports_system_role", chats));
    const fr_json no = FR_BOOL(false);
    FR_IN_OBJECT (&q->out, NULL) {
        FR_IN_OBJECT (&q->out, "default_generation_settings") {
            FR_PUT(&q->out, FR_FIELD("n_ctx", m->context));
            put_settings(&q->out, "params", &m->defaults, NULL);
        }
        FR_PUT(
            &q->out, FR_FIELD("total_slots", m->slot_count), FR_FIELD("model_alias", m->name),
            FR_FIELD("model_path", m->path),
            FR_FIELD("chat_template", or_empty(m->info->chat_template)),
            FR_FIELD("bos_token", or_empty(words->bos_token)),
            FR_FIELD("eos_token", or_empty(words->eos_token)), FR_FIELD("chat_template_caps", caps),
            FR_FIELD("modalities", FR_OBJECT(FR_FIELD("vision", m->sees), FR_FIELD("audio", no))),
            FR_FIELD("endpoint_slots", FR_BOOL(!q->server->options.no_slots)),
            FR_FIELD("endpoint_metrics", FR_BOOL(true)), FR_FIELD("is_sleeping", no),
            FR_FIELD("build_info", "forerun-" FR_VERSION));
    }
    return STATUS_OK;
}

static void put_slot(query *q, size_t id, const slot_status *running)
{
    const bool busy = running != NULL;
    const slot_text *texts = tenant_of(q->served, q->exchange->key)->slots;
    const slot_status idle = {.options = q->served->defaults,
                              .prompt_count = texts ? texts[id].tokens.count : 0};
    const slot_status *s = busy ? running : &idle;
    const int remaining = s->options.max_tokens < 0 ? -1 : s->options.max_tokens - (int)s->decoded;
    const fr_json next =
        FR_OBJECT(FR_FIELD("has_next_token", busy), FR_FIELD("n_remain", remaining),
                  FR_FIELD("n_decoded", s->decoded));
    FR_IN_OBJECT (&q->out, NULL) {
        FR_PUT(&q->out, FR_FIELD("id", id), FR_FIELD("n_ctx", q->served->context),
               FR_FIELD("speculative", q->served->speculates), FR_FIELD("is_processing", busy),
               FR_FIELD("id_task", busy ? (int)(s->task & INT32_MAX) : -1),
               FR_FIELD("n_prompt_tokens", s->prompt_count),
               FR_FIELD("n_prompt_tokens_processed", s->prompt_read));
        put_settings(&q->out, "params", &s->options, NULL);
        fr_json_put(&q->out, "next_token", FR_ARRAY(next));
    }
}

/* Without --slot-save-path a request has no slot of its own, so the key's come first. */
static const slot_status *running_in(const query *q, size_t id)
{
    const served_model *m = q->served;
    const snapshot *shot = &m->snapshot;
    size_t seen = 0;
    for (const slot_status *s = shot->slots; s < shot->slots + shot->busy_slots; s++) {
        if (tenant_of(m, s->key) != tenant_of(m, q->exchange->key)) continue;
        if ((q->server->options.slot_folder ? s->id : seen++) == id) return s;
    }
    return NULL;
}

int serve_slots(query *q)
{
    if (q->server->options.no_slots)
        return REFUSE(&q->why, STATUS_NOT_SUPPORTED,
                      "/slots is off under --no-slots and --isolate");
    served_model *m = q->served;
    snapshot *shot = &m->snapshot;
    pthread_mutex_lock(&shot->lock);
    FR_IN_ARRAY (&q->out, NULL) {
        for (size_t id = 0; id < m->slot_count; id++) put_slot(q, id, running_in(q, id));
    }
    const bool full = shot->busy_slots == m->slot_count;
    pthread_mutex_unlock(&shot->lock);
    if (full && exchange_parameter(q->exchange, "fail_on_no_slot", NULL))
        return REFUSE(&q->why, STATUS_UNAVAILABLE, "no slot available");
    return STATUS_OK;
}

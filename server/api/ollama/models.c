/* Ollama's routes that describe the server and its models, and those that it has and we lack. */
#include <ctype.h>
#include <openssl/sha.h>
#include <stdio.h>
#include <string.h>

#include "base/alloc.h"
#include "forerun_tools.h"
#include "server/api/infill.h"
#include "server/api/ollama/reply.h"

/* Clients compare this with the release that brought a feature. */
#define OLLAMA_VERSION "0.40.0"

/* The end of the year 2200, for "never". Some clients count nanoseconds in 64 bits. */
static const int64_t FAR_FUTURE = 7289654399;

typedef struct description {
    fr_stored_model model;
    char digest[2 * SHA256_DIGEST_LENGTH + 1];
    char quantization[32];
} description;

static unsigned abilities_of(const served_model *m)
{
    const fr_runtime_info *info = m->info;
    if (info->embedder) return info->embedder->reranks ? FR_CAN_RERANK : FR_CAN_EMBED;
    const char *source = info->chat_template ? info->chat_template : "";
    const bool thinks =
        strstr(source, "think") || strstr(source, "THINK") || strstr(source, "<|channel|>analysis");
    return FR_CAN_GENERATE | FR_CAN_CALL_TOOLS | (m->sees ? FR_CAN_SEE : 0) |
           (thinks ? FR_CAN_THINK : 0) |
           (infill_supported(fr_model_tokenizer(info->model)) ? FR_CAN_INFILL : 0);
}

/* The one model of `serve -m` need not be in any store. */
static void describe(const server *s, const model_status *m, description *d)
{
    if (m->local) {
        d->model = *m->local;
        return;
    }
    const fr_model_info *info = fr_model_get_info(m->served->info->model);
    const char *path = m->served->info->path;
    uint8_t hash[SHA256_DIGEST_LENGTH] = {0};
    SHA256((const uint8_t *)path, strlen(path), hash);
    for (size_t i = 0; i < sizeof hash; i++) snprintf(d->digest + 2 * i, 3, "%02x", hash[i]);
    snprintf(d->quantization, sizeof d->quantization, "%.*s", (int)strcspn(info->weight_types, ","),
             info->weight_types);
    for (char *c = d->quantization; *c; c++) *c = (char)toupper((uint8_t)*c);
    d->model = (fr_stored_model){.path = path,
                                 .bytes = info->weight_bytes,
                                 .modified = s->started,
                                 .digest = d->digest,
                                 .format = info->format,
                                 .architecture = info->architecture,
                                 .quantization = d->quantization,
                                 .parameters = info->parameters,
                                 .context = (uint64_t)info->trained_context,
                                 .width = (uint64_t)info->width,
                                 .abilities = abilities_of(m->served)};
}

static void put_details(fr_json_writer *out, const fr_stored_model *m)
{
    static const struct {
        unsigned bit;
        const char *name;
    } CAPABILITIES[] = {{FR_CAN_GENERATE, "completion"}, {FR_CAN_CALL_TOOLS, "tools"},
                        {FR_CAN_THINK, "thinking"},      {FR_CAN_INFILL, "insert"},
                        {FR_CAN_EMBED, "embedding"},     {FR_CAN_RERANK, "reranking"},
                        {FR_CAN_SEE, "vision"}};
    const double count = (double)m->parameters;
    char size[32];
    if (count >= 1e9) {
        snprintf(size, sizeof size, "%.1fB", count / 1e9);
    } else {
        snprintf(size, sizeof size, "%.0f%c", count / (count >= 1e6 ? 1e6 : 1e3),
                 count >= 1e6 ? 'M' : 'K');
    }
    fr_json_put(
        out, "details",
        FR_OBJECT(FR_FIELD("parent_model", ""), FR_FIELD("format", m->format),
                  FR_FIELD("family", m->architecture),
                  FR_FIELD("families", FR_ARRAY(FR_JSON(m->architecture))),
                  FR_FIELD("parameter_size", size), FR_FIELD("quantization_level", m->quantization),
                  FR_FIELD("context_length", m->context), FR_FIELD("embedding_length", m->width)));
    FR_IN_ARRAY (out, "capabilities") {
        for (size_t i = 0; i < FR_COUNT_OF(CAPABILITIES); i++) {
            if (m->abilities & CAPABILITIES[i].bit) FR_PUT_ITEM(out, CAPABILITIES[i].name);
        }
    }
    put_time(out, "modified_at", m->modified);
}

/* Clients take a size that is all in VRAM to mean that nothing runs on the CPU. */
static uint64_t running_bytes(const model_status *m)
{
    const fr_model_info *info = fr_model_get_info(m->served->info->model);
    const bool wholly = info->gpu_layers == info->layers && !info->expert_cache_bytes;
    return fr_runtime_device_bytes(m->served->runtime) + (wholly ? 0 : m->bytes);
}

static void put_model(query *q, const model_status *m, bool as_running)
{
    description d;
    describe(q->server, m, &d);
    FR_IN_OBJECT (&q->out, NULL) {
        FR_PUT(&q->out, FR_FIELD("name", m->name), FR_FIELD("model", m->name),
               FR_FIELD("size", as_running ? running_bytes(m) : d.model.bytes),
               FR_FIELD("digest", d.model.digest));
        put_details(&q->out, &d.model);
        if (!as_running) break;
        put_time(&q->out, "expires_at", m->expires ? FR_MIN(m->expires, FAR_FUTURE) : FAR_FUTURE);
        FR_PUT(&q->out, FR_FIELD("size_vram", fr_runtime_device_bytes(m->served->runtime)),
               FR_FIELD("context_length", m->served->context));
    }
}

static int put_models(query *q, bool only_running)
{
    model_list list;
    if (list_models(q->server, !only_running, &list, &q->why) != FR_OK) return STATUS_FAILED;
    FR_IN_OBJECT (&q->out, NULL) {
        FR_IN_ARRAY (&q->out, "models") {
            for (const model_status *m = list.items; m < list.items + list.count; m++) {
                if (m->served || (m->local && !only_running)) put_model(q, m, only_running);
            }
        }
    }
    free_model_list(&list);
    return STATUS_OK;
}

int serve_ollama_tags(query *q)
{
    return put_models(q, false);
}

int serve_ollama_ps(query *q)
{
    return put_models(q, true);
}

fr_status serve_ollama_show(job *j, fr_error *error)
{
    bool verbose = false;
    const model_status *m;
    FR_TRY(get_bool(j->body, "verbose", &verbose, error));
    FR_TRY(look_up_model(j, &m, error));
    description d;
    describe(j->server, m, &d);
    fr_text text;
    const fr_json *shown = NULL;
    FR_TRY(fr_store_show(d.model.path, verbose, &text, error));
    const fr_status status = fr_json_parse(&j->parsed, text.data, text.size, &shown, error);
    fr_text_free(&text);
    FR_TRY(status);
    FR_IN_OBJECT (&j->out, NULL) {
        FR_PUT(&j->out, FR_FIELD("modelfile", ""));
        fr_json_put_members(&j->out, *shown);
        put_details(&j->out, &d.model);
    }
    return FR_OK;
}

int serve_ollama_version(query *q)
{
    FR_PUT_ITEM(&q->out,
                FR_OBJECT(FR_FIELD("version", OLLAMA_VERSION), FR_FIELD("forerun", FR_VERSION)));
    return STATUS_OK;
}

int refuse_ollama_authoring(query *q)
{
    if (strcmp(q->exchange->method, "HEAD") == 0)
        return REFUSE(&q->why, STATUS_NOT_FOUND, "there is no such blob");
    return REFUSE(&q->why, STATUS_NOT_SUPPORTED,
                  "forerun does not create, copy or upload models; do that with Ollama, whose "
                  "store it reads, or put a GGUF file in the folder of --models-dir");
}

int refuse_ollama_cloud(query *q)
{
    return REFUSE(&q->why, STATUS_NOT_SUPPORTED,
                  "%.200s belongs to Ollama's app and cloud, which forerun does not have",
                  q->exchange->path);
}

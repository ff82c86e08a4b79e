#include <string.h>

#include "base/alloc.h"
#include "server/api/report.h"

static void put_count(job *j)
{
    FR_PUT(&j->out,
           FR_FIELD_IF(j->exchange->route->dialect == OPENAI, "object", "response.input_tokens"),
           FR_FIELD("input_tokens", j->prompts->count));
}

static void put_tokens(job *j)
{
    put_ids(j, "token_ids", j->prompts->ids, j->prompts->count);
}

static void put_prompt(job *j)
{
    const fr_chat_task_info *info = fr_chat_task_get_info(j->task);
    fr_json_put(&j->out, "prompt", FR_STRING(info->prompt, info->prompt_size));
}

/* The files of page/, which embed.cmake has spelled as C. */
static const struct {
    const char *name;
    const char *text;
} FILES[] = {
#include "page_files.inc"
};

/* The last of a route's paths names its file. */
static int serve_page(query *q)
{
    if (q->server->options.no_page)
        return REFUSE(&q->why, STATUS_NOT_FOUND, "the server was started with --no-webui");
    const char *name = strrchr(q->exchange->route->paths, '/') + 1;
    for (size_t i = 0; i < FR_COUNT_OF(FILES); i++) {
        if (strcmp(FILES[i].name, name) != 0) continue;
        fr_buffer_puts(&q->out.text, FILES[i].text);
        return STATUS_OK;
    }
    return REFUSE(&q->why, STATUS_NOT_FOUND, "this build lacks that file of the page");
}

/* Ollama's clients ask for the root to see whether it is there, and some compare the text. A server
 * of one model gives the page to all, as llama-server does. */
static int serve_root(query *q)
{
    if (!q->server->registry || strcmp(q->exchange->path, "/") != 0) return serve_page(q);
    const char *accepted = exchange_header(q->exchange, "Accept");
    exchange_add_header(q->exchange, "Vary", "Accept");
    if (!q->server->options.no_page && accepted && strstr(accepted, "text/html"))
        return serve_page(q);
    q->content_type = "text/plain; charset=utf-8";
    fr_buffer_puts(&q->out.text, "Ollama is running");
    return STATUS_OK;
}

#define PAGE_FILE(type) \
    LLAMA, serve_page, .needs_no_key = true, .needs_no_model = true, \
                       .content_type = type "; charset=utf-8"

static const route ROUTES[] = {
    {"POST", "/v1/chat/completions /chat/completions", OPENAI, .prepare = serve_chat,
     .generates = true},
    {"POST", "/v1/chat/completions/input_tokens /chat/completions/input_tokens", OPENAI,
     .prepare = read_chat_completion, put_count},
    {"POST", "/v1/completions", OPENAI, .prepare = serve_completions, .generates = true},
    {"POST", "/v1/embeddings", OPENAI, .prepare = serve_embeddings},
    {"POST", "/v1/responses /responses", OPENAI, .prepare = serve_responses, .generates = true},
    {"POST", "/v1/responses/input_tokens /responses/input_tokens", OPENAI,
     .prepare = read_responses, put_count},
    {"GET, DELETE", "/v1/responses/resp_* /responses/resp_*", OPENAI,
     .prepare = serve_stored_response, .needs_no_model = true, .needs_no_body = true},
    {"GET", "/v1/models /models", OPENAI, .answer = serve_models, .reads_disk = true},
    {"GET", "/v1/models/*", OPENAI, .answer = serve_model, .reads_disk = true},
    {"POST", "/models", LLAMA, .prepare = serve_download, .needs_no_model = true,
     .changes_models = true},
    {"DELETE", "/models", LLAMA, .prepare = serve_removal, .needs_no_model = true,
     .changes_models = true, .needs_no_body = true},
    {"POST", "/models/load", LLAMA, .prepare = serve_load, .needs_no_model = true},
    {"POST", "/models/unload", LLAMA, .prepare = serve_unload, .needs_no_model = true},
    {"GET", "/models/sse", LLAMA, .prepare = serve_model_events, .needs_no_model = true,
     .needs_no_body = true},

    {"POST", "/v1/messages", ANTHROPIC, .prepare = serve_messages, .generates = true},
    {"POST", "/v1/messages/count_tokens", ANTHROPIC, .prepare = read_messages, put_count},

    {"POST", "/completion /completions", LLAMA, .prepare = serve_native, .generates = true},
    {"POST", "/infill", LLAMA, .prepare = serve_infill, .generates = true},
    {"POST", "/tokenize", LLAMA, .prepare = serve_tokenize},
    {"POST", "/detokenize", LLAMA, .prepare = serve_detokenize},
    {"POST", "/apply-template", LLAMA, .prepare = read_chat_completion, put_prompt},
    {"GET", "/health /v1/health", LLAMA, .answer = serve_health, .needs_no_key = true,
     .needs_no_model = true},
    {"GET", "/props", LLAMA, .answer = serve_props, .may_name_a_model = true},
    {"GET", "/lora-adapters", LLAMA, .answer = serve_loras},
    {"POST", "/lora-adapters", LLAMA, .prepare = serve_lora_scales, .takes_array = true},
    {"GET", "/slots", LLAMA, .answer = serve_slots},
    {"POST", "/slots/*", LLAMA, .prepare = serve_slot_action, .needs_no_body = true},
    {"GET", "/metrics", LLAMA, .answer = serve_metrics, .needs_no_model = true,
     .content_type = "text/plain; version=0.0.4"},
    {"POST", "/embedding /embeddings", LLAMA, .prepare = serve_native_embeddings},
    {"POST", "/v1/rerank /rerank /v1/reranking /reranking", LLAMA, .prepare = serve_rerank},

    {"POST", "/api/chat", OLLAMA, .prepare = serve_ollama_chat, .needs_no_model = true,
     .generates = true},
    {"POST", "/api/generate", OLLAMA, .prepare = serve_ollama_generate, .needs_no_model = true,
     .generates = true},
    {"POST", "/api/embed", OLLAMA, .prepare = serve_ollama_embed},
    {"POST", "/api/embeddings", OLLAMA, .prepare = serve_ollama_embeddings},
    {"GET", "/api/tags", OLLAMA, .answer = serve_ollama_tags, .reads_disk = true},
    {"GET", "/api/ps", OLLAMA, .answer = serve_ollama_ps, .reads_disk = true},
    {"POST", "/api/show", OLLAMA, .prepare = serve_ollama_show, .needs_no_model = true},
    {"GET", "/api/version", OLLAMA, .answer = serve_ollama_version, .needs_no_model = true},
    {"POST", "/api/pull", OLLAMA, .prepare = serve_ollama_pull, .needs_no_model = true,
     .changes_models = true},
    {"DELETE", "/api/delete", OLLAMA, .prepare = serve_ollama_delete, .needs_no_model = true,
     .changes_models = true},
    {"GET, POST", "/api/create /api/copy /api/push /api/blobs/*", OLLAMA,
     .answer = refuse_ollama_authoring, .needs_no_model = true},
    {"GET, POST", "/api/status /api/me /api/signout /api/experimental/*", OLLAMA,
     .answer = refuse_ollama_cloud, .needs_no_model = true},

    /* Routers ask these which replica is likely to hold a prompt. */
    {"POST", "/v1/chat/completions/render", OPENAI, .prepare = read_chat_completion, put_tokens},
    {"POST", "/v1/responses/render", OPENAI, .prepare = read_responses, put_tokens},
    {"POST", "/v1/messages/render", ANTHROPIC, .prepare = read_messages, put_tokens},
    {"POST", "/v1/completions/render", OPENAI, .prepare = serve_completions_render},

    {"GET", "/ /index.html", LLAMA, serve_root, .needs_no_key = true, .needs_no_model = true,
     .content_type = "text/html; charset=utf-8"},
    {"GET", "/icon.svg", PAGE_FILE("image/svg+xml")},
    {"GET", "/page.css", PAGE_FILE("text/css")},
    {"GET", "/page.js", PAGE_FILE("text/javascript")},
    {"GET", "/answer.js", PAGE_FILE("text/javascript")},
    {"GET", "/marked.js", PAGE_FILE("text/javascript")},
    {"GET", "/client.js", PAGE_FILE("text/javascript")},
    {"GET", "/images.js", PAGE_FILE("text/javascript")},
    {"GET", "/models.js", PAGE_FILE("text/javascript")},
    {"GET", "/saved.js", PAGE_FILE("text/javascript")},
    {"GET", "/settings.js", PAGE_FILE("text/javascript")},
};

static bool is_among(const char *path, const char *paths)
{
    for (size_t size; (size = strcspn(paths, " *")) > 0; paths += strspn(paths, " *")) {
        if (strncmp(path, paths, size) == 0 && (!path[size] || paths[size] == '*')) return true;
        paths += size;
    }
    return false;
}

bool route_takes(const route *r, const char *method)
{
    return strstr(r->methods, strcmp(method, "HEAD") == 0 ? "GET" : method) != NULL;
}

const route *find_route(const char *path, const char *method)
{
    const route *found = NULL;
    for (const route *r = ROUTES; r < ROUTES + FR_COUNT_OF(ROUTES); r++) {
        if (!is_among(path, r->paths)) continue;
        if (route_takes(r, method)) return r;
        if (!found) found = r;
    }
    return found;
}

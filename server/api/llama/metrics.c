/* Prometheus text, under the names that llama-server's dashboards and vLLM's routers read.
 *
 * Counts of tokens and guesses tell of the text behind them, so keys that are apart see only their
 * own. The present load is everyone's, since routers go by it. */
#include <stdio.h>
#include <string.h>

#include "base/alloc.h"
#include "server/api/report.h"

typedef struct metric {
    const char *name; /* a counter's ends in _total */
    double value;
    const char *help;
} metric;

typedef struct sample {
    metric metric;
    const char *model; /* NULL if it needs no such label */
    char label[96];
} sample;

/* A metric's lines must stand together, so those of all the models are gathered first. */
typedef struct gathering {
    query *query;
    const char *model;
    fr_buffer samples;
} gathering;

static void put_sample(gathering *g, sample s)
{
    s.model = g->model;
    fr_buffer_append(&g->samples, &s, sizeof s);
}

static void put_metrics(gathering *g, const metric *metrics, size_t count)
{
    for (size_t i = 0; i < count; i++) put_sample(g, (sample){.metric = metrics[i]});
}

static void write_sample(fr_buffer *out, const sample *s)
{
    const bool labelled = s->model || *s->label;
    fr_buffer_printf(out, "%s%s%s", s->metric.name, labelled ? "{" : "", s->label);
    if (s->model) {
        fr_buffer_printf(out, "%smodel_name=\"", *s->label ? "," : "");
        for (const char *c = s->model; *c; c++) {
            if (strchr("\\\"\n", *c)) fr_buffer_puts(out, "\\");
            fr_buffer_append(out, *c == '\n' ? "n" : c, 1);
        }
        fr_buffer_puts(out, "\"");
    }
    fr_buffer_printf(out, "%s %.15g\n", labelled ? "}" : "", s->metric.value);
}

static void write_samples(gathering *g)
{
    fr_buffer *out = &g->query->out.text;
    sample *all = (sample *)g->samples.data;
    const size_t count = g->samples.size / sizeof *all;
    out->failed |= g->samples.failed;
    for (size_t first = 0; first < count; first++) {
        const metric m = all[first].metric;
        if (!m.name) continue;
        fr_buffer_printf(out, "# HELP %s %s\n# TYPE %s %s\n", m.name, m.help, m.name,
                         strstr(m.name, "_total") ? "counter" : "gauge");
        for (sample *s = all + first; s < all + count; s++) {
            if (!s->metric.name || strcmp(s->metric.name, m.name) != 0) continue;
            write_sample(out, s);
            s->metric.name = NULL;
        }
    }
    fr_buffer_free(&g->samples);
}

static void put_counters(gathering *g, const fr_engine_stats *s)
{
    const double read = (double)s->prompt_tokens, cached = (double)s->cached_tokens;
    const double generated = (double)s->generated_tokens, passes = (double)s->passes;
    const metric metrics[] = {
        {"llamacpp:prompt_tokens_total", read, "Prompt tokens computed."},
        {"llamacpp:prompt_tokens_cached_total", cached, "Prompt tokens found in the cache."},
        {"llamacpp:prompt_seconds_total", s->prompt_ms / 1e3, "Time spent on prompts."},
        {"llamacpp:tokens_predicted_total", generated, "Tokens generated."},
        {"llamacpp:tokens_predicted_seconds_total", s->decode_ms / 1e3, "Time spent generating."},
        {"llamacpp:n_decode_total", passes, "Passes over the weights."},
        {"llamacpp:n_tokens_max", (double)s->longest_sequence, "The longest sequence so far."},
        {"llamacpp:spec_decode_num_draft_tokens_total", (double)s->drafted_tokens,
         "Guesses checked."},
        {"llamacpp:spec_decode_num_accepted_tokens_total", (double)s->accepted_tokens,
         "Guesses that were right."},
        {"llamacpp:prompt_tokens_seconds", ratio(read * 1e3, s->prompt_ms),
         "Mean prompt tokens per second."},
        {"llamacpp:predicted_tokens_seconds", ratio(generated * 1e3, s->decode_ms),
         "Mean generated tokens per second."},
        {"vllm:gpu_prefix_cache_hits_total", cached, "Prompt tokens found in the cache."},
        {"vllm:gpu_prefix_cache_queries_total", read + cached, "Prompt tokens looked up."},
        {"forerun:pauses_total", (double)s->pauses, "Requests paused for lack of pages."},
        {"forerun:prefix_cache_restored_tokens_total", (double)s->restored_tokens,
         "Prompt tokens restored from disk."},
        {"forerun:images_encoded_total", (double)s->images_encoded, "Images that no cache had."},
        {"forerun:image_seconds_total", s->image_ms / 1e3, "Time spent encoding those."},
    };
    put_metrics(g, metrics, FR_COUNT_OF(metrics));
}

/* These cannot be told apart by key. */
static void put_passes(gathering *g, const fr_engine_stats *s)
{
    const metric metrics[] = {
        {"llamacpp:spec_decode_num_drafts_total", (double)s->drafts, "Trees of guesses checked."},
        {"llamacpp:n_busy_slots_per_decode", ratio((double)s->turns, (double)s->passes),
         "Mean requests in a pass."},
        {"forerun:rows_total", (double)s->rows, "Rows in all passes."},
        {"forerun:kv_pages_cached", (double)s->pages_cached, "Pages kept for later prompts."},
        {"forerun:prefix_cache_read_bytes_total", (double)s->restored_bytes,
         "Bytes restored from disk."},
        {"forerun:prefix_cache_written_bytes_total", (double)s->saved_bytes,
         "Bytes saved to disk."},
        {"forerun:prefix_cache_unwritten_bytes", (double)s->unsaved_bytes,
         "Bytes that wait to be saved."},
    };
    put_metrics(g, metrics, FR_COUNT_OF(metrics));
}

/* An exact figure would tell one key how long another's text is. */
static double shown_use(const query *q, size_t used, size_t all)
{
    enum { STEPS = 10 };
    if (!keys_are_apart(&q->server->options) || all == 0) return (double)used;
    const size_t step = FR_DIV_UP(all, STEPS);
    return (double)FR_MIN(all, FR_DIV_UP(used, step) * step);
}

static void put_load(gathering *g, const fr_engine_stats *s)
{
    const double pages = shown_use(g->query, s->pages_in_use, s->pages);
    const double share = ratio(pages, (double)s->pages);
    const metric metrics[] = {
        {"llamacpp:requests_processing", (double)s->running, "Requests running."},
        {"llamacpp:requests_deferred", (double)s->waiting, "Requests waiting."},
        {"vllm:num_requests_running", (double)s->running, "Requests running."},
        {"vllm:num_requests_waiting", (double)s->waiting, "Requests waiting."},
        {"vllm:kv_cache_usage_perc", share, "The share of KV pages in use, from 0 to 1."},
        {"vllm:gpu_cache_usage_perc", share, "The same, under its older name."},
        {"forerun:kv_pages", (double)s->pages, "KV pages."},
        {"forerun:kv_pages_in_use", pages, "Pages that running requests hold."},
    };
    put_metrics(g, metrics, FR_COUNT_OF(metrics));
    sample config = {.metric = {"vllm:cache_config_info", 1, "The size and number of KV pages."}};
    snprintf(config.label, sizeof config.label, "block_size=\"%zu\",num_gpu_blocks=\"%zu\"",
             s->page_tokens, s->pages);
    put_sample(g, config);
}

static void put_requests(gathering *g)
{
    const server *s = g->query->server;
    const double bytes = shown_use(g->query, s->memory.used, s->memory.size);
    const metric metrics[] = {
        {"forerun:http_requests_in_flight", (double)s->http->in_flight,
         "Requests taken and not yet answered."},
        {"forerun:http_connections", (double)s->http->connections, "Open connections."},
        {"forerun:request_memory_bytes", bytes, "Held by requests."},
        {"forerun:request_memory_limit_bytes", (double)s->memory.size, "The most of that."},
    };
    put_metrics(g, metrics, FR_COUNT_OF(metrics));
}

static void put_registry(gathering *g, const model_list *list)
{
    double loaded = 0, bytes = 0;
    for (const model_status *m = list->items; m < list->items + list->count; m++) {
        loaded += m->served != NULL;
        bytes += (double)m->bytes;
    }
    const metric metrics[] = {
        {"forerun:models_loaded", loaded, "Models that are loaded."},
        {"forerun:models_loading", (double)list->count - loaded, "Models that load, or wait to."},
        {"forerun:model_memory_bytes", bytes, "Set aside for loaded models."},
        {"forerun:model_memory_limit_bytes", (double)source_of(list->registry)->budget,
         "The most of that."},
    };
    put_metrics(g, metrics, FR_COUNT_OF(metrics));
}

static void put_experts(gathering *g, const fr_expert_stats *s)
{
    const metric metrics[] = {
        {"forerun:expert_cache_slots", (double)s->slots, "Experts that the cache holds."},
        {"forerun:expert_cache_uses_total", (double)s->uses, "Uses of an expert while decoding."},
        {"forerun:expert_cache_hits_total", (double)s->hits, "Uses that found it in the cache."},
        {"forerun:expert_cache_hit_rate", ratio((double)s->hits, (double)s->uses), "Hits per use."},
        {"forerun:expert_cache_guesses_total", (double)s->guesses, "Experts read on a guess."},
        {"forerun:expert_cache_guesses_used_total", (double)s->guesses_used,
         "Hits that guesses made."},
        {"forerun:expert_cache_read_bytes_total", (double)s->bytes_read, "Bytes of experts read."},
        {"forerun:expert_cache_stalled_seconds_total", s->stalled_ms / 1e3,
         "Time spent waiting for reads."},
    };
    put_metrics(g, metrics, FR_COUNT_OF(metrics));
}

static void put_drafters(gathering *g, const tenant *t)
{
    for (const fr_drafter_count *d = t->drafters; d < t->drafters + t->drafter_count; d++) {
        sample s = {.metric = {"forerun:draft_tokens_total", (double)d->drafted,
                               "Guesses checked, by drafter."}};
        snprintf(s.label, sizeof s.label, "drafter=\"%s\"", d->name);
        put_sample(g, s);
        s.metric = (metric){"forerun:draft_accepted_tokens_total", (double)d->accepted,
                            "Right guesses, by drafter."};
        put_sample(g, s);
    }
}

static void put_reading_ahead(gathering *g, const tenant *t)
{
    const metric metrics[] = {
        {"forerun:read_ahead_turns", (double)t->turns_ahead, "Next turns yet to be read ahead."},
        {"forerun:read_ahead_tokens_total", (double)t->tokens_ahead, "Tokens read while idle."},
    };
    put_metrics(g, metrics, FR_COUNT_OF(metrics));
}

static void put_model_metrics(gathering *g, served_model *m)
{
    snapshot *shot = &m->snapshot;
    pthread_mutex_lock(&shot->lock);
    const tenant *own = tenant_of(m, g->query->exchange->key);
    const bool apart = keys_are_apart(&m->server->options);
    put_load(g, &shot->stats);
    put_counters(g, apart ? &own->totals : &shot->stats);
    put_drafters(g, own);
    put_reading_ahead(g, own);
    if (!apart) put_passes(g, &shot->stats);
    if (!apart && shot->experts.slots) put_experts(g, &shot->experts);
    pthread_mutex_unlock(&shot->lock);
}

/* A scrape neither loads a model nor keeps one loaded. */
int serve_metrics(query *q)
{
    model_list list;
    if (list_models(q->server, false, &list, &q->why) != FR_OK) return STATUS_FAILED;
    fr_buffer name = {0};
    const bool named = list.registry && exchange_parameter(q->exchange, "model", &name);
    const bool labels = list.registry && !named;
    gathering g = {.query = q};
    put_requests(&g);
    if (labels) put_registry(&g, &list);
    bool found = !named;
    for (const model_status *m = list.items; m < list.items + list.count; m++) {
        if (!m->served || (named && strcmp(m->name, fr_buffer_text(&name)) != 0)) continue;
        found = true;
        g.model = labels ? m->name : NULL;
        put_model_metrics(&g, m->served);
    }
    write_samples(&g);
    free_model_list(&list);
    const int status = found ? STATUS_OK
                             : REFUSE(&q->why, STATUS_BAD_REQUEST,
                                      "model is not loaded: no loaded model is listed as '%.200s'",
                                      fr_buffer_text(&name));
    fr_buffer_free(&name);
    return status;
}

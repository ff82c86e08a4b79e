/* Prometheus text, under the names that llama-server's dashboards and vLLM's routers read.
 *
 * Counts of tokens and guesses tell of the text behind them, so keys that are apart see only their
 * own. The present load is everyone's, since routers go by it. */
#include <string.h>

#include "base/alloc.h"
#include "server/api/report.h"

typedef struct metric {
    const char *name; /* a counter's ends in _total */
    double value;
    const char *help;
} metric;

static void describe(fr_buffer *out, const char *name, const char *help)
{
    fr_buffer_printf(out, "# HELP %s %s\n# TYPE %s %s\n", name, help, name,
                     strstr(name, "_total") ? "counter" : "gauge");
}

static void put_metrics(query *q, const metric *metrics, size_t count)
{
    for (const metric *m = metrics; m < metrics + count; m++) {
        describe(&q->out.text, m->name, m->help);
        fr_buffer_printf(&q->out.text, "%s %.15g\n", m->name, m->value);
    }
}

static void put_counters(query *q, const fr_engine_stats *s)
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
    };
    put_metrics(q, metrics, FR_COUNT_OF(metrics));
}

/* These cannot be told apart by key. */
static void put_passes(query *q, const fr_engine_stats *s)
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
    put_metrics(q, metrics, FR_COUNT_OF(metrics));
}

/* An exact figure would tell one key how long another's text is. */
static double shown_use(const query *q, size_t used, size_t all)
{
    enum { STEPS = 10 };
    if (!keys_are_apart(&q->server->options) || all == 0) return (double)used;
    const size_t step = FR_DIV_UP(all, STEPS);
    return (double)FR_MIN(all, FR_DIV_UP(used, step) * step);
}

static void put_load(query *q, const fr_engine_stats *s)
{
    const double pages = shown_use(q, s->pages_in_use, s->pages);
    const double bytes = shown_use(q, q->server->memory.used, q->server->memory.size);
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
        {"forerun:http_requests_in_flight", (double)q->server->http->in_flight,
         "Requests taken and not yet answered."},
        {"forerun:http_connections", (double)q->server->http->connections, "Open connections."},
        {"forerun:request_memory_bytes", bytes, "Held by requests."},
        {"forerun:request_memory_limit_bytes", (double)q->server->memory.size, "The most of that."},
    };
    put_metrics(q, metrics, FR_COUNT_OF(metrics));
    describe(&q->out.text, "vllm:cache_config_info", "The size and number of KV pages.");
    fr_buffer_printf(&q->out.text,
                     "vllm:cache_config_info{block_size=\"%zu\",num_gpu_blocks=\"%zu\"} 1\n",
                     s->page_tokens, s->pages);
}

static void put_experts(query *q, const fr_expert_stats *s)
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
    put_metrics(q, metrics, FR_COUNT_OF(metrics));
}

static void put_drafters(query *q, const tenant *t)
{
    static const char *const NAMES[] = {"forerun:draft_tokens_total",
                                        "forerun:draft_accepted_tokens_total"};
    for (size_t accepted = 0; accepted < FR_COUNT_OF(NAMES); accepted++) {
        describe(&q->out.text, NAMES[accepted],
                 accepted ? "Right guesses, by drafter." : "Guesses checked, by drafter.");
        for (const fr_drafter_count *d = t->drafters; d < t->drafters + t->drafter_count; d++)
            fr_buffer_printf(&q->out.text, "%s{drafter=\"%s\"} %zu\n", NAMES[accepted], d->name,
                             accepted ? d->accepted : d->drafted);
    }
}

static void put_reading_ahead(query *q, const tenant *t)
{
    const metric metrics[] = {
        {"forerun:read_ahead_turns", (double)t->turns_ahead, "Next turns yet to be read ahead."},
        {"forerun:read_ahead_tokens_total", (double)t->tokens_ahead, "Tokens read while idle."},
    };
    put_metrics(q, metrics, FR_COUNT_OF(metrics));
}

int serve_metrics(query *q)
{
    snapshot *shot = &q->served->snapshot;
    pthread_mutex_lock(&shot->lock);
    const tenant *own = tenant_of(q->served, q->exchange->key);
    const bool apart = keys_are_apart(&q->server->options);
    put_load(q, &shot->stats);
    put_counters(q, apart ? &own->totals : &shot->stats);
    put_drafters(q, own);
    put_reading_ahead(q, own);
    if (!apart) put_passes(q, &shot->stats);
    if (!apart && shot->experts.slots) put_experts(q, &shot->experts);
    pthread_mutex_unlock(&shot->lock);
    return STATUS_OK;
}

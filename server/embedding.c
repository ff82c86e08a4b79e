/* The engine thread of a model that embeds or reranks. */
#include "base/alloc.h"
#include "server/job.h"

enum { IDLE_WAIT_MS = 1000 };

static void write_vectors(work_item *work)
{
    job *j = (job *)work;
    fr_quota_enter(&j->exchange->quota);
    j->write_embedding(j);
    if (j->out.text.failed) j->status = fr_fail_memory(&j->error);
    fr_quota_enter(NULL);
    job_end(j);
}

static void count_embedding(served_model *m, const job *j, const fr_embedding_info *info)
{
    pthread_mutex_lock(&m->snapshot.lock);
    fr_engine_stats *sums[] = {&m->snapshot.stats, &tenant_of(m, j->exchange->key)->totals};
    for (size_t i = 0; i < FR_COUNT_OF(sums); i++) {
        sums[i]->prompt_tokens += info->tokens_done;
        sums[i]->prompt_ms += info->model_ms;
    }
    pthread_mutex_unlock(&m->snapshot.lock);
}

static void finish(served_model *m, job *j)
{
    enum { MANY_NUMBERS = 1 << 18 };
    const fr_embedding_info *info = fr_embedding_get_info(j->embedding);
    count_embedding(m, j, info);
    if (j->status == FR_OK && info->status != FR_OK)
        j->status = fr_fail(&j->error, FR_ERR_IO, "%s", info->error);
    if (j->status != FR_OK) {
        job_end(j);
        return;
    }
    const bool heavy = info->vector_count * info->dimensions > MANY_NUMBERS;
    j->work.run = write_vectors;
    queue_push(&m->server->lanes[heavy ? LANE_HEAVY : LANE_REPLIES], &j->work);
}

bool step_embedder(served_model *m)
{
    int32_t wait_ms = m->jobs ? 0 : IDLE_WAIT_MS;
    for (job *j; (j = (job *)queue_pop(&m->arrivals, wait_ms)); wait_ms = 0) {
        fr_quota_start(&j->exchange->quota);
        fr_embedding_submit(m->runtime, j->embedding);
        j->run.next = m->jobs;
        m->jobs = j;
    }
    fr_runtime_step(m->runtime, NULL); /* a failure shows in the embeddings that it touched */
    size_t running = 0;
    for (job **link = &m->jobs, *j; (j = *link);) {
        j->status = check_wanted(j, &j->error);
        if (j->status != FR_OK) fr_embedding_cancel(j->embedding);
        if (fr_embedding_get_info(j->embedding)->finished) {
            *link = j->run.next;
            finish(m, j);
        } else {
            link = &j->run.next;
            running++;
        }
    }
    pthread_mutex_lock(&m->snapshot.lock);
    m->snapshot.stats.running = running;
    pthread_mutex_unlock(&m->snapshot.lock);
    return m->jobs || !queue_is_spent(&m->arrivals);
}

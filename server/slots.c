#include "server/slots.h"

#include <string.h>

#include "base/alloc.h"
#include "base/system.h"
#include "server/job.h"

enum {
    SIMILAR_SHARE = 10, /* a slot is like a prompt if it starts with more than this part of it */
    SLICE_MS = 10,      /* for which an action may copy between two steps, */
    SLICE_SHARE = 4,    /* or this part of the last step if that is more */
};

/* ---- Texts ---- */

/* NULL when out of memory. */
static slot_text *slots_of(served_model *m, const job *j)
{
    tenant *own = tenant_of(m, j->exchange->key);
    pthread_mutex_lock(&m->snapshot.lock);
    if (!own->slots) own->slots = fr_alloc_zeroed(m->slot_count, sizeof *own->slots);
    pthread_mutex_unlock(&m->snapshot.lock);
    return own->slots;
}

static const fr_images *images_of(const job *j)
{
    return j->task ? fr_chat_task_images(j->task) : NULL;
}

static void set_text(served_model *m, slot_text *text, fr_tokens tokens, const fr_images *images,
                     const job *j)
{
    fr_request_options options = j->options;
    options.images = images;
    text->last_use = ++m->slot_uses;
    pthread_mutex_lock(&m->snapshot.lock);
    replace_text(text, tokens, &options);
    pthread_mutex_unlock(&m->snapshot.lock);
}

void free_slots(served_model *m)
{
    for (size_t t = 0; m->snapshot.tenants && t < m->snapshot.tenant_count; t++) {
        slot_text *slots = m->snapshot.tenants[t].slots;
        for (size_t id = 0; slots && id < m->slot_count; id++) clear_text(&slots[id]);
        fr_free(slots);
        m->snapshot.tenants[t].slots = NULL;
    }
}

/* ---- Requests ---- */

/* Whether a job of the same tenant, whose number is below `end`, is still in the slot. */
static bool is_busy(const served_model *m, const job *asker, size_t id, size_t end)
{
    for (const job *j = m->jobs; j && j->run.number < end; j = j->run.next) {
        if (j->slot.placed && j->slot.id == id &&
            tenant_of(m, j->exchange->key) == tenant_of(m, asker->exchange->key))
            return true;
    }
    return false;
}

/* As llama-server chooses: of the idle slots the most similar, or else the least recently used. */
static size_t choose_slot(const served_model *m, const slot_text *slots, const job *j)
{
    const prompt *p = j->prompts;
    size_t best = 0, best_rank = 0;
    for (size_t id = 0; id < m->slot_count; id++) {
        const size_t shared =
            shared_with(&slots[id], j->options.owner, p->ids, p->count, images_of(j));
        const size_t likeness = shared * SIMILAR_SHARE > p->count ? shared : 0;
        const size_t rank = is_busy(m, j, id, SIZE_MAX) ? 0 : 1 + likeness;
        if (rank < best_rank || (rank == best_rank && slots[id].last_use >= slots[best].last_use))
            continue;
        best = id;
        best_rank = rank;
    }
    return best;
}

void place_in_slot(served_model *m, job *j)
{
    if (!m->server->options.slot_folder) return;
    slot_text *slots = slots_of(m, j);
    if (slots && !j->slot.placed) j->slot.id = choose_slot(m, slots, j);
    j->slot.placed = slots != NULL;
    if (slots) slots[j->slot.id].last_use = ++m->slot_uses;
}

void leave_slot(served_model *m, const job *j)
{
    if (!j->slot.placed) return;
    const fr_result *r = fr_request_result(j->choices->request);
    if (r->prompt_read == 0) return;
    const size_t answered = r->token_count - (r->token_count > 0); /* the last was never read */
    fr_tokens tokens = {fr_alloc(r->prompt_read + answered, sizeof *tokens.ids),
                        r->prompt_read + answered};
    if (tokens.ids) {
        memcpy(tokens.ids, j->prompts->ids, r->prompt_read * sizeof *tokens.ids);
        if (answered) memcpy(tokens.ids + r->prompt_read, r->tokens, answered * sizeof *tokens.ids);
    }
    set_text(m, &slots_of(m, j)[j->slot.id], tokens, images_of(j), j);
}

void note_read_ahead(served_model *m, size_t key, size_t id, const fr_next_turn *next)
{
    slot_text *slots = tenant_of(m, key)->slots;
    if (slots) add_branch(&slots[id], next);
}

/* ---- Actions. Workers wait for the disk, and the engine thread only copies. ---- */

/* The job's own options stand for an empty slot's. */
static fr_request_options options_of(const slot_text *text, const job *j)
{
    fr_request_options options = j->options;
    if (text->tokens.count) {
        options.owner = text->owner;
        options.loras = text->loras;
        options.images = text->images;
    }
    return options;
}

/* As after one file was restored into two slots. */
static bool is_in_a_slot(const served_model *m, const slot_text *slots, const slot_text *text)
{
    const size_t count = text->tokens.count;
    for (const slot_text *other = slots; other < slots + m->slot_count; other++) {
        if (shared_with(other, text->owner, text->tokens.ids, count, text->images) == count)
            return true;
    }
    return false;
}

static fr_status erase(served_model *m, slot_text *slots, job *j)
{
    slot_text text = slots[j->slot.id];
    pthread_mutex_lock(&m->snapshot.lock);
    slots[j->slot.id] = (slot_text){0};
    pthread_mutex_unlock(&m->snapshot.lock);
    j->slot.tokens = text.tokens.count;

    fr_status status = FR_OK;
    do {
        if (is_in_a_slot(m, slots, &text)) continue;
        const fr_request_options options = options_of(&text, j);
        status = fr_engine_erase_slot(m->info->engine, text.tokens.ids, text.tokens.count, &options,
                                      &j->error);
    } while (status == FR_OK && return_to_branch(&text));
    clear_text(&text);
    return status;
}

static fr_status begin_action(served_model *m, job *j)
{
    fr_engine *engine = m->info->engine;
    slot_use *use = &j->slot;
    slot_text *slots = slots_of(m, j);
    if (!slots) return fr_fail_memory(&j->error);
    if (use->action == SLOT_ERASE) return erase(m, slots, j);
    if (use->action == SLOT_RESTORE)
        return fr_engine_restore_slot(engine, &j->options, use->path, &use->transfer, &j->error);
    const fr_tokens *tokens = &slots[use->id].tokens;
    const fr_request_options options = options_of(&slots[use->id], j);
    return fr_engine_save_slot(engine, tokens->ids, tokens->count, &options, use->path,
                               (uint64_t)m->server->options.slot_save_mib << 20, &use->transfer,
                               &j->error);
}

/* What this engine could not use of the file, as after an upgrade, it computes again. The file
 * holds no pictures, so a text that has any waits for its next request. */
static fr_status take_text(served_model *m, job *j, const fr_slot_progress *file)
{
    const fr_tokens tokens = {fr_alloc(file->count, sizeof *tokens.ids), file->count};
    if (!tokens.ids) return fr_fail_memory(&j->error);
    memcpy(tokens.ids, file->tokens, file->count * sizeof *tokens.ids);
    set_text(m, &slots_of(m, j)[j->slot.id], tokens, file->images, j);

    const size_t count = FR_MIN(file->count, (size_t)m->context - 1);
    if (file->cached >= count || file->images) return FR_OK;
    fr_request_options options;
    fr_request_options_init(&options, sizeof options);
    options.max_tokens = 0;
    options.owner = j->options.owner;
    options.loras = j->options.loras;
    options.lora_count = j->options.lora_count;
    return fr_engine_submit(m->info->engine, file->tokens, count, &options, &j->slot.reading,
                            &j->error);
}

static void wait_for_disk(work_item *work)
{
    job *j = (job *)work;
    j->status = fr_slot_transfer_step(j->slot.transfer, &j->error);
    queue_push(&j->served->arrivals, work);
}

static fr_status run_transfer(served_model *m, job *j, double until_ms)
{
    slot_use *use = &j->slot;
    const fr_slot_progress *progress = fr_slot_transfer_progress(use->transfer);
    while (progress->turn == FR_SLOT_COPIES && fr_now_ms() < until_ms)
        FR_TRY(fr_slot_transfer_step(use->transfer, &j->error));
    j->run.lent = progress->turn == FR_SLOT_WAITS;
    if (progress->turn != FR_SLOT_OVER) return FR_OK;
    if (use->action == SLOT_RESTORE) FR_TRY(take_text(m, j, progress));
    use->tokens = progress->count;
    use->bytes = progress->bytes;
    fr_slot_transfer_free(use->transfer);
    use->transfer = NULL;
    return FR_OK;
}

static fr_status check_reading(job *j)
{
    const fr_result *r = fr_request_result(j->slot.reading);
    if (r->finish == FR_FINISH_ERROR) return fr_fail(&j->error, r->status, "%s", r->error);
    if (!r->finish) return FR_OK;
    fr_request_free(j->slot.reading);
    j->slot.reading = NULL;
    return FR_OK;
}

static fr_status advance_action(served_model *m, job *j, double until_ms)
{
    FR_TRY(j->status);
    FR_TRY(check_wanted(j, &j->error));
    if (j->slot.reading) return check_reading(j);
    if (!j->slot.transfer) FR_TRY(begin_action(m, j));
    return j->slot.transfer ? run_transfer(m, j, until_ms) : FR_OK;
}

static void end_action(job *j)
{
    static const char *const VERBS[] = {"save", "restore", "erase"};
    fr_slot_transfer_free(j->slot.transfer);
    fr_request_free(j->slot.reading);
    if (j->status == FR_OK) j->slot.reply(j);
    if (j->status == FR_OK && j->out.text.failed) j->status = fr_fail_memory(&j->error);
    if (j->status != FR_OK) fr_error_prefix(&j->error, "Unable to %s slot", VERBS[j->slot.action]);
    job_end(j);
}

/* ---- Their order ---- */

void take_slot_action(served_model *m, job *j)
{
    if (j->run.lent) {
        j->run.lent = false;
        return;
    }
    j->slot.follows = m->admitted;
    job **last = &m->slot_actions;
    while (*last) last = &(*last)->slot.next;
    *last = j;
}

static bool share_a_slot(served_model *m, const job *a, const job *b)
{
    return a->slot.id == b->slot.id &&
           tenant_of(m, a->exchange->key) == tenant_of(m, b->exchange->key);
}

/* One transfer at a time keeps the count of a folder's bytes true. */
static bool is_due(served_model *m, const job *j)
{
    if (j->run.lent) return false;
    if (j->slot.transfer || j->slot.reading || j->exchange->quota.cancelled) return true;
    for (const job *other = m->slot_actions; other; other = other->slot.next) {
        if (other->slot.transfer || (other->slot.reading && share_a_slot(m, j, other)))
            return false;
    }
    const served_model *mover = m->server->moves_a_slot;
    return (!mover || mover == m) && !is_busy(m, j, j->slot.id, j->slot.follows);
}

/* Models share the folder, so they take turns too. */
static bool take_turn(served_model *m)
{
    served_model *mover = NULL;
    return atomic_compare_exchange_strong(&m->server->moves_a_slot, &mover, m) || mover == m;
}

static void end_turn(served_model *m)
{
    const job *j = m->slot_actions;
    while (j && !j->slot.transfer) j = j->slot.next;
    if (!j && m->server->moves_a_slot == m) m->server->moves_a_slot = NULL;
}

bool slot_action_is_due(served_model *m)
{
    const job *j = m->slot_actions;
    while (j && !is_due(m, j)) j = j->slot.next;
    return j != NULL;
}

void run_slot_actions(served_model *m)
{
    const double now_ms = fr_now_ms(), step_ms = m->slot_pause_ms ? now_ms - m->slot_pause_ms : 0;
    const double until_ms = now_ms + FR_MAX(SLICE_MS, step_ms / SLICE_SHARE);
    bool copies = false;
    for (job **link = &m->slot_actions, *j; (j = *link);) {
        const bool moves = !j->slot.reading && !j->exchange->quota.cancelled;
        if (!is_due(m, j) || fr_now_ms() > until_ms || (moves && !take_turn(m))) {
            link = &j->slot.next;
            continue;
        }
        pause_reading_ahead(m);
        j->status = advance_action(m, j, until_ms);
        if (j->status != FR_OK || !(j->slot.transfer || j->slot.reading)) {
            *link = j->slot.next;
            end_action(j);
            continue;
        }
        link = &j->slot.next;
        copies |= j->slot.transfer && !j->run.lent;
        j->work.run = wait_for_disk;
        if (j->run.lent) queue_push(&m->server->lanes[LANE_HEAVY], &j->work);
    }
    end_turn(m);
    m->slot_pause_ms = copies ? fr_now_ms() : 0;
}

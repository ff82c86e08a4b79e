#include "server/slots.h"

#include <string.h>

#include "base/alloc.h"
#include "base/file.h"
#include "base/system.h"
#include "server/job.h"

enum {
    SIMILAR_SHARE = 10, /* a slot is like a prompt if it starts with more than this part of it */
    READ_BYTES = 128 << 10,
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

static void set_text(served_model *m, slot_text *text, fr_tokens tokens, const job *j)
{
    text->last_use = ++m->slot_uses;
    pthread_mutex_lock(&m->snapshot.lock);
    replace_text(text, tokens, &j->options);
    pthread_mutex_unlock(&m->snapshot.lock);
}

void free_slots(served_model *m)
{
    for (size_t t = 0; m->snapshot.tenants && t < m->snapshot.tenant_count; t++) {
        slot_text *slots = m->snapshot.tenants[t].slots;
        for (size_t id = 0; slots && id < m->slot_count; id++) clear_text(&slots[id]);
        fr_free(slots);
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
        const size_t shared = shared_with(&slots[id], j->options.owner, p->ids, p->count);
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
    set_text(m, &slots_of(m, j)[j->slot.id], tokens, j);
}

void note_read_ahead(served_model *m, size_t key, size_t id, const fr_next_turn *next)
{
    slot_text *slots = tenant_of(m, key)->slots;
    if (slots) add_branch(&slots[id], next->owner, next->tokens, next->count);
}

/* ---- Actions. Workers wait for the disk, and the engine thread only copies. ---- */

static void read_through(work_item *work)
{
    job *j = (job *)work;
    char bytes[READ_BYTES];
    fr_file *file = NULL;
    fr_status status = fr_file_open(j->slot.path, &file, NULL); /* restoring reports a failure */
    for (uint64_t at = 0; status == FR_OK && at < file->size; at += sizeof bytes) {
        if (j->exchange->quota.cancelled || j->server->http->stopping) break;
        status = fr_file_read(file, at, bytes, FR_MIN(sizeof bytes, file->size - at), NULL);
    }
    fr_file_close(file);
    queue_push(&j->served->arrivals, work);
}

void start_slot_action(job *j)
{
    j->slot.start_ms = fr_now_ms();
    j->work.run = read_through;
    const bool reads = j->slot.action == SLOT_RESTORE;
    queue_push(reads ? &j->server->lanes[LANE_HEAVY] : &j->served->arrivals, &j->work);
}

static void end_action(job *j, fr_status status)
{
    static const char *const VERBS[] = {"save", "restore", "erase"};
    j->status = status == FR_OK && j->out.text.failed ? fr_fail_memory(&j->error) : status;
    if (j->status != FR_OK) fr_error_prefix(&j->error, "Unable to %s slot", VERBS[j->slot.action]);
    job_end(j);
}

static void finish_saving(work_item *work)
{
    job *j = (job *)work;
    const fr_status status = fr_slot_file_finish(j->slot.file, &j->error);
    if (status == FR_OK) j->slot.reply(j, j->slot.report.cached, j->slot.report.bytes);
    end_action(j, status);
}

/* The job's own options stand for an empty slot's. */
static fr_request_options options_of(const slot_text *text, const job *j)
{
    fr_request_options options = j->options;
    if (text->tokens.count) {
        options.owner = text->owner;
        options.loras = text->loras;
    }
    return options;
}

static fr_status save(served_model *m, const slot_text *text, job *j)
{
    const fr_request_options options = options_of(text, j);
    return fr_engine_save_slot(m->info->engine, text->tokens.ids, text->tokens.count, &options,
                               j->slot.path, &j->slot.file, &j->slot.report, &j->error);
}

static fr_status restore(served_model *m, slot_text *text, job *j)
{
    fr_tokens tokens;
    fr_slot_report report;
    FR_TRY(fr_engine_restore_slot(m->info->engine, &j->options, j->slot.path, &tokens, &report,
                                  &j->error));
    set_text(m, text, tokens, j);
    j->slot.reply(j, report.cached, report.bytes);
    return FR_OK;
}

/* As after one file was restored into two slots. */
static bool is_in_a_slot(const served_model *m, const slot_text *slots, const slot_text *text)
{
    const size_t count = text->tokens.count;
    for (const slot_text *other = slots; other < slots + m->slot_count; other++) {
        if (shared_with(other, text->owner, text->tokens.ids, count) == count) return true;
    }
    return false;
}

static fr_status erase(served_model *m, slot_text *slots, job *j)
{
    slot_text text = slots[j->slot.id];
    pthread_mutex_lock(&m->snapshot.lock);
    slots[j->slot.id] = (slot_text){0};
    pthread_mutex_unlock(&m->snapshot.lock);
    j->slot.reply(j, text.tokens.count, 0);

    const fr_request_options options = options_of(&text, j);
    fr_status status = FR_OK;
    do {
        if (is_in_a_slot(m, slots, &text)) continue;
        status = fr_engine_erase_slot(m->info->engine, text.tokens.ids, text.tokens.count, &options,
                                      &j->error);
    } while (status == FR_OK && return_to_branch(&text));
    clear_text(&text);
    return status;
}

static fr_status act(served_model *m, job *j)
{
    FR_TRY(check_wanted(j, &j->error));
    slot_text *slots = slots_of(m, j);
    if (!slots) return fr_fail_memory(&j->error);
    if (j->slot.action == SLOT_ERASE) return erase(m, slots, j);
    slot_text *text = &slots[j->slot.id];
    return j->slot.action == SLOT_SAVE ? save(m, text, j) : restore(m, text, j);
}

void queue_slot_action(served_model *m, job *j)
{
    j->slot.follows = m->admitted;
    job **last = &m->slot_actions;
    while (*last) last = &(*last)->slot.next;
    *last = j;
}

/* The link to the first action that need not wait, or else the list's end. */
static job **find_due(served_model *m)
{
    job **link = &m->slot_actions;
    for (const job *j; (j = *link); link = &(*link)->slot.next) {
        if (j->exchange->quota.cancelled || !is_busy(m, j, j->slot.id, j->slot.follows)) break;
    }
    return link;
}

bool slot_action_is_due(served_model *m)
{
    return *find_due(m) != NULL;
}

void run_slot_action(served_model *m)
{
    job **link = find_due(m), *j = *link;
    if (!j) return;
    *link = j->slot.next;
    pause_reading_ahead(m);
    const fr_status status = act(m, j);
    if (status == FR_OK && j->slot.action == SLOT_SAVE) {
        j->work.run = finish_saving;
        queue_push(&m->server->lanes[LANE_HEAVY], &j->work);
    } else {
        end_action(j, status);
    }
}

#include "trace.h"

#include <math.h>
#include <string.h>

#include "base/alloc.h"

#define MAGIC "replay1"

typedef struct header {
    char magic[8];
    uint64_t script_size; /* with the NULs that end it and align the rows */
} header;

/* The best logits are exact, so that a draw comes out the same. */
enum { EXACT_LOGITS = 128, STEPS = 8 };

typedef struct row {
    uint64_t text;
    uint32_t vocabulary;
    uint32_t count;
    fr_candidate best[EXACT_LOGITS];
    uint8_t below[]; /* by token: the steps from the last of those down to its logit */
} row;

static size_t row_size(size_t vocabulary)
{
    return sizeof(row) + FR_ROUND_UP(vocabulary, sizeof(uint64_t));
}

static const row *row_at(const trace *t, size_t i)
{
    return (const row *)(t->rows + i * row_size(t->vocabulary));
}

fr_status trace_create(trace *t, const char *path, const char *script, fr_error *error)
{
    FR_TRY(fr_check_replaceable(path, MAGIC, "trace", error));
    const size_t size = strlen(script);
    const header h = {MAGIC, FR_ROUND_UP(size + 1, sizeof(uint64_t))};
    t->out = fopen(path, "wb");
    const bool written = t->out && fwrite(&h, sizeof h, 1, t->out) && fputs(script, t->out) >= 0 &&
                         fwrite(&(uint64_t){0}, h.script_size - size, 1, t->out);
    return written ? FR_OK : fr_fail_errno(error, path);
}

fr_status trace_write(trace *t, uint64_t text, fr_logits *logits, fr_candidates *scratch,
                      fr_error *error)
{
    row *r = fr_alloc_zeroed(1, row_size(scratch->vocabulary));
    if (!r) return fr_fail_memory(error);
    fr_candidates_start(scratch, logits);
    r->text = text;
    r->vocabulary = (uint32_t)scratch->vocabulary;
    r->count = (uint32_t)fr_candidates_find_best(scratch, EXACT_LOGITS);
    memcpy(r->best, scratch->list, r->count * sizeof *r->best);
    for (size_t token = 0; r->count && token < r->vocabulary; token++) {
        const float steps = (r->best[r->count - 1].logit - logits->values[token]) * STEPS;
        r->below[token] = (uint8_t)(steps < UINT8_MAX ? FR_MAX(steps, 0) : UINT8_MAX);
    }
    const bool written = fwrite(r, row_size(r->vocabulary), 1, t->out);
    fr_free(r);
    return written ? FR_OK : fr_fail_errno(error, "the trace");
}

static uint32_t short_hash(uint64_t text)
{
    return (uint32_t)text | 1;
}

fr_status trace_open(trace *t, const char *path, fr_error *error)
{
    FR_TRY(fr_file_open(path, &t->file, error));
    FR_TRY(fr_file_map(t->file, error));
    const header *h = (const header *)t->file->mapping;
    const size_t size = t->file->size - sizeof *h;
    if (t->file->size <= sizeof *h + sizeof(row) || memcmp(h->magic, MAGIC, sizeof MAGIC) != 0 ||
        h->script_size > size - sizeof(row) || !memchr(h + 1, 0, h->script_size))
        return fr_fail(error, FR_ERR_MALFORMED, "%s: not a trace", path);
    t->script = (const char *)(h + 1);
    t->rows = (const uint8_t *)t->script + h->script_size;
    t->vocabulary = row_at(t, 0)->vocabulary;
    const size_t count = (size - h->script_size) / row_size(t->vocabulary);
    if (!fr_hash_reserve(&t->index, count)) return fr_fail_memory(error);
    for (uint32_t i = 0; i < count; i++) fr_hash_add(&t->index, short_hash(row_at(t, i)->text), i);
    return FR_OK;
}

bool trace_read(const trace *t, uint64_t text, float *restrict logits, size_t vocabulary)
{
    fr_hash_slot *slot = fr_hash_next(&t->index, short_hash(text), NULL);
    while (slot && row_at(t, slot->value)->text != text)
        slot = fr_hash_next(&t->index, short_hash(text), slot);
    const row *r = slot ? row_at(t, slot->value) : NULL;
    if (!r || t->vocabulary != vocabulary || r->count == 0 || r->count > EXACT_LOGITS) {
        for (size_t token = 0; token < vocabulary; token++) logits[token] = -INFINITY;
        return false;
    }
    const float top = r->best[r->count - 1].logit - 0.5F / STEPS;
    for (size_t token = 0; token < vocabulary; token++)
        logits[token] = top - (float)r->below[token] / STEPS;
    for (const fr_candidate *c = r->best; c < r->best + r->count; c++) {
        if ((size_t)c->token < vocabulary) logits[c->token] = c->logit;
    }
    return true;
}

bool trace_close(trace *t)
{
    fr_hash_free(&t->index);
    fr_file_close(t->file);
    return !t->out || fclose(t->out) == 0;
}

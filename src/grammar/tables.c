#include "grammar/tables.h"

#include <stdlib.h>
#include <string.h>

enum {
    MAX_INTERNED_RUNS = 1 << 22,
    MAX_INTERNED_WORDS = 1 << 25,
    MAX_MEMO_SLOTS = 1 << 23,
    FIRST_SLOTS = 64,
};

#define GOLDEN 0x9E3779B97F4A7C15U

bool fr_meter_limit(fr_meter *meter, const char *reason)
{
    if (meter->status == FR_OK) *meter = (fr_meter){FR_ERR_LIMIT, reason, meter->work, meter->pace};
    return false;
}

bool fr_meter_no_memory(fr_meter *meter)
{
    if (meter->status == FR_OK) meter->status = FR_ERR_MEMORY;
    return false;
}

fr_status fr_meter_status(const fr_meter *meter, fr_error *error)
{
    if (meter->status == FR_OK) return FR_OK;
    if (meter->status == FR_ERR_MEMORY) return fr_fail_memory(error);
    if (meter->status == FR_ERR_CANCELLED)
        return fr_fail(error, FR_ERR_CANCELLED, "the grammar needs more time");
    return fr_fail(error, FR_ERR_LIMIT, "the grammar is too complex: %s", meter->reason);
}

void *fr_duplicate(fr_meter *meter, const void *items, size_t count, size_t size)
{
    void *copy = fr_alloc(count, size);
    if (!copy) fr_meter_no_memory(meter);
    return copy && count > 0 ? memcpy(copy, items, count * size) : copy;
}

/* ---- Lists ---- */

void fr_ids_append(fr_meter *meter, fr_ids *ids, const uint32_t *more, size_t count)
{
    if (count == 0 || !FR_METER_RESERVE(meter, ids->at, ids->capacity, ids->count + count)) return;
    memcpy(ids->at + ids->count, more, count * sizeof *more);
    ids->count += count;
}

static inline int compare_words(const uint32_t *a, const uint32_t *b, size_t width)
{
    for (size_t i = 0; i < width; i++) {
        if (a[i] != b[i]) return a[i] < b[i] ? -1 : 1;
    }
    return 0;
}

static int compare_1(const void *a, const void *b)
{
    return compare_words(a, b, 1);
}

static int compare_2(const void *a, const void *b)
{
    return compare_words(a, b, 2);
}

static int compare_4(const void *a, const void *b)
{
    return compare_words(a, b, 4);
}

/* Most lists hold a few records, which are cheaper to insert than to hand to qsort. */
static inline void sort_records(uint32_t *words, size_t count, size_t width)
{
    if (count > 16) {
        qsort(words, count, width * sizeof *words,
              width == 1   ? compare_1
              : width == 2 ? compare_2
                           : compare_4);
        return;
    }
    for (size_t i = 1; i < count; i++) {
        for (uint32_t *at = words + i * width;
             at > words && compare_words(at - width, at, width) > 0;) {
            for (size_t j = 0; j < width; j++) {
                const uint32_t word = *--at;
                *at = at[width];
                at[width] = word;
            }
        }
    }
}

void fr_ids_sort_unique(fr_ids *ids, size_t start, size_t width)
{
    if (ids->count < start + 2 * width) return;
    sort_records(ids->at + start, (ids->count - start) / width, width);
    size_t kept = start + width;
    for (size_t i = kept; i + width <= ids->count; i += width) {
        if (compare_words(ids->at + i, ids->at + kept - width, width) == 0) continue;
        for (size_t j = 0; j < width; j++) ids->at[kept++] = ids->at[i + j];
    }
    ids->count = kept;
}

void fr_ids_free(fr_ids *ids)
{
    fr_free(ids->at);
    *ids = (fr_ids){0};
}

/* ---- Interning ---- */

static bool grow_interner(fr_meter *meter, fr_interner *interner)
{
    const size_t count = interner->slot_count ? interner->slot_count * 4 : FIRST_SLOTS;
    uint64_t *slots = fr_alloc_zeroed(count, sizeof *slots);
    if (!slots) return fr_meter_no_memory(meter);
    for (size_t i = 0; i < interner->slot_count; i++) {
        if (!interner->slots[i]) continue;
        size_t at = interner->slots[i] >> 32 & (count - 1);
        while (slots[at]) at = (at + 1) & (count - 1);
        slots[at] = interner->slots[i];
    }
    fr_free(interner->slots);
    interner->slots = slots;
    interner->slot_count = count;
    return true;
}

uint32_t fr_intern(fr_meter *meter, fr_interner *interner, const uint32_t *key, size_t size)
{
    const size_t count = fr_interner_count(interner);
    if (!fr_meter_spend(meter, size + 4)) return FR_NONE;
    if (count * 3 >= interner->slot_count * 2 && !grow_interner(meter, interner)) return FR_NONE;

    uint64_t hash = size;
    for (size_t i = 0; i < size; i++) hash = ((hash << 23 | hash >> 41) ^ key[i]) * GOLDEN;
    hash >>= 32;
    size_t at = hash & (interner->slot_count - 1);
    for (; interner->slots[at]; at = (at + 1) & (interner->slot_count - 1)) {
        const uint32_t id = (uint32_t)interner->slots[at] - 1;
        if (interner->slots[at] >> 32 == hash && fr_interned_size(interner, id) == size &&
            compare_words(fr_interned(interner, id), key, size) == 0) {
            return id;
        }
    }
    if (count >= MAX_INTERNED_RUNS || interner->words.count + size > MAX_INTERNED_WORDS) {
        fr_meter_limit(meter, "it needs too many states");
    }
    fr_ids_append(meter, &interner->words, key, size);
    if (meter->status == FR_OK)
        fr_ids_push(meter, &interner->ends, (uint32_t)interner->words.count);
    if (meter->status != FR_OK) return FR_NONE;
    interner->slots[at] = hash << 32 | (count + 1);
    return (uint32_t)count;
}

void fr_interner_copy(fr_meter *meter, fr_interner *copy, const fr_interner *original)
{
    fr_ids_append(meter, &copy->words, original->words.at, original->words.count);
    fr_ids_append(meter, &copy->ends, original->ends.at, original->ends.count);
    copy->slots = fr_duplicate(meter, original->slots, original->slot_count, sizeof *copy->slots);
    copy->slot_count = copy->slots ? original->slot_count : 0;
}

void fr_interner_clear(fr_interner *interner)
{
    /* Clearing must not cost much more than filling did. */
    if (interner->slot_count > FIRST_SLOTS + 16 * fr_interner_count(interner)) {
        fr_interner_free(interner);
    } else if (interner->slots) {
        memset(interner->slots, 0, interner->slot_count * sizeof *interner->slots);
        interner->words.count = interner->ends.count = 0;
    }
}

void fr_interner_free(fr_interner *interner)
{
    fr_ids_free(&interner->words);
    fr_ids_free(&interner->ends);
    fr_free(interner->slots);
    *interner = (fr_interner){0};
}

/* ---- Memos ---- */

struct fr_memo_slot {
    uint32_t subject; /* 0 while free */
    uint32_t question;
    uint32_t answer;
};

static struct fr_memo_slot *memo_slot(const fr_memo *memo, uint32_t subject, uint32_t question)
{
    for (size_t at = ((uint64_t)subject << 9 ^ question) * GOLDEN >> 32;; at++) {
        struct fr_memo_slot *slot = &memo->slots[at & (memo->slot_count - 1)];
        if (!slot->subject || (slot->subject == subject && slot->question == question)) return slot;
    }
}

uint32_t fr_memo_get(const fr_memo *memo, uint32_t subject, uint32_t question)
{
    if (memo->count == 0) return FR_NONE;
    const struct fr_memo_slot *slot = memo_slot(memo, subject, question);
    return slot->subject ? slot->answer : FR_NONE;
}

void fr_memo_put(fr_meter *meter, fr_memo *memo, uint32_t subject, uint32_t question,
                 uint32_t answer)
{
    if (meter->status != FR_OK) return;
    if (memo->count * 3 >= memo->slot_count * 2) {
        if (memo->slot_count >= MAX_MEMO_SLOTS) fr_memo_free(memo); /* forgetting is harmless */
        fr_memo grown = {.slot_count = FR_MAX(memo->slot_count * 2, 256), .count = memo->count};
        grown.slots = fr_alloc_zeroed(grown.slot_count, sizeof *grown.slots);
        if (!grown.slots) {
            fr_meter_no_memory(meter);
            return;
        }
        for (size_t i = 0; i < memo->slot_count; i++) {
            const struct fr_memo_slot old = memo->slots[i];
            if (old.subject) *memo_slot(&grown, old.subject, old.question) = old;
        }
        fr_free(memo->slots);
        *memo = grown;
    }
    struct fr_memo_slot *slot = memo_slot(memo, subject, question);
    memo->count += !slot->subject;
    *slot = (struct fr_memo_slot){subject, question, answer};
}

void fr_memo_free(fr_memo *memo)
{
    fr_free(memo->slots);
    *memo = (fr_memo){0};
}

/* ---- Queues ---- */

void fr_queue_push(fr_meter *meter, fr_queue *queue, uint32_t rank, uint32_t id)
{
    if (!FR_METER_RESERVE(meter, queue->heap, queue->capacity, queue->count + 1)) return;
    const uint64_t key = (uint64_t)rank << 32 | (uint32_t)~id;
    size_t at = queue->count++;
    for (; at > 0 && queue->heap[(at - 1) / 2] > key; at = (at - 1) / 2) {
        queue->heap[at] = queue->heap[(at - 1) / 2];
    }
    queue->heap[at] = key;
}

uint32_t fr_queue_pop(fr_queue *queue)
{
    uint64_t *heap = queue->heap;
    const uint32_t id = ~(uint32_t)heap[0];
    const uint64_t last = heap[--queue->count];
    size_t at = 0;
    for (size_t child = 1; child < queue->count; at = child, child = 2 * at + 1) {
        child += child + 1 < queue->count && heap[child + 1] < heap[child];
        if (heap[child] >= last) break;
        heap[at] = heap[child];
    }
    heap[at] = last;
    return id;
}

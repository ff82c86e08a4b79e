#include "engine/answer.h"

#include <string.h>

#include "base/alloc.h"
#include "base/utf8.h"

fr_status fr_answer_start(fr_answer *answer, fr_decoder decoder, const char *const *stops,
                          size_t stop_count, fr_error *error)
{
    *answer = (fr_answer){.decoder = decoder};
    if (stop_count > FR_MAX_STOPS)
        return fr_fail(error, FR_ERR_LIMIT, "%zu stop strings, more than the limit of %d",
                       stop_count, FR_MAX_STOPS);
    answer->stops = fr_arena_alloc(&answer->arena, stop_count, sizeof *answer->stops);
    if (!answer->stops) return fr_fail_memory(error);
    for (size_t i = 0; i < stop_count; i++) {
        const size_t size = stops && stops[i] ? strlen(stops[i]) : 0;
        if (size == 0) return fr_fail(error, FR_ERR_ARGUMENT, "a stop string is empty");
        if (size > FR_MAX_STOP_SIZE)
            return fr_fail(error, FR_ERR_LIMIT,
                           "a stop string has %zu bytes, more than the limit of %d", size,
                           FR_MAX_STOP_SIZE);
        if (fr_utf8_valid_prefix(stops[i], size) != size)
            return fr_fail(error, FR_ERR_ARGUMENT, "a stop string is not UTF-8");
        answer->stops[i] = (fr_text){fr_arena_text(&answer->arena, stops[i], size), size};
        if (!answer->stops[i].data) return fr_fail_memory(error);
    }
    answer->stop_count = stop_count;
    return FR_OK;
}

void fr_answer_free(fr_answer *answer)
{
    fr_buffer_free(&answer->text);
    fr_buffer_free(&answer->held);
    fr_arena_free(&answer->arena);
}

/* Where the first stop string starts in the held text, or its size. With `partial`, one that the
 * end of the text cuts short counts too. */
static size_t find_stop(fr_answer *answer, bool partial)
{
    const fr_buffer *held = &answer->held;
    for (size_t at = 0; at < held->size; at++) {
        for (const fr_text *stop = answer->stops; stop < answer->stops + answer->stop_count;
             stop++) {
            const size_t size = FR_MIN(stop->size, held->size - at);
            if ((!partial && size < stop->size) || memcmp(held->data + at, stop->data, size) != 0)
                continue;
            if (!partial) answer->stopped_by = stop->data;
            return at;
        }
    }
    return held->size;
}

static void release(fr_answer *answer, size_t size)
{
    fr_buffer *held = &answer->held;
    if (size == 0) return;
    fr_buffer_append(&answer->text, held->data, size);
    memmove(held->data, held->data + size, held->size - size);
    fr_buffer_truncate(held, held->size - size);
}

bool fr_answer_push(fr_answer *answer, fr_token token)
{
    fr_decoder_push(&answer->decoder, token, &answer->held);
    answer->decoded = answer->text.size + answer->held.size;
    const size_t stop = find_stop(answer, false);
    const bool stopped = stop < answer->held.size;
    release(answer, stopped ? stop : find_stop(answer, true));
    return stopped;
}

void fr_answer_finish(fr_answer *answer)
{
    fr_decoder_flush(&answer->decoder, &answer->held);
    release(answer, answer->held.size);
    answer->decoded = answer->text.size;
}

bool fr_answer_failed(const fr_answer *answer)
{
    return answer->text.failed || answer->held.failed;
}

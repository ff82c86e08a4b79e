/* answer.h - the text of an answer as it grows: whole characters only, cut at a stop string. */
#pragma once

#include "base/arena.h"
#include "tokenizer/decoder.h"

enum { FR_MAX_STOPS = 256, FR_MAX_STOP_SIZE = 1024 };

/* Tells which bytes of an answer a stop string may match, as a chat's reasoning and calls are not
 * among them. Each answer has a reader of its own. */
struct fr_stop_scope {
    fr_status (*open)(const fr_stop_scope *scope, void **reader, fr_error *error);
    /* Takes the next bytes. Returns a flag for each byte of the answer, of which the first
     * `*settled` are final, or NULL if memory ran out. */
    const char *(*read)(void *reader, const char *text, size_t size, bool last, size_t *settled);
    void (*close)(void *reader);
};

typedef struct fr_answer {
    fr_decoder decoder;
    fr_buffer text; /* final, so it may be shown */
    fr_buffer held; /* what follows it, and may turn out to begin a stop string */
    fr_text *stops;
    size_t stop_count;
    const fr_stop_scope *scope; /* NULL lets a stop string match anywhere */
    void *reader;
    const char *stopped_by;
    size_t decoded; /* bytes so far, held and cut ones included */
    fr_arena arena;
} fr_answer;

/* `answer` must be freed even if this fails. */
fr_status fr_answer_start(fr_answer *answer, fr_decoder decoder, const char *const *stops,
                          size_t stop_count, const fr_stop_scope *scope, fr_error *error);
void fr_answer_free(fr_answer *answer);

/* Returns whether a stop string has appeared. The text then ends before it. */
bool fr_answer_push(fr_answer *answer, fr_token token);

/* Releases what was held back, and returns whether that turned out to hold a stop string. */
bool fr_answer_finish(fr_answer *answer);

bool fr_answer_failed(const fr_answer *answer);

/* scheduler.h - which sequences run in a step, with how many rows, and on which KV pages.
 *
 * It is all integer bookkeeping: it knows no model, sampler or drafter, and reads no clock. */
#pragma once

#include "kv/pages.h"
#include "kv/states.h"

enum { FR_MAX_MARKS = 8, FR_MESSAGE_ENDS = 3 };

/* Reading this many tokens again is better than another checkpoint. */
enum { FR_NEAR_MARK = 8 };

/* Sequences that count as one when slots and pages are shared out. */
typedef struct fr_sequence_group {
    uint64_t id;
    size_t members;
    size_t slots;    /* while a step is being scheduled */
    double draws_ms; /* that its members' draws have taken since then */
    bool drawing;    /* a thread is at work on a deferred draw for one of them */
} fr_sequence_group;

typedef struct fr_sequence fr_sequence;

typedef struct fr_sequence_hooks {
    /* The furthest position, up to `most`, that it could start from. */
    size_t (*reach)(fr_sequence *s, size_t most);
    /* Told after it gains a slot and pages, and before it loses them. */
    void (*started)(fr_sequence *s);
    void (*stopping)(fr_sequence *s);
    /* Optional, and asked before `started`: whether it will first bring more of its `most`
     * positions into the caches. It keeps its slot and may use its `kv` for that, until
     * fr_scheduler_restored or `stopping`. */
    bool (*restore)(fr_sequence *s, size_t most);
    /* Optional: the first position, from where it has read to, whose input is not at hand. */
    size_t (*at_hand)(fr_sequence *s);
} fr_sequence_hooks;

/* A request, as far as the scheduler cares. Start from {0}. */
struct fr_sequence {
    /* Its owner sets these, and `kv.key`. */
    const fr_sequence_hooks *hooks;
    uint64_t owner;
    fr_token *tokens; /* the prompt, then the answer */
    size_t count;
    size_t prompt_count;
    size_t unscored; /* prompt tokens, at its end, whose log-probabilities are still wanted */
    size_t message_ends[FR_MESSAGE_ENDS]; /* where other prompts are likely to part from it, or 0 */
    size_t image_end; /* of its last image, about which other questions may come; or 0 */
    size_t parts_at;  /* and where it has parted from one that is not in memory, or 0 */
    bool fresh;       /* it reuses nothing that others computed */
    bool ahead;       /* nobody waits for it, so its passes are short */
    bool failed;      /* its recurrent state cannot be trusted */
    bool deferred;    /* it waits for a draw on another thread */
    double draw_ms;   /* the processor's time for its last draw */
    bool held;        /* by the caller */
    double held_since_ms;

    /* The scheduler sets these. */
    fr_sequence *next; /* in the queue */
    uint64_t number;   /* counts the arrivals */
    fr_sequence_group *group;
    bool running;   /* it holds a slot and pages */
    bool restoring; /* but has not started yet */
    size_t preemptions;
    bool decoding;      /* in this step it runs a tree, rather than tokens that it already has */
    size_t prompt_rows; /* otherwise, this many of those */
    size_t at_hand;     /* and none from here on */
    fr_kv_sequence kv;  /* covers all tokens but the last, once the prompt is read */

    bool has_slot;  /* while a step is being scheduled */
    uint32_t state; /* its slot of recurrent state */
    size_t marks[FR_MAX_MARKS];
    size_t mark_count;
    fr_state_save saves[FR_MAX_MARKS]; /* for the marks that the current pass reaches */
    size_t save_count;
};

/* Whether a chain's row at this position needs logits. All that follow it then do. */
static inline bool fr_needs_logits(const fr_sequence *s, size_t position)
{
    return position + 1 == s->count ||
           (s->unscored && position + 1 + s->unscored >= s->prompt_count);
}

/* Whether the row at this position belongs to a block that attends in both directions. */
bool fr_is_bidirectional(const fr_sequence *s, size_t position);

typedef struct fr_scheduler_options {
    size_t slots;
    size_t chunk;            /* rows of prompts in a pass, unless one bidirectional span has more */
    size_t streaming_chunk;  /* takes its place while any sequence is decoding */
    size_t scored;           /* of those rows, how many may be scored */
    size_t streaming_scored; /* likewise */
    size_t lookahead;        /* tokens past a position that must match too, to resume there */
    fr_kv_pool_options kv;
    size_t states;                                              /* 0 without recurrent layers */
    void (*copy_state)(void *user, uint32_t from, uint32_t to); /* with kv.user */
    fr_engine_stats *stats; /* whose figures on the queue and the caches it keeps */
    size_t mark_every;      /* positions of a prompt, or 0 */
} fr_scheduler_options;

typedef struct fr_scheduler fr_scheduler;

/* NULL when out of memory. The queue must be empty when it is freed. */
fr_scheduler *fr_scheduler_create(const fr_scheduler_options *options);
void fr_scheduler_free(fr_scheduler *self);

/* Puts a sequence at the end of the queue. Group 0 is one of its own. False when out of memory. */
bool fr_scheduler_add(fr_scheduler *self, fr_sequence *s, uint64_t group);

/* Leaves what it computed to the caches. This may reorder the queue. */
void fr_scheduler_remove(fr_scheduler *self, fr_sequence *s);

/* The first of the queue, or NULL. */
fr_sequence *fr_scheduler_queue(const fr_scheduler *self);

typedef struct fr_schedule {
    fr_sequence **sequences; /* that run, each with pages for all of its tokens */
    size_t count;
    fr_sequence *out_of_memory; /* or NULL. If there is one, none runs, and it should be removed */
} fr_schedule;

/* Admits waiting sequences, preempts others when slots or pages run out, and shares the chunk among
 * prompts. The result lasts until the next call. */
fr_schedule fr_scheduler_plan(fr_scheduler *self, double now_ms);

/* Starts a sequence that has been restoring, from what the caches now have. */
void fr_scheduler_restored(fr_scheduler *self, fr_sequence *s);

/* The furthest of these tokens from which the model can go on, and the checkpoint for that. */
fr_kv_match fr_scheduler_find(fr_scheduler *self, fr_kv_key key, const fr_token *tokens,
                              size_t count, uint32_t *state);

/* NULL without recurrent layers. */
fr_state_pool *fr_scheduler_states(const fr_scheduler *self);

/* For guesses, which get pages only while some are available, and never preempt anyone. */
fr_kv_pool *fr_scheduler_pages(const fr_scheduler *self);

/* Before the pass: tells a sequence's segment, whose rows will lie before `end`, where its state
 * is. */
void fr_scheduler_open(fr_scheduler *self, fr_sequence *s, size_t end, fr_segment *segment);

/* After the pass: makes this many more positions final. */
void fr_scheduler_advance(fr_scheduler *self, fr_sequence *s, size_t rows);

/* Brings its figures up to date. */
void fr_scheduler_count(const fr_scheduler *self);

/* Guesses from one of Gemma 4's assistants. It reads the target's pages, so all that it keeps of a
 * text is the target's state before the root: it reads no prompt, and limits no reuse of a prefix.
 * A node's row starts from what its parent's row gave, so the tree grows a level at a time. */
#include "model/heads/assistant.h"

#include <string.h>

#include "base/alloc.h"
#include "draft/neural/head.h"

enum { STATES = 1 + FR_MAX_GUESSES };

typedef struct assistant {
    fr_neural neural;
    fr_assistant_runner runner;
} assistant;

static size_t width_of(const fr_neural *n)
{
    return ((const assistant *)n)->runner.head->target->shape.width;
}

static void observe(void *self, const fr_draft_pass *pass, const fr_draft_job *jobs, size_t count)
{
    const size_t width = width_of(self);
    fr_neural_observe(self, pass, jobs, count);
    for (const fr_draft_job *job = jobs; job < jobs + count; job++) {
        const fr_draft_outcome *o = job->outcome;
        fr_neural_sequence *s = job->sequence;
        if (!s->states) s->states = fr_alloc(STATES * width, sizeof *s->states);
        if (!s->states || o->kept == 0) continue;
        memcpy(s->states, o->hidden + fr_kept_row(o, o->kept - 1) * width, width * sizeof(float));
        s->absorbed = o->position + o->kept;
    }
}

/* A request whose whole prompt was cached has no state until its first pass. */
static void find_ready(fr_neural *n, const fr_draft_job *jobs, size_t count)
{
    (void)n;
    for (const fr_draft_job *job = jobs; job < jobs + count; job++) {
        fr_neural_sequence *s = job->sequence;
        s->ready = s->absorbed > 0 && s->absorbed + 1 == job->text.count;
    }
}

static fr_logits *forward(fr_neural *n, const fr_draft_job *jobs, size_t count)
{
    const size_t width = width_of(n);
    const float *states[FR_DRAFT_ROWS] = {0};
    float *results[FR_DRAFT_ROWS];
    size_t rows = 0;
    for (const fr_draft_job *job = jobs; job < jobs + count; job++) {
        fr_neural_sequence *s = job->sequence;
        for (size_t i = 0; i < s->step.count; i++) {
            const size_t node = s->step.nodes[i];
            if (s->scored[node]) continue;
            states[rows] =
                s->states + (node ? 1 + (size_t)job->tree->nodes[node].parent : 0) * width;
            results[rows++] = s->states + (1 + node) * width;
        }
    }
    const fr_head_results made = fr_assistant_propose(&((assistant *)n)->runner, states);
    for (size_t row = 0; row < rows; row++)
        memcpy(results[row], made.states + row * width, width * sizeof(float));
    return made.logits;
}

static fr_draft_network network_of(const fr_draft_setup *setup)
{
    const fr_draft_head *head = setup->head;
    const uint64_t states =
        (uint64_t)setup->options->sequences * STATES * head->target->shape.width;
    return (fr_draft_network){
        .layers = fr_head_layers(head),
        .bytes = head->size.resident + head->size.device +
                 fr_assistant_runner_bytes(head, FR_DRAFT_ROWS) + states * sizeof(float),
        .embedded = head->embedded,
        .longest = SIZE_MAX,
        .by_levels = true,
        .borrows_pages = true,
        .picks_tokens = head->assistant->clusters.count > 0,
        .trust = &fr_head_trust,
        .catch_up = find_ready,
        .forward = forward,
    };
}

static fr_draft_memory memory(const fr_draft_setup *setup)
{
    const fr_draft_network network = network_of(setup);
    return fr_neural_memory(&network, setup->options);
}

static fr_status start(void *self, const fr_draft_setup *setup, fr_error *error)
{
    assistant *a = self;
    if (!setup->head->loaded)
        return fr_fail(error, FR_ERR_ARGUMENT, "the model was opened with `describe_only`");
    if (!setup->target_pages)
        return fr_fail(error, FR_ERR_UNSUPPORTED, "an assistant needs its model's KV pages");
    FR_TRY(fr_neural_start(&a->neural, network_of(setup), setup, error));
    return fr_assistant_runner_init(&a->runner, setup->head, a->neural.runner)
               ? FR_OK
               : fr_fail_memory(error);
}

static void stop(void *self)
{
    fr_assistant_runner_free(&((assistant *)self)->runner);
    fr_neural_stop(self);
}

const fr_drafter fr_drafter_assistant = {
    .size = sizeof(assistant),
    .learned_size = sizeof(fr_neural_learned),
    .sequence_size = sizeof(fr_neural_sequence),
    .cost = 1,
    .memory = memory,
    .start = start,
    .stop = stop,
    .forget = fr_neural_forget,
    .propose_batch = fr_neural_propose,
    .learn = fr_neural_learn,
    .observe = observe,
};

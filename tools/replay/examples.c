#include "examples.h"

#include "draft/ngram/features.h"
#include "forerun_tools.h"

typedef struct writer {
    FILE *out;
    const fr_running_drafter *ngrams;
} writer;

typedef struct sequence {
    fr_speculation *speculation; /* from its prompt's pass on */
    size_t nodes;
    fr_ngram_features features[FR_MAX_GUESSES];
} sequence;

/* Features read the last pass's logits, so they cannot wait for the verdict. */
static void gather(void *self, const fr_draft_job *job)
{
    const writer *w = self;
    sequence *s = job->sequence;
    fr_draft_job theirs;
    if (!s->speculation || !fr_speculation_job(s->speculation, w->ngrams, job->text, &theirs))
        return;
    theirs.tree = job->tree;
    for (s->nodes = 0; s->nodes < job->tree->count; s->nodes++)
        fr_ngram_gather(&s->features[s->nodes], w->ngrams->self, &theirs, s->nodes);
}

static void write_example(FILE *out, const fr_ngram_features *features, fr_token next)
{
    int32_t header[2] = {(int32_t)features->count, -1};
    for (size_t i = 0; i < features->count; i++) {
        if (features->tokens[i] == next) header[1] = (int32_t)i;
    }
    fwrite(header, sizeof header, 1, out);
    fwrite(features->node, sizeof features->node, 1, out);
    fwrite(features->of, sizeof features->of[0], features->count, out);
}

static void write_path(void *self, const fr_draft_pass *pass, const fr_draft_job *jobs,
                       size_t count)
{
    (void)pass;
    for (const fr_draft_job *job = jobs; job < jobs + count; job++) {
        const fr_draft_outcome *o = job->outcome;
        sequence *s = job->sequence;
        for (size_t depth = 0; fr_was_verified(o) && depth < o->kept; depth++) {
            const size_t node = o->order[o->path[depth]];
            if (node >= s->nodes) break;
            write_example(((writer *)self)->out, &s->features[node],
                          o->text.tokens[o->position + depth + 1]);
        }
        s->speculation = o->speculation;
        s->nodes = 0;
    }
}

static const fr_drafter WRITER = {
    .size = sizeof(writer),
    .sequence_size = sizeof(sequence),
    .propose = gather,
    .observe = write_path,
};

fr_status examples_start(fr_engine *engine, FILE *out, fr_error *error)
{
    fr_speculator *speculator = fr_engine_speculator(engine);
    const fr_running_drafter *ngrams = fr_speculator_find(speculator, &fr_drafter_ngram);
    if (!ngrams) return fr_fail(error, FR_ERR_ARGUMENT, "examples need ngram or recycle in `spec`");
    writer *w = fr_speculator_add(speculator, &WRITER);
    if (!w) return fr_fail_memory(error);
    *w = (writer){out, ngrams};
    const int32_t sizes[] = {FR_NODE_FEATURES, FR_TOKEN_FEATURES, FR_RANKER_WIDTH};
    fwrite(sizes, sizeof sizes, 1, out);
    return FR_OK;
}

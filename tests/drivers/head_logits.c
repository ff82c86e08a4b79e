/* head_logits MODEL HEAD [EAGLE_LAYERS]: shows what a head computes inside an engine. HEAD is "-"
 * for the model's own MTP layer. TEST_DEVICE and TEST_GPU_LAYERS in the environment choose a GPU.
 * The head's weights are F32, unless TEST_USUAL_QUANT is set.
 *
 * Each line of input is a request: the length of its prompt, and then the prompt and the answer
 * that is forced, as token ids. Each line of output is JSON for one node that the head scored:
 * after the first `length` tokens and the guesses in `path`, and for a block drafter in a block
 * that guesses to `depth`. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/alloc.h"
#include "base/file.h"
#include "draft/drafter.h"
#include "draft/neural/block.h"
#include "engine/engine.h"
#include "forerun_tools.h"

enum { MOST_TOKENS = 4096, MOST_BYTES = 1 << 20, DEPTH = 3, GUESSES = 2 * DEPTH };

static struct {
    size_t number;
    fr_token tokens[MOST_TOKENS];
    size_t count;
    fr_request *request;
} text;

static fr_logits *(*run_head)(fr_neural *neural, const fr_draft_job *jobs, size_t count);

static void force(void *user, const fr_sampler_view *view)
{
    (void)user;
    for (size_t i = 0; i < view->count; i++)
        view->logits[i] = view->ids[i] == text.tokens[view->history_count] ? 0 : -INFINITY;
}

static void print_path(const fr_tree *tree, size_t node)
{
    if (node == 0) return;
    print_path(tree, tree->nodes[node].parent);
    printf("%s%d", tree->nodes[node].depth > 1 ? "," : "", tree->nodes[node].token);
}

static void print_node(const fr_neural *neural, const fr_draft_job *job, size_t node,
                       const float *logits)
{
    const fr_result *result = fr_request_result(text.request);
    printf("{\"request\":%zu,\"cached\":%zu,\"accepted\":%zu,\"length\":%zu,\"path\":[",
           text.number, result->prompt_cached, result->drafts_accepted, job->text.count);
    print_path(job->tree, node);
    const fr_block_sequence *block = neural->network.step ? job->sequence : NULL;
    printf("],\"depth\":%zu,\"logits\":[", block ? block->depth : 0);
    for (size_t token = 0; token < neural->picker.target->shape.vocabulary; token++) {
        const int32_t column = fr_draft_column(&neural->vocabulary, (fr_token)token);
        if (token) putchar(',');
        const bool scored = column >= 0 && logits[column] != -INFINITY;
        if (!scored) printf("null");
        if (scored) printf("%.9g", logits[column]);
    }
    printf("]}\n");
}

static fr_logits *run_and_print(fr_neural *neural, const fr_draft_job *job, size_t count)
{
    fr_logits *logits = run_head(neural, job, count);
    const fr_neural_sequence *sequence = job->sequence;
    for (size_t i = 0, output = sequence->step.output; i < sequence->step.count; i++) {
        const size_t node = sequence->step.nodes[i];
        if (!sequence->scored[node]) print_node(neural, job, node, logits[output++].values);
    }
    return logits;
}

/* Two children at each level. The second leads on, and is right for 0 to DEPTH levels in turn. */
static void plant(const fr_draft_job *job, size_t vocabulary)
{
    const size_t right = fr_request_result(text.request)->passes % (DEPTH + 1);
    size_t node = 0;
    for (size_t depth = 0; depth < DEPTH && job->text.count + depth < text.count; depth++) {
        const size_t real = (size_t)text.tokens[job->text.count + depth];
        const size_t leading = depth < right ? real : (real + 1) % vocabulary;
        fr_draft_add(job, node, (fr_token)((real + 2) % vocabulary), 1, 0);
        node = fr_draft_add(job, node, (fr_token)leading, 1, 0);
        if (!node) return;
    }
}

/* The head scores the planted nodes, and what it makes of them is undone after each step. */
static double propose_planted(void *self, const fr_draft_job *given, size_t count)
{
    fr_neural *neural = self;
    fr_draft_terms terms = *given->terms;
    terms.least = terms.most = FR_MAX_TREE;
    fr_draft_job job = *given;
    job.terms = &terms;
    plant(&job, neural->picker.target->shape.vocabulary);
    const fr_tree planted = *job.tree;
    fr_neural_begin(neural, &job, count);
    while (fr_neural_step(neural, &job, count)) *job.tree = planted;
    return 0;
}

static fr_status run_request(fr_engine *engine, size_t prompt, fr_error *error)
{
    const fr_custom_sampler sampler = {sizeof sampler, .apply = force};
    fr_request_options options;
    fr_request_options_init(&options, sizeof options);
    options.max_tokens = (int32_t)(text.count - prompt);
    options.temperature = 0;
    options.custom_samplers = (const fr_custom_sampler *[]){&sampler};
    options.custom_sampler_count = 1;
    fr_status status =
        fr_engine_submit(engine, text.tokens, prompt, &options, &text.request, error);
    while (status == FR_OK && fr_engine_busy(engine)) status = fr_engine_step(engine, error);
    fr_request_free(text.request);
    return status;
}

static fr_status run_requests(fr_engine *engine, char *input, fr_error *error)
{
    static fr_drafter watched;
    fr_running_drafter *head = fr_speculator_find(fr_engine_speculator(engine), &fr_drafter_head);
    if (!head) head = fr_speculator_find(fr_engine_speculator(engine), &fr_drafter_block);
    if (!head) head = fr_speculator_find(fr_engine_speculator(engine), &fr_drafter_assistant);
    fr_neural *neural = head->self;
    watched = *head->table;
    watched.propose_batch = propose_planted;
    watched.learn = NULL;
    head->table = &watched;
    run_head = neural->network.forward;
    neural->network.forward = run_and_print;

    for (char *rest = NULL, *line = strtok_r(input, "\n", &rest); line;
         line = strtok_r(NULL, "\n", &rest), text.number++) {
        const size_t prompt = strtoull(line, &line, 10);
        text.count = 0;
        for (char *end = NULL; text.count < MOST_TOKENS; line = end) {
            text.tokens[text.count] = (fr_token)strtol(line, &end, 10);
            if (end == line) break;
            text.count++;
        }
        if (prompt > text.count) return fr_fail(error, FR_ERR_ARGUMENT, "too few tokens");
        FR_TRY(run_request(engine, prompt, error));
    }
    return FR_OK;
}

int main(int argc, char **argv)
{
    if (argc < 3) return 2;
    fr_model_options loading;
    fr_model_options_init(&loading, sizeof loading);
    loading.threads = 1;
    loading.device = getenv("TEST_DEVICE");
    const char *layers = getenv("TEST_GPU_LAYERS");
    if (layers) loading.gpu_layers = (int32_t)strtol(layers, NULL, 10);
    fr_error error;
    fr_text input = {0};
    fr_model *model = NULL;
    fr_model *head = NULL;
    fr_status status = fr_read_text(NULL, MOST_BYTES, &input, &error);
    if (status == FR_OK) status = fr_model_open(argv[1], &loading, &model, &error);
    loading.quant = getenv("TEST_USUAL_QUANT") ? NULL : "f32";
    loading.eagle_layers = argc > 3 ? argv[3] : NULL;
    if (status == FR_OK && strcmp(argv[2], "-") != 0)
        status = fr_model_open_draft(model, argv[2], &loading, &head, &error);

    fr_engine_options options;
    fr_engine_options_init(&options, sizeof options);
    options.draft_model = head;
    options.spec = head ? head->draft_head->layout->name : "mtp";
    options.draft_min = options.draft_max = GUESSES;
    options.context = MOST_TOKENS;
    fr_engine *engine = NULL;
    if (status == FR_OK) status = fr_engine_create(model, &options, &engine, &error);
    if (status == FR_OK) status = run_requests(engine, input.data, &error);
    if (status != FR_OK) fprintf(stderr, "%s\n", error.message);
    fr_engine_free(engine);
    fr_model_close(head);
    fr_model_close(model);
    fr_text_free(&input);
    return status == FR_OK ? 0 : 2;
}

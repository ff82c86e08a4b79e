/* passes MODEL [DEVICE]: runs one sequence in the passes that standard input describes.
 *
 * A pass is a header, then its rows, each followed by its features if it has any. For each pass
 * the output has the hidden states that it asks for, [row][layer][width], and then any logits. */
#include <stdio.h>
#include <stdlib.h>

#include "base/alloc.h"
#include "model/runner.h"

enum { PAGES = 4, MOST_ROWS = PAGES * FR_PAGE, MOST_WIDTH = 256, MOST_FEATURES = 3 };

typedef struct header {
    uint32_t rows;
    uint32_t bidirectional;
    uint32_t logits;
    uint32_t captured;
    uint32_t layers[3];
} header;

typedef struct row {
    fr_token token;
    uint32_t rope_position;
    uint32_t features; /* its embedding, then DeepStack's */
    fr_grid_cell cell;
} row;

static void read_exactly(void *to, size_t size)
{
    if (fread(to, size, 1, stdin) != 1) abort();
}

static fr_status run_pass(fr_runner *runner, const fr_shape *shape, header h, size_t start,
                          fr_error *error)
{
    static const uint32_t PAGE_TABLE[PAGES] = {2, 0, 3, 1};
    static float embeddings[MOST_ROWS][MOST_FEATURES * MOST_WIDTH];
    fr_batch *batch = &runner->batch;
    fr_batch_clear(batch);
    fr_batch_add_segment(batch, PAGE_TABLE)->mask = h.bidirectional ? FR_BIDIRECTIONAL : FR_CAUSAL;
    for (size_t i = 0; i < h.rows; i++) {
        row r;
        read_exactly(&r, sizeof r);
        if (r.features) read_exactly(embeddings[i], r.features * shape->width * sizeof(float));
        fr_batch_add_input(batch,
                           (fr_input_row){r.token, r.features ? embeddings[i] : NULL, start + i,
                                          r.rope_position, .output = h.logits, .cell = r.cell,
                                          .deepstack = (uint8_t)(FR_MAX(r.features, 1) - 1)});
    }
    const fr_pass_wants wants = {.capture = {h.captured, {h.layers[0], h.layers[1], h.layers[2]}}};
    fr_pass_result result;
    FR_TRY(fr_runner_pass(runner, &wants, &result, error));
    if (result.hidden)
        fwrite(result.hidden, h.captured * shape->width * sizeof(float), h.rows, stdout);
    for (size_t i = 0; i < batch->output_count; i++)
        fwrite(result.logits[i].values, sizeof(float), shape->vocabulary, stdout);
    return FR_OK;
}

int main(int argc, char **argv)
{
    if (argc < 2) return 2;
    fr_model_options options;
    fr_model_options_init(&options, sizeof options);
    options.device = argv[2];
    const fr_runner_size size = {.threads = 2,
                                 .context = MOST_ROWS,
                                 .max_rows = MOST_ROWS,
                                 .max_outputs = MOST_ROWS,
                                 .max_captured = 3};
    fr_error error;
    fr_model *model = NULL;
    fr_runner *runner = NULL;
    fr_status status = fr_model_open(argv[1], &options, &model, &error);
    if (status == FR_OK) status = fr_runner_create(model, size, &runner, &error);
    header h;
    for (size_t start = 0; status == FR_OK && fread(&h, sizeof h, 1, stdin) == 1; start += h.rows)
        status = run_pass(runner, &model->shape, h, start, &error);
    if (status != FR_OK) fprintf(stderr, "%s\n", error.message);
    fr_runner_free(runner);
    fr_model_close(model);
    return status == FR_OK ? 0 : 2;
}

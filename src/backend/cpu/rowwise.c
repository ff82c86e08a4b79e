/* The operations that work on one row at a time. */
#include "backend/cpu/cpu.h"

enum {
    TASK_COST = 4096, /* floats: less work than this is done before another core has heard of it */
    SCALAR_COST = 16, /* of a value that is gathered or computed by itself */
};

typedef struct pieces {
    void (*run)(void *job, size_t piece);
    void *job;
    size_t count;
    size_t tasks;
} pieces;

static void run_pieces(void *context, size_t task, size_t thread)
{
    (void)thread;
    const pieces *p = context;
    const size_t end = (task + 1) * p->count / p->tasks;
    for (size_t piece = task * p->count / p->tasks; piece < end; piece++) p->run(p->job, piece);
}

void fr_each_piece(fr_cpu *cpu, void (*run)(void *job, size_t piece), void *job, size_t count,
                   size_t cost)
{
    const size_t tasks = FR_MIN(count, FR_MAX(1, count * cost / TASK_COST));
    fr_pool_run(cpu->pool, run_pieces, &(pieces){run, job, count, tasks}, tasks);
}

typedef struct embed_job {
    const fr_kernels *kernels;
    const fr_token *tokens;
    const fr_matrix *table;
    fr_rows *out;
} embed_job;

static void embed_row(void *context, size_t row)
{
    const embed_job *j = context;
    const fr_matrix *table = j->table;
    const size_t token = (size_t)j->tokens[row];
    const size_t bytes = fr_row_bytes(table);
    if (table->mapped) {
        fr_type_decode(table->type, table->data + token * bytes, table->inputs,
                       fr_row(j->out, row));
    } else {
        const size_t channel = token % j->kernels->panel;
        j->kernels->read_channel(table->type, table->data + (token - channel) * bytes,
                                 table->inputs, channel, fr_row(j->out, row));
    }
}

void fr_cpu_embed(fr_backend *backend, const fr_batch *batch, const fr_matrix *table, fr_rows *out)
{
    fr_cpu *cpu = fr_cpu_of(backend);
    fr_each_piece(cpu, embed_row, &(embed_job){cpu->kernels, batch->tokens, table, out}, out->count,
                  out->width * SCALAR_COST);
}

typedef struct norm_job {
    const fr_kernels *kernels;
    const fr_rows *in;
    const fr_vector *weight;
    float epsilon;
    fr_rows *out;
} norm_job;

static void norm_row(void *context, size_t row)
{
    const norm_job *j = context;
    const size_t size = j->weight->count;
    for (size_t at = 0; at < j->in->width; at += size) {
        j->kernels->rms_norm(fr_row(j->in, row) + at, j->weight->data, j->epsilon, size,
                             fr_row(j->out, row) + at);
    }
}

void fr_cpu_rms_norm(fr_backend *backend, const fr_rows *in, const fr_vector *weight, float epsilon,
                     fr_rows *out)
{
    fr_cpu *cpu = fr_cpu_of(backend);
    fr_each_piece(cpu, norm_row, &(norm_job){cpu->kernels, in, weight, epsilon, out}, out->count,
                  out->width);
}

typedef struct layer_norm_job {
    const fr_kernels *kernels;
    const fr_rows *in;
    const fr_vector *weight;
    const fr_vector *bias;
    float epsilon;
    fr_rows *out;
} layer_norm_job;

static void layer_norm_row(void *context, size_t row)
{
    const layer_norm_job *j = context;
    float *out = fr_row(j->out, row);
    if (j->in != j->out) memcpy(out, fr_row(j->in, row), j->in->width * sizeof *out);
    j->kernels->layer_norm(out, j->weight->data, j->bias->data, j->epsilon, j->in->width);
}

void fr_cpu_layer_norm(fr_backend *backend, const fr_rows *in, const fr_vector *weight,
                       const fr_vector *bias, float epsilon, fr_rows *out)
{
    fr_cpu *cpu = fr_cpu_of(backend);
    fr_each_piece(cpu, layer_norm_row,
                  &(layer_norm_job){cpu->kernels, in, weight, bias, epsilon, out}, in->count,
                  in->width);
}

typedef struct clip_job {
    const fr_rows *in;
    float least;
    float most;
    fr_rows *out;
} clip_job;

/* A NaN stays one. */
static void clip_row(void *context, size_t row)
{
    const clip_job j = *(const clip_job *)context;
    const float *in = fr_row(j.in, row);
    float *out = fr_row(j.out, row);
    for (size_t i = 0, width = j.in->width; i < width; i++) {
        const float raised = j.least > in[i] ? j.least : in[i];
        out[i] = j.most < raised ? j.most : raised;
    }
}

void fr_cpu_clip(fr_backend *backend, const fr_rows *in, float least, float most, fr_rows *out)
{
    fr_each_piece(fr_cpu_of(backend), clip_row, &(clip_job){in, least, most, out}, in->count,
                  in->width);
}

typedef struct update_job {
    const fr_kernels *kernels;
    fr_rows *rows;
    const fr_rows *in;
    float number;
} update_job;

static void add_and_scale_row(void *context, size_t row)
{
    const update_job *j = context;
    j->kernels->add_and_scale(fr_row(j->rows, row), j->in ? fr_row(j->in, row) : NULL, j->number,
                              j->rows->width);
}

void fr_cpu_add_and_scale(fr_backend *backend, fr_rows *total, const fr_rows *in, float scale)
{
    fr_cpu *cpu = fr_cpu_of(backend);
    fr_each_piece(cpu, add_and_scale_row, &(update_job){cpu->kernels, total, in, scale},
                  total->count, total->width);
}

/* Even one row of logits is long enough to share. */
static void cap_stretch(void *context, size_t stretch)
{
    const update_job *j = context;
    const size_t first = stretch * TASK_COST;
    j->kernels->soft_cap(j->rows->data + first,
                         FR_MIN(TASK_COST, j->rows->count * j->rows->width - first), j->number);
}

void fr_cpu_soft_cap(fr_backend *backend, fr_rows *rows, float cap)
{
    fr_cpu *cpu = fr_cpu_of(backend);
    fr_each_piece(cpu, cap_stretch, &(update_job){cpu->kernels, rows, NULL, cap},
                  FR_DIV_UP(rows->count * rows->width, TASK_COST), TASK_COST);
}

typedef struct place_job {
    const fr_rows *in;
    fr_rows *out;
    size_t column;
} place_job;

static void place_row(void *context, size_t row)
{
    const place_job *j = context;
    memcpy(fr_row(j->out, row) + j->column, fr_row(j->in, row), j->in->width * sizeof(float));
}

void fr_cpu_place_rows(fr_backend *backend, const fr_rows *in, fr_rows *out, size_t column)
{
    fr_each_piece(fr_cpu_of(backend), place_row, &(place_job){in, out, column}, in->count,
                  in->width);
}

void fr_cpu_keep_outputs(fr_backend *backend, const fr_batch *batch, fr_rows *rows)
{
    (void)backend;
    for (size_t i = 0; i < batch->output_count; i++) {
        if (batch->outputs[i] == i) continue;
        memcpy(fr_row(rows, i), fr_row(rows, batch->outputs[i]), rows->width * sizeof(float));
    }
}

typedef struct angle_job {
    const fr_batch *batch;
    const fr_rope *rope;
    fr_rows *angles;
} angle_job;

static void angle_row(void *context, size_t row)
{
    const angle_job *j = context;
    float *cosines = fr_row(j->angles, row);
    float *sines = cosines + j->rope->pairs;
    for (size_t i = 0; i < j->rope->pairs; i++) {
        uint32_t position = j->batch->rope_positions[row];
        if (j->rope->axes) position += fr_cell_offset(j->batch->cells[row], j->rope->axes[i]);
        fr_rope_angle(position, j->rope->frequencies[i], j->rope->magnitude, &cosines[i],
                      &sines[i]);
    }
}

void fr_cpu_rope_angles(fr_backend *backend, const fr_batch *batch, const fr_rope *rope,
                        fr_rows *angles)
{
    fr_cpu *cpu = fr_cpu_of(backend);
    fr_each_piece(cpu, angle_row, &(angle_job){batch, rope, angles}, angles->count,
                  angles->width * SCALAR_COST);
}

typedef struct activation_job {
    const fr_kernels *kernels;
    fr_activation activation;
    fr_rows *gate;
    const fr_rows *up;
    size_t first;
} activation_job;

static void activate_row(void *context, size_t row)
{
    const activation_job *j = context;
    j->kernels->activate(j->activation, (fr_clamp){0}, fr_row(j->gate, row),
                         fr_row(j->up, row) + j->first, j->gate->width);
}

void fr_cpu_activate(fr_backend *backend, fr_activation activation, fr_rows *gate,
                     const fr_rows *up, size_t first)
{
    fr_cpu *cpu = fr_cpu_of(backend);
    fr_each_piece(cpu, activate_row, &(activation_job){cpu->kernels, activation, gate, up, first},
                  gate->count, gate->width);
}

static void square_relu_row(void *context, size_t row)
{
    const fr_rows *rows = context;
    fr_square_positives(fr_row(rows, row), rows->width);
}

void fr_cpu_square_relu(fr_backend *backend, fr_rows *rows)
{
    fr_each_piece(fr_cpu_of(backend), square_relu_row, rows, rows->count, rows->width);
}

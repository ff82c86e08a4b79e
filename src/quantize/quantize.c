/* Writes a model as a GGUF file, a slab of rows at a time, so memory does not grow with it. */
#include <assert.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/alloc.h"
#include "base/float_modes.h"
#include "base/options.h"
#include "format/ollama/manifest.h"
#include "model/heads/head.h"
#include "quantize/calibrate.h"
#include "quantize/metadata.h"

enum { SLAB_WEIGHTS = 4 << 20, TASK_WEIGHTS = 16 << 10 };

static const fr_quantize_options DEFAULTS = {.size = sizeof DEFAULTS};

void fr_quantize_options_init(fr_quantize_options *options, size_t size)
{
    fr_options_init(options, size, &DEFAULTS, sizeof DEFAULTS);
}

/* One tensor to write. A vector counts as rows of one weight, so a bias moves with its rows. */
typedef struct item {
    const fr_tensor *source;
    size_t index; /* in the checkpoint */
    fr_binding binding;
    size_t rows;
    size_t width;
    size_t head_size; /* of a tensor whose rows are reordered within heads; otherwise 0 */
} item;

typedef struct job {
    const fr_model *model;
    fr_draft_head *mtp; /* or NULL */
    const fr_quantize_options *options;
    fr_gguf_writer *writer;
    fr_pool *pool;
    bool calibrated;
    uint8_t **rounded; /* for each of the checkpoint's tensors, any rows that calibration made */
    item *items;
    size_t item_count;
    uint64_t done_bytes;
    uint64_t total_bytes;

    float *scratch; /* two rows a thread: as read, and as floats */
    size_t scratch_row;
    uint8_t *slab;
    const item *item; /* the slab holds its rows from `first_row` up to `end_row` */
    size_t first_row;
    size_t end_row;
    atomic_int status;
    fr_error failure; /* the first */
} job;

static fr_status keep_apart(const char *input, const char *output, const fr_path_info *old,
                            fr_error *error)
{
    fr_path_info found;
    FR_TRY(fr_path_look(input, &found, error));
    if (!fr_path_infos_meet(&found, old)) return FR_OK;
    return fr_fail(error, FR_ERR_ARGUMENT, "%s is part of the input; choose another output",
                   output);
}

/* All of a folder's files count as input, but for GGUF files. */
static fr_status protect_input(const fr_checkpoint *input, const char *output, fr_error *error)
{
    fr_path_info old;
    FR_TRY(fr_path_look(output, &old, error));
    if (!old.exists) return FR_OK;
    if (!old.is_regular)
        return fr_fail(error, FR_ERR_ARGUMENT, "%s: the output must be a regular file", output);
    for (size_t i = 0; i < input->file_count; i++)
        FR_TRY(keep_apart(input->files[i]->path, output, &old, error));
    const char *suffix = strrchr(output, '.');
    if (input->format == FR_FORMAT_GGUF || (suffix && strcmp(suffix, ".gguf") == 0)) return FR_OK;
    const char *slash = strrchr(output, '/');
    char *inside = fr_path_join(input->path, slash ? slash + 1 : output);
    const fr_status status =
        inside ? keep_apart(inside, output, &old, error) : fr_fail_memory(error);
    fr_free(inside);
    return status;
}

/* Spare tensors go last, in the order that they had. */
static uint64_t order_of_use(const item *it)
{
    const fr_place place = it->binding.place;
    if (it->binding.spare) return (uint64_t)1 << 63 | it->index;
    const uint64_t stage = place.role == FR_ROLE_EMBEDDING        ? 0
                           : place.role >= FR_ROLE_ATTENTION_NORM ? place.layer + 1
                                                                  : UINT16_MAX;
    return stage << 32 | (uint64_t)place.role << 24 | place.expert << 1 | place.bias;
}

static int by_use(const void *a, const void *b)
{
    return (order_of_use(a) > order_of_use(b)) - (order_of_use(a) < order_of_use(b));
}

/* A GGUF file's layer that cannot be used is copied as it is. */
static fr_status open_mtp(job *j, fr_error *error)
{
    const fr_model *model = j->model;
    const bool from_gguf = model->checkpoint->format == FR_FORMAT_GGUF;
    if (!model->info.has_mtp || !(from_gguf || fr_metadata_takes_mtp(model))) return FR_OK;
    const fr_status status = fr_draft_head_load_own(model, UINT64_MAX, &j->mtp, error);
    return from_gguf && status != FR_ERR_MEMORY && status != FR_ERR_IO ? FR_OK : status;
}

/* The MTP layer follows the model's last. */
static fr_binding binding_of(const job *j, size_t index)
{
    const fr_model *model = j->model;
    if (!j->mtp || !model->bindings[index].spare || !j->mtp->bindings[index].type)
        return model->bindings[index];
    fr_binding binding = j->mtp->bindings[index];
    const size_t layers = binding.place.layer = model->shape.layers;
    if (binding.place.role == FR_ROLE_HEAD_EMBEDDING) /* which loading leaves as it is stored */
        binding.type = fr_recipe_type(model->recipe, binding.place, layers, model->shape.width);
    return binding;
}

static fr_status plan(job *j, fr_error *error)
{
    const fr_model *model = j->model;
    const fr_checkpoint *input = model->checkpoint;
    const bool reorder = input->format != FR_FORMAT_GGUF && model->family->gguf_pairs_adjacent;
    j->items = fr_alloc(input->tensor_count, sizeof *j->items);
    j->rounded = fr_alloc_zeroed(input->tensor_count, sizeof *j->rounded);
    if (!j->items || !j->rounded) return fr_fail_memory(error);
    size_t widest = 0, largest = 0;
    for (size_t i = 0; i < input->tensor_count; i++) {
        const fr_tensor *source = &input->tensors[i];
        fr_binding binding = binding_of(j, i);
        if (binding.spare) { /* a GGUF file's keys count on these */
            if (input->format != FR_FORMAT_GGUF) continue;
            binding.type = source->type;
        }
        /* Values lose the most for their size, and are small where heads share them. */
        if (j->calibrated && !binding.spare && binding.place.role == FR_ROLE_VALUE &&
            binding.type->type == FR_TYPE_Q4_0)
            binding.type = fr_type_by_number(FR_TYPE_Q8_0);
        item it = {source, i, binding, .rows = 1, .width = source->shape[0]};
        for (size_t d = 1; d < source->dims; d++) it.rows *= source->shape[d];
        if (it.width == 0) it = (item){source, i, binding, .width = 1};
        if (reorder && (binding.place.role == FR_ROLE_QUERY || binding.place.role == FR_ROLE_KEY)) {
            it.head_size = model->shape.layer[0].head_size;
            if (binding.place.bias) it = (item){source, i, binding, it.width, 1, it.head_size};
        }
        widest = FR_MAX(widest, it.width);
        largest = FR_MAX(largest, it.rows * it.width);
        j->total_bytes += it.rows * fr_type_bytes(binding.type, it.width);
        j->items[j->item_count++] = it;
    }
    qsort(j->items, j->item_count, sizeof *j->items, by_use);

    j->scratch_row = 2 * widest; /* no type takes more than 8 bytes a weight */
    j->scratch = fr_alloc(2 * fr_pool_size(j->pool) * j->scratch_row, sizeof(float));
    j->slab = fr_alloc(FR_MAX(FR_MIN(SLAB_WEIGHTS, largest), widest), sizeof(double));
    return j->scratch && j->slab ? FR_OK : fr_fail_memory(error);
}

/* GGUF's RoPE pairs neighbours (2i, 2i + 1), and Hugging Face's pairs halves (i, i + size / 2). */
static size_t source_row(const item *it, size_t row)
{
    if (!it->head_size) return row;
    const size_t within = row % it->head_size;
    return row - within + within / 2 + within % 2 * (it->head_size / 2);
}

static fr_status convert_row(const job *j, size_t row, size_t thread, fr_error *error)
{
    const item *it = j->item;
    const fr_tensor *source = it->source;
    const fr_type_info *type = it->binding.type;
    float *weights = j->scratch + 2 * thread * j->scratch_row;
    uint8_t *raw = (uint8_t *)(weights + j->scratch_row);
    const size_t written = fr_type_bytes(type, it->width);
    uint8_t *out = j->slab + (row - j->first_row) * written;
    if (j->rounded[it->index]) {
        memcpy(out, j->rounded[it->index] + source_row(it, row) * written, written);
        return FR_OK;
    }

    const size_t size = fr_type_bytes(source->type, it->width);
    const uint64_t offset = source->offset + source_row(it, row) * size;
    if (it->binding.spare) return fr_file_read(source->file, offset, out, size, error);
    FR_TRY(fr_file_read(source->file, offset, raw, size, error));
    FR_TRY(fr_tensor_convert_row(source, raw, type, weights, out, error));
    if (it->binding.adjust) it->binding.adjust((float *)out, it->width); /* vectors are F32 */
    return FR_OK;
}

static size_t rows_per_task(const item *it)
{
    return FR_DIV_UP(TASK_WEIGHTS, it->width);
}

static void convert_task(void *context, size_t task, size_t thread)
{
    job *j = context;
    const size_t first = j->first_row + task * rows_per_task(j->item);
    const size_t end = FR_MIN(first + rows_per_task(j->item), j->end_row);
    for (size_t row = first; row < end && j->status == FR_OK; row++) {
        fr_error error;
        const fr_status status = convert_row(j, row, thread, &error);
        int none = FR_OK;
        if (status != FR_OK && atomic_compare_exchange_strong(&j->status, &none, status))
            j->failure = error;
    }
}

static fr_status write_item(job *j, const item *it, fr_error *error)
{
    const fr_quantize_options *o = j->options;
    j->item = it;
    for (j->first_row = 0; j->first_row < it->rows; j->first_row = j->end_row) {
        const size_t rows = FR_MIN(it->rows - j->first_row, FR_MAX(1, SLAB_WEIGHTS / it->width));
        const size_t size = rows * fr_type_bytes(it->binding.type, it->width);
        j->end_row = j->first_row + rows;
        fr_pool_run(j->pool, convert_task, j, FR_DIV_UP(rows, rows_per_task(it)));
        if (j->status != FR_OK) {
            if (error) *error = j->failure;
            return j->failure.status;
        }
        FR_TRY(fr_gguf_write(j->writer, j->slab, size, error));
        j->done_bytes += size;
        if (o->progress &&
            !o->progress(o->progress_user, "quantising", j->done_bytes, j->total_bytes))
            return fr_fail(error, FR_ERR_CANCELLED, "quantising was cancelled");
    }
    return FR_OK;
}

/* GGUF stacks the tensors that a folder has for each expert. They are written in that order. */
static void declare_item(const job *j, const item *it)
{
    const fr_tensor *source = it->source;
    fr_place place = it->binding.place;
    if (j->model->checkpoint->format == FR_FORMAT_GGUF) {
        fr_gguf_declare(j->writer, source->name, it->binding.type, source->dims, source->shape);
        return;
    }
    if (place.expert > 0) return;
    const bool stacked = place.role >= FR_ROLE_EXPERT_GATE && place.role <= FR_ROLE_EXPERT_DOWN;
    if (stacked) {
        static const fr_role STACKS[] = {FR_ROLE_EXPERTS_GATE, FR_ROLE_EXPERTS_UP,
                                         FR_ROLE_EXPERTS_DOWN};
        place.role = STACKS[place.role - FR_ROLE_EXPERT_GATE];
    }
    const uint64_t shape[] = {source->shape[0], source->shape[1], j->model->shape.mixture.experts};
    fr_gguf_declare(j->writer, fr_metadata_tensor_name(j->model, place).text, it->binding.type,
                    stacked ? 3 : FR_MIN(source->dims, 2), shape);
}

static fr_status write_tensors(job *j, fr_error *error)
{
    const fr_rope_table *table = j->model->network.rope;
    const fr_rope_scaling *scaling = &table->scaling;
    const uint64_t pairs = table->rope.pairs;
    const bool from_folder = j->model->checkpoint->format != FR_FORMAT_GGUF;
    const size_t sets = from_folder && scaling->needs_divisors ? 1 + scaling->has_two_sets : 0;
    const char *names[] = {sets == 2 ? FR_ROPE_SHORT_DIVISORS : FR_ROPE_DIVISORS,
                           FR_ROPE_LONG_DIVISORS};

    for (size_t i = 0; i < j->item_count; i++) declare_item(j, &j->items[i]);
    for (size_t i = 0; i < sets; i++)
        fr_gguf_declare(j->writer, names[i], fr_type_by_number(FR_TYPE_F32), 1, &pairs);

    for (size_t i = 0; i < j->item_count; i++) FR_TRY(write_item(j, &j->items[i], error));
    for (size_t i = 0; i < sets; i++) {
        FR_TRY(fr_gguf_write(j->writer, sets == 2 ? scaling->sets[i] : scaling->divisors,
                             pairs * sizeof(float), error));
    }
    return FR_OK;
}

static fr_status write_file(job *j, const char *output, const fr_recipe *recipe, fr_error *error)
{
    if (j->model->info.embedder)
        return fr_fail(error, FR_ERR_UNSUPPORTED,
                       "a model that embeds or reranks cannot be written as a file; give `quant` "
                       "when you open it, or use llama.cpp's converter");
    const fr_manifest *manifest = j->model->checkpoint->manifest;
    if (manifest)
        return fr_fail(
            error, FR_ERR_UNSUPPORTED,
            "a GGUF file cannot hold the layers of a model from Ollama; its weights alone are %s",
            fr_manifest_blob(manifest, FR_BLOB_MODEL)->path);
    FR_TRY(protect_input(j->model->checkpoint, output, error));
    FR_TRY(fr_check_replaceable(output, "GGUF", "a GGUF file", error));
    FR_TRY(fr_pool_create((size_t)j->model->info.threads, &j->pool, error));
    FR_TRY(open_mtp(j, error));
    FR_TRY(plan(j, error));
    FR_TRY(fr_gguf_writer_create(output, &j->writer, error));
    FR_TRY(fr_metadata_write(j->model, j->mtp, recipe, j->writer, error));
    if (j->calibrated) FR_TRY(fr_calibrate(j->model, j->options, j->pool, j->rounded, error));
    FR_TRY(write_tensors(j, error));
    assert(j->done_bytes == j->total_bytes);
    FR_TRY(fr_checkpoint_check(j->model->checkpoint, error));
    return fr_gguf_writer_commit(j->writer, error);
}

fr_status fr_quantize(const char *input, const char *quant, const char *output,
                      const fr_quantize_options *options, fr_error *error)
{
    if (!input || !quant || !output || !*output)
        return fr_fail(error, FR_ERR_ARGUMENT, "quantising needs an input, a type and an output");
    fr_quantize_options own = DEFAULTS;
    FR_TRY(fr_options_read(&own, sizeof own, options, error));
    const bool calibrated = strcasecmp(quant, "q4_0_gptq") == 0;
    if (calibrated) quant = "q4_0";
    const fr_recipe *recipe = NULL;
    FR_TRY(fr_recipe_find(quant, &recipe, error));

    const fr_model_options describing = {
        .size = sizeof describing,
        .quant = quant,
        .threads = own.threads,
        .describe_only = true,
        .memory_budget = UINT64_MAX, /* the result need not fit this machine */
    };
    fr_model *model = NULL;
    FR_TRY(fr_model_open(input, &describing, &model, error));

    const fenv_t callers = fr_use_default_float_modes();
    job j = {.model = model, .options = &own, .calibrated = calibrated};
    const fr_status status = write_file(&j, output, recipe, error);
    fesetenv(&callers);

    fr_gguf_writer_close(j.writer);
    fr_pool_free(j.pool);
    for (size_t i = 0; j.rounded && i < model->checkpoint->tensor_count; i++) fr_free(j.rounded[i]);
    fr_free((void *)j.rounded);
    fr_free(j.items);
    fr_free(j.scratch);
    fr_free(j.slab);
    fr_draft_head_free(j.mtp);
    fr_model_close(model);
    return status;
}

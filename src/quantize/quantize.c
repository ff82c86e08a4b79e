/* Writes a model as a GGUF file of another type. */
#include <string.h>
#include <strings.h>

#include "base/alloc.h"
#include "base/float_modes.h"
#include "base/options.h"
#include "base/text.h"
#include "format/ollama/manifest.h"
#include "model/heads/head.h"
#include "quantize/calibrate.h"
#include "quantize/projector.h"
#include "quantize/tensors.h"

enum { GGML_QUANTIZATION_VERSION = 2 };

static const fr_quantize_options DEFAULTS = {.size = sizeof DEFAULTS};

void fr_quantize_options_init(fr_quantize_options *options, size_t size)
{
    fr_options_init(options, size, &DEFAULTS, sizeof DEFAULTS);
}

typedef struct job {
    const fr_model *model;
    fr_draft_head *mtp; /* or NULL */
    const fr_quantize_options *options;
    fr_pool *pool;
    uint8_t **rounded; /* or NULL; for each of the checkpoint's tensors, what calibration made */
    fr_transfer transfer;
    fr_gguf_writer *projector; /* or NULL */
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

/* A GGUF file's layer that cannot be used is copied as it is. */
static fr_status open_mtp(job *j, fr_error *error)
{
    const fr_model *model = j->model;
    const bool from_gguf = model->checkpoint->format == FR_FORMAT_GGUF;
    if (!model->info.has_mtp || !(from_gguf || fr_conventions_of(model).takes_mtp)) return FR_OK;
    const fr_status status = fr_draft_head_load_own(model, UINT64_MAX, &j->mtp, error);
    return from_gguf && status != FR_ERR_MEMORY && status != FR_ERR_IO ? FR_OK : status;
}

/* The towers of Ollama's combined files stay behind, and so must the keys that announce them. */
static void copy_keys(const fr_model *model, fr_gguf_writer *writer)
{
    const fr_json *keys = model->checkpoint->settings;
    fr_gguf_copy_settings(writer, model->checkpoint);
    for (size_t i = 0; i < keys->count; i++) {
        const char *key = keys->members[i].key, *dot = strchr(key, '.');
        if (fr_text_starts_with(key, model->family->architecture) && dot &&
            (fr_text_starts_with(dot, ".vision.") || fr_text_starts_with(dot, ".audio.")))
            fr_gguf_drop(writer, key);
    }
}

static fr_status write_header(job *j, fr_error *error)
{
    const fr_model *model = j->model;
    fr_gguf_writer *writer = j->transfer.writer;
    const fr_conversion conversion = {model, j->mtp, fr_conventions_of(model), writer};
    const bool from_gguf = model->checkpoint->format == FR_FORMAT_GGUF;
    if (from_gguf) {
        copy_keys(model, writer);
    } else {
        FR_TRY(fr_conversion_write_keys(&conversion, error));
    }
    fr_gguf_set_u32(writer, "general.quantization_version", GGML_QUANTIZATION_VERSION);
    fr_gguf_set_u32(writer, "general.file_type", model->recipe->file_type);
    fr_gguf_set_u32(writer, FR_FORMAT_VERSION_KEY, FR_FORMAT_VERSION);
    FR_TRY(fr_plan_tensors(&conversion, j->rounded, &j->transfer, error));
    return from_gguf ? FR_OK : fr_conversion_read_back(&conversion, error);
}

static fr_status write_file(job *j, const char *output, bool calibrated, fr_error *error)
{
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
    if (calibrated) {
        j->rounded = fr_alloc_zeroed(j->model->checkpoint->tensor_count, sizeof *j->rounded);
        if (!j->rounded) return fr_fail_memory(error);
    }
    FR_TRY(fr_gguf_writer_create(output, &j->transfer.writer, error));
    FR_TRY(write_header(j, error));
    FR_TRY(fr_projector_write(j->model, output, j->pool, j->options, &j->projector, error));
    if (calibrated) FR_TRY(fr_calibrate(j->model, j->options, j->pool, j->rounded, error));
    FR_TRY(fr_transfer_write(&j->transfer, j->pool, j->options, error));
    FR_TRY(fr_checkpoint_check(j->model->checkpoint, error));
    if (j->projector) FR_TRY(fr_gguf_writer_commit(j->projector, error));
    return fr_gguf_writer_commit(j->transfer.writer, error);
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

    const fr_model_options describing = {
        .size = sizeof describing,
        .quant = quant,
        .threads = own.threads,
        .describe_only = true,
        .no_mmproj = true,
        .memory_budget = UINT64_MAX, /* the result need not fit this machine */
    };
    fr_model *model = NULL;
    FR_TRY(fr_model_open(input, &describing, &model, error));

    const fenv_t callers = fr_use_default_float_modes();
    job j = {.model = model, .options = &own};
    const fr_status status = write_file(&j, output, calibrated, error);
    fesetenv(&callers);

    fr_gguf_writer_close(j.transfer.writer);
    fr_gguf_writer_close(j.projector);
    fr_transfer_free(&j.transfer);
    fr_pool_free(j.pool);
    for (size_t i = 0; j.rounded && i < model->checkpoint->tensor_count; i++) fr_free(j.rounded[i]);
    fr_free((void *)j.rounded);
    fr_draft_head_free(j.mtp);
    fr_model_close(model);
    return status;
}

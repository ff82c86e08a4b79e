/* A projector file is copied, and a tower in the model's own files is converted. */
#include "quantize/projector.h"

#include <stdio.h>
#include <string.h>

#include "base/alloc.h"
#include "base/text.h"
#include "hub/projector.h"
#include "quantize/tower.h"

typedef struct job {
    const fr_model *model;
    const char *output; /* the model's */
    fr_pool *pool;
    const fr_quantize_options *options;
    const char *path;
    fr_transfer transfer;
    fr_tower *tower;       /* the model's own, */
    fr_checkpoint *source; /* or its projector */
} job;

static char *path_beside(fr_arena *arena, const char *output)
{
    const char *slash = strrchr(output, '/'), *name = slash ? slash + 1 : output;
    const size_t size = strlen(output) + sizeof "mmproj-.gguf";
    char *path = fr_arena_alloc(arena, size, 1);
    if (!path) return NULL;
    snprintf(path, size, "%.*smmproj-%s%s", (int)(name - output), output, name,
             fr_text_ends_with(name, ".gguf") ? "" : ".gguf");
    return path;
}

/* Other failures say only that a file is not what was hoped for. */
static fr_status only_trouble(fr_status status)
{
    return status == FR_ERR_MEMORY || status == FR_ERR_IO ? status : FR_OK;
}

typedef enum occupant { NO_FILE, OUR_PROJECTOR, OTHER_FILE } occupant;

static fr_status find_occupant(const char *path, occupant *found, fr_error *error)
{
    fr_path_info info;
    FR_TRY(fr_path_look(path, &info, error));
    *found = info.is_regular ? OTHER_FILE : NO_FILE;
    fr_checkpoint *old = NULL;
    if (info.is_regular) FR_TRY(only_trouble(fr_checkpoint_open_settings(path, &old, error)));
    const fr_json *keys = old ? old->settings : NULL;
    const char *architecture = fr_json_string(fr_json_get(keys, "general.architecture"), "");
    if (fr_json_get(keys, FR_FORMAT_VERSION_KEY) && strcmp(architecture, "clip") == 0)
        *found = OUR_PROJECTOR;
    fr_checkpoint_close(old);
    return FR_OK;
}

static fr_status refuse_occupant(const job *j, occupant refused, const char *why, fr_error *error)
{
    occupant found = NO_FILE;
    FR_TRY(find_occupant(j->path, &found, error));
    if (found != refused) return FR_OK;
    return fr_fail(error, FR_ERR_ARGUMENT, "%s: %s; choose another output, or remove it", j->path,
                   why);
}

static fr_status write_none(const job *j, fr_error *error)
{
    return refuse_occupant(j, OUR_PROJECTOR,
                           "it was written for an earlier model, and this one would see with it",
                           error);
}

/* The user did not name this path, and publishers use such names too: mmproj-F16.gguf. */
static fr_status create(job *j, fr_error *error)
{
    FR_TRY(refuse_occupant(
        j, OTHER_FILE, "the vision tower would overwrite it, but forerun did not write it", error));
    FR_TRY(fr_gguf_writer_create(j->path, &j->transfer.writer, error));
    fr_gguf_set_u32(j->transfer.writer, FR_FORMAT_VERSION_KEY, FR_FORMAT_VERSION);
    return FR_OK;
}

/* It need not be a tower that we can run. */
static fr_status copy_projector(job *j, const char *source, fr_error *error)
{
    fr_path_info from, to, output;
    FR_TRY(fr_path_look(source, &from, error));
    FR_TRY(fr_path_look(j->path, &to, error));
    FR_TRY(fr_path_look(j->output, &output, error));
    if (fr_path_infos_meet(&from, &output))
        return fr_fail(error, FR_ERR_ARGUMENT,
                       "%s is the input's vision tower; choose another output", j->output);
    if (fr_path_infos_meet(&from, &to)) return FR_OK;
    FR_TRY(only_trouble(fr_checkpoint_open(source, &j->source, error)));
    if (!j->source) return write_none(j, error);
    FR_TRY(create(j, error));
    fr_gguf_copy_settings(j->transfer.writer, j->source);
    for (size_t i = 0; i < j->source->tensor_count; i++)
        fr_transfer_copy(&j->transfer, j->source->tensors[i].name, &j->source->tensors[i]);
    FR_TRY(fr_transfer_write(&j->transfer, j->pool, j->options, error));
    return fr_checkpoint_check(j->source, error);
}

/* That the model cannot see is no reason to refuse its text. */
static fr_status keep_tower(job *j, fr_error *error)
{
    const fr_checkpoint *input = j->model->checkpoint;
    if (j->model->info.embedder) return FR_OK;
    j->path = path_beside(&j->transfer.arena, j->output);
    if (!j->path) return fr_fail_memory(error);
    if (fr_has_own_tower(input))
        FR_TRY(only_trouble(fr_tower_open(j->model, NULL, &j->tower, error)));
    if (j->tower) {
        FR_TRY(create(j, error));
        return fr_convert_tower(j->model, j->tower, &j->transfer, j->pool, j->options, error);
    }
    const char *beside = NULL;
    if (input->format == FR_FORMAT_GGUF &&
        fr_hub_find_projector(&j->transfer.arena, input->path, &beside, error) == FR_ERR_MEMORY)
        return FR_ERR_MEMORY;
    return beside ? copy_projector(j, beside, error) : write_none(j, error);
}

fr_status fr_projector_write(const fr_model *model, const char *output, fr_pool *pool,
                             const fr_quantize_options *options, fr_gguf_writer **writer,
                             fr_error *error)
{
    job j = {model, output, pool, .options = options};
    const fr_status status = keep_tower(&j, error);
    *writer = j.transfer.writer;
    fr_transfer_free(&j.transfer);
    fr_tower_close(j.tower);
    fr_checkpoint_close(j.source);
    return status;
}

/* safetensors.c - Hugging Face folders, through to a model that runs. The parts of an input are
 * config.json, the header of a safetensors file, and perhaps an index that names that file as
 * "shard", and then sentence-transformers' files. A tiny family's name stands for a header with its
 * tensors. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "model/load/roles.h"
#include "models.h"
#include "support/testing.h"

enum { MOST_DATA = 8 << 20, LAYERS = 4 };

static const char TOKENIZER[] =
    "{\"model\": {\"vocab\": {\"a\": 0, \"b\": 1, \"ab\": 2}, \"merges\": [\"a b\"]}}";

static const char *const MODULE_FILES[] = {
    "model/modules.json",
    "model/1/config.json",
    "model/sentence_bert_config.json",
    "model/config_sentence_transformers.json",
    "model/2/config.json",
};

static struct {
    const char *folder, *config, *single, *shard, *index, *dense;
    const char *modules[FR_COUNT_OF(MODULE_FILES)];
} paths;

static void make_folder(void)
{
    paths.folder = scratch_path("model");
    paths.config = scratch_path("model/config.json");
    paths.single = scratch_path("model/model.safetensors");
    paths.shard = scratch_path("model/shard");
    paths.index = scratch_path("model/model.safetensors.index.json");
    paths.dense = scratch_path("model/2/model.safetensors");
    for (size_t i = 0; i < FR_COUNT_OF(MODULE_FILES); i++)
        paths.modules[i] = scratch_path(MODULE_FILES[i]);
    REQUIRE(mkdir(paths.folder, 0700) == 0);
    REQUIRE(mkdir(scratch_path("model/1"), 0700) == 0 && mkdir(scratch_path("model/2"), 0700) == 0);
    scratch_file("model/tokenizer.json", TOKENIZER, strlen(TOKENIZER));
}

static void put_tensor(fr_buffer *header, fr_place place, const uint64_t *shape, size_t dims,
                       size_t *offset)
{
    size_t bytes = 2;
    fr_buffer_printf(header, "%s\"%s\":{\"dtype\":\"BF16\",\"shape\":[", *offset ? "," : "",
                     fr_place_name(place, FR_FORMAT_SAFETENSORS).text);
    for (size_t d = dims; d-- > 0; bytes *= shape[d])
        fr_buffer_printf(header, "%zu%s", (size_t)shape[d], d ? "," : "");
    fr_buffer_printf(header, "],\"data_offsets\":[%zu,%zu]}", *offset, *offset + bytes);
    *offset += bytes;
}

/* Lays a GGUF tensor out as a folder would. */
static void put_role(fr_buffer *header, const fr_checkpoint *family, fr_place place, size_t *offset)
{
    const fr_tensor *t = fr_checkpoint_find(family, fr_place_name(place, FR_FORMAT_GGUF).text);
    if (!t) return;
    if (place.role >= FR_ROLE_EXPERTS_GATE && place.role <= FR_ROLE_EXPERTS_DOWN) {
        place.role = place.role == FR_ROLE_EXPERTS_DOWN ? FR_ROLE_EXPERT_DOWN
                     : place.role == FR_ROLE_EXPERTS_UP ? FR_ROLE_EXPERT_UP
                                                        : FR_ROLE_EXPERT_GATE;
        for (; place.expert < t->shape[t->dims - 1]; place.expert++)
            put_tensor(header, place, t->shape, t->dims - 1, offset);
    } else if (place.role == FR_ROLE_LATENT_KEYS) {
        const uint64_t shape[] = {t->shape[1], (t->shape[0] + 20) * t->shape[2]};
        put_tensor(header, fr_place_at(FR_ROLE_LATENT_UP, place.layer), shape, 2, offset);
    } else if (place.role == FR_ROLE_DELTA_CONV) {
        put_tensor(header, place, (uint64_t[]){t->shape[0], 1, t->shape[1]}, 3, offset);
    } else if (place.role != FR_ROLE_LATENT_VALUES) {
        put_tensor(header, place, t->shape, t->dims, offset);
    }
}

static bool has(const fr_checkpoint *family, fr_role role)
{
    return fr_checkpoint_find(family, fr_place_name(fr_place_at(role, 0), FR_FORMAT_GGUF).text);
}

/* In GGUF, some roles share a name. */
static bool is_other_role(const fr_checkpoint *family, fr_role role)
{
    const bool fused = !has(family, FR_ROLE_GATE), hybrid = has(family, FR_ROLE_DELTA_GATE);
    const bool mamba = has(family, FR_ROLE_MAMBA_SKIP);
    if (role >= FR_ROLE_DELTA_QKV && role <= FR_ROLE_DELTA_OUTPUT && mamba) return true;
    if (role >= FR_ROLE_MAMBA_INPUT && role <= FR_ROLE_MAMBA_OUTPUT) return !mamba;
    return role == (fused ? FR_ROLE_UP : FR_ROLE_GATE_UP) ||
           role == (hybrid ? FR_ROLE_QKV : FR_ROLE_DELTA_QKV);
}

static void put_header(fr_buffer *header, const fr_checkpoint *family)
{
    size_t offset = 0;
    fr_buffer_putc(header, '{');
    for (fr_role role = 0; role <= FR_ROLE_LAYER_SCALE; role++) {
        if (is_other_role(family, role)) continue;
        for (size_t layer = 0; layer < (role < FR_ROLE_ATTENTION_NORM ? 1 : LAYERS); layer++) {
            put_role(header, family, fr_place_at(role, layer), &offset);
            if (role >= FR_ROLE_QUERY && role <= FR_ROLE_VALUE)
                put_role(header, family, (fr_place){role, layer, .bias = true}, &offset);
        }
    }
    fr_buffer_putc(header, '}');
}

/* The last number in the header, since the data must end exactly where the tensors do. */
static size_t data_size(const fr_buffer *header)
{
    const char *comma = strrchr(fr_buffer_text(header), ',');
    return comma ? strtoull(comma + 1, NULL, 10) % MOST_DATA : 0;
}

static void write_weights(const char *path, fuzz_input part)
{
    const fr_checkpoint *family = fuzz_family(part);
    fr_buffer header = {0}, file = {0};
    if (family) {
        put_header(&header, family);
    } else {
        fr_buffer_append(&header, part.data, part.size);
    }
    fr_buffer_append(&file, &(uint64_t){header.size}, sizeof(uint64_t));
    fr_buffer_append(&file, header.data, header.size);
    const bool is_whole_file = !family && !fuzz_starts_with(part, "{");
    fuzz_write_file(path, is_whole_file ? part : (fuzz_input){file.data, file.size});
    if (!is_whole_file) REQUIRE(truncate(path, (off_t)(file.size + data_size(&header))) == 0);
    fr_buffer_free(&header);
    fr_buffer_free(&file);
}

static bool run(fuzz_input input)
{
    if (!paths.folder) make_folder();
    const uint64_t seed = fuzz_hash(input);
    fuzz_write_part(paths.config, fuzz_take_part(&input));
    const fuzz_input weights = fuzz_take_part(&input);
    const fuzz_input index = fuzz_take_part(&input);
    fuzz_write_part(paths.index, index);
    remove(index.size ? paths.single : paths.shard);
    write_weights(index.size ? paths.shard : paths.single, weights);
    for (size_t i = 0; i < FR_COUNT_OF(MODULE_FILES); i++)
        fuzz_write_part(paths.modules[i], fuzz_take_part(&input));
    write_weights(paths.dense, input);
    return fuzz_use_model(paths.folder, seed);
}

const fuzz_target FUZZ_SAFETENSORS = {"safetensors", run, NULL, 400};

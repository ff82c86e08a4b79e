#include "vision/reader.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/alloc.h"
#include "base/text.h"

/* ---- Names ---- */

typedef struct word {
    const char *text;
    size_t size; /* 0 past the last */
} word;

static word first_word(const char *words)
{
    if (!words) return (word){"", 0};
    words += strspn(words, " ");
    return (word){words, strcspn(words, " ")};
}

#define EACH_WORD(w, words) \
    for (word w = first_word(words); (w).size; (w) = first_word((w).text + (w).size))

bool fr_words_have(const char *words, const char *wanted)
{
    EACH_WORD (w, words) {
        if (strlen(wanted) == w.size && memcmp(wanted, w.text, w.size) == 0) return true;
    }
    return false;
}

static const char *spellings_of(const fr_tower_reader *r, fr_spellings name)
{
    return fr_is_gguf(&r->config) ? name.gguf : name.folder;
}

typedef struct full_name {
    char text[256];
} full_name;

static full_name spell(const fr_tower_reader *r, const char *outer, word root, word name,
                       const char *suffix)
{
    const size_t before = strcspn(name.text, "# ");
    const size_t after = before + (before < name.size);
    char number[24] = "";
    if (after > before) snprintf(number, sizeof number, "%zu", r->layer);
    full_name full;
    snprintf(full.text, sizeof full.text, "%s%.*s%.*s%s%.*s%s", outer, (int)root.size, root.text,
             (int)before, name.text, number, (int)(name.size - after), name.text + after, suffix);
    return full;
}

const fr_tensor *fr_reader_find(const fr_tower_reader *r, fr_spellings name, const char *suffix)
{
    const fr_checkpoint *checkpoint = r->config.checkpoint;
    const fr_tensor *found = NULL;
    EACH_WORD (spelling, spellings_of(r, name)) {
        if (!found && fr_is_gguf(&r->config))
            found =
                fr_checkpoint_find(checkpoint, spell(r, "", (word){"", 0}, spelling, suffix).text);
        EACH_WORD (root, fr_is_gguf(&r->config) ? NULL : r->roots) {
            for (size_t outer = 0; outer < 2 && !found; outer++) {
                found = fr_checkpoint_find(
                    checkpoint, spell(r, outer ? "model." : "", root, spelling, suffix).text);
            }
        }
    }
    return found;
}

/* What follows the longest root in the name of one of the tower's tensors, or NULL for another. */
static const char *within_tower(const fr_tower_reader *r, const char *name)
{
    if (fr_is_gguf(&r->config)) {
        const bool projects =
            fr_text_starts_with(name, "mm.") && !fr_text_starts_with(name, "mm.a.");
        return projects || fr_text_starts_with(name, "v.") ? name : NULL;
    }
    if (fr_text_starts_with(name, "model.")) name += strlen("model.");
    size_t longest = 0;
    EACH_WORD (root, r->roots) {
        if (strncmp(name, root.text, root.size) == 0) longest = FR_MAX(longest, root.size);
    }
    return longest ? name + longest : NULL;
}

void fr_reader_spare(fr_tower_reader *r, fr_spellings starts)
{
    for (size_t i = 0; i < r->config.checkpoint->tensor_count; i++) {
        const char *name = within_tower(r, r->config.checkpoint->tensors[i].name);
        EACH_WORD (start, name ? spellings_of(r, starts) : NULL) {
            r->uses[i].spare |= strncmp(name, start.text, start.size) == 0;
        }
    }
}

/* ---- Tensors ---- */

static const void *made(fr_tower_reader *r, const void *memory)
{
    if (!memory) fr_config_fail_memory(&r->config);
    return memory;
}

void *fr_reader_alloc(fr_tower_reader *r, size_t count, size_t size)
{
    void *memory = fr_arena_alloc(r->arena, count, size);
    made(r, memory);
    return memory;
}

/* It may have been cut from the checkpoint's. */
static fr_tower_tensor *use_of(const fr_tower_reader *r, const fr_tensor *tensor)
{
    const fr_checkpoint *checkpoint = r->config.checkpoint;
    return &r->uses[fr_checkpoint_find(checkpoint, tensor->name) - checkpoint->tensors];
}

/* Whether its first dimensions make up the inputs, and the rest the outputs. */
static bool has_shape(const fr_tensor *tensor, size_t inputs, size_t outputs)
{
    uint64_t count = 1;
    bool splits = false;
    for (size_t d = 0; d < FR_MAX_DIMS; d++) splits |= (count *= tensor->shape[d]) == inputs;
    return splits && count == (uint64_t)inputs * outputs;
}

static void refuse_shape(fr_tower_reader *r, const fr_tensor *tensor, size_t inputs, size_t outputs)
{
    char shape[128] = "1";
    for (size_t d = tensor->dims, at = 0; d-- > 0;)
        at += (size_t)snprintf(shape + at, sizeof shape - at, "%s%" PRIu64, at ? " x " : "",
                               tensor->shape[d]);
    fr_config_fail(&r->config, FR_ERR_MALFORMED, "tensor %s is %s, expected %zu x %zu",
                   tensor->name, shape, outputs, inputs);
}

static bool can_multiply(const fr_type_info *type)
{
    return type->unpack || type->type == FR_TYPE_F32 || type->type == FR_TYPE_F16 ||
           type->type == FR_TYPE_BF16;
}

/* Some rows of a tensor that has two dimensions, as a tensor. */
static const fr_tensor *cut_rows(fr_tower_reader *r, const fr_tensor *whole, size_t inputs,
                                 size_t first, size_t rows)
{
    fr_tensor *part = whole ? fr_reader_alloc(r, 1, sizeof *part) : NULL;
    if (!part) return NULL;
    const size_t row_bytes = fr_type_bytes(whole->type, inputs);
    *part = (fr_tensor){whole->name,
                        whole->type,
                        2,
                        {inputs, rows, 1, 1, 1},
                        whole->file,
                        whole->offset + first * row_bytes,
                        .bytes = rows * row_bytes};
    return part;
}

const fr_tensor *fr_reader_take(fr_tower_reader *r, fr_spellings name, const char *suffix,
                                size_t inputs, size_t outputs)
{
    fr_config *s = &r->config;
    if (s->status != FR_OK) return NULL;
    const fr_tensor *tensor = fr_reader_find(r, name, suffix);
    if (!tensor) {
        fr_config_fail(s, FR_ERR_MALFORMED, "the vision tower's tensor %s is missing",
                       spell(r, "", (word){"", 0}, first_word(spellings_of(r, name)), suffix).text);
    } else if (!has_shape(tensor, inputs, outputs)) {
        refuse_shape(r, tensor, inputs, outputs);
    } else if (!can_multiply(tensor->type)) {
        fr_config_fail(s, FR_ERR_UNSUPPORTED, "tensor %s is %s, which a vision tower cannot have",
                       tensor->name, tensor->type->name);
    } else {
        const full_name usual = spell(r, "", (word){"", 0}, first_word(name.gguf), suffix);
        use_of(r, tensor)->name = made(r, fr_arena_text(r->arena, usual.text, strlen(usual.text)));
        return cut_rows(r, tensor, inputs, 0, outputs);
    }
    return NULL;
}

const fr_matrix *fr_reader_note(fr_tower_reader *r, const fr_matrix *matrix)
{
    if (!made(r, matrix)) return NULL;
    r->widest = FR_MAX(r->widest, FR_MAX(fr_matrix_inputs(matrix), fr_matrix_outputs(matrix)));
    return matrix;
}

const fr_matrix *fr_reader_matrix(fr_tower_reader *r, const fr_tensor *tensor)
{
    if (!tensor) return NULL;
    return fr_reader_note(r, fr_weights_add_matrix(r->weights, tensor, tensor->type, FR_HOST));
}

const fr_vector *fr_reader_vector(fr_tower_reader *r, const fr_tensor *tensor, fr_adjust_fn adjust)
{
    if (!tensor) return NULL;
    use_of(r, tensor)->adjust = adjust;
    return made(r, fr_weights_add_vector(r->weights, tensor, adjust, FR_HOST));
}

static const fr_vector *read_vector(fr_tower_reader *r, fr_spellings name, const char *suffix,
                                    size_t size)
{
    return fr_reader_vector(r, fr_reader_take(r, name, suffix, size, 1), NULL);
}

fr_vit_linear fr_read_linear(fr_tower_reader *r, fr_spellings name, size_t inputs, size_t outputs,
                             bool biased)
{
    const fr_matrix *matrix =
        fr_reader_matrix(r, fr_reader_take(r, name, ".weight", inputs, outputs));
    return (fr_vit_linear){matrix, .bias = biased ? read_vector(r, name, ".bias", outputs) : NULL};
}

void fr_read_up_and_down(fr_tower_reader *r, fr_spellings up, fr_spellings down, size_t width,
                         size_t hidden, fr_vit_mlp *mlp)
{
    const fr_tensor *named_up = fr_is_gguf(&r->config) ? fr_reader_find(r, up, ".weight") : NULL;
    const bool exchanged = named_up && width != hidden && named_up->shape[0] == hidden;
    mlp->up = fr_read_linear(r, exchanged ? down : up, width, hidden, true);
    mlp->down = fr_read_linear(r, exchanged ? up : down, hidden, width, true);
}

void fr_read_fused_heads(fr_tower_reader *r, fr_spellings name, size_t width, fr_vit_layer *layer)
{
    fr_vit_linear *const parts[] = {&layer->query, &layer->key, &layer->value};
    const fr_tensor *weight = fr_reader_take(r, name, ".weight", width, 3 * width);
    const fr_tensor *bias = fr_reader_take(r, name, ".bias", 3 * width, 1);
    if (bias && width % bias->type->block_size) refuse_shape(r, bias, width, 3);
    for (size_t i = 0; i < FR_COUNT_OF(parts); i++) {
        parts[i]->matrix = fr_reader_matrix(r, cut_rows(r, weight, width, i * width, width));
        parts[i]->bias = fr_reader_vector(r, cut_rows(r, bias, width, i, 1), NULL);
    }
}

fr_vit_norm fr_read_norm(fr_tower_reader *r, fr_spellings name, size_t width, float epsilon,
                         bool biased)
{
    const fr_vector *weight = read_vector(r, name, ".weight", width);
    return (fr_vit_norm){weight, biased ? read_vector(r, name, ".bias", width) : NULL, epsilon};
}

/* ---- Floats that the host reads ---- */

typedef struct fr_float_table {
    const fr_tensor *tensor;
    float *values;
    struct fr_float_table *next;
} float_table;

static float_table *add_table(fr_tower_reader *r, const fr_tensor *tensor, float *values)
{
    float_table *table = tensor ? fr_reader_alloc(r, 1, sizeof *table) : NULL;
    if (!table) return NULL;
    *table = (float_table){tensor, values, r->tables};
    r->table_bytes += tensor->shape[0] * tensor->shape[1] * sizeof(float);
    return r->tables = table;
}

const float *const *fr_reader_floats(fr_tower_reader *r, const fr_tensor *tensor)
{
    const float_table *table = add_table(r, tensor, NULL);
    return table ? (const float *const *)&table->values : NULL;
}

void fr_read_number(fr_tower_reader *r, fr_spellings name, const char *suffix, float *number)
{
    add_table(r, fr_reader_take(r, name, suffix, 1, 1), number);
}

static fr_status load_table(float_table *table, fr_arena *arena, fr_error *error)
{
    enum { ROWS_AT_ONCE = 256 };
    const fr_tensor *tensor = table->tensor;
    const size_t width = tensor->shape[0], rows = tensor->shape[1];
    const size_t row_bytes = fr_type_bytes(tensor->type, width);
    if (!table->values) table->values = fr_arena_alloc(arena, rows * width, sizeof(float));
    uint8_t *stored = table->values ? fr_alloc(FR_MIN(rows, ROWS_AT_ONCE), row_bytes) : NULL;
    fr_status status = stored ? FR_OK : fr_fail_memory(error);
    for (size_t row = 0; row < rows && status == FR_OK; row += ROWS_AT_ONCE) {
        const size_t count = FR_MIN(rows - row, ROWS_AT_ONCE);
        status = fr_file_read(tensor->file, tensor->offset + row * row_bytes, stored,
                              count * row_bytes, error);
        if (status == FR_OK)
            fr_type_decode(tensor->type, stored, count * width, table->values + row * width);
    }
    fr_free(stored);
    return status;
}

fr_status fr_float_tables_load(float_table *tables, fr_arena *arena, fr_error *error)
{
    for (float_table *table = tables; table; table = table->next)
        FR_TRY(load_table(table, arena, error));
    return FR_OK;
}

/* ---- Settings ---- */

size_t fr_read_outer_count(fr_tower_reader *r, fr_config_key key, size_t fallback, size_t most)
{
    const fr_json **scope = &r->config.scopes[FR_SCOPE_OUTER], *own = *scope;
    *scope = r->config.checkpoint->settings;
    const size_t count = fr_config_count(&r->config, key, fallback, most);
    *scope = own;
    return count;
}

void fr_read_activation(fr_tower_reader *r, const char *key, const char *fallback, bool gated,
                        fr_vit_mlp *mlp)
{
    static const char TANH_NAMES[] = "gelu_pytorch_tanh gelu_new gelu_fast gelu_python_tanh";
    fr_config *s = &r->config;
    const fr_json *stated = fr_config_value(s, (fr_config_key){NULL, key});
    const char *name = fr_json_string(stated, stated ? "" : fallback);
    if (fr_config_flag(s, (fr_config_key){"use_gelu", NULL}, false)) name = "gelu_pytorch_tanh";
    if (fr_config_flag(s, (fr_config_key){"use_silu", NULL}, false)) name = "silu";

    if (fr_words_have(TANH_NAMES, name)) {
        mlp->gating = FR_GELU;
        mlp->nonlinearity = FR_TANH_GELU;
    } else if (gated && fr_words_have("silu swish", name)) {
        mlp->gating = FR_SILU;
    } else if (!gated && fr_words_have("gelu quick_gelu", name)) {
        mlp->nonlinearity = strcmp(name, "gelu") == 0 ? FR_ERF_GELU : FR_QUICK_GELU;
    } else {
        fr_config_fail(s, FR_ERR_UNSUPPORTED,
                       "the vision tower's activation '%.100s' is not supported", name);
    }
}

void fr_check_vit_heads(fr_tower_reader *r, const fr_vit *vit)
{
    if (!vit->layers) return;
    if (vit->heads % vit->kv_heads || !vit->head_size || vit->head_size > FR_MAX_HEAD_SIZE ||
        (vit->rope_base != 0 && vit->head_size % 4)) {
        fr_config_fail(&r->config, FR_ERR_MALFORMED,
                       "the vision tower cannot have %zu heads of size %zu over %zu KV heads",
                       vit->heads, vit->head_size, vit->kv_heads);
    }
}

/* Every key of a GGUF file's tower is about its arithmetic, or about its processor. */
static void refuse_unread_keys(fr_config *s)
{
    static const char HARMLESS[] =
        "projector_type projection_dim image_size image_mean image_std image_min_pixels "
        "image_max_pixels preproc_image_size min_pixels max_pixels shortest_edge longest_edge";
    const fr_config_name start = fr_config_name_of(s, (fr_config_key){"vision.", NULL});
    const fr_json *all = s->checkpoint->settings;
    for (const fr_json_member *m = all->members; m < all->members + all->count; m++) {
        if (!fr_text_starts_with(m->key, start.text) || fr_config_was_read(s, &m->value)) continue;
        const bool is_off = !fr_json_bool(&m->value, fr_json_number(&m->value, 1) != 0);
        if (is_off || fr_words_have(HARMLESS, m->key + strlen(start.text))) continue;
        fr_config_fail(s, FR_ERR_UNSUPPORTED,
                       "the setting %.100s is not supported, and ignoring it could change the "
                       "answers",
                       m->key);
    }
}

void fr_reader_finish(fr_tower_reader *r)
{
    fr_config *s = &r->config;
    const fr_config_key channels = {"vision.num_channels", "num_channels"};
    if (fr_config_count(s, channels, 3, 3) != 3)
        fr_config_fail(s, FR_ERR_UNSUPPORTED, "the setting %s is not 3",
                       fr_config_name_of(s, channels).text);
    (fr_is_gguf(s) ? refuse_unread_keys : fr_refuse_unread)(s);
    for (size_t i = 0; i < s->checkpoint->tensor_count && s->status == FR_OK; i++) {
        const char *name = s->checkpoint->tensors[i].name;
        if (!r->uses[i].name && !r->uses[i].spare && within_tower(r, name) &&
            !strstr(name, ".inv_freq"))
            fr_config_fail(s, FR_ERR_MALFORMED, "tensor %s has no place in the vision tower", name);
    }
}

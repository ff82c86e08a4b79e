#include "model/load/binder.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/alloc.h"
#include "base/text.h"

bool fr_output_is_tied(const fr_config *config)
{
    const fr_json *tied = fr_config_value(config, (fr_config_key){NULL, "tie_word_embeddings"});
    return !fr_find_tensor(config, fr_place_at(FR_ROLE_OUTPUT, 0)) && fr_json_bool(tied, true);
}

static fr_binding *binding_of(const fr_binder *binder, const fr_tensor *tensor)
{
    return &binder->bindings[tensor - binder->config->checkpoint->tensors];
}

void fr_bind_record(fr_binder *binder, const fr_tensor *tensor, fr_place place,
                    const fr_type_info *type)
{
    *binding_of(binder, tensor) = (fr_binding){.place = place, .type = type};
}

void fr_bind_spare(fr_binder *binder, fr_place place)
{
    const fr_tensor *tensor = fr_find_tensor(binder->config, place);
    if (tensor) *binding_of(binder, tensor) = (fr_binding){.place = place, .spare = true};
}

const void *fr_bind_made(fr_binder *binder, const void *made)
{
    if (!made) fr_config_fail_memory(binder->config);
    return made;
}

static uint64_t rows_of(const fr_tensor *tensor)
{
    uint64_t rows = 1;
    for (size_t d = 1; d < tensor->dims; d++) rows *= tensor->shape[d];
    return rows;
}

/* No spelling is the usual one for a head's tensors, or an embedder's. */
static const fr_tensor *miss_any_spelling(fr_config *s, fr_place place)
{
    fr_buffer names = {0};
    for (size_t i = 0; fr_spell_tensor(s, place, i).text[0]; i++)
        fr_buffer_printf(&names, "%s%s", i ? " or " : "", fr_spell_tensor(s, place, i).text);
    fr_config_fail(s, FR_ERR_MALFORMED, "tensor %s is missing", fr_buffer_text(&names));
    fr_buffer_free(&names);
    return NULL;
}

/* With `flat`, only the count of elements matters. */
static const fr_tensor *find_shaped(fr_config *s, fr_place place, size_t inputs, size_t rows,
                                    bool flat)
{
    const fr_tensor *tensor = s->status == FR_OK ? fr_find_tensor(s, place) : NULL;
    if (!tensor && (place.role >= FR_ROLE_HEAD_FUSION || s->embeds))
        return miss_any_spelling(s, place);
    if (!tensor) {
        fr_config_fail(s, FR_ERR_MALFORMED, "tensor %s is missing",
                       fr_spell_tensor(s, place, 0).text);
        return NULL;
    }
    const bool fits = flat ? tensor->shape[0] * rows_of(tensor) == inputs
                           : tensor->shape[0] == inputs && rows_of(tensor) == rows;
    if (tensor->grid ? flat : !fr_type_can_decode(tensor->type)) {
        fr_config_fail(s, FR_ERR_UNSUPPORTED, "tensor %s has the unsupported type %s", tensor->name,
                       tensor->type->name);
    } else if (!fits) {
        fr_config_fail(s, FR_ERR_MALFORMED,
                       "tensor %s has %" PRIu64 " rows of %" PRIu64
                       ", but the settings call for %zu of %zu",
                       tensor->name, rows_of(tensor), tensor->shape[0], rows, inputs);
    }
    return s->status == FR_OK ? tensor : NULL;
}

static const fr_tensor *view_of(fr_binder *binder, const fr_tensor *tensor, size_t first,
                                size_t width, size_t rows)
{
    fr_tensor *view = fr_arena_alloc(binder->arena, 1, sizeof *view);
    if (!fr_bind_made(binder, view)) return NULL;
    *view = *tensor;
    view->dims = 2;
    for (size_t d = 0; d < FR_MAX_DIMS; d++) view->shape[d] = d == 0 ? width : d == 1 ? rows : 1;
    view->offset += fr_type_bytes(tensor->type, first);
    view->bytes = fr_type_bytes(tensor->type, width * rows);
    return view;
}

const fr_tensor *fr_tensor_rows(fr_binder *binder, const fr_tensor *tensor, size_t first,
                                size_t count)
{
    return view_of(binder, tensor, first * tensor->shape[0], tensor->shape[0], count);
}

static const fr_tensor *bind_floats(fr_binder *binder, fr_place place, size_t size)
{
    const fr_tensor *tensor = find_shaped(binder->config, place, size, 1, true);
    if (tensor) fr_bind_record(binder, tensor, place, fr_type_by_number(FR_TYPE_F32));
    return tensor;
}

fr_priority fr_bind_priority(const fr_binder *binder, fr_place place)
{
    if (place.role == FR_ROLE_OUTPUT || place.role == FR_ROLE_OUTPUT_NORM) return SIZE_MAX;
    if (place.role >= FR_ROLE_ATTENTION_NORM) return fr_cut_after(place.layer + 1);
    /* An embedding is only worth a GPU's scarce memory if it is the output layer too. */
    const bool tied = !binder->config->embeds && fr_output_is_tied(binder->config);
    return tied ? SIZE_MAX : fr_cut_after(0);
}

static const fr_vector *add_vector(fr_binder *binder, fr_place place, const fr_tensor *tensor,
                                   size_t first, size_t size, fr_adjust_fn adjust)
{
    const fr_tensor *view = view_of(binder, tensor, first, size, 1);
    return view ? fr_bind_made(binder, fr_weights_add_vector(binder->weights, view, adjust,
                                                             fr_bind_priority(binder, place)))
                : NULL;
}

const fr_vector *fr_bind_adjusted(fr_binder *binder, fr_place place, size_t size,
                                  fr_adjust_fn adjust)
{
    const fr_tensor *tensor = bind_floats(binder, place, size);
    if (!tensor) return NULL;
    binding_of(binder, tensor)->adjust = adjust;
    return add_vector(binder, place, tensor, 0, size, adjust);
}

const fr_vector *fr_bind_vector(fr_binder *binder, fr_place place, size_t size)
{
    return fr_bind_adjusted(binder, place, size, NULL);
}

static void add_one(float *values, size_t count)
{
    for (size_t i = 0; i < count; i++) values[i] += 1;
}

const fr_vector *fr_bind_norm(fr_binder *binder, fr_place place, size_t size)
{
    return fr_bind_adjusted(binder, place, size,
                            binder->shape->zero_centred_norms ? add_one : NULL);
}

float fr_bind_number(fr_binder *binder, fr_place place)
{
    fr_config *s = binder->config;
    const fr_tensor *tensor = bind_floats(binder, place, 1);
    if (!tensor || s->checkpoint->is_start) return 1;
    uint64_t stored = 0; /* no type takes more */
    float number = 1;
    s->status = fr_file_read(tensor->file, tensor->offset, &stored, tensor->bytes, s->error);
    fr_type_decode(tensor->type, (const uint8_t *)&stored, 1, &number);
    if (!isfinite(number))
        fr_config_fail(s, FR_ERR_MALFORMED, "tensor %s is not finite", tensor->name);
    return number;
}

static const fr_type_info *type_as_read(const fr_tensor *tensor)
{
    const fr_view row = fr_view_rows(tensor, 0, 1);
    return fr_view_type(&row);
}

const fr_tensor *fr_bind_tensor(fr_binder *binder, fr_place place, size_t inputs, size_t rows,
                                const fr_type_info **type)
{
    const fr_tensor *tensor = find_shaped(binder->config, place, inputs, rows, false);
    if (!tensor) return NULL;
    *type = type_as_read(tensor);
    if (binder->recipe && tensor->type->type != FR_TYPE_MXFP4) { /* gpt-oss was trained in it */
        fr_place use = place;
        if (place.role == FR_ROLE_EMBEDDING && fr_output_is_tied(binder->config))
            use.role = FR_ROLE_OUTPUT;
        *type = fr_recipe_type(binder->recipe, use, binder->shape->layers, inputs);
        if (*type != tensor->type && tensor->type->block_size > 1) {
            fr_config_fail(
                binder->config, FR_ERR_ARGUMENT,
                "tensor %s is already quantised (%s); quantising to %s needs float weights",
                tensor->name, tensor->type->name, binder->recipe->name);
            return NULL;
        }
    }
    fr_bind_record(binder, tensor, place, *type);
    return tensor;
}

static const fr_matrix *add_matrix(fr_binder *binder, fr_place place, const fr_tensor *tensor,
                                   size_t first, size_t outputs, const fr_type_info *type)
{
    const fr_tensor *view = fr_tensor_rows(binder, tensor, first, outputs);
    return view ? fr_bind_made(binder, fr_weights_add_matrix(binder->weights, view, type,
                                                             fr_bind_priority(binder, place)))
                : NULL;
}

const fr_matrix *fr_bind_matrix(fr_binder *binder, fr_place place, size_t inputs, size_t outputs)
{
    const fr_type_info *type = NULL;
    const fr_tensor *tensor = fr_bind_tensor(binder, place, inputs, outputs, &type);
    return tensor ? add_matrix(binder, place, tensor, 0, outputs, type) : NULL;
}

const fr_matrix *fr_bind_lookup(fr_binder *binder, fr_role role, size_t rows)
{
    const fr_place place = fr_place_at(role, 0);
    const fr_tensor *tensor = find_shaped(binder->config, place, binder->shape->width, rows, false);
    if (!tensor) return NULL;
    fr_bind_record(binder, tensor, place, type_as_read(tensor));
    const fr_tensor *view = fr_tensor_rows(binder, tensor, 0, rows);
    return view ? fr_bind_made(binder,
                               fr_weights_add_table(binder->weights, view, type_as_read(view)))
                : NULL;
}

/* config.json says so for queries, keys and values. Otherwise the tensor tells. */
static bool has_bias(const fr_binder *binder, fr_place bias)
{
    const bool present = fr_find_tensor(binder->config, bias);
    if (bias.role < FR_ROLE_QUERY || bias.role > FR_ROLE_QKV) return present;
    return binder->shape->always_biased ||
           fr_config_flag(binder->config, (fr_config_key){NULL, "attention_bias"}, present);
}

void fr_bind_fused(fr_binder *binder, fr_place place, size_t inputs, const size_t *outputs,
                   fr_linear *const *linears, size_t count)
{
    size_t total = 0;
    for (size_t i = 0; i < count; i++) total += outputs[i];
    const fr_type_info *type = NULL;
    const fr_tensor *weights = fr_bind_tensor(binder, place, inputs, total, &type);
    place.bias = true;
    const bool gated = place.role == FR_ROLE_GATE_UP; /* that product takes no biases */
    const fr_tensor *biases =
        !gated && has_bias(binder, place) ? bind_floats(binder, place, total) : NULL;
    if (biases && count > 1 && biases->type->block_size > 1)
        fr_config_fail(binder->config, FR_ERR_UNSUPPORTED, "%s is quantised", biases->name);
    for (size_t i = 0, first = 0; weights && i < count; first += outputs[i++]) {
        linears[i]->matrix = add_matrix(binder, place, weights, first, outputs[i], type);
        if (biases) linears[i]->bias = add_vector(binder, place, biases, first, outputs[i], NULL);
    }
}

fr_linear fr_bind_linear(fr_binder *binder, fr_place place, size_t inputs, size_t outputs)
{
    fr_linear linear = {0};
    fr_bind_fused(binder, place, inputs, &outputs, (fr_linear *[]){&linear}, 1);
    return linear;
}

static const char *after(const char *text, const char *prefix)
{
    return text && strncmp(text, prefix, strlen(prefix)) == 0 ? text + strlen(prefix) : NULL;
}

/* Rotary tables, ranges for rounding inputs and KV to types that we do not use, a folder's towers
 * that see or hear, and layers that predict further tokens. */
static bool is_spare(const fr_binder *binder, const char *name)
{
    const fr_config *s = binder->config;
    if (after(name, "rope_freqs.") || after(name, "rope_factors_") || strstr(name, ".rotary_emb."))
        return true;
    if (fr_is_gguf(s) &&
        (fr_text_ends_with(name, ".input_scale") || fr_text_ends_with(name, ".k_scale") ||
         fr_text_ends_with(name, ".v_scale")))
        return true;
    if (after(name, "visual.") || after(name, "model.visual.")) return true;
    if (!fr_is_gguf(s) && !after(name, s->root) && !strstr(name, "lm_head."))
        return s->scopes[FR_SCOPE_TEXT] || after(name, "mtp.");
    const char *number =
        fr_is_gguf(s) ? after(name, "blk.") : after(after(name, s->root), "layers.");
    const size_t layer = number ? strtoull(number, NULL, 10) : 0;
    return layer >= binder->shape->layers &&
           layer - binder->shape->layers < binder->shape->mtp_layers;
}

void fr_refuse_matrix_scale(fr_config *config, const char *name)
{
    if (!fr_is_gguf(config) || !fr_text_ends_with(name, ".scale")) return;
    fr_config_fail(config, FR_ERR_UNSUPPORTED,
                   "tensor %s scales a whole matrix, as in NVFP4 files, which is not "
                   "supported; use a file of another type, such as Q4_K_M or Q8_0",
                   name);
}

void fr_bind_finish(fr_binder *binder)
{
    fr_config *s = binder->config;
    for (size_t i = 0; i < s->checkpoint->tensor_count; i++) {
        const char *name = s->checkpoint->tensors[i].name;
        fr_binding *binding = &binder->bindings[i];
        if (binding->type || binding->spare) continue;
        binding->spare = is_spare(binder, name);
        if (binding->spare) continue;
        fr_refuse_matrix_scale(s, name);
        fr_config_fail(s, FR_ERR_MALFORMED, "tensor %s has no place in a %s model of %zu layers",
                       name, s->architecture, binder->shape->layers);
    }
}

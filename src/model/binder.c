#include "model/binder.h"

#include <inttypes.h>
#include <string.h>

#include "model/rope.h"

static const fr_tensor *find(const fr_settings *settings, fr_place place)
{
    const fr_checkpoint *checkpoint = settings->checkpoint;
    return fr_checkpoint_find(checkpoint, fr_place_name(place, checkpoint->format).text);
}

bool fr_output_is_tied(const fr_settings *settings)
{
    const fr_json *tied = fr_setting(settings, (fr_key){NULL, "tie_word_embeddings"});
    return !find(settings, (fr_place){.role = FR_ROLE_OUTPUT}) && fr_json_bool(tied, true);
}

static const fr_tensor *find_shaped(fr_settings *s, fr_place place, size_t inputs, size_t outputs)
{
    const fr_tensor *tensor = find(s, place);
    if (!tensor) {
        fr_settings_fail(s, FR_ERR_MALFORMED, "tensor %s is missing",
                         fr_place_name(place, s->checkpoint->format).text);
        return NULL;
    }
    uint64_t rows = 1;
    for (size_t d = 1; d < tensor->dims; d++) rows *= tensor->shape[d];
    if (!fr_type_can_decode(tensor->type)) {
        fr_settings_fail(s, FR_ERR_UNSUPPORTED, "tensor %s has the unsupported type %s",
                         tensor->name, tensor->type->name);
    } else if (tensor->shape[0] != inputs || tensor->shape[1] != outputs || rows != outputs) {
        fr_settings_fail(s, FR_ERR_MALFORMED,
                         "tensor %s has %" PRIu64 " rows of %" PRIu64
                         ", but the settings call for %zu of %zu",
                         tensor->name, rows, tensor->shape[0], outputs, inputs);
    }
    return s->status == FR_OK ? tensor : NULL;
}

static void record(fr_binder *binder, const fr_tensor *tensor, fr_binding binding,
                   const void *added)
{
    binder->bindings[tensor - binder->settings->checkpoint->tensors] = binding;
    if (!added) binder->settings->status = fr_fail_memory(binder->settings->error);
}

const fr_vector *fr_bind_vector(fr_binder *binder, fr_place place, size_t size)
{
    const fr_tensor *tensor = find_shaped(binder->settings, place, size, 1);
    if (!tensor) return NULL;
    const fr_vector *vector = fr_weights_add_vector(binder->weights, tensor, NULL);
    record(binder, tensor, (fr_binding){place, fr_type_by_number(FR_TYPE_F32)}, vector);
    return vector;
}

const fr_matrix *fr_bind_matrix(fr_binder *binder, fr_place place, size_t inputs, size_t outputs)
{
    const fr_tensor *tensor = find_shaped(binder->settings, place, inputs, outputs);
    if (!tensor) return NULL;
    const fr_type_info *type = tensor->type;
    if (binder->recipe) {
        fr_place use = place;
        if (place.role == FR_ROLE_EMBEDDING && fr_output_is_tied(binder->settings))
            use.role = FR_ROLE_OUTPUT;
        type = fr_recipe_type(binder->recipe, use, binder->shape->layers, inputs);
    }
    if (type != tensor->type && tensor->type->block_size > 1) {
        fr_settings_fail(
            binder->settings, FR_ERR_ARGUMENT,
            "tensor %s is already quantised (%s); quantising to %s needs float weights",
            tensor->name, tensor->type->name, binder->recipe->name);
        return NULL;
    }
    const fr_matrix *matrix = fr_weights_add_matrix(binder->weights, tensor, type);
    record(binder, tensor, (fr_binding){place, type}, matrix);
    return matrix;
}

fr_linear fr_bind_linear(fr_binder *binder, fr_place place, size_t inputs, size_t outputs)
{
    const fr_key has_bias = {NULL, place.role == FR_ROLE_DOWN ? "mlp_bias" : "attention_bias"};
    fr_linear linear = {fr_bind_matrix(binder, place, inputs, outputs), NULL};
    place.bias = true;
    if (fr_json_bool(fr_setting(binder->settings, has_bias), find(binder->settings, place)))
        linear.bias = fr_bind_vector(binder, place, outputs);
    return linear;
}

void fr_bind_finish(fr_binder *binder)
{
    fr_settings *s = binder->settings;
    for (size_t i = 0; i < s->checkpoint->tensor_count; i++) {
        const char *name = s->checkpoint->tensors[i].name;
        /* Older checkpoints saved the rotary table, which the settings determine. */
        const bool rotary = strcmp(name, FR_ROPE_DIVISORS) == 0 || strstr(name, ".rotary_emb.");
        if (binder->bindings[i].type || rotary) continue;
        fr_settings_fail(s, FR_ERR_MALFORMED, "tensor %s has no place in a %s model of %zu layers",
                         name, s->architecture, binder->shape->layers);
    }
}

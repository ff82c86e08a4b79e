/* The layer for multi-token prediction that GLM-4.5, DeepSeek-V3, Qwen3.5 and Nemotron 3 ship. It
 * is one of the family's own layers. Of several, the first serves for every depth. */
#include <stdio.h>
#include <string.h>

#include "base/alloc.h"
#include "model/heads/head.h"

/* What comes before the names of the layer's tensors, and of those around it. */
typedef struct prefixes {
    char layer[64];
    char outer[64];
    const char *ffn; /* or NULL; of the experts and the last norm, if they are a second layer */
} prefixes;

static bool has_fusion(fr_config s, const char *prefix)
{
    s.block = prefix;
    return fr_find_tensor(&s, fr_place_at(FR_ROLE_HEAD_FUSION, 0)) != NULL;
}

/* The number after the model's own last layer. */
static size_t layer_number(const fr_checkpoint *checkpoint)
{
    fr_config s = fr_config_of(checkpoint, NULL);
    s.architecture = fr_json_string(fr_json_get(checkpoint->settings, "general.architecture"), "");
    fr_shape shape = {0};
    fr_shape_count_layers(&s, &shape);
    return shape.layers;
}

static bool find_layer(const fr_checkpoint *checkpoint, prefixes *found)
{
    static const prefixes APART[] = {{"mtp.layers.0.", "mtp.", NULL},
                                     {"model.mtp.layers.0.", "model.mtp.", NULL},
                                     {"mtp.layers.0.", "mtp.layers.0.", "mtp.layers.1."}};
    const fr_config s = fr_config_of(checkpoint, NULL);
    for (size_t i = 0; i < FR_COUNT_OF(APART); i++) {
        *found = APART[i];
        if (has_fusion(s, found->outer)) return true;
    }
    found->ffn = NULL;
    snprintf(found->layer, sizeof found->layer, "%s%s.%zu.", fr_is_gguf(&s) ? "" : s.root,
             fr_is_gguf(&s) ? "blk" : "layers", layer_number(checkpoint));
    memcpy(found->outer, found->layer, sizeof found->outer);
    return has_fusion(s, found->outer);
}

bool fr_has_mtp(const fr_checkpoint *checkpoint)
{
    prefixes found;
    return find_layer(checkpoint, &found);
}

static bool holds(const fr_checkpoint *checkpoint)
{
    const fr_config s = fr_config_of(checkpoint, NULL);
    return !fr_find_tensor(&s, fr_place_at(FR_ROLE_ATTENTION_NORM, 0)) && fr_has_mtp(checkpoint);
}

/* Keeps the sizes of the last layer that has a feed-forward block. Even in a hybrid, this one
 * attends to the whole text. */
static void keep_one_layer(fr_shape *shape)
{
    fr_layer_shape *layer = &shape->layer[shape->layers - 1];
    while (layer->only_mixes && layer > shape->layer) layer--;
    shape->layer = layer;
    if (!fr_layer_attends(layer)) layer->kind = FR_ATTENTION;
    layer->kv_source = 0;
    layer->windowed = shape->rope.own_in_windows = false;
    shape->layers = 1;
    shape->window = shape->layer_input_width = 0;
    shape->recurrent = (fr_recurrent_shape){0};
}

static void read_layer(fr_draft_head *head, fr_binder *binder)
{
    fr_config *s = binder->config;
    fr_shape *shape = &head->shape;
    const fr_model *target = head->target;
    const fr_family *family = fr_read_family_shape(s, target->shape.vocabulary, target->long_rope,
                                                   &head->arena, shape, head->network.rope);
    if (s->status != FR_OK) return;
    head->architecture = family->architecture;
    fr_head_check_target(head, s, shape->layers, shape->width, shape->vocabulary);
    keep_one_layer(shape);
    fr_shape_check(s, shape);
    if (s->status == FR_OK) fr_network_bind_layers(&head->network, binder, &head->kv);
}

static void read_rest(fr_draft_head *head, fr_binder *binder)
{
    const size_t width = head->shape.width;
    head->captured = (fr_capture){1, {head->target->shape.layers + 1}};
    head->embedded = head->shape.vocabulary;
    head->normed_result = true;
    head->token_norm = fr_bind_norm(binder, fr_place_at(FR_ROLE_HEAD_TOKEN_NORM, 0), width);
    head->state_norm = fr_bind_norm(binder, fr_place_at(FR_ROLE_HEAD_STATE_NORM, 0), width);
    head->fusion = fr_bind_linear(binder, fr_place_at(FR_ROLE_HEAD_FUSION, 0), 2 * width, width);
    if (binder->config->ffn_block) binder->config->block = binder->config->ffn_block;
    head->network.output_norm = fr_bind_optional_norm(binder, FR_ROLE_HEAD_OUTPUT_NORM);
    if (!head->network.output_norm) head->network.output_norm = head->target->network.output_norm;
    fr_head_bind_embedding(head, binder);
    fr_head_bind_output(head, binder);
}

static void read_head(fr_draft_head *head, fr_binder *binder, const char *layers)
{
    (void)layers;
    fr_config *s = binder->config;
    prefixes found;
    if (!find_layer(s->checkpoint, &found))
        fr_config_fail(s, FR_ERR_ARGUMENT, "this model has no MTP layer");
    s->block = found.layer;
    s->ffn_block = found.ffn;
    if (s->status == FR_OK) read_layer(head, binder);
    s->block = found.outer;
    if (s->status == FR_OK) read_rest(head, binder);
    s->block = s->ffn_block = NULL;
}

const fr_head_layout fr_mtp_layout = {"mtp", holds, read_head, .takes_layers = false};

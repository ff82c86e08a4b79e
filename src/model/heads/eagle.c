/* EAGLE heads (arXiv:2401.15077, 2503.01840): the original layout, which SpecForge and DeepSpec
 * share, that of the speculators library, Model-Optimizer's, and llama.cpp's GGUF. */
#include <string.h>

#include "base/alloc.h"
#include "base/text.h"
#include "model/heads/head.h"

enum { USUAL_LAYERS = 3 };

static const char ARCHITECTURE[] = "eagle3";
static const fr_config_key DRAFT_VOCABULARY = {NULL, "draft_vocab_size"};

static const fr_config_key NESTED = {NULL, "eagle_config"};

static const fr_json *nested(const fr_config *s, const char *name)
{
    return fr_json_get(fr_config_value(s, NESTED), name);
}

static bool nested_flag(fr_config *s, const char *name, bool fallback)
{
    const fr_json *value = nested(s, name);
    if (value && value->kind != FR_JSON_BOOL) {
        fr_config_fail(s, FR_ERR_MALFORMED, "the setting %s.%s is not true or false", NESTED.config,
                       name);
    }
    return fr_json_bool(value, fallback);
}

/* Otherwise it reads only the target's last state, after its norm. */
static bool reads_several_layers(fr_config *s)
{
    return nested_flag(s, "use_aux_hidden_state", true);
}

/* Leaves the settings at the tensors around the layer. */
static bool find_root(fr_config *s)
{
    static const char *const ROOTS[] = {"", "model."};
    for (size_t i = 0; i < FR_COUNT_OF(ROOTS); i++) {
        s->block = s->root = ROOTS[i];
        if (fr_find_tensor(s, fr_place_at(FR_ROLE_HEAD_FUSION, 0))) return true;
    }
    return false;
}

/* As the speculators library names it, or "" if the settings do not tell. */
static const char *stated_kind(const fr_config *s)
{
    const bool third = fr_is_gguf(s) || fr_config_value(s, DRAFT_VOCABULARY);
    return fr_json_string(fr_config_value(s, (fr_config_key){NULL, "speculators_model_type"}),
                          third ? ARCHITECTURE : "");
}

static bool holds(const fr_checkpoint *checkpoint)
{
    fr_config s = fr_config_of(checkpoint, NULL);
    if (!fr_is_gguf(&s)) return *stated_kind(&s) || find_root(&s);
    const fr_json *name = fr_json_get(checkpoint->settings, "general.architecture");
    return strcmp(fr_json_string(name, ""), ARCHITECTURE) == 0;
}

static const char *find_layer(fr_config s)
{
    static const char *const LAYERS[] = {"blk.0.",       "layers.0.",       "model.layers.0.",
                                         "transformer.", "model.midlayer.", "midlayer."};
    for (size_t i = 0; i < FR_COUNT_OF(LAYERS); i++) {
        s.block = LAYERS[i];
        if (fr_find_tensor(&s, fr_place_at(FR_ROLE_ATTENTION_OUTPUT, 0))) return s.block;
    }
    return fr_is_gguf(&s) ? LAYERS[0] : LAYERS[1];
}

/* The part of reading that needs no target. `embedded` is as for fr_shape_read. */
static void read_shape(fr_draft_head *head, fr_config *s, size_t embedded, bool long_rope)
{
    fr_shape *shape = &head->shape;
    s->architecture = ARCHITECTURE;
    const char *kind = stated_kind(s);
    const bool third = strcmp(kind, ARCHITECTURE) == 0;
    if (*kind && !third && strcmp(kind, "eagle") != 0) {
        fr_config_fail(
            s, FR_ERR_UNSUPPORTED,
            "heads of the type '%s' are not supported, only eagle, eagle3, dflash and dspark",
            kind);
    }
    *shape = fr_shape_read(s, embedded, &head->arena);
    if (shape->layers != 1) {
        fr_config_fail(s, FR_ERR_UNSUPPORTED,
                       "this head has %zu layers, but only EAGLE heads of one layer are supported",
                       shape->layers);
    }
    if (s->status != FR_OK) return;
    shape->rope.adjacent = fr_is_gguf(s);
    shape->qk_norms = fr_find_tensor(s, fr_place_at(FR_ROLE_QUERY_NORM, 0));
    shape->doubled_input = (third && reads_several_layers(s)) ||
                           fr_find_tensor(s, fr_place_at(FR_ROLE_HEAD_STATE_NORM, 0));
    shape->unnormed_input =
        shape->doubled_input || !fr_find_tensor(s, fr_place_at(FR_ROLE_ATTENTION_NORM, 0));
    fr_shape_read_windows(s, shape, 0);
    fr_shape_read_partial_rope(s, shape);
    if (fr_config_value(s, (fr_config_key){"rope.dimension_sections", "mrope_section"}))
        shape->rope.axis_order = head->target->shape.rope.axis_order;
    fr_shape_check(s, shape);
    fr_rope_read(s, shape, long_rope, head->network.rope);
    head->embedded = shape->vocabulary;
}

static fr_status check(fr_config *config)
{
    fr_draft_head head = {0};
    read_shape(&head, config, 1, false);
    fr_arena_free(&head.arena);
    return config->status;
}

/* ---- Which of the target's states it reads ---- */

static void read_given_layers(fr_draft_head *head, fr_config *s, const char *list)
{
    int64_t layers[FR_MAX_CAPTURED + 1]; /* one too many is refused as a head's own would be */
    const size_t count = fr_text_numbers(list, layers, FR_COUNT_OF(layers));
    if (count == 0)
        fr_config_fail(s, FR_ERR_ARGUMENT, "expected layers to read such as 2,16,29, but got '%s'",
                       list);
    for (size_t i = 0; i < count; i++) fr_head_capture(head, s, layers[i]);
}

/* SpecForge and Model-Optimizer number the layers whose outputs they take. Others write the same
 * key as vLLM numbers it, by inputs, which shows if they name the last output or the usual list. */
static bool numbers_outputs(const fr_draft_head *head, const fr_capture *usual)
{
    const fr_capture *own = &head->captured;
    for (size_t i = 0; i < own->count; i++) {
        if (own->layer[i] == head->target->shape.layers) return false;
    }
    return own->count != usual->count ||
           memcmp(own->layer, usual->layer, own->count * sizeof *own->layer) != 0;
}

static void read_stated_layers(fr_draft_head *head, fr_config *s)
{
    const fr_config_key key = {"target_layers", "eagle_aux_hidden_state_layer_ids"};
    const fr_json *outer = fr_config_value(s, key);
    const fr_json *inner = outer ? NULL : nested(s, key.config);
    if (outer || inner) {
        fr_head_capture_list(head, s, key, outer ? outer : inner, false);
    } else {
        const fr_config_key deepspecs = {NULL, "target_layer_ids"};
        fr_head_capture_list(head, s, deepspecs, fr_config_value(s, deepspecs), true);
    }
    const size_t layers = head->target->shape.layers;
    const fr_capture usual = {USUAL_LAYERS, {2, layers / 2, layers - 3}};
    if (head->captured.count == 0) {
        for (size_t i = 0; i < usual.count; i++) fr_head_capture(head, s, (int64_t)usual.layer[i]);
    } else if (inner && numbers_outputs(head, &usual)) {
        for (size_t i = 0; i < head->captured.count; i++) head->captured.layer[i]++;
    }
}

/* ---- Its tensors ---- */

static bool is_on(fr_config *s, const char *name)
{
    return fr_config_flag(s, (fr_config_key){name, name}, false);
}

/* Files need not state the target's width, but the fusion's inputs show it. */
static size_t target_width(fr_config *s, const fr_shape *shape)
{
    const fr_tensor *fusion = fr_find_tensor(s, fr_place_at(FR_ROLE_HEAD_FUSION, 0));
    const bool shows =
        fusion && fusion->shape[0] % USUAL_LAYERS == 0 && fusion->shape[0] % shape->width != 0;
    const size_t usual = shows ? FR_MAX(1, fusion->shape[0] / USUAL_LAYERS) : shape->width;
    return fr_config_count(s, (fr_config_key){"target_hidden_size", "target_hidden_size"}, usual,
                           FR_MAX_WIDTH);
}

static void bind_capture_fusion(fr_draft_head *head, fr_binder *binder, const char *layers)
{
    fr_config *s = binder->config;
    const size_t width = head->target->shape.width;
    fr_head_check_target(head, s, 0, target_width(s, &head->shape), head->embedded);
    if (layers) {
        read_given_layers(head, s, layers);
    } else {
        read_stated_layers(head, s);
    }
    const size_t all = head->captured.count * width;
    const bool apart = is_on(s, "fc_norm");
    for (size_t i = 0; apart && i < head->captured.count; i++) {
        head->captured_norms[i] =
            fr_bind_norm(binder, (fr_place){FR_ROLE_HEAD_EACH_NORM, .expert = i}, width);
    }
    if (is_on(s, "norm_before_fc") || nested_flag(s, "norm_before_fc", false))
        head->captured_norm = fr_bind_norm(binder, fr_place_at(FR_ROLE_HEAD_CAPTURED_NORM, 0), all);
    head->capture_fusion =
        fr_bind_linear(binder, fr_place_at(FR_ROLE_HEAD_FUSION, 0), all, head->shape.width);
}

static void read_last_state(fr_draft_head *head, fr_config *s, const char *layers)
{
    fr_head_check_target(head, s, 0, head->shape.width, head->embedded);
    if (layers)
        fr_config_fail(
            s, FR_ERR_ARGUMENT,
            "this head reads only its model's last state, so it has no layers to choose");
    head->captured = (fr_capture){1, {head->target->shape.layers + 1}};
}

static void bind_third_version(fr_draft_head *head, fr_binder *binder, const char *layers)
{
    fr_config *s = binder->config;
    if (reads_several_layers(s)) {
        bind_capture_fusion(head, binder, layers);
    } else {
        read_last_state(head, s, layers);
        /* Beside such a layer, vLLM passes over one too. */
        if (head->shape.doubled_input) fr_bind_spare(binder, fr_place_at(FR_ROLE_HEAD_FUSION, 0));
    }
    head->normed_residual = is_on(s, "norm_before_residual");
    head->normed_result =
        is_on(s, "norm_output") || nested_flag(s, "return_hidden_post_norm", false);
    head->network.output_norm =
        fr_bind_norm(binder, fr_place_at(FR_ROLE_HEAD_OUTPUT_NORM, 0), head->shape.width);
}

static void bind_first_version(fr_draft_head *head, fr_binder *binder, const char *layers)
{
    fr_config *s = binder->config;
    const size_t width = head->shape.width;
    read_last_state(head, s, layers);
    head->token_norm = fr_bind_optional_norm(binder, FR_ROLE_HEAD_TOKEN_NORM);
    head->fusion = fr_bind_linear(binder, fr_place_at(FR_ROLE_HEAD_FUSION, 0), 2 * width, width);
    head->normed_result = true;
    head->network.output_norm = fr_bind_optional_norm(binder, FR_ROLE_HEAD_OUTPUT_NORM);
}

static void read_head(fr_draft_head *head, fr_binder *binder, const char *layers)
{
    fr_config *s = binder->config;
    s->architecture = ARCHITECTURE;
    if (!find_root(s)) s->root = "";
    const char *layer = s->block = find_layer(*s);
    read_shape(head, s, head->target->shape.vocabulary, head->target->long_rope);
    if (s->status != FR_OK) return;
    const bool third = head->shape.doubled_input || strcmp(stated_kind(s), ARCHITECTURE) == 0;
    head->architecture = third ? ARCHITECTURE : "eagle";

    s->block = s->root;
    (third ? bind_third_version : bind_first_version)(head, binder, layers);
    fr_head_bind_embedding(head, binder);
    s->block = layer;
    if (head->shape.doubled_input) {
        const size_t width = head->shape.width;
        head->token_norm = fr_bind_norm(binder, fr_place_at(FR_ROLE_ATTENTION_NORM, 0), width);
        head->state_norm = fr_bind_norm(binder, fr_place_at(FR_ROLE_HEAD_STATE_NORM, 0), width);
    }
    fr_network_bind_layers(&head->network, binder, &head->kv);

    s->block = "";
    fr_head_bind_tokens(head, binder);
    fr_head_bind_output(head, binder);
    fr_bind_finish(binder);
}

const fr_head_layout fr_eagle_layout = {"eagle", holds, read_head, .takes_layers = true,
                                        .check = check};

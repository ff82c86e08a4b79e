/* The files of block drafters: DFlash (arXiv:2602.06036), DSpark (arXiv:2607.05147) and DFlash2, as
 * z-lab, DeepSpec and the speculators library save them, and llama.cpp's GGUF. */
#include <math.h>
#include <string.h>

#include "base/alloc.h"
#include "base/file.h"
#include "model/heads/block.h"

enum { USUAL_ROWS = 16, MOST_RANK = 4096 };

static const char ARCHITECTURE[] = "dflash";
static const char GROUP[] = "dflash_config";

/* These number the layers whose outputs are read, and those the layers that the states enter. */
static const fr_config_key OUTPUTS = {NULL, "target_layer_ids"};
static const fr_config_key INPUTS = {"target_layers", "aux_hidden_state_layer_ids"};

static const fr_config_key RANK = {NULL, "markov_rank"};

static fr_config_key in_both(const char *name)
{
    return (fr_config_key){name, name};
}

static fr_config_key in_folder(const char *name)
{
    return (fr_config_key){NULL, name};
}

static const char *text_of(const fr_config *s, fr_config_key key, const char *fallback)
{
    const fr_json *value = fr_config_value(s, key);
    return fr_json_string(value, value ? "" : fallback);
}

static bool has_tensor(const fr_config *s, fr_role role)
{
    return fr_find_tensor(s, fr_place_at(role, 0)) != NULL;
}

static bool class_has(const fr_config *s, const char *word)
{
    const fr_json *classes = fr_json_get(s->checkpoint->settings, "architectures");
    return fr_json_is(classes, FR_JSON_ARRAY) && classes->count &&
           strstr(fr_json_string(classes->items, ""), word);
}

static const char *speculators_kind(const fr_config *s)
{
    return text_of(s, in_folder("speculators_model_type"), "");
}

static bool holds(const fr_checkpoint *checkpoint)
{
    const fr_config s = fr_config_of(checkpoint, NULL);
    const fr_json *name = fr_json_get(checkpoint->settings, "general.architecture");
    if (fr_is_gguf(&s)) return strcmp(fr_json_string(name, ""), ARCHITECTURE) == 0;
    const char *kind = speculators_kind(&s);
    return strstr(kind, "dflash") || strstr(kind, "dspark") || class_has(&s, "DFlash") ||
           class_has(&s, "DSpark") || fr_json_get(checkpoint->settings, GROUP);
}

/* ---- Its settings ---- */

/* Fails unless the setting is absent or has one of these values. Returns whether it has the second.
 */
static bool read_choice(fr_config *s, fr_config_key key, const char *first, const char *second)
{
    const char *value = text_of(s, key, first);
    if (strcmp(value, first) == 0) return false;
    if (second && strcmp(value, second) == 0) return true;
    fr_config_fail(
        s, FR_ERR_UNSUPPORTED, "the setting %s is '%.100s', but only %s%s%s is supported",
        fr_config_name_of(s, key).text, value, first, second ? " or " : "", second ? second : "");
    return false;
}

/* DeepSpec's drafters for Gemma 4 are made of that model's global layers. GGUF's keys say most. */
static void read_gemma_layers(fr_config *s, fr_shape *shape)
{
    const bool gguf = fr_is_gguf(s);
    const bool shared = gguf ? !has_tensor(s, FR_ROLE_VALUE) && !has_tensor(s, FR_ROLE_QKV)
                             : fr_config_flag(s, in_folder("attention_k_eq_v"), false);
    shape->post_norms = shape->layer_scales = true;
    shape->value_norm = shared || !gguf;
    if (!gguf) shape->score_scale = 1;
    for (fr_layer_shape *layer = shape->layer; layer < shape->layer + shape->layers; layer++) {
        layer->keys_as_values = shared;
        layer->head_size = layer->value_size =
            fr_config_count(s, in_folder("global_head_dim"), layer->head_size, FR_MAX_HEAD_SIZE);
        layer->kv_heads =
            fr_config_count(s, in_folder(shared ? "num_global_key_value_heads" : NULL),
                            layer->kv_heads, shape->heads);
    }
}

static size_t count_windowed(const fr_shape *shape)
{
    size_t count = 0;
    for (size_t i = 0; i < shape->layers; i++) count += shape->layer[i].windowed;
    return count;
}

/* Returns whether the windowed layers are causal unless a setting says otherwise. Those that a
 * config lists are, as in z-lab's code and vLLM, and those of use_swa are not. A GGUF file lists
 * both kinds alike, but use_swa leaves no layer without a window. */
static bool read_windows(fr_config *s, fr_shape *shape)
{
    const bool listed = fr_is_gguf(s) || fr_config_value(s, in_folder("layer_types"));
    /* Without a list of layers, Qwen's configs state a window that they do not use. */
    fr_shape_read_windows(s, shape, listed ? 0 : 1);
    if (fr_is_gguf(s)) return count_windowed(shape) < shape->layers;

    const size_t own = fr_config_or_zero(s, in_folder("swa_window_size"), FR_MAX_CONTEXT);
    if (own) shape->window = own;
    for (size_t i = 0; own && i < shape->layers; i++)
        shape->layer[i].windowed = fr_layer_has_type(s, shape, i, NULL, "sliding_attention", 1);
    if (!fr_config_flag(s, in_folder("use_swa"), false) || count_windowed(shape)) return true;
    if (!shape->window)
        fr_config_fail(s, FR_ERR_MALFORMED, "the setting use_swa needs swa_window_size");
    for (size_t i = 0; i < shape->layers; i++) shape->layer[i].windowed = true;
    return false;
}

static fr_attention_mask read_mask(fr_config *s, bool usually_causal)
{
    const bool causal = fr_config_flag(s, (fr_config_key){"attention.causal", "is_causal"},
                                       fr_config_flag(s, in_folder("causal"), usually_causal));
    return causal ? FR_CAUSAL : FR_BIDIRECTIONAL;
}

static void read_attention(fr_config *s, fr_shape *shape, fr_block *block)
{
    const bool causal_windows = read_windows(s, shape);
    block->full_mask = read_mask(s, fr_config_flag(s, in_folder("full_attention_causal"), false));
    block->window_mask =
        read_mask(s, !fr_config_flag(s, in_folder("sliding_window_non_causal"), !causal_windows));
}

static void read_layers(fr_draft_head *head, fr_config *s, fr_block *block, size_t embedded,
                        bool long_rope)
{
    fr_shape *shape = &head->shape;
    read_choice(s, in_folder("attention_mode"), "gqa", "mha");
    *shape = fr_shape_read(s, embedded, &head->arena);
    if (s->status != FR_OK) return;
    head->embedded = shape->vocabulary;
    shape->qk_norms = true;
    shape->sinks = has_tensor(s, FR_ROLE_SINKS);
    shape->rope.adjacent = !fr_config_flag(s, in_folder("rope_is_neox_style"), true);
    shape->score_scale = (float)fr_config_amount(s, (fr_config_key){"attention.scale", NULL});
    if (read_choice(s, (fr_config_key){"hidden_activation", NULL}, "silu", "gelu_pytorch_tanh"))
        shape->activation = FR_GELU;
    if (fr_is_gguf(s) ? has_tensor(s, FR_ROLE_FFN_POST_NORM) : class_has(s, "Gemma4")) {
        read_gemma_layers(s, shape);
    } else {
        fr_shape_read_partial_rope(s, shape);
    }
    read_attention(s, shape, block);
    fr_shape_check(s, shape);
    /* Of a target's two kinds of RoPE, the speculators library gives all layers the windows'. */
    const fr_json *group =
        fr_json_get(fr_config_value(s, in_folder("rope_parameters")), "sliding_attention");
    if (group && *speculators_kind(s)) s->scopes[FR_SCOPE_ROPE] = group;
    fr_rope_read(s, shape, long_rope, head->network.rope);
}

static fr_token read_mask_token(const fr_draft_head *head, fr_config *s)
{
    const char *name = fr_is_gguf(s) ? "tokenizer.ggml.mask_token_id" : "mask_token_id";
    const fr_json *value = fr_is_gguf(s) ? fr_json_get(s->checkpoint->settings, name)
                                         : fr_config_value(s, in_folder(name));
    int64_t token = 0;
    if (fr_json_integer(value, &token) && token >= 0 && (uint64_t)token < head->embedded)
        return (fr_token)token;
    fr_config_fail(s, FR_ERR_MALFORMED, "the setting %s is %s", name,
                   value ? "not a token of its vocabulary" : "missing");
    return 0;
}

/* DeepSpec's all guess from the first row on, even those that it calls DFlash. The speculators
 * library, which numbers inputs, trained only the masks until it began to state which. */
static bool read_from_anchor(fr_config *s)
{
    const bool projects = read_choice(s, in_folder("projector_type"), "dflash", "dspark");
    bool usual = fr_is_gguf(s)
                     ? fr_checkpoint_find(s->checkpoint, "markov_w1.weight") != NULL
                     : (projects || class_has(s, "DSpark")) && !fr_config_value(s, INPUTS);
    usual = !fr_config_flag(s, in_folder("dspark_bonus_anchor"), !usual);
    usual = fr_config_flag(s, in_folder("shift_label"), usual);
    return fr_config_flag(s, in_both("sample_from_anchor"), usual);
}

static void read_block(const fr_draft_head *head, fr_config *s, fr_block *block)
{
    const size_t width = head->shape.width;
    block->rows = fr_config_count(s, in_both("block_size"), USUAL_ROWS, FR_MAX_TREE);
    block->mask_token = read_mask_token(head, s);
    block->from_anchor = read_from_anchor(s);
    if (fr_block_depth(block) == 0)
        fr_config_fail(s, FR_ERR_MALFORMED, "the setting block_size leaves no row to guess from");

    block->taps = fr_config_or_zero(s, in_both("conv_kernel_size"), FR_MAX_TAPS);
    const size_t group = fr_config_count(s, in_both("conv_group_size"), !block->taps, width);
    if (width % group != 0)
        fr_config_fail(s, FR_ERR_MALFORMED, "the setting conv_group_size must divide %zu", width);
    if (block->taps && head->shape.post_norms)
        fr_config_fail(s, FR_ERR_UNSUPPORTED, "Gemma's layers cannot take conv_kernel_size");
    block->groups = width / group;

    block->selected = fr_config_or_zero(s, in_both("selector_top_k"), FR_MAX_SELECTED);
    block->rank = block->selected ? fr_config_count(s, in_both("selector_rank"), 0, MOST_RANK)
                                  : fr_config_or_zero(s, RANK, MOST_RANK);
    read_choice(s, in_folder("markov_head_type"), "vanilla", NULL);
}

/* Its logits are as it was trained, whatever the target does to its own. Of the ways to scale an
 * embedding only Gemma's is inside the module that z-lab's drafters were trained on. */
static void read_scales(const fr_draft_head *head, fr_config *s, fr_shape *shape)
{
    const float root = sqrtf((float)shape->width);
    const bool borrows = head->target && head->network.embedding == head->target->network.embedding;
    const bool gemma =
        shape->post_norms || (borrows && head->target->shape.embedding_scale == root);
    const bool scaled = gemma && !*speculators_kind(s);
    shape->embedding_scale = (float)fr_config_number(
        s, (fr_config_key){"embedding_scale", "input_embedding_scale"}, scaled ? root : 1);
    shape->logit_scale =
        (float)fr_config_number(s, (fr_config_key){"logit_scale", "output_multiplier"}, 1);
    shape->logit_cap = (float)fr_config_amount(s, in_both("final_logit_softcapping"));
}

static void refuse_unread(fr_config *s)
{
    fr_config_value(s, (fr_config_key){"has_confidence_head", NULL}); /* the tensors show it */
    fr_refuse_unread(s);
    s->scopes[FR_SCOPE_TEXT] = NULL; /* the speculators library has settings around the layers' */
    fr_refuse_unread(s);
}

static void begin_reading(fr_config *s, fr_config_log *log)
{
    s->architecture = ARCHITECTURE;
    s->may_look_ahead = true;
    s->log = log;
    s->scopes[FR_SCOPE_BLOCK] = fr_json_get(s->checkpoint->settings, GROUP);
    s->root = "model.";
    if (fr_is_gguf(s) || !has_tensor(s, FR_ROLE_ATTENTION_OUTPUT)) s->root = "";
}

static fr_status check(fr_config *s)
{
    fr_config_log log = {0};
    fr_draft_head head = {0};
    fr_block block = {0};
    begin_reading(s, &log);
    read_layers(&head, s, &block, FR_MAX_VOCABULARY, false);
    if (s->status == FR_OK) {
        read_block(&head, s, &block);
        read_scales(&head, s, &head.shape);
        refuse_unread(s);
    }
    s->log = NULL;
    fr_arena_free(&head.arena);
    return s->status;
}

/* ---- Which of the target's states it reads ---- */

/* z-lab's first configs list none: they are spread evenly, one for each of the drafter's layers. */
static void capture_usual(fr_draft_head *head, fr_config *s)
{
    const size_t count = head->shape.layers;
    const size_t layers = head->target->shape.layers;
    for (size_t i = 0; i < count; i++) {
        const int64_t output =
            count == 1 ? (int64_t)layers / 2
                       : lrint(1 + (double)i * ((double)layers - 4) / (double)(count - 1));
        fr_head_capture(head, s, output + 1);
    }
}

static bool numbers_inputs(const fr_config *s)
{
    return fr_is_gguf(s) || *speculators_kind(s) || fr_config_value(s, INPUTS);
}

static void read_captured(fr_draft_head *head, fr_config *s)
{
    const bool inputs = numbers_inputs(s);
    const fr_config_key key = inputs ? INPUTS : OUTPUTS;
    const fr_json *list = fr_config_value(s, key);
    if (!list && !inputs) {
        capture_usual(head, s);
    } else {
        fr_head_capture_list(head, s, key, list, !inputs);
    }
    if (head->captured.count) return;
    fr_config_fail(s, FR_ERR_MALFORMED, "the setting %s is %s", fr_config_name_of(s, key).text,
                   list ? "empty" : "missing");
}

/* Or 0. Some trainers count the layers that are read under this name, and some an MTP layer too. */
static size_t read_target_depth(const fr_draft_head *head, fr_config *s)
{
    const size_t stated = fr_config_or_zero(s, in_folder("num_target_layers"), FR_MAX_LAYERS);
    const size_t own = fr_config_or_zero(s, in_folder("target_num_hidden_layers"), FR_MAX_LAYERS);
    const fr_json *read = fr_config_value(s, numbers_inputs(s) ? INPUTS : OUTPUTS);
    const bool counts_others = (fr_json_is(read, FR_JSON_ARRAY) && stated == read->count) ||
                               stated == head->target->shape.layers + 1;
    return own || counts_others ? own : stated;
}

/* A GGUF file states no vocabulary, but has a copy of its target's tokenizer. */
static void check_target(const fr_draft_head *head, fr_config *s)
{
    const size_t depth = read_target_depth(head, s);
    const size_t width =
        fr_config_count(s, in_folder("target_hidden_size"), head->shape.width, FR_MAX_WIDTH);
    const fr_json *tokens = fr_json_get(s->checkpoint->settings, "tokenizer.ggml.tokens");
    if (fr_json_is(tokens, FR_JSON_ARRAY) && tokens->count)
        fr_head_check_target(head, s, depth, width, tokens->count);
    fr_head_check_target(head, s, depth, width, head->embedded);
}

/* ---- Its tensors ---- */

static const float *read_bases(fr_binder *binder, fr_place place, size_t rows)
{
    fr_config *s = binder->config;
    const size_t width = binder->shape->width;
    fr_binder stored = *binder;
    stored.recipe = NULL;
    const fr_type_info *type = NULL;
    const fr_tensor *tensor = fr_bind_tensor(&stored, place, width, rows, &type);
    if (!tensor) return NULL;
    const fr_view view = fr_view_rows(tensor, 0, rows);
    uint8_t *bytes = fr_arena_alloc(binder->arena, rows, fr_type_bytes(type, width));
    float *bases = fr_arena_alloc(binder->arena, rows * width, sizeof *bases);
    if (!fr_bind_made(binder, bytes) || !fr_bind_made(binder, bases)) return NULL;
    s->status = fr_view_read(&view, NULL, 0, rows, bytes, s->error);
    fr_type_decode(type, bytes, rows * width, bases);
    for (size_t i = 0; i < rows * width; i++) {
        if (!isfinite(bases[i]))
            fr_config_fail(s, FR_ERR_MALFORMED, "tensor %s is not finite", tensor->name);
    }
    return bases;
}

static void bind_convolutions(fr_binder *binder, fr_block *block)
{
    static const fr_role ROLES[][2] = {
        {FR_ROLE_BLOCK_ATTENTION_TAPS, FR_ROLE_BLOCK_ATTENTION_TAP_PROJECTION},
        {FR_ROLE_BLOCK_FFN_TAPS, FR_ROLE_BLOCK_FFN_TAP_PROJECTION},
    };
    const fr_shape *shape = binder->shape;
    block->convolutions = fr_arena_alloc(binder->arena, shape->layers, sizeof *block->convolutions);
    if (!fr_bind_made(binder, block->convolutions)) return;
    for (size_t layer = 0; layer < shape->layers; layer++) {
        for (size_t i = 0; i < FR_COUNT_OF(ROLES); i++) {
            fr_convolution *own = &block->convolutions[layer][i];
            own->bases = read_bases(binder, fr_place_at(ROLES[i][0], layer), 2 * block->taps);
            own->projection = fr_bind_linear(binder, fr_place_at(ROLES[i][1], layer), shape->width,
                                             2 * block->taps * block->groups);
        }
    }
}

static void bind_selector(const fr_draft_head *head, fr_binder *binder, fr_block *block)
{
    block->predecessors =
        fr_bind_table(binder, FR_ROLE_BLOCK_PREDECESSORS, block->rank, head->embedded);
    block->successors =
        fr_bind_table(binder, FR_ROLE_BLOCK_SUCCESSORS, block->rank, head->embedded);
    block->gate =
        fr_bind_linear(binder, fr_place_at(FR_ROLE_BLOCK_GATE, 0), head->shape.width, block->rank);
}

/* The confidence head is not needed: the chances of all guesses are calibrated as they come true.
 */
static void bind_markov_head(const fr_draft_head *head, fr_binder *binder, fr_block *block)
{
    fr_bind_spare(binder, fr_place_at(FR_ROLE_BLOCK_CONFIDENCE, 0));
    fr_bind_spare(binder, (fr_place){FR_ROLE_BLOCK_CONFIDENCE, .bias = true});
    const fr_tensor *table =
        fr_find_tensor(binder->config, fr_place_at(FR_ROLE_BLOCK_MARKOV_IN, 0));
    if (table && !fr_config_value(binder->config, RANK))
        block->rank = FR_MIN(table->shape[0], MOST_RANK);
    if (!block->rank) return;
    block->predecessors =
        fr_bind_table(binder, FR_ROLE_BLOCK_MARKOV_IN, block->rank, head->embedded);
    block->successors = fr_bind_matrix(binder, fr_place_at(FR_ROLE_BLOCK_MARKOV_OUT, 0),
                                       block->rank, head->shape.vocabulary);
}

static void refuse_mask_embedding(fr_config *s)
{
    static const char NAME[] = "mask_embedding.pt";
    char *path = fr_path_join(s->checkpoint->path, NAME);
    if (!path) fr_config_fail_memory(s);
    if (path && fr_path_exists(path)) {
        fr_config_fail(s, FR_ERR_UNSUPPORTED,
                       "%s cannot be read: use a GGUF file from llama.cpp's converter", NAME);
    }
    fr_free(path);
}

static void bind(fr_draft_head *head, fr_binder *binder, fr_block *block)
{
    fr_config *s = binder->config;
    const size_t width = head->shape.width;
    fr_network_bind_layers(&head->network, binder, &head->kv);
    if (block->taps) bind_convolutions(binder, block);
    s->block = s->root;
    head->capture_fusion =
        fr_bind_linear(binder, fr_place_at(FR_ROLE_HEAD_FUSION, 0), fr_captured_width(head), width);
    head->state_norm = fr_bind_norm(binder, fr_place_at(FR_ROLE_BLOCK_STATE_NORM, 0), width);
    head->network.output_norm =
        fr_bind_norm(binder, fr_place_at(FR_ROLE_HEAD_OUTPUT_NORM, 0), width);
    fr_head_bind_embedding(head, binder);
    fr_head_bind_tokens(head, binder);
    s->block = has_tensor(s, FR_ROLE_HEAD_OUTPUT) ? s->root : "";
    fr_head_bind_output(head, binder);
    s->block = s->root;
    (block->selected ? bind_selector : bind_markov_head)(head, binder, block);
    s->block = NULL;
}

static void read_head(fr_draft_head *head, fr_binder *binder, const char *layers)
{
    (void)layers;
    fr_config *s = binder->config;
    const fr_model *target = head->target;
    fr_config_log log = {0};
    begin_reading(s, &log);
    fr_block *block = fr_arena_alloc(&head->arena, 1, sizeof *block);
    head->block = fr_bind_made(binder, block);
    if (block) read_layers(head, s, block, target->shape.vocabulary, target->long_rope);
    if (block && s->status == FR_OK) {
        check_target(head, s);
        read_block(head, s, block);
        read_captured(head, s);
        if (!fr_is_gguf(s)) refuse_mask_embedding(s);
    }
    if (block && s->status == FR_OK) {
        bind(head, binder, block);
        read_scales(head, s, &head->shape);
        refuse_unread(s);
        fr_bind_finish(binder);
        head->architecture = block->selected ? "dflash2" : block->rank ? "dspark" : ARCHITECTURE;
    }
    s->log = NULL;
}

const fr_head_layout fr_dflash_layout = {ARCHITECTURE, holds, read_head, .check = check};

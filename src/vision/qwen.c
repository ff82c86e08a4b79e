/* The towers of Qwen2-VL (arXiv:2409.12191), Qwen2.5-VL (2502.13923) and Qwen3-VL (2511.21631),
 * whose tower Qwen3.5 has too. All take a view of any size, and tell its patches apart by RoPE.
 * Qwen2.5-VL adds windows. Qwen3-VL adds learned positions, and DeepStack's further mergers. */
#include <math.h>
#include <string.h>

#include "base/alloc.h"
#include "vision/reader.h"

enum { MOST_TAPS = 16, MOST_FRAMES = 8, MOST_POSITIONS = 1 << 16 };

/* It has no setting in transformers, and llama.cpp's converter writes the language model's. */
static const float EPSILON = 1e-6F;

/* Makes one token of a square of patches. */
typedef struct merger {
    fr_vit_norm norm;
    fr_vit_mlp mlp;
} merger;

typedef struct qwen {
    merger mergers[1 + MOST_TAPS]; /* by tap */
    const float *const *positions; /* [row][column][width], which is stretched over each view */
    size_t side;                   /* of that square */
} qwen;

/* ---- Running ---- */

/* The last merger norms each patch, and DeepStack's norm a token's patches together. */
static void merge(const fr_vit_pass *pass, size_t tap, const fr_rows *patches)
{
    const merger *m = &((const qwen *)pass->vit->own)->mergers[tap];
    if (tap) {
        const size_t joined = fr_token_patches(pass->vit) * pass->vit->width;
        memcpy(fr_rows_fill(pass->backend, pass->normed, pass->tokens, joined),
               fr_rows_read(pass->backend, patches), pass->tokens * joined * sizeof(float));
        fr_vit_run_norm(pass, m->norm, pass->normed, pass->normed);
    } else {
        fr_vit_run_norm(pass, m->norm, patches, pass->normed);
        fr_vit_join_patches(pass, pass->normed);
    }
    fr_vit_run_mlp(pass, &m->mlp, pass->normed, pass->result, false);
}

typedef struct neighbours {
    size_t index[2];
    float weight[2];
} neighbours;

/* The first and the last of `count` patches fall on the first and the last of `side` positions. */
static neighbours neighbours_of(size_t patch, size_t count, size_t side)
{
    const size_t gaps = FR_MAX(count - 1, 1), before = patch * (side - 1) / gaps;
    const float beyond = (float)(patch * (side - 1) % gaps) / (float)gaps;
    return (neighbours){{before, FR_MIN(before + 1, side - 1)}, {1 - beyond, beyond}};
}

static void add_bilinear_position(const fr_vit *vit, fr_patch_place place, float *row)
{
    const qwen *own = vit->own;
    const neighbours y = neighbours_of(place.row, place.rows, own->side);
    const neighbours x = neighbours_of(place.column, place.columns, own->side);
    for (size_t corner = 0; corner < 4; corner++) {
        const size_t index = y.index[corner / 2] * own->side + x.index[corner % 2];
        const float *position = *own->positions + index * vit->width;
        const float weight = y.weight[corner / 2] * x.weight[corner % 2];
        for (size_t i = 0; i < vit->width; i++) row[i] += weight * position[i];
    }
}

/* ---- Reading what all three share ---- */

typedef struct generation {
    fr_processor_kind processor;
    const char *width_key; /* in config.json */
    const char *activation;
    bool gated; /* its MLPs are, and then its norms are RMSNorms */
    /* What transformers takes for a setting that is left out: */
    size_t width;
    size_t hidden;
    size_t layers;
    size_t patch;
} generation;

/* Each list has llama.cpp's name first, and then Ollama's if that differs. */
#define IN_BLOCK(gguf, folder) ((fr_spellings){"v.blk.#." gguf, "blocks.#." folder})
#define UP \
    IN_BLOCK("ffn_up v.blk.#.mlp.linear_fc1", \
             "mlp.up_proj blocks.#.mlp.linear_fc1 blocks.#.mlp.fc1")
#define DOWN \
    IN_BLOCK("ffn_down v.blk.#.mlp.linear_fc2", \
             "mlp.down_proj blocks.#.mlp.linear_fc2 blocks.#.mlp.fc2")

static void ignore(fr_tower_reader *r, const char *gguf_key)
{
    fr_config_value(&r->config, (fr_config_key){gguf_key, NULL});
}

/* Ollama's has a row for each channel of each output, since GGUF allows only four dimensions. */
static const fr_tensor *take_folded(fr_tower_reader *r, fr_spellings name, size_t inputs,
                                    size_t outputs)
{
    const fr_tensor *folded = fr_reader_take(r, name, ".weight", inputs / 3, 3 * outputs);
    fr_tensor *whole = folded ? fr_reader_alloc(r, 1, sizeof *whole) : NULL;
    if (!whole) return NULL;
    *whole = *folded;
    whole->shape[0] = inputs;
    whole->shape[1] = outputs;
    return whole;
}

/* It is made for video, and a picture fills all of its frames. GGUF may have a tensor for each. */
static void read_embedding(fr_tower_reader *r, fr_vit *vit)
{
    const fr_spellings first = {"v.patch_embd v.patch_embd_0 v.patch_embed", "patch_embed.proj"};
    const fr_spellings second = {"v.patch_embd.weight.1 v.patch_embd_1.weight", NULL};
    const bool apart = fr_reader_find(r, second, "");
    const size_t frames = fr_config_count(
        &r->config, (fr_config_key){"vision.temporal_patch_size", "temporal_patch_size"}, 2,
        apart ? 2 : MOST_FRAMES);
    vit->frames = apart ? 1 : frames;
    const size_t inputs = 3 * vit->frames * vit->input.patch * vit->input.patch;
    vit->embedding.matrix =
        fr_reader_matrix(r, fr_is_gguf(&r->config) && !apart
                                ? take_folded(r, first, inputs, vit->width)
                                : fr_reader_take(r, first, ".weight", inputs, vit->width));
    if (vit->input.kind == FR_PROCESSOR_QWEN3_VL)
        vit->embedding.bias =
            fr_reader_vector(r, fr_reader_take(r, first, ".bias", vit->width, 1), NULL);
    if (!apart) return;
    vit->second_embedding = fr_reader_matrix(r, fr_reader_take(r, second, "", inputs, vit->width));
}

static void read_attention(fr_tower_reader *r, size_t width, fr_vit_layer *l)
{
    const fr_spellings fused = IN_BLOCK("attn_qkv", "attn.qkv");
    if (!fr_is_gguf(&r->config) || fr_reader_find(r, fused, ".weight")) {
        fr_read_fused_heads(r, fused, width, l);
    } else {
        l->query = fr_read_linear(r, (fr_spellings){.gguf = "v.blk.#.attn_q"}, width, width, true);
        l->key = fr_read_linear(r, (fr_spellings){.gguf = "v.blk.#.attn_k"}, width, width, true);
        l->value = fr_read_linear(r, (fr_spellings){.gguf = "v.blk.#.attn_v"}, width, width, true);
    }
    l->output = fr_read_linear(r, IN_BLOCK("attn_out", "attn.proj"), width, width, true);
}

/* Ollama does not state it, and llama.cpp's converter misstates Qwen2-VL's. */
static size_t read_hidden_width(fr_tower_reader *r, const generation *g, size_t width)
{
    fr_config *s = &r->config;
    const fr_config_key key = {"vision.feed_forward_length", "intermediate_size"};
    if (!fr_is_gguf(s) && g->hidden) return fr_config_count(s, key, g->hidden, FR_MAX_WIDTH);
    if (!fr_is_gguf(s))
        return width *
               fr_config_count(s, (fr_config_key){NULL, "mlp_ratio"}, 4, FR_MAX_WIDTH / width);
    ignore(r, key.gguf);
    const fr_tensor *up = fr_reader_find(r, UP, ".weight");
    return up ? FR_MIN(FR_MAX_WIDTH, FR_MAX(1, up->shape[up->shape[0] == width])) : width;
}

static void read_layers(fr_tower_reader *r, const generation *g, fr_vit *vit)
{
    const size_t width = vit->width, hidden = read_hidden_width(r, g, width);
    fr_vit_mlp mlp = {0};
    fr_read_activation(r, "hidden_act", g->activation, g->gated, &mlp);
    for (r->layer = 0; r->layer < vit->layers; r->layer++) {
        fr_vit_layer *l = &vit->layer[r->layer];
        l->attention_norm =
            fr_read_norm(r, IN_BLOCK("ln1 v.blk.#.norm1", "norm1"), width, EPSILON, !g->gated);
        read_attention(r, width, l);
        l->mlp_norm =
            fr_read_norm(r, IN_BLOCK("ln2 v.blk.#.norm2", "norm2"), width, EPSILON, !g->gated);
        l->mlp = mlp;
        if (g->gated)
            l->mlp.gate =
                fr_read_linear(r, IN_BLOCK("ffn_gate", "mlp.gate_proj"), width, hidden, true);
        fr_read_up_and_down(r, UP, DOWN, width, hidden, &l->mlp);
    }
}

static fr_vit_mlp read_merging_mlp(fr_tower_reader *r, fr_spellings up, fr_spellings down,
                                   const fr_vit *vit)
{
    const size_t joined = fr_token_patches(vit) * vit->width;
    fr_vit_mlp mlp = {.nonlinearity = FR_ERF_GELU};
    mlp.up = fr_read_linear(r, up, joined, joined, true);
    mlp.down = fr_read_linear(r, down, joined, vit->output_width, true);
    return mlp;
}

static void read_last_merger(fr_tower_reader *r, const generation *g, const fr_vit *vit, merger *m)
{
    const fr_spellings norm = {"v.post_ln v.merger.ln_q v.merger.norm", "merger.ln_q merger.norm"};
    m->norm = fr_read_norm(r, norm, vit->width, EPSILON, !g->gated);
    m->mlp = read_merging_mlp(
        r,
        (fr_spellings){"mm.0 v.merger.mlp.0 v.merger.linear_fc1", "merger.mlp.0 merger.linear_fc1"},
        (fr_spellings){"mm.2 v.merger.mlp.2 v.merger.linear_fc2", "merger.mlp.2 merger.linear_fc2"},
        vit);
}

/* NULL is a failure. */
static qwen *read_qwen(fr_tower_reader *r, const generation *g, fr_vit *vit)
{
    fr_config *s = &r->config;
    vit->input.kind = g->processor;
    vit->input.patch = fr_config_count(s, (fr_config_key){"vision.patch_size", "patch_size"},
                                       g->patch, FR_MAX_PATCH_SIZE);
    vit->input.merge = fr_config_count(
        s, (fr_config_key){"vision.spatial_merge_size", "spatial_merge_size"}, 2, FR_MAX_MERGE);
    vit->width = fr_config_count(s, (fr_config_key){"vision.embedding_length", g->width_key},
                                 g->width, FR_MAX_WIDTH);
    vit->layers = fr_config_count(s, (fr_config_key){"vision.block_count", "depth"}, g->layers,
                                  FR_MAX_LAYERS);
    vit->heads = vit->kv_heads = fr_config_count(
        s, (fr_config_key){"vision.attention.head_count", "num_heads"}, 16, vit->width);
    vit->head_size = vit->width % vit->heads ? 0 : vit->width / vit->heads;
    vit->rope_base =
        (float)fr_config_number(s, (fr_config_key){"vision.rope.freq_base", "rope_theta"}, 1e4);
    ignore(r, "vision.attention.layer_norm_epsilon");
    ignore(r, "vision.spatial_patch_size");

    qwen *own = fr_reader_alloc(r, 1, sizeof *own);
    vit->layer = fr_reader_alloc(r, vit->layers, sizeof *vit->layer);
    if (s->status != FR_OK) return NULL;
    vit->own = own;
    vit->project = merge;
    read_embedding(r, vit);
    read_layers(r, g, vit);
    read_last_merger(r, g, vit, own->mergers);
    /* llama.cpp's first converter wrote a dummy table of positions, for its loader to find. */
    if (g->processor == FR_PROCESSOR_QWEN2_VL)
        fr_reader_spare(r, (fr_spellings){.gguf = "v.position_embd.weight"});
    return own;
}

/* A list of layers' numbers, or NULL. */
static const fr_json *read_layer_list(fr_config *s, fr_config_key key)
{
    const fr_json *list = fr_config_value(s, key);
    bool valid = !list || list->kind == FR_JSON_ARRAY;
    for (size_t i = 0; valid && list && i < list->count; i++) {
        int64_t layer = 0;
        valid = fr_json_integer(&list->items[i], &layer) && layer >= 0;
    }
    if (valid) return list;
    fr_config_fail(s, FR_ERR_MALFORMED, "the setting %s is not a list of layers' numbers",
                   fr_config_name_of(s, key).text);
    return NULL;
}

/* The list's count if the layer is not in it. */
static size_t place_in(const fr_json *list, size_t layer)
{
    size_t place = 0;
    while (place < list->count && list->items[place].number != (double)layer) place++;
    return place;
}

/* ---- Qwen2-VL ---- */

void fr_read_qwen2_vl(fr_tower_reader *r, fr_vit *vit)
{
    static const generation OWN = {FR_PROCESSOR_QWEN2_VL, "embed_dim",  "quick_gelu",
                                   .width = 1280,         .layers = 32, .patch = 14};
    read_qwen(r, &OWN, vit);
}

/* ---- Qwen2.5-VL ---- */

/* llama.cpp's converter gives the full layers as a period, and leaves out the windows' size. */
static void read_windows(fr_config *s, fr_vit *vit)
{
    const fr_config_key size = {"vision.window_size", "window_size"};
    const size_t token_side = vit->input.patch * vit->input.merge;
    vit->window = fr_config_count(s, size, 112, FR_MAX_VIEW_SIDE) / token_side;
    if (!vit->window) {
        fr_config_fail(s, FR_ERR_MALFORMED, "the setting %s is less than a token's %zu pixels",
                       fr_config_name_of(s, size).text, token_side);
    }
    const fr_json *full = read_layer_list(
        s, (fr_config_key){"vision.fullatt_block_indexes", "fullatt_block_indexes"});
    /* Ollama's converter writes an empty list where config.json leaves the usual one unsaid. */
    if (full && !full->count && fr_is_gguf(s)) full = NULL;
    const size_t period =
        fr_config_count(s, (fr_config_key){"vision.n_wa_pattern", NULL}, 8, FR_MAX_LAYERS);
    for (size_t i = 0; i < vit->layers; i++)
        vit->layer[i].windowed = full ? place_in(full, i) == full->count : (i + 1) % period != 0;
}

void fr_read_qwen25_vl(fr_tower_reader *r, fr_vit *vit)
{
    static const generation OWN = {FR_PROCESSOR_QWEN2_VL, "hidden_size", "silu",
                                   .gated = true,         .width = 3584, .hidden = 3420,
                                   .layers = 32,          .patch = 14};
    if (read_qwen(r, &OWN, vit)) read_windows(&r->config, vit);
}

/* ---- Qwen3-VL ---- */

/* The tensor tells how many there are. */
static void read_positions(fr_tower_reader *r, fr_vit *vit, qwen *own)
{
    const fr_spellings name = {"v.position_embd v.pos_embed", "pos_embed"};
    const fr_tensor *table = fr_reader_find(r, name, ".weight");
    const size_t count = table ? FR_MIN(FR_MAX(table->shape[1], 1), MOST_POSITIONS) : 1;
    own->side = (size_t)sqrt((double)count);
    own->positions = fr_reader_floats(r, fr_reader_take(r, name, ".weight", vit->width, count));
    vit->add_position = add_bilinear_position;
}

/* llama.cpp's files number it by its layer, and all others by its place in the list. */
static void read_tap(fr_tower_reader *r, size_t number, const fr_vit *vit, merger *m)
{
#define IN_TAP(gguf, name) \
    ((fr_spellings){"v.deepstack.#." gguf " v.deepstack_merger.#." name, \
                    "deepstack_merger_list.#." name})
    r->layer = number;
    m->norm =
        fr_read_norm(r, IN_TAP("norm", "norm"), fr_token_patches(vit) * vit->width, EPSILON, true);
    m->mlp = read_merging_mlp(r, IN_TAP("fc1", "linear_fc1"), IN_TAP("fc2", "linear_fc2"), vit);
}

static void read_deepstack(fr_tower_reader *r, fr_vit *vit, qwen *own)
{
    static const fr_json USUAL_LAYERS[] = {{FR_JSON_NUMBER, .number = 8},
                                           {FR_JSON_NUMBER, .number = 16},
                                           {FR_JSON_NUMBER, .number = 24}};
    static const fr_json USUAL = {FR_JSON_ARRAY, .count = 3, .items = USUAL_LAYERS};
    fr_config *s = &r->config;
    const fr_json *list = read_layer_list(
        s, (fr_config_key){"vision.deepstack_visual_indexes", "deepstack_visual_indexes"});
    if (!list && fr_reader_find(r, (fr_spellings){NULL, "deepstack_merger_list.0.norm"}, ".weight"))
        list = &USUAL;
    const fr_json *flags = fr_config_value(s, (fr_config_key){"vision.is_deepstack_layers", NULL});
    const size_t flagged = fr_json_is(flags, FR_JSON_ARRAY) ? flags->count : 0;
    for (size_t i = 0; i < vit->layers; i++) {
        const size_t number = list ? place_in(list, i) : i;
        if (list ? number == list->count : i >= flagged || !fr_json_bool(&flags->items[i], false))
            continue;
        if (vit->deepstack == MOST_TAPS) {
            fr_config_fail(s, FR_ERR_UNSUPPORTED, "the vision tower has over %d DeepStack layers",
                           MOST_TAPS);
            return;
        }
        vit->layer[i].tap = ++vit->deepstack;
        read_tap(r, number, vit, &own->mergers[vit->deepstack]);
    }
}

void fr_read_qwen3_vl(fr_tower_reader *r, fr_vit *vit)
{
    static const generation OWN = {
        FR_PROCESSOR_QWEN3_VL, "hidden_size", "gelu_pytorch_tanh", .width = 1152,
        .hidden = 4304,        .layers = 27,  .patch = 16};
    qwen *own = read_qwen(r, &OWN, vit);
    if (!own) return;
    ignore(r, "vision.window_size"); /* Ollama's, for a tower that has no windows */
    read_positions(r, vit, own);
    read_deepstack(r, vit, own);
}

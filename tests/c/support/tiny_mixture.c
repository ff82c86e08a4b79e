#include "support/tiny_mixture.h"

#include <stdio.h>

#include "base/alloc.h"
#include "format/bytes.h"
#include "format/gguf_writer.h"
#include "support/testing.h"

enum { WIDTH = 256, QUERIES = 192, KEYS = 64, WIDEST = 544, SHARED = 64 };

static const struct {
    fr_type gate;
    fr_type up; /* F64 stands for one tensor of both */
    fr_type down;
    size_t hidden;
    bool extras;
} LAYERS[MIXTURE_LAYERS] = {
    {FR_TYPE_Q4_K, FR_TYPE_Q6_K, FR_TYPE_Q5_0, 96, true},
    {FR_TYPE_Q4_0, FR_TYPE_F64, FR_TYPE_Q4_0, WIDEST, false},
    {FR_TYPE_F16, FR_TYPE_Q8_0, FR_TYPE_BF16, 41, true},
    {FR_TYPE_Q2_K, FR_TYPE_Q2_K, FR_TYPE_Q8_0, 32, false},
};

typedef struct author {
    fr_gguf_writer *writer;
    bool declaring;
    int layer; /* or -1 */
    uint64_t seed;
    fr_type last_up; /* in the place of the last layer's */
} author;

/* Q2_K and IQ2_XS have no encoder, so their blocks are random but for their scales. */
static void fill_row(author *a, const fr_type_info *type, size_t count, float size, uint8_t *out)
{
    float row[WIDEST];
    for (size_t i = 0; i < count; i++) row[i] = random_signed(&a->seed) * size;
    if (type->encode) {
        type->encode(row, count, out);
        return;
    }
    for (size_t i = 0; i < type->block_bytes; i++) out[i] = (uint8_t)random_next(&a->seed);
    if (type->type == FR_TYPE_IQ2_XS) {
        fr_store_half(out, size / 100);
        return;
    }
    const fr_half scales[] = {fr_half_from_float(size / 30), fr_half_from_float(size / 20)};
    memcpy(out + type->block_bytes - sizeof scales, scales, sizeof scales);
}

static void add(author *a, const char *stem, fr_type number, size_t inputs, size_t outputs,
                size_t count, float size)
{
    const fr_type_info *type = fr_type_by_number(number);
    char name[64];
    snprintf(name, sizeof name, "blk.%d.%s", a->layer, stem);
    if (a->declaring) {
        fr_gguf_declare(a->writer, a->layer < 0 ? stem : name, type, 3,
                        (uint64_t[]){inputs, outputs, count});
        return;
    }
    for (size_t row = 0; row < outputs * count; row++) {
        fr_error error;
        uint8_t bytes[WIDEST * sizeof(float)];
        fill_row(a, type, inputs, size, bytes);
        assert_ok(fr_gguf_write(a->writer, bytes, fr_type_bytes(type, inputs), &error));
    }
}

static void add_dense(author *a)
{
    const size_t hidden = LAYERS[a->layer].hidden;
    add(a, "attn_norm.weight", FR_TYPE_F32, WIDTH, 1, 1, 2);
    add(a, "attn_q.weight", FR_TYPE_Q4_0, WIDTH, QUERIES, 1, 0.15F);
    add(a, "attn_k.weight", FR_TYPE_Q4_0, WIDTH, KEYS, 1, 0.15F);
    add(a, "attn_v.weight", FR_TYPE_Q4_0, WIDTH, KEYS, 1, 0.1F);
    add(a, "attn_output.weight", FR_TYPE_Q4_0, QUERIES, WIDTH, 1, 0.05F);
    /* The norms repeat, so that one layer's input says much about the next one's routes. */
    const uint64_t seed = a->seed;
    a->seed = 7;
    add(a, "ffn_norm.weight", FR_TYPE_F32, WIDTH, 1, 1, 2);
    a->seed = seed;
    add(a, "ffn_gate_inp.weight", FR_TYPE_F32, WIDTH, MIXTURE_EXPERTS, 1, 0.1F);
    if (!LAYERS[a->layer].extras) return;
    add(a, "ffn_gate_inp.bias", FR_TYPE_F32, MIXTURE_EXPERTS, 1, 1, 0.3F);
    add(a, "exp_probs_b.bias", FR_TYPE_F32, MIXTURE_EXPERTS, 1, 1, 0.1F);
    add(a, "ffn_down_exps.scale", FR_TYPE_F32, MIXTURE_EXPERTS, 1, 1, 1);
    add(a, "ffn_gate_exps.bias", FR_TYPE_F32, hidden, MIXTURE_EXPERTS, 1, 0.5F);
    add(a, "ffn_up_exps.bias", FR_TYPE_F32, hidden, MIXTURE_EXPERTS, 1, 0.5F);
    add(a, "ffn_down_exps.bias", FR_TYPE_F32, WIDTH, MIXTURE_EXPERTS, 1, 0.1F);
    add(a, "ffn_gate_inp_shexp.weight", FR_TYPE_F32, WIDTH, 1, 1, 0.1F);
    add(a, "ffn_gate_shexp.weight", FR_TYPE_Q8_0, WIDTH, SHARED, 1, 0.1F);
    add(a, "ffn_up_shexp.weight", FR_TYPE_Q5_K, WIDTH, SHARED, 1, 0.1F);
    add(a, "ffn_down_shexp.weight", FR_TYPE_Q5_1, SHARED, WIDTH, 1, 0.05F);
}

static void add_routed(author *a)
{
    const size_t hidden = LAYERS[a->layer].hidden;
    const fr_type gate = LAYERS[a->layer].gate;
    const fr_type up = a->layer == MIXTURE_LAYERS - 1 ? a->last_up : LAYERS[a->layer].up;
    if (up == FR_TYPE_F64) {
        add(a, "ffn_gate_up_exps.weight", gate, WIDTH, 2 * hidden, MIXTURE_EXPERTS, 0.1F);
    } else {
        add(a, "ffn_gate_exps.weight", gate, WIDTH, hidden, MIXTURE_EXPERTS, 0.1F);
        add(a, "ffn_up_exps.weight", up, WIDTH, hidden, MIXTURE_EXPERTS, 0.1F);
    }
    add(a, "ffn_down_exps.weight", LAYERS[a->layer].down, hidden, WIDTH, MIXTURE_EXPERTS, 0.05F);
}

static const char *write_model(const char *name, fr_type last_up)
{
    const char *path = scratch_path(name);
    fr_error error;
    fr_checkpoint *dense = NULL;
    author a = {0};
    assert_ok(fr_checkpoint_open(tiny_model_path(), &dense, &error));
    assert_ok(fr_gguf_writer_create(path, &a.writer, &error));
    fr_gguf_copy_settings(a.writer, dense);
    fr_gguf_set_u32(a.writer, "llama.block_count", MIXTURE_LAYERS);
    fr_gguf_set_u32(a.writer, "llama.expert_count", MIXTURE_EXPERTS);
    fr_gguf_set_u32(a.writer, "llama.expert_used_count", MIXTURE_CHOSEN);
    for (int pass = 0; pass < 2; pass++) {
        a = (author){a.writer, .declaring = pass == 0, .layer = -1, .seed = 1, .last_up = last_up};
        add(&a, "token_embd.weight", FR_TYPE_Q4_K, WIDTH, TINY_VOCABULARY, 1, 2);
        add(&a, "output_norm.weight", FR_TYPE_F32, WIDTH, 1, 1, 2);
        add(&a, "output.weight", FR_TYPE_Q6_K, WIDTH, TINY_VOCABULARY, 1, 0.2F);
        for (a.layer = 0; a.layer < MIXTURE_LAYERS; a.layer++) add_dense(&a);
        for (a.layer = 0; a.layer < MIXTURE_LAYERS; a.layer++) add_routed(&a);
    }
    assert_ok(fr_gguf_writer_commit(a.writer, &error));
    fr_gguf_writer_close(a.writer);
    fr_checkpoint_close(dense);
    return path;
}

const char *tiny_mixture_write(const char *name)
{
    return write_model(name, LAYERS[MIXTURE_LAYERS - 1].up);
}

const char *tiny_mixture_write_with_codebook(const char *name)
{
    return write_model(name, FR_TYPE_IQ2_XS);
}

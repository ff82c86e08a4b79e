/* Opens the header that was written as any GGUF file is opened, and compares the two models. So a
 * setting that did not come through is refused by name, and never makes a file that answers
 * wrongly.
 */
#include <math.h>
#include <string.h>

#include "base/alloc.h"
#include "quantize/conversion.h"
#include "tokenizer/write_gguf.h"

typedef struct comparison {
    const char *name;
    double folder;
    double file;
} comparison;

/* Of the structs `a` and `b`. */
#define BOTH(member) (double)a->member, (double)b->member

/* Keys hold 32-bit floats. A pair that RoPE leaves still is only divided by a huge number. */
static const char *first_difference(const comparison *list, size_t count)
{
    for (const comparison *c = list; c < list + count; c++) {
        const double allowed = 1e-5 * fmin(fabs(c->folder), fabs(c->file)) + 1e-25;
        if (c->folder != c->file && !(fabs(c->folder - c->file) <= allowed)) return c->name;
    }
    return NULL;
}

static double score_scale(const fr_shape *shape)
{
    return shape->score_scale != 0 ? shape->score_scale : 1 / sqrt((double)shape->layer->head_size);
}

static double score_growth(const fr_shape *shape)
{
    bool applies = !shape->grows_without_rope;
    for (size_t i = 0; i < shape->layers; i++) applies |= shape->layer[i].no_rope;
    return applies ? shape->score_growth : 0;
}

static const char *shapes_differ(const fr_shape *a, const fr_shape *b)
{
    const comparison list[] = {
        {"num_hidden_layers", BOTH(layers)},
        {"max_position_embeddings", BOTH(trained_context)},
        {a->chunked ? "attention_chunk_size" : "sliding_window", BOTH(window)},
        {"use_qk_norm", BOTH(bare_qk_norms)},
        {"norms' epsilon", BOTH(norm_epsilon)},
        {"activation", BOTH(activation)},
        {"scale of embeddings", BOTH(embedding_scale)},
        {"scale of residuals", BOTH(residual_scale)},
        {"scale of logits", BOTH(logit_scale)},
        {"scale of attention scores", score_scale(a), score_scale(b)},
        {"growth of attention scores", score_growth(a), score_growth(b)},
        {"growth of attention scores", score_growth(a) * (double)a->score_period,
         score_growth(b) * (double)b->score_period},
        {"attn_logit_softcapping", BOTH(score_cap)},
        {"final_logit_softcapping", BOTH(logit_cap)},
        {"time_step_limit", BOTH(recurrent.least_step)},
        {"time_step_limit", BOTH(recurrent.most_step)},
    };
    return first_difference(list, FR_COUNT_OF(list));
}

static const char *layers_differ(const fr_layer_shape *a, const fr_layer_shape *b, size_t index)
{
    const bool has_kv = a->kv_source == index;
    const comparison list[] = {
        {"layer_types", BOTH(kind)},
        {"layer_types", BOTH(windowed)},
        {"layers without RoPE", BOTH(no_rope)},
        {"num_kv_shared_layers", BOTH(kv_source)},
        {"attention_k_eq_v", has_kv && a->keys_as_values, has_kv && b->keys_as_values},
        {"mix of dense layers and experts", BOTH(routed)},
    };
    return first_difference(list, FR_COUNT_OF(list));
}

static const char *routers_differ(const fr_mixture_rules *a, const fr_mixture_rules *b)
{
    const comparison list[] = {
        {"num_experts_per_tok", BOTH(chosen)}, {"n_group", BOTH(groups)},
        {"topk_group", BOTH(kept_groups)},     {"scoring_func", BOTH(sigmoid)},
        {"norm_topk_prob", BOTH(renormalise)}, {"routed_scaling_factor", BOTH(scale)},
        {"swiglu_alpha", BOTH(clamp.slope)},   {"swiglu_limit", BOTH(clamp.limit)},
    };
    return first_difference(list, FR_COUNT_OF(list));
}

/* The file's divisors are data, so its frequencies are still without them. */
static const char *ropes_differ(const fr_conversion *c, const fr_model *file, size_t table)
{
    const fr_rope_table *own = &c->model->network.rope[table];
    const fr_rope *a = &own->rope, *b = &file->network.rope[table].rope;
    const bool paired = a->pairs && fr_conversion_pairs_rows(c);
    const comparison list[] = {
        {"partial RoPE", BOTH(pairs)},
        {"order of RoPE's pairs", a->adjacent || paired, b->adjacent},
        {"RoPE scaling", BOTH(magnitude)},
    };
    const char *difference = first_difference(list, FR_COUNT_OF(list));
    const bool divided = table == 0 && fr_conversion_divisor_sets(c);
    for (size_t i = 0; !difference && i < a->pairs; i++) {
        const double divisor = divided ? own->scaling.divisors[i] : 1;
        difference = first_difference(
            &(comparison){"RoPE scaling", a->frequencies[i], b->frequencies[i] / divisor}, 1);
    }
    return difference;
}

static const char *models_differ(const fr_conversion *c, const fr_model *file)
{
    const fr_model *folder = c->model;
    const char *difference = shapes_differ(&folder->shape, &file->shape);
    for (size_t i = 0; !difference && i < folder->shape.layers; i++)
        difference = layers_differ(&folder->shape.layer[i], &file->shape.layer[i], i);
    for (size_t i = 0; !difference && i < FR_COUNT_OF(folder->network.rope); i++)
        difference = ropes_differ(c, file, i);
    const fr_mixture *a = fr_weights_mixtures(folder->weights);
    const fr_mixture *b = fr_weights_mixtures(file->weights);
    for (; !difference && a && b; a = a->next, b = b->next)
        difference = routers_differ(&a->rules, &b->rules);
    return difference;
}

static fr_status open_header(const fr_conversion *c, fr_model *file, fr_error *error)
{
    FR_TRY(fr_weights_create(NULL, &file->weights, error));
    FR_TRY(fr_gguf_writer_read_back(c->writer, &file->checkpoint, error));
    const fr_status status = fr_model_read_structure(file, error);
    if (status != FR_ERR_MALFORMED && status != FR_ERR_UNSUPPORTED) return status;
    fr_error_prefix(error, "%s: cannot write this folder as GGUF, because the file would not open",
                    c->model->checkpoint->path);
    return status;
}

static fr_status compare(const fr_conversion *c, fr_model *file, fr_error *error)
{
    FR_TRY(open_header(c, file, error));
    const char *difference = models_differ(c, file);
    if (difference) return fr_conversion_refuse(c, difference, error);
    FR_TRY(fr_model_read_tokenizer(file, error));
    const bool pairs = c->model->shape.is_encoder && c->model->pooling.kind == FR_RERANKS;
    const fr_status status =
        fr_tokenizer_check_copy(c->model->tokenizer, file->tokenizer, pairs, error);
    if (status != FR_OK) fr_error_prefix(error, "%s", c->model->checkpoint->path);
    return status;
}

fr_status fr_conversion_read_back(const fr_conversion *conversion, fr_error *error)
{
    fr_model *file = fr_alloc_zeroed(1, sizeof *file);
    if (!file) return fr_fail_memory(error);
    const fr_status status = compare(conversion, file, error);
    fr_model_close(file);
    return status;
}

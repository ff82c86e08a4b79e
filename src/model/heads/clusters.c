#include "model/heads/clusters.h"

#include <math.h>

#include "base/alloc.h"

/* ---- Loading ---- */

static const fr_token *pad_clusters(fr_binder *binder, const fr_clusters *c,
                                    const fr_token *ordered)
{
    fr_token *tokens = fr_arena_alloc(binder->arena, c->count * c->stride, sizeof *tokens);
    if (!fr_bind_made(binder, tokens)) return NULL;
    for (size_t i = 0; i < c->count * c->stride; i++)
        tokens[i] = ordered[i / c->stride * c->size + FR_MIN(i % c->stride, c->size - 1)];
    return tokens;
}

fr_clusters fr_bind_clusters(fr_binder *binder, size_t count, size_t chosen,
                             const fr_tensor *ordering, fr_place output)
{
    fr_config *s = binder->config;
    const size_t width = binder->shape->width, vocabulary = binder->shape->vocabulary;
    fr_clusters c = {count, chosen, .size = vocabulary / count};
    c.stride = FR_ROUND_UP(c.size, FR_SUBMATRIX_BLOCK);
    if (vocabulary % count != 0) {
        fr_config_fail(s, FR_ERR_MALFORMED, "%zu tokens do not divide among %zu centroids",
                       vocabulary, count);
    }
    const fr_token *ordered = fr_head_read_tokens(binder, ordering, vocabulary, false);
    if (ordered && ordering->shape[0] != vocabulary) {
        fr_config_fail(s, FR_ERR_MALFORMED, "tensor %s does not list all %zu tokens",
                       ordering->name, vocabulary);
    }
    c.centroids = fr_bind_linear(binder, fr_place_at(FR_ROLE_HEAD_CENTROIDS, 0), width, count);
    const fr_type_info *type = NULL;
    const fr_tensor *rows = fr_bind_tensor(binder, output, width, vocabulary, &type);
    if (rows && ordered) c.tokens = pad_clusters(binder, &c, ordered);
    if (!c.tokens) return c;
    c.matrix = fr_bind_made(binder, fr_weights_add_listed(binder->weights, rows, c.tokens,
                                                          count * c.stride, type, FR_HOST));
    return c;
}

/* ---- Scoring ---- */

static size_t blocks_gathered(const fr_clusters *c)
{
    return c->chosen * c->stride / FR_SUBMATRIX_BLOCK;
}

bool fr_cluster_scorer_init(fr_cluster_scorer *scorer, const fr_clusters *c, const fr_pass *pass)
{
    scorer->clusters = c;
    scorer->gathered = fr_submatrix_create(c->matrix, blocks_gathered(c));
    scorer->best = fr_alloc(c->chosen, sizeof *scorer->best);
    scorer->affinities = fr_rows_create(pass->backend, pass->batch->max_rows, c->count);
    scorer->input = fr_rows_create(pass->backend, 1, pass->shape->width);
    scorer->scores = fr_rows_create(pass->backend, 1, c->chosen * c->stride);
    return scorer->gathered && scorer->best && scorer->affinities && scorer->input &&
           scorer->scores;
}

void fr_cluster_scorer_free(fr_cluster_scorer *scorer)
{
    fr_submatrix_free(scorer->gathered);
    fr_free(scorer->best);
}

uint64_t fr_cluster_scorer_bytes(const fr_clusters *c, size_t rows)
{
    return fr_submatrix_bytes(c->matrix, blocks_gathered(c)) +
           (rows * c->count + c->chosen * c->stride) * sizeof(float) +
           c->count * c->stride * sizeof *c->tokens;
}

/* An insertion sort, since few enter the list once it is full. Any values give distinct clusters.
 */
static void choose(const fr_clusters *c, const float *affinities, size_t *best)
{
    for (size_t cluster = 0; cluster < c->count; cluster++) {
        size_t at = FR_MIN(cluster, c->chosen);
        for (; at > 0 && affinities[cluster] > affinities[best[at - 1]]; at--) {
            if (at < c->chosen) best[at] = best[at - 1];
        }
        if (at < c->chosen) best[at] = cluster;
    }
}

static void score_row(const fr_cluster_scorer *scorer, const fr_pass *pass, const float *normed,
                      float *logits)
{
    const fr_clusters *c = scorer->clusters;
    const size_t blocks = c->stride / FR_SUBMATRIX_BLOCK;
    for (size_t i = 0; i < blocks_gathered(c); i++)
        fr_submatrix_set(scorer->gathered, i, c->matrix,
                         scorer->best[i / blocks] * blocks + i % blocks);
    fr_rows_write(pass->backend, scorer->input, &normed, 1, pass->shape->width);
    fr_project(pass->backend, scorer->input,
               &(fr_projection){.matrix = scorer->gathered, .out = scorer->scores}, 1);

    const float *scores = fr_rows_read(pass->backend, scorer->scores);
    for (size_t token = 0; token < c->count * c->size; token++) logits[token] = -INFINITY;
    for (size_t i = 0; i < c->chosen; i++, scores += c->stride) {
        const fr_token *tokens = c->tokens + scorer->best[i] * c->stride;
        for (size_t k = 0; k < c->size; k++) logits[tokens[k]] = scores[k];
    }
}

fr_logits *fr_score_clusters(const fr_cluster_scorer *scorer, const fr_pass *pass,
                             const fr_rows *normed)
{
    const fr_clusters *c = scorer->clusters;
    const size_t rows = pass->batch->rows;
    fr_run_linear(pass, normed, &(fr_linear_use){&c->centroids, scorer->affinities}, 1);
    const float *affinities = fr_rows_read(pass->backend, scorer->affinities);
    const float *inputs = fr_rows_read(pass->backend, normed);
    float *logits = fr_rows_fill(pass->backend, pass->logits, rows, pass->shape->vocabulary);
    for (size_t row = 0; row < rows; row++) {
        choose(c, affinities + row * c->count, scorer->best);
        score_row(scorer, pass, inputs + row * pass->shape->width,
                  logits + row * pass->shape->vocabulary);
    }
    return fr_rows_read_logits(pass->backend, pass->logits, false);
}

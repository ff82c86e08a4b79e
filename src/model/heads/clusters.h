/* clusters.h - an output layer that scores only some of its tokens. They are sorted into clusters
 * of one size, each with a centroid, and a row scores those of the centroids that it likes best. */
#pragma once

#include "model/heads/head.h"

typedef struct fr_clusters {
    size_t count;
    size_t chosen;          /* by each row */
    size_t size;            /* in tokens */
    size_t stride;          /* that, in whole blocks of a submatrix */
    const fr_token *tokens; /* [count][stride], padded with each cluster's last */
    fr_linear centroids;
    const fr_matrix *matrix; /* the output matrix's rows in the order of `tokens`, on the host */
} fr_clusters;

/* `ordering` lists the tokens, cluster by cluster, and `output` is the output matrix's place. */
fr_clusters fr_bind_clusters(fr_binder *binder, size_t count, size_t chosen,
                             const fr_tensor *ordering, fr_place output);

/* Its rows belong to the pass's back end. */
typedef struct fr_cluster_scorer {
    const fr_clusters *clusters;
    fr_matrix *gathered; /* one row's clusters */
    size_t *best;        /* and which those are */
    fr_rows *affinities; /* [row][cluster] */
    fr_rows *input;      /* these two have one row */
    fr_rows *scores;
} fr_cluster_scorer;

/* False when out of memory. Free it even then. */
bool fr_cluster_scorer_init(fr_cluster_scorer *scorer, const fr_clusters *clusters,
                            const fr_pass *pass);
void fr_cluster_scorer_free(fr_cluster_scorer *scorer);
uint64_t fr_cluster_scorer_bytes(const fr_clusters *clusters, size_t rows);

/* The logits of each of the batch's rows, with -INFINITY outside the clusters that it chose. */
fr_logits *fr_score_clusters(const fr_cluster_scorer *scorer, const fr_pass *pass,
                             const fr_rows *normed);

/* assistant.h - Gemma 4's assistants: draft heads that keep no keys and values.
 *
 *   x = pre_projection([the target's embedding of a token; the state before that token])
 *   g = norm(layers(x));   logits = output(g);   the next state = post_projection(g)
 *
 * The first state is the target's last, after its norm. Layers compute only queries, which read the
 * target's own pages: those of its last layer with a window, or of its last without. At every depth
 * a row has the root's position and sees the text before the root, so no row sees another. */
#pragma once

#include "model/heads/clusters.h"

/* What an assistant has beside the rest of an fr_draft_head, whose `kv` describes the target's. */
typedef struct fr_assistant {
    fr_linear pre_projection;
    fr_linear post_projection;
    fr_clusters clusters; /* if their count is 0, every token is scored */
} fr_assistant;

/* The activations that it has beside those of its layers. */
typedef struct fr_assistant_runner {
    const fr_draft_head *head;
    fr_runner *runner; /* a bare one, whose back end reads the target's pages */
    fr_rows *piece;    /* [row][target's width] */
    fr_rows *joined;   /* [row][token, state][target's width] */
    fr_cluster_scorer scorer;
} fr_assistant_runner;

/* False when out of memory. Free it even then. */
bool fr_assistant_runner_init(fr_assistant_runner *a, const fr_draft_head *head, fr_runner *runner);
void fr_assistant_runner_free(fr_assistant_runner *a);
uint64_t fr_assistant_runner_bytes(const fr_draft_head *head, size_t rows);

/* Runs every row of the batch from its state, which is as wide as the target. Each segment has the
 * target's pages, and its first row's position is the root's. The other positions are ignored. */
fr_head_results fr_assistant_propose(const fr_assistant_runner *a, const float *const *states);

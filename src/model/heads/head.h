/* head.h - a draft head: layers that guess what a model will say, from its hidden states.
 *
 * Row i joins the target's state at position i with token i + 1, and scores token i + 2. To go
 * deeper it takes its own result for the state:
 *
 *   EAGLE-3        state = capture_fusion(captured);  g = layer(state, attending to [token; state])
 *   MTP, EAGLE-2   state = the one captured;          g = layer(fusion([token; state]))
 *
 * Some EAGLE-3 heads have one captured state and no fusion, and the layer of some of those attends
 * to the state alone.
 *
 * A block drafter absorbs states in the same way, but guesses differently: see block.h.
 * An assistant absorbs nothing: see assistant.h.
 *
 * A head borrows the embedding and the output matrix from its target unless it has its own. */
#pragma once

#include "model/runner.h"

/* A way in which files hold a head. To add one, give it a row in head.c. */
typedef struct fr_head_layout {
    const char *name;                               /* of the drafter that runs it */
    bool (*holds)(const fr_checkpoint *checkpoint); /* one, in place of a model */
    /* Fills in the head's shape and declares its weights. A failure sticks in the config. */
    void (*read)(fr_draft_head *head, fr_binder *binder, const char *layers);
    bool takes_layers; /* the user may say which are captured */
    /* For a layout that a config alone can tell: what `read` would refuse without any tensor. */
    fr_status (*check)(fr_config *config);
} fr_head_layout;

extern const fr_head_layout fr_assistant_layout, fr_dflash_layout, fr_eagle_layout, fr_mtp_layout;

/* What a layout leaves out is NULL. */
struct fr_draft_head {
    const fr_head_layout *layout;
    const char *architecture;
    const fr_model *target;
    fr_arena arena;
    fr_weights *weights;
    fr_binding *bindings;
    fr_weights_size size; /* which counts against the target's budget */
    bool loaded;          /* false if it was only described */

    fr_shape shape; /* its vocabulary is what the head scores */
    fr_kv_shape kv;
    fr_network network;
    size_t embedded;        /* the tokens that it can read */
    const fr_token *tokens; /* the target's id for each logit, if they differ */

    fr_capture captured;
    const fr_vector *captured_norms[FR_MAX_CAPTURED]; /* for each alone, */
    const fr_vector *captured_norm;                   /* and for all together */
    fr_linear capture_fusion;

    const fr_vector *token_norm;
    const fr_vector *state_norm;
    fr_linear fusion;
    bool normed_residual; /* without a fusion, the stream starts from the state after its norm */
    bool normed_result;   /* the next state is taken after the output norm */

    const struct fr_block *block;         /* if it is a block drafter */
    const struct fr_assistant *assistant; /* if it is one of Gemma 4's assistants */
};

static inline fr_layer_stack fr_head_layers(const fr_draft_head *head)
{
    return (fr_layer_stack){head->weights, &head->shape, &head->kv, &head->network};
}

static inline size_t fr_captured_width(const fr_draft_head *head)
{
    return head->captured.count * head->target->shape.width;
}

/* ---- Loading. fr_model_open_draft wraps one that has files of its own. ---- */

/* NULL unless the checkpoint holds a head instead of a model. */
const fr_head_layout *fr_head_layout_of(const fr_checkpoint *checkpoint);

/* For a folder whose tensors have not been read: whether its config is a head's, and one that we
 * can run. */
bool fr_config_is_head(const fr_checkpoint *checkpoint);
fr_status fr_check_head_config(fr_config *config);

/* Whether a model's checkpoint also has a layer for multi-token prediction. */
bool fr_has_mtp(const fr_checkpoint *checkpoint);

/* Loads that layer, repacked if it fits in `room` bytes. It is only described if the model is. */
fr_status fr_draft_head_load_own(const fr_model *target, uint64_t room, fr_draft_head **head,
                                 fr_error *error);
void fr_draft_head_free(fr_draft_head *head);

/* ---- Running, over the batch of a bare runner that was made for its layer ---- */

/* The activations that it has beside those of its layer. They belong to the runner's back end. */
typedef struct fr_head_runner {
    const fr_draft_head *head;
    const fr_pass *pass;
    fr_rows *captured; /* both [row][captured layer][target's width] */
    fr_rows *normed_captured;
    fr_rows *piece;  /* of `captured` or `joined`, on its way there */
    fr_rows *state;  /* [row][width] */
    fr_rows *joined; /* [row][token, state][width] */
} fr_head_runner;

/* False when out of memory. */
bool fr_head_runner_init(fr_head_runner *head_runner, const fr_draft_head *head,
                         const fr_runner *runner);
uint64_t fr_head_runner_bytes(const fr_draft_head *head, size_t rows);

/* For rows whose state is the target's: only stores their keys and values. `hidden` points to each
 * row's captured states, and is used up. Returns [row][width], which lasts until the next pass. */
const float *fr_draft_head_absorb(const fr_head_runner *head_runner, const float **hidden);

/* For every row that was wanted. They last until the next pass. */
typedef struct fr_head_results {
    fr_logits *logits;
    const float *states; /* [wanted][width] */
} fr_head_results;

/* Runs rows from their `states`. Those that are not `wanted` are only there to be attended to. */
fr_head_results fr_draft_head_propose(const fr_head_runner *head_runner, const float *const *states,
                                      uint32_t *wanted, size_t wanted_count);

/* ---- For layouts ---- */

/* Fails, naming both shapes, unless the target has this width and vocabulary, and this many layers
 * (0 for any). */
void fr_head_check_target(const fr_draft_head *head, fr_config *config, size_t layers, size_t width,
                          size_t vocabulary);

/* Adds the state that enters one of the target's layers to those that the head reads. */
void fr_head_capture(fr_draft_head *head, fr_config *config, int64_t layer);

/* The same for the list in a setting, if it has one. With `outputs` it numbers the layers that the
 * states leave. */
void fr_head_capture_list(fr_draft_head *head, fr_config *config, fr_config_key key,
                          const fr_json *list, bool outputs);

/* A tensor that is no weight, which then counts as used; or NULL. */
const fr_tensor *fr_head_claim(fr_binder *binder, const char *name);

/* A tensor's list of tokens, all below `vocabulary`. It may hold each as its distance from its
 * index. NULL after a failure. */
const fr_token *fr_head_read_tokens(fr_binder *binder, const fr_tensor *list, size_t vocabulary,
                                    bool distances);

/* Reads which tokens its logits stand for, if it scores only some. */
void fr_head_bind_tokens(fr_draft_head *head, fr_binder *binder);

/* A matrix whose rows are only looked up, so that it stays in its file. */
const fr_matrix *fr_bind_table(fr_binder *binder, fr_role role, size_t width, size_t rows);

/* NULL if the checkpoint has none. */
const fr_vector *fr_bind_optional_norm(fr_binder *binder, fr_role role);

/* These two take the head's own matrix if it has one, and otherwise the target's. */
void fr_head_bind_embedding(fr_draft_head *head, fr_binder *binder);
void fr_head_bind_output(fr_draft_head *head, fr_binder *binder);

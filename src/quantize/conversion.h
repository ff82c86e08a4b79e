/* conversion.h - a folder on its way to GGUF.
 *
 * No family is described a second time here. Its keys are the settings that it reads under both
 * formats' names, and what its shape shows. Its tensors are those that it bound. The header is then
 * read back, and must give the same model. */
#pragma once

#include "format/gguf_writer.h"
#include "model/model.h"

/* Which layers of a mixture may have no experts. */
typedef enum fr_dense_layers {
    FR_NONE_DENSE,
    FR_LEADING_DENSE,
    FR_INTERLEAVED_DENSE,
    FR_ANY_DENSE
} fr_dense_layers;

/* What llama.cpp expects of an architecture, where our reader takes more. Most need nothing. */
typedef struct fr_conventions {
    const char *architecture;
    const char *ignored[4]; /* keys that are left out, so that only their usual values read back */

    bool layers_differ; /* in their KV heads, or the widths of their dense blocks */
    bool window_heads;  /* the sizes of windowed layers' heads are stated apart */
    bool takes_mtp;
    bool has_projections; /* two dense layers, after pooling */

    fr_dense_layers dense_layers;
    bool states_scoring; /* a router's function */
    bool states_routing; /* and its other rules, which are otherwise fixed */

    bool switches_rope;  /* for all layers together */
    bool states_nope;    /* or layer by layer */
    bool takes_divisors; /* of RoPE's frequencies */
    bool takes_longrope;
    double yarn_multiplier; /* of mscale_all_dim, if keys say more of YaRN than its factor */

    bool always_tied;       /* it has no output matrix */
    bool late_ffn_norm;     /* the norm before the feed-forward block is named post-attention */
    bool early_output_norm; /* the last norm is named after the embedding */
    bool fused;             /* queries, keys and values are one tensor, and so are gate and up */
    bool fused_experts;     /* only the latter, in experts */
    bool fused_delta_net;   /* its four projections are joined in pairs */
    bool cycles_heads;      /* DeltaNet's value heads take the key heads in turn */
} fr_conventions;

typedef struct fr_conversion {
    const fr_model *model;
    const fr_draft_head *mtp;   /* the MTP layer that is written with the model, or NULL */
    fr_conventions conventions; /* with the file's architecture */
    fr_gguf_writer *writer;
} fr_conversion;

fr_conventions fr_conventions_of(const fr_model *model);

/* Whether each head's query and key rows go from halves to adjacent pairs. */
bool fr_conversion_pairs_rows(const fr_conversion *conversion);

/* How many tensors of divisors its RoPE is written with: 0, 1, or LongRoPE's 2. */
size_t fr_conversion_divisor_sets(const fr_conversion *conversion);

/* Fails, because GGUF has no way to say `what`. */
fr_status fr_conversion_refuse(const fr_conversion *conversion, const char *what, fr_error *error);

/* In keys.c. */
fr_status fr_conversion_write_keys(const fr_conversion *conversion, fr_error *error);

/* In read_back.c. It ends the header, so all keys are set and all tensors declared. */
fr_status fr_conversion_read_back(const fr_conversion *conversion, fr_error *error);

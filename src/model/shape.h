/* shape.h - the one description of a model, of which each family is a case. */
#pragma once

#include "backend/backend.h"
#include "backend/experts.h"
#include "model/load/config.h"
#include "settings/settings.h"

enum { FR_MAX_LAYERS = 1024, FR_MAX_WIDTH = 1 << 20, FR_MAX_VOCABULARY = 1 << 22 };

/* A layer's kv_source, if it reads the keys and values of the model that it drafts for. */
#define FR_TARGETS_KV SIZE_MAX
#define FR_ASSISTANT_ARCHITECTURE "gemma4-assistant"

/* What lets a layer see earlier tokens. */
typedef enum fr_layer_kind {
    FR_ATTENTION,
    FR_LATENT_ATTENTION,
    FR_DELTA_NET,
    FR_MAMBA,
    FR_SHORT_CONV,
    FR_NO_MIXER, /* nothing does: it is only a feed-forward block */
} fr_layer_kind;

typedef struct fr_layer_shape {
    fr_layer_kind kind;
    size_t kv_heads;
    size_t head_size;
    size_t value_size;
    size_t kv_source; /* the layer whose keys and values it reads: itself, or an earlier one */
    bool windowed;    /* sliding-window attention */
    bool no_rope;     /* NoPE */
    bool keys_as_values;
    size_t ffn_width; /* of its dense block; 0 if it has only experts */
    bool routed;      /* it has a mixture of experts */
    bool only_mixes;  /* it has neither */
} fr_layer_shape;

static inline bool fr_layer_attends(const fr_layer_shape *layer)
{
    return layer->kind == FR_ATTENTION || layer->kind == FR_LATENT_ATTENTION;
}

static inline bool fr_layer_recurs(const fr_layer_shape *layer)
{
    return !fr_layer_attends(layer) && layer->kind != FR_NO_MIXER;
}

/* Latent attention, where a layer's head_size and value_size are those of the expanded heads. */
typedef struct fr_latent_shape {
    size_t query_rank; /* 0 if queries are not compressed */
    size_t rank;
} fr_latent_shape;

/* Multimodal RoPE shares the pairs out among time, height and width: in three runs, or in turn. */
typedef enum fr_axis_order { FR_ONE_AXIS, FR_AXES_IN_RUNS, FR_AXES_IN_TURN } fr_axis_order;

typedef struct fr_rope_shape {
    size_t dims;          /* of a head that it rotates; 0 for all */
    bool adjacent;        /* pairs are interleaved (GPT-J), not half a head apart (NeoX) */
    bool own_in_windows;  /* windowed layers have other frequencies */
    bool fractional_ramp; /* the ends of YaRN's ramp, where the file does not say */
    double mscale;        /* YaRN's two settings of these names, likewise */
    double mscale_all_dim;
    double base; /* likewise; 0 for the usual one */
    fr_axis_order axis_order;
    size_t sections[FR_ROPE_AXES]; /* the pairs of each axis, where the file does not say */
} fr_rope_shape;

typedef struct fr_shape {
    size_t layers;
    size_t mtp_layers; /* after those: multi-token prediction, which only a draft head runs */
    size_t width;      /* the hidden size */
    size_t heads;      /* of queries */
    size_t vocabulary;
    size_t trained_context;
    size_t window; /* of the windowed layers, counting the token itself */
    fr_lookahead lookahead;
    bool chunked; /* their windows do not slide: see fr_kv_shape */
    float norm_epsilon;
    fr_activation activation;
    fr_layer_shape *layer;

    bool is_encoder;       /* see encoder.h */
    size_t first_position; /* the row of its table of positions that a text starts at */

    bool zero_centred_norms; /* the checkpoint holds each norm weight minus 1 */
    bool post_norms;         /* each block's result is normed before it is added */
    bool always_biased;      /* queries, keys and values are, whatever the settings say */
    bool qk_norms;
    bool wide_qk_norms; /* in their place: one norm spans all heads */
    bool bare_qk_norms; /* or each head has one without weights, after RoPE and only with it */
    bool value_norm;
    bool gated_attention; /* each head's query is followed by a gate for its result */
    bool sinks;
    bool ungated;             /* feed-forward blocks and experts are down(relu(up)^2) */
    bool interleaved_heads;   /* of DeltaNet's projections: see fr_interleaved_row */
    bool layer_scales;        /* the residual stream is scaled after each layer */
    size_t host_layers;       /* the first, which stay with the CPU when there is a device */
    bool unnormed_input;      /* a draft head's layer may have no norm before its attention */
    bool doubled_input;       /* or its attention may read two rows side by side */
    size_t layer_input_width; /* of the embedding that each layer has, if any */

    float embedding_scale;
    float residual_scale; /* of what each block adds */
    float logit_scale;
    float score_scale;  /* 0 for one over the root of the head size */
    float score_growth; /* with the position: see fr_attention */
    size_t score_period;
    bool grows_without_rope; /* only in NoPE layers, and positions count from 1 */
    float score_cap;         /* 0 for none */
    float logit_cap;

    fr_rope_shape rope;
    fr_latent_shape latent;
    fr_recurrent_shape recurrent;
    size_t stated_expert_width; /* only to describe the model: the tensors decide */
    fr_mixture_rules mixture;   /* of the routed layers */
} fr_shape;

/* Reads what all families share, and gives it Llama's layers. `embedded` is how many tokens the
 * embedding has, for files that do not say. After a failure there may be no layers. */
fr_shape fr_shape_read(fr_config *config, size_t embedded, fr_arena *arena);

/* Reads only `layers` and `mtp_layers`. */
void fr_shape_count_layers(fr_config *config, fr_shape *shape);

/* Whether the checkpoint's list, or else the rule "all but every `period`th", puts a layer in the
 * kind that config.json calls `type` and GGUF marks under `gguf_key`. A period of 0 takes all. */
bool fr_layer_has_type(fr_config *config, const fr_shape *shape, size_t layer, const char *gguf_key,
                       const char *type, size_t period);

/* Reads the window's size, and which layers have it: by default, all but every `period`th. */
void fr_shape_read_windows(fr_config *config, fr_shape *shape, size_t period);

/* Partial RoPE, which rotates only the start of a head. */
void fr_shape_read_partial_rope(fr_config *config, fr_shape *shape);

/* The tensors tell. A folder whose weights are yet to come has one if its settings choose experts.
 */
bool fr_layer_has_router(const fr_config *config, size_t layer);

/* Puts experts in place of the dense block: in every layer, or with `some_dense` in those that have
 * a router. `usual` has the rules that the checkpoint need not state. */
void fr_shape_read_mixture(fr_config *config, fr_shape *shape, fr_mixture_rules usual,
                           bool some_dense);

/* Fails if what the family made of the settings is inconsistent. */
void fr_shape_check(fr_config *config, fr_shape *shape);

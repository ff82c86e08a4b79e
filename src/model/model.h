/* model.h - a loaded model. */
#pragma once

#include "model/family.h"
#include "model/network.h"
#include "model/pooling.h"

typedef struct fr_draft_head fr_draft_head;
typedef struct fr_sight fr_sight;

/* Layers with their weights: a model's, or a draft head's. */
typedef struct fr_layer_stack {
    const fr_weights *weights;
    const fr_shape *shape;
    const fr_kv_shape *kv;
    const fr_network *network;
} fr_layer_stack;

/* What budget.c decided when the model opened. */
typedef struct fr_memory_plan {
    uint64_t budget[FR_SIDES];
    bool under_ulimit; /* which is what sets the host's */
    fr_weights_size weights;
    uint64_t resident; /* on the host, with an expert cache at its smallest */
    size_t default_context;
    uint64_t kv_bytes_per_token;
    uint64_t state_bytes;
} fr_memory_plan;

struct fr_model {
    const fr_family *family;
    fr_checkpoint *checkpoint;
    fr_binding *bindings; /* one for each of the checkpoint's tensors */
    fr_tokenizer *tokenizer;
    const fr_json *sampling; /* holds what it recommends, under GGUF's general.sampling.* keys */
    fr_weights *weights;
    const fr_recipe *recipe; /* that they are quantised by, or NULL */
    bool long_rope;          /* it takes LongRoPE's long factors, if it has any */
    bool loaded;             /* false if it was only described */

    fr_arena arena;
    fr_shape shape;
    fr_kv_shape kv;
    fr_network network;
    const char *asked_pooling; /* the setting, while it opens */
    fr_pooling pooling;
    fr_sight *sight; /* from a layer above, or NULL: see vision/sight.h */
    void (*close_sight)(fr_sight *sight);

    fr_memory_plan plan;
    _Atomic uint64_t adapter_bytes[FR_SIDES]; /* of those that are open */
    fr_model_info info;                       /* for callers; fr_model_describe fills it */
    char weight_types[256];

    /* The public handle of a draft head has only this, its checkpoint, recipe and info. */
    fr_draft_head *draft_head;
};

static inline fr_layer_stack fr_layers_of(const fr_model *model)
{
    return (fr_layer_stack){model->weights, &model->shape, &model->kv, &model->network};
}

/* Gives a model its sight, once its structure and tokenizer are read and before its plan. */
typedef fr_status (*fr_sight_fn)(fr_model *model, const char *path, const fr_model_options *options,
                                 fr_error *error);

/* fr_model_open. With a NULL `add_sight`, the model reads only text. */
fr_status fr_model_open_with(const char *path, const fr_model_options *options,
                             fr_sight_fn add_sight, fr_model **model, fr_error *error);

/* For a call that needs a whole model, and may have been given a draft head's handle. */
fr_status fr_refuse_draft_head(const fr_model *model, fr_error *error);

/* The same for one that needs logits, which an embedder does not have either. */
fr_status fr_require_generator(const fr_model *model, fr_error *error);

/* What an engine will take of a GPU, beside the model's weights and context. */
typedef struct fr_engine_needs {
    size_t sequences;
    size_t prompt_rows; /* in one pass */
    size_t captured;
    uint64_t drafter_bytes; /* with those of adapters */
} fr_engine_needs;

/* Opening plans for a default engine. Until its weights are read, a model may be planned again. */
fr_status fr_model_plan(fr_model *model, const fr_model_options *options,
                        const fr_engine_needs *needs, fr_error *error);

/* Finishes opening a model, but no head, that was only described. */
fr_status fr_model_read_weights(fr_model *model, const fr_model_options *options, fr_error *error);

/* Refuses a text of so many tokens if the model's RoPE does not reach that far. */
fr_status fr_model_check_text(const fr_model *model, size_t count, fr_error *error);

/* The steps of opening that draft heads share. The first finds the family, its shape and its RoPE
 * tables; `embedded` is as for fr_shape_read, and a failure sticks in the config. */
const fr_family *fr_read_family_shape(fr_config *config, size_t embedded, bool long_rope,
                                      fr_arena *arena, fr_shape *shape, fr_rope_table rope[2]);
void fr_model_describe(fr_model *model, const char *architecture, fr_layer_stack layers,
                       const fr_binding *bindings, fr_weights_size size);
fr_status fr_model_load(const fr_model *files, fr_weights *weights, const fr_model_options *options,
                        fr_error *error);
fr_status fr_model_watch_files(const fr_model *model, fr_error *error);

/* Those that load/check.c shares. The first also refuses settings that nothing read, which a head
 * may leave, since its guesses cannot change an answer. The second goes on to bind the tensors. */
fr_status fr_model_read_whole_shape(fr_model *model, fr_config *config, size_t embedded);
fr_status fr_model_read_structure(fr_model *model, fr_error *error);
fr_status fr_model_read_tokenizer(fr_model *model, fr_error *error);

/* Whether a model can run. `path` is a folder that may lack its weights, or the start of a GGUF
 * file of `size` bytes. FR_ERR_UNSUPPORTED is final; any other failure may mean that too little is
 * there. */
fr_status fr_model_check(const char *path, uint64_t size, fr_error *error);

/* Tells the hub which models can run. */
extern const struct fr_hub_loader fr_model_loader;

/* model.h - a loaded model. */
#pragma once

#include "model/family.h"
#include "model/network.h"

struct fr_model {
    const fr_family *family;
    fr_checkpoint *checkpoint;
    fr_binding *bindings; /* one for each of the checkpoint's tensors */
    fr_tokenizer *tokenizer;
    fr_weights *weights;
    bool loaded; /* false if it was only described */

    fr_arena arena;
    fr_shape shape;
    fr_kv_shape kv;
    fr_network network;

    uint64_t resident_bytes;
    fr_model_info info;
    char weight_types[256];
};

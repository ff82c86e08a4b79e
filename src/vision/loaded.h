/* loaded.h - a tower as its encodings and the quantizer see it. */
#pragma once

#include <pthread.h>

#include "vision/vit.h"

/* What has become of one of the checkpoint's tensors. */
typedef struct fr_tower_tensor {
    const char *name; /* llama.cpp's, or NULL if it is not used */
    fr_adjust_fn adjust;
    bool spare;
} fr_tower_tensor;

struct fr_tower {
    fr_tower_info info;
    const char *projector_type; /* in llama.cpp's files */
    fr_vit vit;
    fr_checkpoint *checkpoint; /* its own, even of the model's files */
    fr_tower_tensor *tensors;  /* one for each of that one's */
    fr_weights *weights;
    struct fr_float_table *tables;
    size_t widest; /* of any matrix's inputs and outputs */
    fr_arena arena;

    pthread_mutex_t loading;
    bool is_loaded;
};

/* Fails if a file that the weights are still read from has been written to. */
fr_status fr_tower_check_files(const fr_tower *tower, fr_error *error);

/* roles.h - what a tensor is for, and what each format calls it. */
#pragma once

#include "format/checkpoint.h"

typedef enum fr_role {
    FR_ROLE_EMBEDDING,
    FR_ROLE_OUTPUT_NORM,
    FR_ROLE_OUTPUT,
    /* The rest belong to a layer. */
    FR_ROLE_ATTENTION_NORM,
    FR_ROLE_QUERY,
    FR_ROLE_KEY,
    FR_ROLE_VALUE,
    FR_ROLE_ATTENTION_OUTPUT,
    FR_ROLE_FFN_NORM,
    FR_ROLE_GATE,
    FR_ROLE_UP,
    FR_ROLE_DOWN,
} fr_role;

typedef struct fr_place {
    fr_role role;
    size_t layer;
    bool bias;
} fr_place;

typedef struct fr_tensor_name {
    char text[96];
} fr_tensor_name;

fr_tensor_name fr_place_name(fr_place place, fr_format format);

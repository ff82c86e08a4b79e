#include "model/load/recipe.h"

#include <strings.h>

#include "base/alloc.h"

static const fr_recipe RECIPES[] = {
    {"q4_0", 2, FR_TYPE_Q4_0, FR_TYPE_Q6_K, FR_TYPE_Q4_0},
    {"q4_k_m", 15, FR_TYPE_Q4_K, FR_TYPE_Q6_K, FR_TYPE_Q6_K},
    {"q5_k_m", 17, FR_TYPE_Q5_K, FR_TYPE_Q6_K, FR_TYPE_Q6_K},
    {"q6_k", 18, FR_TYPE_Q6_K, FR_TYPE_Q6_K, FR_TYPE_Q6_K},
    {"q8_0", 7, FR_TYPE_Q8_0, FR_TYPE_Q8_0, FR_TYPE_Q8_0},
    {"f16", 1, FR_TYPE_F16, FR_TYPE_F16, FR_TYPE_F16},
    {"bf16", 32, FR_TYPE_BF16, FR_TYPE_BF16, FR_TYPE_BF16},
    {"f32", 0, FR_TYPE_F32, FR_TYPE_F32, FR_TYPE_F32},
};

fr_status fr_recipe_find(const char *name, const fr_recipe **recipe, fr_error *error)
{
    for (*recipe = RECIPES; *recipe < RECIPES + FR_COUNT_OF(RECIPES); ++*recipe) {
        if (strcasecmp(name, (*recipe)->name) == 0) return FR_OK;
    }
    *recipe = NULL;
    return fr_fail(
        error, FR_ERR_ARGUMENT,
        "unknown quantisation '%s': expected q4_0, q4_k_m, q5_k_m, q6_k, q8_0, f16, bf16 "
        "or f32 (or q4_0_gptq, but only to write a file)",
        name);
}

/* The first and last eighths, and every third layer between them. */
static bool is_sensitive(fr_place place, size_t layers)
{
    if (place.role != FR_ROLE_VALUE && place.role != FR_ROLE_DOWN &&
        place.role != FR_ROLE_EXPERTS_DOWN && place.role != FR_ROLE_EXPERT_DOWN &&
        place.role != FR_ROLE_SHARED_DOWN)
        return false;
    return place.layer < layers / 8 || place.layer >= 7 * layers / 8 ||
           (place.layer - layers / 8) % 3 == 2;
}

/* For rows that are no multiple of a type's block: a type with smaller blocks and no fewer bits. */
static fr_type with_smaller_blocks(fr_type type)
{
    switch (type) {
    case FR_TYPE_Q4_K: return FR_TYPE_Q5_0;
    case FR_TYPE_Q5_K: return FR_TYPE_Q5_1;
    case FR_TYPE_Q6_K: return FR_TYPE_Q8_0;
    default: return FR_TYPE_F16;
    }
}

const fr_type_info *fr_recipe_type(const fr_recipe *recipe, fr_place place, size_t layers,
                                   size_t inputs)
{
    fr_type type = is_sensitive(place, layers) ? recipe->sensitive : recipe->most;
    if (place.role == FR_ROLE_OUTPUT || place.role == FR_ROLE_HEAD_OUTPUT) type = recipe->output;
    while (inputs % fr_type_by_number(type)->block_size != 0) type = with_smaller_blocks(type);
    return fr_type_by_number(type);
}

/* names.h - what the names that publishers give to files tell of them. */
#pragma once

#include "hub/repo.h"

const char *fr_hub_base_name(const char *path);

/* The first place where `word` stands as a word of `text`, in any case; or NULL. */
const char *fr_hub_holds_word(const char *text, const char *word);

/* The same, but F16 is not BF16, and Q4_K is not Q4_K_M. */
bool fr_hub_carries_tag(const char *path, const char *tag);

/* Where the name of a split file says which part it is; NULL if it is not split. */
const char *fr_hub_part_suffix(const char *path);

/* Whether it is a GGUF file with a vision tower. */
bool fr_hub_is_projector(const char *path);

/* Whether it is a GGUF file, and neither a vision tower nor an importance matrix. */
bool fr_hub_is_gguf_model(const char *path, const char *repo);

/* The same, but neither a later part nor named as a drafter. A head may yet show in its tensors. */
bool fr_hub_names_model(const char *path, const char *repo);

/* Whether one of its words is a weight type. */
bool fr_hub_names_type(const char *path);

/* Smaller for a weight type that is a better default. */
size_t fr_hub_type_rank(const char *path);

/* The words that mark a drafter, best first. All but the last FR_HUB_ANY_DRAFTERS mean a head. */
enum { FR_HUB_DRAFTER_WORDS = 9, FR_HUB_ANY_DRAFTERS = 2 };
extern const char *const fr_hub_drafter_words[FR_HUB_DRAFTER_WORDS];

/* Which model a name speaks of, without its maker, its type and the words for drafters. Both
 * Meta-Llama-3.1-8B-Q4_0.gguf and eagle3_LLaMA3.1-8b give "llama 3 1 8 b ". */
typedef struct fr_hub_stem {
    char text[256];
} fr_hub_stem;

fr_hub_stem fr_hub_stem_of(const char *name);

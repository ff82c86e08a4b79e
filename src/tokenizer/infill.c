/* infill.c - finds the tokens that mark the parts of a fill-in-the-middle prompt. */
#include <string.h>

#include "tokenizer/pipeline.h"
#include "tokenizer/tokenizer.h"

/* clang-format off */
static const char *const PREFIXES[] = {
    "<|fim_prefix|>", "<fim_prefix>", "<fim-prefix>", "<｜fim▁begin｜>", "<PRE>", "▁<PRE>",
    "<|code_prefix|>", "<|prefix|>", NULL};
static const char *const SUFFIXES[] = {
    "<|fim_suffix|>", "<fim_suffix>", "<fim-suffix>", "<｜fim▁hole｜>", "<SUF>", "▁<SUF>",
    "<|code_suffix|>", "<|suffix|>", NULL};
static const char *const MIDDLES[] = {
    "<|fim_middle|>", "<fim_middle>", "<fim-middle>", "<｜fim▁end｜>", "<MID>", "▁<MID>",
    "<|code_middle|>", "<|middle|>", NULL};
static const char *const REPOSITORIES[] = {
    "<|repo_name|>", "<|fim_repo|>", "<fim-repo>", "<REPO>", "<reponame>", NULL};
static const char *const FILES[] = {"<|file_sep|>", NULL};
/* clang-format on */

bool fr_spells_infill_prefix(const char *spelling)
{
    const char *const *known = PREFIXES;
    while (*known && strcmp(*known, spelling) != 0) known++;
    return *known != NULL;
}

/* The one that the model's files name, or else the first known spelling that it has. */
static fr_token find_marker(const fr_tokenizer *tokenizer, const char *name,
                            const char *const *spellings)
{
    const char *named = fr_tokenizer_named_token(tokenizer, name);
    if (named) return fr_vocabulary_find(&tokenizer->vocabulary, named, strlen(named));
    fr_token id = FR_NO_TOKEN;
    for (; *spellings && id == FR_NO_TOKEN; spellings++)
        id = fr_vocabulary_find(&tokenizer->vocabulary, *spellings, strlen(*spellings));
    return id;
}

void fr_pipeline_find_infill_tokens(fr_tokenizer *tokenizer)
{
    tokenizer->infill = (fr_infill_tokens){
        .opening = tokenizer->opening.count ? tokenizer->opening.ids[0] : FR_NO_TOKEN,
        .prefix = find_marker(tokenizer, "fim_pre_token", PREFIXES),
        .suffix = find_marker(tokenizer, "fim_suf_token", SUFFIXES),
        .middle = find_marker(tokenizer, "fim_mid_token", MIDDLES),
        .repository = find_marker(tokenizer, "fim_rep_token", REPOSITORIES),
        .file = find_marker(tokenizer, "fim_sep_token", FILES),
    };
}

const fr_infill_tokens *fr_tokenizer_infill_tokens(const fr_tokenizer *tokenizer)
{
    const fr_infill_tokens *found = &tokenizer->infill;
    return found->prefix >= 0 && found->suffix >= 0 && found->middle >= 0 ? found : NULL;
}

#include "tokenizer/pipeline.h"

#include <string.h>

static fr_status check_room(size_t count, const char *stage, fr_error *error)
{
    if (count < FR_MAX_STEPS) return FR_OK;
    return fr_fail(error, FR_ERR_LIMIT, "the %s has more than %d steps", stage, FR_MAX_STEPS);
}

static fr_status copy_text(fr_tokenizer *tokenizer, const char *text, const char **copy,
                           fr_error *error)
{
    *copy = fr_arena_text(&tokenizer->arena, text, strlen(text));
    return *copy ? FR_OK : fr_fail_memory(error);
}

fr_status fr_pipeline_add_edit(fr_tokenizer *tokenizer, fr_edit_kind kind,
                               const fr_pattern_source *pattern, const char *text, fr_error *error)
{
    FR_TRY(check_room(tokenizer->normalizer.count, "normalizer", error));
    fr_edit *edit = &tokenizer->normalizer.edits[tokenizer->normalizer.count++];
    edit->kind = kind;
    FR_TRY(copy_text(tokenizer, text, &edit->text, error));
    if (!pattern) return FR_OK;
    return fr_pattern_compile(pattern->text, pattern->size, pattern->literal, &edit->pattern,
                              error);
}

fr_status fr_pipeline_add_rewrite(fr_tokenizer *tokenizer, fr_word_step_kind kind, const char *text,
                                  fr_error *error)
{
    FR_TRY(check_room(tokenizer->word_steps.count, "pre-tokenizer", error));
    fr_word_step *step = &tokenizer->word_steps.steps[tokenizer->word_steps.count++];
    step->kind = kind;
    return copy_text(tokenizer, text, &step->text, error);
}

fr_status fr_pipeline_add_split(fr_tokenizer *tokenizer, const fr_pattern_source *pattern,
                                fr_split_rule rule, bool invert, fr_error *error)
{
    FR_TRY(check_room(tokenizer->word_steps.count, "pre-tokenizer", error));
    fr_word_step *step = &tokenizer->word_steps.steps[tokenizer->word_steps.count++];
    *step = (fr_word_step){.kind = FR_WORDS_SPLIT, .rule = rule, .invert = invert};
    return fr_pattern_compile(pattern->text, pattern->size, pattern->literal, &step->pattern,
                              error);
}

fr_status fr_pipeline_add_regex(fr_tokenizer *tokenizer, const char *regex, fr_split_rule rule,
                                fr_error *error)
{
    const fr_pattern_source pattern = {.text = regex, .size = strlen(regex)};
    return fr_pipeline_add_split(tokenizer, &pattern, rule, false, error);
}

fr_status fr_pipeline_add_named(fr_tokenizer *tokenizer, const fr_named_text **list,
                                const char *name, const char *text, fr_error *error)
{
    fr_named_text *entry = fr_arena_alloc(&tokenizer->arena, 1, sizeof *entry);
    if (!entry) return fr_fail_memory(error);
    FR_TRY(copy_text(tokenizer, name, &entry->name, error));
    FR_TRY(copy_text(tokenizer, text, &entry->text, error));
    entry->older = *list;
    *list = entry;
    return FR_OK;
}

bool fr_pipeline_is_end(const fr_tokenizer *tokenizer, fr_token id)
{
    for (size_t i = 0; i < tokenizer->end_tokens.count; i++) {
        if (tokenizer->end_tokens.ids[i] == id) return true;
    }
    return false;
}

fr_status fr_pipeline_add_end_token(fr_tokenizer *tokenizer, fr_token id, fr_error *error)
{
    if (id == FR_NO_TOKEN || fr_pipeline_is_end(tokenizer, id)) return FR_OK;
    if (tokenizer->end_tokens.count == FR_MAX_LISTED_TOKENS)
        return fr_fail(error, FR_ERR_LIMIT, "more than %d end tokens", FR_MAX_LISTED_TOKENS);
    return fr_token_list_push(&tokenizer->end_tokens, id, error);
}

fr_status fr_pipeline_read_id(const fr_tokenizer *tokenizer, const fr_json *value, const char *what,
                              fr_token *id, fr_error *error)
{
    const size_t count = tokenizer->vocabulary.piece_count;
    int64_t number = 0;
    if (!fr_json_integer(value, &number)) {
        return fr_fail(error, FR_ERR_MALFORMED, "%s is not a whole number", what);
    }
    if (number < 0 || (uint64_t)number >= count) {
        return fr_fail(error, FR_ERR_MALFORMED, "%s is %lld, but the ids run from 0 to %zu", what,
                       (long long)number, count - 1);
    }
    *id = (fr_token)number;
    return FR_OK;
}

fr_status fr_pipeline_read_end_ids(fr_tokenizer *tokenizer, const fr_json *object, const char *key,
                                   fr_error *error)
{
    const fr_json *ids = fr_json_get(object, key);
    if (!ids) return FR_OK;
    const bool is_list = ids->kind == FR_JSON_ARRAY;
    for (size_t i = 0; i < (is_list ? ids->count : 1); i++) {
        const fr_json *value = is_list ? &ids->items[i] : ids;
        if (fr_json_number(value, 0) == -1) continue;
        fr_token id = 0;
        FR_TRY(fr_pipeline_read_id(tokenizer, value, key, &id, error));
        FR_TRY(fr_pipeline_add_end_token(tokenizer, id, error));
    }
    return FR_OK;
}

fr_status fr_pipeline_read_ids(const fr_json *object, const char *key, fr_token_list *list,
                               fr_error *error)
{
    const fr_json *ids = fr_json_get(object, key);
    bool sound = !ids || ids->kind == FR_JSON_ARRAY;
    for (size_t i = 0; ids && sound && i < ids->count; i++) {
        int64_t id = 0;
        sound = fr_json_integer(&ids->items[i], &id);
        if (sound && id >= 0 && id <= INT32_MAX)
            FR_TRY(fr_token_list_push(list, (fr_token)id, error));
    }
    return sound ? FR_OK : fr_fail(error, FR_ERR_MALFORMED, "%s is not a list of token ids", key);
}

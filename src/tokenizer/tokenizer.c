#include "tokenizer/tokenizer.h"

#include <stdatomic.h>
#include <string.h>
#include <xxhash.h>

#include "base/alloc.h"
#include "tokenizer/pipeline.h"

static fr_token find(const fr_tokenizer *tokenizer, const char *text)
{
    return text ? fr_vocabulary_find(&tokenizer->vocabulary, text, strlen(text)) : FR_NO_TOKEN;
}

/* Files often name only one of the tokens that end a turn, and none of those that end an infill. */
/* clang-format off */
static const struct {
    const char *spelling;
    const char *beside; /* if it counts only in a vocabulary that has this token too */
} KNOWN_ENDS[] = {
#define END(text) {.spelling = (text)}
    END("<|eot_id|>"), END("<|eom_id|>"), END("<|end_of_text|>"), END("<|im_end|>"),
    END("<|endoftext|>"), END("<end_of_turn>"), END("<eos>"), END("<turn|>"),
    END("<|tool_response>"), END("<|end|>"), END("<|eot|>"), END("<EOT>"), END("[EOT]"),
    END("[EOS]"), END("<end_of_utterance>"), END("<｜end▁of▁sentence｜>"),
    END("<|fim_pad|>"), END("<fim-pad>"), END("<fim_pad>"), END("<PAD>"), END("[PAD]"),
    END("<|fim_repo|>"), END("<|repo_name|>"), END("<fim-repo>"), END("<REPO>"),
    END("<|file_sep|>"), END("<|eom|>"),
#undef END
    {"<reponame>", .beside = "<fim_prefix>"},
    {"<|return|>", .beside = "<|call|>"}, {"<|call|>", .beside = "<|return|>"},
    {"<|flush|>", .beside = "<|calls|>"}, {"<|calls|>", .beside = "<|flush|>"},
};
/* clang-format on */

static bool has(const fr_tokenizer *tokenizer, const char *text)
{
    return find(tokenizer, text) != FR_NO_TOKEN;
}

static fr_token known_end(const fr_tokenizer *tokenizer, size_t row)
{
    const char *spelling = KNOWN_ENDS[row].spelling;
    if (KNOWN_ENDS[row].beside && !has(tokenizer, KNOWN_ENDS[row].beside)) return FR_NO_TOKEN;
    /* In gpt-oss and Solar Open, <|end|> closes one message of an answer that goes on. */
    const bool goes_on = strcmp(spelling, "<|end|>") == 0 &&
                         ((has(tokenizer, "<|return|>") && has(tokenizer, "<|call|>")) ||
                          (has(tokenizer, "<|flush|>") && has(tokenizer, "<|calls|>")));
    return goes_on ? FR_NO_TOKEN : find(tokenizer, spelling);
}

bool fr_pipeline_spells_end(const fr_tokenizer *tokenizer, fr_token id)
{
    for (size_t i = 0; i < FR_COUNT_OF(KNOWN_ENDS); i++) {
        if (known_end(tokenizer, i) == id) return true;
    }
    return false;
}

static fr_status add_known_end_tokens(fr_tokenizer *tokenizer, fr_error *error)
{
    for (size_t i = 0; i < FR_COUNT_OF(KNOWN_ENDS); i++)
        FR_TRY(fr_pipeline_add_end_token(tokenizer, known_end(tokenizer, i), error));
    /* GLM has no token to end a turn: it starts the next speaker's. */
    const fr_token tool_turn = find(tokenizer, "<|observation|>");
    if (tool_turn == FR_NO_TOKEN) return FR_OK;
    FR_TRY(fr_pipeline_add_end_token(tokenizer, tool_turn, error));
    return fr_pipeline_add_end_token(tokenizer, find(tokenizer, "<|user|>"), error);
}

static fr_tokenizer_info describe(const fr_tokenizer *tokenizer)
{
    const char *bos = fr_tokenizer_named_token(tokenizer, "bos_token");
    const char *eos = fr_tokenizer_named_token(tokenizer, "eos_token");
    return (fr_tokenizer_info){
        .bos_token = bos,
        .eos_token = eos,
        .chat_template = fr_tokenizer_chat_template(tokenizer, "default"),
        .tool_use_chat_template = fr_tokenizer_chat_template(tokenizer, "tool_use"),
        .end_tokens = tokenizer->end_tokens.ids,
        .end_token_count = tokenizer->end_tokens.count,
        .bos_id = find(tokenizer, bos),
        .eos_id = find(tokenizer, eos),
        .vocabulary = fr_tokenizer_size(tokenizer),
    };
}

static uint64_t hash_ordinary_tokens(const fr_tokenizer *tokenizer)
{
    uint64_t hash = 0;
    for (size_t id = 0; id < fr_tokenizer_size(tokenizer); id++) {
        const fr_piece *piece = &tokenizer->vocabulary.pieces[id];
        if (piece->kind == FR_PIECE_NORMAL)
            hash = XXH3_64bits_withSeed(piece->text, piece->size, hash + id);
    }
    return hash;
}

static fr_status load(fr_tokenizer *tokenizer, const fr_checkpoint *checkpoint, fr_error *error)
{
    fr_vocabulary *vocabulary = &tokenizer->vocabulary;
    tokenizer->bpe = (fr_bpe){.vocabulary = vocabulary, .unknown = FR_NO_TOKEN};
    if (checkpoint->format == FR_FORMAT_GGUF) {
        const fr_status status = fr_tokenizer_read_gguf(tokenizer, checkpoint->settings, error);
        if (status != FR_OK) fr_error_prefix(error, "%s", checkpoint->path);
        FR_TRY(status);
    } else {
        FR_TRY(fr_tokenizer_read_folder(tokenizer, checkpoint, error));
    }

    if (tokenizer->model == FR_WORDPIECE)
        FR_TRY(fr_wordpiece_prepare(&tokenizer->wordpiece, vocabulary, error));
    if (tokenizer->model == FR_UNIGRAM)
        FR_TRY(fr_unigram_prepare(&tokenizer->unigram, vocabulary, error));
    fr_bpe_prepare(&tokenizer->bpe);
    for (size_t byte = 0; byte < 256; byte++) {
        const fr_token id = tokenizer->bpe.byte_tokens[byte];
        if (id != FR_NO_TOKEN) vocabulary->pieces[id].kind = FR_PIECE_BYTE;
    }
    FR_TRY(fr_added_set_build(&tokenizer->raw_added, vocabulary, NULL, &tokenizer->arena, error));
    FR_TRY(fr_added_set_build(&tokenizer->normalized_added, vocabulary, &tokenizer->normalizer,
                              &tokenizer->arena, error));
    FR_TRY(add_known_end_tokens(tokenizer, error));
    fr_pipeline_find_infill_tokens(tokenizer);
    tokenizer->info = describe(tokenizer);
    tokenizer->hash = hash_ordinary_tokens(tokenizer);
    return FR_OK;
}

fr_status fr_tokenizer_load(const fr_checkpoint *checkpoint, fr_tokenizer **tokenizer,
                            fr_error *error)
{
    *tokenizer = NULL;
    fr_tokenizer *made = fr_alloc_zeroed(1, sizeof *made);
    if (!made) return fr_fail_memory(error);
    const fr_status status = load(made, checkpoint, error);
    if (status != FR_OK) {
        fr_tokenizer_close(made);
        return status;
    }
    *tokenizer = made;
    return FR_OK;
}

fr_status fr_tokenizer_open(const char *path, fr_tokenizer **tokenizer, fr_error *error)
{
    if (tokenizer) *tokenizer = NULL;
    if (!path || !tokenizer) {
        return fr_fail(error, FR_ERR_ARGUMENT, "fr_tokenizer_open needs a path and a result");
    }
    fr_checkpoint *checkpoint = NULL;
    FR_TRY(fr_checkpoint_open_settings(path, &checkpoint, error));
    const fr_status status = fr_tokenizer_load(checkpoint, tokenizer, error);
    fr_checkpoint_close(checkpoint);
    return status;
}

void fr_tokenizer_close(fr_tokenizer *tokenizer)
{
    if (!tokenizer) return;
    for (size_t i = 0; i < FR_PIPELINE_STEPS; i++) {
        fr_pattern_free(tokenizer->normalizer.edits[i].pattern);
        fr_pattern_free(tokenizer->pre_tokenizer.steps[i].pattern);
    }
    fr_tokenizer_index *index = tokenizer->index;
    if (index) index->destroy(index);
    fr_vocabulary_free(&tokenizer->vocabulary);
    fr_piece_trie_free(&tokenizer->wordpiece.pieces);
    fr_piece_trie_free(&tokenizer->unigram.pieces);
    fr_free(tokenizer->pair.items.ids);
    fr_free(tokenizer->opening.ids);
    fr_free(tokenizer->closing.ids);
    fr_free(tokenizer->end_tokens.ids);
    fr_free(tokenizer->suppressed.ids);
    fr_free(tokenizer->suppressed_first.ids);
    fr_arena_free(&tokenizer->arena);
    fr_free(tokenizer);
}

const fr_tokenizer_index *fr_tokenizer_share_index(const fr_tokenizer *tokenizer,
                                                   fr_tokenizer_index *index)
{
    fr_tokenizer_index *stored = NULL;
    if (index &&
        !atomic_compare_exchange_strong(&((fr_tokenizer *)tokenizer)->index, &stored, index)) {
        index->destroy(index);
    }
    return tokenizer->index;
}

const fr_tokenizer_info *fr_tokenizer_get_info(const fr_tokenizer *tokenizer)
{
    return tokenizer ? &tokenizer->info : NULL;
}

uint64_t fr_tokenizer_hash(const fr_tokenizer *tokenizer)
{
    return tokenizer->hash;
}

size_t fr_tokenizer_size(const fr_tokenizer *tokenizer)
{
    return tokenizer->vocabulary.piece_count;
}

const fr_token *fr_tokenizer_end_tokens(const fr_tokenizer *tokenizer, size_t *count)
{
    *count = tokenizer->end_tokens.count;
    return tokenizer->end_tokens.ids;
}

bool fr_tokenizer_is_end(const fr_tokenizer *tokenizer, const char *text)
{
    return fr_pipeline_is_end(tokenizer, find(tokenizer, text));
}

const fr_token *fr_tokenizer_suppressed(const fr_tokenizer *tokenizer, bool first, size_t *count)
{
    const fr_token_list *list = first ? &tokenizer->suppressed_first : &tokenizer->suppressed;
    *count = list->count;
    return list->ids;
}

static const char *look_up(const fr_named_text *entry, const char *name)
{
    while (entry && strcmp(entry->name, name) != 0) entry = entry->older;
    return entry ? entry->text : NULL;
}

const char *fr_tokenizer_named_token(const fr_tokenizer *tokenizer, const char *name)
{
    return look_up(tokenizer->named_tokens, name);
}

const char *fr_tokenizer_chat_template(const fr_tokenizer *tokenizer, const char *name)
{
    return look_up(tokenizer->chat_templates, name);
}

/* ---- What the loaders share ---- */

static fr_status check_room(size_t count, const char *stage, fr_error *error)
{
    if (count < FR_PIPELINE_STEPS) return FR_OK;
    return fr_fail(error, FR_ERR_LIMIT, "the %s has more than %d steps", stage, FR_PIPELINE_STEPS);
}

static fr_status copy_text(fr_tokenizer *tokenizer, const char *text, const char **copy,
                           fr_error *error)
{
    *copy = fr_arena_text(&tokenizer->arena, text, strlen(text));
    return *copy ? FR_OK : fr_fail_memory(error);
}

fr_status fr_pipeline_add_normalizer(fr_tokenizer *tokenizer, fr_normalizer_kind kind,
                                     const fr_pattern_source *pattern, const char *text,
                                     fr_error *error)
{
    FR_TRY(check_room(tokenizer->normalizer.count, "normalizer", error));
    fr_normalizer_step *edit = &tokenizer->normalizer.edits[tokenizer->normalizer.count++];
    edit->kind = kind;
    FR_TRY(copy_text(tokenizer, text, &edit->text, error));
    if (!pattern) return FR_OK;
    return fr_pattern_compile(pattern->text, pattern->size, pattern->literal, &edit->pattern,
                              error);
}

fr_status fr_pipeline_add_replace(fr_tokenizer *tokenizer, const char *regex, const char *text,
                                  fr_error *error)
{
    const fr_pattern_source pattern = {.text = regex, .size = strlen(regex)};
    return fr_pipeline_add_normalizer(tokenizer, FR_NORMALIZE_REPLACE, &pattern, text, error);
}

fr_status fr_pipeline_add_charsmap(fr_tokenizer *tokenizer, const char *bytes, size_t size,
                                   fr_error *error)
{
    if (size == 0) return FR_OK;
    FR_TRY(fr_pipeline_add_normalizer(tokenizer, FR_NORMALIZE_CHARSMAP, NULL, "", error));
    fr_normalizer_step *edit = &tokenizer->normalizer.edits[tokenizer->normalizer.count - 1];
    return fr_charsmap_open(bytes, size, &edit->charsmap, error);
}

fr_status fr_pipeline_add_rewrite(fr_tokenizer *tokenizer, fr_word_step_kind kind, const char *text,
                                  fr_error *error)
{
    FR_TRY(check_room(tokenizer->pre_tokenizer.count, "pre-tokenizer", error));
    fr_word_step *step = &tokenizer->pre_tokenizer.steps[tokenizer->pre_tokenizer.count++];
    step->kind = kind;
    return copy_text(tokenizer, text, &step->text, error);
}

fr_status fr_pipeline_add_split(fr_tokenizer *tokenizer, const fr_pattern_source *pattern,
                                fr_split_rule rule, bool invert, fr_error *error)
{
    FR_TRY(check_room(tokenizer->pre_tokenizer.count, "pre-tokenizer", error));
    fr_word_step *step = &tokenizer->pre_tokenizer.steps[tokenizer->pre_tokenizer.count++];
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

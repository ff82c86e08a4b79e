/* read_json.c - reads the model and the added tokens of Hugging Face's tokenizer.json. */
#include <string.h>

#include "base/alloc.h"
#include "tokenizer/pipeline.h"

static bool flag(const fr_json *object, const char *key)
{
    return fr_json_bool(fr_json_get(object, key), false);
}

static fr_status check_bpe(const fr_json *model, fr_error *error)
{
    static const char *const refused[] = {"dropout", "continuing_subword_prefix",
                                          "end_of_word_suffix"};
    for (size_t i = 0; i < FR_COUNT_OF(refused); i++) {
        const fr_json *value = fr_json_get(model, refused[i]);
        if (fr_json_number(value, 0) != 0 || *fr_json_string(value, "")) {
            return fr_fail(error, FR_ERR_UNSUPPORTED, "BPE with %s is not supported", refused[i]);
        }
    }
    if (!fr_json_is(fr_json_get(model, "vocab"), FR_JSON_OBJECT) ||
        !fr_json_is(fr_json_get(model, "merges"), FR_JSON_ARRAY)) {
        return fr_fail(error, FR_ERR_MALFORMED,
                       "the model needs a \"vocab\" object and a \"merges\" array");
    }
    return FR_OK;
}

static fr_status check_unigram(const fr_json *model, fr_error *error)
{
    if (flag(model, "byte_fallback"))
        return fr_fail(error, FR_ERR_UNSUPPORTED, "Unigram with byte_fallback is not supported");
    const fr_json *vocab = fr_json_get(model, "vocab");
    bool sound = fr_json_is(vocab, FR_JSON_ARRAY);
    for (size_t i = 0; sound && i < vocab->count; i++) {
        const fr_json *entry = &vocab->items[i];
        sound = entry->kind == FR_JSON_ARRAY && entry->count == 2 &&
                entry->items[0].kind == FR_JSON_STRING && entry->items[1].kind == FR_JSON_NUMBER;
    }
    if (sound) return FR_OK;
    return fr_fail(error, FR_ERR_MALFORMED, "Unigram needs a \"vocab\" array of pieces and scores");
}

/* The oldest files leave the type out. */
static const char *model_type(const fr_json *model)
{
    const char *implied = fr_json_get(model, "merges")                     ? "BPE"
                          : fr_json_get(model, "max_input_chars_per_word") ? "WordPiece"
                          : fr_json_get(model, "unk_id")                   ? "Unigram"
                                                                           : "";
    return fr_json_string(fr_json_get(model, "type"), implied);
}

static fr_status check_model(const fr_json *model, fr_subword_model *kind, fr_error *error)
{
    if (!fr_json_is(model, FR_JSON_OBJECT)) {
        return fr_fail(error, FR_ERR_MALFORMED, "\"model\" is missing");
    }
    const char *type = model_type(model);
    if (strcmp(type, "BPE") == 0) {
        *kind = FR_BPE;
        return check_bpe(model, error);
    }
    if (strcmp(type, "Unigram") == 0) {
        *kind = FR_UNIGRAM;
        return check_unigram(model, error);
    }
    if (strcmp(type, "WordPiece") == 0) {
        *kind = FR_WORDPIECE;
        if (fr_json_is(fr_json_get(model, "vocab"), FR_JSON_OBJECT)) return FR_OK;
        return fr_fail(error, FR_ERR_MALFORMED, "WordPiece needs a \"vocab\" object");
    }
    return fr_fail(
        error, FR_ERR_UNSUPPORTED,
        "the tokenizer model \"%.80s\" is not supported (BPE, WordPiece and Unigram are)", type);
}

/* Checks the id of the token spelled `text`, and raises `count` past it. */
static fr_status count_id(const fr_json *value, const char *text, size_t *count, fr_error *error)
{
    int64_t id = 0;
    if (!fr_json_integer(value, &id) || id < 0 || id >= FR_MAX_PIECES) {
        return fr_fail(error, FR_ERR_MALFORMED,
                       "the id of \"%.80s\" is not a whole number from 0 to %d", text,
                       FR_MAX_PIECES - 1);
    }
    *count = FR_MAX(*count, (size_t)id + 1);
    return FR_OK;
}

/* The id that a key of added_tokens_decoder spells, or FR_NO_TOKEN. */
static fr_token id_in_key(const char *key)
{
    fr_token id = 0;
    for (const char *digit = key; *digit; digit++) {
        if (*digit < '0' || *digit > '9') return FR_NO_TOKEN;
        id = id * 10 + (*digit - '0');
        if (id >= FR_MAX_PIECES) return FR_NO_TOKEN;
    }
    return *key ? id : FR_NO_TOKEN;
}

static fr_status count_pieces(const fr_json *vocab, const fr_json *added, const fr_json *extra,
                              size_t *count, fr_error *error)
{
    if (vocab->kind == FR_JSON_ARRAY) *count = vocab->count;
    for (size_t i = 0; vocab->kind == FR_JSON_OBJECT && i < vocab->count; i++) {
        FR_TRY(count_id(&vocab->members[i].value, vocab->members[i].key, count, error));
    }
    for (size_t i = 0; added && i < added->count; i++) {
        const char *content = fr_json_string(fr_json_get(&added->items[i], "content"), NULL);
        if (!content) return fr_fail(error, FR_ERR_MALFORMED, "added token %zu has no content", i);
        FR_TRY(count_id(fr_json_get(&added->items[i], "id"), content, count, error));
    }
    for (size_t i = 0; extra && i < extra->count; i++) {
        const fr_token id = id_in_key(extra->members[i].key);
        if (id != FR_NO_TOKEN) *count = FR_MAX(*count, (size_t)id + 1);
    }
    return FR_OK;
}

static fr_status add_token(fr_vocabulary *vocabulary, fr_token id, const fr_json *token,
                           fr_error *error)
{
    const fr_json *content = fr_json_get(token, "content");
    const fr_token known = fr_vocabulary_find(vocabulary, content->text, content->count);
    if (known == FR_NO_TOKEN) {
        FR_TRY(fr_vocabulary_set(vocabulary, id, content->text, content->count,
                                 FR_PIECE_USER_DEFINED, error));
    } else if (known != id) {
        return fr_fail(error, FR_ERR_MALFORMED, "\"%.80s\" has both id %d and id %d", content->text,
                       known, id);
    }
    fr_piece *piece = &vocabulary->pieces[id];
    const bool special = flag(token, "special");
    if (special) piece->kind = FR_PIECE_CONTROL;
    piece->added = true;
    piece->lstrip = flag(token, "lstrip");
    piece->rstrip = flag(token, "rstrip");
    piece->single_word = flag(token, "single_word");
    piece->normalized = fr_json_bool(fr_json_get(token, "normalized"), !special);
    return FR_OK;
}

/* Some models list their newest tokens in tokenizer_config.json alone. */
static fr_status add_extra_tokens(fr_vocabulary *vocabulary, const fr_json *extra, fr_error *error)
{
    for (size_t i = 0; extra && i < extra->count; i++) {
        const fr_token id = id_in_key(extra->members[i].key);
        const fr_json *token = &extra->members[i].value;
        const fr_json *content = fr_json_get(token, "content");
        if (id != FR_NO_TOKEN && (size_t)id < vocabulary->piece_count &&
            vocabulary->pieces[id].kind == FR_PIECE_MISSING &&
            fr_json_is(content, FR_JSON_STRING) &&
            fr_vocabulary_find(vocabulary, content->text, content->count) == FR_NO_TOKEN) {
            FR_TRY(add_token(vocabulary, id, token, error));
        }
    }
    return FR_OK;
}

/* Gemma 3's text-only models list the place-holder for images, one past their embedding. */
static bool ends_in_placeholder(const fr_json *vocab, const fr_json *added, double embedded)
{
    if (vocab->kind != FR_JSON_OBJECT) return false;
    for (size_t i = 0; i < vocab->count; i++) {
        if (vocab->members[i].value.number >= embedded) return false;
    }
    const fr_json *last = added && added->count ? &added->items[added->count - 1] : NULL;
    return fr_json_number(fr_json_get(last, "id"), -1) == embedded &&
           strcmp(fr_json_string(fr_json_get(last, "content"), ""), "<image_soft_token>") == 0;
}

static fr_status read_vocab(fr_vocabulary *vocabulary, const fr_json *vocab, fr_error *error)
{
    for (size_t i = 0; i < vocab->count; i++) {
        if (vocab->kind == FR_JSON_OBJECT) {
            const fr_json_member *entry = &vocab->members[i];
            FR_TRY(fr_vocabulary_set(vocabulary, (fr_token)entry->value.number, entry->key,
                                     entry->key_size, FR_PIECE_NORMAL, error));
        } else {
            const fr_json *entry = vocab->items[i].items;
            FR_TRY(fr_vocabulary_set(vocabulary, (fr_token)i, entry[0].text, entry[0].count,
                                     FR_PIECE_NORMAL, error));
            vocabulary->pieces[i].score = (float)entry[1].number;
        }
    }
    return FR_OK;
}

/* Only BPE can do without one. */
static fr_status read_unknown(fr_tokenizer *tokenizer, const fr_json *model, fr_token *id,
                              fr_error *error)
{
    const fr_json *unknown = fr_json_get(model, "unk_token");
    if (tokenizer->model == FR_UNIGRAM) {
        FR_TRY(fr_pipeline_read_id(tokenizer, fr_json_get(model, "unk_id"), "unk_id", id, error));
    } else if (fr_json_is(unknown, FR_JSON_STRING)) {
        *id = fr_vocabulary_find(&tokenizer->vocabulary, unknown->text, unknown->count);
        if (*id == FR_NO_TOKEN) {
            return fr_fail(error, FR_ERR_MALFORMED, "unk_token \"%.80s\" is not in the vocabulary",
                           unknown->text);
        }
    } else {
        if (tokenizer->model == FR_BPE) return FR_OK;
        return fr_fail(error, FR_ERR_MALFORMED, "WordPiece needs an unk_token");
    }
    fr_piece *piece = &tokenizer->vocabulary.pieces[*id];
    if (piece->kind == FR_PIECE_CONTROL) piece->kind = FR_PIECE_UNKNOWN;
    return FR_OK;
}

static fr_status read_wordpiece_options(fr_tokenizer *tokenizer, const fr_json *model,
                                        fr_error *error)
{
    fr_wordpiece *wordpiece = &tokenizer->wordpiece;
    const char *prefix =
        fr_json_string(fr_json_get(model, "continuing_subword_prefix"), FR_WORDPIECE_PREFIX);
    wordpiece->prefix = fr_arena_text(&tokenizer->arena, prefix, strlen(prefix));
    if (!wordpiece->prefix) return fr_fail_memory(error);
    const fr_json *longest = fr_json_get(model, "max_input_chars_per_word");
    int64_t characters = FR_WORDPIECE_LONGEST_WORD;
    if (longest && (!fr_json_integer(longest, &characters) || characters < 0))
        return fr_fail(error, FR_ERR_MALFORMED, "max_input_chars_per_word is not a whole number");
    wordpiece->longest_word = (size_t)characters;
    return read_unknown(tokenizer, model, &wordpiece->unknown, error);
}

static fr_status read_options(fr_tokenizer *tokenizer, const fr_json *model, fr_error *error)
{
    if (tokenizer->model == FR_WORDPIECE) return read_wordpiece_options(tokenizer, model, error);
    if (tokenizer->model == FR_UNIGRAM)
        return read_unknown(tokenizer, model, &tokenizer->unigram.unknown, error);
    fr_bpe *bpe = &tokenizer->bpe;
    bpe->whole_words = flag(model, "ignore_merges");
    bpe->byte_fallback = flag(model, "byte_fallback");
    bpe->fuse_unknown = flag(model, "fuse_unk");
    return read_unknown(tokenizer, model, &bpe->unknown, error);
}

fr_status fr_tokenizer_read_pieces(fr_tokenizer *tokenizer, const fr_json *root,
                                   const fr_json *extra_tokens, double embedded, fr_error *error)
{
    const fr_json *model = fr_json_get(root, "model");
    FR_TRY(check_model(model, &tokenizer->model, error));
    const fr_json *vocab = fr_json_get(model, "vocab");
    const fr_json *merges = tokenizer->model == FR_BPE ? fr_json_get(model, "merges") : NULL;
    const fr_json *added = fr_json_get(root, "added_tokens");
    if (added && added->kind != FR_JSON_ARRAY) {
        return fr_fail(error, FR_ERR_MALFORMED, "\"added_tokens\" is not an array");
    }
    if (!fr_json_is(extra_tokens, FR_JSON_OBJECT)) extra_tokens = NULL;

    fr_vocabulary *vocabulary = &tokenizer->vocabulary;
    size_t count = 0;
    FR_TRY(count_pieces(vocab, added, extra_tokens, &count, error));
    if ((double)count == embedded + 1 && ends_in_placeholder(vocab, added, embedded)) count--;
    FR_TRY(fr_vocabulary_init(vocabulary, count, merges ? merges->count : 0, error));
    FR_TRY(read_vocab(vocabulary, vocab, error));
    if (merges) FR_TRY(fr_vocabulary_read_merges(vocabulary, merges, error));
    for (size_t i = 0; added && i < added->count; i++) {
        const fr_token id = (fr_token)fr_json_get(&added->items[i], "id")->number;
        if ((size_t)id < count) FR_TRY(add_token(vocabulary, id, &added->items[i], error));
    }
    FR_TRY(add_extra_tokens(vocabulary, extra_tokens, error));
    return read_options(tokenizer, model, error);
}

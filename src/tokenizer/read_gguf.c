/* read_gguf.c - a tokenizer from GGUF metadata, which only names its pipeline. */
#include <string.h>

#include "base/alloc.h"
#include "tokenizer/gguf_pre_tokenizers.h"
#include "tokenizer/pipeline.h"

#define KEY(name) "tokenizer.ggml." name

static bool flag(const fr_json *metadata, const char *key, bool fallback)
{
    return fr_json_bool(fr_json_get(metadata, key), fallback);
}

static fr_status refuse(const char *key, fr_error *error)
{
    return fr_fail(error, FR_ERR_UNSUPPORTED, "%s is not supported", key);
}

static bool is_architecture(const fr_json *metadata, const char *name)
{
    return strcmp(fr_json_string(fr_json_get(metadata, "general.architecture"), ""), name) == 0;
}

/* Early converters and Ollama's leave the name out, or say "default", for two known vocabularies.
 */
static const char *pre_tokenizer_name(const fr_json *metadata)
{
    enum { LLAMA3_END_OF_TURN = 128009 };
    const char *name = fr_json_string(fr_json_get(metadata, KEY("pre")), NULL);
    if (name && strcmp(name, "default") != 0) return name;
    const fr_json *tokens = fr_json_get(metadata, KEY("tokens"));
    if (fr_json_is(tokens, FR_JSON_ARRAY) && tokens->count > LLAMA3_END_OF_TURN &&
        strcmp(fr_json_string(&tokens->items[LLAMA3_END_OF_TURN], ""), "<|eot_id|>") == 0)
        return "llama-bpe";
    return is_architecture(metadata, "mistral3") ? "tekken" : name;
}

static fr_status set_up_byte_level(fr_tokenizer *tokenizer, const fr_json *metadata, bool *adds_bos,
                                   fr_error *error)
{
    const char *name = pre_tokenizer_name(metadata);
    if (!name) {
        return fr_fail(error, FR_ERR_UNSUPPORTED,
                       KEY("pre") " is missing, so the way to split text is unknown; "
                                  "convert the model again");
    }
    const fr_gguf_pre_tokenizer *pre = fr_gguf_pre_tokenizer_find(name);
    if (!pre) {
        return fr_fail(error, FR_ERR_UNSUPPORTED, "the pre-tokenizer \"%.80s\" is not supported",
                       name);
    }
    *adds_bos = pre->adds_bos;
    /* The converter gives SmolLM3 the name of a model that differs from it in this. */
    tokenizer->bpe.whole_words = pre->whole_words || (is_architecture(metadata, "smollm3") &&
                                                      strcmp(name, "smaug-bpe") == 0);
    tokenizer->spelling.byte_level = true;
    if (flag(metadata, KEY("normalizer.nfc"), pre->nfc))
        FR_TRY(fr_pipeline_add_normalizer(tokenizer, FR_NORMALIZE_NFC, NULL, "", error));
    for (size_t i = 0; i < FR_COUNT_OF(pre->patterns) && pre->patterns[i]; i++) {
        FR_TRY(fr_pipeline_add_regex(tokenizer, pre->patterns[i], FR_SPLIT_ISOLATE, error));
    }
    return fr_pipeline_add_rewrite(tokenizer, FR_WORDS_BYTE_LEVEL, "", error);
}

static fr_status set_up_sentencepiece(fr_tokenizer *tokenizer, const fr_json *metadata,
                                      bool is_gemma4, fr_error *error)
{
    if (flag(metadata, KEY("remove_extra_whitespaces"), false))
        return refuse(KEY("remove_extra_whitespaces"), error);
    const bool space_prefix = flag(metadata, KEY("add_space_prefix"), !is_gemma4);
    tokenizer->bpe.by_score = !is_gemma4;
    tokenizer->bpe.byte_fallback = true;
    tokenizer->bpe.fuse_unknown = true;
    tokenizer->spelling.space_marker = FR_SPACE_MARKER;
    tokenizer->spelling.strip_first_space = space_prefix;
    if (space_prefix)
        FR_TRY(fr_pipeline_add_normalizer(tokenizer, FR_NORMALIZE_PREPEND, NULL, " ", error));
    if (is_gemma4) FR_TRY(fr_pipeline_add_regex(tokenizer, "\\n+", FR_SPLIT_ISOLATE, error));
    return fr_pipeline_add_rewrite(tokenizer, FR_WORDS_METASPACE, FR_SPACE_MARKER, error);
}

/* Gives NULL for an array that is absent and not `required`. With `tokens`, lengths must agree. */
static fr_status get_array(const fr_json *metadata, const char *key, bool required,
                           const fr_json *tokens, const fr_json **array, fr_error *error)
{
    *array = fr_json_get(metadata, key);
    if (!*array) return required ? fr_fail(error, FR_ERR_MALFORMED, "%s is missing", key) : FR_OK;
    if ((*array)->kind != FR_JSON_ARRAY) {
        return fr_fail(error, FR_ERR_MALFORMED, "%s is not an array", key);
    }
    if (tokens && (*array)->count != tokens->count) {
        return fr_fail(error, FR_ERR_MALFORMED, "%s has %zu entries for %zu tokens", key,
                       (*array)->count, tokens->count);
    }
    return FR_OK;
}

/* GGUF marks the pieces that start a word, where BERT marks those that continue one. */
static fr_status set_word_piece(fr_vocabulary *vocabulary, fr_token id, const fr_json *text,
                                fr_piece_kind kind, fr_error *error)
{
    const size_t marker = strlen(FR_SPACE_MARKER);
    const size_t skipped = strncmp(text->text, FR_SPACE_MARKER, marker) == 0 ? marker : 0;
    const bool is_name =
        text->count > 2 && *text->text == '[' && text->text[text->count - 1] == ']';
    if (skipped || is_name || kind != FR_PIECE_NORMAL) {
        return fr_vocabulary_set(vocabulary, id, text->text + skipped, text->count - skipped, kind,
                                 error);
    }
    fr_buffer piece = {0};
    fr_buffer_puts(&piece, FR_WORDPIECE_PREFIX);
    fr_buffer_append(&piece, text->text, text->count);
    const fr_status status =
        piece.failed ? fr_fail_memory(error)
                     : fr_vocabulary_set(vocabulary, id, piece.data, piece.size, kind, error);
    fr_buffer_free(&piece);
    return status;
}

static fr_status read_piece(fr_tokenizer *tokenizer, fr_token id, const fr_json *tokens,
                            const fr_json *types, const fr_json *scores, fr_error *error)
{
    fr_vocabulary *vocabulary = &tokenizer->vocabulary;
    const fr_json *text = &tokens->items[id];
    int64_t kind = FR_PIECE_NORMAL;
    if (text->kind != FR_JSON_STRING) {
        return fr_fail(error, FR_ERR_MALFORMED, "token %d is not a string", id);
    }
    if (types && (!fr_json_integer(&types->items[id], &kind) || kind < FR_PIECE_NORMAL ||
                  kind > FR_PIECE_BYTE)) {
        return fr_fail(error, FR_ERR_MALFORMED, "the type of token %d is not one of 1 to 6", id);
    }
    if (scores && scores->items[id].kind != FR_JSON_NUMBER) {
        return fr_fail(error, FR_ERR_MALFORMED, "the score of token %d is not a number", id);
    }
    FR_TRY(tokenizer->model == FR_WORDPIECE
               ? set_word_piece(vocabulary, id, text, (fr_piece_kind)kind, error)
               : fr_vocabulary_set(vocabulary, id, text->text, text->count, (fr_piece_kind)kind,
                                   error));
    fr_piece *piece = &vocabulary->pieces[id];
    piece->score = scores ? (float)scores->items[id].number : 0;
    piece->added = fr_piece_is_special(piece) || kind == FR_PIECE_USER_DEFINED;
    return FR_OK;
}

static fr_status read_vocabulary(fr_tokenizer *tokenizer, const fr_json *metadata, fr_error *error)
{
    const bool by_score = tokenizer->bpe.by_score || tokenizer->model == FR_UNIGRAM;
    const fr_json *tokens = NULL;
    const fr_json *types = NULL;
    const fr_json *scores = NULL;
    const fr_json *merges = NULL;
    FR_TRY(get_array(metadata, KEY("tokens"), true, NULL, &tokens, error));
    FR_TRY(get_array(metadata, KEY("token_type"), false, tokens, &types, error));
    FR_TRY(get_array(metadata, KEY("scores"), by_score, tokens, &scores, error));
    if (!by_score && tokenizer->model == FR_BPE)
        FR_TRY(get_array(metadata, KEY("merges"), true, NULL, &merges, error));

    fr_vocabulary *vocabulary = &tokenizer->vocabulary;
    FR_TRY(fr_vocabulary_init(vocabulary, tokens->count, merges ? merges->count : 0, error));
    for (fr_token id = 0; (size_t)id < tokens->count; id++) {
        FR_TRY(read_piece(tokenizer, id, tokens, types, scores, error));
        if (vocabulary->pieces[id].kind == FR_PIECE_UNKNOWN && tokenizer->bpe.byte_fallback &&
            tokenizer->bpe.unknown == FR_NO_TOKEN) {
            tokenizer->bpe.unknown = id;
        }
    }
    return merges ? fr_vocabulary_read_merges(vocabulary, merges, error) : FR_OK;
}

/* Phi-3's role tokens swallow the whitespace after them, which GGUF does not record. */
static void strip_after_roles(fr_vocabulary *vocabulary)
{
    for (size_t id = 0; id < vocabulary->piece_count; id++) {
        fr_piece *piece = &vocabulary->pieces[id];
        piece->rstrip = piece->added && strcmp(piece->text, "<unk>") != 0 &&
                        strcmp(piece->text, "<s>") != 0 &&
                        strcmp(piece->text, "<|endoftext|>") != 0;
    }
}

static fr_status read_named_tokens(fr_tokenizer *tokenizer, const fr_json *metadata, bool bos,
                                   bool eos, fr_error *error)
{
    const struct {
        const char *key;
        const char *name;
        bool ends_answer;
        fr_token_list *added_to;
        const char *old_spelling; /* SentencePiece files may leave these ids out */
    } roles[] = {
        {KEY("bos_token_id"), "bos_token", false, bos ? &tokenizer->opening : NULL, "<s>"},
        {KEY("eos_token_id"), "eos_token", true, eos ? &tokenizer->closing : NULL, "</s>"},
        {KEY("eot_token_id"), "eot_token", true, NULL, NULL},
        {KEY("eom_token_id"), "eom_token", true, NULL, NULL},
        {KEY("prefix_token_id"), "fim_pre_token", false, NULL, NULL}, /* three older names */
        {KEY("suffix_token_id"), "fim_suf_token", false, NULL, NULL},
        {KEY("middle_token_id"), "fim_mid_token", false, NULL, NULL},
        {KEY("fim_pre_token_id"), "fim_pre_token", false, NULL, NULL},
        {KEY("fim_suf_token_id"), "fim_suf_token", false, NULL, NULL},
        {KEY("fim_mid_token_id"), "fim_mid_token", false, NULL, NULL},
        {KEY("fim_pad_token_id"), "fim_pad_token", true, NULL, NULL},
        {KEY("fim_rep_token_id"), "fim_rep_token", true, NULL, NULL},
        {KEY("fim_sep_token_id"), "fim_sep_token", true, NULL, NULL},
        {KEY("unknown_token_id"), "unk_token", false, NULL, "<unk>"},
        {KEY("padding_token_id"), "pad_token", false, NULL, NULL},
        {KEY("seperator_token_id"), "sep_token", false, NULL, NULL}, /* GGUF's spelling */
        {KEY("mask_token_id"), "mask_token", false, NULL, NULL},
    };
    for (size_t i = 0; i < FR_COUNT_OF(roles); i++) {
        const fr_json *value = fr_json_get(metadata, roles[i].key);
        const double number = fr_json_number(value, 0);
        const char *spelling = roles[i].old_spelling;
        fr_token id = FR_NO_TOKEN;
        if (value && number != -1 && number != UINT32_MAX) {
            FR_TRY(fr_pipeline_read_id(tokenizer, value, roles[i].key, &id, error));
        } else if (!value && spelling && tokenizer->bpe.by_score) {
            id = fr_vocabulary_find(&tokenizer->vocabulary, spelling, strlen(spelling));
        }
        if (id == FR_NO_TOKEN) continue;
        FR_TRY(fr_pipeline_add_named(tokenizer, &tokenizer->named_tokens, roles[i].name,
                                     tokenizer->vocabulary.pieces[id].text, error));
        if (roles[i].ends_answer) FR_TRY(fr_pipeline_add_end_token(tokenizer, id, error));
        if (roles[i].added_to) FR_TRY(fr_token_list_push(roles[i].added_to, id, error));
    }
    return FR_OK;
}

static fr_status read_chat_templates(fr_tokenizer *tokenizer, const fr_json *metadata,
                                     fr_error *error)
{
    static const char prefix[] = "tokenizer.chat_template";
    for (size_t i = 0; i < metadata->count; i++) {
        const fr_json_member *member = &metadata->members[i];
        if (strncmp(member->key, prefix, strlen(prefix)) != 0) continue;
        const char *suffix = member->key + strlen(prefix);
        if (member->value.kind != FR_JSON_STRING || (*suffix && *suffix != '.')) continue;
        FR_TRY(fr_pipeline_add_named(tokenizer, &tokenizer->chat_templates,
                                     *suffix ? suffix + 1 : "default", member->value.text, error));
    }
    return FR_OK;
}

static fr_status refuse_other_steps(const fr_json *metadata, const char *model, fr_error *error)
{
    static const char *const STEPS[] = {KEY("normalizer.lowercase"),
                                        KEY("normalizer.strip_accents")};
    for (size_t i = 0; i < FR_COUNT_OF(STEPS); i++) {
        if (flag(metadata, STEPS[i], false)) return refuse(STEPS[i], error);
    }
    /* For SentencePiece, add_space_prefix has the say. */
    const char *key = KEY("metaspace.prepend_scheme");
    const bool prepends = strcmp(fr_json_string(fr_json_get(metadata, key), "never"), "never") != 0;
    return prepends && strcmp(model, "llama") != 0 && strcmp(model, "t5") != 0 ? refuse(key, error)
                                                                               : FR_OK;
}

static fr_status read_token_lists(fr_tokenizer *tokenizer, const fr_json *metadata, fr_error *error)
{
    FR_TRY(fr_pipeline_read_end_ids(tokenizer, metadata, KEY("eos_token_ids"), error));
    FR_TRY(fr_pipeline_read_ids(metadata, KEY("suppress_tokens"), &tokenizer->suppressed, error));
    return fr_pipeline_read_ids(metadata, KEY("begin_suppress_tokens"),
                                &tokenizer->suppressed_first, error);
}

/* Finds a token that an encoder cannot do without: under `key`, or else by its usual spelling. */
static fr_status find_token(const fr_tokenizer *tokenizer, const fr_json *metadata, const char *key,
                            const char *spelling, fr_token *id, fr_error *error)
{
    const fr_json *value = fr_json_get(metadata, key);
    if (value) return fr_pipeline_read_id(tokenizer, value, key, id, error);
    *id = fr_vocabulary_find(&tokenizer->vocabulary, spelling, strlen(spelling));
    return *id != FR_NO_TOKEN ? FR_OK : fr_fail(error, FR_ERR_MALFORMED, "%s is missing", key);
}

static fr_status read_wordpiece(fr_tokenizer *tokenizer, const fr_json *metadata, fr_error *error)
{
    tokenizer->model = FR_WORDPIECE;
    tokenizer->wordpiece =
        (fr_wordpiece){.prefix = FR_WORDPIECE_PREFIX, .longest_word = FR_WORDPIECE_LONGEST_WORD};
    tokenizer->spelling = (fr_piece_decoding){.strip_first_space = true,
                                              .word_continues = FR_WORDPIECE_PREFIX,
                                              .joins_punctuation = true};
    FR_TRY(read_vocabulary(tokenizer, metadata, error));
    FR_TRY(read_named_tokens(tokenizer, metadata, false, false, error));

    /* Older files do not say whether the model is cased, but its vocabulary shows it. */
    const bool cased = fr_vocabulary_find(&tokenizer->vocabulary, "A", 1) != FR_NO_TOKEN;
    const bool lowercases = flag(metadata, KEY("normalizer.lowercase"), !cased);
    const fr_bert_normalizer options = {
        .cleans = true,
        .isolates_ideographs = true,
        .strips_accents = flag(metadata, KEY("normalizer.strip_accents"), lowercases),
        .lowercases = lowercases,
    };
    FR_TRY(fr_pipeline_add_bert_normalizer(tokenizer, options, error));
    FR_TRY(fr_pipeline_add_bert_split(tokenizer, error));

    const char *opener =
        fr_json_get(metadata, KEY("cls_token_id")) ? KEY("cls_token_id") : KEY("bos_token_id");
    fr_token cls = 0, sep = 0;
    FR_TRY(find_token(tokenizer, metadata, KEY("unknown_token_id"), "[UNK]",
                      &tokenizer->wordpiece.unknown, error));
    FR_TRY(find_token(tokenizer, metadata, opener, "[CLS]", &cls, error));
    FR_TRY(find_token(tokenizer, metadata, KEY("seperator_token_id"), "[SEP]", &sep, error));
    FR_TRY(fr_token_list_push(&tokenizer->opening, cls, error));
    FR_TRY(fr_token_list_push(&tokenizer->closing, sep, error));
    return fr_pipeline_frame_pairs(tokenizer, FR_NO_TOKEN, error);
}

static fr_status read_charsmap(fr_tokenizer *tokenizer, const fr_json *metadata, fr_error *error)
{
    const fr_json *array = NULL;
    FR_TRY(get_array(metadata, KEY("precompiled_charsmap"), false, NULL, &array, error));
    if (!array) return FR_OK;
    char *bytes = fr_arena_alloc(&tokenizer->arena, array->count + 1, 1);
    if (!bytes) return fr_fail_memory(error);
    for (size_t i = 0; i < array->count; i++) {
        int64_t byte = 0;
        if (!fr_json_integer(&array->items[i], &byte) || byte < INT8_MIN || byte > UINT8_MAX)
            return fr_fail(error, FR_ERR_MALFORMED, KEY("precompiled_charsmap") " is not bytes");
        bytes[i] = (char)byte;
    }
    return fr_pipeline_add_charsmap(tokenizer, bytes, array->count, error);
}

static fr_status set_up_unigram(fr_tokenizer *tokenizer, const fr_json *metadata, fr_error *error)
{
    const bool prefixed = flag(metadata, KEY("add_space_prefix"), true);
    const bool trims = flag(metadata, KEY("remove_extra_whitespaces"), false);
    tokenizer->spelling =
        (fr_piece_decoding){.space_marker = FR_SPACE_MARKER, .strip_first_space = prefixed};
    FR_TRY(read_charsmap(tokenizer, metadata, error));
    if (trims && prefixed) {
        FR_TRY(fr_pipeline_add_regex(tokenizer, "\\s+", FR_SPLIT_REMOVE, error));
    } else if (trims) {
        FR_TRY(fr_pipeline_add_replace(tokenizer, "\\A +| +(?= |\\z)", "", error));
    }
    FR_TRY(fr_pipeline_add_rewrite(tokenizer, FR_WORDS_METASPACE, FR_SPACE_MARKER, error));
    if (prefixed)
        FR_TRY(fr_pipeline_add_rewrite(tokenizer, FR_WORDS_PREFIX, FR_SPACE_MARKER, error));
    return fr_pipeline_add_regex(tokenizer, FR_SPACE_MARKER, FR_SPLIT_JOIN_NEXT, error);
}

/* RoBERTa, unlike T5, opens a text and closes the first of a pair twice. */
static fr_status frame_pairs(fr_tokenizer *tokenizer, const fr_json *metadata, fr_error *error)
{
    const bool like_roberta = tokenizer->model == FR_UNIGRAM && tokenizer->opening.count;
    const bool doubles =
        tokenizer->closing.count && flag(metadata, KEY("add_sep_token"), like_roberta);
    return fr_pipeline_frame_pairs(tokenizer, doubles ? tokenizer->closing.ids[0] : FR_NO_TOKEN,
                                   error);
}

static fr_status read_unigram(fr_tokenizer *tokenizer, const fr_json *metadata, fr_error *error)
{
    tokenizer->model = FR_UNIGRAM;
    FR_TRY(set_up_unigram(tokenizer, metadata, error));
    FR_TRY(read_vocabulary(tokenizer, metadata, error));
    FR_TRY(find_token(tokenizer, metadata, KEY("unknown_token_id"), "<unk>",
                      &tokenizer->unigram.unknown, error));
    FR_TRY(read_named_tokens(tokenizer, metadata, flag(metadata, KEY("add_bos_token"), true),
                             flag(metadata, KEY("add_eos_token"), true), error));
    return frame_pairs(tokenizer, metadata, error);
}

fr_status fr_tokenizer_read_gguf(fr_tokenizer *tokenizer, const fr_json *metadata, fr_error *error)
{
    const char *model = fr_json_string(fr_json_get(metadata, KEY("model")), NULL);
    if (!model)
        return fr_fail(error, FR_ERR_MALFORMED, "no tokenizer: " KEY("model") " is missing");

    if (strcmp(model, "bert") == 0) return read_wordpiece(tokenizer, metadata, error);
    FR_TRY(refuse_other_steps(metadata, model, error));
    if (strcmp(model, "t5") == 0) return read_unigram(tokenizer, metadata, error);
    const bool is_gemma4 = strcmp(model, "gemma4") == 0;
    bool adds_bos = true;
    if (strcmp(model, "gpt2") == 0) {
        FR_TRY(set_up_byte_level(tokenizer, metadata, &adds_bos, error));
    } else if (strcmp(model, "llama") == 0 || is_gemma4) {
        FR_TRY(set_up_sentencepiece(tokenizer, metadata, is_gemma4, error));
    } else {
        return fr_fail(
            error, FR_ERR_UNSUPPORTED,
            "the tokenizer model \"%.80s\" is not supported (gpt2, llama, gemma4, bert and t5 are)",
            model);
    }
    FR_TRY(read_vocabulary(tokenizer, metadata, error));
    if (tokenizer->bpe.by_score && is_architecture(metadata, "phi3")) {
        strip_after_roles(&tokenizer->vocabulary);
    }
    /* Gemma 4 needs its BOS, though the first files that were published say otherwise. */
    adds_bos = is_gemma4 || flag(metadata, KEY("add_bos_token"), adds_bos);
    FR_TRY(read_named_tokens(tokenizer, metadata, adds_bos,
                             flag(metadata, KEY("add_eos_token"), false), error));
    FR_TRY(frame_pairs(tokenizer, metadata, error));
    FR_TRY(read_token_lists(tokenizer, metadata, error));
    return read_chat_templates(tokenizer, metadata, error);
}

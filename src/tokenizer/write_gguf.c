/* GGUF names a pipeline instead of describing it, and one pattern has many spellings. So a name is
 * found by trial: it fits if the reader makes of it a pipeline that behaves like this one. */
#include "tokenizer/write_gguf.h"

#include <string.h>

#include "base/alloc.h"
#include "tokenizer/pipeline.h"

#define KEY(name) "tokenizer.ggml." name

enum { TRIAL_FRAGMENTS = 20000 };

static fr_status refuse(const char *what, fr_error *error)
{
    return fr_fail(error, FR_ERR_UNSUPPORTED,
                   "GGUF cannot describe this tokenizer's %s; run the folder with `quant` instead",
                   what);
}

/* What the reader makes of a file with this pre-tokenizer. */
static fr_status read_stub(const char *pre, fr_tokenizer **stub, fr_error *error)
{
    fr_buffer json = {0};
    fr_buffer_printf(&json, "{\"%s\": \"gpt2\", \"%s\": \"%s\", \"%s\": [], \"%s\": [\"a\"]}",
                     KEY("model"), KEY("pre"), pre, KEY("merges"), KEY("tokens"));
    fr_checkpoint file = {.format = FR_FORMAT_GGUF, .path = pre};
    fr_status status =
        json.failed ? fr_fail_memory(error)
                    : fr_json_parse(&file.arena, json.data, json.size, &file.settings, error);
    if (status == FR_OK) status = fr_tokenizer_load(&file, stub, error);
    fr_arena_free(&file.arena);
    fr_buffer_free(&json);
    return status;
}

/* Every kind of character that published patterns tell apart, next to every other. */
static void make_trial_text(fr_buffer *text)
{
    static const char *const FRAGMENTS[] = {
        "a",    "word", "Z",      "HTTP",   "é",  "É",      "ǅ",  "ʰ",      "я",  "中",
        "の",   "カ",   "한",     "ก",      "7",  "42",     "٣",  "²",      "Ⅷ",  " ",
        " ",    "   ",  "\u00A0", "\u3000", "\t", "\n",     "\r", "'",      "'s", "'T",
        "'re",  "'VE",  "'m",     "'ll",    "'d", "\u0301", ".",  ",",      "/",  "-",
        "_",    "$",    "+",      "(",      "。", "€",      "😀",  "\u200D", "\"", "<",
        "\x01", "2025", "\r\n",   "!",      "’",  "\u093F",
    };
    uint64_t state = 1;
    for (size_t i = 0; i < TRIAL_FRAGMENTS; i++) {
        state = state * 6364136223846793005U + 1442695040888963407U;
        fr_buffer_puts(text, FRAGMENTS[(state >> 33) % FR_COUNT_OF(FRAGMENTS)]);
    }
}

typedef struct trial {
    fr_pattern_scanner *scanner;
    fr_buffer text;
    fr_buffer expected;
    fr_buffer found;
} trial;

/* Appends each word that the splits from `step` on make, and a zero byte after it. */
static fr_status list_words(const trial *t, const fr_word_step *step, const char *text, size_t size,
                            fr_buffer *words, fr_error *error)
{
    if (step->kind != FR_WORDS_SPLIT) {
        fr_buffer_append(words, text, size);
        fr_buffer_putc(words, '\0');
        return words->failed ? fr_fail_memory(error) : FR_OK;
    }
    fr_pattern_scan scan = {
        .pattern = step->pattern, .scanner = t->scanner, .text = text, .size = size};
    while (fr_pattern_next(&scan, error)) {
        const fr_byte_range word = scan.stretch;
        const bool removed = step->rule == FR_SPLIT_REMOVE && scan.matched != step->invert;
        if (removed || word.end == word.start) continue;
        FR_TRY(list_words(t, step + 1, text + word.start, word.end - word.start, words, error));
    }
    return scan.status;
}

/* Whether merging alone reaches every piece, so that looking words up whole changes nothing. */
static fr_status merges_reach_all(const fr_tokenizer *tokenizer, bool *all, fr_error *error)
{
    fr_bpe bpe = tokenizer->bpe;
    bpe.whole_words = false;
    fr_bpe_scratch scratch = {0};
    fr_token_list tokens = {0};
    fr_status status = FR_OK;
    *all = true;
    for (size_t id = 0; id < tokenizer->vocabulary.piece_count && *all && status == FR_OK; id++) {
        const fr_piece *piece = &tokenizer->vocabulary.pieces[id];
        if (piece->kind != FR_PIECE_NORMAL || piece->added) continue;
        tokens.count = 0;
        status = fr_bpe_encode(&bpe, &scratch, piece->text, piece->size, &tokens, error);
        *all = tokens.count == 1;
    }
    fr_bpe_scratch_free(&scratch);
    fr_free(tokens.ids);
    return status;
}

/* `exactly` also asks that both look words up whole, or neither. */
static fr_status try_name(const fr_tokenizer *tokenizer, const char *name, bool exactly, trial *t,
                          bool *fits, fr_error *error)
{
    fr_tokenizer *stub = NULL;
    FR_TRY(read_stub(name, &stub, error));
    fr_status status = FR_OK;
    *fits = !exactly || stub->bpe.whole_words == tokenizer->bpe.whole_words;
    if (*fits) {
        fr_buffer_truncate(&t->found, 0);
        status =
            list_words(t, stub->pre_tokenizer.steps, t->text.data, t->text.size, &t->found, error);
        *fits = status == FR_OK && t->found.size == t->expected.size &&
                memcmp(t->found.data, t->expected.data, t->found.size) == 0;
    }
    fr_tokenizer_close(stub);
    return status;
}

static bool are_same(const fr_token *a, size_t a_count, const fr_token *b, size_t b_count)
{
    return a_count == b_count && (!a_count || memcmp(a, b, a_count * sizeof *a) == 0);
}

static fr_status cut_alike(const fr_tokenizer *a, const fr_tokenizer *b, const char *text,
                           size_t size, bool *alike, fr_error *error)
{
    fr_tokens expected = {0}, found = {0};
    fr_status status = fr_tokenize(a, text, size, FR_TOKENIZE_ADD_SPECIAL, &expected, error);
    if (status == FR_OK)
        status = fr_tokenize(b, text, size, FR_TOKENIZE_ADD_SPECIAL, &found, error);
    *alike = are_same(expected.ids, expected.count, found.ids, found.count);
    fr_tokens_free(&expected);
    fr_tokens_free(&found);
    return status;
}

/* DeepSeek-V2's folders cut digits apart and its name does not, but no piece has two of them. */
static fr_status try_by_tokens(const fr_tokenizer *tokenizer, const char *name, const trial *t,
                               bool *fits, fr_error *error)
{
    fr_tokenizer *stub = NULL;
    FR_TRY(read_stub(name, &stub, error));
    fr_tokenizer named = *tokenizer; /* which owns nothing */
    named.pre_tokenizer = stub->pre_tokenizer;
    named.bpe.whole_words = stub->bpe.whole_words;
    const fr_status status = cut_alike(tokenizer, &named, t->text.data, t->text.size, fits, error);
    fr_tokenizer_close(stub);
    return status;
}

static fr_status find_name(const fr_tokenizer *tokenizer, trial *t, const char **name,
                           fr_error *error)
{
    static const char *const NAMES[] = {
        "llama-bpe",   "smollm",  "gpt-2",          "tekken",      "qwen2",
        "qwen35",      "gpt-4o",  "dbrx",           "deepseek-v3", "seed-coder",
        "tekken-num3", "kimi-k2", "deepseek-coder", "minicpm5",    "youtu",
        "ufakzeka",    "falcon",  "bloom",          "viking",
    };
    make_trial_text(&t->text);
    if (!t->scanner || t->text.failed) return fr_fail_memory(error);
    FR_TRY(list_words(t, tokenizer->pre_tokenizer.steps, t->text.data, t->text.size, &t->expected,
                      error));
    bool fits = false;
    for (size_t i = 0; i < 2 * FR_COUNT_OF(NAMES) && !fits; i++) {
        const bool exactly = i < FR_COUNT_OF(NAMES);
        *name = NAMES[i % FR_COUNT_OF(NAMES)];
        FR_TRY(try_name(tokenizer, *name, exactly, t, &fits, error));
        if (fits && !exactly) FR_TRY(merges_reach_all(tokenizer, &fits, error));
    }
    if (!fits) FR_TRY(try_by_tokens(tokenizer, *name = "deepseek-llm", t, &fits, error));
    return fits ? FR_OK : refuse("way of splitting text", error);
}

/* Phi-4, Granite 4 and MiniMax remove all but the matches, of a pattern that leaves nothing. */
static bool is_plain_split(const fr_word_step *step)
{
    return step->kind == FR_WORDS_SPLIT &&
           (step->rule == FR_SPLIT_ISOLATE || (step->rule == FR_SPLIT_REMOVE && step->invert));
}

/* The form of every named pipeline: NFC at most, plain splits, and then the byte alphabet. */
static fr_status check_byte_level(const fr_tokenizer *tokenizer, fr_error *error)
{
    const fr_normalizer *normalizer = &tokenizer->normalizer;
    if (normalizer->count > 1 ||
        (normalizer->count && normalizer->edits[0].kind != FR_NORMALIZE_NFC))
        return refuse("normalizer", error);
    const fr_word_step *step = tokenizer->pre_tokenizer.steps;
    const fr_word_step *end = step + tokenizer->pre_tokenizer.count;
    while (step < end && is_plain_split(step)) step++;
    if (step + 1 == end && step->kind == FR_WORDS_BYTE_LEVEL) return FR_OK;
    return refuse("way of splitting text", error);
}

/* Texts for an array. Those that the vocabulary does not hold are made in the arena. */
typedef struct text_array {
    fr_text *texts;
    size_t count;
    fr_arena arena;
    fr_buffer next;
    bool failed;
} text_array;

static void push_next(text_array *array)
{
    char *copy = fr_arena_text(&array->arena, fr_buffer_text(&array->next), array->next.size);
    array->failed |= !copy || array->next.failed;
    array->texts[array->count++] = (fr_text){copy, array->next.size};
    fr_buffer_truncate(&array->next, 0);
}

static fr_status write_and_free(text_array *array, const char *key, fr_gguf_writer *writer,
                                fr_error *error)
{
    const bool failed = array->failed || !array->texts;
    if (!failed) fr_gguf_set_texts(writer, key, array->texts, array->count);
    fr_free(array->texts);
    fr_arena_free(&array->arena);
    fr_buffer_free(&array->next);
    return failed ? fr_fail_memory(error) : FR_OK;
}

static fr_status write_merges(const fr_vocabulary *vocabulary, fr_gguf_writer *writer,
                              fr_error *error)
{
    text_array merges = {.texts = fr_alloc(vocabulary->merge_count, sizeof(fr_text))};
    for (size_t i = 0; merges.texts && i < vocabulary->merge_count; i++) {
        const fr_bpe_merge *merge = &vocabulary->merges[i];
        /* Spaces have been replaced by then, so such a merge never applies. */
        if (strchr(vocabulary->pieces[merge->result].text, ' ')) continue;
        const fr_piece *left = &vocabulary->pieces[merge->left];
        const fr_piece *right = &vocabulary->pieces[merge->right];
        fr_buffer_append(&merges.next, left->text, left->size);
        fr_buffer_putc(&merges.next, ' ');
        fr_buffer_append(&merges.next, right->text, right->size);
        push_next(&merges);
    }
    return write_and_free(&merges, KEY("merges"), writer, error);
}

static fr_status write_byte_level(const fr_tokenizer *tokenizer, fr_gguf_writer *writer,
                                  fr_error *error)
{
    FR_TRY(check_byte_level(tokenizer, error));
    const char *name = NULL;
    trial t = {.scanner = fr_pattern_scanner_create()};
    const fr_status status = find_name(tokenizer, &t, &name, error);
    fr_pattern_scanner_free(t.scanner);
    fr_buffer_free(&t.text);
    fr_buffer_free(&t.expected);
    fr_buffer_free(&t.found);
    FR_TRY(status);
    fr_gguf_set_string(writer, KEY("model"), "gpt2");
    fr_gguf_set_string(writer, KEY("pre"), name);
    fr_gguf_set_bool(writer, KEY("add_space_prefix"), false);
    fr_gguf_set_bool(writer, KEY("normalizer.nfc"), tokenizer->normalizer.count > 0);
    return write_merges(&tokenizer->vocabulary, writer, error);
}

/* Gemma splits at spaces after it has replaced them all, which does nothing. */
static fr_status splits_only_at_spaces(const fr_word_step *step, bool *only, fr_error *error)
{
    fr_buffer text = {0};
    make_trial_text(&text);
    fr_buffer_puts(&text, FR_SPACE_MARKER);
    fr_pattern_scan scan = {.pattern = step->pattern,
                            .scanner = fr_pattern_scanner_create(),
                            .text = text.data,
                            .size = text.size};
    if (!scan.scanner || text.failed) scan.status = fr_fail_memory(error);
    *only = !step->invert;
    while (scan.status == FR_OK && *only && fr_pattern_next(&scan, error))
        *only = !scan.matched || text.data[scan.stretch.start] == ' ';
    fr_pattern_scanner_free(scan.scanner);
    fr_buffer_free(&text);
    return scan.status;
}

/* SentencePiece marks spaces and may put one first, in the normalizer or in the pre-tokenizer. */
static fr_status check_sentencepiece(const fr_tokenizer *tokenizer, bool *prefixed, fr_error *error)
{
    bool marked = false;
    for (size_t i = 0; i < tokenizer->normalizer.count; i++) {
        const fr_normalizer_step *edit = &tokenizer->normalizer.edits[i];
        if (strcmp(edit->text, FR_SPACE_MARKER) != 0) return refuse("normalizer", error);
        *(edit->kind == FR_NORMALIZE_PREPEND ? prefixed : &marked) = true;
    }
    for (size_t i = 0; i < tokenizer->pre_tokenizer.count; i++) {
        const fr_word_step *step = &tokenizer->pre_tokenizer.steps[i];
        bool idle = false;
        if (step->kind == FR_WORDS_SPLIT && marked)
            FR_TRY(splits_only_at_spaces(step, &idle, error));
        if (idle) continue;
        if (step->kind == FR_WORDS_SPLIT || strcmp(step->text, FR_SPACE_MARKER) != 0)
            return refuse("way of splitting text", error);
        *(step->kind == FR_WORDS_METASPACE ? &marked : prefixed) = true;
    }
    const fr_bpe *bpe = &tokenizer->bpe;
    return marked && bpe->byte_fallback && !bpe->whole_words ? FR_OK : refuse("kind of BPE", error);
}

/* It implies a BOS, and that runs of line ends merge with nothing else. */
static bool fits_gemma4s_name(const fr_tokenizer *tokenizer)
{
    const fr_vocabulary *vocabulary = &tokenizer->vocabulary;
    for (size_t i = 0; i < vocabulary->merge_count; i++) {
        const fr_piece *piece = &vocabulary->pieces[vocabulary->merges[i].result];
        if (memchr(piece->text, '\n', piece->size) && strspn(piece->text, "\n") < piece->size)
            return false;
    }
    return tokenizer->opening.count > 0;
}

static fr_status write_sentencepiece(const fr_tokenizer *tokenizer, size_t size, bool is_gemma4,
                                     fr_gguf_writer *writer, fr_error *error)
{
    bool prefixed = false;
    FR_TRY(check_sentencepiece(tokenizer, &prefixed, error));
    is_gemma4 = is_gemma4 && !prefixed && fits_gemma4s_name(tokenizer);
    fr_gguf_set_string(writer, KEY("model"), is_gemma4 ? "gemma4" : "llama");
    if (!is_gemma4) fr_gguf_set_string(writer, KEY("pre"), "default");
    fr_gguf_set_bool(writer, KEY("add_space_prefix"), prefixed);

    /* tokenizer.json lists the merges in the order of the scores that it dropped. */
    const fr_vocabulary *vocabulary = &tokenizer->vocabulary;
    float *scores = fr_alloc(size, sizeof *scores);
    if (!scores) return fr_fail_memory(error);
    for (size_t id = 0; id < size; id++) scores[id] = -(float)vocabulary->merge_count;
    for (size_t rank = vocabulary->merge_count; rank-- > 0;)
        scores[vocabulary->merges[rank].result] = -(float)rank;
    fr_gguf_set_array(writer, KEY("scores"), FR_GGUF_F32, scores, size);
    fr_free(scores);
    return is_gemma4 ? write_merges(vocabulary, writer, error) : FR_OK;
}

static const fr_normalizer_step *find_edit(const fr_tokenizer *tokenizer, fr_normalizer_kind kind)
{
    for (size_t i = 0; i < tokenizer->normalizer.count; i++) {
        if (tokenizer->normalizer.edits[i].kind == kind) return &tokenizer->normalizer.edits[i];
    }
    return NULL;
}

bool fr_tokenizer_lowers_case(const fr_tokenizer *tokenizer)
{
    return find_edit(tokenizer, FR_NORMALIZE_LOWERCASE);
}

static void write_wordpiece(const fr_tokenizer *tokenizer, fr_gguf_writer *writer)
{
    fr_gguf_set_string(writer, KEY("model"), "bert");
    fr_gguf_set_string(writer, KEY("pre"), "default");
    fr_gguf_set_bool(writer, KEY("normalizer.lowercase"), fr_tokenizer_lowers_case(tokenizer));
    fr_gguf_set_bool(writer, KEY("normalizer.strip_accents"),
                     find_edit(tokenizer, FR_NORMALIZE_NFD));
}

static fr_status write_unigram(const fr_tokenizer *tokenizer, size_t size, fr_gguf_writer *writer,
                               fr_error *error)
{
    bool prefixed = find_edit(tokenizer, FR_NORMALIZE_PREPEND);
    bool trims = find_edit(tokenizer, FR_NORMALIZE_REPLACE);
    for (size_t i = 0; i < tokenizer->pre_tokenizer.count; i++) {
        const fr_word_step *step = &tokenizer->pre_tokenizer.steps[i];
        prefixed |= step->kind == FR_WORDS_PREFIX || step->kind == FR_WORDS_PREFIX_FIRST;
        trims |= step->kind == FR_WORDS_SPLIT && step->rule == FR_SPLIT_REMOVE;
    }
    fr_gguf_set_string(writer, KEY("model"), "t5");
    fr_gguf_set_string(writer, KEY("pre"), "default");
    fr_gguf_set_bool(writer, KEY("add_space_prefix"), prefixed);
    fr_gguf_set_bool(writer, KEY("remove_extra_whitespaces"), trims);
    const fr_normalizer_step *edit = find_edit(tokenizer, FR_NORMALIZE_CHARSMAP);
    if (edit) {
        const fr_charsmap *map = &edit->charsmap;
        const char *bytes = map->units - sizeof(uint32_t);
        fr_gguf_set_array(writer, KEY("precompiled_charsmap"), FR_GGUF_U8, bytes,
                          (size_t)(map->texts + map->texts_size - bytes));
    }
    const fr_vocabulary *vocabulary = &tokenizer->vocabulary;
    float *scores = fr_alloc_zeroed(size, sizeof *scores);
    if (!scores) return fr_fail_memory(error);
    for (size_t id = 0; id < vocabulary->piece_count; id++)
        scores[id] = (float)vocabulary->pieces[id].score;
    fr_gguf_set_array(writer, KEY("scores"), FR_GGUF_F32, scores, size);
    fr_free(scores);
    return FR_OK;
}

/* llama.cpp parses Gemma 4's answers as text, in which it leaves out special tokens. */
static bool marks_gemma4_answers(const char *text)
{
    static const char *const MARKS[] = {"<|channel>",   "<channel|>",       "<|tool_call>",
                                        "<tool_call|>", "<|tool_response>", "<tool_response|>",
                                        "<|\"|>"};
    for (size_t i = 0; i < FR_COUNT_OF(MARKS); i++) {
        if (strcmp(text, MARKS[i]) == 0) return true;
    }
    return false;
}

/* GGUF marks WordPiece's pieces that start a word, where BERT marks those that continue one. */
static void spell_piece(const fr_tokenizer *tokenizer, const fr_piece *piece, fr_buffer *text)
{
    size_t skipped = 0;
    if (tokenizer->model == FR_WORDPIECE && !fr_piece_is_special(piece) && !piece->added) {
        const size_t prefix = strlen(FR_WORDPIECE_PREFIX);
        const bool continues =
            piece->size > prefix && memcmp(piece->text, FR_WORDPIECE_PREFIX, prefix) == 0;
        if (continues) skipped = prefix;
        if (!continues) fr_buffer_puts(text, FR_SPACE_MARKER);
    }
    fr_buffer_append(text, piece->text + skipped, piece->size - skipped);
}

static fr_status write_pieces(const fr_tokenizer *tokenizer, size_t size, bool is_gemma4,
                              fr_gguf_writer *writer, fr_error *error)
{
    const fr_vocabulary *vocabulary = &tokenizer->vocabulary;
    int32_t *types = fr_alloc(size, sizeof *types);
    if (!types) return fr_fail_memory(error);
    text_array tokens = {.texts = fr_alloc(size, sizeof(fr_text))};
    for (size_t id = 0; tokens.texts && id < size; id++) {
        const fr_piece *piece = id < vocabulary->piece_count ? &vocabulary->pieces[id] : NULL;
        if (piece && piece->kind != FR_PIECE_MISSING) {
            const bool user_defined =
                piece->added && (piece->kind == FR_PIECE_NORMAL ||
                                 (is_gemma4 && marks_gemma4_answers(piece->text)));
            types[id] = (int32_t)(user_defined ? FR_PIECE_USER_DEFINED : piece->kind);
            spell_piece(tokenizer, piece, &tokens.next);
        } else {
            types[id] = FR_PIECE_UNUSED;
            fr_buffer_printf(&tokens.next, "[PAD%zu]", id);
        }
        push_next(&tokens);
    }
    const fr_status status = write_and_free(&tokens, KEY("tokens"), writer, error);
    if (status == FR_OK) fr_gguf_set_array(writer, KEY("token_type"), FR_GGUF_I32, types, size);
    fr_free(types);
    return status;
}

static fr_token named_id(const fr_tokenizer *tokenizer, const char *name)
{
    const char *text = fr_tokenizer_named_token(tokenizer, name);
    return text ? fr_vocabulary_find(&tokenizer->vocabulary, text, strlen(text)) : FR_NO_TOKEN;
}

static void write_id(fr_gguf_writer *writer, const char *key, fr_token id)
{
    if (id != FR_NO_TOKEN) fr_gguf_set_u32(writer, key, (uint32_t)id);
}

/* GGUF can put only BOS before a text, and only EOS after it. */
static fr_status fit_side(const fr_token_list *side, fr_token *id, fr_error *error)
{
    if (side->count == 0) return FR_OK;
    if (*id == FR_NO_TOKEN) *id = side->ids[0];
    return side->count == 1 && side->ids[0] == *id ? FR_OK : refuse("post-processor", error);
}

/* Beside EOS there are two keys, which go to end tokens that readers do not know by spelling. */
static fr_status write_end_tokens(const fr_tokenizer *tokenizer, fr_token eos,
                                  fr_gguf_writer *writer, fr_error *error)
{
    static const char *const KEYS[] = {KEY("eot_token_id"), KEY("eom_token_id")};
    size_t used = 0;
    for (size_t i = 0; i < tokenizer->end_tokens.count; i++) {
        const fr_token id = tokenizer->end_tokens.ids[i];
        const char *text = tokenizer->vocabulary.pieces[id].text;
        if (id == eos || !text || fr_pipeline_spells_end(tokenizer, id)) continue;
        if (used == FR_COUNT_OF(KEYS)) return refuse("many end tokens", error);
        write_id(writer, KEYS[used++], id);
    }
    return FR_OK;
}

/* The first text of a pair, as RoBERTa does. */
static bool closes_twice(const fr_tokenizer *tokenizer)
{
    const fr_token_list *items = &tokenizer->pair.items;
    for (size_t i = 0; tokenizer->closing.count && i + 1 < items->count; i++) {
        if (items->ids[i] == tokenizer->closing.ids[0] && items->ids[i + 1] == items->ids[i])
            return true;
    }
    return false;
}

static fr_status write_named_tokens(const fr_tokenizer *tokenizer, fr_gguf_writer *writer,
                                    fr_error *error)
{
    const bool is_bert = tokenizer->model == FR_WORDPIECE; /* these keys then hold CLS and SEP */
    fr_token bos = is_bert ? FR_NO_TOKEN : named_id(tokenizer, "bos_token");
    fr_token eos = is_bert ? FR_NO_TOKEN : named_id(tokenizer, "eos_token");
    FR_TRY(fit_side(&tokenizer->opening, &bos, error));
    FR_TRY(fit_side(&tokenizer->closing, &eos, error));
    if (eos == FR_NO_TOKEN && tokenizer->end_tokens.count) eos = tokenizer->end_tokens.ids[0];
    write_id(writer, KEY("bos_token_id"), bos);
    write_id(writer, KEY("eos_token_id"), eos);
    write_id(writer, KEY("unknown_token_id"),
             tokenizer->model == FR_BPE       ? named_id(tokenizer, "unk_token")
             : tokenizer->model == FR_UNIGRAM ? tokenizer->unigram.unknown
                                              : tokenizer->wordpiece.unknown);
    write_id(writer, KEY("padding_token_id"), named_id(tokenizer, "pad_token"));
    const bool separates =
        eos != FR_NO_TOKEN && (tokenizer->model == FR_WORDPIECE || closes_twice(tokenizer));
    write_id(writer, KEY("seperator_token_id"), separates ? eos : named_id(tokenizer, "sep_token"));
    if (tokenizer->closing.count && tokenizer->model != FR_WORDPIECE)
        fr_gguf_set_bool(writer, KEY("add_sep_token"), separates);
    write_id(writer, KEY("mask_token_id"), named_id(tokenizer, "mask_token"));
    fr_gguf_set_bool(writer, KEY("add_bos_token"), tokenizer->opening.count > 0);
    fr_gguf_set_bool(writer, KEY("add_eos_token"), tokenizer->closing.count > 0);
    fr_gguf_set_bool(writer, KEY("clean_spaces"), false);
    return write_end_tokens(tokenizer, eos, writer, error);
}

static void write_list(fr_gguf_writer *writer, const char *key, const fr_token_list *list)
{
    if (list->count) fr_gguf_set_array(writer, key, FR_GGUF_I32, list->ids, list->count);
}

static fr_status write_chat_templates(const fr_tokenizer *tokenizer, fr_gguf_writer *writer,
                                      fr_error *error)
{
    size_t count = 0;
    for (const fr_named_text *t = tokenizer->chat_templates; t; t = t->older) count++;
    const char **names = fr_alloc(count, sizeof *names);
    if (!names) return fr_fail_memory(error);
    count = 0;
    fr_buffer key = {0};
    for (const fr_named_text *t = tokenizer->chat_templates; t; t = t->older) {
        if (fr_tokenizer_chat_template(tokenizer, t->name) != t->text) continue; /* hidden */
        fr_buffer_truncate(&key, 0);
        fr_buffer_puts(&key, "tokenizer.chat_template");
        if (strcmp(t->name, "default") != 0) {
            fr_buffer_printf(&key, ".%s", t->name);
            names[count++] = t->name;
        }
        fr_gguf_set_string(writer, fr_buffer_text(&key), t->text);
    }
    if (count) fr_gguf_set_array(writer, "tokenizer.chat_templates", FR_GGUF_STRING, names, count);
    const bool failed = key.failed;
    fr_buffer_free(&key);
    fr_free(names);
    return failed ? fr_fail_memory(error) : FR_OK;
}

fr_status fr_tokenizer_write_gguf(const fr_tokenizer *tokenizer, const char *architecture,
                                  size_t size, fr_gguf_writer *writer, fr_error *error)
{
    const bool is_gemma4 = strcmp(architecture, "gemma4") == 0;
    if (tokenizer->model == FR_WORDPIECE) {
        if (!tokenizer->opening.count || !tokenizer->closing.count)
            return refuse("post-processor", error);
        write_wordpiece(tokenizer, writer);
    } else if (tokenizer->model == FR_UNIGRAM) {
        FR_TRY(write_unigram(tokenizer, size, writer, error));
    } else if (tokenizer->spelling.byte_level) {
        FR_TRY(write_byte_level(tokenizer, writer, error));
    } else {
        FR_TRY(write_sentencepiece(tokenizer, size, is_gemma4, writer, error));
    }
    FR_TRY(write_pieces(tokenizer, size, is_gemma4, writer, error));
    FR_TRY(write_named_tokens(tokenizer, writer, error));
    write_list(writer, KEY("suppress_tokens"), &tokenizer->suppressed);
    write_list(writer, KEY("begin_suppress_tokens"), &tokenizer->suppressed_first);
    return write_chat_templates(tokenizer, writer, error);
}

fr_status fr_tokenizer_check_copy(const fr_tokenizer *tokenizer, const fr_tokenizer *copy,
                                  bool pairs, fr_error *error)
{
    /* Without spaces at its ends, where SentencePiece itself differs from tokenizer.json. */
    static const char TEXT[] =
        "The Caf\u00E9's  na\u00EFve re\u0301sume\u0301, unbelievably: 42.5% "
        "(\uFF21\uFB01 \u2167) \u4E2D\u6587 \u041C\u0438\u0440!";
    const fr_pair_frame *a = &tokenizer->pair, *b = &copy->pair;
    if (pairs && (a->second_type_from != b->second_type_from ||
                  !are_same(a->items.ids, a->items.count, b->items.ids, b->items.count)))
        return refuse("template for a pair of texts", error);
    if (tokenizer->model == FR_BPE) return FR_OK;
    bool alike = false;
    FR_TRY(cut_alike(tokenizer, copy, TEXT, strlen(TEXT), &alike, error));
    return alike ? FR_OK : refuse("normalizer, or its way of splitting text", error);
}

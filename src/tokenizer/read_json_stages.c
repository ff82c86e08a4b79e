/* read_json_stages.c - reads the normalizer, pre-tokenizer, post-processor and decoder of Hugging
 * Face's tokenizer.json. */
#include <openssl/evp.h>
#include <string.h>

#include "base/alloc.h"
#include "tokenizer/pipeline.h"

typedef struct reader {
    fr_tokenizer *tokenizer;
    const fr_json *config;
    fr_error *error;
    bool templated;
    bool fused; /* the decoder has joined its tokens into one text */
} reader;

typedef struct stage {
    const char *key;
    const char *sequence_key;
    fr_status (*read)(reader *r, const char *type, const fr_json *step);
} stage;

static bool is(const char *text, const char *expected)
{
    return strcmp(text, expected) == 0;
}

static const char *string_at(const fr_json *object, const char *key, const char *fallback)
{
    return fr_json_string(fr_json_get(object, key), fallback);
}

static bool flag_at(const fr_json *object, const char *key, bool fallback)
{
    return fr_json_bool(fr_json_get(object, key), fallback);
}

static fr_status refuse(reader *r, const char *what, const char *name)
{
    return fr_fail(r->error, FR_ERR_UNSUPPORTED, "the %s \"%.80s\" is not supported", what, name);
}

static fr_status require(reader *r, const fr_json *step, const char *key, fr_json_kind kind,
                         const fr_json **value)
{
    *value = fr_json_get(step, key);
    if (*value && (*value)->kind == kind) return FR_OK;
    return fr_fail(r->error, FR_ERR_MALFORMED, "%.80s has no valid \"%s\"",
                   string_at(step, "type", "a step"), key);
}

static fr_status read_pattern(reader *r, const fr_json *step, fr_pattern_source *source)
{
    const fr_json *pattern = NULL;
    const fr_json *text = NULL;
    FR_TRY(require(r, step, "pattern", FR_JSON_OBJECT, &pattern));
    const bool literal = fr_json_get(pattern, "String") != NULL;
    FR_TRY(require(r, pattern, literal ? "String" : "Regex", FR_JSON_STRING, &text));
    *source = (fr_pattern_source){text->text, text->count, literal};
    return FR_OK;
}

/* transformers' BertTokenizer sets this step up anew from tokenizer_config.json. */
static fr_status read_bert_normalizer(reader *r, const fr_json *step)
{
    const char *class = string_at(r->config, "tokenizer_class", "BertTokenizer");
    const fr_json *config = strstr(class, "BertTokenizer") ? r->config : NULL;
    const bool lowercases = flag_at(config, "do_lower_case", flag_at(step, "lowercase", true));
    const fr_bert_normalizer options = {
        .cleans = flag_at(step, "clean_text", true),
        .isolates_ideographs =
            flag_at(config, "tokenize_chinese_chars", flag_at(step, "handle_chinese_chars", true)),
        .strips_accents =
            flag_at(config, "strip_accents", flag_at(step, "strip_accents", lowercases)),
        .lowercases = lowercases,
    };
    return fr_pipeline_add_bert_normalizer(r->tokenizer, options, r->error);
}

static fr_status read_charsmap(reader *r, const fr_json *step)
{
    const fr_json *base64 = NULL;
    FR_TRY(require(r, step, "precompiled_charsmap", FR_JSON_STRING, &base64));
    char *bytes = fr_arena_alloc(&r->tokenizer->arena, base64->count + 1, 1);
    if (!bytes) return fr_fail_memory(r->error);
    /* Padding is decoded as zero bytes, which do no harm after the last text. */
    const int size = EVP_DecodeBlock((uint8_t *)bytes, (const uint8_t *)base64->text,
                                     (int)FR_MIN(base64->count, INT32_MAX));
    if (size < 0) return fr_fail(r->error, FR_ERR_MALFORMED, "precompiled_charsmap is not base64");
    return fr_pipeline_add_charsmap(r->tokenizer, bytes, (size_t)size, r->error);
}

static fr_status read_strip(reader *r, const fr_json *step)
{
    if (flag_at(step, "strip_left", true))
        FR_TRY(fr_pipeline_add_replace(r->tokenizer, "\\A\\s+", "", r->error));
    if (!flag_at(step, "strip_right", true)) return FR_OK;
    /* Looking behind keeps a long run of spaces from being tried at each of its places. */
    return fr_pipeline_add_replace(r->tokenizer, "(?<!\\s)\\s++\\z", "", r->error);
}

static fr_status read_normalizer(reader *r, const char *type, const fr_json *step)
{
    static const char *const forms[] = {[FR_NORMALIZE_NFC] = "NFC",
                                        [FR_NORMALIZE_NFD] = "NFD",
                                        [FR_NORMALIZE_NFKC] = "NFKC",
                                        [FR_NORMALIZE_NFKD] = "NFKD"};
    for (size_t form = 0; form < FR_COUNT_OF(forms); form++) {
        if (!is(type, forms[form])) continue;
        return fr_pipeline_add_normalizer(r->tokenizer, (fr_normalizer_kind)form, NULL, "",
                                          r->error);
    }
    if (is(type, "BertNormalizer")) return read_bert_normalizer(r, step);
    if (is(type, "Precompiled")) return read_charsmap(r, step);
    if (is(type, "Strip")) return read_strip(r, step);
    if (is(type, "StripAccents"))
        return fr_pipeline_add_replace(r->tokenizer, "\\p{M}+", "", r->error);
    if (is(type, "Lowercase"))
        return fr_pipeline_add_normalizer(r->tokenizer, FR_NORMALIZE_LOWERCASE, NULL, "", r->error);
    const fr_json *text = NULL;
    if (is(type, "Prepend")) {
        FR_TRY(require(r, step, "prepend", FR_JSON_STRING, &text));
        return fr_pipeline_add_normalizer(r->tokenizer, FR_NORMALIZE_PREPEND, NULL, text->text,
                                          r->error);
    }
    if (is(type, "Replace")) {
        fr_pattern_source pattern;
        FR_TRY(read_pattern(r, step, &pattern));
        FR_TRY(require(r, step, "content", FR_JSON_STRING, &text));
        return fr_pipeline_add_normalizer(r->tokenizer, FR_NORMALIZE_REPLACE, &pattern, text->text,
                                          r->error);
    }
    return refuse(r, "normalizer", type);
}

static fr_status read_rule(reader *r, const fr_json *step, fr_split_rule *rule)
{
    static const char *const names[] = {
        [FR_SPLIT_ISOLATE] = "Isolated",
        [FR_SPLIT_REMOVE] = "Removed",
        [FR_SPLIT_JOIN_PREVIOUS] = "MergedWithPrevious",
        [FR_SPLIT_JOIN_NEXT] = "MergedWithNext",
        [FR_SPLIT_JOIN_RUNS] = "Contiguous",
    };
    const char *name = string_at(step, "behavior", "Isolated");
    for (size_t i = 0; i < FR_COUNT_OF(names); i++) {
        *rule = (fr_split_rule)i;
        if (is(name, names[i])) return FR_OK;
    }
    return refuse(r, "split behavior", name);
}

static fr_status read_byte_level(reader *r, const fr_json *step)
{
    if (flag_at(step, "add_prefix_space", true)) {
        FR_TRY(fr_pipeline_add_rewrite(r->tokenizer, FR_WORDS_PREFIX, " ", r->error));
    }
    if (flag_at(step, "use_regex", true)) {
        FR_TRY(fr_pipeline_add_regex(r->tokenizer, FR_GPT2_PATTERN, FR_SPLIT_ISOLATE, r->error));
    }
    r->tokenizer->spelling.byte_level = true;
    return fr_pipeline_add_rewrite(r->tokenizer, FR_WORDS_BYTE_LEVEL, "", r->error);
}

static fr_status set_space_marker(reader *r, const char *text, size_t size)
{
    r->tokenizer->spelling.space_marker = fr_arena_text(&r->tokenizer->arena, text, size);
    return r->tokenizer->spelling.space_marker ? FR_OK : fr_fail_memory(r->error);
}

/* What Metaspace means for decoding, whether it is the pre-tokenizer or the decoder. */
static fr_status read_marker(reader *r, const fr_json *step, const char **scheme)
{
    const fr_json *marker = NULL;
    uint32_t character = 0;
    FR_TRY(require(r, step, "replacement", FR_JSON_STRING, &marker));
    if (!*marker->text ||
        fr_utf8_decode(marker->text, marker->count, &character) != marker->count) {
        return fr_fail(r->error, FR_ERR_MALFORMED, "Metaspace's replacement is not one character");
    }
    const bool prefixed = flag_at(step, "add_prefix_space", true); /* the older spelling */
    *scheme = prefixed ? string_at(step, "prepend_scheme", "always") : "never";
    if (!is(*scheme, "always") && !is(*scheme, "first") && !is(*scheme, "never")) {
        return refuse(r, "prepend_scheme", *scheme);
    }
    r->tokenizer->spelling.strip_first_space = !is(*scheme, "never");
    return set_space_marker(r, marker->text, marker->count);
}

static fr_status read_metaspace(reader *r, const fr_json *step)
{
    const char *scheme = NULL;
    FR_TRY(read_marker(r, step, &scheme));
    const char *marker = r->tokenizer->spelling.space_marker;
    FR_TRY(fr_pipeline_add_rewrite(r->tokenizer, FR_WORDS_METASPACE, marker, r->error));
    if (!is(scheme, "never")) {
        const fr_word_step_kind kind =
            is(scheme, "first") ? FR_WORDS_PREFIX_FIRST : FR_WORDS_PREFIX;
        FR_TRY(fr_pipeline_add_rewrite(r->tokenizer, kind, marker, r->error));
    }
    if (!flag_at(step, "split", true)) return FR_OK;
    const fr_pattern_source pattern = {marker, strlen(marker), .literal = true};
    return fr_pipeline_add_split(r->tokenizer, &pattern, FR_SPLIT_JOIN_NEXT, false, r->error);
}

static fr_status read_pre_tokenizer(reader *r, const char *type, const fr_json *step)
{
    fr_split_rule rule = FR_SPLIT_ISOLATE;
    if (is(type, "ByteLevel")) return read_byte_level(r, step);
    if (is(type, "Metaspace")) return read_metaspace(r, step);
    if (is(type, "BertPreTokenizer")) return fr_pipeline_add_bert_split(r->tokenizer, r->error);
    if (is(type, "Split")) {
        fr_pattern_source pattern;
        FR_TRY(read_pattern(r, step, &pattern));
        FR_TRY(read_rule(r, step, &rule));
        const bool invert = flag_at(step, "invert", false);
        return fr_pipeline_add_split(r->tokenizer, &pattern, rule, invert, r->error);
    }
    if (is(type, "Digits")) {
        const char *regex = flag_at(step, "individual_digits", false) ? "\\p{N}" : "\\p{N}+";
        return fr_pipeline_add_regex(r->tokenizer, regex, FR_SPLIT_ISOLATE, r->error);
    }
    if (is(type, "Punctuation")) {
        FR_TRY(read_rule(r, step, &rule));
        return fr_pipeline_add_regex(r->tokenizer, "[" FR_PUNCTUATION "]", rule, r->error);
    }
    if (is(type, "WhitespaceSplit")) {
        return fr_pipeline_add_regex(r->tokenizer, "\\s+", FR_SPLIT_REMOVE, r->error);
    }
    return refuse(r, "pre-tokenizer", type);
}

static fr_status check_template_size(reader *r, size_t count)
{
    if (count <= FR_MAX_LISTED_TOKENS) return FR_OK;
    return fr_fail(r->error, FR_ERR_LIMIT, "TemplateProcessing adds more than %d tokens",
                   FR_MAX_LISTED_TOKENS);
}

static fr_status read_special_token(reader *r, const fr_json *step, const fr_json *item,
                                    fr_token_list *list)
{
    const char *name = string_at(fr_json_get(item, "SpecialToken"), "id", "");
    const fr_json *ids = fr_json_get(fr_json_get(fr_json_get(step, "special_tokens"), name), "ids");
    if (!fr_json_is(ids, FR_JSON_ARRAY)) {
        return fr_fail(r->error, FR_ERR_MALFORMED, "TemplateProcessing has no ids for \"%.80s\"",
                       name);
    }
    FR_TRY(check_template_size(r, list->count + ids->count));
    for (size_t n = 0; n < ids->count; n++) {
        fr_token id = 0;
        FR_TRY(fr_pipeline_read_id(r->tokenizer, &ids->items[n], "an id in TemplateProcessing", &id,
                                   r->error));
        FR_TRY(fr_token_list_push(list, id, r->error));
    }
    return FR_OK;
}

/* It holds each text once, and its token types go from 0 to 1. */
static fr_status read_pair_template(reader *r, const fr_json *step)
{
    const fr_json *items = NULL;
    FR_TRY(require(r, step, "pair", FR_JSON_ARRAY, &items));
    fr_pair_frame *pair = &r->tokenizer->pair;
    size_t firsts = 0, seconds = 0;
    double last_type = 0;
    for (size_t i = 0; i < items->count; i++) {
        const fr_json *text = fr_json_get(&items->items[i], "Sequence");
        if (text) {
            const bool is_first = is(string_at(text, "id", ""), "A");
            ++*(is_first ? &firsts : &seconds);
            FR_TRY(fr_token_list_push(&pair->items, is_first ? FR_FIRST_TEXT : FR_SECOND_TEXT,
                                      r->error));
        } else {
            FR_TRY(read_special_token(r, step, &items->items[i], &pair->items));
        }
        const fr_json *item = text ? text : fr_json_get(&items->items[i], "SpecialToken");
        const double type = fr_json_number(fr_json_get(item, "type_id"), 0);
        if (type != last_type && type != 1) return FR_ERR_UNSUPPORTED;
        if (type == 0) pair->second_type_from = pair->items.count;
        last_type = type;
    }
    return firsts == 1 && seconds == 1 ? FR_OK : FR_ERR_UNSUPPORTED;
}

static fr_status read_template(reader *r, const fr_json *step)
{
    const fr_json *single = NULL;
    FR_TRY(require(r, step, "single", FR_JSON_ARRAY, &single));
    FR_TRY(check_template_size(r, single->count));
    size_t texts = 0;
    for (size_t i = 0; i < single->count; i++) {
        if (fr_json_get(&single->items[i], "Sequence")) {
            texts++;
            continue;
        }
        fr_token_list *side = texts == 0 ? &r->tokenizer->opening : &r->tokenizer->closing;
        FR_TRY(read_special_token(r, step, &single->items[i], side));
    }
    if (texts != 1 || r->templated) {
        return fr_fail(r->error, FR_ERR_UNSUPPORTED,
                       "TemplateProcessing must appear once and hold the text once");
    }
    r->templated = true;
    /* Most models never see a pair, so a bad template for one is refused only when it is used. */
    reader quiet = {.tokenizer = r->tokenizer};
    const fr_status status = read_pair_template(&quiet, step);
    if (status != FR_OK) r->tokenizer->pair.items.count = 0;
    return status == FR_ERR_MEMORY ? fr_fail_memory(r->error) : FR_OK;
}

/* `key` holds a spelling and its id. */
static fr_status read_side(reader *r, const fr_json *step, const char *key, fr_token_list *side)
{
    const fr_json *token = NULL;
    FR_TRY(require(r, step, key, FR_JSON_ARRAY, &token));
    fr_token id = 0;
    FR_TRY(fr_pipeline_read_id(r->tokenizer, token->count == 2 ? &token->items[1] : NULL, key, &id,
                               r->error));
    return fr_token_list_push(side, id, r->error);
}

static fr_status read_bert_frame(reader *r, const fr_json *step, bool doubles_separator)
{
    fr_tokenizer *tokenizer = r->tokenizer;
    if (r->templated)
        return fr_fail(r->error, FR_ERR_UNSUPPORTED, "two post-processors add special tokens");
    r->templated = true;
    FR_TRY(read_side(r, step, "cls", &tokenizer->opening));
    FR_TRY(read_side(r, step, "sep", &tokenizer->closing));
    const fr_token separator = doubles_separator ? tokenizer->closing.ids[0] : FR_NO_TOKEN;
    return fr_pipeline_frame_pairs(tokenizer, separator, r->error);
}

static fr_status read_post_processor(reader *r, const char *type, const fr_json *step)
{
    if (is(type, "TemplateProcessing")) return read_template(r, step);
    if (is(type, "BertProcessing")) return read_bert_frame(r, step, false);
    if (is(type, "RobertaProcessing")) return read_bert_frame(r, step, true);
    return is(type, "ByteLevel") ? FR_OK : refuse(r, "post-processor", type); /* moves offsets */
}

static fr_status read_decoder(reader *r, const char *type, const fr_json *step)
{
    fr_piece_decoding *spelling = &r->tokenizer->spelling;
    const bool is_about_spaces = is(string_at(step, "content", ""), " ");
    if (is(type, "ByteFallback")) return FR_OK; /* follows from the model's byte_fallback */
    if (is(type, "ByteLevel") || is(type, "Fuse")) {
        spelling->byte_level |= is(type, "ByteLevel");
        r->fused = true;
        return FR_OK;
    }
    if (is(type, "WordPiece")) {
        const char *prefix = string_at(step, "prefix", FR_WORDPIECE_PREFIX);
        spelling->word_continues = fr_arena_text(&r->tokenizer->arena, prefix, strlen(prefix));
        spelling->joins_punctuation = flag_at(step, "cleanup", true);
        spelling->strip_first_space = true;
        return spelling->word_continues ? FR_OK : fr_fail_memory(r->error);
    }
    if (is(type, "Metaspace")) {
        const char *scheme = NULL;
        return read_marker(r, step, &scheme);
    }
    if (is(type, "Replace")) {
        fr_pattern_source pattern;
        FR_TRY(read_pattern(r, step, &pattern));
        if (pattern.literal && is_about_spaces && !spelling->space_marker) {
            return set_space_marker(r, pattern.text, pattern.size);
        }
        return fr_fail(r->error, FR_ERR_UNSUPPORTED,
                       "the decoder \"Replace\" is supported only to turn one marker into a space");
    }
    if (is(type, "Strip")) {
        const double start = fr_json_number(fr_json_get(step, "start"), 0);
        const double stop = fr_json_number(fr_json_get(step, "stop"), 0);
        spelling->strip_first_space = start == 1;
        if (r->fused && is_about_spaces && start <= 1 && stop == 0) return FR_OK;
        return fr_fail(r->error, FR_ERR_UNSUPPORTED,
                       "the decoder \"Strip\" is supported only for the first space of a text");
    }
    return refuse(r, "decoder", type);
}

/* Sequences nest no deeper than JSON does. */
static fr_status read_steps(reader *r, const stage *of, const fr_json *step)
{
    const char *type = string_at(step, "type", NULL);
    if (!type) return fr_fail(r->error, FR_ERR_MALFORMED, "a step of the %s has no type", of->key);
    if (!is(type, "Sequence")) return of->read(r, type, step);

    const fr_json *steps = NULL;
    FR_TRY(require(r, step, of->sequence_key, FR_JSON_ARRAY, &steps));
    for (size_t i = 0; i < steps->count; i++) FR_TRY(read_steps(r, of, &steps->items[i]));
    return FR_OK;
}

fr_status fr_tokenizer_read_stages(fr_tokenizer *tokenizer, const fr_json *root,
                                   const fr_json *config, bool *templated, fr_error *error)
{
    static const stage stages[] = {
        {"normalizer", "normalizers", read_normalizer},
        {"pre_tokenizer", "pretokenizers", read_pre_tokenizer},
        {"post_processor", "processors", read_post_processor},
        {"decoder", "decoders", read_decoder},
    };
    reader r = {.tokenizer = tokenizer, .config = config, .error = error};
    for (size_t i = 0; i < FR_COUNT_OF(stages); i++) {
        const fr_json *step = fr_json_get(root, stages[i].key);
        if (!step) continue;
        /* Only a file without a decoder is decoded by undoing its pre-tokenizer. */
        if (stages[i].read == read_decoder) tokenizer->spelling = (fr_piece_decoding){0};
        FR_TRY(read_steps(&r, &stages[i], step));
    }
    *templated = r.templated;
    return FR_OK;
}

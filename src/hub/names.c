#include "hub/names.h"

#include <curl/curl.h> /* compares strings without regard to case or locale */
#include <stdio.h>
#include <string.h>

#include "base/alloc.h"
#include "base/text.h"

/* The defaults in order: near four bits first, and floats, the largest download, last. */
static const char *const TYPES[] = {
    "Q4_K_M", "Q8_0", "Q4_K", "Q4",  "IQ4", "MXFP4", "Q5",   "Q6",  "Q8",   "Q3",  "IQ3",
    "Q2",     "IQ2",  "TQ2",  "IQ1", "TQ1", "Q1",    "BF16", "F16", "FP16", "F32", "FP32",
};
enum { QUANTISED_TYPES = 17 };

const char *const fr_hub_drafter_words[] = {"mtp",    "assistant", "dspark", "dflash2", "dflash",
                                            "eagle3", "eagle",     "draft",  "drafter"};

/* Words that are the same model with or without: makers, packaging, and how a drafter was made. */
static const char *const FILLERS[] = {
    "meta", "google", "openai", "openbmb",    "ggml", "gguf",   "model", "ud",
    "i1",   "qat",    "head",   "speculator", "b16",  "block7", "ttt7",  "mmproj",
};

/* The first place where `word` starts a word of `text` and is followed by one of `ends`, or by the
 * text's end. */
static const char *find_word(const char *text, const char *word, const char *ends)
{
    const size_t size = strlen(word);
    for (const char *c = text; *c; c++) {
        const bool starts_word = c == text || strchr("-._/", c[-1]);
        if (starts_word && curl_strnequal(c, word, size) && strchr(ends, c[size])) return c;
    }
    return NULL;
}

bool fr_hub_carries_tag(const char *path, const char *tag)
{
    return find_word(path, tag, "-./") != NULL;
}

const char *fr_hub_holds_word(const char *text, const char *word)
{
    return find_word(text, word, "-._/");
}

const char *fr_hub_base_name(const char *path)
{
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

const char *fr_hub_part_suffix(const char *path)
{
    static const char pattern[] = "-00000-of-00000.gguf";
    if (strlen(path) < strlen(pattern)) return NULL;
    const char *suffix = path + strlen(path) - strlen(pattern);
    for (size_t i = 0; pattern[i]; i++) {
        const bool is_digit = suffix[i] >= '0' && suffix[i] <= '9';
        if (pattern[i] == '0' ? !is_digit : suffix[i] != pattern[i]) return NULL;
    }
    return suffix;
}

/* Its place in TYPES, or their count. */
static size_t type_of(const char *path)
{
    size_t type = 0;
    while (type < FR_COUNT_OF(TYPES) && !fr_hub_holds_word(path, TYPES[type])) type++;
    return type;
}

bool fr_hub_names_type(const char *path)
{
    return type_of(path) < FR_COUNT_OF(TYPES);
}

/* A name that tells no type comes just before the floats. */
size_t fr_hub_type_rank(const char *path)
{
    const size_t type = type_of(path);
    return type == FR_COUNT_OF(TYPES) ? QUANTISED_TYPES : type + (type >= QUANTISED_TYPES);
}

bool fr_hub_is_projector(const char *path)
{
    const char *name = fr_hub_base_name(path);
    return fr_text_ends_with(name, ".gguf") && fr_hub_holds_word(name, "mmproj");
}

bool fr_hub_is_gguf_model(const char *path, const char *repo)
{
    const char *name = fr_hub_base_name(path);
    if (!fr_text_ends_with(name, ".gguf") || fr_hub_is_projector(name)) return false;
    /* A model may have "imatrix" in its name too, but then it also names its type. */
    const size_t types = fr_hub_holds_word(repo, "imatrix") ? FR_COUNT_OF(TYPES) : QUANTISED_TYPES;
    return !fr_hub_holds_word(name, "imatrix") || type_of(name) < types;
}

bool fr_hub_names_model(const char *path, const char *repo)
{
    const char *name = fr_hub_base_name(path), *part = fr_hub_part_suffix(name);
    if (part && strncmp(part, "-00001-", strlen("-00001-")) != 0) return false;
    for (size_t i = 0; i < FR_HUB_DRAFTER_WORDS; i++) {
        if (fr_hub_holds_word(name, fr_hub_drafter_words[i]) == name) return false;
    }
    return fr_hub_is_gguf_model(name, repo);
}

/* ---- Stems ---- */

static bool is_among(const char *word, size_t size, const char *const *words, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        if (strlen(words[i]) == size && curl_strnequal(word, words[i], size)) return true;
    }
    return false;
}

static bool is_digit(char c)
{
    return c >= '0' && c <= '9';
}

/* Letters and digits become words of their own, since publishers part them as they like. */
static void add_word(fr_hub_stem *stem, const char *word, size_t size)
{
    size_t at = strlen(stem->text);
    for (size_t i = 0; i < size && at + 2 < sizeof stem->text; i++) {
        stem->text[at++] = (char)(word[i] >= 'A' && word[i] <= 'Z' ? word[i] + 'a' - 'A' : word[i]);
        if (i + 1 == size || is_digit(word[i]) != is_digit(word[i + 1])) stem->text[at++] = ' ';
    }
}

fr_hub_stem fr_hub_stem_of(const char *name)
{
    const char *part = fr_hub_part_suffix(name), *end = part ? part : name + strlen(name);
    fr_hub_stem stem = {""};
    for (const char *word = name; word < end; word++) {
        const size_t size = strcspn(word, "-._ ");
        if (is_among(word, size, TYPES, FR_COUNT_OF(TYPES))) {
            word += strcspn(word, "-. "); /* with its _K_M */
            continue;
        }
        if (!is_among(word, size, FILLERS, FR_COUNT_OF(FILLERS)) &&
            !is_among(word, size, fr_hub_drafter_words, FR_HUB_DRAFTER_WORDS))
            add_word(&stem, word, size);
        word += size;
    }
    const size_t first = strcspn(stem.text, " ") + 1; /* may be the maker too, as in Qwen_Qwen3 */
    if (first < strlen(stem.text) && strncmp(stem.text, stem.text + first, first) == 0)
        memmove(stem.text, stem.text + first, strlen(stem.text + first) + 1);
    return stem;
}

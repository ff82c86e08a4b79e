#include "tokenizer/pre_tokenizers.h"

#include <string.h>

#include "base/alloc.h"
#include "tokenizer/pipeline.h"

#define CONTRACTION "(?i:'s|'t|'re|'ve|'m|'ll|'d)"
#define WORD_LEAD "[^\\r\\n\\p{L}\\p{N}]?"
#define UPPER "[\\p{Lu}\\p{Lt}\\p{Lm}\\p{Lo}\\p{M}]"
#define LOWER "[\\p{Ll}\\p{Lm}\\p{Lo}\\p{M}]"
#define WHITESPACE "\\s*[\\r\\n]+|\\s+(?!\\S)|\\s+"

#define LLAMA3_PATTERN(letters, number) \
    CONTRACTION "|" WORD_LEAD "[" letters "]+|" number "| ?[^\\s" letters \
                "\\p{N}]+[\\r\\n]*|" WHITESPACE

#define CASED_PATTERN(ending, number) \
    WORD_LEAD UPPER "*" LOWER "+" ending "|" WORD_LEAD UPPER "+" LOWER "*" ending "|" number \
                    "| ?[^\\s\\p{L}\\p{N}]+[\\r\\n/]*|" WHITESPACE

#define HAN_AND_KANA "[\\x{4E00}-\\x{9FA5}\\x{3040}-\\x{30FF}]+"
#define DEEPSEEK3_PATTERN \
    "[!-/:-@\\[-`{-~][A-Za-z]+|[^\\r\\n\\p{L}\\p{P}\\p{S}]?[\\p{L}\\p{M}]+" \
    "| ?[\\p{P}\\p{S}]+[\\r\\n]*|" WHITESPACE

/* The cased letters, less a few blocks. */
#define DEEPSEEK_LETTER \
    "[^\\P{L&}\\x{560}-\\x{588}\\x{10C7}-\\x{10FF}\\x{1C80}-\\x{1C88}\\x{2D00}-\\x{2D2D}" \
    "\\x{A790}-\\x{AB68}\\x{10570}-\\x{105BC}\\x{16E40}-\\x{1DF1E}]"
#define DEEPSEEK_SYMBOL \
    "[!-/:-~\\x{FF01}-\\x{FF0F}\\x{FF1A}-\\x{FF5E}\\x{2018}-\\x{201F}\\x{3000}-\\x{3002}]"
#define DEEPSEEK_ASIAN "[\\x{800}-\\x{9FA5}\\x{AC00}-\\x{D7FF}]+"

static const fr_pre_tokenizer pre_tokenizers[] = {
    {.names = {"gpt-2", "mpt", "olmo"}, .patterns = {FR_GPT2_PATTERN}},
    {.names = {"smollm", "refact", "starcoder", "command-r"},
     .patterns = {"\\p{N}", FR_GPT2_PATTERN}},
    {.names = {"llama-bpe", "llama3", "llama-v3"},
     .patterns = {LLAMA3_PATTERN("\\p{L}", "\\p{N}{1,3}")},
     .whole_words = true,
     .adds_bos = true},
    {.names = {"dbrx", "smaug-bpe", "chatglm-bpe"},
     .patterns = {LLAMA3_PATTERN("\\p{L}", "\\p{N}{1,3}")}},
    {.names = {"glm4", "glm5"},
     .patterns = {LLAMA3_PATTERN("\\p{L}", "\\p{N}{1,3}")},
     .whole_words = true},
    {.names = {"qwen2", "deepseek-r1-qwen"},
     .patterns = {LLAMA3_PATTERN("\\p{L}", "\\p{N}")},
     .nfc = true},
    /* Without NFC unless the file asks: llama.cpp's published ids for this name are so. */
    {.names = {"qwen35"}, .patterns = {LLAMA3_PATTERN("\\p{L}\\p{M}", "\\p{N}")}},
    {.names = {"gpt-4o", "llama4"}, .patterns = {CASED_PATTERN(CONTRACTION "?", "\\p{N}{1,3}")}},
    {.names = {"tekken", "pixtral"},
     .patterns = {CASED_PATTERN("", "\\p{N}")},
     .whole_words = true,
     .adds_bos = true},
    {.names = {"deepseek-v3"}, .patterns = {"\\p{N}{1,3}", HAN_AND_KANA, DEEPSEEK3_PATTERN}},
    {.names = {"deepseek-llm"},
     .patterns = {"[\\r\\n]", "\\s?" DEEPSEEK_LETTER "+", "\\s?" DEEPSEEK_SYMBOL "+",
                  "(?<!\\s)\\s++$", DEEPSEEK_ASIAN, "\\p{N}+"}},
    {.names = {"deepseek-coder"},
     .patterns = {"[\\r\\n]", "\\s?\\p{L}+", "\\s?\\p{P}+", DEEPSEEK_ASIAN, "\\p{N}"}},
    {.names = {"falcon"}, .patterns = {"[\\p{P}$+<=>^`|~]+", FR_GPT2_PATTERN, "[0-9]{3}"}},
};

const fr_pre_tokenizer *fr_pre_tokenizer_find(const char *name)
{
    for (size_t i = 0; i < FR_COUNT_OF(pre_tokenizers); i++) {
        const fr_pre_tokenizer *pre = &pre_tokenizers[i];
        for (size_t n = 0; n < FR_COUNT_OF(pre->names) && pre->names[n]; n++) {
            if (strcmp(pre->names[n], name) == 0) return pre;
        }
    }
    return NULL;
}

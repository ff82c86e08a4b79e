#include "tokenizer/gguf_pre_tokenizers.h"

#include <string.h>

#include "base/alloc.h"
#include "tokenizer/pipeline.h"

#define CONTRACTION "(?i:'s|'t|'re|'ve|'m|'ll|'d)"
#define WORD_LEAD "[^\\r\\n\\p{L}\\p{N}]?"
#define UPPER "[\\p{Lu}\\p{Lt}\\p{Lm}\\p{Lo}\\p{M}]"
#define LOWER "[\\p{Ll}\\p{Lm}\\p{Lo}\\p{M}]"
#define WHITESPACE "\\s*[\\r\\n]+|\\s+(?!\\S)|\\s+"

#define SYMBOLS "| ?[^\\s\\p{L}\\p{N}]+"

#define LLAMA3_PATTERN(letters, number) \
    CONTRACTION "|" WORD_LEAD "[" letters "]+|" number "| ?[^\\s" letters \
                "\\p{N}]+[\\r\\n]*|" WHITESPACE

#define CASED_WORDS(upper, lower, ending) \
    WORD_LEAD upper "*" lower "+" ending "|" WORD_LEAD upper "+" lower "*" ending
#define CASED_PATTERN(ending, number) \
    CASED_WORDS(UPPER, LOWER, ending) "|" number SYMBOLS "[\\r\\n/]*|" WHITESPACE

/* UPPER and LOWER without Han, which is split off first. */
#define KIMI_UPPER "[^\\p{Ll}\\p{N}\\p{P}\\p{S}\\p{Z}\\p{C}\\p{Han}]"
#define KIMI_LOWER "[^\\p{Lu}\\p{Lt}\\p{N}\\p{P}\\p{S}\\p{Z}\\p{C}\\p{Han}]"
#define KIMI_PATTERN \
    "\\p{Han}+|" CASED_WORDS(KIMI_UPPER, KIMI_LOWER, CONTRACTION "?") "|\\p{N}{1,3}" SYMBOLS \
                                                                      "[\\r\\n]*|" WHITESPACE

/* Threes, counted from a number's end. Only the first group looks ahead, which keeps it linear. */
#define THOUSANDS "(?<!\\p{N})\\p{N}{1,2}(?=(?:\\p{N}{3})*+(?!\\p{N}))|\\p{N}{3}"
#define BLOOM_PATTERN " ?[^(\\s|.,!?…。，、।۔،)]+"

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

static const fr_gguf_pre_tokenizer pre_tokenizers[] = {
    {.names = {"gpt-2", "mpt", "olmo", "phi-2", "gigachat", "a.x-4.0", "mellum", "trillion"},
     .patterns = {FR_GPT2_PATTERN}},
    {.names = {"granite-docling", "exaone4", "jais", "roberta-bpe"}, .patterns = {FR_GPT2_PATTERN}},
    {.names = {"smollm", "refact", "starcoder", "command-r", "codeshell", "exaone", "minerva-7b",
               "mellum2"},
     .patterns = {"\\p{N}", FR_GPT2_PATTERN}},
    {.names = {"llama-bpe", "llama3", "llama-v3", "falcon3", "falcon-h1", "midm-2.0", "lfm2",
               "jina-v5-nano"},
     .patterns = {LLAMA3_PATTERN("\\p{L}", "\\p{N}{1,3}")},
     .whole_words = true,
     .adds_bos = true},
    {.names = {"dbrx", "smaug-bpe", "chatglm-bpe"},
     .patterns = {LLAMA3_PATTERN("\\p{L}", "\\p{N}{1,3}")}},
    {.names = {"glm4", "glm5"},
     .patterns = {LLAMA3_PATTERN("\\p{L}", "\\p{N}{1,3}")},
     .whole_words = true},
    {.names = {"minicpm5"},
     .patterns = {"\\p{N}{1,3}", LLAMA3_PATTERN("\\p{L}", "\\p{N}+")},
     .whole_words = true},
    {.names = {"qwen2", "deepseek-r1-qwen"},
     .patterns = {LLAMA3_PATTERN("\\p{L}", "\\p{N}")},
     .nfc = true},
    {.names = {"solar-open", "kormo", "f2llmv2", "domyn-edge", "megrez", "stablelm2", "hunyuan",
               "grok-2"},
     .patterns = {LLAMA3_PATTERN("\\p{L}", "\\p{N}")}},
    {.names = {"bailingmoe", "bailingmoe2", "llada-moe"},
     .patterns = {LLAMA3_PATTERN("\\p{L}", "\\p{N}")}},
    {.names = {"k2-horizon"},
     .patterns = {CONTRACTION "|" WORD_LEAD "[\\p{L}\\p{M}\\x{200C}\\x{200D}]+|\\p{N}{1,3}" SYMBOLS
                              "[\\r\\n]*|" WHITESPACE}},
    {.names = {"flint"},
     .patterns = {"\\p{N}{1,3}", HAN_AND_KANA,
                  CASED_WORDS(UPPER, LOWER,
                              CONTRACTION "?") "| ?[\\p{P}\\p{S}]+[\\r\\n]*|" WHITESPACE}},
    {.names = {"ufakzeka"},
     .patterns = {WORD_LEAD "\\p{L}+|\\p{N}" SYMBOLS "[\\r\\n]*|" WHITESPACE}},
    {.names = {"seed-coder"},
     .patterns = {CONTRACTION "|" WORD_LEAD "\\p{L}+|\\p{N}" SYMBOLS "|" WHITESPACE}},
    /* Without NFC unless the file asks: llama.cpp's published ids for this name are so. */
    {.names = {"qwen35"}, .patterns = {LLAMA3_PATTERN("\\p{L}\\p{M}", "\\p{N}")}},
    {.names = {"gpt-4o", "llama4", "kanana2", "talkie", "minimax-m2"},
     .patterns = {CASED_PATTERN(CONTRACTION "?", "\\p{N}{1,3}")}},
    {.names = {"youtu"},
     .patterns = {"[가-힣ㄱ-ㆎ]+|[！…“”‘’—：；，、-〿︰-﹏]+|[ㄅ-ㄯ]+"
                  "|" HAN_AND_KANA,
                  CASED_PATTERN(CONTRACTION "?", "\\p{N}")},
     .whole_words = true},
    {.names = {"kimi-k2"}, .patterns = {KIMI_PATTERN}},
    {.names = {"tekken", "pixtral", "nemotron-3.5-embed"},
     .patterns = {CASED_PATTERN("", "\\p{N}")},
     .whole_words = true,
     .adds_bos = true},
    {.names = {"tekken-num3"},
     .patterns = {CASED_PATTERN("", "\\p{N}+"), THOUSANDS},
     .whole_words = true,
     .adds_bos = true},
    {.names = {"deepseek-v3", "joyai-llm", "hunyuan-dense"},
     .patterns = {"\\p{N}{1,3}", HAN_AND_KANA, DEEPSEEK3_PATTERN}},
    {.names = {"deepseek-llm"},
     .patterns = {"[\\r\\n]", "\\s?" DEEPSEEK_LETTER "+", "\\s?" DEEPSEEK_SYMBOL "+",
                  "(?<!\\s)\\s++$", DEEPSEEK_ASIAN, "\\p{N}+"}},
    {.names = {"deepseek-coder"},
     .patterns = {"[\\r\\n]", "\\s?\\p{L}+", "\\s?\\p{P}+", DEEPSEEK_ASIAN, "\\p{N}"}},
    {.names = {"falcon"}, .patterns = {"[\\p{P}$+<=>^`|~]+", FR_GPT2_PATTERN, "[0-9]{3}"}},
    {.names = {"bloom", "poro-chat", "gpt3-finnish"}, .patterns = {BLOOM_PATTERN}},
    {.names = {"viking"}, .patterns = {BLOOM_PATTERN, "\\p{N}"}},
    {.names = {"default"},
     .patterns = {"[\\p{P}$+<=>^|~]+", FR_GPT2_PATTERN, "\\p{N}+", "[0-9]{3}"}},
};

const fr_gguf_pre_tokenizer *fr_gguf_pre_tokenizer_find(const char *name)
{
    for (size_t i = 0; i < FR_COUNT_OF(pre_tokenizers); i++) {
        const fr_gguf_pre_tokenizer *pre = &pre_tokenizers[i];
        for (size_t n = 0; n < FR_COUNT_OF(pre->names) && pre->names[n]; n++) {
            if (strcmp(pre->names[n], name) == 0) return pre;
        }
    }
    return NULL;
}

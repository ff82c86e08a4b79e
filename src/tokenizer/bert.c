/* bert.c - BERT's normalizer and pre-tokenizer, as steps of the pipeline. */
#include <string.h>

#include "tokenizer/pipeline.h"

/* Tabs and line ends count as spaces instead. */
#define CONTROLS "[\\x00-\\x08\\x0B\\x0C\\x0E-\\x1F\\x7F-\\x9F\\p{Cf}\\p{Co}\\x{FFFD}]+"

/* Extension E starts at U+2B820, but Hugging Face's tokenizers start it later. */
#define IDEOGRAPH \
    "[\\x{3400}-\\x{4DBF}\\x{4E00}-\\x{9FFF}\\x{F900}-\\x{FAFF}\\x{20000}-\\x{2A6DF}" \
    "\\x{2A700}-\\x{2B81F}\\x{2B920}-\\x{2CEAF}\\x{2F800}-\\x{2FA1F}]"

fr_status fr_pipeline_add_bert_normalizer(fr_tokenizer *tokenizer, fr_bert_normalizer options,
                                          fr_error *error)
{
    if (options.cleans) {
        FR_TRY(fr_pipeline_add_replace(tokenizer, CONTROLS, "", error));
        FR_TRY(fr_pipeline_add_replace(tokenizer, "[^\\S ]", " ", error));
    }
    if (options.isolates_ideographs) {
        const fr_pattern_source pattern = {.text = IDEOGRAPH, .size = strlen(IDEOGRAPH)};
        FR_TRY(fr_pipeline_add_normalizer(tokenizer, FR_NORMALIZE_SURROUND, &pattern, " ", error));
    }
    if (options.strips_accents) {
        FR_TRY(fr_pipeline_add_normalizer(tokenizer, FR_NORMALIZE_NFD, NULL, "", error));
        FR_TRY(fr_pipeline_add_replace(tokenizer, "\\p{Mn}+", "", error));
    }
    if (!options.lowercases) return FR_OK;
    return fr_pipeline_add_normalizer(tokenizer, FR_NORMALIZE_LOWERCASE, NULL, "", error);
}

fr_status fr_pipeline_add_bert_split(fr_tokenizer *tokenizer, fr_error *error)
{
    static const char WORD[] = "[^\\s" FR_PUNCTUATION "]+|[" FR_PUNCTUATION "]";
    const fr_pattern_source pattern = {.text = WORD, .size = strlen(WORD)};
    return fr_pipeline_add_split(tokenizer, &pattern, FR_SPLIT_REMOVE, true, error);
}

#include "grammar/pcre.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include "base/alloc.h"

fr_status fr_pcre_compile(const char *source, bool whole, fr_pcre **pattern, fr_error *error)
{
    const uint32_t options = PCRE2_MATCH_INVALID_UTF | PCRE2_ALT_BSUX | PCRE2_DOLLAR_ENDONLY |
                             PCRE2_ALLOW_EMPTY_CLASS |
                             (whole ? PCRE2_ANCHORED | PCRE2_ENDANCHORED : 0);
    pcre2_general_context *memory = pcre2_general_context_create(fr_alloc_hook, fr_free_hook, NULL);
    pcre2_compile_context *context = memory ? pcre2_compile_context_create(memory) : NULL;
    int problem = PCRE2_ERROR_HEAP_FAILED;
    size_t offset = 0;
    *pattern = context ? (fr_pcre *)pcre2_compile((PCRE2_SPTR)source, PCRE2_ZERO_TERMINATED,
                                                  options, &problem, &offset, context)
                       : NULL;
    pcre2_compile_context_free(context);
    pcre2_general_context_free(memory);
    if (*pattern) return FR_OK;
    if (problem == PCRE2_ERROR_HEAP_FAILED) return fr_fail_memory(error);
    PCRE2_UCHAR reason[160];
    pcre2_get_error_message(problem, reason, sizeof reason);
    return fr_fail(error, FR_ERR_MALFORMED, "%s", (const char *)reason);
}

void fr_pcre_free(fr_pcre *pattern)
{
    pcre2_code_free((pcre2_code *)pattern);
}

fr_status fr_pcre_find(const fr_pcre *pattern, const char *text, size_t size, size_t from,
                       fr_pcre_match *match)
{
    *match = (fr_pcre_match){0};
    const pcre2_code *code = (const pcre2_code *)pattern;
    pcre2_match_data *result = pcre2_match_data_create_from_pattern(code, NULL);
    if (!result) return FR_ERR_MEMORY;
    const int groups = pcre2_match(code, (PCRE2_SPTR)text, size, from, 0, result, NULL);
    if (groups > 0) {
        const size_t *ends = pcre2_get_ovector_pointer(result);
        *match = (fr_pcre_match){true, ends[0], ends[1], ends[0]};
        for (size_t i = (size_t)groups - 1; i > 0; i--) {
            if (ends[2 * i + 1] > ends[2 * i]) match->capture = ends[2 * i];
        }
    }
    pcre2_match_data_free(result);
    if (groups > 0 || groups == PCRE2_ERROR_NOMATCH) return FR_OK;
    return groups == PCRE2_ERROR_NOMEMORY ? FR_ERR_MEMORY : FR_ERR_LIMIT;
}

/* coverage.h - which of a request's texts reached its prompt.
 *
 * Each text gets a mark of its own, which its bytes keep through whatever the template does to
 * them. Counting the prompt's marks then shows what was left out, whole or in part. */
#pragma once

#include "chat/jinja/template.h"

enum {
    FR_MARK_SHIELD = JINJA_REQUEST + 1, /* of bytes that are taken out of the prompt again */
    FR_MARK_FIRST_IMAGE,
    FR_MARK_FIRST_TEXT = FR_MARK_FIRST_IMAGE + FR_MAX_IMAGES,
    FR_MARKS = 1 << 16, /* past this, texts share marks and are counted together */
};

/* What a text is. */
typedef struct fr_text_origin {
    const char *list; /* such as "messages" */
    size_t index;
    const char *field;
    unsigned remedies; /* what to try if it is left out */
} fr_text_origin;

typedef struct fr_covered_text {
    fr_text_origin origin;
    jinja_value text; /* if it is one string */
    size_t needed;    /* bytes, apart from whitespace */
    size_t arrived;
} fr_covered_text;

/* Start from {0}. The texts live in the vm's arena. */
typedef struct fr_coverage {
    fr_covered_text *texts;
    size_t count;
    size_t capacity;
    size_t marks_given;
} fr_coverage;

/* The marks of texts that were ever left out. A request gets the same marks each time. */
typedef struct fr_lost_texts {
    uint8_t bits[FR_MARKS / 8];
} fr_lost_texts;

static inline void fr_lost_texts_add(fr_lost_texts *losses, size_t mark)
{
    losses->bits[mark / 8] |= (uint8_t)(1U << mark % 8);
}

/* Marks all strings and keys of the request's that `value` holds, as one text. With `flags`, which
 * has a byte for each of a string's, only those that are 1 must arrive. */
fr_covered_text *fr_coverage_add(jinja_vm *vm, fr_coverage *coverage, jinja_value *value,
                                 const char *flags, fr_text_origin origin);

/* Fills in `arrived`, and adds to `losses`. */
void fr_coverage_count(jinja_vm *vm, fr_coverage *coverage, const jinja_template *template,
                       jinja_value prompt, fr_lost_texts *losses);

static inline bool fr_text_is_lost(const fr_covered_text *text)
{
    return text->arrived < text->needed;
}

/* Whether some string or key in `value` is part of a text that was left out. */
bool fr_lost_texts_touch(const fr_lost_texts *losses, jinja_value value);

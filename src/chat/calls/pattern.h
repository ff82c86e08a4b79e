/* pattern.h - the notation in which formats are written, and its three uses: reading an answer,
 * constraining one, and writing a call into a prompt.
 *
 * A pattern is literal text with the pieces below. A space or a newline stands for any short run
 * of whitespace, even none, and is written as itself. Groups do not nest. */
#pragma once

#include "chat/calls/formats.h"
#include "chat/jinja/value.h"
#include "grammar/builder.h"

#define EITHER(first, second) "\001" first "\002" second "\003" /* the first is the one written */
#define OR "\002" /* between further choices in `second` */
#define USUALLY(text) EITHER(text, "")
#define RARELY(text) EITHER("", text) /* may not end a pattern */
#define GAP "\004"                    /* whitespace that is written as nothing */
#define NAME "\005"                   /* of a tool */
#define KEY "\006"                    /* of an argument; the byte after it ends it */
#define ID "\016"                     /* the model's own label for a call, which is dropped */
#define IS_STRING "\017"              /* true if the value is raw text, false if it is JSON */
#define LABEL "\020"                  /* a few words before the next `<`; only for reading */

enum { FR_MAX_GAP = 24, FR_MAX_KEY = 256 };

static inline bool fr_is_blank(char c)
{
    return c == ' ' || c == '\n' || c == '\t' || c == '\r';
}

/* What stands in a pattern's blanks. */
typedef struct fr_pattern_blanks {
    const fr_tool *tool;
    const char *key;
    size_t key_size;
    bool is_string;
    jinja_mark mark; /* of the name or the key, when they are written; at least JINJA_REQUEST */
} fr_pattern_blanks;

/* A place in text that may still grow. */
typedef struct fr_pattern_cursor {
    const char *at;
    const char *end;
    bool last;    /* no more text will come */
    bool ran_out; /* the latest attempt looked past the end */
    const fr_tools *tools;
    fr_pattern_blanks found;
} fr_pattern_cursor;

typedef enum fr_pattern_outcome {
    FR_MISS,
    FR_HIT,
    FR_WAIT, /* only more text can tell, which is why no cut changes a result */
} fr_pattern_outcome;

/* Moves past `first` and then `second` if both come next. `second` may be NULL. */
fr_pattern_outcome fr_pattern_take(fr_pattern_cursor *cursor, const char *first,
                                   const char *second);

/* Expressions for the blanks. */
typedef struct fr_pattern_fillers {
    fr_expr name;
    fr_expr key;
    bool is_string;
    bool as_written; /* whitespace has only the spelling that fr_pattern_write gives it */
} fr_pattern_fillers;

/* `fillers` may be NULL for a pattern without blanks. A NULL pattern is an empty one. */
fr_expr fr_pattern_expr(fr_grammar_builder *builder, const char *pattern,
                        const fr_pattern_fillers *fillers);

/* Appends the usual spelling. Only the name and the key are marked as the request's. */
void fr_pattern_write(jinja_vm *vm, jinja_value *out, const char *pattern,
                      const fr_pattern_blanks *blanks);

/* term.h - a schema as a Boolean formula over simple facts about one value.
 *
 * Terms are interned, so equal subschemas are one term, and the low bit negates, so `not` is free.
 * Like a keyword, a fact about one type holds for all other types; its negation excludes them.
 * The first failure is kept in the store. After it every call returns some harmless value. */
#pragma once

#include "base/alloc.h"
#include "base/hash_table.h"
#include "base/json.h"

typedef uint32_t fr_term;

enum { FR_TERM_ANY = 0, FR_TERM_NONE = 1 };

#define FR_NO_MAXIMUM UINT32_MAX

enum {
    FR_SCHEMA_MAX_NESTING = 512, /* of combinators and references that apply to one value */
    FR_SCHEMA_MAX_TERMS = 500000,
    FR_SCHEMA_MAX_STEPS = 50000000,
};

/* One bit for each kind of value. */
enum {
    FR_NULLS = 1,
    FR_TRUES = 2,
    FR_FALSES = 4,
    FR_NUMBERS = 8,
    FR_STRINGS = 16,
    FR_ARRAYS = 32,
    FR_OBJECTS = 64,
    FR_ALL_TYPES = 127,
};

typedef enum fr_fact_kind {
    FR_FACT_ALL,         /* every one of `parts` holds; with `flag`, they are declared properties */
    FR_FACT_REFERENCE,   /* `value` holds; it is filled in late, so that schemas can recur */
    FR_FACT_NOT_TYPE,    /* the value is none of `types` */
    FR_FACT_UNSUPPORTED, /* `text` says why. If that is waived, it and its negation both hold */
    FR_FACT_OPEN,        /* always holds: the schema says that there may be other keys */
    FR_FACT_EQUALS,      /* a string is `text`, or a number is the one that it spells */
    FR_FACT_MINIMUM,     /* `text`; `flag` excludes it */
    FR_FACT_MAXIMUM,
    FR_FACT_MULTIPLE_OF, /* `text`; at most `min` digits before the point below zero, `max` above */
    FR_FACT_INTEGER,     /* `flag` excludes 1.0, as draft 4 does */
    FR_FACT_PATTERN,     /* `text` */
    FR_FACT_FORMAT,      /* `text` */
    FR_FACT_GRAMMAR,     /* `text`, whose fr_grammar_kind is `min`; `flag` if it is recursive */
    FR_FACT_SIZE,        /* `min` to `max` characters; for items and members only one end is set */
    FR_FACT_ITEMS,       /* the items at indices `min` to `max` match `value` */
    FR_FACT_CONTAINS,    /* at least `min` items match `value`, or else at most `max` */
    FR_FACT_UNIQUE,
    FR_FACT_REQUIRED, /* `key` is an EQUALS term */
    FR_FACT_PROPERTY, /* if that `key` is present, it matches `value` */
    FR_FACT_MEMBERS,  /* every member whose name matches `key` matches `value` */
} fr_fact_kind;

typedef struct fr_fact {
    fr_fact_kind kind;
    uint8_t types; /* those it is about */
    bool flag;
    uint32_t min, max;
    fr_term key, value;
    size_t size; /* of text or parts */
    union {
        const char *text;
        const fr_term *parts;
    };
    const fr_json *source; /* the keyword's value, for errors; the first of equal facts is kept */
} fr_fact;

enum { FR_SCHEMA_MAX_WAIVERS = 32 };

/* The keywords that are left out, because they cannot be enforced. */
typedef struct fr_waivers {
    struct {
        const fr_json *source;
        char reason[200];
    } items[FR_SCHEMA_MAX_WAIVERS];
    size_t count;
    bool more; /* than are listed */
} fr_waivers;

typedef struct fr_terms {
    const fr_json *document;
    fr_waivers *waivers;    /* NULL if such a keyword is a failure */
    const fr_json *reading; /* the value of the keyword that is being read */
    fr_arena arena;         /* for all that lasts as long as the compilation */
    struct fr_term_node **nodes;
    size_t count, capacity;
    fr_hash_table index;
    uint32_t visit;
    size_t steps;
    fr_error error;
    const fr_json *blamed; /* for the error; may be NULL */
} fr_terms;

/* A growing array in the store's arena. Start from {0}. */
typedef struct fr_term_list {
    fr_term *items;
    size_t count, capacity;
} fr_term_list;

/* What the later stages have worked out about a term. It starts as zeroes and never moves. */
typedef struct fr_term_notes {
    uint32_t language[4][2]; /* [numbers, then strings by quoting][inner, outer], plus one */
    uint32_t symbol;         /* plus one */
    uint8_t probed;          /* how many levels down emptiness was looked for */
    bool empty;
    bool surveyed; /* for the keys that it names */
} fr_term_notes;

void fr_terms_init(fr_terms *terms, const fr_json *document);
void fr_terms_free(fr_terms *terms);

static inline bool fr_terms_ok(const fr_terms *terms)
{
    return terms->error.status == FR_OK;
}

/* `source` is the part of the document that is to blame, or NULL. */
void fr_terms_fail(fr_terms *terms, fr_status status, const fr_json *source, const char *format,
                   ...) FR_PRINTF(4, 5);

/* Turns a failure into a waiver of `keyword`, if there may be waivers and the keyword is at fault.
 * Returns whether it did. */
bool fr_terms_forgive(fr_terms *terms, const fr_json *keyword);

/* For a keyword that cannot be enforced. Unless that is a failure, the caller goes on without it.
 */
void fr_terms_waive(fr_terms *terms, const fr_json *keyword, const char *reason);

void fr_waivers_add(fr_waivers *waivers, const fr_json *source, const char *reason);

/* NULL unless `source` is listed. `waivers` may be NULL too. */
const char *fr_waivers_reason(const fr_waivers *waivers, const fr_json *source);

/* Appends the JSON pointer of a part of the document, and returns the nearest key above it or NULL.
 */
const char *fr_schema_locate(const fr_json *document, const fr_json *part, fr_buffer *pointer);

/* Charges work to the budget. False once it is spent, or after any other failure. */
bool fr_terms_spend(fr_terms *terms, size_t steps);

void *fr_terms_alloc(fr_terms *terms, size_t count, size_t size);
void fr_terms_push(fr_terms *terms, fr_term_list *list, fr_term term);

static inline fr_term fr_term_not(fr_term term)
{
    return term ^ 1;
}

static inline bool fr_term_negated(fr_term term)
{
    return term & 1;
}

/* The fact's text must outlive the store. */
fr_term fr_term_of(fr_terms *terms, fr_fact fact);

fr_term fr_term_all(fr_terms *terms, const fr_term *parts, size_t count);
fr_term fr_term_any(fr_terms *terms, const fr_term *parts, size_t count);
fr_term fr_term_one(fr_terms *terms, const fr_term *parts, size_t count);
fr_term fr_term_and(fr_terms *terms, fr_term a, fr_term b);
fr_term fr_term_or(fr_terms *terms, fr_term a, fr_term b);
fr_term fr_term_type(fr_terms *terms, unsigned types);

/* Both live as long as the store. A term and its negation share a fact, but not their notes. */
fr_fact *fr_term_fact(const fr_terms *terms, fr_term term);
fr_term_notes *fr_term_notes_of(const fr_terms *terms, fr_term term);

/* The rest needs every reference filled in. */

/* The types of which a value may match, judging by types alone. Fails on references that loop or
 * nest too deeply, so whatever passed may be walked by recursion. */
unsigned fr_term_types(fr_terms *terms, fr_term term);

/* The term as it applies to one type: ANY, NONE, or else the same without leading references. */
fr_term fr_term_for(fr_terms *terms, fr_term term, unsigned type);

/* Part `index` of an ALL term. If the term is negated, these are its alternatives. */
static inline fr_term fr_term_part(const fr_fact *fact, fr_term term, size_t index)
{
    return fact->parts[index] ^ (term & 1);
}

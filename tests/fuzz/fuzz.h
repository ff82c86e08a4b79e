/* fuzz.h - what a fuzz target is, and what targets share. See docs/internals/development.md.
 *
 * A target takes any bytes, and aborts if a promise is broken. It keeps nothing from one input to
 * the next that could change a result, so each finding is one file. */
#pragma once

#include "base/alloc.h"
#include "base/buffer.h"

/* Bytes, which need not end with a NUL. */
typedef struct fuzz_input {
    const char *data;
    size_t size;
} fuzz_input;

typedef struct fuzz_corpus {
    fr_text *inputs;
    size_t count;
    size_t capacity;
} fuzz_corpus;

typedef struct fuzz_target {
    const char *name;
    /* Returns whether the parser took the input, which shows that seeds get past the front door. */
    bool (*run)(fuzz_input input);
    void (*make_seeds)(fuzz_corpus *corpus); /* those that seeds/NAME.txt cannot hold; or NULL */
    size_t short_run;                        /* inputs that take about a second when sanitized */
} fuzz_target;

extern const fuzz_target FUZZ_GGUF, FUZZ_SAFETENSORS, FUZZ_TOKENIZER, FUZZ_JINJA, FUZZ_GBNF,
    FUZZ_LARK, FUZZ_REGEX, FUZZ_SCHEMA, FUZZ_NGRAM, FUZZ_HABITS, FUZZ_REPLY, FUZZ_REQUEST,
    FUZZ_PREFIX, FUZZ_MANIFEST, FUZZ_IMAGE;

/* Exits if there is none of that name. */
const fuzz_target *fuzz_target_named(const char *name);

/* ---- Checks ---- */

_Noreturn void fuzz_fail(const char *file, int line, const char *what);

#define REQUIRE(truth) ((truth) ? (void)0 : fuzz_fail(__FILE__, __LINE__, #truth))

/* Whether a call succeeded. If not, it must have left its status and one line of UTF-8 in the
 * `fr_error error` that is in scope. */
#define SUCCEEDS(call) fuzz_succeeds((error.message[0] = '\0', call), &error, __FILE__, __LINE__)

extern bool fuzz_shows_failures; /* on standard output */

bool fuzz_succeeds(fr_status status, const fr_error *error, const char *file, int line);

bool fuzz_is_utf8(const char *text, size_t size);
bool fuzz_is_json(const char *text, size_t size);

/* ---- Inputs ---- */

/* An input of several parts has this between them. */
#define FUZZ_NEXT_PART "\n----\n"

/* Takes the first part off `input`. Past the last, parts are empty. */
fuzz_input fuzz_take_part(fuzz_input *input);

bool fuzz_starts_with(fuzz_input input, const char *start);

/* Copies for the caller to fr_free. The first has no NUL, so that reading past its end is seen. */
char *fuzz_exact_copy(fuzz_input input);
char *fuzz_string(fuzz_input input);

/* A seed for the choices that a target makes. */
uint64_t fuzz_hash(fuzz_input input);

void fuzz_write_file(const char *path, fuzz_input input);

/* The same, but an empty part stands for no file. */
void fuzz_write_part(const char *path, fuzz_input part);

/* ---- Corpora ---- */

void fuzz_add(fuzz_corpus *corpus, const void *bytes, size_t size);
void fuzz_add_file(fuzz_corpus *corpus, const char *path);

/* Valid inputs: those in seeds/NAME.txt, between lines of "====", and those that it makes. */
void fuzz_add_seeds(fuzz_corpus *corpus, const fuzz_target *target);

/* The inputs in found/NAME/, each of which once showed a fault. */
void fuzz_add_findings(fuzz_corpus *corpus, const fuzz_target *target);

void fuzz_corpus_free(fuzz_corpus *corpus);

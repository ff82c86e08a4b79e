/* oracle.h - a drafter that knows the answers, and draws random trees around them. */
#pragma once

#include "forerun.h"

typedef enum oracle_mode { ORACLE_RIGHT, ORACLE_WRONG, ORACLE_MIXED } oracle_mode;

/* A prompt followed by its answer. */
typedef struct oracle_text {
    const fr_token *tokens;
    size_t count;
} oracle_text;

typedef struct oracle {
    oracle_mode mode;
    uint64_t seed;
    size_t vocabulary;
    const oracle_text *texts;
    size_t text_count;

    /* What became of its guesses that ran. */
    size_t accepted;
    size_t rejected;
    size_t accepted_on_later_branch; /* an earlier sibling had been written to the same position */
    size_t accepted_across_pages;    /* in another page than the tree's root */
} oracle;

/* Adds the drafter to an engine. The result lives as long as the engine. */
oracle *oracle_install(fr_engine *engine, oracle settings);

/* drafter.h - the state behind fr_drafter_lookup. A request's is an fr_recall. */
#pragma once

#include "draft/lookup/clues.h"

enum { FR_GRADES = 7 };

/* Recent guesses that the ranker thought about equally likely. */
typedef struct fr_grade {
    float right;
    float wrong;
    float expected_right;
    float expected_wrong;
} fr_grade;

typedef struct fr_lookup {
    fr_memory memory;
    fr_grade grades[FR_GRADES];
    fr_clues clues; /* room to work in */
} fr_lookup;

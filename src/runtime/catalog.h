/* catalog.h - the drafters that are known by name. */
#pragma once

#include "hub/repo.h"

/* What a step reads. A mixture counts only its chosen experts. */
typedef struct fr_step_size {
    double parameters;
    double bytes;
    double layers;
} fr_step_size;

/* A head that was trained for one model. The width keeps a namesake from downloading it. */
typedef struct fr_published_pair {
    const char *model; /* compared by its stem */
    size_t width;
    const char *drafter;
} fr_published_pair;

/* The smallest model of a family, for those of its architecture and vocabulary. */
typedef struct fr_sibling {
    const char *architecture; /* with or without "moe" after it */
    size_t vocabulary;        /* before any further padding */
    const char *drafter;
    fr_step_size size;
} fr_sibling;

/* The model that drafts for any other. */
typedef struct fr_general_drafter {
    const char *repo;
    fr_hub_listing pin; /* with the weights last */
    const char *recipe;
    int version;       /* raise it when the recipe gives other bytes */
    fr_step_size size; /* once quantised */
    uint64_t memory;   /* about what it takes of the budget, for one request */
} fr_general_drafter;

/* Each list is best first, and ends with a row that has no drafter. */
typedef struct fr_catalog {
    const fr_published_pair *pairs;
    const fr_sibling *siblings;
    fr_general_drafter general;
} fr_catalog;

const fr_catalog *fr_catalog_get(void);

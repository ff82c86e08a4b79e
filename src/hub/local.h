/* local.h - the models on this machine, as far as names, sizes and manifests tell. */
#pragma once

#include "hub/repo.h"

enum { FR_EVERY_SOURCE = 0xF };

/* Start from {.loader}, and free the arena. A row's details are left blank. */
typedef struct fr_hub_stock {
    const fr_hub_loader *loader;
    fr_arena arena;
    fr_stored_model *models;
    size_t count;
    size_t capacity;
} fr_hub_stock;

/* `sources` has a bit for each. Of two models of one name, the first that has no problem stays. */
fr_status fr_hub_take_stock(fr_hub_stock *stock, unsigned sources, const char *models_dir,
                            fr_error *error);

/* Adds only the quantised copies that we have made of a repository's model. */
fr_status fr_hub_stock_copies(fr_hub_stock *stock, const char *repo, fr_error *error);

/* Copies the row's texts. A digest that is NULL is made from its path, size and date. */
fr_status fr_hub_stock_add(fr_hub_stock *stock, fr_stored_model model, fr_error *error);

/* The parts of a split file add up. It returns false if there is none. */
bool fr_hub_measure(const char *path, fr_stored_model *model);

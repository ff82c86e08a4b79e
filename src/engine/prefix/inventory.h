/* inventory.h - what a folder or a slot file has of one text, and how far that goes. */
#pragma once

#include <stdatomic.h>

#include "base/hash_table.h"
#include "engine/prefix/shelves.h"
#include "kv/store.h"

/* A record that serves the text. */
typedef struct fr_found {
    size_t shelf;
    size_t depth;
    size_t end;            /* of the positions that it has in common; 0 if there is none */
    fr_kv_store_name name; /* in a folder */
    uint64_t offset;       /* in a slot file */
} fr_found;

/* Start from {0}. */
typedef struct fr_inventory {
    const fr_shelves *shelves;
    size_t most;
    size_t depths;
    fr_paged_text texts[2];  /* the model's and the head's */
    fr_digest *parents;      /* [text][depth]: the names of what precedes each page */
    fr_hash_table by_parent; /* which leads there */
    fr_found *pages;         /* [shelf][depth], the best of each. States are listed instead */
    fr_found *states;
    size_t state_count;
    size_t state_capacity;
} fr_inventory;

/* For the first `most` positions, which are some. False when out of memory; free it either way. */
bool fr_inventory_init(fr_inventory *inventory, const fr_shelves *shelves, fr_kv_text text,
                       size_t most);
void fr_inventory_free(fr_inventory *inventory);

/* What a record would serve. */
fr_found fr_inventory_match(const fr_inventory *inventory, const fr_kv_header *header);

/* Keeps it, unless there is a better one. False when out of memory. */
bool fr_inventory_add(fr_inventory *inventory, fr_found found);

/* Adds all that a folder has. */
void fr_inventory_search(fr_inventory *inventory, int folder, const atomic_bool *cancelled);

typedef struct fr_restore_plan {
    size_t end;      /* from which the model can go on */
    size_t head_end; /* which is no further */
    uint64_t bytes;  /* of all the records for that */
    bool bare;       /* it leaves out the window and the state, as a step towards a later end */
} fr_restore_plan;

/* How far its pages go, and the furthest position up to `most` from which the model can go on. */
size_t fr_inventory_known(const fr_inventory *inventory);
size_t fr_inventory_resumable(const fr_inventory *inventory, size_t most);

/* The first is for such a position. The second chooses one, as the scheduler then will. */
fr_restore_plan fr_inventory_plan_at(const fr_inventory *inventory, size_t end);
fr_restore_plan fr_inventory_plan(const fr_inventory *inventory);

fr_found *fr_inventory_page(const fr_inventory *inventory, size_t shelf, size_t depth);

/* The furthest up to `most`, or NULL. */
fr_found *fr_inventory_state(const fr_inventory *inventory, size_t most);

/* residents.h - which of the loaded models must leave, so that another fits. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* A model that holds a part of the budgets. */
typedef struct resident {
    struct resident *next;
    uint64_t bytes;
    uint64_t device_bytes;
    size_t users;
    double loaded_ms; /* when its load ended, */
    double load_ms;   /* and how long that took */
    double used_ms;
    bool is_closing;
    bool must_leave; /* so it takes no new users */
} resident;

typedef struct capacity {
    uint64_t bytes;
    uint64_t device_bytes;
    size_t models;
} capacity;

/* Returns what is free if that holds what is needed. Otherwise returns room for no models, and sets
 * `must_leave`, which all must start without. */
capacity make_room(resident *first, capacity all, capacity needed, double now_ms);

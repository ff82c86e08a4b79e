/* engine.h - what the library's own tools may ask of an engine, beyond forerun.h. */
#pragma once

#include "engine/request.h"

/* Is shown each request's rows after every pass, with the hidden states of these layers. */
typedef struct fr_observer {
    fr_capture capture;
    void (*see)(void *user, const fr_request *request, const fr_draft_outcome *rows);
    void *user;
} fr_observer;

/* fr_engine_create, for an engine whose drafters read no hidden states of their own. */
fr_status fr_engine_create_observed(const fr_model *model, const fr_engine_options *options,
                                    fr_observer observer, fr_engine **engine, fr_error *error);

/* Of a GPU's budget, with the weights and the drafters. */
uint64_t fr_engine_device_bytes(const fr_engine *engine);

/* What fr_engine_create would decide. */
typedef struct fr_engine_plan {
    size_t context;
    size_t lost_context;  /* that it would also have without a draft model or a head */
    uint64_t spare_bytes; /* which a further drafter could take */
    bool uses_draft_model;
    bool has_own_head;
    uint64_t least_bytes; /* of the host's memory, with which it would plan the same context */
    uint64_t least_device_bytes;
} fr_engine_plan;

/* The model and the draft model need only be described. It logs nothing. */
fr_status fr_engine_plan_for(const fr_model *model, const fr_engine_options *options,
                             fr_engine_plan *plan, fr_error *error);

/* Its model, scheduler, speculator and sizes. */
const fr_request_env *fr_engine_env(const fr_engine *engine);

/* Its batch and its result are those of the last pass. */
const fr_runner *fr_engine_runner(const fr_engine *engine);
const fr_pass_result *fr_engine_last_pass(const fr_engine *engine);

/* history.h - what a request of the Responses API takes from the stored ones. */
#pragma once

#include "server/api/openai/response_store.h"
#include "server/job.h"

#define RESPONSE_PREFIX "resp_"

/* The input that the request would have if it had sent its whole history. */
typedef struct full_input {
    fr_json items;
    size_t inherited; /* from the previous response; the rest are the request's own */
} full_input;

/* Follows `previous_response_id` and each `item_reference`. If the job is to be stored, that begins
 * here, with its own input. */
fr_status gather_input(job *j, full_input *input, fr_error *error);

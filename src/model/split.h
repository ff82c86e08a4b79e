/* split.h - which of a model's layers a GPU runs. The host has the first, and the GPU the rest. */
#pragma once

#include "model/runner.h"

/* Obeys `gpu_layers`, or else chooses within the plan's budgets. `least` is the runner that must
 * fit. Returns the longest default context: more would take the room that was left for `needs`. */
size_t fr_split_layers(fr_model *model, const fr_model_options *options,
                       const fr_engine_needs *needs, fr_runner_size least);

/* Sets `host_layers` in these two, for a host that has so many of the shape's. */
void fr_split_count(const fr_shape *shape, size_t host_layers, fr_kv_shape *kv,
                    fr_recurrent_shape *recurrent);

/* experts.h - mixtures on the CPU. */
#pragma once

#include "backend/experts.h"

/* The most that any of a model's mixtures has. */
typedef struct fr_mixture_extremes {
    size_t experts;
    size_t chosen;
    size_t width;
    size_t hidden; /* of a routed expert */
    size_t shared_hidden;
    size_t input_bytes; /* of one row, in all its groups */
} fr_mixture_extremes;

fr_mixture_extremes fr_measure_mixtures(const fr_weights *weights);

typedef struct fr_cpu_mixer fr_cpu_mixer;

fr_status fr_cpu_mixer_create(fr_backend *backend, const fr_weights *weights,
                              const fr_expert_supply *supply, fr_cpu_mixer **mixer,
                              fr_error *error);
void fr_cpu_mixer_free(fr_cpu_mixer *mixer);

fr_routes fr_cpu_mix(fr_cpu_mixer *mixer, const fr_mixture *mixture, const fr_mixing *rows);

/* Takes every row through one expert, unweighted. It reads the expert from its mapped file. */
void fr_cpu_run_expert(fr_cpu_mixer *mixer, const fr_mixture *mixture, int32_t expert,
                       const fr_rows *in, fr_rows *out);

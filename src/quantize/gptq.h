/* gptq.h - rounds matrices to Q4_0 so that their results change least on sample inputs.
 *
 * Weights are rounded one input at a time, and those that remain make up for the error so far
 * (GPTQ, arXiv 2210.17323, in the form of arXiv 2307.13304, which inverts nothing). The bytes are
 * the same on every machine and for any number of threads. */
#pragma once

#include "base/pool.h"

/* What rounding needs to know of some inputs. Matrices that read the same ones share it. */
typedef struct fr_gptq fr_gptq;

/* `inputs` is [count][width], and `width` a multiple of 32. Each row is first multiplied by its
 * `emphasis`. The pool must outlive the result. */
fr_status fr_gptq_create(const float *inputs, const float *emphasis, size_t count, size_t width,
                         fr_pool *pool, fr_gptq **gptq, fr_error *error);
void fr_gptq_free(fr_gptq *gptq);

/* `weights` is [rows][width], and finite. */
void fr_gptq_round(fr_gptq *gptq, const float *weights, size_t rows, uint8_t *blocks);

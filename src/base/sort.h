/* sort.h - putting numbers in order, for medians and percentiles. */
#pragma once

#include <stdlib.h>

static inline int fr_compare_doubles(const void *a, const void *b)
{
    const double x = *(const double *)a, y = *(const double *)b;
    return (x > y) - (x < y);
}

static inline void fr_sort_doubles(double *values, size_t count)
{
    qsort(values, count, sizeof *values, fr_compare_doubles);
}

/* Linked into the command, this breaks what the variable FAULT names, and gives the machine private
 * names. See tests/python/command/test_machine_report.py. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/utsname.h>

#include "backend/cpu/cpu.h"
#include "measure/rig.h"

/* NOLINTBEGIN(bugprone-reserved-identifier): the linker's names */
__typeof__(fr_project) __real_fr_project, __wrap_fr_project;
__typeof__(fr_attend) __real_fr_attend, __wrap_fr_attend;
__typeof__(fr_keep_path) __real_fr_keep_path, __wrap_fr_keep_path;
__typeof__(fr_timed_shape) __real_fr_timed_shape, __wrap_fr_timed_shape;
__typeof__(fr_backend_read_rate) __real_fr_backend_read_rate, __wrap_fr_backend_read_rate;
__typeof__(uname) __real_uname, __wrap_uname;
/* NOLINTEND(bugprone-reserved-identifier) */

static bool is_broken(const char *part)
{
    const char *fault = getenv("FAULT");
    return fault && strstr(fault, part);
}

static bool times_gpu;

static bool is_portable(const fr_backend *b)
{
    return fr_kernels_of(b->weights) == &fr_kernels_portable;
}

static void flip_bit(fr_backend *b, fr_rows *rows, unsigned bit)
{
    float *last = (float *)fr_rows_read(b, rows) + rows->count * rows->width - 1;
    uint32_t bits = fr_float_bits(*last) ^ 1U << bit;
    memcpy(last, &bits, sizeof bits);
}

void __wrap_fr_project(fr_backend *b, const fr_rows *in, const fr_projection *p, size_t count)
{
    __real_fr_project(b, in, p, count);
    if (times_gpu && is_broken("midway"))
        fr_error_set(&b->failure, FR_ERR_IO, "the GPU failed while running a <pass>");
    if (times_gpu) return; /* reading would wait for it */
    /* A NaN would hide faults, and has other bits on other processors. */
    const float *results = fr_rows_read(b, p->out);
    for (size_t i = 0; i < p->out->count * p->out->width; i++) assert(isfinite(results[i]));

    const fr_type type = p->matrix->type->type;
    const bool on_gpu = p->matrix->side == FR_GPU, has_gpu = b->weights->devices[FR_GPU] != NULL;
    if ((is_broken("kernel") && type == FR_TYPE_IQ3_S && !is_portable(b) && !has_gpu) ||
        (is_broken("machine") && type == FR_TYPE_BF16 && !has_gpu) ||
        (is_broken("gpu") && type == FR_TYPE_Q4_1 && on_gpu))
        flip_bit(b, p->out, 0);
}

/* The next product rounds away a small change. */
void __wrap_fr_attend(fr_backend *b, const fr_batch *batch, const fr_attention *a, fr_rows *out)
{
    __real_fr_attend(b, batch, a, out);
    if (is_broken("attention") && b->options.kv.type == FR_KV_Q8_0 && !is_portable(b))
        flip_bit(b, out, 31);
}

void __wrap_fr_keep_path(fr_backend *b, const fr_batch *batch, const fr_segment *segment,
                         const uint32_t *path, size_t length)
{
    if (!is_broken("path")) __real_fr_keep_path(b, batch, segment, path, length);
}

/* The stand-in for a GPU would take minutes over the real shape. */
fr_rig_shape __wrap_fr_timed_shape(void)
{
    const fr_rig_shape small = {2, FR_RIG_MAX_ROWS, 2, 1, 64, FR_TYPE_Q8_0, FR_TYPE_Q4_0};
    return getenv("SMALL") ? small : __real_fr_timed_shape();
}

fr_status __wrap_fr_backend_read_rate(fr_backend *b, double *rate, fr_error *error)
{
    times_gpu = b->weights->devices[FR_GPU] != NULL;
    *rate = 1e9;
    return getenv("SMALL") && !times_gpu ? FR_OK : __real_fr_backend_read_rate(b, rate, error);
}

int __wrap_uname(struct utsname *names)
{
    const int result = __real_uname(names);
    snprintf(names->nodename, sizeof names->nodename, "secret-host");
    snprintf(names->release, sizeof names->release, "6.1.0-secret-host");
    snprintf(names->version, sizeof names->version, "#1 SMP secret@secret-host");
    return result;
}

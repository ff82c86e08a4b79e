#include "image/resample.h"

#include <assert.h>
#include <math.h>
#include <string.h>

#include "base/alloc.h"

enum {
    STRIP_ROWS = 64,
    RUN = 3 * STRIP_ROWS, /* bytes that are summed side by side */
    MOST_PRECISION = 22,  /* bits, which keeps a sum within 31 */
};

/* ---- Weights ---- */

/* sin(pi x) / (pi x) for x >= 0, by its series, since libm's sine differs between machines. */
static double sinc(double x)
{
    if (x == 0) return 1;
    const double whole = floor(x + 0.5);
    const double angle = (x - whole) * M_PI;
    double sum = 1;
    for (int n = 24; n > 0; n -= 2) sum = 1 - sum * angle * angle / (n * (n + 1));
    return ((int)whole % 2 ? -angle : angle) * sum / (x * M_PI);
}

static double triangle(double x)
{
    return 1 - x;
}

static double catmull_rom(double x)
{
    return x < 1 ? (1.5 * x - 2.5) * x * x + 1 : ((-0.5 * x + 2.5) * x - 4) * x + 2;
}

static double lanczos(double x)
{
    return sinc(x) * sinc(x / 3);
}

static const struct {
    double radius;
    double (*at)(double distance); /* within the radius */
} FILTERS[] = {
    [FR_FILTER_BILINEAR] = {1, triangle},
    [FR_FILTER_BICUBIC] = {2, catmull_rom},
    [FR_FILTER_LANCZOS] = {3, lanczos},
};

typedef struct window {
    size_t first;
    size_t count;
} window;

/* Along one axis, each new pixel is a weighted sum of a window of old ones. */
typedef struct axis {
    window *windows;
    int16_t *weights; /* `widest` for each window */
    size_t widest;
    int precision; /* the weights' bits after the point */
} axis;

static void axis_free(axis *a)
{
    fr_free(a->windows);
    fr_free(a->weights);
}

static void weigh(axis *a, size_t from, size_t to, fr_filter filter, double *exact)
{
    const double scale = (double)from / (double)to;
    const double stretch = FR_MAX(scale, 1);
    const double reach = FILTERS[filter].radius * stretch;
    double largest = 0;
    for (size_t i = 0; i < to; i++) {
        const double centre = scale * ((double)i + 0.5);
        const size_t first = (size_t)FR_MAX(centre - reach + 0.5, 0);
        const size_t end = FR_MIN((size_t)(centre + reach + 0.5), from);
        assert(first < end && end - first <= a->widest);
        a->windows[i] = (window){first, end - first};
        double *weights = exact + i * a->widest;
        double total = 0;
        for (size_t k = 0; k < end - first; k++) {
            const double distance = fabs(((double)(first + k) - centre + 0.5) * (1 / stretch));
            weights[k] = distance < FILTERS[filter].radius ? FILTERS[filter].at(distance) : 0;
            total += weights[k];
        }
        for (size_t k = 0; k < end - first; k++) {
            weights[k] /= total;
            largest = FR_MAX(largest, weights[k]);
        }
    }
    while (a->precision < MOST_PRECISION && round(largest * (2 << a->precision)) <= INT16_MAX)
        a->precision++;
    for (size_t i = 0; i < to * a->widest; i++)
        a->weights[i] = (int16_t)round(exact[i] * (1 << a->precision));
}

/* It must be freed even if this fails. */
static bool axis_make(axis *a, size_t from, size_t to, fr_filter filter)
{
    const double stretch = FR_MAX((double)from / (double)to, 1);
    *a = (axis){.widest = 2 * (size_t)ceil(FILTERS[filter].radius * stretch) + 1};
    a->windows = fr_alloc(to, sizeof *a->windows);
    a->weights = fr_alloc(to * a->widest, sizeof *a->weights);
    double *exact = fr_alloc_zeroed(to * a->widest, sizeof *exact);
    const bool made = a->windows && a->weights && exact;
    if (made) weigh(a, from, to, filter, exact);
    fr_free(exact);
    return made;
}

/* ---- Sums ---- */

/* Pixels whose rows need not touch. */
typedef struct plane {
    const uint8_t *pixels;
    size_t stride;
    fr_size size;
} plane;

/* Makes `count` bytes of new line `i` from the old lines, which lie `stride` apart. */
static void blend(const axis *a, size_t i, const uint8_t *lines, size_t stride, size_t count,
                  uint8_t *restrict out)
{
    const window w = a->windows[i];
    const int16_t *weights = a->weights + i * a->widest;
    const int precision = a->precision;
    int32_t sums[RUN];
    for (size_t x = 0; x < count; x++) sums[x] = 1 << (precision - 1);
    for (size_t k = 0; k < w.count; k++) {
        const uint8_t *line = lines + (w.first + k) * stride;
        const int16_t weight = weights[k];
        for (size_t x = 0; x < count; x++) sums[x] += weight * (int16_t)line[x];
    }
    for (size_t x = 0; x < count; x++) {
        const int16_t level = (int16_t)(sums[x] >> precision);
        const int16_t positive = (int16_t)FR_MAX(level, 0);
        out[x] = (uint8_t)FR_MIN(positive, 255);
    }
}

static bool resample_down(plane in, fr_filter filter, const fr_bitmap *out)
{
    axis a;
    const bool made = axis_make(&a, in.size.height, out->size.height, filter);
    const size_t row = 3 * in.size.width;
    for (size_t y = 0; made && y < out->size.height; y++) {
        for (size_t x = 0; x < row; x += RUN)
            blend(&a, y, in.pixels + x, in.stride, FR_MIN(RUN, row - x), out->pixels + y * row + x);
    }
    axis_free(&a);
    return made;
}

/* A strip of rows is turned on its side, so that these sums too run over adjacent bytes. */
static bool resample_across(plane in, fr_filter filter, const fr_bitmap *out)
{
    axis a;
    uint8_t *columns = fr_alloc(in.size.width, RUN);
    const bool made = axis_make(&a, in.size.width, out->size.width, filter) && columns;
    const size_t row = 3 * out->size.width;
    for (size_t top = 0; made && top < in.size.height; top += STRIP_ROWS) {
        const size_t rows = FR_MIN(STRIP_ROWS, in.size.height - top);
        for (size_t x = 0; x < in.size.width; x++) {
            for (size_t y = 0; y < rows; y++)
                memcpy(columns + x * RUN + 3 * y, in.pixels + (top + y) * in.stride + 3 * x, 3);
        }
        for (size_t x = 0; x < out->size.width; x++) {
            uint8_t column[RUN];
            blend(&a, x, columns, RUN, 3 * rows, column);
            for (size_t y = 0; y < rows; y++)
                memcpy(out->pixels + (top + y) * row + 3 * x, column + 3 * y, 3);
        }
    }
    axis_free(&a);
    fr_free(columns);
    return made;
}

/* Across and then down, with bytes in between. An axis that keeps its size is left alone. */
static bool resample(plane in, fr_filter filter, const fr_bitmap *out)
{
    const size_t row = 3 * out->size.width;
    const bool same_width = in.size.width == out->size.width;
    const bool same_height = in.size.height == out->size.height;
    if (same_width && same_height) {
        for (size_t y = 0; y < in.size.height; y++)
            memcpy(out->pixels + y * row, in.pixels + y * in.stride, row);
        return true;
    }
    if (same_width) return resample_down(in, filter, out);
    if (same_height) return resample_across(in, filter, out);
    fr_bitmap half;
    const bool made =
        fr_bitmap_create((fr_size){out->size.width, in.size.height}, &half, NULL) == FR_OK &&
        resample_across(in, filter, &half) &&
        resample_down((plane){half.pixels, row, half.size}, filter, out);
    fr_bitmap_free(&half);
    return made;
}

fr_status fr_bitmap_resample(const fr_bitmap *source, fr_region region, fr_size size,
                             fr_filter filter, fr_bitmap *result, fr_error *error)
{
    assert(size.width && size.height && region.size.width && region.size.height);
    assert(region.left + region.size.width <= source->size.width);
    assert(region.top + region.size.height <= source->size.height);
    const size_t stride = 3 * source->size.width;
    const plane in = {source->pixels + region.top * stride + 3 * region.left, stride, region.size};
    FR_TRY(fr_bitmap_create(size, result, error));
    if (resample(in, filter, result)) return FR_OK;
    fr_bitmap_free(result);
    return fr_fail_memory(error);
}

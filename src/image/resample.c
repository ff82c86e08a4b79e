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

static size_t widest_window(size_t from, size_t to, fr_filter filter)
{
    return 2 * (size_t)ceil(FILTERS[filter].radius * FR_MAX((double)from / (double)to, 1)) + 1;
}

static size_t axis_bytes(size_t from, size_t to, fr_filter filter)
{
    const size_t weight = sizeof(int16_t) + sizeof(double);
    return to * (sizeof(window) + widest_window(from, to, filter) * weight);
}

/* It must be freed even if this fails. */
static bool axis_make(axis *a, size_t from, size_t to, fr_filter filter)
{
    *a = (axis){.widest = widest_window(from, to, filter)};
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

/* Makes `count` bytes of new line `i` from its window's old lines, which lie `stride` apart. */
static void blend(const axis *a, size_t i, const uint8_t *lines, size_t stride, size_t count,
                  uint8_t *restrict out)
{
    const window w = a->windows[i];
    const int16_t *weights = a->weights + i * a->widest;
    const int precision = a->precision;
    int32_t sums[RUN];
    for (size_t x = 0; x < count; x++) sums[x] = 1 << (precision - 1);
    for (size_t k = 0; k < w.count; k++) {
        const uint8_t *line = lines + k * stride;
        const int16_t weight = weights[k];
        for (size_t x = 0; x < count; x++) sums[x] += weight * (int16_t)line[x];
    }
    for (size_t x = 0; x < count; x++) {
        const int16_t level = (int16_t)(sums[x] >> precision);
        const int16_t positive = (int16_t)FR_MAX(level, 0);
        out[x] = (uint8_t)FR_MIN(positive, 255);
    }
}

/* The rows are turned on their side, so that these sums too run over adjacent bytes. */
static void resample_strip(const axis *a, plane in, uint8_t *columns, size_t width, uint8_t *out)
{
    const size_t rows = in.size.height;
    if (in.size.width == width) {
        for (size_t y = 0; y < rows; y++)
            memcpy(out + y * 3 * width, in.pixels + y * in.stride, 3 * width);
        return;
    }
    for (size_t x = 0; x < in.size.width; x++) {
        for (size_t y = 0; y < rows; y++)
            memcpy(columns + x * RUN + 3 * y, in.pixels + y * in.stride + 3 * x, 3);
    }
    for (size_t x = 0; x < width; x++) {
        uint8_t column[RUN];
        blend(a, x, columns + a->windows[x].first * RUN, RUN, 3 * rows, column);
        for (size_t y = 0; y < rows; y++) memcpy(out + 3 * (y * width + x), column + 3 * y, 3);
    }
}

static size_t band_rows(size_t from, size_t to, fr_filter filter)
{
    return FR_MIN(from, widest_window(from, to, filter) + STRIP_ROWS);
}

/* Across and then down, with bytes in between. Of those, only a band of rows is held at a time. An
 * axis that keeps its size has weights of one and zero, which change nothing. */
static bool resample(plane in, fr_filter filter, const fr_bitmap *out)
{
    const size_t row = 3 * out->size.width;
    axis across = {0}, down = {0};
    uint8_t *columns = fr_alloc(in.size.width, RUN);
    uint8_t *band = fr_alloc(band_rows(in.size.height, out->size.height, filter), row);
    const bool made = columns && band &&
                      axis_make(&across, in.size.width, out->size.width, filter) &&
                      axis_make(&down, in.size.height, out->size.height, filter);
    for (size_t y = 0, top = 0, end = 0; made && y < out->size.height; y++) {
        const window w = down.windows[y];
        while (end < w.first + w.count) {
            assert(top <= w.first && w.first <= end);
            memmove(band, band + (w.first - top) * row, (end - w.first) * row);
            top = w.first;
            const fr_size size = {in.size.width, FR_MIN(STRIP_ROWS, in.size.height - end)};
            resample_strip(&across, (plane){in.pixels + end * in.stride, in.stride, size}, columns,
                           out->size.width, band + (end - top) * row);
            end += size.height;
        }
        for (size_t x = 0; x < row; x += RUN)
            blend(&down, y, band + (w.first - top) * row + x, row, FR_MIN(RUN, row - x),
                  out->pixels + y * row + x);
    }
    axis_free(&across);
    axis_free(&down);
    fr_free(columns);
    fr_free(band);
    return made;
}

size_t fr_resampling_bytes(fr_size from, fr_size to, fr_filter filter)
{
    return from.width * RUN + band_rows(from.height, to.height, filter) * 3 * to.width +
           axis_bytes(from.width, to.width, filter) + axis_bytes(from.height, to.height, filter);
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
    if (size.width == in.size.width && size.height == in.size.height) {
        resample_strip(NULL, in, NULL, size.width, result->pixels);
        return FR_OK;
    }
    if (resample(in, filter, result)) return FR_OK;
    fr_bitmap_free(result);
    return fr_fail_memory(error);
}

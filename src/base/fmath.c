#include "base/fmath.h"

#include <math.h> /* for frexp, ldexp and floor, which are exact */

static const double LN2 = 0.693147180559945309417;

double fr_log(double x)
{
    int exponent = 0;
    double fraction = frexp(x, &exponent);
    if (fraction < 0.70710678118654752) {
        fraction *= 2;
        exponent--;
    }
    /* ln f = 2 (s + s^3/3 + s^5/5 + ...), and here |s| < 0.172. */
    static const double terms[] = {1.0 / 19, 1.0 / 17, 1.0 / 15, 1.0 / 13, 1.0 / 11,
                                   1.0 / 9,  1.0 / 7,  1.0 / 5,  1.0 / 3,  1};
    const double s = (fraction - 1) / (fraction + 1);
    double series = 0;
    for (size_t i = 0; i < sizeof terms / sizeof *terms; i++) series = series * (s * s) + terms[i];
    return 2 * s * series + exponent * LN2;
}

double fr_exp(double x)
{
    const double n = floor(x / LN2 + 0.5);
    const double r = x - n * LN2;
    double series = 1;
    for (int k = 14; k > 0; k--) series = 1 + series * r / k;
    return ldexp(series, (int)n);
}

void fr_sincos(double angle, float *sine, float *cosine)
{
    /* Pi/2 in two parts. The first has 29 bits, so its product with `quarters` is exact. */
    const double quarters = floor(angle * (2 / FR_PI) + 0.5);
    const double r = (angle - quarters * 0x1.921fb54p0) - quarters * 0x1.10b4611a62633p-30;
    double s = 1;
    double c = 1;
    for (int k = 12; k > 0; k -= 2) {
        s = 1 - s * (r * r) / (k * (k + 1));
        c = 1 - c * (r * r) / (k * (k - 1));
    }
    const double turns[] = {s * r, c, -s * r, -c};
    *sine = (float)turns[(uint64_t)quarters % 4];
    *cosine = (float)turns[((uint64_t)quarters + 1) % 4];
}

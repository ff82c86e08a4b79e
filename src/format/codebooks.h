/* codebooks.h - the points from which the IQ1, IQ2 and IQ3 types choose runs of weights.
 *
 * An entry holds the level of each weight in the run, the first in its lowest bits. */
#pragma once

#include <stdint.h>

/* Eight levels of two bits. IQ1_S and IQ1_M share one. */
extern const uint16_t fr_iq1_codebook[2048];
extern const uint16_t fr_iq2_xxs_codebook[256], fr_iq2_xs_codebook[512], fr_iq2_s_codebook[1024];

/* Four levels of three bits. */
extern const uint16_t fr_iq3_xxs_codebook[256], fr_iq3_s_codebook[512];

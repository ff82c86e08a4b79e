/* codecs.h - the functions behind the table of types. Other modules call them through that table.
 */
#pragma once

#include "format/types.h"

typedef void fr_unpack_fn(const uint8_t *block, size_t index, fr_weight_group *group);
typedef void fr_decode_fn(const uint8_t *blocks, size_t count, float *weights);
typedef void fr_encode_fn(const float *weights, size_t count, uint8_t *blocks);

/* floats.c */
fr_decode_fn fr_decode_f32, fr_decode_f16, fr_decode_bf16, fr_decode_f8_e4m3, fr_decode_fp8;
fr_encode_fn fr_encode_f32, fr_encode_f16, fr_encode_bf16;

/* unpack.c */
fr_unpack_fn fr_unpack_q4_0, fr_unpack_q4_1, fr_unpack_q5_0, fr_unpack_q5_1, fr_unpack_q8_0;
fr_unpack_fn fr_unpack_q3_k, fr_unpack_q4_k, fr_unpack_q5_k, fr_unpack_q6_k;
fr_unpack_fn fr_unpack_iq4_nl, fr_unpack_iq4_xs, fr_unpack_mxfp4, fr_unpack_nvfp4;
fr_unpack_fn fr_unpack_q2_k, fr_unpack_tq1_0, fr_unpack_tq2_0, fr_unpack_q1_0, fr_unpack_q2_0;

/* unpack_iq.c */
fr_unpack_fn fr_unpack_iq1_s, fr_unpack_iq1_m, fr_unpack_iq2_xxs, fr_unpack_iq2_xs, fr_unpack_iq2_s;
fr_unpack_fn fr_unpack_iq3_xxs, fr_unpack_iq3_s;

/* encode.c */
fr_encode_fn fr_encode_q4_0, fr_encode_q5_0, fr_encode_q5_1, fr_encode_q8_0;

/* encode_k.c */
fr_encode_fn fr_encode_q4_k, fr_encode_q5_k, fr_encode_q6_k;

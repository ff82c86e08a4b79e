/* codecs.h - the functions behind the table of types. Other modules call them through that table.
 */
#pragma once

#include "format/types.h"

typedef void fr_unpack_fn(const uint8_t *block, size_t index, fr_weight_group *group);
typedef void fr_decode_fn(const uint8_t *blocks, size_t count, float *weights);
typedef void fr_encode_fn(const float *weights, size_t count, uint8_t *blocks);

/* floats.c */
fr_decode_fn fr_decode_f32, fr_decode_f16, fr_decode_bf16;
fr_encode_fn fr_encode_f32, fr_encode_f16, fr_encode_bf16;

/* unpack.c */
fr_unpack_fn fr_unpack_q4_0, fr_unpack_q4_1, fr_unpack_q5_0, fr_unpack_q5_1, fr_unpack_q8_0;
fr_unpack_fn fr_unpack_q3_k, fr_unpack_q4_k, fr_unpack_q5_k, fr_unpack_q6_k;
fr_unpack_fn fr_unpack_iq4_nl, fr_unpack_iq4_xs, fr_unpack_mxfp4;

/* check.h - compares a GPU's recurrent layers and experts with the host's, bit for bit. */
#pragma once

#include "backend/experts.h"

/* One layer of this shape: a chain, a tree, and a row after a path of that tree. */
fr_status fr_device_check_recurrent(const fr_weights *weights, const fr_recurrent_shape *shape,
                                    fr_error *error);

/* A few small experts of these types, under these rules. Ungated ones have NULL for their gate. */
fr_status fr_device_check_experts(const fr_weights *weights, const fr_mixture_rules *rules,
                                  const fr_type_info *const types[FR_EXPERT_PARTS],
                                  fr_error *error);

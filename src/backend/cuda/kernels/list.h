/* list.h - every kernel, with the one struct that it takes. Both sides read this. */
#pragma once

#include "backend/cuda/kernels/attention.h"
#include "backend/cuda/kernels/experts.h"
#include "backend/cuda/kernels/logits.h"
#include "backend/cuda/kernels/products.h"
#include "backend/cuda/kernels/recurrent.h"
#include "backend/cuda/kernels/rows.h"

#define FR_KERNELS(X) \
    FR_ROW_KERNELS(X) \
    FR_PRODUCT_KERNELS(X) \
    FR_LOGIT_KERNELS(X) FR_ATTENTION_KERNELS(X) FR_RECURRENT_KERNELS(X) FR_EXPERT_KERNELS(X)

#define FR_KERNEL_NUMBER(name, arguments) FR_KERNEL_##name,
typedef enum fr_kernel { FR_KERNELS(FR_KERNEL_NUMBER) FR_KERNEL_COUNT } fr_kernel;

#define FR_KERNEL_ARGUMENTS(name, arguments) typedef arguments fr_args_##name;
FR_KERNELS(FR_KERNEL_ARGUMENTS)

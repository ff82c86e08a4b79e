#include "backend/cuda/operations.h"

static void refuse(fr_cuda *cuda)
{
    fr_error_set(&cuda->failure, FR_ERR_UNSUPPORTED, "attention does not run on the GPU yet");
}

bool fr_cuda_attention_create(fr_cuda *cuda)
{
    (void)cuda;
    return true;
}

void fr_cuda_attention_free(fr_cuda *cuda)
{
    (void)cuda;
}

void fr_cuda_attend(fr_cuda *cuda, const fr_batch *batch, const fr_attention *attention,
                    fr_rows *out)
{
    (void)batch, (void)attention, (void)out;
    refuse(cuda);
}

void fr_cuda_keep_path(fr_cuda *cuda, const fr_batch *batch, const fr_part *part,
                       const uint32_t *path, size_t length)
{
    (void)batch, (void)part, (void)path, (void)length;
    refuse(cuda);
}

void fr_cuda_copy_page(fr_cuda *cuda, bool windowed, uint32_t from, uint32_t to)
{
    (void)windowed, (void)from, (void)to;
    refuse(cuda);
}

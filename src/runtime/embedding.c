/* The embeddings of a runtime. */
#include <assert.h>

#include "embed/embedder.h"
#include "runtime/runtime.h"

fr_status fr_embedding_create(const fr_runtime *runtime, const fr_embedding_input *inputs,
                              size_t count, const fr_embedding_options *options,
                              fr_embedding **embedding, fr_error *error)
{
    return fr_embedding_prepare(fr_runtime_get_info(runtime)->model, inputs, count, options,
                                embedding, error);
}

void fr_embedding_submit(fr_runtime *runtime, fr_embedding *embedding)
{
    assert(fr_runtime_embedder(runtime));
    fr_embedder_submit(fr_runtime_embedder(runtime), embedding);
}

fr_status fr_runtime_embed(fr_runtime *runtime, const fr_embedding_input *inputs, size_t count,
                           const fr_embedding_options *options, fr_embedding **embedding,
                           fr_error *error)
{
    FR_TRY(fr_embedding_create(runtime, inputs, count, options, embedding, error));
    const fr_embedding *made = *embedding;
    fr_embedding_submit(runtime, *embedding);
    fr_status status = FR_OK;
    while (status == FR_OK && !made->info.finished) status = fr_runtime_step(runtime, error);
    if (status == FR_OK && made->info.status != FR_OK) {
        status = made->info.status;
        if (error) *error = made->failure;
    }
    if (status == FR_OK) return FR_OK;
    fr_embedding_free(*embedding);
    *embedding = NULL;
    return status;
}

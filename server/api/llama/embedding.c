/* llama-server's /embedding, where each input has a list of vectors: one, or one for each token. */
#include "server/api/report.h"
#include "server/api/vectors.h"

static void write_lists(job *j)
{
    const fr_embedding_info *info = fr_embedding_get_info(j->embedding);
    const bool pooled = info->vector_count == info->input_count;
    size_t next = 0;
    FR_IN_ARRAY (&j->out, NULL) {
        for (size_t i = 0; i < info->input_count && !j->out.text.failed; i++) {
            const size_t end = next + (pooled ? 1 : info->token_counts[i]);
            FR_IN_OBJECT (&j->out, NULL) {
                FR_PUT(&j->out, FR_FIELD("index", i));
                FR_IN_ARRAY (&j->out, "embedding")
                    while (next < end) put_vector(j, NULL, next++, false);
                if (i == 0) put_warnings(j);
            }
        }
    }
}

fr_status serve_native_embeddings(job *j, fr_error *error)
{
    FR_TRY(read_norm(j, error));
    if (check_pooled(j, NULL) != FR_OK) j->vector_norm = NORM_NONE;
    return embed_field(j, fr_json_get(j->body, "input") ? "input" : "content", write_lists, error);
}

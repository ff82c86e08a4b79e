/* OpenAI's embeddings. */
#include "server/api/vectors.h"

static void write_list(job *j)
{
    const bool base64 = field_is(j->body, "encoding_format", "base64");
    const size_t count = fr_embedding_get_info(j->embedding)->vector_count;
    FR_IN_OBJECT (&j->out, NULL) {
        put_list_header(j);
        FR_IN_ARRAY (&j->out, "data") {
            for (size_t i = 0; i < count && !j->out.text.failed; i++) {
                FR_IN_OBJECT (&j->out, NULL) {
                    FR_PUT(&j->out, FR_FIELD("object", "embedding"), FR_FIELD("index", i));
                    put_vector(j, "embedding", i, base64);
                }
            }
        }
    }
}

fr_status serve_embeddings(job *j, fr_error *error)
{
    if (!fr_json_get(j->body, "input") && fr_json_get(j->body, "content"))
        return serve_native_embeddings(j, error); /* as llama-server does */
    if (fr_json_get(j->body, "encoding_format") && !field_is(j->body, "encoding_format", "float") &&
        !field_is(j->body, "encoding_format", "base64"))
        return fr_fail(error, FR_ERR_UNSUPPORTED,
                       "encoding_format must be \"float\" or \"base64\"");
    FR_TRY(check_pooled(j, error));
    FR_TRY(read_norm(j, error));
    return embed_field(j, "input", write_list, error);
}

/* Ollama's /api/embed, and the older /api/embeddings. Without a text, either only loads the model.
 */
#include "server/api/ollama/reply.h"
#include "server/api/report.h"
#include "server/api/vectors.h"

static bool has_text(const job *j, const char *key)
{
    const fr_json *value = fr_json_get(j->body, key);
    const bool has_size = fr_json_is(value, FR_JSON_STRING) || fr_json_is(value, FR_JSON_ARRAY);
    return has_size ? value->count > 0 : value != NULL;
}

static void write_vectors(job *j)
{
    const fr_embedding_info *info = j->embedding ? fr_embedding_get_info(j->embedding) : NULL;
    FR_IN_OBJECT (&j->out, NULL) {
        put_model_name(j);
        FR_IN_ARRAY (&j->out, "embeddings") {
            for (size_t i = 0; info && i < info->vector_count && !j->out.text.failed; i++)
                put_vector(j, NULL, i, false);
        }
        put_durations(j);
        FR_PUT(&j->out, FR_FIELD("prompt_eval_count", info ? info->token_count : 0));
        put_warnings(j);
    }
}

fr_status serve_ollama_embed(job *j, fr_error *error)
{
    FR_TRY(start_reply(j, error));
    FR_TRY(check_pooled(j, error));
    j->vector_norm = NORM_EUCLIDEAN;
    if (has_text(j, "input")) return embed_field(j, "input", write_vectors, error);
    if (has_text(j, "prompt"))
        return fr_fail(error, FR_ERR_MALFORMED, "this route takes input, not prompt");
    write_vectors(j);
    return FR_OK;
}

static void write_vector(job *j)
{
    FR_IN_OBJECT (&j->out, NULL) {
        put_vector(j, "embedding", 0, false);
        put_warnings(j);
    }
}

fr_status serve_ollama_embeddings(job *j, fr_error *error)
{
    const fr_json *text;
    FR_TRY(get_field(j->body, "prompt", FR_JSON_STRING, &text, error));
    FR_TRY(check_pooled(j, error));
    j->vector_norm = NORM_NONE;
    if (has_text(j, "prompt")) return embed_field(j, "prompt", write_vector, error);
    if (has_text(j, "input"))
        return fr_fail(error, FR_ERR_MALFORMED, "this route takes prompt; input is for /api/embed");
    FR_PUT_ITEM(&j->out, FR_OBJECT(FR_FIELD("embedding", FR_EMPTY_ARRAY)));
    return FR_OK;
}

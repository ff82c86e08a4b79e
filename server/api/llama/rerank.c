/* llama-server's /rerank: in Jina's form with `documents`, and in TEI's with `texts`. */
#include <stdlib.h>

#include "base/alloc.h"
#include "server/api/vectors.h"

typedef struct form {
    const char *list;
    const char *score;
    const char *repeats_text; /* the field that asks for that */
} form;

static const form JINA = {"documents", "relevance_score", "return_documents"};
static const form TEI = {"texts", "score", "return_text"};

static const form *form_of(const job *j)
{
    return fr_json_get(j->body, TEI.list) ? &TEI : &JINA;
}

/* A string, or {"text": ...}. */
static const fr_json *text_of(const fr_json *item)
{
    return item->kind == FR_JSON_OBJECT ? fr_json_get(item, "text") : item;
}

typedef struct rank {
    float score;
    size_t index;
} rank;

static int best_first(const void *a, const void *b)
{
    const rank *left = a, *right = b;
    if (left->score != right->score) return left->score > right->score ? -1 : 1;
    return (left->index > right->index) - (left->index < right->index);
}

static void put_ranks(job *j, const char *key)
{
    const fr_embedding_info *info = fr_embedding_get_info(j->embedding);
    rank *ranks = fr_arena_alloc(&j->arena, info->input_count, sizeof *ranks);
    if (!ranks) {
        j->out.text.failed = true;
        return;
    }
    for (size_t i = 0; i < info->input_count; i++) ranks[i] = (rank){info->vectors[i], i};
    qsort(ranks, info->input_count, sizeof *ranks, best_first);

    const form *f = form_of(j);
    const fr_json *items = fr_json_get(j->body, f->list)->items;
    const bool repeats = fr_json_bool(fr_json_get(j->body, f->repeats_text), false);
    const size_t most = (size_t)fr_json_number(fr_json_get(j->body, "top_n"), MAX_INPUTS);
    FR_IN_ARRAY (&j->out, key) {
        for (const rank *r = ranks; r < ranks + FR_MIN(most, info->input_count); r++) {
            const fr_json *text = text_of(&items[r->index]);
            const fr_json document = FR_OBJECT(FR_FIELD("text", text));
            FR_PUT_ITEM(&j->out,
                        FR_OBJECT(FR_FIELD("index", r->index), FR_FIELD(f->score, r->score),
                                  FR_FIELD_IF(repeats && f == &TEI, "text", text),
                                  FR_FIELD_IF(repeats && f == &JINA, "document", document)));
        }
    }
}

static void write_ranks(job *j)
{
    if (form_of(j) == &TEI) {
        put_ranks(j, NULL);
        return;
    }
    FR_IN_OBJECT (&j->out, NULL) {
        put_list_header(j);
        put_ranks(j, "results");
    }
}

static fr_status read_text(const fr_json *item, fr_embedding_input *input, fr_error *error)
{
    if (fr_json_get(item, "image") || fr_json_get(item, "video"))
        return fr_fail(error, FR_ERR_UNSUPPORTED, "only text can be reranked");
    const fr_json *text = text_of(item);
    if (!fr_json_is(text, FR_JSON_STRING))
        return fr_fail(error, FR_ERR_MALFORMED, "expected a string, or an object with a text");
    *input = (fr_embedding_input){.text = text->text, .size = text->count};
    return FR_OK;
}

static fr_status read_query(job *j, fr_embedding_options *options, fr_error *error)
{
    const fr_json *field = fr_json_get(j->body, "query");
    if (!field) return fr_fail(error, FR_ERR_MALFORMED, "query is missing");
    fr_embedding_input asked = {0};
    const fr_status status = read_text(field, &asked, error);
    if (status != FR_OK) fr_error_prefix(error, "query");
    FR_TRY(status);
    options->query = asked.text;
    options->query_size = asked.size;
    return get_name(j, "instruction", &options->prompt, error);
}

fr_status serve_rerank(job *j, fr_error *error)
{
    const form *f = form_of(j);
    fr_embedding_options options;
    const fr_json *list, *raw;
    FR_TRY(read_vector_options(j, &options, error));
    FR_TRY(read_query(j, &options, error));
    FR_TRY(get_integer(j->body, "top_n", 0, INT32_MAX, &(int32_t){0}, error));
    FR_TRY(get_bool(j->body, f->repeats_text, &(bool){false}, error));
    FR_TRY(get_field(j->body, "raw_scores", FR_JSON_BOOL, &raw, error));
    if (raw) options.normalize = !raw->boolean;

    if (f == &TEI && fr_json_get(j->body, JINA.list))
        return fr_fail(error, FR_ERR_MALFORMED, "give either documents or texts, not both");
    FR_TRY(require_field(j->body, f->list, FR_JSON_ARRAY, &list, error));
    fr_embedding_input *inputs;
    FR_TRY(make_inputs(j, f->list, list->count, &inputs, error));
    EACH_ITEM (item, list) {
        const fr_status status = read_text(item, &inputs[item - list->items], error);
        FR_TRY(in_item(f->list, list, item, status, error));
    }
    return start_embedding(j, inputs, list->count, &options, write_ranks, error);
}

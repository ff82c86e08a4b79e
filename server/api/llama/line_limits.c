#include "server/api/llama/line_limits.h"

fr_status read_line_limits(job *j, fr_error *error)
{
    FR_TRY(get_integer(j->body, "n_indent", INT32_MIN, INT32_MAX, &j->llama.least_indent, error));
    return get_float(j->body, "t_max_predict_ms", &j->llama.most_ms, error);
}

static bool is_blank(char c)
{
    return c == ' ' || c == '\t';
}

/* Whether a line other than the first has fewer than `least` blanks, which end at `at`. */
static bool is_outdented(const char *text, size_t at, int32_t least)
{
    if (is_blank(text[at])) return false;
    size_t start = at;
    while (start > 0 && is_blank(text[start - 1])) start--;
    return start > 0 && text[start - 1] == '\n' && (int64_t)(at - start) < least;
}

/* The token that wrote the byte at `last` is the last one. */
static void end_choice(choice *c, size_t last, size_t text_size)
{
    fr_request_cancel(c->request);
    fr_result *r = &c->result;
    *r = *fr_request_result(c->request);
    while (r->token_count > 1 && r->text_ends[r->token_count - 2] > last) r->token_count--;
    r->text_size = text_size;
    r->finish = FR_FINISH_LENGTH;
    r->stop = NULL;
}

void apply_line_limits(const job *j, choice *c)
{
    const fr_result *r = &c->result;
    const bool late = j->llama.most_ms > 0 && r->decode_ms > j->llama.most_ms;
    if (!late && j->llama.least_indent <= 0) return;
    for (size_t at = c->text_read; at < r->text_size; at++) {
        const bool outdented = is_outdented(r->text, at, j->llama.least_indent);
        if (!outdented && !(late && r->text[at] == '\n')) continue;
        end_choice(c, at, outdented ? at : at + 1);
        return;
    }
}

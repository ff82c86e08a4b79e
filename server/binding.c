/* How a request names its model, and says how long that shall stay. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/alloc.h"
#include "server/api/request.h"

/* ---- Durations ---- */

static const char *read_digits(const char *at, double *number)
{
    const char *start = at;
    double scale = 1;
    for (*number = 0; *at >= '0' && *at <= '9'; at++) *number = *number * 10 + (*at - '0');
    if (*at != '.') return at > start ? at : NULL;
    for (at++; *at >= '0' && *at <= '9'; at++) *number += (*at - '0') * (scale /= 10);
    return at > start + 1 ? at : NULL;
}

static const char *read_unit(const char *at, double *seconds)
{
    static const struct {
        const char *name;
        double seconds;
    } UNITS[] = {{"ns", 1e-9}, {"us", 1e-6}, {"\u00B5s", 1e-6}, {"ms", 1e-3},
                 {"s", 1},     {"m", 60},    {"h", 3600}};
    for (size_t i = 0; i < FR_COUNT_OF(UNITS); i++) {
        *seconds = UNITS[i].seconds;
        if (strncmp(at, UNITS[i].name, strlen(UNITS[i].name)) == 0)
            return at + strlen(UNITS[i].name);
    }
    return NULL;
}

/* Anything over a century is for ever, which keeps the dates in range. */
static double bounded(double seconds)
{
    return seconds < 0 || seconds > 100 * 365 * 86400.0 ? -1 : seconds;
}

bool parse_duration(const char *text, double *seconds)
{
    const char *start = text + (*text == '-' || *text == '+'), *at = start;
    double sum = 0;
    do {
        double number = 0, unit = 1;
        const bool is_first = at == start;
        at = read_digits(at, &number);
        if (at && (*at || !is_first)) at = read_unit(at, &unit);
        sum += number * unit;
    } while (at && *at);
    if (at) *seconds = bounded(*text == '-' ? -sum : sum);
    return at != NULL;
}

fr_status read_keep_alive(const job *j, claim_terms *terms, fr_error *error)
{
    const fr_json *value = fr_json_get(j->body, "keep_alive");
    if (!value || value->kind == FR_JSON_NULL) return FR_OK;
    terms->sets_keep_alive = true;
    terms->keep_alive_s = bounded(fr_json_number(value, NAN));
    if (!isnan(terms->keep_alive_s) ||
        parse_duration(fr_json_string(value, ""), &terms->keep_alive_s))
        return FR_OK;
    return fr_fail(error, FR_ERR_MALFORMED,
                   "keep_alive must be a number of seconds, or a duration such as \"1h30m\"");
}

bool asks_to_unload(const job *j)
{
    claim_terms terms = {0};
    return read_keep_alive(j, &terms, NULL) == FR_OK && terms.sets_keep_alive &&
           terms.keep_alive_s == 0;
}

/* ---- Names ---- */

bool may_load(const exchange *e)
{
    fr_buffer value = {0};
    const bool given = exchange_parameter(e, "autoload", &value);
    const char *text = fr_buffer_text(&value);
    const bool may = given ? strcmp(text, "false") != 0 && strcmp(text, "0") != 0
                           : !source_of(e->server->registry)->no_autoload;
    fr_buffer_free(&value);
    return may;
}

fr_status read_model_name(job *j, const char **name, fr_error *error)
{
    const fr_json *field = NULL;
    if (j->body && j->body->kind == FR_JSON_OBJECT) {
        FR_TRY(get_field(j->body, "model", FR_JSON_STRING, &field, error));
        if ((!field || !field->count) && j->exchange->route->dialect == OLLAMA)
            FR_TRY(get_field(j->body, "name", FR_JSON_STRING, &field, error));
    }
    if (!field || !field->count) return get_parameter(j, "model", name, error);
    *name = field->text;
    if (strlen(*name) == field->count) return FR_OK;
    return fr_fail(error, FR_ERR_MALFORMED, "the model's name holds a zero byte");
}

fr_status fail_with_status(job *j, int status, fr_error *error)
{
    if (status == STATUS_OK) return FR_OK;
    j->failure.status = status;
    if (status == STATUS_NOT_FOUND) {
        j->failure.code = "model_not_found";
        j->failure.param = "model";
    }
    return error->status;
}

/* ---- A job's model ---- */

static fr_status claim_named_model(job *j, fr_error *error)
{
    exchange *e = j->exchange;
    const char *name = NULL;
    claim_terms terms = {.may_load = may_load(e)};
    FR_TRY(read_model_name(j, &name, error));
    FR_TRY(read_keep_alive(j, &terms, error));
    FR_TRY(fail_with_status(j, claim_model(e, name, terms, error), error));
    j->served = e->claim->served;
    j->waited_ms = e->claim->waited_ms;
    j->waits = !j->served;
    if (j->waits) return fr_fail(error, FR_ERR_CANCELLED, LOADING_MODEL);
    if (e->quota.deadline_ms == 0) exchange_drop_body(e);
    return FR_OK;
}

fr_status use_model(job *j, fr_error *error)
{
    const route *r = j->exchange->route;
    j->served = j->server->served;
    if (!j->served) FR_TRY(claim_named_model(j, error));
    const served_model *m = j->served;
    if (m->info->embedder && (r->generates || r->describe))
        return fr_fail(error, FR_ERR_UNSUPPORTED, "the model '%.200s' only %s, and cannot generate",
                       m->name, m->info->embedder->reranks ? "reranks" : "embeds");
    j->tokenizer = fr_model_tokenizer(m->info->model);
    const uint64_t owner = j->options.owner;
    j->options = m->defaults;
    j->options.owner = owner;
    const size_t context = (size_t)m->context;
    j->exchange->quota.most_tokens =
        r->generates ? context - 1 : FR_MAX(context, MAX_COUNTED_TOKENS);
    return FR_OK;
}

fr_status unload_model(job *j, fr_error *error)
{
    if (!j->server->registry) return FR_OK;
    const char *name = NULL;
    FR_TRY(read_model_name(j, &name, error));
    return fail_with_status(j, order_unload(j->server, name, error), error);
}

fr_status look_up_model(job *j, const model_status **found, fr_error *error)
{
    const char *name = NULL;
    if (j->server->registry) FR_TRY(read_model_name(j, &name, error));
    free_model_list(&j->looked_up);
    FR_TRY(fail_with_status(j, list_one_model(j->server, name, &j->looked_up, error), error));
    *found = j->looked_up.items;
    return FR_OK;
}

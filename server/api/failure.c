#include "server/api/failure.h"

#include "base/json_write.h"
#include "server/http/transport.h"

typedef struct failure_names {
    int status;
    const char *type; /* OpenAI's, or llama-server's where OpenAI has none */
    const char *anthropic_type;
    const char *openai_code;
} failure_names;

static const failure_names NAMES[] = {
    {STATUS_BAD_REQUEST, "invalid_request_error", "invalid_request_error", NULL},
    {STATUS_UNAUTHORIZED, "authentication_error", "authentication_error", "invalid_api_key"},
    {STATUS_FORBIDDEN, "permission_error", "permission_error", NULL},
    {STATUS_NOT_FOUND, "not_found_error", "not_found_error", NULL},
    {STATUS_WRONG_METHOD, "invalid_request_error", "invalid_request_error", NULL},
    {STATUS_TOO_LARGE, "invalid_request_error", "request_too_large", "request_too_large"},
    {STATUS_QUEUE_FULL, "rate_limit_error", "rate_limit_error", "rate_limit_exceeded"},
    {STATUS_NOT_SUPPORTED, "not_supported_error", "api_error", NULL},
    {STATUS_UNAVAILABLE, "unavailable_error", "overloaded_error", NULL},
    {STATUS_FAILED, "server_error", "api_error", NULL},
};

static const failure_names OVERFLOW_NAMES = {STATUS_BAD_REQUEST, "exceed_context_size_error",
                                             "invalid_request_error", "context_length_exceeded"};

int http_status(fr_status status)
{
    switch (status) {
    case FR_ERR_ARGUMENT:
    case FR_ERR_MALFORMED:
    case FR_ERR_UNSUPPORTED:
    case FR_ERR_NOT_FOUND:
    case FR_ERR_LIMIT: return STATUS_BAD_REQUEST;
    default: return STATUS_FAILED;
    }
}

int explain_refusal(const fr_quota *quota, fr_error *why)
{
    const size_t mib = quota->pool->size >> 20;
    if (quota->refusal == FR_REFUSED_FOR_NOW) {
        fr_error_set(why, FR_ERR_LIMIT, "other requests hold the %zu MiB of memory that they share",
                     mib);
        return STATUS_QUEUE_FULL;
    }
    fr_error_set(why, FR_ERR_LIMIT,
                 "the request needs more than %zu MiB of memory, which is the most that one may "
                 "take of the %zu MiB that requests share",
                 fr_quota_most(quota) >> 20, mib);
    return STATUS_TOO_LARGE;
}

void write_failure(fr_buffer *out, dialect d, const failure *f)
{
    if (d == OLLAMA) {
        fr_json_write(out, FR_OBJECT(FR_FIELD("error", f->message)));
        return;
    }
    const failure_names *names = NAMES;
    while (names->status != f->status && names->status != STATUS_FAILED) names++;
    if (f->prompt_count) names = &OVERFLOW_NAMES;

    const fr_json details =
        FR_OBJECT(FR_FIELD_IF(d == LLAMA, "code", f->status), FR_FIELD("message", f->message),
                  FR_FIELD("type", d == ANTHROPIC ? names->anthropic_type : names->type),
                  FR_FIELD_IF(d == OPENAI, "param", f->param),
                  FR_FIELD_IF(d == OPENAI, "code", f->code ? f->code : names->openai_code),
                  FR_FIELD_IF(f->prompt_count, "n_prompt_tokens", f->prompt_count),
                  FR_FIELD_IF(f->prompt_count, "n_ctx", f->context));
    fr_json_write(
        out, FR_OBJECT(FR_FIELD_IF(d == ANTHROPIC, "type", "error"), FR_FIELD("error", details)));
}

#include "engine/prompt.h"

#include <string.h>

#include "base/alloc.h"

static fr_status check_span(const fr_model *model, const fr_prompt_span *span, size_t chunk,
                            fr_error *error)
{
    const size_t vocabulary = model->shape.vocabulary;
    for (size_t i = 0; i < span->count; i++) {
        if (span->tokens[i] < 0 || (size_t)span->tokens[i] >= vocabulary) {
            return fr_fail(error, FR_ERR_ARGUMENT,
                           "the prompt holds token %d, but the model has only %zu", span->tokens[i],
                           vocabulary);
        }
        if (span->rope_offsets && span->rope_offsets[i] >= span->count) {
            return fr_fail(error, FR_ERR_ARGUMENT, "a span of %zu rows has the RoPE offset %u",
                           span->count, span->rope_offsets[i]);
        }
    }
    if (!span->bidirectional) return FR_OK;
    FR_TRY(fr_check_bidirectional(model, error));
    if (span->count <= chunk) return FR_OK;
    return fr_fail(error, FR_ERR_LIMIT,
                   "a bidirectional span of %zu rows must run in one pass, but `chunk` is %zu",
                   span->count, chunk);
}

fr_status fr_prompt_check(const fr_model *model, const fr_prompt_span *spans, size_t span_count,
                          size_t context, size_t chunk, size_t *length, fr_error *error)
{
    *length = 0;
    for (size_t i = 0; i < span_count; i++) *length += spans[i].count;
    if (*length == 0) return fr_fail(error, FR_ERR_ARGUMENT, "the prompt is empty");
    FR_TRY(fr_model_check_text(model, *length + 1, error));
    if (*length >= context) {
        return fr_fail(error, FR_ERR_LIMIT,
                       "the prompt has %zu tokens, but the context holds %zu, the answer included",
                       *length, context);
    }
    for (size_t i = 0; i < span_count; i++) FR_TRY(check_span(model, &spans[i], chunk, error));
    return FR_OK;
}

static bool is_text(const fr_prompt_span *span)
{
    return span->count == 0 || !(span->embeddings || span->bidirectional || span->rope_offsets);
}

static fr_digest digest_of(const fr_prompt_span *span)
{
    const uint64_t form[] = {span->count, span->embeddings != NULL, span->bidirectional,
                             span->rope_offsets != NULL};
    fr_digest digest =
        fr_digest_chain(span->embeddings ? span->hash : (fr_digest){0}, form, sizeof form);
    digest = fr_digest_chain(digest, span->tokens, span->count * sizeof *span->tokens);
    if (!span->rope_offsets) return digest;
    return fr_digest_chain(digest, span->rope_offsets, span->count * sizeof *span->rope_offsets);
}

static bool add_rows(fr_prompt *prompt, const fr_prompt_span *span, size_t width)
{
    const size_t first = prompt->length;
    float *copy = NULL;
    if (span->embeddings) {
        copy = fr_arena_alloc(&prompt->arena, span->count, width * sizeof *copy);
        if (!copy) return false;
        memcpy(copy, span->embeddings, span->count * width * sizeof *copy);
    }
    size_t extent = 0;
    for (size_t i = 0; i < span->count; i++) {
        const size_t offset = span->rope_offsets ? span->rope_offsets[i] : i;
        extent = FR_MAX(extent, offset + 1);
        prompt->embeddings[first + i] = copy ? copy + i * width : NULL;
        prompt->rope_positions[first + i] = (uint32_t)(first - prompt->rope_lag + offset);
    }
    prompt->length += span->count;
    prompt->rope_lag += span->count - extent;
    if (!is_text(span))
        prompt->spans[prompt->span_count++] =
            (fr_kv_span){first, span->count, span->bidirectional, digest_of(span)};
    return true;
}

bool fr_prompt_copy(fr_prompt *prompt, const fr_prompt_span *spans, size_t span_count, size_t width,
                    fr_token *tokens, size_t length)
{
    *prompt = (fr_prompt){0};
    bool text = true;
    for (const fr_prompt_span *span = spans; span < spans + span_count; span++) {
        for (size_t i = 0; i < span->count; i++) *tokens++ = span->tokens[i];
        text = text && is_text(span);
    }
    if (text) return true;
    prompt->spans = fr_arena_alloc(&prompt->arena, span_count, sizeof *prompt->spans);
    prompt->embeddings = fr_arena_alloc(&prompt->arena, length, sizeof *prompt->embeddings);
    prompt->rope_positions = fr_arena_alloc(&prompt->arena, length, sizeof *prompt->rope_positions);
    bool made = prompt->spans && prompt->embeddings && prompt->rope_positions;
    for (size_t i = 0; made && i < span_count; i++) made = add_rows(prompt, &spans[i], width);
    return made;
}

fr_input_row fr_prompt_row(const fr_prompt *prompt, fr_token token, size_t position, bool output)
{
    if (position >= prompt->length)
        return (fr_input_row){token, NULL, position, position - prompt->rope_lag, .output = output};
    return (fr_input_row){token, prompt->embeddings[position], position,
                          prompt->rope_positions[position], .output = output};
}

#include "engine/prompt.h"

#include "base/alloc.h"
#include "tokenizer/detokenizer.h"

enum { SHORTEST_SYSTEM_PROMPT = 32 }; /* tokens of a first message that is worth a checkpoint */

static fr_status check_tokens(const fr_model *model, fr_tokens tokens, bool has_images,
                              size_t context, fr_error *error)
{
    if (tokens.count == 0) return fr_fail(error, FR_ERR_ARGUMENT, "the prompt is empty");
    FR_TRY(fr_model_check_text(model, tokens.count + 1, error));
    if (tokens.count >= context) {
        return fr_fail(
            error, FR_ERR_LIMIT,
            "the prompt has %zu tokens, but the context holds %zu, the answer included%s",
            tokens.count, context, has_images ? "; `image_max_tokens` may shorten its images" : "");
    }
    const size_t vocabulary = model->shape.vocabulary;
    for (const fr_token *id = tokens.ids; id < tokens.ids + tokens.count; id++) {
        if (*id < 0 || (size_t)*id >= vocabulary)
            return fr_fail(error, FR_ERR_ARGUMENT,
                           "the prompt holds token %d, but the model has only %zu", *id,
                           vocabulary);
    }
    return FR_OK;
}

static fr_status check_span(const fr_model *model, fr_tokens tokens, const fr_kv_span *span,
                            const fr_span_source *source, size_t rows, fr_error *error)
{
    bool is_there = span->count <= tokens.count - span->first;
    for (size_t i = 0; is_there && source->picture && i < span->count; i++)
        is_there = tokens.ids[span->first + i] == model->sight->placeholder;
    if (!is_there)
        return fr_fail(error, FR_ERR_ARGUMENT,
                       "the prompt lacks the placeholders of the image at token %zu", span->first);
    if (!span->bidirectional) return FR_OK;
    FR_TRY(fr_check_bidirectional(model, error));
    if (span->count <= rows) return FR_OK;
    return fr_fail(error, FR_ERR_LIMIT,
                   "a bidirectional span of %zu rows must run in one pass, but `chunk` is %zu",
                   span->count, rows);
}

fr_status fr_prompt_read(fr_prompt *prompt, const fr_model *model, fr_tokens tokens,
                         const fr_images *images, size_t context, size_t rows, fr_error *error)
{
    *prompt = (fr_prompt){0};
    FR_TRY(check_tokens(model, tokens, images && images->span_count, context, error));
    if (!images) return FR_OK;
    if (images->model != model)
        return fr_fail(error, FR_ERR_ARGUMENT, "the images were not prepared for this model");
    *prompt = (fr_prompt){images->spans, .sources = images->sources};
    for (size_t i = 0; i < images->span_count && images->spans[i].first < tokens.count; i++) {
        FR_TRY(check_span(model, tokens, &images->spans[i], &images->sources[i], rows, error));
        prompt->span_count++;
        prompt->end = images->spans[i].first + images->spans[i].count;
    }
    return FR_OK;
}

/* A message ends with a special token, and more follow closely to head the next. The first message
 * is often a system prompt that others share. The last two ends are where the next turn will differ
 * if the user edits their message, or if the template drops the answer's reasoning. */
void fr_prompt_find_message_ends(const fr_prompt *prompt, const fr_tokenizer *tokenizer,
                                 fr_sequence *s)
{
    size_t *ends = s->message_ends;
    fr_buffer spelling = {0};
    for (size_t end = 1, i = 0; end < s->count; end++) {
        /* To resume inside an image, it would have to be encoded again. */
        for (; i < prompt->span_count && end > prompt->spans[i].first; i++)
            end = prompt->spans[i].first + prompt->spans[i].count;
        if (ends[2] && end < ends[2] + FR_NEAR_MARK) continue;
        fr_buffer_truncate(&spelling, 0);
        if (!fr_token_bytes(tokenizer, s->tokens[end - 1], &spelling)) continue;
        if (!ends[0] && end >= SHORTEST_SYSTEM_PROMPT) ends[0] = end;
        ends[1] = ends[2];
        ends[2] = end;
    }
    fr_buffer_free(&spelling);
}

size_t fr_prompt_span_from(const fr_prompt *prompt, size_t position)
{
    size_t i = position < prompt->end ? 0 : prompt->span_count;
    while (i < prompt->span_count && prompt->spans[i].first + prompt->spans[i].count <= position)
        i++;
    return i;
}

fr_input_row fr_prompt_row(const fr_prompt *prompt, fr_token token, size_t position, bool output)
{
    return fr_row_among(prompt->spans, prompt->span_count, token, position, output);
}

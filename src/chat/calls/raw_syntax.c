#include "chat/calls/raw_syntax.h"

#include <assert.h>
#include <string.h>

/* Whether a key, or a string in a list such as `required`, holds the text. */
static bool names_hold(const fr_json *value, const char *text)
{
    for (size_t i = 0; value && value->kind >= FR_JSON_ARRAY && i < value->count; i++) {
        const bool list = value->kind == FR_JSON_ARRAY;
        const fr_json *inner = list ? &value->items[i] : &value->members[i].value;
        if (strstr(list ? fr_json_string(inner, "") : value->members[i].key, text) ||
            names_hold(inner, text))
            return true;
    }
    return false;
}

fr_argument_tags fr_argument_tags_of(const fr_call_format *format, const fr_tool *tool)
{
    fr_argument_tags tags = {.first_pad = format->padded};
    const char *key = strstr(format->key, KEY);
    assert(key && (size_t)(key - format->key) < sizeof tags.before_key);
    memcpy(tags.before_key, format->key, (size_t)(key - format->key));
    size_t size = 0;
    for (key++; (uint8_t)key[size] >= ' ';) size++;
    assert(size + 1 < sizeof tags.key_end);
    memcpy(tags.key_end, key, size);
    tags.after_key = key + size;
    /* For a name such as List<T>, the value's newline is needed to tell where the key ends. */
    if (format->padded && !*tags.after_key && names_hold(tool->parameters, tags.key_end)) {
        tags.key_end[size] = '\n';
        tags.first_pad = false;
    }
    return tags;
}

static fr_expr short_texts(fr_grammar_builder *b)
{
    return fr_expr_repeat(b, fr_expr_byte_range(b, 0, 255), 0, FR_MAX_KEY);
}

/* A model that closes a value and goes on with a wrong tag must be stopped at that tag's start, or
 * the value would swallow it and all that follows. So a value cannot hold the marker as the format
 * lays it out, with a tag or its real end on a later line, unless that closes an element which the
 * value itself has opened. */
static fr_expr mistakable(fr_grammar_builder *b, const fr_call_format *format,
                          const fr_argument_tags *tags)
{
    const fr_expr newline = fr_expr_text(b, "\n");
    const fr_expr tag = FR_CONCAT(b, fr_expr_text(b, "<"), FR_EXPR_ANYTHING);
    const fr_expr closer = fr_expr_text(b, format->value_end);
    const char *name = format->value_end + strlen("</");
    const fr_expr opener =
        fr_expr_concat(b, fr_expr_text(b, "<"), fr_expr_literal(b, name, strcspn(name, ">")));
    const fr_expr start = tags->first_pad ? fr_expr_byte_range(b, 0, 255) : FR_EXPR_EMPTY;
    const fr_expr none_open =
        fr_expr_concat(b, FR_OR(b, start, fr_expr_concat(b, FR_EXPR_ANYTHING, closer)),
                       fr_expr_without(b, opener));
    return FR_CONCAT(b, none_open, format->padded ? newline : FR_EXPR_EMPTY, closer,
                     fr_expr_repeat(b, newline, 1, FR_UNBOUNDED), FR_OR(b, FR_EXPR_EMPTY, tag));
}

static fr_raw_syntax tagged_syntax(fr_grammar_builder *b, const fr_call_format *format,
                                   const fr_tool *tool)
{
    const fr_argument_tags tags = fr_argument_tags_of(format, tool);
    const fr_expr pad = fr_expr_text(b, format->padded ? "\n" : "");
    const fr_expr separator = fr_pattern_expr(b, tags.before_key, NULL);
    const fr_expr value_end = fr_expr_text(b, format->value_end);
    const size_t size = strlen(tags.key_end);
    /* The first byte of the real end could complete one that the key begins. */
    const bool overlaps = size > 1 && tags.key_end[0] == tags.key_end[size - 1];
    const fr_expr early_end = fr_expr_literal(b, tags.key_end, size - overlaps);
    return (fr_raw_syntax){
        .tagged = true,
        .separator = separator,
        .key_end = fr_expr_text(b, tags.key_end),
        .before_value = fr_pattern_expr(b, tags.after_key, NULL),
        .before_string =
            fr_pattern_expr(b, tags.after_key, &(fr_pattern_fillers){.is_string = true}),
        .value_end = value_end,
        .first_pad = tags.first_pad ? pad : FR_EXPR_EMPTY,
        .last_pad = pad,
        .mistakable = mistakable(b, format, &tags),
        .keys = fr_expr_and(b, short_texts(b), fr_expr_without(b, early_end)),
        .closing = fr_expr_concat(b, value_end,
                                  FR_OR(b, separator, fr_pattern_expr(b, format->tail, NULL))),
    };
}

static fr_raw_syntax bare_syntax(fr_grammar_builder *b, const fr_call_format *format)
{
    const fr_expr quote = fr_expr_text(b, format->quote), gap = fr_pattern_expr(b, GAP, NULL);
    const fr_expr colon = fr_expr_text(b, ":");
    const fr_expr bad_start = FR_OR(b, fr_expr_byte_of(b, " \n\t\r}"), quote);
    const fr_expr early_end = FR_CONCAT(b, FR_EXPR_ANYTHING, colon, FR_EXPR_ANYTHING,
                                        fr_expr_byte_of(b, FR_PAST_BARE_KEY));
    const fr_expr misread = fr_expr_concat(b, FR_OR(b, bad_start, early_end), FR_EXPR_ANYTHING);
    const fr_expr ends_call = FR_CONCAT(b, quote, gap, fr_pattern_expr(b, format->tail, NULL));
    const fr_expr opens_string = fr_expr_concat(b, fr_expr_byte_of(b, ":,["), quote);
    return (fr_raw_syntax){
        .separator = fr_pattern_expr(b, "," GAP, NULL),
        .key_end = colon,
        .before_value = gap,
        .before_string = quote,
        .value_end = quote,
        .keys = fr_expr_and(b, short_texts(b), fr_expr_not(b, misread)),
        .closing = FR_CONCAT(b, quote, gap, fr_expr_byte_of(b, FR_AFTER_BARE_VALUE)),
        /* Or a model that forgets its brace or a closing quote would never leave the string. */
        .mistakable =
            FR_CONCAT(b, FR_EXPR_ANYTHING, FR_OR(b, ends_call, opens_string), FR_EXPR_ANYTHING),
    };
}

static fr_raw_syntax python_syntax(fr_grammar_builder *b)
{
    const fr_expr equals = fr_expr_text(b, "=");
    const fr_expr bad_start = fr_expr_concat(b, fr_expr_byte_of(b, " \n\t\r,)'"), FR_EXPR_ANYTHING);
    const fr_expr keys = fr_expr_and(b, fr_expr_without(b, equals), fr_expr_not(b, bad_start));
    return (fr_raw_syntax){.python = true,
                           .key_end = equals,
                           .before_value = fr_pattern_expr(b, GAP, NULL),
                           .keys = fr_expr_and(b, short_texts(b), keys)};
}

fr_raw_syntax fr_raw_syntax_of(fr_grammar_builder *builder, const fr_call_format *format,
                               const fr_tool *tool)
{
    assert(format->syntax != FR_ARGUMENTS_JSON);
    if (format->syntax == FR_ARGUMENTS_PYTHON) return python_syntax(builder);
    assert(*(format->quote ? format->quote : format->value_end) == FR_MARKER_START);
    return format->syntax == FR_ARGUMENTS_TAGGED ? tagged_syntax(builder, format, tool)
                                                 : bare_syntax(builder, format);
}

/* Opens the tokenizer at argv[1] and answers the JSON array of requests on standard input, with a
 * line of JSON for each:
 *
 *   {"encode": HEX, "flags": N, "plain": [start, end, ...]}   the ids
 *   {"frame": [TEXT] or [TEXT, TEXT]}                         [the ids, how many have type 0]
 *   {"decode": [ids], "flags": N}                             the text
 *   {"stream": [ids], "flags": N, "previous": ID}             the text of each push and the flush
 *   {"token": NAME} or {"template": NAME}                     the text, or null
 *   {"size": true} and {"end_tokens": true}
 *
 * A failure prints its status and message to standard error, and exits with 2. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/alloc.h"
#include "base/utf8.h"
#include "tokenizer/detokenizer.h"
#include "tokenizer/tokenizer.h"

enum { MAX_SPANS = 16 };

static void print_ids(const fr_token *ids, size_t count)
{
    putchar('[');
    for (size_t i = 0; i < count; i++) printf(i ? ",%d" : "%d", ids[i]);
    putchar(']');
}

static void print_text(const char *text, size_t size)
{
    if (fr_utf8_valid_prefix(text, size) != size) abort(); /* quoting would hide it */
    fr_buffer quoted = {0};
    fr_json_write_string(&quoted, text, size);
    printf("%s", fr_buffer_text(&quoted));
    fr_buffer_free(&quoted);
}

static void print_optional(const char *text)
{
    if (text) {
        print_text(text, strlen(text));
    } else {
        printf("null");
    }
}

static int nibble(char digit)
{
    return digit <= '9' ? digit - '0' : digit - 'a' + 10;
}

static fr_status encode(const fr_tokenizer *tokenizer, const fr_json *hex, const fr_json *plain,
                        unsigned flags, fr_error *error)
{
    /* Of the exact size and without a NUL, so that the sanitizer sees any read past the end. */
    const size_t size = hex->count / 2;
    char *text = fr_alloc(size, 1);
    if (!text) return fr_fail_memory(error);
    for (size_t i = 0; i < size; i++) {
        text[i] = (char)(nibble(hex->text[2 * i]) * 16 + nibble(hex->text[2 * i + 1]));
    }
    fr_byte_range spans[MAX_SPANS];
    const size_t span_count = plain ? FR_MIN(plain->count / 2, MAX_SPANS) : 0;
    for (size_t i = 0; i < span_count; i++) {
        spans[i].start = (size_t)plain->items[2 * i].number;
        spans[i].end = (size_t)plain->items[2 * i + 1].number;
    }
    fr_tokens tokens;
    const fr_status status =
        fr_tokenize_spans(tokenizer, text, size, spans, span_count, flags, &tokens, error);
    print_ids(tokens.ids, tokens.count);
    fr_tokens_free(&tokens);
    fr_free(text);
    return status;
}

static fr_status frame(const fr_tokenizer *tokenizer, const fr_json *texts, fr_error *error)
{
    const bool is_pair = texts->count == 2;
    fr_tokens parts[2] = {0}, framed = {0};
    size_t first_type = 0;
    fr_status status = FR_OK;
    for (size_t i = 0; status == FR_OK && i <= is_pair; i++) {
        status = fr_tokenize(tokenizer, texts->items[i].text, texts->items[i].count,
                             FR_TOKENIZE_PARSE_SPECIAL, &parts[i], error);
    }
    if (status == FR_OK)
        status = fr_tokenizer_frame(tokenizer, parts, is_pair ? &parts[1] : NULL, &framed,
                                    &first_type, error);
    const size_t added = fr_tokenizer_frame_size(tokenizer, is_pair);
    if (status == FR_OK && framed.count != parts[0].count + parts[1].count + added) abort();
    putchar('[');
    print_ids(framed.ids, framed.count);
    printf(",%zu]", first_type);
    fr_tokens_free(&framed);
    fr_tokens_free(&parts[0]);
    fr_tokens_free(&parts[1]);
    return status;
}

static fr_status decode(const fr_tokenizer *tokenizer, const fr_json *list, unsigned flags,
                        fr_error *error)
{
    fr_token *ids = fr_alloc(list->count, sizeof *ids);
    if (!ids) return fr_fail_memory(error);
    for (size_t i = 0; i < list->count; i++) ids[i] = (fr_token)list->items[i].number;
    fr_text text;
    const fr_status status = fr_detokenize(tokenizer, ids, list->count, flags, &text, error);
    if (status == FR_OK) print_text(text.data, text.size);
    fr_text_free(&text);
    fr_free(ids);
    return status;
}

static void stream(fr_detokenizer decoder, const fr_json *list)
{
    for (size_t i = 0; i <= list->count; i++) {
        fr_buffer text = {0};
        if (i < list->count) {
            fr_detokenizer_push(&decoder, (fr_token)list->items[i].number, &text);
        } else {
            fr_detokenizer_flush(&decoder, &text);
        }
        putchar(i ? ',' : '[');
        print_text(fr_buffer_text(&text), text.size);
        fr_buffer_free(&text);
    }
    putchar(']');
}

static fr_status answer(const fr_tokenizer *tokenizer, const fr_json *request, fr_error *error)
{
    const char *verb = request->members[0].key;
    const fr_json *value = &request->members[0].value;
    const unsigned flags = (unsigned)fr_json_number(fr_json_get(request, "flags"), 0);
    if (strcmp(verb, "encode") == 0) {
        return encode(tokenizer, value, fr_json_get(request, "plain"), flags, error);
    }
    if (strcmp(verb, "frame") == 0) return frame(tokenizer, value, error);
    if (strcmp(verb, "decode") == 0) return decode(tokenizer, value, flags, error);
    if (strcmp(verb, "stream") == 0) {
        const fr_token previous = (fr_token)fr_json_number(fr_json_get(request, "previous"), -1);
        stream(fr_detokenizer_start(tokenizer, flags, previous), value);
    } else if (strcmp(verb, "token") == 0) {
        print_optional(fr_tokenizer_named_token(tokenizer, value->text));
    } else if (strcmp(verb, "template") == 0) {
        print_optional(fr_tokenizer_chat_template(tokenizer, value->text));
    } else if (strcmp(verb, "size") == 0) {
        printf("%zu", fr_tokenizer_size(tokenizer));
    } else {
        size_t count = 0;
        const fr_token *ids = fr_tokenizer_end_tokens(tokenizer, &count);
        print_ids(ids, count);
    }
    return FR_OK;
}

int main(int argc, char **argv)
{
    if (argc != 2) return 1;
    fr_error error;
    fr_tokenizer *tokenizer = NULL;
    fr_text input = {0};
    fr_arena arena = {0};
    const fr_json *requests = NULL;
    fr_status status = fr_read_bytes(NULL, 1 << 28, &input, &error);
    if (status == FR_OK) status = fr_json_parse(&arena, input.data, input.size, &requests, &error);
    if (status == FR_OK) status = fr_tokenizer_open(argv[1], &tokenizer, &error);
    for (size_t i = 0; status == FR_OK && i < requests->count; i++) {
        status = answer(tokenizer, &requests->items[i], &error);
        putchar('\n');
    }
    if (status != FR_OK) fprintf(stderr, "%d %s\n", status, error.message);
    fr_arena_free(&arena);
    fr_text_free(&input);
    fr_tokenizer_close(tokenizer);
    return status == FR_OK ? 0 : 2;
}

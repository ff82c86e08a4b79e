#include "tokenizer/detokenizer.h"

#include <assert.h>
#include <string.h>

#include "tokenizer/pipeline.h"

static const fr_piece *piece_of(const fr_tokenizer *tokenizer, fr_token id)
{
    const fr_vocabulary *vocabulary = &tokenizer->vocabulary;
    return id >= 0 && (size_t)id < vocabulary->piece_count ? &vocabulary->pieces[id] : NULL;
}

fr_detokenizer fr_detokenizer_start(const fr_tokenizer *tokenizer, unsigned flags,
                                    fr_token previous)
{
    const fr_piece *piece = piece_of(tokenizer, previous);
    return (fr_detokenizer){
        .tokenizer = tokenizer,
        .flags = flags,
        .at_start = previous < 0 ||
                    (piece && fr_piece_is_special(piece) && previous != tokenizer->infill.middle),
    };
}

void fr_detokenizer_flush(fr_detokenizer *self, fr_buffer *text)
{
    if (self->held_size > 0) fr_utf8_append(text, FR_REPLACEMENT_CHARACTER);
    self->held_size = 0;
}

/* Whether `byte` can follow the held ones. Some first bytes narrow the range of the second, to
 * rule out overlong forms, surrogates and values past U+10FFFF. */
static bool continues(const fr_detokenizer *self, uint8_t byte)
{
    const uint8_t lead = self->held_size == 1 ? self->held[0] : 0;
    const uint8_t low = lead == 0xE0 ? 0xA0 : lead == 0xF0 ? 0x90 : 0x80;
    const uint8_t high = lead == 0xED ? 0x9F : lead == 0xF4 ? 0x8F : 0xBF;
    return byte >= low && byte <= high;
}

static void push_byte(fr_detokenizer *self, uint8_t byte, fr_buffer *text)
{
    if (self->raw) {
        fr_buffer_putc(text, (char)byte);
        return;
    }
    const bool strip = self->at_start && self->tokenizer->spelling.strip_first_space;
    self->at_start = false;
    if (strip && byte == ' ') return;

    if (self->held_size > 0 && !continues(self, byte)) fr_detokenizer_flush(self, text);
    self->held[self->held_size++] = byte;
    const uint8_t lead = self->held[0];
    const size_t length = lead < 0x80 ? 1 : lead < 0xE0 ? 2 : lead < 0xF0 ? 3 : 4;
    if (lead >= 0x80 && (lead < 0xC2 || lead > 0xF4)) {
        fr_detokenizer_flush(self, text);
    } else if (self->held_size == length) {
        fr_buffer_append(text, self->held, length);
        self->held_size = 0;
    }
}

/* Reads a character of the byte alphabet and returns its byte, or -1 for anything else. */
static int next_alphabet_byte(const fr_piece *piece, size_t *at)
{
    uint32_t character = 0;
    const size_t length = fr_utf8_decode(piece->text + *at, piece->size - *at, &character);
    *at += length;
    return length > 0 ? fr_alphabet_byte(character) : -1;
}

static bool is_in_alphabet(const fr_piece *piece)
{
    for (size_t at = 0; at < piece->size;) {
        if (next_alphabet_byte(piece, &at) < 0) return false;
    }
    return true;
}

static void push_text(fr_detokenizer *self, const fr_piece *piece, const char *marker,
                      fr_buffer *text)
{
    const size_t marker_size = marker ? strlen(marker) : 0;
    for (size_t at = 0; at < piece->size;) {
        const bool is_space =
            marker_size > 0 && strncmp(piece->text + at, marker, marker_size) == 0;
        push_byte(self, is_space ? ' ' : (uint8_t)piece->text[at], text);
        at += is_space ? marker_size : 1;
    }
}

/* WordPiece keeps no spaces, so one is put before each word. */
static void push_word_piece(fr_detokenizer *self, const fr_piece *piece, fr_buffer *text)
{
    const fr_piece_decoding *spelling = &self->tokenizer->spelling;
    const size_t prefix_size = strlen(spelling->word_continues);
    size_t at = 0;
    if (!self->at_start && strncmp(piece->text, spelling->word_continues, prefix_size) == 0) {
        at = prefix_size;
    } else if (!spelling->joins_punctuation || strspn(piece->text, ".,?!") == 0) {
        push_byte(self, ' ', text);
    }
    for (; at < piece->size; at++) push_byte(self, (uint8_t)piece->text[at], text);
}

void fr_detokenizer_push(fr_detokenizer *self, fr_token token, fr_buffer *text)
{
    assert(self->held_size < sizeof self->held);
    const fr_piece_decoding *spelling = &self->tokenizer->spelling;
    const fr_piece *piece = piece_of(self->tokenizer, token);
    if (!piece || piece->kind == FR_PIECE_UNUSED) return;
    if (fr_piece_is_special(piece) && !(self->flags & FR_DETOKENIZE_SPECIAL)) return;

    if (spelling->word_continues && piece->text) {
        push_word_piece(self, piece, text);
    } else if (fr_piece_is_special(piece)) {
        push_text(self, piece, NULL, text);
    } else if (piece->kind == FR_PIECE_BYTE && fr_piece_byte(piece) >= 0) {
        push_byte(self, (uint8_t)fr_piece_byte(piece), text);
    } else if (spelling->byte_level && piece->kind != FR_PIECE_USER_DEFINED &&
               is_in_alphabet(piece)) {
        for (size_t at = 0; at < piece->size;) {
            push_byte(self, (uint8_t)next_alphabet_byte(piece, &at), text);
        }
    } else {
        push_text(self, piece, spelling->space_marker, text);
    }
}

bool fr_token_bytes(const fr_tokenizer *tokenizer, fr_token token, fr_buffer *bytes)
{
    fr_detokenizer self = {.tokenizer = tokenizer, .flags = FR_DETOKENIZE_SPECIAL, .raw = true};
    fr_detokenizer_push(&self, token, bytes);
    const fr_piece *piece = piece_of(tokenizer, token);
    return piece && fr_piece_is_special(piece);
}

/* The spelling stands for the text, except in a byte's piece, which uses `room`. */
static fr_passage spelling_of(const fr_tokenizer *tokenizer, fr_token token, char *room)
{
    const fr_piece *piece = piece_of(tokenizer, token);
    if (!piece || !piece->indexed || fr_piece_is_special(piece)) return (fr_passage){.text = ""};
    if (piece->kind != FR_PIECE_BYTE) return (fr_passage){.text = piece->text, .size = piece->size};
    *room = (char)fr_piece_byte(piece);
    return (fr_passage){.text = room, .size = 1};
}

bool fr_token_starts_with(const fr_tokenizer *tokenizer, fr_token whole, fr_token start)
{
    char room[2];
    const fr_passage all = spelling_of(tokenizer, whole, &room[0]);
    const fr_passage part = spelling_of(tokenizer, start, &room[1]);
    return part.size && part.size <= all.size && memcmp(all.text, part.text, part.size) == 0;
}

fr_status fr_detokenize(const fr_tokenizer *tokenizer, const fr_token *ids, size_t count,
                        unsigned flags, fr_text *text, fr_error *error)
{
    if (text) *text = (fr_text){0};
    if (!tokenizer || !text || (!ids && count > 0)) {
        return fr_fail(error, FR_ERR_ARGUMENT, "fr_detokenize needs a tokenizer, ids and a result");
    }
    if (flags & ~(unsigned)FR_DETOKENIZE_SPECIAL) {
        return fr_fail(error, FR_ERR_ARGUMENT, "fr_detokenize does not know the flags %#x", flags);
    }
    fr_detokenizer self = fr_detokenizer_start(tokenizer, flags, FR_NO_TOKEN);
    fr_buffer buffer = {0};
    for (size_t i = 0; i < count; i++) fr_detokenizer_push(&self, ids[i], &buffer);
    fr_detokenizer_flush(&self, &buffer);
    return fr_buffer_finish(&buffer, text, error);
}

fr_status fr_token_piece(const fr_tokenizer *tokenizer, fr_token token, unsigned flags,
                         fr_text *bytes, fr_error *error)
{
    if (bytes) *bytes = (fr_text){0};
    if (!tokenizer || !bytes) {
        return fr_fail(error, FR_ERR_ARGUMENT, "fr_token_piece needs a tokenizer and a result");
    }
    if (flags & ~(unsigned)FR_DETOKENIZE_SPECIAL) {
        return fr_fail(error, FR_ERR_ARGUMENT, "fr_token_piece does not know the flags %#x", flags);
    }
    fr_detokenizer self = {.tokenizer = tokenizer, .flags = flags, .raw = true};
    fr_buffer buffer = {0};
    fr_detokenizer_push(&self, token, &buffer);
    return fr_buffer_finish(&buffer, bytes, error);
}

#include "tokenizer/normalize.h"

#include <stdlib.h>
#include <string.h>
#include <utf8proc.h>

#include "base/alloc.h"

enum { LONGEST_DECOMPOSITION = 18 };

static void keep(fr_normalized_text *out, fr_passage part)
{
    fr_buffer_append(&out->text, part.text, part.size);
    if (part.plain) fr_buffer_append(&out->plain, part.plain, part.size);
}

static void substitute(fr_normalized_text *out, fr_passage old, const char *text, size_t size)
{
    fr_buffer_append(&out->text, text, size);
    if (!old.plain) return;
    const bool plain = memchr(old.plain, 1, old.size) != NULL;
    for (size_t i = 0; i < size; i++) fr_buffer_putc(&out->plain, (char)plain);
}

static fr_status replace(const fr_normalizer_step *edit, fr_pattern_scanner *scanner, fr_passage in,
                         size_t original_size, fr_normalized_text *out, fr_error *error)
{
    fr_pattern_scan scan = {
        .pattern = edit->pattern, .scanner = scanner, .text = in.text, .size = in.size};
    while (fr_pattern_next(&scan, error)) {
        const fr_passage part = fr_passage_slice(in, scan.stretch.start, scan.stretch.end);
        const bool surrounded = scan.matched && edit->kind == FR_NORMALIZE_SURROUND;
        if (surrounded) substitute(out, part, edit->text, strlen(edit->text));
        if (surrounded || !scan.matched) keep(out, part);
        if (scan.matched) substitute(out, part, edit->text, strlen(edit->text));
        FR_TRY(fr_passage_check_growth("normalizer", original_size, out->text.size, error));
    }
    return scan.status;
}

static int combining_class(int32_t character)
{
    return utf8proc_get_property(character)->combining_class;
}

static int compare_keys(const void *a, const void *b)
{
    const uint64_t left = *(const uint64_t *)a;
    const uint64_t right = *(const uint64_t *)b;
    return (left > right) - (left < right);
}

/* Puts each run of marks in canonical order. utf8proc's own sort is quadratic. */
static bool order_marks(fr_normalize_scratch *scratch, size_t count)
{
    for (size_t start = 0, length = 0; start < count; start += length + 1) {
        int32_t *marks = scratch->characters + start;
        length = 0;
        while (start + length < count && combining_class(marks[length]) != 0) length++;
        if (length < 2) continue;
        if (!FR_RESERVE(scratch->sort_keys, scratch->sort_key_capacity, length)) return false;
        uint64_t *keys = scratch->sort_keys;
        for (uint64_t i = 0; i < length; i++) {
            keys[i] = (uint64_t)combining_class(marks[i]) << 56 | i << 21 | (uint64_t)marks[i];
        }
        qsort(keys, length, sizeof *keys, compare_keys);
        for (size_t i = 0; i < length; i++) marks[i] = (int32_t)(keys[i] & 0x1FFFFF);
    }
    return true;
}

/* Whether a character is sure to leave those before it alone. So is U+11A7, but some releases of
 * utf8proc lose it after a Hangul syllable, which starting afresh there prevents. */
static bool starts_cluster(uint32_t character)
{
    return character < 0x300 || character == 0x11A7;
}

/* Normalises the cluster that opens `in`. Returns its length, or 0 when out of memory. */
static size_t normalize_cluster(fr_normalizer_kind form, fr_normalize_scratch *scratch,
                                fr_passage in, fr_normalized_text *out)
{
    utf8proc_option_t options = UTF8PROC_STABLE;
    options |= form == FR_NORMALIZE_NFC || form == FR_NORMALIZE_NFKC ? UTF8PROC_COMPOSE
                                                                     : UTF8PROC_DECOMPOSE;
    if (form == FR_NORMALIZE_NFKC || form == FR_NORMALIZE_NFKD) options |= UTF8PROC_COMPAT;

    size_t end = 0;
    size_t count = 0;
    while (end < in.size) {
        uint32_t character = 0;
        const size_t length = fr_utf8_decode(in.text + end, in.size - end, &character);
        if (end > 0 && starts_cluster(character)) break;
        const size_t needed = count + LONGEST_DECOMPOSITION + 1;
        if (!FR_RESERVE(scratch->characters, scratch->character_capacity, needed)) return 0;
        count += (size_t)utf8proc_decompose_char((int32_t)character, scratch->characters + count,
                                                 LONGEST_DECOMPOSITION, options, NULL);
        end += length;
    }
    if (!order_marks(scratch, count)) return 0;
    const size_t size =
        (size_t)utf8proc_reencode(scratch->characters, (utf8proc_ssize_t)count, options);
    substitute(out, fr_passage_slice(in, 0, end), (const char *)scratch->characters, size);
    return end;
}

static fr_status normalize_unicode(fr_normalizer_kind form, fr_normalize_scratch *scratch,
                                   fr_passage in, fr_normalized_text *out, fr_error *error)
{
    while (in.size > 0) {
        size_t done = 0;
        while (done < in.size && (uint8_t)in.text[done] < 0x80) done++;
        if (done > 0 && done < in.size) done--; /* a mark may follow the last ASCII letter */
        if (done > 0) {
            keep(out, fr_passage_slice(in, 0, done));
        } else {
            done = normalize_cluster(form, scratch, in, out);
            if (done == 0) return fr_fail_memory(error);
        }
        in = fr_passage_slice(in, done, in.size);
    }
    return FR_OK;
}

static void lowercase(fr_passage in, fr_normalized_text *out)
{
    enum { DOTTED_CAPITAL_I = 0x130 }; /* the one letter whose lower case is two characters */
    for (size_t at = 0, end = 0; at < in.size; at = end) {
        while (end < in.size && (uint8_t)in.text[end] < 0x80) end++;
        if (end > at) {
            const size_t start = out->text.size;
            keep(out, fr_passage_slice(in, at, end));
            for (size_t i = start; i < out->text.size; i++) {
                char *letter = &out->text.data[i];
                if (*letter >= 'A' && *letter <= 'Z') *letter += 'a' - 'A';
            }
            continue;
        }
        uint32_t character = 0;
        end += fr_utf8_decode(in.text + at, in.size - at, &character);
        uint8_t lower[8];
        utf8proc_ssize_t size = utf8proc_encode_char(utf8proc_tolower((int32_t)character), lower);
        if (character == DOTTED_CAPITAL_I) size += utf8proc_encode_char(0x307, lower + size);
        substitute(out, fr_passage_slice(in, at, end), (const char *)lower, (size_t)size);
    }
}

static size_t grapheme_size(const char *text, size_t size)
{
    uint32_t last = 0, next = 0;
    int32_t state = 0;
    size_t end = fr_utf8_decode(text, size, &last);
    for (; end < size; last = next) {
        const size_t length = fr_utf8_decode(text + end, size - end, &next);
        if ((last | next) < 0x80 && last != '\r') break;
        if (utf8proc_grapheme_break_stateful((int32_t)last, (int32_t)next, &state)) break;
        end += length;
    }
    return end;
}

/* As Hugging Face does it: a short grapheme is looked up whole, and others by their characters. */
static fr_status map_characters(const fr_charsmap *map, fr_passage in, size_t original_size,
                                fr_normalized_text *out, fr_error *error)
{
    enum { LONGEST_WHOLE = 5 };
    size_t kept = 0, grapheme_end = 0;
    for (size_t at = 0, length = 0; at < in.size; at += length) {
        const char *text = NULL;
        if (at == grapheme_end) {
            length = grapheme_size(in.text + at, in.size - at);
            grapheme_end += length;
            if (length <= LONGEST_WHOLE) text = fr_charsmap_find(map, in.text + at, length);
            if (!text && length == 1) continue;
        }
        if (!text) {
            length = fr_utf8_decode(in.text + at, in.size - at, &(uint32_t){0});
            text = fr_charsmap_find(map, in.text + at, length);
        }
        if (!text) continue;
        keep(out, fr_passage_slice(in, kept, at));
        kept = at + length;
        substitute(out, fr_passage_slice(in, at, kept), text, strlen(text));
        FR_TRY(fr_passage_check_growth("normalizer", original_size, out->text.size, error));
    }
    keep(out, fr_passage_slice(in, kept, in.size));
    return FR_OK;
}

static fr_status apply(const fr_normalizer_step *edit, fr_pattern_scanner *scanner,
                       fr_normalize_scratch *scratch, fr_passage in, size_t original_size,
                       fr_normalized_text *out, fr_error *error)
{
    if (edit->kind == FR_NORMALIZE_PREPEND) {
        substitute(out, fr_passage_slice(in, 0, 0), edit->text, strlen(edit->text));
        keep(out, in);
        return FR_OK;
    }
    while (in.size > 0) {
        fr_passage valid;
        fr_passage invalid;
        fr_passage_take_runs(&in, &valid, &invalid);
        if (edit->pattern) {
            FR_TRY(replace(edit, scanner, valid, original_size, out, error));
        } else if (edit->kind == FR_NORMALIZE_CHARSMAP) {
            FR_TRY(map_characters(&edit->charsmap, valid, original_size, out, error));
        } else if (edit->kind == FR_NORMALIZE_LOWERCASE) {
            lowercase(valid, out);
        } else {
            FR_TRY(normalize_unicode(edit->kind, scratch, valid, out, error));
        }
        keep(out, invalid);
    }
    return FR_OK;
}

fr_status fr_normalize(const fr_normalizer *normalizer, fr_pattern_scanner *scanner,
                       fr_normalize_scratch *scratch, fr_passage *passage, fr_error *error)
{
    const size_t original_size = passage->size;
    for (size_t i = 0; i < normalizer->count && passage->size > 0; i++) {
        fr_normalized_text *out = &scratch->versions[i % 2];
        fr_buffer_truncate(&out->text, 0);
        fr_buffer_truncate(&out->plain, 0);
        FR_TRY(apply(&normalizer->edits[i], scanner, scratch, *passage, original_size, out, error));
        FR_TRY(fr_passage_check_growth("normalizer", original_size, out->text.size, error));
        if (out->text.failed || out->plain.failed) return fr_fail_memory(error);
        passage->text = fr_buffer_text(&out->text);
        passage->size = out->text.size;
        if (passage->plain) passage->plain = out->plain.data;
    }
    return FR_OK;
}

void fr_normalize_scratch_free(fr_normalize_scratch *scratch)
{
    for (size_t i = 0; i < FR_COUNT_OF(scratch->versions); i++) {
        fr_buffer_free(&scratch->versions[i].text);
        fr_buffer_free(&scratch->versions[i].plain);
    }
    fr_free(scratch->characters);
    fr_free(scratch->sort_keys);
}

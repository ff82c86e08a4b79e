#include "chat/jinja/text.h"

#include <stdarg.h>
#include <stdio.h>
#include <utf8proc.h>

jinja_value fr_jinja_request_text(const char *data, size_t size)
{
    /* It has no room, so nothing ever writes to it. */
    static const jinja_text_store all_marked = {.mark = JINJA_REQUEST};
    jinja_value text = fr_jinja_bytes(data, size);
    text.text_store = (jinja_text_store *)&all_marked;
    return text;
}

jinja_value fr_jinja_marked(jinja_vm *vm, jinja_value text, jinja_mark mark)
{
    text.text_store = fr_jinja_alloc(vm, 1, sizeof *text.text_store);
    text.text_store->mark = mark;
    return text;
}

static void write_to_store(jinja_text_store *store, jinja_value text)
{
    const jinja_text_store *source = text.text_store;
    memcpy(store->bytes + store->used, text.data, text.size);
    jinja_mark *marks = store->marks + store->used;
    if (source && source->marks)
        memcpy(marks, source->marks + (text.data - source->bytes), text.size * sizeof *marks);
    else if (source)
        for (size_t i = 0; i < text.size; i++) marks[i] = source->mark;
    store->used += text.size;
}

static void check_size(jinja_vm *vm, double size)
{
    if (size > JINJA_MAX_TEXT)
        fr_jinja_stop(vm, FR_ERR_LIMIT, "the output or a string is longer than %d MiB",
                      JINJA_MAX_TEXT >> 20);
}

static void append_copy(jinja_vm *vm, jinja_value *out, jinja_value text)
{
    jinja_text_store *store = out->text_store;
    if (text.size == 0) return;
    const size_t size = out->size + text.size;
    check_size(vm, (double)size);
    fr_jinja_spend(vm, 1 + text.size / JINJA_BYTES_PER_STEP);
    if (!store || !store->marks || text.size > store->capacity - store->used ||
        out->data + out->size != store->bytes + store->used) {
        const size_t capacity = size + out->size / 2 + size / 8 + 24;
        store = fr_jinja_alloc(vm, 1, sizeof *store + (sizeof(jinja_mark) + 1) * capacity);
        store->marks = (jinja_mark *)(store + 1);
        store->bytes = (char *)(store->marks + capacity);
        store->capacity = capacity;
        write_to_store(store, *out);
        out->data = store->bytes;
        out->text_store = store;
    }
    write_to_store(store, text);
    out->size = size;
}

void fr_jinja_put(jinja_vm *vm, jinja_value *out, jinja_value text)
{
    if (out->size > 0) {
        append_copy(vm, out, text);
        return;
    }
    text.flavor = out->flavor;
    *out = text;
}

void fr_jinja_put_bytes(jinja_vm *vm, jinja_value *out, const char *data, size_t size,
                        jinja_mark mark)
{
    jinja_text_store source = {.mark = mark};
    jinja_value text = fr_jinja_bytes(data, size);
    text.text_store = &source;
    append_copy(vm, out, text);
}

void fr_jinja_puts(jinja_vm *vm, jinja_value *out, const char *text)
{
    append_copy(vm, out, fr_jinja_string(text));
}

void fr_jinja_put_char(jinja_vm *vm, jinja_value *out, uint32_t code_point, jinja_mark mark)
{
    uint8_t bytes[4];
    if (!utf8proc_codepoint_valid((int32_t)code_point)) code_point = FR_REPLACEMENT_CHARACTER;
    const size_t size = (size_t)utf8proc_encode_char((int32_t)code_point, bytes);
    fr_jinja_put_bytes(vm, out, (const char *)bytes, size, mark);
}

void fr_jinja_put_repeated(jinja_vm *vm, jinja_value *out, jinja_value text, int64_t times)
{
    if (text.size == 0) return;
    check_size(vm, (double)text.size * (double)times);
    for (; times > 0; times /= 2) {
        if (times % 2) fr_jinja_put(vm, out, text);
        if (times > 1) fr_jinja_put(vm, &text, text);
    }
}

void fr_jinja_printf(jinja_vm *vm, jinja_value *out, jinja_mark mark, const char *format, ...)
{
    char piece[64];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(piece, sizeof piece, format, arguments);
    va_end(arguments);
    fr_jinja_put_bytes(vm, out, piece, strlen(piece), mark);
}

size_t fr_jinja_char_count(jinja_vm *vm, jinja_value text)
{
    size_t count = 0;
    fr_jinja_spend_bytes(vm, text.size);
    for (size_t i = 0; i < text.size; i++) count += (text.data[i] & 0xC0) != 0x80;
    return count;
}

size_t fr_jinja_char_offset(jinja_vm *vm, jinja_value text, int64_t index)
{
    if (index >= (int64_t)text.size) return text.size;
    if (index <= -(int64_t)text.size) return 0;
    size_t offset = index < 0 ? text.size : 0;
    fr_jinja_spend(vm, (uint64_t)(index < 0 ? -index : index) / 4);
    for (; index > 0 && offset < text.size; index--) fr_jinja_next_char(text, &offset);
    for (; index < 0 && offset > 0; index++) fr_jinja_previous_char(text, &offset);
    return offset;
}

size_t fr_jinja_find(jinja_vm *vm, jinja_value text, jinja_value part, size_t from)
{
    const char *found = memmem(text.data + from, text.size - from, part.data, part.size);
    const size_t end = found ? (size_t)(found - text.data) : text.size;
    fr_jinja_spend_bytes(vm, end - from + part.size);
    return found ? end : JINJA_NOT_FOUND;
}

size_t fr_jinja_find_last(jinja_vm *vm, jinja_value text, jinja_value part)
{
    if (part.size == 0) return text.size;
    for (size_t end = text.size; end >= part.size; end--) {
        if (end % 4 == 0) fr_jinja_spend(vm, 1);
        if (text.data[end - 1] != part.data[part.size - 1]) continue;
        fr_jinja_spend_bytes(vm, part.size);
        if (fr_jinja_has_at(text, end - part.size, part)) return end - part.size;
    }
    return JINJA_NOT_FOUND;
}

static bool is_stripped(jinja_vm *vm, jinja_value character, jinja_value chars)
{
    size_t start = 0;
    fr_jinja_spend(vm, 1);
    if (chars.kind != KIND_STRING) return fr_jinja_is_space(fr_jinja_next_char(character, &start));
    return fr_jinja_find(vm, chars, character, 0) != JINJA_NOT_FOUND;
}

jinja_value fr_jinja_strip(jinja_vm *vm, jinja_value text, jinja_value chars, jinja_side side)
{
    if (fr_jinja_given(chars)) fr_jinja_need_string(vm, chars, NULL);
    size_t from = 0, to = text.size;
    for (size_t next = from; (side & SIDE_LEFT) && from < to; from = next) {
        fr_jinja_next_char(text, &next);
        if (!is_stripped(vm, fr_jinja_substring(text, from, next), chars)) break;
    }
    for (size_t next = to; (side & SIDE_RIGHT) && from < to; to = next) {
        fr_jinja_previous_char(text, &next);
        if (!is_stripped(vm, fr_jinja_substring(text, next, to), chars)) break;
    }
    return fr_jinja_substring(text, from, to);
}

jinja_value fr_jinja_pad(jinja_vm *vm, jinja_value text, jinja_value fill, int64_t before,
                         int64_t after)
{
    jinja_value out = fr_jinja_substring(text, 0, 0);
    fr_jinja_put_repeated(vm, &out, fill, before);
    fr_jinja_put(vm, &out, text);
    fr_jinja_put_repeated(vm, &out, fill, after);
    return out;
}

/* Removes the word at one end of the text, and returns it. */
static jinja_value take_word(jinja_value *text, jinja_side side)
{
    const jinja_value whole = *text;
    size_t edge = side == SIDE_LEFT ? 0 : whole.size;
    for (size_t next = edge; side == SIDE_LEFT ? edge < whole.size : edge > 0; edge = next)
        if (fr_jinja_is_space(side == SIDE_LEFT ? fr_jinja_next_char(whole, &next)
                                                : fr_jinja_previous_char(whole, &next)))
            break;
    const jinja_value head = fr_jinja_substring(whole, 0, edge),
                      tail = fr_jinja_substring(whole, edge, whole.size);
    *text = side == SIDE_LEFT ? tail : head;
    return side == SIDE_LEFT ? head : tail;
}

jinja_value fr_jinja_split_words(jinja_vm *vm, jinja_value text, int64_t most, jinja_side from)
{
    jinja_value words = fr_jinja_list();
    fr_jinja_spend(vm, text.size / 4);
    while ((text = fr_jinja_strip(vm, text, fr_jinja_none(), from)).size > 0) {
        if ((int64_t)words.count == most) {
            fr_jinja_push(vm, &words, text);
            break;
        }
        fr_jinja_push(vm, &words, take_word(&text, from));
    }
    return words;
}

jinja_value fr_jinja_split_lines(jinja_vm *vm, jinja_value text, bool keep_ends)
{
    jinja_value lines = fr_jinja_list();
    size_t start = 0;
    fr_jinja_spend(vm, text.size / 4);
    for (size_t next = 0; next < text.size;) {
        const size_t at = next;
        const uint32_t c = fr_jinja_next_char(text, &next);
        if (!(c >= '\n' && c <= '\r') && !(c >= 0x1C && c <= 0x1E) && c != 0x85 && c != 0x2028 &&
            c != 0x2029)
            continue;
        if (c == '\r' && next < text.size && text.data[next] == '\n') next++;
        fr_jinja_push(vm, &lines, fr_jinja_substring(text, start, keep_ends ? next : at));
        start = next;
    }
    if (start < text.size) fr_jinja_push(vm, &lines, fr_jinja_substring(text, start, text.size));
    return lines;
}

jinja_value fr_jinja_join(jinja_vm *vm, jinja_value separator, jinja_value list)
{
    jinja_value out = fr_jinja_string("");
    fr_jinja_spend(vm, list.count);
    for (size_t i = 0; i < list.count; i++) {
        if (i > 0) fr_jinja_put(vm, &out, separator);
        fr_jinja_put(vm, &out, fr_jinja_str(vm, list.items[i]));
    }
    return out;
}

jinja_value fr_jinja_replace(jinja_vm *vm, jinja_value text, jinja_value old,
                             jinja_value replacement, int64_t most)
{
    jinja_value out = fr_jinja_substring(text, 0, 0);
    size_t copied = 0, from = 0;
    for (int64_t done = 0; done != most; done++) {
        const size_t at = fr_jinja_find(vm, text, old, from);
        if (at == JINJA_NOT_FOUND) break;
        fr_jinja_spend(vm, 1);
        fr_jinja_put(vm, &out, fr_jinja_substring(text, copied, at));
        fr_jinja_put(vm, &out, replacement);
        copied = from = at + old.size;
        if (from == text.size) {
            if (old.size == 0) break;
        } else if (old.size == 0) {
            fr_jinja_next_char(text, &from);
        }
    }
    fr_jinja_put(vm, &out, fr_jinja_substring(text, copied, text.size));
    return out;
}

jinja_value fr_jinja_escape(jinja_vm *vm, jinja_value value)
{
    static const char specials[] = "&<>'\"";
    static const char *const entities[] = {"&amp;", "&lt;", "&gt;", "&#39;", "&#34;"};
    const jinja_value text = fr_jinja_str(vm, value);
    if (text.flavor == FLAVOR_MARKUP) return text;
    jinja_value out = fr_jinja_string("");
    size_t copied = 0;
    fr_jinja_spend(vm, text.size / 4);
    for (size_t i = 0; i < text.size; i++) {
        if (!fr_jinja_is_one_of((uint8_t)text.data[i], specials)) continue;
        const char *entity = entities[strchr(specials, text.data[i]) - specials];
        fr_jinja_put(vm, &out, fr_jinja_substring(text, copied, i));
        fr_jinja_put_bytes(vm, &out, entity, strlen(entity), fr_jinja_mark_at(text, i));
        copied = i + 1;
    }
    fr_jinja_put(vm, &out, fr_jinja_substring(text, copied, text.size));
    out.flavor = FLAVOR_MARKUP;
    return out;
}

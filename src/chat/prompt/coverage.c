#include "chat/prompt/coverage.h"

#include "chat/jinja/text.h"

enum { TEXT_MARKS = FR_MARKS - FR_MARK_FIRST_TEXT, MAX_SWITCH = 32 };

/* Templates trim, so whitespace need not arrive. */
static size_t visible_size(jinja_value text)
{
    size_t size = 0;
    for (size_t next = 0; next < text.size;) {
        const size_t at = next;
        const uint32_t c = fr_jinja_next_char(text, &next);
        if (c > ' ' && (c < 0x80 || !fr_jinja_is_space(c))) size += next - at;
    }
    return size;
}

/* Returns how much must arrive. `marked` is any string with the new mark. */
static size_t mark_value(jinja_value *value, jinja_value marked)
{
    size_t needed = 0;
    if (value->kind == KIND_STRING && value->text_store) {
        value->text_store = marked.text_store;
        needed = visible_size(*value);
    }
    for (size_t i = 0; value->kind == KIND_LIST && i < value->count; i++)
        needed += mark_value(&value->items[i], marked);
    for (size_t i = 0; value->kind == KIND_DICT && i < value->dict->count; i++) {
        jinja_entry *entry = &value->dict->entries[i];
        needed += mark_value(&entry->key, marked) + mark_value(&entry->value, marked);
    }
    return needed;
}

static size_t mark_flagged(jinja_vm *vm, jinja_value *text, const char *flags, jinja_mark mark)
{
    jinja_value out = fr_jinja_string("");
    size_t needed = 0;
    for (size_t start = 0, end = 0; start < text->size; start = end) {
        while (end < text->size && flags[end] == flags[start]) end++;
        const jinja_value run = fr_jinja_substring(*text, start, end);
        const bool counts = flags[start] == 1;
        fr_jinja_put_bytes(vm, &out, run.data, run.size, counts ? mark : JINJA_REQUEST);
        if (counts) needed += visible_size(run);
    }
    *text = out;
    return needed;
}

fr_covered_text *fr_coverage_add(jinja_vm *vm, fr_coverage *coverage, jinja_value *value,
                                 const char *flags, fr_text_origin origin)
{
    const size_t slot = coverage->marks_given++ % TEXT_MARKS;
    const jinja_mark mark = (jinja_mark)(FR_MARK_FIRST_TEXT + slot);
    if (slot == coverage->count) {
        coverage->texts = fr_jinja_grow(vm, coverage->texts, coverage->count, &coverage->capacity,
                                        sizeof *coverage->texts);
        coverage->texts[coverage->count++] = (fr_covered_text){.origin = origin};
    }
    fr_covered_text *text = &coverage->texts[slot];
    text->origin.remedies |= origin.remedies;
    text->needed += flags ? mark_flagged(vm, value, flags, mark)
                          : mark_value(value, fr_jinja_marked(vm, fr_jinja_string(""), mark));
    if (value->kind == KIND_STRING && text->text.kind != KIND_STRING) text->text = *value;
    return text;
}

/* A switch such as /no_think is a word to the template, which obeys it and takes it out. */
static size_t switches_size(jinja_vm *vm, const jinja_template *template, jinja_value text)
{
    size_t total = 0;
    for (size_t at = 0; text.kind == KIND_STRING && at < text.size; at++) {
        if (text.data[at] != '/') continue;
        char word[MAX_SWITCH] = " /";
        size_t size = 2;
        while (size + 1 < MAX_SWITCH && at + 1 < text.size && (uint8_t)text.data[at + 1] < 0x80 &&
               fr_jinja_is_word((uint8_t)text.data[at + 1]))
            word[size++] = text.data[++at];
        fr_jinja_spend(vm, MAX_SWITCH);
        if (size > 2 &&
            (fr_jinja_has_literal(template, word + 1) || fr_jinja_has_literal(template, word)))
            total += size - 1;
    }
    return total;
}

void fr_coverage_count(jinja_vm *vm, fr_coverage *coverage, const jinja_template *template,
                       jinja_value prompt, fr_lost_texts *losses)
{
    for (size_t at = 0; at < prompt.size; at++) {
        const jinja_mark mark = fr_jinja_mark_at(prompt, at);
        if (mark >= FR_MARK_FIRST_TEXT)
            coverage->texts[mark - FR_MARK_FIRST_TEXT].arrived += (uint8_t)prompt.data[at] > ' ';
    }
    for (size_t i = 0; i < coverage->count; i++) {
        fr_covered_text *text = &coverage->texts[i];
        if (fr_text_is_lost(text)) text->arrived += switches_size(vm, template, text->text);
        if (fr_text_is_lost(text)) fr_lost_texts_add(losses, FR_MARK_FIRST_TEXT + i);
    }
}

bool fr_lost_texts_touch(const fr_lost_texts *losses, jinja_value value)
{
    for (size_t at = 0; value.kind == KIND_STRING && at < value.size; at++) {
        const jinja_mark mark = fr_jinja_mark_at(value, at);
        if (losses->bits[mark / 8] >> mark % 8 & 1) return true;
    }
    for (size_t i = 0; value.kind == KIND_LIST && i < value.count; i++)
        if (fr_lost_texts_touch(losses, value.items[i])) return true;
    for (size_t i = 0; value.kind == KIND_DICT && i < value.dict->count; i++)
        if (fr_lost_texts_touch(losses, value.dict->entries[i].key) ||
            fr_lost_texts_touch(losses, value.dict->entries[i].value))
            return true;
    return false;
}

#include "chat/jinja/lexer.h"

#include "chat/jinja/text.h"

typedef struct lexer {
    jinja_vm *vm;
    jinja_value source; /* has a NUL after it, so looking one byte ahead is always safe */
    size_t at;
    jinja_token *tokens;
    size_t count;
    size_t capacity;
} lexer;

static void advance_to(lexer *lex, size_t end)
{
    for (; lex->at < end; lex->at++) lex->vm->line += lex->source.data[lex->at] == '\n';
}

static void emit(lexer *lex, jinja_token_kind kind, jinja_value value, size_t end)
{
    lex->tokens =
        fr_jinja_grow(lex->vm, lex->tokens, lex->count, &lex->capacity, sizeof *lex->tokens);
    lex->tokens[lex->count++] = (jinja_token){kind, lex->vm->line, value};
    advance_to(lex, end);
}

static void emit_spelling(lexer *lex, jinja_token_kind kind, size_t end)
{
    emit(lex, kind, fr_jinja_substring(lex->source, lex->at, end), end);
}

static bool has(const lexer *lex, size_t at, const char *word)
{
    return fr_jinja_has_at(lex->source, at, fr_jinja_string(word));
}

static size_t skip_while(const lexer *lex, size_t at, bool (*accepts)(uint32_t))
{
    for (size_t next = at;
         at < lex->source.size && accepts(fr_jinja_next_char(lex->source, &next));)
        at = next;
    return at;
}

/* If `closer` is at `at`, perhaps after a sign, returns where the text after it starts; else 0. */
static size_t match_close(const lexer *lex, size_t at, const char *closer)
{
    const bool block = closer[0] != '}';
    if (has(lex, at, "-") && has(lex, at + 1, closer))
        return skip_while(lex, at + 3, fr_jinja_is_space);
    if (block && has(lex, at, "+") && has(lex, at + 1, closer)) return at + 3;
    if (has(lex, at, closer)) return at + 2 + (block && has(lex, at + 2, "\n"));
    return 0;
}

static size_t skip_opener(const lexer *lex, size_t tag)
{
    return tag + 2 + (has(lex, tag + 2, "-") || has(lex, tag + 2, "+"));
}

/* If the tag at `tag` starts with `word`, returns where its closer should be; else 0. */
static size_t match_bare_tag(const lexer *lex, size_t tag, const char *word)
{
    if (!has(lex, tag, "{%")) return 0;
    const size_t at = skip_while(lex, skip_opener(lex, tag), fr_jinja_is_space);
    return has(lex, at, word) ? skip_while(lex, at + strlen(word), fr_jinja_is_space) : 0;
}

static void emit_text_before(lexer *lex, size_t tag)
{
    jinja_value text = fr_jinja_substring(lex->source, lex->at, tag);
    if (has(lex, tag + 2, "-")) {
        text = fr_jinja_strip(lex->vm, text, fr_jinja_none(), SIDE_RIGHT);
    } else if (tag < lex->source.size && !has(lex, tag + 2, "+") && !has(lex, tag, "{{")) {
        size_t line = tag;
        while (line > lex->at && lex->source.data[line - 1] != '\n') line--;
        const bool starts_line = line == 0 || lex->source.data[line - 1] == '\n';
        if (starts_line && skip_while(lex, line, fr_jinja_is_space) == tag)
            text.size = line - lex->at;
    }
    if (text.size > 0) emit(lex, TOKEN_TEXT, text, tag);
    advance_to(lex, tag);
}

static void lex_raw(lexer *lex, size_t closer)
{
    advance_to(lex, has(lex, closer, "-") ? match_close(lex, closer, "%}") : closer + 2);
    for (size_t tag = lex->at; tag < lex->source.size; tag++) {
        const size_t after_word = match_bare_tag(lex, tag, "endraw");
        const size_t end = after_word ? match_close(lex, after_word, "%}") : 0;
        if (!end) continue;
        emit_text_before(lex, tag);
        advance_to(lex, end);
        return;
    }
    fr_jinja_fail(lex->vm, "'raw' has no 'endraw'");
}

static void skip_comment(lexer *lex)
{
    for (size_t at = skip_opener(lex, lex->at); at < lex->source.size; at++) {
        const size_t end = match_close(lex, at, "#}");
        if (!end) continue;
        advance_to(lex, end);
        return;
    }
    fr_jinja_fail(lex->vm, "a comment is never closed");
}

/* Adds what the escape after a backslash means, and returns where it ends. */
static size_t lex_escape(lexer *lex, size_t at, jinja_value *out)
{
    static const char letters[] = "\\'\"abfnrtv";
    jinja_vm *vm = lex->vm;
    const char *text = lex->source.data;
    size_t end = at;
    const uint32_t c = fr_jinja_next_char(lex->source, &end);
    if (fr_jinja_is_one_of(c, letters)) {
        fr_jinja_put_char(
            vm, out, (uint8_t) "\\'\"\a\b\f\n\r\t\v"[strchr(letters, (int)c) - letters], false);
    } else if (fr_jinja_is_one_of(c, "01234567")) {
        while (end < at + 3 && fr_jinja_is_one_of((uint8_t)text[end], "01234567")) end++;
        fr_jinja_put_char(
            vm, out,
            (uint32_t)fr_jinja_parse_int(vm, fr_jinja_substring(lex->source, at, end), 8).integer,
            false);
    } else if (fr_jinja_is_one_of(c, "xuU")) {
        const size_t digits = c == 'x' ? 2 : c == 'u' ? 4 : 8;
        if (strspn(text + end, "0123456789abcdefABCDEF") < digits)
            fr_jinja_fail(vm, "a \\%c escape needs %zu hex digits", (char)c, digits);
        fr_jinja_put_char(
            vm, out,
            (uint32_t)fr_jinja_parse_int(vm, fr_jinja_bytes(text + end, digits), 16).integer,
            false);
        end += digits;
    } else if (c == 'N') {
        fr_jinja_unsupported(vm, "the \\N escape is not supported");
    } else if (c >= 0x80) {
        /* jinja2 spells such a character as an escape, whose backslash then pairs with this one. */
        fr_jinja_printf(vm, out, JINJA_OWN,
                        c <= 0xFF     ? "\\x%02x"
                        : c <= 0xFFFF ? "\\u%04x"
                                      : "\\U%08x",
                        c);
    } else if (c != '\n') {
        fr_jinja_printf(vm, out, JINJA_OWN, "\\%c", (char)c);
    }
    return end;
}

static void lex_string(lexer *lex)
{
    const char *text = lex->source.data;
    const char stops[] = {text[lex->at], '\\', 0};
    jinja_value value = fr_jinja_string("");
    size_t at = lex->at + 1;
    for (;;) {
        const size_t end = at + strcspn(text + at, stops);
        fr_jinja_put(lex->vm, &value, fr_jinja_substring(lex->source, at, end));
        at = end + 1;
        if (text[end] == stops[0]) break;
        if (at >= lex->source.size) fr_jinja_fail(lex->vm, "a string is never closed");
        at = lex_escape(lex, at, &value);
    }
    emit(lex, TOKEN_STRING, value, at);
}

static void lex_number(lexer *lex)
{
    static const char digits[] = "0123456789_";
    const char *text = lex->source.data;
    const size_t start = lex->at, whole = start + strspn(text + start, digits);
    size_t end = whole;
    bool real = false;
    if (text[start] == '0' && fr_jinja_is_one_of((uint8_t)text[start + 1], "xXoObB")) {
        end = skip_while(lex, start, fr_jinja_is_word);
    } else if (text[start - 1] != '.') { /* items.0.1 is two subscripts */
        if (text[end] == '.' && fr_jinja_is_digit((uint8_t)text[end + 1]))
            end += 1 + strspn(text + end + 1, digits);
        if (text[end] == 'e' || text[end] == 'E') {
            const size_t power = end + 1 + fr_jinja_is_one_of((uint8_t)text[end + 1], "+-");
            if (fr_jinja_is_digit((uint8_t)text[power])) end = power + strspn(text + power, digits);
        }
        real = end > whole;
    }
    const jinja_value spelling = fr_jinja_substring(lex->source, start, end);
    const jinja_value number =
        real ? fr_jinja_parse_float(lex->vm, spelling) : fr_jinja_parse_int(lex->vm, spelling, 0);
    if (number.kind == KIND_ABSENT)
        fr_jinja_fail(lex->vm, "'%.*s' is not a number", JINJA_SHOW(spelling));
    emit(lex, TOKEN_NUMBER, number, end);
}

static size_t punctuation_size(const lexer *lex)
{
    static const char *const pairs[] = {"//", "**", "==", "!=", "<=", ">="};
    for (size_t i = 0; i < FR_COUNT_OF(pairs); i++)
        if (has(lex, lex->at, pairs[i])) return 2;
    size_t end = lex->at;
    if (fr_jinja_is_one_of(fr_jinja_next_char(lex->source, &end), "+-*/%~[](){}<>=.:|,")) return 1;
    fr_jinja_fail(lex->vm, "unexpected character '%.*s'", (int)(end - lex->at),
                  lex->source.data + lex->at);
}

static void lex_tag(lexer *lex)
{
    const bool print = has(lex, lex->at, "{{");
    const char *closer = print ? "}}" : "%}";
    const int first_line = lex->vm->line;
    emit_spelling(lex, print ? TOKEN_OPEN_PRINT : TOKEN_OPEN_TAG, skip_opener(lex, lex->at));
    for (int braces = 0;;) {
        advance_to(lex, skip_while(lex, lex->at, fr_jinja_is_space));
        if (lex->at == lex->source.size) {
            lex->vm->line = first_line;
            fr_jinja_fail(lex->vm, "a tag has no closing '%s'", closer);
        }
        const size_t end = braces > 0 ? 0 : match_close(lex, lex->at, closer);
        if (end) {
            emit(lex, TOKEN_CLOSE, fr_jinja_string(closer), end);
            return;
        }
        const char c = lex->source.data[lex->at];
        const size_t word_end = skip_while(lex, lex->at, fr_jinja_is_word);
        if (fr_jinja_is_digit((uint8_t)c))
            lex_number(lex);
        else if (word_end > lex->at)
            emit_spelling(lex, TOKEN_WORD, word_end);
        else if (c == '"' || c == '\'')
            lex_string(lex);
        else
            emit_spelling(lex, TOKEN_PUNCTUATION, lex->at + punctuation_size(lex));
        braces += (c == '{') - (c == '}');
    }
}

/* A copy with "\n" for every kind of line end, and without the last one. */
static jinja_value unify_line_ends(jinja_vm *vm, const char *source)
{
    char *copy = fr_jinja_alloc(vm, strlen(source) + 1, 1);
    size_t size = 0;
    for (const char *c = source; *c; c++)
        if (c[0] != '\r' || c[1] != '\n') copy[size++] = (char)(*c == '\r' ? '\n' : *c);
    if (size > 0 && copy[size - 1] == '\n') copy[--size] = 0;
    return fr_jinja_bytes(copy, size);
}

const jinja_token *fr_jinja_lex(jinja_vm *vm, const char *source)
{
    lexer lex = {.vm = vm, .source = unify_line_ends(vm, source)};
    const char *text = lex.source.data;
    vm->line = 1;
    for (;;) {
        size_t tag = lex.at;
        while (text[tag] &&
               !(text[tag] == '{' && fr_jinja_is_one_of((uint8_t)text[tag + 1], "{%#")))
            tag++;
        emit_text_before(&lex, tag);
        if (!text[tag]) break;
        const size_t raw = match_bare_tag(&lex, tag, "raw");
        if (raw && (has(&lex, raw, "%}") || has(&lex, raw, "-%}")))
            lex_raw(&lex, raw);
        else if (text[tag + 1] == '#')
            skip_comment(&lex);
        else
            lex_tag(&lex);
    }
    emit_spelling(&lex, TOKEN_END, lex.at);
    return lex.tokens;
}

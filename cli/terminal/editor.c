#include "cli/terminal/editor.h"

#include <errno.h>
#include <histedit.h>
#include <locale.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <wchar.h>

#include "base/alloc.h"
#include "base/buffer.h"
#include "cli/terminal/signals.h"

enum { HISTORY_SIZE = 500 };

struct editor {
    EditLine *line;
    History *past;
    fr_buffer message;
    bool in_quotes; /* the message has opened """ and not closed it */
    bool abandoned;
};

static char *prompt(EditLine *line)
{
    editor *e = NULL;
    el_get(line, EL_CLIENTDATA, &e);
    return e->message.size ? ". " : "> ";
}

/* The terminal brackets a paste with escape sequences, so its line ends need not send it. */
static unsigned char read_paste(EditLine *line, int key)
{
    (void)key;
    for (wchar_t c[2] = {0}; el_wgetc(line, c) == 1;) {
        if (c[0] == L'\033') {
            while (c[0] != L'~' && el_wgetc(line, c) == 1) continue;
            break;
        }
        if (c[0] == L'\r') c[0] = L'\n';
        el_winsertstr(line, c);
    }
    return CC_REFRESH;
}

/* While editing, Ctrl-C is a key: as a signal it would be lost if it came between two reads. */
static unsigned char abandon(EditLine *line, int key)
{
    (void)key;
    editor *e = NULL;
    el_get(line, EL_CLIENTDATA, &e);
    e->abandoned = true;
    return CC_EOF;
}

static void bracket_pastes(bool on)
{
    const char *terminal = getenv("TERM");
    if (isatty(STDERR_FILENO) && terminal && strcmp(terminal, "dumb") != 0)
        fputs(on ? "\033[?2004h" : "\033[?2004l", stderr);
}

fr_status open_editor(editor **opened, fr_error *error)
{
    /* Models speak UTF-8, whatever the locale says. The second name is that of macOS. */
    if (!setlocale(LC_CTYPE, "C.UTF-8") && !setlocale(LC_CTYPE, "UTF-8")) setlocale(LC_CTYPE, "");
    editor *e = *opened = fr_alloc_zeroed(1, sizeof *e);
    if (e) e->line = el_init("forerun", stdin, stderr, stderr);
    if (e) e->past = history_init();
    if (!e || !e->line || !e->past) {
        close_editor(e);
        return fr_fail_memory(error);
    }
    history(e->past, &(HistEvent){0}, H_SETSIZE, HISTORY_SIZE);
    el_set(e->line, EL_CLIENTDATA, e);
    el_set(e->line, EL_PROMPT, prompt);
    el_set(e->line, EL_EDITOR, "emacs");
    el_set(e->line, EL_SIGNAL, 1);
    el_set(e->line, EL_HIST, history, e->past);
    el_set(e->line, EL_ADDFN, "read-paste", "Insert pasted text", read_paste);
    el_set(e->line, EL_BIND, "\033[200~", "read-paste", NULL);
    el_set(e->line, EL_BIND, "\033[3~", "ed-delete-next-char", NULL);
    el_set(e->line, EL_BIND, "^W", "ed-delete-prev-word", NULL);
    el_set(e->line, EL_ADDFN, "abandon", "Start the message again", abandon);
    el_set(e->line, EL_BIND, "^C", "abandon", NULL);
    el_set(e->line, EL_SETTY, "-d", "-intr", NULL);
    el_source(e->line, NULL);
    return FR_OK;
}

void close_editor(editor *e)
{
    if (!e) return;
    if (e->line) el_end(e->line);
    if (e->past) history_end(e->past);
    fr_buffer_free(&e->message);
    fr_free(e);
}

/* ---- Messages of several lines ---- */

static const char QUOTES[] = "\"\"\"";

enum { QUOTES_SIZE = sizeof QUOTES - 1 };

static bool has_odd_quotes(const char *text)
{
    bool odd = false;
    for (; (text = strstr(text, QUOTES)); text += QUOTES_SIZE) odd = !odd;
    return odd;
}

/* The size of a quoted text up to its closing marks, or SIZE_MAX while it has none. A last line
 * that has them in pairs is a docstring. */
static size_t size_if_closed(const char *text)
{
    size_t end = strlen(text);
    while (end > 0 && strchr(" \t\n", text[end - 1])) end--;
    if (end < QUOTES_SIZE || memcmp(text + end - QUOTES_SIZE, QUOTES, QUOTES_SIZE) != 0)
        return SIZE_MAX;
    size_t line = end;
    while (line > 0 && text[line - 1] != '\n') line--;
    return has_odd_quotes(text + line) ? end - QUOTES_SIZE : SIZE_MAX;
}

/* Marks that have a line to themselves take it along. */
static void strip_quotes(fr_buffer *message, size_t opening, size_t size)
{
    const char *text = message->data + opening + QUOTES_SIZE;
    if (size && text[size - 1] == '\n') size--;
    if (size && *text == '\n') text++, size--;
    memmove(message->data + opening, text, size);
    fr_buffer_truncate(message, opening + size);
}

/* Adds a line or a paste, and returns whether the message is whole. */
static bool take_line(editor *e, const char *line, text_start_fn *text_start, bool *is_quoted)
{
    fr_buffer *message = &e->message;
    const bool is_first = message->size == 0;
    size_t size = strlen(line);
    while (size > 0 && (line[size - 1] == '\n' || line[size - 1] == '\r')) size--;
    fr_buffer_append(message, line, size);
    const char *text = fr_buffer_text(message);

    const size_t opening = text_start(text);
    size_t quoted_size = SIZE_MAX;
    if (is_first || e->in_quotes) {
        const bool opens = strncmp(text + opening, QUOTES, QUOTES_SIZE) == 0;
        if (opens) quoted_size = size_if_closed(text + opening + QUOTES_SIZE);
        /* Pasted code may start with a whole docstring, which is no quotation of the rest. */
        e->in_quotes = opens && quoted_size == SIZE_MAX && (!is_first || has_odd_quotes(text));
    }
    const bool is_closed = quoted_size != SIZE_MAX;
    const bool is_continued = !e->in_quotes && size > 0 && line[size - 1] == '\\';
    if (is_continued) fr_buffer_truncate(message, message->size - 1);
    if (is_continued || e->in_quotes) {
        fr_buffer_putc(message, '\n');
        return false;
    }
    if (text[strspn(text, " \t\n")]) history(e->past, &(HistEvent){0}, H_ENTER, text);
    if (is_closed) strip_quotes(message, opening, quoted_size);
    *is_quoted = is_closed && opening == 0;
    return true;
}

static const char *read_lines(editor *e, text_start_fn *text_start, bool *is_quoted)
{
    fr_buffer *message = &e->message;
    fr_buffer_free(message);
    while (!asked_to_leave()) {
        int count = 0;
        bracket_pastes(true);
        errno = 0;
        e->abandoned = false;
        const char *line = el_gets(e->line, &count);
        const bool interrupted = e->abandoned || (count < 0 && errno == EINTR);
        bracket_pastes(false);
        if (line && !take_line(e, line, text_start, is_quoted)) continue;
        const char *text = fr_buffer_text(message);
        if (line && text[strspn(text, " \t\n")]) return text;
        if (!line) fputc('\n', stderr);
        if (!line && !interrupted) return NULL;
        fr_buffer_free(message);
    }
    return NULL;
}

const char *read_message(editor *e, text_start_fn *text_start, bool *is_quoted)
{
    set_waiting_for_keys(true);
    const char *message = read_lines(e, text_start, is_quoted);
    set_waiting_for_keys(false);
    return asked_to_leave() ? NULL : message;
}

#include "cli/terminal/report.h"

#include <ctype.h>
#include <inttypes.h>
#include <math.h>
#include <stdarg.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/system.h"
#include "base/text.h"
#include "forerun_tools.h"

enum { LONGEST_NOTE = 16 << 10 };

static const double QUIET_MS = 500;
static const double REDRAW_MS = 100;
static const double LOG_MS = 5000;

static struct {
    double next_ms; /* 0 while nothing is under way */
    bool drawn;
    char logged[256]; /* the last job to end, or wait to begin */
} progress;

static void write_safely(FILE *out, const char *text, size_t size, bool keep_layout)
{
    if (size && !isatty(fileno(out))) {
        fwrite(text, 1, size, out);
        return;
    }
    char piece[1024];
    for (size_t at = 0; at < size; fputs(piece, out))
        at += fr_text_escape(piece, sizeof piece, text + at, size - at, keep_layout);
}

void write_text(FILE *out, const char *text, size_t size)
{
    write_safely(out, text, size, true);
}

void write_name(FILE *out, const char *name)
{
    write_safely(out, name, strlen(name), false);
}

void clear_progress(void)
{
    if (progress.drawn) fputs("\r\033[K", stderr);
    progress.drawn = false;
    progress.next_ms = 0;
}

void note(const char *format, ...)
{
    char line[LONGEST_NOTE];
    va_list values;
    va_start(values, format);
    vsnprintf(line, sizeof line, format, values);
    va_end(values);
    flockfile(stderr);
    clear_progress();
    fputs(NOTE_START, stderr);
    write_name(stderr, line);
    fputc('\n', stderr);
    funlockfile(stderr);
}

/* The first of its spellings; but a syntax error starts with its grammar's, which must be plain. */
static const char *flag_of(const char *name)
{
    if (strcmp(name, "model") == 0) return "-m";
    const fr_setting *s = fr_setting_find(name);
    if (!s || !s->flags) return NULL;
    return s->group == FR_ABOUT_GRAMMAR ? strstr(s->flags, "--") : s->flags;
}

/* The size of a quotation that opens here, or 0. An apostrophe inside a word ends none. */
static size_t quotation_size(const char *text)
{
    if (*text != '\'' && *text != '"') return 0;
    const char *end = strchr(text + 1, *text);
    while (end && isalnum((unsigned char)end[1])) end = strchr(end + 1, *text);
    return end ? (size_t)(end + 1 - text) : 0;
}

/* Only the first `ours` bytes may name settings, and only in words of their own outside quotes. */
static message_text put_flags(const char *message, size_t ours)
{
    message_text out = {""};
    for (size_t at = 0, size = 0; message[at] && size + 1 < sizeof out.text;) {
        const char *rest = message + at;
        const bool opens_word = at < ours && (at == 0 || strchr(" (", rest[-1]));
        char name[48];
        int name_size = 0;
        if (opens_word) sscanf(rest, "`%47[a-z_]`%n", name, &name_size);
        const char *flag = name_size ? flag_of(name) : NULL;
        const size_t taken =
            flag ? (size_t)name_size : FR_MAX(1, opens_word ? quotation_size(rest) : 0);
        size += (size_t)snprintf(out.text + size, sizeof out.text - size, "%.*s",
                                 (int)(flag ? strcspn(flag, " ") : taken), flag ? flag : rest);
        at += taken;
    }
    return out;
}

message_text with_flags(const char *message)
{
    return put_flags(message, SIZE_MAX);
}

void note_warning(void *unused, const char *warning)
{
    (void)unused;
    note("warning: %s", with_flags(warning).text);
}

int report_error(const fr_error *error)
{
    /* After saying where, such a message may be a file's own words, as a template's refusal is. */
    const bool is_about_input = error->status == FR_ERR_MALFORMED;
    note("%s", put_flags(error->message, strcspn(error->message, is_about_input ? ":" : "")).text);
    switch (error->status) {
    case FR_ERR_ARGUMENT:
    case FR_ERR_MALFORMED:
    case FR_ERR_UNSUPPORTED:
    case FR_ERR_NOT_FOUND:
    case FR_ERR_LIMIT: return EXIT_BAD_INPUT;
    default: return EXIT_FAILED;
    }
}

size_text format_bytes(uint64_t bytes)
{
    static const char *const UNITS[] = {"KiB", "MiB", "GiB", "TiB"};
    double amount = (double)bytes / 1024;
    size_t unit = 0;
    for (; amount >= 1024 && unit < 3; unit++) amount /= 1024;
    size_text size;
    snprintf(size.text, sizeof size.text, "%.*f %s", amount < 100 ? 1 : 0, amount, UNITS[unit]);
    return size;
}

size_text format_count(uint64_t count)
{
    const double millions = (double)count / 1e6;
    size_text size;
    snprintf(size.text, sizeof size.text, "%.3g %s", millions < 1000 ? millions : millions / 1000,
             millions < 1000 ? "M" : "B");
    return size;
}

size_text format_moment(double seconds)
{
    static const struct {
        const char *name;
        double seconds;
    } UNITS[] = {{"second", 1},  {"minute", 60},        {"hour", 3600},
                 {"day", 86400}, {"month", 30 * 86400}, {"year", 365 * 86400}};
    size_t unit = 0;
    while (unit + 1 < FR_COUNT_OF(UNITS) && fabs(seconds) >= 2 * UNITS[unit + 1].seconds) unit++;
    const double amount = round(fabs(seconds) / UNITS[unit].seconds);
    size_text moment;
    snprintf(moment.text, sizeof moment.text, "%.0f %s%s %s", amount, UNITS[unit].name,
             amount == 1 ? "" : "s", seconds > 0 ? "from now" : "ago");
    return moment;
}

/* A terminal gives one line to a read, so none of the next is taken from a line editor. */
bool confirm(const char *question)
{
    fprintf(stderr, "%s [y/N] ", question);
    char line[4096], word[8] = "", more[2] = "";
    const ssize_t size = read(STDIN_FILENO, line, sizeof line - 1);
    line[FR_MAX(size, 0)] = '\0';
    if (!strchr(line, '\n')) fputc('\n', stderr);
    return sscanf(line, "%7s %1s", word, more) == 1 &&
           (strcasecmp(word, "y") == 0 || strcasecmp(word, "yes") == 0);
}

/* Ends and waits are reported again and again, and logged once. */
static bool is_news(const char *what)
{
    if (strncmp(progress.logged, what, sizeof progress.logged - 1) == 0) return false;
    snprintf(progress.logged, sizeof progress.logged, "%s", what);
    return true;
}

bool show_progress(void *unit, const char *what, uint64_t done, uint64_t total)
{
    const bool terminal = isatty(STDERR_FILENO);
    if (total == 0) {
        if (fr_progress_is_notice(what) && is_news(what)) note("%s", what);
        return true;
    }
    const double now = fr_now_ms();
    if (progress.next_ms == 0) progress.next_ms = now + QUIET_MS;
    if (!terminal && done >= total) {
        if (!is_news(what)) return true;
    } else if (now < progress.next_ms) {
        return true;
    }
    progress.next_ms = now + (terminal ? REDRAW_MS : LOG_MS);
    progress.drawn = terminal;
    size_text whole = format_bytes(total);
    if (unit) snprintf(whole.text, sizeof whole.text, "%" PRIu64 " %s", total, (const char *)unit);
    char name[49];
    snprintf(name, sizeof name, "%s", what);
    if (terminal) fputc('\r', stderr);
    write_name(stderr, name);
    fprintf(stderr, ": %.0f%% of %s%s", 100 * (double)done / (double)total, whole.text,
            terminal ? "\033[K" : "\n");
    return true;
}

fr_status print_line(fr_buffer *line, fr_error *error)
{
    fr_buffer_putc(line, '\n');
    const bool failed = line->failed;
    if (!failed) write_text(stdout, line->data, line->size);
    fr_buffer_free(line);
    return failed ? fr_fail_memory(error) : FR_OK;
}

fr_status print_json(fr_json value, fr_error *error)
{
    fr_json_writer json = {.spaced = true};
    FR_PUT_ITEM(&json, value);
    return print_line(&json.text, error);
}

placement_text format_placement(const fr_model_info *m)
{
    char cache[80] = "", host[48] = "";
    if (m->expert_cache_bytes) {
        snprintf(cache, sizeof cache, ", with a cache of %s for their experts",
                 format_bytes(m->expert_cache_bytes).text);
    }
    if (m->gpu_layers < m->layers)
        snprintf(host, sizeof host, ", and %d on the CPU", m->layers - m->gpu_layers);
    placement_text line;
    snprintf(line.text, sizeof line.text, "%d of %d layers on %s (%s of its %s%s)%s", m->gpu_layers,
             m->layers, m->device, format_bytes(m->device_bytes).text,
             format_bytes(m->device_budget).text, cache, host);
    return line;
}

/* The help, the man page and the answers to the scripts in shells/, all from the lists of flags. */
#include <ctype.h>
#include <string.h>

#include "base/buffer.h"
#include "cli/args/arguments.h"
#include "cli/terminal/report.h"
#include "forerun_tools.h"

enum { HELP_COLUMN = 32 };

static const char *heading_of(const flag *f)
{
    if (!f->setting) return NULL;
    switch (fr_setting_find(f->setting)->group) {
    case FR_ABOUT_HUB: return NULL;
    case FR_ABOUT_LOADING: return "Loading";
    case FR_ABOUT_ENGINE: return "The engine";
    case FR_ABOUT_DRAFTING: return "Speculative decoding";
    case FR_ABOUT_CHAT: return "Chat";
    case FR_ABOUT_ADAPTERS: return "Adapters";
    case FR_ABOUT_GRAMMAR: return "Grammars";
    case FR_ABOUT_ANSWER: return "The answer and its samplers";
    }
    return NULL;
}

/* Its help, with what the setting's row adds. */
static message_text describe(const flag *f)
{
    const fr_setting *s = f->setting ? fr_setting_find(f->setting) : NULL;
    fr_buffer text = {0};
    fr_buffer_puts(&text, f->help);
    for (size_t i = 0; s && strcmp(s->name, "spec") == 0 && fr_drafter_name(i); i++)
        fr_buffer_printf(&text, "%s%s", i ? "," : ": ", fr_drafter_name(i));
    if (f->list || (s && s->is_list)) fr_buffer_puts(&text, "; may be repeated");
    if (s && f->help != s->help) s = NULL; /* the command has its own words for it */
    if (s && s->default_text) {
        fr_buffer_printf(&text, " (default: %s)", s->default_text);
    } else if (s && (s->type == FR_SETTING_INTEGER || s->type == FR_SETTING_NUMBER)) {
        fr_buffer_printf(&text, " (default: %g)", s->default_number);
    }
    const message_text described = with_flags(fr_buffer_text(&text));
    fr_buffer_free(&text);
    return described;
}

/* ---- --help ---- */

void print_overview(const command *const *commands, const char *group, FILE *out)
{
    fputs("usage: forerun COMMAND [FLAGS]\n\nRuns open language models on this machine.\n\n", out);
    for (const command *const *c = commands; *c; c++) {
        if (!group || is_in_group(*c, group))
            fprintf(out, "  %-15s%s\n", (*c)->name, (*c)->summary);
    }
    fputs("\n'forerun COMMAND --help' lists a command's flags.\n", out);
}

void print_help(const arguments *a)
{
    const command *c = a->command;
    printf("usage: forerun %s %s\n\n%s.\n\n", c->name, c->usage, c->summary);
    const char *heading = NULL;
    for (const flag *f = a->flags; f < a->flags + a->flag_count; f++) {
        if (!f->help) continue;
        if (heading_of(f) && heading_of(f) != heading) printf("\n%s:\n", heading = heading_of(f));
        const char *names = f->names;
        int width = 0;
        for (size_t size; (size = next_name(&names)) > 0; names += size)
            width += printf("%s%.*s", width ? ", " : "  ", (int)size, names);
        if (f->value_name) width += printf(" %s", f->value_name);
        printf("%*s%s\n", width + 2 < HELP_COLUMN ? HELP_COLUMN - width : 2, "", describe(f).text);
    }
}

/* ---- The man page ---- */

static const char OPENING[] =
    ".nh\n.ad l\n"
    ".SH NAME\nforerun \\- run open language models on this machine\n"
    ".SH SYNOPSIS\n.B forerun\n.I COMMAND\n.RI [ FLAGS ]\n"
    ".SH DESCRIPTION\n"
    "Every pass over a model's weights also checks a tree of guessed tokens, which makes the "
    "answer come sooner and changes none of it.\n.PP\n"
    "A MODEL is a GGUF file, a Hugging Face folder, a name from \\fBforerun list\\fR, or "
    "owner/repo[:quant], which is downloaded unless it is in the cache.\n"
    "Results go to standard output; progress, statistics and errors go to standard error.\n";

static const char ENVIRONMENT[] =
    ".SH ENVIRONMENT\n"
    ".TP\n.BR HF_HOME \", \" HF_HUB_CACHE\nWhere downloads are kept.\n"
    ".TP\n.BR HF_ENDPOINT \", \" HF_TOKEN\nThe hub or a mirror, and the access token for it.\n"
    ".TP\n.BR OLLAMA_MODELS \", \" FORERUN_REGISTRY\nOllama's store, and a mirror of its "
    "registry.\n"
    ".TP\n.B HF_HUB_OFFLINE\nWhen 1, never use the network.\n"
    ".TP\n.B OLLAMA_HOST\nThe server that \\fBps\\fR and \\fBstop\\fR ask.\n"
    ".TP\n.B XDG_DATA_HOME\nWhere a chat's /save keeps conversations, in forerun/chats.\n"
    ".PP\nFor\n.BR serve ,\nthese stand for flags:\n.PP\n.nf\n";

static const char CLOSING[] =
    ".fi\n.SH EXIT STATUS\n"
    ".TP\n0\nSuccess.\n"
    ".TP\n1\nThe job failed, or the answer is \\(lqno\\(rq.\n"
    ".TP\n2\nBad usage or bad input.\n"
    ".TP\n130\nCtrl\\-C stopped a single answer.\n"
    ".SH SEE ALSO\nThe rest of the manual is in share/doc/forerun, under the same prefix.\n";

static void put_escaped(const char *text, size_t size)
{
    fputs("\\&", stdout); /* or a leading dot would be a request */
    for (const char *c = text; c < text + size; c++) {
        const char *escape = *c == '-' ? "\\-" : *c == '\\' ? "\\e" : *c == '\'' ? "\\(aq" : NULL;
        if (escape)
            fputs(escape, stdout);
        else
            putchar(*c);
    }
}

static void put_between(const char *before, const char *text, const char *after)
{
    fputs(before, stdout);
    put_escaped(text, strlen(text));
    fputs(after, stdout);
}

static void put_flag(const flag *f)
{
    const char *names = f->names;
    const char *separator = ".TP\n";
    for (size_t size; (size = next_name(&names)) > 0; names += size, separator = ", ") {
        printf("%s\\fB", separator);
        put_escaped(names, size);
        fputs("\\fR", stdout);
    }
    if (f->value_name) put_between(" \\fI", f->value_name, "\\fR");
    put_between("\n", describe(f).text, "\n");
}

/* Most settings serve several commands, so neighbours with the same commands share a heading. */
static void put_settings(const command *const *commands)
{
    arguments a;
    unsigned previous = 0; /* a bit for each command */
    const fr_setting *s;
    for (size_t row = 0; (s = fr_setting_at(row)); row++) {
        unsigned takers = 0;
        for (size_t i = 0; commands[i]; i++) {
            list_flags(commands[i], &a);
            for (size_t j = 0; j < a.flag_count; j++)
                takers |= (unsigned)(a.flags[j].setting == s->name) << i;
        }
        if (!takers) continue;
        for (size_t i = 0; takers != previous && commands[i]; i++) {
            const bool is_first = takers % (1U << i) == 0, is_last = takers >> i == 1;
            if (takers >> i & 1)
                put_between(is_first ? ".SS For " : ", ", commands[i]->name, is_last ? "\n" : "");
        }
        put_flag(&(flag){s->flags, s->value_name, s->help, .setting = s->name});
        previous = takers;
    }
}

void print_manual(const command *const *commands)
{
    printf(".TH FORERUN 1 \"\" \"forerun %s\"\n%s.SH COMMANDS\n", fr_version(), OPENING);
    for (const command *const *c = commands; *c; c++) {
        put_between(".TP\n\\fB", (*c)->name, "\\fR ");
        put_between("", (*c)->usage, "\n");
        put_between("", (*c)->summary, ".\n.RS\n");
        arguments a;
        list_flags(*c, &a);
        for (const flag *f = a.flags; f < a.flags + a.flag_count; f++) {
            if (f->help && !f->setting) put_flag(f);
        }
        puts(".RE");
    }
    puts(".SH SETTINGS");
    put_settings(commands);
    fputs(ENVIRONMENT, stdout);
    for (const variable *v = LLAMA_VARIABLES; v->name; v++) {
        printf("%-33s", v->name);
        put_between("", v->flag, v->negated ? ", when off\n" : "\n");
    }
    fputs(CLOSING, stdout);
}

/* ---- Completions ---- */

static void offer(const char *typed, const char *word, size_t size, const char *help)
{
    if (strlen(typed) <= size && strncmp(typed, word, strlen(typed)) == 0)
        printf("%.*s\t%s\n", (int)size, word, help);
}

static void offer_first_words(const command *const *commands, const char *typed)
{
    for (size_t i = 0; commands[i]; i++) {
        const char *name = commands[i]->name;
        const size_t size = strcspn(name, " ");
        bool offered = false;
        for (size_t j = 0; j < i; j++) offered |= strncmp(commands[j]->name, name, size + 1) == 0;
        const char *help = name[size] ? "Takes a second word" : commands[i]->summary;
        if (!offered) offer(typed, name, size, help);
    }
}

/* A name comes from a file, so one that a shell would read as more than a word is left out. */
static void offer_models(const char *typed)
{
    static const char PLAIN[] =
        "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._-+:/";
    fr_store_listing *listing = NULL;
    if (fr_store_list(NULL, &listing, NULL) != FR_OK) return;
    for (const fr_stored_model *m = listing->models; m < listing->models + listing->count; m++) {
        if (!m->name[strspn(m->name, PLAIN)])
            offer(typed, m->name, strlen(m->name), format_bytes(m->bytes).text);
    }
    fr_store_listing_free(listing);
}

static bool complete_value(const flag *f, const char *typed)
{
    const char *choices = f->value_name;
    if (strstr(choices, "MODEL")) offer_models(typed);
    if (strstr(choices, "FILE") || strstr(choices, "MODEL") || strstr(choices, "DIR")) return false;
    for (size_t size; strchr(f->value_name, '|') && (size = next_name(&choices)) > 0;
         choices += size) {
        if (!isupper((unsigned char)*choices)) offer(typed, choices, size, f->help);
    }
    return true;
}

/* `words` are the whole ones after the command's name, and the one being typed follows them. */
static bool complete_argument(const command *c, char **words, size_t count)
{
    arguments a;
    list_flags(c, &a);
    const char *typed = words[count];
    bool has_model = false;
    for (size_t i = 0; i < count; i++) {
        const flag *f = find_flag(&a, words[i]);
        has_model |= words[i][0] != '-' || (f && f->input == &a.model);
        if (!f || !f->value_name || f->value_is_optional) continue;
        if (++i == count) return complete_value(f, typed);
    }
    const bool wants_model = model_may_lead(c) && !has_model;
    if (*typed != '-' && (c->names_models || wants_model)) {
        offer_models(typed);
        return !wants_model;
    }
    if (*typed != '-' && (*typed || c->most_operands > 1)) return false;
    for (const flag *f = a.flags; f < a.flags + a.flag_count; f++) {
        const char *names = f->help ? f->names : NULL;
        for (size_t size; (size = next_name(&names)) > 0; names += size)
            offer(typed, names, size, describe(f).text);
    }
    return true;
}

bool print_completions(const command *const *commands, char **words)
{
    size_t length = 0;
    while (words[length]) length++;
    const char *typed = length ? words[length - 1] : "";
    if (length <= 1) {
        offer_first_words(commands, typed);
        return true;
    }
    for (size_t i = 0; commands[i]; i++) {
        const command *c = commands[i];
        const char *second = is_in_group(c, words[0]) ? c->name + strlen(words[0]) + 1 : NULL;
        const size_t named = (size_t)match_name(c, words);
        if (second && length == 2)
            offer(typed, second, strlen(second), c->summary);
        else if (named)
            return complete_argument(c, words + named, length - named - 1);
    }
    return true;
}

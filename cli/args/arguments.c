#include "cli/args/arguments.h"

#include <assert.h>
#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/alloc.h"
#include "base/buffer.h"
#include "cli/terminal/report.h"

/* ---- Names ---- */

const char *usual_name(const char *word)
{
    static const char *const NAMES[][2] = {{"show", "info"}, {"ls", "list"}, {"start", "serve"}};
    for (size_t i = 0; i < FR_COUNT_OF(NAMES); i++) {
        if (strcmp(word, NAMES[i][0]) == 0) return NAMES[i][1];
    }
    return word;
}

bool is_in_group(const command *c, const char *word)
{
    return strncmp(c->name, word, strlen(word)) == 0 && c->name[strlen(word)] == ' ';
}

int match_name(const command *c, char **words)
{
    const size_t first = strcspn(c->name, " ");
    const char *word = usual_name(words[0]);
    if (strlen(word) != first || strncmp(word, c->name, first) != 0) return 0;
    if (!c->name[first]) return 1;
    return words[1] && strcmp(words[1], c->name + first + 1) == 0 ? 2 : 0;
}

size_t typing_distance(const char *typed, const char *meant, size_t meant_size)
{
    const size_t size = strlen(typed);
    if (size >= LONGEST_NAME || meant_size >= LONGEST_NAME) return SIZE_MAX;
    size_t row[LONGEST_NAME];
    for (size_t j = 0; j <= meant_size; j++) row[j] = j;
    for (size_t i = 0; i < size; i++) {
        size_t diagonal = row[0]++;
        for (size_t j = 1; j <= meant_size; j++) {
            const size_t replaced = diagonal + (typed[i] != meant[j - 1]);
            diagonal = row[j];
            row[j] = FR_MIN(replaced, FR_MIN(row[j], row[j - 1]) + 1);
        }
    }
    return row[meant_size] <= FR_MIN(2, (size + 1) / 2) ? row[meant_size] : SIZE_MAX;
}

size_t next_name(const char **names)
{
    if (!*names) return 0;
    *names += strspn(*names, " |");
    return strcspn(*names, " |");
}

bool lists_name(const char *names, const char *name)
{
    for (size_t size; (size = next_name(&names)) > 0; names += size) {
        if (size == strlen(name) && memcmp(names, name, size) == 0) return true;
    }
    return false;
}

flag *find_flag(arguments *a, const char *name)
{
    for (flag *f = a->flags; f < a->flags + a->flag_count; f++) {
        if (lists_name(f->names, name) || lists_name(f->other_names, name) ||
            lists_name(f->undoing_names, name))
            return f;
    }
    return NULL;
}

static fr_status refuse_flag(const arguments *a, const char *name, fr_error *error)
{
    const char *advice = advice_on_flag(a->command, name);
    if (advice) return fr_fail(error, FR_ERR_ARGUMENT, "unknown flag '%s'; %s", name, advice);
    size_t least = SIZE_MAX;
    const char *nearest = NULL;
    for (const flag *f = a->flags; f < a->flags + a->flag_count && strlen(name) > 3; f++) {
        const char *lists[] = {f->names, f->other_names, f->undoing_names};
        for (const char **names = lists; names < lists + FR_COUNT_OF(lists); names++) {
            for (size_t size; (size = next_name(names)) > 0; *names += size) {
                const size_t distance = typing_distance(name, *names, size);
                if (distance < least) nearest = *names;
                least = FR_MIN(least, distance);
            }
        }
    }
    if (nearest) {
        return fr_fail(error, FR_ERR_ARGUMENT, "unknown flag '%s'; did you mean %.*s?", name,
                       (int)strcspn(nearest, " "), nearest);
    }
    return fr_fail(error, FR_ERR_ARGUMENT, "unknown flag '%s'; see 'forerun %s --help'", name,
                   a->command->name);
}

/* ---- A command's flags ---- */

void add_flag(arguments *a, flag f, flag *before)
{
    assert(a->flag_count < MAX_FLAGS);
    flag *end = a->flags + a->flag_count++;
    if (before) memmove(before + 1, before, (size_t)(end - before) * sizeof f);
    *(before ? before : end) = f;
}

static void add_setting(arguments *a, const fr_setting *s)
{
    const flag *own = a->command->flags;
    while (own && (own->names || own->setting) && !lists_name(own->setting, s->name)) own++;
    const bool is_named = own && own->setting;
    const bool in_group =
        (s->group & a->command->groups) && !lists_name(a->command->left_out, s->name);
    if (!s->flags || !(is_named || in_group)) return;
    add_flag(a,
             (flag){s->flags, s->value_name, is_named && own->help ? own->help : s->help,
                    .setting = s->name},
             NULL);
}

void list_flags(const command *c, arguments *a)
{
    *a = (arguments){.command = c};
    if (c->groups & FR_ABOUT_HUB) {
        add_flag(a,
                 (flag){"-m --model", "MODEL",
                        "a GGUF file, a Hugging Face folder, owner/repo[:quant], or a name from "
                        "'forerun list'",
                        .input = &a->model},
                 NULL);
    }
    for (const flag *f = c->flags; f && (f->names || f->setting); f++) {
        assert(!f->setting || fr_setting_find(f->setting));
        if (!f->setting) add_flag(a, *f, NULL);
    }
    add_flag(a, (flag){"-h --help", NULL, "show this help", .on = &a->help}, NULL);
    for (size_t i = 0; fr_setting_at(i); i++) add_setting(a, fr_setting_at(i));
    add_llama_flags(a);
}

/* ---- Values ---- */

static fr_status read_integer(const arguments *a, const flag *f, const char *value,
                              int32_t *integer, fr_error *error)
{
    const int32_t most = f->most ? f->most : INT32_MAX;
    char *end = NULL;
    errno = 0;
    const long number = strtol(value, &end, 10);
    if (end == value || *end || errno || number < f->least || number > most) {
        return fr_fail(error, FR_ERR_ARGUMENT, "%s expects a whole number from %d to %d, not '%s'",
                       a->given_as, f->least, most, value);
    }
    *integer = (int32_t)number;
    return FR_OK;
}

static fr_status append(text_list *list, const char *text, fr_error *error)
{
    if (!FR_RESERVE(list->items, list->capacity, list->count + 1)) return fr_fail_memory(error);
    list->items[list->count++] = text;
    return FR_OK;
}

fr_status refuse_as(const char *typed, const fr_error *refusal, fr_error *error)
{
    const char *rest = refusal->message[0] == '`' ? strchr(refusal->message + 1, '`') : NULL;
    return fr_fail(error, refusal->status, "%s%s", rest ? typed : "",
                   rest ? rest + 1 : refusal->message);
}

static fr_status set_setting(arguments *a, const flag *f, const char *value, fr_error *error)
{
    const fr_setting *s = fr_setting_find(f->setting);
    char bytes[24];
    if (value && s->type == FR_SETTING_UNSIGNED && strstr(f->names, "-mib")) {
        int32_t mib = 0;
        FR_TRY(read_integer(a, f, value, &mib, error));
        snprintf(bytes, sizeof bytes, "%" PRIu64, (uint64_t)mib << 20);
        value = bytes;
    }
    fr_error refusal;
    if (fr_settings_set(a->settings, s->name, value, &refusal) == FR_OK) return FR_OK;
    const char *name =
        s->is_list && strrchr(f->names, ' ') ? strrchr(f->names, ' ') + 1 : a->given_as;
    return refuse_as(name, &refusal, error);
}

fr_status store_value(arguments *a, const flag *f, const char *value, fr_error *error)
{
    if (f->setting) return set_setting(a, f, value, error);
    if (f->list) return append(f->list, value, error);
    if (f->integer) return read_integer(a, f, value, f->integer, error);
    if (f->on) *f->on = strcmp(value, "true") == 0;
    if (f->text) *f->text = value;
    if (f->input) *f->input = value;
    return FR_OK;
}

fr_status give_flag(arguments *a, flag *f, const char *name, const char *value, fr_error *error)
{
    f->value = value;
    snprintf(a->given_as, sizeof a->given_as, "%s", name);
    return (f->translate ? f->translate : store_value)(a, f, value, error);
}

/* ---- The words of a command line ---- */

static bool takes_only_one(const flag *f)
{
    const fr_setting *s = f->setting ? fr_setting_find(f->setting) : NULL;
    if (!s || s->is_list) return f->input != NULL;
    return s->type == FR_SETTING_PATH || s->group == FR_ABOUT_GRAMMAR ||
           strcmp(s->name, "chat_template") == 0;
}

/* Reads the flag at `*next`, and its value, and moves past them. */
static fr_status read_flag(arguments *a, char ***next, fr_error *error)
{
    const char *word = *(*next)++;
    char name[LONGEST_NAME];
    snprintf(name, sizeof name, "%.*s", (int)strcspn(word, "="), word);
    for (char *c = name; *c; c++) {
        if (*c == '_') *c = '-';
    }
    flag *f = find_flag(a, name);
    if (!f) return refuse_flag(a, name, error);
    if (f->is_ignored) note("warning: %s has no meaning here and is ignored", name);

    const char *value = strchr(word, '=') ? strchr(word, '=') + 1 : NULL;
    if (!f->value_name) {
        if (value && !f->is_ignored)
            return fr_fail(error, FR_ERR_ARGUMENT, "%s takes no value", name);
        value = lists_name(f->undoing_names, name) ? "false" : "true";
    } else if (!value && f->value_is_optional) {
        value = **next && lists_name(f->value_name, **next) ? *(*next)++ : "true";
    } else if (!value) {
        if (!**next) return fr_fail(error, FR_ERR_ARGUMENT, "%s needs a value", name);
        value = *(*next)++;
    }
    if (f->value && takes_only_one(f) && strcmp(f->value, value) != 0) {
        return fr_fail(error, FR_ERR_ARGUMENT,
                       "%s is given twice, as '%.200s' and as '%.200s', but takes only one", name,
                       f->value, value);
    }
    f->is_typed = true;
    return give_flag(a, f, name, value, error);
}

bool model_may_lead(const command *c)
{
    return (c->groups & FR_ABOUT_HUB) && !c->most_operands && !c->model_needs_flag;
}

static fr_status give_operand(arguments *a, const char *name, const char *value, fr_error *error)
{
    flag *f = find_flag(a, name);
    f->is_typed = true;
    return give_flag(a, f, name, value, error);
}

/* Only now is it known whether a flag has named the model. */
static fr_status settle_operands(arguments *a, fr_error *error)
{
    const command *c = a->command;
    const char *const *words = a->operands.items;
    const size_t count = a->operands.count;
    size_t used = FR_MIN(count, c->most_operands);
    if (count && model_may_lead(c) && !a->model)
        FR_TRY(give_operand(a, "-m", words[used++], error));
    if (used == count) return FR_OK;
    if (!c->takes_prompt || find_flag(a, "-p")->value)
        return fr_fail(error, FR_ERR_ARGUMENT, "unexpected argument '%s'; usage: forerun %s %s",
                       words[used], c->name, c->usage);
    fr_buffer prompt = {0};
    for (size_t i = used; i < count; i++)
        fr_buffer_printf(&prompt, "%s%s", i > used ? " " : "", words[i]);
    FR_TRY(fr_buffer_finish(&prompt, &a->joined_words, error));
    return give_operand(a, "-p", a->joined_words.data, error);
}

/* A prompt may open with a bullet or a negative number. */
static bool is_flag(const command *c, const char *word)
{
    if (word[0] != '-' || !word[1]) return false;
    return !c->takes_prompt || !(word[1] == ' ' || isdigit((unsigned char)word[1]));
}

fr_status parse_arguments(const command *c, char **argv, arguments *a, fr_error *error)
{
    list_flags(c, a);
    FR_TRY(fr_settings_create(&a->settings, error));
    char **next = argv;
    while (*next && strcmp(*next, "--") != 0) {
        if (is_flag(c, *next))
            FR_TRY(read_flag(a, &next, error));
        else
            FR_TRY(append(&a->operands, *next++, error));
    }
    while (*next && *++next) FR_TRY(append(&a->operands, *next, error));
    if (a->help) return FR_OK;
    FR_TRY(settle_operands(a, error));
    for (const flag *f = a->flags; f < a->flags + a->flag_count; f++) {
        if (f->is_typed && f->ignores_variables) return FR_OK;
    }
    return finish_llama_flags(a, error);
}

void free_arguments(arguments *a)
{
    for (const flag *f = a->flags; f < a->flags + a->flag_count; f++) {
        if (f->list) fr_free(f->list->items);
    }
    fr_free(a->operands.items);
    fr_settings_free(a->settings);
    fr_text_free(&a->model_in_hub);
    fr_text_free(&a->joined_words);
}

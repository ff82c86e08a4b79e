/* arguments.h - the command line. A command's flags are its own few, those that the library's table
 * gives for the settings that it takes, and llama.cpp's for the same things. One list of them
 * drives the parser, the help, the man page and the shells' completions. */
#pragma once

#include <stdio.h>

#include "base/error.h"

typedef struct arguments arguments;

typedef struct text_list {
    const char **items;
    size_t count;
    size_t capacity;
} text_list;

typedef struct flag {
    const char *names;      /* separated by spaces */
    const char *value_name; /* NULL for a switch */
    const char *help;       /* NULL hides the flag */

    /* Where its value goes: to one of these at most. */
    const char *setting; /* whose row supplies the three above, unless there is a `help` here */
    bool *on;
    const char **text;  /* the last one counts */
    const char **input; /* or an output, which a second must not displace */
    text_list *list;
    int32_t *integer;
    int32_t least;
    int32_t most; /* 0 is no limit */

    bool ignores_variables; /* once it is typed, none is read */

    /* Mostly llama_compat.c sets these. */
    const char *other_names;
    const char *undoing_names; /* turn a switch off again */
    bool is_ignored;
    bool value_is_optional; /* it then is one of those in `value_name`, or "true" */
    /* Takes the value in store_value's place. */
    fr_status (*translate)(arguments *a, const struct flag *f, const char *value, fr_error *error);

    /* The parser sets these. */
    const char *value; /* the last one, or NULL; a switch's is "true" or "false" */
    bool is_typed;     /* and not from a variable */
} flag;

typedef struct command {
    const char *name; /* one word or two */
    const char *usage;
    const char *summary;
    const flag *flags;    /* its own and single settings, up to a {0}; or NULL */
    unsigned groups;      /* of the settings that it takes whole; FR_ABOUT_HUB also brings -m */
    const char *left_out; /* the names of those among them that it does not take; or NULL */
    /* With none, a command that has -m takes a first word for that. */
    size_t most_operands;
    bool model_needs_flag; /* but not this one, since a file of another kind would be meant */
    bool takes_prompt;     /* the words after the model are its -p */
    bool names_models;     /* its operands do */
    fr_status (*run)(arguments *a, fr_error *error);
} command;

enum { MAX_FLAGS = 256, LONGEST_NAME = 64 };

/* Strings point into argv or the environment. */
struct arguments {
    const command *command;
    flag flags[MAX_FLAGS];
    size_t flag_count;
    char given_as[LONGEST_NAME]; /* the flag or variable whose value is being stored */

    const char *model;
    fr_text model_in_hub; /* owns `model` once a file's name has joined it */
    fr_text joined_words; /* owns the prompt that they make */
    fr_settings *settings;
    text_list operands;
    bool help;
    int exit_status; /* for a command that returns FR_OK and yet has failed */
};

/* ---- arguments.c ---- */

/* Starts `a` afresh with the command's flags. That alone leaves nothing to free. */
void list_flags(const command *c, arguments *a);

/* `before` is one of its flags, or NULL for the end. */
void add_flag(arguments *a, flag f, flag *before);

/* By any of its names. NULL if the command does not take it. */
flag *find_flag(arguments *a, const char *name);

/* Steps through names that are separated by spaces or bars. Returns the next one's size, or 0. */
size_t next_name(const char **names);
bool lists_name(const char *names, const char *name);

/* Whether a first word that is no flag stands for -m. */
bool model_may_lead(const command *c);

/* `argv` ends with NULL. `a` must be freed even if this fails. */
fr_status parse_arguments(const command *c, char **argv, arguments *a, fr_error *error);
void free_arguments(arguments *a);

/* Takes a value as if it had followed the flag. Errors call the flag `name`. */
fr_status give_flag(arguments *a, flag *f, const char *name, const char *value, fr_error *error);
fr_status store_value(arguments *a, const flag *f, const char *value, fr_error *error);

/* Passes on the library's refusal of a setting, under the name that the user typed. */
fr_status refuse_as(const char *typed, const fr_error *refusal, fr_error *error);

/* The command that Ollama's short or other name stands for, or else the word itself. */
const char *usual_name(const char *word);

/* Whether `word` is the first of the command's two, as `ngram` is. */
bool is_in_group(const command *c, const char *word);

/* How many of `words` spell the command's name; 0 if they do not. */
int match_name(const command *c, char **words);

/* Smaller for a likelier slip of the fingers, and SIZE_MAX for none. */
size_t typing_distance(const char *typed, const char *meant, size_t meant_size);

/* ---- llama_compat.c ---- */

/* One of llama-server's environment variables. */
typedef struct variable {
    const char *name;
    const char *flag;
    bool negated; /* the switch is given when the variable is false, rather than true */
    bool guards;  /* an empty value counts, lest a secret that failed to arrive open the server */
} variable;

/* Ends with a NULL name. */
extern const variable LLAMA_VARIABLES[];

void add_llama_flags(arguments *a);

/* After the last word: reads the variables, and settles the flags that depend on others. */
fr_status finish_llama_flags(arguments *a, fr_error *error);

/* ---- missing.c. Each gives a phrase, or NULL for a name that no peer has either. ---- */

const char *advice_on_command(const char *name);
const char *advice_on_flag(const command *c, const char *name);
const char *advice_on_parameter(const char *name);

/* ---- help.c. Lists of commands end with NULL. ---- */

/* Of a group's commands, or with NULL of all. */
void print_overview(const command *const *commands, const char *group, FILE *out);
void print_help(const arguments *a);
void print_manual(const command *const *commands);

/* `words` follow "forerun" on the line, and the last is the one being typed. Prints each way to
 * finish it, with a tab and a description. Returns false if the shell should add files. */
bool print_completions(const command *const *commands, char **words);

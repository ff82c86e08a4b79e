/* syntax.h - a parsed template. */
#pragma once

#include "chat/jinja/template.h"

typedef enum jinja_node_kind {
    /* Expressions */
    NODE_CONSTANT,    /* value */
    NODE_VARIABLE,    /* symbol, with its name in value */
    NODE_LIST,        /* items */
    NODE_TUPLE,       /* items */
    NODE_DICT,        /* items, with keys and values in turn */
    NODE_ATTRIBUTE,   /* left.value */
    NODE_ITEM,        /* left[right] */
    NODE_SLICE,       /* left[items], which are the start, the stop and the step */
    NODE_CALL,        /* left(items) */
    NODE_FILTER,      /* left | builtin(items); a filter of a block has no left */
    NODE_TEST,        /* left is builtin(items) */
    NODE_NOT,         /* not left */
    NODE_SIGN,        /* op left */
    NODE_BINARY,      /* left op right */
    NODE_COMPARISON,  /* left, then the op and right of each of items */
    NODE_AND,         /* left and right */
    NODE_OR,          /* left or right */
    NODE_CONDITIONAL, /* left if condition else right */

    /* Arguments and parameters */
    NODE_KEYWORD,      /* value=right, or symbol=right */
    NODE_SPREAD,       /* *right */
    NODE_SPREAD_NAMED, /* **right */

    /* Statements. An expression among them is printed. */
    NODE_IF,           /* if condition: body, else otherwise */
    NODE_FOR,          /* for left in right if condition: body, else otherwise */
    NODE_SET,          /* set left = right */
    NODE_SET_BLOCK,    /* set left | right: body */
    NODE_FILTER_BLOCK, /* filter right: body */
    NODE_WITH,         /* with items, each an NODE_SET: body */
    NODE_MACRO,        /* macro symbol(items): body */
    NODE_CALL_BLOCK,   /* call left, with the macro right as its caller */
    NODE_BREAK,
    NODE_CONTINUE,
} jinja_node_kind;

/* Variables are numbered. These names always have the first numbers. */
enum { SYMBOL_CALLER, SYMBOL_VARARGS, SYMBOL_KWARGS, SYMBOL_LOOP };

typedef struct jinja_node {
    jinja_node_kind kind;
    int line;
    jinja_operator op;
    bool recursive;   /* of a loop */
    unsigned implied; /* of a macro: a bit for each of caller, varargs and kwargs that it reads */
    size_t symbol;
    jinja_value value;
    const struct jinja_builtin *builtin; /* NULL if no filter or test has the name in value */
    struct jinja_node *left, *right, *condition, *items, *body, *otherwise;
    struct jinja_node *next; /* in a list of items or statements */
} jinja_node;

typedef struct jinja_symbol {
    jinja_value name;
    bool seen_at_top; /* read or set so far, outside all loops and macros */
    bool overwritten; /* first met in an unconditional set, so the caller's value never shows */
} jinja_symbol;

struct jinja_template {
    fr_arena arena;
    const char *name;
    jinja_node *body;
    jinja_symbol *symbols;
    size_t symbol_count;
    jinja_value literals; /* a list of the strings in its expressions */
};

/* parser.h - what the parsers of expressions and of statements share. */
#pragma once

#include "chat/jinja/lexer.h"
#include "chat/jinja/syntax.h"

typedef struct jinja_context {
    bool nested;      /* in a loop, a macro or another block with variables of its own */
    bool conditional; /* in an `if` of that block */
    bool in_loop;
} jinja_context;

typedef struct jinja_parser {
    jinja_vm *vm;
    jinja_template *result;
    const jinja_token *token;
    jinja_dict symbol_numbers;
    size_t symbol_capacity;
    jinja_context context;
    unsigned implied;          /* as in jinja_node, for the macro being read */
    const jinja_node *unknown; /* the first unknown filter or test outside any condition */
    int nesting;
} jinja_parser;

static inline bool fr_jinja_at(const jinja_parser *parser, const char *spelling)
{
    const jinja_token *token = parser->token;
    return (token->kind == TOKEN_WORD || token->kind == TOKEN_PUNCTUATION) &&
           fr_jinja_is(token->value, spelling);
}

static inline bool fr_jinja_accept(jinja_parser *parser, const char *spelling)
{
    if (!fr_jinja_at(parser, spelling)) return false;
    parser->token++;
    return true;
}

/* Adds a node to a list, and returns the list's new end. */
static inline jinja_node **fr_jinja_link(jinja_node **tail, jinja_node *node)
{
    *tail = node;
    return &node->next;
}

_Noreturn void fr_jinja_expected(jinja_parser *parser, const char *wanted);
void fr_jinja_expect(jinja_parser *parser, const char *spelling);
jinja_value fr_jinja_expect_word(jinja_parser *parser);
void fr_jinja_nest(jinja_parser *parser);
jinja_node *fr_jinja_node(jinja_parser *parser, jinja_node_kind kind);
jinja_node *fr_jinja_constant(jinja_parser *parser, jinja_value value);
size_t fr_jinja_intern(jinja_parser *parser, jinja_value name);

/* A node for a variable that is read. */
jinja_node *fr_jinja_variable(jinja_parser *parser, jinja_value name);

jinja_node *fr_jinja_parse_expression(jinja_parser *parser);

/* The same without an inline `if`, for tags in which `if` means something else. */
jinja_node *fr_jinja_parse_disjunction(jinja_parser *parser);

/* One `item`, or a tuple of several that has no brackets of its own. */
jinja_node *fr_jinja_parse_tuple(jinja_parser *parser, jinja_node *(*item)(jinja_parser *parser));

/* What follows a `|`. */
jinja_node *fr_jinja_parse_filter(jinja_parser *parser, jinja_node *input);

/* The whole template. */
jinja_node *fr_jinja_parse_statements(jinja_parser *parser);

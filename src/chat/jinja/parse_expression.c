/* parse_expression.c - expressions, from the tightest binding to the loosest. */
#include "chat/jinja/builtins.h"
#include "chat/jinja/parser.h"
#include "chat/jinja/text.h"

static jinja_node *wrap(jinja_parser *parser, jinja_node_kind kind, jinja_node *left)
{
    jinja_node *node = fr_jinja_node(parser, kind);
    node->left = left;
    return node;
}

/* Whether another item follows in a list that `closer` ends. Takes the comma or the closer. */
static bool more_items(jinja_parser *parser, bool first, const char *closer)
{
    if (fr_jinja_accept(parser, closer)) return false;
    if (first) return true;
    if (!fr_jinja_accept(parser, ",")) fr_jinja_expect(parser, closer);
    return !fr_jinja_accept(parser, closer);
}

static jinja_node *parse_collection(jinja_parser *parser, jinja_node_kind kind, const char *closer)
{
    jinja_node *node = fr_jinja_node(parser, kind);
    for (jinja_node **tail = &node->items; more_items(parser, tail == &node->items, closer);) {
        tail = fr_jinja_link(tail, fr_jinja_parse_expression(parser));
        if (kind != NODE_DICT) continue;
        fr_jinja_expect(parser, ":");
        tail = fr_jinja_link(tail, fr_jinja_parse_expression(parser));
    }
    return node;
}

static jinja_node *parse_primary(jinja_parser *parser)
{
    if (fr_jinja_accept(parser, "true") || fr_jinja_accept(parser, "True"))
        return fr_jinja_constant(parser, fr_jinja_bool(true));
    if (fr_jinja_accept(parser, "false") || fr_jinja_accept(parser, "False"))
        return fr_jinja_constant(parser, fr_jinja_bool(false));
    if (fr_jinja_accept(parser, "none") || fr_jinja_accept(parser, "None"))
        return fr_jinja_constant(parser, fr_jinja_none());
    if (parser->token->kind == TOKEN_WORD) return fr_jinja_variable(parser, parser->token++->value);
    if (parser->token->kind == TOKEN_NUMBER)
        return fr_jinja_constant(parser, parser->token++->value);
    if (parser->token->kind == TOKEN_STRING) {
        jinja_value text = fr_jinja_string("");
        while (parser->token->kind == TOKEN_STRING)
            fr_jinja_put(parser->vm, &text, parser->token++->value);
        fr_jinja_push(parser->vm, &parser->result->literals, text);
        return fr_jinja_constant(parser, text);
    }
    if (fr_jinja_accept(parser, "[")) return parse_collection(parser, NODE_LIST, "]");
    if (fr_jinja_accept(parser, "{")) return parse_collection(parser, NODE_DICT, "}");
    if (!fr_jinja_accept(parser, "(")) fr_jinja_expected(parser, "an expression");
    jinja_node *node = fr_jinja_at(parser, ")")
                           ? fr_jinja_node(parser, NODE_TUPLE)
                           : fr_jinja_parse_tuple(parser, fr_jinja_parse_expression);
    fr_jinja_expect(parser, ")");
    return node;
}

static jinja_node *parse_argument(jinja_parser *parser)
{
    const jinja_token *token = parser->token;
    jinja_node *node;
    if (fr_jinja_accept(parser, "*")) {
        node = fr_jinja_node(parser, NODE_SPREAD);
    } else if (fr_jinja_accept(parser, "**")) {
        node = fr_jinja_node(parser, NODE_SPREAD_NAMED);
    } else if (token->kind == TOKEN_WORD && token[1].kind == TOKEN_PUNCTUATION &&
               fr_jinja_is(token[1].value, "=")) {
        node = fr_jinja_node(parser, NODE_KEYWORD);
        node->value = token->value;
        parser->token += 2;
    } else {
        return fr_jinja_parse_expression(parser);
    }
    node->right = fr_jinja_parse_expression(parser);
    return node;
}

/* What follows the opening bracket of a call. */
static jinja_node *parse_arguments(jinja_parser *parser, jinja_node *call)
{
    bool named = false;
    for (jinja_node **tail = &call->items; more_items(parser, tail == &call->items, ")");) {
        jinja_node *argument = parse_argument(parser);
        if (named && argument->kind < NODE_KEYWORD)
            fr_jinja_fail(parser->vm, "a positional argument follows a named one");
        named |= argument->kind >= NODE_KEYWORD;
        tail = fr_jinja_link(tail, argument);
    }
    return call;
}

static jinja_node *parse_slice_part(jinja_parser *parser)
{
    if (fr_jinja_at(parser, ":") || fr_jinja_at(parser, "]"))
        return fr_jinja_constant(parser, fr_jinja_none());
    return fr_jinja_parse_expression(parser);
}

static jinja_node *parse_subscript(jinja_parser *parser, jinja_node *object)
{
    jinja_node *node = wrap(parser, NODE_ITEM, object);
    jinja_node *first = fr_jinja_at(parser, ":")
                            ? fr_jinja_constant(parser, fr_jinja_none())
                            : fr_jinja_parse_tuple(parser, fr_jinja_parse_expression);
    if (fr_jinja_accept(parser, ":")) {
        node->kind = NODE_SLICE;
        node->items = first;
        first->next = parse_slice_part(parser);
        first->next->next = fr_jinja_accept(parser, ":")
                                ? parse_slice_part(parser)
                                : fr_jinja_constant(parser, fr_jinja_none());
    } else {
        node->right = first;
    }
    fr_jinja_expect(parser, "]");
    return node;
}

static jinja_node *parse_postfix(jinja_parser *parser, jinja_node *node)
{
    for (;;) {
        if (fr_jinja_accept(parser, "(")) {
            node = parse_arguments(parser, wrap(parser, NODE_CALL, node));
        } else if (fr_jinja_accept(parser, "[")) {
            node = parse_subscript(parser, node);
        } else if (!fr_jinja_accept(parser, ".")) {
            return node;
        } else if (parser->token->kind == TOKEN_NUMBER) {
            node = wrap(parser, NODE_ITEM, node);
            node->right = parse_primary(parser);
        } else {
            node = wrap(parser, NODE_ATTRIBUTE, node);
            node->value = fr_jinja_expect_word(parser);
        }
    }
}

/* As in jinja2, an unknown name under a condition is an error only if it is reached. */
static jinja_node *parse_builtin_name(jinja_parser *parser, jinja_node_kind kind, jinja_node *input)
{
    jinja_node *node = wrap(parser, kind, input);
    node->value = fr_jinja_expect_word(parser);
    node->builtin =
        kind == NODE_TEST ? fr_jinja_find_test(node->value) : fr_jinja_find_filter(node->value);
    if (!node->builtin && !parser->context.conditional && !parser->unknown) parser->unknown = node;
    return node;
}

jinja_node *fr_jinja_parse_filter(jinja_parser *parser, jinja_node *input)
{
    jinja_node *node = parse_builtin_name(parser, NODE_FILTER, input);
    return fr_jinja_accept(parser, "(") ? parse_arguments(parser, node) : node;
}

static bool at_bare_argument(const jinja_parser *parser)
{
    const jinja_token_kind kind = parser->token->kind;
    if (kind == TOKEN_WORD)
        return !fr_jinja_at(parser, "else") && !fr_jinja_at(parser, "or") &&
               !fr_jinja_at(parser, "and");
    return kind == TOKEN_STRING || kind == TOKEN_NUMBER || fr_jinja_at(parser, "[") ||
           fr_jinja_at(parser, "{");
}

static jinja_node *parse_test(jinja_parser *parser, jinja_node *input)
{
    const bool negated = fr_jinja_accept(parser, "not");
    jinja_node *node = parse_builtin_name(parser, NODE_TEST, input);
    if (fr_jinja_accept(parser, "("))
        parse_arguments(parser, node);
    else if (at_bare_argument(parser))
        node->items = parse_postfix(parser, parse_primary(parser));
    return negated ? wrap(parser, NODE_NOT, node) : node;
}

/* Takes an operator if it lies between `first` and `last`; otherwise gives OP_COUNT. */
static jinja_operator accept_operator(jinja_parser *parser, jinja_operator first,
                                      jinja_operator last)
{
    for (jinja_operator op = first; op <= last; op++)
        if (fr_jinja_accept(parser, fr_jinja_operator_name(op))) return op;
    return OP_COUNT;
}

static jinja_node *parse_signed(jinja_parser *parser)
{
    const jinja_operator op = accept_operator(parser, OP_ADD, OP_SUBTRACT);
    if (op == OP_COUNT) return parse_postfix(parser, parse_primary(parser));
    fr_jinja_nest(parser);
    jinja_node *node = wrap(parser, NODE_SIGN, parse_signed(parser));
    node->op = op;
    parser->nesting--;
    return node;
}

static jinja_node *parse_filtered(jinja_parser *parser)
{
    for (jinja_node *node = parse_signed(parser);;) {
        if (fr_jinja_accept(parser, "|"))
            node = fr_jinja_parse_filter(parser, node);
        else if (fr_jinja_accept(parser, "is"))
            node = parse_test(parser, node);
        else if (fr_jinja_accept(parser, "("))
            node = parse_arguments(parser, wrap(parser, NODE_CALL, node));
        else
            return node;
    }
}

static jinja_node *parse_binary(jinja_parser *parser, size_t level)
{
    static const jinja_operator levels[][2] = {{OP_ADD, OP_SUBTRACT},
                                               {OP_CONCAT, OP_CONCAT},
                                               {OP_MULTIPLY, OP_MODULO},
                                               {OP_POWER, OP_POWER}};
    if (level == FR_COUNT_OF(levels)) return parse_filtered(parser);
    for (jinja_node *node = parse_binary(parser, level + 1);;) {
        const jinja_operator op = accept_operator(parser, levels[level][0], levels[level][1]);
        if (op == OP_COUNT) return node;
        node = wrap(parser, NODE_BINARY, node);
        node->op = op;
        node->right = parse_binary(parser, level + 1);
    }
}

static jinja_operator accept_comparison(jinja_parser *parser)
{
    const jinja_token *token = parser->token;
    if (!fr_jinja_at(parser, "not") || token[1].kind != TOKEN_WORD ||
        !fr_jinja_is(token[1].value, "in"))
        return accept_operator(parser, OP_EQUAL, OP_IN);
    parser->token += 2;
    return OP_NOT_IN;
}

static jinja_node *parse_comparison(jinja_parser *parser)
{
    jinja_node *first = parse_binary(parser, 0);
    jinja_node *links = NULL;
    jinja_node **tail = &links;
    for (jinja_operator op; (op = accept_comparison(parser)) != OP_COUNT;) {
        jinja_node *link = fr_jinja_node(parser, NODE_BINARY);
        link->op = op;
        link->right = parse_binary(parser, 0);
        tail = fr_jinja_link(tail, link);
    }
    if (!links) return first;
    jinja_node *node = wrap(parser, NODE_COMPARISON, first);
    node->line = links->line;
    node->items = links;
    return node;
}

static jinja_node *parse_negation(jinja_parser *parser)
{
    fr_jinja_nest(parser);
    jinja_node *node = fr_jinja_accept(parser, "not")
                           ? wrap(parser, NODE_NOT, parse_negation(parser))
                           : parse_comparison(parser);
    parser->nesting--;
    return node;
}

static jinja_node *parse_logical(jinja_parser *parser, jinja_node_kind kind, const char *word,
                                 jinja_node *(*operand)(jinja_parser *parser))
{
    jinja_node *node = operand(parser);
    while (fr_jinja_accept(parser, word)) {
        node = wrap(parser, kind, node);
        node->right = operand(parser);
    }
    return node;
}

static jinja_node *parse_conjunction(jinja_parser *parser)
{
    return parse_logical(parser, NODE_AND, "and", parse_negation);
}

jinja_node *fr_jinja_parse_disjunction(jinja_parser *parser)
{
    return parse_logical(parser, NODE_OR, "or", parse_conjunction);
}

jinja_node *fr_jinja_parse_expression(jinja_parser *parser)
{
    const jinja_node *unknown = parser->unknown;
    jinja_node *node = fr_jinja_parse_disjunction(parser);
    while (fr_jinja_accept(parser, "if")) {
        fr_jinja_nest(parser);
        node = wrap(parser, NODE_CONDITIONAL, node);
        node->condition = fr_jinja_parse_disjunction(parser);
        if (fr_jinja_accept(parser, "else")) node->right = fr_jinja_parse_expression(parser);
        parser->unknown = unknown;
        parser->nesting--;
    }
    return node;
}

jinja_node *fr_jinja_parse_tuple(jinja_parser *parser, jinja_node *(*item)(jinja_parser *parser))
{
    jinja_node *first = item(parser);
    if (!fr_jinja_at(parser, ",")) return first;
    jinja_node *tuple = fr_jinja_node(parser, NODE_TUPLE);
    jinja_node **tail = fr_jinja_link(&tuple->items, first);
    while (fr_jinja_accept(parser, ",") && parser->token->kind != TOKEN_CLOSE &&
           !fr_jinja_at(parser, ")"))
        tail = fr_jinja_link(tail, item(parser));
    return tuple;
}

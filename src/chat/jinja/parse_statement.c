/* parse_statement.c - tags and the blocks that they enclose. */
#include "chat/jinja/parser.h"

static jinja_node *parse_body(jinja_parser *parser);

static void close_tag(jinja_parser *parser)
{
    if (parser->token->kind != TOKEN_CLOSE) fr_jinja_expected(parser, "the end of the tag");
    parser->token++;
}

/* Closes the current tag, and reads up to the first word of the tag that ends its block. */
static jinja_node *parse_block(jinja_parser *parser, jinja_context context)
{
    const jinja_context outer = parser->context;
    fr_jinja_accept(parser, ":");
    close_tag(parser);
    parser->context = context;
    fr_jinja_nest(parser);
    jinja_node *body = parse_body(parser);
    parser->nesting--;
    parser->context = outer;
    return body;
}

static jinja_node *parse_scope(jinja_parser *parser, bool in_loop)
{
    return parse_block(parser, (jinja_context){.nested = true, .in_loop = in_loop});
}

static jinja_node *parse_name(jinja_parser *parser, jinja_node_kind kind)
{
    static const char *const constants[] = {"true", "false", "none", "True", "False", "None"};
    for (size_t i = 0; i < FR_COUNT_OF(constants); i++)
        if (fr_jinja_at(parser, constants[i])) fr_jinja_expected(parser, "a name to assign to");
    jinja_node *node = fr_jinja_node(parser, kind);
    node->value = fr_jinja_expect_word(parser);
    node->symbol = fr_jinja_intern(parser, node->value);
    return node;
}

static jinja_node *parse_target(jinja_parser *parser)
{
    if (fr_jinja_accept(parser, "(")) {
        fr_jinja_nest(parser);
        jinja_node *group = fr_jinja_parse_tuple(parser, parse_target);
        parser->nesting--;
        fr_jinja_expect(parser, ")");
        return group;
    }
    jinja_node *name = parse_name(parser, NODE_VARIABLE);
    if (!fr_jinja_accept(parser, ".")) return name;
    jinja_node *attribute = fr_jinja_node(parser, NODE_ATTRIBUTE);
    attribute->left = fr_jinja_variable(parser, name->value);
    attribute->value = fr_jinja_expect_word(parser);
    return attribute;
}

static void note_assignment(jinja_parser *parser, const jinja_node *target)
{
    if (parser->context.nested || target->kind == NODE_ATTRIBUTE) return;
    if (target->kind == NODE_TUPLE) {
        for (const jinja_node *item = target->items; item; item = item->next)
            note_assignment(parser, item);
        return;
    }
    jinja_symbol *symbol = &parser->result->symbols[target->symbol];
    if (!symbol->seen_at_top && !parser->context.conditional) symbol->overwritten = true;
    symbol->seen_at_top = true;
}

static jinja_node *parse_if(jinja_parser *parser)
{
    const jinja_context outer = parser->context;
    parser->context.conditional = true;
    jinja_node *first = NULL;
    jinja_node **branch = &first;
    do {
        jinja_node *node = *branch = fr_jinja_node(parser, NODE_IF);
        node->condition = fr_jinja_parse_tuple(parser, fr_jinja_parse_disjunction);
        node->body = parse_block(parser, parser->context);
        branch = &node->otherwise;
    } while (fr_jinja_accept(parser, "elif"));
    if (fr_jinja_accept(parser, "else")) *branch = parse_block(parser, parser->context);
    fr_jinja_expect(parser, "endif");
    parser->context = outer;
    return first;
}

static jinja_node *parse_for(jinja_parser *parser)
{
    jinja_node *node = fr_jinja_node(parser, NODE_FOR);
    node->left = fr_jinja_parse_tuple(parser, parse_target);
    fr_jinja_expect(parser, "in");
    node->right = fr_jinja_parse_tuple(parser, fr_jinja_parse_disjunction);
    if (fr_jinja_accept(parser, "if")) node->condition = fr_jinja_parse_expression(parser);
    node->recursive = fr_jinja_accept(parser, "recursive");
    node->body = parse_scope(parser, true);
    if (fr_jinja_accept(parser, "else"))
        node->otherwise = parse_scope(parser, parser->context.in_loop && !node->recursive);
    fr_jinja_expect(parser, "endfor");
    return node;
}

static jinja_node *parse_more_filters(jinja_parser *parser, jinja_node *filter)
{
    while (fr_jinja_accept(parser, "|")) filter = fr_jinja_parse_filter(parser, filter);
    return filter;
}

static jinja_node *parse_set(jinja_parser *parser)
{
    jinja_node *node = fr_jinja_node(parser, NODE_SET);
    node->left = fr_jinja_parse_tuple(parser, parse_target);
    if (fr_jinja_accept(parser, "=")) {
        node->right = fr_jinja_parse_tuple(parser, fr_jinja_parse_expression);
    } else {
        node->kind = NODE_SET_BLOCK;
        node->right = parse_more_filters(parser, NULL);
        node->body = parse_scope(parser, parser->context.in_loop);
        fr_jinja_expect(parser, "endset");
    }
    note_assignment(parser, node->left);
    return node;
}

static jinja_node *parse_filter_block(jinja_parser *parser)
{
    jinja_node *node = fr_jinja_node(parser, NODE_FILTER_BLOCK);
    node->right = parse_more_filters(parser, fr_jinja_parse_filter(parser, NULL));
    node->body = parse_scope(parser, parser->context.in_loop);
    fr_jinja_expect(parser, "endfilter");
    return node;
}

static jinja_node *parse_with(jinja_parser *parser)
{
    jinja_node *node = fr_jinja_node(parser, NODE_WITH);
    for (jinja_node **tail = &node->items; parser->token->kind != TOKEN_CLOSE;) {
        if (node->items) fr_jinja_expect(parser, ",");
        jinja_node *set = fr_jinja_node(parser, NODE_SET);
        set->left = fr_jinja_parse_tuple(parser, parse_target);
        fr_jinja_expect(parser, "=");
        set->right = fr_jinja_parse_expression(parser);
        tail = fr_jinja_link(tail, set);
    }
    node->body = parse_scope(parser, parser->context.in_loop);
    fr_jinja_expect(parser, "endwith");
    return node;
}

/* This tag marks text for training, which leaves only its scope. */
static jinja_node *parse_generation(jinja_parser *parser)
{
    jinja_node *node = fr_jinja_node(parser, NODE_WITH);
    node->body = parse_scope(parser, false);
    fr_jinja_expect(parser, "endgeneration");
    return node;
}

static void parse_parameters(jinja_parser *parser, jinja_node *macro)
{
    bool defaults = false;
    fr_jinja_expect(parser, "(");
    for (jinja_node **tail = &macro->items; !fr_jinja_accept(parser, ")");) {
        if (macro->items) fr_jinja_expect(parser, ",");
        jinja_node *parameter = parse_name(parser, NODE_KEYWORD);
        if (fr_jinja_accept(parser, "="))
            parameter->right = fr_jinja_parse_expression(parser);
        else if (defaults)
            fr_jinja_expected(parser, "a default, as the parameter before has");
        defaults = parameter->right != NULL;
        tail = fr_jinja_link(tail, parameter);
    }
}

static void parse_macro_body(jinja_parser *parser, jinja_node *macro, const char *end)
{
    const unsigned outer = parser->implied;
    parser->implied = 0;
    macro->body = parse_scope(parser, false);
    macro->implied = parser->implied;
    parser->implied |= outer;
    for (const jinja_node *parameter = macro->items; parameter; parameter = parameter->next)
        if (parameter->symbol <= SYMBOL_KWARGS) macro->implied &= ~(1U << parameter->symbol);
    fr_jinja_expect(parser, end);
}

static jinja_node *parse_macro(jinja_parser *parser)
{
    jinja_node *node = parse_name(parser, NODE_MACRO);
    note_assignment(parser, node);
    parse_parameters(parser, node);
    parse_macro_body(parser, node, "endmacro");
    return node;
}

static jinja_node *parse_call_block(jinja_parser *parser)
{
    jinja_node *node = fr_jinja_node(parser, NODE_CALL_BLOCK);
    node->right = fr_jinja_node(parser, NODE_MACRO);
    node->right->value = fr_jinja_string("caller");
    if (fr_jinja_at(parser, "(")) parse_parameters(parser, node->right);
    node->left = fr_jinja_parse_expression(parser);
    if (node->left->kind != NODE_CALL) fr_jinja_expected(parser, "a call");
    parse_macro_body(parser, node->right, "endcall");
    return node;
}

static jinja_node *parse_jump(jinja_parser *parser)
{
    const jinja_value word = parser->token[-1].value;
    if (!parser->context.in_loop)
        fr_jinja_fail(parser->vm, "'%.*s' outside a loop", JINJA_SHOW(word));
    return fr_jinja_node(parser, fr_jinja_is(word, "break") ? NODE_BREAK : NODE_CONTINUE);
}

static jinja_node *parse_tag(jinja_parser *parser)
{
    static const struct {
        const char *word;
        jinja_node *(*parse)(jinja_parser *parser);
    } tags[] = {
        {"if", parse_if},
        {"for", parse_for},
        {"set", parse_set},
        {"filter", parse_filter_block},
        {"with", parse_with},
        {"generation", parse_generation},
        {"macro", parse_macro},
        {"call", parse_call_block},
        {"break", parse_jump},
        {"continue", parse_jump},
        {"print", fr_jinja_parse_expression},
    };
    parser->vm->line = parser->token->line;
    const jinja_value word = fr_jinja_expect_word(parser);
    for (size_t i = 0; i < FR_COUNT_OF(tags); i++)
        if (fr_jinja_is(word, tags[i].word)) return tags[i].parse(parser);
    fr_jinja_unsupported(parser->vm, "the tag '%.*s' is not supported", JINJA_SHOW(word));
}

static bool at_block_end(const jinja_parser *parser)
{
    const jinja_value word = parser->token->value;
    if (fr_jinja_at(parser, "else") || fr_jinja_at(parser, "elif")) return true;
    return parser->token->kind == TOKEN_WORD && word.size >= 3 && memcmp(word.data, "end", 3) == 0;
}

static jinja_node *parse_body(jinja_parser *parser)
{
    jinja_node *body = NULL;
    for (jinja_node **tail = &body; parser->token->kind != TOKEN_END;) {
        const jinja_token *token = parser->token++;
        if (token->kind == TOKEN_TEXT) {
            tail = fr_jinja_link(tail, fr_jinja_constant(parser, token->value));
            continue;
        }
        const bool print = token->kind == TOKEN_OPEN_PRINT;
        if (!print && at_block_end(parser)) break;
        tail = fr_jinja_link(tail, print ? fr_jinja_parse_tuple(parser, fr_jinja_parse_expression)
                                         : parse_tag(parser));
        close_tag(parser);
    }
    return body;
}

jinja_node *fr_jinja_parse_statements(jinja_parser *parser)
{
    jinja_node *body = parse_body(parser);
    if (parser->token->kind != TOKEN_END) fr_jinja_expected(parser, "a tag that opens a block");
    return body;
}

#include "chat/jinja/parser.h"

#include "base/utf8.h"
#include "chat/jinja/builtins.h"

void fr_jinja_expected(jinja_parser *parser, const char *wanted)
{
    jinja_vm *vm = parser->vm;
    vm->line = parser->token->line;
    if (parser->token->kind == TOKEN_END)
        fr_jinja_fail(vm, "expected %s, found the end of the template", wanted);
    const jinja_value found = fr_jinja_str(vm, parser->token->value);
    fr_jinja_fail(vm, "expected %s, found '%.*s'", wanted, JINJA_SHOW(found));
}

void fr_jinja_expect(jinja_parser *parser, const char *spelling)
{
    if (fr_jinja_accept(parser, spelling)) return;
    char *quoted = fr_jinja_alloc(parser->vm, strlen(spelling) + 3, 1);
    quoted[0] = '\'';
    *stpcpy(quoted + 1, spelling) = '\'';
    fr_jinja_expected(parser, quoted);
}

jinja_value fr_jinja_expect_word(jinja_parser *parser)
{
    if (parser->token->kind != TOKEN_WORD) fr_jinja_expected(parser, "a name");
    return parser->token++->value;
}

void fr_jinja_nest(jinja_parser *parser)
{
    parser->vm->line = parser->token->line;
    if (++parser->nesting > JINJA_MAX_NESTING)
        fr_jinja_stop(parser->vm, FR_ERR_LIMIT, "tags or brackets are nested more than %d deep",
                      JINJA_MAX_NESTING);
}

jinja_node *fr_jinja_node(jinja_parser *parser, jinja_node_kind kind)
{
    jinja_node *node = fr_jinja_alloc(parser->vm, 1, sizeof *node);
    node->kind = kind;
    node->line = parser->token->line;
    return node;
}

jinja_node *fr_jinja_constant(jinja_parser *parser, jinja_value value)
{
    jinja_node *node = fr_jinja_node(parser, NODE_CONSTANT);
    node->value = value;
    /* Threads share a constant, so it must have no store that rendering could extend. */
    if (value.kind == KIND_STRING) node->value.text_store = NULL;
    return node;
}

size_t fr_jinja_intern(jinja_parser *parser, jinja_value name)
{
    jinja_template *result = parser->result;
    const jinja_value *known = fr_jinja_dict_find(parser->vm, &parser->symbol_numbers, name);
    if (known) return (size_t)known->integer;
    result->symbols = fr_jinja_grow(parser->vm, result->symbols, result->symbol_count,
                                    &parser->symbol_capacity, sizeof *result->symbols);
    result->symbols[result->symbol_count].name = name;
    fr_jinja_dict_set(parser->vm, &parser->symbol_numbers, name,
                      fr_jinja_int((int64_t)result->symbol_count));
    return result->symbol_count++;
}

jinja_node *fr_jinja_variable(jinja_parser *parser, jinja_value name)
{
    jinja_node *node = fr_jinja_node(parser, NODE_VARIABLE);
    node->value = name;
    node->symbol = fr_jinja_intern(parser, name);
    if (node->symbol <= SYMBOL_KWARGS) parser->implied |= 1U << node->symbol;
    if (!parser->context.nested) parser->result->symbols[node->symbol].seen_at_top = true;
    return node;
}

typedef struct compilation {
    const char *source;
    jinja_template *result;
} compilation;

static void compile(jinja_vm *vm, void *user)
{
    static const char *const fixed_symbols[] = {"caller", "varargs", "kwargs", "loop"};
    const compilation *job = user;
    jinja_parser parser = {.vm = vm, .result = job->result, .token = fr_jinja_lex(vm, job->source)};
    for (size_t i = 0; i < FR_COUNT_OF(fixed_symbols); i++)
        fr_jinja_intern(&parser, fr_jinja_string(fixed_symbols[i]));
    const size_t name_size = strlen(vm->name) + 1;
    job->result->name = memcpy(fr_jinja_alloc(vm, name_size, 1), vm->name, name_size);
    job->result->literals = fr_jinja_list();
    job->result->body = fr_jinja_parse_statements(&parser);
    if (parser.unknown) {
        vm->line = parser.unknown->line;
        fr_jinja_no_builtin(vm, parser.unknown->kind == NODE_TEST ? "test" : "filter",
                            parser.unknown->value);
    }
}

fr_status fr_jinja_compile(const char *source, const char *name, jinja_template **compiled,
                           fr_error *error)
{
    *compiled = NULL;
    if (strncmp(source, "\xEF\xBB\xBF", 3) == 0) source += 3;
    const size_t size = strlen(source), valid = fr_utf8_valid_prefix(source, size);
    if (size > JINJA_MAX_SOURCE)
        return fr_fail(error, FR_ERR_LIMIT, "%s: the template is longer than %d MiB", name,
                       JINJA_MAX_SOURCE >> 20);
    if (valid < size)
        return fr_fail(error, FR_ERR_MALFORMED, "%s: byte %zu is not UTF-8", name, valid + 1);

    compilation job = {source, fr_alloc_zeroed(1, sizeof *job.result)};
    if (!job.result) return fr_fail_memory(error);
    jinja_vm vm;
    fr_jinja_vm_init(&vm, name, size, error);
    const fr_status status = fr_jinja_protect(&vm, compile, &job);
    job.result->arena = vm.arena;
    if (status == FR_OK)
        *compiled = job.result;
    else
        fr_jinja_template_free(job.result);
    return status;
}

void fr_jinja_template_free(jinja_template *compiled)
{
    if (!compiled) return;
    fr_arena_free(&compiled->arena);
    fr_free(compiled);
}

bool fr_jinja_has_literal(const jinja_template *compiled, const char *text)
{
    for (size_t i = 0; i < compiled->literals.count; i++)
        if (fr_jinja_is(compiled->literals.items[i], text)) return true;
    return false;
}

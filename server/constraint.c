/* A grammar that a request spells out, rather than one that its chat format implies. */
#include "base/alloc.h"
#include "prompts.h"

static fr_status read_trigger(const fr_json *item, fr_trigger *trigger, fr_error *error)
{
    int32_t kind = FR_TRIGGER_WORD; /* llama-server numbers them as we do */
    FR_TRY(get_integer(item, "type", FR_TRIGGER_TOKEN, FR_TRIGGER_FULL_PATTERN, &kind, error));
    *trigger = (fr_trigger){(fr_trigger_kind)kind, .token = -1};
    if (kind == FR_TRIGGER_TOKEN)
        return get_integer(item, "token", 0, INT32_MAX, &trigger->token, error);
    const fr_json *value;
    FR_TRY(require_field(item, "value", FR_JSON_STRING, &value, error));
    trigger->text = value->text;
    return FR_OK;
}

static fr_status read_triggers(job *j, fr_grammar_options *options, fr_error *error)
{
    bool lazy = false;
    const fr_json *list;
    FR_TRY(get_bool(j->body, "grammar_lazy", &lazy, error));
    FR_TRY(get_field(j->body, "grammar_triggers", FR_JSON_ARRAY, &list, error));
    if (!lazy) return FR_OK;
    if (!list || list->count == 0)
        return fr_fail(error, FR_ERR_MALFORMED, "grammar_lazy needs grammar_triggers");
    fr_trigger *triggers = fr_arena_alloc(&j->arena, list->count, sizeof *triggers);
    if (!triggers) return fr_fail_memory(error);
    options->triggers = triggers;
    EACH_ITEM (item, list) FR_TRY(read_trigger(item, &triggers[options->trigger_count++], error));
    return FR_OK;
}

/* Leaves `*schema` as it is if the format is plain text. */
static fr_status read_format(const job *j, const fr_json **schema, fr_error *error)
{
    static const fr_json_member TYPE = {"type", 4, {FR_JSON_STRING, .count = 6, .text = "object"}};
    static const fr_json ANY_OBJECT = {FR_JSON_OBJECT, .count = 1, .members = &TYPE};
    const fr_json *format;
    FR_TRY(get_field(j->body, "response_format", FR_JSON_OBJECT, &format, error));
    if (!format || format->count == 0 || field_is(format, "type", "text")) return FR_OK;
    if (!field_is(format, "type", "json_object") && !field_is(format, "type", "json_schema"))
        return fr_fail(error, FR_ERR_MALFORMED,
                       "response_format.type must be text, json_object or json_schema");
    const fr_json *wrapper = fr_json_get(format, "json_schema");
    *schema = fr_json_get(wrapper ? wrapper : format, "schema");
    if (!*schema && field_is(format, "type", "json_schema"))
        return fr_fail(error, FR_ERR_MALFORMED, "response_format.json_schema.schema is missing");
    if (!*schema) *schema = &ANY_OBJECT;
    return FR_OK;
}

typedef struct constraint {
    const char *field;
    fr_grammar_kind kind;
    const fr_json *source; /* NULL if there is none */
} constraint;

static fr_status find_constraint(const job *j, constraint *found, fr_error *error)
{
    static const constraint TEXTS[] = {{"grammar", FR_GRAMMAR_GBNF, NULL},
                                       {"lark", FR_GRAMMAR_LARK, NULL},
                                       {"regex", FR_GRAMMAR_REGEX, NULL}};
    *found =
        (constraint){"json_schema", FR_GRAMMAR_JSON_SCHEMA, fr_json_get(j->body, "json_schema")};
    FR_TRY(read_format(j, &found->source, error));
    for (size_t i = 0; i < FR_COUNT_OF(TEXTS); i++) {
        constraint given = TEXTS[i];
        FR_TRY(get_field(j->body, given.field, FR_JSON_STRING, &given.source, error));
        if (!given.source || given.source->count == 0) continue;
        if (found->source)
            return fr_fail(error, FR_ERR_MALFORMED, "give either %s or %s, not both", found->field,
                           given.field);
        *found = given;
    }
    return FR_OK;
}

fr_status read_constraint(job *j, fr_error *error)
{
    constraint c;
    FR_TRY(find_constraint(j, &c, error));
    if (!c.source) return FR_OK;

    fr_grammar_options options;
    fr_grammar_options_init(&options, sizeof options);
    options.source_name = c.field;
    FR_TRY(read_triggers(j, &options, error));
    fr_buffer source = {0};
    if (c.kind == FR_GRAMMAR_JSON_SCHEMA) {
        put(&source, "%p", c.source);
    } else {
        fr_buffer_append(&source, c.source->text, c.source->count);
    }
    const fr_status status = source.failed
                                 ? fr_fail_memory(error)
                                 : fr_grammar_compile(j->tokenizer, c.kind, source.data,
                                                      source.size, &options, &j->grammar, error);
    fr_buffer_free(&source);
    j->options.grammar = j->grammar;
    return status;
}

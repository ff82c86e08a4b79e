/* The fault sweep over grammars, chat templates and replies. */
#include <string.h>

#include "base/alloc.h"
#include "chat/task.h"
#include "forerun_tools.h"
#include "support/faults.h"
#include "support/micro_model.h"
#include "support/quoted.h"
#include "support/testing.h"

static fr_tokenizer *tokenizer;

static int set_up(void **state)
{
    (void)state;
    return (int)fr_tokenizer_open(micro_folder(MICRO_DENSE), &tokenizer, NULL);
}

static int tear_down(void **state)
{
    (void)state;
    fr_tokenizer_close(tokenizer);
    return 0;
}

typedef struct language {
    const char *name;
    fr_grammar_kind kind;
    const char *source; /* in a schema, single quotes stand for double ones */
    const char *member; /* and here too */
} language;

static const language LANGUAGES[] = {
    {"GBNF", FR_GRAMMAR_GBNF,
     "root ::= list (<think> | \"!\") # a comment\n"
     "list ::= \"[\" (item (\",\" item){0,3})? \"]\"\nitem ::= [^\\[\\],]+ | list",
     "[a,[\u00e9]]!"},
    {"Lark", FR_GRAMMAR_LARK,
     "%llguidance {}\n%import common.INT\n%ignore \" \"\n"
     "start: (NAME | call)~1..2 end <[261-262]>?\ncall: INT \"(\"i %json {\"type\": \"boolean\"}\n"
     "NAME: /[a-z]+/ & ~(\"if\" | \"else\")\nend[lazy]: /[a-c]*;/",
     "ab 1(true;"},
    {"a regex", FR_GRAMMAR_REGEX, "^(?=a)(?i:ab|c)+[\u03b1-\u03c9--[\u03b1]]{1,2}.$", "abC\u03b2."},
    {"a schema of objects", FR_GRAMMAR_JSON_SCHEMA,
     "{'$defs':{'n':{'$anchor':'a','type':['integer','null'],'minimum':3,'maximum':40}},"
     "'properties':{'a':{'$ref':'#/$defs/n'},'b':{'enum':['x',1.5,[{'k':null}]]},'c':{'$ref':'#'}},"
     "'patternProperties':{'^z':{'$ref':'#a'}},'additionalProperties':false,'required':['a'],"
     "'dependentRequired':{'b':['z']},'maxProperties':3}",
     "{'a':7,'b':'x','z':null}"},
    {"a schema of choices", FR_GRAMMAR_JSON_SCHEMA,
     "{'type':'array','minItems':2,'contains':{'const':4},'prefixItems':[{'format':'date'}],"
     "'items':{'oneOf':[{'type':'number','multipleOf':2},{'type':'array','uniqueItems':true,"
     "'items':{'enum':[1,2]}},{'type':'string','pattern':'a+','maxLength':3,'not':{'const':'a'}}]}"
     "}",
     "['2024-02-29',4,'aa',[2,1]]"},
};

typedef struct constraint {
    fr_grammar_kind kind;
    fr_buffer source;
    fr_buffer member;
    fr_grammar *grammar;
} constraint;

static fr_status compile(constraint *c, fr_error *error)
{
    return fr_grammar_compile(tokenizer, c->kind, c->source.data, c->source.size, NULL, &c->grammar,
                              error);
}

static fr_status check_member(const constraint *c, fr_error *error)
{
    fr_match match;
    FR_TRY(fr_grammar_check(c->grammar, c->member.data, c->member.size, &match, NULL, error));
    assert_int_equal(match, FR_MATCH_COMPLETE);
    return FR_OK;
}

/* With equal logits, a token's chance counts the tokens that the mask allows. */
static fr_status walk_member(void *user, uint64_t *digest, fr_error *error)
{
    static const float LOGITS[MICRO_VOCABULARY];
    const constraint *c = user;
    fr_request_options options;
    fr_request_options_init(&options, sizeof options);
    options.grammar = c->grammar;
    options.samplers = "t";
    options.sampled_logprobs = true;
    fr_sampler *sampler = NULL;
    fr_status status =
        fr_sampler_create(tokenizer, MICRO_VOCABULARY, NULL, 0, &options, &sampler, error);
    for (size_t i = 0; status == FR_OK && i < c->member.size; i++) {
        fr_logprob choice = {0};
        status = fr_sampler_choose(sampler, LOGITS, &choice, error);
        *digest = hash_bytes(*digest, &choice, sizeof choice);
        if (status == FR_OK) status = fr_sampler_accept(sampler, (uint8_t)c->member.data[i], error);
    }
    fr_sampler_free(sampler);
    return status;
}

static void prepare_grammar(void *user)
{
    fr_error error;
    assert_ok(compile(user, &error));
}

static void free_grammar(void *user)
{
    fr_grammar_free(((constraint *)user)->grammar);
}

static fr_status compile_and_walk(void *user, uint64_t *digest, fr_error *error)
{
    FR_TRY(compile(user, error));
    fr_status status = check_member(user, error);
    pause_faults();
    if (status == FR_OK) status = walk_member(user, digest, error);
    free_grammar(user);
    return status;
}

/* A grammar keeps its matchers' tables, so a fault in one must not spoil the next. */
static void grammars(void **state)
{
    (void)state;
    for (const language *l = LANGUAGES; l < LANGUAGES + FR_COUNT_OF(LANGUAGES); l++) {
        constraint c = {.kind = l->kind};
        put_json(&c.source, l->source);
        put_json(&c.member, l->member);
        sweep(&(scenario){l->name, &c, .run = compile_and_walk});
        sweep(&(scenario){"its masks", &c, walk_member, prepare_grammar, .after = free_grammar});
        fr_buffer_free(&c.source);
        fr_buffer_free(&c.member);
    }
}

static const char RICH_TEMPLATE[] =
    "{% macro say(m, end='.') %}{{ m.role | upper ~ ': ' + m.content.strip() }}{{ end }}"
    "{% endmacro %}{% set ns = namespace(all=[]) %}"
    "{% for m in messages if m.content is string %}{{ say(m) }}{{ loop.index }}"
    "{% set ns.all = ns.all + m.content.split()[::-1] %}{% endfor %}"
    "{{ ns.all | map('title') | unique | sort | join('-') | replace('a', 'b') }}"
    "{% set block %}{{ {'k': (1, 2.5, none)} }}{{ '%s %03d' % ('x', 7) }}{% endset %}"
    "{{ block | indent(2) }}{{ '{} {a!r}'.format(1, a='z') }}{{ tools | tojson(indent=1) }}"
    "{% for k, v in messages[0] | dictsort %}{{ k * 2 }}{% else %}-{% endfor %}"
    "{{ messages | selectattr('role', 'eq', 'user') | list | length }}{{ range(3) | sum }}"
    "{{ strftime_now('%Y') }}{{ extra }}{{ eos_token }}";

static const char PLAIN_TEMPLATE[] = "{% for m in messages %}{{ m.content }}{% endfor %}<think>";

#define QUESTION "{'role':'user','content':[{'type':'text','text':' go <|end|> now'}]}"
#define CALL_AND_RESULT \
    "{'role':'assistant','reasoning_content':'r','tool_calls':[{'id':'c','type':'function'," \
    "'function':{'name':'f','arguments':'{\\'n\\':7}'}}]}," \
    "{'role':'tool','tool_call_id':'c','content':'8'}"
#define TOOLS "'tools':[{'name':'f','parameters':{'properties':{'n':{'const':7}}}}]"

typedef struct turn {
    const char *format;
    const char *template;
    const char *request;
    const char *answer;
} turn;

static const turn TURNS[] = {
    {"hermes", RICH_TEMPLATE, "{'messages':[" QUESTION "],'chat_template_kwargs':{'b':2}}", "c d"},
    {"generic", PLAIN_TEMPLATE, "{'messages':[" QUESTION "," CALL_AND_RESULT "]," TOOLS "}",
     "a b</think>c d[{\"name\": \"f\", \"arguments\": {\"n\": 7}}]"},
    {"qwen3-coder", PLAIN_TEMPLATE,
     "{'messages':[" QUESTION "],'thinking_budget_tokens':5," TOOLS "}",
     "a b</think>c d<function=f><parameter=n>7</parameter></function>"},
    {"hermes", PLAIN_TEMPLATE,
     "{'messages':[" QUESTION ",{'role':'assistant','content':'a</think>b'}," QUESTION "]," TOOLS
     "}",
     "a b<tool_call>{\"arguments\": {\"n\": 7}, \"name\": \"f\"}</tool_call>"},
    {"glm-4.5", PLAIN_TEMPLATE,
     "{'messages':[" QUESTION "],'tools':[{'name':'f','parameters':{'additionalProperties':true,"
     "'properties':{'set':{'items':{'enum':['a',1]},'uniqueItems':true,'minItems':2},"
     "'word':{'x-grammar':{'syntax':'lark','definition':'start: /w/+'},'$ref':'x'}}}}]}",
     "a b</think><tool_call>f<arg_key>set</arg_key><arg_value>[1,\"a\"]</arg_value>"
     "<arg_key>n</arg_key><arg_value>7</arg_value></tool_call>"},
    {"gemma-4", PLAIN_TEMPLATE, "{'messages':[" QUESTION "]," TOOLS "}",
     "<|channel>thought a b<channel|>c d<|tool_call>call:f{n:7}<tool_call|>"},
    {NULL, PLAIN_TEMPLATE,
     "{'messages':[" QUESTION ",{'role':'assistant','content':'So'}],'grammar':'root ::= [a-z]'}",
     "k"},
};

typedef struct talk {
    const turn *turn;
    fr_buffer request;
} talk;

static void add_message(const fr_message *message, uint64_t *digest)
{
    *digest = hash_bytes(*digest, message->reasoning, message->reasoning_size + 1);
    *digest = hash_bytes(*digest, message->content, message->content_size + 1);
    for (size_t i = 0; i < message->call_count; i++) {
        const fr_tool_call *call = message->calls[i];
        *digest = hash_bytes(*digest, call->id, strlen(call->id));
        *digest = hash_bytes(*digest, call->name, strlen(call->name));
        *digest = hash_bytes(*digest, call->arguments, call->arguments_size);
    }
}

/* How far each of two answers gets shows a grammar that has been loosened. */
static fr_status add_task(const fr_chat_task *task, uint64_t *digest, fr_error *error)
{
    static const char *const WRONG[] = {"</think>[{\"name\": \"f\", \"arguments\": {\"n\": 8}}]",
                                        "</think><function=f>\n<parameter=n>\n8\n</parameter>"};
    const fr_chat_task_info *info = fr_chat_task_get_info(task);
    *digest = hash_bytes(*digest, info->prompt, info->prompt_size);
    *digest = hash_bytes(*digest, info->tokens, info->token_count * sizeof(fr_token));
    *digest = hash_bytes(*digest, info->format, strlen(info->format));
    *digest += task->hooks.steered != NULL;
    for (size_t i = 0; i < info->warning_count; i++)
        *digest = hash_bytes(*digest, info->warnings[i], strlen(info->warnings[i]));
    for (size_t i = 0; info->grammar && i < FR_COUNT_OF(WRONG); i++) {
        fr_match match;
        size_t end;
        FR_TRY(fr_grammar_check(info->grammar, WRONG[i], strlen(WRONG[i]), &match, &end, error));
        *digest = hash_bytes(*digest, &end, sizeof end);
    }
    return FR_OK;
}

static fr_status converse(void *user, uint64_t *digest, fr_error *error)
{
    const talk *t = user;
    fr_chat_options options;
    fr_chat_options_init(&options, sizeof options);
    options.source = t->turn->template;
    options.format = t->turn->format;
    options.template_kwargs = "{\"extra\": 1}";
    options.now = 0;
    fr_chat *chat = NULL;
    fr_chat_task *task = NULL;
    fr_reply *reply = NULL;
    fr_status status = fr_chat_create(tokenizer, &options, &chat, error);
    if (status == FR_OK)
        status = fr_chat_prepare(chat, t->request.data, t->request.size, &task, error);
    if (status == FR_OK) status = add_task(task, digest, error);
    fr_tokens next = {0};
    if (status == FR_OK && !t->turn->format) /* that conversation ends with an answer */
        status = fr_chat_foresee(chat, t->request.data, t->request.size, &next, NULL, error);
    if (next.count) *digest = hash_bytes(*digest, next.ids, next.count * sizeof *next.ids);
    fr_tokens_free(&next);
    if (status == FR_OK) status = fr_reply_create(task, 0, &reply, error);
    for (const char *c = t->turn->answer; status == FR_OK && *c; c++)
        status = fr_reply_push(reply, c, 1, !c[1], error);
    if (status == FR_OK) {
        add_message(fr_reply_message(reply), digest);
        assert_int_equal(fr_reply_message(reply)->call_count, !!strchr(t->turn->answer, '7'));
    }
    fr_reply_free(reply);
    fr_chat_task_free(task);
    fr_chat_free(chat);
    return status;
}

static void chats(void **state)
{
    (void)state;
    for (size_t i = 0; i < FR_COUNT_OF(TURNS); i++) {
        talk t = {.turn = &TURNS[i]};
        put_json(&t.request, TURNS[i].request);
        sweep(&(scenario){TURNS[i].format ? TURNS[i].format : "a detected format", &t,
                          .run = converse});
        fr_buffer_free(&t.request);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(grammars), cmocka_unit_test(chats)};
    return cmocka_run_group_tests(tests, set_up, tear_down);
}

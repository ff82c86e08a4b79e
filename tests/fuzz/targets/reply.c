/* reply.c - answers as they stream, in each format of calls. The parts of an input are a format's
 * name, an answer and, if it wants its own, the request. */
#include <string.h>

#include "base/utf8.h"
#include "fuzz.h"
#include "support/replies.h"

static const char *const FORMATS[] = {
    "gpt-oss",   "gemma-4",          "command-r7b", "deepseek-v4", "deepseek-r1",   "deepseek-v3.1",
    "kimi-k2",   "minimax-m2",       "glm-4.5",     "qwen3-coder", "ministral",     "mistral-nemo",
    "granite-3", "hermes",           "llama-3",     "generic",     "deepseek-v3.2", "nemotron",
    "lfm2",      "llama-4-pythonic", "llama-4",
};

/* It prints no calls, so the history's are written into the content, and make the seeds. They
 * come last. */
static const char TEMPLATE[] =
    "{# <think> [THINK] <|end|> <channel|> <|END_THINKING|> #}"
    "{% for m in messages if m.role != 'assistant' %}{{ m.content }}{% endfor %}@"
    "{% for m in messages if m.role == 'assistant' %}{{ m.content }}{% endfor %}";

static const char REQUEST[] =
    "{\"messages\": [{\"role\": \"user\", \"content\": \"Hi\"},"
    " {\"role\": \"assistant\", \"content\": \"\", \"tool_calls\": ["
    " {\"id\": \"abc123XYZ\", \"function\": {\"name\": \"get\", \"arguments\":"
    " {\"s\": \"é\\n\\\"\", \"n\": -1.5, \"o\": {\"k\": [true, null]}, \"u\": 7}}},"
    " {\"id\": \"abc123XYZ\", \"function\": {\"name\": \"get_all\", \"arguments\": {}}}]},"
    " {\"role\": \"user\", \"content\": \"Again\"}],"
    " \"tools\": [{\"type\": \"function\", \"function\": {\"name\": \"get_all\"}},"
    " {\"type\": \"function\", \"function\": {\"name\": \"get\", \"parameters\": {\"properties\":"
    " {\"s\": {\"type\": \"string\"}, \"n\": {\"type\": \"number\"}, \"o\": {\"type\": \"object\"},"
    " \"u\": {\"type\": [\"string\", \"integer\"]}}}}}]}";

typedef struct setting {
    fr_chat *chat;
    fr_chat_task *task; /* for REQUEST */
} setting;

static const setting *setting_of(size_t format)
{
    static setting settings[FR_COUNT_OF(FORMATS)];
    setting *s = &settings[format];
    if (s->chat) return s;
    fr_chat_options options;
    fr_chat_options_init(&options, sizeof options);
    options.source = TEMPLATE;
    options.format = FORMATS[format];
    fr_error error;
    if (fr_chat_create(NULL, &options, &s->chat, &error) != FR_OK ||
        fr_chat_prepare(s->chat, REQUEST, strlen(REQUEST), &s->task, &error) != FR_OK)
        fuzz_fail(__FILE__, __LINE__, error.message);
    return s;
}

static size_t find_format(fuzz_input name)
{
    for (size_t i = 0; i < FR_COUNT_OF(FORMATS); i++)
        if (fuzz_starts_with(name, FORMATS[i])) return i;
    return fuzz_hash(name) % FR_COUNT_OF(FORMATS);
}

static bool is_allowed(const fr_chat_task *task, const char *answer, size_t size)
{
    const fr_grammar *grammar = fr_chat_task_get_info(task)->grammar;
    fr_error error;
    fr_match match;
    return grammar && SUCCEEDS(fr_grammar_check(grammar, answer, size, &match, NULL, &error)) &&
           match == FR_MATCH_COMPLETE;
}

/* A call that the grammar let a model write must reach the client as JSON. */
static void check_calls(const fr_chat_task *task, const fr_message *message, const char *answer,
                        size_t size)
{
    for (size_t i = 0; i < message->call_count; i++) {
        const fr_tool_call *call = message->calls[i];
        REQUIRE(fuzz_is_json(call->arguments, call->arguments_size) ||
                !is_allowed(task, answer, size));
    }
}

/* Returns whether there was more than content. */
static bool read_answer(const fr_chat_task *task, fuzz_input text)
{
    text.size = fr_utf8_valid_prefix(text.data, text.size); /* as the engine's text is */
    char *answer = fuzz_exact_copy(text);
    fr_reply *reply;
    REQUIRE(fr_reply_create(task, 1, &reply, NULL) == FR_OK);
    REQUIRE(fr_reply_push(reply, answer, text.size, true, NULL) == FR_OK);
    const fr_message *whole = fr_reply_message(reply);

    const uint64_t seed = fuzz_hash(text) >> 16;
    const size_t cut = seed % (text.size + 1), step = 2 + (seed >> 32) % 30;
    REQUIRE(reply_ends_as(reply_in_pieces(task, answer, text.size, 1, 1, whole), whole));
    REQUIRE(reply_ends_as(reply_in_pieces(task, answer, text.size, cut, step, whole), whole));
    check_calls(task, whole, answer, text.size);

    const bool sorted = whole->call_count > 0 || whole->reasoning_size > 0;
    fr_reply_free(reply);
    fr_free(answer);
    return sorted;
}

static bool run(fuzz_input input)
{
    const setting *s = setting_of(find_format(fuzz_take_part(&input)));
    const fuzz_input answer = fuzz_take_part(&input);
    if (!input.size) return read_answer(s->task, answer);
    fr_error error;
    fr_chat_task *task;
    if (!SUCCEEDS(fr_chat_prepare(s->chat, input.data, input.size, &task, &error))) return false;
    read_answer(task, answer);
    fr_chat_task_free(task);
    return true;
}

static void make_seeds(fuzz_corpus *corpus)
{
    for (size_t i = 0; i < FR_COUNT_OF(FORMATS); i++) {
        fr_buffer seed = {0};
        fr_buffer_printf(&seed, "%s" FUZZ_NEXT_PART "%s", FORMATS[i],
                         strrchr(fr_chat_task_get_info(setting_of(i)->task)->prompt, '@') + 1);
        fuzz_add(corpus, seed.data, seed.size);
        fr_buffer_free(&seed);
    }
}

const fuzz_target FUZZ_REPLY = {"reply", run, make_seeds, 1000};

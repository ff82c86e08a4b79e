/* Chat tasks: the cache of grammars, threads, and options. */
#include <pthread.h>
#include <stdio.h>
#include <string.h>

#include "base/alloc.h"
#include "base/quota.h"
#include "chat/jinja/vm.h"
#include "chat/task.h"
#include "sample/task_hooks.h"
#include "support/testing.h"

static fr_status open_chat(const char *format, fr_chat **chat, fr_error *error)
{
    fr_chat_options options;
    fr_chat_options_init(&options, sizeof options);
    options.source = "{% for m in messages %}{{ m.content }}{% endfor %}<think>";
    options.format = format;
    options.template_kwargs = "{\"a\": 1}";
    return fr_chat_create(NULL, &options, chat, error);
}

/* A request whose one tool takes only this number. */
static fr_status prepare(const fr_chat *chat, int number, fr_chat_task **task, fr_error *error)
{
    char request[512];
    snprintf(request, sizeof request,
             "{\"messages\": [{\"role\": \"user\", \"content\": \"Go\"}], \"tools\": [{\"name\": "
             "\"f\", \"parameters\": {\"properties\": {\"n\": {\"const\": %d}}}}]}",
             number);
    return fr_chat_prepare(chat, request, strlen(request), task, error);
}

static const fr_grammar *grammar_of(const fr_chat_task *task)
{
    return fr_chat_task_get_info(task)->grammar;
}

static bool allows(const fr_chat_task *task, int number)
{
    char text[128];
    snprintf(text, sizeof text,
             "</think><tool_call>{\"name\": \"f\", \"arguments\": {\"n\": %d}}</tool_call>",
             number);
    fr_match match = FR_MATCH_FAILED;
    return fr_grammar_check(grammar_of(task), text, strlen(text), &match, NULL, NULL) == FR_OK &&
           match == FR_MATCH_COMPLETE;
}

static void a_grammar_is_reused_and_outlives_its_place_in_the_cache(void **state)
{
    (void)state;
    fr_error error;
    fr_chat *chat;
    fr_chat_task *first, *other;
    assert_ok(open_chat("hermes", &chat, &error));
    assert_ok(prepare(chat, 0, &first, &error));
    for (int number = 0; number <= 20; number++) {
        assert_ok(prepare(chat, number % 20, &other, &error));
        assert_true((grammar_of(other) == grammar_of(first)) == (number == 0));
        fr_chat_task_free(other);
    }
    assert_true(allows(first, 0) && !allows(first, 1));
    fr_chat_task_free(first);
    fr_chat_free(chat);
}

static void the_cache_keeps_to_its_share_of_a_pool(void **state)
{
    (void)state;
    fr_error error;
    fr_chat *chat;
    fr_chat_task *tasks[4];
    assert_ok(open_chat("hermes", &chat, &error));
    fr_quota_pool pool = {.size = 1 << 30};
    fr_quota quota = {.pool = &pool};
    fr_quota_enter(&quota);
    for (int i = 0; i < 4; i++) {
        assert_ok(prepare(chat, i, &tasks[i], &error));
        pool.size = tasks[0]->grammar->bytes * 5 / 2 * FR_QUOTA_CACHE_SHARE;
    }
    fr_quota_enter(NULL);
    for (int i = 0; i < 4; i++) {
        assert_int_equal(tasks[i]->grammar->holders, i < 2 ? 1 : 2);
        fr_chat_task_free(tasks[i]);
    }
    fr_chat_free(chat);
}

static void spin(jinja_vm *vm, void *user)
{
    (void)user;
    fr_jinja_spend(vm, JINJA_STEPS_PER_LOOK);
}

static void a_template_that_allocates_nothing_keeps_its_deadline(void **state)
{
    (void)state;
    fr_quota quota = {&(fr_quota_pool){.size = 1 << 20}, .deadline_ms = 1e-9};
    jinja_vm vm;
    fr_jinja_vm_init(&vm, "template", 0, NULL);
    fr_quota_enter(&quota);
    const fr_status status = fr_jinja_protect(&vm, spin, NULL);
    fr_quota_enter(NULL);
    assert_int_equal(status, FR_ERR_MEMORY);
    assert_int_equal(quota.refusal, FR_REFUSED_AS_LATE);
}

static void owners_share_no_grammar(void **state)
{
    (void)state;
    static const char REQUEST[] =
        "{\"messages\": [{\"role\": \"user\", \"content\": \"Go\"}], \"regex\": \"a+\"}";
    fr_error error;
    fr_chat *chat;
    fr_chat_task *tasks[3];
    assert_ok(open_chat("hermes", &chat, &error));
    for (size_t i = 0; i < FR_COUNT_OF(tasks); i++)
        assert_ok(
            fr_chat_prepare_for(chat, 1 + i % 2, REQUEST, strlen(REQUEST), &tasks[i], &error));
    assert_ptr_not_equal(grammar_of(tasks[0]), grammar_of(tasks[1]));
    assert_ptr_equal(grammar_of(tasks[0]), grammar_of(tasks[2]));
    for (size_t i = 0; i < FR_COUNT_OF(tasks); i++) fr_chat_task_free(tasks[i]);
    fr_chat_free(chat);
}

/* Returns the chat if every task had its own grammar. */
static void *prepare_many(void *chat)
{
    bool right = true;
    for (int i = 0; i < 60 && right; i++) {
        const int number = i * i % 23;
        fr_chat_task *task;
        right = prepare(chat, number, &task, NULL) == FR_OK && allows(task, number) &&
                !allows(task, number + 1);
        fr_chat_task_free(task);
    }
    return right ? chat : NULL;
}

static void threads_share_a_chat(void **state)
{
    (void)state;
    fr_error error;
    fr_chat *chat;
    assert_ok(open_chat("hermes", &chat, &error));
    pthread_t threads[4];
    for (size_t i = 0; i < FR_COUNT_OF(threads); i++)
        assert_int_equal(pthread_create(&threads[i], NULL, prepare_many, chat), 0);
    for (size_t i = 0; i < FR_COUNT_OF(threads); i++) {
        void *result = NULL;
        pthread_join(threads[i], &result);
        assert_ptr_equal(result, chat);
    }
    fr_chat_free(chat);
}

static void bad_options_are_named(void **state)
{
    (void)state;
    fr_error error;
    fr_chat *chat;
    assert_fails(open_chat("hermit", &chat, &error), FR_ERR_ARGUMENT, "hermes, lfm2");
    fr_chat_options options;
    fr_chat_options_init(&options, sizeof options);
    options.source = "";
    options.template_kwargs = "[]";
    assert_fails(fr_chat_create(NULL, &options, &chat, &error), FR_ERR_MALFORMED, "kwargs");
}

static void a_callers_grammar_is_refused_rather_than_dropped(void **state)
{
    (void)state;
    fr_error error;
    fr_chat *chat;
    fr_chat_task *first, *second;
    fr_grammar *own;
    fr_sampler *sampler;
    assert_ok(open_chat("hermes", &chat, &error));
    assert_ok(prepare(chat, 1, &first, &error));
    assert_ok(prepare(chat, 2, &second, &error));
    assert_ok(fr_grammar_compile(NULL, FR_GRAMMAR_REGEX, "7", 1, NULL, &own, &error));

    fr_request_options options;
    fr_request_options_init(&options, sizeof options);
    fr_chat_task_apply(first, &options);
    fr_chat_task_apply(second, &options); /* an earlier turn's grammar is not the caller's own */
    assert_true(options.grammar == grammar_of(second) && !options.task.hooks->refusal);
    options.grammar = own;
    fr_chat_task_apply(first, &options);
    assert_fails(fr_sampler_create(NULL, 8, NULL, 0, &options, &sampler, &error), FR_ERR_ARGUMENT,
                 "cannot be joined");
    fr_grammar_free(own);
    fr_chat_task_free(first);
    fr_chat_task_free(second);
    fr_chat_free(chat);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_cache_keeps_to_its_share_of_a_pool),
        cmocka_unit_test(a_template_that_allocates_nothing_keeps_its_deadline),
        cmocka_unit_test(owners_share_no_grammar),
        cmocka_unit_test(a_grammar_is_reused_and_outlives_its_place_in_the_cache),
        cmocka_unit_test(threads_share_a_chat),
        cmocka_unit_test(a_callers_grammar_is_refused_rather_than_dropped),
        cmocka_unit_test(bad_options_are_named),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

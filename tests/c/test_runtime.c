/* The table of settings, the runtime that it drives, and runtimes that share a host. */
#include <math.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>

#include "base/alloc.h"
#include "runtime/runtime.h"
#include "support/testing.h"
#include "support/tiny_lora.h"
#include "support/tiny_model.h"

enum { PROMPT = 40, MIB = 1 << 20 };

static const char HELLO[] = "{\"messages\": [{\"role\": \"user\", \"content\": \"hi\"}]}";

/* Names and values take turns, up to a NULL. */
static fr_settings *settings_of(const char *const *words)
{
    fr_error error;
    fr_settings *settings = NULL;
    assert_ok(fr_settings_create(&settings, &error));
    for (; *words; words += 2) assert_ok(fr_settings_set(settings, words[0], words[1], &error));
    return settings;
}

#define SETTINGS(...) settings_of((const char *const[]){__VA_ARGS__, NULL})

/* Frees the settings, which the runtime must have copied. */
static fr_runtime *open_with(const char *family, fr_settings *settings,
                             const fr_runtime_options *options)
{
    fr_error error;
    fr_runtime *runtime = NULL;
    assert_ok(fr_settings_set(settings, "no_warm_cache", "true", &error));
    assert_ok(fr_runtime_open(tiny_family_path(family), settings, options, &runtime, &error));
    fr_settings_free(settings);
    return runtime;
}

static uint64_t digest_of(const fr_result *result)
{
    uint64_t digest = result->token_count;
    for (size_t i = 0; i < result->token_count; i++) {
        uint32_t bits;
        memcpy(&bits, &result->logprobs[i], sizeof bits);
        digest = (digest * 1000003 + (uint64_t)result->tokens[i]) * 1000003 + bits;
    }
    return digest;
}

/* Asserts nothing, so that any thread may call it. 0 is a failure. */
static uint64_t answer(fr_runtime *runtime, const fr_settings *settings)
{
    fr_token prompt[PROMPT];
    tiny_prompt(1, prompt, PROMPT);
    fr_completion *completion = NULL;
    if (fr_runtime_complete(runtime, prompt, PROMPT, settings, &completion, NULL)) return 0;
    const fr_result *result = fr_completion_get_info(completion)->result;
    while (!result->finish && fr_runtime_step(runtime, NULL) == FR_OK) {
    }
    const uint64_t digest = result->finish == FR_FINISH_LENGTH ? digest_of(result) : 0;
    fr_completion_free(completion);
    return digest;
}

static bool has_word(const char *list, const char *word, size_t size)
{
    for (; list && *list; list += strcspn(list, " "), list += *list == ' ') {
        if (strcspn(list, " ") == size && memcmp(list, word, size) == 0) return true;
    }
    return false;
}

static bool share_a_word(const char *a, const char *b)
{
    for (; a && *a; a += strcspn(a, " "), a += *a == ' ') {
        if (has_word(b, a, strcspn(a, " "))) return true;
    }
    return false;
}

static void the_table_is_consistent(void **state)
{
    (void)state;
    fr_request_options defaults;
    fr_request_options_init(&defaults, sizeof defaults);
    const fr_setting *s;
    for (size_t i = 0; (s = fr_setting_at(i)); i++) {
        assert_ptr_equal(fr_setting_find(s->name), s);
        assert_non_null(s->help);
        assert_true(!s->flags || (s->type == FR_SETTING_SWITCH) == !s->value_name);
        assert_true(s->group == FR_ABOUT_ANSWER || !(s->fields || s->gguf_key || s->sampler));
        assert_true(!s->gguf_key == !s->config_keys);
        if (s->least < s->most)
            assert_true(s->default_number >= s->least && s->default_number <= s->most);
        if (s->group == FR_ABOUT_ANSWER)
            assert_true((float)fr_setting_value(s, &defaults) == (float)s->default_number);
        for (size_t k = 0; k < i; k++) {
            assert_false(share_a_word(s->flags, fr_setting_at(k)->flags));
            assert_false(share_a_word(s->fields, fr_setting_at(k)->fields));
        }
    }
    assert_null(fr_setting_find("owner")->fields);
    assert_null(fr_setting_find("group")->fields);
}

static void a_bad_value_is_named_and_changes_nothing(void **state)
{
    (void)state;
    static const char *const CASES[][3] = {
        {"temprature", "1", "there is no setting 'temprature'"},
        {"temperature", "hot", "`temperature` expects a number"},
        {"temperature", "1e99", "expects a number"},
        {"temperature", "", "expects a number"},
        {"top_k", "1.5", "`top_k` expects a whole number"},
        {"top_k", "4294967336", "expects a whole number"},
        {"mirostat", "3", "`mirostat` is 3, expected 0 to 2"},
        {"seed", "-2", "below 2^64"},
        {"seed", "18446744073709551616", "below 2^64"},
        {"owner", "-1", "below 2^64"},
        {"ignore_eos", "yes", "true or false"},
        {"kv_type", "q8", "`kv_type` expects f16 or q8_0, not 'q8'"},
        {"reasoning", "", "on, off or auto"},
        {"logit_bias", "12", "a signed bias"},
        {"logit_bias", "12+nan", "a signed bias"},
        {"scaled_loras", "a.gguf", "FILE:SCALE"},
        {"scaled_loras", "a.gguf:inf", "FILE:SCALE"},
    };
    fr_error error;
    fr_settings *settings = SETTINGS("temperature", "0.5");
    fr_setting_values before;
    memcpy(&before, fr_settings_values(settings), sizeof before);
    for (size_t i = 0; i < FR_COUNT_OF(CASES); i++) {
        assert_fails(fr_settings_set(settings, CASES[i][0], CASES[i][1], &error), FR_ERR_ARGUMENT,
                     CASES[i][2]);
        assert_memory_equal(&before, fr_settings_values(settings), sizeof before);
    }
    assert_string_equal(fr_settings_get(settings, "temperature"), "0.5");
    assert_ok(fr_settings_set(settings, "temperature", NULL, &error));
    assert_null(fr_settings_get(settings, "temperature"));
    assert_true(fr_settings_values(settings)->request.temperature == 0.8F);
    fr_settings_free(settings);
}

static void lists_keep_their_order_through_a_copy(void **state)
{
    (void)state;
    fr_error error;
    fr_settings *given = SETTINGS("scaled_loras", "c:d:0.5", "loras", "a:2", "scaled_loras", "b:-1",
                                  "logit_bias", "7-inf", "dry_sequence_breakers", ";");
    for (int i = 0; i < 70; i++) {
        char text[16];
        snprintf(text, sizeof text, "%d", i);
        assert_ok(fr_settings_set(given, "stop", text, &error));
    }
    fr_settings *copy = SETTINGS("stop", "replaced");
    assert_ok(fr_settings_merge(copy, given, &error));
    fr_settings_free(given);

    const fr_setting_values *v = fr_settings_values(copy);
    assert_int_equal(v->lora_count, 3);
    assert_string_equal(v->loras[0].path, "c:d");
    assert_string_equal(v->loras[1].path, "a:2");
    assert_true(v->loras[0].scale == 0.5F && v->loras[1].scale == 1 && v->loras[2].scale == -1);
    assert_int_equal(v->request.stop_count, 70);
    assert_string_equal(v->request.stop[69], "69");
    assert_true(v->request.logit_bias[0].token == 7 && v->request.logit_bias[0].bias == -INFINITY);
    assert_int_equal(v->request.dry_sequence_breaker_count, 1);
    fr_settings_free(copy);
}

static void a_call_lies_over_its_request_and_that_over_its_runtime(void **state)
{
    (void)state;
    static const char REQUEST[] = "{\"messages\": [{\"role\": \"user\", \"content\": \"hi\"}], "
                                  "\"max_tokens\": 3, \"seed\": 11, \"owner\": 5}";
    fr_error error;
    fr_runtime *runtime =
        open_with("llama", SETTINGS("max_tokens", "2", "seed", "10", "ignore_eos", "true"), NULL);
    fr_settings *call = SETTINGS("max_tokens", "4");
    fr_completion *c[3];
    assert_ok(fr_runtime_chat(runtime, HELLO, strlen(HELLO), NULL, &c[0], &error));
    assert_ok(fr_runtime_chat(runtime, REQUEST, strlen(REQUEST), NULL, &c[1], &error));
    assert_ok(fr_runtime_chat(runtime, REQUEST, strlen(REQUEST), call, &c[2], &error));
    fr_settings_free(call);
    while (fr_engine_busy(fr_runtime_get_info(runtime)->engine))
        assert_ok(fr_runtime_step(runtime, &error));
    for (size_t i = 0; i < 3; i++) {
        const fr_completion_info *info = fr_completion_get_info(c[(i + 1) % 3]);
        assert_int_equal(info->result->token_count, 2 + (i + 1) % 3);
        assert_int_equal(info->seed, i == 2 ? 10 : 11);
        fr_completion_free(c[(i + 1) % 3]);
    }

    call = SETTINGS("seed", "-1");
    fr_request_options first, next;
    assert_ok(fr_runtime_request_options(runtime, call, &first, sizeof first, &error));
    size_t repeats = 0;
    for (int i = 0; i < 3; i++) {
        assert_ok(fr_runtime_request_options(runtime, call, &next, sizeof next, &error));
        repeats += next.seed == first.seed;
    }
    assert_true(repeats < 3);
    assert_ok(fr_settings_set(call, "context", "64", &error));
    assert_fails(fr_runtime_chat(runtime, HELLO, strlen(HELLO), call, &c[0], &error),
                 FR_ERR_ARGUMENT, "`context` can only be set when a model is opened");
    fr_settings_free(call);
    assert_ok(fr_runtime_close(runtime, &error));
}

static void a_runtime_gives_the_bits_of_its_parts(void **state)
{
    (void)state;
    fr_error error;
    fr_runtime *runtime = open_with(
        "llama", SETTINGS("max_tokens", "24", "seed", "3", "ignore_eos", "true", "top_k", "9"),
        NULL);
    const fr_model *model = fr_runtime_get_info(runtime)->model;
    fr_lora *lora = tiny_lora_open(model, 4, 0);
    fr_settings *call = SETTINGS("temperature", "1.5", "logit_bias", "100+3");
    assert_ok(fr_settings_use_lora(call, lora, 0.5F, &error));

    fr_request_options o;
    fr_request_options_init(&o, sizeof o);
    o.max_tokens = 24, o.seed = 3, o.ignore_eos = true, o.top_k = 9, o.temperature = 1.5F;
    o.logit_bias = &(fr_logit_bias){100, 3}, o.logit_bias_count = 1;
    o.loras = &(fr_lora_use){lora, 0.5F}, o.lora_count = 1;
    fr_token prompt[PROMPT];
    tiny_prompt(1, prompt, PROMPT);
    fr_engine *engine = NULL;
    fr_request *request = NULL;
    assert_ok(fr_engine_create(model, NULL, &engine, &error));
    assert_ok(fr_engine_submit(engine, prompt, PROMPT, &o, &request, &error));
    while (fr_engine_busy(engine)) assert_ok(fr_engine_step(engine, &error));

    assert_int_equal(answer(runtime, call), digest_of(fr_request_result(request)));
    assert_int_not_equal(answer(runtime, NULL), digest_of(fr_request_result(request)));
    fr_request_free(request);
    fr_engine_free(engine);
    fr_settings_free(call);
    fr_lora_close(lora);
    assert_ok(fr_runtime_close(runtime, &error));
}

static void assert_content(fr_runtime *runtime, bool chat, const fr_settings *call,
                           const char *text)
{
    fr_error error;
    fr_completion *c = NULL;
    assert_ok(chat ? fr_runtime_chat(runtime, HELLO, strlen(HELLO), call, &c, &error)
                   : fr_runtime_complete(runtime, (fr_token[]){TINY_BOS}, 1, call, &c, &error));
    const fr_completion_info *info = fr_completion_get_info(c);
    while (!info->result->finish) assert_ok(fr_runtime_step(runtime, &error));
    assert_string_equal(info->message->content, text);
    fr_completion_free(c);
}

static void a_calls_grammar_replaces_its_runtimes(void **state)
{
    (void)state;
    fr_error error;
    fr_runtime *runtime = open_with("llama", SETTINGS("regex", "usual", "max_tokens", "40"), NULL);
    fr_settings *schema = SETTINGS("json_schema", "{\"const\": 71}");
    fr_settings *gbnf = SETTINGS("grammar", "root ::= \"own\"");
    for (int chat = 0; chat < 2; chat++) {
        assert_content(runtime, chat, NULL, "usual");
        assert_content(runtime, chat, schema, "71");
        assert_content(runtime, chat, gbnf, "own");
    }
    fr_settings_free(schema);
    fr_settings_free(gbnf);
    assert_ok(fr_runtime_close(runtime, &error));
}

static void a_lazy_grammar_is_never_dropped(void **state)
{
    (void)state;
    static const char REQUEST[] =
        "{\"messages\": [{\"role\": \"user\", \"content\": \"hi\"}], \"regex\": \"own\"}";
    fr_error error;
    fr_settings *lazy = SETTINGS("regex", "ab", "grammar_triggers", "a", "logit_bias", "100+99");
    for (int has_default = 0; has_default < 2; has_default++) {
        fr_runtime *runtime = open_with(
            "llama", SETTINGS("max_tokens", "9", "regex", has_default ? "usual" : NULL), NULL);
        const char *request = has_default ? HELLO : REQUEST;
        fr_completion *c = NULL;
        assert_fails(fr_runtime_chat(runtime, request, strlen(request), lazy, &c, &error),
                     FR_ERR_ARGUMENT, "a grammar with a trigger cannot be joined");
        assert_content(runtime, !has_default, lazy, "ab");
        assert_ok(fr_runtime_close(runtime, &error));
    }
    fr_settings_free(lazy);
}

static void a_runtime_outlives_its_completions(void **state)
{
    (void)state;
    static const char REQUEST[] =
        "{\"messages\": [{\"role\": \"user\", \"content\": \"hi\"}], \"top_logprobs\": 3}";
    fr_error error;
    fr_runtime *runtime = open_with("llama", SETTINGS("max_tokens", "2"), NULL);
    fr_completion *c = NULL;
    assert_ok(fr_runtime_chat(runtime, REQUEST, strlen(REQUEST), NULL, &c, &error));
    assert_fails(fr_runtime_close(runtime, &error), FR_ERR_ARGUMENT, "completions");
    const fr_result *result = fr_completion_get_info(c)->result;
    while (!result->finish) assert_ok(fr_runtime_step(runtime, &error));
    assert_int_equal(result->top_count, 3);
    fr_completion_free(c);
    assert_ok(fr_runtime_close(runtime, &error));
}

static void an_open_adapter_is_no_default(void **state)
{
    (void)state;
    fr_error error;
    fr_runtime *first = open_with("llama", SETTINGS("threads", "1"), NULL), *second = NULL;
    fr_lora *lora = tiny_lora_open(fr_runtime_get_info(first)->model, 4, 0);
    fr_settings *settings = SETTINGS("threads", "1");
    assert_ok(fr_settings_use_lora(settings, lora, 1, &error));
    assert_fails(fr_runtime_open(tiny_model_path(), settings, NULL, &second, &error),
                 FR_ERR_ARGUMENT, "give its path in `loras`");
    fr_settings_free(settings);
    fr_lora_close(lora);
    assert_ok(fr_runtime_close(first, &error));
}

static void mistakes_show_before_the_model_is_looked_for(void **state)
{
    (void)state;
    static const char *const CASES[][3] = {
        {"spec", "oracle", "unknown drafter"},
        {"samplers", "top_q;top_k", "top_q"},
        {"repeat_penalty", "0", "`repeat_penalty` must be above 0"},
        {"grammar_triggers", "x", "a trigger needs a grammar"},
        {"regex", "(", "`regex`"},
        {"eagle_layers", "1,2,3", "needs a head"},
        {"chat_template", "llama3", "takes Jinja or chatml"},
    };
    for (size_t i = 0; i < FR_COUNT_OF(CASES); i++) {
        fr_error error;
        fr_runtime *runtime = NULL;
        fr_settings *settings = SETTINGS(CASES[i][0], CASES[i][1]);
        assert_true(fr_runtime_open("./absent.gguf", settings, NULL, &runtime, &error) != FR_OK);
        if (!strstr(error.message, CASES[i][2])) fail_msg("%s", error.message);
        assert_null(runtime);
        fr_settings_free(settings);
    }
}

static void keep_warning(void *user, const char *warning)
{
    fr_buffer_printf(user, "%s\n", warning);
}

static void warnings_go_to_the_log_once(void **state)
{
    (void)state;
    fr_error error;
    fr_buffer log = {0};
    fr_runtime_options options;
    fr_runtime_options_init(&options, sizeof options);
    options.log = keep_warning;
    options.user = &log;
    fr_runtime *runtime =
        open_with("llama", SETTINGS("spec", "grammar", "draft_model", "un\nused"), &options);
    assert_string_equal(fr_buffer_text(&log),
                        "un\\nused is ignored, since no drafter of `spec` grammar uses it\n");
    fr_buffer_truncate(&log, 0);
    const fr_chat *chat = NULL;
    for (int i = 0; i < 2; i++) assert_ok(fr_runtime_get_chat(runtime, &chat, &error));
    assert_string_equal(fr_buffer_text(&log),
                        "the model has no chat template, so chats use ChatML\n");
    assert_ok(fr_runtime_close(runtime, &error));
    fr_buffer_free(&log);
}

typedef struct guest {
    fr_runtime *runtime;
    uint64_t digest;
} guest;

static void *answer_as_guest(void *user)
{
    guest *g = user;
    g->digest = answer(g->runtime, NULL);
    return NULL;
}

static fr_settings *guest_settings(void)
{
    return SETTINGS("max_tokens", "60", "seed", "5", "ignore_eos", "true", "context", "256",
                    "checkpoint_mib", "1");
}

static void runtimes_in_a_host_answer_at_once_with_their_own_bits(void **state)
{
    (void)state;
    fr_error error;
    fr_runtime_options options;
    fr_runtime_options_init(&options, sizeof options);
    assert_ok(fr_host_create(3, 0, &options.host, &error));
    const char *const families[] = {"llama", tiny_family(0), "glm4moe+mtp"};
    guest guests[3];
    pthread_t threads[3];
    for (size_t i = 0; i < 3; i++) {
        guests[i].runtime = open_with(families[i], guest_settings(), &options);
        assert_int_equal(fr_model_get_info(fr_runtime_get_info(guests[i].runtime)->model)->threads,
                         3);
    }
    for (size_t i = 0; i < 3; i++)
        assert_int_equal(pthread_create(&threads[i], NULL, answer_as_guest, &guests[i]), 0);
    for (size_t i = 0; i < 3; i++) pthread_join(threads[i], NULL);
    for (size_t i = 0; i < 3; i++) {
        fr_runtime *alone = open_with(families[i], guest_settings(), NULL);
        assert_int_not_equal(guests[i].digest, 0);
        assert_int_equal(guests[i].digest, answer(alone, NULL));
        assert_ok(fr_runtime_close(alone, &error));
        assert_ok(fr_runtime_close(guests[i].runtime, &error));
    }
    fr_host_free(options.host);
}

static void runtimes_in_a_host_stay_within_its_budget(void **state)
{
    (void)state;
    enum { BUDGET = 96 * MIB, MOST = 200 };
    fr_error error;
    fr_runtime_options options;
    fr_runtime_options_init(&options, sizeof options);
    assert_ok(fr_host_create(1, BUDGET, &options.host, &error));
    fr_settings *settings = SETTINGS("context", "8192", "no_warm_cache", "true");
    fr_runtime *open[MOST];
    size_t count = 0;
    uint64_t needed = 0;
    while (count < MOST &&
           fr_runtime_open(tiny_model_path(), settings, &options, &open[count], &error) == FR_OK) {
        const fr_model_info *m = fr_model_get_info(fr_runtime_get_info(open[count++])->model);
        needed += m->weight_bytes - m->mapped_bytes + 8192 * m->kv_bytes_per_token;
        assert_true(BUDGET - fr_host_spare_bytes(options.host) >= needed);
    }
    assert_in_range(count, 2, MOST - 1);
    assert_int_equal(error.status, FR_ERR_LIMIT);
    assert_non_null(strstr(error.message, "budget"));

    assert_ok(fr_runtime_close(open[0], &error));
    assert_ok(fr_runtime_open(tiny_model_path(), settings, &options, &open[0], &error));
    while (count > 0) assert_ok(fr_runtime_close(open[--count], &error));
    assert_int_equal(fr_host_spare_bytes(options.host), BUDGET);
    fr_settings_free(settings);
    fr_host_free(options.host);
}

/* It reads only a window, so its weights need leave no room for that much KV. */
static void a_draft_model_is_repacked_beside_any_context(void **state)
{
    (void)state;
    fr_error error;
    uint64_t mapped[2];
    for (int vast = 0; vast < 2; vast++) {
        fr_settings *settings =
            SETTINGS("memory_budget", "134217728", "context", vast ? "1000000" : "256");
        const fr_model_options loading =
            fr_draft_loading_options(NULL, settings, &(fr_runtime_options){0});
        fr_model *draft;
        assert_ok(fr_model_open(tiny_family_path("llama"), &loading, &draft, &error));
        mapped[vast] = fr_model_get_info(draft)->mapped_bytes;
        fr_model_close(draft);
        fr_settings_free(settings);
    }
    assert_int_equal(mapped[1], mapped[0]);
}

static void a_host_counts_a_draft_model_and_overrules_threads(void **state)
{
    (void)state;
    enum { BUDGET = 1024 * MIB }; /* ample, or the drafters' tables would shrink to make room */
    fr_error error;
    fr_buffer log = {0};
    fr_runtime_options options = {sizeof options, .log = keep_warning, .user = &log};
    assert_ok(fr_host_create(1, BUDGET, &options.host, &error));
    uint64_t held[2];
    for (int drafts = 0; drafts < 2; drafts++) {
        fr_settings *settings = SETTINGS("context", "256", "threads", drafts ? "2" : "1",
                                         "draft_model", drafts ? tiny_family_path("llama") : NULL);
        fr_runtime *runtime = open_with("llama", settings, &options);
        const fr_model_info *m = fr_model_get_info(fr_runtime_get_info(runtime)->model);
        held[drafts] = BUDGET - fr_host_spare_bytes(options.host);
        if (drafts) assert_true(held[1] >= held[0] + m->weight_bytes - m->mapped_bytes);
        assert_ok(fr_runtime_close(runtime, &error));
    }
    assert_string_equal(fr_buffer_text(&log),
                        "`threads` is ignored, since the model shares its host's 1\n");
    fr_buffer_free(&log);
    fr_host_free(options.host);
}

typedef struct reentry {
    fr_runtime_options options;
    fr_engine *other; /* or NULL */
    size_t refusals;
} reentry;

static void open_again(void *user, const char *warning)
{
    (void)warning;
    reentry *r = user;
    const fr_runtime_options quiet = {sizeof quiet, .host = r->options.host};
    fr_runtime *runtime = NULL;
    r->refusals +=
        fr_runtime_open(tiny_model_path(), NULL, &quiet, &runtime, NULL) == FR_ERR_ARGUMENT;
}

static void step_again(void *user, const fr_sampler_view *view)
{
    (void)view;
    reentry *r = user;
    r->refusals += fr_engine_step(r->other, NULL) == FR_ERR_ARGUMENT;
    open_again(r, NULL);
}

static void a_callback_does_not_wait_for_its_own_host(void **state)
{
    (void)state;
    fr_error error;
    reentry r = {.options = {sizeof r.options, .log = open_again, .user = &r}};
    assert_ok(fr_host_create(1, 0, &r.options.host, &error));
    fr_runtime *other = open_with("llama", guest_settings(), &r.options);
    fr_runtime *runtime = open_with(
        "llama", SETTINGS("context", "256", "spec", "none", "ngram_static", "unused"), &r.options);
    assert_int_equal(r.refusals, 1);

    r.other = fr_runtime_get_info(other)->engine;
    const fr_custom_sampler sampler = {sizeof sampler, .apply = step_again, .user = &r};
    fr_request_options o;
    fr_request_options_init(&o, sizeof o);
    o.max_tokens = 1, o.custom_samplers = &(const fr_custom_sampler *){&sampler};
    o.custom_sampler_count = 1;
    fr_engine *engine = fr_runtime_get_info(runtime)->engine;
    fr_request *request = NULL;
    assert_ok(fr_engine_submit(engine, (fr_token[]){TINY_BOS}, 1, &o, &request, &error));
    while (fr_engine_busy(engine)) assert_ok(fr_engine_step(engine, &error));
    assert_int_equal(r.refusals, 3);
    assert_int_not_equal(answer(other, NULL), 0);
    fr_request_free(request);
    assert_ok(fr_runtime_close(runtime, &error));
    assert_ok(fr_runtime_close(other, &error));
    fr_host_free(r.options.host);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_table_is_consistent),
        cmocka_unit_test(a_bad_value_is_named_and_changes_nothing),
        cmocka_unit_test(lists_keep_their_order_through_a_copy),
        cmocka_unit_test(a_call_lies_over_its_request_and_that_over_its_runtime),
        cmocka_unit_test(a_runtime_gives_the_bits_of_its_parts),
        cmocka_unit_test(a_calls_grammar_replaces_its_runtimes),
        cmocka_unit_test(a_lazy_grammar_is_never_dropped),
        cmocka_unit_test(a_runtime_outlives_its_completions),
        cmocka_unit_test(an_open_adapter_is_no_default),
        cmocka_unit_test(mistakes_show_before_the_model_is_looked_for),
        cmocka_unit_test(warnings_go_to_the_log_once),
        cmocka_unit_test(runtimes_in_a_host_answer_at_once_with_their_own_bits),
        cmocka_unit_test(runtimes_in_a_host_stay_within_its_budget),
        cmocka_unit_test(a_draft_model_is_repacked_beside_any_context),
        cmocka_unit_test(a_host_counts_a_draft_model_and_overrules_threads),
        cmocka_unit_test(a_callback_does_not_wait_for_its_own_host),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

/* Images on their way from a request to the engine: where they land in a prompt, what is encoded
 * and when, and what is refused. test_same_answer.c compares their bits. */
#include <stdio.h>
#include <string.h>

#include "base/alloc.h"
#include "engine/engine.h"
#include "engine/viewer.h"
#include "support/seeing.h"
#include "support/testing.h"
#include "support/tiny_lora.h"
#include "support/tiny_model.h"

static const tiny_tower GEMMA = {"gemma3", "gemma3"}, QWEN = {"qwen3vl_merger", "qwen3vl"};
static const tiny_tower TILED = {"idefics3", "llama"};

#define PARTS(image) \
    "{% for p in m.content %}{% if p.type == 'image' %}" image "{% else %}{{ p.text }}{% endif %}" \
    "{% endfor %}"
#define EACH_MESSAGE(body) "{% for m in messages %}{{ m.role }}:" body ";{% endfor %}"
#define TEXT(words) "{'type': 'text', 'text': '" words "'}"
#define IN_EVERY_ROLE \
    "{'messages': [{'role': 'system', 'content': [@1]}, {'role': 'user', 'content': [@2, " TEXT( \
        "a") "]}, {'role': 'assistant', 'content': [@3]}, {'role': 'tool', 'content': [@4]}]}"

typedef struct rig {
    fr_model *model;
    fr_chat *chat;
    fr_engine *engine;
    fr_chat_task *tasks[4];
    size_t task_count;
} rig;

static rig rig_for(tiny_tower sight, const char *source)
{
    rig r = {.model = tiny_sight_open(sight, NULL)};
    r.chat = tiny_chat_open(r.model, source);
    r.engine = engine_with(r.model, options_for_folder(NULL));
    return r;
}

static const fr_chat_task *task_for(rig *r, const char *json)
{
    return r->tasks[r->task_count++] = tiny_task(r->chat, json);
}

static void close_rig(rig *r)
{
    fr_engine_free(r->engine);
    while (r->task_count) fr_chat_task_free(r->tasks[--r->task_count]);
    fr_chat_free(r->chat);
    fr_model_close(r->model);
}

static void assert_unprepared(const fr_chat *chat, fr_text request, fr_status status,
                              const char *words)
{
    fr_error error;
    fr_chat_task *task = NULL;
    assert_fails(fr_chat_prepare(chat, request.data, request.size, &task, &error), status, words);
    fr_text_free(&request);
}

static void assert_unsubmitted(fr_engine *engine, const fr_chat_task *task, size_t skipped,
                               fr_request_options options, fr_status status, const char *words)
{
    const fr_chat_task_info *info = fr_chat_task_get_info(task);
    fr_chat_task_apply(task, &options);
    fr_error error;
    fr_request *request = NULL;
    assert_fails(fr_engine_submit(engine, info->tokens + skipped, info->token_count - skipped,
                                  &options, &request, &error),
                 status, words);
}

/* ---- Prompts ---- */

static void assert_prompt(const char *source, const char *json, const char *prompt)
{
    rig r = rig_for(GEMMA, source);
    const fr_chat_task *task = task_for(&r, json);
    assert_string_equal(fr_chat_task_get_info(task)->prompt, prompt);
    const fr_images *images = fr_chat_task_images(task);
    for (size_t i = 0; images && i < images->picture_count; i++)
        assert_ptr_equal(images->sources[i].picture, &images->pictures[i]);
    close_rig(&r);
}

static void a_template_writes_the_markers_that_it_has_a_place_for(void **state)
{
    (void)state;
    static const char TWO_ROLES[] =
        "{'messages': [{'role': 'assistant', 'content': [@1]}, {'role': 'user', 'content': [@2]}]}";
    assert_prompt(EACH_MESSAGE(PARTS("(<start_of_image>)")), TWO_ROLES,
                  "assistant:(<start_of_image>);user:(<start_of_image>);");
    assert_prompt(EACH_MESSAGE(PARTS("{% if m.role == 'user' %}(<start_of_image>){% endif %}")),
                  TWO_ROLES, "assistant:<start_of_image>;user:(<start_of_image>);");
    assert_prompt(EACH_MESSAGE("{{ m.content + '' }}"), TINY_ASKS("a", 1, "b"),
                  "user:a\n<start_of_image>\nb;");
}

static void an_image_goes_with_a_system_message_that_is_moved(void **state)
{
    (void)state;
    rig r = rig_for(GEMMA, "{% for m in messages[1:] + messages[:1] %}" PARTS(
                               "<start_of_image>") "{% endfor %}");
    const fr_images *images = fr_chat_task_images(task_for(
        &r,
        "{'messages': [{'role': 'system', 'content': [@1]}, {'role': 'user', 'content': [@2]}]}"));
    assert_ptr_equal(images->sources[0].picture, &images->pictures[1]);
    assert_ptr_equal(images->sources[1].picture, &images->pictures[0]);
    close_rig(&r);
}

static void a_template_that_reads_only_parts_gets_text_as_one(void **state)
{
    (void)state;
    assert_prompt(EACH_MESSAGE(PARTS("")),
                  "{'messages': [{'role': 'system', 'content': 'a'}, {'role': 'user', 'content': "
                  "'b'}]}",
                  "system:a;user:b;");

    rig r = rig_for(GEMMA, EACH_MESSAGE(PARTS("<start_of_image>")));
    const fr_chat_task_info *info = fr_chat_task_get_info(task_for(&r, IN_EVERY_ROLE));
    assert_non_null(strstr(info->prompt, "<tool_response>\n<start_of_image>\n</tool_response>"));
    assert_int_equal(info->image_tokens, 4 * 36);
    close_rig(&r);
}

static void a_marker_that_a_user_spells_stays_text(void **state)
{
    (void)state;
    rig r = rig_for(GEMMA, EACH_MESSAGE(PARTS("<start_of_image>")));
    const fr_chat_task *plain = task_for(&r, TINY_ASKS("xxxxxxxxxxxxxxxx", 1, "b"));
    const fr_chat_task *spelled = task_for(&r, TINY_ASKS("<start_of_image>", 1, "b"));
    assert_int_equal(fr_chat_task_get_info(spelled)->image_tokens, 36);
    assert_int_equal(fr_images_differ_at(fr_chat_task_images(plain), fr_chat_task_images(spelled)),
                     SIZE_MAX);
    close_rig(&r);
}

static void every_way_of_rendering_counts_the_same_tokens(void **state)
{
    (void)state;
    static const char TURN[] = "{'add_generation_prompt': true, 'messages': [{'role': 'user', "
                               "'content': [@1]}, {'role': 'assistant', 'content': 'b'}]}";
    rig r = rig_for(TILED, NULL);
    const fr_chat_task *task = task_for(&r, TURN);
    const fr_chat_task_info *info = fr_chat_task_get_info(task);
    fr_text request = tiny_request(TURN);
    fr_error error;
    fr_tokens tokens[3];
    fr_images *images = NULL;
    assert_ok(fr_chat_tokenize(r.chat, request.data, request.size, &tokens[0], &error));
    assert_ok(fr_chat_foresee(r.chat, request.data, request.size, &tokens[1], &images, &error));
    assert_ok(fr_chat_foresee(r.chat, request.data, request.size, &tokens[2], NULL, &error));
    assert_int_equal(tokens[0].count, info->token_count);
    assert_int_equal(tokens[1].count, info->token_count);
    assert_int_equal(tokens[2].count, fr_images_differ_at(images, NULL));

    fr_request *ahead = NULL;
    const fr_next_turn turn = {tokens[1].ids, tokens[1].count, .is_due = true, .images = images};
    assert_ok(fr_engine_submit_ahead(r.engine, &turn, &ahead, &error));
    while (fr_engine_busy(r.engine)) assert_ok(fr_engine_step_ahead(r.engine, &error));
    fr_request_free(ahead);
    assert_int_equal(see(r.engine, task).read, 1);

    for (size_t i = 0; i < FR_COUNT_OF(tokens); i++) fr_tokens_free(&tokens[i]);
    fr_images_free(images);
    fr_text_free(&request);
    close_rig(&r);
}

static void a_model_that_cannot_see_says_so(void **state)
{
    (void)state;
    fr_model *model = tiny_model_open(NULL, NULL);
    assert_null(fr_model_get_info(model)->vision);
    fr_chat *chat = tiny_chat_open(model, NULL);
    assert_unprepared(chat, tiny_request(TINY_ASKS("a", 1, "b")), FR_ERR_UNSUPPORTED,
                      "cannot see images: it has no vision tower");
    fr_chat_task *task = tiny_task(chat, IN_EVERY_ROLE);
    const fr_chat_task_info *info = fr_chat_task_get_info(task);
    assert_non_null(strstr(info->prompt, "[image left out"));
    assert_true(info->image_count == 0 && info->warning_count == 1);
    fr_chat_task_free(task);
    fr_chat_free(chat);
    fr_model_close(model);
}

/* ---- Encoding ---- */

static void an_image_is_encoded_once_for_each_owner(void **state)
{
    (void)state;
    rig r = rig_for(TILED, NULL);
    const fr_chat_task *task = task_for(&r, TINY_ASKS("a", 1, "b"));
    const fr_chat_task *moved = task_for(&r, TINY_ASKS("other words", 1, "b"));
    fr_request *together[] = {submit_task(r.engine, task, short_answer()),
                              submit_task(r.engine, moved, short_answer()),
                              submit_task(r.engine, task, short_answer())};
    for (size_t i = 0; i < FR_COUNT_OF(together); i++) await_seen(r.engine, together[i]);
    assert_int_equal(see(r.engine, task_for(&r, TINY_ASKS("yet others", 1, "b"))).encoded, 0);
    assert_int_equal(fr_engine_get_stats(r.engine)->images_encoded, 1);

    fr_request_options other = short_answer(), fresh = other;
    other.owner = 7;
    fresh.fresh = true;
    assert_int_equal(await_seen(r.engine, submit_task(r.engine, task, other)).encoded, 1);
    assert_int_equal(await_seen(r.engine, submit_task(r.engine, task, fresh)).encoded, 1);
    close_rig(&r);
}

static void streams_go_on_meanwhile_and_cancelling_stops_it(void **state)
{
    (void)state;
    rig r = rig_for(TILED, NULL);
    fr_chat_task *task = tiny_task(r.chat, TINY_ASKS("a", 1, "b"));
    fr_request_options endless = short_answer();
    endless.max_tokens = 600;
    fr_request *stream = submit_task(
        r.engine, task_for(&r, "{'messages': [{'role': 'user', 'content': 'a'}]}"), endless);
    fr_request *request = submit_task(r.engine, task, short_answer());
    const fr_result *streamed = fr_request_result(stream);
    const fr_engine_stats *stats = fr_engine_get_stats(r.engine);
    fr_error error;
    while (stats->image_ms == 0) {
        const size_t before = streamed->token_count;
        assert_ok(fr_engine_step(r.engine, &error));
        assert_true(streamed->finish || streamed->token_count > before);
    }
    fr_request_free(request);
    fr_chat_task_free(task);
    const double spent_ms = stats->image_ms;
    for (int i = 0; i < 4; i++) assert_ok(fr_engine_step(r.engine, &error));
    assert_true(stats->image_ms == spent_ms);
    fr_request_free(stream);
    close_rig(&r);
}

static void requests_take_turns_at_the_tower(void **state)
{
    (void)state;
    rig r = rig_for(GEMMA, NULL);
    const fr_chat_task *many =
        task_for(&r, "{'messages': [{'role': 'user', 'content': [@1, @2, @3, @4, @5, @6]}]}");
    fr_request *first = submit_task(r.engine, many, short_answer());
    fr_request *second =
        submit_task(r.engine, task_for(&r, TINY_ASKS("a", 7, "b")), short_answer());
    fr_error error;
    while (!fr_request_result(second)->token_count) assert_ok(fr_engine_step(r.engine, &error));
    assert_in_range(fr_engine_get_stats(r.engine)->images_encoded, 1, 3);
    fr_request_free(second);
    fr_request_free(first);
    close_rig(&r);
}

static void a_picture_counts_for_the_request_that_began_it(void **state)
{
    (void)state;
    rig r = rig_for(TILED, NULL);
    const fr_engine_stats *stats = fr_engine_get_stats(r.engine);
    fr_request *first = submit_task(r.engine, task_for(&r, TINY_ASKS("a", 1, "b")), short_answer());
    fr_error error;
    while (!stats->images_encoded) assert_ok(fr_engine_step(r.engine, &error));
    assert_int_equal(see(r.engine, task_for(&r, TINY_ASKS("other words", 1, "b"))).encoded, 0);
    assert_int_equal(await_seen(r.engine, first).encoded, 1);
    assert_int_equal(stats->images_encoded, 1);
    close_rig(&r);
}

static void tiles_obey_the_most_tokens(void **state)
{
    (void)state;
    static const int32_t MOST_AND_MADE[][2] = {
        {0, 180}, {999, 180}, {180, 180}, {179, 36}, {1, 36}};
    for (size_t i = 0; i < FR_COUNT_OF(MOST_AND_MADE); i++) {
        fr_model_options loading = tiny_sight_options(TILED);
        loading.image_max_tokens = MOST_AND_MADE[i][0];
        fr_model *model = NULL;
        fr_image_layout layout;
        fr_error error;
        assert_ok(fr_model_open(tiny_family_path(TILED.model), &loading, &model, &error));
        assert_ok(
            fr_image_layout_make(&model->sight->processor, (fr_size){99, 99}, &layout, &error));
        assert_int_equal(layout.token_count, MOST_AND_MADE[i][1]);
        fr_image_layout_free(&layout);
        fr_model_close(model);
    }
}

/* The two do not fit in the context together. */
static void a_paused_request_resumes_with_its_images(void **state)
{
    (void)state;
    rig r = rig_for(QWEN, NULL);
    const fr_chat_task *tasks[] = {task_for(&r, TINY_ASKS("a", 1, "b")),
                                   task_for(&r, TINY_ASKS("b", 2, "a"))};
    fr_engine_options options = options_for_folder(NULL);
    options.context = 4 * FR_PAGE;
    fr_engine *engines[] = {r.engine, engine_with(r.model, options)};
    fr_request_options long_answer = short_answer();
    long_answer.max_tokens = 130;
    uint64_t bits[2] = {0};
    fr_error error;
    for (size_t e = 0; e < 2; e++) {
        fr_request *requests[] = {submit_task(engines[e], tasks[0], long_answer),
                                  submit_task(engines[e], tasks[1], long_answer)};
        while (fr_engine_busy(engines[e])) assert_ok(fr_engine_step(engines[e], &error));
        for (size_t i = 0; i < 2; i++) {
            const fr_result *result = fr_request_result(requests[i]);
            bits[e] = hash_bytes(bits[e], result->logprobs, result->token_count * sizeof(float));
            fr_request_free(requests[i]);
        }
    }
    assert_true(fr_engine_get_stats(engines[1])->pauses > 0);
    assert_int_equal(bits[0], bits[1]);
    fr_engine_free(engines[1]);
    close_rig(&r);
}

static void adapters_and_grammars_apply(void **state)
{
    (void)state;
    rig r = rig_for(QWEN, NULL);
    const fr_chat_task *task = task_for(
        &r, "{'grammar': 'root ::= [7]{99}', 'messages': [{'role': 'user', 'content': [@1]}]}");
    const seen plain = see(r.engine, task);
    assert_int_equal(plain.answer.tokens[0], TINY_FIRST_BYTE + '7');

    fr_lora *lora = tiny_lora_open(r.model, 4, FR_TYPE_F32);
    fr_request_options options = short_answer();
    options.loras = &(fr_lora_use){lora, 1};
    options.lora_count = 1;
    const seen adapted = await_seen(r.engine, submit_task(r.engine, task, options));
    assert_int_not_equal(adapted.answer.bits, plain.answer.bits);
    assert_true(adapted.answer.cached == 0 && adapted.encoded == 0);
    fr_lora_close(lora);
    close_rig(&r);
}

static void other_bounds_share_nothing_on_disk(void **state)
{
    (void)state;
    const fr_engine_options options = options_for_folder(fresh_folder());
    for (int32_t least = 1; least <= 2; least++) {
        fr_model_options loading = tiny_sight_options(QWEN);
        loading.image_min_tokens = least;
        rig r = {0};
        fr_error error;
        assert_ok(fr_model_open(tiny_family_path(QWEN.model), &loading, &r.model, &error));
        r.chat = tiny_chat_open(r.model, NULL);
        assert_int_equal(see_anew(r.model, options, task_for(&r, TINY_ASKS("a", 1, "b"))).encoded,
                         1);
        close_rig(&r);
    }
}

static void erasing_a_text_drops_its_owners_views(void **state)
{
    (void)state;
    rig r = rig_for(TILED, NULL);
    const fr_chat_task *task = task_for(&r, TINY_ASKS("a", 1, "b"));
    const fr_chat_task_info *info = fr_chat_task_get_info(task);
    fr_request_options other = short_answer(), erased = other;
    other.owner = 7;
    erased.images = fr_chat_task_images(task);
    see(r.engine, task);
    see(r.engine, task_for(&r, TINY_ASKS("a", 2, "b")));
    await_seen(r.engine, submit_task(r.engine, task, other));
    fr_error error;
    assert_ok(fr_engine_erase_slot(r.engine, info->tokens, info->token_count, &erased, &error));

    const fr_chat_task *moved = task_for(&r, TINY_ASKS("other words", 1, "b"));
    assert_int_equal(await_seen(r.engine, submit_task(r.engine, moved, other)).encoded, 0);
    assert_int_equal(see(r.engine, task_for(&r, TINY_ASKS("other words", 2, "b"))).encoded, 0);
    assert_int_equal(see(r.engine, moved).encoded, 1);
    close_rig(&r);
}

/* ---- All at once ---- */

enum { CROWD = 5, CROWD_ANSWER = 40, CROWD_TURNS = 20 };

typedef struct guest {
    fr_request *request;
    size_t task;
    size_t patience; /* looks at its request before it leaves */
} guest;

static uint64_t bits_of(const fr_result *result)
{
    const uint64_t bits = hash_bytes(0, result->tokens, result->token_count * sizeof(fr_token));
    return hash_bytes(bits, result->logprobs, result->token_count * sizeof(float));
}

static guest arrive(const rig *r, fr_engine *engine, size_t turn, uint64_t *seed)
{
    const size_t task = random_below(seed, r->task_count);
    const fr_chat_task_info *info = fr_chat_task_get_info(r->tasks[task]);
    fr_request_options o = short_answer();
    o.max_tokens = CROWD_ANSWER;
    o.owner = random_below(seed, 2);
    o.group = random_below(seed, 2);
    o.fresh = turn % 7 == 6;
    o.images = fr_chat_task_images(r->tasks[task]);
    fr_error error;
    if (turn % 4 == 3)
        assert_ok(fr_engine_erase_slot(engine, info->tokens, info->token_count, &o, &error));
    const size_t patience = turn % 3 ? SIZE_MAX : random_below(seed, 20);
    return (guest){submit_task(engine, r->tasks[task], o), task, patience};
}

/* Guests come, erase their texts, hold their requests and leave early, all at random. */
static void serve_a_crowd(const rig *r, fr_engine *engine, const uint64_t *expected, uint64_t *seed)
{
    guest guests[CROWD] = {0};
    fr_error error;
    for (size_t turns = 0, left = 0; left < CROWD_TURNS;) {
        guest *g = &guests[random_below(seed, CROWD)];
        const fr_result *result = g->request ? fr_request_result(g->request) : NULL;
        if (!result) {
            if (turns < CROWD_TURNS) *g = arrive(r, engine, turns++, seed);
        } else if (result->finish || g->patience-- == 0) {
            if (result->finish) assert_int_equal(bits_of(result), expected[g->task]);
            fr_request_free(g->request);
            g->request = NULL;
            left++;
        } else {
            fr_request_hold(g->request, random_below(seed, 8) == 0);
        }
        assert_ok(fr_engine_step(engine, &error));
    }
}

/* The second engine finds the first's prefixes on disk. Neither has room for all of its slots. */
static void no_crowd_changes_an_answer(void **state)
{
    (void)state;
    const tiny_tower sights[] = {GEMMA, TILED, {"qwen3vl_merger", "qwen35+mtp"}};
    uint64_t seed = 1, pauses = 0, restored = 0, drafted = 0;
    fr_error error;
    for (size_t i = 0; i < FR_COUNT_OF(sights); i++) {
        rig r = rig_for(sights[i], NULL);
        task_for(&r, TINY_ASKS("Look at this closely, and tell me", 1, "Who is it?"));
        task_for(&r, TINY_ASKS("Look at this closely, and tell me", 2, "Who is it?"));
        task_for(&r, TINY_ASKS("Look at this closely, and tell me", 1, "What is it?"));
        task_for(&r, "{'messages': [{'role': 'user', 'content': [@2, @1, @2]}]}");
        fr_request_options alone = short_answer();
        alone.max_tokens = CROWD_ANSWER;
        alone.fresh = true;
        uint64_t expected[FR_COUNT_OF(r.tasks)] = {0};
        for (size_t t = 0; t < r.task_count; t++) {
            fr_request *request = submit_task(r.engine, r.tasks[t], alone);
            while (fr_engine_busy(r.engine)) assert_ok(fr_engine_step(r.engine, &error));
            expected[t] = bits_of(fr_request_result(request));
            fr_request_free(request);
        }
        assert_int_not_equal(expected[0], expected[1]);

        fr_engine_options options = options_for_folder(fresh_folder());
        options.context = (int32_t)fr_engine_get_stats(r.engine)->longest_sequence + FR_PAGE;
        options.sequences = 3;
        options.spec = "auto";
        options.draft_min = options.draft_max = 3;
        for (options.chunk = 13; options.chunk < 100; options.chunk *= 5) {
            fr_engine *engine = engine_with(r.model, options);
            serve_a_crowd(&r, engine, expected, &seed);
            const fr_engine_stats *stats = fr_engine_get_stats(engine);
            pauses += stats->pauses;
            restored += stats->restored_tokens;
            drafted += stats->drafted_tokens;
            fr_engine_free(engine);
        }
        close_rig(&r);
    }
    assert_true(pauses > 0 && restored > 0 && drafted > 0);
}

/* ---- Refusals ---- */

static fr_text with_damaged_pixels(const char *json)
{
    const fr_text request = tiny_request(json);
    memset(strstr(request.data, "base64,") + 1000, 'A', 400);
    return request;
}

static void bad_requests_are_refused_by_name(void **state)
{
    (void)state;
    rig r = rig_for(GEMMA, NULL);
    assert_unprepared(r.chat, with_damaged_pixels(TINY_ASKS("a", 1, "b")), FR_ERR_MALFORMED,
                      "image 1: ");
    assert_unprepared(r.chat,
                      tiny_request("{'messages': [{'role': 'user', 'content': [@1, {'type': "
                                   "'image_url', 'image_url': 7}]}]}"),
                      FR_ERR_MALFORMED, "image 2: image_url.url must be a string");
    fr_buffer many = {0};
    fr_buffer_puts(&many, "{'messages': [{'role': 'user', 'content': [");
    for (int i = 0; i < FR_MAX_IMAGES; i++) fr_buffer_puts(&many, "{'type': 'image_url'}, ");
    fr_buffer_puts(&many, "@1]}]}");
    assert_unprepared(r.chat, tiny_request(many.data), FR_ERR_LIMIT, "257 images");
    fr_buffer_free(&many);

    const fr_chat_task *task = task_for(&r, TINY_ASKS("a", 1, "b"));
    fr_request_options scored = short_answer();
    scored.prompt_logprobs = true;
    assert_unsubmitted(r.engine, task, 0, scored, FR_ERR_UNSUPPORTED, "`prompt_logprobs`");
    assert_unsubmitted(r.engine, task, 1, short_answer(), FR_ERR_ARGUMENT, "placeholders");
    close_rig(&r);
}

static void images_past_the_context_are_counted_but_not_decoded(void **state)
{
    (void)state;
    rig r = rig_for(GEMMA, NULL);
    fr_text request =
        with_damaged_pixels("{'messages': [{'role': 'user', 'content': "
                            "[@1, @2, @3, @4, @5, @6, @7, @8, @9, @1, @2, @3, @4, @5, @6, @7]}]}");
    fr_error error;
    assert_ok(
        fr_chat_prepare(r.chat, request.data, request.size, &r.tasks[r.task_count++], &error));
    assert_unsubmitted(r.engine, r.tasks[0], 0, short_answer(), FR_ERR_LIMIT, "the context holds");
    fr_text_free(&request);
    close_rig(&r);
}

/* ---- Memory ---- */

/* The budget shrinks until the tower is left out, and text still runs then. */
static void a_tower_that_does_not_fit_refuses_only_images(void **state)
{
    (void)state;
    rig r = rig_for(GEMMA, NULL);
    const fr_chat_task *task = task_for(&r, TINY_ASKS("a", 1, "b"));
    const fr_engine_options options = options_for_folder(NULL);
    fr_engine_options bare = options;
    bare.checkpoint_mib = 0;
    fr_engine_plan plan;
    fr_error error;
    assert_ok(fr_engine_plan_for(r.model, &bare, &plan, &error));
    r.model->plan.budget[FR_HOST] = plan.least_bytes + 1024;
    assert_int_equal(see_anew(r.model, bare, task).encoded, 1);

    r.model->plan.budget[FR_HOST] -=
        fr_viewer_usual_bytes(r.model) / 3 * 4 - fr_model_get_info(r.model)->vision->bytes / 3;
    fr_engine *engine = engine_with(r.model, bare);
    assert_unsubmitted(engine, task, 0, short_answer(), FR_ERR_LIMIT, "`memory_budget`");
    see(engine, task_for(&r, "{'messages': [{'role': 'user', 'content': 'a'}]}"));
    fr_engine_free(engine);
    close_rig(&r);
}

/* Without a context if the options do not fit. */
static fr_engine_plan plan_of(fr_model *model, const fr_engine_options *options, bool sees)
{
    fr_sight *sight = model->sight;
    if (!sees) model->sight = NULL;
    fr_engine_plan plan;
    const fr_status status = fr_engine_plan_for(model, options, &plan, NULL);
    model->sight = sight;
    return status == FR_OK ? plan : (fr_engine_plan){0};
}

/* Under each budget from too little for text to enough for all. */
static void text_keeps_its_context_and_its_drafter_beside_a_tower(void **state)
{
    (void)state;
    enum { BUDGETS = 400 };
    fr_model *model = tiny_sight_open(QWEN, NULL), *draft = tiny_sight_open(QWEN, NULL);
    fr_engine_options chosen = options_for_folder(NULL), usual = chosen;
    chosen.draft_model = draft;
    chosen.spec = "auto";
    usual.context = 0;
    usual.wanted_bytes = model->info.vision->bytes;
    const uint64_t most = plan_of(model, &chosen, true).least_bytes + 4 * usual.wanted_bytes;
    const uint64_t least = plan_of(model, &usual, false).least_bytes - (1 << 20);
    size_t refused = 0;
    for (uint64_t i = 0; i < BUDGETS; i++) {
        model->plan.budget[FR_HOST] = least + (most - least) / BUDGETS * i;
        const size_t with_drafter = plan_of(model, &chosen, false).context;
        refused += !with_drafter;
        assert_int_equal(plan_of(model, &chosen, true).context, with_drafter);
        const size_t blind = plan_of(model, &usual, false).context;
        assert_true(plan_of(model, &usual, true).context >= FR_MIN(blind, TINY_CONTEXT / 4 * 3));
    }
    assert_in_range(refused, 1, BUDGETS - 1);
    fr_model_close(draft);
    fr_model_close(model);
}

static void a_large_image_gets_the_memory_that_is_left(void **state)
{
    (void)state;
    fr_model_options loading = tiny_sight_options(QWEN);
    loading.image_min_tokens = loading.image_max_tokens = 2000;
    rig r = {0};
    fr_error error;
    assert_ok(fr_model_open(tiny_family_path(QWEN.model), &loading, &r.model, &error));
    r.chat = tiny_chat_open(r.model, NULL);
    fr_engine_options options = options_for_folder(NULL);
    options.context = 4096;
    options.checkpoint_mib = 0;
    r.model->plan.budget[FR_HOST] =
        plan_of(r.model, &options, true).least_bytes + 2 * r.model->info.vision->bytes;
    r.engine = engine_with(r.model, options);
    fr_request_free(submit_task(r.engine, task_for(&r, TINY_ASKS("a", 1, "b")), short_answer()));
    close_rig(&r);
}

/* The weights have taken most of a small machine, and a server wants all that is left. */
static void a_photo_has_room_beside_a_large_model(void **state)
{
    (void)state;
    enum { MIB = 1 << 20 };
    rig r = rig_for(GEMMA, NULL);
    const fr_chat_task *task = task_for(&r, TINY_ASKS("a", 1, "b"));
    fr_engine_options options = options_for_folder(NULL);
    options.context = 0;
    options.wanted_bytes = (uint64_t)1320 * MIB;
    r.model->info.memory_budget = r.model->plan.budget[FR_HOST] = (uint64_t)5000 * MIB;
    r.model->plan.resident = (uint64_t)4500 * MIB;
    fr_engine *engine = engine_with(r.model, options);
    fr_picture *picture = fr_chat_task_images(task)->pictures;
    picture->decoding_bytes = (size_t)200 * MIB;
    assert_int_equal(see(engine, task).encoded, 1);
    picture->decoding_bytes *= 2;
    assert_unsubmitted(engine, task, 0, short_answer(), FR_ERR_LIMIT, "to decode an image");
    fr_engine_free(engine);
    close_rig(&r);
}

static uint64_t wanted_share(const char *image_max_tokens)
{
    fr_error error;
    fr_settings *settings = NULL;
    assert_ok(fr_settings_create(&settings, &error));
    assert_ok(fr_settings_set(settings, "mmproj", tiny_sight_options(QWEN).mmproj, &error));
    assert_ok(fr_settings_set(settings, "context", "4096", &error));
    assert_ok(fr_settings_set(settings, "image_max_tokens", image_max_tokens, &error));
    fr_runtime_share share;
    assert_ok(fr_plan_share(tiny_family_path(QWEN.model), settings, (uint64_t)8 << 30, 4, &share,
                            &error));
    fr_settings_free(settings);
    return share.wanted_bytes;
}

static void a_share_of_a_host_has_room_for_large_images(void **state)
{
    (void)state;
    assert_true(wanted_share("4000") > wanted_share("1024"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_template_writes_the_markers_that_it_has_a_place_for),
        cmocka_unit_test(an_image_goes_with_a_system_message_that_is_moved),
        cmocka_unit_test(a_template_that_reads_only_parts_gets_text_as_one),
        cmocka_unit_test(a_marker_that_a_user_spells_stays_text),
        cmocka_unit_test(every_way_of_rendering_counts_the_same_tokens),
        cmocka_unit_test(a_model_that_cannot_see_says_so),
        cmocka_unit_test(an_image_is_encoded_once_for_each_owner),
        cmocka_unit_test(streams_go_on_meanwhile_and_cancelling_stops_it),
        cmocka_unit_test(requests_take_turns_at_the_tower),
        cmocka_unit_test(a_picture_counts_for_the_request_that_began_it),
        cmocka_unit_test(tiles_obey_the_most_tokens),
        cmocka_unit_test(a_paused_request_resumes_with_its_images),
        cmocka_unit_test(adapters_and_grammars_apply),
        cmocka_unit_test(other_bounds_share_nothing_on_disk),
        cmocka_unit_test(erasing_a_text_drops_its_owners_views),
        cmocka_unit_test(no_crowd_changes_an_answer),
        cmocka_unit_test(bad_requests_are_refused_by_name),
        cmocka_unit_test(images_past_the_context_are_counted_but_not_decoded),
        cmocka_unit_test(a_tower_that_does_not_fit_refuses_only_images),
        cmocka_unit_test(text_keeps_its_context_and_its_drafter_beside_a_tower),
        cmocka_unit_test(a_large_image_gets_the_memory_that_is_left),
        cmocka_unit_test(a_photo_has_room_beside_a_large_model),
        cmocka_unit_test(a_share_of_a_host_has_room_for_large_images),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

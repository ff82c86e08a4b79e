/* What an engine takes over from an earlier one through a folder or a slot file, and that it
 * changes no bit. test_prefix_store.c has what can go wrong with the folder. */
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/alloc.h"
#include "engine/engine.h"
#include "engine/prefix/cache.h"
#include "forerun_tools.h"
#include "support/micro_model.h"
#include "support/prefixes.h"
#include "support/testing.h"
#include "support/tiny_lora.h"
#include "support/tiny_model.h"

enum { SYSTEM = 150, PROMPT = 230, LONGEST = 700 };

typedef struct subject {
    const char *family;
    const char *kv_type;
    const char *head; /* or NULL */
    fr_model *model;
    fr_model *draft;
} subject;

static fr_token prompt[LONGEST], sibling[PROMPT];

static int write_prompts(void **state)
{
    (void)state;
    random_words(1, prompt, LONGEST);
    prompt[SYSTEM - 1] = TINY_EOS;
    random_words(2, sibling, PROMPT);
    memcpy(sibling, prompt, SYSTEM * sizeof *prompt);
    sibling[SYSTEM] = prompt[SYSTEM] + 1;
    return 0;
}

static int open_subject(void **state)
{
    subject *s = *state;
    s->model = tiny_model_open_family(s->family, NULL, s->kv_type);
    s->draft = s->head ? tiny_head_open(s->model, s->head) : NULL;
    return 0;
}

static int close_subject(void **state)
{
    const subject *s = *state;
    fr_model_close(s->draft);
    fr_model_close(s->model);
    return 0;
}

static bool has_head(const subject *s)
{
    return s->head || strstr(s->family, "+mtp");
}

static fr_engine_options options_for(const subject *s, const char *folder)
{
    fr_engine_options options = options_for_folder(folder);
    options.draft_model = s->draft;
    if (!has_head(s)) return options;
    options.spec = !s->head || strstr(s->head, "assistant") ? "mtp" : s->head + 1;
    options.draft_min = options.draft_max = 3;
    return options;
}

static served cold(const subject *s, const fr_token *tokens, size_t count)
{
    return ask_anew(s->model, options_for(s, NULL), tokens, count);
}

/* ---- The folder ---- */

static void a_restart_reads_only_the_last_token(void **state)
{
    const subject *s = *state;
    const fr_engine_options options = options_for(s, fresh_folder());
    const served first = ask_anew(s->model, options, prompt, PROMPT);
    assert_int_equal(first.cached, 0);
    assert_int_equal(first.bits, cold(s, prompt, PROMPT).bits);
    const file_count files = each_file(options.prefix_cache, "*.page", NULL);

    const served again = ask_anew(s->model, options, prompt, PROMPT);
    assert_int_equal(again.restored, PROMPT - 1);
    assert_int_equal(again.cached, PROMPT - 1);
    assert_int_equal(again.bits, first.bits);
    assert_int_equal(again.drafted, first.drafted);
    assert_int_equal(again.accepted, first.accepted);
    assert_int_equal(first.drafted > 0, has_head(s));
    assert_int_equal(each_file(options.prefix_cache, "*.page", NULL).files, files.files);

    fr_token next[PROMPT + SHORT_ANSWER + 20];
    random_words(3, next, FR_COUNT_OF(next));
    memcpy(next, prompt, PROMPT * sizeof *next);
    memcpy(next + PROMPT, first.tokens, sizeof first.tokens);
    const served turn = ask_anew(s->model, options, next, FR_COUNT_OF(next));
    assert_in_range(turn.restored, PROMPT + SHORT_ANSWER - 1, PROMPT + SHORT_ANSWER);
    assert_int_equal(turn.bits, cold(s, next, FR_COUNT_OF(next)).bits);
}

static void texts_share_the_files_of_their_prefix(void **state)
{
    const subject *s = *state;
    const fr_engine_options options = options_for(s, fresh_folder());
    ask_anew(s->model, options, prompt, PROMPT);
    assert_int_equal(each_file(options.prefix_cache, "*.page", NULL).files, 4);
    const served other = ask_anew(s->model, options, sibling, PROMPT);
    assert_int_equal(other.restored, SYSTEM);
    assert_int_equal(other.bits, cold(s, sibling, PROMPT).bits);
    assert_int_equal(each_file(options.prefix_cache, "*.page", NULL).files, 6);
}

static void a_cancelled_prompt_is_kept(void **state)
{
    const subject *s = *state;
    fr_engine_options options = options_for(s, fresh_folder());
    options.chunk = 50;
    fr_engine *engine = engine_with(s->model, options);
    fr_error error;
    fr_request *request = NULL;
    assert_ok(fr_engine_submit(engine, prompt, PROMPT, NULL, &request, &error));
    while (fr_request_result(request)->prompt_read < 100) assert_ok(fr_engine_step(engine, &error));
    fr_request_free(request);
    fr_engine_free(engine);
    const served retry = ask_anew(s->model, options, prompt, PROMPT);
    assert_int_equal(retry.restored, 100);
    assert_int_equal(retry.bits, cold(s, prompt, PROMPT).bits);
}

/* Each text takes all the pages and checkpoints of the one before, which the writer must not lose.
 */
static void what_memory_evicts_comes_back(void **state)
{
    const subject *s = *state;
    fr_engine_options options = options_for(s, fresh_folder());
    options.context = 4 * FR_PAGE;
    fr_engine *engine = engine_with(s->model, options);
    fr_token texts[3][PROMPT];
    uint64_t bits[3];
    for (size_t i = 0; i < 3; i++) {
        random_words(10 + i, texts[i], PROMPT);
        bits[i] = ask(engine, texts[i], PROMPT, short_answer()).bits;
    }
    fr_error error;
    assert_ok(fr_engine_save(engine, &error));
    for (size_t i = 0; i < 3; i++) {
        const served again = ask(engine, texts[i], PROMPT, short_answer());
        assert_int_equal(again.restored, PROMPT - 1);
        assert_int_equal(again.bits, bits[i]);
    }
    const fr_engine_stats *stats = fr_engine_get_stats(engine);
    assert_int_equal(stats->restored_tokens, 3 * (PROMPT - 1));
    assert_true(stats->restored_bytes > 0 && stats->saved_bytes >= stats->restored_bytes);
    fr_engine_free(engine);
}

static void a_crowd_restores_and_pauses_with_the_same_bits(void **state)
{
    const subject *s = *state;
    enum { TEXTS = 4, CROWD = 40 };
    fr_token texts[TEXTS][PROMPT];
    const size_t lengths[TEXTS] = {PROMPT, 127, 190, 62};
    uint64_t bits[TEXTS];
    for (size_t i = 0; i < TEXTS; i++) {
        random_words(20 + i, texts[i], PROMPT);
        memcpy(texts[i], prompt, 50 * i * sizeof *prompt);
        bits[i] = cold(s, texts[i], lengths[i]).bits;
    }
    fr_engine_options options = options_for(s, fresh_folder());
    options.context = 5 * FR_PAGE;
    options.sequences = 3;
    options.chunk = 50;
    fr_engine *engine = engine_with(s->model, options);
    const fr_request_options settings = short_answer();
    fr_request *requests[CROWD];
    size_t chosen[CROWD], restored = 0;
    uint64_t seed = 1;
    fr_error error;
    for (size_t i = 0; i < CROWD; i++) {
        const size_t t = chosen[i] = random_below(&seed, TEXTS);
        assert_ok(fr_engine_submit(engine, texts[t], lengths[t], &settings, &requests[i], &error));
        for (size_t n = random_below(&seed, 12); n > 0; n--)
            assert_ok(fr_engine_step(engine, &error));
        if (i % 4 == 3) fr_request_cancel(requests[i]);
        if (i % 8 == 7) assert_ok(fr_engine_save(engine, &error));
    }
    for (size_t i = 0; i < CROWD; i++) {
        if (i % 4 == 3) {
            fr_request_free(requests[i]);
            continue;
        }
        const served answer = await_answer(engine, requests[i]);
        assert_int_equal(answer.bits, bits[chosen[i]]);
        restored += answer.restored;
    }
    assert_true(restored > 0);
    assert_int_equal(fr_engine_get_stats(engine)->pages_in_use, 0);
    fr_engine_free(engine);
}

/* Or else every text that starts with it would go without the head's guesses for ever. */
static void a_prefix_without_the_heads_pages_is_read_once_more(void **state)
{
    const subject *s = *state;
    const char *folder = fresh_folder();
    const served plain = ask_anew(s->model, options_for_folder(folder), prompt, LONGEST);
    for (size_t again = 0; again < 2; again++) {
        const served drafted = ask_anew(s->model, options_for(s, folder), prompt, LONGEST);
        assert_int_equal(drafted.restored, again * (LONGEST - 1));
        assert_true(drafted.bits == plain.bits && drafted.drafted > 0);
    }
    assert_int_equal(ask_anew(s->model, options_for_folder(folder), prompt, LONGEST).restored,
                     LONGEST - 1);
}

static void a_slow_disk_is_passed_over_for_a_while(void **state)
{
    const subject *s = *state;
    const fr_engine_options options = options_for(s, fresh_folder());
    ask_anew(s->model, options, prompt, PROMPT);
    for (int fast = 0; fast < 2; fast++) {
        fr_engine *engine = engine_with(s->model, options);
        fr_prefix_cache *cache = fr_engine_env(engine)->prefix_cache;
        cache->read_ms = 1000;
        cache->read_bytes = fast ? 1e12 : 1e3;
        assert_int_equal(ask(engine, prompt, PROMPT, short_answer()).restored,
                         fast ? PROMPT - 1 : 0);
        assert_true(cache->read_bytes < (fast ? 1e12 : 1e3));
        fr_engine_free(engine);
    }
}

/* ---- Identity ---- */

static size_t restored_for(const fr_model *model, fr_engine_options options, fr_request_options o)
{
    options.prefix_cache_mib = 0; /* so that no miss prepares a later hit */
    fr_engine *engine = engine_with(model, options);
    const size_t restored = ask(engine, prompt, PROMPT, o).restored;
    fr_engine_free(engine);
    return restored;
}

static size_t restored_from(const char *path, const char *folder, const char *tier, const char *kv)
{
    fr_model_options loading;
    fr_model_options_init(&loading, sizeof loading);
    loading.cpu_tier = tier;
    loading.kv_type = kv;
    fr_error error;
    fr_model *model = NULL;
    assert_ok(fr_model_open(path, &loading, &model, &error));
    const size_t restored = restored_for(model, options_for_folder(folder), short_answer());
    fr_model_close(model);
    return restored;
}

static void the_weights_count_by_their_content(void **state)
{
    (void)state;
    const char *folder = fresh_folder();
    fr_error error;
    fr_text bytes;
    assert_ok(fr_read_bytes(tiny_model_path(), 1 << 30, &bytes, &error));
    const char *path = scratch_file("own.gguf", bytes.data, bytes.size);
    fr_text_free(&bytes);
    usleep(30 * 1000); /* after which its digest may be remembered */
    fr_model *model = NULL;
    assert_ok(fr_model_open(path, NULL, &model, &error));
    ask_anew(model, options_for_folder(folder), prompt, PROMPT);
    const fr_tensor *norm = fr_checkpoint_find(model->checkpoint, "blk.0.attn_norm.weight");
    const long weight = (long)norm->offset;
    fr_model_close(model);

    assert_int_equal(restored_from(path, folder, NULL, NULL), PROMPT - 1);
    assert_int_equal(restored_from(tiny_model_path(), folder, "portable", NULL), PROMPT - 1);
    assert_int_equal(restored_from(path, folder, NULL, "q8_0"), 0);
    flip_byte(path, weight);
    assert_int_equal(restored_from(path, folder, NULL, NULL), 0);
}

static void hear(void *heard, const char *warning)
{
    snprintf(heard, 1024, "%s", warning);
}

static void weights_that_changed_after_loading_name_nothing(void **state)
{
    (void)state;
    fr_error error;
    fr_text bytes;
    assert_ok(fr_read_bytes(tiny_model_path(), 1 << 30, &bytes, &error));
    const char *path = scratch_file("changing.gguf", bytes.data, bytes.size);
    fr_model *model = NULL;
    assert_ok(fr_model_open(path, NULL, &model, &error));
    assert_int_equal(truncate(path, (off_t)bytes.size + 1), 0);
    fr_text_free(&bytes);
    char heard[1024] = "";
    fr_engine_options options = options_for_folder(fresh_folder());
    options.log = hear;
    options.log_user = heard;
    fr_engine *engine = engine_with(model, options);
    fr_slot_progress done;
    assert_fails(save_slot(engine, prompt, 0, scratch_path("no.slot"), &done, &error), FR_ERR_IO,
                 "changed since it was loaded");
    while (!*heard) assert_ok(fr_engine_save(engine, &error));
    assert_non_null(strstr(heard, "changed since it was loaded"));
    fr_engine_free(engine);
    assert_int_equal(each_file(options.prefix_cache, "*", NULL).files, 0);
    fr_model_close(model);
}

static void owners_and_adapters_are_kept_apart(void **state)
{
    const fr_model *model = ((const subject *)*state)->model;
    fr_engine_options options = options_for_folder(fresh_folder());
    fr_lora_use use = {tiny_lora_open(model, 4, FR_TYPE_F32), 0.5F};
    fr_request_options o = short_answer();
    o.owner = 7;
    o.loras = &use;
    o.lora_count = 1;
    fr_engine *engine = engine_with(model, options);
    const uint64_t bits = ask(engine, prompt, PROMPT, o).bits;
    fr_engine_free(engine);
    fr_lora_close((fr_lora *)use.lora);

    fr_lora *other = tiny_lora_open(model, 3, FR_TYPE_F32),
            *same = tiny_lora_open(model, 4, FR_TYPE_F32);
    use.lora = same;
    engine = engine_with(model, options);
    const served again = ask(engine, prompt, PROMPT, o);
    fr_engine_free(engine);
    assert_true(again.restored == PROMPT - 1 && again.bits == bits);

    use = (fr_lora_use){same, 0.25F};
    assert_int_equal(restored_for(model, options, o), 0);
    use = (fr_lora_use){other, 0.5F};
    assert_int_equal(restored_for(model, options, o), 0);
    use.scale = 0;
    assert_int_equal(restored_for(model, options, o), 0);
    use = (fr_lora_use){same, 0.5F};
    o.owner = 0;
    assert_int_equal(restored_for(model, options, o), 0);
    options.owner_mask = 7;
    assert_int_equal(restored_for(model, options, o), PROMPT - 1);
    o.fresh = true;
    assert_int_equal(restored_for(model, options, o), 0);
    fr_lora_close(same);
    fr_lora_close(other);
}

static void isolation_leaves_the_folder_alone(void **state)
{
    fr_engine_options options = options_for_folder(fresh_folder());
    options.isolate = true;
    ask_anew(((const subject *)*state)->model, options, prompt, PROMPT);
    assert_false(fr_path_exists(options.prefix_cache));
}

static served ask_with_image(const subject *s, const char *folder, uint64_t image)
{
    enum { BEFORE = 100, ROWS = 50, MOST_WIDTH = 512 };
    static float embeddings[ROWS * MOST_WIDTH];
    uint64_t seed = image;
    for (size_t i = 0; i < FR_COUNT_OF(embeddings); i++) embeddings[i] = random_signed(&seed);
    fr_kv_span span = {BEFORE, ROWS,
                       .digest = fr_digest_chain((fr_digest){{0}}, &image, sizeof image)};
    const fr_images images = {&span, &(fr_span_source){.rows = embeddings}, 1, .model = s->model};
    fr_engine *engine = engine_with(s->model, options_for(s, folder));
    fr_request_options o = short_answer();
    o.images = &images;
    const served answer = ask(engine, prompt, PROMPT, o);
    fr_engine_free(engine);
    return answer;
}

static void spans_count_by_their_hash(void **state)
{
    const char *folder = fresh_folder();
    const served first = ask_with_image(*state, folder, 1);
    const served again = ask_with_image(*state, folder, 1),
                 other = ask_with_image(*state, folder, 2);
    assert_true(again.restored == PROMPT - 1 && again.bits == first.bits);
    assert_int_equal(other.restored, 100);
    assert_int_equal(other.bits, ask_with_image(*state, NULL, 2).bits);
}

/* ---- Slot files ---- */

static void a_slot_file_brings_a_text_back(void **state)
{
    const subject *s = *state;
    const char *path = fresh_folder();
    fr_engine *engine = engine_with(s->model, options_for(s, NULL));
    const served first = ask(engine, prompt, PROMPT, short_answer());
    fr_token text[PROMPT + SHORT_ANSWER];
    memcpy(text, prompt, PROMPT * sizeof *text);
    memcpy(text + PROMPT, first.tokens, sizeof first.tokens);
    fr_error error;
    fr_slot_progress saved, restored;
    assert_ok(save_slot(engine, text, FR_COUNT_OF(text), path, &saved, &error));
    assert_in_range(saved.cached, FR_COUNT_OF(text) - 1, FR_COUNT_OF(text));

    assert_ok(fr_engine_erase_slot(engine, text, FR_COUNT_OF(text), NULL, &error));
    assert_int_equal(fr_engine_get_stats(engine)->pages_cached, 0);
    assert_int_equal(fr_engine_get_stats(engine)->checkpoints, 0);
    fr_engine_free(engine);

    engine = engine_with(s->model, options_for(s, NULL));
    for (int twice = 0; twice < 2; twice++) {
        assert_ok(restore_slot(engine, NULL, path, &restored, &error));
        assert_int_equal(restored.count, FR_COUNT_OF(text));
        assert_true(restored.cached == saved.cached && restored.bytes == saved.bytes);
        const served again = ask(engine, prompt, PROMPT, short_answer());
        assert_int_equal(again.cached, PROMPT - 1);
        assert_true(again.bits == first.bits && again.drafted == first.drafted);
    }
    fr_engine_free(engine);
}

/* After a transfer's first copy, another text is answered. Returns how many steps copied. */
static size_t transfer_in_a_crowd(fr_engine *engine, fr_slot_transfer *transfer, size_t length,
                                  uint64_t *bytes)
{
    fr_error error;
    const fr_slot_progress *progress = fr_slot_transfer_progress(transfer);
    size_t copies = 0;
    for (fr_token other[LONGEST]; progress->turn != FR_SLOT_OVER;) {
        copies += progress->turn == FR_SLOT_COPIES;
        assert_ok(fr_slot_transfer_step(transfer, &error));
        assert_int_equal(fr_engine_get_stats(engine)->pages_in_use, 0);
        random_words(100 + copies, other, length);
        if (copies == 1) ask(engine, other, length, short_answer());
    }
    assert_int_equal(progress->count, LONGEST);
    assert_memory_equal(progress->tokens, prompt, sizeof prompt);
    *bytes = progress->bytes;
    fr_slot_transfer_free(transfer);
    return copies;
}

static void requests_go_on_during_a_transfer(void **state)
{
    const subject *s = *state;
    fr_engine_options options = options_for(s, NULL);
    options.context = 13 * FR_PAGE;
    /* The longer of the other texts evicts most of this one. */
    for (size_t other = 20; other < LONGEST; other += 600) {
        const char *path = fresh_folder();
        fr_engine *engine = engine_with(s->model, options);
        const uint64_t bits = ask(engine, prompt, LONGEST, short_answer()).bits;
        fr_error error;
        fr_slot_transfer *transfer = NULL;
        uint64_t written = 0, read = 0;
        assert_ok(
            fr_engine_save_slot(engine, prompt, LONGEST, NULL, path, 1 << 30, &transfer, &error));
        assert_true(transfer_in_a_crowd(engine, transfer, other, &written) > LONGEST / FR_PAGE);
        fr_engine_free(engine);

        engine = engine_with(s->model, options);
        assert_ok(fr_engine_restore_slot(engine, NULL, path, &transfer, &error));
        const size_t copies = transfer_in_a_crowd(engine, transfer, other, &read);
        assert_int_equal(read, written);
        const served again = ask(engine, prompt, LONGEST, short_answer());
        assert_int_equal(again.bits, bits);
        assert_int_equal(again.cached == LONGEST - 1 && copies > 3, other == 20);
        fr_engine_free(engine);
    }
}

static void erasing_spares_what_others_share(void **state)
{
    fr_engine *engine = engine_with(((const subject *)*state)->model, options_for_folder(NULL));
    fr_token text[PROMPT + SHORT_ANSWER];
    memcpy(text, prompt, PROMPT * sizeof *text);
    memcpy(text + PROMPT, ask(engine, prompt, PROMPT, short_answer()).tokens,
           SHORT_ANSWER * sizeof *text);
    ask(engine, sibling, PROMPT, short_answer());
    fr_error error;
    assert_ok(fr_engine_erase_slot(engine, text, FR_COUNT_OF(text), NULL, &error));
    assert_int_equal(ask(engine, sibling, PROMPT, short_answer()).cached, PROMPT - 1);
    assert_int_equal(ask(engine, prompt, PROMPT, short_answer()).cached, SYSTEM);
    fr_engine_free(engine);
}

static fr_text slot_file_of_prompt(fr_engine *engine)
{
    const char *path = fresh_folder();
    ask(engine, prompt, PROMPT, short_answer());
    fr_error error;
    fr_slot_progress done;
    assert_ok(save_slot(engine, prompt, PROMPT, path, &done, &error));
    fr_engine_free(engine);
    fr_text bytes;
    assert_ok(fr_read_bytes(path, 1 << 30, &bytes, &error));
    return bytes;
}

static void a_file_has_nothing_of_a_pages_earlier_text(void **state)
{
    const subject *s = *state;
    fr_engine_options options = options_for(s, NULL);
    options.context = 4 * FR_PAGE;
    fr_text clean = slot_file_of_prompt(engine_with(s->model, options));
    fr_engine *used = engine_with(s->model, options);
    ask(used, prompt + 300, 249, short_answer());
    fr_text reused = slot_file_of_prompt(used);
    assert_int_equal(reused.size, clean.size);
    assert_true(memcmp(reused.data, clean.data, clean.size) == 0);
    fr_text_free(&clean);
    fr_text_free(&reused);
}

static void a_wrong_slot_file_is_refused_by_its_cause(void **state)
{
    const subject *s = *state;
    fr_text good = slot_file_of_prompt(engine_with(s->model, options_for(s, NULL)));
    fr_engine *engine = engine_with(s->model, options_for(s, NULL));
    fr_error error;
    fr_slot_progress done;
#define REFUSED(path, options, status, words) \
    assert_fails(restore_slot(engine, options, path, &done, &error), status, words)
    REFUSED(scratch_path("none"), NULL, FR_ERR_NOT_FOUND, "no such file");
    REFUSED(scratch_file("slot", "", 0), NULL, FR_ERR_MALFORMED, "not a slot file");
    REFUSED(scratch_file("slot", "qsgg\2\0\0\0....", 12), NULL, FR_ERR_MALFORMED,
            "not a slot file");
    const size_t text_record = fr_kv_record_bytes(PROMPT * sizeof(fr_token));
    const size_t cuts[] = {100, text_record - 1, text_record, good.size - 1};
    for (size_t i = 0; i < FR_COUNT_OF(cuts); i++)
        REFUSED(scratch_file("slot", good.data, cuts[i]), NULL, FR_ERR_MALFORMED, "truncated");
    REFUSED(scratch_file("slot", good.data, good.size + 1), NULL, FR_ERR_MALFORMED, "damaged");
    const char *path = scratch_file("slot", good.data, good.size);
    const long places[] = {30, (long)text_record - 20, (long)good.size / 2, -1};
    for (size_t i = 0; i < FR_COUNT_OF(places); i++) {
        flip_byte(path, places[i]);
        REFUSED(path, NULL, FR_ERR_MALFORMED, "damaged");
        flip_byte(path, places[i]);
    }
    fr_request_options stranger = short_answer();
    stranger.owner = 1;
    REFUSED(path, &stranger, FR_ERR_ARGUMENT, "another owner");
    assert_int_equal(fr_engine_get_stats(engine)->pages_cached, 0);

    assert_fails(save_slot(engine, prompt, 0, scratch_file("notes", "mine", 4), &done, &error),
                 FR_ERR_ARGUMENT, "will not overwrite");
    const char *empty = scratch_path("empty");
    assert_ok(save_slot(engine, NULL, 0, empty, &done, &error));
    assert_ok(restore_slot(engine, NULL, empty, &done, &error));
    assert_int_equal(done.count, 0);
    fr_engine_free(engine);

    fr_engine_options small = options_for(s, NULL);
    small.context = 2 * FR_PAGE;
    engine = engine_with(s->model, small);
    REFUSED(path, NULL, FR_ERR_LIMIT, "the context holds");
    fr_engine_free(engine);
    fr_model *other = micro_open(MICRO_DENSE);
    engine = engine_with(other, small);
    REFUSED(empty, NULL, FR_ERR_ARGUMENT, "another tokenizer");
    fr_engine_free(engine);
    fr_model_close(other);
    fr_text_free(&good);
}

/* Its records have another identity, as they would in another release. */
static void a_slot_files_text_outlasts_its_pages(void **state)
{
    const subject *s = *state;
    fr_text bytes = slot_file_of_prompt(engine_with(s->model, options_for_folder(NULL)));
    const char *path = scratch_file("slot", bytes.data, bytes.size);
    fr_text_free(&bytes);
    fr_model *other = tiny_model_open_family(s->family, NULL, "q8_0");
    fr_engine *engines[] = {engine_with(other, options_for_folder(NULL)),
                            engine_with(s->model, options_for(s, NULL))};
    for (size_t i = 0; i < FR_COUNT_OF(engines); i++) {
        fr_error error;
        fr_slot_progress done;
        assert_ok(restore_slot(engines[i], NULL, path, &done, &error));
        assert_true(done.count == PROMPT && done.cached == 0);
        assert_int_equal(fr_engine_get_stats(engines[i])->pages_cached, 0);
        fr_engine_free(engines[i]);
    }
    fr_model_close(other);
}

#define WITH(test, ...) \
    { \
#test " " #__VA_ARGS__, test, open_subject, close_subject, &(subject) \
        { \
            .family = __VA_ARGS__ \
        } \
    }
#define WITH_EACH_KIND(test) WITH(test, "llama"), WITH(test, "gemma3"), WITH(test, "qwen35")
#define WITH_HEADS(test) \
    WITH(test, "qwen3", .head = "+eagle"), WITH(test, "gemma3", .head = "+dflash"), \
        WITH(test, "gemma4", .head = "+assistant"), WITH(test, "qwen35+mtp")

int main(void)
{
    const struct CMUnitTest tests[] = {
        WITH_EACH_KIND(a_restart_reads_only_the_last_token),
        WITH_HEADS(a_restart_reads_only_the_last_token),
        WITH(a_restart_reads_only_the_last_token, "llama", .kv_type = "q8_0"),
        WITH(a_restart_reads_only_the_last_token, "deepseek2"),
        WITH(a_restart_reads_only_the_last_token, "granitehybrid"),
        WITH(a_restart_reads_only_the_last_token, "lfm2moe"),
        WITH_EACH_KIND(texts_share_the_files_of_their_prefix),
        WITH_EACH_KIND(a_cancelled_prompt_is_kept),
        WITH_EACH_KIND(what_memory_evicts_comes_back),
        WITH_EACH_KIND(a_crowd_restores_and_pauses_with_the_same_bits),
        WITH(a_crowd_restores_and_pauses_with_the_same_bits, "qwen35+mtp"),
        WITH(a_prefix_without_the_heads_pages_is_read_once_more, "qwen3", .head = "+eagle"),
        WITH(a_slow_disk_is_passed_over_for_a_while, "llama"),
        cmocka_unit_test(the_weights_count_by_their_content),
        cmocka_unit_test(weights_that_changed_after_loading_name_nothing),
        WITH(owners_and_adapters_are_kept_apart, "llama"),
        WITH(isolation_leaves_the_folder_alone, "llama"),
        WITH(spans_count_by_their_hash, "llama"),
        WITH_EACH_KIND(a_slot_file_brings_a_text_back),
        WITH_HEADS(a_slot_file_brings_a_text_back),
        WITH_EACH_KIND(requests_go_on_during_a_transfer),
        WITH(requests_go_on_during_a_transfer, "qwen35+mtp"),
        WITH(a_slot_files_text_outlasts_its_pages, "qwen3", .head = "+eagle"),
        WITH_EACH_KIND(erasing_spares_what_others_share),
        WITH(a_file_has_nothing_of_a_pages_earlier_text, "gemma3"),
        WITH(a_file_has_nothing_of_a_pages_earlier_text, "llama", .kv_type = "q8_0"),
        WITH(a_wrong_slot_file_is_refused_by_its_cause, "llama"),
    };
    return cmocka_run_group_tests(tests, write_prompts, NULL);
}

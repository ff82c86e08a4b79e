/* The prefix cache's folder: who may use it, its budget, and all that can happen to its files. */
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/alloc.h"
#include "kv/eviction.h"
#include "support/prefixes.h"
#include "support/testing.h"
#include "support/tiny_model.h"

enum { PROMPT = 230, LONGEST = 2048 };

static fr_model *llama, *windowed, *hybrid;
static fr_token prompt[LONGEST];

static int set_up(void **state)
{
    (void)state;
    llama = tiny_model_open(NULL, NULL);
    windowed = tiny_model_open_family("gemma3", NULL, NULL);
    hybrid = tiny_model_open_family("qwen35", NULL, NULL);
    random_words(1, prompt, LONGEST);
    return 0;
}

static int tear_down(void **state)
{
    (void)state;
    fr_model_close(llama);
    fr_model_close(windowed);
    fr_model_close(hybrid);
    return 0;
}

static const char *inside(const char *folder, const char *name)
{
    static char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%s", folder, name);
    return path;
}

static void put_file(const char *path, const char *text)
{
    const int file = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    assert_true(file >= 0 && fr_write_all(file, text, strlen(text)));
    close(file);
}

static void hear(void *heard, const char *warning)
{
    assert_string_equal(heard, "");
    snprintf(heard, 1024, "%s", warning);
}

/* ---- Privacy ---- */

static void check_private(const char *path)
{
    struct stat info;
    assert_int_equal(stat(path, &info), 0);
    assert_int_equal(info.st_mode & 0777, S_ISDIR(info.st_mode) ? 0700 : 0600);
}

static void the_folder_is_private(void **state)
{
    (void)state;
    const mode_t mask = umask(0);
    const char *folder = scratch_path("made/for/it/");
    ask_anew(llama, options_for_folder(folder), prompt, PROMPT);
    umask(mask);
    check_private(folder);
    assert_true(each_file(folder, "*", check_private).files > 0);
}

static fr_status try_folder(const char *folder, fr_error *error)
{
    const fr_engine_options options = options_for_folder(folder);
    fr_engine *engine = NULL;
    const fr_status status = fr_engine_create(llama, &options, &engine, error);
    fr_engine_free(engine);
    return status;
}

static void a_folder_from_mkdir_will_do(void **state)
{
    (void)state;
    for (mode_t mode = 0755; mode <= 0775; mode += 020) {
        const char *empty = fresh_folder(), *used = fresh_folder();
        assert_true(!mkdir(empty, 0) && !chmod(empty, mode) && !mkdir(used, 0) &&
                    !chmod(used, mode));
        put_file(inside(used, "notes"), "mine");
        fr_error error;
        assert_ok(try_folder(empty, &error));
        check_private(empty);
        ask_anew(llama, options_for_folder(used), prompt, PROMPT);
        assert_int_equal(ask_anew(llama, options_for_folder(used), prompt, PROMPT).restored,
                         PROMPT - 1);
        struct stat info;
        assert_true(stat(used, &info) == 0 && (info.st_mode & 0777) == mode);
    }
}

static void a_folder_that_others_control_is_refused(void **state)
{
    (void)state;
    fr_error error;
    const char *folder = fresh_folder(), *link = fresh_folder();
    assert_fails(try_folder("", &error), FR_ERR_ARGUMENT, "name is empty");
    assert_fails(try_folder(scratch_file("plain", "", 0), &error), FR_ERR_ARGUMENT, "not a folder");
    assert_true(mkdir(folder, 0700) == 0 && symlink(folder, link) == 0);
    assert_ok(try_folder(link, &error));
    assert_int_equal(chmod(folder, 0702), 0);
    assert_fails(try_folder(folder, &error), FR_ERR_ARGUMENT, "others can write");
    if (geteuid() != 0) return; /* only root can give a file away */
    assert_int_equal(lchown(link, 1, 1), 0);
    assert_fails(try_folder(link, &error), FR_ERR_ARGUMENT, "another user made");
    assert_int_equal(chown(folder, 1, 1), 0);
    assert_fails(try_folder(folder, &error), FR_ERR_ARGUMENT, "belongs to another user");
}

/* ---- Damage ---- */

static void flip_magic(const char *path)
{
    flip_byte(path, 0);
}

static void flip_token(const char *path)
{
    flip_byte(path, offsetof(fr_kv_header, symbols) + 8);
}

static void flip_payload(const char *path)
{
    flip_byte(path, -9);
}

static void cut_short(const char *path)
{
    assert_int_equal(truncate(path, sizeof(fr_kv_header) + 8), 0);
}

static void cut_all(const char *path)
{
    assert_int_equal(truncate(path, 0), 0);
}

static void erase(const char *path)
{
    assert_int_equal(unlink(path), 0);
}

static void damage_costs_only_time_and_heals(void **state)
{
    (void)state;
    void (*const harms[])(const char *) = {flip_magic, flip_token, flip_payload,
                                           cut_short,  cut_all,    erase};
    const struct {
        const fr_model *model;
        const char *files;
        size_t left;
    } cases[] = {{llama, "*.page", 0},
                 {windowed, "*.window", 0},
                 {hybrid, "*.state", 0},
                 {llama, "*.model", 99}};
    for (size_t c = 0; c < FR_COUNT_OF(cases); c++) {
        const fr_engine_options options = options_for_folder(fresh_folder());
        const uint64_t bits = ask_anew(cases[c].model, options, prompt, 100).bits;
        for (size_t h = 0; h < FR_COUNT_OF(harms); h++) {
            assert_true(each_file(options.prefix_cache, cases[c].files, harms[h]).files > 0);
            const served harmed = ask_anew(cases[c].model, options, prompt, 100);
            const served healed = ask_anew(cases[c].model, options, prompt, 100);
            assert_true(harmed.bits == bits && healed.bits == bits);
            assert_int_equal(harmed.restored, cases[c].left);
            assert_int_equal(healed.restored, 99);
        }
    }
}

static char third_page[PATH_MAX], second_page[PATH_MAX];

static void note_depth(const char *path)
{
    fr_error error;
    fr_file *file = NULL;
    fr_kv_header header;
    assert_ok(fr_file_open(path, &file, &error));
    assert_ok(fr_kv_header_read(file, 0, &header, &error));
    fr_file_close(file);
    if (header.depth == 1) snprintf(second_page, sizeof second_page, "%s", path);
    if (header.depth == 2) snprintf(third_page, sizeof third_page, "%s", path);
}

static void the_pages_before_a_wrong_one_are_used(void **state)
{
    (void)state;
    const fr_engine_options options = options_for_folder(fresh_folder());
    const uint64_t bits = ask_anew(llama, options, prompt, PROMPT).bits;
    each_file(options.prefix_cache, "*.page", note_depth);
    const char *moved = scratch_path("moved");
    for (int harm = 0; harm < 3; harm++) {
        if (harm == 0) flip_payload(third_page);
        if (harm == 1) assert_true(unlink(third_page) == 0 && link(second_page, third_page) == 0);
        if (harm == 2)
            assert_true(rename(third_page, moved) == 0 && symlink(moved, third_page) == 0);
        const served again = ask_anew(llama, options, prompt, PROMPT);
        assert_int_equal(again.restored, 2 * FR_PAGE);
        assert_int_equal(again.bits, bits);
    }
    char target[PATH_MAX];
    assert_true(readlink(third_page, target, sizeof target) > 0);
}

static void a_deleted_folder_is_made_again(void **state)
{
    (void)state;
    const fr_engine_options options = options_for_folder(fresh_folder());
    fr_engine *engine = engine_with(llama, options);
    fr_error error;
    ask(engine, prompt, PROMPT, short_answer());
    assert_ok(fr_engine_save(engine, &error));
    each_file(options.prefix_cache, "*", erase);
    assert_int_equal(rmdir(options.prefix_cache), 0);
    assert_int_equal(ask(engine, prompt, PROMPT, short_answer()).cached, PROMPT - 1);
    fr_engine_free(engine);
    check_private(options.prefix_cache);
    assert_int_equal(each_file(options.prefix_cache, "*.model", NULL).files, 1);
    assert_int_equal(ask_anew(llama, options, prompt, PROMPT).restored, PROMPT - 1);
}

static void a_failure_to_write_is_told_once(void **state)
{
    (void)state;
    char heard[1024] = "";
    fr_engine_options options = options_for_folder(fresh_folder());
    options.log = hear;
    options.log_user = heard;
    struct rlimit usual;
    assert_int_equal(getrlimit(RLIMIT_FSIZE, &usual), 0);
    assert_int_equal(setrlimit(RLIMIT_FSIZE, &(struct rlimit){8192, usual.rlim_max}), 0);
    const served answer = ask_anew(llama, options, prompt, PROMPT);
    assert_int_equal(setrlimit(RLIMIT_FSIZE, &usual), 0);
    assert_int_equal(answer.bits, ask_anew(llama, options_for_folder(NULL), prompt, PROMPT).bits);
    assert_non_null(strstr(heard, "the prefix cache is not being saved"));
    assert_int_equal(each_file(options.prefix_cache, "*.[pu]*", NULL).files, 0);
}

/* ---- The budget ---- */

#define HALF "00112233445566778899aabbccddeeff"

/* Age must outweigh the measured time that a text saves, which a busy machine inflates. */
static void make_old(const char *path)
{
    const struct timespec long_ago[2] = {0};
    assert_int_equal(utimensat(AT_FDCWD, path, long_ago, 0), 0);
}

static void the_oldest_text_goes_from_its_end_and_no_other_file(void **state)
{
    (void)state;
    fr_engine_options options = options_for_folder(fresh_folder());
    const char *folder = options.prefix_cache;
    assert_int_equal(mkdir(folder, 0700), 0);
    const char *const others[] = {"notes.txt", HALF "-" HALF ".page",
                                  "0000000000000001.unfinished"};
    for (size_t i = 0; i < FR_COUNT_OF(others); i++)
        put_file(inside(folder, others[i]), "not ours");
    put_file(inside(folder, "copy.page"), FR_KV_MAGIC);
    put_file(inside(folder, "0000000000000002.unfinished"), FR_KV_MAGIC);
    put_file(inside(folder, "0000000000000003.unfinished"), FR_KV_MAGIC);
    const int in_use = open(inside(folder, "0000000000000003.unfinished"), O_RDONLY | O_CLOEXEC);
    assert_int_equal(flock(in_use, LOCK_EX), 0);

    options.prefix_cache_mib = 1;
    options.context = LONGEST;
    const uint64_t page = fr_model_get_info(llama)->kv_bytes_per_token * FR_PAGE + 4096;
    const size_t fit = (1 << 20) / page * FR_PAGE, length = fit * 2 / 3;
    assert_in_range(fit, 6 * FR_PAGE, LONGEST - 5 * FR_PAGE);
    ask_anew(llama, options, prompt, length);
    each_file(folder, "*.page", make_old);
    ask_anew(llama, options, prompt + 1, length);
    assert_in_range(each_file(folder, "*", NULL).bytes, 3 << 18, 1 << 20);

    fr_engine_options reading = options;
    reading.prefix_cache_mib = 0;
    const size_t pages = each_file(folder, "*-*.page", NULL).files - 1;
    assert_int_equal(ask_anew(llama, reading, prompt + 1, length).restored, length - 1);
    assert_int_equal(ask_anew(llama, reading, prompt, length).restored,
                     (pages - FR_DIV_UP(length + SHORT_ANSWER - 1, FR_PAGE)) * FR_PAGE);

    each_file(folder, "*.page", make_old);
    ask_anew(llama, options, prompt + 2, fit + 4 * FR_PAGE);
    assert_in_range(each_file(folder, "*", NULL).bytes, 3 << 18, 1 << 20);
    assert_int_equal(ask_anew(llama, reading, prompt + 2, fit + 4 * FR_PAGE).restored,
                     (each_file(folder, "*-*.page", NULL).files - 1) * FR_PAGE);

    for (size_t i = 0; i < FR_COUNT_OF(others); i++)
        assert_true(fr_path_exists(inside(folder, others[i])));
    assert_true(fr_path_exists(inside(folder, "copy.page")));
    assert_false(fr_path_exists(inside(folder, "0000000000000002.unfinished")));
    assert_true(fr_path_exists(inside(folder, "0000000000000003.unfinished")));
    close(in_use);
}

static void eviction_goes_by_the_time_saved_and_strands_nothing(void **state)
{
    (void)state;
    /* In the order in which they must go. Page n is named n, and 0 is a root. */
    const fr_evictable order[] = {
        {{{0}, {5}, FR_PAGE_RECORD}, 0, 100, .saves_ms = 1, .idle_s = 10},    /* quick to compute */
        {{{0}, {6}, FR_PAGE_RECORD}, 0, 9000, .saves_ms = 100, .idle_s = 10}, /* large */
        {{{2}, {3}, FR_PAGE_RECORD}, 2, 100, .saves_ms = 100, .idle_s = 500}, /* old */
        {{{0}, {7}, FR_PAGE_RECORD}, 0, 100, .saves_ms = 100, .idle_s = 10},
        {{{1}, {4}, FR_STATE_RECORD}, 1, 100, .saves_ms = 100, .idle_s = 1},
        {{{1}, {2}, FR_PAGE_RECORD}, 1, 100, .saves_ms = 1, .idle_s = 900}, /* which that ends in */
        {{{0}, {1}, FR_PAGE_RECORD}, 0, 100, .saves_ms = 1, .idle_s = 900}, /* and follows */
    };
    enum { COUNT = FR_COUNT_OF(order) };
    fr_evictable records[COUNT];
    for (size_t i = 0; i < COUNT; i++) records[i] = order[i * 3 % COUNT];
    assert_true(fr_eviction_sort(records, COUNT));
    for (size_t i = 0; i < COUNT; i++)
        assert_int_equal(records[i].name.own[0], order[i].name.own[0]);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_folder_is_private),
        cmocka_unit_test(a_folder_from_mkdir_will_do),
        cmocka_unit_test(a_folder_that_others_control_is_refused),
        cmocka_unit_test(damage_costs_only_time_and_heals),
        cmocka_unit_test(the_pages_before_a_wrong_one_are_used),
        cmocka_unit_test(a_deleted_folder_is_made_again),
        cmocka_unit_test(a_failure_to_write_is_told_once),
        cmocka_unit_test(the_oldest_text_goes_from_its_end_and_no_other_file),
        cmocka_unit_test(eviction_goes_by_the_time_saved_and_strands_nothing),
    };
    return cmocka_run_group_tests(tests, set_up, tear_down);
}

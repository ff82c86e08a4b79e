/* The caps on counts in the server's store of responses, which would take HTTP too long to reach.
 */
#include <stdio.h>

#include "server/api/openai/response_store.h"
#include "support/testing.h"

enum { ROOM = 64 << 20 };

typedef struct name {
    char id[RESPONSE_ID_SIZE + 1];
} name;

static name name_of(size_t number)
{
    name made;
    snprintf(made.id, sizeof made.id, "%032zx", number);
    return made;
}

/* `previous` is a number too, or 0. */
static bool store(response_store *s, size_t tenant, size_t number, size_t previous, size_t items)
{
    const fr_buffer json = {.data = (char[]){"{}"}, .size = 2};
    stored_response *before = find_response(s, tenant, name_of(previous).id);
    assert_true(before || previous == 0);
    stored_response *r = begin_response(s, tenant, 0, name_of(number).id, before);
    for (size_t i = 0; i < items; i++) assert_true(add_stored_item(r, &json, true));
    const bool published = publish_response(r, &json);
    release_response(r);
    release_response(before);
    return published;
}

static bool is_found(response_store *s, size_t tenant, size_t number)
{
    stored_response *r = find_response(s, tenant, name_of(number).id);
    const bool found = r != NULL;
    release_response(r);
    return found;
}

static void one_too_many_drops_the_least_recently_used_of_that_tenant(void **state)
{
    (void)state;
    enum { OTHERS = 2 * MAX_STORED_RESPONSES };
    response_store *s = open_response_store(ROOM, 2);
    assert_true(store(s, 1, OTHERS, 0, 1));
    for (size_t n = 1; n <= MAX_STORED_RESPONSES; n++) assert_true(store(s, 0, n, 0, 1));
    assert_true(is_found(s, 0, 1));
    assert_true(store(s, 0, MAX_STORED_RESPONSES + 1, 0, 1));
    for (size_t n = 1; n <= MAX_STORED_RESPONSES + 1; n++)
        assert_int_equal(is_found(s, 0, n), n != 2);
    assert_true(is_found(s, 1, OTHERS));
    close_response_store(s);
}

static void a_chain_outlives_its_links_and_ends_at_the_most_items(void **state)
{
    (void)state;
    response_store *s = open_response_store(ROOM, 1);
    for (size_t n = 1; n <= MAX_STORED_ITEMS; n++) assert_true(store(s, 0, n, n - 1, 1));
    assert_false(is_found(s, 0, 1));
    assert_false(store(s, 0, MAX_STORED_ITEMS + 1, MAX_STORED_ITEMS, 1));
    assert_false(is_found(s, 0, MAX_STORED_ITEMS + 1));

    stored_response *last = find_response(s, 0, name_of(MAX_STORED_ITEMS).id);
    size_t items = 0;
    for (const stored_response *r = last; r; r = r->previous) items += r->item_count;
    assert_int_equal(items, MAX_STORED_ITEMS);
    release_response(last);
    close_response_store(s);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(one_too_many_drops_the_least_recently_used_of_that_tenant),
        cmocka_unit_test(a_chain_outlives_its_links_and_ends_at_the_most_items),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

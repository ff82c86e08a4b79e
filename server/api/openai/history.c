/* Stored responses as requests see them: in a later one's input, and on routes of their own. */
#include "server/api/openai/history.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/alloc.h"
#include "base/hash_table.h"
#include "base/text.h"
#include "server/api/request.h"

enum { USUAL_PAGE = 20, LARGEST_PAGE = 100 };

/* An output item's id is KIND_RESPONSE_INDEX. An input item's has this before its index. */
#define OF_INPUT "in"

static stored_response *find_own(const job *j, const char *id)
{
    return find_response(j->server->responses, tenant_index(j->server, j->exchange->key), id);
}

static stored_response *find_named(const job *j, const char *name)
{
    const size_t size = strlen(RESPONSE_PREFIX);
    return strncmp(name, RESPONSE_PREFIX, size) == 0 ? find_own(j, name + size) : NULL;
}

/* Clients look for OpenAI's first sentence. Another key's id gets the same words as any other. */
static fr_status fail_unknown(job *j, failure how, const char *what, const char *id,
                              fr_error *error)
{
    j->failure = how;
    return fr_fail(error, FR_ERR_NOT_FOUND, "%s with id '%.100s' not found. %s", what, id,
                   j->server->responses
                       ? "A response is stored unless `store` is false, until it is deleted, its "
                         "room is needed or the server stops."
                       : "The server stores nothing under --isolate or --response-store-mib 0.");
}

static fr_status parse_item(job *j, const fr_text *text, fr_json *item, fr_error *error)
{
    const fr_json *parsed;
    FR_TRY(fr_json_parse(&j->parsed, text->data, text->size, &parsed, error));
    *item = *parsed;
    j->recalled_bytes += text->size;
    return FR_OK;
}

/* Where an item of a history is stored. */
typedef struct place {
    const stored_response *response;
    size_t index;
} place;

/* The items of the responses before `last`, which may be NULL, and then `count` of its own. */
static fr_status read_history(job *j, const stored_response *last, size_t count, fr_json *items,
                              place **places, fr_error *error)
{
    size_t total = count;
    for (const stored_response *r = last; r && (r = r->previous);) total += r->item_count;
    *places = fr_arena_alloc(&j->arena, total, sizeof **places);
    if (!*places) return fr_fail_memory(error);
    place *at = *places + total;
    for (const stored_response *r = last; r; r = r->previous) {
        for (size_t i = r == last ? count : r->item_count; i > 0; i--) *--at = (place){r, i - 1};
    }
    *items = FR_EMPTY_ARRAY;
    for (fr_json item; at < *places + total; at++) {
        FR_TRY(parse_item(j, at->response->items[at->index], &item, error));
        fr_json_append(&j->tree, items, item);
    }
    return j->tree.failed ? fr_fail_memory(error) : FR_OK;
}

/* ---- A request's input ---- */

static bool is_reference(const fr_json *item)
{
    return is_type(item, "item_reference") ||
           (!fr_json_get(item, "type") && !fr_json_get(item, "role") && fr_json_get(item, "id"));
}

/* `name` is what follows the response's part of an item's id. NULL if it has no such item. */
static const fr_text *item_named(const stored_response *r, const char *name)
{
    const bool of_input = strncmp(name, OF_INPUT, strlen(OF_INPUT)) == 0;
    const char *digits = name + (of_input ? strlen(OF_INPUT) : 0);
    if (!*digits || digits[strspn(digits, "0123456789")]) return NULL;
    const size_t index = strtoul(digits, NULL, 10);
    const size_t first = of_input ? 0 : r->input_count;
    const size_t end = of_input ? r->input_count : r->item_count;
    return index < end - first ? r->items[first + index] : NULL;
}

static fr_status follow_reference(job *j, const fr_json *reference, fr_json *item, fr_error *error)
{
    const fr_json *id;
    FR_TRY(require_field(reference, "id", FR_JSON_STRING, &id, error));
    char response[RESPONSE_ID_SIZE + 1];
    int name_at = 0;
    (void)sscanf(id->text, "%*[a-z]_%32[0-9a-f]_%n", response, &name_at);
    stored_response *r = name_at ? find_own(j, response) : NULL;
    const fr_text *text = r ? item_named(r, id->text + name_at) : NULL;
    const fr_status status = text ? parse_item(j, text, item, error)
                                  : fail_unknown(j, (failure){STATUS_NOT_FOUND, .param = "input"},
                                                 "Item", id->text, error);
    release_response(r);
    return status;
}

static fr_status add_own_item(job *j, fr_json item, full_input *input, fr_error *error)
{
    fr_json_append(&j->tree, &input->items, item);
    bool added = !j->tree.failed;
    if (added && j->stored) {
        fr_buffer json = {0};
        fr_json_write(&json, item);
        added = add_stored_item(j->stored, &json, true);
        fr_buffer_free(&json);
    }
    return added ? FR_OK : fr_fail_memory(error);
}

static fr_status add_own_input(job *j, full_input *input, fr_error *error)
{
    const fr_json *own = fr_json_get(j->body, "input");
    if (fr_json_is(own, FR_JSON_STRING))
        return add_own_item(j, FR_OBJECT(FR_FIELD("role", "user"), FR_FIELD("content", own)), input,
                            error);
    FR_TRY((input->inherited ? get_field : require_field)(j->body, "input", FR_JSON_ARRAY, &own,
                                                          error));
    EACH_ITEM (given, own) {
        fr_json item = *given;
        if (is_reference(given))
            FR_TRY(in_item("input", own, given, follow_reference(j, given, &item, error), error));
        FR_TRY(add_own_item(j, item, input, error));
    }
    return input->items.count ? FR_OK : fr_fail(error, FR_ERR_MALFORMED, "input is empty");
}

static fr_status begin_storing(job *j, stored_response *previous, fr_error *error)
{
    server *s = j->server;
    const fr_json *wanted;
    FR_TRY(get_field(j->body, "store", FR_JSON_BOOL, &wanted, error));
    if (!j->exchange->route->generates || !fr_json_bool(wanted, true)) return FR_OK;
    if (!s->responses) {
        if (wanted) warn(j, "store has no effect under --isolate or --response-store-mib 0");
        return FR_OK;
    }
    j->stored = begin_response(s->responses, tenant_index(s, j->exchange->key), j->options.owner,
                               j->id, previous);
    return j->stored ? FR_OK : fr_fail_memory(error);
}

fr_status gather_input(job *j, full_input *input, fr_error *error)
{
    static const failure UNKNOWN = {STATUS_BAD_REQUEST, .param = "previous_response_id",
                                    .code = "previous_response_not_found"};
    const fr_json *id;
    FR_TRY(get_field(j->body, "previous_response_id", FR_JSON_STRING, &id, error));
    stored_response *previous = id ? find_named(j, id->text) : NULL;
    if (id && !previous) return fail_unknown(j, UNKNOWN, "Previous response", id->text, error);
    place *places;
    fr_status status = read_history(j, previous, previous ? previous->item_count : 0, &input->items,
                                    &places, error);
    if (status == FR_OK) status = begin_storing(j, previous, error);
    release_response(previous);
    FR_TRY(status);
    input->inherited = input->items.count;
    return add_own_input(j, input, error);
}

/* ---- GET /v1/responses/ID/input_items ---- */

static bool is_message(const fr_json *item)
{
    return !*type_of(item) || is_type(item, "message");
}

/* An item keeps the id that it came with, unless an earlier one has that: pages go by ids. */
static fr_status name_items(job *j, const fr_json *items, const place *places, const char ***names,
                            fr_error *error)
{
    fr_hash_table seen = {.slot_count = (uint32_t)FR_HASH_SLOTS(items->count)};
    seen.slots = fr_arena_alloc(&j->arena, seen.slot_count, sizeof *seen.slots);
    const char **ids = *names = fr_arena_alloc(&j->arena, items->count, sizeof *ids);
    if (!seen.slots || !ids) return fr_fail_memory(error);
    for (size_t i = 0; i < items->count; i++) {
        ids[i] = fr_json_string(fr_json_get(&items->items[i], "id"), "");
        const uint32_t hash = fr_hash_bytes(ids[i], strlen(ids[i]));
        fr_hash_slot *same = NULL;
        while ((same = fr_hash_next(&seen, hash, same)) && strcmp(ids[same->value], ids[i]) != 0)
            continue;
        if (*ids[i] && !same) {
            fr_hash_add(&seen, hash, (uint32_t)i);
            continue;
        }
        char id[80];
        const stored_response *r = places[i].response;
        const bool of_input = places[i].index < r->input_count;
        snprintf(id, sizeof id, "%s_%s_%s%zu", is_message(&items->items[i]) ? "msg" : "item", r->id,
                 of_input ? OF_INPUT : "", places[i].index - (of_input ? 0 : r->input_count));
        if (!(ids[i] = fr_arena_text(&j->arena, id, strlen(id)))) return fr_fail_memory(error);
    }
    return FR_OK;
}

/* With what a request may leave out and a listing may not. */
static void put_listed_item(job *j, const fr_json *item, const char *id)
{
    const fr_json *content = fr_json_get(item, "content");
    const bool short_form = is_message(item) && fr_json_is(content, FR_JSON_STRING);
    const bool said = field_is(item, "role", "assistant");
    const fr_json text =
        FR_OBJECT(FR_FIELD("type", said ? "output_text" : "input_text"), FR_FIELD("text", content),
                  FR_FIELD_IF(said, "annotations", FR_EMPTY_ARRAY));
    const fr_json filled = FR_OBJECT(
        FR_FIELD("id", id), FR_FIELD("type", is_message(item) ? "message" : type_of(item)),
        FR_FIELD("status", fr_json_string(fr_json_get(item, "status"), "completed")));
    FR_IN_OBJECT (&j->out, NULL) {
        fr_json_put_members(&j->out, filled);
        for (const fr_json_member *m = item->members; m < item->members + item->count; m++) {
            if (fr_json_get(&filled, m->key)) continue;
            fr_json_put(&j->out, m->key,
                        short_form && &m->value == content ? FR_ARRAY(text) : m->value);
        }
    }
}

typedef struct page {
    const char *after; /* may be NULL */
    size_t limit;
    bool ascending;
} page;

static fr_status read_page(job *j, page *p, fr_error *error)
{
    const char *limit, *order;
    FR_TRY(get_parameter(j, "after", &p->after, error));
    FR_TRY(get_parameter(j, "limit", &limit, error));
    FR_TRY(get_parameter(j, "order", &order, error));
    int64_t count = USUAL_PAGE;
    if (limit && (!fr_text_numbers(limit, &count, 1) || count < 1 || count > LARGEST_PAGE))
        return fr_fail(error, FR_ERR_MALFORMED, "limit must be a whole number from 1 to %d",
                       LARGEST_PAGE);
    p->limit = (size_t)count;
    p->ascending = order && strcmp(order, "asc") == 0;
    if (!order || p->ascending || strcmp(order, "desc") == 0) return FR_OK;
    return fr_fail(error, FR_ERR_MALFORMED, "order must be asc or desc");
}

static size_t index_at(const page *p, size_t position, size_t count)
{
    return p->ascending ? position : count - 1 - position;
}

static fr_status list_input(job *j, const stored_response *r, fr_error *error)
{
    page p;
    fr_json items;
    place *places;
    const char **ids;
    FR_TRY(read_page(j, &p, error));
    FR_TRY(read_history(j, r, r->input_count, &items, &places, error));
    FR_TRY(name_items(j, &items, places, &ids, error));
    const size_t count = items.count;
    size_t first = 0;
    while (p.after && first < count && strcmp(ids[index_at(&p, first, count)], p.after) != 0)
        first++;
    if (p.after && first++ == count)
        return fr_fail(error, FR_ERR_NOT_FOUND, "after: no input item has the id '%.100s'",
                       p.after);
    const size_t end = FR_MIN(first + p.limit, count);
    FR_IN_OBJECT (&j->out, NULL) {
        FR_PUT(&j->out, FR_FIELD("object", "list"), FR_FIELD("has_more", FR_BOOL(end < count)),
               FR_FIELD("first_id", first < end ? ids[index_at(&p, first, count)] : NULL),
               FR_FIELD("last_id", first < end ? ids[index_at(&p, end - 1, count)] : NULL));
        FR_IN_ARRAY (&j->out, "data") {
            for (size_t at = first; at < end; at++) {
                const size_t i = index_at(&p, at, count);
                put_listed_item(j, &items.items[i], ids[i]);
            }
        }
    }
    return FR_OK;
}

/* ---- GET and DELETE /v1/responses/ID ---- */

static fr_status act_on(job *j, stored_response *r, const char *name, bool lists, fr_error *error)
{
    if (r && lists) return list_input(j, r, error);
    if (r && strcmp(j->exchange->method, "DELETE") == 0) {
        drop_response(r);
        FR_PUT_ITEM(&j->out, FR_OBJECT(FR_FIELD("id", name), FR_FIELD("object", "response"),
                                       FR_FIELD("deleted", FR_BOOL(true))));
        return FR_OK;
    }
    const char *stream;
    FR_TRY(get_parameter(j, "stream", &stream, error));
    if (stream && strcmp(stream, "false") != 0)
        return fr_fail(error, FR_ERR_UNSUPPORTED, "a stored response cannot be streamed again");
    if (r && copy_response(r, &j->out.text)) return FR_OK;
    return fail_unknown(j, (failure){.status = STATUS_NOT_FOUND}, "Response", name, error);
}

fr_status serve_stored_response(job *j, fr_error *error)
{
    const exchange *e = j->exchange;
    const char *start = strstr(e->path, RESPONSE_PREFIX), *rest = start + strcspn(start, "/");
    const bool lists = strcmp(rest, "/input_items") == 0 && strcmp(e->method, "DELETE") != 0;
    if (*rest && !lists) {
        j->failure.status = STATUS_NOT_FOUND;
        return fr_fail(error, FR_ERR_NOT_FOUND, "there is no route %s %.200s", e->method, e->path);
    }
    const char *name = fr_arena_text(&j->arena, start, (size_t)(rest - start));
    if (!name) return fr_fail_memory(error);
    stored_response *r = find_named(j, name);
    const fr_status status = act_on(j, r, name, lists, error);
    release_response(r);
    return status;
}

#include "grammar/schema/read.h"

#include "grammar/schema/keyword.h"

/* A reference whose target has not been read yet. Queueing these bounds recursion by the depth of
 * the JSON. */
typedef struct unread {
    struct unread *next;
    fr_term reference;
    fr_place target;
} unread;

fr_term fr_read_reference(const keyword *k)
{
    if (k->value->kind != FR_JSON_STRING) return expected(k, k->value, "a string");
    fr_place target;
    if (!fr_resolve_reference(&k->reader->resolver, k->place, k->value, &target))
        return FR_TERM_NONE;
    const size_t known = k->terms->count;
    const fr_term reference =
        fr_term_of(k->terms, (fr_fact){.kind = FR_FACT_REFERENCE, .source = target.schema});
    unread *entry = k->terms->count > known ? fr_terms_alloc(k->terms, 1, sizeof *entry) : NULL;
    if (entry) {
        *entry = (unread){.next = k->reader->queue, .reference = reference, .target = target};
        k->reader->queue = entry;
    }
    return reference;
}

static const keyword_reader *find_keyword(const keyword_reader *table, const fr_json_member *member)
{
    for (; table->name; table++)
        if (table->name[0] == member->key[0] && strcmp(table->name, member->key) == 0)
            return strlen(table->name) == member->key_size ? table : NULL;
    return NULL;
}

static fr_term read_schema(reader *r, fr_place place)
{
    const fr_json *schema = place.schema;
    keyword k = {.reader = r, .terms = r->terms, .place = place};
    if (schema->kind == FR_JSON_BOOL) return schema->boolean ? FR_TERM_ANY : FR_TERM_NONE;
    if (schema->kind != FR_JSON_OBJECT)
        return expected(&k, schema, "a schema: an object, true or false");
    k.value = sibling(&k, "$ref");
    if (k.value && place.draft <= FR_DRAFT_7) return fr_read_reference(&k);

    fr_term_list parts = {0};
    for (size_t i = 0; i < schema->count && fr_terms_spend(r->terms, 10); i++) {
        const fr_json_member *member = &schema->members[i];
        const keyword_reader *known = find_keyword(fr_general_keywords, member);
        if (!known) known = find_keyword(fr_container_keywords, member);
        if (!known || place.draft < known->since) continue;
        k.value = &member->value;
        k.types = known->types;
        fr_terms_push(r->terms, &parts, known->read(&k));
    }
    return all_of(&k, &parts);
}

fr_term fr_read_subschema(const keyword *k, const fr_json *schema)
{
    return schema ? read_schema(k->reader, fr_place_enter(k->terms, k->place, schema))
                  : FR_TERM_ANY;
}

fr_term fr_schema_read(fr_terms *terms)
{
    reader r = {.terms = terms, .resolver = {.terms = terms}};
    const fr_term root = read_schema(&r, fr_place_of_document(terms));
    while (r.queue && fr_terms_ok(terms)) {
        const unread *entry = r.queue;
        r.queue = entry->next;
        fr_term_fact(terms, entry->reference)->value = read_schema(&r, entry->target);
    }
    return root;
}

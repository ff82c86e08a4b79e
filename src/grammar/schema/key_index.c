#include "grammar/schema/key_index.h"

#include <stdlib.h>

int fr_by_word(const void *one, const void *other)
{
    const uint64_t a = *(const uint64_t *)one, b = *(const uint64_t *)other;
    return (a > b) - (a < b);
}

fr_key_index fr_key_index_of(fr_terms *terms, const fr_term_list *facts)
{
    fr_key_index index = {
        .facts = facts,
        .named = fr_terms_alloc(terms, facts->count, sizeof *index.named),
        .rules = fr_terms_alloc(terms, facts->count, sizeof *index.rules),
    };
    if (!index.named || !index.rules) return index;
    for (size_t i = 0; i < facts->count; i++) {
        const fr_fact *fact = fr_term_fact(terms, facts->items[i]);
        if (fact->kind == FR_FACT_MEMBERS) index.rules[index.rule_count++] = i;
        if (fact->kind == FR_FACT_REQUIRED || fact->kind == FR_FACT_PROPERTY)
            index.named[index.named_count++] = (uint64_t)fact->key << 32 | i;
    }
    qsort(index.named, index.named_count, sizeof *index.named, fr_by_word);
    return index;
}

static size_t first_named(const fr_key_index *index, fr_term key)
{
    size_t low = 0;
    for (size_t high = index->named_count; low < high;) {
        const size_t middle = (low + high) / 2;
        if (index->named[middle] >> 32 < key) {
            low = middle + 1;
        } else {
            high = middle;
        }
    }
    return low;
}

const fr_term_list *fr_key_facts(fr_compiler *c, fr_key_index *index, fr_term key, size_t *rank)
{
    fr_term *facts = index->facts->items;
    index->found.count = 0;
    *rank = 0;
    size_t rule = 0;
    for (size_t i = first_named(index, key); i < index->named_count; i++) {
        if (index->named[i] >> 32 != key) break;
        const size_t place = (uint32_t)index->named[i];
        while (rule < index->rule_count && index->rules[rule] < place)
            fr_terms_push(c->terms, &index->found, facts[index->rules[rule++]]);
        fr_terms_push(c->terms, &index->found, facts[place]);
        const fr_term_list alone = {.items = facts + place, .count = 1};
        if (!*rank && fr_clause_requires(c, &alone, key)) *rank = place + 1;
    }
    while (rule < index->rule_count)
        fr_terms_push(c->terms, &index->found, facts[index->rules[rule++]]);
    return &index->found;
}

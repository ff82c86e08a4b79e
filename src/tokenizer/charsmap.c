#include "tokenizer/charsmap.h"

#include <string.h>

fr_status fr_charsmap_open(const char *bytes, size_t size, fr_charsmap *map, fr_error *error)
{
    uint32_t trie_size = 0;
    if (size >= sizeof trie_size) memcpy(&trie_size, bytes, sizeof trie_size);
    if (trie_size == 0 || trie_size % sizeof(uint32_t) || trie_size > size - sizeof trie_size)
        return fr_fail(error, FR_ERR_MALFORMED, "precompiled_charsmap is cut short or damaged");
    *map = (fr_charsmap){.units = bytes + sizeof trie_size,
                         .unit_count = trie_size / sizeof(uint32_t),
                         .texts = bytes + sizeof trie_size + trie_size,
                         .texts_size = size - sizeof trie_size - trie_size};
    return FR_OK;
}

/* A unit is a leaf's value, or a node's label with the offset of its children. */
static const uint32_t IS_VALUE = 1U << 31;
enum { LABEL = 0xFF, HAS_LEAF = 1 << 8, FAR_OFFSET = 1 << 9, OFFSET_SHIFT = 10 };

/* Outside the array lies a value that has no text. */
static uint32_t unit_at(const fr_charsmap *map, size_t index)
{
    uint32_t unit = UINT32_MAX;
    if (index < map->unit_count) memcpy(&unit, map->units + index * sizeof unit, sizeof unit);
    return unit;
}

static size_t offset_of(uint32_t unit)
{
    return (size_t)(unit >> OFFSET_SHIFT) << (unit & FAR_OFFSET ? 8 : 0);
}

const char *fr_charsmap_find(const fr_charsmap *map, const char *text, size_t size)
{
    size_t node = offset_of(unit_at(map, 0));
    for (size_t i = 0; i < size && text[i]; i++) {
        node ^= (uint8_t)text[i];
        const uint32_t unit = unit_at(map, node);
        if ((unit & (IS_VALUE | LABEL)) != (uint8_t)text[i]) return NULL;
        node ^= offset_of(unit);
        if (!(unit & HAS_LEAF)) continue;
        const size_t start = unit_at(map, node) & ~IS_VALUE;
        return start < map->texts_size ? map->texts + start : NULL;
    }
    return NULL;
}

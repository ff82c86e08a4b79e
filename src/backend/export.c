/* KV pages and recurrent states as bytes, from whichever sides hold them. */
#include <string.h>

#include "backend/device.h"

/* One side's share of one part. */
typedef struct share {
    fr_kv_part part;
    fr_side side;
    uint8_t *memory;
    size_t offset; /* among the bytes of all */
    size_t bytes;
} share;

typedef struct shares {
    share items[3 * FR_SIDES];
    size_t count;
    size_t bytes;
} shares;

static size_t bytes_on(const fr_backend *b, fr_side side, fr_kv_part part)
{
    if (part == FR_STATE_SLOT) {
        const fr_recurrent_shape own = fr_recurrent_side(&b->options.recurrent, side == FR_GPU);
        return own.layers ? fr_recurrent_slot_bytes(&own) : 0;
    }
    const fr_kv_shape own = fr_kv_side(&b->options.kv, side == FR_GPU);
    return own.layers ? b->ops[side]->page_bytes(&own, part == FR_WINDOW_PAGE) : 0;
}

static shares shares_of(const fr_backend *b, unsigned parts, uint32_t id)
{
    shares all = {0};
    for (unsigned part = FR_FULL_PAGE; part <= FR_STATE_SLOT; part *= 2) {
        for (fr_side side = 0; (parts & part) && side < FR_SIDES; side++) {
            const size_t bytes = bytes_on(b, side, part);
            if (bytes == 0) continue;
            uint8_t *memory = part == FR_STATE_SLOT
                                  ? b->ops[side]->locate_state(b, id)
                                  : b->ops[side]->locate_page(b, part == FR_WINDOW_PAGE, id);
            all.items[all.count++] = (share){part, side, memory, all.bytes, bytes};
            all.bytes += bytes;
        }
    }
    return all;
}

size_t fr_kv_part_bytes(const fr_backend *b, unsigned parts)
{
    return shares_of(b, parts, 0).bytes;
}

uint8_t *fr_kv_part_memory(const fr_backend *b, unsigned parts, uint32_t id)
{
    static uint8_t none; /* as for the full pages of a model whose layers all have windows */
    const shares all = shares_of(b, parts, id);
    if (all.count == 0) return &none;
    return all.count == 1 && all.items[0].side == FR_HOST ? all.items[0].memory : NULL;
}

void fr_kv_export(fr_backend *b, unsigned parts, uint32_t id, uint8_t *bytes)
{
    const shares all = shares_of(b, parts, id);
    for (const share *s = all.items; s < all.items + all.count; s++) {
        if (s->side == FR_HOST) memcpy(bytes + s->offset, s->memory, s->bytes);
        if (s->side == FR_GPU) b->ops[FR_GPU]->receive(b, bytes + s->offset, s->memory, s->bytes);
    }
}

void fr_kv_import(fr_backend *b, unsigned parts, uint32_t id, const uint8_t *bytes)
{
    const shares all = shares_of(b, parts, id);
    for (const share *s = all.items; s < all.items + all.count; s++) {
        if (s->side == FR_HOST) memcpy(s->memory, bytes + s->offset, s->bytes);
        if (s->side == FR_GPU) b->ops[FR_GPU]->send(b, s->memory, bytes + s->offset, s->bytes);
    }
}

void fr_kv_scrub(const fr_backend *b, unsigned parts, size_t first, uint8_t *bytes)
{
    const shares all = shares_of(b, parts & ~(unsigned)FR_STATE_SLOT, 0);
    for (const share *s = all.items; s < all.items + all.count; s++)
        b->ops[s->side]->scrub_page(b, s->part == FR_WINDOW_PAGE, first, bytes + s->offset);
}

const char *fr_kv_device_layout(const fr_backend *b)
{
    return b->ops[FR_GPU] ? b->ops[FR_GPU]->name : "";
}

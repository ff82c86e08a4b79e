/* pages.h - where keys and values lie, and how they are written. */
#pragma once

#include "backend/cpu/cpu.h"

/* For attention's partial results. Pages past their room are read by whole heads. */
enum { FR_PARTIAL_BYTES = 8 << 20 };

/* A layer's place in a page, and among the drafts of a row. */
typedef struct fr_stored_layer {
    fr_kv_layer shape;
    fr_page_layout layout;
    size_t head_bytes; /* a latent head ends where its values would start */
    size_t offset;
    size_t draft_offset;
} fr_stored_layer;

static inline uint8_t *fr_page_of(const fr_cpu *cpu, const fr_stored_layer *layer,
                                  const fr_segment *segment, size_t index, size_t head)
{
    const bool windowed = layer->shape.windowed;
    const size_t page = (windowed ? segment->window_pages : segment->pages)[index];
    return cpu->pages[windowed] + page * cpu->page_bytes[windowed] + layer->offset +
           head * layer->head_bytes;
}

/* A position's key, followed by its value unless the layer is latent, is an entry. */
static inline size_t fr_entry_size(const fr_kv_layer *layer)
{
    return layer->key_size + (layer->latent ? 0 : layer->value_size);
}

/* The entry of a tree's row. */
static inline float *fr_draft_of(const fr_cpu *cpu, const fr_stored_layer *layer, size_t output,
                                 size_t head)
{
    return (float *)(cpu->drafts + output * cpu->draft_bytes + layer->draft_offset) +
           head * fr_entry_size(&layer->shape);
}

void fr_store_entry(const fr_cpu *cpu, const fr_stored_layer *layer, uint8_t *page, size_t slot,
                    const float *entry);

/* The same for a run of positions, none past the page's end, in a layer that is not latent. */
void fr_store_run(const fr_cpu *cpu, const fr_stored_layer *layer, uint8_t *page, size_t slot,
                  const fr_head_run *keys, const fr_head_run *values);

/* Points `attention` at the page's first `visible` keys and values. Those that are not stored as
 * the kernel takes them, being bytes or latent, are written to `wide`. */
void fr_read_page(const fr_cpu *cpu, const fr_stored_layer *layer, const uint8_t *page,
                  int16_t *wide, fr_page_attention *attention);
size_t fr_wide_page_bytes(const fr_stored_layer *layer);

#include "backend/cpu/pages.h"

static fr_page_layout layout_of(fr_kv_type type, const fr_kv_layer *layer)
{
    return fr_page_layout_for(type, layer->key_size, layer->value_size);
}

static size_t head_bytes(fr_kv_type type, const fr_kv_layer *layer)
{
    return layer->latent ? layout_of(type, layer).values : layout_of(type, layer).bytes;
}

uint64_t fr_cpu_page_bytes(const fr_kv_shape *shape, bool windowed)
{
    uint64_t bytes = 0;
    for (const fr_kv_layer *layer = shape->layer; layer < shape->layer + shape->layers; layer++) {
        if (layer->windowed == windowed) bytes += layer->heads * head_bytes(shape->type, layer);
    }
    return bytes;
}

uint64_t fr_cpu_draft_bytes(const fr_kv_shape *shape, size_t outputs)
{
    uint64_t floats = 0;
    for (const fr_kv_layer *layer = shape->layer; layer < shape->layer + shape->layers; layer++)
        floats += layer->heads * fr_entry_size(layer);
    return outputs * floats * sizeof(float);
}

static void reserve_pages(fr_cpu *cpu)
{
    fr_backend *b = cpu->backend;
    const fr_backend_options *o = &cpu->options;
    cpu->pages[false] = fr_backend_reserve(b, FR_HOST, FR_DENSE, o->pages, cpu->page_bytes[false]);
    cpu->pages[true] =
        fr_backend_reserve(b, FR_HOST, FR_DENSE, o->window_pages, cpu->page_bytes[true]);
    cpu->drafts = fr_backend_reserve(b, FR_HOST, FR_SPARSE, o->max_outputs, cpu->draft_bytes);
}

void fr_cpu_start_pages(fr_cpu *cpu)
{
    fr_backend *b = cpu->backend;
    const fr_backend_options *o = &cpu->options;
    const fr_kv_shape *kv = &o->kv;
    cpu->layers = fr_backend_alloc(b, kv->layers, sizeof *cpu->layers);
    for (size_t i = 0; cpu->layers && i < kv->layers; i++) {
        const fr_kv_layer *layer = &kv->layer[i];
        cpu->layers[i] =
            (fr_stored_layer){*layer, layout_of(kv->type, layer), head_bytes(kv->type, layer),
                              cpu->page_bytes[layer->windowed], cpu->draft_bytes};
        cpu->page_bytes[layer->windowed] += layer->heads * cpu->layers[i].head_bytes;
        cpu->draft_bytes += layer->heads * fr_entry_size(layer) * sizeof(float);
    }
    if (o->lender) {
        memcpy(cpu->pages, fr_cpu_of(o->lender)->pages, sizeof cpu->pages);
    } else {
        reserve_pages(cpu);
    }
    cpu->partials = fr_backend_reserve(b, FR_HOST, FR_SPARSE, 1, FR_PARTIAL_BYTES);
    cpu->blocks = fr_backend_alloc(b, o->max_rows, sizeof *cpu->blocks);
}

void fr_cpu_copy_page(fr_backend *backend, bool windowed, uint32_t from, uint32_t to)
{
    fr_cpu *cpu = fr_cpu_of(backend);
    uint8_t *pages = cpu->pages[windowed];
    const size_t bytes = cpu->page_bytes[windowed];
    if (bytes) memcpy(pages + to * bytes, pages + from * bytes, bytes);
}

uint8_t *fr_cpu_locate_page(const fr_backend *backend, bool windowed, uint32_t page)
{
    const fr_cpu *cpu = fr_cpu_of(backend);
    return cpu->pages[windowed] + page * cpu->page_bytes[windowed];
}

/* Turns a vector's 16-bit integers into bytes, in place. */
static void narrow(int16_t *quants, size_t size, uint8_t *multipliers, size_t stride)
{
    for (int16_t *group = quants; group < quants + size;
         group += FR_KV_GROUP, multipliers += stride) {
        int16_t largest = 0;
        for (size_t i = 0; i < FR_KV_GROUP; i++)
            largest = FR_MAX(largest, (int16_t)FR_MAX(group[i], -group[i]));
        const uint8_t multiplier = *multipliers = fr_kv_multiplier(largest);
        for (size_t i = 0; i < FR_KV_GROUP; i++)
            group[i] = (int16_t)fr_kv_byte(group[i], multiplier);
    }
}

static void store_key(const fr_page_layout *layout, uint8_t *page, size_t slot, int16_t *quants)
{
    const size_t pairs = layout->key_pairs;
    if (layout->type == FR_KV_F16) {
        for (size_t i = 0; i < pairs; i++)
            memcpy(page + 4 * (i * FR_PAGE + slot), quants + 2 * i, 4);
        return;
    }
    narrow(quants, 2 * pairs, page + layout->key_multipliers + slot, FR_PAGE);
    for (size_t d = 0; d < 2 * pairs; d++)
        page[fr_paired_index(d, slot, FR_PAGE)] = (uint8_t)quants[d];
}

static void store_value(const fr_page_layout *layout, uint8_t *page, size_t slot, int16_t *quants,
                        size_t size)
{
    const size_t first = fr_paired_index(slot, 0, layout->value_width);
    if (layout->type == FR_KV_F16) {
        int16_t *value = (int16_t *)(page + layout->values) + first;
        for (size_t d = 0; d < size; d++) value[2 * d] = quants[d];
        return;
    }
    narrow(quants, size,
           page + layout->value_multipliers + fr_paired_index(slot, 0, size / FR_KV_GROUP), 2);
    uint8_t *value = page + layout->values + first;
    for (size_t d = 0; d < size; d++) value[2 * d] = (uint8_t)quants[d];
}

void fr_store_entry(const fr_cpu *cpu, const fr_stored_layer *layer, uint8_t *page, size_t slot,
                    const float *entry)
{
    const fr_page_layout *layout = &layer->layout;
    const fr_kv_layer *shape = &layer->shape;
    int16_t quants[FR_MAX_HEAD_SIZE];
    ((float *)(page + layout->key_scales))[slot] =
        cpu->kernels->quantize_head(entry, shape->key_size, quants);
    store_key(layout, page, slot, quants);
    if (shape->latent) return;
    ((float *)(page + layout->value_scales))[slot] =
        cpu->kernels->quantize_head(entry + shape->key_size, shape->value_size, quants);
    store_value(layout, page, slot, quants, shape->value_size);
}

void fr_store_run(const fr_cpu *cpu, const fr_stored_layer *layer, uint8_t *page, size_t slot,
                  const fr_head_run *keys, const fr_head_run *values)
{
    const fr_page_layout *layout = &layer->layout;
    int16_t quants[FR_HEAD_RUN * FR_MAX_HEAD_SIZE];
    float scales[FR_HEAD_RUN];
    cpu->kernels->quantize_heads(keys, quants, scales);
    for (size_t i = 0; i < keys->count; i++) {
        ((float *)(page + layout->key_scales))[slot + i] = scales[i];
        store_key(layout, page, slot + i, quants + i * keys->size);
    }
    cpu->kernels->quantize_heads(values, quants, scales);
    for (size_t i = 0; i < values->count; i++) {
        ((float *)(page + layout->value_scales))[slot + i] = scales[i];
        store_value(layout, page, slot + i, quants + i * values->size, values->size);
    }
}

void fr_cpu_scrub_page(const fr_backend *backend, bool windowed, size_t first, uint8_t *page)
{
    static const float NOTHING[2 * FR_MAX_HEAD_SIZE];
    const fr_cpu *cpu = fr_cpu_of(backend);
    for (size_t i = 0; i < cpu->options.kv.layers; i++) {
        const fr_stored_layer *layer = &cpu->layers[i];
        if (layer->shape.windowed != windowed) continue;
        for (size_t head = 0; head < layer->shape.heads; head++, page += layer->head_bytes) {
            for (size_t slot = first; slot < FR_PAGE; slot++)
                fr_store_entry(cpu, layer, page, slot, NOTHING);
        }
    }
}

typedef int16_t eight __attribute__((vector_size(16), aligned(2), may_alias));

/* Pairs the positions of the keys' first dimensions, four of each at a time. */
static void transpose_keys(const int16_t *keys, size_t size, size_t visible, int16_t *values,
                           size_t width)
{
    for (size_t d = 0; d < size; d += 4) {
        const int16_t *upper = keys + d * FR_PAGE,
                      *lower = d + 2 < size ? upper + 2 * FR_PAGE : upper;
        for (size_t p = 0; p < visible; p += 4) {
            const eight a = *(const eight *)(upper + 2 * p), b = *(const eight *)(lower + 2 * p);
            int16_t *out = values + p * width + 2 * d;
            *(eight *)out = __builtin_shufflevector(a, b, 0, 2, 1, 3, 8, 10, 9, 11);
            *(eight *)(out + 2 * width) = __builtin_shufflevector(a, b, 4, 6, 5, 7, 12, 14, 13, 15);
        }
    }
}

size_t fr_wide_page_bytes(const fr_stored_layer *layer)
{
    return FR_PAGE * (2 * layer->layout.key_pairs + layer->layout.value_width) * sizeof(int16_t);
}

void fr_read_page(const fr_cpu *cpu, const fr_stored_layer *layer, const uint8_t *page,
                  int16_t *wide, fr_page_attention *a)
{
    const fr_page_layout *layout = &layer->layout;
    const bool latent = layer->shape.latent, bytes = layout->type == FR_KV_Q8_0;
    int16_t *wide_values = wide + FR_PAGE * 2 * layout->key_pairs;
    a->keys = bytes ? wide : (const int16_t *)page;
    a->values = bytes || latent ? wide_values : (const int16_t *)(page + layout->values);
    a->key_scales = (const float *)(page + layout->key_scales);
    a->value_scales = latent ? a->key_scales : (const float *)(page + layout->value_scales);
    if (bytes)
        cpu->kernels->widen_page(layout, page, a->visible, wide, latent ? NULL : wide_values);
    if (latent)
        transpose_keys(a->keys, layer->shape.value_size, a->visible, wide_values,
                       layout->value_width);
}

typedef struct path_job {
    const fr_cpu *cpu;
    const fr_batch *batch;
    const fr_segment *segment;
    const uint32_t *path;
    size_t length;
} path_job;

static void keep_layer(void *context, size_t index, size_t thread)
{
    (void)thread;
    const path_job *j = context;
    const fr_cpu *cpu = j->cpu;
    const fr_stored_layer *layer = &cpu->layers[index];
    for (size_t head = 0; head < layer->shape.heads; head++) {
        for (size_t i = 1; i < j->length; i++) { /* nothing was written over the root */
            const size_t position = j->batch->positions[j->segment->first_row + j->path[i]];
            fr_store_entry(cpu, layer, fr_page_of(cpu, layer, j->segment, position / FR_PAGE, head),
                           position % FR_PAGE,
                           fr_draft_of(cpu, layer, j->segment->first_output + j->path[i], head));
        }
    }
}

void fr_cpu_keep_path(fr_backend *backend, const fr_batch *batch, const fr_segment *segment,
                      const uint32_t *path, size_t length)
{
    fr_cpu *cpu = fr_cpu_of(backend);
    fr_pool_run(cpu->pool, keep_layer, &(path_job){cpu, batch, segment, path, length},
                cpu->options.kv.layers);
}

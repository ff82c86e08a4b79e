/* Lays out KV pages on the device, and shares out attention: see kernels/attention.cu. */
#include "backend/cuda/cuda.h"

enum {
    WARPS_TO_FILL = 16, /* one processor */
    WIDEST_TILE = 4,    /* of queries, for a warp */
    LEAST_SPAN = 8,     /* pages for which every query has room for partial results */
    DRAFTS = 2,         /* the pool after the two of pages */
};

typedef struct fr_cuda_attention {
    uint8_t *pools[DRAFTS + 1];
    size_t page_bytes[DRAFTS + 1];
    float *queries;
    float *partials;
    size_t partial_bytes;
    fr_running_quad *carried;
    fr_paged_layer *layers_on_device;
    fr_paged_layer layers[];
} pages;

static size_t vector_bytes(bool quantized, size_t size)
{
    return FR_ROUND_UP(quantized ? size : size * sizeof(int16_t), FR_LANE_BYTES);
}

/* Adds 64 vectors to a head's share of a page. */
static fr_paged_vectors add_vectors(fr_paged_layer *layer, size_t size, bool by_piece)
{
    const size_t bytes = vector_bytes(layer->quantized, size);
    const size_t scales = layer->head_bytes + FR_PAGE * bytes;
    const fr_paged_vectors added = {size,
                                    layer->head_bytes,
                                    by_piece ? FR_PAGE * FR_LANE_BYTES : FR_LANE_BYTES,
                                    by_piece ? FR_LANE_BYTES : bytes,
                                    scales,
                                    scales + FR_PAGE * sizeof(float)};
    layer->head_bytes = added.multipliers + (layer->quantized ? FR_PAGE * size / FR_KV_GROUP : 0);
    return added;
}

static fr_paged_layer lay_out(const fr_kv_shape *kv, const fr_kv_layer *shape)
{
    fr_paged_layer layer = {.heads = shape->heads,
                            .window = shape->windowed ? kv->window : 0,
                            .window_ahead = fr_window_ahead(kv, shape->windowed),
                            .chunked = kv->chunked,
                            .latent = shape->latent,
                            .quantized = kv->type == FR_KV_Q8_0};
    layer.keys = add_vectors(&layer, shape->key_size, true);
    layer.values = shape->latent ? layer.keys : add_vectors(&layer, shape->value_size, false);
    layer.values.size = shape->value_size;
    return layer;
}

uint64_t fr_cuda_page_bytes(const fr_kv_shape *shape, bool windowed)
{
    uint64_t bytes = 0;
    for (const fr_kv_layer *layer = shape->layer; layer < shape->layer + shape->layers; layer++) {
        if (layer->windowed == windowed) bytes += layer->heads * lay_out(shape, layer).head_bytes;
    }
    return bytes;
}

/* Trees' rows wait in whole pages of their own. */
uint64_t fr_cuda_draft_bytes(const fr_kv_shape *shape, size_t outputs)
{
    return FR_DIV_UP(outputs, FR_PAGE) *
           (fr_cuda_page_bytes(shape, false) + fr_cuda_page_bytes(shape, true));
}

static size_t quads_of(const fr_paged_layer *layer)
{
    return FR_DIV_UP(layer->values.size, FR_FLOAT4);
}

static size_t partial_bytes(const fr_paged_layer *layer)
{
    return (quads_of(layer) + 1) * FR_FLOAT4 * sizeof(float);
}

static size_t warps_to_fill(const fr_cuda *cuda)
{
    return WARPS_TO_FILL * cuda->device->processors;
}

static void place_layers(fr_cuda *cuda, pages *p)
{
    size_t filled[DRAFTS + 1] = {0};
    for (fr_paged_layer *layer = p->layers; layer < p->layers + cuda->options.kv.layers; layer++) {
        const size_t pool = layer->window != 0;
        layer->pages = p->pools[pool] + filled[pool];
        layer->page_stride = p->page_bytes[pool];
        layer->drafts = p->pools[DRAFTS] + filled[DRAFTS];
        layer->draft_stride = p->page_bytes[DRAFTS];
        filled[pool] += layer->heads * layer->head_bytes;
        filled[DRAFTS] += layer->heads * layer->head_bytes;
    }
    fr_cuda_send(cuda->backend, p->layers_on_device, p->layers,
                 cuda->options.kv.layers * sizeof *p->layers);
}

void fr_cuda_start_attention(fr_cuda *cuda)
{
    const fr_backend_options *o = &cuda->options;
    pages *p = cuda->attention =
        fr_backend_alloc(cuda->backend, 1, sizeof *p + o->kv.layers * sizeof *p->layers);
    if (!p) return;
    const size_t queries = o->max_rows * o->query_heads;
    const size_t shared_out = FR_MIN(queries, WIDEST_TILE * warps_to_fill(cuda));
    size_t key_size = 0;
    size_t quads = 0;
    for (size_t i = 0; i < o->kv.layers; i++) {
        const fr_paged_layer layer = p->layers[i] = lay_out(&o->kv, &o->kv.layer[i]);
        p->page_bytes[layer.window != 0] += layer.heads * layer.head_bytes;
        p->page_bytes[DRAFTS] += layer.heads * layer.head_bytes;
        p->partial_bytes =
            FR_MAX(p->partial_bytes, shared_out * LEAST_SPAN * partial_bytes(&layer));
        key_size = FR_MAX(key_size, layer.keys.size);
        quads = FR_MAX(quads, quads_of(&layer));
    }
    const size_t counts[] = {o->pages, o->window_pages, FR_DIV_UP(o->max_outputs, FR_PAGE)};
    for (size_t i = 0; i <= DRAFTS; i++)
        p->pools[i] = o->lender ? fr_cuda_of(o->lender)->attention->pools[i]
                                : fr_cuda_alloc(cuda, counts[i] * p->page_bytes[i]);
    p->queries = fr_cuda_alloc(cuda, queries * (key_size + 1) * sizeof *p->queries);
    p->partials = fr_cuda_alloc(cuda, p->partial_bytes);
    p->carried = fr_cuda_alloc(cuda, shared_out * quads * sizeof *p->carried);
    p->layers_on_device = fr_cuda_alloc(cuda, o->kv.layers * sizeof *p->layers);
    if (cuda->backend->failure.status == FR_OK) place_layers(cuda, p);
}

static fr_device_heads heads_on_device(const fr_heads *heads)
{
    if (!heads->rows) return (fr_device_heads){0};
    return (fr_device_heads){heads->rows->gpu_data + heads->first,
                             heads->norm_weight ? heads->norm_weight->gpu_data : NULL,
                             heads->rows->width, heads->stride, heads->normed};
}

static void prepare(fr_cuda *cuda, fr_device_batch batch, size_t rows, const fr_attention *a)
{
    const fr_prepare_args args = {
        .batch = batch,
        .layer = cuda->attention->layers[a->layer],
        .queries = heads_on_device(&a->queries),
        .query_tails = heads_on_device(&a->query_tails),
        .keys = heads_on_device(&a->keys),
        .values = heads_on_device(&a->values),
        .angles = a->rope ? a->angles->gpu_data : NULL,
        .prepared = cuda->attention->queries,
        .query_heads = a->queries.rows ? cuda->options.query_heads : 0,
        .pairs = a->rope ? a->rope->pairs : 0,
        .adjacent = a->rope && a->rope->adjacent,
        .growth_period = a->growth_period,
        .growth_offset = a->growth_offset,
        .growth = a->growth,
        .scale = a->scale,
        .epsilon = a->epsilon,
    };
    const size_t warps = args.query_heads + 2 * args.layer.heads;
    const fr_grid grid = {rows, FR_DIV_UP(warps * FR_WARP, FR_STORE_THREADS),
                          .threads = FR_STORE_THREADS};
    FR_LAUNCH(cuda, prepare_heads, grid, &args);
}

static size_t tile_of(const fr_attend_args *args)
{
    return args->group > 2 ? WIDEST_TILE : 2;
}

/* For each KV head. */
static size_t tasks_of(const fr_attend_args *args)
{
    return args->rows * FR_DIV_UP(args->group, tile_of(args));
}

static void launch(fr_cuda *cuda, fr_attend_args *args)
{
    const fr_paged_layer *layer = &args->layer;
    const size_t floats = FR_PAGE + FR_ROUND_UP(layer->keys.size, 8) +
                          (args->partials ? 0 : FR_FLOAT4 * quads_of(layer));
    args->warp_bytes = FR_PAGE * 2 * sizeof(void *) + tile_of(args) * floats * sizeof(float);
    const size_t most =
        FR_MIN(FR_ATTEND_THREADS / FR_WARP, cuda->device->most_shared / args->warp_bytes);
    const size_t warps = FR_MIN(most, tasks_of(args));
    const fr_grid grid = {FR_DIV_UP(tasks_of(args), warps), layer->heads, args->span,
                          warps * FR_WARP, warps * args->warp_bytes};
    if (tile_of(args) == WIDEST_TILE) {
        FR_LAUNCH(cuda, attend_4, grid, args);
    } else {
        FR_LAUNCH(cuda, attend_2, grid, args);
    }
}

/* That any row may see. */
static size_t most_pages(const fr_batch *batch, const fr_paged_layer *layer)
{
    size_t deepest = 0;
    for (size_t row = 0; row < batch->rows; row++) deepest = FR_MAX(deepest, batch->positions[row]);
    const size_t all = fr_power_of_two(deepest / FR_PAGE + 1);
    size_t sides = 1; /* of a row that its window reaches to */
    for (size_t i = 0; i < batch->segment_count; i++) {
        if (batch->segments[i].mask == FR_BIDIRECTIONAL) sides = 2;
    }
    if (sides == 2 && !layer->window_ahead) return all;
    return layer->window ? FR_MIN(all, FR_DIV_UP(sides * (layer->window - 1), FR_PAGE) + 1) : all;
}

/* A warp for every page, as many pages at a time as there is room for. */
static void attend_by_pages(fr_cuda *cuda, fr_attend_args *args, size_t count)
{
    const pages *p = cuda->attention;
    const size_t heads = cuda->options.query_heads;
    const size_t room = p->partial_bytes / (args->rows * heads * partial_bytes(&args->layer));
    const fr_grid merging = {args->rows,
                             FR_DIV_UP(heads * quads_of(&args->layer), FR_STORE_THREADS),
                             .threads = FR_STORE_THREADS};
    args->partials = p->partials;
    args->carried = p->carried;
    for (; args->skipped < count; args->skipped += args->span) {
        args->span = FR_MIN(FR_MIN(room, UINT16_MAX), count - args->skipped);
        launch(cuda, args);
        FR_LAUNCH(cuda, merge_pages, merging, args);
    }
}

void fr_cuda_attend(fr_backend *backend, const fr_batch *batch, const fr_attention *attention,
                    fr_rows *out)
{
    fr_cuda *cuda = fr_cuda_of(backend);
    const fr_device_batch described = fr_cuda_batch(cuda, batch);
    prepare(cuda, described, batch->rows, attention);
    if (!attention->queries.rows) return;

    const fr_paged_layer *layer = &cuda->attention->layers[attention->layer];
    const size_t heads = cuda->options.query_heads;
    fr_attend_args args = {.batch = described,
                           .layer = *layer,
                           .gates = heads_on_device(&attention->gates),
                           .queries = cuda->attention->queries,
                           .out = out->gpu_data,
                           .sinks = attention->sinks ? attention->sinks->gpu_data : NULL,
                           .rows = batch->rows,
                           .group = heads / layer->heads,
                           .cap = attention->cap};
    if (batch->rows == 0) return;
    const size_t count = most_pages(batch, layer);
    if (count > 1 && tasks_of(&args) * layer->heads <= warps_to_fill(cuda)) {
        attend_by_pages(cuda, &args, count);
    } else {
        launch(cuda, &args);
    }
}

void fr_cuda_keep_path(fr_backend *backend, const fr_batch *batch, const fr_segment *segment,
                       const uint32_t *path, size_t length)
{
    fr_cuda *cuda = fr_cuda_of(backend);
    fr_device_path *staged = fr_cuda_stage_path(cuda, segment, path, length);
    staged->root = batch->positions[segment->first_row];
    staged->pages[0] = fr_page_numbers_of(cuda, segment, staged->root / FR_PAGE);
    staged->pages[1] = fr_page_numbers_of(cuda, segment, (staged->root + length - 1) / FR_PAGE);
    const fr_grid grid = {cuda->options.kv.layers, .threads = FR_ATTEND_THREADS};
    FR_LAUNCH(cuda, keep_entries, grid,
              (&(fr_keep_entries_args){cuda->attention->layers_on_device, staged}));
}

void fr_cuda_copy_page(fr_backend *backend, bool windowed, uint32_t from, uint32_t to)
{
    fr_cuda *cuda = fr_cuda_of(backend);
    uint8_t *pool = cuda->attention->pools[windowed];
    const size_t bytes = cuda->attention->page_bytes[windowed];
    fr_cuda_copy(cuda, pool + to * bytes, pool + from * bytes, bytes);
}

uint8_t *fr_cuda_locate_page(const fr_backend *backend, bool windowed, uint32_t page)
{
    const pages *p = fr_cuda_of(backend)->attention;
    return p->pools[windowed] + page * p->page_bytes[windowed];
}

static void scrub_vectors(const fr_paged_vectors *v, bool quantized, size_t slot, uint8_t *head)
{
    for (size_t piece = 0; piece < vector_bytes(quantized, v->size) / FR_LANE_BYTES; piece++)
        memset(head + v->first + piece * v->piece_stride + slot * v->slot_stride, 0, FR_LANE_BYTES);
    memset(head + v->scales + slot * sizeof(float), 0, sizeof(float));
    for (size_t group = 0; quantized && group < v->size / FR_KV_GROUP; group++)
        head[v->multipliers + group * FR_PAGE + slot] = 0;
}

void fr_cuda_scrub_page(const fr_backend *backend, bool windowed, size_t first, uint8_t *page)
{
    const fr_cuda *cuda = fr_cuda_of(backend);
    for (size_t i = 0; i < cuda->options.kv.layers; i++) {
        const fr_paged_layer *layer = &cuda->attention->layers[i];
        if ((layer->window != 0) != windowed) continue;
        for (size_t head = 0; head < layer->heads; head++, page += layer->head_bytes) {
            for (size_t slot = first; slot < FR_PAGE; slot++) {
                scrub_vectors(&layer->keys, layer->quantized, slot, page);
                scrub_vectors(&layer->values, layer->quantized, slot, page);
            }
        }
    }
}

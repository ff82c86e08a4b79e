/* Attention over KV pages, for chains and trees.
 *
 * A query takes the softmax of each page by itself and merges the pages in order. A task is a block
 * of rows and one KV head, so the pages before the block are read once for all its queries. Where
 * that makes too few tasks or too large ones, a block's queries are cut into slices.
 *
 * A few rows after a long text are bound by reading it, which slices would each do again. There the
 * threads first share out the pages, as in flash decoding, and keep what each page gives each
 * query. Those partial results are then merged in the usual order, so the bits do not change.
 *
 * A tree's rows come depth first, and each is written to its own position just before it attends.
 * Its ancestors are then the last rows written at the positions before it, so the page holds
 * exactly what plain decoding would have put there, and needs no mask. Slices of a tree run side by
 * side, so each writes to a copy of the pages. */
#include "backend/cpu/pages.h"

enum { SMALLEST_SLICE = 4, LARGEST_SLICE = 256, TREE_PAGES = 2 };
enum {
    PAGES_IN_RUN = 4,          /* a task's, when threads share out pages */
    MOST_SHARING_QUERIES = 32, /* of a block and a KV head; more are bound by their arithmetic */
};
_Static_assert((int)FR_MAX_TREE <= (int)FR_PAGE, "a tree lies in two pages");

static const fr_softmax EMPTY_SOFTMAX = {-INFINITY, 0};

typedef struct job {
    const fr_cpu *cpu;
    const fr_batch *batch;
    const fr_attention *attention;
    const fr_stored_layer *layer;
    size_t group;        /* query heads for each KV head */
    size_t window;       /* or 0 */
    size_t slice_size;   /* at most */
    size_t slices;       /* of the largest block */
    size_t shared_pages; /* of a block's first, at most, that have partial results */
    fr_rows *out;
    bool in_runs; /* its heads need no norm or RoPE, so they are quantized where they lie */
} job;

/* Some of a block's queries for one KV head, which are numbered [row][head of the group]. */
typedef struct slice {
    const job *job;
    const fr_row_block *block;
    size_t head;
    size_t first;
    size_t end;

    uint8_t *tree_pages; /* NULL unless other slices share the tree */
    int16_t *wide;       /* see fr_read_page */
    float *mixed;        /* from here on, indexed from the slice's first query */
    int16_t *vectors;
    fr_query *queries;
} slice;

size_t fr_attend_scratch_size(const fr_cpu *cpu)
{
    size_t most = 0;
    for (const fr_stored_layer *l = cpu->layers; l < cpu->layers + cpu->options.kv.layers; l++) {
        const size_t query = l->layout.value_width * sizeof(float) +
                             2 * l->layout.key_pairs * sizeof(int16_t) + sizeof(fr_query);
        most = FR_MAX(most,
                      TREE_PAGES * l->head_bytes + fr_wide_page_bytes(l) + LARGEST_SLICE * query);
    }
    return most;
}

static void carve_scratch(slice *s, size_t thread, bool shares_tree)
{
    const fr_stored_layer *layer = s->job->layer;
    const size_t count = s->end - s->first;
    uint8_t *scratch = fr_thread_scratch(s->job->cpu, thread);
    s->tree_pages = shares_tree ? scratch : NULL;
    s->wide = (int16_t *)(scratch + TREE_PAGES * layer->head_bytes);
    s->mixed = (float *)((uint8_t *)s->wide + fr_wide_page_bytes(layer));
    s->vectors = (int16_t *)(s->mixed + count * layer->layout.value_width);
    s->queries = (fr_query *)(s->vectors + count * 2 * layer->layout.key_pairs);
}

static const float *head_of(const fr_heads *heads, size_t row, size_t head)
{
    return fr_row(heads->rows, row) + heads->first + head * heads->stride;
}

static void read_head(const job *j, const fr_heads *heads, size_t row, size_t head, size_t size,
                      float *out)
{
    const float *in = head_of(heads, row, head);
    if (heads->normed) {
        j->cpu->kernels->rms_norm(in, heads->norm_weight ? heads->norm_weight->data : NULL,
                                  j->attention->epsilon, size, out);
    } else {
        memcpy(out, in, size * sizeof *out);
    }
}

/* How much of a query or key comes before the part that RoPE rotates. */
static size_t latent_size(const job *j)
{
    return j->layer->shape.latent ? j->layer->shape.value_size : 0;
}

static void apply_rope(const job *j, float *head, size_t row, float scale)
{
    const fr_attention *a = j->attention;
    const size_t size = j->layer->shape.key_size;
    const size_t still = a->rope ? latent_size(j) : size;
    for (size_t d = 0; d < still; d++) head[d] *= scale;
    if (!a->rope) return;
    j->cpu->kernels->rotate(head + still, fr_row(a->angles, row), a->rope->pairs, a->rope->adjacent,
                            scale, size - still);
}

static void make_entry(const job *j, size_t row, size_t head, float *entry)
{
    const fr_attention *a = j->attention;
    const size_t size = j->layer->shape.key_size;
    const size_t latent = latent_size(j);
    read_head(j, &a->keys, row, head, latent ? latent : size, entry);
    if (latent) {
        memcpy(entry + latent, head_of(&a->keys, row, head) + latent,
               (size - latent) * sizeof *entry);
    } else {
        read_head(j, &a->values, row, head, j->layer->shape.value_size, entry + size);
    }
    apply_rope(j, entry, row, 1);
}

static fr_head_run run_of(const fr_heads *heads, size_t row, size_t rows, size_t head, size_t size,
                          float factor)
{
    return (fr_head_run){head_of(heads, row, head), heads->rows->width, FR_MIN(rows, FR_HEAD_RUN),
                         size, factor};
}

static void store_runs(const job *j, const fr_row_block *block, size_t head)
{
    const fr_attention *a = j->attention;
    const fr_kv_layer *shape = &j->layer->shape;
    const size_t position = j->batch->positions[block->first_row];
    uint8_t *page = fr_page_of(j->cpu, j->layer, block->segment, position / FR_PAGE, head);
    for (size_t i = 0; i < block->rows; i += FR_HEAD_RUN) {
        const size_t row = block->first_row + i, left = block->rows - i;
        const fr_head_run keys = run_of(&a->keys, row, left, head, shape->key_size, 1);
        const fr_head_run values = run_of(&a->values, row, left, head, shape->value_size, 1);
        fr_store_run(j->cpu, j->layer, page, position % FR_PAGE + i, &keys, &values);
    }
}

/* A chain goes into its pages, and so does a tree's root. The other rows wait as drafts. */
static void store_task(void *context, size_t task, size_t thread)
{
    (void)thread;
    const job *j = context;
    const fr_cpu *cpu = j->cpu;
    const fr_row_block *block = &cpu->blocks[task / j->layer->shape.heads];
    const fr_segment *segment = block->segment;
    const size_t head = task % j->layer->shape.heads;
    if (j->in_runs && segment->mask != FR_TREE) {
        store_runs(j, block, head);
        return;
    }
    for (size_t i = 0; i < block->rows; i++) {
        const size_t row = block->first_row + i;
        if (segment->mask == FR_TREE && i > 0) {
            make_entry(j, row, head, fr_draft_of(cpu, j->layer, segment->first_output + i, head));
            continue;
        }
        const size_t position = j->batch->positions[row];
        float entry[2 * FR_MAX_HEAD_SIZE];
        make_entry(j, row, head, entry);
        fr_store_entry(cpu, j->layer, fr_page_of(cpu, j->layer, segment, position / FR_PAGE, head),
                       position % FR_PAGE, entry);
    }
}

static size_t row_of(const slice *s, size_t query)
{
    return s->block->first_row + query / s->job->group;
}

static size_t query_head_of(const slice *s, size_t query)
{
    return s->head * s->job->group + query % s->job->group;
}

static uint32_t oldest_visible(const job *j, size_t row)
{
    return fr_oldest_visible(j->window, j->cpu->options.kv.chunked, j->batch->positions[row]);
}

static size_t newest_visible(const job *j, const fr_segment *segment, size_t row)
{
    const size_t ahead = fr_window_ahead(&j->cpu->options.kv, j->layer->shape.windowed);
    return fr_newest_visible(ahead, j->batch->positions[row],
                             fr_last_visible(j->batch, segment, row));
}

/* Returns the scale. */
static float quantize_query(const job *j, size_t row, size_t head, int16_t *quants)
{
    const fr_attention *a = j->attention;
    const size_t size = j->layer->shape.key_size;
    const size_t latent = latent_size(j);
    float vector[FR_MAX_HEAD_SIZE];
    read_head(j, &a->queries, row, head, latent ? latent : size, vector);
    if (latent) read_head(j, &a->query_tails, row, head, size - latent, vector + latent);
    const uint32_t position = j->batch->rope_positions[row] + a->growth_offset;
    apply_rope(j, vector, row, fr_query_scale(a->scale, a->growth, a->growth_period, position));
    return j->cpu->kernels->quantize_head(vector, size, quants);
}

static void gather_queries(const slice *s)
{
    const job *j = s->job;
    const fr_attention *a = j->attention;
    float scales[FR_HEAD_RUN];
    for (size_t query = s->first, i = 0; query < s->end; query++, i++) {
        const size_t row = row_of(s, query);
        const size_t head = query_head_of(s, query);
        int16_t *quants = s->vectors + i * 2 * j->layer->layout.key_pairs;
        if (j->in_runs && i % FR_HEAD_RUN == 0) {
            const fr_head_run run =
                run_of(&a->queries, row, s->end - query, head, j->layer->shape.key_size, a->scale);
            j->cpu->kernels->quantize_heads(&run, quants, scales);
        }
        s->queries[i] = (fr_query){
            .scale = j->in_runs ? scales[i % FR_HEAD_RUN] : quantize_query(j, row, head, quants),
            .oldest = oldest_visible(j, row),
            .newest = (uint32_t)newest_visible(j, s->block->segment, row),
            .total = a->sinks ? (fr_softmax){a->sinks->data[head], 1} : EMPTY_SOFTMAX,
        };
    }
    memset(s->mixed, 0, (s->end - s->first) * j->layer->layout.value_width * sizeof(float));
}

/* The queries from `first` up to `end` take in the sequence's page `index`. */
static void attend_page(const slice *s, size_t first, size_t end, size_t index, const uint8_t *page,
                        const uint8_t *upcoming)
{
    const fr_stored_layer *layer = s->job->layer;
    const fr_page_layout *layout = &layer->layout;
    const size_t own = first - s->first;
    /* Of the queries that come to a page together, none sees more of it than the last. */
    const size_t newest = s->queries[end - 1 - s->first].newest;
    assert(first < end && newest >= index * FR_PAGE);
    fr_page_attention a = {
        .key_pairs = layout->key_pairs,
        .value_width = layout->value_width,
        .cap = s->job->attention->cap,
        .start = (uint32_t)(index * FR_PAGE),
        .visible = FR_MIN(FR_PAGE, newest + 1 - index * FR_PAGE),
        .count = end - first,
        .queries = s->queries + own,
        .vectors = s->vectors + own * 2 * layout->key_pairs,
        .mixed = s->mixed + own * layout->value_width,
        .upcoming = upcoming,
        .upcoming_bytes = layer->head_bytes,
    };
    fr_read_page(s->job->cpu, layer, page, s->wide, &a);
    s->job->cpu->kernels->attend(&a);
}

static uint8_t *page_of(const slice *s, size_t index)
{
    return fr_page_of(s->job->cpu, s->job->layer, s->block->segment, index, s->head);
}

/* The pages that hold a tree's own rows, one row at a time. */
static void attend_tree(const slice *s, const uint8_t *upcoming)
{
    const job *j = s->job;
    const fr_segment *segment = s->block->segment;
    const uint32_t *positions = j->batch->positions + s->block->first_row;
    const size_t base = positions[0] / FR_PAGE;
    const size_t bytes = j->layer->head_bytes;
    if (s->tree_pages) memcpy(s->tree_pages, page_of(s, base), bytes);
    for (size_t i = 0; i * j->group < s->end; i++) {
        const size_t first = FR_MAX(s->first, i * j->group);
        const size_t end = FR_MIN(s->end, (i + 1) * j->group);
        const size_t last = positions[i] / FR_PAGE;
        for (size_t p = base; p <= last; p++) {
            uint8_t *page = s->tree_pages ? s->tree_pages + (p - base) * bytes : page_of(s, p);
            if (p == last && i > 0) {
                fr_store_entry(j->cpu, j->layer, page, positions[i] % FR_PAGE,
                               fr_draft_of(j->cpu, j->layer, segment->first_output + i, s->head));
            }
            if (first < end) attend_page(s, first, end, p, page, upcoming);
        }
    }
}

static void write_results(const slice *s)
{
    const job *j = s->job;
    const fr_heads *gates = &j->attention->gates;
    const size_t size = j->layer->shape.value_size;
    for (size_t query = s->first; query < s->end; query++) {
        const size_t row = row_of(s, query);
        const size_t head = query_head_of(s, query);
        const float *mixed = s->mixed + (query - s->first) * j->layer->layout.value_width;
        const float share = 1 / s->queries[query - s->first].total.sum;
        float *out = fr_row(j->out, row) + head * size;
        for (size_t d = 0; d < size; d++) out[d] = mixed[d] * share;
        if (gates->rows) j->cpu->kernels->sigmoid_gate(out, head_of(gates, row, head), size);
    }
}

static size_t oldest_page(const job *j, const fr_row_block *block)
{
    return oldest_visible(j, block->first_row) / FR_PAGE;
}

/* Those that lie wholly before the block. */
static size_t earlier_pages(const job *j, const fr_row_block *block)
{
    return j->batch->positions[block->first_row] / FR_PAGE - oldest_page(j, block);
}

/* What the block's `page`th page gives the slice's queries. */
typedef struct partials {
    float *mixed;
    fr_softmax *softmax;
} partials;

static partials partials_of(const slice *s, size_t page)
{
    const job *j = s->job;
    const size_t queries = j->batch->rows * j->group, width = j->layer->layout.value_width;
    const size_t all = j->layer->shape.heads * j->shared_pages * queries;
    const size_t at =
        (s->head * j->shared_pages + page) * queries + s->block->first_row * j->group + s->first;
    return (partials){j->cpu->partials + at * width,
                      (fr_softmax *)(j->cpu->partials + all * width) + at};
}

static void partial_task(void *context, size_t task, size_t thread)
{
    const job *j = context;
    const size_t heads = j->layer->shape.heads, runs = FR_DIV_UP(j->shared_pages, PAGES_IN_RUN);
    const fr_row_block *block = &j->cpu->blocks[task / runs / heads];
    const size_t first = task % runs * PAGES_IN_RUN, oldest = oldest_page(j, block);
    const size_t end =
        FR_MIN(first + PAGES_IN_RUN, FR_MIN(j->shared_pages, earlier_pages(j, block)));
    if (first >= end) return;
    slice s = {j, block, task / runs % heads, .end = block->rows * j->group};
    carve_scratch(&s, thread, false);
    gather_queries(&s);
    for (size_t p = first; p < end; p++) {
        const partials out = partials_of(&s, p);
        s.mixed = memset(out.mixed, 0, s.end * j->layer->layout.value_width * sizeof(float));
        for (size_t q = 0; q < s.end; q++) s.queries[q].total = EMPTY_SOFTMAX;
        attend_page(&s, 0, s.end, oldest + p, page_of(&s, oldest + p), page_of(&s, oldest + p + 1));
        for (size_t q = 0; q < s.end; q++) out.softmax[q] = s.queries[q].total;
    }
}

static void merge_partials(const slice *s, size_t page)
{
    const size_t width = s->job->layer->layout.value_width;
    const partials in = partials_of(s, page);
    const uint32_t index = (uint32_t)(oldest_page(s->job, s->block) + page);
    for (size_t q = 0; q < s->end - s->first; q++) {
        fr_softmax *total = &s->queries[q].total;
        const fr_softmax own = in.softmax[q];
        /* It has no maximum if a window hides it, or if its best score is NaN, which must show. */
        if (own.max == -INFINITY ? own.sum == 0 : fr_skips_page(*total, own.max, index)) continue;
        s->job->cpu->kernels->merge(total, s->mixed + q * width, own, in.mixed + q * width, width);
    }
}

static void attend_task(void *context, size_t task, size_t thread)
{
    const job *j = context;
    const size_t heads = j->layer->shape.heads;
    const fr_row_block *block = &j->cpu->blocks[task / j->slices / heads];
    const size_t queries = block->rows * j->group;
    const size_t slices = FR_DIV_UP(queries, j->slice_size);
    const size_t index = task % j->slices;
    if (index >= slices) return;
    slice s = {j, block, task / j->slices % heads, .first = index * queries / slices,
               .end = (index + 1) * queries / slices};
    const bool is_tree = block->segment->mask == FR_TREE;
    carve_scratch(&s, thread, is_tree && slices > 1);
    gather_queries(&s);

    const size_t oldest = oldest_page(j, block), earlier = earlier_pages(j, block);
    const size_t shared = FR_MIN(j->shared_pages, earlier);
    const size_t last =
        is_tree ? oldest + earlier : s.queries[s.end - 1 - s.first].newest / FR_PAGE;
    for (size_t p = 0; p < shared; p++) merge_partials(&s, p);
    for (size_t p = oldest + shared; p < last; p++)
        attend_page(&s, s.first, s.end, p, page_of(&s, p), page_of(&s, p + 1));
    const uint8_t *next_task =
        fr_page_of(j->cpu, j->layer, block->segment, oldest, (s.head + 1) % heads);
    if (is_tree) {
        attend_tree(&s, next_task);
    } else {
        attend_page(&s, s.first, s.end, last, page_of(&s, last), next_task);
    }
    write_results(&s);
}

static void store_and_attend_task(void *context, size_t task, size_t thread)
{
    store_task(context, task, thread);
    attend_task(context, task, thread);
}

static size_t cut_blocks(const fr_batch *batch, fr_row_block *blocks)
{
    size_t count = 0;
    for (const fr_segment *segment = batch->segments;
         segment < batch->segments + batch->segment_count; segment++) {
        const size_t end = segment->first_row + segment->rows;
        for (size_t row = segment->first_row; row < end; row += blocks[count++].rows) {
            const size_t room = segment->mask == FR_TREE
                                    ? segment->rows
                                    : FR_PAGE - batch->positions[row] % FR_PAGE;
            blocks[count] = (fr_row_block){segment, row, FR_MIN(room, end - row)};
        }
    }
    return count;
}

/* Pages are shared out only if whole heads would leave threads idle for a fifth of the time. */
static size_t count_shared_pages(const job *j, size_t blocks)
{
    const size_t tasks = blocks * j->layer->shape.heads, threads = j->cpu->options.threads;
    if (5 * tasks >= 4 * FR_ROUND_UP(tasks, threads)) return 0;
    size_t most = 0;
    for (const fr_row_block *block = j->cpu->blocks; block < j->cpu->blocks + blocks; block++) {
        if (block->rows * j->group > MOST_SHARING_QUERIES) return 0;
        most = FR_MAX(most, earlier_pages(j, block));
    }
    const size_t page_bytes = j->batch->rows * j->cpu->options.query_heads *
                              (j->layer->layout.value_width * sizeof(float) + sizeof(fr_softmax));
    return most > PAGES_IN_RUN ? FR_MIN(most, FR_PARTIAL_BYTES / page_bytes) : 0;
}

/* Each slice reads the pages again, so there are only as many as will keep the threads busy. */
static void cut_slices(job *j, size_t blocks)
{
    const fr_backend_options *o = &j->cpu->options;
    j->slice_size = LARGEST_SLICE;
    if (blocks * j->layer->shape.heads < o->threads) {
        const size_t share = FR_DIV_UP(j->batch->rows * o->query_heads, o->threads);
        j->slice_size = FR_MIN(LARGEST_SLICE, FR_MAX(SMALLEST_SLICE, share));
    }
    for (size_t i = 0; i < blocks; i++) {
        const size_t queries = j->cpu->blocks[i].rows * j->group;
        j->slices = FR_MAX(j->slices, FR_DIV_UP(queries, j->slice_size));
    }
}

/* As in BERT. */
static bool has_plain_heads(const job *j)
{
    const fr_attention *a = j->attention;
    const fr_kv_layer *shape = &j->layer->shape;
    return j->group == 1 && !a->rope && !shape->latent && a->growth == 0 && !a->queries.normed &&
           !a->keys.normed && !a->values.normed && shape->key_size % FR_SUM_LANES == 0 &&
           shape->value_size % FR_SUM_LANES == 0;
}

void fr_cpu_attend(fr_backend *backend, const fr_batch *batch, const fr_attention *attention,
                   fr_rows *out)
{
    fr_cpu *cpu = fr_cpu_of(backend);
    const fr_stored_layer *layer = &cpu->layers[attention->layer];
    const size_t query_heads = cpu->options.query_heads;
    job j = {cpu,
             batch,
             attention,
             layer,
             query_heads / layer->shape.heads,
             layer->shape.windowed ? cpu->options.kv.window : 0,
             .out = out};
    j.in_runs = has_plain_heads(&j);
    const size_t blocks = cut_blocks(batch, cpu->blocks);
    const size_t tasks = blocks * layer->shape.heads;
    if (!attention->queries.rows) {
        fr_pool_run(cpu->pool, store_task, &j, tasks);
        return;
    }
    j.shared_pages = count_shared_pages(&j, blocks);
    cut_slices(&j, blocks);

    const bool stores = attention->keys.rows != NULL;
    const bool apart = blocks == batch->segment_count && j.slices == 1; /* none reads another's */
    if (stores && !apart) fr_pool_run(cpu->pool, store_task, &j, tasks);
    if (j.shared_pages)
        fr_pool_run(cpu->pool, partial_task, &j, tasks * FR_DIV_UP(j.shared_pages, PAGES_IN_RUN));
    fr_pool_run(cpu->pool, stores && apart ? store_and_attend_task : attend_task, &j,
                tasks * j.slices);
}

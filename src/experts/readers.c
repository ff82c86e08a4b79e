#include "experts/readers.h"

#include <assert.h>
#include <fenv.h>
#include <pthread.h>
#include <signal.h>

#include "base/alloc.h"
#include "base/file_direct.h"
#include "base/system.h"

typedef struct fr_readers fr_readers;

typedef struct reader {
    fr_readers *all;
    pthread_t thread;
    uint8_t *buffer; /* and after it, room for packing */
} reader;

typedef struct queue {
    fr_expert_load *first;
    fr_expert_load **end;
} queue;

struct fr_readers {
    fr_expert_loader loader;
    size_t slots_size;
    const fr_weights *weights;
    fr_direct_file *files;
    size_t file_count;
    size_t file_capacity;
    uint8_t *memory;
    size_t memory_size;
    size_t buffer_size;
    atomic_uint_least64_t bytes_read;

    pthread_mutex_t lock; /* over the rest, and the loads' own fields */
    pthread_cond_t work;
    pthread_cond_t finished;
    queue urgent;
    queue later;
    fr_error error;
    bool closing;

    size_t count;
    reader threads[];
};

size_t fr_reader_bytes(const fr_weights *weights)
{
    size_t most = 0;
    for (const fr_mixture *m = fr_weights_mixtures(weights); m; m = m->next) {
        for (size_t piece = 0; piece < fr_experts_pieces(m->experts); piece++) {
            const fr_extents extents = fr_experts_extents(m->experts, 0, piece);
            size_t size = 0;
            for (size_t i = 0; i < extents.count; i++)
                size += fr_direct_room(extents.items[i].size);
            most = FR_MAX(most, size);
        }
    }
    return most;
}

static fr_direct_file *find_file(const fr_readers *readers, const fr_file *file)
{
    for (size_t i = readers->file_count; i-- > 0;) {
        if (readers->files[i].file == file) return &readers->files[i];
    }
    return NULL;
}

static bool open_files(fr_readers *readers, const fr_mixture *m)
{
    const size_t pieces = fr_experts_pieces(m->experts);
    for (size_t i = 0; i < m->rules.experts * pieces; i++) {
        const fr_extents extents = fr_experts_extents(m->experts, i / pieces, i % pieces);
        for (const fr_extent *e = extents.items; e < extents.items + extents.count; e++) {
            if (find_file(readers, e->file)) continue;
            if (!FR_RESERVE(readers->files, readers->file_capacity, readers->file_count + 1))
                return false;
            fr_direct_open(&readers->files[readers->file_count++], e->file);
        }
    }
    return true;
}

static fr_status read_piece(const reader *self, const fr_expert_load *load, size_t piece,
                            fr_error *error)
{
    fr_readers *readers = self->all;
    fr_extents extents = fr_experts_extents(load->experts, load->expert, piece);
    uint8_t *room = self->buffer;
    for (fr_extent *e = extents.items; e < extents.items + extents.count; e++) {
        FR_TRY(fr_direct_read(find_file(readers, e->file), e->offset, e->size, room, &e->bytes,
                              error));
        room += fr_direct_room(e->size);
        readers->bytes_read += e->size;
    }
    const fr_packing packing = {readers->weights, &extents, self->buffer + readers->buffer_size,
                                error};
    return fr_experts_pack(&packing, load->experts, load->expert, piece, load->packed);
}

static void append(queue *q, fr_expert_load *load)
{
    load->next = NULL;
    *q->end = load;
    q->end = &load->next;
}

static bool take_out(queue *q, const fr_expert_load *load)
{
    fr_expert_load **link = &q->first;
    while (*link && *link != load) link = &(*link)->next;
    if (!*link) return false;
    *link = load->next;
    if (!*link) q->end = link;
    return true;
}

static void *work(void *argument)
{
    const reader *self = argument;
    fr_readers *readers = self->all;
    fesetenv(FE_DFL_ENV); /* packing may quantise */
    pthread_mutex_lock(&readers->lock);
    while (!readers->closing) {
        queue *q = readers->urgent.first ? &readers->urgent : &readers->later;
        fr_expert_load *load = q->first;
        if (!load) {
            pthread_cond_wait(&readers->work, &readers->lock);
            continue;
        }
        const size_t piece = fr_experts_pieces(load->experts) - load->unstarted;
        if (--load->unstarted == 0) take_out(q, load);
        pthread_mutex_unlock(&readers->lock);

        fr_error error;
        const fr_status status = read_piece(self, load, piece, &error);

        pthread_mutex_lock(&readers->lock);
        if (status != FR_OK) {
            load->spoiled = true;
            readers->error = error;
        }
        if (--load->unfinished == 0) pthread_cond_signal(&readers->finished);
    }
    pthread_mutex_unlock(&readers->lock);
    return NULL;
}

static fr_status set_up(fr_readers *readers, size_t threads, fr_error *error)
{
    for (const fr_mixture *m = fr_weights_mixtures(readers->weights); m; m = m->next) {
        if (!open_files(readers, m)) return fr_fail_memory(error);
    }
    readers->buffer_size = fr_reader_bytes(readers->weights);
    const size_t share =
        readers->buffer_size + FR_ROUND_UP(fr_pack_scratch_size(readers->weights), FR_DIRECT_BLOCK);
    readers->memory_size = threads * share;
    readers->memory = fr_pages_reserve(readers->memory_size, true);
    if (!readers->memory) return fr_fail_memory(error);

    /* Signals belong to the host program's threads. */
    sigset_t all;
    sigset_t previous;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &previous);
    for (; readers->count < threads; readers->count++) {
        reader *next = &readers->threads[readers->count];
        *next = (reader){.all = readers, .buffer = readers->memory + readers->count * share};
        if (fr_thread_start(&next->thread, work, next, NULL) != FR_OK) break;
    }
    pthread_sigmask(SIG_SETMASK, &previous, NULL);
    if (readers->count == threads) return FR_OK;
    return fr_fail(error, FR_ERR_MEMORY, "cannot start %zu threads to read experts", threads);
}

static void destroy(fr_expert_loader *loader)
{
    fr_readers *readers = (fr_readers *)loader;
    pthread_mutex_lock(&readers->lock);
    readers->closing = true;
    pthread_cond_broadcast(&readers->work);
    pthread_mutex_unlock(&readers->lock);
    for (size_t i = 0; i < readers->count; i++) pthread_join(readers->threads[i].thread, NULL);
    for (size_t i = 0; i < readers->file_count; i++) fr_direct_close(&readers->files[i]);
    pthread_cond_destroy(&readers->finished);
    pthread_cond_destroy(&readers->work);
    pthread_mutex_destroy(&readers->lock);
    fr_pages_release(readers->memory, readers->memory_size);
    fr_pages_release(loader->memory, readers->slots_size);
    fr_free(readers->files);
    fr_free(readers);
}

static void start(fr_expert_loader *loader, fr_expert_load *load, bool urgent)
{
    fr_readers *readers = (fr_readers *)loader;
    const size_t pieces = fr_experts_pieces(load->experts);
    pthread_mutex_lock(&readers->lock);
    assert(load->unfinished == 0); /* no thread still writes to its slot */
    load->unstarted = load->unfinished = pieces;
    load->spoiled = false;
    append(urgent ? &readers->urgent : &readers->later, load);
    pthread_mutex_unlock(&readers->lock);
    for (size_t i = 0; i < pieces; i++) pthread_cond_signal(&readers->work);
}

static void hurry(fr_expert_loader *loader, fr_expert_load *load)
{
    fr_readers *readers = (fr_readers *)loader;
    pthread_mutex_lock(&readers->lock);
    if (load->unstarted > 0 && take_out(&readers->later, load)) append(&readers->urgent, load);
    pthread_mutex_unlock(&readers->lock);
}

static bool cancel(fr_expert_loader *loader, fr_expert_load *load)
{
    fr_readers *readers = (fr_readers *)loader;
    pthread_mutex_lock(&readers->lock);
    const bool queued = take_out(&readers->later, load) || take_out(&readers->urgent, load);
    load->spoiled |= queued;
    load->unfinished -= load->unstarted;
    load->unstarted = 0;
    pthread_mutex_unlock(&readers->lock);
    return queued;
}

static fr_load_state await(fr_expert_loader *loader, fr_expert_load *load, bool patient)
{
    fr_readers *readers = (fr_readers *)loader;
    pthread_mutex_lock(&readers->lock);
    while (patient && load->unfinished > 0) pthread_cond_wait(&readers->finished, &readers->lock);
    const fr_load_state state = load->unfinished > 0 ? FR_LOAD_BUSY
                                : load->spoiled      ? FR_LOAD_SPOILED
                                                     : FR_LOAD_DONE;
    pthread_mutex_unlock(&readers->lock);
    return state;
}

static fr_loader_report report(fr_expert_loader *loader)
{
    fr_readers *readers = (fr_readers *)loader;
    pthread_mutex_lock(&readers->lock);
    fr_loader_report made = {readers->bytes_read, true, readers->error};
    pthread_mutex_unlock(&readers->lock);
    for (size_t i = 0; i < readers->file_count; i++) made.direct &= !readers->files[i].refused;
    return made;
}

fr_status fr_readers_create(const fr_weights *weights, size_t threads, size_t slots,
                            size_t slot_bytes, fr_expert_loader **loader, fr_error *error)
{
    fr_readers *made = fr_alloc_zeroed(1, sizeof *made + threads * sizeof(reader));
    if (!made) return fr_fail_memory(error);
    made->slots_size = slots * slot_bytes;
    made->loader = (fr_expert_loader){
        fr_pages_reserve(made->slots_size, true), start, hurry, cancel, await, report, destroy};
    made->weights = weights;
    made->urgent.end = &made->urgent.first;
    made->later.end = &made->later.first;
    pthread_mutex_init(&made->lock, NULL);
    pthread_cond_init(&made->work, NULL);
    pthread_cond_init(&made->finished, NULL);
    *loader = &made->loader;
    return made->loader.memory ? set_up(made, threads, error) : fr_fail_memory(error);
}

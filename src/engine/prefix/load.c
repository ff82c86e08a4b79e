#include "engine/prefix/load.h"

#include "base/alloc.h"
#include "base/system.h"

enum {
    READERS = 4,             /* which keep a disk busy, however few the cores */
    READER_BYTES = 4 << 20,  /* that are worth a thread */
    BUFFER_BYTES = 64 << 20, /* or one record */
};

typedef struct fr_load_piece {
    fr_found *found;
    uint32_t id;
    uint8_t *to;
    bool buffered;
} piece;

static const fr_shelf *shelf_of(const fr_load *load, const piece *p)
{
    return &load->inventory->shelves->all[p->found->shelf];
}

/* ---- Taking room ---- */

static void add_piece(fr_load *load, fr_found *found, uint32_t id)
{
    piece *p = &load->pieces[load->count++];
    *p = (piece){found, .id = id};
    const fr_shelf *shelf = shelf_of(load, p);
    p->to = fr_kv_part_memory(shelf->backend, shelf->parts, id);
    p->buffered = !p->to;
    load->bytes += shelf->bytes;
}

static void add_pages(fr_load *load, size_t shelf, const uint32_t *ids, size_t first, size_t end)
{
    for (size_t depth = first; depth < FR_DIV_UP(end, FR_PAGE); depth++)
        add_piece(load, fr_inventory_page(load->inventory, shelf, depth), ids[depth]);
}

static fr_status take_room(fr_load *load, size_t positions)
{
    const fr_inventory *inv = load->inventory;
    const fr_shelves *shelves = inv->shelves;
    const size_t end = load->plan.end;
    fr_kv_sequence *kv = load->kv;
    load->pieces = fr_alloc(3 * FR_DIV_UP(end, FR_PAGE) + 1, sizeof *load->pieces);
    if (!load->pieces) return FR_ERR_MEMORY;
    const fr_token *tokens = inv->texts[0].text.tokens;
    FR_TRY(load->plan.bare ? fr_kv_start_bare(shelves->pages, kv, tokens, end)
                           : fr_kv_start_ahead(shelves->pages, kv, tokens, end, positions));
    add_pages(load, FR_PAGE_SHELF, kv->pages, kv->length / FR_PAGE, end);
    if (shelves->window) add_pages(load, FR_WINDOW_SHELF, kv->window_pages, kv->window_first, end);
    if (shelves->states && !load->plan.bare) {
        if ((load->state = fr_state_take(shelves->states)) == FR_NO_STATE) return FR_ERR_LIMIT;
        add_piece(load, fr_inventory_state(inv, end), load->state);
    }
    const size_t head_end = load->plan.head_end;
    if (head_end == 0) return FR_OK;
    const fr_kv_text *text = &inv->texts[1].text;
    load->head.key = text->key;
    FR_TRY(fr_kv_start_ahead(shelves->head.pool, &load->head, text->tokens, head_end, head_end));
    add_pages(load, FR_HEAD_SHELF, load->head.pages, load->head.length / FR_PAGE, head_end);
    return FR_OK;
}

/* False when out of memory. */
static bool start_round(fr_load *load)
{
    size_t bytes = 0;
    load->next = load->round_start = load->round_end;
    for (; load->round_end < load->count; load->round_end++) {
        const piece *p = &load->pieces[load->round_end];
        const size_t more = p->buffered ? shelf_of(load, p)->bytes : 0;
        if (bytes && bytes + more > BUFFER_BYTES) break;
        bytes += more;
    }
    if (bytes == 0) return true;
    uint8_t *room = fr_realloc(load->buffer, bytes, 1);
    if (!room) return false;
    load->buffer = room;
    for (piece *p = load->pieces + load->round_start; p < load->pieces + load->round_end; p++) {
        if (!p->buffered) continue;
        p->to = room;
        room += shelf_of(load, p)->bytes;
    }
    return true;
}

fr_status fr_load_begin(fr_load *load, fr_restore_plan plan, fr_kv_sequence *kv, size_t positions)
{
    *load =
        (fr_load){load->inventory, load->folder, load->slot_file, plan, kv, .state = FR_NO_STATE};
    fr_status status = take_room(load, positions);
    if (status == FR_OK && !start_round(load)) status = FR_ERR_MEMORY;
    load->failed = status != FR_OK;
    if (status != FR_OK) fr_load_end(load);
    return status;
}

/* ---- Reading ---- */

typedef struct expectation {
    const fr_inventory *inventory;
    const fr_found *found;
} expectation;

/* A file may have been replaced since it was listed, and its name alone proves nothing. */
static bool suits(const void *user, const fr_kv_header *header)
{
    const expectation *e = user;
    const fr_found found = fr_inventory_match(e->inventory, header);
    return found.shelf == e->found->shelf && found.end == e->found->end;
}

static fr_status read_piece(const fr_load *load, const piece *p, fr_error *error)
{
    const expectation expected = {load->inventory, p->found};
    const fr_file *file = load->slot_file;
    if (!file) {
        const bool read = fr_kv_store_read(load->folder, &p->found->name, suits, &expected, p->to);
        return read ? FR_OK : fr_fail(error, FR_ERR_NOT_FOUND, "a record is missing or damaged");
    }
    fr_kv_header header;
    FR_TRY(fr_kv_header_read(file, p->found->offset, &header, error));
    if (!suits(&expected, &header))
        return fr_fail(error, FR_ERR_IO, "%s: the file changed while it was read", file->path);
    return fr_kv_payload_read(file, p->found->offset, &header, p->to, error);
}

/* It goes on past a failure, so that the next plan knows of all the damage. */
static void *read_pieces(void *user)
{
    fr_load *load = user;
    for (size_t i; !load->cancelled && (i = load->next++) < load->round_end;) {
        fr_error failure;
        if (read_piece(load, &load->pieces[i], &failure) == FR_OK) continue;
        load->pieces[i].found->end = 0;
        if (!atomic_exchange(&load->failed, true)) load->failure = failure;
    }
    return NULL;
}

void fr_load_read(fr_load *load)
{
    pthread_t helpers[READERS - 1];
    size_t count = 0;
    while (count < FR_MIN(READERS - 1, load->bytes / READER_BYTES) &&
           fr_thread_start(&helpers[count], read_pieces, load, NULL) == FR_OK)
        count++;
    read_pieces(load);
    while (count > 0) pthread_join(helpers[--count], NULL);
}

bool fr_load_go_on(fr_load *load)
{
    if (load->failed || load->cancelled) return false;
    for (; load->round_start < load->round_end; load->round_start++) {
        const piece *p = &load->pieces[load->round_start];
        const fr_shelf *shelf = shelf_of(load, p);
        if (p->buffered) fr_kv_import(shelf->backend, shelf->parts, p->id, p->to);
    }
    if (load->round_end == load->count) return false;
    load->failed = !start_round(load);
    if (load->failed) (void)fr_fail_memory(&load->failure);
    return !load->failed;
}

bool fr_load_end(fr_load *load)
{
    if (!load->kv) return false;
    const fr_shelves *shelves = load->inventory->shelves;
    const fr_paged_text *texts = load->inventory->texts;
    const bool whole = !load->failed && load->round_start == load->count;
    const size_t end = whole ? load->plan.end : 0;
    if (whole) fr_kv_advance(shelves->pages, load->kv, texts[0].text.tokens, end);
    if (load->state != FR_NO_STATE)
        fr_state_give(shelves->states, load->state, load->kv->key, texts[0].text.tokens, end);
    if (load->plan.head_end) {
        if (whole)
            fr_kv_advance(shelves->head.pool, &load->head, texts[1].text.tokens,
                          load->plan.head_end);
        fr_kv_release(shelves->head.pool, &load->head);
    }
    fr_free(load->pieces);
    fr_free(load->buffer);
    load->kv = NULL;
    return whole;
}

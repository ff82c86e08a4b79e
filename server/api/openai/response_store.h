/* response_store.h - past responses, in bounded memory, for requests that refer to them.
 *
 * A response holds only its own items, and a link to the one that it continues. Items with the same
 * text are held once, so a history that a client repeats in every request costs little too.
 *
 * Any thread may call these. A `tenant` never finds another's responses. */
#pragma once

#include "base/buffer.h"

enum {
    RESPONSE_ID_SIZE = 32, /* without its prefix */
    MAX_STORED_RESPONSES = 10000,
    MAX_STORED_ITEMS = 1 << 16, /* in a response and those that it continues */
};

typedef struct response_store response_store;

/* Whoever holds one may read this, and may follow `previous`. */
typedef struct stored_response {
    char id[RESPONSE_ID_SIZE + 1];
    struct stored_response *previous;
    fr_text **items; /* as JSON: its input, and then its output */
    size_t item_count;
    size_t input_count;
    bool published;
} stored_response;

/* NULL if memory ran out. */
response_store *open_response_store(size_t room, size_t tenant_count);
void close_response_store(response_store *s);

/* A held response that nobody finds until it is published. NULL if memory ran out. */
stored_response *begin_response(response_store *s, size_t tenant, uint64_t owner, const char *id,
                                stored_response *previous);

/* Both leave `json` as it is, and are false if it has failed or memory ran out. */
bool add_stored_item(stored_response *r, const fr_buffer *json, bool is_input);

/* Makes room by dropping the least recently used responses of whichever tenant has the most. Also
 * false, with nothing dropped, if this would not make enough. */
bool publish_response(stored_response *r, const fr_buffer *json);

/* Holds it, and counts as a use. NULL if there is none. */
stored_response *find_response(response_store *s, size_t tenant, const char *id);

/* Takes NULL too. */
void release_response(stored_response *r);

/* Appends what was published, unless it has been dropped meanwhile. */
bool copy_response(stored_response *r, fr_buffer *out);

/* It is no longer found. Its items stay for as long as a later response continues it. */
void drop_response(stored_response *r);

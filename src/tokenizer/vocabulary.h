/* vocabulary.h - a tokenizer's pieces and merges as plain data, whichever format they came from. */
#pragma once

#include "base/hash_table.h"
#include "base/json.h"

enum { FR_NO_TOKEN = -1, FR_MAX_PIECES = 1 << 22, FR_MAX_PIECE_BYTES = 1 << 16 };

/* The values from 1 up are GGUF's token types. */
typedef enum fr_piece_kind {
    FR_PIECE_MISSING = 0, /* an id that the files skip */
    FR_PIECE_NORMAL = 1,
    FR_PIECE_UNKNOWN = 2,
    FR_PIECE_CONTROL = 3,
    FR_PIECE_USER_DEFINED = 4,
    FR_PIECE_UNUSED = 5,
    FR_PIECE_BYTE = 6, /* spelled <0xNN> */
} fr_piece_kind;

typedef struct fr_piece {
    const char *text; /* as the file spells it, NUL-terminated; NULL if missing */
    uint32_t size;
    float score;
    fr_piece_kind kind;
    bool indexed : 1;     /* a look-up of its spelling finds this one */
    bool added : 1;       /* cut out of a text before it is split; the rest say how */
    bool lstrip : 1;      /* swallows the whitespace before it */
    bool rstrip : 1;      /* swallows the whitespace after it */
    bool single_word : 1; /* does not match next to a word character */
    bool normalized : 1;  /* is sought in the normalised text */
} fr_piece;

typedef struct fr_token_list {
    fr_token *ids;
    size_t count;
    size_t capacity;
} fr_token_list;

fr_status fr_token_list_push(fr_token_list *list, fr_token id, fr_error *error);

typedef struct fr_bpe_merge {
    fr_token left;
    fr_token right;
    fr_token result;
} fr_bpe_merge;

typedef struct fr_vocabulary {
    fr_piece *pieces; /* by id */
    size_t piece_count;
    fr_bpe_merge *merges; /* by rank; SentencePiece files have scores instead */
    size_t merge_count;
    fr_hash_table by_text; /* to ids */
    fr_hash_table by_pair; /* to ranks */
    fr_arena arena;
} fr_vocabulary;

static inline bool fr_piece_is_special(const fr_piece *piece)
{
    return piece->kind == FR_PIECE_CONTROL || piece->kind == FR_PIECE_UNKNOWN;
}

/* The byte that a piece spelled <0xNN> stands for, or -1 for any other spelling. */
int fr_piece_byte(const fr_piece *piece);

/* Makes `piece_count` missing pieces, and room for `merge_count` merges. */
fr_status fr_vocabulary_init(fr_vocabulary *vocabulary, size_t piece_count, size_t merge_count,
                             fr_error *error);
void fr_vocabulary_free(fr_vocabulary *vocabulary);

/* Fills in a missing piece. Of two with one spelling, look-ups find the later. */
fr_status fr_vocabulary_set(fr_vocabulary *vocabulary, fr_token id, const char *text, size_t size,
                            fr_piece_kind kind, fr_error *error);

/* Reads an array whose items are "left right" or ["left", "right"], once the pieces are set. */
fr_status fr_vocabulary_read_merges(fr_vocabulary *vocabulary, const fr_json *merges,
                                    fr_error *error);

/* FR_NO_TOKEN if there is none. Unused pieces are never found. */
fr_token fr_vocabulary_find(const fr_vocabulary *vocabulary, const char *text, size_t size);

/* NULL if the two do not merge. */
const fr_bpe_merge *fr_vocabulary_find_merge(const fr_vocabulary *vocabulary, fr_token left,
                                             fr_token right);

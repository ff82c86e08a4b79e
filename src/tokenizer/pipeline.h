/* pipeline.h - the inside of a tokenizer, and what its loaders share. Private to this folder.
 *
 * Both formats load into one pipeline: cut out added tokens, normalise what lies between them, cut
 * out the added tokens that match normalised text, split the rest into words, spell each word. */
#pragma once

#include "forerun_tools.h"
#include "tokenizer/added.h"
#include "tokenizer/pre_tokenize.h"

/* U+2581, SentencePiece's visible space. */
#define FR_SPACE_MARKER "\xE2\x96\x81"

#define FR_GPT2_PATTERN \
    "'s|'t|'re|'ve|'m|'ll|'d| ?\\p{L}+| ?\\p{N}+| ?[^\\s\\p{L}\\p{N}]+|\\s+(?!\\S)|\\s+"

/* What BERT counts as punctuation, for use inside a character class. */
#define FR_PUNCTUATION "\\p{P}$+<=>^`|~"

enum { FR_MAX_LISTED_TOKENS = 1024 }; /* that end an answer, or that open or close a text */

typedef struct fr_named_text {
    const char *name;
    const char *text;
    const struct fr_named_text *older;
} fr_named_text;

/* How pieces turn back into bytes. */
typedef struct fr_piece_decoding {
    bool byte_level;
    const char *space_marker; /* or NULL */
    bool strip_first_space;
    const char *word_continues; /* WordPiece: the prefix of a piece with no space before it */
    bool joins_punctuation;     /* WordPiece: nor has a full stop, a comma and the like */
} fr_piece_decoding;

typedef enum fr_subword_model { FR_BPE, FR_WORDPIECE, FR_UNIGRAM } fr_subword_model;

enum { FR_FIRST_TEXT = -2, FR_SECOND_TEXT = -3 };

typedef struct fr_pair_frame {
    fr_token_list items;     /* ids and the places of the two texts; none if it is not supported */
    size_t second_type_from; /* the items before this one have token type 0, and the rest 1 */
} fr_pair_frame;

struct fr_tokenizer {
    fr_vocabulary vocabulary;
    fr_added_set raw_added;
    fr_normalizer normalizer;
    fr_added_set normalized_added;
    fr_pre_tokenizer pre_tokenizer;
    fr_subword_model model;
    fr_bpe bpe;
    fr_wordpiece wordpiece;
    fr_unigram unigram;
    fr_piece_decoding spelling;

    fr_token_list opening; /* what FR_TOKENIZE_ADD_SPECIAL puts around a text */
    fr_token_list closing;
    fr_pair_frame pair;
    fr_token_list end_tokens;
    fr_token_list suppressed;
    fr_token_list suppressed_first; /* only at the start of an answer */
    const fr_named_text *named_tokens;
    const fr_named_text *chat_templates;
    fr_infill_tokens infill;
    fr_tokenizer_info info;
    uint64_t hash;
    fr_arena arena;
    fr_tokenizer_index *_Atomic index;
};

/* The loaders. After a failure the tokenizer is fit only to be closed. */
fr_status fr_tokenizer_read_gguf(fr_tokenizer *tokenizer, const fr_json *metadata, fr_error *error);
fr_status fr_tokenizer_read_folder(fr_tokenizer *tokenizer, const fr_checkpoint *folder,
                                   fr_error *error);

/* Reads tokenizer.json. `extra_tokens` is tokenizer_config.json's added_tokens_decoder, or NULL.
 * `embedded` is config.json's vocab_size, or 0. */
fr_status fr_tokenizer_read_pieces(fr_tokenizer *tokenizer, const fr_json *root,
                                   const fr_json *extra_tokens, double embedded, fr_error *error);

/* Reads the rest of it. `config` is tokenizer_config.json, or NULL. `templated` tells whether it
 * says what goes around a text. */
fr_status fr_tokenizer_read_stages(fr_tokenizer *tokenizer, const fr_json *root,
                                   const fr_json *config, bool *templated, fr_error *error);

typedef struct fr_pattern_source {
    const char *text;
    size_t size;
    bool literal;
} fr_pattern_source;

/* Each appends a step, with a copy of its text. `pattern` is NULL for an edit that has none. */
fr_status fr_pipeline_add_normalizer(fr_tokenizer *tokenizer, fr_normalizer_kind kind,
                                     const fr_pattern_source *pattern, const char *text,
                                     fr_error *error);
fr_status fr_pipeline_add_rewrite(fr_tokenizer *tokenizer, fr_word_step_kind kind, const char *text,
                                  fr_error *error);
fr_status fr_pipeline_add_split(fr_tokenizer *tokenizer, const fr_pattern_source *pattern,
                                fr_split_rule rule, bool invert, fr_error *error);
fr_status fr_pipeline_add_regex(fr_tokenizer *tokenizer, const char *regex, fr_split_rule rule,
                                fr_error *error);
fr_status fr_pipeline_add_replace(fr_tokenizer *tokenizer, const char *regex, const char *text,
                                  fr_error *error);

/* `bytes` lie in the tokenizer's arena, with a NUL after them. An empty map adds no step. */
fr_status fr_pipeline_add_charsmap(fr_tokenizer *tokenizer, const char *bytes, size_t size,
                                   fr_error *error);

typedef struct fr_bert_normalizer {
    bool cleans, isolates_ideographs, strips_accents, lowercases;
} fr_bert_normalizer;

fr_status fr_pipeline_add_bert_normalizer(fr_tokenizer *tokenizer, fr_bert_normalizer options,
                                          fr_error *error);
fr_status fr_pipeline_add_bert_split(fr_tokenizer *tokenizer, fr_error *error);

/* Frames a pair with what opens and closes one text. Without a `separator` this is BERT's frame,
 * whose second text has type 1. With one it is RoBERTa's, which has no types. */
fr_status fr_pipeline_frame_pairs(fr_tokenizer *tokenizer, fr_token separator, fr_error *error);

/* Copies the entry into `list`, where it hides any older one of that name. */
fr_status fr_pipeline_add_named(fr_tokenizer *tokenizer, const fr_named_text **list,
                                const char *name, const char *text, fr_error *error);

void fr_pipeline_find_infill_tokens(fr_tokenizer *tokenizer);

bool fr_pipeline_is_end(const fr_tokenizer *tokenizer, fr_token id);

/* Does nothing for FR_NO_TOKEN, or for a token that is already one. */
fr_status fr_pipeline_add_end_token(fr_tokenizer *tokenizer, fr_token id, fr_error *error);

/* Reads an id of the vocabulary. `what` names the value in the error. */
fr_status fr_pipeline_read_id(const fr_tokenizer *tokenizer, const fr_json *value, const char *what,
                              fr_token *id, fr_error *error);

/* Adds the end tokens under `key`, which holds one id or a list, or is absent. */
fr_status fr_pipeline_read_end_ids(fr_tokenizer *tokenizer, const fr_json *object, const char *key,
                                   fr_error *error);

/* Appends the list under `key`, if there is one. Its ids may lie in a model's padding, past the
 * tokenizer's own. Those that no vocabulary has are left out. */
fr_status fr_pipeline_read_ids(const fr_json *object, const char *key, fr_token_list *list,
                               fr_error *error);

/* Whether its spelling makes a token of this vocabulary end an answer, here and in llama.cpp. */
bool fr_pipeline_spells_end(const fr_tokenizer *tokenizer, fr_token id);

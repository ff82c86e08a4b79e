#include "tokenizer/tokenizer.h"

#include <stdatomic.h>
#include <string.h>
#include <xxhash.h>

#include "base/alloc.h"
#include "tokenizer/pipeline.h"

static fr_token find(const fr_tokenizer *tokenizer, const char *text)
{
    return text ? fr_vocabulary_find(&tokenizer->vocabulary, text, strlen(text)) : FR_NO_TOKEN;
}

/* Files often name only one of the tokens that end a turn. */
static fr_status add_known_end_tokens(fr_tokenizer *tokenizer, fr_error *error)
{
    static const char *const spellings[] = {
        "<|eot_id|>",    "<|eom_id|>", "<|end_of_text|>", "<|im_end|>",       "<|endoftext|>",
        "<end_of_turn>", "<eos>",      "<turn|>",         "<|tool_response>",
    };
    for (size_t i = 0; i < FR_COUNT_OF(spellings); i++) {
        FR_TRY(fr_pipeline_add_end_token(tokenizer, find(tokenizer, spellings[i]), error));
    }
    /* GLM has no token to end a turn: it starts the next speaker's. */
    const fr_token tool_turn = find(tokenizer, "<|observation|>");
    if (tool_turn != FR_NO_TOKEN) {
        FR_TRY(fr_pipeline_add_end_token(tokenizer, tool_turn, error));
        FR_TRY(fr_pipeline_add_end_token(tokenizer, find(tokenizer, "<|user|>"), error));
    }
    /* In gpt-oss, <|end|> closes one message of an answer that goes on. */
    const fr_token answer_end = find(tokenizer, "<|return|>");
    const fr_token call_end = find(tokenizer, "<|call|>");
    if (answer_end == FR_NO_TOKEN || call_end == FR_NO_TOKEN) {
        return fr_pipeline_add_end_token(tokenizer, find(tokenizer, "<|end|>"), error);
    }
    FR_TRY(fr_pipeline_add_end_token(tokenizer, answer_end, error));
    return fr_pipeline_add_end_token(tokenizer, call_end, error);
}

static fr_tokenizer_info describe(const fr_tokenizer *tokenizer)
{
    const char *bos = fr_tokenizer_named_token(tokenizer, "bos_token");
    const char *eos = fr_tokenizer_named_token(tokenizer, "eos_token");
    return (fr_tokenizer_info){
        .bos_token = bos,
        .eos_token = eos,
        .chat_template = fr_tokenizer_chat_template(tokenizer, "default"),
        .tool_use_chat_template = fr_tokenizer_chat_template(tokenizer, "tool_use"),
        .end_tokens = tokenizer->end_tokens.ids,
        .end_token_count = tokenizer->end_tokens.count,
        .bos_id = find(tokenizer, bos),
        .eos_id = find(tokenizer, eos),
        .vocabulary = fr_tokenizer_size(tokenizer),
    };
}

static uint64_t hash_ordinary_tokens(const fr_tokenizer *tokenizer)
{
    uint64_t hash = 0;
    for (size_t id = 0; id < fr_tokenizer_size(tokenizer); id++) {
        const fr_piece *piece = &tokenizer->vocabulary.pieces[id];
        if (piece->kind == FR_PIECE_NORMAL)
            hash = XXH3_64bits_withSeed(piece->text, piece->size, hash + id);
    }
    return hash;
}

static fr_status load(fr_tokenizer *tokenizer, const fr_checkpoint *checkpoint, fr_error *error)
{
    fr_vocabulary *vocabulary = &tokenizer->vocabulary;
    tokenizer->bpe = (fr_bpe){.vocabulary = vocabulary, .unknown = FR_NO_TOKEN};
    if (checkpoint->format == FR_FORMAT_GGUF) {
        const fr_status status = fr_tokenizer_read_gguf(tokenizer, checkpoint->settings, error);
        if (status != FR_OK) fr_error_prefix(error, "%s", checkpoint->path);
        FR_TRY(status);
    } else {
        FR_TRY(fr_tokenizer_read_folder(tokenizer, checkpoint, error));
    }

    fr_bpe_prepare(&tokenizer->bpe);
    for (size_t byte = 0; byte < 256; byte++) {
        const fr_token id = tokenizer->bpe.byte_tokens[byte];
        if (id != FR_NO_TOKEN) vocabulary->pieces[id].kind = FR_PIECE_BYTE;
    }
    FR_TRY(fr_added_set_build(&tokenizer->raw_added, vocabulary, NULL, &tokenizer->arena, error));
    FR_TRY(fr_added_set_build(&tokenizer->normalized_added, vocabulary, &tokenizer->normalizer,
                              &tokenizer->arena, error));
    FR_TRY(add_known_end_tokens(tokenizer, error));
    tokenizer->info = describe(tokenizer);
    tokenizer->hash = hash_ordinary_tokens(tokenizer);
    return FR_OK;
}

fr_status fr_tokenizer_load(const fr_checkpoint *checkpoint, fr_tokenizer **tokenizer,
                            fr_error *error)
{
    *tokenizer = NULL;
    fr_tokenizer *made = fr_alloc_zeroed(1, sizeof *made);
    if (!made) return fr_fail_memory(error);
    const fr_status status = load(made, checkpoint, error);
    if (status != FR_OK) {
        fr_tokenizer_close(made);
        return status;
    }
    *tokenizer = made;
    return FR_OK;
}

fr_status fr_tokenizer_open(const char *path, fr_tokenizer **tokenizer, fr_error *error)
{
    if (tokenizer) *tokenizer = NULL;
    if (!path || !tokenizer) {
        return fr_fail(error, FR_ERR_ARGUMENT, "fr_tokenizer_open needs a path and a result");
    }
    fr_checkpoint *checkpoint = NULL;
    FR_TRY(fr_checkpoint_open_settings(path, &checkpoint, error));
    const fr_status status = fr_tokenizer_load(checkpoint, tokenizer, error);
    fr_checkpoint_close(checkpoint);
    return status;
}

void fr_tokenizer_close(fr_tokenizer *tokenizer)
{
    if (!tokenizer) return;
    for (size_t i = 0; i < FR_MAX_STEPS; i++) {
        fr_pattern_free(tokenizer->normalizer.edits[i].pattern);
        fr_pattern_free(tokenizer->word_steps.steps[i].pattern);
    }
    fr_tokenizer_index *index = tokenizer->index;
    if (index) index->destroy(index);
    fr_vocabulary_free(&tokenizer->vocabulary);
    fr_free(tokenizer->opening.ids);
    fr_free(tokenizer->closing.ids);
    fr_free(tokenizer->end_tokens.ids);
    fr_arena_free(&tokenizer->arena);
    fr_free(tokenizer);
}

const fr_tokenizer_index *fr_tokenizer_share_index(const fr_tokenizer *tokenizer,
                                                   fr_tokenizer_index *index)
{
    fr_tokenizer_index *stored = NULL;
    if (index &&
        !atomic_compare_exchange_strong(&((fr_tokenizer *)tokenizer)->index, &stored, index)) {
        index->destroy(index);
    }
    return tokenizer->index;
}

const fr_tokenizer_info *fr_tokenizer_get_info(const fr_tokenizer *tokenizer)
{
    return tokenizer ? &tokenizer->info : NULL;
}

uint64_t fr_tokenizer_hash(const fr_tokenizer *tokenizer)
{
    return tokenizer->hash;
}

size_t fr_tokenizer_size(const fr_tokenizer *tokenizer)
{
    return tokenizer->vocabulary.piece_count;
}

const fr_token *fr_tokenizer_end_tokens(const fr_tokenizer *tokenizer, size_t *count)
{
    *count = tokenizer->end_tokens.count;
    return tokenizer->end_tokens.ids;
}

static const char *look_up(const fr_named_text *entry, const char *name)
{
    while (entry && strcmp(entry->name, name) != 0) entry = entry->older;
    return entry ? entry->text : NULL;
}

const char *fr_tokenizer_named_token(const fr_tokenizer *tokenizer, const char *name)
{
    return look_up(tokenizer->named_tokens, name);
}

const char *fr_tokenizer_chat_template(const fr_tokenizer *tokenizer, const char *name)
{
    return look_up(tokenizer->chat_templates, name);
}
